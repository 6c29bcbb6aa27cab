"""Generated files, made on first use and shared between a user's runs."""

import json
import os
from collections.abc import Callable
from hashlib import sha256
from pathlib import Path
from typing import Any

from filelock import FileLock
from platformdirs import user_cache_dir

from hrl.errors import UserError


def folder(kind: str) -> Path:
    """Where the files of that kind are kept."""
    return Path(os.environ.get("HRL_CACHE") or user_cache_dir("hrl")).expanduser().absolute() / kind


def cached(kind: str, recipe: Any, suffix: str, generate: Callable[[], bytes]) -> Path:
    """The path of a file that holds `generate()`, whose result `recipe` must determine.

    The file appears atomically, and runs that need it at the same time generate it once.
    """
    key = json.dumps(recipe, default=repr)
    path = folder(kind) / f"{sha256(key.encode()).hexdigest()[:24]}{suffix}"
    try:
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(f"{path}.lock"):
                if not path.exists():
                    _write(path, generate())
    except OSError as error:
        raise UserError(
            f"cannot write to {path.parent}: {error.strerror or error}; "
            "set HRL_CACHE to another folder"
        ) from error
    return path


def _write(path: Path, data: bytes) -> None:
    draft = path.with_name(f"{path.name}.partial")
    with draft.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
