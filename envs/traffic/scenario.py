"""The base classes of traffic tasks, and the options that they take.

A scenario declares a road, and computes observations and rewards from `Traffic` snapshots. Its
methods run in the user's process, even if SUMO runs in another.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, fields
from math import ceil, sqrt
from numbers import Integral, Real
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from hrl.envs.traffic import sumo
from hrl.envs.traffic.metrics import Totals
from hrl.envs.traffic.road import Commands, Road, Traffic
from hrl.envs.traffic.simulator import Simulator
from hrl.errors import UserError, did_you_mean

MAX_SLOTS = 10_000
TWIN = {"simulator": "numpy"}

Simulate = Callable[[Road], Traffic]  # runs a road's warm-up, always with the same seed
Goals = tuple[tuple[int, ...], spaces.Box, spaces.Box]


class Check(NamedTuple):
    """What an option accepts."""

    accepts: Callable[[Any], bool]
    wanted: str


def _number(kind: type, low: float, high: float) -> Check:
    return Check(
        lambda x: isinstance(x, kind) and not isinstance(x, bool) and low <= x <= high,  # type: ignore[operator]
        f"a {'whole ' * (kind is Integral)}number from {low} to {high}",
    )


def _one_of(*words: str) -> Check:
    return Check(lambda x: isinstance(x, str) and x in words, " or ".join(map(repr, words)))


def _is_text(value: Any) -> bool:
    return isinstance(value, str) and bool(value)


def _is_range_of_lengths(value: Any) -> bool:
    pair = isinstance(value, list | tuple) and len(value) == 2
    return (
        pair and all(map(_number(Integral, 176, 100_000).accepts, value)) and value[0] <= value[1]
    )


_SWITCH = Check(lambda x: isinstance(x, bool), "true or false")

# The user's options. A name means the same in every task that has it.
OPTIONS = {
    "horizon": _number(Integral, 1, 10_000_000),
    "controller": Check(_is_text, "the name of a controller"),
    "outputs": Check(_is_text, "the path of a folder"),
    "settling": _number(Real, 0, 1_000_000),
    "radius": _number(Real, 20, 1000),
    "next_light": _SWITCH,
    "set_speed": _number(Real, 0, 100),
    "automated": _number(Integral, 1, 1000),
    "share": _number(Real, 0, 1),
    "slots": _number(Integral, 1, MAX_SLOTS),
    "warm_up": _number(Real, 0, 1_000_000),
    "speed_reward": _SWITCH,
    "length": _number(Real, 1, 100_000),
    "lengths": Check(_is_range_of_lengths, "[shortest, longest], in whole metres from 176 on"),
    "min_gap": _number(Real, 0, 10),
    "simulator": _one_of("sumo", "numpy"),
    "inflow": _number(Real, 1, 20_000),
    "end_speed": _number(Real, 1, 30),
    "vehicle_type": Check(_is_text, "the id of a vType"),
    "edges": Check(
        lambda x: isinstance(x, list | tuple) and bool(x) and all(map(_is_text, x)),
        'a list of edge ids, such as ["a", "b"]',
    ),
    "lane_changes": _one_of("sumo", "never", "agent"),
    "max_accel": _number(Real, 0.01, 20),
    "steps_per_action": _number(Integral, 1, 1000),
    "begin": _number(Integral, 0, 10**9),
    "delta_time": _number(Integral, 2, 3600),
    "yellow_time": _number(Integral, 1, 3600),
    "min_green": _number(Integral, 0, 3600),
    "max_green": _number(Integral, 1, 100_000),
    "approach": _number(Real, 0, 10_000),
    "unblock_after": _number(Integral, 0, 100_000),
    "reward_fn": _one_of("diff-waiting-time", "average-speed", "queue", "pressure"),
}


def box(low: ArrayLike, high: ArrayLike, copies: int = 1) -> spaces.Box:
    """A flat float32 box, repeated."""
    low, high = (np.tile(end, copies).astype(np.float32) for end in np.broadcast_arrays(low, high))
    return spaces.Box(low, high)


def choices(counts: Sequence[int]) -> spaces.Space:
    """The space of one choice among each of these numbers of actions."""
    return spaces.MultiDiscrete([*counts]) if len(counts) > 1 else spaces.Discrete(counts[0])


def read_choices(actions: Any, counts: Sequence[int], meaning: str) -> np.ndarray:
    """[K] whole numbers, each checked to be below its count."""
    chosen = np.ravel(actions)
    fitting = (x in range(n) for x, n in zip(chosen.tolist(), counts, strict=True))
    if len(chosen) != len(counts) or not all(fitting):
        raise UserError(f"the actions {chosen} are not {meaning}; follow action_space")
    return chosen.astype(int)


def whole_goals(seen: spaces.Box) -> Goals:
    """Subgoals that span the whole observation space."""
    reach = (seen.high - seen.low) / 2
    return tuple(range(len(reach))), box(seen.low, seen.high), box(-reach, reach)


@dataclass(kw_only=True)
class BaseScenario:
    """A traffic task. Users set the fields named in `OPTIONS`, and its name fixes the others.

    `agents` is always an array of K indices: into the traffic's arrays for vehicles, and as
    `fixed_agents` gives them otherwise. `actions` is [K, A].
    """

    team: bool = False
    horizon: int | None = None
    controller: str | None = None
    outputs: str | None = None
    whole_goal: bool = False  # subgoals span the whole observation, as for Flow's tasks

    # One agent's spaces, set by the class or in `__post_init__`. With memory, of a single frame.
    observation_space: spaces.Box = field(init=False, repr=False, compare=False)
    action_space: spaces.Box = field(init=False, repr=False, compare=False)

    step_length: float = field(init=False, repr=False)  # the seconds of one action
    workload: float = field(
        init=False, repr=False
    )  # its vehicles times its simulation steps, roughly

    # Set by the scenarios to which they apply:
    source_files: tuple[Path, ...] = field(init=False, default=())  # the user's, which it reads
    lap: float | None = field(init=False, default=None)  # the length of a closed road
    # Whether a team's wait for its first agent is part of the episode.
    counts_wait_for_agent: bool = field(init=False, default=False)
    settling_steps: int = field(init=False, default=0)  # before the horizon's, and not scored
    measures_emissions: bool = field(init=False, default=True)

    controllers: ClassVar[Sequence[str]] = ("human", "follower_stopper")  # the baseline is first
    lingering: ClassVar[float] = 0.0  # seconds for which an agent outlasts its vehicle in a team
    headline: ClassVar[str] = "speed"  # the metric by which drivers are compared
    memory: ClassVar[tuple[int, int]] = (1, 1)  # frames in an observation, and steps between them
    goal_index: ClassVar[int] = 0  # the entry that holds an agent's own speed
    goal_high: ClassVar[float] = 1.0  # the highest subgoal for that entry

    def __post_init__(self) -> None:
        for option in fields(self):
            if rule := _SWITCH if option.name == "team" else OPTIONS.get(option.name):
                value = getattr(self, option.name)
                if not (rule.accepts(value) or value is option.default is None):
                    raise UserError(f"the option {option.name} is {value!r}; use {rule.wanted}")
        if self.controller not in (None, *self.controllers):
            raise UserError(
                f"this task has no controller {self.controller!r}"
                f"{did_you_mean(str(self.controller), self.controllers)}; "
                f"use {' or '.join(self.controllers)}"
            )

    def under(self, controller: str) -> Self:
        """A copy on which a classical controller acts, and whose outputs are not kept."""
        copied = copy(self)
        copied.controller, copied.outputs, copied.measures_emissions = controller, None, False
        return copied

    # The road.

    def new_simulator(self) -> Any:
        """Create the simulator for this road, without starting it."""
        sumo.require("libsumo", "sumo")
        return Simulator()

    @property
    def has_twin(self) -> bool:
        """Whether the options `TWIN` give the same task on a faster simulator."""
        return False

    def road(self, rng: np.random.Generator, simulate: Simulate) -> Road:
        """The next episode's road. A scenario that keeps any state resets it here."""
        raise NotImplementedError

    def as_in_sumo_rl(self) -> None:
        """Leave out what hrl adds to sumo-rl's task, unless the user has asked for it."""

    def outputs_of(self, seed: int) -> Path | None:
        """The folder that keeps SUMO's output files of the episode with this reset seed."""
        if self.outputs is None:
            return None
        return Path(self.outputs).expanduser().absolute() / f"{self.controller or 'policy'}-{seed}"

    def after_step(self, traffic: Traffic) -> None:
        """Hear of the traffic after each action, for metrics of the scenario's own."""

    def crashed(self, traffic: Traffic, agents: Collection[str]) -> bool:
        """Whether a collision ends the episode. `agents` names those that acted."""
        return bool(traffic.collisions)

    def report(self, totals: Totals, half: Totals | None, traffic: Traffic) -> dict[str, float]:
        """The last `info`. `half` holds the totals at half the horizon, if it was reached."""
        return totals.report()

    # The agents.

    def fixed_agents(self) -> Mapping[str, int] | None:
        """The names and indices of a fixed team; None where vehicles come and go."""
        return None

    @property
    def capacity(self) -> int:
        """The most agents at once."""
        return len(self.fixed_agents() or ())

    @property
    def all_human(self) -> bool:
        """Whether a share of 0 was asked for, so that there will never be an agent."""
        return getattr(self, "share", None) == 0

    def candidates(self, traffic: Traffic, current: Collection[str]) -> np.ndarray:
        """The vehicles that may be agents now, by priority. `current` holds the agents so far."""
        return traffic.automated.nonzero()[0]

    def observe(self, traffic: Traffic, agents: np.ndarray) -> Any:
        """[K, O] observations, which are then clipped to `observation_space`."""
        raise NotImplementedError

    def state(self, traffic: Traffic, observations: Any) -> np.ndarray:
        """A team's global state, which a single agent observes, from [capacity, O] observations."""
        return observations.reshape(-1)

    def reward(self, traffic: Traffic, agents: np.ndarray, actions: np.ndarray) -> ArrayLike:
        """One reward for all agents, or [K] rewards, of which a single agent gets the mean."""
        raise NotImplementedError

    def commands(self, traffic: Traffic, agents: np.ndarray, actions: np.ndarray) -> Commands:
        """The commands that the actions give to the simulation."""
        raise NotImplementedError

    def controller_commands(self, traffic: Traffic, agents: np.ndarray) -> Commands:
        """The commands of the classical `controller`. Without any, SUMO is in control."""
        return Commands()

    def implied_actions(self, traffic: Traffic, agents: np.ndarray) -> np.ndarray:
        """The actions that the reward sees if a classical controller acts."""
        return np.zeros((len(agents), 1))

    @property
    def strongest_action(self) -> float:
        """The largest acceleration that an action asks for; 1 if actions are something else."""
        return 1.0

    # The spaces.

    def spaces_of(self, agent: str | None) -> tuple[spaces.Box, spaces.Space]:
        """An agent's observation and action spaces."""
        frame = self.observation_space
        return box(frame.low, frame.high, self.memory[0]), self.action_space

    def unequal_spaces(self) -> Sequence[spaces.Box]:
        """Each agent's observation space, on a road whose agents do not share one."""
        return ()

    def joint_spaces(self) -> tuple[spaces.Box, spaces.Space]:
        """The space of `state`, and that of a single agent's actions."""
        own, actions = self.spaces_of(None)[0], self.action_space
        # An empty slot holds zeros.
        low, high = (
            (own.low, own.high) if self.fixed_agents() else (own.low.clip(max=0), own.high.clip(0))
        )
        return box(low, high, self.capacity), box(actions.low, actions.high, self.capacity)

    def read_actions(self, actions: Any, count: int) -> np.ndarray:
        """Reshape actions to [count, A], check them, and clip them to the action space."""
        space = self.action_space
        try:
            array = np.asarray(actions, float).reshape(count, *space.shape)
        except (TypeError, ValueError):
            raise UserError(
                f"the actions are not {count} x {space.shape[0]} numbers; follow action_space"
            ) from None
        if np.isnan(array).any():
            raise UserError("an action is NaN; make the policy's outputs finite")
        return np.minimum(np.maximum(array, space.low), space.high)

    def goal_indices(self) -> Sequence[int]:
        """The entries of the observation that subgoals refer to: the agents' own speeds."""
        size = self.spaces_of(None)[0].shape[0]
        return [self.goal_index + size * i for i in range(1 if self.team else self.capacity)]

    def goal_spaces(self, seen: spaces.Box, agent: str | None = None) -> Goals:
        """The indices and the absolute and relative spaces of subgoals, for the space `seen`."""
        if self.whole_goal:
            return whole_goals(seen)
        indices = tuple(self.goal_indices())
        return indices, box(0, self.goal_high, len(indices)), box(-0.5, 0.5, len(indices))


