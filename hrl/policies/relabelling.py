"""Ways to rewrite a sample so that old experience teaches something true and useful now."""

from collections.abc import Callable

import torch
from torch import Generator, Tensor

from hrl.learners.draws import chance, normal_like, uniform
from hrl.policies.goals import GoalSpace
from hrl.policies.sample import Sample
from hrl.replay.windows import Windows

RANDOM_CANDIDATES = 8
CANDIDATE_STD = 0.5  # in half-ranges of the goal box


def achieved_action(sample: Sample, goals: GoalSpace) -> Tensor:
    """[B, G] the goal that names where the first decision really led, clipped to the box."""
    before, after = sample.windows.before[:, 0], sample.windows.after[:, 0]
    return goals.action(before, goals.project(after)).clamp(-1, 1)


def off_policy_correction(
    sample: Sample,
    goals: GoalSpace,
    log_likelihood: Callable[[Tensor, Tensor, Tensor], Tensor],
    generator: Generator,
) -> Sample:
    """HIRO: replace each goal by the one that best explains what the level below did.

    The candidates are the stored goal, the achieved one, and eight drawn around the achieved one
    (Nachum et al. 2018, section 3.3).

    Args:
        log_likelihood: of the current lower actor, given observations, targets and its actions.
    """
    windows, below = sample.windows, sample.level + 1
    achieved = achieved_action(sample, goals)
    around = achieved.expand(RANDOM_CANDIDATES, -1, -1)
    drawn = (around + CANDIDATE_STD * normal_like(around, generator)).clamp(-1, 1)
    candidates = torch.cat([sample.action[None], achieved[None], drawn])  # [C, B, G]
    targets = goals.target(windows.before[:, 0], candidates)

    # The M decisions that the level below took within these B.
    rows, real = (part[:, 0] for part in windows.steps)
    decided = windows.replay.decisions[below].duration.take(rows) > 0
    owner, step = (real & decided).nonzero(as_tuple=True)
    observation = windows.replay.get("observation", rows[owner, step])
    action = windows.replay.get(f"action_{below}", rows[owner, step])

    scores = torch.zeros(len(candidates), *rows.shape, device=rows.device)
    for score, target in zip(scores, targets, strict=True):  # one at a time stays in the cache
        score[owner, step] = log_likelihood(observation, target[owner], action)
    best = scores.sum(-1).argmax(0)
    return sample._replace(action=candidates[best, torch.arange(len(best), device=best.device)])


def hindsight(
    sample: Sample, goals: GoalSpace, sets_goals: bool, testing_rate: float, generator: Generator
) -> Sample:
    """Pretend that each goal was the state that was reached (Levy et al. 2019).

    h-baselines stores a hindsight copy of every segment, and the original with probability
    `testing_rate`. Sampling from that store gives an original with probability rate / (1 + rate).
    """
    windows = sample.windows
    chosen = chance(1 / (1 + testing_rate), len(sample.action), generator).unsqueeze(-1)
    if sets_goals:  # hindsight action
        action = torch.where(chosen, achieved_action(sample, goals), sample.action)
        sample = sample._replace(action=action)
    if sample.level > 0 and sample.target is not None:  # hindsight goal
        above, replay = sample.level - 1, windows.replay
        began = replay.later(windows.first_rows[:, 0], -windows.at_start(f"age_{above}"))
        period = Windows(replay, above, began)
        closed = period.durations > 0  # a period that is still running has reached nothing yet
        target = torch.where(chosen & closed, goals.project(period.after[:, 0]), sample.target)
        sample = sample._replace(target=target, next_target=target)
    return sample


def random_contexts(
    sample: Sample, context: GoalSpace, rate: float, generator: Generator
) -> Sample:
    """Give a share of the top level's samples a context drawn uniformly from its box.

    A sample that terminated keeps its own, since the termination may have depended on it.
    """
    assert sample.target is not None
    assert sample.next_target is not None
    chosen = chance(rate, len(sample.action), generator) & ~sample.windows.terminated
    drawn = context.from_unit(uniform(sample.target.shape, generator))
    return sample._replace(
        target=torch.where(chosen.unsqueeze(-1), drawn, sample.target),
        next_target=torch.where(chosen.unsqueeze(-1), drawn, sample.next_target),
        new_context=chosen,
    )
