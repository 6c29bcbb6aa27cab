"""What GCBC, IQL and HIQL share: their losses, and an actor that imitates recorded actions."""

from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor

from hrl.config.offline import GCBCConfig
from hrl.learners import losses
from hrl.learners.base import BaseLearner, Metrics
from hrl.networks.actors import Actor, CategoricalActor, DeterministicActor

MAX_WEIGHT = 100.0


def expectile_loss(error: Tensor, advantage: Tensor, expectile: float) -> Tensor:
    """The squared error, weighted by kappa where the advantage is positive and else by 1 - kappa.

    This is Eq. 5 of Kostrikov et al. 2022, where the advantage is the error itself.

    Args:
        error: [B], or [K, B] for K values, whose losses are summed.
        advantage: [B] treated as a constant.
    """
    weight = (1 - expectile) + (2 * expectile - 1) * (advantage.detach() >= 0)
    return (weight * error.square()).sum() / error.shape[-1]


def advantage_weights(advantage: Tensor, temperature: float) -> Tensor:
    """[B] min(100, exp(alpha A)), the weights of advantage-weighted regression (their Eq. 7)."""
    return (temperature * advantage.detach()).exp().clamp(max=MAX_WEIGHT)


def imitating_actor(input_size: int, action_size: int, config: GCBCConfig) -> Actor:
    """A softmax, or the mean of a Gaussian of constant deviation."""
    kind = CategoricalActor if config.network_spec.discrete else DeterministicActor
    return kind(input_size, action_size, config)


class OfflineLearner(BaseLearner):
    """Trains an actor on recorded actions. A subclass says how much each one counts."""

    actor_class: ClassVar[Callable[..., Actor]] = staticmethod(imitating_actor)

    def __init__(self, actor: Actor, critic_input_size: int, config: Any, *_: Any) -> None:
        super().__init__(actor, config)
        self.actor_optimiser = self.optimiser(actor.named_parameters(), config.actor_lr)

    def log_likelihood(self, inputs: Tensor, action: Tensor) -> Tensor:
        """[B] that of the recorded `action`, up to a constant. A Gaussian's deviation is 1."""
        scale = 1.0 if self.config.network_spec.discrete else 0.5
        return scale * self.actor.log_likelihood(inputs, action)

    def imitate(self, inputs: Tensor, action: Tensor, weight: Tensor | None = None) -> Metrics:
        """Take a gradient step on the weighted log-likelihood. That ends an update."""
        return self.finish(losses.actor_loss(self.log_likelihood(inputs, action), None, weight))

    def finish(self, actor_loss: Tensor) -> Metrics:
        """End an update with the actor's gradient step."""
        if self.actor_optimiser:
            self.actor_optimiser.minimise(actor_loss)
        with torch.no_grad():
            self.update_targets(self.config.tau)
        self.count_update()
        return {"actor_loss": actor_loss.detach()}

    def parts(self) -> dict[str, Any]:
        return {}
