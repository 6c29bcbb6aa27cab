"""The network and demand files of the built-in roads."""

import tempfile
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from hrl.envs.traffic import sumo
from hrl.envs.traffic.cache import cached
from hrl.envs.traffic.road import AUTOMATED, HUMAN, SUMO_DRIVER, TOP_SPEED, VEHICLE_LENGTH

Element = tuple[str, dict[str, Any]]  # a tag and its attributes, in SUMO's own words

_VEHICLE = {
    "carFollowModel": "IDM",
    "length": VEHICLE_LENGTH,
    "accel": SUMO_DRIVER.accel,
    "decel": SUMO_DRIVER.decel,
    "minGap": SUMO_DRIVER.min_gap,
    "maxSpeed": TOP_SPEED,
    "tau": 1,
    "speedDev": 0.1,
    "impatience": 0.5,
}


def node(name: str, x: float, y: float = 0.0, **more: Any) -> Element:
    """A junction."""
    return "node", {"id": name, "x": round(x, 3), "y": round(y, 3), **more}


def edge(name: str, start: str, end: str, length: float, **more: Any) -> Element:
    """A one-way road between two junctions, with one lane unless `numLanes` is given."""
    ends = {"from": start, "to": end}
    return "edge", {"id": name, **ends, "length": length, "speed": TOP_SPEED, **more}


def connection(start: str, end: str, **more: Any) -> Element:
    """A permitted movement. An edge that has any has no others."""
    return "connection", {"from": start, "to": end, **more}


def arc(x: float, y: float, radius: float, first: float, last: float) -> str:
    """The shape of an edge around (x, y), between two angles in turns."""
    angles = 2 * np.pi * np.linspace(first, last, 40)
    points = zip(x + radius * np.cos(angles), y + radius * np.sin(angles), strict=True)
    return " ".join(f"{east:.2f},{north:.2f}" for east, north in points)


def straight(
    sections: Sequence[tuple[float, int, float]], nodes: Mapping[int, Mapping[str, Any]] = {}
) -> list[Element]:
    """Edges e0, e1, ... of (length, lanes, limit) in a row, between junctions n0, n1, ..."""
    ends = np.cumsum([0, *(length for length, _, _ in sections)]).tolist()
    return [node(f"n{i}", x, **nodes.get(i, {})) for i, x in enumerate(ends)] + [
        edge(f"e{i}", f"n{i}", f"n{j}", length, numLanes=lanes, speed=limit)
        for (i, j), (length, lanes, limit) in zip(pairwise(range(len(ends))), sections, strict=True)
    ]


def inflow(
    name: str, route: str, per_hour: float, speed: float | str, **more: Any
) -> list[Element]:
    """A flow of evenly timed vehicles from t = 1. They are humans unless `type` is given."""
    flow = {"id": name, "type": HUMAN, "route": route, "begin": 1, "end": 10**9}
    timing = {} if "probability" in more else {"vehsPerHour": per_hour}
    return [("flow", {**flow, **timing, "departSpeed": speed, **more})] if per_hour > 0 else []


def mixed_inflow(
    route: str, per_hour: float, share: float, speed: float | str, **more: Any
) -> list[Element]:
    """Two flows, of which the automated one is `share` of the whole."""
    return [
        *inflow(f"{HUMAN}_{route}", route, per_hour * (1 - share), speed, **more),
        *inflow(f"{AUTOMATED}_{route}", route, per_hour * share, speed, type=AUTOMATED, **more),
    ]


def sumo_files(
    network: Sequence[Element],
    routes: Mapping[str, Sequence[str]],
    flows: Sequence[Element] = (),
    *,
    vehicle: Mapping[str, Any] = {},
    automated: Mapping[str, Any] = {},
    laps: int = 0,
    junction_lanes: bool = True,
) -> dict[str, Any]:
    """Generate a road's files, and return SUMO's options for them.

    `vehicle` holds attributes for both vehicle types, and `automated` for the automated one alone.
    """
    demand: list[Element] = [
        ("vType", {"id": HUMAN, **_VEHICLE, **vehicle}),
        ("vType", {"id": AUTOMATED, **_VEHICLE, **vehicle, **automated}),
        *(("route", {"id": k, "edges": " ".join(v), "repeat": laps}) for k, v in routes.items()),
        *flows,
    ]
    recipe = [network, junction_lanes]
    return {
        "net-file": cached(recipe, ".net.xml", lambda: _convert(network, junction_lanes)),
        "route-files": cached(demand, ".rou.xml", lambda: _xml("routes", demand)),
        "xml-validation": "never",
        "time-to-teleport": -1,
        "collision.action": "warn" if laps else "remove",
        "collision.check-junctions": junction_lanes,
        "collision.mingap-factor": 0,  # only touching counts
    }


@cache
def lane_metres(network: Path) -> float:
    """The length of all lanes of a generated network, those in junctions included."""
    return sum(float(lane.attrib["length"]) for lane in ElementTree.parse(network).iter("lane"))


def _xml(root: str, elements: Iterable[Element]) -> bytes:
    tree = ElementTree.Element(root)
    for tag, attributes in elements:
        ElementTree.SubElement(tree, tag, {key: str(value) for key, value in attributes.items()})
    return ElementTree.tostring(tree, "utf-8")


def _convert(network: Sequence[Element], junction_lanes: bool) -> bytes:
    options = {"no-turnarounds": True, "no-internal-links": not junction_lanes, "precision": 4}
    with tempfile.TemporaryDirectory() as folder:
        inputs = {f"{tag}-files": f"{tag}.xml" for tag in ("node", "edge", "connection")}
        for name in inputs.values():
            tag = Path(name).stem
            Path(folder, name).write_bytes(_xml(f"{tag}s", (e for e in network if e[0] == tag)))
        sumo.netconvert(Path(folder), {**inputs, **options, "output-file": "net.xml"})
        return Path(folder, "net.xml").read_bytes()
