"""The directory that a run leaves behind."""

import os
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from hrl.errors import UserError, printable
from hrl.storage.files import json_bytes, path_component, replace_file, write_durably, writing
from hrl.storage.table import Table

if TYPE_CHECKING:
    from torch.utils.tensorboard import SummaryWriter

RUN_FORMAT_VERSION = 1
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


def refuse_occupied(path: Path) -> None:
    """Raise if `path` holds any part of a run. Other files, such as a job's output, may stay."""
    with writing(path):
        if any(any(path.glob(pattern)) for pattern in _RUN_FILES):
            raise _occupied(path)


def _occupied(path: Path) -> UserError:
    return UserError(f"{path} holds another run; choose another --log_dir, or move that run away")


class RunDirectory:
    """Claims a directory, records the settings in it, and writes the logs."""

    def __init__(
        self, place: Path | NewRunIn, record: Mapping[str, Any], hyperparameters: Mapping[str, Any]
    ) -> None:
        timestamp = datetime.now().strftime("%Y-%m-%d-%H:%M:%S")
        self._header = {"format_version": RUN_FORMAT_VERSION, "date/time": timestamp}
        with writing(place.parent if isinstance(place, NewRunIn) else place):
            self.path = place.create(timestamp) if isinstance(place, NewRunIn) else place
            refuse_occupied(self.path)
            self.path.mkdir(parents=True, exist_ok=True)
            try:  # of two runs that start together, one creates this file
                write_durably(self.path / "run.json", json_bytes({**record, **self._header}))
            except FileExistsError:
                raise _occupied(self.path) from None
            dated = {**hyperparameters, "date/time": timestamp}
            write_durably(self.path / "hyperparameters.json", json_bytes(dated))
        self._tables: dict[str, Table] = {}
        self._board: SummaryWriter | None = None

    def update_record(self, record: Mapping[str, Any]) -> None:
        """Rewrite `run.json`, for a run that is extended."""
        with writing(self.path):
            replace_file(self.path / "run.json", json_bytes({**record, **self._header}))

    @property
    def checkpoint_prefix(self) -> Path:
        """A checkpoint's folder is this, a dash, and its step."""
        return self.path / "checkpoints" / "itr"

    def log_training(self, row: Mapping[str, float], step: int) -> None:
        """Add a row to `train.csv` and to TensorBoard."""
        self._append("train", row)
        self._plot({_TAGS.get(name, name): value for name, value in row.items()}, step)

    def log_evaluation(self, number: int, row: Mapping[str, float], step: int) -> None:
        """Add a row to `eval_<number>.csv` and to TensorBoard."""
        self._append(f"eval_{number}", row)
        self._plot({f"eval_{number}/{name}": value for name, value in row.items()}, step)

    def _append(self, name: str, row: Mapping[str, float]) -> None:
        self._tables.setdefault(name, Table(self.path / f"{name}.csv")).append(row)

    def _plot(self, scalars: Mapping[str, float], step: int) -> None:
        from torch.utils.tensorboard import SummaryWriter

        with writing(self.path):
            # An absolute path, since TensorBoard reads `name://` as a remote file system.
            self._board = self._board or SummaryWriter(str(self.path.resolve() / "tb_log"))
            for tag, value in scalars.items():
                if value == value:  # a NaN is a gap
                    self._board.add_scalar(printable(tag), value, step)
            self._board.flush()

    def withdraw(self) -> bool:
        """Give up the directory if nothing was logged or saved, and return whether that was so."""
        if self._tables or self.checkpoint_prefix.parent.exists():
            return False
        with suppress(OSError):  # the folder stays if it holds other files
            (self.path / "hyperparameters.json").unlink()
            (self.path / "run.json").unlink()
            self.path.rmdir()
        return True

    def close(self) -> None:
        """Close TensorBoard's file. Logging again opens a new one."""
        if self._board is not None:
            self._board.close()
            self._board = None
