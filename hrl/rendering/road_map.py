"""The panel of a traffic task: the network from above, with its vehicles and lights."""

from collections.abc import Sequence
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.cm import ScalarMappable
from matplotlib.collections import Collection, LineCollection, PolyCollection
from matplotlib.colors import Normalize, to_rgba_array
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
from matplotlib.text import Text
from matplotlib.transforms import Bbox, IdentityTransform
from PIL import Image

from hrl.envs.traffic.geometry import Network, Places
from hrl.envs.traffic.road import VEHICLE_LENGTH
from hrl.errors import printable
from hrl.rendering.moments import Moment
from hrl.rendering.panels import INK, WALL
from hrl.rendering.road_colours import SIGNAL_COLOURS, palette, signal
from hrl.rendering.viewports import Viewport, arrange

_STYLE: Any = ["default", {"font.size": 13, "text.parse_math": False, "text.color": INK}]
_LANE, _JUNCTION, _FOOTWAY = "#d4d4d4", "#c2c2c2", "#eeeeee"
_MARGIN, _HEADER, _FOOTER, _MIN_WIDTH = 20, 34, 78, 600  # pixels
_VEHICLE_WIDTH, _STOP_LINE = 2.0, 1.2  # metres
# A vehicle, in its lengths ahead of the front bumper and its widths to the left.
_BODY = np.array([[0, 0], [-0.2, 0.5], [-1, 0.5], [-1, -0.5], [-0.2, -0.5]])
_BAR = np.array([[0, 0.5], [0, -0.5], [1, -0.5], [1, 0.5]])
_AROUND = np.array([[-0.7, 1], [0.7, 1], [-1, 0], [1, 0], [-0.7, -1], [0.7, -1], [0, 1], [0, -1]])
_RIGHT_TO_LEFT = "TrRsLlt"  # SUMO's directions of links


