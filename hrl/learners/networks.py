"""Multilayer perceptrons, single or stacked into an ensemble."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from hrl.learners import backprop
from hrl.learners.backprop import Backprop, Weights

OUTPUT_BOUND = 0.003  # output layers start near zero (Lillicrap et al. 2016)


class MLP(nn.Module):
    """Layers of the given `sizes`. With `members`, that many networks run as batched products."""

    def __init__(self, sizes: Sequence[int], layer_norm: bool, members: int | None = None) -> None:
        super().__init__()
        stack = () if members is None else (members,)
        self.layers: list[Weights] = []
        for depth, (inputs, outputs) in enumerate(pairwise(sizes)):
            row = torch.zeros(*stack, 1, outputs)
            initial = {"weight": torch.zeros(*stack, inputs, outputs), "bias": row}
            if layer_norm and depth < len(sizes) - 2:
                initial |= {"gain": row + 1, "shift": row.clone()}
            parameters = {name: nn.Parameter(value) for name, value in initial.items()}
            for name, parameter in parameters.items():
                self.register_parameter(f"{name}_{depth}", parameter)
            self.layers.append(Weights(**parameters))

    @torch.no_grad()
    def initialise(self, generator: torch.Generator) -> None:
        """Draw the weights: uniform within 1 / sqrt(fan-in), and near zero at the output."""
        for layer in self.layers:
            bound = OUTPUT_BOUND if layer is self.layers[-1] else layer.weight.shape[-2] ** -0.5
            layer.weight.uniform_(-bound, bound, generator=generator)

    def forward(self, x: Tensor, member: int | None = None, frozen: bool = False) -> Tensor:
        """[B, inputs] to [B, outputs]; for an ensemble [K, B, outputs], unless one `member` runs.

        With `frozen`, gradients reach `x` alone. For second derivatives, call `backprop.forward`.
        """
        layers = self.layers
        if member is not None:
            layers = [Weights(*(p[member] for p in layer if p is not None)) for layer in layers]
        if not torch.is_grad_enabled():
            return backprop.forward(x, layers)
        parameters = () if frozen else (p for layer in layers for p in layer if p is not None)
        return Backprop.apply(x, layers, *parameters)


class Critics(MLP):
    """An ensemble of Q functions."""

    def __init__(self, inputs: int, layers: Sequence[int], layer_norm: bool, members: int) -> None:
        super().__init__([inputs, *layers, 1], layer_norm, members)

    def q(
        self, inputs: Tensor, action: Tensor, member: int | None = None, frozen: bool = False
    ) -> Tensor:
        """[K, B] values of [B, A] actions, or [B] for one `member`."""
        return self.forward(torch.cat([inputs, action], -1), member, frozen).squeeze(-1)
