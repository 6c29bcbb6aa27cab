"""The time-space diagram of a corridor, with its traffic lights and a map of where it runs."""

from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from hrl.envs.traffic.corridor import Corridor, StopLine
from hrl.experiments.plots.drawing import wrapped
from hrl.rendering.moments import Road
from hrl.rendering.panels import INK
from hrl.rendering.road_colours import SIGNAL_COLOURS, palette, signal
from hrl.rendering.road_map import round_length

_MAX_POINTS = 200_000  # beyond these, steps are skipped
_COARSE = 2.0  # seconds between samples, from which the axis states them
_THIN = 4.0  # the ratio of a network's width to its height from which its map goes on top
_NETWORK, _ROUTE = "#c4c4c4", "#e66101"


def draw(drawing: Figure, roads: Sequence[Road], corridor: Corridor) -> None:
    """Fill the figure. Its first axes are the diagram's."""
    width, height = np.ptp(corridor.network.points, axis=0)
    if width > _THIN * height:
        drawing.set_size_inches(8, 5.8)
        grid = drawing.add_gridspec(2, 1, height_ratios=(1, 6))
        axes, map_axes = drawing.add_subplot(grid[1]), drawing.add_subplot(grid[0])
        map_axes.set_title(_caption(corridor, 100), fontsize="small")
    else:
        drawing.set_size_inches(10, 5)
        grid = drawing.add_gridspec(1, 2, width_ratios=(3.6, 1))
        axes, map_axes = drawing.add_subplot(grid[0]), drawing.add_subplot(grid[1])
        axes.set_title(_caption(corridor, 90), fontsize="small")
    _map(map_axes, corridor)

    seconds = [road.seconds for road in roads]
    lines = _trajectories(axes, roads, corridor)
    drawing.colorbar(lines, label="speed (m/s)", pad=0.02, aspect=30)
    _lights(axes, roads, corridor)

    step = seconds[1] - seconds[0]
    sampled = f", sampled every {step:g} s" * (step >= _COARSE)
    axes.set(xlabel=f"time (s){sampled}", ylabel="distance along the route (m)")
    axes.set(xlim=(seconds[0], max(seconds[-1], seconds[0] + 1e-3)), ylim=(0, corridor.length))
    axes.grid(False)
    if len(corridor.sections) > 1:
        _name_sections(axes, corridor)


