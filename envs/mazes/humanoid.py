"""The humanoid's mazes."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces

from hrl.envs.goal_env import box, centred
from hrl.envs.mazes import courses
from hrl.envs.mazes.building import build
from hrl.envs.mazes.walker import WalkerMaze
from hrl.envs.robots.humanoid import UPRIGHT, Humanoid

_BREAK_EVEN = math.sqrt(320)  # the distance at which a step pays nothing


class HumanoidMaze(WalkerMaze):
    """A fall terminates the episode, so rewards are raised until staying up pays."""

    course = courses.CROSS

    def _build(self) -> spaces.Box:
        humanoid = Humanoid(partial(build, self.maze))
        absolute, self.relative_subgoal_space = self._subgoals(humanoid)
        return self._take(humanoid, absolute)

    def _subgoals(self, humanoid: Humanoid) -> tuple[spaces.Box, spaces.Box]:
        """The absolute and the relative box: x, y, z, the torso's quaternion, and the joints."""
        plane, (low, high), turn = self.maze.interior, humanoid.model.jnt_range[1:].T, np.ones(4)
        absolute = box(np.r_[plane.low, 0, -turn, low], np.r_[plane.high, UPRIGHT[1], turn, high])
        return absolute, centred(np.r_[10, 10, 1, turn, (high - low) / 2])

    def _pay(self, distance: Any) -> Any:
        raised = self.cost_per_metre * _BREAK_EVEN if self._sparse_radius is None else 1.0
        return super()._pay(distance) + raised


class HumanoidMazeXY(HumanoidMaze):
    """In the small U, with subgoals in the plane alone."""

    course = replace(courses.SMALL_U, success_radius=courses.U.success_radius)

    def _subgoals(self, humanoid: Humanoid) -> tuple[spaces.Box, spaces.Box]:
        return self.maze.interior, centred([3, 3])
