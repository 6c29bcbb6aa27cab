"""AntMaze without the legs, for experiments that take a minute."""

import numpy as np
from gymnasium import spaces

from hrl.envs.mazes.courses import SMALL_U
from hrl.envs.mazes.layout import WALL
from hrl.envs.mazes.maze_env import SUBGOAL_THRESHOLD, MazeEnv

STRIDE = 0.5  # the longest step along each axis


class PointMaze(MazeEnv):
    """A point that observes its position, and slides along the walls that it meets."""

    subgoal_thresholds = (SUBGOAL_THRESHOLD, SUBGOAL_THRESHOLD)

    def _build(self) -> spaces.Box:
        self.action_space = spaces.Box(-1.0, 1.0, (2,))
        self._x = self._y = 0.0
        return self.maze.interior

    def _restart(self) -> np.ndarray:
        point = self.course.draw_start(self.np_random) + self.np_random.uniform(-0.1, 0.1, 2)
        self._x, self._y = point.tolist()
        return point

    def _advance(self, action: np.ndarray) -> np.ndarray:
        dx, dy = (STRIDE * np.clip(action, -1, 1)).tolist()
        if self.maze.mark_at(self._x + dx, self._y) != WALL:
            self._x += dx
        if self.maze.mark_at(self._x, self._y + dy) != WALL:
            self._y += dy
        return np.array([self._x, self._y])


class PointMazeSmall(PointMaze):
    """The U at half the size: 12 x 12."""

    course = SMALL_U
