"""SAC with a learned temperature and no value network (Haarnoja et al. 2018, arXiv:1812.05905).

This module has the entropy bonus, the actor's loss and the temperature. The critics are trained by
the shared update, `OffPolicyLearner.update`.
"""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from hrl.agents.off_policy import OffPolicyAgent
from hrl.config.learner import SACConfig
from hrl.errors import UserError
from hrl.learners import losses
from hrl.learners.base import BaseLearner, Metrics
from hrl.learners.off_policy import OfAction, OffPolicyLearner
from hrl.networks.actors import Actor, CategoricalActor, DiscreteActor, GaussianActor
from hrl.networks.critics import Critics, DiscreteCritics


def temperature_loss(
    log_temperature: Tensor,
    log_prob: Tensor,
    target_entropy: Tensor | float,
    weight: Tensor | None = None,
) -> Tensor:
    """Raises alpha while the entropy, -`log_prob` [B], is below its target (Eq. 18).

    The loss is linear in log alpha, and not in alpha as in the paper. `log_temperature` is a
    scalar, or [B] if each task has its own.
    """
    if weight is None and not log_temperature.ndim:  # the same loss, in fewer kernels
        return -log_temperature * (log_prob.detach().mean() + target_entropy)
    return losses.actor_loss(log_temperature * (log_prob.detach() + target_entropy), None, weight)


def discrete_target_entropy(allowed: Tensor) -> Tensor:
    """The entropy of a policy that gives one of N `allowed` actions 90% of the probability.

    The other actions share the rest equally. If N is 1, the entropy is 0.
    """
    target = 0.1 * (10 * (allowed - 1).clamp(min=1)).log() - 0.9 * math.log(0.9)
    return target * (allowed > 1)


class Temperature(nn.Module):
    """The entropy temperature alpha of each task, learned as its logarithm unless it is fixed.

    Args:
        mask_size: the size of the action mask, which follows the one-hot task id in the inputs.
    """

    def __init__(self, config: SACConfig, mask_size: int) -> None:
        super().__init__()
        tasks, first = config.network_spec.tasks, config.fixed_alpha or config.initial_temperature
        log = torch.full((tasks,) if tasks > 1 else (), math.log(first))
        self._task_entries = slice(-tasks - mask_size, -mask_size or None)
        if config.fixed_alpha is None:
            self.log = nn.Parameter(log)
        else:
            self.register_buffer("log", log, persistent=False)

    def log_at(self, inputs: Tensor) -> Tensor:
        """Log alpha for an actor's [B, I] inputs: a scalar, or [B] if there are several tasks."""
        return inputs[:, self._task_entries].detach() @ self.log if self.log.ndim else self.log

    def forward(self, inputs: Tensor) -> Tensor:
        return self.log_at(inputs).detach().exp()


class SAC(OffPolicyLearner):
    """Trains a stochastic actor to maximise the Q-value plus alpha times its entropy (Eq. 9)."""

    actor_class: ClassVar[Callable[..., Actor]] = GaussianActor
    actor: GaussianActor
    config: SACConfig

    @classmethod
    def variant(cls, config: SACConfig, discrete: bool, central: bool) -> type[BaseLearner]:
        if not discrete:
            return SAC
        if not central:
            return DiscreteSAC
        return ExpectedSAC if config.q_per_action else GumbelSAC

    @cached_property
    def temperature(self) -> Temperature:
        return Temperature(self.config, self.actor.mask_size).to(self.generator.device)

    def _actor_parameters(self) -> dict[str, Tensor]:
        # The two losses share no parameter, so one step on their sum is a step on each.
        return super()._actor_parameters() | {"log_temperature": self.temperature.log}

    def next_action(self, actor_input: Tensor) -> tuple[Tensor, Tensor | None]:
        action, log_prob = self._sample(actor_input)
        if not self.config.use_entropy_reward:
            return action, None
        return action, -self.temperature(actor_input) * log_prob

    def _sample(self, actor_input: Tensor) -> tuple[Tensor, Tensor]:
        """The [B, A] action in the soft value (Eq. 3), and its [B] log probability."""
        return self.actor.sample(actor_input, self.generator)

    def frozen_action(self, actor_input: Tensor) -> Tensor:
        with self.actor.network.frozen():
            return self.actor.sample(actor_input, self.generator)[0]

    def actor_objective(
        self, actor_input: Tensor, value: OfAction, weight: Tensor | None
    ) -> tuple[Tensor, Tensor, Metrics]:
        action, log_prob = self._sample(actor_input)
        loss = losses.actor_loss(value(action), -self.temperature(actor_input) * log_prob, weight)
        alpha_loss, metrics = self._temperature_loss(actor_input, log_prob, weight)
        return loss + alpha_loss, action, metrics | {"actor_loss": loss.detach()}

    def _temperature_loss(
        self, actor_input: Tensor, log_prob: Tensor, weight: Tensor | None
    ) -> tuple[Tensor, Metrics]:
        given, log = self.config.target_entropy, self.temperature.log_at(actor_input)
        target = self.default_target_entropy(actor_input) if given is None else given
        metrics = {"entropy": -log_prob.detach(), "temperature": log.detach().exp()}
        return temperature_loss(log, log_prob, target, weight), metrics

    def default_target_entropy(self, actor_input: Tensor) -> Tensor | float:
        """The target entropy, unless `target_entropy` is given."""
        if isinstance(self.actor, DiscreteActor):
            mask = self.actor.mask(actor_input)
            allowed = self.actor.per_head(lambda head: head.sum(-1, keepdim=True), mask)
            return discrete_target_entropy(allowed).sum(-1).mean()
        return -self.actor.action_size

    def parts(self) -> dict[str, Any]:
        return super().parts() | {"temperature": self.temperature}


