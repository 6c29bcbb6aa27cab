"""A traffic task as a Gymnasium environment, and what its PettingZoo form shares with that."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import Any

import gymnasium
import numpy as np

from hrl.envs.traffic.episode import Episode
from hrl.envs.traffic.geometry import Layout, Places, paths, read_network
from hrl.envs.traffic.road import Vehicles
from hrl.envs.traffic.scenario import BaseScenario
from hrl.envs.traffic.simulator import Simulator, max_simulators


class _WatchedEpisode(Episode):
    """Tells a watcher of the states that a team passes through while it has no agent."""

    on_wait: Callable[[], None] | None = None

    def step(self, actions: Any) -> float | dict[str, float]:
        if self.on_wait and self._awaits_an_agent:
            self.on_wait()
        return super().step(actions)


class BaseEnv:
    """The common part. It has `evaluation_copies` on SUMO, and `batched(count)` on NumPy rings."""

    def __init__(self, scenario: BaseScenario, goals: Sequence[Any]) -> None:
        self.scenario, self._episode = scenario, _WatchedEpisode(scenario)
        self.source_files = scenario.source_files
        self.metadata: dict[str, Any] = {"name": type(scenario).__name__, "render_modes": []}
        self.render_mode: str | None = None
        self.subgoal_indices, self.subgoal_space, self.relative_subgoal_space = goals
        if isinstance(self._episode.simulator, Simulator):
            # Copies step in turn, so more of them only spare calls of the policy.
            self.evaluation_copies = 2 if max_simulators() >= 16 else 1
        elif not scenario.controller:
            from hrl.envs.traffic.ring_batch import RingBatch

            self.batched = partial(RingBatch, scenario)

    def vehicles(self) -> Vehicles:
        """The `ids`, `position` along the road, `speed` and `automated` flag of every vehicle."""
        now = self._episode.traffic
        return Vehicles(tuple(now.ids), now.position.copy(), now.speed.copy(), now.automated.copy())

    def time_and_lap(self) -> tuple[float, float | None]:
        """The seconds since the episode began, and the road's length if it is closed."""
        return self._episode.seconds, self.scenario.lap

    def layout(self) -> Layout | None:
        """The network and routes of this episode's road; None on a NumPy ring."""
        road = self._episode.road
        if "net-file" not in road.options:
            return None
        network = read_network(paths(road.options["net-file"]))
        demand = (paths(road.options.get(f"{kind}-files")) for kind in ("additional", "route"))
        is_chosen = road.signals and road.signals.controller not in ("fixed", "actuated")
        yellow_steps = road.signals.yellow_time if road.signals and is_chosen else 0
        return Layout(network, road.routes, [*chain(*demand)], yellow_steps * road.dt)

    def places(self) -> Places:
        """On SUMO, the lane and lane position of each of the `vehicles`, and the lights' states."""
        now = self._episode.traffic
        return Places(tuple(now.lanes), np.array(now.lane_position, float), dict(now.light_states))

    def watch_waits(self, on_wait: Callable[[], None] | None) -> None:
        """Have `on_wait` called in each state that a team's `step` skips for lack of an agent."""
        self._episode.on_wait = on_wait

    def close(self) -> None:
        """Free the simulator. A later `reset` takes one again."""
        self._episode.close()


class SingleEnv(BaseEnv, gymnasium.Env):
    """One agent acts for all slots, which shift up when a vehicle leaves.

    Empty slots observe zeros, and their actions are ignored.
    """

    def __init__(self, scenario: BaseScenario) -> None:
        seen, self.action_space = scenario.joint_spaces()
        self.observation_space = seen
        super().__init__(scenario, scenario.goal_spaces(seen))
        self._capacity = scenario.capacity

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._episode.reset(int(self.np_random.integers(2**63)) if seed is None else seed)
        return self._episode.state(by_slot=False), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        episode = self._episode
        acts = not episode.over and not self.scenario.controller
        if acts and len(episode.slots) < self._capacity:
            action = self.scenario.read_actions(action, self._capacity)[: len(episode.slots)]
        reward = episode.step(action)
        if isinstance(reward, dict):
            reward = sum(reward.values()) / max(len(reward), 1)
        info = episode.report() if episode.over else {}
        truncated = episode.over and not episode.crashed
        return episode.state(by_slot=False), reward, episode.crashed, truncated, info
