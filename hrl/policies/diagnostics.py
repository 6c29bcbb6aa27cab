"""Figures that show which level is failing."""

from collections import defaultdict
from collections.abc import Mapping

import torch
from torch import Tensor

from hrl.policies.goals import GoalSpace
from hrl.replay.windows import Windows

REACHED_WITHIN = 0.1  # of each entry's half-range


class Means:
    """Running means of scalar tensors, which stay on their device until they are read."""

    def __init__(self) -> None:
        self._sums: dict[str, Tensor] = {}
        self._counts: dict[str, int] = defaultdict(int)

    def add(self, values: Mapping[str, Tensor]) -> None:
        """Take in one more value for some of the names."""
        for name, value in values.items():
            self._sums[name] = self._sums[name] + value if name in self._sums else value
            self._counts[name] += 1

    def pop(self) -> dict[str, float]:
        """The means since the last call."""
        means = {name: total.item() / self._counts[name] for name, total in self._sums.items()}
        self._sums.clear()
        self._counts.clear()
        return means


def subgoal_figures(periods: Windows, target: Tensor, goals: GoalSpace) -> dict[str, float]:
    """How the level below fared with the [B, G] targets that were set in `periods`."""
    first, last = (goals.project(ends[:, 0]) - target for ends in (periods.before, periods.after))
    figures = {
        "subgoal_distance": last.norm(dim=-1),
        "subgoal_progress": first.norm(dim=-1) - last.norm(dim=-1),
        "subgoals_reached": (last.abs() <= REACHED_WITHIN * goals.half_range).all(-1),
    }
    return {name: values.mean(dtype=torch.float32).item() for name, values in figures.items()}
