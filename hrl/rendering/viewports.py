"""Where a road network goes in a frame: whole, cut into rows, and in close-ups of its lights."""

from collections import defaultdict
from math import ceil, sqrt
from typing import NamedTuple

import numpy as np

from hrl.envs.traffic.geometry import Network

_WIDTH, _HEIGHT = 920, 720  # the most pixels for the whole network
_MAX_SCALE = 5.0  # pixels per metre
_LEGIBLE = 2.0  # the scale from which single vehicles and lanes can be told apart
_THIN = 8.0  # the ratio of length to width from which a road may be cut into rows
_BORDER = 6.0  # metres around the lanes' centre lines
_GAP, _LABEL = 14, 20  # pixels between viewports, and for the label above one
_MAX_CLOSE_UPS, _MAX_CLOSE_UP = 25, 420
_APPROACH = 30.0  # metres before the stop lines in a close-up


class Viewport(NamedTuple):
    """A rectangle of the frame that shows a rectangle of the network. Its y grows upwards."""

    corner: np.ndarray  # [2] its lower left, in pixels
    size: np.ndarray  # [2] in pixels
    centre: np.ndarray  # [2] the point that it shows in its middle, after the turn
    scale: float  # pixels per metre
    angle: float = 0.0  # by which the network is turned clockwise, in radians
    label: str = ""

    def turned(self, vectors: np.ndarray) -> np.ndarray:
        """[..., 2] directions in the network, as directions in the frame."""
        return _turned(vectors, self.angle)

    def pixels(self, points: np.ndarray) -> np.ndarray:
        """Where [..., 2] points of the network are in the frame."""
        return self.corner + self.size / 2 + self.scale * (self.turned(points) - self.centre)

    def holds(self, pixels: np.ndarray, margin: float = 0.0) -> np.ndarray:
        """Which of [n, 2] pixels are inside, or within the margin around it."""
        return (abs(pixels - self.corner - self.size / 2) <= self.size / 2 + margin).all(-1)


def arrange(network: Network) -> tuple[list[Viewport], list[Viewport]]:
    """The viewports of the whole network and of its close-ups. They hang below the origin."""
    rows = _rows(network.points)
    if rows[0].scale >= _LEGIBLE:
        return rows, []
    return rows, _close_ups(network, rows[0].size[0] + 2 * _GAP, rows[0])


def _turned(vectors: np.ndarray, angle: float) -> np.ndarray:
    cos, sin = np.cos(angle), np.sin(angle)
    return vectors @ np.array([[cos, -sin], [sin, cos]])


def _angle(points: np.ndarray) -> float:
    """The direction of a thin road that does not run from left to right, and otherwise 0."""
    x, y = np.linalg.eigh(np.cov(points.T))[1][:, -1]
    angle = (np.arctan2(y, x) + np.pi / 2) % np.pi - np.pi / 2
    length, width = np.ptp(_turned(points, angle), axis=0) + 2 * _BORDER
    return angle if length > _THIN * width and np.ptp(points[:, 1]) > 2 * width else 0.0


def _rows(points: np.ndarray) -> list[Viewport]:
    """The fewest rows in which the road is legible, or else those in which it is largest."""
    points = _turned(points, angle := _angle(points))
    low, high = points.min(0) - _BORDER, points.max(0) + _BORDER
    length, width = high - low

    def scale_in(rows: int) -> float:
        height = _HEIGHT / rows - (_LABEL + _GAP) * (rows > 1)
        return min(_WIDTH * rows / length, height / width, _MAX_SCALE)

    counts = range(1, 16 if length > _THIN * width else 2)
    count = max(counts, key=lambda rows: min(scale_in(rows), _LEGIBLE))
    scale, part, viewports = scale_in(count), length / count, []
    size = scale * np.array([part, width])
    for row in range(count):
        ends = np.clip(part * np.array([row, row + 1]) - _BORDER, 0, length - 2 * _BORDER)
        label = "x = {:.0f} to {:.0f} m".format(*ends) * (count > 1)
        corner = np.array([0, _GAP - (row + 1) * (size[1] + _GAP + _LABEL)])
        centre = low + np.array([(row + 0.5) * part, width / 2])
        viewports.append(Viewport(corner, size, centre, scale, angle, label))
    return viewports


def _close_ups(network: Network, left: float, whole: Viewport) -> list[Viewport]:
    """A square for each traffic light, or for those with the most links."""
    stops = defaultdict(list)
    for link in network.signals:
        stops[link.light].append(whole.turned(network.lanes[link.start].shape[-1, :2]))
    lights = sorted(sorted(stops, key=lambda light: -len(stops[light]))[:_MAX_CLOSE_UPS])
    if not lights:
        return []
    columns = ceil(sqrt(len(lights)))
    pitch = (_HEIGHT + _LABEL + _GAP) / columns
    side = min(pitch - _LABEL - _GAP, _MAX_CLOSE_UP)
    viewports = []
    for i, light in enumerate(lights):
        row, column = divmod(i, columns)
        corner = np.array([left + column * (side + _GAP), -row * pitch - _LABEL - side])
        centre = (np.min(stops[light], 0) + np.max(stops[light], 0)) / 2
        scale = side / (np.ptp(stops[light], axis=0).max() + 2 * _APPROACH)
        viewports.append(Viewport(corner, np.full(2, side), centre, scale, whole.angle, light))
    return viewports if max(view.scale for view in viewports) > 1.5 * whole.scale else []
