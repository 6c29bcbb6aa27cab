"""Many episodes of a ring task, stepped as arrays."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from hrl.envs.traffic.episode import History, clip_observations, seeded
from hrl.envs.traffic.metrics import Totals, closing_rate, rates
from hrl.envs.traffic.numpy_ring import Rows
from hrl.envs.traffic.road import TOP_SPEED, Traffic, Vehicles
from hrl.envs.traffic.scenario import BaseScenario
from hrl.envs.traffic.scenarios.rings import Ring


class RingBatch:
    """N rings with S agents each. Each gives the same results as one environment on its seed."""

    def __init__(self, scenario: BaseScenario, count: int) -> None:
        assert isinstance(scenario, Ring)
        assert scenario.horizon
        self.scenario, self._horizon = scenario, scenario.horizon
        self._rings = scenario.rings(count)
        self._agents = np.array(list(scenario.fixed_agents().values()))
        self._automated = np.isin(np.arange(scenario.vehicles), self._agents)
        self._traffic = partial(self._rings.traffic, automated=self._automated)
        self._all = np.arange(count)
        self._v_eq, self._half_distance = np.ones(count), np.zeros(count)
        self._sums = np.zeros((5, count, scenario.vehicles))  # of `rates`
        self._closing_rate = np.zeros((count, scenario.vehicles))  # the highest

        agents, size = len(self._agents), scenario.observation_space.shape[0]
        self._history_rows = np.arange(count * agents).reshape(count, agents)
        self._history = History(count * agents, size, *scenario.memory)
        self._observations = np.zeros((count, agents, size * scenario.memory[0]), np.float32)

    def reset(self, which: Sequence[int], seeds: Sequence[int]) -> np.ndarray:
        """Begin an episode in some rings, and return their [len(which), S, O] observations."""
        rows = np.array(which, int)
        if len(rows):
            generators, noise_seeds = zip(*map(seeded, seeds), strict=True)
            length, position, speed = self.scenario.warm_starts(generators)
            noise = [np.random.default_rng(seed) for seed in noise_seeds]
            self._rings.place(rows, length, position, speed, noise)
            self._v_eq[rows] = self.scenario.uniform_speed(length)
            self._sums[:, rows] = self._half_distance[rows] = self._closing_rate[rows] = 0
            self._history.clear(self._history_rows[rows].ravel())
            self._update_observations(rows, self._traffic(rows))
        return self._by_agent()[rows]

    def step(self, actions: np.ndarray, running: np.ndarray) -> tuple[Any, ...]:
        """Apply [N, S, A] actions in the `running` rings; the others stay as they are.

        Returns:
            Observations [N, S, O], rewards [N, S], terminated [N], truncated [N], and the traffic
            metrics of each ring that ended.
        """
        scenario, rings, agents, count = self.scenario, self._rings, self._agents, len(self._all)
        rows: Rows = slice(None) if np.all(running) else np.flatnonzero(running)
        acting = len(self._all[rows]) * len(agents)
        chosen = scenario.read_actions(np.asarray(actions)[rows], acting)
        chosen = chosen.reshape(-1, len(agents), 1)
        rings.advance(rows, agents, scenario.command_values(self._traffic(rows), agents, chosen))

        traffic = self._traffic(rows)
        for total, rate in zip(self._sums, rates(traffic.speed, traffic.acceleration), strict=True):
            total[rows] += rate
        closing = closing_rate(traffic.speed, traffic.speed.take(rings.leader, 1), traffic.gap)
        self._closing_rate[rows] = np.maximum(self._closing_rate[rows], closing)
        half_way = running & (rings.steps == self._horizon // 2)
        self._half_distance[half_way] = self._sums[0, half_way].sum(-1) * rings.dt

        terminated = np.zeros(count, bool)
        if traffic.gap.min(initial=0) < 0:
            terminated[rows] = (traffic.gap < 0).any(-1)
        truncated = running & ~terminated & (rings.steps >= self._horizon)
        rewards = scenario.reward_at(traffic, agents, chosen, self._v_eq[rows, None])
        if rewards.ndim == 2 and not scenario.team:
            rewards = rewards.mean(-1)
        reward = np.zeros((count, len(agents) if scenario.team else 1))
        reward[rows] = rewards if rewards.ndim == 2 else rewards[:, None]
        reward[terminated] = 0

        self._update_observations(rows, traffic)
        ended = (terminated | truncated).nonzero()[0].tolist()
        infos = {i: self._report(i) for i in ended}
        return self._by_agent().copy(), reward, terminated, truncated, infos

    def state(self) -> np.ndarray:
        """[N, G] each ring's global state."""
        return np.array(self.scenario.state(self._traffic(slice(None)), self._observations))

    def vehicles(self) -> Vehicles:
        """The vehicles of the first ring."""
        rings, names = self._rings, tuple(map(str, range(len(self._automated))))
        position = rings.position[0] % rings.length[0]
        return Vehicles(names, position, rings.speed[0].copy(), self._automated)

    def time_and_lap(self) -> tuple[float, float]:
        """The seconds since the first ring's episode began, and its length."""
        return float(self._rings.steps[0] * self._rings.dt), float(self._rings.length[0])

    def _by_agent(self) -> np.ndarray:
        seen = self._observations
        return seen if self.scenario.team else seen.reshape(len(seen), 1, -1)

    def _update_observations(self, rows: Rows, traffic: Traffic) -> None:
        frames = self.scenario.observe(traffic, self._agents)
        frames = clip_observations(frames, self.scenario.observation_space)
        remembers = self.scenario.memory[0] > 1
        self._observations[rows] = (
            self._history.push(self._history_rows[rows], frames) if remembers else frames
        )

    def _report(self, i: int) -> dict[str, float]:
        rings, vehicles = self._rings, self.scenario.vehicles
        distance, *others = (self._sums[:, i].sum(-1) * rings.dt).tolist()
        seconds = int(rings.steps[i]) * rings.dt
        driven, laps = vehicles * seconds, distance / float(rings.length[i])
        lost, collisions = driven - distance / TOP_SPEED, int((rings.gap[i] < 0).sum())
        counts = vehicles, laps, collisions, 0, float(self._closing_rate[i].max())
        totals = Totals._make([distance, *others, driven, lost, seconds, *counts])
        half = float(self._half_distance[i]) if rings.steps[i] >= self._horizon // 2 else distance
        return self.scenario.ring_report(totals, half, rings.speed[i], float(self._v_eq[i]))
