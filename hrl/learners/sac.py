"""SAC with a learned temperature and no value network (Haarnoja et al. 2018, arXiv:1812.05905)."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from hrl.config.levels import SACConfig
from hrl.learners import losses
from hrl.learners.actors import GaussianActor
from hrl.learners.base import Learner, Metrics, OfAction
from hrl.learners.optimiser import Optimiser


class Temperature(nn.Module):
    """The weight alpha of the entropy, learned as its logarithm."""

    def __init__(self, initial: float) -> None:
        super().__init__()
        self.log = nn.Parameter(torch.tensor(math.log(initial)))

    def forward(self) -> Tensor:
        return self.log.detach().exp()


class SAC(Learner):
    """A stochastic actor that is paid for its entropy. Everything moves on every update."""

    actor_class = GaussianActor
    default_actor_value = "min"
    actor: GaussianActor
    config: SACConfig

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        config = self.config
        self.target_entropy = (
            -self.actor.action_size if config.target_entropy is None else config.target_entropy
        )
        self.temperature = Temperature(config.initial_temperature).to(self.generator.device)
        # The two losses share no parameter, so one step on their sum is a step on each.
        parameters = dict(self.actor.named_parameters(), log_temperature=self.temperature.log)
        self.actor_optimiser = Optimiser(parameters, config.actor_lr)

    def next_action(self, actor_input: Tensor) -> tuple[Tensor, Tensor]:
        action, log_prob = self.actor.sample(actor_input, self.generator)
        return action, -self.temperature() * log_prob

    def actor_objective(
        self, actor_input: Tensor, value: OfAction, weight: Tensor | None
    ) -> tuple[Tensor, Tensor, Metrics]:
        action, log_prob = self.actor.sample(actor_input, self.generator)
        temperature = self.temperature()
        loss = losses.actor_loss(value(action), -temperature * log_prob, weight)
        tuning = losses.temperature_loss(self.temperature.log, log_prob, self.target_entropy)
        metrics = {
            "actor_loss": loss.detach(),
            "entropy": -log_prob.detach(),
            "temperature": temperature,
        }
        return loss + tuning, action, metrics

    def parts(self) -> dict[str, Any]:
        return super().parts() | {"temperature": self.temperature}
