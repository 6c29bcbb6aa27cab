"""Multilayer perceptrons, single or stacked into an ensemble."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

OUTPUT_BOUND = 0.003  # output layers start near zero (Lillicrap et al. 2016)


class Layer(nn.Module):
    """An affine map with optional layer normalisation, for one network or for `stack` of them."""

    def __init__(self, inputs: int, outputs: int, stack: tuple[int, ...], normalise: bool) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(*stack, inputs, outputs))
        self.bias = nn.Parameter(torch.zeros(*stack, 1, outputs))
        self.normalise = normalise
        if normalise:
            self.gain = nn.Parameter(torch.ones_like(self.bias))
            self.shift = nn.Parameter(torch.zeros_like(self.bias))

    def forward(self, x: Tensor, member: int | None) -> Tensor:
        def own(parameter: Tensor) -> Tensor:
            return parameter if member is None else parameter[member]

        affine = torch.addmm if x.ndim == 2 else torch.baddbmm
        x = affine(own(self.bias), x, own(self.weight))
        if self.normalise:
            x = torch.addcmul(own(self.shift), F.layer_norm(x, x.shape[-1:]), own(self.gain))
        return x


class MLP(nn.Module):
    """Hidden blocks of (affine, optional layer norm, ReLU), then an affine output.

    With `members`, that many independent networks run as batched matrix products.
    """

    def __init__(self, sizes: Sequence[int], layer_norm: bool, members: int | None = None) -> None:
        super().__init__()
        self.stack = () if members is None else (members,)
        self.hidden = nn.ModuleList(
            Layer(inputs, outputs, self.stack, layer_norm)
            for inputs, outputs in pairwise(sizes[:-1])
        )
        self.output = Layer(sizes[-2], sizes[-1], self.stack, normalise=False)

    @torch.no_grad()
    def initialise(self, generator: torch.Generator) -> None:
        """Draw the weights: uniform within 1 / sqrt(fan-in), and near zero at the output."""
        for layer in self.modules():
            if isinstance(layer, Layer):
                bound = OUTPUT_BOUND if layer is self.output else layer.weight.shape[-2] ** -0.5
                layer.weight.uniform_(-bound, bound, generator=generator)

    def forward(self, x: Tensor, member: int | None = None) -> Tensor:
        """[B, inputs] to [B, outputs]; for an ensemble, [K, B, outputs] unless one `member` runs."""
        if self.stack and member is None:
            x = x.expand(*self.stack, *x.shape)
        for layer in self.hidden:
            x = layer(x, member).relu_()
        return self.output(x, member)


class Critics(MLP):
    """An ensemble of Q functions."""

    def __init__(self, inputs: int, layers: Sequence[int], layer_norm: bool, members: int) -> None:
        super().__init__([inputs, *layers, 1], layer_norm, members)

    def q(self, inputs: Tensor, action: Tensor, member: int | None = None) -> Tensor:
        """[K, B] values of [B, A] actions, or [B] for one `member`."""
        return self(torch.cat([inputs, action], -1), member).squeeze(-1)
