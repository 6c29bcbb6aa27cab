"""A camera that follows a robot through a maze."""

from collections.abc import Iterable

import mujoco
import numpy as np
from gymnasium.envs.mujoco.mujoco_rendering import OffScreenViewer

Marker = tuple[np.ndarray, tuple[int, ...]]  # a point in the plane, and its colour from 0 to 255
_SIDE = 480


class Camera:
    """Looks down at the robot, with x to the right and y ahead."""

    def __init__(self, model: mujoco.MjModel, data: mujoco.MjData) -> None:
        model.vis.quality.offsamples = 0  # which would triple the time without a GPU
        self._data, self._viewer = data, OffScreenViewer(model, data, _SIDE, _SIDE)
        camera, flags = self._viewer.cam, self._viewer.scn.flags
        camera.distance, camera.azimuth, camera.elevation = 14, 90, -65
        flags[mujoco.mjtRndFlag.mjRND_SHADOW] = flags[mujoco.mjtRndFlag.mjRND_REFLECTION] = 0

    def picture(self, markers: Iterable[Marker]) -> np.ndarray:
        """[H, W, 3] pixels, with a ball at each marker."""
        viewer = self._viewer
        viewer.make_context_current()
        viewer.cam.lookat[:] = (*self._data.qpos[:2], 0.5)
        for point, colour in markers:
            rgba = np.array([*colour, 200]) / 255
            viewer.add_marker(pos=np.array([*point, 0.5]), size=np.full(3, 0.4), rgba=rgba)
        return np.ascontiguousarray(viewer.render("rgb_array"))

    def close(self) -> None:
        """Free what it holds in OpenGL, which only its own context may do."""
        self._viewer.make_context_current()
        self._viewer.con.free()
        self._viewer.free()
