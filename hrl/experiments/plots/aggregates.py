"""Scores across tasks: the interquartile mean and the performance profile (Agarwal et al. 2021).

Every task counts equally, however many runs it has. Intervals come from a stratified bootstrap,
which draws each task's runs anew.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hrl.errors import UserError, warn
from hrl.experiments.plots.curves import CONFIDENCE, Curve, Estimate

RESAMPLES = 2000
THRESHOLDS = np.linspace(0, 1, 201)


class Aggregate(NamedTuple):
    """One curve's final scores, normalised, over all tasks."""

    label: str
    tasks: int
    runs: int
    iqm: Estimate
    mean: Estimate
    profile: Estimate  # [T] the share of runs that score at least each of `THRESHOLDS`


def interquartile_mean(scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """[...] the mean of the middle half of [N] sorted `scores`, under [..., N] `weights`."""
    above = weights.cumsum(-1)
    inside = above.clip(0.25, 0.75) - (above - weights).clip(0.25, 0.75)
    return 2 * inside @ scores


def aggregate(label: str, by_task: Sequence[np.ndarray]) -> Aggregate:
    """Aggregate the scores of each task's runs."""
    random, scores = np.random.default_rng(0), np.concatenate(by_task)
    weights = np.hstack(
        [  # the first row is the runs as they are
            np.vstack([np.ones(n), random.multinomial(n, [1 / n] * n, RESAMPLES)]) / n
            for n in map(len, by_task)
        ]
    )[:, scores.argsort()] / len(by_task)
    scores = np.sort(scores)

    def estimate(values: np.ndarray) -> Estimate:
        limits = np.quantile(values[1:], [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2], axis=0)
        band = limits if len(scores) > len(by_task) else limits * np.nan
        return Estimate(values[0].tolist(), *band.tolist())

    reached = scores[:, None] >= THRESHOLDS - 1e-9
    statistics = interquartile_mean(scores, weights), weights @ scores, weights @ reached
    return Aggregate(label, len(by_task), len(scores), *map(estimate, statistics))


def across_tasks(curves: Sequence[Curve], is_rate: bool) -> list[Aggregate]:
    """An aggregate for each label that has a curve on every task.

    Unless the score `is_rate`, 0 and 1 are the lowest and highest that any run logged on a task.
    """
    ranges: dict[str, np.ndarray] = {}
    for task in {curve.group.task for curve in curves}:
        logged = np.concatenate([s.y for c in curves if c.group.task == task for s in c.series])
        ranges[task] = np.array([0, 1] if is_rate else [logged.min(), logged.max()], float)
        if not np.ptp(ranges[task]):
            warn(f"every run on {task} logged the same score throughout, which counts as 0")
            ranges[task][1] = np.inf
    found = []
    for label in dict.fromkeys(curve.group.label for curve in curves):
        own = {c.group.task: c.final_scores() for c in curves if c.group.label == label}
        if missing := sorted(ranges.keys() - own.keys()):
            warn(f"{label} has no run on {missing[0]}, and is left out")
            continue
        scores = [np.interp(own[task], ranges[task], [0, 1]) for task in own]
        found.append(aggregate(label, scores))
    if not found:
        raise UserError("no curve has runs on every task; name fewer tasks, or drop --aggregate")
    return found
