"""The `learning_curve.png` that each run writes at its end."""

import warnings
from contextlib import suppress
from pathlib import Path

from hrl.envs.episode import reports_success
from hrl.experiments.plots import EVALUATION, TRAINING
from hrl.experiments.plots.curves import Curve, Summary, make_curve
from hrl.experiments.plots.drawing import Chart, overview
from hrl.experiments.plots.grouping import Group
from hrl.experiments.plots.labels import log_title
from hrl.experiments.plots.runs import NothingLoggedError, Run, read_run, read_series
from hrl.storage.columns import read_columns
from hrl.storage.files import replace_file


def save_learning_curve(folder: Path) -> None:
    """Draw the return in training, and each evaluation's return and success, into `folder`."""
    run = read_run(folder)
    evaluations = run.evaluations()
    panels = {"return of the last 100 episodes": _curves(run, [None], *TRAINING)}
    if run.is_offline:
        loss = f"level_{(run.whole('num_levels') or 1) - 1}/actor_loss"
        panels = {"the actor's loss": _curves(run, [None], TRAINING.x, loss)}
    if returns := _curves(run, [*evaluations], *EVALUATION):
        panels["return in evaluation"] = returns
    successes = _curves(run, [*evaluations], EVALUATION.x, "success_rate")
    if any(reports_success(read_columns(run.log(n), [EVALUATION.x]).header) for n in evaluations):
        panels["success rate in evaluation"] = successes
    x = "updates" if run.is_offline else "steps"
    charts = [Chart(c, [one.group.label for one in c], x, name) for name, c in panels.items()]
    title = "{env_name}, {algorithm}, seed {seed}".format_map(run.record)
    with warnings.catch_warnings(action="ignore"):  # of letters that the font lacks
        replace_file(folder / "learning_curve.png", overview(title, charts))


def _curves(run: Run, logs: list[int | None], x: str, y: str) -> list[Curve]:
    curves = []
    for log in logs:
        with suppress(NothingLoggedError):
            series = read_series(run, log, x, y, warn=lambda _: None)
            curves.append(
                make_curve(Group(log_title(log, [run]), [run]), [series], Summary("mean", "none"))
            )
    return curves
