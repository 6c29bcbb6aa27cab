"""Automated vehicles on the user's own road."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hrl.envs.traffic import sumo
from hrl.envs.traffic.configuration import Configuration, Period
from hrl.envs.traffic.factory import make_env
from hrl.envs.traffic.metrics import Totals
from hrl.envs.traffic.road import SUMO_DRIVER, TOP_SPEED, VEHICLE_LENGTH, Commands, Road, Traffic
from hrl.envs.traffic.scenario import OpenRoad, Simulate, box, slots_for
from hrl.envs.traffic.scenarios import common
from hrl.envs.traffic.trial import Trial, trial
from hrl.errors import UserError, did_you_mean

_MAX_GAP = 100.0  # gaps are observed up to this
_LIGHT_SIGHT = 300.0  # and lights up to this
_ONLY_FOR_THE_ROUTE = 0b10_00_00_00_01  # SUMO's lane-change mode; it also refuses unsafe requests
_MIN_SLOTS = 16
_CAR_IN_A_JAM = VEHICLE_LENGTH + SUMO_DRIVER.min_gap
_DEFAULTS = {"collision.mingap-factor": 0}  # only touching counts


@dataclass(kw_only=True)
class Scenario(OpenRoad):
    """The road of a .sumocfg. SUMO drives every vehicle that is not an agent.

    A subclass may replace `reward`, or `observe` and `observation_space`. `make()` gives the
    environment. docs/traffic.md describes the options.
    """

    source: str | Path = field(kw_only=False)
    team: bool = True
    vehicle_type: str | None = None
    share: float | None = None
    slots: int | None = None
    edges: Sequence[str] | None = None
    warm_up: float = 0.0
    lane_changes: str = "sumo"
    next_light: bool = False
    max_accel: float = SUMO_DRIVER.accel
    steps_per_action: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        sumo.require("sumolib")
        self._configuration = configuration = Configuration.read(self.source)
        self.source_files = tuple(configuration.digests)
        self._types = configuration.types_of(self.vehicle_type) if self.vehicle_type else []
        self._share = (1.0 if self._types else 0.1) if self.share is None else self.share
        for edge in self.edges or ():
            if edge not in (known := configuration.lane_metres):
                raise UserError(
                    f"{configuration.name} has no edge {edge!r}{did_you_mean(edge, known)}; "
                    "correct the option edges"
                )
        if self.next_light and not configuration.programs:
            raise UserError(f"{configuration.name} has no traffic light; leave out next_light")
        self.step_length = action = configuration.dt * self.steps_per_action
        self._period = Period.of(configuration, self.warm_up, action, skips=True)
        self.horizon = self.horizon or self._period.horizon(1000)
        seen = trial(self._period, self.horizon, _DEFAULTS)
        self.workload = seen.vehicles * self.steps_per_action
        candidates = self._most_candidates(seen, self.horizon * action)
        self.has_fixed_slots = self.slots is not None
        self.slots = self.slots or max(_MIN_SLOTS, slots_for(self._share * candidates))

        self._steers = self.lane_changes == "agent"
        reach = np.array([self.max_accel, 1.0][: 1 + self._steers])
        self.action_space = box(-reach, reach)
        if not hasattr(self, "observation_space"):
            low = [0, -2, 0, -2, 0] + [0, -2] * 4 * self._steers
            high = [2, 2, 1, 2, 1] + [1, 2] * 4 * self._steers
            light = 3 * self.next_light
            self.observation_space = box(low + [0] * light, high + [1] * light)

    def make(self) -> Any:
        """The environment: a PettingZoo `ParallelEnv` for a team, else a Gymnasium `Env`."""
        return make_env(self)

    def _most_candidates(self, seen: Trial, seconds: float) -> float:
        """The most vehicles at once that could be automated, even if agents jam the road."""
        configuration, fleets = self._configuration, seen.fleets
        ours = [fleets[name] for name in self._types or fleets if name in fleets]
        allowed = set(self.edges or configuration.lane_metres)
        edges = allowed.intersection(edge for fleet in ours for edge in fleet.edges)
        outlasts = self._period.start + seconds > seen.until + self._period.action
        if not edges:
            if self.all_human:
                return 0.0
            # Agents may come later than the trial looked, and a team waits for its first.
            if seen.goes_on and (self.team or outlasts):
                return sum(map(configuration.lane_metres.__getitem__, allowed)) / _CAR_IN_A_JAM
            raise UserError(
                f"no automated vehicle of {configuration.name} would come under control by "
                f"{seen.until:g} s; check the options vehicle_type, edges and warm_up"
            )
        due = np.concatenate([fleet.due for fleet in ours])
        metres = sum(configuration.lane_metres[edge] for edge in edges)
        mix = len(due) / sum(len(f.due) for f in fleets.values() if edges.intersection(f.edges))
        jam = min(mix, 1) * metres / min(fleet.spacing for fleet in ours)
        return jam if outlasts else min(jam, float((due <= due.min() + seconds).sum()))

    def road(self, rng: np.random.Generator, simulate: Simulate) -> Road:
        # A controller cannot steer, so it leaves that to SUMO.
        by_sumo = self.lane_changes == "sumo" or (self._steers and self.controller)
        assert self.horizon
        self.counts_wait_for_agent = self.horizon == self._period.horizon(0)
        return Road(
            **self._period.rules(self.horizon, _DEFAULTS),
            substeps=self.steps_per_action,
            warm_up=round(self.warm_up / self._configuration.dt),
            commanded_lane_change_mode=None if by_sumo else _ONLY_FOR_THE_ROUTE,
            automated_types=self._types,
            automated_share=self._share,
            control=self.control(),
            look_sideways=self._steers,
            look_for_lights=self.next_light,
        )

    def candidates(self, traffic: Traffic, current: Collection[str]) -> np.ndarray:
        def is_eligible(i: int) -> bool:
            is_agent = traffic.ids[i] in current
            if traffic.at_stop is not None and traffic.at_stop[i] and not is_agent:
                return False  # it may stand there for good
            if not self.edges:
                return True
            # Inside a junction, an agent stays one and no other vehicle becomes one.
            edge = traffic.lanes[i].rpartition("_")[0]
            return is_agent if edge.startswith(":") else edge in self.edges

        return np.fromiter(filter(is_eligible, super().candidates(traffic, current).tolist()), int)

    def crashed(self, traffic: Traffic, agents: Collection[str]) -> bool:
        """Collisions among SUMO's own drivers are counted, but end no episode."""
        return any(name in agents for pair in traffic.collisions for name in pair)

    def report(self, totals: Totals, half: Totals | None, traffic: Traffic) -> dict[str, float]:
        return totals.report() | {"teleports": float(totals.teleports)}

    def commands(self, traffic: Traffic, agents: np.ndarray, actions: np.ndarray) -> Commands:
        commands = super().commands(traffic, agents, actions)
        if not self._steers:
            return commands
        return commands._replace(lane_shifts=np.rint(1.499 * actions[:, 1]).astype(int).tolist())

    def observe(self, traffic: Traffic, agents: np.ndarray) -> np.ndarray:
        """[K, O] the agents' speeds, their neighbours' speeds and gaps, and the next light."""
        parts = [common.neighbours(traffic, agents, _MAX_GAP)]
        if traffic.beside is not None:
            gap, speed = np.moveaxis(traffic.beside[agents], -1, 0)
            faster = (speed - traffic.speed[agents, None]) / TOP_SPEED
            parts.append(
                common.columns(gap / _MAX_GAP, faster).reshape(len(agents), -1).clip(max=2)
            )
        if traffic.light_distance is not None and traffic.light_colour is not None:
            distance, colour = traffic.light_distance[agents], traffic.light_colour[agents]
            seen = distance < _LIGHT_SIGHT
            away = np.minimum(distance / _LIGHT_SIGHT, 1)
            parts.append(common.columns(away, seen & (colour == "r"), seen & (colour == "y")))
        return np.concatenate(parts, 1)

    def reward(self, traffic: Traffic, agents: np.ndarray, actions: np.ndarray) -> ArrayLike:
        """[K] the road's mean speed, less a penalty for tailgating. One number also works."""
        speed = traffic.speed if traffic.at_stop is None else traffic.speed[traffic.under_way]
        return common.mean_speed(speed) / TOP_SPEED + common.tailgating(traffic, agents)
