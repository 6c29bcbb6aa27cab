"""sumo-rl's signal control: each light chooses its next green phase."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from hrl.envs.traffic import sumo, user_files
from hrl.envs.traffic.figures import Totals
from hrl.envs.traffic.road import Orders, Road, Signals
from hrl.envs.traffic.scenario import BaseScenario, Simulate, box
from hrl.envs.traffic.snapshot import Traffic
from hrl.errors import UserError, did_you_mean, printable

# The networks with signals in sumo-rl's package: folder, network, routes, and when demand begins.
SHIPPED = {
    **{
        name: (name, net, routes, 0)
        for name, net, routes in [
            ("single-intersection", "single-intersection", "single-intersection"),
            ("2way-single-intersection", "single-intersection", "single-intersection-vhvh"),
            ("double", "network", "flow"),
            ("2x2grid", "2x2", "2x2"),
            ("3x3grid", "3x3Grid2lanes", "routes14000"),
            ("4x4-Lucas", "4x4", "4x4c1c2c1c2"),
            ("4x4loop", "4x4loop", "4x4loop"),
            ("Nguyen", "nguyentl", "nguyencontext"),
        ]
    },
    **{n: (f"RESCO/{n}", n, f"{n}_1", 0) for n in ("grid4x4", "arterial4x4")},
    **{n: (f"RESCO/{n}", n, n, 25200) for n in ("cologne1", "cologne3", "cologne8")},
    **{n: (f"RESCO/{n}", n, n, 57600) for n in ("ingolstadt1", "ingolstadt7", "ingolstadt21")},
}


@dataclass(kw_only=True)
class SignalNetwork(BaseScenario):
    """The options keep sumo-rl's names and defaults. An episode lasts an hour."""

    source: str  # a key of SHIPPED, or "my.net.xml,my.rou.xml"
    team: bool = True
    begin: int | None = None
    delta_time: int = 5
    yellow_time: int = 2
    min_green: int = 5
    reward_fn: str = "diff-waiting-time"

    controllers = ("fixed",)

    def __post_init__(self) -> None:
        super().__post_init__()
        sumo.require("sumo_rl")
        if self.yellow_time >= self.delta_time:
            raise UserError(f"yellow_time is {self.yellow_time}; keep it below delta_time")
        self.horizon = self.horizon or 3600 // self.delta_time
        (self._network, *self._routes), begin = _files(self.source)
        self.begin = begin if self.begin is None else self.begin
        self._phases, self._lanes = _lights(self._network)

    def roster(self) -> dict[str, int]:
        return {name: i for i, name in enumerate(self._phases)}

    def road(self, rng: np.random.Generator, simulate: Simulate) -> Road:
        self._waiting_times: list[float] = []
        fixed = self.controller == "fixed"
        return Road(
            options={
                "net-file": self._network,
                "route-files": ",".join(map(str, self._routes)),
                "begin": self.begin,
                "waiting-time-memory": 1000,
                "time-to-teleport": -1,
                "xml-validation": "never",
            },
            dt=1.0,
            substeps=self.delta_time,
            leaders="never",
            automated_share=0,
            signals=Signals(self._phases, self.yellow_time, self.min_green, self.reward_fn, fixed),
        )

    def crashed(self, traffic: Traffic) -> bool:
        return False

    def observe(self, traffic: Traffic, agents: np.ndarray) -> list[np.ndarray]:
        return traffic.lights.observations

    def state(self, traffic: Traffic, observations: Any) -> np.ndarray:
        return np.concatenate(observations)

    def orders(self, traffic: Traffic, agents: np.ndarray, actions: np.ndarray | None) -> Orders:
        if actions is None:
            return Orders()
        return Orders(lights=dict(zip(self._phases, actions.tolist(), strict=True)))

    def imitated(self, traffic: Traffic, agents: np.ndarray) -> np.ndarray:
        return np.zeros(len(agents), int)

    def reward(self, traffic: Traffic, agents: np.ndarray, actions: np.ndarray) -> ArrayLike:
        self._waiting_times.append(traffic.lights.waiting_time)
        return traffic.lights.rewards

    def report(self, totals: Totals, half: Totals | None, traffic: Traffic) -> dict[str, float]:
        waited = sum(self._waiting_times) / max(len(self._waiting_times), 1)
        return totals.report() | {"waiting_time": waited}

    def spaces_of(self, agent: str | None) -> tuple[spaces.Box, spaces.Space]:
        name = agent or next(iter(self._phases))
        size = self._phases[name] + 1 + 2 * self._lanes[name]
        return box(0, 1, size), spaces.Discrete(self._phases[name])

    def joint_spaces(self) -> tuple[spaces.Box, spaces.Space]:
        seen = box(0, 1, sum(self.spaces_of(name)[0].shape[0] for name in self._phases))
        counts = list(self._phases.values())
        return seen, spaces.MultiDiscrete(counts) if len(counts) > 1 else spaces.Discrete(counts[0])

    def read_actions(self, actions: Any, count: int) -> np.ndarray:
        phases = np.ravel(actions)
        fitting = (
            p in range(n) for p, n in zip(phases.tolist(), self._phases.values(), strict=True)
        )
        if len(phases) != count or not all(fitting):
            raise UserError(f"the actions {phases} are not green phases; follow action_space")
        return phases.astype(int)

    def goal_spaces(self, seen: spaces.Box) -> tuple[tuple[int, ...], spaces.Box, spaces.Box]:
        """Goals name the queues."""
        indices: list[int] = []
        for name in list(self._phases)[: 1 if self.team else None]:
            end = (indices[-1] + 1 if indices else 0) + self.spaces_of(name)[0].shape[0]
            indices += range(end - self._lanes[name], end)
        return tuple(indices), box(0, 1, len(indices)), box(-0.5, 0.5, len(indices))


