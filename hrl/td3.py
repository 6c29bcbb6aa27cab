"""TD3 (Fujimoto et al. 2018, arXiv:1802.09477).

This module has the deterministic policy gradient and target policy smoothing. Clipped double
Q-learning and the policy delay are in the shared update, `OffPolicyLearner.update`.
"""

from collections.abc import Callable
from typing import Any, ClassVar

from torch import Generator, Tensor

from hrl.agents.off_policy import OffPolicyAgent
from hrl.config.learner import TD3Config
from hrl.learners import losses
from hrl.learners.base import BaseLearner, Metrics
from hrl.learners.off_policy import OfAction, OffPolicyLearner
from hrl.networks.actors import Actor, CategoricalActor, DeterministicActor
from hrl.networks.draws import normal_like
from hrl.networks.optim import TargetNetwork


def clipped_noise(noise: Tensor, std: float, clip: float) -> Tensor:
    """clip(sigma e, -c, c), for standard normal `noise` e (Eq. 14)."""
    return (std * noise).clamp(-clip, clip)


def smoothed_action(action: Tensor, noise: Tensor, std: float, clip: float) -> Tensor:
    """Target policy smoothing of a [B, A] action, given standard normal `noise` (Eq. 14)."""
    return (action + clipped_noise(noise, std, clip)).clamp(-1, 1)


class DeterministicLearner(OffPolicyLearner):
    """Trains an actor by the deterministic policy gradient (Eq. 1)."""

    actor_class: ClassVar[Callable[..., Actor]] = DeterministicActor
    output_penalty = 0.0

    def current_action(self, actor_input: Tensor) -> Tensor:
        return self.actor(actor_input)

    def actor_objective(
        self, actor_input: Tensor, value: OfAction, weight: Tensor | None
    ) -> tuple[Tensor, Tensor, Metrics]:
        outputs = self.actor.outputs(actor_input)
        action = self._differentiable(outputs, actor_input)
        bonus = -self.output_penalty * outputs.square().mean(-1) if self.output_penalty else None
        loss = losses.actor_loss(value(action), bonus, weight)
        return loss, action, {"actor_loss": loss.detach()}

    def _differentiable(self, outputs: Tensor, actor_input: Tensor) -> Tensor:
        """The [B, A] action at which the actor's loss asks the critics."""
        assert isinstance(self.actor, DeterministicActor)
        return self.actor.squash(outputs)


class TD3(DeterministicLearner):
    """Its TD targets bootstrap from the target actor's smoothed action (Algorithm 1)."""

    default_actor_value = "first"
    config: TD3Config

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.target_actor: TargetNetwork[Any] = TargetNetwork(self.actor)
        self.targets.append(self.target_actor)
        self.next_actor = self.target_actor.network
        if self.config.output_penalty is not None:
            self.output_penalty = self.config.output_penalty

    @classmethod
    def variant(cls, config: TD3Config, discrete: bool, central: bool) -> type[BaseLearner]:
        if not discrete:
            return TD3
        return DiscreteTD3 if config.q_per_action else GumbelTD3

    def next_action(self, actor_input: Tensor) -> tuple[Tensor, None]:
        action = self.next_actor(actor_input)
        noise = normal_like(action, self.generator)
        std, clip = self.config.target_policy_noise, self.config.target_noise_clip
        return smoothed_action(action, noise, std, clip), None

    def parts(self) -> dict[str, Any]:
        return super().parts() | {"target_actor": self.target_actor.network}


class NoisyCategoricalActor(CategoricalActor):
    """Has no entropy bonus to keep it exploring, so a fraction `noise` of its actions is random."""

    def __init__(self, input_size: int, action_size: int, config: TD3Config) -> None:
        super().__init__(input_size, action_size, config)
        self.noise = config.noise

    def explore(self, inputs: Tensor, generator: Generator) -> Tensor:
        return self.or_uniform(super().explore(inputs, generator), self.noise, inputs, generator)


class GumbelTD3(TD3):
    """TD3 for discrete actions, by MADDPG's Gumbel-softmax estimator (Lowe et al. 2017).

    Target policy smoothing adds its noise to the logits.
    """

    actor_class, output_penalty = NoisyCategoricalActor, 1e-3
    actor: NoisyCategoricalActor

    def next_action(self, actor_input: Tensor) -> tuple[Tensor, None]:
        logits = self.target_actor.network.outputs(actor_input)
        std, clip = self.config.target_policy_noise, self.config.target_noise_clip
        noisy = logits + clipped_noise(normal_like(logits, self.generator), std, clip)
        return self.actor.greedy(self.actor.masked(noisy, actor_input)), None

    def _differentiable(self, outputs: Tensor, actor_input: Tensor) -> Tensor:
        return self.actor.relaxed(self.actor.masked(outputs, actor_input), self.generator)


class DiscreteTD3(GumbelTD3):
    """The critics give a Q-value for each action, so the actor's expected value is exact."""

    has_q_per_action = True

    def _differentiable(self, outputs: Tensor, actor_input: Tensor) -> Tensor:
        return self.actor.probabilities(self.actor.masked(outputs, actor_input))


LEARNER = TD3


class FeedForwardPolicy(OffPolicyAgent):
    """A flat TD3 policy, to pass to `RLAlgorithm`."""

    algorithm, hierarchical = "TD3", False


class GoalConditionedPolicy(OffPolicyAgent):
    """A goal-conditioned hierarchy, with one TD3 learner per level."""

    algorithm, hierarchical = "TD3", True
