"""Highways: h-baselines' two, where a slow last edge causes congestion, and Flow's two."""

import json
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from hrl.envs.traffic import files
from hrl.envs.traffic.cache import cached
from hrl.envs.traffic.road import TOP_SPEED, IDMParameters, Placement, Road, Traffic
from hrl.envs.traffic.scenario import OpenRoad, Simulate, box
from hrl.envs.traffic.scenarios import common

_DT = 0.4
_NEVER = 0  # a lane-change mode
# The lengths and lanes of the I-210's edges. Its junctions' 20 m are added to the inner edges.
_INNER_EDGES = [(61.28, 5), (696.97, 5), (97.2, 6), (239.68, 5), (98.5, 6), (576.61, 5)]
I210_SECTIONS = [
    (573.08, 5, 30.0),
    *((round(length + 20 / 6, 2), lanes, 29.06) for length, lanes in _INNER_EDGES),
    (17.49, 6, 29.06),
]

_RAMP_ROUTES = {"main": ["e0", "e1", "e2"], "exit": ["e0", "e1", "off"], "ramp": ["on", "e1", "e2"]}
_RAMP_NETWORK = [
    *files.straight([(500, 3, 30)] * 3),
    files.node("before", 283, -125),
    files.node("after", 1217, -125),
    files.edge("on", "before", "n1", 250, speed=20),
    files.edge("off", "n2", "after", 250, speed=20),
]
_EXTENT = 2000.0  # of all its edges


def left_aligned(sections: list[tuple[float, int, float]]) -> list[files.Element]:
    """A straight road whose extra lanes begin and end on the right."""
    network = files.straight(sections)
    for i in range(len(sections) - 1):
        here, there = sections[i][1], sections[i + 1][1]
        network += [
            files.connection(f"e{i}", f"e{i + 1}", fromLane=here - k, toLane=there - k)
            for k in range(1, min(here, there) + 1)
        ]
    return network


def through(sections: list[tuple[float, int, float]]) -> dict[str, list[str]]:
    """The one route of a straight road."""
    return {"main": [f"e{i}" for i in range(len(sections))]}


@dataclass(kw_only=True)
class Highway(OpenRoad):
    """One lane. An episode starts from congested traffic, which is simulated once and cached."""

    horizon: int = 1500
    share: float = 1 / 22
    slots: int = 5
    inflow: float | None = None  # per lane; None draws it at each reset, as for end_speed
    end_speed: float | None = None
    warm_up: float = 1200.0
    accel_penalty: bool = True
    stop_penalty: bool = False
    sets_speed: bool = False  # the action is FollowerStopper's set speed

    sections: ClassVar = [(2500.0, 1, 30.0), (300.0, 1, 30.0)]
    entry_speed: ClassVar = 24.1
    control_range: ClassVar = (500.0, 2300.0)
    observation_space, memory, goal_high = box(0, [4, 10, 5]), (5, 5), 2.0
    jam_capacity, step_length, workload = 1800 / 7, _DT, 200

    def __post_init__(self) -> None:
        super().__post_init__()
        self.action_space = box(0, 15) if self.sets_speed else box(-1, 1)

    def road(self, rng: np.random.Generator, simulate: Simulate) -> Road:
        inflow, end_speed = rng.choice(range(1900, 2301, 50)), rng.integers(5, 11)
        inflow, self._end_speed = float(self.inflow or inflow), float(self.end_speed or end_speed)
        self.default_speed = self._end_speed
        cold = replace(self._empty_road(inflow, 0), warm_up=round(self.warm_up / _DT))
        names = [path.name for path in cold.options.values() if hasattr(path, "name")]
        warm = cached([names, cold.warm_up], ".json", lambda: self._snapshot(simulate(cold)))
        return replace(
            self._empty_road(inflow, self.share),
            start=self._placements(json.loads(warm.read_bytes()), rng),
            control=self.control("gentle_follower_stopper" if self.sets_speed else "acceleration"),
        )

    def _empty_road(self, inflow: float, share: float) -> Road:
        *sections, (length, lanes, _) = self.sections
        sections.append((length, lanes, self._end_speed))
        width, routes = sections[0][1], through(sections)
        flows = files.mixed_inflow(
            "main", inflow * width, share, self.entry_speed, departLane="best"
        )
        return Road(
            options=files.sumo_files(
                left_aligned(sections), routes, flows, vehicle={"minGap": 0.5}, junction_lanes=False
            ),
            dt=_DT,
            ballistic=True,
            routes=routes,
            leaders="position" if width == 1 else "sumo",
            humans=IDMParameters(1.3, 2.0),
            # Our drivers do not know that a lane ends.
            sumo_lanes=[f"e{i}_0" for i, section in enumerate(sections) if section[1] > width],
            failsafe=True,
            speed_mode=12,
            automated_lane_change_mode=_NEVER,
        )

    def _snapshot(self, traffic: Traffic) -> bytes:
        """The position, speed and lane (from the left) of each vehicle, as JSON, upstream first."""
        places = (lane[1:].split("_") for lane in traffic.lanes)
        lanes = [self.sections[int(edge)][1] - 1 - int(lane) for edge, lane in places]
        rows = zip(traffic.position.tolist(), traffic.speed.tolist(), lanes, strict=True)
        return json.dumps(sorted(rows)).encode()

    def _placements(self, snapshot: list[Any], rng: np.random.Generator) -> list[Placement]:
        """The first vehicles. Up to the control range's end, `share` of a lane is automated."""
        width = self.sections[0][1]
        owed: Any = Counter(dict(enumerate(rng.uniform(size=width) * (width > 1))))
        placements = []
        for i, (position, speed, lane) in enumerate(snapshot):
            due, owed[lane] = divmod(owed[lane] + self.share + 1e-9, 1)
            automated = bool(due) and lane < width and position <= self.control_range[1]
            placements.append(Placement(f"start_{i}", position, speed, automated, lane))
        return placements[::-1]

    def _in_range(self, traffic: Traffic) -> np.ndarray:
        low, high = self.control_range
        return (traffic.position >= low) & (traffic.position <= high)

    def candidates(self, traffic: Traffic, current: Collection[str]) -> np.ndarray:
        inside = (traffic.automated & self._in_range(traffic)).nonzero()[0]
        return inside[np.argsort(-traffic.position[inside], kind="stable")]

    def observe(self, traffic: Traffic, agents: np.ndarray) -> np.ndarray:
        return common.frame(traffic, agents)

    def command_values(
        self, traffic: Traffic, agents: np.ndarray, actions: np.ndarray
    ) -> np.ndarray:
        if self.sets_speed:
            return actions[:, 0]
        return common.gentle_acceleration(traffic, agents, actions, _DT)

    def reward(self, traffic: Traffic, agents: np.ndarray, actions: np.ndarray) -> ArrayLike:
        if self.team:
            return common.tracking(traffic, agents, self._end_speed)
        inside = traffic.speed[self._in_range(traffic)]
        effort = self.accel_penalty * (traffic.acceleration[agents] ** 2).sum()
        stopped = self.stop_penalty * 5 * (traffic.speed[agents] <= 1).sum()
        return 0.1 * inside.mean() ** 2 - effort - stopped if len(inside) else 0.0


