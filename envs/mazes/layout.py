"""The walls and the goals of a maze, whatever walks it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from gymnasium import spaces

SUCCESS_RADIUS = 5.0
COST_PER_METRE = 0.1
EVALUATION_GOALS = ((16, 0), (16, 16), (0, 16))


@dataclass(frozen=True)
class Maze:
    """A grid of `#` walls, `.` free cells and the start `S`, which is the origin.

    x grows along a row, and y down the page.
    """

    grid: tuple[str, ...]
    cell_size: float

    @cached_property
    def _cells(self) -> dict[tuple[int, int], str]:
        """Each cell's mark, by its column and row counted from the start."""
        marks = {(j, i): mark for i, row in enumerate(self.grid) for j, mark in enumerate(row)}
        column, row = next(cell for cell, mark in marks.items() if mark == "S")
        return {(j - column, i - row): mark for (j, i), mark in marks.items()}

    @property
    def walls(self) -> np.ndarray:
        """[W, 2] the centres of the wall cells."""
        return self.cell_size * np.array([c for c, mark in self._cells.items() if mark == "#"])

    @property
    def wall_corners(self) -> np.ndarray:
        """[W, 2, 2] two corners of each wall cell, for a plan in which the outer walls are thin."""
        corners = self.walls[:, None] + self.cell_size * np.array([[-0.5], [0.5]])
        rim = self.cell_size / 8
        return corners.clip(self.interior.low - rim, self.interior.high + rim)

    @property
    def interior(self) -> spaces.Box:
        """The smallest box around the free cells."""
        free = np.array([cell for cell, mark in self._cells.items() if mark != "#"])
        low, high = free.min(0) - 0.5, free.max(0) + 0.5
        return spaces.Box(self.cell_size * low, self.cell_size * high, dtype=np.float64)

    def is_free(self, x: float, y: float) -> bool:
        """Whether a point lies in a free cell."""
        return self._cells.get((round(x / self.cell_size), round(y / self.cell_size)), "#") != "#"


U_MAZE = Maze(("#####", "#S..#", "###.#", "#...#", "#####"), cell_size=8.0)