def segments(
    roads: Sequence[Road], corridor: Corridor
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The moves of vehicles that are on the corridor at two times in a row.

    Returns:
        [S, 2, 2] the time and distance at both ends, [S] the speed, and [S] if it is automated.
        A move across the start of a loop appears twice, once at each end of the lap.
    """
    times = np.repeat(np.arange(len(roads)), [len(road.vehicles.ids) for road in roads])
    ids, _, speed, automated = map(np.concatenate, zip(*(r.vehicles for r in roads), strict=True))
    distance = np.concatenate([corridor.distances(road.places) for road in roads])
    points = np.column_stack([np.array([road.seconds for road in roads])[times], distance])
    order = np.lexsort((times, ids))
    pairs = np.column_stack([order[:-1], order[1:]])
    pairs = pairs[(ids[pairs[:, 0]] == ids[pairs[:, 1]]) & (np.diff(times[pairs])[:, 0] == 1)]

    lines = points[pairs]
    lapped = corridor.closed & (lines[:, 1, 1] < lines[:, 0, 1] - 1)
    lines[lapped, 1, 1] += corridor.length
    lines = np.concatenate([lines, lines[lapped] - (0, corridor.length)])
    pairs = np.concatenate([pairs, pairs[lapped]])
    duration, moved = (lines[:, 1] - lines[:, 0]).T
    driven = (moved >= -1) & (moved <= 2 * speed.max(initial=0) * duration + 10)  # no teleport
    pairs = pairs[driven]
    return lines[driven], speed[pairs].mean(1), automated[pairs[:, 1]].astype(bool)


def signal_spans(roads: Sequence[Road], stop_line: StopLine) -> list[tuple[float, float, str]]:
    """The start, end and colour of each phase that the corridor's traffic meets at a light.

    A state that is read after an action has held during it, except for sumo-rl's yellow time.
    """

    def colour(road: Road) -> str:
        shown = {signal(link, road.places.light_states) for link in stop_line.links}
        return next(name for name in SIGNAL_COLOURS if name in shown)

    def pieces() -> Iterator[tuple[float, float, str]]:
        for before, after in pairwise(roads):
            old, new, start = colour(before), colour(after), before.seconds
            if old != new and (yellow_time := after.layout.yellow_time):
                yield start, start + yellow_time, "yellow" if old == "green" else old
                start += yellow_time
            yield start, after.seconds, new

    runs = [list(run) for _, run in groupby(pieces(), lambda piece: piece[2])]
    return [(run[0][0], run[-1][1], run[0][2]) for run in runs]


def _trajectories(axes: Axes, roads: Sequence[Road], corridor: Corridor) -> LineCollection:
    """Draw the vehicles' lines, and return them for the colour bar."""
    lanes = set(corridor.lanes)
    points = sum(lane in lanes for road in roads for lane in road.places.lanes)
    stride = points // _MAX_POINTS + 1
    lines, speed, automated = segments([*roads[:-1:stride], roads[-1]], corridor)

    # The mean number of lines that a horizontal and a vertical cut meet, together.
    duration = max(roads[-1].seconds - roads[0].seconds, 1e-3)
    crowd = ((lines[:, 1] - lines[:, 0]) / (duration, corridor.length)).sum()
    width = float(np.clip(180 / max(crowd, 1), 0.35, 1.1))
    colours = palette(bool(corridor.stop_lines))
    style: Any = {"capstyle": "round", "rasterized": True}
    by_speed = style | {"cmap": colours.speed, "clim": (0, max(speed.max(initial=0), 1))}
    humans = LineCollection(lines[~automated], array=speed[~automated], lw=width, **by_speed)
    axes.add_collection(humans)
    if automated.any():
        own, edge = lines[automated], colours.automated
        axes.add_collection(LineCollection(own, color=edge, lw=2.2 * width, **style))
        axes.add_collection(LineCollection(own, array=speed[automated], lw=width, **by_speed))
        axes.plot([], [], color=edge, label="automated (outlined)")
    if not len(lines):
        axes.text(0.5, 0.5, "no vehicle drove here", ha="center", transform=axes.transAxes)
    return humans


def _lights(axes: Axes, roads: Sequence[Road], corridor: Corridor) -> None:
    spans = [(at.distance, *span) for at in corridor.stop_lines for span in signal_spans(roads, at)]
    for name, colour in SIGNAL_COLOURS.items():
        if bars := [[(start, y), (end, y)] for y, start, end, shown in spans if shown == name]:
            lines = LineCollection(
                bars, color=colour, lw=3, capstyle="butt", label=f"signal {name}"
            )
            axes.add_collection(lines).set(zorder=3, clip_on=False)


def _caption(corridor: Corridor, width: int) -> str:
    if len(corridor.sections) == 1 and corridor.closed:
        return f"a ring of {corridor.length:.0f} m"
    names = [section.name for section in corridor.sections]
    if len(" ".join(names)) > 2 * width:
        names = [*names[:3], f"({len(names) - 6} more)", *names[-3:]]
    return wrapped(f"{corridor.title}, {corridor.length:.0f} m: {' '.join(names)}", width, lines=4)


def _name_sections(axes: Axes, corridor: Corridor) -> None:
    """Mark the ends of the edges on the right, and name those that have room for it."""
    side, sections = axes.secondary_yaxis("right"), corridor.sections
    roomy = [each for each in sections if each.end - each.start > corridor.length / 30]
    middles = [(each.start + each.end) / 2 for each in roomy]
    side.set_yticks(middles, [wrapped(each.name, 20, lines=1) for each in roomy], fontsize=7)
    side.set_yticks([end for each in sections for end in (each.start, each.end)], minor=True)
    side.tick_params(which="major", length=0, pad=4)
    side.tick_params(which="minor", length=3)


def _map(axes: Axes, corridor: Corridor) -> None:
    network = corridor.network
    everything = [lane.shape[:, :2] for lane in network.lanes.values()]
    own = [network.lanes[lane].shape[:, :2] for lane in corridor.lanes]
    axes.add_collection(LineCollection(everything, color=_NETWORK, lw=0.8))
    axes.add_collection(LineCollection(own, color=_ROUTE, lw=1.5, capstyle="round"))

    first, last = own[0][0], corridor.sections[-1]
    axes.plot(*first, "o", color=INK, mfc="white", ms=4, zorder=4, clip_on=False)
    ((east, north),) = network.headings(corridor.lanes[:1], np.zeros(1), 1.0)
    aside = (north, -east) if corridor.closed else (-east, -north)
    label: Any = {"textcoords": "offset points", "ha": "center", "va": "center", "fontsize": 7}
    axes.annotate("0 m", first, (13 * aside[0], 9 * aside[1]), **label)
    lane = network.edges.get(last.name, [last.name])[:1]
    position = np.array([(last.end - last.start) * (0.5 if corridor.closed else 1)])
    tip, heading = network.locate(lane, position)[0], network.headings(lane, position, 1.0)[0]
    arrow = {"arrowstyle": "-|>", "color": _ROUTE, "shrinkA": 0, "shrinkB": 0}
    axes.annotate("", tip, -3 * heading, textcoords="offset points", arrowprops=arrow)

    points = network.points
    extent = np.ptp(points, axis=0).max()
    metres, right, below = round_length(extent / 4), points[:, 0].max(), points[:, 1].min()
    below -= extent / 30
    axes.plot([right - metres, right], [below, below], color=INK, lw=1, clip_on=False)
    axes.annotate(f"{metres:g} m", (right - metres / 2, below), (0, -7), **label)
    axes.margins(0.02)
    axes.autoscale_view()
    axes.set_aspect("equal")
    axes.set_axis_off()
