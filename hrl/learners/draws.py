"""Random draws, each from a generator that its caller owns."""

import torch
from torch import Generator, Tensor


def chance(rate: float, count: int, generator: Generator) -> Tensor:
    """[count] booleans, each True with probability `rate`."""
    return torch.rand(count, generator=generator, device=generator.device) < rate


def uniform(shape: tuple[int, ...], generator: Generator) -> Tensor:
    """Uniform draws from [-1, 1]."""
    return torch.empty(shape, device=generator.device).uniform_(-1, 1, generator=generator)


def normal_like(x: Tensor, generator: Generator) -> Tensor:
    """Standard normal noise in the shape of `x`."""
    return torch.empty_like(x).normal_(generator=generator)


def gumbel_like(x: Tensor, generator: Generator) -> Tensor:
    """Standard Gumbel noise. The argmax of logits plus this noise is a sample of their softmax."""
    return -torch.empty_like(x).exponential_(generator=generator).clamp(min=1e-20).log()
