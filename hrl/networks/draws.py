"""Random draws, each from a generator that its caller owns."""

import random
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor

from hrl.seeding import globals_kept


def bernoulli(rate: Tensor | float, shape: Any, generator: Generator) -> Tensor:
    """Booleans in that `shape`, or that many, each True with probability `rate`."""
    return torch.rand(shape, generator=generator, device=generator.device) < rate


def uniform(shape: tuple[int, ...], generator: Generator) -> Tensor:
    """Uniform draws from [-1, 1]."""
    return torch.empty(shape, device=generator.device).uniform_(-1, 1, generator=generator)


def normal_like(x: Tensor, generator: Generator) -> Tensor:
    """Standard normal noise in the shape of `x`."""
    return torch.empty_like(x).normal_(generator=generator)


def gumbel_like(x: Tensor, generator: Generator) -> Tensor:
    """Standard Gumbel noise. The argmax of logits plus this noise is a sample of their softmax."""
    return -torch.empty_like(x).exponential_(generator=generator).clamp(min=1e-20).log()


@contextmanager
def seeded_globals(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch's global generators for the block, and restore them afterwards."""
    generators = [torch.default_generator]
    if device.type == "cuda":
        torch.cuda.init()
        generators.append(torch.cuda.default_generators[device.index or 0])
    states = [each.get_state() for each in generators]
    try:
        for each in generators:
            each.manual_seed(seed)
        yield
    finally:
        for each, state in zip(generators, states, strict=True):
            each.set_state(state)


@contextmanager
def all_globals_seeded(seed: int, device: torch.device) -> Iterator[None]:
    """As `seeded_globals`, but also for NumPy's and Python's generators."""
    with globals_kept():
        random.seed(seed)
        np.random.seed(seed % 2**32)  # noqa: NPY002
        with seeded_globals(seed, device):
            yield


def next_seed(generator: Generator) -> int:
    return int(torch.randint(2**62, (), generator=generator, device=generator.device))


def globals_from(generator: Generator) -> AbstractContextManager[None]:
    """`seeded_globals`, with the next seed that `generator` gives."""
    return seeded_globals(next_seed(generator), generator.device)


def globals_from_state(generator: Generator, count: int = 0) -> AbstractContextManager[None]:
    """`seeded_globals`, from `count` and the state of `generator`, without advancing that."""
    return seeded_globals(zlib.crc32(generator.get_state().numpy().data, count), generator.device)
