"""`hrl plot`, from folders of runs to files. Nothing is written until everything has been read."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

from hrl.config.run import INFO
from hrl.errors import UserError, say, warn
from hrl.experiments.plots import (
    ALL_GOALS,
    ENV_OPTION,
    EVALUATION,
    TRAINING,
    Log,
    aggregates,
    drawing,
    tables,
)
from hrl.experiments.plots.curves import (
    CONFIDENCE,
    Curve,
    Summary,
    read_curves,
    warn_of_missing_seeds,
)
from hrl.experiments.plots.final_scores import group_by_value, setting_named
from hrl.experiments.plots.grouping import Group, differences, group_runs, runs_by_folder
from hrl.experiments.plots.labels import log_name, log_title, quantity
from hrl.experiments.plots.runs import NothingLoggedError
from hrl.storage import outputs

MAX_EVALUATIONS = 100
MAX_PANELS = 100


@dataclass(frozen=True, kw_only=True)
class Plot:
    """The arguments of `hrl plot`. Its flags describe the fields."""

    folders: Sequence[Path]
    names: Sequence[str] | None
    pool: bool
    use_eval: bool
    use_train: bool
    mean_over_goals: bool
    aggregate: bool
    x: str | None
    y: str | None
    xlabel: str | None
    ylabel: str | None
    stat: str
    band: str
    seeds: bool
    out: Path
    csv: Path | None
    table: Path | bool  # True prints it only
    threshold: float | None
    show: bool

    @property
    def summary(self) -> Summary:
        return Summary(self.stat, self.band)

    def make(self) -> None:
        """Read the runs, write the files, and say what was found."""
        self._check()
        found = runs_by_folder(self.folders)
        everything = [run for runs in found for run in runs]
        if setting := self.x and setting_named(self.x, everything):
            compared, groups = group_by_value(found, self.folders, self.names, self.pool, setting)
            charts = replace(self, x=None)._charts(groups)  # each point is the end of a curve
        else:
            compared = groups = group_runs(found, self.folders, self.names, self.pool)
            charts = self._charts(groups)
        warn_of_missing_seeds(groups)
        files: dict[Path, bytes] = {}
        tasks = groupby(compared, key=lambda group: group.task)
        report = [line for task, some in tasks for line in _differences(task, list(some))]
        for log, chart in charts.items():
            made, lines = self._outputs(chart)
            prefix = "" if log is None else f"{log}_"
            files |= {path.with_name(prefix + path.name): data for path, data in made.items()}
            report += lines
        inputs = {run.path.resolve() for run in everything}
        for path in files:
            outputs.refuse_log(path, inputs)
        for path, data in files.items():
            outputs.write(path, data)
        for line in [*report, *(f"Wrote {path}" for path in files)]:
            say(line)
        if self.show and not drawing.show(list(charts.values())):
            warn("there is no display for --show; open the file instead")

    def _check(self) -> None:
        if self.names and len(self.names) != len(self.folders):
            raise UserError(
                f"--names has {len(self.names)} for {len(self.folders)} folders; give one name "
                "for each, in quotes if it has spaces"
            )
        if self.threshold is not None and not self.table:
            raise UserError("--threshold adds a column to the table; add --table")
        if self.threshold is not None and not math.isfinite(self.threshold):
            raise UserError(f"--threshold is {self.threshold}; give a finite score")
        if self.aggregate:
            unused = {x: getattr(self, x) is not None for x in ("x", "xlabel", "threshold")}
            unused |= {x: getattr(self, x) for x in ("use_eval", "show")} | {
                "no_seeds": not self.seeds
            }
            unused |= {"stat": self.stat != "mean", "band": self.band != "ci"}
            for name in filter(unused.get, unused):
                raise UserError(f"--aggregate makes a figure of its own; drop --{name}")
        for flag, path, endings in (
            ("--out", self.out, (".png", ".svg", ".pdf")),
            ("--csv", self.csv, (".csv",)),
            ("--table", self.table, tuple(tables.FORMATS)),
        ):
            if isinstance(path, Path):
                outputs.check_ending(flag, path, endings)
        if self.csv and isinstance(self.table, Path) and self.csv.resolve() == self.table.resolve():
            raise UserError(f"--csv and --table are both {self.csv}; give each its own file")

    def _charts(self, groups: Sequence[Group]) -> dict[Log, drawing.Chart]:
        """One chart under the key None, or with `use_eval` one per evaluation environment."""
        if not self.use_eval:
            return {None: self._chart(groups, self._preferred_curves(groups))}
        if not (logs := _evaluations(groups)):
            raise UserError("no run has an eval_N.csv; train with --evaluate, or drop --use_eval")
        found = self._curves(groups, logs)
        return {log: self._chart(groups, [(log, c) for c in found[log]]) for log in found}

    def _preferred_curves(self, groups: Sequence[Group]) -> list[tuple[Log, Curve]]:
        """Each task's curves in evaluation if its runs logged the score there, else in training.

        The return in training includes exploration, and can rank settings the other way round.
        """
        curves: list[tuple[Log, Curve]] = []
        failures = []
        for _, of_task in groupby(groups, key=lambda group: group.task):
            some, reasons = list(of_task), []
            evaluations = [] if self.use_train else _evaluations(some)
            if evaluations and (self.mean_over_goals or self.aggregate):
                evaluations = [ALL_GOALS]
            for logs in filter(None, [evaluations, [None]]):
                try:
                    found = self._curves(some, logs)
                except NothingLoggedError as error:
                    reasons.append(str(error))
                else:
                    curves += [(log, curve) for log in found for curve in found[log]]
                    break
            else:
                failures.append("; ".join(dict.fromkeys(reasons)))
        if not curves:
            raise NothingLoggedError(f"no run has anything to plot: {failures[0]}")
        for failure in failures:
            warn(f"{failure}, so its task is left out")
        return curves

    def _curves(self, groups: Sequence[Group], logs: Sequence[Log]) -> dict[Log, list[Curve]]:
        """The curves of those `logs` that have any."""
        found, failures = {}, []
        for log in logs:
            try:
                found[log] = read_curves(groups, log, *self._columns(log), self.summary)
            except NothingLoggedError as error:
                failures.append(error)
        if not found:
            raise failures[0]
        for failure in failures:
            warn(f"{failure}, and is left out")
        return found

    def _columns(self, log: Log) -> tuple[str, str]:
        defaults = TRAINING if log is None else EVALUATION
        return self.x or defaults.x, self.y or defaults.y

    def _chart(self, groups: Sequence[Group], found: Sequence[tuple[Log, Curve]]) -> drawing.Chart:
        logs, runs = dict.fromkeys(log for log, _ in found), [r for g in groups for r in g.runs]

        def titled(log: Log, curve: Curve) -> Curve:
            of_task = [r for g in groups if g.task == curve.group.task for r in g.runs]
            measured = "" if list(logs) == [None] else log_title(log, of_task)
            return curve._replace(log=log_name(log) if len(logs) > 1 else "", measured=measured)

        curves = [titled(log, curve) for log, curve in found]
        if len({curve.panel for curve in curves}) > MAX_PANELS:
            raise UserError(
                f"a figure holds up to {MAX_PANELS} panels; name fewer tasks, or add --use_eval "
                "for a figure of each evaluation environment"
            )
        pairs = zip(*map(self._columns, logs), strict=True)
        xs, ys = (list(dict.fromkeys(columns)) for columns in pairs)
        x, y = (" or ".join(dict.fromkeys(quantity(c, runs) for c in each)) for each in (xs, ys))
        x_column, y_column = " or ".join(xs), " or ".join(ys)
        if point := groups[0].point:
            x = x_column = point.setting.removeprefix(ENV_OPTION)
            y, y_column = f"final {y}", f"final {y_column.removeprefix(INFO)}"
        if list(logs) == [None] and "training" not in y and _evaluations(groups):
            y += ", in training"
        return drawing.Chart(
            curves,
            list(dict.fromkeys(group.label for group in groups)),
            x if self.xlabel is None else self.xlabel,
            y if self.ylabel is None else self.ylabel,
            str(self.summary) if any(len(curve.series) > 1 for curve in curves) else "",
            self.seeds,
            (self.xlabel or x_column, self.ylabel or y_column),
        )

    def _outputs(self, chart: drawing.Chart) -> tuple[dict[Path, bytes], list[str]]:
        """A chart's files, and the lines to print about it."""
        form = self.out.suffix[1:].lower()
        with warnings.catch_warnings(record=True) as caught:
            if self.aggregate:
                chart, found = self._across_tasks(chart)
                figure, rows = drawing.across_tasks(chart, found, form), tables.aggregates(found)
                numbers, heading = tables.profiles(found), chart.ylabel
            else:
                figure, heading = (
                    drawing.comparison(chart, form),
                    f"{chart.ylabel} against {chart.xlabel}",
                )
                rows = [
                    tables.scores(c, self.summary, self.threshold)
                    for c in chart.curves
                    if self.table
                ]
                numbers = tables.points(chart.curves, *chart.columns) if self.csv else ""
        if caught:  # most often one for each letter that the font lacks
            warn(f"matplotlib says: {caught[0].message}")
        files = {self.out: figure} | ({self.csv: numbers.encode()} if self.csv else {})
        if not self.table:
            return files, []
        if isinstance(self.table, Path):
            files[self.table] = tables.FORMATS[self.table.suffix.lower()](rows).encode()
        heading = ", ".join(filter(None, [heading, chart.caption]))
        return files, [heading, "", *tables.markdown(rows).splitlines(), ""]

    def _across_tasks(
        self, chart: drawing.Chart
    ) -> tuple[drawing.Chart, list[aggregates.Aggregate]]:
        """The aggregates of a chart with a panel for each task, and the chart with their labels."""
        is_rate = (self.y or "").casefold().endswith("success_rate")
        found = aggregates.across_tasks(chart.curves, is_rate)
        score = self.ylabel or f"final {chart.ylabel}" + ", scaled to each task's range" * (
            not is_rate
        )
        caption = f"{found[0].tasks} task{'s' * (found[0].tasks > 1)}"
        if any(each.runs > each.tasks for each in found):
            caption += f", {CONFIDENCE:.0%} stratified bootstrap intervals"
        return chart._replace(ylabel=score, caption=caption), found


def _evaluations(groups: Sequence[Group]) -> Sequence[Log]:
    """The numbers of the runs' evaluation logs. A single CSV file may be such a log."""
    numbers = sorted({n for group in groups for run in group.runs for n in run.evaluations()})
    if len(numbers) > MAX_EVALUATIONS:
        raise UserError(f"the runs have over {MAX_EVALUATIONS} eval_N.csv files; move some away")
    has_file = any(run.path.is_file() for group in groups for run in group.runs)
    return numbers or [0] * has_file


def _differences(task: str, groups: Sequence[Group]) -> list[str]:
    rows: list[tables.Row] = [
        {"": name, **{group.label: text[:60] for group, text in zip(groups, values, strict=True)}}
        for name, values in differences(groups)
    ]
    curves = f"The curves of {task}" if task else "The curves"
    if rows:
        return [f"{curves} differ in these settings:", "", *tables.markdown(rows).splitlines(), ""]
    return [f"{curves} differ in no recorded setting."] if len(groups) > 1 else []
