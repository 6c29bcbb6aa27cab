"""The cheapest ways across the map, as it stood when it was last surveyed."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree
from torch import Tensor

from hrl.config.hierarchy import MOST_PLANNED_ENTRIES
from hrl.errors import UserError
from hrl.hierarchy.method import Method
from hrl.hierarchy.planner.arrays import Arrays
from hrl.hierarchy.planner.map import MAX_DANGER, Map
from hrl.replay.arrays import to_numpy

SURVEY_INTERVAL = 25  # steps
SURROUNDINGS = 2.3  # in cells: the radius within which a cell's openness is judged
WALL_COST = 8.0  # what a cell with nothing known around it costs, beyond the 1 of open ground
TIGHT = 0.6  # in cells: the least radius of a waypoint
UNMISSABLE = 0.7  # in steps: an agent could hop to and fro over a waypoint with a smaller one
MOST_CACHED = 256  # searches


def require_position_goals(method: Method, setting: str) -> None:
    """Refuse `setting` unless the subgoals are positions that can be mapped."""
    goals, task_goals = method.goals, method.task_goals
    if task_goals is None or not torch.equal(goals.indices, task_goals.indices):
        raise UserError(
            f"{setting} needs an observation with achieved_goal and desired_goal, and subgoals "
            "for achieved_goal; add them and --position_goals, or leave it out"
        )
    if goals.size > MOST_PLANNED_ENTRIES:
        raise UserError(
            f"{setting} maps positions of up to {MOST_PLANNED_ENTRIES} entries, and "
            f"achieved_goal has {goals.size}; leave it out"
        )


def openness(around: csr_array, hazards: np.ndarray) -> np.ndarray:
    """[n] the share of each cell's surroundings that is known and free of hazards.

    It is relative to the most open cell, since a position may not fill all its dimensions.
    """
    free = around @ (1 / (1 + hazards))
    return free / free.max()


def cell_costs(open_share: np.ndarray, hazards: np.ndarray, tolls: np.ndarray) -> np.ndarray:
    """[n] the cost of a unit of length in each cell."""
    return (1 + WALL_COST * (1 - open_share)) * 2**hazards * (1 + tolls)


def rarity_costs(visits: np.ndarray) -> np.ndarray:
    """[n] factors from 1 to 10 on the costs of cells with fewer visits than the upper quartile."""
    return np.sqrt(np.quantile(visits, 0.75) / visits).clip(1, 10)


class _Table(NamedTuple):
    """All the ways between n nodes."""

    hops: Tensor  # [n, n] a row of `Routes.hops` for each end
    places: Tensor
    radii: Tensor

    def ahead(self, start: Tensor, end: Tensor, hops: int) -> tuple[Tensor, Tensor, Tensor]:
        # With the axes first, the sum runs over whole rows, which is three times as fast.
        places = self.places.T.contiguous()
        offsets = torch.stack([start.T, end.T], 1)[..., None] - places[:, None, None]
        first, last = offsets.square().sum(0).argmin(-1)
        route, row = [first], last * len(self.places)
        for _ in range(hops):
            route.append(self.hops.flatten()[row + route[-1]].long())
        nodes = torch.stack(route, 1)
        return self.places[nodes], self.radii[nodes], nodes == last[:, None]


class Routes(Arrays):
    """A graph with a node for each cell. It stays as it is while the map grows, until `survey`.

    Searches run when they are first needed, from one destination each. So a decision costs one
    search at most, which is about linear in the size of the map.

    Attributes:
        places: [M, G] where each node stands.
        costs: [M] of a unit of length there.
        radii: [M] a waypoint counts as passed within this distance, which is small near walls.
    """

    _derived = ("grid", "around", "tree", "_by_length", "_by_cost")

    def __init__(self, known: Map) -> None:
        super().__init__()
        limit, dimensions = known.keys.shape
        self.counts = np.zeros(2, np.int64)  # of nodes and of links
        self.places = np.zeros((limit, dimensions), np.float32)
        self.keys, self.links = np.zeros_like(known.keys), np.zeros_like(known.links)
        self._divided = known.walls.divided if known.walls else np.zeros(known.keys.shape, bool)
        self.costs, self.radii = np.zeros(limit), np.zeros(limit, np.float32)
        self.restored()

    def __len__(self) -> int:
        return int(self.counts[0])

    def restored(self) -> None:
        self._hops: dict[int, np.ndarray] = {}
        self._table: _Table | None = None
        for name in self._derived:
            vars(self).pop(name, None)

    def survey(
        self, known: Map, tolls: np.ndarray, speed: float = 0.0, is_wary: bool = False
    ) -> None:
        """Take over the map as it is now, with the [n] tolls of its cells.

        Args:
            is_wary: keep to the cells that were visited most, and cut no corners.
        """
        count, hazards = len(known), known.dangers
        self.counts[:], self.keys[:], self.links[:] = known.counts, known.keys, known.links
        self.places[:count] = known.places
        self.restored()
        if known.walls and not known.is_forgiving:
            known.walls.survey(known.keys[:count], self.around, max(float(known.cell) / speed, 1))
        walled = MAX_DANGER * self._divided[:count].any(1)
        open_share = openness(self.around, hazards + np.log2(1 + tolls) + walled)
        self.costs[:count] = cell_costs(open_share, hazards, tolls)
        radii = TIGHT + 2.6 * open_share**6
        if is_wary:
            self.costs[:count] *= rarity_costs(known.visits[:count])
            radii = radii.clip(max=2 * TIGHT)
        self.radii[:count] = np.maximum(known.cell * radii, UNMISSABLE * speed)

    @cached_property
    def grid(self) -> KDTree:
        """Finds nodes by their cells' keys."""
        return KDTree(self.keys[: len(self)])

    @cached_property
    def around(self) -> csr_array:
        """[n, n] 1 for each pair of nodes within `SURROUNDINGS`, and on the diagonal."""
        first, second = self.grid.query_pairs(SURROUNDINGS, output_type="ndarray").T
        own = np.arange(len(self))
        pairs = np.r_[first, second, own], np.r_[second, first, own]
        return csr_array((np.ones(len(pairs[0])), pairs), (len(self), len(self)))

    @cached_property
    def tree(self) -> KDTree:
        """Finds nodes by their places."""
        return KDTree(self.places[: len(self)])

    def _graph(self, costs: np.ndarray, walled: float = 1.0) -> csr_array:
        """[n, n] each link's length times the mean of the `costs` at its ends, both ways.

        A link across a thin wall is multiplied by `walled`.
        """
        first, second = self.links[: self.counts[1]].T
        length = np.linalg.norm(self.places[first] - self.places[second], axis=1)
        divided = self._divided[first] | self._divided[second]
        length[(divided & (self.keys[first] != self.keys[second])).any(1)] *= walled
        weights = np.tile(length * (costs[first] + costs[second]) / 2, 2)
        return csr_array((weights, (np.r_[first, second], np.r_[second, first])), 2 * (len(self),))

    @cached_property
    def _by_length(self) -> csr_array:
        return self._graph(np.ones(len(self)))

    @cached_property
    def _by_cost(self) -> csr_array:
        return self._graph(self.costs, 2**MAX_DANGER)

    def lengths(self, point: np.ndarray) -> np.ndarray:
        """[n] the length of the shortest way to each node, from the one nearest to `point`."""
        return dijkstra(self._by_length, indices=self.tree.query(point)[1])

    def hops(self, end: int) -> np.ndarray:
        """[n] each node's successor on the cheapest way to `end`; `end` itself if it has none."""
        if end not in self._hops:
            if len(self._hops) >= MOST_CACHED:
                self._hops.clear()
            hops = dijkstra(self._by_cost, indices=end, return_predecessors=True)[1]
            self._hops[end] = np.where(hops < 0, end, hops)
        return self._hops[end]

    def path(self, start: np.ndarray, end: np.ndarray) -> np.ndarray:
        """[K, G] the places on the way between the nodes nearest to two points."""
        first, last = self.tree.query([start, end])[1].tolist()
        nodes, hop = [first], self.hops(last)
        while nodes[-1] != last:
            nodes.append(int(hop[nodes[-1]]))
        return self.places[nodes]

    def ahead(self, start: Tensor, end: Tensor, hops: int) -> tuple[Tensor, Tensor, Tensor]:
        """The first nodes of N routes, each between the nodes nearest to two [N, G] points.

        Returns:
            Their [N, hops + 1, G] places, their [N, hops + 1] radii, and whether each is the end.
        """
        if self._table or torch.compiler.is_compiling():  # an exported policy cannot search
            return (self._table or self._all_ways()).ahead(start, end, hops)
        first, last = self.tree.query([to_numpy(start), to_numpy(end)])[1]
        rows = []
        for node, goal in zip(first.tolist(), last.tolist(), strict=True):
            hop = self.hops(goal)
            rows.append([node, *(node := hop[node] for _ in range(hops))])
        nodes = np.array(rows)
        found = self.places[nodes], self.radii[nodes], nodes == last[:, None]
        places, radii, is_end = (torch.as_tensor(x, device=start.device) for x in found)
        return places, radii, is_end

    def tabulate(self, device: torch.device) -> None:
        """Search all ways now, so that until the next survey `ahead` needs only tensors there."""
        self._table = _Table(*(x.to(device) for x in self._all_ways()))

    def _all_ways(self) -> _Table:
        count = len(self)
        hops = dijkstra(self._by_cost, return_predecessors=True)[1]
        hops = np.where(hops < 0, np.arange(count, dtype=hops.dtype)[:, None], hops)
        return _Table(*map(torch.from_numpy, (hops, self.places[:count], self.radii[:count])))
