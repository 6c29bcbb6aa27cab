"""The figure eight, the ramp and the bottleneck of Yan et al. 2022 (arXiv:2208.00268).

SUMO drives the humans. An automated vehicle brakes, holds its speed or accelerates, under SUMO's
safety checks. Each road has the paper's hand rule as a controller.
"""

from collections.abc import Collection
from dataclasses import dataclass
from math import sqrt
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces

from hrl.envs.traffic import files
from hrl.envs.traffic.road import HUMAN, TOP_SPEED, VEHICLE_LENGTH, Commands, Road, Traffic
from hrl.envs.traffic.scenario import Driving, OpenRoad, Simulate, box, choices, read_choices
from hrl.envs.traffic.scenarios import common, figure_eight
from hrl.envs.traffic.scenarios.highways import through

_TOWN_LIMIT = 13.89  # SUMO's default, which the paper's figure eight and ramp keep
_CALM = {"accel": 1.0, "decel": 1.5, "minGap": 2.0}
_GENTLY = 0.75  # the share of its full acceleration with which a hand rule holds a speed
_SIGHT = 100.0
_COLLISION_COST = 5.0  # for each vehicle in it
_NEVER = 0  # a lane-change mode
# A speed mode with all of SUMO's checks but its limit on braking, which would keep a commanded
# vehicle from the emergency stops that humans make.
_SAFE_SPEED_FIRST = 27
_CELLS = 10  # along a road, in its global state


@dataclass(kw_only=True)
class ThreeActions(Driving):
    """What the three roads share."""

    steps_per_action: int = 1
    settling: float = 0.0

    dt: ClassVar[float]
    vehicles: ClassVar[int]  # that are usually on the road
    accelerations: ClassVar[tuple[float, float, float]]  # of the three actions
    controllers = ("human", "hand_rule")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.step_length = self.dt * self.steps_per_action
        self.workload = self.vehicles * self.steps_per_action
        self.settling_steps = round(self.settling / self.step_length)

    def spaces_of(self, agent: str | None) -> tuple[spaces.Box, spaces.Space]:
        return self.observation_space, choices([3])

    @property
    def strongest_action(self) -> float:
        return max(map(abs, self.accelerations))

    def read_actions(self, actions: Any, count: int) -> np.ndarray:
        return read_choices(actions, [3] * count, "0, 1 or 2")[:, None]

    def command_values(
        self, traffic: Traffic, agents: np.ndarray, actions: np.ndarray
    ) -> np.ndarray:
        return np.take(self.accelerations, actions[:, 0])

    def controller_commands(self, traffic: Traffic, agents: np.ndarray) -> Commands:
        return Commands() if self.controller == "human" else self.hand_rule(traffic, agents)

    def implied_actions(self, traffic: Traffic, agents: np.ndarray) -> np.ndarray:
        return 1 + np.sign(traffic.acceleration[agents, None]).astype(int)

    def hand_rule(self, traffic: Traffic, agents: np.ndarray) -> Commands:
        raise NotImplementedError

    def _towards(self, wanted: float | np.ndarray, speed: np.ndarray) -> np.ndarray:
        """The accelerations with which a hand rule approaches a speed."""
        brake, _, accelerate = self.accelerations
        return np.clip((wanted - speed) / self.step_length, _GENTLY * brake, _GENTLY * accelerate)