@dataclass(kw_only=True)
class Driving(BaseScenario):
    """A task whose agents drive vehicles, and where FollowerStopper can stand in for them."""

    set_speed: float | None = None

    default_speed: float = field(init=False, default=15.0)  # without a `set_speed`

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.set_speed is not None and self.controller != self.controllers[1]:
            raise UserError(
                f"set_speed is for {self.controllers[1]}; choose that controller or omit it"
            )

    def control(self, own: str = "acceleration") -> str:
        """The road's `control`: the classical controller if there is one, else the task's `own`."""
        return own if self.controller in (None, "human") else str(self.controller)

    def command_values(
        self, traffic: Traffic, agents: np.ndarray, actions: np.ndarray
    ) -> np.ndarray:
        """[K] the actions as the road's `control` reads them, such as accelerations."""
        return actions[..., 0]

    def commands(self, traffic: Traffic, agents: np.ndarray, actions: np.ndarray) -> Commands:
        return Commands(traffic.names(agents), self.command_values(traffic, agents, actions))

    def controller_commands(self, traffic: Traffic, agents: np.ndarray) -> Commands:
        if self.controller == "human":
            return Commands()
        return Commands(traffic.names(agents), np.full(len(agents), self.cruising_speed))

    @property
    def strongest_action(self) -> float:
        low, high = self.action_space.low[0], self.action_space.high[0]
        return float(max(-low, high)) if low < 0 else 1.0

    @property
    def cruising_speed(self) -> float:
        """The speed that the classical controller holds."""
        return self.default_speed if self.set_speed is None else self.set_speed

    def implied_actions(self, traffic: Traffic, agents: np.ndarray) -> np.ndarray:
        actions = np.zeros((len(agents), *self.action_space.shape))
        actions[:, 0] = traffic.acceleration[agents]
        return actions.clip(self.action_space.low, self.action_space.high)


@dataclass(kw_only=True)
class OpenRoad(Driving):
    """Automated vehicles come and go. Those that find no free slot drive as humans."""

    slots: int | None
    has_fixed_slots: bool = True  # False if `slots` was derived from the share and the traffic

    jam_capacity: ClassVar[float]  # the vehicles that fit on the stretch where they can be agents

    @property
    def capacity(self) -> int:
        assert self.slots
        return self.slots


def slots_for(mean: float) -> int:
    """The slots for a Poisson number of automated vehicles: the mean plus three deviations."""
    return min(ceil(mean + 3 * sqrt(mean)), MAX_SLOTS)
