"""EPyMARL's convention: a Gymnasium environment whose spaces and rewards are tuples by agent."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from pettingzoo import ParallelEnv

from hrl.envs.adapters.conventions import MASK, checked_flag
from hrl.envs.adapters.wrappers import attribute
from hrl.errors import UserError

_TIME_LIMITS = ("_max_episode_steps", "max_steps", "episode_limit")  # lbforaging, rware, SMAC


class TupleTeam(ParallelEnv):
    """Such an environment behind PettingZoo's interface.

    These environments report their time limit as a termination, which no agent could foresee from
    what it observes. An episode that ends at the declared limit is therefore truncated.
    """

    def __init__(self, env: Any) -> None:
        self.env, self.metadata, self.render_mode = env, env.metadata, env.render_mode
        count = len(env.action_space)
        self.possible_agents = [f"agent_{i:0{len(str(count - 1))}}" for i in range(count)]
        self.agents: list[str] = []
        limits = (getattr(env.unwrapped, name, None) for name in _TIME_LIMITS)
        self._limit, self._steps = next(filter(None, limits), None), 0
        self._masks, self._state = attribute(env, "get_avail_actions"), attribute(env, "get_state")

    @property
    def unwrapped(self) -> Any:
        return self.env.unwrapped

    def observation_space(self, agent: str) -> Any:
        return self.env.observation_space[self.possible_agents.index(agent)]

    def action_space(self, agent: str) -> Any:
        return self.env.action_space[self.possible_agents.index(agent)]

    def reset(self, seed: int | None = None, options: Any = None) -> Any:
        if type(self.unwrapped).__module__.startswith("lbforaging."):
            for player in self.unwrapped.players:  # or the last episode would shape the next one
                player.position = None
        result = self.env.reset(seed=seed, options=options)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
            raise UserError("the environment's reset must return (observations, info)")
        self.agents, self._steps = list(self.possible_agents), 0
        return self._by_agent(result[0], "observations"), self._infos(result[1])

    def step(self, actions: Mapping[str, Any]) -> Any:
        result = self.env.step(tuple(actions[agent] for agent in self.agents))
        if not (isinstance(result, tuple) and len(result) == 5):
            raise UserError(
                "the environment's step must return (observations, rewards, terminated, truncated, "
                "info)"
            )
        observations, rewards, terminated, truncated, info = result
        # One flag ends the episode for all. Flags by agent do so once every agent has one.
        dead, cut = (
            np.array([checked_flag(x, name) for x in (flag if np.ndim(flag) else [flag])])
            for flag, name in ((terminated, "terminated"), (truncated, "truncated"))
        )
        terminated = bool(dead.all())
        truncated = bool((dead | cut).all()) and not terminated
        self._steps += 1
        if terminated and self._steps == self._limit:
            terminated, truncated = False, True
        rewards = rewards if np.ndim(rewards) else [rewards] * len(self.agents)
        flags = (dict.fromkeys(self.possible_agents, flag) for flag in (terminated, truncated))
        self.agents = [] if terminated or truncated else self.agents
        seen, paid = (
            self._by_agent(observations, "observations"),
            self._by_agent(rewards, "rewards"),
        )
        return seen, paid, *flags, self._infos(info or {})

    def _by_agent(self, values: Any, name: str) -> dict[str, Any]:
        if len(values) != len(self.possible_agents):
            raise UserError(
                f"the environment gives {len(values)} {name}; give one for each of its "
                f"{len(self.possible_agents)} agents"
            )
        return dict(zip(self.possible_agents, values, strict=True))

    def _infos(self, info: Mapping[str, Any]) -> dict[str, Any]:
        masks = self._masks() if self._masks else info.get(MASK)
        if masks is None:
            return dict.fromkeys(self.possible_agents, info)
        return {a: {**info, MASK: mask} for a, mask in self._by_agent(masks, "masks").items()}

    def state(self) -> Any:
        return self._state() if self._state else None

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()
