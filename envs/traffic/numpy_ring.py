"""The ring road in NumPy: many rings as arrays, or one in the place of SUMO."""

from collections.abc import Sequence
from math import sqrt

import numpy as np

from hrl.envs.traffic.drivers import CONTROLLERS, idm
from hrl.envs.traffic.road import (
    SUMO_DRIVER,
    TOP_SPEED,
    VEHICLE_LENGTH,
    Commands,
    IDMParameters,
    Road,
    Traffic,
)

Rows = slice | np.ndarray
_BLOCK = 64  # steps of noise that are drawn at once


class Rings:
    """[N, n] arrays for N rings of n vehicles, where vehicle i follows vehicle i + 1.

    Each ring has a generator of its own, so its numbers do not depend on the others.
    """

    def __init__(
        self,
        count: int,
        vehicles: int,
        humans: IDMParameters,
        dt: float,
        ballistic: bool,
        min_gap: float,
    ) -> None:
        self.humans, self.dt, self.ballistic = humans, dt, ballistic
        self.leader = np.roll(np.arange(vehicles), -1)
        self.length = np.ones(count)
        self.steps = np.zeros(count, int)
        self.position, self.speed, self.acceleration, self.gap = np.zeros((4, count, vehicles))
        # SUMO never lets a commanded vehicle go faster than its own driver would.
        self._cap = SUMO_DRIVER._replace(min_gap=min_gap)
        self._noise = np.zeros((count, _BLOCK, vehicles))
        self._generators: dict[int, np.random.Generator] = {}
        self._all = np.arange(count)

    def place(
        self,
        rows: np.ndarray,
        length: np.ndarray,
        position: np.ndarray,
        speed: np.ndarray,
        generators: Sequence[np.random.Generator],
    ) -> None:
        """Restart some rings. Positions may be given modulo the length."""
        self.length[rows], self.position[rows], self.speed[rows] = length, position, speed
        self.gap[rows] = (position[:, self.leader] - position) % length[:, None] - VEHICLE_LENGTH
        self.acceleration[rows] = self.steps[rows] = 0
        self._generators.update(zip(rows.tolist(), generators, strict=True))

    def advance(
        self, rows: Rows, commanded: np.ndarray | None = None, demands: np.ndarray | None = None
    ) -> None:
        """Step some rings. `demands` are the `commanded` vehicles' [rings, K] accelerations."""
        v, gap = self.speed[rows], self.gap[rows]
        lead = v.take(self.leader, 1)
        acceleration = idm(self.humans, v, lead, gap)
        acceleration += self._draw(rows)
        if commanded is not None and demands is not None:
            cap = idm(self._cap, *(x.take(commanded, 1) for x in (v, lead, gap)))
            acceleration[:, commanded] = np.minimum(demands, cap)
        new = np.maximum(v + acceleration * self.dt, 0)
        moved = (v + new) * (self.dt / 2) if self.ballistic else new * self.dt
        self.acceleration[rows] = (new - v) * (1 / self.dt)
        self.gap[rows] += moved.take(self.leader, 1) - moved
        self.position[rows] += moved
        self.speed[rows] = new
        self.steps[rows] += 1

    def traffic(self, rows: Rows | int, automated: np.ndarray, ids: Sequence[str] = ()) -> Traffic:
        """Some rings' vehicles. The arrays may be views, and positions grow from lap to lap."""
        return Traffic(
            ids=ids,
            automated=automated,
            position=self.position[rows],
            speed=self.speed[rows],
            acceleration=self.acceleration[rows],
            leader=self.leader,
            gap=self.gap[rows],
        )

    def _draw(self, rows: Rows) -> np.ndarray:
        rings, phase = self._all[rows], self.steps[rows] % _BLOCK
        if not phase.all():
            for i in rings[phase == 0].tolist():
                self._generators[i].standard_normal(out=self._noise[i])
                self._noise[i] *= self.humans.noise * sqrt(self.dt)
        return self._noise[rings, phase]


class RingSimulator:
    """One NumPy ring behind the interface of `Simulator`."""

    def __init__(self, rings: Rings) -> None:
        self._rings = rings

    def start(self, road: Road, seed: int) -> Traffic:
        ids, position, speed, automated, _ = zip(*road.start, strict=True)
        self._ids, self._automated = ids, np.array(automated)
        self._limit = np.full(len(ids), TOP_SPEED)
        self._controller = CONTROLLERS[road.control](road.dt)
        start = np.array([road.options["length"]]), np.array([position]), np.array([speed])
        self._rings.place(np.array([0]), *start, [np.random.default_rng(seed)])
        return self._read()

    def step(self, commands: Commands) -> Traffic:
        """Simulate one action. Either all automated vehicles get commands, or none does."""
        rings, commanded, demands = self._rings, self._automated.nonzero()[0], None
        if commands.vehicles:
            v = rings.speed[0]
            state = v[commanded], v[rings.leader[commanded]], rings.gap[0, commanded]
            demands = self._controller(commands.vehicles, commands.values, *state)
        rings.advance(slice(None), commanded, demands)
        traffic = self._read()
        traffic.samples = [traffic.sample(self._limit, 0)]
        crashed = (traffic.gap < 0).nonzero()[0]
        traffic.collisions = [(self._ids[i], self._ids[rings.leader[i]]) for i in crashed]
        return traffic

    def finish(self, since: float) -> dict[str, float]:
        """There is no trip file."""
        return {}

    def close(self) -> None:
        """There is nothing to free."""

    def _read(self) -> Traffic:
        now = self._rings.traffic(0, self._automated, self._ids)
        now.position = now.position % self._rings.length[0]
        now.speed, now.acceleration, now.gap = map(np.copy, (now.speed, now.acceleration, now.gap))
        return now
