"""Several copies of an environment, stepped together and checked as they go.

We own plain environments and reset them ourselves, so no autoreset mode can hide an episode's
final observation or slip a reset in as a transition.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from hrl.envs.task import Task
from hrl.errors import UserError


@dataclass
class Episode:
    """The rewards of an episode so far, and its latest `info`."""

    steps: int = 0
    total_reward: float = 0.0
    first_reward: float = math.nan
    last_reward: float = math.nan
    info: Mapping[Any, Any] = field(default_factory=dict)

    def record(self, reward: float, info: Mapping[Any, Any]) -> None:
        """Take in one step."""
        if not self.steps:
            self.first_reward = reward
        self.steps += 1
        self.total_reward += reward
        self.last_reward, self.info = reward, info

    def finish(self) -> "Episode":
        """Keep only the numbers of `info`, as copies: environments may reuse the dictionary."""
        numbers = (int, float, np.bool_, np.integer, np.floating)
        single = {
            str(key): value.item() if isinstance(value, np.ndarray) and value.size == 1 else value
            for key, value in self.info.items()
        }
        self.info = {
            key: float(value) for key, value in single.items() if isinstance(value, numbers)
        }
        return self

    @property
    def success(self) -> float:
        """Success at the last step, under either of its usual names; 0 if there is neither."""
        return self.info.get("is_success", self.info.get("success", 0.0))


class Outcome(NamedTuple):
    """What one step did in each of N environments."""

    observation: np.ndarray  # [N, O] the true successor, also where the episode ended
    reward: np.ndarray  # [N]
    terminated: np.ndarray  # [N]
    ended: np.ndarray  # [N] terminated or truncated
    episodes: dict[int, Episode]  # those that ended, by environment


class EnvBatch:
    """Holds the current `observation` [N, O] of each environment, and which are `running`."""

    def __init__(self, envs: Sequence[gymnasium.Env], task: Task) -> None:
        self.envs, self.task = envs, task
        self.observation = np.zeros((len(envs), task.observation_size), np.float32)
        self.running = np.zeros(len(envs), bool)
        self.episodes = [Episode() for _ in envs]

    def reset(self, which: Iterable[int], seed_of: Callable[[int], int]) -> None:
        """Begin an episode in some environments. Arrays given out earlier stay as they were."""
        self.observation, self.running = self.observation.copy(), self.running.copy()
        for i in which:
            result = self.envs[i].reset(seed=seed_of(i))
            if not isinstance(result, tuple) or len(result) != 2:
                raise UserError("the environment's reset must return (observation, info)")
            self.observation[i] = self.task.flatten(result[0])
            self.running[i], self.episodes[i] = True, Episode()

    def step(self, actions: np.ndarray) -> Outcome:
        """Apply [N, A] actions in the running environments."""
        count = len(self.envs)
        observation, reward = self.observation.copy(), np.zeros(count, np.float32)
        terminated, ended, finished = np.zeros(count, bool), np.zeros(count, bool), {}
        actions = self.task.env_actions(actions)
        for i in self.running.nonzero()[0].tolist():
            result = self.envs[i].step(actions[i])
            if not _is_step(result):
                raise UserError(
                    "the environment's step must return "
                    "(observation, reward, terminated, truncated, info), where info is a dictionary"
                )
            observation[i] = self.task.flatten(result[0])
            reward[i] = paid = checked_reward(result[1])
            self.episodes[i].record(paid, result[4] or {})
            if result[2] or result[3]:
                terminated[i], ended[i] = bool(result[2]), True
                finished[i] = self.episodes[i].finish()
        self.observation, self.running = observation, self.running & ~ended
        return Outcome(observation, reward, terminated, ended, finished)

    def close(self) -> None:
        """Close the environments."""
        for env in self.envs:
            env.close()


def _is_step(result: Any) -> bool:
    return isinstance(result, tuple) and len(result) == 5 and isinstance(result[4], Mapping | None)


def checked_reward(reward: Any) -> float:
    """`reward` as a float. Raises unless it is one number that float32 can hold."""
    try:
        value = float(reward if isinstance(reward, float) else np.asarray(reward).item())
    except (TypeError, ValueError):
        raise UserError(f"the environment's reward is {reward!r}; return one number") from None
    if not abs(value) < 3e38:
        raise UserError(f"the environment's reward is {value}; make it finite, and never a NaN")
    return value
