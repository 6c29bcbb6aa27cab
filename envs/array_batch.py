"""Batches of simulators that step all their copies as one array.

Such an environment has a method `batched(count)`. The agents of what that returns stay until the
episode ends.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from hrl.envs.adapters.info import SUCCESS
from hrl.envs.batch import Environments, Outcome, checked_reward
from hrl.envs.episode import Episode, means, numbers_in
from hrl.envs.teams.spec import TeamSpec
from hrl.errors import UserError


class Seen(NamedTuple):
    """What each agent sees in N copies. Arrays have the copies on their first axis."""

    observations: Sequence[Any]
    infos: Sequence[Mapping[str, Any]]


class Stepped(NamedTuple):
    """One step of N copies with S agents each."""

    seen: Seen  # the true successors, even where an episode ended
    rewards: np.ndarray  # [N, S]
    terminated: np.ndarray  # [N]
    truncated: np.ndarray


class Copies(ABC):
    """Another library's simulator of N copies, which all move at every step.

    Attributes:
        waiting: [N] the copies whose next step begins their episode, and takes no action.
        idle: [N] the copies whose next step no one reads. The caller sets it.
    """

    def __init__(self, count: int) -> None:
        self.count, (self.waiting, self.idle) = count, np.zeros((2, count), bool)

    @abstractmethod
    def reset(self, which: Sequence[int], seeds: Sequence[int], running: np.ndarray) -> Seen:
        """Begin an episode in some copies, and leave alone those that are `running`."""

    @abstractmethod
    def step(self, actions: Sequence[Any]) -> Stepped:
        """Apply each agent's actions."""


def row_of(arrays: Any, i: int) -> Any:
    """Copy `i`'s part of nested arrays."""
    if isinstance(arrays, Mapping):
        return {key: row_of(value, i) for key, value in arrays.items()}
    return tuple(row_of(x, i) for x in arrays) if isinstance(arrays, tuple) else arrays[i]


def info_of(infos: Mapping[str, Any], i: int) -> dict[str, Any]:
    """Copy `i`'s `info`. In Gymnasium's layout, `_key` says which copies have `key`."""
    return {
        key: info_of(value, i) if isinstance(value, Mapping) else value[i]
        for key, value in infos.items()
        if not (key.startswith("_") and key[1:] in infos)
        if f"_{key}" not in infos or infos[f"_{key}"][i]
        if isinstance(value, Mapping) or np.ndim(value)
    }


def is_batched(env: Any) -> bool:
    """A wrapped environment does not count, since an array batch would bypass its wrapper."""
    return "batched" in getattr(env, "__dict__", ())


def fixed_copies(env: Any) -> int | None:
    """The number of copies of a batched environment, if it cannot be chosen."""
    return getattr(env, "fixed_copies", None) if is_batched(env) else None


def array_batch(env: Any, team_spec: TeamSpec, count: int) -> "ArrayBatch | None":
    """A batch of `count` copies, or of as many as `env` has. None if it steps one at a time."""
    if not is_batched(env) or (team_spec.keyed and not team_spec.fixed_slots):
        return None
    if count == 1 and (fixed_copies(env) or 1) > 1:  # `env` itself stands for its first copy
        return None
    arrays = env.batched(count)
    if isinstance(arrays, Copies):
        return CopiesBatch(env, team_spec, arrays, arrays.count)
    return ArrayBatch(env, team_spec, arrays, count)


