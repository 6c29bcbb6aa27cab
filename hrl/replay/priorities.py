"""Prioritized replay (Schaul et al. 2016, arXiv:1511.05952)."""

from math import ceil
from typing import Any

import torch
from torch import Generator, Tensor

from hrl.replay.decisions import Decisions
from hrl.runtime.kernel_traces import run_eagerly

FAN_OUT = 32  # so a tree of a million leaves has four layers
EPSILON = 1e-6


def _sum(values: Tensor, dim: int) -> Tensor:
    """In double precision, so that a traced update gives the bits that resuming recomputes."""
    return values.sum(dim, dtype=torch.float64).float()


class SumTree:
    """A tree of the leaves' sums and maxima. Those are recomputed, so no rounding accumulates."""

    def __init__(self, size: int, device: torch.device) -> None:
        self._sums: list[Tensor] = []  # [nodes, FAN_OUT] of each layer, leaves first
        while not self._sums or size > 1:
            size = ceil(size / FAN_OUT)
            self._sums.append(torch.zeros(size, FAN_OUT, device=device))
        self._maxima = [self._sums[0], *map(torch.zeros_like, self._sums[1:])]
        self.leaves = self._sums[0].view(-1)

    @property
    def total(self) -> Tensor:
        return self._sums[-1].sum()

    @property
    def largest(self) -> Tensor:
        return self._maxima[-1].amax()

    def set(self, leaves: Tensor, values: Tensor) -> None:
        """Set some leaves. One that is listed twice takes the larger value."""
        self.leaves.scatter_reduce_(0, leaves, values, "amax", include_self=False)
        nodes = leaves
        for below in range(len(self._sums) - 1):
            nodes = nodes.div(FAN_OUT, rounding_mode="trunc")
            for layers, reduce in ((self._sums, _sum), (self._maxima, torch.amax)):
                layers[below + 1].put_(nodes, reduce(layers[below].index_select(0, nodes), 1))

    def sample(self, count: int, generator: Generator) -> Tensor:
        """`count` leaves, each drawn in proportion to its value."""
        shares = self.leaves.new_empty(len(self._sums), count, 1).uniform_(generator=generator)
        nodes = self.leaves.new_zeros(count, dtype=torch.int64)
        # A draw of its own in (0, 1] for each layer: no rounding can lead to an empty child.
        for layer, share in zip(reversed(self._sums), 1 - shares, strict=True):
            running = layer.index_select(0, nodes).cumsum(1)
            child = torch.searchsorted(running, share * running[:, -1:]).squeeze(1)
            nodes = child.add(nodes, alpha=FAN_OUT)
        return nodes


class Priorities:
    """The priority p = (|TD error| + 1e-6)^`exponent` of each of `decisions`, by its number.

    An update samples and then sets priorities with no store between, so none is ever stale.
    """

    def __init__(self, decisions: Decisions, exponent: float) -> None:
        self._decisions, self._exponent = decisions, exponent
        self._size, self._device = len(decisions.duration), decisions.duration.device
        self._tree = SumTree(self._size, self._device)
        self._held = range(0)  # the numbers that the tree knows

    def sample(self, count: int, generator: Generator) -> tuple[Tensor, Tensor]:
        """The numbers of `count` decisions, drawn with P(i) = p_i / sum(p), and their N P(i)."""
        held = run_eagerly(self._catch_up)
        numbers = self._tree.sample(count, generator)
        return numbers, self._tree.leaves.take(numbers) * (held / self._tree.total)

    def set(self, numbers: Tensor, errors: Tensor) -> None:
        """Set priorities from the absolute TD errors of a sample. A NaN is reported elsewhere."""
        self._tree.set(numbers, (errors.nan_to_num(1, 1) + EPSILON) ** self._exponent)

    def _catch_up(self) -> Tensor:
        """Drop the decisions that have left replay, and let new ones in at the largest priority."""
        before, now = self._held, self._decisions.held
        for first, end, enters in (
            (before.start, min(before.stop, now.start), False),
            (max(before.stop, now.start), now.stop, True),
        ):
            if first < end:
                leaves = torch.arange(first, end, device=self._device) % self._size
                value = (
                    self._tree.largest.clamp(min=1) if enters else self._tree.leaves.new_zeros(1)
                )
                self._tree.set(leaves, value.expand(end - first))
        self._held = now
        return self._tree.leaves.new_full((), len(now))

    def snapshot(self) -> dict[str, Any]:
        held = self._held
        return {"held": [held.start, held.stop], "leaves": self._tree.leaves[: held.stop]}

    def resume(self, snapshot: dict[str, Any]) -> None:
        self._held, leaves = range(*snapshot["held"]), snapshot["leaves"].to(self._device)
        self._tree.set(torch.arange(len(leaves), device=self._device), leaves)
