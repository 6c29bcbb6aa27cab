"""Actor-critic SARSA: the critics learn the value of the policy that explores."""

import math

from torch import Tensor

from hrl.learners.sac import SAC
from hrl.learners.td3 import Deterministic


class SARSA(Deterministic):
    """It has no target actor, and bootstraps from its own action with exploration noise."""

    def next_action(self, actor_input: Tensor) -> tuple[Tensor, None]:
        return self.actor.explore(actor_input, self.generator), None


class StochasticSARSA(SAC):
    """SAC has no target actor either, so only the defaults differ."""

    def default_entropy(self, actor_input: Tensor) -> float:
        return self.actor.action_size * math.log(0.2)  # uniform on a tenth of each range