class ArrayBatch(Environments):
    """A batch whose simulator gives and takes flat [N, S, ...] arrays, as the NumPy ring does."""

    def __init__(self, env: Any, team_spec: TeamSpec, arrays: Any, count: int) -> None:
        super().__init__([env], team_spec, count)
        self._arrays = arrays
        self._names = [str(agent) for agent in getattr(env, "possible_agents", ())]
        self._slots = [team_spec.fixed_slots[name] for name in self._names] or [0]  # in their order
        self._adapters = [team_spec.adapter(name) for name in self._names or [""]]
        self._blank = np.zeros_like(self._by_slot(self.observation))
        for slot, adapter in zip(self._slots, self._adapters, strict=True):
            self._blank[:, slot, : len(adapter.blank)] = adapter.blank
        self._steps = np.zeros(count, int)
        self._first, self._returns = np.zeros((2, count, len(self._slots)))

    @property
    def first_simulation(self) -> Any:
        return self._arrays

    def _by_slot(self, streams: np.ndarray) -> np.ndarray:
        return streams.reshape(self.count, self.team_spec.slots, *streams.shape[1:])

    def _reset(self, which: Iterable[int], seed_of: Callable[[int], int]) -> None:
        rows = list(which)
        self._by_slot(self.observation)[rows] = self._begin(rows, list(map(seed_of, rows)))
        self._by_slot(self.present)[np.ix_(rows, self._slots)] = self._acts()[rows, None]
        self._steps[rows] = self._returns[rows] = 0
        self._read_state()

    def _begin(self, rows: list[int], seeds: list[int]) -> np.ndarray:
        """Reset some copies, and return their observations by slot."""
        return self._padded(self._arrays.reset(rows, seeds))

    def _acts(self) -> np.ndarray:
        """[N] whether each copy's next step takes an action."""
        return np.ones(self.count, bool)

    def _advance(self, actions: np.ndarray, running: np.ndarray) -> tuple[Any, ...]:
        """Observations by slot, rewards, terminated, truncated, and the `info` of ended copies."""
        observation, *rest = self._arrays.step(actions, running)
        return self._padded(observation), *rest

    def _padded(self, observation: np.ndarray) -> np.ndarray:
        rows = self._blank[: len(observation)].copy()
        rows[:, self._slots, : observation.shape[-1]] = observation
        return rows

    def step(self, actions: np.ndarray) -> Outcome:
        acting, present, slots = self.running & self._acts(), self.present, self.team_spec.slots
        chosen = self._by_slot(actions)[:, self._slots]
        observation, rewards, terminated, truncated, infos = self._advance(chosen, acting)
        self.observation, reward = observation.reshape(len(present), -1), self._no_rewards()
        self._by_slot(reward)[:, self._slots] = rewards
        self._read_state()

        self._first[self._steps == 0] = rewards[self._steps == 0]
        self._steps += acting
        self._returns += rewards
        ended, joined = present & (terminated | truncated).repeat(slots), np.zeros_like(present)
        self._by_slot(joined)[:, self._slots] = (self.running & ~acting)[:, None]
        self.running = self.running & ~(terminated | truncated)
        self.present = joined | (present & ~ended)
        finished = {i: self._episode(i, rewards[i], info) for i, info in infos.items()}
        terminated = ended & terminated.repeat(slots)
        return Outcome(self.observation, reward, terminated, ended, finished, joined)

    def _read_state(self) -> None:
        if self.team_spec.state is not None:
            self.state = self._arrays.state()

    def _episode(self, i: int, last: np.ndarray, info: dict[str, float]) -> Episode:
        total, first, final = (float(x.mean()) for x in (self._returns[i], self._first[i], last))
        episode = Episode(int(self._steps[i]), total, first, final, info)
        if self._names:
            returns = zip(self._names, self._returns[i].tolist(), strict=True)
            episode.add_returns(dict(returns), by_agent=True)
        return episode.finish()


class CopiesBatch(ArrayBatch):
    """A batch of `Copies`, whose arrays are in each agent's own spaces."""

    _arrays: Copies

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._best_success = np.full(self.count, np.nan)

    def _begin(self, rows: list[int], seeds: list[int]) -> np.ndarray:
        others = self.running.copy()
        others[rows], self._best_success[rows] = False, np.nan
        seen, acts = self._arrays.reset(rows, seeds, others), np.zeros(self.count, bool)
        acts[rows] = self._acts()[rows]
        return self._rows(seen, acts)[rows]

    def _acts(self) -> np.ndarray:
        return ~self._arrays.waiting

    def _advance(self, actions: np.ndarray, running: np.ndarray) -> tuple[Any, ...]:
        own = [
            adapter.own.as_nested(adapter.own.action_array(adapter.own_actions(actions[:, i])))
            for i, adapter in enumerate(self._adapters)
        ]
        self._arrays.idle = ~running
        seen, rewards, terminated, truncated = self._arrays.step(own)
        if rewards.shape != self._returns.shape:
            raise UserError("a batched environment must give each agent one number as its reward")
        rewards = np.where(running[:, None], rewards, 0)
        checked_reward(abs(rewards).max())
        terminated, truncated = running & terminated, running & truncated
        self._note_success(seen, running)
        infos = {
            i: means(numbers_in(info_of(info, i)) for info in seen.infos)
            for i in np.flatnonzero(terminated | truncated).tolist()
        }
        observation = self._rows(seen, self.running & ~(terminated | truncated))
        return observation, rewards, terminated, truncated, infos

    def _rows(self, seen: Seen, must_act: np.ndarray) -> np.ndarray:
        rows = self._blank.copy()
        for slot, adapter, *own in zip(self._slots, self._adapters, *seen, strict=True):
            adapter.observe(rows[:, slot], *own, ~must_act)  # type: ignore[call-arg]
        return rows

    def _note_success(self, seen: Seen, running: np.ndarray) -> None:
        for name in SUCCESS:
            if now := [np.ravel(info[name]).astype(float) for info in seen.infos if name in info]:
                np.fmax(self._best_success, np.mean(now, 0), self._best_success, where=running)
                return

    def _episode(self, i: int, last: np.ndarray, info: dict[str, float]) -> Episode:
        episode = super()._episode(i, last, info)
        if not np.isnan(self._best_success[i]):
            episode.best_success = float(self._best_success[i])
        return episode
