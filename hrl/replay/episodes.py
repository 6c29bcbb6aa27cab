"""Where the episode of each stored step ends."""

import numpy as np
import torch
from torch import Tensor

from hrl.replay.arrays import to_numpy, writable

OPEN = -1


class EpisodeEnds:
    """An index over the replay ring, whose look-ups cost the same in episodes of any length.

    It follows from `ended`, so no checkpoint holds it.

    Args:
        ended: [T, streams] the ring's column, which is shared and not copied.
    """

    def __init__(self, ended: Tensor) -> None:
        self._ended = ended
        # The place in the ring of each episode's last step.
        self._last = torch.full_like(ended, OPEN, dtype=torch.int32)
        self._began = np.zeros(ended.shape[1], np.int64)  # the time at which the open episode did
        self._time = 0

    def steps_left(self, rows: Tensor) -> Tensor:
        """How many steps of its episode follow each of `rows`. This stays on their device."""
        (length, streams), last = self._last.shape, self._last.take(rows)
        return (
            last.masked_fill(last == OPEN, (self._time - 1) % length) - rows // streams
        ) % length

    def catch_up(self, time: int) -> None:
        """Take in the steps so far, of which there are `time`."""
        length, last = len(self._last), writable(self._last)
        oldest = max(time - length, 0)
        last[np.arange(max(self._time, oldest), time) % length] = OPEN
        # The latest step is read again, since an episode can be cut after that step was stored.
        times = np.arange(max(self._time - 1, oldest), time)
        steps, streams = to_numpy(self._ended[torch.from_numpy(times % length)]).nonzero()
        for end, stream in zip(times[steps], streams, strict=True):
            episode = np.arange(max(self._began[stream], oldest), end + 1)
            last[episode % length, stream] = end % length
            self._began[stream] = end + 1
        self._time = time
