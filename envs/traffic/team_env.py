"""A traffic task as a PettingZoo parallel environment, with one agent for each slot in use."""

from collections.abc import Iterable, Mapping
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.error import ResetNeeded
from pettingzoo import ParallelEnv

from hrl.envs.traffic.env import BaseEnv
from hrl.envs.traffic.scenario import BaseScenario
from hrl.errors import UserError

NOBODY = "nobody"  # the one agent of a road without automated vehicles; it sees and moves nothing


class TeamEnv(BaseEnv, ParallelEnv):
    """A team of vehicles or lights. On an open road there is no `possible_agents`.

    An empty `agents` would end the episode, so stretches without one are simulated inside a step.
    """

    def __init__(self, scenario: BaseScenario) -> None:
        fixed_agents = scenario.fixed_agents()
        if fixed_agents:
            self.possible_agents = list(fixed_agents)
        self._spaces = {name: deepcopy(scenario.spaces_of(name)) for name in fixed_agents or [None]}
        self._any_spaces = next(iter(self._spaces.values()))
        goals = [scenario.goal_spaces(seen, name) for name, (seen, _) in self._spaces.items()]
        by_agent = [dict(zip(self._spaces, part, strict=True)) for part in zip(*goals, strict=True)]
        super().__init__(scenario, goals[0] if all(g == goals[0] for g in goals) else by_agent)
        self.state_space = scenario.joint_spaces()[0]
        self.agents: list[str] = []
        self._lingering: dict[str, float] = {}  # when each of those agents leaves
        self._seeds = np.random.default_rng()

    @property
    def max_num_agents(self) -> int:
        """The number of slots, and as many again if agents outlast their vehicles."""
        return self.scenario.capacity * (2 if self.scenario.lingering else 1)

    def observation_space(self, agent: str) -> spaces.Space:
        return self._spaces.get(agent, self._any_spaces)[0]

    def action_space(self, agent: str) -> spaces.Space:
        return self._spaces.get(agent, self._any_spaces)[1]

    def state(self) -> np.ndarray:
        """On an open road, the observations by slot. An agent keeps its slot to the end."""
        return self._episode.state(by_slot=True)

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        if seed is not None:
            self._seeds = np.random.default_rng(seed)
        self.agents, self._lingering = [], {}
        self._episode.reset(int(self._seeds.integers(2**63)) if seed is None else seed)
        self._observations = self._current()
        self._rewards: dict[str, float] = {}
        self.agents = list(self._observations)
        return dict(self._observations), {name: {} for name in self.agents}

    def step(self, actions: Mapping[str, Any]) -> tuple[dict, dict, dict, dict, dict]:
        episode = self._episode
        if episode.over:
            raise ResetNeeded("the episode has not begun, or has ended; call reset")
        if self.scenario.all_human:
            return self._step_without_agents()
        driving = dict(zip(self._observations, episode.slots, strict=False))  # these come first
        vehicles = driving | dict.fromkeys(self._lingering, "")
        reward = episode.step(None if self.scenario.controller else _in_order(actions, driving))
        terminated = dict.fromkeys(vehicles, episode.crashed)
        if self.scenario.lingering:
            self._linger(name for name, vehicle in driving.items() if vehicle not in episode.slots)

        # A vehicle that has left the network repeats its last observation, and its own last reward.
        now, observations, rewards = self._current(), {}, {}
        for name, vehicle in vehicles.items():
            last = self._observations[name]
            observations[name] = (
                now[name] if name in now else episode.seen.get(vehicle, last).copy()
            )
            earlier = self._rewards.get(name, 0.0)
            rewards[name] = reward.get(vehicle, earlier) if isinstance(reward, dict) else reward

        while not now and not episode.over:
            episode.step(())
            now = self._current()
        if episode.over:
            now = {}
        truncated = {name: name not in now and not terminated[name] for name in vehicles}
        for name in now:
            if name not in vehicles:
                observations[name], rewards[name] = now[name], 0.0
                terminated[name] = truncated[name] = False

        self.agents, self._observations, self._rewards = list(now), now, dict(rewards)
        metrics: dict[str, float] = episode.report() if episode.over else {}
        infos = {name: dict(metrics) for name in observations}
        return observations, rewards, terminated, truncated, infos

    def _step_without_agents(self) -> tuple[dict, dict, dict, dict, dict]:
        episode = self._episode
        reward = episode.step(())
        self.agents = [] if episode.over else [NOBODY]
        return (
            self._current(),
            {NOBODY: 0.0 if isinstance(reward, dict) else reward},
            {NOBODY: episode.crashed},
            {NOBODY: episode.over and not episode.crashed},
            {NOBODY: episode.report() if episode.over else {}},
        )

    def _linger(self, left: Iterable[str]) -> None:
        """Keep the agents whose vehicles have `left`, and let go of those whose time is over."""
        now = self._episode.seconds
        until = self._lingering | dict.fromkeys(left, now + self.scenario.lingering)
        staying = [(name, time) for name, time in until.items() if time > now]
        self._lingering = dict(staying[-self.scenario.capacity :])

    def _current(self) -> dict[str, np.ndarray]:
        episode, space = self._episode, self._any_spaces[0]
        idle = [NOBODY] if self.scenario.all_human else self._lingering
        seen = dict(zip(map(episode.name, episode.slots), episode.observations, strict=True))
        return seen | {name: np.zeros_like(space.low).clip(space.low, space.high) for name in idle}


def _in_order(actions: Mapping[str, Any], agents: Iterable[str]) -> list[Any]:
    try:
        return [actions[name] for name in agents]
    except KeyError as error:
        raise UserError(f"agent {error} has no action; give one to each of env.agents") from None
