"""The ant of HIRO (Nachum et al. 2018, arXiv:1805.08296)."""

import math
from collections.abc import Callable
from xml.etree.ElementTree import Element

import mujoco
import numpy as np

from hrl.envs import options
from hrl.envs.goal_env import Observation
from hrl.envs.robots.robot import Robot, amend, gymnasiums

TIMESTEP = 0.02
MAX_TORQUE = 30.0
RESET_NOISE = 0.1
POSITIONS, VELOCITIES, BODIES = 15, 14, 14
# Half-ranges of HIRO's goals: x, y, z, the torso's quaternion, then each leg's hip and ankle.
SUBGOAL_RANGE = (10, 10, 0.5, 1, 1, 1, 1, *[0.5, 0.3] * 4)


class Ant(Robot):
    """Gymnasium's ant, with a longer timestep and a fifth of the torque.

    It observes 15 positions and 14 velocities. The hints restate that in the ant's own terms:
    `hint_body` is its state without position and heading; `hint_heading` is where it faces;
    `hint_tilt` is 0 upright and 2 on its back.

    Args:
        contact_forces: then observe 84 contact forces, as h-baselines does.
    """

    frame_skip = 5

    def __init__(self, furnish: Callable[[Element], None], contact_forces: bool) -> None:
        self._feels_contact = options.switch("contact_forces", contact_forces)
        super().__init__(furnish)

    def _describe(self) -> Element:
        ant = gymnasiums("ant")
        amend(ant, "option", timestep=TIMESTEP)
        amend(ant, "actuator/motor", gear=1, ctrlrange=(-MAX_TORQUE, MAX_TORQUE))
        return ant

    def _draw_start(self, random: np.random.Generator) -> None:
        self.data.qpos[:POSITIONS] += random.uniform(-RESET_NOISE, RESET_NOISE, POSITIONS)
        self.data.qvel[:VELOCITIES] = random.normal(0, RESET_NOISE, VELOCITIES)

    def observe(self) -> list[np.ndarray]:
        parts = [self.data.qpos[:POSITIONS], self.data.qvel[:VELOCITIES]]
        return [*parts, self.contact_forces(BODIES).clip(-1, 1)] if self._feels_contact else parts

    def hints(self, state: np.ndarray) -> Observation:
        # At these sizes, Python's own numbers are quicker than NumPy's.
        turn, matrix, own = state[3:7], np.empty(9), state[: POSITIONS + VELOCITIES].tolist()
        mujoco.mju_quat2Mat(matrix, turn / math.sqrt(turn.dot(turn)))
        rotation = matrix.tolist()
        yaw = math.atan2(rotation[3], rotation[0])
        cos, sin, (vx, vy) = math.cos(yaw), math.sin(yaw), own[15:17]
        up = rotation[6:]  # in the torso's frame, as MuJoCo gives the torso's spin too
        velocity = (cos * vx + sin * vy, cos * vy - sin * vx)
        return {
            "hint_body": np.array([own[2], *up, *own[7:15], *velocity, *own[17:]]),
            "hint_heading": np.array([cos, sin]),
            "hint_tilt": np.array([1 - up[2]]),
        }
