"""Where episodes are played: what a run recorded, what the user changed, and whom to trust."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from hrl.algorithms.display import warn
from hrl.algorithms.environments import label_of
from hrl.config.training import LoopConfig, RunConfig
from hrl.envs import registry
from hrl.errors import UserError
from hrl.storage.reading import read_json
from hrl.storage.run_directory import RUN_FORMAT_VERSION

Options = Mapping[str, Any]


@dataclass(frozen=True)
class Stage:
    """An environment, and the seed that its episodes derive from."""

    name: str
    seed: int = RunConfig.seed
    horizon: int | None = None
    recorded: Options = field(default_factory=dict)  # the run's `env_kwargs`

    @classmethod
    def of_run(cls, checkpoint: Path, env_name: str | None, typed: Options) -> Self:
        """The stage of the run that holds `checkpoint`, given the user's name and options."""
        file = checkpoint.resolve().parent.parent / "run.json"
        if checkpoint.resolve().parent.name != "checkpoints" or not file.exists():
            if env_name is None:
                raise UserError(
                    f"{checkpoint} lies in no run with a run.json, so its environment is unknown; "
                    "add --env_name"
                )
            return cls(env_name)
        run = cls._read(file)
        if env_name not in (None, run.name):
            if left := [key for key in run.recorded if key not in typed]:
                warn(
                    f"the run's options ({label_of({key: run.recorded[key] for key in left})}) "
                    f"do not apply to {env_name}; pass them in --env_kwargs if they should"
                )
            return cls(str(env_name), run.seed)
        if env_name is None and registry.reaches_outside(run.name):
            raise UserError(
                f"the run's environment is {run.name!r}, which imports a module or reads files; "
                "if you trust it, pass it again with --env_name"
            )
        for key, value in run.recorded.items():
            if key not in typed and _holds_text(value) and not registry.is_built_in(run.name):
                raise UserError(
                    f"the run's option {key!r} is {value!r}, and text may name a file or a module; "
                    "if you trust it, pass it again in --env_kwargs"
                )
        return run

    @classmethod
    def _read(cls, file: Path) -> Self:
        record = read_json(file)
        if (version := record.get("format_version")) != RUN_FORMAT_VERSION:
            raise UserError(
                f"{file} has format version {version!r} and this hrl reads version "
                f"{RUN_FORMAT_VERSION}; upgrade hrl"
            )
        try:
            name, loop = record["env_name"], record["loop"]
            if not isinstance(name, str):
                raise TypeError("env_name is not text")
            checked = LoopConfig(horizon=loop["horizon"], env_kwargs=loop["env_kwargs"])
            seed = RunConfig(seed=record["run"]["seed"]).seed
        except (LookupError, TypeError, ValueError, OverflowError) as error:
            reason = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise UserError(f"{file} is damaged ({reason}); restore it from a copy") from error
        return cls(name, seed, checked.horizon, checked.env_kwargs or {})

    def variants(self, typed: Options) -> list[Options]:
        """The options of each evaluation environment. Those that `typed` makes equal merge."""
        merged = [
            {**self.recorded, **own, **typed} for own in registry.evaluation_options(self.name)
        ]
        return [options for i, options in enumerate(merged) if options not in merged[:i]]


def _holds_text(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_holds_text, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str)
