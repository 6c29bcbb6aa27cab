"""Finding runs in folders, and reading one column of a run's log against another."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hrl.config.run import INFO
from hrl.errors import UserError, did_you_mean, warn
from hrl.experiments.plots import ALL_GOALS, ENV_OPTION, EVALUATION, TRAINING
from hrl.h_baselines import MODEL_PARAMS
from hrl.storage.columns import read_columns
from hrl.storage.record import read_record

MAX_RUNS = 1000
MAX_FOLDERS = 20_000
MAX_SETTINGS = 1000
LARGEST = 1e100  # squares and axis limits stay finite
_RECORDS = ("run.json", "hyperparameters.json")  # h-baselines has the second only
_SECTIONS = ("run", "loop", "policy_kwargs", MODEL_PARAMS, "supervised")


class Run(NamedTuple):
    """A run directory or a single CSV file, with its recorded settings by name."""

    path: Path
    record: dict[str, Any]
    files: list[str] | None = None  # those that the run wrote, if its record lists them
    labels: Sequence[str] = ()  # of its evaluation environments, such as their goals

    def whole(self, name: str) -> int | None:
        """The value of an integer setting, also if it was saved as 3.0 or "3"."""
        digits = re.fullmatch(r"(\d{1,30})(\.0)?", str(self.record.get(name)))
        return int(digits[1]) if digits else None

    @property
    def is_offline(self) -> bool:
        """Whether it learned from a data set alone, so that its steps are updates."""
        return self.record.get("dataset") is not None and self.record.get("online_after") is None

    def log(self, evaluation: int | None) -> Path:
        """Where the log of training, or of one evaluation environment, would be."""
        if not self.path.is_dir():
            return self.path
        return self.path / ("train.csv" if evaluation is None else f"eval_{evaluation}.csv")

    def owns(self, log: Path) -> bool:
        """Whether `log` is there, and is not a user's own file with the name of a log."""
        return log.exists() and (self.files is None or log.name in self.files)

    def has_column(self, name: str) -> bool:
        """Whether its log of training, or of the first evaluation environment, has that column."""
        counts = TRAINING.x, EVALUATION.x
        logs = filter(self.owns, dict.fromkeys([self.log(0), self.log(None)]))
        return any(name in read_columns(log, [name, *counts], counts).values for log in logs)

    def evaluations(self) -> list[int]:
        """The numbers of the evaluation environments that have a log. A lone file has none."""
        names = [path.name for path in self.path.glob("eval_*.csv") if self.owns(path)]
        return sorted(int(m[1]) for n in names if (m := re.fullmatch(r"eval_(\d+)\.csv", n)))


class Series(NamedTuple):
    """The points of one run. `x` increases, and every value is finite."""

    run: Run
    x: np.ndarray
    y: np.ndarray


class NothingLoggedError(UserError):
    """A run is intact, but has no points to plot."""


def find_runs(folder: Path) -> list[Run]:
    """The runs at or below `folder`, at any depth."""
    try:
        folder.stat()
        if folder.is_file():
            return [Run(folder, {})] if folder.suffix.lower() == ".csv" else []
        return [read_run(path) for path in _run_directories(folder)]
    except OSError as error:
        raise UserError(
            f"cannot read {error.filename}: {error.strerror}; name a run, or a folder of runs"
        ) from error


def _run_directories(folder: Path) -> Iterator[Path]:
    waiting, seen, runs = [folder], set(), set()
    while waiting:
        path = waiting.pop()
        if path.resolve() in seen:  # links may repeat a run, or lead in a circle
            continue
        seen.add(path.resolve())
        below = [p for p in path.iterdir() if p.is_dir() and _may_hold_runs(p.name)]
        if any((path / name).exists() for name in (*_RECORDS, "train.csv", "eval_0.csv")):
            runs.add(path)
            yield path
        elif not below and path != folder and runs.isdisjoint(path.parents):
            warn(f"{path} holds no run")
        if len(runs) > MAX_RUNS or len(seen) > MAX_FOLDERS:
            raise UserError(
                f"{folder} holds over {MAX_RUNS} runs or {MAX_FOLDERS} folders; "
                "name folders inside it"
            )
        waiting += sorted(below, key=lambda p: natural_key(p.name), reverse=True)


def _may_hold_runs(name: str) -> bool:
    return not name.startswith(".") and name not in ("checkpoints", "tb_log")


