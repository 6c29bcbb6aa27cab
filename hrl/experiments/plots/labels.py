"""What a figure calls the columns of the logs, and the logs themselves."""

import re
from collections.abc import Sequence

from hrl.config.run import INFO
from hrl.envs.traffic.metrics import SUMMARY
from hrl.experiments.plots import ALL_GOALS, EVALUATION, TRAINING, Log
from hrl.experiments.plots.runs import Run

_QUANTITIES = {
    "total/duration": "wall time (s)",
    "total/steps_per_second": "steps per second",
    "total/episodes": "training episodes",
    EVALUATION.y: "return",
    TRAINING.y: "return in training",
    "rollout/return": "return in training",
    "any_step_success_rate": "success rate at any step",
    "rollout/any_step_success_rate": "success rate at any step, in training",
    **{name: f"{name} reward" for name in ("initial", "final", "average")},
    **{key: f"{title} ({unit})" if unit else title for key, (title, unit) in SUMMARY.items()},
}


def quantity(column: str, runs: Sequence[Run]) -> str:
    """A column's name in words, such as `critic loss, level 1`."""
    name = column.casefold()
    if name in (TRAINING.x, EVALUATION.x):
        if all(run.is_offline for run in runs):
            return "updates"
        has_data = any(run.record.get("dataset") for run in runs)
        return "updates or environment steps" if has_data else "environment steps"
    if level := re.fullmatch(r"level_(\d+)/(.*)", column):
        return f"{level[2].replace('_', ' ')}, level {level[1]}"
    short = column.removeprefix(INFO)
    return _QUANTITIES.get(
        name.removeprefix(INFO), short.rpartition("rollout/")[2].replace("_", " ")
    )


def log_name(log: Log) -> str:
    """A log's name in tables."""
    return "train" if log is None else "mean" if log == ALL_GOALS else f"eval_{log}"


def log_title(log: Log, runs: Sequence[Run]) -> str:
    """What these runs measured in `log`, such as `goal (0, 16)`. It is empty for the only one."""
    if log is None:
        return "training"
    count = max(len(run.evaluations()) for run in runs)
    if log == ALL_GOALS:
        return f"mean of {count} evaluations" if count > 1 else ""
    labels = {run.labels[log] if log < len(run.labels) else "" for run in runs}
    if len(labels) == 1 and (label := labels.pop()):
        return label.replace("task_id", "task")
    return f"evaluation {log + 1}" if count > 1 else ""