@dataclass(kw_only=True)
class I210(Highway):
    """A synthetic, straight road with the lengths and lanes of a stretch of the I-210."""

    slots: int = 25

    sections = I210_SECTIONS
    entry_speed, control_range = 25.5, (573.08, 2363.27)
    jam_capacity, workload = 5 * 1790 / 7, 900

    def _empty_road(self, inflow: float, share: float) -> Road:
        # The slow edge is too short to brake on: traffic that met its limit only there would
        # leave at almost full speed, and never back up.
        slow_point = (self.control_range[1], self._end_speed)
        return replace(super()._empty_road(inflow, share), slow_point=slow_point)


@dataclass(kw_only=True)
class HighwayRamps(OpenRoad):
    """Flow's three lanes with an on-ramp, and an off-ramp for a quarter of the main traffic."""

    horizon: int = 1500
    share: float = 1 / 6
    slots: int = 48
    inflow: float = 4800.0
    warm_up: float = 40.0

    observation_space, jam_capacity = common.NEIGHBOURS_SPACE, (3 * 1500 + 250) / 7.5
    action_space, default_speed = box(-1, 1), 25.0
    step_length, workload = 0.2, 90

    def road(self, rng: np.random.Generator, simulate: Simulate) -> Road:
        ways = {"id": "either", "routes": "main exit", "probabilities": "0.75 0.25"}
        flows = [
            ("routeDistribution", ways),
            *files.mixed_inflow("either", self.inflow, self.share, "max", departLane="free"),
            *files.inflow("ramp", "ramp", 450, "max"),
        ]
        return Road(
            options=files.sumo_files(_RAMP_NETWORK, _RAMP_ROUTES, flows, vehicle={"tau": 1.5}),
            dt=0.2,
            warm_up=round(self.warm_up / 0.2),
            routes=_RAMP_ROUTES,
            speed_mode=25,
            control=self.control(),
        )

    def observe(self, traffic: Traffic, agents: np.ndarray) -> np.ndarray:
        return common.neighbours(traffic, agents, _EXTENT)

    def reward(self, traffic: Traffic, agents: np.ndarray, actions: np.ndarray) -> ArrayLike:
        score = common.speed_score(traffic.speed, TOP_SPEED)
        return np.maximum(score + common.tailgating(traffic, agents), 0)


@dataclass(kw_only=True)
class FlowI210(OpenRoad):
    """Flow's I-210: the synthetic one without its first edge or a slow edge. SUMO drives humans."""

    horizon: int = 500
    share: float = 0.1
    slots: int = 48
    inflow: float = 8378.0

    observation_space, jam_capacity = box(0, 1, 3), 5 * 1807 / 7.5
    action_space, default_speed = box(-1, 1), 25.0
    step_length, workload = 0.8, 180

    def road(self, rng: np.random.Generator, simulate: Simulate) -> Road:
        sections = I210_SECTIONS[1:]
        network, routes = left_aligned(sections), through(sections)
        flows = files.mixed_inflow("main", self.inflow, self.share, 20, departLane="best")
        options = files.sumo_files(network, routes, flows, junction_lanes=False)
        return Road(options=options, dt=0.8, routes=routes, speed_mode=25, control=self.control())

    def observe(self, traffic: Traffic, agents: np.ndarray) -> np.ndarray:
        v, lead, gap = common.ahead(traffic, agents)
        return common.columns(v / 50, gap / 1000, np.where(gap < np.inf, lead / 50, 1))

    def reward(self, traffic: Traffic, agents: np.ndarray, actions: np.ndarray) -> ArrayLike:
        return np.maximum(common.mean_speed(traffic.speed) + common.tailgating(traffic, agents), 0)
