"""What the built-in goal tasks share: Gymnasium's goal convention, and a target to reach."""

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
    """A box of doubles."""
    return spaces.Box(np.array(low, float), np.array(high, float), dtype=np.float64)


def centred(half_range: ArrayLike) -> spaces.Box:
    """A box around 0."""
    return box(-np.array(half_range, float), half_range)


def unbounded(size: int) -> spaces.Box:
    """The space of any vector of that size."""
    return centred(np.full(size, np.inf))


def spaces_of(arrays: Observation) -> dict[str, spaces.Space]:
    """An unbounded space for each of some vectors."""
    return {key: unbounded(len(value)) for key, value in arrays.items()}


class GoalEnv(gymnasium.Env, ABC):
    """A target is drawn at each reset, and shown as `desired_goal`.

    Args:
        state_space: the space of `observation`.
        achieved_space: that of `achieved_goal`.
        targets: that of `desired_goal`.
        goal: a fixed target, in place of a drawn one.
        render_mode: None, or one that `metadata` lists.
    """

    goal_axes = "x, y"

    def __init__(
        self,
        state_space: spaces.Box,
        achieved_space: spaces.Box,
        targets: spaces.Box,
        goal: ArrayLike | None,
        render_mode: str | None,
    ) -> None:
        self.render_mode = options.render_mode(render_mode, self.metadata["render_modes"])
        self.observation_space = spaces.Dict(
            {
                "observation": state_space,
                "achieved_goal": achieved_space,
                "desired_goal": targets,
                **spaces_of(self._hints(np.ones(state_space.shape))),
            }
        )
        self._targets = targets
        self._fixed_target = (
            None if goal is None else options.point("goal", goal, targets, self.goal_axes)
        )
        self._target = np.zeros(targets.shape)

    @classmethod
    def evaluations(cls, given: Mapping[str, Any]) -> list[dict[str, Any]]:
        """The further options of each evaluation environment, for a run with those `given`."""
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
    def _judge(self, achieved: np.ndarray) -> tuple[float, bool, Info]:
        """The reward for where the last step led, whether that ends the episode, and `info`."""

    def _hints(self, state: np.ndarray) -> Observation:
        """Further keys of the observation, whose names start with `hint_`."""
        return {}

    def _draw_target(self) -> np.ndarray:
        return self.np_random.uniform(self._targets.low, self._targets.high)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, Info]:
        super().reset(seed=seed)
        drawn = self._draw_target()  # also if it is not needed, so that a seed gives one start
        self._target = drawn if self._fixed_target is None else self._fixed_target
        observation = self._report(self._restart())
        return observation, self._judge(observation["achieved_goal"])[2]

    def step(self, action: np.ndarray) -> tuple[Observation, float, bool, bool, Info]:
        observation = self._report(self._advance(action))
        reward, terminated, info = self._judge(observation["achieved_goal"])
        return observation, reward, terminated, False, info

    def _report(self, state: np.ndarray) -> Observation:
        return {
            "observation": state,
            "achieved_goal": self._achieved(state),
            "desired_goal": self._target.copy(),
            **self._hints(state),
        }


class NavigationEnv(GoalEnv):
    """Reach a target and stay there: success does not end the episode.

    Args:
        sparse_radius: if given, a step pays 0 within it and -1 elsewhere.
    """

    success_radius: float
    cost_per_metre: float
    position_entries = (0, 1)  # x and y in the flat observation; `achieved_goal` repeats them

    def __init__(
        self,
        state_space: spaces.Box,
        targets: spaces.Box,
        goal: ArrayLike | None,
        sparse_radius: float | None,
        render_mode: str | None,
    ) -> None:
        first = self.position_entries[0]
        self._position = slice(first, first + targets.shape[0])
        self._sparse_radius = sparse_radius
        position = box(state_space.low[self._position], state_space.high[self._position])
        super().__init__(state_space, position, targets, goal, render_mode)

    def compute_reward(self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: Any) -> Any:
        return self._pay(np.linalg.norm(achieved_goal - desired_goal, axis=-1))

    def _pay(self, distance: Any) -> Any:
        """The reward at a distance, or at each of an array of them."""
        if self._sparse_radius is None:
            return -self.cost_per_metre * distance
        return (distance < self._sparse_radius) - 1.0

    def _has_ended(self) -> bool:
        return False

    def _achieved(self, state: np.ndarray) -> np.ndarray:
        return state[self._position].copy()

    def _judge(self, achieved: np.ndarray) -> tuple[float, bool, Info]:
        offset, squares = achieved - self._target, 0.0
        for entry in offset.tolist():  # as `compute_reward` rounds it, in a tenth of the time
            squares += entry * entry
        distance = float(np.hypot.reduce(offset))
        info = {"is_success": distance < self.success_radius, "goal_distance": -distance}
        return self._pay(math.sqrt(squares)), self._has_ended(), info
