"""The agent of the algorithms that can learn from recorded data alone."""

from typing import Any

import torch
from torch import Tensor

from hrl.agents.batches import Batches
from hrl.agents.off_policy import OffPolicyAgent
from hrl.agents.rewards import Rewards
from hrl.config.fields import options
from hrl.config.offline import ExpectileConfig, GCBCConfig
from hrl.errors import warn
from hrl.hierarchy.sample import Sample
from hrl.replay.goals import Goals, draw_goals
from hrl.replay.windows import Windows


class HindsightBatches(Batches):
    """In a goal task, the top level's goals are states of the data, whatever goal was pursued.

    A step costs 1, and a state that is its own goal is terminal and costs nothing.
    """

    def value_goals(self, windows: Windows) -> Goals:
        """The goals for which values are learned."""
        config = self.controller.levels[0].config
        assert isinstance(config, ExpectileConfig)
        rates = config.value_random_goal_rate, config.value_own_goal_rate, config.gamma
        return draw_goals(windows.replay, windows.first_rows[:, 0], self.generator, *rates)

    def actor_goals(self, windows: Windows) -> Goals:
        """The goals for which the top level's actor is trained."""
        config = self.controller.levels[0].config
        assert isinstance(config, GCBCConfig)
        rate = config.actor_random_goal_rate
        return draw_goals(windows.replay, windows.first_rows[:, 0], self.generator, rate)

    def draw(self, level: int, recorded: bool = False, rows: Tensor | None = None) -> Sample:
        sample, space = super().draw(level, recorded, rows), self.controller.context
        if level or space is None:
            return sample
        actor_goal = space.project(self.actor_goals(sample.windows).observation)
        if not self.controller.levels[0].config.has_critics:
            return sample._replace(actor_goal=actor_goal)
        goals = self.value_goals(sample.windows)
        goal = space.project(goals.observation)
        sample = sample._replace(target=goal, next_goal=goal, actor_goal=actor_goal)
        return sample.terminate(goals.offset == 0, 0.0)

    def _rewards(self, sample: Sample) -> Rewards:
        if sample.level or self.controller.context is None:
            return super()._rewards(sample)
        # The environment's termination is bootstrapped through, or ending early would pay.
        cost: Tensor = torch.full_like(sample.action[:, :1], -self.reward_scale)
        return Rewards(cost, None, None)


class OfflineAgent(OffPolicyAgent):
    """Samples goals as OGBench's learners do, from the data and from any steps of its own."""

    batches_class = HindsightBatches
    batches: HindsightBatches

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        config = self.settings.levels[0]
        if self.controller.context is None:
            rates = {k: x for k, x in options(type(config)).items() if k.endswith("_goal_rate")}
            for name in (k for k, x in rates.items() if getattr(config, k) != x.default):
                warn(f"--{name} has no effect on a task without goals")
        elif self.settings.experience.normalize_returns and not self.settings.hierarchy:
            warn("--normalize_returns has no effect on a task with goals, where each step costs 1")
