"""From groups of runs to curves: a mean over seeds, with its confidence interval."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hrl.errors import UserError, warn
from hrl.experiments.plots import EVALUATION, TRAINING
from hrl.experiments.plots.grouping import Group
from hrl.experiments.plots.runs import NothingLoggedError, Series, read_series

RESAMPLES = 10_000
CONFIDENCE = 0.95
_TRIMMED = {"mean": 0.0, "iqm": 0.25}  # the fraction of runs left out at each end
_BLOCK = 256  # points resampled at a time, which bounds the memory
MAX_POINTS = 2000  # of a summary, since each point is bootstrapped


class Estimate(NamedTuple):
    """A centre and a band, as numbers or [T] arrays. Without a band, `low` and `high` are NaN."""

    centre: Any
    low: Any
    high: Any


class Summary(NamedTuple):
    """How runs are aggregated: `stat` is mean or iqm, and `band` is ci, std or none."""

    stat: str
    band: str

    def __str__(self) -> str:
        centre = {"mean": "mean", "iqm": "interquartile mean"}[self.stat]
        return {
            "ci": f"{centre} and {CONFIDENCE:.0%} bootstrap interval",
            "std": f"{centre} and one standard deviation",
            "none": centre,
        }[self.band]

    def __call__(self, scores: np.ndarray) -> Estimate:
        """Aggregate [N, T] scores over the N runs (Agarwal et al. 2021, sections 4.1 and 4.3)."""
        ranked, runs = np.sort(scores, axis=0), len(scores)
        cut = int(runs * _TRIMMED[self.stat])
        kept = slice(cut, runs - cut)
        centre = ranked[kept].mean(0).clip(ranked[0], ranked[-1])
        if runs == 1 or self.band == "none":
            return Estimate(centre, centre * np.nan, centre * np.nan)
        if self.band == "std":
            return Estimate(centre, centre - ranked.std(0), centre + ranked.std(0))
        return Estimate(centre, *_percentile_bootstrap(ranked, kept))


def _percentile_bootstrap(ranked: np.ndarray, kept: slice) -> np.ndarray:
    """[2, T] limits for the mean of the `kept` ranks of [N, T] sorted scores.

    A resample of ranks is one row of weights for all T points, and needs no second sort.
    """
    runs = len(ranked)
    draws = np.sort(np.random.default_rng(0).integers(runs, size=(RESAMPLES, runs)))[:, kept]
    weights = np.zeros((RESAMPLES, runs))
    np.add.at(weights, (np.arange(RESAMPLES)[:, None], draws), 1 / draws.shape[1])
    tails = [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2]
    blocks = np.split(ranked.T, range(_BLOCK, ranked.shape[1], _BLOCK))
    limits = np.hstack([np.quantile(block @ weights.T, tails, axis=1) for block in blocks])
    return limits.clip(ranked[0], ranked[-1])  # against rounding


class Curve(NamedTuple):
    """The runs of one group, and their aggregate at the points `x` that all of them cover."""

    group: Group
    series: list[Series]
    x: np.ndarray
    estimate: Estimate
    log: str = ""  # the log's name, if a figure has panels for several logs
    measured: str = ""  # what that log measured, such as its goal

    @property
    def panel(self) -> tuple[str, str]:
        """What tells its panel from the others."""
        return self.group.task, self.log

    def final_scores(self) -> list[float]:
        """Each run's score at the curve's end."""
        return [float(np.interp(self.x[-1], run.x, run.y)) for run in self.series]

    def final_estimate(self) -> Estimate:
        """The aggregate at the curve's end."""
        return Estimate(*(part[-1].item() for part in self.estimate))


def read_curves(
    groups: Sequence[Group], evaluation: int | None, x: str, y: str, summary: Summary
) -> list[Curve]:
    """A curve for each group that has logged `y`, in training or in one `evaluation`."""
    curves, absent = [], []
    for group in groups:
        series = []
        for run in group.runs:
            try:
                series.append(read_series(run, evaluation, x, y))
            except NothingLoggedError as reason:
                absent.append(str(reason))
        if series:
            _warn_of_odd_runs(series, x)
            curves.append(make_curve(group, series, summary))
    if not curves:
        raise NothingLoggedError(absent[0])
    advice = "" if evaluation is None else "; --use_train compares the runs in training"
    for text in absent:
        warn(f"{text}, and is left out{advice}")
    return curves


def make_curve(group: Group, series: list[Series], summary: Summary) -> Curve:
    """Interpolate the runs onto the finest one's points, within the range that all cover."""
    latest, shortest = max(series, key=lambda s: s.x[0]), min(series, key=lambda s: s.x[-1])
    start, end = latest.x[0], shortest.x[-1]
    if start > end:
        raise UserError(
            f"{shortest.run.path} ends at {end:.10g}, before {latest.run.path} begins at "
            f"{start:.10g}, so they cannot be averaged; move one out of the folder"
        )
    finest = max((s.x[(start <= s.x) & (s.x <= end)] for s in series), key=len)
    x = np.union1d(finest[:: len(finest) // MAX_POINTS + 1], [start, end])
    return Curve(group, series, x, summary(np.stack([np.interp(x, s.x, s.y) for s in series])))


def _warn_of_odd_runs(series: Sequence[Series], x: str) -> None:
    ends = [one.x[-1].item() for one in series]
    in_steps = x.casefold() in (TRAINING.x, EVALUATION.x)
    seeds: dict[int, Path] = {}
    for (run, _, _), end in zip(series, ends, strict=True):
        seed, planned = run.whole("seed"), run.whole("total_steps")
        # No two runs end at one wall time, so there only the shortest is reported.
        if end < max(ends) and (in_steps or end == min(ends)):
            warn(f"{run.path} ends at {x} {end:.10g} of {max(ends):.10g}, and cuts its curve short")
        elif in_steps and planned and end < planned:
            warn(f"{run.path} is unfinished, at step {end:.10g} of {planned}")
        if seed is not None and seeds.setdefault(seed, run.path) != run.path:
            warn(f"{run.path} repeats seed {seed} of {seeds[seed]}, yet counts as a run")


def warn_of_missing_seeds(groups: Sequence[Group]) -> None:
    """Warn of each group that has only some of another group's seeds."""
    seeds = [{s for run in g.runs if (s := run.whole("seed")) is not None} for g in groups]
    for group, own in zip(groups, seeds, strict=True):
        if own and (missing := max((other - own for other in seeds if own <= other), key=len)):
            at = f"at {group.point.setting}={group.point.text}" if group.point else ""
            name = f"{group.task} {group.label} {at}".strip()
            warn(f"{name} has no run of seed {', '.join(map(str, sorted(missing)))}")
