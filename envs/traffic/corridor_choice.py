"""Which corridor a time-space diagram follows: the user's, the task's own, or the most driven."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cache, partial
from heapq import heappop, heappush
from itertools import pairwise

from hrl.envs.traffic import user_files
from hrl.envs.traffic.corridor import Corridor
from hrl.envs.traffic.geometry import Layout, Network
from hrl.errors import UserError, did_you_mean, printable

_EXAMPLES = 4  # of the ids in a message


def named(layout: Layout, ids: Sequence[str]) -> Corridor:
    """The corridor of `--along`: edges or lanes in the order of driving, or one route."""
    network = layout.network
    if not layout.on_sumo:
        raise UserError(
            "--along needs a SUMO network, and this ring is simulated in NumPy; drop --along, or "
            """add --env_kwargs '{"simulator": "sumo"}'"""
        )
    known = [*network.edges, *(lane for lanes in network.edges.values() for lane in lanes)]
    if not (unknown := [name for name in ids if name not in known]):
        ids = _one_lap(network, ids)
        kind = "edge" if any(name in network.edges for name in ids) else "lane"
        return Corridor(network, kind + "s" * (len(ids) > 1), ids)

    name, routes = unknown[0], _routes(layout)
    if name in routes and len(ids) == 1:
        if missing := [edge for edge in routes[name] if edge not in network.edges]:
            raise UserError(
                printable(f"route {name} has the unknown edge {missing[0]}; correct it")
            )
        return Corridor(network, f"route “{name}”", _one_lap(network, routes[name]))
    if name in routes:
        problem = f"{name} is a route; give --along one route alone, or else edges"
    elif name in network.lanes or name in {lane.edge for lane in network.lanes.values()}:
        problem = f"{name} lies in a junction; give --along the edges before and after it"
    elif lanes := network.edges.get(name.rpartition("_")[0]):
        problem = f"the road has no lane {name!r}; give --along {' or '.join(lanes)}"
    else:
        problem = (
            f"the road has no edge, lane or route {name!r}{did_you_mean(name, [*known, *routes])}; "
            f"give --along edges ({_some(network.edges)}), a lane"
            + f" or a route ({_some(routes)})"
            * bool(routes)
        )
    raise UserError(printable(problem))


def main_route(layout: Layout) -> Corridor | None:
    """A built-in task's main route, if it has one."""
    for name, edges in layout.routes.items():
        return Corridor(layout.network, f"route “{name}”", edges)
    return None


def most_driven(layout: Layout, sightings: Iterable[tuple[str, str]]) -> Corridor:
    """The route that most vehicles took through the edge that most vehicles drove on.

    Args:
        sightings: a vehicle and its lane, in order of time.
    """
    network = layout.network
    trips = _trips(network, sightings)
    counts = Counter(edge for trip in trips for edge in trip)
    route = [max(network.edges, key=lambda edge: (counts[edge], network.length(edge)))]
    through = [(trip, trip.index(route[0])) for trip in trips if route[0] in trip]
    for direction in (1, -1):
        step = direction
        while ways := {
            n: t[i + step] for n, (t, i) in enumerate(through) if 0 <= i + step < len(t)
        }:
            ((edge, _),) = Counter(ways.values()).most_common(1)
            if edge in route:
                break
            route.insert(len(route) if direction > 0 else 0, edge)
            through = [each for n, each in enumerate(through) if ways.get(n, edge) == edge]
            step += direction
    name = next((f" “{name}”" for name, edges in _routes(layout).items() if edges == route), "")
    return Corridor(network, f"most driven route{name}", route)


def _routes(layout: Layout) -> dict[str, list[str]]:
    """The edges of every route that has an id."""
    routes = {name: list(edges) for name, edges in layout.routes.items()}
    for file in layout.route_files:
        for element in user_files.Reader().elements(file):
            if element.tag == "route" and element.get("id") and element.get("edges"):
                routes.setdefault(element.attrib["id"], element.attrib["edges"].split())
    return routes


def _one_lap(network: Network, ids: Sequence[str]) -> Sequence[str]:
    """The first lap of a route that goes round a loop. Raises if it meets itself otherwise."""
    lap = list(dict.fromkeys(ids))
    for i, name in enumerate(ids):
        is_in_an_edge = name not in network.edges and network.lanes[name].edge in lap
        if name != lap[i % len(lap)] or is_in_an_edge:
            raise UserError(
                f"the route passes {printable(name)} twice, so a vehicle there has no single "
                "distance; give --along the edges of a part of it"
            )
    return lap


def _some(names: Iterable[str]) -> str:
    listed = list(names)
    return ", ".join(listed[:_EXAMPLES] + ["..."] * (len(listed) > _EXAMPLES))


def _trips(network: Network, sightings: Iterable[tuple[str, str]]) -> list[list[str]]:
    """Each vehicle's edges. Those that it passed between two sightings are the shortest way."""
    seen: dict[str, list[str]] = defaultdict(list)
    for vehicle, name in sightings:
        lane = network.lanes.get(name)
        if lane and not lane.internal and seen[vehicle][-1:] != [lane.edge]:
            seen[vehicle].append(lane.edge)
    way, trips = cache(partial(_shortest_way, network)), []
    for edges in seen.values():
        trips.append(edges[:1])
        for start, end in pairwise(edges):
            if between := way(start, end):
                trips[-1] += between
            else:  # as after overtaking on the opposite lane
                trips.append([end])
    return trips


def _shortest_way(network: Network, start: str, end: str) -> tuple[str, ...]:
    """The edges after `start`, up to and with `end`; none if there is no way."""
    queue: list[tuple[float, tuple[str, ...]]] = [(0.0, (start,))]
    reached = {start}
    while queue:
        metres, way = heappop(queue)
        for edge in network.successors(way[-1]):
            if edge == end:
                return (*way[1:], end)
            if edge not in reached:
                reached.add(edge)
                heappush(queue, (metres + network.length(edge), (*way, edge)))
    return ()
