"""Recorded episodes, which `Windows` and `Sampler` read as they read the replay ring.

The ring keeps a policy's state and an index beside every step, which is several times the size of
a small observation. A data set keeps only what was recorded, each number once.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import torch
from torch import Generator, Tensor

from hrl.replay.arrays import take
from hrl.replay.buffer import Column

CHUNK_ENTRIES = 2**19  # of observations, that are read at a time when all of them are needed


class RecordedSteps:
    """The index of a data set's steps, each of which is one decision.

    Args:
        last_rows: [E] the row of each episode's final observation, which begins no step.
    """

    period = 1

    def __init__(self, last_rows: Tensor) -> None:
        self._steps_until = last_rows - torch.arange(len(last_rows), device=last_rows.device)
        self._count = int(self._steps_until[-1])
        self.duration = last_rows.new_ones(()).expand(int(last_rows[-1]) + 1)

    def __len__(self) -> int:
        return self._count

    def rows_of(self, numbers: Tensor) -> Tensor:
        """The rows of those steps."""
        return numbers + torch.searchsorted(self._steps_until, numbers, right=True)

    def sample(self, count: int, generator: Generator) -> Tensor:
        """The rows of `count` steps, drawn uniformly with replacement."""
        drawn = torch.randint(len(self), (count,), generator=generator, device=generator.device)
        return self.rows_of(drawn)


@dataclass
class Dataset:
    """Episodes end to end, in N rows. One of T steps takes T + 1, the last for its final state.

    Attributes:
        observations: [N, K] the entries that were recorded.
        entries: [O] the column of `observations` that gives each entry of a flat observation.
        columns: [N, ...] `action` in [-1, 1] and `ended`, and `reward` and `terminated` if known.
        last_rows: [E] the last row of each episode.
        blank: the ring's columns. Those that were not recorded read as zeros.
        levels: how many the policy has. The recorded actions are the last one's.
    """

    observations: Tensor
    entries: Tensor
    columns: dict[str, Tensor]
    last_rows: Tensor
    blank: Mapping[str, Column] = field(default_factory=dict)
    levels: int = 1

    def __post_init__(self) -> None:
        self.decisions = [RecordedSteps(self.last_rows)] * self.levels

    def beside(self, ring: Mapping[str, Tensor], levels: int) -> Self:
        """This data set on the device of a `ring`'s columns, with zeros for those that it lacks."""
        device = ring["observation"].device
        return replace(
            self,
            **{k: getattr(self, k).to(device) for k in ("observations", "entries", "last_rows")},
            columns={name: column.to(device) for name, column in self.columns.items()},
            blank={name: Column(column.shape[3:], column.dtype) for name, column in ring.items()},
            levels=levels,
        )

    def in_order(self) -> Iterator[Tensor]:
        """The rows of all steps, some at a time."""
        steps, count = self.decisions[0], CHUNK_ENTRIES // len(self.entries) + 1
        for first in range(0, len(steps), count):
            end = min(first + count, len(steps))
            yield steps.rows_of(torch.arange(first, end, device=self.entries.device))

    def later(self, rows: Tensor, steps: Tensor | int) -> Tensor:
        """The rows `steps` steps on."""
        return (rows + steps) % len(self.observations)

    def steps_left(self, rows: Tensor) -> Tensor:
        """How many steps of the same episode follow each of `rows`."""
        return self.last_rows.take(torch.searchsorted(self.last_rows, rows.contiguous())) - rows - 1

    def get(self, column: str, rows: Tensor) -> Tensor:
        """A column's entries at `rows`, which may have any shape."""
        if column == "observation":
            return take(self.observations, rows).index_select(-1, self.entries).float()
        name = "action" if column == f"action_{self.levels - 1}" else column
        if name in self.columns:
            return take(self.columns[name], rows)
        shape, dtype = self.blank[column]
        return rows.new_zeros((*rows.shape, *shape), dtype=dtype)

    def successor(self, rows: Tensor) -> Tensor:
        """The observation that the step at each of `rows` led to."""
        return self.get("observation", rows + 1)
