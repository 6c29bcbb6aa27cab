"""SAC with a learned temperature and no value network (Haarnoja et al. 2018, arXiv:1812.05905)."""

from collections.abc import Callable
from typing import Any, ClassVar

from torch import Tensor

from hrl.config.levels import SACConfig
from hrl.learners import losses
from hrl.learners.actors import Actor, GaussianActor
from hrl.learners.base import Learner, Metrics, OfAction
from hrl.learners.networks import Temperature
from hrl.learners.optimiser import Optimiser


class SAC(Learner):
    """A stochastic actor that is paid for its entropy. Everything moves on every update."""

    actor_class: ClassVar[Callable[..., Actor]] = GaussianActor
    default_actor_value = "min"
    actor: GaussianActor
    config: SACConfig

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.temperature = self._make_temperature()
        # The two losses share no parameter, so one step on their sum is a step on each.
        parameters = dict(self._actor_parameters(), log_temperature=self.temperature.log)
        self.actor_optimiser = Optimiser(parameters, self.config.actor_lr)

    def _make_temperature(self) -> Temperature:
        return Temperature(self.config.initial_temperature).to(self.generator.device)

    def _actor_parameters(self) -> dict[str, Tensor]:
        return dict(self.actor.named_parameters())

    def next_action(self, actor_input: Tensor) -> tuple[Tensor, Tensor]:
        action, log_prob = self.actor.sample(actor_input, self.generator)
        return action, -self.temperature() * log_prob

    def fresh_action(self, actor_input: Tensor) -> Tensor:
        with self.actor.network.frozen():
            return self.actor.sample(actor_input, self.generator)[0]

    def actor_objective(
        self, actor_input: Tensor, value: OfAction, weight: Tensor | None
    ) -> tuple[Tensor, Tensor, Metrics]:
        action, log_prob = self.actor.sample(actor_input, self.generator)
        loss = losses.actor_loss(value(action), -self.temperature() * log_prob, weight)
        tuning, metrics = self._tuning(actor_input, log_prob)
        return loss + tuning, action, metrics | {"actor_loss": loss.detach()}

    def _tuning(self, actor_input: Tensor, log_prob: Tensor) -> tuple[Tensor, Metrics]:
        """The temperature's loss, and figures to log."""
        given = self.config.target_entropy
        target = self.actor.default_entropy(actor_input) if given is None else given
        metrics = {"entropy": -log_prob.detach(), "temperature": self.temperature()}
        return losses.temperature_loss(self.temperature.log, log_prob, target), metrics

    def parts(self) -> dict[str, Any]:
        return super().parts() | {"temperature": self.temperature}
