"""What a simulation is told and what it reports, as plain data that can cross to a child process.

Units are metres and seconds throughout.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

VEHICLE_LENGTH = 5.0
TOP_SPEED = 30.0
HALTING_SPEED = 0.1  # below it, SUMO counts a vehicle as standing
HUMAN, AUTOMATED = "human", "av"  # the vehicle types of the built-in roads


class IDMParameters(NamedTuple):
    """The parameters of the Intelligent Driver Model."""

    accel: float
    decel: float
    min_gap: float = 2.0
    noise: float = 0.0  # of the acceleration; a step of dt adds this times sqrt(dt)


# SUMO drives whatever gets no command, and its safe speed caps those that do.
SUMO_DRIVER = IDMParameters(accel=2.6, decel=4.5, min_gap=2.5)


class Placement(NamedTuple):
    """A vehicle that is on the road from the start."""

    id: str
    position: float  # along the first of the road's `routes`
    speed: float = 0.0
    automated: bool = False
    lane: int = 0  # counted from the left


class Signals(NamedTuple):
    """The settings with which sumo-rl controls the traffic lights."""

    greens: Mapping[str, Sequence[str]]  # the states of each light's green phases
    programs: Mapping[str, str]  # the program that they are taken from
    yellow_time: int  # in simulation steps, as are the next two
    min_green: int
    max_green: int | None
    approach: float  # to which shorter incoming lanes are continued upstream
    reward: str
    controller: str | None


Movement = tuple[str, str]  # a lane that leads to a light, and one that leads on from it


class Light(NamedTuple):
    """A traffic light that is an agent, after an action."""

    id: str
    lanes: Sequence[str]  # that lead to it
    movements: Sequence[Sequence[Movement]]  # that each green phase allows
    phase: int  # the green phase that it shows
    green_time: float  # for how long it has shown that
    observation: np.ndarray  # sumo-rl's, as is the reward
    reward: float


@dataclass(frozen=True, kw_only=True)
class Road:
    """One episode's road, traffic and rules."""

    options: Mapping[str, Any]  # SUMO's own, such as net-file
    dt: float
    substeps: int = 1  # simulation steps per action
    warm_up: int = 0  # simulation steps before the first action, all driven as humans
    ballistic: bool = False
    from_files: bool = False  # the user's, whose options also say how to step
    end: float | None = None  # the time at which such a road ends; None: once it is drained
    stop: float = np.inf  # the time at which the horizon ends an episode on it
    outputs: Path | None = None  # a new folder in which SUMO's output files stay
    emissions: bool = False  # whether SUMO computes them, which makes it a third slower

    # Positions are measured along these; without any, a position is the distance driven.
    routes: Mapping[str, Sequence[str]] = field(default_factory=dict)
    closed: bool = False  # a loop, which nobody enters or leaves
    # How leaders are found: by "position" where nobody can overtake, by "sumo", or "never".
    leaders: str = "sumo"
    start: Sequence[Placement] = ()

    # None leaves the humans to SUMO, as junctions and `sumo_lanes` always do.
    humans: IDMParameters | None = None
    sumo_lanes: Sequence[str] = ()
    failsafe: bool = False  # keep to the limit and to a speed from which braking is possible
    slow_point: tuple[float, float] | None = None  # the failsafe brakes for this position and limit
    # SUMO's bit sets; None keeps its default.
    speed_mode: int | None = None  # for every vehicle
    lane_change_mode: int | None = None  # for humans
    automated_lane_change_mode: int | None = None  # for automated vehicles
    commanded_lane_change_mode: int | None = None  # for those that are being commanded

    automated_types: Sequence[str] = (AUTOMATED,)
    automated_share: float = 1.0  # of the vehicles of those types; of all, if there is no type
    control: str = "acceleration"  # how commands are read: a key of `CONTROLLERS`, or "top_speed"
    look_sideways: bool = False
    look_for_lights: bool = False
    signals: Signals | None = None


class Commands(NamedTuple):
    """The agents' commands, which are held through the simulation steps of one action."""

    vehicles: Sequence[str] = ()
    values: np.ndarray = np.zeros(0)  # [K] one for each vehicle, as the road's control reads it
    lane_shifts: Sequence[int] = ()  # for each vehicle: 1 left, -1 right, 0 stay
    lights: Mapping[str, Any] = {}  # a state such as "GrGr", or a green phase for sumo-rl


class Vehicles(NamedTuple):
    """The vehicles on the road, for time-space diagrams."""

    ids: tuple[str, ...]
    position: np.ndarray
    speed: np.ndarray
    automated: np.ndarray


