"""A way through a network, along which a time-space diagram measures distance."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np

from hrl.envs.traffic.geometry import Link, Network, Places
from hrl.errors import UserError, printable


class Section(NamedTuple):
    """An edge or a lane of a corridor, and the distances at which it starts and ends."""

    name: str
    start: float
    end: float


class StopLine(NamedTuple):
    """A traffic light on a corridor."""

    distance: float
    links: Sequence[Link]  # those that follow the corridor


class Corridor:
    """Edges or single lanes in a row, with the junction lanes between them.

    It is `closed` if its last section leads to its first, and then includes that junction too.

    Args:
        title: says in a figure what it is.
        names: the ids of the edges or lanes. Raises unless each leads to the next.
    """

    def __init__(self, network: Network, title: str, names: Sequence[str]) -> None:
        self.network, self.title, self.length = network, title, 0.0
        self.sections: list[Section] = []
        self.stop_lines: list[StopLine] = []
        self._spans: dict[str, tuple[float, float]] = {}  # each lane's start, and its stretch
        for i, name in enumerate(names):
            is_last, following = i == len(names) - 1, names[(i + 1) % len(names)]
            lanes = self._lanes_of(name)
            start = self.length
            self._append([[lane] for lane in lanes])
            self.sections.append(Section(name, start, self.length))

            leaving = [link for lane in lanes for link in network.links[lane]]
            onward = [link for link in leaving if link.end in self._lanes_of(following)]
            if not onward and not is_last:
                raise self._not_connected(name, following, leaving)
            self.closed = bool(onward)
            followed = onward or [link for link in leaving if link.direction == "s"] or leaving
            if signals := [link for link in followed if link.light]:
                self.stop_lines.append(StopLine(self.length, signals))
            self._append([link.via for link in onward if link.via])

    @property
    def lanes(self) -> list[str]:
        """All its lanes, with those in junctions."""
        return list(self._spans)

    def distances(self, places: Places) -> np.ndarray:
        """[n] how far along it each vehicle is; NaN for those that are elsewhere."""
        spans = [self._spans.get(lane, (np.nan, np.nan)) for lane in places.lanes]
        start, stretch = np.reshape(spans, (-1, 2)).T
        return start + stretch * places.lane_position

    def _lanes_of(self, name: str) -> list[str]:
        return self.network.edges.get(name, [name])

    def _append(self, parallel: Sequence[Sequence[str]]) -> None:
        """Add chains of lanes that run side by side, each stretched to their mean length."""
        lanes = self.network.lanes
        totals = [sum(lanes[lane].length for lane in chain) for chain in parallel]
        mean = fmean(totals or [0])
        for chain, total in zip(parallel, totals, strict=True):
            start, stretch = self.length, mean / total if total else 1.0
            for lane in chain:
                self._spans[lane] = start, stretch
                start += stretch * lanes[lane].length
        self.length += mean

    def _not_connected(self, name: str, following: str, leaving: Sequence[Link]) -> UserError:
        network = self.network
        ends = [link.end for link in leaving]
        if following in network.edges:
            ends = [network.lanes[lane].edge for lane in ends]
        fix = f"go on with {' or '.join(dict.fromkeys(ends))}" if ends else "end it there"
        return UserError(
            printable(f"the route is not connected: {name} does not lead to {following}; {fix}")
        )
