"""Hindsight experience replay (Andrychowicz et al. 2017, arXiv:1707.01495).

Goals are replaced when a minibatch is drawn, so replay holds each step once. This serves flat
policies too, which have no `Method`. `GoalRewards` then computes the rewards for the new goals.
"""

import torch
from torch import Generator, Tensor

from hrl.config.learner import ExperienceConfig
from hrl.hierarchy.features import ObservationScaler
from hrl.hierarchy.goal_space import GoalSpace
from hrl.hierarchy.sample import Sample
from hrl.networks.draws import bernoulli, uniform
from hrl.replay.windows import Steps, Windows

STILL_WITHIN = 0.05  # of the spread of positions and goals


def relabel_task_goals(
    sample: Sample, goals: GoalSpace, config: ExperienceConfig, generator: Generator
) -> Sample:
    """Relabel the goals of the top level's samples, at the rates that the settings ask for."""
    if rate := config.context_relabel_rate:
        sample = random_goals(sample, goals, rate, generator)
    if rate := config.context_hindsight_rate:
        sample = future_goals(sample, goals, rate, config.context_hindsight_window, generator)
    return sample


def future_goals(
    sample: Sample, goals: GoalSpace, rate: float, window: int | None, generator: Generator
) -> Sample:
    """The `future` strategy: with probability `rate`, the goal becomes one that was achieved later.

    Args:
        window: the number of decisions within which it lies; None for the rest of the episode.
    """
    assert sample.target is not None
    if window is None:
        rows = _later_in_episode(sample.windows, generator)
    else:
        rows = _later_in_window(sample, window, generator)
    chosen = bernoulli(rate, len(rows), generator).unsqueeze(-1)
    reached = goals.project(sample.windows.replay.successor(rows))
    return sample.replace(target=torch.where(chosen, reached, sample.target))


def _later_in_episode(windows: Windows, generator: Generator) -> Tensor:
    """[B] rows, uniform from the last step of the sampled decision to that of its episode."""
    rows = windows.last_rows[:, 0]
    left = windows.replay.steps_left(rows)
    drawn = torch.empty_like(left, dtype=torch.float32).uniform_(generator=generator)
    return windows.replay.later(rows, (drawn * (left + 1)).long().minimum(left))


def _later_in_window(sample: Sample, window: int, generator: Generator) -> Tensor:
    """[B] the last rows of one of the next `window` decisions, the sampled one included.

    It lies within the episode and the period of the level above. With probability 1/3 it is the
    last of them, and otherwise it is uniform among them.
    """
    replay, level = sample.windows.replay, sample.level
    ahead = Windows(replay, level, sample.windows.first_rows[:, 0], window)
    assert ahead.valid is not None
    further = ahead.valid[:, 1:]
    if level:
        new_periods = replay.get(f"age_{level - 1}", ahead.first_rows[:, 1:]) == 0
        further = further & (new_periods.cumsum(1) == 0)
    last = further.sum(1, keepdim=True)
    drawn = torch.empty_like(last, dtype=torch.float32).uniform_(0, 1.5, generator=generator)
    return ahead.last_rows.gather(1, (drawn * (last + 1)).long().minimum(last)).squeeze(1)


def movement_weights(
    replay: Steps, goals: GoalSpace, scaler: ObservationScaler, still_weight: float, rows: Tensor
) -> Tensor:
    """[B] 1 for the `rows` whose episode ends at another position, and `still_weight` for the rest.

    Where nothing moves, every future goal is reached already, and such samples teach a robot only
    to keep away from its object.
    """
    end = replay.successor(replay.later(rows, replay.steps_left(rows)))
    moved = goals.project(end) - goals.project(replay.get("observation", rows))
    is_still = moved.norm(dim=-1) <= STILL_WITHIN * scaler.goal_moments()[1].norm()
    return torch.where(is_still, still_weight, 1.0)


def random_goals(sample: Sample, goals: GoalSpace, rate: float, generator: Generator) -> Sample:
    """With probability `rate`, the goal is drawn uniformly from the goal space.

    A sample that terminated keeps its goal, so that real arrivals and crashes are always replayed.
    """
    assert sample.target is not None
    chosen = bernoulli(rate, len(sample.action), generator) & ~sample.windows.terminated
    drawn = goals.from_unit(uniform(sample.target.shape, generator))
    return sample.replace(target=torch.where(chosen.unsqueeze(-1), drawn, sample.target))
