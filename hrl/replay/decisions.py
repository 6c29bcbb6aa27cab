"""When one level's decisions began, and how long they lasted."""

from collections import deque

import numpy as np
import torch
from torch import Generator, Tensor

NOT_OPEN = -1


class Decisions:
    """An index over the replay ring. Only closed decisions are sampled, all equally often.

    A decision closes when the level next decides, or when the episode ends.

    Args:
        length: time steps in the ring.
        streams: rows per time step.
        window: a decision stays in the index for this many time steps after it closes.
        period: the most steps that a decision lasts.
    """

    ROW_BYTES = 16

    def __init__(
        self, length: int, streams: int, window: int, period: int, device: torch.device
    ) -> None:
        self.period = period
        self.closed = 0  # decisions so far; they are numbered in the order in which they closed
        # Steps of the closed decision that began at each row, and 0 at every other row.
        self.duration = torch.zeros(length * streams, dtype=torch.int64, device=device)
        self._duration_by_time = self.duration.view(length, streams)
        self._first_rows = torch.zeros_like(self.duration)  # a ring, by decision number
        self._closed_before: deque[int] = deque([0], maxlen=window)  # each of the last steps
        self._open_since = np.full(streams, NOT_OPEN)

    def record(self, time: int, began: np.ndarray, ended: np.ndarray) -> None:
        """Note the step at `time`: the streams that `began` a decision, and those that `ended`."""
        self._closed_before.append(self.closed)
        self._duration_by_time[(time + 1) % len(self._duration_by_time)] = 0
        self._close(began, time)
        self._open_since[began] = time
        self._close(ended | (self._open_since == time + 1 - self.period), time + 1)

    def _close(self, closing: np.ndarray, end: int) -> None:
        streams = np.flatnonzero(closing & (self._open_since != NOT_OPEN))
        if not len(streams):
            return
        since, size = self._open_since[streams], len(self.duration)
        first_rows = (since * len(self._open_since) + streams) % size
        places = (self.closed + np.arange(len(streams))) % size
        table = torch.from_numpy(np.stack([first_rows, end - since, places]))
        rows, durations, numbers = table.to(self.duration.device)
        self.duration.index_copy_(0, rows, durations)
        self._first_rows.index_copy_(0, numbers, rows)
        self._open_since[streams] = NOT_OPEN
        self.closed += len(streams)

    def __len__(self) -> int:
        return self.closed - self._closed_before[0]

    def sample(self, count: int, generator: Generator) -> Tensor:
        """The first rows of `count` decisions, drawn uniformly with replacement."""
        oldest, device = self._closed_before[0], self.duration.device
        numbers = torch.randint(oldest, self.closed, (count,), generator=generator, device=device)
        return self._first_rows.take(numbers % len(self._first_rows))

    def since(self, number: int) -> Tensor:
        """The first rows of the decisions from `number` on, as far as they are still held."""
        first = max(number, self._closed_before[0])
        numbers = torch.arange(first, self.closed, device=self.duration.device)
        return self._first_rows.take(numbers % len(self._first_rows))
