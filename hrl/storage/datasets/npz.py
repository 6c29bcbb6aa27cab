"""OGBench's format: one `.npz` file of flat arrays (Park et al., arXiv:2410.20092)."""

import zlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from math import prod
from pathlib import Path
from typing import IO
from zipfile import BadZipFile, ZipFile

import numpy as np
from numpy.lib import format as npy

from hrl.errors import UserError
from hrl.storage.datasets.rows import (
    TERMINALS,
    Array,
    RecordedEpisode,
    Recording,
    Rows,
    check_size,
)

CHUNK_BYTES = 2**22
# Arrays of the layouts in which a row is a transition, and a time limit ends an episode unmarked.
_OF_TRANSITIONS = ("timeouts", "truncations", "truncated", "next_observations", "valids")


def open_npz(path: Path) -> Recording:
    """Read the headers of the arrays."""
    with _archive(path) as archive:
        members = {_named(x): x for x in archive.namelist() if x.endswith(".npy")}
        headers = {name: _header(archive.open(member)) for name, member in members.items()}
    for name in (name for name, (_, _, dtype) in headers.items() if dtype.hasobject):
        raise UserError(
            f"{name} in {path} is an object array, which would have to be unpickled; save one "
            "array of numbers, with all episodes end to end"
        )
    for name in (name for name in _OF_TRANSITIONS if name in headers):
        raise UserError(
            f"{path} has {name}, so its terminals do not mark every episode's last row as "
            "OGBench's do; convert it to that layout or to Minari's (see docs/offline.md)"
        )
    check_size(path, sum(prod(shape) * dtype.itemsize for shape, _, dtype in headers.values()))
    lengths = {name: shape[0] if shape else 0 for name, (shape, _, _) in headers.items()}
    arrays = {name: Array(shape[1:], dtype) for name, (shape, _, dtype) in headers.items()}
    read = partial(_read, path, members, lengths, arrays)
    return Recording(path, lengths.get(TERMINALS, 0), arrays, read, [path])


def write_npz(file: IO[bytes], episodes: Iterable[RecordedEpisode]) -> None:
    """Write the episodes, with all floating-point numbers as float32."""
    parts = [
        {name: x.astype(np.float32) if x.dtype.kind == "f" else x for name, x in e.rows().items()}
        for e in episodes
    ]
    arrays = {name: np.concatenate([part.pop(name) for part in parts]) for name in list(parts[0])}
    np.savez_compressed(file, **arrays)  # type: ignore[arg-type]


@contextmanager
def _archive(path: Path) -> Iterator[ZipFile]:
    try:
        with ZipFile(path) as archive:
            yield archive
    except UserError:
        raise
    except (BadZipFile, EOFError, OSError, RuntimeError, ValueError, zlib.error) as error:
        raise UserError(
            f"cannot read {path} as an .npz file ({error}); give a whole one, or a Minari folder"
        ) from error


def _named(member: str) -> str:
    """An array's name in lower case, apart from any keys of the user's spaces."""
    group, slash, keys = member.removesuffix(".npy").partition("/")
    return group.lower() + slash + keys


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """The shape of an `.npy` file's array, whether it is stored by column, and its type."""
    is_first = npy.read_magic(file) == (1, 0)
    return (npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0)(file)


def _read(
    path: Path,
    members: dict[str, str],
    lengths: dict[str, int],
    arrays: dict[str, Array],
    names: Collection[str],
) -> Iterator[Rows]:
    """Check the lengths now, and then give the rows as they are asked for."""
    for name in (name for name in names if lengths[name] != lengths[TERMINALS]):
        raise UserError(
            f"{name} in {path} has {lengths[name]:,} rows and {TERMINALS} has "
            f"{lengths[TERMINALS]:,}; give every array one row for each observation"
        )
    count = CHUNK_BYTES // max(sum(4 * prod(arrays[name].shape) for name in names), 64) + 1

    def chunks() -> Iterator[Rows]:
        with _archive(path) as archive:
            streams = [_stream(archive.open(members[name]), count) for name in names]
            for pieces in zip(*streams, strict=True):
                yield dict(zip(names, pieces, strict=True))

    return chunks()


def _stream(file: IO[bytes], count: int) -> Iterator[np.ndarray]:
    """The array of an `.npy` file, `count` rows at a time. NumPy itself reads only whole arrays."""
    (rows, *shape), by_column, dtype = _header(file)
    if by_column:
        file.seek(0)
        yield from np.split(npy.read_array(file, allow_pickle=False), range(count, rows, count))
        return
    for first in range(0, rows, count):
        size = min(count, rows - first)
        data = file.read(size * prod(shape) * dtype.itemsize)
        yield np.frombuffer(data, dtype).reshape(size, *shape)
