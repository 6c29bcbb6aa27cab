"""CHER (Kreidieh et al. 2019, arXiv:1912.02368): a level also answers for the one below it."""

from collections.abc import Callable

import torch
from torch import Generator, Tensor, nn

from hrl.learners.optimiser import Optimiser
from hrl.policies.level import Level
from hrl.policies.sample import Sample
from hrl.replay.windows import Windows
from hrl.tape import afresh

INITIAL_LOG_WEIGHT = -4.2
PATIENCE = 1000  # updates of a level before its weight adapts


def lower_return(
    sample: Sample,
    target: Tensor,
    below: Level,
    reward: Callable[[Windows, Tensor], Tensor],
    generator: Generator,
) -> Tensor:
    """[B] J = r + Q of the level below, at one of its decisions within each sampled one.

    Args:
        target: [B, G] what it would now be told to pursue. J is differentiable in this, through
            its reward, its actor and its critics.
        reward: [B, 1] what it earns in some windows, for a target.
    """
    rows = sample.windows.decisions_within(sample.level + 1, 1, generator)[0].squeeze(1)
    lower = Windows(sample.windows.replay, sample.level + 1, rows)
    return reward(lower, target).squeeze(1) + below.value_at(rows, lower.before[:, 0], target)


class AdaptiveWeight(nn.Module):
    """lambda = exp(l), which grows while the mean of J is below `desired`."""

    optimiser: Optimiser

    def __init__(self, desired: float) -> None:
        super().__init__()
        self.desired, self.log = desired, nn.Parameter(torch.tensor(INITIAL_LOG_WEIGHT))

    def forward(self, mean_return: Tensor, level: Level) -> Tensor:
        """The weight for this update of `level`. It then takes its own step."""
        weight = self.log.detach().exp()

        def adapt(shortfall: Tensor) -> None:
            if level.learner.updates > PATIENCE:
                self.optimiser.step(self.log.detach().exp() * shortfall)  # the gradient in l

        afresh(adapt, mean_return.detach() - self.desired)
        return weight
