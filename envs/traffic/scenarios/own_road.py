"""Automated vehicles on the user's own road."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from hrl.envs.traffic import sumo
from hrl.envs.traffic.configuration import Configuration
from hrl.envs.traffic.road import SUMO_DRIVER, TOP_SPEED, Orders, Road
from hrl.envs.traffic.scenario import OpenRoad, Simulate, box
from hrl.envs.traffic.scenarios import common
from hrl.envs.traffic.snapshot import Traffic
from hrl.errors import UserError

_SIGHT = 100.0  # gaps are observed up to this
_ONLY_FOR_THE_ROUTE = 0b10_00_00_00_01  # SUMO's lane-change mode; it also refuses unsafe requests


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
    slots: int = 16
    edges: Sequence[str] | None = None
    warm_up: float = 0.0
    lane_changes: str = "sumo"
    max_accel: float = SUMO_DRIVER.accel
    steps_per_action: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        sumo.require("sumolib")
        self._configuration = configuration = Configuration(self.source)
        self._types = configuration.types_of(self.vehicle_type) if self.vehicle_type else []
        for edge in self.edges or ():
            configuration.check_edge(edge)
        self._dt = configuration.seconds("step-length", 1.0)
        if not self._dt >= 0.001:
            raise UserError(f"step-length is {self._dt} in {self.source}; use 0.001 or more")
        self.horizon = self.horizon or self._steps_to_the_end()

        self._steers = self.lane_changes == "agent"
        reach = np.array([self.max_accel, 1.0][: 1 + self._steers])
        self.action_space = box(-reach, reach)
        if not hasattr(self, "observation_space"):
            low = [0, -2, 0, -2, 0] + [0, -2] * 4 * self._steers
            self.observation_space = box(low, [2, 2, 1, 2, 1] + [1, 2] * 4 * self._steers)

    def _steps_to_the_end(self) -> int:
        end = self._configuration.seconds("end", -1)
        if end < 0:
            return 1000
        left = end - self._configuration.seconds("begin", 0) - self.warm_up
        if left <= 0:
            raise UserError(
                f"warm_up lasts past the end of {self.source}; shorten it, or set horizon"
            )
        return max(round(left / (self._dt * self.steps_per_action)), 1)

    def road(self, rng: np.random.Generator, simulate: Simulate) -> Road:
        # A controller cannot steer, so it leaves that to SUMO.
        by_sumo = self.lane_changes == "sumo" or (self._steers and self.controller)
        return Road(
            options=self._configuration.options(),
            dt=self._dt,
            substeps=self.steps_per_action,
            warm_up=round(self.warm_up / self._dt),
            ballistic=self._configuration.ballistic,
            ordered_lane_change_mode=None if by_sumo else _ONLY_FOR_THE_ROUTE,
            automated_types=self._types,
            automated_share=self.share or (1.0 if self._types else 0.1),
            pilot=self.pilot(),
            look_sideways=self._steers,
        )

    def candidates(self, traffic: Traffic, seated: Collection[str]) -> np.ndarray:
        automated = super().candidates(traffic, seated)
        if not self.edges:
            return automated
        # Inside a junction a vehicle stays what it was.
        edges = [traffic.lanes[i].rpartition("_")[0] for i in automated.tolist()]
        return automated[
            [
                traffic.ids[i] in seated if edge.startswith(":") else edge in self.edges
                for i, edge in zip(automated.tolist(), edges, strict=True)
            ]
        ]

    def crashed(self, traffic: Traffic) -> bool:
        """Collisions among SUMO's own drivers are counted, but end no episode."""
        return any(name in self._driven for pair in traffic.collisions for name in pair)

    def orders(self, traffic: Traffic, agents: np.ndarray, actions: np.ndarray | None) -> Orders:
        self._driven = {traffic.ids[i] for i in agents.tolist()}
        orders = super().orders(traffic, agents, actions)
        if actions is None or not self._steers:
            return orders
        return orders._replace(lane_shifts=np.rint(1.499 * actions[:, 1]).astype(int).tolist())

    def observe(self, traffic: Traffic, agents: np.ndarray) -> np.ndarray:
        """[K, O] what the vehicles at the indices `agents` see: their neighbours."""
        own_lane = common.neighbours(traffic, agents, _SIGHT)
        if traffic.beside is None:
            return own_lane
        gap, speed = np.moveaxis(traffic.beside[agents], -1, 0)
        beside = common.columns(gap / _SIGHT, (speed - traffic.speed[agents, None]) / TOP_SPEED)
        return np.concatenate([own_lane, beside.reshape(len(agents), -1).clip(max=2)], 1)

    def reward(self, traffic: Traffic, agents: np.ndarray, actions: np.ndarray) -> ArrayLike:
        """One number for all, or one for each: the road's mean speed, less for tailgating."""
        return common.mean_speed(traffic.speed) / TOP_SPEED + common.tailgating(traffic, agents)
