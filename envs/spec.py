"""The observation and action spaces of one agent, as plain data that a checkpoint can hold.

An observation becomes one flat vector: `observation` first, other keys sorted, then `achieved_goal`
(the *position*) and `desired_goal` (the *context*). Everything before the context is the *state*.
Keys that start with `hint_` come next, and are read only if a setting names them.

A discrete action is one of a list of *choices*, and the policy gives it as a one-hot vector. The
flat observation then ends with the *action mask*, which is 1 for each choice that is allowed.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from math import prod
from typing import Any, Self

import gymnasium
import numpy as np

from hrl.envs.adapters.conventions import MASK, GoalInInfo
from hrl.envs.adapters.wrappers import attribute, layers, subgoal_attribute
from hrl.envs.multi_task import MultiTask
from hrl.envs.spaces import Bounds, Part, action_range, is_hint, leaves
from hrl.errors import UserError

MAX_CHOICES = 1024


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
        action_bounds, dtype = action_range(actions), np.dtype(actions.dtype)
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
            observation_bounds=Bounds(
                *(tuple(x for _, bounds in arrays for x in bounds[end]) for end in (0, 1))
            ),
            action_shape=actions.shape or (),
            action_dtype=dtype.name,
            action_bounds=action_bounds,
            subgoal_indices=None if indices is None else tuple(map(int, indices)),
            subgoal_bounds=absolute,
            relative_subgoal_bounds=relative,
            subgoal_thresholds=None if thresholds is None else tuple(map(float, thresholds)),
        )
        if spec.choices > MAX_CHOICES:
            raise UserError(
                f"the action space {actions} has more than {MAX_CHOICES} different actions; "
                "use a Box of floats, or give its entries to the agents of a team"
            )
        return spec

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        """Rebuild a spec from its `dataclasses.asdict`, as read back from JSON."""
        values = {name: _tuples(value) for name, value in data.items()}
        values["parts"] = tuple(Part(*part) for part in values["parts"])
        for name in values:
            if name.endswith("_bounds") and values[name] is not None:
                values[name] = Bounds(*values[name])
        return cls(**values)

    def read_as(self, stored: "AgentSpec") -> Self:
        """This spec, with the image and the subgoal entries where a `stored` policy has them."""
        names = [name for name in vars(stored) if "subgoal" in name]
        names += ["finds_pictures", "sees_approaches"]
        return replace(self, **{name: getattr(stored, name) for name in names})

    @property
    def observation_size(self) -> int:
        """The length of the flat observation."""
        return len(self.observation_bounds.low) + self.choices

    @cached_property
    def _values_per_entry(self) -> tuple[int, ...]:
        return tuple(int(high - low) + 1 for low, high in zip(*self.action_bounds, strict=True))

    @cached_property
    def choices(self) -> int:
        """How many different actions there are; 0 if actions are continuous."""
        return 0 if np.dtype(self.action_dtype).kind == "f" else prod(self._values_per_entry)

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
        return self.observation_size - self.choices - self._hint_size - self.context_size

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

    def flatten(self, observation: Any, info: Any = None, last: bool = False) -> np.ndarray:
        """An observation as a new float32 vector. Raises if it is malformed or not finite.

        Args:
            info: the `info` that came with it, which may hold the action mask.
            last: whether the episode ends here, in which case the mask may allow no action.
        """
        vector = np.concatenate([part.read(observation) for part in self.parts], dtype=np.float32)
        if np.count_nonzero(np.isfinite(vector)) < vector.size:
            part = next(p for p in self.parts if not np.isfinite(p.read(observation)).all())
            raise UserError(
                f"{part} holds a NaN or an infinity; make the environment's values finite"
            )
        if self.choices:
            return np.concatenate([vector, self._mask(observation, info, last)], dtype=np.float32)
        return vector

    def _mask(self, observation: Any, info: Any, last: bool) -> np.ndarray:
        holders = (item for item in (observation, info) if hasattr(item, "get"))
        given = next((item[MASK] for item in holders if item.get(MASK) is not None), None)
        if given is None:
            return np.ones(self.choices)
        counts = self._values_per_entry
        in_parts = isinstance(given, list | tuple) and len(given) > 0
        flags = np.concatenate(given, None) if in_parts else np.ravel(given)
        if len(flags) != sum(counts):
            raise UserError(
                f"action_mask has {len(flags)} entries; give {sum(counts)}: "
                "one for each value of each entry of the action"
            )
        per_entry = np.split(flags != 0, np.cumsum(counts[:-1], dtype=int))
        mask = reduce(np.logical_and.outer, per_entry).ravel()
        if mask.any():
            return mask
        if not last:
            raise UserError("action_mask allows no action to an agent that must act; allow one")
        return ~mask

    def env_actions(self, actions: np.ndarray) -> np.ndarray:
        """Convert [N, A] flat actions to the shape and type of the action space, and clip them."""
        low, high = self._action_limits
        if self.choices:
            entries = np.unravel_index(actions.argmax(1), self._values_per_entry)
            actions = np.stack(entries, 1) + low
        inside = np.minimum(np.maximum(actions.astype(self.action_dtype), low), high)
        return inside.reshape(len(actions), *self.action_shape)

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


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list | tuple) else value
