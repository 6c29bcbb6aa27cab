"""Experiment trackers, through their own libraries. They get every row of a run's logs."""

import math
import os
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any, ClassVar

from filelock import FileLock

from hrl.errors import UserError, warn
from hrl.runtime import cache
from hrl.seeding import globals_kept
from hrl.storage.files import json_bytes, read_json, replace_file, writing
from hrl.storage.record import Record
from hrl.storage.run_directory import RunDirectory

PROJECT = "hrl"  # unless the library's own environment variable names another
STEP = "total/steps"


class Tracker(ABC):
    """A tracked run. Making one starts it or, given the `known` id, continues it."""

    id: str
    quiet: ClassVar[Mapping[str, str]]  # turns off what the library would report to its makers

    @abstractmethod
    def __init__(self, folder: Path, record: Record, known: str | None) -> None: ...

    @abstractmethod
    def _send(self, metrics: dict[str, float], step: int) -> None: ...

    @abstractmethod
    def finish(self, status: str) -> None:
        """`status` is FINISHED, FAILED or KILLED."""

    def log(self, name: str, row: Mapping[str, float]) -> None:
        """Send a row of the log `train` or `eval_<N>`."""
        prefix, step = ("", row[STEP]) if name == "train" else (f"{name}/", row["total_step"])
        with _unfailing(f"step {int(step):,}", f"{name}.csv"):
            self._send({prefix + k: v for k, v in row.items() if math.isfinite(v)}, int(step))


@contextmanager
def _unfailing(what: str, where: str) -> Iterator[None]:
    """A tracker's failure must not end the training, or hide the run's own error."""
    try:
        with globals_kept():
            yield
    except Exception as error:
        warn(f"the tracker did not take {what} ({error}); {where} has it")


def _settings(record: Record) -> dict[str, Any]:
    named = {"env_name": record.env_name, "policy": record.policy_name, "alg": record.algorithm}
    return named | {"preset": record.preset} | record.settings


def _title(record: Record) -> str:
    return f"{record.env_name}, {record.algorithm}, seed {record.settings['seed']}"


class WeightsAndBiases(Tracker):
    quiet: ClassVar = {"WANDB_ERROR_REPORTING": "false"}

    def __init__(self, folder: Path, record: Record, known: str | None) -> None:
        import wandb

        self._run = wandb.init(
            project=os.environ.get("WANDB_PROJECT", PROJECT),
            name=_title(record),
            dir=os.environ.get("WANDB_DIR", folder),
            id=known,
            resume="allow" if known else None,
            reinit="create_new",
            settings=wandb.Settings(console="off"),  # or it takes over the progress bar
        )
        self.id = self._run.id
        self._run.config.update(_settings(record), allow_val_change=True)
        # Its own step may never go back, as a run does that resumes from an earlier checkpoint.
        self._run.define_metric("*", step_metric=STEP)

    def _send(self, metrics: dict[str, float], step: int) -> None:
        self._run.log(metrics | {STEP: step})

    def finish(self, status: str) -> None:
        self._run.finish(exit_code={"FINISHED": 0, "FAILED": 1, "KILLED": 255}[status])


class MLflow(Tracker):
    quiet: ClassVar = {"MLFLOW_DISABLE_TELEMETRY": "true"}

    def __init__(self, folder: Path, record: Record, known: str | None) -> None:
        from mlflow import MlflowClient
        from mlflow.entities import Param

        experiment = os.environ.get("MLFLOW_EXPERIMENT_NAME", PROJECT)
        cache.folder("locks").mkdir(parents=True, exist_ok=True)
        with FileLock(cache.folder("locks") / "mlflow"):  # a sweep's runs would all make the store
            self._client = client = MlflowClient()
            found = client.get_experiment_by_name(experiment)
            number = found.experiment_id if found else client.create_experiment(experiment)
        if known:
            client.update_run(known, "RUNNING")
        else:  # a parameter can never change, so these are the settings that the run began with
            tags = {"log_dir": str(folder.resolve())}
            known = client.create_run(number, tags=tags, run_name=_title(record)).info.run_id
            client.log_batch(known, params=[Param(k, str(v)) for k, v in _settings(record).items()])
        self.id = known

    def _send(self, metrics: dict[str, float], step: int) -> None:
        from mlflow.entities import Metric

        now, allowed = int(1000 * time.time()), re.compile(r"[^\w./ -]|(?<![^/])\.+(?![^/])")
        rows = [Metric(allowed.sub("_", name), value, now, step) for name, value in metrics.items()]
        self._client.log_batch(self.id, metrics=rows)

    def finish(self, status: str) -> None:
        self._client.set_terminated(self.id, status)


TRACKERS: dict[str, type[Tracker]] = {"wandb": WeightsAndBiases, "mlflow": MLflow}


def require(name: str) -> None:
    """Raise unless the tracker's library is installed."""
    if find_spec(name) is None:
        raise UserError(f'--track needs {name}; run pip install ".[{name}]" in the folder of hrl')


@contextmanager
def tracking(name: str | None, directory: RunDirectory | None) -> Iterator[Tracker | None]:
    """Track the run in `directory`, whose file `<name>.json` says which tracked run is its own."""
    if name is None:
        yield None
        return
    if directory is None:
        raise UserError("track needs the run's directory; give learn a log_dir")
    kind, file = TRACKERS[name], directory.path / f"{name}.json"
    record = Record.read(directory.path / "run.json")
    noted = read_json(file) if file.exists() else {}
    known = str(noted["id"]) if noted.get("started") == record.started and "id" in noted else None
    for variable, value in kind.quiet.items():
        os.environ.setdefault(variable, value)
    try:
        with globals_kept():
            tracker = kind(directory.path, record, known)
    except Exception as error:
        fix = f"delete {file} for a new tracked run" if known else "mend its set-up"
        raise UserError(
            f"{name} cannot track this run ({error}); {fix}, or drop --track"
        ) from error
    with writing(directory.path):
        replace_file(file, json_bytes({"id": tracker.id, "started": record.started}))
    for log, rows in () if known else directory.logs().items():
        for row in rows:
            tracker.log(log, row)
    status = "FAILED"
    try:
        yield tracker
        status = "FINISHED"
    except KeyboardInterrupt:
        status = "KILLED"
        raise
    finally:
        with _unfailing("the run's end", "its folder"):
            tracker.finish(status)
