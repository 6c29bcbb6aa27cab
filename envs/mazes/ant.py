"""The ant in a U-shaped maze (Nachum et al. 2018, arXiv:1805.08296)."""

import math
from importlib.resources import files
from typing import TYPE_CHECKING, Any
from xml.etree import ElementTree

import mujoco
import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from hrl.envs.goal_env import NavigationEnv, Observation
from hrl.envs.mazes.layout import COST_PER_METRE, SUCCESS_RADIUS, U_MAZE, Maze
from hrl.errors import UserError

if TYPE_CHECKING:
    from hrl.envs.mazes.camera import Camera, Marker

_GOAL_COLOUR = (44, 160, 44)
TIMESTEP = 0.02
FRAME_SKIP = 5
MAX_TORQUE = 30.0
RESET_NOISE = 0.1
# Half-ranges of HIRO's goals: x, y, z, the torso's quaternion, then each leg's hip and ankle.
SUBGOAL_RANGE = np.array([10, 10, 0.5, 1, 1, 1, 1, *[0.5, 0.3] * 4])


def build_model(maze: Maze) -> mujoco.MjModel:
    """Gymnasium's ant, with a longer timestep and a fifth of the torque, among walls."""
    ant = ElementTree.fromstring(
        files("gymnasium").joinpath("envs/mujoco/assets/ant.xml").read_bytes()
    )
    (option,), (world,) = ant.findall("option"), ant.findall("worldbody")
    option.set("timestep", str(TIMESTEP))
    for motor in ant.iter("motor"):
        motor.attrib.update(gear="1", ctrlrange=f"{-MAX_TORQUE} {MAX_TORQUE}")
    half = maze.cell_size / 2
    for x, y in maze.walls:
        ElementTree.SubElement(
            world,
            "geom",
            type="box",
            pos=f"{x} {y} {half / 2}",
            size=f"{half} {half} {half / 2}",
            contype="1",
            conaffinity="1",  # the ant's default of 0 would let it walk through
            rgba="0.4 0.4 0.4 1",
        )
    return mujoco.MjModel.from_xml_string(ElementTree.tostring(ant, encoding="unicode"))


class AntMaze(NavigationEnv):
    """Observes 15 positions, 14 velocities and 0.001 x the steps since reset.

    The hints restate that in the ant's own terms: `hint_body` is its state without position, time
    and heading; `hint_heading` is where it faces; `hint_tilt` is 0 upright and 2 on its back.

    Args:
        goal: a fixed target, in place of one drawn anywhere in the maze, walls included.
        contact_forces: also observe 84 contact forces before the time, as h-baselines does.
    """

    success_radius = SUCCESS_RADIUS
    cost_per_metre = COST_PER_METRE
    maze = U_MAZE
    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012

    def __init__(
        self,
        *,
        goal: ArrayLike | None = None,
        contact_forces: bool = False,
        render_mode: str | None = None,
    ) -> None:
        if not isinstance(contact_forces, bool):
            raise UserError(f"contact_forces is {contact_forces!r}; use true or false")
        self.model = build_model(U_MAZE)
        self.data = mujoco.MjData(self.model)
        self._contact_forces = contact_forces
        self._steps = 0
        self._camera: Camera | None = None
        self.subgoal_markers: list[Marker] = []  # for `render` to show beside the goal
        state_space = spaces.Box(-np.inf, np.inf, self._observe().shape, np.float64)
        super().__init__(state_space, U_MAZE.interior, goal, render_mode)
        self.action_space = spaces.Box(-MAX_TORQUE, MAX_TORQUE, (self.model.nu,))
        self.subgoal_indices = tuple(range(self.model.nq))
        self.subgoal_space = spaces.Box(-SUBGOAL_RANGE, SUBGOAL_RANGE, dtype=np.float64)

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        from hrl.envs.mazes.camera import Camera  # which loads OpenGL

        self._camera = self._camera or Camera(self.model, self.data)
        return self._camera.picture([(self._target, _GOAL_COLOUR), *self.subgoal_markers])

    def close(self) -> None:
        if self._camera:
            self._camera.close()
        self._camera = None

    def _restart(self) -> np.ndarray:
        mujoco.mj_resetData(self.model, self.data)
        self.data.qpos += self.np_random.uniform(-RESET_NOISE, RESET_NOISE, self.model.nq)
        self.data.qvel = self.np_random.normal(0, RESET_NOISE, self.model.nv)
        mujoco.mj_forward(self.model, self.data)
        self._steps = 0
        return self._observe()

    def _advance(self, action: np.ndarray) -> np.ndarray:
        self.data.ctrl = action
        mujoco.mj_step(self.model, self.data, nstep=FRAME_SKIP)
        self._steps += 1
        return self._observe()

    def _hints(self, state: np.ndarray) -> Observation:
        rotation = np.empty(9)
        mujoco.mju_quat2Mat(rotation, state[3:7] / np.linalg.norm(state[3:7]))
        yaw = math.atan2(rotation[3], rotation[0])
        cos, sin, (vx, vy) = math.cos(yaw), math.sin(yaw), state[15:17]
        up = rotation[6:]  # in the torso's frame, as MuJoCo gives the torso's spin too
        velocity = (cos * vx + sin * vy, cos * vy - sin * vx)
        return {
            "hint_body": np.concatenate([state[2:3], up, state[7:15], velocity, state[17:29]]),
            "hint_heading": np.array([cos, sin]),
            "hint_tilt": 1 - up[2:],
        }

    def _observe(self) -> np.ndarray:
        forces = []
        if self._contact_forces:
            mujoco.mj_rnePostConstraint(self.model, self.data)  # or cfrc_ext stays zero
            forces.append(self.data.cfrc_ext.clip(-1, 1).ravel())
        return np.concatenate([self.data.qpos, self.data.qvel, *forces, [0.001 * self._steps]])
