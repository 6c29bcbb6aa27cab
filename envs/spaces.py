"""Gymnasium's spaces as plain data: flat boxes, and the arrays that make up an observation."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from math import prod
from typing import Any, NamedTuple, Self

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from hrl.config.policy import HINT
from hrl.errors import UserError

UNBOUNDED = 1e9  # stands for infinity, and for the likes of float32's maximum
_KEY_RANK = {"observation": -1, "achieved_goal": 1, "desired_goal": 2}


class Bounds(NamedTuple):
    """The lower and upper bounds of a flattened box."""

    low: tuple[float, ...]
    high: tuple[float, ...]

    @classmethod
    def of(cls, low: ArrayLike, high: ArrayLike) -> Self:
        """Bounds from arrays of any shape."""
        ends = (np.asarray(end, float).ravel().clip(-UNBOUNDED, UNBOUNDED) for end in (low, high))
        return cls(*(tuple(end.tolist()) for end in ends))

    @classmethod
    def joined(cls, boxes: Iterable["Bounds"]) -> Self:
        """The bounds of several boxes, end to end."""
        lows, highs = list(zip(*boxes, strict=True)) or ((), ())
        return cls(tuple(chain(*lows)), tuple(chain(*highs)))

    def take(self, indices: tuple[int, ...]) -> "Bounds":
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
        """The number of entries that it takes in the flat vector."""
        return self.categories[1] if self.categories else prod(self.shape)

    def __str__(self) -> str:
        return "observation" + "".join(f"[{key!r}]" for key in self.path)

    def read(self, observation: Any, batch: tuple[int, ...] = ()) -> np.ndarray:
        """This part of an `observation`, or of a `batch`, flat. Raises unless it fits its space."""
        try:
            for key in self.path:
                observation = observation[key]
        except (KeyError, IndexError, TypeError):
            if isinstance(observation, tuple) and isinstance(key, str):
                raise UserError(
                    f"{self} is missing from a tuple; of what reset or step returns, "
                    "the observation is the first entry"
                ) from None
            raise UserError(f"{self} is missing; return every key of observation_space") from None
        try:
            value = np.asarray(observation, np.float32)
        except (TypeError, ValueError):
            raise UserError(
                f"{self} is a {type(observation).__name__} that is no array of numbers; "
                "make it match observation_space"
            ) from None
        if value.shape != batch + self.shape:
            raise UserError(
                f"{self} has shape {value.shape[len(batch) :]} but its space has shape "
                f"{self.shape}; make the two agree"
            )
        if self.categories is None:
            return value.reshape(*batch, -1)
        one_hot = self.categories[0] + np.arange(self.size) == value[..., None]
        if not one_hot.any(-1).all():
            raise UserError(f"{self} is {observation}, outside its Discrete space; make them agree")
        return one_hot


def is_hint(key: object = None) -> bool:
    """Whether `key` is a hint: an observation that policies see only if a setting names it."""
    return isinstance(key, str) and key.startswith(HINT)


def _rank(key: str) -> tuple[bool, int, str]:
    return is_hint(key), _KEY_RANK.get(key, 0), str(key)


def leaves(space: gymnasium.Space, path: tuple[str | int, ...]) -> Iterator[tuple[Part, Bounds]]:
    """The arrays of an observation space with their bounds, in the order of the flat vector."""
    match space:
        case spaces.Dict():
            for key in sorted(space.spaces, key=_rank):
                yield from leaves(space[key], (*path, key))
        case spaces.Tuple():
            for index, item in enumerate(space.spaces):
                yield from leaves(item, (*path, index))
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


class ActionPart(NamedTuple):
    """One array of an action that is a `Tuple` or a `Dict`."""

    path: tuple[str | int, ...]  # the keys that lead to it
    shape: tuple[int, ...]
    dtype: str


def action_leaves(
    space: gymnasium.Space, path: tuple[str | int, ...] = ()
) -> Iterator[tuple[ActionPart, Bounds]]:
    """The arrays of an action space, with the least and the greatest value of each entry."""
    if isinstance(space, spaces.Tuple | spaces.Dict) and len(space):
        for key in space.spaces if isinstance(space, spaces.Dict) else range(len(space)):
            yield from action_leaves(space[key], (*path, key))  # type: ignore[index]
        return
    if isinstance(space, spaces.Discrete):
        bounds = Bounds.of(space.start, space.start + space.n - 1)
    elif isinstance(space, spaces.Box | spaces.MultiDiscrete | spaces.MultiBinary):
        bounds = next(leaves(space, ()))[1]
    else:
        raise UserError(
            f"the action space is {space}; use a Box, Discrete, MultiDiscrete or MultiBinary, or "
            "a Tuple or Dict of those"
        )
    if unbounded := bounds.unbounded():
        raise UserError(
            f"entry {unbounded[0]} of the action space is unbounded; "
            "give action_space a finite low and high"
        )
    yield ActionPart(path, space.shape or (), np.dtype(space.dtype).name), bounds


def nested(arrays: Mapping[tuple[str | int, ...], Any]) -> Any:
    """The tuples and dictionaries in which each of the `arrays` lies at its path."""
    if () in arrays:
        return arrays[()]
    inner = {
        key: nested({path[1:]: array for path, array in arrays.items() if path[0] == key})
        for key in dict.fromkeys(path[0] for path in arrays)
    }
    return tuple(inner.values()) if list(inner) == list(range(len(inner))) else inner
