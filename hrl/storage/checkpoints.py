"""Checkpoints: a folder with `checkpoint.json` and one safetensors file per group of tensors."""

import json
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

import safetensors.torch
from torch import Tensor

from hrl.errors import UserError
from hrl.storage.files import json_bytes, write_durably, writing

FORMAT_VERSION = 1
INDEX = "checkpoint.json"


class Checkpoint(NamedTuple):
    """Plain data, and named tensors in groups."""

    description: dict[str, Any]
    tensors: Mapping[str, Mapping[str, Tensor]]


def write_checkpoint(folder: Path, checkpoint: Checkpoint) -> None:
    """Create `folder`, whole or not at all. A checkpoint that is not finite is never written."""
    for group in checkpoint.tensors.values():
        if not all(tensor.isfinite().all() for tensor in group.values()):
            raise diverged("a network")
    if folder.exists():
        raise UserError(f"{folder} exists already; save under another name")
    draft = folder.with_name(f".partial-{uuid4().hex}")
    with writing(folder):
        draft.mkdir(parents=True)
        try:
            for name, group in checkpoint.tensors.items():
                data = safetensors.torch.save({k: v.contiguous() for k, v in group.items()})
                write_durably(draft / f"{name}.safetensors", data)
            index = checkpoint.description | {"format_version": FORMAT_VERSION}
            write_durably(draft / INDEX, json_bytes(index))
            draft.rename(folder)
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def diverged(what: str) -> UserError:
    """The error that stops a run whose own numbers are no longer finite."""
    return UserError(
        f"training diverged: {what} holds a NaN or an infinity; earlier checkpoints are intact. "
        "Try smaller learning rates, a smaller --reward_scale, or --normalize_observations"
    )


def read_checkpoint(path: str | PathLike[str], groups: Iterable[str]) -> Checkpoint:
    """Read some `groups` of the checkpoint at `path`, or of the latest one of the run there."""
    folder = find_checkpoint(Path(path))
    with damage_reported(folder):
        description = json.loads((folder / INDEX).read_bytes())
        if description["format_version"] != FORMAT_VERSION:
            raise UserError(
                f"{folder} has format version {description['format_version']!r} and this hrl reads "
                f"version {FORMAT_VERSION}; upgrade hrl"
            )
        tensors = {
            name: safetensors.torch.load((folder / f"{name}.safetensors").read_bytes())
            for name in groups
        }
    return Checkpoint(description, tensors)


def find_checkpoint(path: Path) -> Path:
    """`path` if it is a checkpoint, and otherwise the latest one of the run at `path`."""
    if (path / INDEX).is_file():
        return path
    found = [*path.glob("itr-*"), *path.glob("checkpoints/itr-*")]
    numbered = {int(p.name[4:]): p for p in found if re.fullmatch(r"itr-[0-9]+", p.name)}
    if not numbered:
        raise UserError(
            f"there is no checkpoint at {path}; give a run, or its checkpoints/itr-<steps>"
        )
    return numbered[max(numbered)]


@contextmanager
def damage_reported(path: str | PathLike[str]) -> Iterator[None]:
    """Turn a failure to make sense of a checkpoint's files into a message."""
    try:
        yield
    except UserError:
        raise
    except (
        OSError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        RuntimeError,
        safetensors.SafetensorError,
    ) as error:
        reason = " ".join(f"{type(error).__name__}: {error}".split())
        raise UserError(
            f"the checkpoint at {path} is damaged ({reason}); use an earlier one"
        ) from error
