"""The directory that a run leaves behind."""

import os
import re
import shutil
import tempfile
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from filelock import FileLock, Timeout

from hrl.errors import UserError, printable
from hrl.storage.files import json_bytes, path_component, replace_file, writing
from hrl.storage.record import RUN_FORMAT_VERSION, Record
from hrl.storage.table import Table

if TYPE_CHECKING:
    from torch.utils.tensorboard import SummaryWriter

Logs = Mapping[str, Sequence[Mapping[str, float]]]

_LOG = re.compile(r"train|eval_[0-9]+")
_RUN_FILES = (
    "run.json",
    "hyperparameters.json",
    "train.csv",
    "eval_*.csv",
    "checkpoints",
    "tb_log",
)
# h-baselines' names in TensorBoard
_TAGS = {"rollout/return": "Train/return", "rollout/return_history": "Train/return_history"}


class NewRunIn(NamedTuple):
    """Stands for a run directory in `parent` that is named by the time at which it is made."""

    parent: Path

    def create(self, timestamp: str) -> Path:
        """Make the directory. A run that starts in the same second gets a suffix."""
        name = path_component(timestamp) if os.name == "nt" else timestamp
        self.parent.mkdir(parents=True, exist_ok=True)
        for attempt in count(1):
            path = self.parent / (name if attempt == 1 else f"{name}-{attempt}")
            try:
                path.mkdir()
            except FileExistsError:
                continue
            break
        return path


def refuse_occupied(path: Path, resume: bool = False) -> None:
    """Raise if `path` holds any part of a run. Other files, such as a job's output, may stay."""
    with writing(path):
        if any(any(path.glob(pattern)) for pattern in _RUN_FILES):
            fix = "it has no run.json to resume from, so" if resume else "add --resume, or"
            raise UserError(f"{path} holds another run; {fix} choose another --log_dir")


class RunDirectory:
    """Locks a directory until `close`, records the settings in it, and writes the logs.

    Args:
        read: makes a record, with its time in `started`, of a `run.json`.

    Attributes:
        found: with `resume`, the record of the run that is there, if there is one.
    """

    def __init__(
        self,
        place: Path | NewRunIn,
        resume: bool = False,
        read: Callable[[Path], Any] = Record.read,
    ) -> None:
        self.started = datetime.now().strftime("%Y-%m-%d-%H:%M:%S")
        self._tables: dict[str, Table] = {}
        self._board: SummaryWriter | None = None
        self._purge_from: int | None = None
        with writing(place.parent if isinstance(place, NewRunIn) else place):
            self.path = place.create(self.started) if isinstance(place, NewRunIn) else place
            self.path.mkdir(parents=True, exist_ok=True)
        self._lock = FileLock(self.path / ".lock", timeout=0)
        self.lock()
        try:
            file = self.path / "run.json"
            self.found = read(file) if resume and file.exists() else None
            if self.found:
                self.started = self.found.started
            else:
                refuse_occupied(self.path, resume)
        except BaseException:
            self.close()
            raise

    def lock(self) -> None:
        """Keep other runs out. The system frees the lock when this process ends."""
        with writing(self.path):
            try:
                self._lock.acquire()
            except Timeout:
                raise UserError(
                    f"another run is writing to {self.path}; "
                    "wait for it or stop it, or choose another --log_dir"
                ) from None

    def describe(self, record: Mapping[str, Any], hyperparameters: Mapping[str, Any]) -> None:
        """Write `run.json` and, if there is none yet, `hyperparameters.json`."""
        dated, file = {"date/time": self.started}, self.path / "hyperparameters.json"
        with writing(self.path):
            header = dated | {"format_version": RUN_FORMAT_VERSION}
            replace_file(self.path / "run.json", json_bytes({**record, **header}))
            if not file.exists():
                replace_file(file, json_bytes({**hyperparameters, **dated}))

    def logs(self) -> Logs:
        """The rows so far."""
        return {name: table.rows for name, table in self._tables.items()}

    def start_over(self) -> None:
        """Begin again, for want of a checkpoint. The logs so far move to a folder of their own."""
        if files := [file for file in self.path.glob("*.csv") if _LOG.fullmatch(file.stem)]:
            with writing(self.path):
                folder = Path(tempfile.mkdtemp(prefix="unsaved-", dir=self.path))
                for file in files:
                    file.rename(folder / f"{file.name}.old")
            message = f"{self.path} has no checkpoint, so it starts anew; its logs are in {folder}"
            warnings.warn(message, stacklevel=2)
        self.rewind({}, 0)

    def rewind(self, logs: Logs, step: int) -> None:
        """Go back to the `logs` of a checkpoint at `step`. What came later will come again."""
        with writing(self.path):
            for file in self.path.glob("*.csv"):
                if _LOG.fullmatch(file.stem) and file.stem not in logs:
                    file.unlink()
            for draft in self.path.glob("checkpoints/.partial-*"):
                shutil.rmtree(draft)
        for name in filter(_LOG.fullmatch, logs):
            self._table(name).rewrite(logs[name])
        self._purge_from = step + 1

    @property
    def checkpoint_prefix(self) -> Path:
        """A checkpoint's folder is this, a dash, and its step."""
        return self.path / "checkpoints" / "itr"

    def log_training(self, row: Mapping[str, float], step: int) -> None:
        """Add a row to `train.csv` and to TensorBoard."""
        self._table("train").append(row)
        self._plot({_TAGS.get(name, name): value for name, value in row.items()}, step)

    def log_evaluation(self, number: int, row: Mapping[str, float], step: int) -> None:
        """Add a row to `eval_<number>.csv` and to TensorBoard."""
        self._table(f"eval_{number}").append(row)
        self._plot({f"eval_{number}/{name}": value for name, value in row.items()}, step)

    def _table(self, name: str) -> Table:
        return self._tables.setdefault(name, Table(self.path / f"{name}.csv"))

    def _plot(self, scalars: Mapping[str, float], step: int) -> None:
        from torch.utils.tensorboard import SummaryWriter

        with writing(self.path):
            # An absolute path, since TensorBoard reads `name://` as a remote file system.
            folder = str(self.path.resolve() / "tb_log")
            self._board = self._board or SummaryWriter(folder, purge_step=self._purge_from)
            self._purge_from = None
            for tag, value in scalars.items():
                if value == value:  # a NaN is a gap
                    self._board.add_scalar(printable(tag), value, step)
            self._board.flush()

    def withdraw(self) -> bool:
        """Give up the directory if nothing was logged or saved, and return whether that was so."""
        if self.found or self._tables or self.checkpoint_prefix.parent.exists():
            return False
        with suppress(OSError):  # the folder stays if it holds other files
            for name in ("hyperparameters.json", "run.json"):
                (self.path / name).unlink(missing_ok=True)
            self.close()
            (self.path / ".lock").unlink(missing_ok=True)
            self.path.rmdir()
        return True

    def close(self) -> None:
        """Close TensorBoard's file and free the lock. After `lock`, logging can go on."""
        if self._board is not None:
            self._board.close()
            self._board = None
        self._lock.release(force=True)
