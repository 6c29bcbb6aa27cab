"""The cells that the agent has visited, the crossings between them, and what it met there."""

from itertools import product

import numpy as np

from hrl.hierarchy.planner.arrays import Arrays
from hrl.hierarchy.planner.walls import Walls

LINKS_PER_CELL = 12  # on average, at the limit
COARSER = 1.25  # the factor by which a full map's cells grow
RELIEF = 0.1  # the least by which a cell's hazard falls each time that an agent enters it
MEMORY = 2000  # entries, over which the mean hazard per entry is taken
STALL_HAZARD, DETOUR_HAZARD, DEATH_HAZARD = 1.0, 2.0, 3.0
MISHAP = max(STALL_HAZARD + DETOUR_HAZARD, DEATH_HAZARD)  # the most that one failure adds to a cell
MAX_DANGER = 12.0
_SUMMED = ("sums", "visits", "tries", "tolls")


class Map(Arrays):
    """A sparse grid of at most `limit` square cells. The first `len(self)` rows are in use.

    Args:
        forgiving: whether the worker may fail anywhere. A cell's first mishap then does not count,
            and an entry relieves it of `MISHAP` times the mean hazard per entry on the whole map.

    Attributes:
        cell: the width of a cell; 0 before the first visit.
        keys: [M, G] each cell's place on the grid.
        sums: [M, G] the sum of the positions visited in it.
        hazards: [M] it rises when an agent is stuck or dies there.
        tries: [M, 2 G] failed attempts to leave it up each axis, and then down each axis.
        tolls: [M, 2] the sum of the tolls that were measured there, and their number.
        links: [L, 2] pairs of cells between which an agent has stepped, either way.
        recent: [2] the hazard that was added and the entries into cells, both fading.
        walls: if it is given one, what steps have shown of the inside of each cell.
    """

    walls: Walls | None

    def __init__(self, dimensions: int, limit: int, forgiving: bool = False) -> None:
        super().__init__()
        self.is_forgiving, self._forgiven, self.walls = forgiving, MISHAP * forgiving, None
        self.cell, self.counts = np.zeros(()), np.zeros(2, np.int64)  # of cells and of links
        self.keys, self.sums = (
            np.zeros((limit, dimensions), np.int64),
            np.zeros((limit, dimensions)),
        )
        self.visits, self.hazards = np.zeros(limit), np.zeros(limit)
        self.tries, self.tolls = np.zeros((limit, 2 * dimensions)), np.zeros((limit, 2))
        self.links = np.zeros((LINKS_PER_CELL * limit, 2), np.int32)
        self.recent = np.zeros(2)
        self.restored()

    def __len__(self) -> int:
        return int(self.counts[0])

    def restored(self) -> None:
        self._rows = {tuple(key): row for row, key in enumerate(self.keys[: len(self)].tolist())}
        self._linked = set(map(tuple, self.links[: self.counts[1]].tolist()))

    @property
    def places(self) -> np.ndarray:
        """[n, G] the mean position in each cell, which lies clear of a wall that cuts the cell."""
        return self.sums[: len(self)] / self.visits[: len(self), None]

    @property
    def dangers(self) -> np.ndarray:
        """[n] the part of each cell's hazard that counts against it."""
        return (self.hazards[: len(self)] - self._forgiven).clip(0)

    def find(self, positions: np.ndarray) -> np.ndarray:
        """[N] the rows of the cells that hold [N, G] positions; -1 where none was visited."""
        return np.array([self._rows.get(key, -1) for key in self._keys_of(positions)], int)

    def find_around(self, positions: np.ndarray) -> np.ndarray:
        """The rows of the visited cells that hold [N, G] positions, or touch one that does."""
        size = self.keys.shape[1]
        offsets = self.cell * np.array(list(product((-1, 0, 1), repeat=size)))
        rows = self.find((positions[:, None] + offsets).reshape(-1, size))
        return rows[rows >= 0]

    def record(self, before: np.ndarray, after: np.ndarray) -> None:
        """Add N steps between [N, G] positions. A map that they might overfill gets coarser."""
        for first in range(0, len(before), most := min(len(before), len(self.keys) // 16) or 1):
            while len(self) + 2 * most > len(self.keys) or self.counts[1] + most > len(self.links):
                self.coarsen(COARSER * float(self.cell))
            self._record(before[first : first + most], after[first : first + most])

    def _record(self, before: np.ndarray, after: np.ndarray) -> None:
        positions = np.concatenate([before, after])
        rows = self._make(positions)
        np.add.at(self.sums, rows, positions)
        np.add.at(self.visits, rows, 1)
        if self.walls and not self.is_forgiving:
            ends = np.tile(np.stack([before, after]) / self.cell, (1, 2, 1))
            self.walls.record(rows, ends - self.keys[rows] + 0.5)
        left, entered = rows.reshape(2, -1)
        crossed = left != entered
        self._link(left[crossed], entered[crossed])
        self.recent *= np.exp(-crossed.sum() / MEMORY)
        self.recent[1] += crossed.sum()
        usual = self.recent[0] / max(self.recent[1], 1)
        self._change_hazards(entered[crossed], -max(RELIEF, self._forgiven * usual))

    def add_hazard(self, rows: np.ndarray, amount: float) -> None:
        self.recent[0] += len(rows) * amount
        self._change_hazards(rows, amount)

    def _change_hazards(self, rows: np.ndarray, amount: float) -> None:
        np.add.at(self.hazards, rows, amount)
        self.hazards[rows] = self.hazards[rows].clip(0, self._forgiven + MAX_DANGER)

    def forget_failures(self) -> None:
        self.hazards.fill(0)
        self.tries.fill(0)

    def coarsen(self, cell: float) -> None:
        """Move to wider cells. Each old cell goes whole into the one that holds its place."""
        places, links = self.places, self.links[: self.counts[1]].copy()
        old = {name: getattr(self, name)[: len(self)].copy() for name in (*_SUMMED, "hazards")}
        for array in self._arrays().values():
            array.fill(0)
        self.cell[...] = cell
        self.restored()
        rows = self._make(places)
        if self.walls:
            self.walls.move(rows)
        for name in _SUMMED:
            np.add.at(getattr(self, name), rows, old[name])
        np.add.at(self.hazards, rows, old["hazards"] * old["visits"] / self.visits[rows])
        self._link(*rows[links].T)

    def _keys_of(self, positions: np.ndarray) -> list[tuple[int, ...]]:
        return list(map(tuple, np.rint(positions / self.cell).astype(np.int64).tolist()))

    def _make(self, positions: np.ndarray) -> np.ndarray:
        """As `find`, but it makes the cells that are missing."""
        keys = self._keys_of(positions)
        rows = np.array([self._rows.setdefault(key, len(self._rows)) for key in keys], int)
        if len(self._rows) > len(self):
            self.keys[rows], self.counts[0] = keys, len(self._rows)
        return rows

    def _link(self, first: np.ndarray, second: np.ndarray) -> None:
        for a, b in zip(first.tolist(), second.tolist(), strict=True):
            if a != b and (pair := (min(a, b), max(a, b))) not in self._linked:
                self.links[len(self._linked)] = pair
                self._linked.add(pair)
        self.counts[1] = len(self._linked)
