"""Subgoals for recorded steps, which had none."""

import torch
from torch import Generator, Tensor
from torch.nn import functional as F

from hrl.config.offline import GCBCConfig
from hrl.hierarchy.goal_space import GoalSpace
from hrl.hierarchy.level import Level
from hrl.hierarchy.sample import Sample
from hrl.networks.draws import bernoulli, normal_like
from hrl.replay.goals import observation_after

HINDSIGHT_STEPS = 36  # at most; over a few steps, a gait's sway hides where the agent is going


def subgoals_for(
    sample: Sample, goals: GoalSpace, near: Tensor, worker: Level, generator: Generator
) -> tuple[Tensor, Tensor | None]:
    """[B, G] the subgoals of the critics, and of the actor if it imitates the recorded actions.

    An action is imitated for a place that its episode reached soon after, or for the direction of
    that place. One-step values hold for any subgoal, so half of theirs lie in a random direction.
    """
    windows, position = sample.windows, goals.project(sample.observation)
    rows, count = windows.first_rows[:, 0], len(position)
    steps = torch.randint(1, HINDSIGHT_STEPS + 1, (count,), generator=generator, device=rows.device)
    reached = goals.project(observation_after(windows.replay, rows, steps))

    def towards(offset: Tensor) -> Tensor:
        return position + 2 * near * F.normalize(offset, dim=-1)

    def either(first: Tensor, second: Tensor, rate: float = 0.5) -> Tensor:
        return first.where(bernoulli(rate, (count, 1), generator), second)

    # Where the agent hardly moved, a far subgoal would teach the worker to stand still.
    has_moved = (reached - position).norm(dim=-1, keepdim=True) > near / 2
    hindsight = either(towards(reached - position).where(has_moved, reached), reached)
    if windows.valid is not None:  # an n-step return holds only for where the data went
        return hindsight, None
    anywhere = towards(normal_like(position, generator))
    subgoal, config = either(anywhere, hindsight), worker.config
    if not isinstance(config, GCBCConfig):
        return subgoal, None
    return subgoal, either(anywhere, hindsight, config.actor_random_goal_rate)
