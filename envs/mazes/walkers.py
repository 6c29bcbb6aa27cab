"""MuJoCo robots in mazes: the ant (Nachum et al. 2018, arXiv:1805.08296) and the humanoid."""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from hrl.envs import options
from hrl.envs.goal_env import Observation, box, centred, unbounded
from hrl.envs.mazes import courses
from hrl.envs.mazes.layout import CHASM, FALL, MARKS, PUSH, WALL, Maze
from hrl.envs.mazes.maze_env import SUBGOAL_THRESHOLD, MazeEnv
from hrl.envs.rendering import require_opengl
from hrl.envs.robots.camera import Camera, Marker, View
from hrl.envs.robots.locomotion import ANT_SUBGOAL_RANGE, UPRIGHT, Ant, Humanoid
from hrl.envs.robots.robot import GREEN, Robot, RobotEnv, add, add_box, set_attributes, world_of
from hrl.envs.spaces import UNBOUNDED
from hrl.envs.tasks.point2d import IMAGE_SIDE, IMAGE_SIZE, with_image_first
from hrl.errors import UserError

_OVERHEAD = View(distance=15, azimuth=0, elevation=-90, side=IMAGE_SIDE)

_BREAK_EVEN = math.sqrt(320)  # the distance at which the reward is 0

_BLOCK_COLOUR = (0.9, 0.1, 0.1, 1)
_PLATFORM_COLOUR = (0.55, 0.55, 0.55, 1)
_SLIDE = {"type": "slide", "armature": 0, "damping": 0, "margin": 0.01}
_BLOCK_WIDTH = 0.99  # of a cell; at the full width, it rubs against the walls on both sides
_HEADROOM = 0.1  # with none, its joint's limit presses a falling block down, and it jams


class WalkerMaze(RobotEnv, MazeEnv):
    """A maze with a MuJoCo robot. It observes the robot's state and 0.001 x the steps so far."""

    view = View(azimuth=270)  # so that y grows down the picture, as it does in the grid

    def render(self) -> Any:
        """An image of the maze as its grid is typed, which mirrors MuJoCo's world."""
        picture = super().render()
        return None if picture is None else picture[:, ::-1].copy()

    def _use_robot(self, robot: Robot, subgoals: spaces.Box) -> spaces.Box:
        """Finish `_build` for `robot`, whose first positions are the entries of a subgoal."""
        self.robot, self.action_space, self.subgoal_space = robot, robot.action_space, subgoals
        first, (count,) = self.position_entries[0], subgoals.shape
        self.subgoal_indices = tuple(range(first, first + count))
        # A robot cannot also match a pose on arrival, so only x and y decide.
        self.subgoal_thresholds = (SUBGOAL_THRESHOLD,) * 2 + (UNBOUNDED,) * (count - 2)
        return unbounded(len(WalkerMaze._observe(self)))

    def _restart(self) -> np.ndarray:
        start = (*self.course.draw_start(self.np_random), self.maze.ground_level)
        self.robot.restart(self.np_random, start)
        return self._observe()

    def _advance(self, action: np.ndarray) -> np.ndarray:
        self.robot.advance(action)
        return self._observe()

    def _observe(self) -> np.ndarray:
        return np.concatenate([*self.robot.observe(), self.robot.clock()])

    def _hints(self, state: np.ndarray) -> Observation:
        return self.robot.hints(state[self._position.start :])

    def _has_ended(self) -> bool:
        return self.robot.has_fallen()

    def _scene(self) -> tuple[ArrayLike, Iterable[Marker]]:
        height = self.maze.ground_level + 0.5
        markers = [(self._goal[:2], GREEN), *self.subgoal_markers]
        spheres = [Marker((*point, height), colour) for point, colour in markers]
        return (*self.data.qpos[:2], height), spheres


class AntMaze(WalkerMaze):
    """Observes 15 positions, 14 velocities and 0.001 x the steps since reset, and never a block.

    Args:
        contact_forces: also observe 84 contact forces before the time, as h-baselines does.
        hints: false leaves every `hint_` key out of the observation.
        trail: add `hint_trail`, the mean of x and y since reset. It tells by which way the ant
            came, and so where it may have pushed a block.
        shared: the options of every maze.
    """

    moves_blocks = True
    thread_safe = True  # copies share nothing, and MuJoCo releases the GIL

    def __init__(
        self,
        *,
        contact_forces: bool = False,
        hints: bool = True,
        trail: bool = False,
        **shared: Any,
    ) -> None:
        self._contact_forces = contact_forces
        self._gives_hints = options.switch("hints", hints)
        self._keeps_trail = options.switch("trail", trail)
        if trail and not hints:
            raise UserError('the trail is a hint, and hints is false; leave out "trail" or "hints"')
        self._trail, self._visits = np.zeros(2), 0
        super().__init__(**shared)

    def _build(self) -> spaces.Box:
        ant = Ant(partial(add_maze, self.maze), self._contact_forces)
        return self._use_robot(ant, centred(ANT_SUBGOAL_RANGE))

    def _restart(self) -> np.ndarray:
        self._trail, self._visits = np.zeros(2), 0
        return super()._restart()

    def _hints(self, state: np.ndarray) -> Observation:
        hints = super()._hints(state) if self._gives_hints else {}
        if self._keeps_trail:
            self._visits += 1
            self._trail = self._trail + (state[self._position][:2] - self._trail) / self._visits
            hints["hint_trail"] = self._trail.copy()
        return hints


class AntMazeSmall(AntMaze):
    """The U at half the size: 12 x 12."""

    course = courses.SMALL_U