def _files(source: str) -> tuple[Sequence[Path], int]:
    """The network, the route files, and when their demand begins."""
    if source in SHIPPED:
        folder, network, routes, begin = SHIPPED[source]
        nets = Path(str(distribution("sumo-rl").locate_file(f"sumo_rl/nets/{folder}")))
        return [nets / f"{network}.net.xml", nets / f"{routes}.rou.xml"], begin
    network, *others = (part.strip() for part in source.split(","))
    if not others:
        raise UserError(
            f"sumo-rl has no network {source!r}{did_you_mean(source, SHIPPED)}; "
            f"use {', '.join(SHIPPED)}, or sumo-rl:my.net.xml,my.rou.xml"
        )
    paths = [user_files.existing(network, "network file")]
    for other in others:
        paths.append(user_files.existing(other, "route file"))
        for element in user_files.elements(paths[-1]):  # SUMO would find a flaw only hours in
            element.clear()
    return paths, 0


def _lights(network: Path) -> tuple[dict[str, int], dict[str, int]]:
    """Each light's number of green phases and of incoming lanes, as sumo-rl will count them."""
    programs: dict[str, dict[str, int]] = defaultdict(dict)
    lanes: dict[str | None, set[tuple]] = defaultdict(set)
    for element in user_files.network(network):
        if element.tag == "tlLogic":
            states = [phase.get("state", "") for phase in element.iter("phase")]
            greens = sum("y" not in state and bool(state.strip("rs")) for state in states)
            programs[element.get("id", "")][element.get("programID", "")] = greens
        elif element.tag == "connection":
            lanes[element.get("tl")].add((element.get("from"), element.get("fromLane")))
    phases = {name: own[min(own)] for name, own in sorted(programs.items()) if lanes[name]}
    if not phases or not all(phases.values()):
        raise UserError(
            f"{printable(network)} has no traffic light, or one without a green phase; "
            "add lights with netconvert --tls.guess"
        )
    return phases, {name: len(lanes[name]) for name in phases}
