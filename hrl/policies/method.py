"""The five parts in which hierarchical methods differ."""

from collections.abc import Callable

import torch
from torch import Generator, Tensor, nn

from hrl.config.policy import HierarchyConfig
from hrl.policies import relabelling, rewards
from hrl.policies.goals import GoalSpace
from hrl.policies.sample import Sample


class Method(nn.Module):
    """The hierarchy as its flags describe it. A new method overrides some of the parts.

    Level 0 is the top. Networks that a method holds as attributes are saved with the controller;
    the method draws their weights in `initialise`, and trains them itself, as in `extra_loss`.
    """

    def __init__(self, config: HierarchyConfig, goals: GoalSpace) -> None:
        super().__init__()
        self.config, self.goals = config, goals
        self.reward_scales = config.per_lower_level("intrinsic_reward_scale")
        # Whether a true termination ends the sum of intrinsic rewards.
        self.stops_at_termination = rewards.stops_at_termination(config.intrinsic_reward_type)

    def initialise(self, generator: Generator) -> None:
        """Draw the first weights of the method's own networks."""

    def intrinsic_reward(self, level: int, before: Tensor, after: Tensor, target: Tensor) -> Tensor:
        """What `level` (1 or more) earns for steps between two observations, over leading axes."""
        reward = rewards.intrinsic_reward(
            self.config.intrinsic_reward_type,
            self.goals.project(before),
            self.goals.project(after),
            target,
            self.goals.half_range,
        )
        return self.reward_scales[level - 1] * reward

    def relabel(
        self,
        sample: Sample,
        log_likelihood_below: Callable[[Tensor, Tensor, Tensor], Tensor],
        generator: Generator,
    ) -> Sample:
        """Rewrite the goals of a sample. Rewards are worked out afterwards."""
        config = self.config
        sets_goals = sample.level < config.num_levels - 1
        if config.hindsight:
            rate = config.subgoal_testing_rate
            sample = relabelling.hindsight(sample, self.goals, sets_goals, rate, generator)
        if config.off_policy_corrections and sets_goals:
            sample = relabelling.off_policy_correction(
                sample, self.goals, log_likelihood_below, generator
            )
        return sample

    def extra_loss(self, sample: Sample, action: Tensor) -> Tensor | float:
        """A term for the actor's loss, given its fresh, differentiable action for `sample`."""
        return 0.0

    def choose_subgoal(self, level: int, observation: Tensor, proposal: Tensor) -> Tensor:
        """The goal in [-1, 1] that `level` sets, given the one that its actor proposes."""
        return proposal

    def period_ends(self, level: int, observation: Tensor, target: Tensor) -> Tensor:
        """[N] whether `level` decides again now, before its meta-period is over."""
        return torch.zeros_like(target[:, 0], dtype=torch.bool)
