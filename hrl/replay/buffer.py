"""The replay ring: named columns over [time, environment, slot].

An (environment, slot) pair is a *stream*, and a single agent is one slot. A *row* is one step of
one stream, numbered as in the flattened ring. Each observation is stored once: a step's successor
is the next row of its stream, or, where an episode ended, an entry in a side table.
"""

from collections.abc import Mapping, Sequence
from math import ceil, prod
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from hrl.errors import UserError
from hrl.replay.arrays import take, to_numpy, writable
from hrl.replay.decisions import Decisions
from hrl.replay.episodes import EpisodeEnds
from hrl.runtime.hardware import free_memory
from hrl.runtime.kernel_traces import run_eagerly


class Column(NamedTuple):
    """The shape and type of one row's entry."""

    shape: tuple[int, ...] = ()
    dtype: torch.dtype = torch.float32


class Step(NamedTuple):
    """One step of all N streams."""

    observation: np.ndarray  # [N, O]
    reward: np.ndarray  # [N], or [N, k] if it is a vector
    next_observation: np.ndarray  # [N, O] the true successor, never the result of a reset
    terminated: np.ndarray  # [N] the next state is terminal, so its value is not bootstrapped
    ended: np.ndarray  # [N] terminated or truncated
    present: np.ndarray  # [N] the slot holds an agent; other rows are never sampled
    world: "Step | None" = None  # the same step of a team's global state, a row per environment
    info: np.ndarray | None = None  # [N, K] the entries of `info` that `compute_reward` needs

    def select(self, streams: slice, observation_size: int) -> "Step":
        """The step of some streams, whose observations are the first entries of their rows."""
        return Step(
            observation=self.observation[streams, :observation_size],
            reward=self.reward[streams],
            next_observation=self.next_observation[streams, :observation_size],
            terminated=self.terminated[streams],
            ended=self.ended[streams],
            present=self.present[streams],
            info=None if self.info is None else self.info[streams],
        )


