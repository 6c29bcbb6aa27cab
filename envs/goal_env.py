"""What the built-in navigation tasks share: Gymnasium's goal convention, and a target to reach."""

from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from hrl.errors import UserError

Observation = dict[str, np.ndarray]


class NavigationEnv(gymnasium.Env, ABC):
    """Reach a target in the plane and stay there: success does not end the episode.

    Args:
        state_space: the space of `observation`, whose first two entries are the position.
        targets: the box in which a target is drawn at each reset.
        goal: a fixed target instead.
        render_mode: None, or one that `metadata` lists.
    """

    success_radius: float
    cost_per_metre: float
    position_entries = (0, 1)  # of the flat observation; `achieved_goal` repeats them

    def __init__(
        self,
        state_space: spaces.Box,
        targets: spaces.Box,
        goal: ArrayLike | None,
        render_mode: str | None,
    ) -> None:
        if render_mode not in (modes := (None, *self.metadata["render_modes"])):
            raise UserError(
                f"render_mode is {render_mode!r}; use {' or '.join(map(repr, modes))}, "
                "and `hrl eval` for pictures"
            )
        self.render_mode = render_mode
        position = spaces.Box(state_space.low[:2], state_space.high[:2], dtype=np.float64)
        hints = {
            key: spaces.Box(-np.inf, np.inf, value.shape, np.float64)
            for key, value in self._hints(np.ones(state_space.shape)).items()
        }
        self.observation_space = spaces.Dict(
            {
                "observation": state_space,
                "achieved_goal": position,
                "desired_goal": targets,
                **hints,
            }
        )
        self._targets = targets
        self._fixed_target = None if goal is None else _inside(goal, targets)
        self._target = np.zeros(2)

    @abstractmethod
    def _restart(self) -> np.ndarray:
        """Draw a start state, and return its `observation`."""

    @abstractmethod
    def _advance(self, action: np.ndarray) -> np.ndarray:
        """Take one step, and return the new `observation`."""

    def _hints(self, state: np.ndarray) -> Observation:
        """Further keys of the observation, whose names start with `hint_`."""
        return {}

    def compute_reward(self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: Any) -> Any:
        """The reward for being at `achieved_goal`; any leading axes are a batch."""
        return -self.cost_per_metre * np.linalg.norm(achieved_goal - desired_goal, axis=-1)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        drawn = self.np_random.uniform(self._targets.low, self._targets.high)
        self._target = drawn if self._fixed_target is None else self._fixed_target
        return self._report(self._restart())

    def step(self, action: np.ndarray) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        observation, info = self._report(self._advance(action))
        reward = self.compute_reward(observation["achieved_goal"], self._target, info)
        return observation, float(reward), False, False, info

    def _report(self, state: np.ndarray) -> tuple[Observation, dict[str, Any]]:
        position, target = state[:2].copy(), self._target.copy()
        distance = float(np.hypot(*(position - target)))
        observation = {"observation": state, "achieved_goal": position, "desired_goal": target}
        observation |= self._hints(state)
        return observation, {
            "is_success": distance < self.success_radius,
            "goal_distance": -distance,
        }


def _inside(goal: ArrayLike, targets: spaces.Box) -> np.ndarray:
    with suppress(TypeError, ValueError):
        if targets.contains(point := np.array(goal, float)):
            return point
    raise UserError(f"goal is {goal!r}; use [x, y] from {targets.low} to {targets.high}")
