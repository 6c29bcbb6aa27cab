"""Ring roads, on which human drivers form stop-and-go waves.

The observations and rewards also serve the batched ring, whose arrays have one more axis in front.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import pi
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces

from hrl.envs.traffic import files
from hrl.envs.traffic.drivers import idm
from hrl.envs.traffic.metrics import Totals
from hrl.envs.traffic.numpy_ring import Rings, RingSimulator
from hrl.envs.traffic.road import TOP_SPEED, VEHICLE_LENGTH, IDMParameters, Road, Traffic
from hrl.envs.traffic.scenario import Driving, Simulate, box
from hrl.envs.traffic.scenarios import common
from hrl.errors import UserError

_GROUP = 22  # vehicles on a ring of scale 1
_ROUTES = {"ring": [f"e{i}" for i in range(4)]}


@dataclass(kw_only=True)
class Ring(Driving):
    """A ring road. The warm-up always runs in NumPy, so that both simulators start alike."""

    automated: int = 1
    length: float | None = None  # None draws one from `lengths` at each reset
    lengths: Sequence[int]  # the shortest and the longest, for 22 vehicles
    min_gap: float  # that SUMO keeps ahead of an automated vehicle
    warm_up: float
    simulator: str = "sumo"
    scale: int = 1

    humans: ClassVar[IDMParameters]
    humans_min_gap: ClassVar[float]  # SUMO's, for humans
    dt: ClassVar[float]
    warm_up_dt: ClassVar[float | None] = None  # if it is not `dt`
    ballistic: ClassVar[bool]
    action_space = box(-1, 1)
    # PI aims at its own mean speed, which only on a ring is that of the whole road.
    controllers = (*Driving.controllers, "pi")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.vehicles = _GROUP * self.scale
        self.step_length, self.workload = self.dt, self.vehicles
        self.fixed_agents()
        if self.outputs and self.simulator == "numpy":
            raise UserError('only SUMO writes outputs; add the option "simulator": "sumo"')
        if self.length is not None and self.length < (least := 8 * self.vehicles):
            raise UserError(f"the option length is {self.length}; use {least} or more")

    def fixed_agents(self) -> dict[str, int]:
        return common.spread(self.automated, self.vehicles)

    @property
    def has_twin(self) -> bool:
        return self.simulator == "sumo" and not (self.controller or self.outputs)

    def rings(self, count: int, dt: float | None = None) -> Rings:
        """Empty NumPy rings with this task's physics."""
        return Rings(count, self.vehicles, self.humans, dt or self.dt, self.ballistic, self.min_gap)

    def new_simulator(self) -> Any:
        if self.simulator == "numpy":
            return RingSimulator(self.rings(1))
        return super().new_simulator()

    def cold_start(self, length: float, rng: np.random.Generator) -> np.ndarray:
        """Where the vehicles stand before the warm-up."""
        raise NotImplementedError

    def warm_starts(self, generators: Sequence[np.random.Generator]) -> tuple[np.ndarray, ...]:
        """Lengths [N], positions and speeds [N, n] after an all-human warm-up."""
        low, high = (end * self.scale for end in self.lengths)
        length = np.array([self.length or rng.integers(low, high + 1) for rng in generators], float)
        cold = np.array([self.cold_start(*each) for each in zip(length, generators, strict=True)])
        rings = self.rings(len(generators), self.warm_up_dt)
        rings.place(np.arange(len(generators)), length, cold, np.zeros_like(cold), generators)
        for _ in range(round(self.warm_up / rings.dt)):
            rings.advance(slice(None))
        return length, rings.position % length[:, None], rings.speed

    def uniform_speed(self, length: np.ndarray) -> np.ndarray:
        """The speed at which evenly spaced humans neither speed up nor slow down."""
        gap = length / self.vehicles - VEHICLE_LENGTH
        low, high = np.zeros_like(gap), np.full_like(gap, TOP_SPEED)
        for _ in range(40):
            middle = (low + high) / 2
            too_slow = idm(self.humans, middle, middle, gap) > 0
            low, high = np.where(too_slow, middle, low), np.where(too_slow, high, middle)
        return low

    def road(self, rng: np.random.Generator, simulate: Simulate) -> Road:
        lengths, position, speed = self.warm_starts([rng])
        self._length, self._v_eq = float(lengths[0]), float(self.uniform_speed(lengths)[0])
        self.lap, self.default_speed = self._length, 0.9 * self._v_eq
        return Road(
            options={"length": self._length} if self.simulator == "numpy" else self._sumo_files(),
            dt=self.dt,
            ballistic=self.ballistic,
            routes=_ROUTES,
            closed=True,
            leaders="position",
            start=common.in_a_row(self.fixed_agents(), position[0].tolist(), speed[0].tolist()),
            humans=self.humans,
            speed_mode=25,
            control=self.control(),
        )

    def _sumo_files(self) -> dict[str, Any]:
        radius, network = self._length / (2 * pi), []
        for i in range(4):
            x, y = radius * np.cos(i * pi / 2), radius * np.sin(i * pi / 2)
            shape = files.arc(0, 0, radius, i / 4, (i + 1) / 4)
            network += [
                files.node(f"n{i}", x, y),
                files.edge(f"e{i}", f"n{i}", f"n{(i + 1) % 4}", self._length / 4, shape=shape),
            ]
        return files.sumo_files(
            network,
            _ROUTES,
            vehicle={"minGap": self.humans_min_gap, "speedDev": 0},
            automated={"minGap": self.min_gap},
            laps=common.laps(self.horizon, self.dt, 8 * self.vehicles),
            junction_lanes=False,
        )

    def state(self, traffic: Traffic, observations: Any) -> np.ndarray:
        """The observations, and for a team also the mean gap and the statistics of the speeds."""
        seen = observations.reshape(*traffic.speed.shape[:-1], -1)
        if not self.team:
            return seen
        speed = traffic.speed
        whole = np.stack([traffic.gap.mean(-1), speed.mean(-1), speed.std(-1), speed.min(-1)], -1)
        return np.concatenate([seen, np.minimum(whole / TOP_SPEED, 1)], -1, dtype=np.float32)

    def joint_spaces(self) -> tuple[spaces.Box, spaces.Space]:
        seen, actions = super().joint_spaces()
        if self.team:
            seen = box([*seen.low, 0, 0, 0, 0], [*seen.high, 1, 1, 1, 1])
        return seen, actions

    def reward_at(
        self, traffic: Traffic, agents: np.ndarray, actions: np.ndarray, v_eq: float | np.ndarray
    ) -> np.ndarray:
        """The reward, given the uniform-flow speed `v_eq`."""
        raise NotImplementedError

    def reward(self, traffic: Traffic, agents: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return self.reward_at(traffic, agents, actions, self._v_eq)

    def report(self, totals: Totals, half: Totals | None, traffic: Traffic) -> dict[str, float]:
        return self.ring_report(totals, (half or totals).distance, traffic.speed, self._v_eq)

    def ring_report(
        self, totals: Totals, half_distance: float, speed: np.ndarray, v_eq: float
    ) -> dict[str, float]:
        """The metrics. For the settled speed, a ring counts as standing after a collision."""
        assert self.horizon
        metrics = totals.report()
        late = (self.horizon - self.horizon // 2) * self.dt * self.vehicles
        return metrics | {
            "v_eq": v_eq,
            "v_eq_frac": metrics["speed"] / v_eq,
            "v_eq_frac_final": float(speed.mean()) / v_eq,
            "v_eq_frac_settled": (totals.distance - half_distance) / late / v_eq,
        }


@dataclass(kw_only=True)
class SmallRing(Ring):
    """Flow's ring, which starts with one wide gap that sets off the wave."""

    horizon: int = 1500
    lengths: Sequence[int] = (220, 270)
    min_gap: float = 2.5
    warm_up: float = 75.0

    humans = IDMParameters(1.0, 1.5, noise=0.2)
    humans_min_gap, dt, ballistic = 0.0, 0.1, False
    observation_space = box([0, -2, 0], [2, 2, 1])

    def cold_start(self, length: float, rng: np.random.Generator) -> np.ndarray:
        return np.arange(self.vehicles) * (length - 50) / self.vehicles

    def observe(self, traffic: Traffic, agents: np.ndarray) -> np.ndarray:
        v, lead, gap = common.ahead(traffic, agents)
        distance = gap if self.team else gap + VEHICLE_LENGTH
        return common.columns(v / 15, (lead - v) / 15, distance / 270)

    def reward_at(
        self, traffic: Traffic, agents: np.ndarray, actions: np.ndarray, v_eq: float | np.ndarray
    ) -> np.ndarray:
        effort = np.abs(actions[..., 0]).sum(-1) / len(agents)
        return 0.2 * common.mean_speed(traffic.speed) - 4 * effort


@dataclass(kw_only=True)
class FrameRing(Ring):
    """h-baselines' ring-v0, whose agents see five frames, 2 s apart."""

    horizon: int = 3000
    lengths: Sequence[int] = (250, 360)
    min_gap: float = 0.5
    warm_up: float = 600.0
    speed_reward: bool = False

    humans = IDMParameters(1.3, 2.0, noise=0.2)
    humans_min_gap, dt, ballistic = 0.5, 0.2, True
    observation_space, memory = box(0, [3, 3, 5]), (5, 10)
    always_tracks = False  # whether a single agent too is rewarded for the uniform-flow speed

    def cold_start(self, length: float, rng: np.random.Generator) -> np.ndarray:
        jitter = rng.normal(0, 0.5, self.vehicles).clip(-1.4, 1.4)  # so that none overlap
        return np.arange(self.vehicles) * length / self.vehicles + jitter

    def observe(self, traffic: Traffic, agents: np.ndarray) -> np.ndarray:
        return common.frame(traffic, agents)

    def command_values(
        self, traffic: Traffic, agents: np.ndarray, actions: np.ndarray
    ) -> np.ndarray:
        return common.gentle_acceleration(traffic, agents, actions, self.dt)

    def reward_at(
        self, traffic: Traffic, agents: np.ndarray, actions: np.ndarray, v_eq: float | np.ndarray
    ) -> np.ndarray:
        if self.speed_reward:
            return common.mean_speed(traffic.speed)
        if self.team or self.always_tracks:
            return common.tracking(traffic, agents, v_eq)
        return 0.1 * common.mean_speed(traffic.speed) ** 2


@dataclass(kw_only=True)
class FastRing(FrameRing):
    """ring-v0-fast and its larger versions, which start from random positions."""

    warm_up: float = 200.0
    simulator: str = "numpy"

    warm_up_dt, always_tracks = 0.4, True

    def cold_start(self, length: float, rng: np.random.Generator) -> np.ndarray:
        taken = (VEHICLE_LENGTH + 1) * np.arange(self.vehicles + 1)
        return np.sort(rng.uniform(0, length - taken[-1], self.vehicles)) + taken[:-1]