def natural_key(name: str) -> list[str | float]:
    """A sort key that puts seed-2 before seed-10, and lr=3e-05 before lr=0.001."""
    parts = re.split(r"(\d+(?:\.\d+)?(?:e-\d+)?)", name)
    return [float(part) if place % 2 else part for place, part in enumerate(parts)]


def read_run(folder: Path) -> Run:
    """The run in `folder`. One without a record has no known settings."""
    path = next((folder / name for name in _RECORDS if (folder / name).exists()), None)
    record = read_record(path) if path else {}
    record.pop("format_version", None)
    files, labels = record.pop("files", None), record.pop("evaluations", None)
    if isinstance(sources := record.pop("source_files", None), dict) and sources:
        record["source_files"] = sorted(digest[:8] for digest in sources)  # not their paths
    for name in _SECTIONS:
        section = record.pop(name, {})
        if not isinstance(section, dict):
            raise UserError(f"{name} in {path} must be a JSON object, in braces")
        record |= section
    if isinstance(dataset := record.get("dataset"), str):  # wherever it lay
        record["dataset"] = Path(dataset).name
    if len(record) > MAX_SETTINGS:
        raise UserError(f"{path} has over {MAX_SETTINGS} settings; is it a run's record?")
    if isinstance(options := record.get("env_kwargs") or {}, dict):
        record.pop("env_kwargs", None)
        record |= {ENV_OPTION + key: value for key, value in options.items()}
    labels = list(map(str, labels)) if isinstance(labels, list) else []
    return Run(folder, record, files if isinstance(files, list) else None, labels)


def read_series(
    run: Run, evaluation: int | None, x: str, y: str, warn: Callable[[str], None] = warn
) -> Series:
    """Column `y` against `x`. An `x` that an evaluation lacks is looked up in `train.csv`.

    A `y` that is no column may be a key of the episodes' last `info`, such as `speed`.
    """
    if evaluation == ALL_GOALS:
        each = [read_series(run, number, x, y, warn) for number in run.evaluations() or [0]]
        if not len(common := reduce(np.intersect1d, (series.x for series in each))):
            raise NothingLoggedError(f"the evaluations of {run.path} have no {x} in common")
        return Series(run, common, np.mean([np.interp(common, s.x, s.y) for s in each], 0))
    path, steps = run.log(evaluation), (TRAINING if evaluation is None else EVALUATION).x
    if not run.owns(path):
        raise NothingLoggedError(f"{run.path} has no {path.name}")
    counts = TRAINING.x, EVALUATION.x  # a lone file may be either kind of log
    header, lines, found = read_columns(path, dict.fromkeys([x, y, INFO + y, *counts]), counts)
    if not lines:
        raise NothingLoggedError(f"{path} has no rows")
    columns = {name: np.array(values) for name, values in found.items()}
    if y not in columns and INFO + y in columns:
        columns[y] = columns[INFO + y]
    if x not in columns and evaluation is not None and steps in columns and run.path.is_dir():
        training = read_series(run, None, TRAINING.x, x, warn)
        columns[x] = np.interp(columns[steps], training.x, training.y, np.nan, np.nan)
    for name in (x, y):
        if name not in columns:
            short = [column.removeprefix(INFO) for column in header[:1000] if name == y]
            hint = (
                did_you_mean(name, header[:1000] + short) or f" (it has {', '.join(header)[:500]})"
            )
            raise NothingLoggedError(f"{path} has no column {name}{hint}")

    usable = (abs(columns[x]) < LARGEST) & (abs(columns[y]) < LARGEST)
    if (lost := ~usable & ~np.isnan(columns[y])).any():
        warn(
            f"{path} has a missing {x} or an infinite value from line {lines[lost.argmax()]} on; "
            f"rows left out: {lost.sum()}"
        )
    if not usable.any():
        raise NothingLoggedError(f"{path} has no value of {y} yet")
    xs, ys = columns[x][usable], columns[y][usable]
    if (falls := np.diff(xs) < 0).any():
        line = np.array(lines)[usable][falls.argmax() + 1]
        raise UserError(
            f"{x} goes down on line {line} of {path}; keep one run in a file, in its own order, "
            "and give --x a column that grows"
        )
    last_of_ties = np.append(np.diff(xs) > 0, True)
    return Series(run, xs[last_of_ties], ys[last_of_ties])
