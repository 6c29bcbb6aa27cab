"""Flow's grid of 3 x 3 traffic lights, which every vehicle crosses in a straight line."""

from dataclasses import dataclass
from itertools import pairwise, product
from typing import Any

import numpy as np
from gymnasium import spaces

from hrl.envs.traffic import files
from hrl.envs.traffic.road import Commands, Road, Traffic
from hrl.envs.traffic.scenario import BaseScenario, Simulate, box
from hrl.envs.traffic.scenarios import common

_BLOCK, _EXIT, _LIMIT, _YELLOW = 300.0, 100.0, 35.0, 3
_HEADINGS = {"south": (0, -1), "west": (-1, 0), "north": (0, 1), "east": (1, 0)}  # SUMO's order
_PLACES = [(x, y) for y, x in product(range(3), repeat=2)]
_LIGHTS = [f"light_{i}" for i in range(9)]
_GREEN = ("GrGr", "rGrG")  # for north and south, or for east and west


def _lay_out() -> tuple[list[files.Element], dict[str, list[str]]]:
    """The network and its routes."""
    light = dict(zip(_PLACES, _LIGHTS, strict=True))
    network = [
        files.node(n, _BLOCK * x, _BLOCK * y, type="traffic_light") for (x, y), n in light.items()
    ]
    routes = {}
    for (heading, (dx, dy)), k in product(_HEADINGS.items(), range(3)):
        line = [(1 + dx * i, k) if dx else (k, 1 + dy * i) for i in (-1, 0, 1)]
        name, (x, y) = f"{heading}{k}", np.multiply(line[1], _BLOCK)
        for end, reach in (("in", -2 * _BLOCK), ("out", _BLOCK + _EXIT)):
            network.append(
                files.node(f"{name}_{end}", float(x + dx * reach), float(y + dy * reach))
            )
        nodes = [f"{name}_in", *(light[place] for place in line), f"{name}_out"]
        routes[name] = [*(f"{light[place]}_{heading}" for place in line), f"{name}_exit"]
        for edge, ends, length in zip(
            routes[name], pairwise(nodes), [_BLOCK] * 3 + [_EXIT], strict=True
        ):
            network.append(files.edge(edge, *ends, length, speed=_LIMIT))
        network += [files.connection(*pair) for pair in pairwise(routes[name])]
    return network, routes


_NETWORK, _ROUTES = _lay_out()
_EDGES = [f"{light}_{heading}" for light in _LIGHTS for heading in _HEADINGS]
_EDGES += [f"{route}_exit" for route in _ROUTES]
_LENGTHS = [_BLOCK] * 36 + [_EXIT] * 12
_NUMBER = {f"{edge}_0": i for i, edge in enumerate(_EDGES)}
# Each light, then its neighbours. 9 stands for one that is missing.
_INDEX, _STEPS = {place: i for i, place in enumerate(_PLACES)}, [(0, 0), *_HEADINGS.values()]
_AROUND = np.array([[_INDEX.get((x + dx, y + dy), 9) for dx, dy in _STEPS] for x, y in _PLACES])


@dataclass(kw_only=True)
class LightGrid(BaseScenario):
    """An action above 0 switches a light, through 3 s of yellow."""

    horizon: int = 200
    inflow: float = 900.0  # at each entry: at random for a single agent, evenly timed for a team
    entry_speed: float = 10.0
    top_speed: float = 15.0

    controllers, headline = ("fixed",), "trip_delay"
    step_length, workload = 1.0, 300
    observation_space, action_space = box(0, 1, 42), box(-1, 1)

    def fixed_agents(self) -> dict[str, int]:
        return {name: i for i, name in enumerate(_LIGHTS)}

    def road(self, rng: np.random.Generator, simulate: Simulate) -> Road:
        self._yellow_for = np.zeros(9)
        timing = {} if self.team else {"probability": min(self.inflow / 3600, 1)}
        flows = [
            f for r in _ROUTES for f in files.inflow(r, r, self.inflow, self.entry_speed, **timing)
        ]
        options = files.sumo_files(_NETWORK, _ROUTES, flows, vehicle={"maxSpeed": self.top_speed})
        return Road(options=options, dt=1.0, leaders="never")

    def commands(self, traffic: Traffic, agents: np.ndarray, actions: np.ndarray) -> Commands:
        states = []
        for light, action, yellow_for in zip(_LIGHTS, actions[:, 0], self._yellow_for, strict=True):
            state = traffic.light_states[light]
            if yellow_for >= _YELLOW:
                state = _GREEN[state[0] != "r"]
            states.append(state.replace("G", "y") if action > 0 and not yellow_for else state)
        return Commands(lights=dict(zip(_LIGHTS, states, strict=True)))

    def observe(self, traffic: Traffic, agents: np.ndarray) -> np.ndarray:
        """Call it once per step: it runs the lights' timers, and prepares the `state`."""
        states = map(traffic.light_states.__getitem__, _LIGHTS)
        across, yellow = np.array([(s[0] == "r", "y" in s) for s in states], float).T
        self._yellow_for = (self._yellow_for + 1) * yellow
        nearest, edges = self._vehicles(traffic)
        lights = np.stack([self._yellow_for / _YELLOW, across, yellow])
        self._state = np.concatenate([nearest.ravel(), edges.ravel(), lights.ravel()]).clip(0, 1)
        around = np.pad(lights[1:], [(0, 0), (0, 1)])[:, _AROUND]
        parts = nearest.reshape(3, 9, 8), edges[:, :36].reshape(2, 9, 4), around
        return np.concatenate([part.swapaxes(0, 1).reshape(9, -1) for part in parts], 1)

    def _vehicles(self, traffic: Traffic) -> tuple[np.ndarray, np.ndarray]:
        """[3, 36, 2] speed, distance and edge of each approach's two nearest vehicles, or zeros;
        and [2, 48] each edge's density and mean speed.
        """
        assert traffic.lane_position is not None
        number = np.array([_NUMBER.get(lane, -1) for lane in traffic.lanes], int)
        order = np.lexsort((-traffic.lane_position, number))
        order = order[number[order] >= 0]
        number, speed = number[order], traffic.speed[order] / _LIMIT
        rank = np.arange(len(order)) - np.searchsorted(number, number)
        near = (rank < 2) & (number < 36)
        values = np.stack([speed, 1 - traffic.lane_position[order] / _BLOCK, number / 47])
        nearest = np.zeros((3, 36, 2))
        nearest[:, number[near], rank[near]] = values[:, near]
        counts = np.bincount(number, minlength=48)
        speeds = np.bincount(number, speed, 48) / np.maximum(counts, 1)
        return nearest, np.stack([5 * counts / _LENGTHS, speeds])

    def state(self, traffic: Traffic, observations: Any) -> np.ndarray:
        return self._state

    def joint_spaces(self) -> tuple[spaces.Box, spaces.Space]:
        return box(0, 1, 339), super().joint_spaces()[1]

    def reward(self, traffic: Traffic, agents: np.ndarray, actions: np.ndarray) -> float:
        delay = common.mean_speed(1 - traffic.speed / _LIMIT)
        return float(-delay - 0.2 * (traffic.speed == 0).sum()) / (9 if self.team else 1)
