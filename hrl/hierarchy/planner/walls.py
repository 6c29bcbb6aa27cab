"""Walls that are thinner than a cell, which the map would take for open ground.

Along each axis a cell is cut into slabs. If steps have been on both sides of a slab and none has
spanned it, a wall may divide the cell. This finds the walls that are parallel to an axis.
"""

import numpy as np
from scipy.sparse import csr_array

from hrl.hierarchy.planner.arrays import Arrays

SLABS = 31  # numbered from 1; 0 and `SLABS + 1` stand for all that lies beyond the cell
BEYOND = 1 | 1 << SLABS + 1
EVIDENCE = 16  # passages through a cell, at the agent's speed, after which a gap counts
WIDEST = 2.0  # steps across a cell; shorter ones leave gaps on open ground too
PLENTY = 1e9  # of steps


def _between(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """The bits of the slabs that lie strictly between two."""
    return ((1 << high) - (2 << low)).clip(0)


def _has_gap(spanned: np.ndarray, touched: np.ndarray) -> np.ndarray:
    low, high = (np.log2(bits.clip(1)).astype(np.int64) for bits in (touched & -touched, touched))
    # On a lattice all steps end in the same few slabs, which are thus never spanned.
    inside, passed = touched & ~BEYOND, spanned | touched & BEYOND
    points = inside & ~(inside << 1 | inside >> 1) & passed << 1 & passed >> 1
    return _between(low, high) & ~(spanned | points) > 0


class Walls(Arrays):
    """What steps have shown of the inside of each of M cells, along each of G axes.

    Attributes:
        spanned: [M, G] a bit for each slab that one step has crossed whole.
        touched: [M, G] a bit for each slab in which such a step began or ended.
        steps: [M] how many there were in the cell; each end counts as half.
        divided: [M, G] whether a wall seems to lie across the axis, as of the last `survey`.
    """

    def __init__(self, limit: int, dimensions: int) -> None:
        super().__init__()
        self.spanned, self.touched = np.zeros((2, limit, dimensions), np.int64)
        self.steps, self.divided = np.zeros(limit), np.zeros((limit, dimensions), bool)

    def record(self, rows: np.ndarray, ends: np.ndarray) -> None:
        """Take in steps in the cells at [N] `rows`. Their [2, N, G] `ends` are 0 to 1 inside it."""
        low, high = np.sort((1 + SLABS * ends).clip(0, SLABS + 1).astype(np.int64), 0)
        spanned = _between(low, high)
        np.bitwise_or.at(self.spanned, rows, spanned)
        # A shorter step spans nothing on open ground either, so it must not suggest a gap.
        np.bitwise_or.at(self.touched, rows, (1 << low | 1 << high) * (spanned > 0))
        np.add.at(self.steps, rows, 0.5)

    def survey(self, keys: np.ndarray, around: csr_array, steps_across: float) -> None:
        """Judge the cells with the [n, G] `keys`, each of which takes so many steps to cross.

        A wall is wider than one cell, so a cell may also draw on the steps in those [n, n] `around`
        it that have the same key on the axis.
        """
        if steps_across > WIDEST:
            self.divided.fill(False)
            return
        count, (first, second) = len(keys), around.nonzero()
        for axis, key in enumerate(keys.T):
            own = self.spanned[:count, axis], self.touched[:count, axis], self.steps[:count]
            pooled = [np.zeros_like(x) for x in own]
            # A wall that was moved here says nothing of a door beside it.
            beside = (key[first] == key[second]) & (self.steps[second] < PLENTY)
            for total, x, join in zip(
                pooled, own, (np.bitwise_or, np.bitwise_or, np.add), strict=True
            ):
                join.at(total, first[beside], x[second[beside]])
            self.divided[:count, axis] = False
            for spanned, touched, steps in (own, pooled):
                is_known = steps >= EVIDENCE * steps_across
                self.divided[:count, axis] |= is_known & _has_gap(spanned, touched)

    def move(self, rows: np.ndarray) -> None:
        """Move the first cells into the wider ones at [n] `rows`. Only the walls are kept."""
        old, axes = self.divided[: len(rows)].nonzero()
        for array in self._arrays().values():
            array.fill(0)
        self.touched[rows[old], axes], self.steps[rows[old]] = BEYOND, PLENTY
        self.divided[rows[old], axes] = True
