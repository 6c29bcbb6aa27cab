"""Checkpoints: a folder with `checkpoint.json` and one safetensors file per group of tensors."""

import json
import re
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

import safetensors.torch
from torch import Tensor

from hrl.errors import UserError, diverged
from hrl.storage import migrate
from hrl.storage.files import digest, json_bytes, read_bounded, sync, write_durably, writing

INDEX = "checkpoint.json"
MAX_INDEX_BYTES = 2**26  # it lists the bounds of every entry of the observation
RESUME = "resume"  # the group with replay, and all else that only resuming needs
UNTRAINED = "untrained"  # describes the user's tensors that no gradient moves, such as a mask
STOPPED = "stopped"  # in the description of a checkpoint at which a callback ended the run
RESUMABLE = 2  # the newest checkpoints of a run that keep that group


class Checkpoint(NamedTuple):
    """Plain data, and named tensors in groups."""

    description: dict[str, Any]
    tensors: Mapping[str, Mapping[str, Tensor]]


class Damaged(UserError):
    """A checkpoint's files are incomplete or corrupt."""

    @property
    def cause(self) -> str:
        """The message without its fix."""
        return str(self).rpartition(";")[0]


def write_checkpoint(folder: Path, checkpoint: Checkpoint, replace: bool = False) -> None:
    """Create `folder`, whole or not at all. Weights that are not finite are never written."""
    exempt = checkpoint.description.get(UNTRAINED, ())
    for name, group in checkpoint.tensors.items():
        for key, tensor in group.items():
            if name != RESUME and key not in exempt and not tensor.isfinite().all():
                raise diverged(f"a network's {key}")
    if folder.exists() and not replace:
        raise UserError(f"{folder} exists already; save under another name")
    draft, replaced = (folder.with_name(f".partial-{uuid4().hex}") for _ in range(2))
    with writing(folder):
        try:
            draft.mkdir(parents=True)
            _write_files(draft, checkpoint)
            if folder.exists():
                folder.rename(replaced)
            draft.rename(folder)
            sync(folder.parent)
        finally:
            if replaced.exists() and not folder.exists():
                replaced.rename(folder)
            for leftover in (draft, replaced):
                shutil.rmtree(leftover, ignore_errors=True)


def _write_files(folder: Path, checkpoint: Checkpoint) -> None:
    paths = {name: folder / f"{name}.safetensors" for name in checkpoint.tensors}
    for name, group in checkpoint.tensors.items():
        try:
            safetensors.torch.save_file(_unshared(group), paths[name])
        except safetensors.SafetensorError as error:
            raise OSError(str(error)) from error
        sync(paths[name])
    digests = {name: digest(path) for name, path in paths.items()}
    index = checkpoint.description | {"format_version": migrate.FORMAT_VERSION, "sha256": digests}
    write_durably(folder / INDEX, json_bytes(index))
    for path in paths.values():
        shutil.copymode(folder / INDEX, path)  # safetensors makes its files private
    sync(folder)


def _unshared(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Copy the tensors that share memory, as tied weights do, since safetensors refuses them."""
    blocks = Counter(tensor.untyped_storage().data_ptr() for tensor in tensors.values())
    return {
        name: (each.clone() if blocks[each.untyped_storage().data_ptr()] > 1 else each).contiguous()
        for name, each in tensors.items()
    }


def read_checkpoint(path: str | PathLike[str], groups: Iterable[str]) -> Checkpoint:
    """Read some `groups` of the checkpoint at `path`, or of the latest one of the run there."""
    folder = find_checkpoint(Path(path))
    with damage_reported(folder):
        description = json.loads(read_bounded(_file(folder, INDEX), MAX_INDEX_BYTES))
        migrate.check_version(description, folder)
        tensors = {}
        for name in groups:
            if name != RESUME and name not in description["sha256"]:
                raise UserError(f"{folder} has no {name}; give a checkpoint of this kind of run")
            file = _file(folder, f"{name}.safetensors")
            if digest(file) != description["sha256"][name]:
                raise ValueError(f"{file.name} has changed since it was written")
            tensors[name] = safetensors.torch.load_file(file)
        return Checkpoint(*migrate.checkpoint(description, tensors, folder))


def _file(folder: Path, name: str) -> Path:
    if not (folder / name).is_file():  # a pipe or a device may never end
        raise FileNotFoundError(f"it has no file {name}")
    return folder / name


def checkpoints_in(path: Path) -> list[Path]:
    """The checkpoints of the run at `path`, oldest first."""
    found = [*path.glob("itr-*"), *path.glob("checkpoints/itr-*")]
    numbered = [folder for folder in found if re.fullmatch(r"itr-[0-9]+", folder.name)]
    return sorted(numbered, key=lambda folder: int(folder.name[4:]))


def find_checkpoint(path: Path) -> Path:
    """`path` if it is a checkpoint, and otherwise the latest one of the run at `path`."""
    if (path / INDEX).is_file():
        return path
    if found := checkpoints_in(path):
        return found[-1]
    if path.name.startswith("itr-") and path.is_dir():  # reading it will say what it lacks
        return path
    if inner := sorted(path.glob("*/checkpoints")):
        raise UserError(f"{path} is a folder of runs; give one, such as {inner[0].parent}")
    raise UserError(f"there is no checkpoint at {path}; give a run, or its checkpoints/itr-<steps>")


def trim(run: Path) -> None:
    """Delete the replay buffers of all but the newest `RESUMABLE` checkpoints."""
    with writing(run):
        for folder in checkpoints_in(run)[:-RESUMABLE]:
            if not folder.is_symlink():
                (folder / f"{RESUME}.safetensors").unlink(missing_ok=True)


def set_aside(folder: Path) -> Path:
    """Rename a damaged checkpoint, so that it is out of the way and not lost."""
    with writing(folder):
        return folder.rename(folder.with_name(f"damaged-{folder.name}-{uuid4().hex[:6]}"))


@contextmanager
def damage_reported(path: str | PathLike[str]) -> Iterator[None]:
    """Turn a failure to parse a checkpoint's files into a message."""
    try:
        yield
    except UserError:
        raise
    except (
        FileNotFoundError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        RuntimeError,
        safetensors.SafetensorError,
    ) as error:
        reason = " ".join(f"{type(error).__name__}: {error}".split())
        raise Damaged(
            f"the checkpoint at {path} is damaged ({reason}); use an earlier one"
        ) from error
    except OSError as error:  # which may be temporary, so the checkpoint is not called damaged
        raise UserError(f"cannot read {path}: {error.strerror or error}") from error
