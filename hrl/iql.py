"""Implicit Q-learning (Kostrikov et al. 2022, arXiv:2110.06169).

No value is ever asked of an action outside the data, except by DDPG+BC's actor. In a goal task this
is OGBench's GCIQL (Park et al., arXiv:2410.20092).
"""

from typing import Any

import torch
from torch import Tensor, nn

from hrl.agents.offline import OfflineAgent
from hrl.config.offline import IQLConfig
from hrl.errors import UserError
from hrl.learners import losses
from hrl.learners.base import Metrics
from hrl.learners.off_policy import Batch
from hrl.learners.offline import OfflineLearner, advantage_weights, expectile_loss
from hrl.networks.actors import Actor
from hrl.networks.critics import Critics, value_network
from hrl.networks.optim import TargetNetwork


def ddpg_bc_loss(q: Tensor, log_likelihood: Tensor, bc_weight: float) -> Tensor:
    """Minus the mean of Q / mean |Q| + alpha log pi(a), from [B] of each (Fujimoto and Gu 2021)."""
    scale = q.detach().abs().mean() + 1e-6
    return losses.actor_loss(q / scale, bc_weight * log_likelihood, None)


class IQL(OfflineLearner):
    """V is an expectile of the target critics' Q, and each Q regresses on r + gamma V(s')."""

    config: IQLConfig

    def __init__(self, actor: Actor, critic_input_size: int, config: IQLConfig, *_: Any) -> None:
        super().__init__(actor, critic_input_size, config)
        if config.network_spec.reward_weights is not None:
            raise UserError("IQL needs a scalar reward, and this one is a vector; sum it")
        if config.network_spec.discrete and config.actor_loss != "awr":
            raise UserError("DDPG+BC needs continuous actions; use --actor_loss awr")
        actions, device = actor.action_size, self.generator.device
        self.critics = Critics(critic_input_size + actions, 1, config, actions).to(device)
        self.state_value = value_network(critic_input_size, 1, config).to(device)
        self.target_critics = TargetNetwork(self.critics)
        # The two losses share no parameter, so one step on their sum is a step on each.
        both = nn.ModuleDict({"q": self.critics, "v": self.state_value})
        self.critic_optimiser = self.optimiser(both.named_parameters(), config.critic_lr)

    def initialise(self, seed: int) -> None:
        super().initialise(seed)
        for network in (self.critics, self.state_value):
            network.initialise(self.generator)
        self.update_targets(tau=1.0)

    def advantage(self, inputs: Tensor, action: Tensor) -> Tensor:
        """[B] the lesser target Q minus V. Only V has a gradient."""
        with torch.no_grad():
            q = self.target_critics.network.pessimistic(inputs, action)
        return q - self.state_value(inputs).squeeze(-1)

    def update(self, batch: Batch, *_: Any) -> Metrics:
        with torch.no_grad():
            next_value = self.state_value(batch.next_critic_input).squeeze(-1)
            target = losses.td_target(batch.reward, batch.discount, next_value, None)
        q = self.critics.q(batch.critic_input, batch.action)
        advantage = self.advantage(batch.critic_input, batch.action)
        value_loss = expectile_loss(advantage, advantage, self.config.expectile)  # Eq. 5
        critic_loss = losses.critic_loss(q, target, None, False)  # Eq. 6
        if self.critic_optimiser:
            self.critic_optimiser.minimise(value_loss + critic_loss)
        metrics = {"value_loss": value_loss, "critic_loss": critic_loss, "q": q}
        metrics = {name: value.detach() for name, value in metrics.items()}
        return metrics | {"reward": batch.reward} | self._update_actor(batch, advantage)

    def _update_actor(self, batch: Batch, advantage: Tensor) -> Metrics:
        inputs, config = batch.actor_input, self.config
        if config.actor_loss == "ddpg_bc":
            q = self.critics.value_for_actor(inputs, self.actor(inputs), "min")
            cloning = self.log_likelihood(inputs, batch.action)
            return self.finish(ddpg_bc_loss(q, cloning, config.bc_weight))
        if inputs is not batch.critic_input:  # the actor has goals of its own
            with torch.no_grad():
                advantage = self.advantage(inputs, batch.action)
        weight = advantage_weights(advantage, config.awr_temperature)
        return self.imitate(inputs, batch.action, weight)

    def update_targets(self, tau: float) -> None:
        self.target_critics.update(tau)

    def parts(self) -> dict[str, Any]:
        critics = {"critics": self.critics, "target_critics": self.target_critics.network}
        return critics | {"state_value": self.state_value}


LEARNER = IQL


class FeedForwardPolicy(OfflineAgent):
    """A flat IQL policy, to pass to `RLAlgorithm` with a `dataset`."""

    algorithm, hierarchical = "IQL", False


class GoalConditionedPolicy(OfflineAgent):
    """The planner over an IQL worker."""

    algorithm, hierarchical = "IQL", True
