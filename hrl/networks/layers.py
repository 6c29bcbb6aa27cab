"""Convolutions, batch normalisation, dropout and the LSTM, each for a whole ensemble at once."""

from math import ceil

import torch
from torch import Generator, Tensor, nn
from torch.nn import functional as F

from hrl.config.learner import NetworkConfig

DROPOUT = 0.5
MIN_STD = 1e-3
MOMENTUM = 0.01  # of batch normalisation's running statistics


class Convolutions(nn.Module):
    """Replaces the height-width-channel image at the start of the inputs by its features."""

    def __init__(self, config: NetworkConfig, members: int) -> None:
        super().__init__()
        self.config, self.members = config, members
        self.weights, self.biases = nn.ParameterList(), nn.ParameterList()
        self._paddings = []  # so that a stride of 1 keeps the size
        channels, sides = config.image_channels, [config.image_width, config.image_height]
        for filters, size, stride in zip(
            config.filters, config.kernel_sizes, config.strides, strict=True
        ):
            self.weights.append(torch.zeros(members * filters, channels, size, size))
            self.biases.append(torch.zeros(members * filters))
            totals = [max(size - (side % stride or stride), 0) for side in sides]
            self._paddings.append([n for total in totals for n in (total // 2, ceil(total / 2))])
            channels, sides = filters, [ceil(side / stride) for side in sides]
        self.features = channels * sides[0] * sides[1]

    def initialise(self, generator: Generator) -> None:
        """Draw the weights uniformly within 1 / sqrt(fan-in)."""
        for weight in self.weights:
            bound = weight[0].numel() ** -0.5
            weight.uniform_(-bound, bound, generator=generator)

    def forward(self, inputs: Tensor) -> Tensor:
        """[B, image + rest] to [K, B, features + rest]."""
        config = self.config
        shape = (config.image_height, config.image_width, config.image_channels)
        x = inputs[:, : config.image_size].unflatten(1, shape).permute(0, 3, 1, 2).contiguous()
        for depth, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            x, groups = F.pad(x, self._paddings[depth]), self.members if depth else 1
            x = F.conv2d(x, weight, bias, config.strides[depth], groups=groups)
            x = getattr(F, config.act_fun)(x)
        features = x.reshape(-1, self.members, self.features).transpose(0, 1) / self.features
        return torch.cat(
            [features, inputs[:, config.image_size :].expand(self.members, -1, -1)], -1
        )


class BatchNorm(nn.Module):
    """Batch normalisation of [..., B, N]. Outside training it uses the running statistics."""

    mean: Tensor
    variance: Tensor

    def __init__(self, row: Tensor) -> None:
        super().__init__()
        self.gain = nn.Parameter(torch.ones_like(row))
        self.shift = nn.Parameter(torch.zeros_like(row))
        self.register_buffer("mean", torch.zeros_like(row))
        self.register_buffer("variance", torch.ones_like(row))

    def forward(self, x: Tensor, training: bool) -> Tensor:
        mean, variance = self.mean, self.variance
        if training:
            mean = x.mean(-2, keepdim=True)
            variance = (x - mean).square().mean(-2, keepdim=True)
            self.mean.lerp_(mean.detach(), MOMENTUM)
            self.variance.lerp_(variance.detach(), MOMENTUM)
        return torch.addcmul(self.shift, x - mean, self.gain * (variance + 1e-5).rsqrt())


class Activations(nn.Module):
    """What follows each hidden layer: batch normalisation, the activation, then dropout.

    Args:
        rows: a bias of each hidden layer, for its shape.
    """

    generator: Generator

    def __init__(self, config: NetworkConfig, rows: list[Tensor]) -> None:
        super().__init__()
        self.config = config
        self.norms = nn.ModuleList(BatchNorm(row) for row in rows if config.batch_norm)

    def forward(self, x: Tensor, depth: int, training: bool) -> Tensor:
        if self.norms:
            x = self.norms[depth](x, training)
        x = getattr(F, self.config.act_fun)(x)
        if self.config.dropout and training:
            kept = torch.empty_like(x).bernoulli_(1 - DROPOUT, generator=self.generator)
            return x * kept / (1 - DROPOUT)
        return x


class Standardiser(nn.Module):
    """A module whose buffers standardise values x of size O as (x - `shift`) `scale`."""

    count: Tensor
    sums: Tensor  # [2, O] of the values so far, and of their squares
    shift: Tensor
    scale: Tensor

    def _fit(self, values: Tensor) -> None:
        """Take [N, O] more values into the running mean and standard deviation."""
        precise = values.double()
        self.count.add_(len(precise))
        self.sums.add_(torch.stack([precise, precise.square()]).sum(1))
        mean, mean_square = self.sums / self.count
        self.shift.copy_(mean)
        self.scale.copy_((mean_square - mean.square()).clamp(min=MIN_STD**2).rsqrt())


def with_rnn_state(state: Tensor | None, inputs: Tensor) -> Tensor:
    """Put a hidden state, if there is one, in front of a network's `inputs`."""
    return inputs if state is None else torch.cat([state, inputs], -1)


class LSTM(nn.Module):
    """One ReLU layer of `width` units and then an LSTM cell, for each of K `members`.

    The hidden state comes first in the inputs, so a recurrent network is still a function of one
    row, and scoring a candidate action advances nothing. The cell reads the first `remembered`
    inputs and the last `actions`. Goals lie between those, so a stored state stays valid when they
    are relabelled.
    """

    def __init__(self, remembered: int, actions: int, width: int, size: int, members: int) -> None:
        super().__init__()
        self.remembered, self.actions, self.size, self.members = remembered, actions, size, members
        self.state_size = members * 2 * size
        self.encoder_weight = nn.Parameter(torch.zeros(members, remembered + actions, width))
        self.encoder_bias = nn.Parameter(torch.zeros(members, 1, width))
        self.input_weight = nn.Parameter(torch.zeros(members, width, 4 * size))
        self.hidden_weight = nn.Parameter(torch.zeros(members, size, 4 * size))
        self.bias = nn.Parameter(torch.zeros(members, 1, 4 * size))

    @torch.no_grad()
    def initialise(self, generator: Generator) -> None:
        """Draw the weights uniformly within 1 / sqrt(fan-in), and set the forget bias to 1."""
        for weight in (self.encoder_weight, self.input_weight, self.hidden_weight):
            bound = weight.shape[1] ** -0.5
            weight.uniform_(-bound, bound, generator=generator)
        self.bias[..., self.size : 2 * self.size] = 1

    def forward(self, x: Tensor) -> Tensor:
        """From [B, state + I] to [K, B, I + size]: the inputs, and the cell's new output."""
        inputs = x[:, self.state_size :].expand(self.members, -1, -1)
        return torch.cat([inputs, self._step(x)[0]], -1)

    def advance(self, x: Tensor) -> Tensor:
        """The next [B, state], from [B, state + I]."""
        return torch.cat(self._step(x), -1).transpose(0, 1).flatten(1)

    def unroll(
        self, state: Tensor, inputs: Tensor, restarts: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The states before and after each of W x L `inputs`, from the first [W, state].

        Args:
            restarts: [W L] the steps after which the state is zeros.
        """
        states, steps = [self._unpacked(state)], self._gate_inputs(inputs)
        for t, gate_inputs in enumerate(steps.unflatten(1, (len(state), -1)).unbind(2)):
            hidden, cell = self._cell(gate_inputs, *states[-1])
            if restarts is not None:
                anew = restarts.view(len(state), -1, 1)[:, t]
                hidden, cell = hidden.masked_fill(anew, 0), cell.masked_fill(anew, 0)
            states.append((hidden, cell))
        hidden, cell = (torch.stack(part, 2) for part in zip(*states, strict=True))
        packed = torch.cat([hidden, cell], -1).movedim(0, 2).flatten(2)  # [W, L + 1, state]
        return packed[:, :-1].flatten(0, 1), packed[:, 1:].flatten(0, 1)

    def _step(self, x: Tensor) -> tuple[Tensor, Tensor]:
        state, inputs = x[:, : self.state_size], x[:, self.state_size :]
        return self._cell(self._gate_inputs(inputs), *self._unpacked(state))

    def _unpacked(self, state: Tensor) -> tuple[Tensor, Tensor]:
        both = state.unflatten(1, (self.members, 2, self.size)).transpose(0, 1)
        return both[:, :, 0], both[:, :, 1]

    def _gate_inputs(self, inputs: Tensor) -> Tensor:
        """[K, B, 4 size] what the inputs add to the gates."""
        x = inputs[:, : self.remembered]
        if self.actions:
            x = torch.cat([x, inputs[:, -self.actions :]], -1)
        x = x.expand(self.members, -1, -1)
        encoded = torch.baddbmm(self.encoder_bias, x, self.encoder_weight).relu()
        return torch.baddbmm(self.bias, encoded, self.input_weight)

    def _cell(self, gate_inputs: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        gates = torch.baddbmm(gate_inputs, hidden, self.hidden_weight)
        i, f, g, o = gates.chunk(4, -1)
        cell = f.sigmoid() * cell + i.sigmoid() * g.tanh()
        return o.sigmoid() * cell.tanh(), cell
