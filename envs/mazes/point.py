"""AntMaze without the legs, for experiments that take a minute."""

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from hrl.envs.goal_env import NavigationEnv
from hrl.envs.mazes.layout import COST_PER_METRE, SUCCESS_RADIUS, U_MAZE

STRIDE = 0.5  # the longest step along each axis


class PointMaze(NavigationEnv):
    """A point that observes its position, and slides along the walls that it meets.

    Args:
        goal: a fixed target, in place of one drawn anywhere in the maze, walls included.
    """

    success_radius = SUCCESS_RADIUS
    cost_per_metre = COST_PER_METRE
    maze = U_MAZE

    def __init__(self, *, goal: ArrayLike | None = None, render_mode: None = None) -> None:
        super().__init__(U_MAZE.interior, U_MAZE.interior, goal, render_mode)
        self.action_space = spaces.Box(-1.0, 1.0, (2,))
        self._x = self._y = 0.0

    def _restart(self) -> np.ndarray:
        self._x, self._y = self.np_random.uniform(-0.1, 0.1, 2).tolist()
        return np.array([self._x, self._y])

    def _advance(self, action: np.ndarray) -> np.ndarray:
        dx, dy = (STRIDE * np.clip(action, -1, 1)).tolist()
        if U_MAZE.is_free(self._x + dx, self._y):
            self._x += dx
        if U_MAZE.is_free(self._x, self._y + dy):
            self._y += dy
        return np.array([self._x, self._y])
