"""From a file of recorded episodes to a `Dataset`, checked against the environment's spaces."""

from collections.abc import Callable, Iterator
from itertools import accumulate, pairwise
from math import prod
from pathlib import Path

import numpy as np
import torch

from hrl.config.policy import PolicySettings
from hrl.envs.adapters import ogbench
from hrl.envs.adapters.conventions import MASK
from hrl.envs.adapters.probes import random_steps
from hrl.envs.adapters.wrappers import probing
from hrl.envs.batch import Environments
from hrl.envs.spaces import ActionPart, Bounds, Part, action_leaves, is_hint
from hrl.errors import UserError, did_you_mean
from hrl.replay.datasets import Dataset
from hrl.runtime.hardware import free_memory
from hrl.storage.datasets import minari
from hrl.storage.datasets.npz import open_npz
from hrl.storage.datasets.rows import (
    ACTIONS,
    MASKS,
    OBSERVATIONS,
    REWARDS,
    TERMINALS,
    Recording,
    Rows,
    key_of,
)

ACTION_SLACK = 1e-3  # in half-ranges: how far rounding may put an action beyond its bounds
_ACHIEVED, _DESIRED = (key_of(OBSERVATIONS, [key]) for key in ("achieved_goal", "desired_goal"))
_SIMULATOR = ("qpos", "qvel", "button_states")  # from which OGBench works out a task's rewards


def open_recording(name: str) -> Recording:
    """The data set at the path `name`, in either format."""
    path = Path(name).expanduser()
    if path.exists() and (folder := minari.data_folder(path)):
        return minari.open_minari(folder)
    if not path.is_file():
        raise UserError(
            f"there is no data set at {path}; name an .npz file, or a Minari data set's folder "
            "such as ~/.minari/datasets/ID (nothing is downloaded)"
        )
    return open_npz(path)


def repeated_at(repeats: np.ndarray) -> np.ndarray | None:
    """[G] the state's entry for each of the position's, from [G, S] which were always equal.

    Entries that did not change are equal by chance, so a match must be in one piece or unique.
    """
    size, width = repeats.shape
    for first in range(width - size + 1):
        if repeats.diagonal(first).all():
            return first + np.arange(size)
    return repeats.argmax(1) if (repeats.sum(1) == 1).all() else None


