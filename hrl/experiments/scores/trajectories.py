"""A whole episode as one figure, and as JSON."""

import json
from collections import defaultdict
from collections.abc import Sequence
from math import isnan
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.figure import Figure
from matplotlib.patches import Circle, Rectangle

from hrl.envs.traffic.corridor import Corridor
from hrl.experiments.plots.drawing import STYLE, encode, wrapped
from hrl.experiments.scores import time_space
from hrl.rendering.moments import AgentView, Arena, Moment, Road, roads_of
from hrl.rendering.panels import (
    AGENT,
    GOAL,
    ROUTE,
    WALL,
    cost_colours,
    level_colour,
    level_name,
)

_MAX_ENTRIES = 8


@matplotlib.rc_context(STYLE)
def figure(
    moments: Sequence[Moment],
    arena: Arena | None,
    corridor: Corridor | None,
    title: str,
    file_format: str,
) -> bytes:
    """A time-space diagram of a corridor, the paths in a plane, or else the subgoals over time."""
    drawing = Figure((6.4, 5.6) if arena else (8, 4.6), layout="constrained")
    if corridor:
        time_space.draw(drawing, roads_of(moments), corridor)
    elif arena:
        _paths(drawing.add_subplot(), moments, arena)
    else:
        _subgoals(drawing, moments)
    labelled = drawing.axes[0].get_legend_handles_labels()
    if named := dict(zip(*labelled[::-1], strict=True)):
        drawing.legend(named.values(), named, loc="outside lower center", ncols=min(len(named), 4))
    drawing.suptitle(wrapped(title, 80), fontsize="medium")
    return encode(drawing, file_format, dpi=200)


def numbers(moments: Sequence[Moment], corridor: Corridor | None) -> bytes:
    """The episode as JSON, with one entry for each step."""

    def agent(step: int, view: AgentView) -> dict[str, Any]:
        own: dict[str, Any] = {"name": view.name, "position": view.position, "goal": view.goal}
        if view.entries:
            own |= {"entries": view.entries, "observed": view.values, "subgoals": view.subgoals}
        own["plan"] = view.plan._asdict() if view.plan and not step else None
        return {key: value for key, value in own.items() if value is not None}

    def traffic(road: Road, corridor: Corridor) -> dict[str, Any]:
        own = {"seconds": road.seconds, **road.vehicles._asdict()}
        distances = corridor.distances(road.places).round(5).tolist()
        own["distance"] = [None if isnan(distance) else distance for distance in distances]
        if road.layout.on_sumo:
            own |= {"lanes": road.places.lanes, "light_states": road.places.light_states}
        return own

    def entry(moment: Moment) -> dict[str, Any]:
        return {
            "step": moment.step,
            "agents": [agent(moment.step, view) for view in moment.agents],
            **(traffic(moment.road, corridor) if moment.road and corridor else {}),
        }

    def listed(array: np.ndarray) -> list[Any]:
        return (array.astype(float).round(5) if array.dtype.kind == "f" else array).tolist()

    return json.dumps(list(map(entry, moments)), default=listed).encode()


def _by_agent(moments: Sequence[Moment]) -> dict[str, list[tuple[int, AgentView]]]:
    tracks = defaultdict(list)
    for moment in moments:
        for view in moment.agents:
            tracks[view.name].append((moment.step, view))
    return tracks


def _paths(axes: Axes, moments: Sequence[Moment], arena: Arena) -> None:
    plans = [view.plan for view in moments[0].agents if view.plan]
    for plan in plans[:1]:
        square = plan.width * np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) / 2
        cells = PolyCollection(list(plan.cells[:, None] + square), color=cost_colours(plan) / 255)
        axes.add_collection(cells).set(linewidth=0, label="map (darker costs more)")
    for plan in plans:
        axes.plot(*plan.route.T, color=ROUTE, linestyle="--", label="plan", zorder=3)
    for low, high in arena.walls:
        axes.add_patch(Rectangle(low, *(high - low), color=WALL))
    for track in _by_agent(moments).values():
        views = [view for _, view in track if view.position is not None]
        if not views:
            continue
        path, goal = np.array([s.position for s in views]), np.asarray(views[-1].goal)
        # A planner's subgoal is a direction, which changes at every step.
        for level, points in enumerate(() if plans else np.stack([s.waypoints for s in views], 1)):
            new = np.r_[True, np.diff(points, axis=0).any(1)]
            spokes = np.stack([path[new], points[new]], 1).tolist()
            colour = level_colour(level)
            axes.add_collection(LineCollection(spokes, color=colour, linewidth=0.5, alpha=0.5))
            axes.plot(*points[new].T, ".", color=colour, label=level_name(level))
        axes.plot(*path.T, color=AGENT, label="path")
        axes.plot(*path[0], "o", color=AGENT, markerfacecolor="white", label="start")
        axes.plot(*goal, "*", color=GOAL, markersize=14, label="goal")
        axes.add_patch(Circle(tuple(goal), arena.radius, color=GOAL, fill=False, linestyle="--"))
    if arena.bounds:
        axes.update_datalim(arena.bounds)
    axes.autoscale_view()
    axes.set(xlabel="x", ylabel="y", aspect="equal")
    axes.yaxis.set_inverted(arena.y_down)
    axes.grid(False)


def _subgoals(drawing: Figure, moments: Sequence[Moment]) -> None:
    tracks = _by_agent(moments)
    rows = [(name, i) for name, track in tracks.items() for i in range(len(track[0][1].entries))]
    shown = rows[:_MAX_ENTRIES]
    drawing.set_figheight(1.4 + 1.2 * len(shown))
    column = drawing.subplots(len(shown), sharex=True, squeeze=False)[:, 0]
    for axes, (name, i) in zip(column, shown, strict=True):
        steps, views = zip(*tracks[name], strict=True)
        for level, wanted in enumerate(np.array([view.subgoals[:, i] for view in views]).T):
            axes.step(
                steps, wanted, where="post", color=level_colour(level), label=level_name(level)
            )
        axes.plot(steps, [view.values[i] for view in views], color=AGENT, label="observed")
        axes.set_ylabel(wrapped(f"{name} entry {views[0].entries[i]}".strip(), 12))
    cut = f" (the first {len(shown)} of {len(rows)} entries)" * (len(shown) < len(rows))
    column[-1].set_xlabel(f"step{cut}")
