"""Four lanes narrow to two and then to one. One agent sets the automated vehicles' top speeds."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from hrl.envs.traffic import files
from hrl.envs.traffic.road import Commands, Road, Traffic
from hrl.envs.traffic.scenario import BaseScenario, Simulate, box
from hrl.envs.traffic.scenarios.highways import through

_DT = 0.5
_SECTIONS = [
    (100.0, 4, 23.0),
    (310.0, 4, 23.0),
    (140.0, 4, 23.0),
    (280.0, 2, 23.0),
    (155.0, 1, 23.0),
]
_NETWORK = [
    *files.straight(_SECTIONS, {i: {"type": "zipper", "radius": 20} for i in (3, 4)}),
    *(files.connection("e2", "e3", fromLane=i, toLane=i // 2) for i in range(4)),
    *(files.connection("e3", "e4", fromLane=i, toLane=0) for i in range(2)),
]


class Cells:
    """Cuts each edge's lanes into equal segments, numbered by edge, then segment, then lane."""

    def __init__(self, segments: list[int]) -> None:
        self.count = 0
        self._lanes = {}
        for i, ((length, lanes, _), parts) in enumerate(zip(_SECTIONS, segments, strict=True)):
            for lane in range(lanes if parts else 0):
                self._lanes[f"e{i}_{lane}"] = (self.count + lane, lanes, length / parts, parts - 1)
            self.count += lanes * parts

    def of(self, traffic: Traffic) -> tuple[np.ndarray, np.ndarray]:
        """The vehicles that are in a cell, and their cells."""
        assert traffic.lane_position is not None
        inside = np.array([i for i, lane in enumerate(traffic.lanes) if lane in self._lanes], int)
        rows = [self._lanes[traffic.lanes[i]] for i in inside.tolist()]
        first, stride, length, last = np.reshape(rows, (-1, 4)).T
        segment = np.minimum(traffic.lane_position[inside] // length, last)
        return inside, (first + stride * segment).astype(int)


_OBSERVED, _CONTROLLED = Cells([1, 3, 3, 3, 1]), Cells([0, 2, 2, 2, 0])


@dataclass(kw_only=True)
class Bottleneck(BaseScenario):
    """The reward is the outflow. SUMO drives every vehicle, and none changes lanes."""

    horizon: int = 1000
    share: float = 0.1
    inflow: float = 2300.0
    warm_up: float = 20.0

    controllers, headline = ("human",), "outflow"
    step_length, workload = _DT, 150
    observation_space = box(0, [1.0] * 4 * _OBSERVED.count + [2.0])
    action_space = box(-1.5, 1.5, _CONTROLLED.count)

    def fixed_agents(self) -> dict[str, int]:
        return {"road": 0}

    def road(self, rng: np.random.Generator, simulate: Simulate) -> Road:
        self._arrivals: deque[int] = deque(maxlen=round(10 / _DT))
        routes = through(_SECTIONS)
        flows = files.mixed_inflow("main", self.inflow, self.share, 10, departLane="random")
        return Road(
            options=files.sumo_files(_NETWORK, routes, flows),
            dt=_DT,
            warm_up=round(self.warm_up / _DT),
            routes=routes,
            leaders="never",
            lane_change_mode=0,
            automated_lane_change_mode=0,
            control="top_speed",
        )

    def _outflow(self, seconds: float) -> float:
        """The outflow of the last `seconds`, as a share of 2000 vehicles an hour."""
        return sum(list(self._arrivals)[-round(seconds / _DT) :]) * 3600 / seconds / 2000

    def observe(self, traffic: Traffic, agents: np.ndarray) -> np.ndarray:
        inside, cells = _OBSERVED.of(traffic)
        cells += _OBSERVED.count * traffic.automated[inside]  # humans first
        counts = np.bincount(cells, minlength=2 * _OBSERVED.count)
        speeds = np.bincount(cells, traffic.speed[inside], len(counts)) / np.maximum(counts, 1)
        return np.concatenate([counts / 20, speeds / 50, [self._outflow(10)]])[None]

    def commands(self, traffic: Traffic, agents: np.ndarray, actions: np.ndarray) -> Commands:
        inside, cells = _CONTROLLED.of(traffic)
        automated = traffic.automated[inside]
        return Commands(traffic.names(inside[automated]), actions[0, cells[automated]])

    def reward(self, traffic: Traffic, agents: np.ndarray, actions: np.ndarray) -> float:
        self._arrivals.append(traffic.arrived)
        return self._outflow(5)
