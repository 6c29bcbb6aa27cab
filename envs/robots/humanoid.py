"""Gymnasium's humanoid, as it is."""

from xml.etree.ElementTree import Element

import numpy as np

from hrl.envs.robots.robot import Robot, gymnasiums

RESET_NOISE = 0.01
UPRIGHT = (0.4, 2.0)  # heights of the torso


class Humanoid(Robot):
    """Observes what Gymnasium's does, and also its x and y, the world body and the free joint."""

    frame_skip = 5

    def _describe(self) -> Element:
        return gymnasiums("humanoid")

    def _draw_start(self, random: np.random.Generator) -> None:
        self.data.qpos += random.uniform(-RESET_NOISE, RESET_NOISE, self.model.nq)
        self.data.qvel = random.uniform(-RESET_NOISE, RESET_NOISE, self.model.nv)

    def observe(self) -> list[np.ndarray]:
        data, forces = self.data, self.contact_forces(self.model.nbody)
        inertia, speeds = data.cinert.ravel(), data.cvel.ravel()
        return [data.qpos, data.qvel, inertia, speeds, data.qfrc_actuator, forces]

    def has_fallen(self) -> bool:
        return not UPRIGHT[0] <= self.data.qpos[2] <= UPRIGHT[1]
