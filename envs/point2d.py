"""A point in an empty square."""

from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from hrl.envs.goal_env import NavigationEnv
from hrl.errors import UserError

HALF_WIDTH = 4.0


class Point2DEnv(NavigationEnv):
    """Start and target are uniform in the square; a step moves up to 1 along each axis.

    Args:
        goal: a fixed target.
        sparse: pay -1 until the target is reached and then 0, in place of minus the distance.
    """

    success_radius = 0.6
    cost_per_metre = 1.0

    def __init__(
        self, *, goal: ArrayLike | None = None, sparse: bool = False, render_mode: None = None
    ) -> None:
        if not isinstance(sparse, bool):
            raise UserError(f"sparse is {sparse!r}; use true or false")
        square = spaces.Box(-HALF_WIDTH, HALF_WIDTH, (2,), np.float64)
        super().__init__(square, square, goal, render_mode)
        self.action_space = spaces.Box(-1.0, 1.0, (2,))
        self.subgoal_indices, self.subgoal_space = (0, 1), square
        self._sparse = sparse
        self._position = np.zeros(2)

    def compute_reward(self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: Any) -> Any:
        dense = super().compute_reward(achieved_goal, desired_goal, info)
        return np.where(dense < -self.success_radius, -1.0, 0.0) if self._sparse else dense

    def _restart(self) -> np.ndarray:
        self._position = self.np_random.uniform(-HALF_WIDTH, HALF_WIDTH, 2)
        return self._position.copy()

    def _advance(self, action: np.ndarray) -> np.ndarray:
        self._position = (self._position + np.clip(action, -1, 1)).clip(-HALF_WIDTH, HALF_WIDTH)
        return self._position.copy()
