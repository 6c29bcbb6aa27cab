"""The observation and action spaces of one agent, as plain data that a checkpoint can hold.

An observation becomes one flat vector: `observation` first, other keys sorted, then `achieved_goal`
(the *position*) and `desired_goal` (the *context*). Everything before the context is the *state*.
Keys that start with `hint_` come next, and are read only if a setting names them.
Under a shared policy, the agent's one-hot id may follow.

Each entry of a discrete action is a *head* with a list of *choices*, and the policy gives the
heads' one-hot vectors end to end. The flat observation then ends with the *action mask*, which is 1
for each choice that is allowed.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from itertools import accumulate, pairwise, product
from math import prod
from operator import getitem
from typing import Any, Self

import gymnasium
import numpy as np

from hrl.envs.adapters.conventions import MASK, GoalInInfo
from hrl.envs.adapters.wrappers import attribute, layers, subgoal_attribute
from hrl.envs.multi_task import MultiTask
from hrl.envs.spaces import ActionPart, Bounds, Part, action_leaves, is_hint, leaves, nested
from hrl.errors import UserError

MAX_CHOICES = 10_000  # summed over the heads


@dataclass(frozen=True, kw_only=True)
class AgentSpec:
    """The spaces of one agent."""

    parts: tuple[Part, ...]
    observation_bounds: Bounds  # of the flat observation, without the action mask
    action_shape: tuple[int, ...]
    action_dtype: str
    action_bounds: Bounds
    # The subgoal space that the environment suggests for hierarchies, if it does.
    subgoal_indices: tuple[int, ...] | None = None
    subgoal_bounds: Bounds | None = None
    relative_subgoal_bounds: Bounds | None = None
    subgoal_thresholds: tuple[float, ...] | None = None
    reward_size: int = 1
    num_tasks: int | None = None  # the length of the one-hot task id, if it is known
    goal_in_info: bool = False  # the goal keys were added by `GoalInInfo`
    sees_approaches: bool = True  # if it is a traffic light; else its task is just sumo-rl's
    finds_pictures: bool = True  # images are found by shape; else they start the observation
    action_parts: tuple[ActionPart, ...] = ()  # of a Tuple or a Dict; `action_shape` is then flat
    one_head: bool = False  # whose choices are all combinations of the action's entries
    ids: int = 0  # the length of the agent's one-hot id

    @classmethod
    def of(cls, env: gymnasium.Env) -> Self:
        """Describe `env`, or raise an error that says why it cannot be trained on."""
        declared = partial(subgoal_attribute, env)
        spec = cls.from_spaces(env.observation_space, env.action_space, declared)

        def first_reward() -> Any:
            env.reset(seed=0)
            return env.step(spec.any_action())[1]

        tasks = MultiTask.within(env)
        return replace(
            spec,
            reward_size=reward_size(env, first_reward),
            num_tasks=tasks.num_tasks if tasks else None,
            goal_in_info=any(isinstance(layer, GoalInInfo) for layer in layers(env)),
        )

    @classmethod
    def from_spaces(
        cls, observations: gymnasium.Space, actions: gymnasium.Space, declared: Callable[[str], Any]
    ) -> Self:
        """Describe an agent. `declared` gives an attribute of its environment, or None."""
        pieces, boxes = zip(*action_leaves(actions), strict=True)
        if len({np.dtype(piece.dtype).kind == "f" for piece in pieces}) > 1:
            raise UserError(
                f"the action space {actions} is partly discrete and partly continuous; make it "
                "one of the two, or give its parts to the agents of a team"
            )
        action_bounds, dtype = Bounds.joined(boxes), np.result_type(*(p.dtype for p in pieces))
        is_nested = bool(pieces[0].path)
        arrays = [
            (part, bounds)
            for part, bounds in leaves(observations, ())
            if dtype.kind == "f" or part.path[:1] != (MASK,)
        ]
        indices, thresholds = declared("subgoal_indices"), declared("subgoal_thresholds")
        absolute, relative = (
            None if box is None else Bounds.of(box.low, box.high)
            for box in (declared("subgoal_space"), declared("relative_subgoal_space"))
        )
        spec = cls(
            parts=tuple(part for part, _ in arrays),
            observation_bounds=Bounds.joined(bounds for _, bounds in arrays),
            action_shape=(len(action_bounds.low),) if is_nested else pieces[0].shape,
            action_parts=pieces if is_nested else (),
            action_dtype=dtype.name,
            action_bounds=action_bounds,
            subgoal_indices=None if indices is None else tuple(map(int, indices)),
            subgoal_bounds=absolute,
            relative_subgoal_bounds=relative,
            subgoal_thresholds=None if thresholds is None else tuple(map(float, thresholds)),
        )
        if spec.choices > MAX_CHOICES:
            raise UserError(
                f"the action space {actions} has more than {MAX_CHOICES:,} choices in all its "
                "entries; use a Box of floats"
            )
        return spec

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        """Rebuild a spec from its `dataclasses.asdict`, as read back from JSON."""
        values = {name: _tuples(value) for name, value in data.items()}
        values["parts"] = tuple(Part(*part) for part in values["parts"])
        values["action_parts"] = tuple(ActionPart(*p) for p in values.get("action_parts", ()))
        for name in values:
            if name.endswith("_bounds") and values[name] is not None:
                values[name] = Bounds(*values[name])
        return cls(**values)

    def read_as(self, stored: "AgentSpec") -> Self:
        """This spec, with the image and the subgoal entries where a `stored` policy has them."""
        names = [name for name in vars(stored) if "subgoal" in name]
        names += ["finds_pictures", "sees_approaches", "one_head"]
        return replace(self, **{name: getattr(stored, name) for name in names})

    @property
    def observation_size(self) -> int:
        """The length of the flat observation."""
        return len(self.observation_bounds.low) + self.ids + self.choices

    @property
    def id_entries(self) -> slice:
        """Where the agent's id lies in the flat observation."""
        return slice(start := len(self.observation_bounds.low), start + self.ids)

    @cached_property
    def _values_per_entry(self) -> tuple[int, ...]:
        return tuple(int(high - low) + 1 for low, high in zip(*self.action_bounds, strict=True))

    @cached_property
    def heads(self) -> tuple[int, ...]:
        """The number of choices of each head. Continuous actions have none."""
        if np.dtype(self.action_dtype).kind == "f":
            return ()
        return (prod(self._values_per_entry),) if self.one_head else self._values_per_entry

    @cached_property
    def choices(self) -> int:
        """The number of choices of all heads together; 0 if actions are continuous."""
        return sum(self.heads)

    @cached_property
    def head_entries(self) -> list[slice]:
        """Where each head lies in the policy's action, and in the action mask."""
        return [slice(*ends) for ends in pairwise(accumulate(self.heads, initial=0))]

    @cached_property
    def meanings(self) -> list[np.ndarray]:
        """For each head, the [choices, entries] values that it gives its entries of the action."""
        ranges = [np.arange(low, high + 1) for low, high in zip(*self.action_bounds, strict=True)]
        groups = [ranges] if self.one_head else [[values] for values in ranges]
        return [np.array(list(product(*group)), self.action_dtype) for group in groups]

    @cached_property
    def mask_flags(self) -> np.ndarray:
        """[choices, k] the flags of the environment's mask that must all allow each choice."""
        if not self.one_head:
            return np.arange(self.choices)[:, None]
        firsts = np.cumsum(self._values_per_entry) - self._values_per_entry
        return (self.meanings[0] - self.action_bounds.low + firsts).astype(int)

    @property
    def mask_size(self) -> int:
        """The length of the environment's mask: a flag for each value of each entry."""
        return sum(self._values_per_entry)

    @property
    def action_size(self) -> int:
        """The length of the action as the policy gives it."""
        return self.choices or len(self.action_bounds.low)

    @cached_property
    def _hint_size(self) -> int:
        return sum(part.size for part in self.parts if is_hint(*part.path[:1]))

    @cached_property
    def context_size(self) -> int:
        """The length of `desired_goal`, or 0 unless this is a goal environment."""
        last = [part for part in self.parts if not is_hint(*part.path[:1])][-2:]
        named = [part.path for part in last] == [("achieved_goal",), ("desired_goal",)]
        return last[1].size if named and last[0].size == last[1].size else 0

    @property
    def state_size(self) -> int:
        """The number of entries before the context."""
        return len(self.observation_bounds.low) - self._hint_size - self.context_size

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
        """The bounds of `achieved_goal` or, if those are not usable, of `desired_goal`."""
        achieved = self.observation_bounds.take(self.position_indices)
        desired = self.observation_bounds.take(self.context_indices)
        return achieved if achieved.usable() else desired

    def find(self, key: str, setting: str) -> tuple[slice, Part]:
        """Where the array under `key` lies in the flat observation. An error names `setting`."""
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

    def flatten(
        self, observation: Any, info: Any = None, last: Any = False, batch: tuple[int, ...] = ()
    ) -> np.ndarray:
        """An observation as a new float32 vector. Raises if it is malformed or not finite.

        Args:
            info: the `info` that came with it, which may hold the action mask.
            last: whether the episode ends here, in which case the mask may allow no action.
            batch: the first axes of each array, and of `last`, if they hold many observations.
        """
        arrays = [part.read(observation, batch) for part in self.parts]
        vector = np.concatenate(arrays, -1, dtype=np.float32)
        if np.count_nonzero(np.isfinite(vector)) < vector.size:
            part = next(
                p for p, x in zip(self.parts, arrays, strict=True) if not np.isfinite(x).all()
            )
            raise UserError(
                f"{part} holds a NaN or an infinity; make the environment's values finite"
            )
        if not self.choices:
            return vector
        return np.concatenate([vector, self.mask(observation, info, last, batch)], -1, dtype="f4")

    def mask(self, observation: Any, info: Any, last: Any, batch: tuple[int, ...]) -> np.ndarray:
        """The last entries of what `flatten` gives: 1 for each choice that is allowed."""
        holders = (item for item in (observation, info) if hasattr(item, "get"))
        given = next((item[MASK] for item in holders if item.get(MASK) is not None), None)
        if given is None:
            return np.ones((*batch, self.choices))
        flags = _flags(given, batch)
        if flags.shape[-1] != self.mask_size:
            raise UserError(
                f"action_mask has {flags.shape[-1]} entries; give {self.mask_size}: "
                "one for each value of each entry of the action"
            )
        mask = (flags != 0)[..., self.mask_flags].all(-1)
        is_open = np.logical_or.reduceat(mask, [head.start for head in self.head_entries], -1)
        if is_open.all():
            return mask
        if not (is_open.all(-1) | last).all():
            raise UserError("action_mask allows no action to an agent that must act; allow one")
        return mask | ~is_open.repeat(self.heads, -1)

    def action_array(self, actions: np.ndarray) -> np.ndarray:
        """Convert [N, A] flat actions to `action_shape` and `action_dtype`, and clip them."""
        if self.choices:
            pairs = zip(self.meanings, self.head_entries, strict=True)
            inside = np.concatenate([values[actions[:, at].argmax(1)] for values, at in pairs], 1)
        else:
            low, high = self._action_limits
            inside = np.minimum(np.maximum(actions.astype(self.action_dtype), low), high)
        return inside.reshape(len(actions), *self.action_shape)

    def flat_actions(self, array: np.ndarray) -> np.ndarray:
        """The inverse of `action_array`, unclipped. A discrete entry out of range gives zeros."""
        array = array.reshape(len(array), -1)
        if not self.choices:
            return array
        entries = np.split(array[:, None], len(self.heads), -1)
        pairs = zip(self.meanings, entries, strict=True)
        return np.concatenate([(values == entry).all(-1) for values, entry in pairs], 1)

    def flat_action(self, action: Any) -> np.ndarray:
        """`flat_actions` for one action as the environment takes it. Raises if it is malformed."""
        try:
            pieces = [reduce(getitem, part.path, action) for part in self.action_parts] or [action]
            entries = np.concatenate(pieces, axis=None, dtype=float)
        except (LookupError, TypeError, ValueError):
            entries = np.zeros(0)
        if entries.size == len(self.action_bounds.low) and np.isfinite(entries).all():
            flat = self.flat_actions(entries[None])[0]
            if not self.choices or flat.sum() == len(self.heads):
                return flat
        raise UserError(f"the action {action!r:.200} is not in action_space; give one that is")

    def as_nested(self, array: np.ndarray) -> Any:
        """One row of an `action_array`, or all of it, in the tuples of the action space."""
        if not self.action_parts:
            return array
        ends = np.cumsum([prod(part.shape) for part in self.action_parts[:-1]], dtype=int)
        pieces = zip(self.action_parts, np.split(array, ends, -1), strict=True)
        batch = array.shape[:-1]
        return nested({p.path: x.reshape(batch + p.shape).astype(p.dtype)[()] for p, x in pieces})

    def env_actions(self, actions: np.ndarray) -> Any:
        """Each of [N, A] flat actions, as the environment takes it."""
        array = self.action_array(actions)
        return list(map(self.as_nested, array)) if self.action_parts else array

    def any_action(self) -> Any:
        """A fixed, valid action."""
        return self.env_actions(np.zeros((1, self.action_size)))[0]

    @cached_property
    def _action_limits(self) -> tuple[np.ndarray, np.ndarray]:
        low, high = np.array(self.action_bounds, self.action_dtype)
        return low, high


def reward_size(env: Any, first_reward: Callable[[], Any]) -> int:
    """The length of the reward. A `reward_dim` is checked by a step: a wrapper may sum it."""
    return np.size(first_reward()) if (attribute(env, "reward_dim") or 1) != 1 else 1


def _flags(mask: Any, batch: tuple[int, ...]) -> np.ndarray:
    """The flags of a mask, which may come as one array for each entry of the action."""
    if batch and getattr(mask, "dtype", None) == object:  # noqa: E721  Gymnasium's batch of lists
        blank = 0 * next(_flags(row, ()) for row in mask if row is not None)
        return np.stack([blank if row is None else _flags(row, ()) for row in mask])
    if isinstance(mask, Mapping):
        mask = list(mask.values())
    if isinstance(mask, list | tuple) and any(not np.isscalar(piece) for piece in mask[:1]):
        return np.concatenate([_flags(piece, batch) for piece in mask], -1)
    return np.reshape(mask, (*batch, -1))


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list | tuple) else value
