"""Plots and tables of runs, which are found, grouped by settings, and aggregated over seeds."""

from typing import NamedTuple

ENV_OPTION = "env_kwargs."  # before a key, it names one option of the environment as a setting
Log = int | None  # the number of an evaluation environment, or None for training
ALL_GOALS = -1  # stands for the mean of all evaluation environments


class DefaultColumns(NamedTuple):
    """The columns of a log that hold its step count and its score."""

    x: str
    y: str


TRAINING = DefaultColumns("total/steps", "rollout/return_history")
EVALUATION = DefaultColumns("total_step", "average_return")