class BoltzmannActor(DiscreteActor):
    """Discrete SAC's policy, softmax(min Q / alpha). Its only network is the critics."""

    network: DiscreteCritics

    def __init__(self, input_size: int, action_size: int, config: SACConfig) -> None:
        super().__init__(DiscreteCritics(input_size, action_size, config), action_size, config)
        self.temperature = Temperature(config, action_size)
        self.rule = config.actor_value or "min"

    def outputs(self, inputs: Tensor) -> Tensor:
        value = self.network.q_for_actor(inputs, self.rule)
        # Subtract the best allowed value, so that no logit falls to the mask's at a small alpha.
        best = self.per_head(
            lambda head: head.amax(-1, keepdim=True).expand_as(head), self.masked(value, inputs)
        )
        return (value - best) / self.temperature(inputs).unsqueeze(-1)


class ExpectedSAC(SAC):
    """The critics give a Q-value for each action, so expectations over the policy are exact."""

    actor_class: ClassVar[Callable[..., Actor]] = CategoricalActor
    has_q_per_action = True
    actor: DiscreteActor  # type: ignore[assignment]

    def _sample(self, actor_input: Tensor) -> tuple[Tensor, Tensor]:
        """The probability of each action, and the expected log probability."""
        logits = self.actor.logits(actor_input)
        return self.actor.probabilities(logits), -self.actor.entropy(logits)

    def target_action(self, actor_input: Tensor) -> Tensor:
        return self.current_action(actor_input)  # a sample, as the others' critics know them


class DiscreteSAC(ExpectedSAC):
    """Local critics see no more than the actor, so the best policy follows from them exactly."""

    actor_class, acts_by_critics = BoltzmannActor, True
    actor: BoltzmannActor

    def _make_critics(self, input_size: int) -> Critics:
        for name, given in {
            "l2_penalty": self.config.l2_penalty,
            "actor_factory": self.config.network.actor_factory,
        }.items():
            if given:
                raise UserError(f"discrete SAC has no actor network for {name}; leave it out")
        return self.actor.network

    @cached_property
    def temperature(self) -> Temperature:
        return self.actor.temperature

    def _actor_parameters(self) -> dict[str, Tensor]:
        return {"log_temperature": self.temperature.log}

    def policy_value(self, actor_input: Tensor, value: OfAction) -> Tensor:
        return self.value(actor_input, self.actor.probabilities(self.actor.logits(actor_input)))

    def deterministic_value(self, actor_input: Tensor, critic_input: Tensor) -> Tensor:
        return self.value(actor_input, self.actor(actor_input))

    def actor_objective(
        self, actor_input: Tensor, value: OfAction, weight: Tensor | None
    ) -> tuple[Tensor, Tensor, Metrics]:
        """The policy follows from the critics, so this trains only the temperature."""
        with torch.no_grad():
            probabilities, log_prob = self._sample(actor_input)
        alpha_loss, metrics = self._temperature_loss(actor_input, log_prob, weight)
        return alpha_loss, probabilities, metrics

    def parts(self) -> dict[str, Any]:
        held_by_actor = ("critics", "temperature")
        return {name: part for name, part in super().parts().items() if name not in held_by_actor}


class GumbelSAC(SAC):
    """Discrete SAC under central critics, which take every agent's action as an input.

    Those give no Q-value for each action, so the actor is a network of its own, and is trained
    through the Gumbel-softmax estimator.
    """

    actor_class = CategoricalActor


LEARNER = SAC


class FeedForwardPolicy(OffPolicyAgent):
    """A flat SAC policy, to pass to `RLAlgorithm`."""

    algorithm, hierarchical = "SAC", False


class GoalConditionedPolicy(OffPolicyAgent):
    """A goal-conditioned hierarchy, with one SAC learner per level."""

    algorithm, hierarchical = "SAC", True
