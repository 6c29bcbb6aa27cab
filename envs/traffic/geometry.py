"""The shape of a road network, in the metres and coordinates of its SUMO file."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple
from xml.sax import SAXException

import numpy as np

from hrl.envs.traffic import sumo
from hrl.errors import UserError, printable

_LANE_WIDTH = 3.2  # SUMO's default


class Lane(NamedTuple):
    """One lane of an edge, or across a junction."""

    edge: str
    shape: np.ndarray  # [K, 3] its centre line
    length: float  # as SUMO measures positions, which need not be the length of the shape
    width: float = _LANE_WIDTH
    internal: bool = False  # it lies in a junction
    footway: bool = False  # only pedestrians may use it


class Link(NamedTuple):
    """A movement across a junction, from the end of one lane to the start of another."""

    start: str
    end: str
    via: tuple[str, ...] = ()  # the junction's lanes, in order
    direction: str = "s"  # SUMO's letter: s is straight, l left, r right and t a U-turn
    light: str = ""  # the traffic light that controls it, if any
    signal: int = -1  # its place in that light's state


class Network:
    """Lanes, junctions and links.

    Attributes:
        edges: the lanes of each edge outside the junctions, from the right.
        junctions: the [K, 2] outline of each.
        links: those that leave each lane of `edges`.
        signals: the links that a traffic light controls.
        points: [P, 2] those of all lanes' shapes.
    """

    def __init__(
        self, lanes: Mapping[str, Lane], links: Sequence[Link], junctions: Sequence[np.ndarray] = ()
    ) -> None:
        self.lanes, self.junctions = lanes, junctions
        self.edges: dict[str, list[str]] = {}
        for name, lane in lanes.items():
            if not lane.internal:
                self.edges.setdefault(lane.edge, []).append(name)
        self.links: dict[str, list[Link]] = defaultdict(list)
        for link in links:
            self.links[link.start].append(link)
        self.signals = [link for link in links if link.light]

        # All lanes lie end to end on one axis, so that one interpolation places every vehicle.
        self._rows = {name: row for row, name in enumerate(lanes)}
        self._lengths = np.array([lane.length for lane in lanes.values()])
        self._starts = np.cumsum(self._lengths + 1) - self._lengths
        knots = map(_positions_of_points, lanes.values())
        self._knots = np.concatenate([*map(np.add, self._starts, knots)])
        self.points = np.concatenate([lane.shape[:, :2] for lane in lanes.values()])

    def locate(self, lanes: Sequence[str], positions: np.ndarray) -> np.ndarray:
        """[n, 2] the points at these positions on these lanes; NaN for an unknown lane."""
        rows = np.array([self._rows.get(lane, -1) for lane in lanes], int)
        along = self._starts[rows] + np.clip(positions, 0, self._lengths[rows])
        points = np.column_stack([np.interp(along, self._knots, axis) for axis in self.points.T])
        points[rows < 0] = np.nan
        return points

    def headings(self, lanes: Sequence[str], positions: np.ndarray, behind: float) -> np.ndarray:
        """[n, 2] unit vectors along the lanes, over the `behind` metres up to these positions."""
        front = np.maximum(positions, behind)
        chords = self.locate(lanes, front) - self.locate(lanes, front - behind)
        angles = np.arctan2(chords[:, 1], chords[:, 0])
        return np.column_stack([np.cos(angles), np.sin(angles)])

    def successors(self, edge: str) -> list[str]:
        """The edges that a vehicle can take after this one."""
        links = (link for lane in self.edges[edge] for link in self.links[lane])
        return list(dict.fromkeys(self.lanes[link.end].edge for link in links))

    def length(self, edge: str) -> float:
        return self.lanes[self.edges[edge][0]].length


class Layout(NamedTuple):
    """What stays the same on a road throughout an episode."""

    network: Network
    routes: Mapping[str, Sequence[str]]  # a built-in task's own, with the main one first
    route_files: Sequence[Path] = ()  # those that may define more
    yellow_time: float = 0.0  # the start of an action in which sumo-rl changes a light's phase
    on_sumo: bool = True


class Places(NamedTuple):
    """Where in the network the vehicles are at one time, and what the lights show."""

    lanes: Sequence[str]
    lane_position: np.ndarray  # of the front bumper
    light_states: Mapping[str, str]


def paths(option: object) -> list[Path]:
    """The files that one of SUMO's options lists."""
    return [Path(name) for name in str(option or "").split(",") if name]


def read_network(files: Sequence[Path]) -> Network:
    """The network in these files, which may be gzipped. The latest few are kept in memory."""
    return _read(tuple((file, file.stat().st_mtime_ns) for file in files))


@lru_cache(4)
def circle(length: float) -> Layout:
    """A ring of one lane, `ring_0`, for the rings that are simulated without a network."""
    angles = np.linspace(0, 2 * np.pi, 181)
    shape = length / (2 * np.pi) * np.column_stack([np.cos(angles), np.sin(angles), 0 * angles])
    network = Network({"ring_0": Lane("ring", shape, length)}, [Link("ring_0", "ring_0")])
    return Layout(network, {"ring": ["ring"]}, on_sumo=False)


@lru_cache(4)
def _read(versions: tuple[tuple[Path, int], ...]) -> Network:
    sumolib = sumo.load("sumolib.net")
    net = sumolib.Net()
    for file, _ in versions:
        try:
            sumolib.readNet(
                str(file), net=net, withInternal=True, withMacroConnectors=True, withFoes=False
            )
        except (LookupError, ValueError, SyntaxError, SAXException) as error:
            raise UserError(
                f"sumolib cannot read {printable(file)} for a picture ({error!r}); "
                "rewrite it with netconvert -s OLD -o NEW"
            ) from error
    lanes = {
        lane.getID(): Lane(
            edge.getID(),
            np.array(lane.getShape3D()),
            lane.getLength(),
            lane.getWidth(),
            internal=edge.getFunction() == "internal",
            footway=set(lane.getPermissions()) == {"pedestrian"},
        )
        for edge in net.getEdges()
        for lane in edge.getLanes()
    }
    outlines = (node.getShape() or () for node in net.getNodes())
    return Network(lanes, [*_links(net)], [np.array(each) for each in outlines if len(each) > 2])


def _links(net: Any) -> Iterator[Link]:
    edges = (edge for edge in net.getEdges() if edge.getFunction() != "internal")
    for link in (c for edge in edges for lane in edge.getLanes() for c in lane.getOutgoing()):
        via, part = [], link
        while name := part.getViaLaneID():  # a turn that waits inside the junction has two lanes
            via.append(name)
            part = net.getLane(name).getOutgoing()[0]
        ends = link.getFromLane().getID(), link.getToLane().getID()
        yield Link(*ends, tuple(via), link.getDirection(), link.getTLSID(), link.getTLLinkIndex())


def _positions_of_points(lane: Lane) -> np.ndarray:
    """[K] the position on the lane of each point of its shape."""
    drawn = np.r_[0, np.linalg.norm(np.diff(lane.shape, axis=0), axis=1).cumsum()]
    return lane.length * (drawn / drawn[-1] if drawn[-1] else np.linspace(0, 1, len(drawn)))
