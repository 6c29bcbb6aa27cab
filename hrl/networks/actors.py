"""Policy networks, which map [B, I] inputs to [B, A] actions in [-1, 1], or to one-hot ones."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import torch
from torch import Generator, Tensor, nn
from torch.distributions import Distribution, Independent, Normal
from torch.nn import functional as F

from hrl.config.learner import LevelConfig, SACConfig, SARSAConfig, TD3Config
from hrl.config.on_policy import DistributionConfig
from hrl.errors import UserError
from hrl.networks.draws import bernoulli, gumbel_like, normal_like, uniform
from hrl.networks.heads import MultiCategorical, log_softmax, one_hot_argmax, per_head
from hrl.networks.mlp import MLP, actor_network

MAX_SQUASHED = 1 - 1e-6  # the inverse of a squashing is infinite at the action bounds
FORBIDDEN = -1e9  # a logit of probability 0; finite, so that p log p is 0 and not NaN
SQUASHES: dict[str, Callable[[Tensor], Tensor]] = {
    "tanh": torch.tanh,
    "softsign": F.softsign,
    "hardtanh": F.hardtanh,
}


def ornstein_uhlenbeck(drift: Tensor, noise: Tensor, damping: float, std: float) -> Tensor:
    """A step of the Ornstein-Uhlenbeck process x <- (1 - kappa) x + sigma e, for `noise` e."""
    return (1 - damping) * drift + std * noise


def squashed_log_prob(
    unsquashed: Tensor, noise: Tensor, log_std: Tensor, squash: str = "tanh"
) -> Tensor:
    """[B] log density of squash(u), where u = mean + std * noise (Haarnoja et al. 2018, App. C).

    log(1 - tanh(u)^2) is written as 2 (log 2 - u - softplus(-2u)), which is exact at any u. The
    slope of softsign is (1 + |u|)^-2.
    """
    if squash == "tanh":
        squashing, offset = 2 * (unsquashed + F.softplus(-2 * unsquashed)), 2 * math.log(2)
    else:
        squashing, offset = 2 * unsquashed.abs().log1p(), 0
    constant = unsquashed.shape[-1] * (0.5 * math.log(2 * math.pi) + offset)
    return (squashing - 0.5 * noise.square() - log_std).sum(-1) - constant


def straight_through(noisy_logits: Tensor) -> Tensor:
    """The one-hot argmax, with the gradient of the softmax (Jang et al. 2017, section 2.2)."""
    soft = noisy_logits.softmax(-1)
    return one_hot_argmax(noisy_logits) + (soft - soft.detach())


class Actor(nn.Module, ABC):
    """A policy network. Calling it gives its deterministic action."""

    mask_size = 0  # the number of its last inputs that are an action mask

    def __init__(self, network: MLP, action_size: int, config: Any) -> None:
        super().__init__()
        self.network, self.action_size, self.config = network, action_size, config

    def outputs(self, inputs: Tensor) -> Tensor:
        """What it makes its action of: means, or the logits of all actions, allowed or not."""
        return self.network.forward(inputs)

    def exploit(self, inputs: Tensor, generator: Generator | None) -> Tensor:
        """The action outside of training. Without a `generator`, any draws are torch's global."""
        return self(inputs)

    @property
    def memory_size(self) -> int:
        """The size of its hidden state, which comes first in its inputs."""
        return self.network.lstm.state_size if self.network.lstm else 0

    def initialise(self, generator: Generator) -> None:
        """Draw the initial weights."""
        self.network.initialise(generator)

    def with_noise(self, memory: Tensor, generator: Generator) -> Tensor:
        """The hidden state for an exploring step, with any noise that is a part of that state."""
        return memory

    def remember(self, inputs: Tensor, action: Tensor) -> Tensor:
        """The next hidden state, after it took `action`."""
        assert self.network.lstm
        return self.network.lstm.advance(inputs)

    def executed(self, action: Tensor) -> Tensor:
        """The form of one of its actions that the environment gets."""
        return action

    @abstractmethod
    def explore(self, inputs: Tensor, generator: Generator) -> Tensor:
        """An action with exploration noise."""

    def explore_correlated(
        self, inputs: Tensor, generator: Generator, drift: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        """As `explore`, with temporally correlated noise, whose state `drift` it also returns."""
        return self.explore(inputs, generator), None

    @abstractmethod
    def log_likelihood(self, inputs: Tensor, action: Tensor) -> Tensor:
        """[B] how likely this actor is to take `action`, up to a positive affine map."""

    def uniform(self, inputs: Tensor, generator: Generator) -> Tensor:
        return uniform((len(inputs), self.action_size), generator)

    def or_uniform(
        self, action: Tensor, rate: float, inputs: Tensor, generator: Generator
    ) -> Tensor:
        """`action`, with each row replaced by a random action with probability `rate`."""
        if not rate:
            return action
        replaced = bernoulli(rate, (len(action), 1), generator)
        return torch.where(replaced, self.uniform(inputs, generator), action)


class DeterministicActor(Actor):
    """TD3's actor, which explores with Gaussian or Ornstein-Uhlenbeck noise."""

    def __init__(self, input_size: int, action_size: int, config: TD3Config | SARSAConfig) -> None:
        super().__init__(actor_network(input_size, action_size, config), action_size, config)
        self.squash = SQUASHES[config.output_activation]
        self.noise, self._damping = config.noise, config.noise_damping

    def forward(self, inputs: Tensor) -> Tensor:
        return self.squash(self.network.forward(inputs))

    def explore(self, inputs: Tensor, generator: Generator) -> Tensor:
        action = self.forward(inputs)
        stationary_std = self.noise / (1 - (1 - self._damping) ** 2) ** 0.5
        return action.add(normal_like(action, generator), alpha=stationary_std).clamp(-1, 1)

    def explore_correlated(
        self, inputs: Tensor, generator: Generator, drift: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        if self._damping == 1:
            return self.explore(inputs, generator), None
        action = self.forward(inputs)
        drift = torch.zeros_like(action) if drift is None else drift
        drift = ornstein_uhlenbeck(drift, normal_like(action, generator), self._damping, self.noise)
        return (action + drift).clamp(-1, 1), drift

    def log_likelihood(self, inputs: Tensor, action: Tensor) -> Tensor:
        return -(action - self.forward(inputs)).square().sum(-1)


class GaussianActor(Actor):
    """SAC's actor: a squashed diagonal Gaussian."""

    config: SACConfig

    def __init__(self, input_size: int, action_size: int, config: SACConfig) -> None:
        shared = config.std_form == "shared"
        outputs = action_size if shared else 2 * action_size
        super().__init__(actor_network(input_size, outputs, config), action_size, config)
        self._squash = SQUASHES[config.output_activation]
        if shared:  # it starts within its bounds, where it has a gradient
            first = torch.zeros(action_size).clamp(config.min_log_std, config.max_log_std)
            self.log_std = nn.Parameter(first)

    def _gaussian(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        config, outputs = self.config, self.network.forward(inputs)
        if config.std_form == "shared":
            mean, log_std = outputs, self.log_std.expand_as(outputs)
        else:
            mean, log_std = outputs.chunk(2, -1)
        if config.std_form == "softplus":  # the clamp keeps softplus from underflowing to 0
            log_std = F.softplus(log_std.clamp(min=-80)).log()
        return mean, log_std.clamp(config.min_log_std, config.max_log_std)

    def _draw(self, inputs: Tensor, generator: Generator) -> tuple[Tensor, Tensor, Tensor]:
        mean, log_std = self._gaussian(inputs)
        noise = normal_like(log_std, generator)
        return torch.addcmul(mean, log_std.exp(), noise), noise, log_std

    def forward(self, inputs: Tensor) -> Tensor:
        return self._squash(self._gaussian(inputs)[0])

    def sample(self, inputs: Tensor, generator: Generator) -> tuple[Tensor, Tensor]:
        """A reparameterised sample (arXiv:1812.05905, Eq. 8), and its [B] log density."""
        unsquashed, noise, log_std = self._draw(inputs, generator)
        squash = self.config.output_activation
        return self._squash(unsquashed), squashed_log_prob(unsquashed, noise, log_std, squash)

    def explore(self, inputs: Tensor, generator: Generator) -> Tensor:
        return self._squash(self._draw(inputs, generator)[0])

    def log_likelihood(self, inputs: Tensor, action: Tensor) -> Tensor:
        (mean, log_std), squash = self._gaussian(inputs), self.config.output_activation
        action = action.clamp(-MAX_SQUASHED, MAX_SQUASHED)
        unsquashed = action.atanh() if squash == "tanh" else action / (1 - action.abs())
        return squashed_log_prob(unsquashed, (unsquashed - mean) / log_std.exp(), log_std, squash)


class DiscreteActor(Actor):
    """A softmax over the allowed choices of each head. Calling it gives the likeliest, one-hot.

    The last A entries of its inputs are the action mask, which is 1 for each allowed choice.
    """

    def __init__(self, network: MLP, action_size: int, config: LevelConfig) -> None:
        super().__init__(network, action_size, config)
        self.mask_size, self.heads = action_size, config.network_spec.heads or (action_size,)

    def per_head(self, function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        return per_head(function, x, self.heads)

    def greedy(self, logits: Tensor) -> Tensor:
        """[B, A] the action that takes each head's largest logit."""
        return self.per_head(one_hot_argmax, logits)

    def probabilities(self, logits: Tensor) -> Tensor:
        """[B, A] the probability of each choice within its head."""
        return self.per_head(lambda head: head.softmax(-1), logits)

    def entropy(self, logits: Tensor) -> Tensor:
        """[B] the entropy of the whole action."""
        return MultiCategorical(logits, self.heads).entropy()

    def mask(self, inputs: Tensor) -> Tensor:
        return inputs[..., -self.mask_size :]

    def masked(self, scores: Tensor, inputs: Tensor) -> Tensor:
        """`scores`, with a logit of probability 0 for each action that is not allowed."""
        return scores.masked_fill(self.mask(inputs) == 0, FORBIDDEN)

    def logits(self, inputs: Tensor) -> Tensor:
        """[B, A] logits of the policy."""
        return self.masked(self.outputs(inputs), inputs)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.greedy(self.logits(inputs))

    def explore(self, inputs: Tensor, generator: Generator) -> Tensor:
        logits = self.logits(inputs)
        return self.greedy(logits + gumbel_like(logits, generator))

    def uniform(self, inputs: Tensor, generator: Generator) -> Tensor:
        noise = gumbel_like(self.mask(inputs), generator)
        return self.greedy(self.masked(noise, inputs))

    def or_uniform(
        self, action: Tensor, rate: Tensor | float, inputs: Tensor, generator: Generator
    ) -> Tensor:
        """Each head explores on its own, since one random action in all of many would be chaos."""
        if not isinstance(rate, Tensor) and not rate:
            return action

        def at_random(head: Tensor) -> Tensor:
            return bernoulli(rate, (*head.shape[:-1], 1), generator).expand_as(head)

        replaced = self.per_head(at_random, action)
        return torch.where(replaced, self.uniform(inputs, generator), action)

    def log_likelihood(self, inputs: Tensor, action: Tensor) -> Tensor:
        return (action * log_softmax(self.logits(inputs), self.heads)).sum(-1)


class CategoricalActor(DiscreteActor):
    """A network of logits, trained through the Gumbel-softmax relaxation of its samples."""

    def __init__(self, input_size: int, action_size: int, config: LevelConfig) -> None:
        super().__init__(actor_network(input_size, action_size, config), action_size, config)

    def relaxed(self, logits: Tensor, generator: Generator) -> Tensor:
        """A sample, with the gradient of its Gumbel-softmax relaxation."""
        return self.per_head(straight_through, logits + gumbel_like(logits, generator))

    def sample(self, inputs: Tensor, generator: Generator) -> tuple[Tensor, Tensor]:
        """A differentiable sample, and the [B] expectation of its log probability."""
        logits = self.logits(inputs)
        return self.relaxed(logits, generator), -self.entropy(logits)


class DistributionActor(Actor):
    """An on-policy actor: a distribution with a density, which can be differentiated twice."""

    small_output = True  # whether the last layer starts near zero
    config: DistributionConfig

    def __init__(self, network: MLP, action_size: int, config: DistributionConfig) -> None:
        super().__init__(network, action_size, config)
        network.autograd_only = True

    def initialise(self, generator: Generator) -> None:
        self.network.initialise(generator, xavier=True, small_output=self.small_output)

    def policy(self, inputs: Tensor) -> Distribution:
        """The distribution over actions at [B, I] `inputs`."""
        return self.distribution(self.outputs(inputs), inputs)

    @abstractmethod
    def distribution(self, outputs: Tensor, inputs: Tensor) -> Distribution:
        """The policy at [B, I] `inputs`, for which the network gave these `outputs`."""

    def log_likelihood(self, inputs: Tensor, action: Tensor) -> Tensor:
        return self.policy(inputs).log_prob(action)


class NormalActor(DistributionActor):
    """A diagonal Gaussian whose standard deviation is the same in all states.

    Its samples are unbounded, and it learns from them as they are. The environment gets them scaled
    and clipped.
    """

    def __init__(self, network: MLP, action_size: int, config: DistributionConfig) -> None:
        super().__init__(network, action_size, config)
        self.log_std = nn.Parameter(torch.full((action_size,), math.log(config.initial_std)))

    def distribution(self, outputs: Tensor, inputs: Tensor) -> Distribution:
        normal = Normal(outputs, self.log_std.exp(), validate_args=False)
        return Independent(normal, 1, validate_args=False)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.outputs(inputs)

    def explore(self, inputs: Tensor, generator: Generator) -> Tensor:
        mean = self.outputs(inputs)
        return torch.addcmul(mean, self.log_std.exp(), normal_like(mean, generator))

    def uniform(self, inputs: Tensor, generator: Generator) -> Tensor:
        return self.config.action_scale * super().uniform(inputs, generator)

    def executed(self, action: Tensor) -> Tensor:
        return (action / self.config.action_scale).clamp(-1, 1)


class SoftmaxActor(DistributionActor, DiscreteActor):
    """A categorical distribution over the allowed actions."""

    def distribution(self, outputs: Tensor, inputs: Tensor) -> Distribution:
        return MultiCategorical(self.masked(outputs, inputs), self.heads)

    def exploit(self, inputs: Tensor, generator: Generator | None) -> Tensor:
        if not self.config.sample_actions:
            return self.forward(inputs)
        if generator:
            return self.explore(inputs, generator)
        logits = self.logits(inputs)  # with Gumbel noise in a form that ONNX has
        return self.greedy(logits - (-torch.rand_like(logits).clamp(min=1e-20).log()).log())


def distribution_actor(
    input_size: int, action_size: int, config: DistributionConfig
) -> DistributionActor:
    """A categorical or a Gaussian actor, whichever suits the level's actions."""
    discrete = config.network_spec.discrete
    for name in ("initial_std", "action_scale"):
        if discrete and getattr(config, name) != getattr(DistributionConfig, name):
            raise UserError(
                f"{name} is for continuous actions, and these are discrete; leave it out"
            )
    if config.sample_actions and not discrete:
        raise UserError("sample_actions is for discrete actions, and these are not; leave it out")
    kind = SoftmaxActor if discrete else NormalActor
    return kind(actor_network(input_size, action_size, config), action_size, config)