class Loader:
    """Reads a recording for the agent of `envs`. Making one checks all that the file declares."""

    def __init__(self, recording: Recording, envs: Environments, settings: PolicySettings) -> None:
        self._recording, self._path, self._envs = recording, recording.path, envs
        self._task = task = envs.team_spec.tasks[0]
        self._shapes: dict[str, tuple[int, ...]] = {}  # of a row of each array that is read
        self._require(TERMINALS, ())
        self._parts = {key_of(OBSERVATIONS, part.path): part for part in task.parts}
        self._stored = {k: p for k, p in self._parts.items() if self._is_stored(k, p, settings)}
        for key, part in self._stored.items():
            self._require(key, part.shape)
        whole = ActionPart((), task.action_shape, task.action_dtype)
        self._actions = {key_of(ACTIONS, p.path): p.shape for p in task.action_parts or [whole]}
        for key, shape in self._actions.items():
            self._require(key, shape)
        self._check_action_bounds()
        masks = (key_of(OBSERVATIONS, [MASK]), MASK) if task.choices else ()
        self._mask = next((key for key in masks if key in recording.arrays), None)
        if self._mask:
            self._require(self._mask, (task.mask_size,))
        self._relabel: Callable[[Rows], None] | None = None
        self._has_rewards = self._find_rewards(settings)
        self._entries = self._find_entries()

    def _is_stored(self, key: str, part: Part, settings: PolicySettings) -> bool:
        """Whether a part is read from the file. Goals and unused hints may be absent."""
        if is_hint(*part.path[:1]):
            return part.path[0] in settings.hints
        is_goal = self._task.context_size and key in (_ACHIEVED, _DESIRED)
        return not is_goal or key in self._recording.arrays

    def _require(self, key: str, shape: tuple[int, ...] | None, why: str = "") -> None:
        arrays = self._recording.arrays
        if key not in arrays:
            raise UserError(
                f"{self._path} has no array {key}{did_you_mean(key, arrays)}{why}; it has "
                f"{', '.join(arrays)[:300] or 'none'}, and docs/offline.md lists what is needed"
            )
        found, dtype = arrays[key]
        if dtype.kind not in "biuf":
            raise UserError(f"{key} in {self._path} holds {dtype}; save numbers")
        if shape is not None and [n for n in found if n != 1] != [n for n in shape if n != 1]:
            raise UserError(
                f"a row of {key} in {self._path} has the shape {found}, and this environment's has "
                f"{shape}; name the environment and the options that the data were recorded in"
            )
        self._shapes[key] = found if shape is None else shape

    def _check_action_bounds(self) -> None:
        if (space := self._recording.action_space) is None:
            return
        theirs, ours = (
            Bounds.joined(box for _, box in action_leaves(space)),
            self._task.action_bounds,
        )
        if np.shape(theirs) != np.shape(ours) or not np.allclose(theirs, ours):
            raise UserError(
                f"the actions of {self._path} are of {space}, whose bounds are not this "
                "environment's; name the environment that the data were recorded in"
            )

    def _find_rewards(self, settings: PolicySettings) -> bool:
        """Whether rewards are read. They mean nothing without the goals that they were for."""
        task, arrays, worker = self._task, self._recording.arrays, settings.levels[-1]
        draws_goals = task.context_size and (worker.is_offline or settings.hierarchy)
        if needed := worker.has_critics and not draws_goals:
            if any(rules.layout.entries for rules in self._envs.goal_rules):
                raise UserError("compute_reward reads info, which data sets lack; use --alg IQL")
        elif not settings.hierarchy:
            return False
        if "qpos" in arrays and (relabel := ogbench.one_task_rewards(self._envs.envs[0])):
            self._relabel = relabel
            for key in arrays.keys() & _SIMULATOR:
                self._require(key, None)
            return True
        keys = {REWARDS: (task.reward_size,), MASKS: ()}
        keys |= {_DESIRED: self._parts[_DESIRED].shape} if task.context_size else {}
        if not needed and not keys.keys() <= arrays.keys():
            return False
        for key, shape in keys.items():
            self._require(key, shape, f", which {settings.algorithm} needs to learn from rewards")
        return True

    def _find_entries(self) -> np.ndarray:
        """[O] the stored column that gives each entry of the flat observation.

        The columns are the stored parts, and then any action mask.
        """
        task, entries = self._task, np.zeros(self._task.observation_size, int)
        spans = pairwise(accumulate((part.size for part in task.parts), initial=0))
        stored = [
            i
            for k, at in zip(self._parts, spans, strict=True)
            if k in self._stored
            for i in range(*at)
        ]
        kept = [*stored, *range(task.observation_size - task.choices, task.observation_size)]
        entries[kept] = range(len(kept))
        position, goal = list(task.position_indices), list(task.context_indices)
        if position and _ACHIEVED not in self._stored:
            state = [i for i in stored if i < position[0]]
            seen = np.array([step.observation[0] for *_, step in random_steps(self._envs)])
            repeats = (seen[:, position, None] == seen[:, None, state]).all(0)
            if (found := repeated_at(repeats)) is None:
                self._require(_ACHIEVED, None, f", and {OBSERVATIONS} do not repeat the position")
            entries[position] = entries[state][found]
        if goal and _DESIRED not in self._stored:
            entries[goal] = entries[position]
        return entries

    def load(self) -> Dataset:
        """Read all rows. Raises if a value does not fit."""
        task, count = self._task, self._recording.rows
        chunks = self._recording.read(list(self._shapes))
        are_bytes = all(self._recording.arrays[key].dtype == np.uint8 for key in self._stored)
        layout = {
            "observation": ((self._entries.max() + 1,), np.uint8 if are_bytes else np.float32),
            "action": ((task.action_size,), np.float32),
            "ended": ((), np.bool_),
        }
        if self._has_rewards:
            layout["reward"] = (task.reward_size,) * (task.reward_size > 1), np.float32
            layout["terminated"] = (), np.bool_
        needed = count * sum(prod(shape) * np.dtype(t).itemsize for shape, t in layout.values())
        if needed > (free := free_memory(torch.device("cpu"))):
            raise UserError(
                f"the {count:,} rows of {self._path} need {needed / 1e9:,.1f} GB, and "
                f"{free / 1e9:,.1f} GB are free; keep fewer episodes"
            )
        table = {name: np.empty((count, *shape), t) for name, (shape, t) in layout.items()}
        done = 0
        for columns in self._converted(chunks):
            for name, values in columns.items():
                table[name][done : done + len(values)] = values.reshape(-1, *layout[name][0])
            done += len(columns["ended"])

        is_last = table["ended"][:done]
        if is_last.all() or not is_last.any():
            raise UserError(
                f"{self._path} holds no episode of a step or more; let {TERMINALS} be true in the "
                "last row of each episode, and only there"
            )
        is_last[-1] = True  # of a file that was cut short
        last_rows = torch.from_numpy(np.flatnonzero(is_last))
        tensors = {name: torch.from_numpy(values[:done]) for name, values in table.items()}
        tensors["ended"].zero_()[last_rows - 1] = True
        return Dataset(
            tensors.pop("observation"), torch.from_numpy(self._entries), tensors, last_rows
        )

    def _converted(self, chunks: Iterator[Rows]) -> Iterator[Rows]:
        """The columns of each chunk. Here `ended` marks an episode's last row."""
        first = 0
        for chunk in chunks:
            rows = {key: x.reshape(len(x), *self._shapes[key]) for key, x in chunk.items()}
            is_last = rows[TERMINALS] != 0
            if first + len(is_last) > self._recording.rows:
                raise UserError(
                    f"{self._path} holds more steps than it declares; mend its metadata"
                )
            for key, values in rows.items():
                is_finite = (abs(values) < 3e38).reshape(len(values), -1).all(1)
                is_unread = is_last & key.startswith((ACTIONS, REWARDS))
                self._refuse(~(is_finite | is_unread), first, key, "a NaN or an infinity")
            if self._relabel:
                with probing():
                    self._relabel(rows)
            columns = {"observation": self._observations(rows, is_last), "ended": is_last}
            columns["action"] = self._unit_actions(rows, is_last, first)
            if self._has_rewards:
                columns |= {"reward": np.nan_to_num(rows[REWARDS]), "terminated": rows[MASKS] == 0}
            yield columns
            first += len(is_last)

    def _refuse(self, is_bad: np.ndarray, first: int, key: str, fault: str, fix: str = "") -> None:
        if is_bad.any():
            raise UserError(
                f"row {first + is_bad.argmax():,} of {key} in {self._path} holds {fault}; "
                f"{fix or 'mend it, or leave its episode out'}"
            )

    def _observations(self, rows: Rows, is_last: np.ndarray) -> np.ndarray:
        batch = is_last.shape
        parts = [part._replace(path=()).read(rows[k], batch) for k, part in self._stored.items()]
        if self._task.choices:
            given = {MASK: rows[self._mask]} if self._mask else {}
            parts.append(self._task.mask(None, given, is_last, batch))
        return np.concatenate(parts, 1)

    def _unit_actions(self, rows: Rows, is_last: np.ndarray, first: int) -> np.ndarray:
        task, count = self._task, len(is_last)
        entries = np.concatenate([rows[key].reshape(count, -1) for key in self._actions], 1)
        actions = task.flat_actions(np.nan_to_num(entries))
        if task.choices:
            is_outside = actions.sum(1) != len(task.heads)
        else:
            low, high = np.array(task.action_bounds)
            actions = (2 * actions - (high + low)) / np.where(high > low, high - low, 1)
            is_outside = abs(actions).max(1) > 1 + ACTION_SLACK
        fix = "clip the actions if the environment did, or name the one that they were taken in"
        self._refuse(is_outside & ~is_last, first, ACTIONS, "an action outside action_space", fix)
        return actions.clip(-1, 1) if not task.choices else actions