@dataclass(kw_only=True)
class FigureEight(ThreeActions):
    """An agent sees all vehicles, starting from its own. The reward is their mean speed."""

    horizon: int = 300
    steps_per_action: int = 10
    automated: int = 1
    radius: float = 30.0
    warm_up: float = 10.0

    dt, accelerations, vehicles = 0.1, (-0.5, 0.0, 0.5), figure_eight.VEHICLES
    observation_space, goal_index = box([-0.5, 0], 1, figure_eight.VEHICLES), 1
    platoon_spacing: ClassVar = 17.0  # from front to front, beyond which the hand rule waits

    def __post_init__(self) -> None:
        super().__post_init__()
        self.default_speed = float(np.interp(self.radius, [25, 30, 35], [4.9, 7.3, 8.5]))

    def fixed_agents(self) -> dict[str, int]:
        return common.spread(self.automated, figure_eight.VEHICLES)

    def joint_spaces(self) -> tuple[spaces.Box, spaces.Space]:
        return self.observation_space, choices([3] * self.automated)

    def road(self, rng: np.random.Generator, simulate: Simulate) -> Road:
        assert self.horizon
        count, steps = figure_eight.VEHICLES, self.settling_steps + self.horizon
        laps = common.laps(steps, self.step_length, self.radius) + round(self.warm_up)
        network = figure_eight.network(self.radius, speed=_TOWN_LIMIT)
        options = files.sumo_files(network, figure_eight.ROUTES, vehicle=_CALM, laps=laps)
        self.lap = files.lane_metres(options["net-file"])
        # As in the paper, they start in a queue, here on the loop that leads to the crossing.
        front = self.lap / 2 + self.radius - 1
        position = front - (VEHICLE_LENGTH + _CALM["minGap"]) * np.arange(count)[::-1]
        return Road(
            options=options,
            dt=self.dt,
            substeps=self.steps_per_action,
            warm_up=round(self.warm_up / self.dt),
            routes=figure_eight.ROUTES,
            closed=True,
            leaders="position",
            start=common.in_a_row(self.fixed_agents(), position.tolist(), [0.0] * count),
            speed_mode=1,
        )

    def observe(self, traffic: Traffic, agents: np.ndarray) -> np.ndarray:
        assert self.lap
        order = (agents[:, None] + np.arange(figure_eight.VEHICLES)) % figure_eight.VEHICLES
        place = traffic.position[order] / self.lap
        place -= 0.5 * (place[:, :1] >= 0.5)  # the two loops look alike
        return common.columns(place, traffic.speed[order] / TOP_SPEED).reshape(len(agents), -1)

    def state(self, traffic: Traffic, observations: Any) -> np.ndarray:
        return observations[0]

    def goal_indices(self) -> list[int]:
        return [self.goal_index]

    def reward(self, traffic: Traffic, agents: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return common.mean_speed(traffic.speed)

    def hand_rule(self, traffic: Traffic, agents: np.ndarray) -> Commands:
        """Hold the set speed, but crawl while the platoon behind is too long."""
        followers = figure_eight.VEHICLES // self.automated - 1
        length = (traffic.position[agents] - traffic.position[agents - followers]) % self.lap
        wanted = np.where(length > self.platoon_spacing * followers, 0.5, self.cruising_speed)
        return Commands(traffic.names(agents), self._towards(wanted, traffic.speed[agents]))


@dataclass(kw_only=True)
class Outflow(ThreeActions, OpenRoad):
    """An open road whose team earns 1 for each vehicle that leaves it.

    The vehicles that an agent helps leave after it, so it stays in the team for a while longer.
    """

    horizon: int = 2000
    share: float
    inflow: float
    warm_up: float

    dt, headline = 0.5, "outflow"
    length: ClassVar[float]

    def crashed(self, traffic: Traffic, agents: Collection[str]) -> bool:
        return False

    def reward(self, traffic: Traffic, agents: np.ndarray, actions: np.ndarray) -> float:
        return traffic.arrived - _COLLISION_COST * 2 * len(traffic.collisions)

    def joint_spaces(self) -> tuple[spaces.Box, spaces.Space]:
        return box(0, 1, 3 * _CELLS), choices([3])

    def state(self, traffic: Traffic, observations: Any) -> np.ndarray:
        """The vehicles, the automated ones and the mean speed in each tenth of the road."""
        cell = (traffic.position * (_CELLS / self.length)).astype(int).clip(0, _CELLS - 1)
        weights = None, traffic.automated, traffic.speed / TOP_SPEED
        vehicles, automated, speeds = (np.bincount(cell, each, _CELLS) for each in weights)
        return np.concatenate([vehicles / 20, automated / 20, speeds / vehicles.clip(1)]).clip(0, 1)

    def _road(self, options: dict[str, Any], **more: Any) -> Road:
        return Road(
            options=options,
            dt=self.dt,
            substeps=self.steps_per_action,
            warm_up=round(self.warm_up / self.dt),
            lane_change_mode=_NEVER,
            automated_lane_change_mode=_NEVER,
            speed_mode=_SAFE_SPEED_FIRST,
            **more,
        )


_RAMP_ROUTES = {"main": ["e0", "e1", "e2"], "ramp": ["ramp", "e1", "e2"]}
_RAMP_NETWORK = [
    *files.straight(
        [(400, 1, _TOWN_LIMIT), (100, 2, _TOWN_LIMIT), (30, 1, _TOWN_LIMIT)],
        {2: {"type": "zipper"}},
    ),
    files.node("foot", 400 - 100 / sqrt(2), -100 / sqrt(2)),
    files.edge("ramp", "foot", "n1", 100, speed=_TOWN_LIMIT),
    files.connection("e0", "e1", fromLane=0, toLane=1),
    files.connection("ramp", "e1", fromLane=0, toLane=0),
    *(files.connection("e1", "e2", fromLane=lane, toLane=0) for lane in range(2)),
]


@dataclass(kw_only=True)
class Ramp(Outflow):
    """A ramp runs beside a one-lane road for 100 m, and joins it by a zipper merge."""

    share: float = 0.1
    slots: int = 12
    inflow: float = 2000.0
    warm_up: float = 50.0

    accelerations, length, jam_capacity, vehicles = (-1.5, 0.0, 1.0), 550.0, 550 / 7, 50
    observation_space, default_speed, lingering = box(0, 1, 7), 8.0, 60.0
    metering, most_ahead = 100.0, 20  # where the hand rule acts, and the vehicles that it allows

    def road(self, rng: np.random.Generator, simulate: Simulate) -> Road:
        flows = files.mixed_inflow("main", self.inflow, self.share, 10)
        flows += files.inflow("ramp", "ramp", 300, 0, type=HUMAN)
        options = files.sumo_files(_RAMP_NETWORK, _RAMP_ROUTES, flows, vehicle=_CALM)
        return self._road(options, routes=_RAMP_ROUTES)

    def observe(self, traffic: Traffic, agents: np.ndarray) -> np.ndarray:
        """Its speed, and gap and speed of its leader, its follower and the ramp's next vehicle."""
        speed, position = traffic.speed.tolist(), traffic.position.tolist()
        merging = [i for i, lane in enumerate(traffic.lanes) if lane in ("e1_0", "ramp_0")]
        rows = []
        for i in agents.tolist():
            behind = [j for j in merging if position[j] <= position[i]]
            other = max(behind, key=position.__getitem__, default=None)
            beside = traffic.lanes[i] == "e1_1"
            row = [speed[i]]
            for j, gap in [
                (traffic.leader[i], traffic.gap[i]),
                (traffic.follower[i], traffic.follower_gap[i]),
                (other, position[i] - position[other])
                if other is not None and beside
                else (i, np.inf),
            ]:
                row += [gap, speed[j]] if gap < np.inf else [_SIGHT, 0]
            rows.append(row)
        return np.divide(rows, [TOP_SPEED, *[_SIGHT, TOP_SPEED] * 3])

    def hand_rule(self, traffic: Traffic, agents: np.ndarray) -> Commands:
        """Near the entry hold the set speed, but brake if many vehicles are ahead."""
        agents = agents[traffic.position[agents] < self.metering]
        on_main = np.array([lane not in ("e1_0", "ramp_0") for lane in traffic.lanes])
        ahead = (traffic.position[on_main] > traffic.position[agents, None]).sum(1)
        holding = self._towards(self.cruising_speed, traffic.speed[agents])
        values = np.where(ahead > self.most_ahead, self.accelerations[0], holding)
        return Commands(traffic.names(agents), values)


_SECTIONS = [(100.0, 4, TOP_SPEED), (100.0, 2, TOP_SPEED), (50.0, 1, TOP_SPEED)]
_MERGING = {f"e{edge}_{i}": f"e{edge}_{i ^ 1}" for edge in (0, 1) for i in range(4 >> edge)}
_JUNCTION = 20.0  # its radius, which is taken from the edges on both sides
_BOTTLENECK_NETWORK = [
    files.node("n0", 0),
    *(files.node(f"n{i}", x, type="zipper", radius=_JUNCTION) for i, x in ((1, 100), (2, 200))),
    files.node("n3", 250),
    *(
        files.edge(f"e{i}", f"n{i}", f"n{i + 1}", length, numLanes=lanes, spreadType="center")
        for i, (length, lanes) in enumerate([(80, 4), (60, 2), (30, 1)])
    ),
    *(files.connection("e0", "e1", fromLane=i, toLane=i // 2) for i in range(4)),
    *(files.connection("e1", "e2", fromLane=i, toLane=0) for i in range(2)),
]
_LANE_LENGTHS = {"e0": 80.0, "e1": 60.0}


@dataclass(kw_only=True)
class Bottleneck(Outflow):
    """Four lanes narrow to two and then to one, by zipper merges."""

    share: float = 0.2
    slots: int = 32
    inflow: float = 2400.0
    warm_up: float = 500.0

    accelerations, length, jam_capacity, vehicles = (-4.5, 0.0, 2.6), 250.0, 750 / 7.5, 50
    observation_space, goal_index, lingering = box(0, 1, 6), 1, 15.0
    near, yields_within = 20.0, 30.0  # distances to a merge, for the hand rule

    def road(self, rng: np.random.Generator, simulate: Simulate) -> Road:
        each = self.inflow / 4
        flows = [f for i in range(4) for f in files.inflow(f"f{i}", "main", each, 0, departLane=i)]
        routes = through(_SECTIONS)
        options = files.sumo_files(_BOTTLENECK_NETWORK, routes, flows)
        return self._road(options, routes=routes, automated_types=(), automated_share=self.share)

    def _rivals(self, traffic: Traffic, agent: int) -> tuple[float, list[tuple[float, int]]]:
        """The distance to its merge, and who is behind it in the other lane, with theirs."""
        assert traffic.lane_position is not None
        if (other := _MERGING.get(traffic.lanes[agent])) is None:
            return np.inf, []
        left = (_LANE_LENGTHS[other[:2]] - traffic.lane_position).tolist()
        beside = (i for i, lane in enumerate(traffic.lanes) if lane == other)
        return left[agent], sorted((left[i], i) for i in beside if left[i] >= left[agent])

    def observe(self, traffic: Traffic, agents: np.ndarray) -> np.ndarray:
        """Distance to the merge and speed: its own, and the other lane's next human's and AV's."""
        rows, speed = [], traffic.speed.tolist()
        for agent in agents.tolist():
            left, rivals = self._rivals(traffic, agent)
            human = automated = None
            for distance, i in rivals:
                if traffic.automated[i]:  # which shields it from the humans further back
                    human, automated = human or [0, TOP_SPEED], [distance, speed[i]]
                    break
                human = human or [distance, speed[i]]
            nobody = [_SIGHT, 0]
            rows.append(
                [min(left, _SIGHT), speed[agent], *(human or nobody), *(automated or nobody)]
            )
        return np.divide(rows, [_SIGHT, TOP_SPEED] * 3)

    def hand_rule(self, traffic: Traffic, agents: np.ndarray) -> Commands:
        """Near a merge, wait while a human is about to reach it in the other lane."""
        values = []
        for agent in agents.tolist():
            left, rivals = self._rivals(traffic, agent)
            is_human = (d < self.yields_within and not traffic.automated[i] for d, i in rivals[:1])
            values.append(self.accelerations[0 if left < self.near and any(is_human) else 2])
        return Commands(traffic.names(agents), np.array(values))
