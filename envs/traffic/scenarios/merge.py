"""A one-lane road that a ramp joins, which sends waves upstream."""

from dataclasses import dataclass
from math import sqrt

import numpy as np
from numpy.typing import ArrayLike

from hrl.envs.traffic import files
from hrl.envs.traffic.road import HUMAN, IDMParameters, Placement, Road, Traffic
from hrl.envs.traffic.scenario import OpenRoad, Simulate, box
from hrl.envs.traffic.scenarios import common

EXTENT = 947.7  # of all edges and junction lanes
_ROUTES = {"main": ["e0", "e1", "e2"], "ramp": ["r0", "r1", "e2"]}
_SLANT = 100 / sqrt(2)
_NETWORK = [
    *files.straight([(100, 1, 30), (500, 1, 30), (100, 1, 30)], {2: {"radius": 10}}),
    files.node("m0", 600 - 2 * _SLANT, -2 * _SLANT),
    files.node("m1", 600 - _SLANT, -_SLANT),
    files.edge("r0", "m0", "m1", 100),
    files.edge("r1", "m1", "n2", 100),
]


@dataclass(kw_only=True)
class Merge(OpenRoad):
    """Automated vehicles arrive on the main road only."""

    horizon: int = 6000
    share: float = 0.1
    slots: int = 5
    inflow: float = 2000.0
    speed_reward: bool = False

    observation_space = common.NEIGHBOURS_SPACE
    action_space, jam_capacity = box(-1.5, 1.5), 700 / 7
    step_length, workload = 1.0, 5 * 40

    def road(self, rng: np.random.Generator, simulate: Simulate) -> Road:
        flows = files.mixed_inflow("main", self.inflow, self.share, 10, departLane="free")
        flows += files.inflow("ramp", "ramp", 100, 7.5, departLane="free")
        return Road(
            options=files.sumo_files(_NETWORK, _ROUTES, flows),
            dt=0.2,
            substeps=5,
            routes=_ROUTES,
            start=[Placement(f"{HUMAN}_{i}", 630.0 - 140 * i) for i in range(5)],
            humans=IDMParameters(1.0, 1.5, noise=0.2),
            speed_mode=1,
            control=self.control(),
        )

    def observe(self, traffic: Traffic, agents: np.ndarray) -> np.ndarray:
        return common.neighbours(traffic, agents, EXTENT)

    def reward(self, traffic: Traffic, agents: np.ndarray, actions: np.ndarray) -> ArrayLike:
        if self.speed_reward:
            return common.mean_speed(traffic.speed)
        penalty = common.tailgating(traffic, agents).sum()
        return max(0.0, common.speed_score(traffic.speed, 20) + penalty)
