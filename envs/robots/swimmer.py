"""Chains of capsules in a thick fluid."""

from copy import deepcopy
from xml.etree.ElementTree import Element

import numpy as np

from hrl.envs.robots.robot import Robot, add, amend, gymnasiums

MAX_TORQUE = 50.0


def jitter(robot: Robot, random: np.random.Generator) -> None:
    """Add the noise with which the robots of Gather start."""
    robot.data.qpos += random.normal(0, 0.01, robot.model.nq)
    robot.data.qvel = random.normal(0, 0.1, robot.model.nv)


class Swimmer(Robot):
    """The shape and fluid of Gymnasium's swimmer. Its positions are x, y, heading and hinges."""

    frame_skip = 50
    links = 3

    def _describe(self) -> Element:
        swimmer = gymnasiums("swimmer")
        (tail,), (motors,) = swimmer.findall(".//body[@name='back']"), swimmer.findall("actuator")
        for hinge in range(3, self.links):
            tail.append(tail := deepcopy(tail))
            tail.set("name", f"link{hinge}")
            amend(tail, "joint", name=f"motor{hinge}_rot")
            add(motors, "motor", joint=f"motor{hinge}_rot", ctrllimited="true")
        amend(swimmer, "option", integrator="Euler", timestep=0.001)
        amend(swimmer, "default/joint", armature=0)
        amend(motors, "motor", gear=1, ctrlrange=(-MAX_TORQUE, MAX_TORQUE))
        return swimmer

    def _draw_start(self, random: np.random.Generator) -> None:
        jitter(self, random)

    def observe(self) -> list[np.ndarray]:
        return [self.data.qpos, self.data.qvel]


class Snake(Swimmer):
    """A longer swimmer, that holds each action ten times as long."""

    frame_skip = 500
    links = 5