class Sample(NamedTuple):
    """One simulation step, as the traffic metrics need it."""

    speed: np.ndarray
    acceleration: np.ndarray
    limit: np.ndarray
    gap: np.ndarray
    lead: np.ndarray  # the leader's speed
    waiting: int  # vehicles that are due but find no room to enter


@dataclass(kw_only=True)
class Traffic:
    """Arrays with one entry per vehicle, in order of entry. Units are metres and seconds.

    A vehicle without a leader is its own leader, at an infinite gap; likewise for followers.
    The batched ring puts an axis of rings in front of the positions, speeds and gaps.
    """

    ids: Sequence[str]
    automated: np.ndarray
    position: np.ndarray
    speed: np.ndarray
    acceleration: np.ndarray
    leader: np.ndarray  # an index into these arrays
    gap: np.ndarray  # from bumper to bumper
    lanes: Sequence[str] = ()  # SUMO's ids
    lane_position: np.ndarray | None = None
    light_states: Mapping[str, str] = field(default_factory=dict)  # such as "GrGr", by light
    time: float = 0.0  # on SUMO's clock
    drained: bool = False  # no vehicle drives any more, and none will come
    at_stop: np.ndarray | None = None  # who stands at a scheduled stop; None if nobody does
    unmoved: int = 0  # of those, the number that have not driven at all
    ended: bool = False  # the road's own time is over

    # Since the previous action:
    arrived: int = 0
    gone: Sequence[str] = ()  # those that left the traffic, by arriving or otherwise
    teleports: int = 0
    collisions: Sequence[tuple[str, str]] = ()
    samples: Sequence[Sample] = ()

    # Only on roads that ask for them:
    beside: np.ndarray | None = None  # [n, 4, 2]; see `Simulation._look_sideways`
    light_distance: np.ndarray | None = None  # from an automated vehicle to its next light
    light_colour: np.ndarray | None = None  # "r", "y" or "g": what that shows it
    lights: Sequence[Light] = ()
    heading_for: Mapping[str, str] = field(default_factory=dict)  # see `Approaches`
    waiting_time: np.ndarray | None = None  # for how long each vehicle has been standing

    @cached_property
    def index(self) -> dict[str, int]:
        """Where each id is in the arrays."""
        return {name: i for i, name in enumerate(self.ids)}

    def names(self, vehicles: np.ndarray) -> list[str]:
        """The ids at these indices."""
        return [self.ids[i] for i in vehicles.tolist()]

    @property
    def under_way(self) -> np.ndarray:
        """Which vehicles count as traffic: all but those that stand at a scheduled stop."""
        return np.ones(len(self.ids), bool) if self.at_stop is None else ~self.at_stop

    def sample(self, limit: np.ndarray, waiting: int) -> Sample:
        """This moment as the metrics need it, given each vehicle's speed `limit`."""
        columns = self.speed, self.acceleration, limit, self.gap, self.speed[self.leader]
        if self.at_stop is not None:
            return Sample._make([*(column[~self.at_stop] for column in columns), waiting])
        return Sample(*columns, waiting)

    def vehicles_on(self, lanes: Sequence[str]) -> np.ndarray:
        """The number of vehicles on each of these lanes, and on its approach to a light."""
        return np.array([self._counts[0][lane] for lane in lanes], int)

    def queue_on(self, lanes: Sequence[str]) -> np.ndarray:
        """The number of vehicles that stand there, apart from scheduled stops."""
        return np.array([self._counts[1][lane] for lane in lanes], int)

    @cached_property
    def _counts(self) -> tuple[Counter[str], Counter[str]]:
        halting = (self.under_way & (self.speed < HALTING_SPEED)).tolist()
        halting += [halting[self.index[name]] for name in self.heading_for]
        lanes = [*self.lanes, *self.heading_for.values()]
        return Counter(lanes), Counter(compress(lanes, halting))

    @cached_property
    def follower(self) -> np.ndarray:
        """The index of the nearest vehicle that has this one as its leader."""
        follower = np.arange(len(self.ids))
        led = np.isfinite(self.gap).nonzero()[0]
        farthest_first = led[np.argsort(-self.gap[led], kind="stable")]
        follower[self.leader[farthest_first]] = farthest_first
        return follower

    @cached_property
    def follower_gap(self) -> np.ndarray:
        """The gap behind each vehicle."""
        alone = self.follower == np.arange(len(self.ids))
        return np.where(alone, np.inf, self.gap[self.follower])
