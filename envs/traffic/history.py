"""Observations made of several frames."""

import numpy as np


class History:
    """The recent frames of some vehicles, each in a row with its own clock."""

    def __init__(self, rows: int, frame_size: int, frames: int, stride: int) -> None:
        self._ages = stride * np.arange(frames)
        self._frames = np.zeros((rows, self._ages[-1] + 1, frame_size), np.float32)
        self._clock = np.zeros(rows, int)

    def clear(self, rows: np.ndarray) -> None:
        """Give these rows to new vehicles."""
        if (missing := rows.max(initial=-1) + 1 - len(self._clock)) > 0:
            self._frames = np.pad(self._frames, [(0, missing), (0, 0), (0, 0)])
            self._clock = np.pad(self._clock, (0, missing))
        self._frames[rows] = 0

    def push(self, rows: np.ndarray, frames: np.ndarray) -> np.ndarray:
        """Add [..., F] frames to [...] rows; return them newest first, zeros where missing."""
        _, depth, size = self._frames.shape
        now = self._clock[rows] = (self._clock[rows] + 1) % depth
        self._frames[rows, now] = frames
        recent = self._frames[rows[..., None], now[..., None] - self._ages]
        return recent.reshape(*rows.shape, len(self._ages) * size)
