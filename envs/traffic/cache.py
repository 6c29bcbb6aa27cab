"""The generated files of roads, in the user's cache."""

from collections.abc import Callable
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from hrl.errors import UserError
from hrl.runtime import cache as files

_FORMAT = 1  # raise it when the same recipe would give another file
_version = cache(version)


def folder() -> Path:
    """Where the files are kept."""
    return files.folder("traffic")


def cached(recipe: Any, suffix: str, generate: Callable[[], bytes]) -> Path:
    """The path of a file that holds `generate()`, whose result `recipe` must determine."""
    if "," in str(folder()):
        raise UserError(f"SUMO cannot read below {folder()}; set HRL_CACHE to a path without ','")
    return files.cached("traffic", [_FORMAT, _version("libsumo"), recipe], suffix, generate)
