"""`hrl plot`, from folders of runs to files. Nothing is written until everything has been read."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

from hrl.config.run import INFO
from hrl.errors import UserError, say, warn
from hrl.experiments.plots import ENV_OPTION, EVALUATION, TRAINING, drawing, tables
from hrl.experiments.plots.curves import Curve, Summary, read_curves, warn_of_missing_seeds
from hrl.experiments.plots.final_scores import group_by_value, setting_named
from hrl.experiments.plots.grouping import Group, differences, group_runs, runs_by_folder
from hrl.experiments.plots.runs import NothingLoggedError
from hrl.storage import outputs

MAX_EVALUATIONS = 100
MAX_PANELS = 100
Log = int | None  # the number of an evaluation environment, or None for training


@dataclass(frozen=True, kw_only=True)
class Plot:
    """The arguments of `hrl plot`. Its flags describe the fields."""

    folders: Sequence[Path]
    names: Sequence[str] | None
    pool: bool
    use_eval: bool
    use_train: bool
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
        logs = {log: "train" if log is None else f"eval_{log}" for log, _ in found}
        curves = [curve._replace(log=logs[log] if len(logs) > 1 else "") for log, curve in found]
        if len({curve.panel for curve in curves}) > MAX_PANELS:
            raise UserError(
                f"a figure holds up to {MAX_PANELS} panels; name fewer tasks, or add --use_eval "
                "for a figure of each evaluation environment"
            )
        caption = list(logs.values()) if len(logs) == 1 and None not in logs else []
        caption += [str(self.summary)] if any(len(c.series) > 1 for c in curves) else []
        x, y = (" or ".join(dict.fromkeys(c)) for c in zip(*map(self._columns, logs), strict=True))
        if point := groups[0].point:
            x, y = point.setting.removeprefix(ENV_OPTION), f"final {y.removeprefix(INFO)}"
            caption = ["train"] * (list(logs) == [None]) + caption
        return drawing.Chart(
            curves,
            list(dict.fromkeys(group.label for group in groups)),
            x if self.xlabel is None else self.xlabel,
            y if self.ylabel is None else self.ylabel,
            ": ".join(caption),
            self.seeds,
        )

    def _outputs(self, chart: drawing.Chart) -> tuple[dict[Path, bytes], list[str]]:
        """A chart's files, and the lines to print about it."""
        with warnings.catch_warnings(record=True) as caught:
            files = {self.out: drawing.comparison(chart, self.out.suffix[1:].lower())}
        if caught:  # most often one for each letter that the font lacks
            warn(f"matplotlib says: {caught[0].message}")
        if self.csv and chart.is_final:
            files[self.csv] = tables.final_points(chart.curves, chart.ylabel).encode()
        elif self.csv:
            files[self.csv] = tables.points(chart.curves, chart.xlabel, chart.ylabel).encode()
        if not self.table:
            return files, []
        rows = [tables.scores(curve, self.summary, self.threshold) for curve in chart.curves]
        if isinstance(self.table, Path):
            files[self.table] = tables.FORMATS[self.table.suffix.lower()](rows).encode()
        heading = f"{chart.ylabel} against {chart.xlabel}, {chart.caption}".removesuffix(", ")
        return files, [heading, "", *tables.markdown(rows).splitlines(), ""]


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
