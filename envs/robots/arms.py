"""The pendulum and the robot arm of HAC (Levy et al. 2019, arXiv:1712.00948)."""

import math
from functools import cached_property
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import mujoco
import numpy as np

from hrl.envs.robots.robot import Robot

_STAGE = """
  <option timestep="0.002" integrator="Euler" cone="elliptic" impratio="5"/>
  <worldbody>
    <light directional="true" dir="0 0.5 -1"/>
    <geom name="floor" type="plane" size="3 3 1" conaffinity="1" rgba="0.85 0.85 0.85 1"/>
  </worldbody>
"""

_PENDULUM = f"""
<mujoco>
  <default><geom contype="0" rgba="0.8 0.6 0.4 1"/></default>
  {_STAGE}
  <worldbody>
    <body pos="0 0 0.6">
      <joint name="hinge" axis="0 1 0" damping="0.1"/>
      <geom type="capsule" fromto="0 0 0 0 0 0.5" size="0.02" mass="0"/>
      <geom type="sphere" pos="0 0 0.5" size="0.05" mass="1"/>
      <site name="tip" pos="0 0 0.5"/>
    </body>
  </worldbody>
  <actuator><motor joint="hinge" ctrlrange="-2 2"/></actuator>
</mujoco>
"""

# Capsules stand in for the maker's meshes, which matter only where the arm meets the floor.
_UR5 = f"""
<mujoco>
  <default>
    <joint damping="10"/>
    <geom conaffinity="0" condim="4" solref="0.01 1" solimp="0.99 0.99 0.01" rgba="0.4 0.6 0.8 1"/>
    <velocity kv="10" forcerange="-150 150"/>
  </default>
  {_STAGE}
  <worldbody>
    <body name="shoulder" pos="0 0 0.089159">
      <joint name="pan" axis="0 0 1"/>
      <inertial pos="0 0 0" mass="3.7" diaginertia="0.0102675 0.0102675 0.00666"/>
      <body name="upper_arm" pos="0 0.13585 0" euler="0 90 0">
        <joint name="lift" axis="0 1 0"/>
        <inertial pos="0 0 0.28" mass="8.393" diaginertia="0.226891 0.226891 0.0151074"/>
        <geom type="capsule" fromto="0 0 0 0 0 0.425" size="0.06"/>
        <body name="forearm" pos="0 -0.1197 0.425">
          <joint name="elbow" axis="0 1 0"/>
          <inertial pos="0 0 0.25" mass="2.275" diaginertia="0.0494433 0.0494433 0.004095"/>
          <geom type="capsule" fromto="0 0 0 0 0 0.39225" size="0.04"/>
          <site name="tip" pos="0 0 0.39225"/>
        </body>
      </body>
    </body>
  </worldbody>
  <actuator>
    <velocity joint="pan" ctrlrange="-3.15 3.15"/>
    <velocity joint="lift" ctrlrange="-5 5"/>
    <velocity joint="elbow" ctrlrange="-3.15 3.15"/>
  </actuator>
</mujoco>
"""


class Arm(Robot):
    """A robot on a fixed base, whose far end is the site `tip`."""

    def tip_at(self, angles: np.ndarray) -> np.ndarray:
        """Where the far end would be."""
        self._trial.qpos = angles
        mujoco.mj_kinematics(self.model, self._trial)
        return self._trial.site("tip").xpos.copy()

    @cached_property
    def _trial(self) -> mujoco.MjData:
        return mujoco.MjData(self.model)


class Pole(Arm):
    """A weight on a hinge, too heavy for its motor to lift without a swing. Angle 0 is upright."""

    frame_skip = 10

    def _describe(self) -> Element:
        return ElementTree.fromstring(_PENDULUM)

    def _draw_start(self, random: np.random.Generator) -> None:
        self.data.qpos = random.uniform(math.pi / 4, 7 * math.pi / 4)
        self.data.qvel = random.uniform(-0.05, 0.05)

    def observe(self) -> list[np.ndarray]:
        return [np.cos(self.data.qpos), np.sin(self.data.qpos), self.data.qvel]


class UR5Arm(Arm):
    """The shoulder and elbow of a UR5. An action is the speed that each joint's servo aims at."""

    frame_skip = 15

    def _describe(self) -> Element:
        return ElementTree.fromstring(_UR5)

    def _draw_start(self, random: np.random.Generator) -> None:
        self.data.qpos = random.uniform(-math.pi / 8, math.pi / 8), 0.00322757851, -0.127944547

    def observe(self) -> list[np.ndarray]:
        return [self.data.qpos, self.data.qvel]
