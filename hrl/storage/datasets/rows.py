"""The arrays of a data set, and their names."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hrl.errors import UserError

OBSERVATIONS, ACTIONS, TERMINALS = "observations", "actions", "terminals"
REWARDS, MASKS = "rewards", "masks"  # a mask is 0 where the step terminates, and otherwise 1
INFOS = ("action_mask", "qpos", "qvel")  # the entries of `info` that a data set may hold
MAX_BYTES = 2**35  # of all arrays together, uncompressed

Rows = dict[str, np.ndarray]


class Array(NamedTuple):
    """The shape and the type of one row of an array."""

    shape: tuple[int, ...]
    dtype: np.dtype


class Recording(NamedTuple):
    """A data set as its file declares it. Nothing large has been read yet."""

    path: Path
    rows: int
    arrays: Mapping[str, Array]
    read: Callable[[Collection[str]], Iterator[Rows]]  # those arrays, some rows at a time
    files: Sequence[Path]
    action_space: Any = None  # if the format stores it


class RecordedEpisode(NamedTuple):
    """An episode of T steps, as Minari holds it. A Dict or a Tuple space gives nested arrays."""

    observations: Any  # [T + 1, ...]
    actions: Any  # [T, ...]
    rewards: np.ndarray  # [T]
    terminations: np.ndarray  # [T]
    truncations: np.ndarray  # [T]
    infos: Mapping[str, np.ndarray] | None  # [T + 1, ...]

    def rows(self) -> Rows:
        """Its T + 1 rows of each array."""
        steps = {
            **dict(_arrays(ACTIONS, self.actions)),
            REWARDS: np.asarray(self.rewards),
            MASKS: np.logical_not(self.terminations),
        }
        return {
            **dict(_arrays(OBSERVATIONS, self.observations)),
            **{name: np.concatenate([x, x[-1:]]) for name, x in steps.items()},
            **{name: np.asarray(x) for name, x in (self.infos or {}).items() if name in INFOS},
            TERMINALS: np.arange(len(self.rewards) + 1) == len(self.rewards),
        }


def key_of(group: str, path: Sequence[str | int]) -> str:
    """The name of the array at `path` in an observation or an action, such as `actions/arm`."""
    is_main = group == OBSERVATIONS and tuple(path) == ("observation",)
    return group if is_main else "/".join([group, *map(str, path)])


def _arrays(group: str, value: Any, *path: str | int) -> Iterator[tuple[str, np.ndarray]]:
    if isinstance(value, Mapping | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _arrays(group, item, *path, key)
    else:
        yield key_of(group, path), np.asarray(value)


def check_size(path: Path, declared: int) -> None:
    """Raise if a file declares more than `MAX_BYTES`."""
    if declared > MAX_BYTES:
        raise UserError(
            f"{path} declares {declared / 2**30:,.0f} GiB of arrays, and the limit is "
            f"{MAX_BYTES >> 30} GiB; keep fewer episodes"
        )
