"""The panels of a video frame: the environment's own rendering, and those that we draw."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import Any

import gymnasium
import numpy as np
from gymnasium.error import DependencyNotInstalled
from matplotlib import colormaps
from numpy.typing import ArrayLike
from PIL import Image, ImageColor, ImageDraw, ImageFont, ImageOps

from hrl.envs.adapters.wrappers import attribute
from hrl.envs.rendering import MODE, allow_for_no_display, require_opengl
from hrl.errors import UserError, printable
from hrl.rendering.moments import Arena, Extent, Moment, Plan

SIDE = 480  # pixels
INK, FAINT, WALL, AGENT, GOAL = "#222222", "#d9d9d9", "#8c8c8c", "#1f77b4", "#2ca02c"
_LEVELS = ("#ff7f0e", "#9467bd", "#d62728", "#17becf")
_FINE = 2  # shapes are drawn this much larger and then shrunk, which smooths their edges
_MARKERS = "subgoal_markers"  # an attribute of the built-in robots
_WIDEST = 2 * SIDE
COST_COLOURS, ROUTE = "YlOrBr", "#7b3294"
_MARGIN = 32
_INNER = SIDE - 2 * _MARGIN
_GAUGES = 16


def level_colour(level: int) -> str:
    """The colour of the subgoals that `level` sets."""
    return _LEVELS[level % len(_LEVELS)]


def level_name(level: int) -> str:
    """The legend's name for the subgoals that `level` sets."""
    return f"subgoal of level {level}"


def cost_colours(plan: Plan) -> np.ndarray:
    """[n, 3] bytes: pale for the cells of open ground, and darker for the costly ones."""
    return colormaps[COST_COLOURS](0.1 + 0.7 * plan.shades, bytes=True)[:, :3]


class Canvas:
    """A white square to draw on, with points in pixels from its top left corner.

    It uses Pillow, since Matplotlib would take ten times as long for a frame.
    """

    def __init__(self) -> None:
        self._image = Image.new("RGB", (_FINE * SIDE,) * 2, "white")
        self._draw = ImageDraw.Draw(self._image)

    def line(self, points: ArrayLike, colour: Any, width: float = 1.5) -> None:
        """A line through [K, 2] points."""
        self._draw.line(_fine(points), colour, round(_FINE * width))

    def box(self, corners: ArrayLike, colour: Any) -> None:
        self._draw.rectangle(_fine(np.sort(corners, 0)), colour)

    def disc(self, centre: ArrayLike, radius: float, fill: Any = None, rim: Any = None) -> None:
        corners = np.add(centre, [[-radius], [radius]])
        self._draw.ellipse(_fine(corners), fill, rim, round(_FINE * 1.5))

    def text(self, point: ArrayLike, text: str, anchor: str = "lm") -> None:
        """One line, placed by one of Pillow's anchors."""
        x, y = _fine(point)
        self._draw.text((x, y), printable(text), INK, _font(), anchor)

    def legend(self, items: Sequence[tuple[str, Any]]) -> None:
        """Names and their colours, along the bottom."""
        x = 16.0
        for name, colour in items:
            self.disc((x, SIDE - 14), 5, colour)
            self.text((x + 9, SIDE - 14), name)
            x += 26 + _font().getlength(name) / _FINE

    def finished(self) -> Image.Image:
        """The image at its final size."""
        return self._image.reduce(_FINE)


def _fine(points: ArrayLike) -> list[float]:
    return (_FINE * np.ravel(points)).tolist()


@cache
def _font() -> Any:
    return ImageFont.load_default(13 * _FINE)


