"""Two loops that cross at a junction without lights."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import pi
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from hrl.envs.traffic import files
from hrl.envs.traffic.road import TOP_SPEED, IDMParameters, Road, Traffic
from hrl.envs.traffic.scenario import Driving, Simulate, box
from hrl.envs.traffic.scenarios import common

VEHICLES = 14
LAP = 421.9  # junctions included
ROUTES = {"eight": ["south", "north", "upper", "east", "west", "lower"]}


def network(r: float, **limit: float) -> list[files.Element]:
    """Loops of radius `r`. Traffic from the south has the right of way."""
    loop = 1.5 * pi * r
    return [
        files.node("centre", 0, 0, type="priority", radius=3.1),
        *(files.node(*at) for at in [("s", 0, -r), ("n", 0, r), ("e", r, 0), ("w", -r, 0)]),
        files.edge("south", "s", "centre", r, priority=78, **limit),
        files.edge("north", "centre", "n", r, priority=78, **limit),
        files.edge("east", "e", "centre", r, priority=46, **limit),
        files.edge("west", "centre", "w", r, priority=46, **limit),
        files.edge("upper", "n", "e", loop, shape=files.arc(r, r, r, 0.5, -0.25), **limit),
        files.edge("lower", "w", "s", loop, shape=files.arc(-r, -r, r, 0.25, 1), **limit),
        files.connection("south", "north"),
        files.connection("east", "west"),
    ]


@dataclass(kw_only=True)
class FigureEight(Driving):
    """A single agent sees all speeds and positions; a team's agents see their neighbours."""

    horizon: int = 1500
    automated: int = 1
    speed_reward: bool = False
    limits: tuple[float, float] = (3.0, 3.0)  # SUMO's accel and decel for automated vehicles

    observation_space = box([0, 0, -1, 0, -1, 0], 1)
    action_space = box(-3, 3)
    goal_index, default_speed, lap = 1, 7.0, LAP
    step_length, workload = 0.1, VEHICLES

    def fixed_agents(self) -> dict[str, int]:
        return common.spread(self.automated, VEHICLES)

    def road(self, rng: np.random.Generator, simulate: Simulate) -> Road:
        dt, (accel, decel) = self.step_length, self.limits
        position = (np.arange(VEHICLES) + 0.5) * LAP / VEHICLES  # which leaves the crossing free
        return Road(
            options=files.sumo_files(
                network(30.0),
                ROUTES,
                vehicle={"decel": 1.5},
                automated={"accel": accel, "decel": decel},
                laps=common.laps(self.horizon, dt, LAP),
            ),
            dt=dt,
            routes=ROUTES,
            closed=True,
            leaders="position",
            start=common.in_a_row(self.fixed_agents(), position.tolist(), [0.0] * VEHICLES),
            humans=IDMParameters(1.0, 1.5, noise=0.2),
            speed_mode=1,
            control=self.control(),
        )

    def observe(self, traffic: Traffic, agents: np.ndarray) -> np.ndarray:
        if not self.team:  # a single agent reads only the state
            return np.zeros((len(agents), 6))
        place = traffic.position[agents, None] / LAP
        return np.concatenate([place, common.neighbours(traffic, agents, LAP)], 1)

    def state(self, traffic: Traffic, observations: Any) -> np.ndarray:
        return np.minimum(np.concatenate([traffic.speed / TOP_SPEED, traffic.position / LAP]), 1)

    def reward(self, traffic: Traffic, agents: np.ndarray, actions: np.ndarray) -> ArrayLike:
        speed = traffic.speed
        return common.mean_speed(speed) if self.speed_reward else common.speed_score(speed, 20)

    def joint_spaces(self) -> tuple[spaces.Box, spaces.Space]:
        return box(0, 1, 2 * VEHICLES), super().joint_spaces()[1]

    def goal_indices(self) -> Sequence[int]:
        return super().goal_indices() if self.team else list(self.fixed_agents().values())
