"""Double DQN (Mnih et al. 2015; van Hasselt et al. 2016, arXiv:1509.06461).

This module has epsilon-greedy exploration and the double estimator. n-step returns, lambda-returns,
priorities and LSTMs are those of the shared update, `OffPolicyLearner.update`.
"""

from typing import Any

import torch
from torch import Generator, Tensor

from hrl.agents.off_policy import OffPolicyAgent
from hrl.config.q_learning import DQNConfig
from hrl.errors import UserError
from hrl.learners.base import BaseLearner, Metrics
from hrl.learners.off_policy import OfAction, OffPolicyLearner
from hrl.networks.actors import DiscreteActor
from hrl.networks.critics import Critics, DiscreteCritics


def epsilon_at(progress: float, fraction: float, final: float) -> float:
    """Epsilon, which falls linearly from 1 to `final` over the first `fraction` of the run."""
    return final if progress >= fraction else 1 - (1 - final) * progress / fraction


class GreedyActor(DiscreteActor):
    """Takes the allowed action of the highest Q-value. Its only network is the critics."""

    network: DiscreteCritics
    epsilon: Tensor

    def __init__(self, input_size: int, action_size: int, config: DQNConfig) -> None:
        super().__init__(DiscreteCritics(input_size, action_size, config), action_size, config)
        self.register_buffer("epsilon", torch.ones(()))

    def outputs(self, inputs: Tensor) -> Tensor:
        return self.network.q_for_actor(inputs, "mean")

    def masked(self, scores: Tensor, inputs: Tensor) -> Tensor:
        """A Q-value has no lower bound, so no finite score would surely forbid an action."""
        return scores.masked_fill(self.mask(inputs) == 0, -torch.inf)

    def explore(self, inputs: Tensor, generator: Generator) -> Tensor:
        return self.or_uniform(self.forward(inputs), self.epsilon, inputs, generator)


class DQN(OffPolicyLearner):
    """The online network picks the next action, and the target network values it (Eq. 4)."""

    actor_class, acts_by_critics = GreedyActor, True
    actor: GreedyActor
    config: DQNConfig

    @classmethod
    def variant(cls, config: DQNConfig, discrete: bool, central: bool) -> type[BaseLearner]:
        if not discrete:
            raise UserError("DQN needs discrete actions, and these are continuous; use SAC or TD3")
        return DQN

    def _make_critics(self, input_size: int) -> Critics:
        return self.actor.network

    def _actor_parameters(self) -> dict[str, Tensor]:
        return {}

    def next_action(self, actor_input: Tensor) -> tuple[Tensor, None]:
        return self.actor(actor_input), None

    def due_in(self, update: int) -> tuple[bool, bool]:
        return False, super().due_in(update)[1]

    def actor_objective(
        self, actor_input: Tensor, value: OfAction, weight: Tensor | None
    ) -> tuple[Tensor, Tensor, Metrics]:
        raise AssertionError("the policy follows from the critics, so its update is never due")

    def anneal(self, progress: float) -> None:
        super().anneal(progress)
        fraction, final = self.config.exploration_fraction, self.config.final_epsilon
        self.actor.epsilon.fill_(epsilon_at(progress, fraction, final))

    def parts(self) -> dict[str, Any]:
        return {"target_critics": self.target_critics.network}  # the actor holds the critics


LEARNER = DQN


class FeedForwardPolicy(OffPolicyAgent):
    """A DQN policy, to pass to `RLAlgorithm`."""

    algorithm, hierarchical = "DQN", False
