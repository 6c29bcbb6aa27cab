"""Base classes of the built-in goal-conditioned tasks, in Gymnasium's goal convention."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from hrl.envs import options

Observation = dict[str, np.ndarray]
Info = dict[str, Any]


def box(low: ArrayLike, high: ArrayLike) -> spaces.Box:
    """A float64 box."""
    return spaces.Box(np.array(low, float), np.array(high, float), dtype=np.float64)


def centred(half_range: ArrayLike) -> spaces.Box:
    """A box that is symmetric about 0."""
    return box(-np.array(half_range, float), half_range)


def unbounded(size: int) -> spaces.Box:
    """The space of any vector of that size."""
    return centred(np.full(size, np.inf))


def spaces_of(arrays: Observation) -> dict[str, spaces.Space]:
    """An unbounded space for each vector of an observation."""
    return {key: unbounded(len(value)) for key, value in arrays.items()}


class GoalEnv(gymnasium.Env, ABC):
    """A task whose goal is drawn at each reset, and observed as `desired_goal`.

    Args:
        state_space: the space of `observation`.
        achieved_space: the space of `achieved_goal`.
        goal_space: the space of `desired_goal`.
        goal: a fixed goal, in place of a drawn one.
        render_mode: None, or a mode that `metadata` lists.
    """

    goal_axes = "x, y"

    def __init__(
        self,
        state_space: spaces.Box,
        achieved_space: spaces.Box,
        goal_space: spaces.Box,
        goal: ArrayLike | None,
        render_mode: str | None,
    ) -> None:
        self.render_mode = options.render_mode(render_mode, self.metadata["render_modes"])
        self.observation_space = spaces.Dict(
            {
                "observation": state_space,
                "achieved_goal": achieved_space,
                "desired_goal": goal_space,
                **spaces_of(self._hints(np.ones(state_space.shape))),
            }
        )
        self._goal_space = goal_space
        self._fixed_goal = (
            None if goal is None else options.point("goal", goal, goal_space, self.goal_axes)
        )
        self._goal = np.zeros(goal_space.shape)

    @classmethod
    def evaluations(cls, given: Mapping[str, Any]) -> list[dict[str, Any]]:
        """The extra options of each evaluation environment, for a run with the options `given`."""
        return [{}]

    @abstractmethod
    def compute_reward(self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: Any) -> Any:
        """The reward for being at `achieved_goal`; any leading axes are a batch."""

    @abstractmethod
    def _restart(self) -> np.ndarray:
        """Draw a start state, and return its `observation`."""

    @abstractmethod
    def _advance(self, action: np.ndarray) -> np.ndarray:
        """Take one step, and return the new `observation`."""

    @abstractmethod
    def _achieved(self, state: np.ndarray) -> np.ndarray:
        """The `achieved_goal` of an `observation`, as a new array."""

    @abstractmethod
    def _score(self, achieved: np.ndarray) -> tuple[float, bool, Info]:
        """The reward, the terminated flag and the `info` of a step that reached `achieved`."""

    def _hints(self, state: np.ndarray) -> Observation:
        """Further keys of the observation, whose names start with `hint_`."""
        return {}

    def _draw_goal(self) -> np.ndarray:
        return self.np_random.uniform(self._goal_space.low, self._goal_space.high)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, Info]:
        super().reset(seed=seed)
        drawn = self._draw_goal()  # even with a fixed goal, so that a seed gives one start
        self._goal = drawn if self._fixed_goal is None else self._fixed_goal
        observation = self._report(self._restart())
        return observation, self._score(observation["achieved_goal"])[2]

    def step(self, action: np.ndarray) -> tuple[Observation, float, bool, bool, Info]:
        observation = self._report(self._advance(action))
        reward, terminated, info = self._score(observation["achieved_goal"])
        return observation, reward, terminated, False, info

    def _report(self, state: np.ndarray) -> Observation:
        return {
            "observation": state,
            "achieved_goal": self._achieved(state),
            "desired_goal": self._goal.copy(),
            **self._hints(state),
        }


class NavigationEnv(GoalEnv):
    """A task of reaching a position and staying there: success does not end the episode.

    Args:
        sparse_radius: if given, the reward is 0 within this distance of the goal and -1 elsewhere.
    """

    success_radius: float
    cost_per_metre: float
    position_entries = (0, 1)  # x and y in the flat observation; `achieved_goal` repeats them

    def __init__(
        self,
        state_space: spaces.Box,
        goal_space: spaces.Box,
        goal: ArrayLike | None,
        sparse_radius: float | None,
        render_mode: str | None,
    ) -> None:
        first = self.position_entries[0]
        self._position = slice(first, first + goal_space.shape[0])
        self._sparse_radius = sparse_radius
        position = box(state_space.low[self._position], state_space.high[self._position])
        super().__init__(state_space, position, goal_space, goal, render_mode)

    def compute_reward(self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: Any) -> Any:
        return self.reward_at(np.linalg.norm(achieved_goal - desired_goal, axis=-1))

    def reward_at(self, distance: Any) -> Any:
        """The reward at a distance from the goal, or at each of an array or a tensor of them."""
        if self._sparse_radius is None:
            return -self.cost_per_metre * distance
        return 1.0 * (distance < self._sparse_radius) - 1

    def _has_ended(self) -> bool:
        return False

    def _achieved(self, state: np.ndarray) -> np.ndarray:
        return state[self._position].copy()

    def _score(self, achieved: np.ndarray) -> tuple[float, bool, Info]:
        offset, squares = achieved - self._goal, 0.0
        for entry in offset.tolist():  # rounds as `compute_reward` does, ten times as fast
            squares += entry * entry
        distance = float(np.hypot.reduce(offset))
        info = {"is_success": distance < self.success_radius, "goal_distance": -distance}
        return self.reward_at(math.sqrt(squares)), self._has_ended(), info
