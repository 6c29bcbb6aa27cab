"""A simulated robot, and what an environment around one offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import cached_property
from importlib.resources import files
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import gymnasium
import mujoco
import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from hrl.envs.goal_env import Observation
from hrl.envs.robots.camera import Ball, Camera, View

GREEN = (44, 160, 44)
GREY = (0.4, 0.4, 0.4, 1)


def gymnasiums(name: str) -> Element:
    """The description of one of Gymnasium's robots."""
    file = files("gymnasium").joinpath(f"envs/mujoco/assets/{name}.xml")
    return ElementTree.fromstring(file.read_bytes())


def amend(description: Element, path: str, **attributes: Any) -> None:
    """Set attributes of every element at `path`. A tuple is written as MuJoCo reads vectors."""
    for element in description.findall(path):
        for name, value in attributes.items():
            element.set(name, " ".join(map(str, value if isinstance(value, tuple) else [value])))


def add(parent: Element, tag: str, **attributes: Any) -> Element:
    """Give `parent` a new last child."""
    amend(child := ElementTree.SubElement(parent, tag), ".", **attributes)
    return child


def add_box(parent: Element, centre: tuple, half_sizes: tuple, **attributes: Any) -> None:
    """Add a solid box. By the ant's own defaults, it would walk through."""
    solid = {"contype": 1, "conaffinity": 1, "rgba": GREY} | attributes
    add(parent, "geom", type="box", pos=centre, size=half_sizes, **solid)


def world_of(description: Element) -> Element:
    """The element that holds the bodies."""
    (world,) = description.findall("worldbody")
    return world


class Robot(ABC):
    """A model and its state. The robot's own joints and bodies come first in MuJoCo's arrays.

    Args:
        furnish: adds the surroundings to the robot's description.
    """

    frame_skip: int

    def __init__(self, furnish: Callable[[Element], None] | None = None) -> None:
        description = self._describe()
        if furnish:
            furnish(description)
        text = ElementTree.tostring(description, encoding="unicode")
        self.model = mujoco.MjModel.from_xml_string(text)
        self.data = mujoco.MjData(self.model)
        self.steps = 0
        self.action_space = spaces.Box(*self.model.actuator_ctrlrange.T.astype(np.float32))

    @abstractmethod
    def _describe(self) -> Element:
        """The robot alone, in MuJoCo's XML."""

    @abstractmethod
    def _draw_start(self, random: np.random.Generator) -> None:
        """Change `data` from the model's own pose at rest."""

    @abstractmethod
    def observe(self) -> list[np.ndarray]:
        """What it senses of itself, as parts that may be views of `data`."""

    def hints(self, state: np.ndarray) -> Observation:
        """What else can be said of a state that begins as `observe` does."""
        return {}

    def has_fallen(self) -> bool:
        """Whether it is down, in a task that this ends."""
        return False

    def restart(self, random: np.random.Generator, shift: tuple[float, ...] = ()) -> None:
        """Put everything back, with `shift` added to the robot's first positions."""
        mujoco.mj_resetData(self.model, self.data)
        self._draw_start(random)
        self.data.qpos[: len(shift)] += shift
        mujoco.mj_forward(self.model, self.data)
        self.steps = 0

    def advance(self, action: np.ndarray) -> None:
        """Hold `action` for one step of the task."""
        self.data.ctrl = action
        mujoco.mj_step(self.model, self.data, nstep=self.frame_skip)
        self.steps += 1

    def clock(self) -> list[float]:
        """The time, as tasks observe it."""
        return [0.001 * self.steps]

    def contact_forces(self, bodies: int) -> np.ndarray:
        """Six entries for each of the first bodies, of which the world is one."""
        mujoco.mj_rnePostConstraint(self.model, self.data)  # or cfrc_ext stays zero
        return self.data.cfrc_ext[:bodies].ravel()

    def update_places(self) -> None:
        """Bring the places of the bodies up to date: a step leaves those from before it."""
        mujoco.mj_kinematics(self.model, self.data)
        mujoco.mj_comPos(self.model, self.data)


class RobotEnv(gymnasium.Env):
    """An environment that has a `robot`, and can film it."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012
    robot: Robot
    view = View()
    # Points in the plane and their colours, for `render` to show.
    subgoal_markers: Iterable[tuple[np.ndarray, tuple[int, ...]]] = ()

    @property
    def model(self) -> mujoco.MjModel:
        """MuJoCo's model."""
        return self.robot.model

    @property
    def data(self) -> mujoco.MjData:
        """MuJoCo's state."""
        return self.robot.data

    @cached_property
    def _camera(self) -> Camera:
        return Camera(self.model, self.data, self.view)

    def _scene(self) -> tuple[ArrayLike, Iterable[Ball]]:
        """Where the camera looks, and the markers that it shows."""
        raise NotImplementedError

    def render(self) -> Any:
        return None if self.render_mode is None else self._camera.picture(*self._scene())

    def close(self) -> None:
        self._camera.close()
