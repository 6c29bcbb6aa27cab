"""Value networks: state-value functions, and ensembles of Q-functions."""

from functools import reduce

import torch
from torch import Tensor

from hrl.config.learner import LevelConfig
from hrl.networks.mlp import MLP, lstm_for


def _along_components(weights: Tensor, values: Tensor) -> Tensor:
    return weights.view(-1, *[1] * (values.ndim - 1))


def pessimistic(q: Tensor, weights: Tensor | None) -> Tensor:
    """The minimum of [K, ...] critics' values, as in clipped double Q-learning.

    For a reward component of negative weight, the pessimistic value is the maximum.
    """
    if weights is not None:
        signs = _along_components(1 - 2 * (weights < 0), q[0])
        return signs * pessimistic(signs * q, None)
    return q.amin(0) if q.requires_grad else reduce(torch.minimum, q.unbind())  # as is quickest


def value_network(inputs: int, outputs: int, config: LevelConfig) -> MLP:
    return MLP(
        [inputs, *config.critic_widths, outputs],
        config.layer_norm or config.critic_layer_norm,
        options=config.network,
        lstm=lstm_for(config, 0, config.critic_widths[0], 1),
        factory=config.network_spec.factories.critic_factory,
    )


class Critics(MLP):
    """An ensemble of K Q-functions, whose last `actions` inputs are the action.

    Under a vector reward they learn each component, on an axis that comes before B.
    """

    reward_weights: Tensor | None
    gains: Tensor | None  # factors on the inputs, which put actions in the environment's units

    def __init__(self, inputs: int, outputs: int, config: LevelConfig, actions: int = 0) -> None:
        widths, members = config.critic_widths, config.num_critic_replicas
        weights = config.network_spec.reward_weights
        super().__init__(
            [inputs, *widths, outputs * len(weights or [1])],
            config.layer_norm or config.critic_layer_norm,
            members,
            config.network,
            lstm_for(config, actions, widths[0], members),
            config.network_spec.factories.critic_factory,
        )
        given = None if weights is None else torch.tensor(weights)
        self.register_buffer("reward_weights", given, persistent=False)
        units = config.network_spec.action_units
        gains = torch.tensor([1.0] * (inputs - actions) + list(units)) if units else None
        self.register_buffer("gains", gains, persistent=False)

    def values(self, x: Tensor, member: int | None = None, frozen: bool = False) -> Tensor:
        """As `forward`, but with the reward's components on an axis of their own."""
        outputs = self.forward(x if self.gains is None else x * self.gains, member, frozen)
        if self.reward_weights is None:
            return outputs
        return outputs.unflatten(-1, (len(self.reward_weights), -1)).transpose(-2, -3)

    def q(self, inputs: Tensor, action: Tensor) -> Tensor:
        """[K, B] values of [B, A] actions."""
        return self.values(torch.cat([inputs, action], -1)).squeeze(-1)

    def pessimistic(self, inputs: Tensor, action: Tensor) -> Tensor:
        """[B] the minimum of the members' Q-values, which a TD target takes."""
        return pessimistic(self.q(inputs, action), self.reward_weights)

    def q_for_actor(self, x: Tensor, rule: str) -> Tensor:
        """[B, outputs] Q-values by `rule`: `first`, `min` or `mean`. The critics are frozen."""
        values = self.values(x, 0 if rule == "first" else None, frozen=True)
        if rule == "min":
            values = pessimistic(values, self.reward_weights)
        values, weights = values.mean(0) if rule == "mean" else values, self.reward_weights
        return values if weights is None else (_along_components(weights, values) * values).sum(0)

    def value_for_actor(self, inputs: Tensor, action: Tensor, rule: str) -> Tensor:
        """[B] that Q-value of [B, A] actions."""
        return self.q_for_actor(torch.cat([inputs, action], -1), rule).squeeze(-1)


class DiscreteCritics(Critics):
    """Critics with one output for each action. `action` is one-hot, or holds probabilities."""

    def q(self, inputs: Tensor, action: Tensor) -> Tensor:
        return (self.values(inputs) * action).sum(-1)

    def pessimistic(self, inputs: Tensor, action: Tensor) -> Tensor:
        return (pessimistic(self.values(inputs), self.reward_weights) * action).sum(-1)

    def value_for_actor(self, inputs: Tensor, action: Tensor, rule: str) -> Tensor:
        return (self.q_for_actor(inputs, rule) * action).sum(-1)