class RoadMap:
    """The network is drawn once, and each frame adds the vehicles and lights to a copy of that.

    Attributes:
        viewports: where the network is in a frame, counted from its lower left corner.
    """

    @matplotlib.style.context(_STYLE)
    def __init__(self, network: Network) -> None:
        self._network, self._palette = network, palette(bool(network.signals))
        rows, close_ups = arrange(network)
        views = rows + close_ups
        right, depth = max(v.corner[0] + v.size[0] for v in views), -min(v.corner[1] for v in views)
        size = np.array([max(right + 2 * _MARGIN, _MIN_WIDTH), depth + _HEADER + _FOOTER])
        width, height = 2 * np.ceil(size / 2)  # encoders need even sides
        origin = np.array([(width - right) // 2, height - _HEADER])
        self.viewports = [view._replace(corner=view.corner + origin) for view in views]
        rows, close_ups = self.viewports[: len(rows)], self.viewports[len(rows) :]

        # At 72 dots per inch, Matplotlib's points are pixels.
        self._figure = Figure(((width + 0.1) / 72, (height + 0.1) / 72), dpi=72)
        self._canvas = FigureCanvasAgg(self._figure)
        for view in self.viewports:
            self._draw_network(view)
        for view in rows:
            self._text(np.add(view.corner, (0, view.size[1] + 3)), view.label, fontsize=11)
        self._label_close_ups(close_ups, rows)
        self._draw_scale_bar(np.array([_MARGIN, 43]), rows[0], 80)
        if degrees := round(np.degrees(rows[0].angle)):
            turn = f"turned {abs(degrees)}° {'anti' * (degrees < 0)}clockwise"
            self._text((width - _MARGIN, height - 24), turn, ha="right")
        self._canvas.draw()
        self._without_key = self._canvas.copy_from_bbox(self._figure.bbox)

        self._speeds = ScalarMappable(Normalize(0, 1), self._palette.speed)
        self._top_speed, self._has_automated = 0.0, False
        place = (width / 2 - 130) / width, 42 / height, 260 / width, 12 / height
        self._colour_bar = self._figure.colorbar(
            self._speeds, self._figure.add_axes(place), orientation="horizontal", extend="max"
        )
        self._colour_bar.set_label("speed (m/s)", labelpad=1)
        ring: Any = {
            "mec": self._palette.automated,
            "marker": "o",
            "mfc": "none",
            "mew": 1.5,
            "ls": "",
        }
        self._key = [
            self._add(Line2D([width - 112], [46], ms=14, **ring)),
            self._text((width - 100, 41), "automated"),
        ]
        self._rings = self._add(Line2D([], [], **ring))
        self._heading = self._text((_MARGIN, height - 24), "", fontsize=15)
        self._vehicles = self._add(PolyCollection([], linewidths=0.3, edgecolors=INK, snap=False))
        bars, self._signal_of_bar = self._stop_lines()
        self._lights = self._add(PolyCollection(list(bars), linewidths=0, snap=False))

    def __call__(self, moment: Moment) -> Image.Image:
        assert moment.road
        road, figure = moment.road, self._figure
        speed, automated = road.vehicles.speed, road.vehicles.automated
        self._restore_background(speed, bool(automated.any()))
        self._draw_vehicles(road.places, speed, automated)
        if self._network.signals:
            states = road.places.light_states
            shown = [SIGNAL_COLOURS[signal(link, states)] for link in self._network.signals]
            self._lights.set_facecolor(to_rgba_array(shown)[self._signal_of_bar])
            figure.draw_artist(self._lights)
        mean = f", mean speed {speed.mean():.1f} m/s" if len(speed) else ""
        count = f"{len(speed)} vehicle{'s' * (len(speed) != 1)}"
        self._heading.set_text(f"{road.seconds:.1f} s, {count}{mean}")
        figure.draw_artist(self._heading)
        return Image.fromarray(np.asarray(self._canvas.buffer_rgba())).convert("RGB")

    def _add(self, artist: Any) -> Any:
        artist.set_transform(IdentityTransform())
        return self._figure.add_artist(artist)

    def _text(self, point: Any, text: str, **style: Any) -> Text:
        return self._add(Text(point[0], point[1], printable(text), **style))

    def _draw_network(self, view: Viewport) -> None:
        everything = sorted(self._network.lanes.values(), key=lambda lane: not lane.internal)
        centre_lines = _in_sight(view, [lane.shape[:, :2] for lane in everything])
        lanes = [everything[i] for i in centre_lines]
        marking = 0.8 * (view.scale > 1)  # a gap between lanes, in pixels
        outlines = list(_in_sight(view, self._network.junctions).values())
        layers: list[Collection] = [
            PolyCollection(outlines, facecolors=_JUNCTION, linewidths=0),
            LineCollection(
                list(centre_lines.values()),
                linewidths=[max(lane.width * view.scale - marking, 1.5) for lane in lanes],
                colors=[
                    _JUNCTION if lane.internal else _FOOTWAY if lane.footway else _LANE
                    for lane in lanes
                ],
                capstyle="butt",
            ),
        ]
        for layer in layers:
            self._add(layer).set(clip_box=_box(view), snap=False, zorder=0)

    def _label_close_ups(self, close_ups: Sequence[Viewport], rows: Sequence[Viewport]) -> None:
        """Give each a frame and a title, and a numbered outline on the whole network."""
        self._canvas.draw()
        inked = np.asarray(self._canvas.buffer_rgba())[::-1, :, 0].T < 250
        for number, view in enumerate(close_ups, 1):
            title, room = f"{number}: {view.label}", int(view.size[0] / 7.2)
            title = title if len(title) <= room else f"{title[: room - 1]}…"
            self._text(np.add(view.corner, (0, view.size[1] + 4)), title, fontsize=11)
            self._add(Rectangle(tuple(view.corner), *view.size, fill=False, ec=WALL, lw=0.8))
            self._draw_scale_bar(view.corner - (0, 9), view, view.size[0] / 3, fontsize=9)
            for row in rows:
                middle = row.corner + row.size / 2 + row.scale * (view.centre - row.centre)
                if row.holds(middle):
                    half = view.size / 2 * row.scale / view.scale
                    self._add(
                        Rectangle(tuple(middle - half), *2 * half, fc="none", ec=WALL, lw=0.6)
                    )
                    spot = _claim_clearest(inked, middle + (half + 9) * _AROUND)
                    self._text(spot, str(number), fontsize=11, ha="center", va="center")

    def _draw_scale_bar(self, start: np.ndarray, view: Viewport, room: float, **style: Any) -> None:
        metres = round_length(room / view.scale)
        x, y = start[0] + metres * view.scale * np.array([0, 0, 1, 1]), start[1] + [4, 0, 0, 4]
        self._add(Line2D(x, y, color=INK, lw=1))
        self._text((x[-1] + 5, start[1] - 2), f"{metres:g} m", **style)

    def _stop_lines(self) -> tuple[np.ndarray, np.ndarray]:
        """[B, 4, 2] bars in all viewports, and [B] their links, which share a lane's width."""
        network, shares, widths = self._network, [], []
        for link in network.signals:
            beside = sorted(
                (other for other in network.links[link.start] if other.light),
                key=lambda other: _RIGHT_TO_LEFT.find(other.direction),
            )
            widths.append(network.lanes[link.start].width / len(beside))
            shares.append(beside.index(link) - (len(beside) - 1) / 2)
        lanes = [link.start for link in network.signals]
        ends = np.array([network.lanes[lane].length for lane in lanes])
        points, headings = network.locate(lanes, ends), network.headings(lanes, ends, 1.0)
        bars, signals = [], []
        for view in self.viewports:
            inside = view.holds(pixels := view.pixels(points)).nonzero()[0]
            shapes = _BAR + np.multiply.outer(shares, (0, 1))[:, None]
            shapes[..., 0] *= max(_STOP_LINE * view.scale, 4)
            shapes[..., 1] *= np.array(widths)[:, None] * max(view.scale, 1)
            bars.append(_placed(shapes, pixels, view.turned(headings))[inside])
            signals.append(inside)
        return np.concatenate(bars), np.concatenate(signals)

    def _restore_background(self, speed: np.ndarray, has_automated: bool) -> None:
        """The network and its key. The colour bar grows if many vehicles go faster than its end."""
        fast = np.quantile(speed, 0.9) if len(speed) else 0.0
        top = max(self._top_speed, 10.0, 5 * np.ceil(fast / 5 - 0.2))
        if top == self._top_speed and has_automated <= self._has_automated:
            self._canvas.restore_region(self._background)
            return
        self._top_speed, self._has_automated = top, has_automated or self._has_automated
        self._speeds.set_clim(0, top)
        self._colour_bar.set_ticks(np.arange(0, top + 1, 5 if top < 40 else 10).tolist())
        self._canvas.restore_region(self._without_key)
        for artist in [self._colour_bar.ax, *self._key * self._has_automated]:
            self._figure.draw_artist(artist)
        self._background: Any = self._canvas.copy_from_bbox(self._figure.bbox)

    def _draw_vehicles(self, places: Places, speed: np.ndarray, automated: np.ndarray) -> None:
        """Vehicles are to scale, but never so small that their colour is lost."""
        fronts = self._network.locate(places.lanes, places.lane_position)
        headings = self._network.headings(places.lanes, places.lane_position, VEHICLE_LENGTH)
        colours = self._speeds.to_rgba(speed)
        for view in self.viewports:
            size = np.maximum(view.scale * np.array([VEHICLE_LENGTH, _VEHICLE_WIDTH]), (6, 4))
            if not (inside := view.holds(pixels := view.pixels(fronts), size[0])).any():
                continue
            pixels, ahead = pixels[inside], view.turned(headings[inside])
            self._vehicles.set_verts(_placed(_BODY * size, pixels, ahead))
            self._vehicles.set_facecolor(colours[inside])
            self._vehicles.set_clip_box(_box(view))
            self._figure.draw_artist(self._vehicles)
            middles = (pixels - size[0] / 2 * ahead)[automated[inside]]
            if len(middles):
                self._rings.set(data=middles[view.holds(middles)].T, markersize=size[0] + 6)
                self._figure.draw_artist(self._rings)


def round_length(most: float) -> float:
    """The longest scale bar of 1, 2 or 5 times a power of ten that is at most this long."""
    power = 10 ** np.floor(np.log10(most))
    return float(max(step * power for step in (1, 2, 5) if step * power <= most))


def _box(view: Viewport) -> Bbox:
    return Bbox([view.corner, view.corner + view.size])


def _in_sight(view: Viewport, shapes: Sequence[np.ndarray]) -> dict[int, np.ndarray]:
    """The pixels of the [K, 2] shapes that may reach into a viewport, by their index."""
    if not shapes:
        return {}
    pixels, starts = view.pixels(np.concatenate(shapes)), np.cumsum([0, *map(len, shapes)])
    near = np.maximum.reduceat(pixels, starts[:-1]) > view.corner - _MARGIN
    near &= np.minimum.reduceat(pixels, starts[:-1]) < view.corner + view.size + _MARGIN
    return {i: pixels[starts[i] : starts[i + 1]] for i in near.all(1).nonzero()[0].tolist()}


def _claim_clearest(inked: np.ndarray, spots: np.ndarray) -> np.ndarray:
    """Of [K, 2] spots for a number, the one with the least ink around it. Marks it as inked."""
    patches = [inked[max(x - 9, 0) : x + 9, max(y - 8, 0) : y + 8] for x, y in spots.astype(int)]
    best = int(np.argmin([patch.sum() for patch in patches]))
    patches[best][:] = True
    return spots[best]


def _placed(shapes: np.ndarray, points: np.ndarray, headings: np.ndarray) -> np.ndarray:
    """[n, K, 2] shapes, which are given as [..., K, 2] distances ahead and to the left."""
    left = headings[:, ::-1] * (-1, 1)
    return points[:, None] + shapes[..., :1] * headings[:, None] + shapes[..., 1:] * left[:, None]
