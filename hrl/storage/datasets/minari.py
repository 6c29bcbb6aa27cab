"""Minari's format (minari.farama.org), through its library. Nothing is downloaded."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from hrl.errors import UserError
from hrl.storage.datasets.rows import Array, RecordedEpisode, Recording, Rows, check_size
from hrl.storage.files import read_json

METADATA = "metadata.json"
MAX_METADATA_BYTES = 2**24


def require() -> None:
    """Raise unless the library is installed."""
    if not all(map(find_spec, ("minari", "h5py"))):
        raise UserError('this needs Minari; run pip install ".[minari]" in the folder of hrl')


def data_folder(path: Path) -> Path | None:
    """The folder of the Minari data set that `path` is, holds, or is a file of."""
    places = (path / "data", path) if path.is_dir() else (path.parent,) * (path.suffix != ".npz")
    return next((folder for folder in places if (folder / METADATA).is_file()), None)


def open_minari(folder: Path) -> Recording:
    """Read the description of the data set in a `data_folder`, and its first episode."""
    require()
    from minari.dataset.minari_storage import MinariStorage

    if not read_json(folder / METADATA, MAX_METADATA_BYTES).keys() >= {
        "observation_space",
        "action_space",
    }:  # the library would then run whatever code the file names as its environment
        raise UserError(f"{folder / METADATA} lacks the spaces; save it with a newer Minari")
    files = sorted(path for path in folder.rglob("*") if path.is_file() and path.name != METADATA)
    with _reported(folder):
        check_size(folder, sum(map(_declared_bytes, files)))
        storage = MinariStorage.read(folder)
        rows = int(storage.total_steps) + int(storage.total_episodes)
    first = next(_episodes(folder, storage), {})
    arrays = {name: Array(x.shape[1:], x.dtype) for name, x in first.items()}
    read = partial(_read, folder, storage, arrays)
    return Recording(folder, rows, arrays, read, files, storage.action_space)


def write_minari(
    folder: Path, name: str, env: Any, episodes: Iterable[RecordedEpisode], source: str
) -> None:
    """Write the episodes that `source` played in `env` into `folder`, as the data set `name`."""
    import minari
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage

    spaces = env.observation_space, env.action_space
    storage = MinariStorage.new(folder.absolute() / "data", *spaces, jpeg_encoding=False)
    storage.update_episodes(EpisodeBuffer(**episode._asdict()) for episode in episodes)
    about = {"dataset_id": name, "minari_version": minari.__version__, "algorithm_name": source}
    storage.update_metadata(about)


@contextmanager
def _reported(folder: Path) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # the library checks little, and so fails in many ways
        raise UserError(
            f"Minari cannot read {folder} ({type(error).__name__}: {error}); mend that, or "
            "restore it from a copy"
        ) from error


def _declared_bytes(path: Path) -> int:
    """The size of a file's arrays. HDF5 can declare far more than it holds."""
    if path.suffix != ".hdf5":
        return path.stat().st_size
    import h5py

    sizes: list[int] = []
    with h5py.File(path, "r") as file:
        file.visititems(lambda _, item: sizes.append(getattr(item, "nbytes", 0)))
    return sum(sizes)


def _episodes(folder: Path, storage: Any) -> Iterator[Rows]:
    with _reported(folder):
        for episode in storage.get_episodes(range(storage.total_episodes)):
            if len(episode["rewards"]):
                yield RecordedEpisode(*map(episode.get, RecordedEpisode._fields)).rows()


def _read(
    folder: Path, storage: Any, arrays: dict[str, Array], names: Collection[str]
) -> Iterator[Rows]:
    for number, rows in enumerate(_episodes(folder, storage)):
        steps = len(rows["rewards"])
        for name in names:
            if name not in rows or rows[name].shape != (steps, *arrays[name].shape):
                raise UserError(
                    f"{name} in episode {number} of {folder} is missing, or does not fit its "
                    f"{steps - 1} rewards; give it one observation more than steps"
                )
        yield {name: rows[name] for name in names}