class Scene:
    """Calls `env.render()`. The environment may have been built without a `render_mode`."""

    def __init__(self, env: Any) -> None:
        self._env, self._inner = env, getattr(env, "unwrapped", env)
        # Gymnasium-Robotics' mazes hand `render` on to a robot that is an environment too.
        held = getattr(self._inner, "__dict__", {}).values()
        self._held = [part.unwrapped for part in held if isinstance(part, gymnasium.Env)]
        self._size: tuple[int, int] | None = None
        self.prepare(env)

    @staticmethod
    def prepare(env: Any) -> None:
        """Where Linux has no display, tell the usual renderers so. Raises if MuJoCo's fails."""
        allow_for_no_display()
        if any(attribute(env, name) is not None for name in ("mujoco_renderer", _MARKERS)):
            require_opengl()

    def __call__(self, moment: Moment) -> Image.Image:
        if hasattr(self._inner, _MARKERS):
            self._inner.subgoal_markers = [
                (point, ImageColor.getrgb(level_colour(level)))
                for agent in moment.agents
                for level, point in enumerate(agent.waypoints)
            ]
        # Gymnasium draws into whichever OpenGL context was used last, by any environment.
        if viewer := getattr(attribute(self._env, "mujoco_renderer"), "viewer", None):
            viewer.make_context_current()
        for part in (self._inner, *self._held):
            part.render_mode = MODE
        try:
            pixels = np.asarray(self._env.render())
        except DependencyNotInstalled as error:
            raise UserError(
                f"the environment cannot render: {error}, or do without pictures (--no_render)"
            ) from error
        if pixels.ndim != 3 or pixels.shape[2] not in (3, 4) or pixels.dtype != np.uint8:
            raise UserError(
                f"render() gave {pixels.dtype} of shape {pixels.shape}; "
                "return uint8 of shape (height, width, 3)"
            )
        image = Image.fromarray(pixels).convert("RGB")
        half_width = min(max(round(SIDE * image.width / image.height / 2), 1), _WIDEST // 2)
        self._size = self._size or (2 * half_width, SIDE)  # encoders need even sides
        return ImageOps.pad(image, self._size, color="white")


class FloorPlan:
    """The plane from above: walls, paths, goals and subgoals."""

    def __init__(self, arena: Arena) -> None:
        self._arena, self._extent = arena, Extent()
        self._paths: dict[str, list[np.ndarray]] = defaultdict(list)
        self._extent.include(arena.walls.reshape(-1, 2))
        if arena.bounds:
            self._extent.include(np.array(arena.bounds))

    def __call__(self, moment: Moment) -> Image.Image:
        placed = [(a, a.position, a.goal) for a in moment.agents if a.position is not None]
        for agent, position, goal in placed:
            self._paths[agent.name].append(position)
            self._extent.include(np.vstack([position, np.asarray(goal), agent.waypoints]))
        low, high = self._extent.low, self._extent.high
        scale = _INNER / max(np.max(high - low), 1e-9)
        y_scale = scale if self._arena.y_down else -scale

        def pixels(points: object) -> np.ndarray:
            return SIDE / 2 + (np.asarray(points) - (low + high) / 2) * (scale, y_scale)

        canvas = Canvas()
        plans = [agent.plan for agent in moment.agents if agent.plan]
        for plan in plans[:1]:
            corners = pixels(plan.cells[:, None] + plan.width * np.array([[-0.5], [0.5]]))
            for cell, colour in zip(corners, cost_colours(plan).tolist(), strict=True):
                canvas.box(cell, tuple(colour))
        for wall in self._arena.walls:
            canvas.box(pixels(wall), WALL)
        for plan in plans:
            canvas.line(pixels(plan.route), ROUTE)
        for agent, position, goal in placed:
            if self._arena.radius:
                canvas.disc(pixels(goal), scale * self._arena.radius, rim=GOAL)
            canvas.disc(pixels(goal), 6, GOAL)
            canvas.line(pixels(self._paths[agent.name]), AGENT)
            for level, point in enumerate(agent.waypoints):
                canvas.line(pixels([position, point]), level_colour(level), 1)
                canvas.disc(pixels(point), 8, level_colour(level))
            canvas.disc(pixels(position), 6, AGENT, "white")
        levels = range(max((len(agent.waypoints) for agent in moment.agents), default=0))
        subgoals = [(level_name(level), level_colour(level)) for level in levels]
        canvas.legend(
            [("agent", AGENT), ("goal", GOAL), *[("plan", ROUTE)] * bool(plans), *subgoals]
        )
        canvas.text((10, 16), f"step {moment.step}")
        return canvas.finished()


class Gauges:
    """A scale for each entry of the subgoal space, with its observed value and the subgoals."""

    def __init__(self) -> None:
        self._extents: dict[str, Extent] = defaultdict(Extent)

    def __call__(self, moment: Moment) -> Image.Image:
        canvas, left, width = Canvas(), 150, SIDE - 210
        rows = [(agent, i) for agent in moment.agents for i in range(len(agent.entries))]
        for place, (agent, i) in enumerate(rows[:_GAUGES]):
            name = f"{agent.name[-12:]} entry {agent.entries[i]}".strip()
            extent, value, wanted = self._extents[name], agent.values[i], agent.subgoals[:, i]
            extent.include(np.array([value, *wanted]))
            if extent.high - extent.low < agent.reach[i]:
                extent.include((extent.low + extent.high + agent.reach[i] * np.array([-1, 1])) / 2)
            y = _MARGIN + (place + 0.5) * _INNER / min(len(rows), _GAUGES)
            canvas.text((10, y), name)
            canvas.text((SIDE - 8, y), f"{value:.3g}", "rm")
            canvas.line([(left, y), (left + width, y)], FAINT, 4)
            for level, x in enumerate(left + width * extent.share(wanted)):
                canvas.box([(x - 2, y - 10), (x + 2, y + 10)], level_colour(level))
            canvas.disc((left + width * extent.share(value), y), 5, AGENT)
        levels = range(max((len(agent.subgoals) for agent in moment.agents), default=0))
        canvas.legend([("observed", AGENT), *((level_name(n), level_colour(n)) for n in levels)])
        cut = f", the first {_GAUGES} of {len(rows)} entries" * (len(rows) > _GAUGES)
        canvas.text((10, 16), f"step {moment.step}{cut}")
        return canvas.finished()
