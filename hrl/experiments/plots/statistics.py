"""The centre of a few runs' scores, and how sure it is."""

from typing import NamedTuple

import numpy as np

RESAMPLES = 10_000
CONFIDENCE = 0.95
_TRIMMED = {"mean": 0.0, "iqm": 0.25}  # the share of runs left out at each end
_BLOCK = 256  # points resampled at a time, which bounds the memory


class Estimate(NamedTuple):
    """[T] each. Where there is no band, as for one run, `low` and `high` are NaN."""

    centre: np.ndarray
    low: np.ndarray
    high: np.ndarray


class Summary(NamedTuple):
    """How runs are summed up: `stat` is mean or iqm, and `band` is ci, std or none."""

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
        """Sum up [N, T] scores over the N runs (Agarwal et al. 2021, sections 4.1 and 4.3)."""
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