class Replay:
    """The last `capacity` environment steps, and each level's decisions within them.

    Args:
        capacity: environment steps to keep, summed over environments.
        shape: the number of environments, and of slots in each.
        columns: the further columns that are stored with each step.
        periods: the most steps that a decision of each level lasts, top first.
    """

    def __init__(
        self,
        capacity: int,
        shape: tuple[int, int],
        observation_size: int,
        columns: Mapping[str, Column],
        periods: Sequence[int],
        device: torch.device,
    ) -> None:
        window = ceil(capacity / shape[0])
        if window < periods[0]:
            raise UserError(
                f"buffer_size is {capacity}, less than one decision of {periods[0]} steps in each "
                f"of {shape[0]} environments; use {periods[0] * shape[0]} or more"
            )
        # The margin keeps the oldest decision whole, and holds the newest successor.
        self.length = window + periods[0] + 1
        self.streams = prod(shape)
        self.size = self.length * self.streams
        self.time = 0
        self.device = device
        layout = _layout(observation_size, columns)
        needed = self.size * self.row_bytes(observation_size, columns, len(periods))
        if needed > (free := free_memory(device)):
            raise UserError(
                f"a replay buffer of {capacity} steps needs {needed / 1e9:,.1f} GB and "
                f"{free / 1e9:,.1f} GB are free; use a buffer_size below "
                f"{capacity * free // needed} (on policy, nb_rollout_steps)"
            )
        self.columns = {
            name: torch.zeros(self.length, *shape, *column.shape, dtype=column.dtype, device=device)
            for name, column in layout.items()
        }
        self._by_time = {name: writable(c.flatten(1, 2)) for name, c in self.columns.items()}
        self._by_row = {name: column.flatten(0, 2) for name, column in self.columns.items()}
        self.decisions = [
            Decisions(self.length, self.streams, window, period, device) for period in periods
        ]
        self._finals = torch.zeros(self.streams, observation_size, device=device)
        self._free_finals = list(range(self.streams))
        self._open = np.zeros(self.streams, bool)  # whose episode goes on after the latest step
        self._finals_by_time: dict[int, list[int]] = {}
        self._episode_ends: EpisodeEnds | None = None

    @staticmethod
    def row_bytes(observation_size: int, columns: Mapping[str, Column], levels: int) -> int:
        """The bytes that one step of one stream takes."""
        layout = _layout(observation_size, columns).values()
        stored = sum(prod(column.shape) * column.dtype.itemsize for column in layout)
        return stored + levels * Decisions.ROW_BYTES

    def add(self, step: Step, extras: Mapping[str, Tensor], decided: Sequence[np.ndarray]) -> None:
        """Store a step, the policy's columns, and which streams of each level began a decision."""
        now = self.time % self.length
        if np.count_nonzero(dropped := self._open > step.present):
            self._cut(dropped)
        if step.info is not None:
            self._by_time["info"][now] = step.info[:, : self.columns["info"].shape[-1]]
        for name in ("observation", "reward", "terminated", "ended", "present"):
            self._by_time[name][now] = getattr(step, name)
        for name, value in extras.items():
            self._by_time[name][now] = to_numpy(value)
        # The next step's rows, as far as they are known before anyone joins or is reset.
        self._by_time["observation"][(now + 1) % self.length] = step.next_observation
        self._by_time["present"][(now + 1) % self.length] = self._open = step.present & ~step.ended
        self._free_finals += self._finals_by_time.pop(now, [])
        ended = step.ended & step.present
        if np.count_nonzero(ended):
            self._keep_finals(now, np.flatnonzero(ended), step.next_observation)
        for decisions, began in zip(self.decisions, decided, strict=True):
            decisions.record(self.time, began & step.present, ended)
        self.time += 1
        if self._episode_ends:
            self._episode_ends.catch_up(self.time)

    def _keep_finals(self, now: int, streams: np.ndarray, successor: np.ndarray) -> None:
        if len(self._free_finals) < len(streams):
            self._free_finals += range(len(self._finals), 2 * len(self._finals))
            self._finals = torch.cat([self._finals, torch.zeros_like(self._finals)])
        entries = [self._free_finals.pop() for _ in streams]
        self._finals_by_time.setdefault(now, []).extend(entries)
        writable(self._finals)[entries] = successor[streams]
        self._by_time["final"][now, streams] = entries

    def _cut(self, which: np.ndarray) -> None:
        """Truncate the open episodes of some streams after the latest step."""
        last, following = (self.time - 1) % self.length, self.time % self.length
        successor = to_numpy(self.columns["observation"][following].flatten(0, 1))
        if len(streams := np.flatnonzero(which)):
            self._keep_finals(last, streams, successor)
            self._by_time["ended"][last, streams] = True
            self._by_time["present"][following, streams] = False
        self._open = self._open & ~which
        for decisions in self.decisions:
            decisions.close(which, self.time)

    def snapshot(self) -> dict[str, Any]:
        """What `resume` needs: the part of the ring that has been written."""
        used = min(self.time + 1, self.length)
        return {
            "time": self.time,
            "columns": {name: column[:used] for name, column in self.columns.items()},
            "decisions": [each.snapshot(used * self.streams) for each in self.decisions],
            "finals": self._finals,
            "free_finals": self._free_finals,
            "finals_by_time": list(self._finals_by_time.items()),
        }

    def resume(self, snapshot: dict[str, Any], cut: bool) -> None:
        """Fill an empty replay from a `snapshot`. With `cut`, open episodes are truncated."""
        self.time, self._episode_ends = snapshot["time"], None
        for name, stored in snapshot["columns"].items():
            self.columns[name][: len(stored)] = stored
        self._open = to_numpy(self.columns["present"][self.time % self.length]).ravel().copy()
        for decisions, stored in zip(self.decisions, snapshot["decisions"], strict=True):
            decisions.resume(stored)
        self._finals = snapshot["finals"].to(self.device, copy=True)
        self._free_finals = snapshot["free_finals"]
        self._finals_by_time = dict(snapshot["finals_by_time"])
        if cut:
            self._cut(self._open)

    def keeps_step_with(self, other: "Replay") -> bool:
        """Whether both have had an agent in every row, and have the same episodes open."""
        is_full = all(x.decisions[-1].closed == x.time * x.streams for x in (self, other))
        return is_full and np.array_equal(self._open, other._open)

    def later(self, rows: Tensor, steps: Tensor | int) -> Tensor:
        """The rows of the same streams, `steps` steps on (or back, if negative)."""
        return (rows + steps * self.streams) % self.size

    def steps_left(self, rows: Tensor) -> Tensor:
        """How many stored steps of the same episode follow each of `rows`."""
        return run_eagerly(lambda rows: self._indexed().steps_left(rows), rows)

    def _indexed(self) -> EpisodeEnds:
        """The index of episodes' ends. It is made on first use, and then `add` keeps it current."""
        if self._episode_ends is None:
            self._episode_ends = EpisodeEnds(self.columns["ended"].flatten(1))
            self._episode_ends.catch_up(self.time)
        return self._episode_ends

    def get(self, column: str, rows: Tensor) -> Tensor:
        """A column's entries at `rows`, which may have any shape."""
        return take(self._by_row[column], rows)

    def successor(self, rows: Tensor) -> Tensor:
        """The observation that the step at each of `rows` led to."""
        following, ended = self.get("observation", self.later(rows, 1)), self.get("ended", rows)
        run_eagerly(self._put_finals, following, rows, ended)
        return following

    def _put_finals(self, following: Tensor, rows: Tensor, ended: Tensor) -> None:
        if not ended.is_cpu:  # where looking for the few that ended would cost a synchronisation
            final = take(self._finals, self.get("final", rows))
            torch.where(ended.unsqueeze(-1), final, following, out=following)
        elif np.count_nonzero(few := ended.numpy()):
            entries = self._by_row["final"].numpy()[rows.numpy()[few]]
            following.numpy()[few] = self._finals.numpy()[entries]


def _layout(observation_size: int, columns: Mapping[str, Column]) -> dict[str, Column]:
    return {
        "observation": Column((observation_size,)),
        "reward": Column(),
        "terminated": Column(dtype=torch.bool),
        "ended": Column(dtype=torch.bool),
        "present": Column(dtype=torch.bool),
        "final": Column(dtype=torch.int64),  # where `ended`: the entry of the side table
        **columns,
    }
