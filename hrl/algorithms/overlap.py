"""Learning in a second thread while the environments step. It changes the timing and no number.

The environments keep the calling thread, since OpenGL and signal handlers care which it is.
"""

import time
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import pairwise, repeat
from statistics import median
from typing import Self, TypeVar

import psutil
import torch

TRIAL_SECONDS = 0.3
KEPT_SECONDS = 30.0
SPARE_CORES = 0.6  # that must lie idle beside this process
GAIN = 1.1
THREADS = 3  # started as needed; only `map` needs more than one

T = TypeVar("T")


class Overlap:
    """With `mode` auto, it tries both ways now and then, and takes only a core that is idle.

    Its threads live within a `with` block, and its choice from one block to the next.
    """

    def __init__(self, mode: str, threads: int) -> None:
        self._choices = _choices() if mode == "auto" else repeat(mode == "on")
        self._threads, self._in_use = threads, False

    def __enter__(self) -> Self:
        self._pool = ThreadPoolExecutor(THREADS, "hrl", torch.set_num_threads, (self._threads,))
        return self

    def __exit__(self, *_: object) -> None:
        self._in_use = False
        self._pool.shutdown()

    @contextmanager
    def doing(self, work: Callable[[], None]) -> Iterator[None]:
        """Do `work` during the block, or else after it."""
        self._in_use = next(self._choices)
        if self._in_use:
            future = self._pool.submit(work)
            try:
                yield
            finally:
                future.result()
        else:
            yield
            work()

    def map(self, function: Callable[[int], T], numbers: range) -> list[T]:
        """`function` of each number, side by side if the latest block was overlapped."""
        return list((self._pool.map if self._in_use else map)(function, numbers))


def _choices() -> Iterator[bool]:
    """For each iteration, whether to overlap it."""
    while True:
        idle, began = _idle_seconds(), time.perf_counter()
        alone = yield from _keep(False, TRIAL_SECONDS)
        spare = (_idle_seconds() - idle) / (time.perf_counter() - began)
        overlap = spare >= SPARE_CORES and GAIN * (yield from _keep(True, TRIAL_SECONDS)) < alone
        yield from _keep(overlap, KEPT_SECONDS)


def _keep(choice: bool, seconds: float) -> Generator[bool, None, float]:
    """Yield `choice` for a while. Returns the median time of an iteration."""
    times = [time.perf_counter()]
    while times[-1] - times[0] < seconds:
        yield choice
        times.append(time.perf_counter())
    return median(later - earlier for earlier, later in pairwise(times))


def _idle_seconds() -> float:
    """Summed over the cores that this process may use."""
    cores, process = psutil.cpu_times(percpu=True), psutil.Process()
    allowed = process.cpu_affinity() if hasattr(process, "cpu_affinity") else range(len(cores))
    return sum(core.idle for number, core in enumerate(cores) if number in allowed)
