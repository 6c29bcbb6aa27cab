"""Mixers, which join the agents' Q-values into the team's.

B is a minibatch of the team's steps, S its slots, and K the critics of each agent. A mixer never
falls where an agent's value rises, so the team's greedy action is the agents' greedy actions.
"""

from abc import ABC, abstractmethod
from typing import Any

from torch import Generator, Tensor, nn
from torch.nn import functional as F

from hrl.config.team import MonotonicMixerConfig
from hrl.networks.mlp import MLP


def monotonic_mix(q: Tensor, w1: Tensor, b1: Tensor, w2: Tensor, b2: Tensor) -> Tensor:
    """[K, B] QMIX's mixing network, |w2| . elu(q |W1| + b1) + b2 (Rashid et al. 2018, Fig. 2a).

    Args:
        q: [K, B, S] the agents' values.
        w1, b1, w2, b2: [B, S, E], [B, E], [B, E] and [B], for E hidden units.
    """
    hidden = F.elu((q.unsqueeze(-1) * w1.abs()).sum(-2) + b1)
    return (hidden * w2.abs()).sum(-1) + b2


class Mixer(nn.Module, ABC):
    """Maps [K, B, S] values, which are 0 in empty slots, and [B, G] states to [K, B] values."""

    def __init__(self, slots: int, state_size: int, config: Any) -> None:
        super().__init__()

    def initialise(self, generator: Generator) -> None:
        """Draw the initial weights."""
        for network in self.children():
            assert isinstance(network, MLP)
            network.initialise(generator, small_output=False)

    @abstractmethod
    def forward(self, q: Tensor, state: Tensor) -> Tensor: ...


class SumMixer(Mixer):
    """VDN's mixer, which has no weights."""

    def forward(self, q: Tensor, state: Tensor) -> Tensor:
        return q.sum(-1)


class MonotonicMixer(Mixer):
    """QMIX's mixer, whose weights hypernetworks compute from the state."""

    def __init__(self, slots: int, state_size: int, config: MonotonicMixerConfig) -> None:
        super().__init__(slots, state_size, config)
        units, hidden = config.mixer_size, config.hypernet_size
        self.w1 = MLP([state_size, hidden, slots * units], layer_norm=True)
        self.b1 = MLP([state_size, units], layer_norm=False)
        self.w2 = MLP([state_size, hidden, units], layer_norm=True)
        self.b2 = MLP([state_size, units, 1], layer_norm=True)

    def forward(self, q: Tensor, state: Tensor) -> Tensor:
        w1 = self.w1(state).unflatten(-1, (q.shape[-1], -1))
        return monotonic_mix(q, w1, self.b1(state), self.w2(state), self.b2(state).squeeze(-1))
