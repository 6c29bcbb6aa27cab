"""CHER (Kreidieh et al. 2019, arXiv:1912.02368): a level also maximises the return below it."""

import math
from functools import partial

import torch
from torch import Generator, Tensor, nn

from hrl.hierarchy.method import Method
from hrl.hierarchy.sample import Sample
from hrl.replay.windows import Windows
from hrl.runtime.kernel_traces import defer

INITIAL_LOG_WEIGHT = -4.2
FIXED_WEIGHT_UPDATES = 1000  # a level's weight is learned only after this many updates


class CHER(Method):
    """Cooperative gradients, which `connected_gradients` selects.

    Their weight is `cg_weights`. With `cg_delta` it is exp(l), a learned Lagrange multiplier for
    the constraint that the lower level's return J is at least delta.
    """

    def setup(self) -> None:
        self.cooperation = nn.ModuleList()
        for number, level in enumerate(() if self.hierarchy.cg_delta is None else self.levels[:-1]):
            weight = nn.ParameterDict({"log": nn.Parameter(torch.tensor(INITIAL_LOG_WEIGHT))})
            self.cooperation.append(weight)
            self.add_optimiser(f"cooperation_{number}", weight, level.config.actor_lr)

    def extra_loss(self, sample: Sample, action: Tensor, generator: Generator) -> Tensor | float:
        """The cooperative term: minus the weight times the lower level's return."""
        usual = super().extra_loss(sample, action, generator)
        if not self.sets_subgoals(sample.level):
            return usual
        subgoal = self.goals.target(sample.observation, action)
        value = self.lower_return(sample, subgoal, generator).mean()
        if self.hierarchy.cg_delta is None:
            return usual - self.hierarchy.cg_weights * value
        weight = self._weight(sample.level)
        defer(partial(self._adapt_weight, sample.level), value.detach() - self.hierarchy.cg_delta)
        return usual - weight * value

    def lower_return(self, sample: Sample, subgoal: Tensor, generator: Generator) -> Tensor:
        """[B] J = r + Q of the level below, at one of its decisions within each sampled one.

        J is differentiable in the [B, G] `subgoal`, through that level's reward, actor and critics.
        """
        below = sample.level + 1
        rows = sample.windows.decisions_within(below, 1, generator)[0].squeeze(1)
        lower = Windows(sample.windows.replay, below, rows)
        reward = self.decision_rewards(below, lower, subgoal).squeeze(1)
        return reward + self.levels[below].value_at(rows, lower.before[:, 0], subgoal)

    def _weight(self, level: int) -> Tensor:
        return self.cooperation[level].get_parameter("log").detach().exp()

    def _adapt_weight(self, level: int, surplus: Tensor) -> None:
        """A gradient step in l on exp(l) (J - delta), so the weight grows while J is too low."""
        if self.levels[level].updates > FIXED_WEIGHT_UPDATES:
            self.optimisers[f"cooperation_{level}"].step(self._weight(level) * surplus)

    def log_metrics(self) -> dict[str, float]:
        logs = (weight.get_parameter("log").item() for weight in self.cooperation)
        own = {f"level_{level}/cooperation_weight": math.exp(x) for level, x in enumerate(logs)}
        return super().log_metrics() | own
