"""A run may come from a stranger. What could import a module or read a file must be typed again."""

from collections.abc import Collection, Mapping
from typing import Any

from hrl.config.networks import Factories
from hrl.envs import registry
from hrl.errors import UserError

# Settings that name a file or a module, and what a run did with it.
OUTSIDE = {"ckpt_path": "began from", "pretrain_path": "took levels from", "method": "imported"}
OUTSIDE |= dict.fromkeys(Factories._fields, "imported")


def check_name(name: str, how: str) -> None:
    """Raise unless a recorded environment is harmless. `how` says how to pass it again."""
    if registry.reaches_outside(name):
        raise UserError(
            f"the run's environment is {name!r}, which imports a module or reads files; "
            f"if you trust it, pass it again {how}"
        )


def check_options(name: str, recorded: Mapping[str, Any], typed: Collection[str]) -> None:
    """Raise unless the `recorded` options that were not `typed` again are harmless."""
    for key, value in recorded.items():
        harmless = not _holds_text(value) or registry.option_is_harmless(name, key, value)
        if key not in typed and not harmless:
            raise UserError(
                f"the run's option {key!r} is {value!r}, and text may name a file or a module; "
                "if you trust it, pass it again in --env_kwargs"
            )


def check_method_settings(recorded: Mapping[str, Any], typed: Collection[str]) -> None:
    """The same for the settings of the user's own method."""
    for key, value in recorded.items():
        if key not in typed and _holds_text(value):
            raise UserError(
                f"the run's setting {key} is {value!r}, and text may name a file or a module; "
                f"if you trust it, pass it again with --{key}"
            )


def _holds_text(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_holds_text, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str)
