"""Multilayer perceptrons, single or stacked into an ensemble."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor, nn

from hrl.config.levels import LevelConfig
from hrl.config.networks import NetworkConfig
from hrl.learners import backprop
from hrl.learners.backprop import Backprop, Weights
from hrl.learners.blocks import Activations, Convolutions

NUM_CRITICS = 2
PLAIN = NetworkConfig()
OUTPUT_BOUND = 0.003  # output layers start near zero (Lillicrap et al. 2016)


class MLP(nn.Module):
    """Layers of the given `sizes`. With `members`, that many networks run as batched products."""

    def __init__(
        self,
        sizes: Sequence[int],
        layer_norm: bool,
        members: int | None = None,
        options: NetworkConfig = PLAIN,
    ) -> None:
        super().__init__()
        stack = () if members is None else (members,)
        self.convolutions = Convolutions(options, members or 1) if options.convolves else None
        if self.convolutions:
            sizes = [sizes[0] - options.image_size + self.convolutions.features, *sizes[1:]]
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
        self.activations, self._frozen = None, False
        if options.act_fun != "relu" or options.batch_norm or options.dropout or options.convolves:
            self.activations = Activations(options, [layer.bias for layer in self.layers[:-1]])

    @torch.no_grad()
    def initialise(self, generator: torch.Generator) -> None:
        """Draw the weights: uniform within 1 / sqrt(fan-in), and near zero at the output."""
        for layer in self.layers:
            bound = OUTPUT_BOUND if layer is self.layers[-1] else layer.weight.shape[-2] ** -0.5
            layer.weight.uniform_(-bound, bound, generator=generator)
        if self.convolutions:
            self.convolutions.initialise(generator)
        if self.activations:
            self.activations.generator = generator

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """Make every call within the block a frozen one."""
        self._frozen = True
        try:
            yield
        finally:
            self._frozen = False

    def forward(self, x: Tensor, member: int | None = None, frozen: bool = False) -> Tensor:
        """[B, inputs] to [B, outputs]; for an ensemble [K, B, outputs], unless one `member` runs.

        With `frozen`, gradients reach `x` alone. For second derivatives, call `backprop.forward`.
        """
        layers, frozen = self.layers, frozen or self._frozen
        if self.activations:
            if self.convolutions:
                x = self.convolutions(x) if layers[0].weight.ndim == 3 else self.convolutions(x)[0]
            learns = torch.is_grad_enabled() and not frozen
            activate = partial(self.activations, learns=learns)
            outputs = backprop.forward(x, layers, activate=activate)
            return outputs if member is None else outputs[member]
        if member is not None:
            layers = [Weights(*(p[member] for p in layer if p is not None)) for layer in layers]
        if not torch.is_grad_enabled():
            return backprop.forward(x, layers)
        parameters = () if frozen else (p for layer in layers for p in layer if p is not None)
        return Backprop.apply(x, layers, *parameters)


def actor_network(inputs: int, outputs: int, config: LevelConfig) -> MLP:
    """The network of an actor."""
    return MLP([inputs, *config.layers, outputs], config.layer_norm, options=config.network)


class Critics(MLP):
    """An ensemble of Q functions, which take the action as their last inputs."""

    def __init__(self, inputs: int, outputs: int, config: LevelConfig) -> None:
        layer_norm = config.layer_norm or config.critic_layer_norm
        super().__init__([inputs, *config.layers, outputs], layer_norm, NUM_CRITICS, config.network)

    def q(self, inputs: Tensor, action: Tensor) -> Tensor:
        """[K, B] values of [B, A] actions."""
        return self.forward(torch.cat([inputs, action], -1)).squeeze(-1)

    def verdict(self, x: Tensor, rule: str) -> Tensor:
        """[B, outputs] of the `first` member, or the `min` or `mean` of all. They do not learn."""
        if rule == "first":
            return self.forward(x, member=0, frozen=True)
        values = self.forward(x, frozen=True)
        return values.amin(0) if rule == "min" else values.mean(0)


class ChoiceCritics(Critics):
    """Critics with one output for each action."""

    def q(self, inputs: Tensor, action: Tensor) -> Tensor:
        return (self.forward(inputs) * action).sum(-1)


class Temperature(nn.Module):
    """The weight alpha of the entropy, learned as its logarithm."""

    def __init__(self, initial: float) -> None:
        super().__init__()
        self.log = nn.Parameter(torch.tensor(math.log(initial)))

    def forward(self) -> Tensor:
        return self.log.detach().exp()
