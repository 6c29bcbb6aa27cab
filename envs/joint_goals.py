"""The tasks of HAC (Levy et al. 2019, arXiv:1712.00948): bring some joints to a target."""

import math
from collections.abc import Iterable, Mapping
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from hrl.envs import options
from hrl.envs.goal_env import GoalEnv, Info, box, centred, unbounded
from hrl.envs.robots.arms import Arm, Pole, UR5Arm
from hrl.envs.robots.camera import Ball, View
from hrl.envs.robots.robot import GREEN, RobotEnv

_MAX_SPIN = 15.0
_LOWEST_WRIST = 0.15


class JointGoalEnv(RobotEnv, GoalEnv):
    """The episode terminates once every entry of the goal is met within its threshold.

    Args:
        goal: a fixed target.
        sparse: pay -1 until the target is reached and then 0; otherwise, minus the distance.
    """

    robot: Arm
    robot_class: type[Arm]
    state_space: spaces.Box
    achieved_space: spaces.Box
    target_space: spaces.Box
    goal_thresholds: tuple[float, ...]

    def __init__(
        self, *, goal: ArrayLike | None = None, sparse: bool = True, render_mode: str | None = None
    ) -> None:
        self._sparse = options.switch("sparse", sparse)
        self.robot = self.robot_class()
        self.action_space = self.robot.action_space
        own = deepcopy((self.state_space, self.achieved_space, self.target_space))
        super().__init__(*own, goal, render_mode)

    def compute_terminated(
        self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: Any
    ) -> Any:
        """Whether `achieved_goal` meets the goal; any leading axes are a batch."""
        return (np.abs(achieved_goal - desired_goal) <= self.goal_thresholds).all(-1)

    def compute_reward(self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: Any) -> Any:
        if self._sparse:
            return self.compute_terminated(achieved_goal, desired_goal, info) - 1.0
        return -np.linalg.norm(achieved_goal - desired_goal, axis=-1)

    def _restart(self) -> np.ndarray:
        self.robot.restart(self.np_random)
        return np.concatenate(self.robot.observe())

    def _advance(self, action: np.ndarray) -> np.ndarray:
        self.robot.advance(action)
        return np.concatenate(self.robot.observe())

    def _judge(self, achieved: np.ndarray) -> tuple[float, bool, Info]:
        reached = bool(self.compute_terminated(achieved, self._target, {}))
        reward = float(self.compute_reward(achieved, self._target, {}))
        distance = math.dist(achieved, self._target)
        return reward, reached, {"is_success": reached, "goal_distance": -distance}

    def _scene(self) -> tuple[ArrayLike, Iterable[Ball]]:
        tip = self.robot.tip_at(self._target[: self.model.nq])
        return (0, 0, 0.45), [Ball(tip, GREEN, 0.06)]


class Pendulum(JointGoalEnv):
    """Swing a pendulum up. Goals are its angle from upright, within pi, and its speed."""

    robot_class = Pole
    view = View(distance=2, elevation=-10)
    goal_axes = "angle, speed"
    state_space = centred([1, 1, np.inf])
    achieved_space = subgoal_space = centred([math.pi, _MAX_SPIN])
    target_space = centred([math.radians(16), 0.6])
    goal_thresholds = subgoal_thresholds = (math.radians(9.5), 0.6)
    subgoal_indices = (3, 4)  # `achieved_goal`

    @classmethod
    def evaluations(cls, given: Mapping[str, Any]) -> list[dict[str, Any]]:
        return [{"goal": (0, 0)}]

    def _achieved(self, state: np.ndarray) -> np.ndarray:
        cos, sin, spin = state.tolist()
        return np.array([math.atan2(sin, cos), min(max(spin, -_MAX_SPIN), _MAX_SPIN)])


class UR5(JointGoalEnv):
    """Turn an arm's three joints to given angles, at any speed."""

    robot_class = UR5Arm
    view = View(distance=2.6, elevation=-35)
    goal_axes = "pan, lift, elbow"
    state_space, achieved_space = unbounded(6), unbounded(3)
    target_space = box([-math.pi, -math.pi / 4, -math.pi / 4], [math.pi, 0, math.pi / 4])
    goal_thresholds = (math.radians(10),) * 3
    subgoal_indices = tuple(range(6))
    subgoal_space = centred([math.tau] * 3 + [4] * 3)
    subgoal_thresholds = (*goal_thresholds, 2.0, 2.0, 2.0)

    def compute_terminated(
        self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: Any
    ) -> Any:
        # Whole turns do not count, and the sign does. A goal chosen in hindsight may have some too.
        achieved, desired = np.fmod(achieved_goal, math.tau), np.fmod(desired_goal, math.tau)
        return super().compute_terminated(achieved, desired, info)

    def _achieved(self, state: np.ndarray) -> np.ndarray:
        return state[:3].copy()

    def _draw_target(self) -> np.ndarray:
        while True:  # until it is away from the start, and clear of the floor
            target = super()._draw_target()
            if abs(target[0]) > math.pi / 4 and self.robot.tip_at(target)[2] > _LOWEST_WRIST:
                return target
