"""Reads and checks `run.json`, the record of a run's settings."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NamedTuple, Self

from hrl.config.algorithms import ALGORITHMS
from hrl.config.fields import refuse_unknown
from hrl.config.policy import PolicySettings
from hrl.config.run import CommandConfig, LoopConfig, RunConfig
from hrl.errors import UserError
from hrl.storage import migrate
from hrl.storage.files import json_bytes, parse_json, read_json

MAX_RECORD_BYTES = 2**24
_TYPES = {
    **dict.fromkeys(("env_name", "policy_name", "algorithm", "date/time"), str),
    **dict.fromkeys(("run", "loop", "policy_kwargs", "versions"), dict),
}
_OTHER_KEYS = (
    "format_version",
    "evaluate",
    "preset",
    "command",
    "files",
    "source_files",
    "evaluations",
)

COMMAND: ContextVar[list[str] | None] = ContextVar("command", default=None)


@contextmanager
def recording_command(words: Sequence[str] | None) -> Iterator[None]:
    """Runs in this block record `words` as their command. Other runs record none."""
    token = COMMAND.set(list(words) if words else None)
    try:
        yield
    finally:
        COMMAND.reset(token)


def read_record(file: Path) -> dict[str, Any]:
    """The content of a `run.json` in the current format, or of a `hyperparameters.json`."""
    data = read_json(file, MAX_RECORD_BYTES)
    return migrate.run_record(data, file) if "format_version" in data else data


def record_bytes(data: Mapping[str, Any]) -> bytes:
    """The content of a `run.json`. Raises if `read_record` would refuse it."""
    try:
        parse_json(content := json_bytes(dict(data)), "its record", MAX_RECORD_BYTES)
    except (UserError, RecursionError) as error:
        raise UserError(
            f"this run could not be reopened, since {str(error).partition(';')[0]}; give the "
            "environment the name of a file that holds its data, in place of the data"
        ) from None
    return content


def files_of(file: Path) -> list[str]:
    """The logs and plots that the run of this `run.json` has written beside it."""
    listed = read_record(file).get("files")
    return [name for name in listed if isinstance(name, str)] if isinstance(listed, list) else []


class Record(NamedTuple):
    """A run's settings and provenance. A setting that it does not list has its default."""

    env_name: str
    policy_name: str
    algorithm: str
    settings: dict[str, Any]  # all of them, by their flags' names, as JSON has them
    versions: dict[str, Any]
    started: str
    preset: str
    source_files: dict[str, str] | None  # each one's name, by its SHA-256; None if unknown
    format_version: int

    @classmethod
    def read(cls, file: Path) -> Self:
        data = read_record(file)
        if "format_version" not in data:
            raise UserError(f"{file} has no format_version; give the run.json of a run of hrl")
        if data.get("algorithm") == "supervised":
            raise UserError(f"{file} is of a supervised run; give one of reinforcement learning")
        try:
            return cls.of(data)
        except UserError as error:
            raise UserError(f"{file}: {error}") from error
        except (LookupError, TypeError, ValueError, OverflowError) as error:
            reason = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise UserError(f"{file} is damaged ({reason}); restore it from a copy") from error

    @classmethod
    def of(cls, data: Mapping[str, Any]) -> Self:
        """Check the content of a `run.json`."""
        for key in data.keys() - {*_TYPES, *_OTHER_KEYS}:
            raise UserError(f"{key!r} is not a key of run.json; remove it")
        for key, kind in _TYPES.items():
            if not isinstance(data[key], kind):
                raise TypeError(f"{key} is not {'text' if kind is str else 'an object'}")
        algorithm, name = data["algorithm"], data["policy_name"]
        if algorithm not in ALGORITHMS:
            raise UserError(f"algorithm is {algorithm!r}; use one of {', '.join(ALGORITHMS)}")
        settings: dict[str, Any] = {"evaluate": CommandConfig(evaluate=data["evaluate"]).evaluate}
        for section, config in (("run", RunConfig), ("loop", LoopConfig)):
            refuse_unknown(data[section], f"the section {section}", config)
            settings |= vars(config(**data[section]))
        kwargs = data["policy_kwargs"]
        policy = PolicySettings.from_kwargs(
            algorithm, "num_levels" in kwargs, kwargs, multiagent="shared" in kwargs
        )
        settings |= policy.to_kwargs()
        plain = json.loads(json_bytes(settings))
        about = data["versions"], data["date/time"], str(data.get("preset", "none"))
        sources = data.get("source_files")
        if not isinstance(sources, dict | None):
            raise TypeError("source_files is not an object")
        version = data.get("format_version", migrate.FORMAT_VERSION)
        return cls(data["env_name"], name, algorithm, plain, *about, sources, version)
