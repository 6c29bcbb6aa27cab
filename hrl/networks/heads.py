"""Discrete actions of several entries, each with a softmax head of its own.

Such an action is its entries' one-hot vectors, end to end, and so are its logits and its mask.
`heads` holds the number of choices of each entry. A plain discrete action has one head.
"""

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.distributions import Distribution


def per_head(function: Callable[[Tensor], Tensor], x: Tensor, heads: Sequence[int]) -> Tensor:
    """Apply a `function` of the last axis to each head of [..., A], and join its results."""
    if len(heads) == 1:
        return function(x)
    runs = [(len(list(alike)), size) for size, alike in groupby(heads)]
    pieces = zip(x.split([count * size for count, size in runs], -1), runs, strict=True)
    return torch.cat([function(piece.unflatten(-1, run)).flatten(-2) for piece, run in pieces], -1)


def one_hot_argmax(logits: Tensor) -> Tensor:
    """[..., A] one-hot vectors that mark the largest logit of each row."""
    return torch.zeros_like(logits).scatter_(-1, logits.argmax(-1, keepdim=True), 1)


def log_softmax(logits: Tensor, heads: Sequence[int]) -> Tensor:
    """[..., A] the log probability of each choice within its head."""
    return per_head(lambda head: head.log_softmax(-1), logits, heads)


class MultiCategorical(Distribution):
    """Independent categorical distributions, one for each head."""

    arg_constraints: ClassVar[dict[str, Any]] = {}

    def __init__(self, logits: Tensor, heads: Sequence[int]) -> None:
        super().__init__(logits.shape[:-1], logits.shape[-1:], validate_args=False)
        self.logits, self._heads = log_softmax(logits, heads), heads

    @property
    def probs(self) -> Tensor:
        return self.logits.exp()

    @property
    def mode(self) -> Tensor:
        return per_head(one_hot_argmax, self.logits, self._heads)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        noise = self.logits.new_empty(self._extended_shape(sample_shape)).exponential_()
        return per_head(one_hot_argmax, self.logits.detach() - noise.log(), self._heads)

    def log_prob(self, value: Tensor) -> Tensor:
        return (value * self.logits).sum(-1)

    def entropy(self) -> Tensor:
        return -(self.probs * self.logits).sum(-1)
