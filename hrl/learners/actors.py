"""Actors: from [B, I] inputs to [B, A] actions in [-1, 1]."""

from abc import ABC, abstractmethod

import torch
from torch import Generator, Tensor, nn

from hrl.config.levels import SACConfig, TD3Config
from hrl.learners.draws import chance, normal_like, uniform
from hrl.learners.losses import squashed_log_prob
from hrl.learners.networks import MLP, actor_network

LOG_STD_RANGE = (-20.0, 2.0)
ATANH_LIMIT = 1 - 1e-6  # atanh is infinite at the action bounds


class Actor(nn.Module, ABC):
    """Calling an actor gives its noise-free action."""

    network: MLP
    action_size: int

    @abstractmethod
    def explore(self, inputs: Tensor, generator: Generator) -> Tensor:
        """An action with exploration noise."""

    @abstractmethod
    def log_likelihood(self, inputs: Tensor, action: Tensor) -> Tensor:
        """[B] how likely this actor is to take `action`, up to a positive affine map."""

    def uniform(self, inputs: Tensor, generator: Generator) -> Tensor:
        """Any action, each as likely as the next."""
        return uniform((len(inputs), self.action_size), generator)

    def or_uniform(
        self, action: Tensor, rate: float, inputs: Tensor, generator: Generator
    ) -> Tensor:
        """`action`, with a share `rate` of its rows drawn uniformly instead."""
        if not rate:
            return action
        replaced = chance(rate, len(action), generator).unsqueeze(-1)
        return torch.where(replaced, self.uniform(inputs, generator), action)


class DeterministicActor(Actor):
    """TD3's actor, which explores with Gaussian noise."""

    def __init__(self, input_size: int, action_size: int, config: TD3Config) -> None:
        super().__init__()
        self.network = actor_network(input_size, action_size, config)
        self.action_size = action_size
        self.noise = config.noise

    def forward(self, inputs: Tensor) -> Tensor:
        return self.network.forward(inputs).tanh()

    def explore(self, inputs: Tensor, generator: Generator) -> Tensor:
        action = self.forward(inputs)
        return action.add(normal_like(action, generator), alpha=self.noise).clamp(-1, 1)

    def log_likelihood(self, inputs: Tensor, action: Tensor) -> Tensor:
        return -(action - self.forward(inputs)).square().sum(-1)


class GaussianActor(Actor):
    """SAC's actor: the tanh of a diagonal Gaussian."""

    def __init__(self, input_size: int, action_size: int, config: SACConfig) -> None:
        super().__init__()
        self.network = actor_network(input_size, 2 * action_size, config)
        self.action_size = action_size

    def _gaussian(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        mean, log_std = self.network.forward(inputs).chunk(2, -1)
        return mean, log_std.clamp(*LOG_STD_RANGE)

    def _draw(self, inputs: Tensor, generator: Generator) -> tuple[Tensor, Tensor, Tensor]:
        mean, log_std = self._gaussian(inputs)
        noise = normal_like(log_std, generator)
        return torch.addcmul(mean, log_std.exp(), noise), noise, log_std

    def forward(self, inputs: Tensor) -> Tensor:
        return self._gaussian(inputs)[0].tanh()

    def sample(self, inputs: Tensor, generator: Generator) -> tuple[Tensor, Tensor]:
        """A reparameterised action, and its [B] log density."""
        unsquashed, noise, log_std = self._draw(inputs, generator)
        return unsquashed.tanh(), squashed_log_prob(unsquashed, noise, log_std)

    def default_entropy(self, inputs: Tensor) -> float:
        """SAC's target for the mean entropy."""
        return -self.action_size

    def explore(self, inputs: Tensor, generator: Generator) -> Tensor:
        return self._draw(inputs, generator)[0].tanh()

    def log_likelihood(self, inputs: Tensor, action: Tensor) -> Tensor:
        mean, log_std = self._gaussian(inputs)
        unsquashed = action.clamp(-ATANH_LIMIT, ATANH_LIMIT).atanh()
        return squashed_log_prob(unsquashed, (unsquashed - mean) / log_std.exp(), log_std)
