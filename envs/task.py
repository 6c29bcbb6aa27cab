"""What a policy knows of an environment, as plain data that a checkpoint can hold.

An observation becomes one flat vector: `observation` first, other keys sorted, then
`achieved_goal` (the *position*) and `desired_goal` (the *context*). All before the context is the
*state*. Keys that start with `hint_` come last, and only a setting that names one reads it.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any, NamedTuple, Self

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from hrl.errors import UserError

UNBOUNDED = 1e9  # stands for infinity, and for the likes of float32's maximum
_KEY_RANK = {"observation": -1, "achieved_goal": 1, "desired_goal": 2}


class Bounds(NamedTuple):
    """A box, flattened."""

    low: tuple[float, ...]
    high: tuple[float, ...]

    @classmethod
    def of(cls, low: ArrayLike, high: ArrayLike) -> Self:
        """Bounds from arrays of any shape."""
        ends = (np.asarray(end, float).ravel().clip(-UNBOUNDED, UNBOUNDED) for end in (low, high))
        return cls(*(tuple(end.tolist()) for end in ends))

    def take(self, indices: tuple[int, ...]) -> "Bounds":
        """The bounds of some entries."""
        return Bounds(*(tuple(end[i] for i in indices) for end in self))

    def unbounded(self) -> list[int]:
        """The entries that lack a finite bound."""
        pairs = enumerate(zip(*self, strict=True))
        return [i for i, (low, high) in pairs if max(-low, high) >= UNBOUNDED]

    def empty(self) -> list[int]:
        """The entries whose range has no width."""
        return [i for i, (low, high) in enumerate(zip(*self, strict=True)) if high <= low]

    def usable(self) -> bool:
        """Whether the box can be mapped to [-1, 1]."""
        return not self.unbounded() and not self.empty()


class Part(NamedTuple):
    """One array of an observation."""

    path: tuple[str | int, ...]  # the keys that lead to it
    shape: tuple[int, ...]
    categories: tuple[int, int] | None = None  # a Discrete's start and n; it becomes one-hot

    @property
    def size(self) -> int:
        """Its entries in the flat vector."""
        return self.categories[1] if self.categories else prod(self.shape)

    def __str__(self) -> str:
        return "observation" + "".join(f"[{key!r}]" for key in self.path)

    def read(self, observation: Any) -> np.ndarray:
        """This part of `observation`, flat. Raises if it does not match its space."""
        try:
            for key in self.path:
                observation = observation[key]
        except (KeyError, IndexError, TypeError):
            raise UserError(f"{self} is missing; return every key of observation_space") from None
        try:
            value = np.asarray(observation, np.float32)
        except (TypeError, ValueError):
            raise UserError(
                f"{self} is a {type(observation).__name__} that is no array of numbers; "
                "make it match observation_space"
            ) from None
        if value.shape != self.shape:
            raise UserError(
                f"{self} has shape {value.shape} but its space has shape {self.shape}; "
                "make the two agree"
            )
        if self.categories is None:
            return value.ravel()
        one_hot = self.categories[0] + np.arange(self.size) == value
        if not one_hot.any():
            raise UserError(f"{self} is {observation}, outside its Discrete space; make them agree")
        return one_hot


@dataclass(frozen=True, kw_only=True)
class Task:
    """The spaces of one agent."""

    parts: tuple[Part, ...]
    observation_bounds: Bounds
    action_shape: tuple[int, ...]
    action_dtype: str
    action_bounds: Bounds
    # The goal space that the environment suggests for hierarchies, if it does.
    subgoal_indices: tuple[int, ...] | None = None
    subgoal_bounds: Bounds | None = None

    @classmethod
    def of(cls, env: gymnasium.Env) -> Self:
        """Describe `env`, or say why it cannot be trained on."""
        actions = env.action_space
        if not isinstance(actions, spaces.Box) or actions.dtype.kind != "f":
            raise UserError(f"the action space is {actions}; this version needs a Box of floats")
        action_bounds = Bounds.of(actions.low, actions.high)
        if unbounded := action_bounds.unbounded():
            raise UserError(
                f"entry {unbounded[0]} of the action space is unbounded; "
                "give action_space a finite low and high"
            )
        leaves = list(_leaves(env.observation_space, ()))
        indices, box = (attribute(env, name) for name in ("subgoal_indices", "subgoal_space"))
        return cls(
            parts=tuple(part for part, _ in leaves),
            observation_bounds=Bounds(
                *(tuple(x for _, bounds in leaves for x in bounds[end]) for end in (0, 1))
            ),
            action_shape=actions.shape,
            action_dtype=actions.dtype.name,
            action_bounds=action_bounds,
            subgoal_indices=None if indices is None else tuple(map(int, indices)),
            subgoal_bounds=None if box is None else Bounds.of(box.low, box.high),
        )

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        """Rebuild a task from `dataclasses.asdict` of it, read back from JSON."""
        values = {name: _tuples(value) for name, value in data.items()}
        values["parts"] = tuple(Part(*part) for part in values["parts"])
        for name in ("observation_bounds", "action_bounds", "subgoal_bounds"):
            values[name] = values[name] and Bounds(*values[name])
        return cls(**values)

    @property
    def observation_size(self) -> int:
        """Entries of the flat observation."""
        return len(self.observation_bounds.low)

    @cached_property
    def _hint_size(self) -> int:
        return sum(part.size for part in self.parts if _is_hint(*part.path[:1]))

    @cached_property
    def context_size(self) -> int:
        """Entries of `desired_goal`; 0 unless this is a goal environment."""
        last = [part for part in self.parts if not _is_hint(*part.path[:1])][-2:]
        named = [part.path for part in last] == [("achieved_goal",), ("desired_goal",)]
        return last[1].size if named and last[0].size == last[1].size else 0

    @property
    def state_size(self) -> int:
        """Entries before the context."""
        return self.observation_size - self._hint_size - self.context_size

    @property
    def context_indices(self) -> tuple[int, ...]:
        """Where `desired_goal` lies in the flat observation."""
        return tuple(range(self.state_size, self.state_size + self.context_size))

    @property
    def position_indices(self) -> tuple[int, ...]:
        """Where `achieved_goal` lies in the flat observation."""
        return tuple(range(self.state_size - self.context_size, self.state_size))

    @property
    def position_bounds(self) -> Bounds:
        """Where the position can be: the box of `achieved_goal`, or failing that `desired_goal`."""
        achieved = self.observation_bounds.take(self.position_indices)
        desired = self.observation_bounds.take(self.context_indices)
        return achieved if achieved.usable() else desired

    def find(self, key: str, setting: str) -> tuple[slice, Part]:
        """Where the array under `key` lies in the flat observation. `setting` asks for it."""
        start = 0
        for part in self.parts:
            if part.path == (key,):
                return slice(start, start + part.size), part
            start += part.size
        keys = [str(part.path[0]) for part in self.parts if len(part.path) == 1]
        raise UserError(
            f"{setting} names {key!r}, which is not a key of the observation; "
            f"its keys are {', '.join(keys) or 'none'}"
        )

    def flatten(self, observation: Any) -> np.ndarray:
        """An observation as a new float32 vector. Raises if it is malformed or not finite."""
        vector = np.concatenate([part.read(observation) for part in self.parts], dtype=np.float32)
        if np.count_nonzero(np.isfinite(vector)) < vector.size:
            part = next(p for p in self.parts if not np.isfinite(p.read(observation)).all())
            raise UserError(
                f"{part} holds a NaN or an infinity; make the environment's values finite"
            )
        return vector

    def env_actions(self, actions: np.ndarray) -> np.ndarray:
        """[N, A] flat actions in the shape and type of the action space, and inside it."""
        low, high = self._action_limits
        inside = np.minimum(np.maximum(actions.astype(self.action_dtype), low), high)
        return inside.reshape(len(actions), *self.action_shape)

    @cached_property
    def _action_limits(self) -> tuple[np.ndarray, np.ndarray]:
        low, high = np.array(self.action_bounds, self.action_dtype)
        return low, high


def attribute(env: gymnasium.Env, name: str) -> Any:
    """An attribute of `env` or of what it wraps, or None. Wrappers do not forward attributes."""
    return env.get_wrapper_attr(name) if env.has_wrapper_attr(name) else None


def _is_hint(key: object = None) -> bool:
    return isinstance(key, str) and key.startswith("hint_")


def _rank(key: str) -> tuple[bool, int, str]:
    return _is_hint(key), _KEY_RANK.get(key, 0), str(key)


def _leaves(space: gymnasium.Space, path: tuple[str | int, ...]) -> Iterator[tuple[Part, Bounds]]:
    match space:
        case spaces.Dict():
            for key in sorted(space.spaces, key=_rank):
                yield from _leaves(space[key], (*path, key))
        case spaces.Tuple():
            for index, item in enumerate(space.spaces):
                yield from _leaves(item, (*path, index))
        case spaces.Box():
            yield Part(path, space.shape), Bounds.of(space.low, space.high)
        case spaces.MultiBinary():
            yield Part(path, space.shape), Bounds.of(np.zeros(space.shape), np.ones(space.shape))
        case spaces.MultiDiscrete():
            yield Part(path, space.shape), Bounds.of(space.start, space.start + space.nvec - 1)
        case spaces.Discrete():
            n = int(space.n)
            yield Part(path, (), (int(space.start), n)), Bounds.of(np.zeros(n), np.ones(n))
        case _:
            raise UserError(f"{Part(path, ())} has the space {space}; use arrays of a fixed size")


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list | tuple) else value