class AntMazePi(AntMaze):
    """The pi-shaped maze, 40 x 40, whose goal lies just behind the wall beside the start."""

    course = courses.PI


class AntMazeComplex(AntMaze):
    """The maze with branches and dead ends: 56 x 56."""

    course = courses.COMPLEX


class AntMazeBottleneck(AntMaze):
    """The U, with a gap in its bend that is about as wide as the ant."""

    course = courses.BOTTLENECK


class AntMazeDoubleBottleneck(AntMaze):
    """An S, with such a gap in each of its two bends."""

    course = courses.DOUBLE_BOTTLENECK


class AntPush(AntMaze):
    """A block stands before the goal. Pushed straight on, it shuts the way for good."""

    course = courses.PUSH


class AntFall(AntMaze):
    """A chasm lies before the goal. A block that is pushed into it makes a bridge."""

    course = courses.FALL


class AntFourRooms(AntMaze):
    """Four rooms with doors, and a goal in the far corner of each of the other three."""

    course = courses.FOUR_ROOMS


class ImageAntMaze(AntMaze):
    """Also observes, before all else, an image from above in which each wall has its colour."""

    position_entries = (IMAGE_SIZE, IMAGE_SIZE + 1)
    thread_safe = False  # OpenGL

    def _build(self) -> spaces.Box:
        require_opengl()
        state_space = with_image_first(super()._build())
        floor, rows = self.model.geom("floor"), self.maze.grid
        floor.matid, floor.rgba, floor.size[:2] = -1, (0.5, 0.5, 0.5, 1), 0  # plain, and endless
        walls = np.argwhere(np.array(list(map(list, rows))) == WALL) / (len(rows), len(rows[0]))
        for number, place in enumerate(walls):
            self.model.geom(f"wall{number}").rgba = (*place, 0.4, 1)
        self._overhead_camera = Camera(self.model, self.data, _OVERHEAD)
        return state_space

    def _observe(self) -> np.ndarray:
        state = super()._observe()
        self.robot.update_kinematics()
        image = self._overhead_camera.picture((*state[:2], self.maze.ground_level))
        return np.concatenate([image.ravel() / 255, state])

    def close(self) -> None:
        self._overhead_camera.close()
        super().close()


class HumanoidMaze(WalkerMaze):
    """A fall terminates the episode, so a bonus makes it worthwhile to stay upright."""

    course = courses.CROSS

    def _build(self) -> spaces.Box:
        humanoid = Humanoid(partial(add_maze, self.maze))
        absolute, self.relative_subgoal_space = self._subgoals(humanoid)
        return self._use_robot(humanoid, absolute)

    def _subgoals(self, humanoid: Humanoid) -> tuple[spaces.Box, spaces.Box]:
        """The absolute and the relative box: x, y, z, the torso's quaternion, and the joints."""
        plane, (low, high), turn = self.maze.interior, humanoid.model.jnt_range[1:].T, np.ones(4)
        absolute = box(np.r_[plane.low, 0, -turn, low], np.r_[plane.high, UPRIGHT[1], turn, high])
        return absolute, centred(np.r_[10, 10, 1, turn, (high - low) / 2])

    def reward_at(self, distance: Any) -> Any:
        raised = self.cost_per_metre * _BREAK_EVEN if self._sparse_radius is None else 1.0
        return super().reward_at(distance) + raised


class HumanoidMazeXY(HumanoidMaze):
    """In the small U, with subgoals in the plane alone."""

    course = replace(courses.SMALL_U, success_radius=courses.U.success_radius)

    def _subgoals(self, humanoid: Humanoid) -> tuple[spaces.Box, spaces.Box]:
        return self.maze.interior, centred([3, 3])


def add_maze(maze: Maze, description: Element) -> None:
    """Add the walls, platforms and blocks to a robot's XML. Wall k is the geom `wall<k>`."""
    world, half, level = world_of(description), maze.cell_size / 2, maze.ground_level
    half_height = maze.wall_height / 2
    cell = (half, half, half_height)
    for number, (x, y) in enumerate(maze.centres(WALL)):
        add_box(world, (x, y, level + half_height), cell, name=f"wall{number}")
    for low, high in maze.neck_walls:
        add_box(world, (*(low + high) / 2, level + half_height), (*(high - low) / 2, half_height))
    if level:
        for x, y in maze.centres(MARKS.replace(CHASM, "")):
            add_box(world, (x, y, half_height), cell, rgba=_PLATFORM_COLOUR)
    if maze.has(PUSH + FALL):  # soft contacts would let a leg sink into so light a block
        set_attributes(description, "default/geom", solimp=(0.995, 0.995, 0.01))

    def block(x: float, y: float, mass: float) -> Element:
        body = add(world, "body", pos=(x, y, level + half_height))
        size = (_BLOCK_WIDTH * half, _BLOCK_WIDTH * half, half_height)
        add_box(body, (0, 0, 0), size, mass=mass, rgba=_BLOCK_COLOUR)
        return body

    for x, y in maze.centres(PUSH):
        body = block(x, y, mass=0.0002)
        add(body, "joint", axis=(1, 0, 0), limited="false", **_SLIDE)
        add(body, "joint", axis=(0, 1, 0), limited="false", **_SLIDE)
    for x, y in maze.centres(FALL):
        body = block(x, y, mass=0.001)
        add(body, "joint", axis=(0, 1, 0), range=(-maze.cell_size, maze.cell_size), **_SLIDE)
        add(body, "joint", axis=(0, 0, 1), range=(-level, _HEADROOM), **_SLIDE)
