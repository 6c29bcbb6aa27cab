"""Adapting a single-agent environment to Gymnasium, whichever library it was written for."""

import sys
import warnings
from collections.abc import Mapping
from contextlib import suppress
from itertools import takewhile
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit

from hrl.envs.adapters.old_gym import OldGymEnv, is_modern
from hrl.envs.adapters.wrappers import (
    attribute,
    first_observations,
    is_ours,
    layers,
    may_be_reset,
    nearly_equal,
    observation_wrappers,
    owner_of,
    probing,
    refuse_running_statistics,
    with_inner_action_bounds,
)
from hrl.errors import UserError

MASK, GOAL = "action_mask", "goal"  # keys of `info`
SMALL_SEEDS = 2**31
_LARGEST_SEED = 2**32 - 1
_SUMO = {"traci", "libsumo", "sumolib"}
_MAX_REGRESSION_SIZE = 128  # entries of an observation; a larger one is taken for an image


def is_vector(env: Any) -> bool:
    """Whether `env` is a vector environment, Gymnasium's or another library's."""
    kind = hasattr(env, "single_action_space") or hasattr(env, "step_wait")
    return kind and hasattr(env, "num_envs")


def as_gymnasium(env: Any, horizon: int | None) -> gymnasium.Env:
    """Wrap `env` in Gymnasium's interface, with a time limit if there is a `horizon`."""
    for name in ("reset", "step", "observation_space", "action_space"):
        if not hasattr(env, name):
            raise UserError(
                f"the environment, a {type(env).__name__}, has no {name}; "
                "give a Gymnasium environment, or a callable that returns one"
            )
    env = with_inner_action_bounds(env if is_modern(env) else OldGymEnv(env, horizon))
    if has_third_party_code(env):
        env = _with_conventions(env)
    refuse_running_statistics(env)
    return env if horizon is None else TimeLimit(env, horizon)


def checked_flag(flag: Any, name: str) -> bool:
    """Convert `terminated` or `truncated` to a bool. Raises unless it holds one value."""
    if flag is False or flag is True:  # nearly every step
        return flag
    if flag is None or isinstance(flag, np.bool_):
        return bool(flag)
    with suppress(ValueError):
        if (array := np.asarray(flag)).dtype.kind in "biuf":
            return bool(array.item())
    raise UserError(f"the environment's {name} is {flag!r}; return one True or False")


def has_third_party_code(env: gymnasium.Env) -> bool:
    """Whether some layer is neither ours nor Gymnasium's, and so may follow other conventions."""
    return isinstance(getattr(env, "unwrapped", env), OldGymEnv) or not all(
        is_ours(layer) or layer.__module__.startswith("gymnasium.") for layer in layers(env)
    )


def _with_conventions(env: gymnasium.Env) -> gymnasium.Env:
    """Add the wrappers that `env` needs: for 31-bit seeds, a goal in `info`, and action masks."""
    env = SmallSeeds(env) if drives_sumo(env) else env
    if getattr(env.unwrapped, "takes_seed", True) and may_be_reset(env):  # gym 0.21 gives no info
        with probing():
            try:
                first = env.reset(seed=_LARGEST_SEED)
            except Exception:  # the seed may have to fit a C int; any other error is raised again
                env = SmallSeeds(env)
                first = env.reset(seed=0)
            has_info = (
                isinstance(first, tuple) and len(first) == 2 and isinstance(first[1], Mapping)
            )
            if has_info and _should_observe_goal(env, goal := first[1].get(GOAL)):
                env = GoalInInfo(env, np.array(goal))
    if (masks := owner_of(env, "action_masks")) is None:
        return env
    for layer in takewhile(lambda layer: layer is not masks, layers(env)):
        if isinstance(layer, gymnasium.ActionWrapper) or layer.action_space != masks.action_space:
            raise UserError(
                f"the wrapper {type(layer).__name__} changes the actions to which the inner "
                "action_masks refers; give the wrapper an action_masks of its own"
            )
    return MasksInInfo(env)


def drives_sumo(env: Any) -> bool:
    """Whether a user's environment starts SUMO, which crashes on a seed beyond 31 bits."""
    inner = getattr(env, "unwrapped", env)
    inner = inner.env if isinstance(inner, OldGymEnv) else inner
    modules = (sys.modules.get(kind.__module__) for kind in type(inner).__mro__)
    return not is_ours(inner) and any(module and _SUMO & vars(module).keys() for module in modules)


class SmallSeeds(gymnasium.Wrapper):
    """Reduces seeds modulo 2^31, so that they fit a signed 32-bit integer."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        return self.env.reset(seed=seed and seed % SMALL_SEEDS, options=options)


class MasksInInfo(gymnasium.Wrapper):
    """Reports sb3-contrib's `action_masks()` as `info["action_mask"]`."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        return self._masked(self.env.reset(seed=seed, options=options))

    def step(self, action: Any) -> Any:
        return self._masked(self.env.step(action))

    def _masked(self, result: Any) -> Any:
        if not (isinstance(result, tuple) and isinstance(result[-1], Mapping | None)):
            return result  # the batch reports the malformed result
        masks = attribute(self.env, "action_masks")
        return *result[:-1], {**(result[-1] or {}), MASK: masks() if callable(masks) else masks}


def with_goal(observation: Any, goal: Any) -> dict[str, Any]:
    """Add a goal to an observation. A goal of the same shape gives a goal environment's keys."""
    if isinstance(observation, Mapping):
        return {**observation, GOAL: goal}
    if np.shape(goal) != np.shape(observation):
        return {"observation": observation, GOAL: goal}
    return {"observation": observation, "achieved_goal": observation, "desired_goal": goal}


class GoalInInfo(gymnasium.Wrapper):
    """Moves `info["goal"]` into the observation. OGBench's `reset` gives its goals that way."""

    def __init__(self, env: gymnasium.Env, goal: np.ndarray) -> None:
        super().__init__(env)
        space, self._goal = env.observation_space, goal
        same_shape = goal.shape == space.shape
        goal_space = space if same_shape else spaces.Box(-np.inf, np.inf, goal.shape)
        parts = space.spaces if isinstance(space, spaces.Dict) else {}
        keys = with_goal(parts or np.zeros(space.shape or ()), goal)
        self.observation_space = spaces.Dict(
            {key: parts.get(key, goal_space if GOAL in key else space) for key in keys}
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        if seed is None:
            observation, info = self.env.reset(options=options)
        else:  # OGBench draws its tasks from the global generators, and from the action space
            self.env.unwrapped.action_space.seed(seed)
            with probing(seed):
                observation, info = self.env.reset(seed=seed, options=options)
        if GOAL not in info:
            raise UserError('only some resets give info["goal"]; give it at every one')
        self._goal = np.array(info[GOAL])
        return with_goal(observation, self._goal), info

    def step(self, action: Any) -> Any:
        observation, *rest = self.env.step(action)
        info = rest[-1] if isinstance(rest[-1], Mapping) else {}
        if GOAL in info and np.shape(info[GOAL]) == self._goal.shape:
            self._goal = np.array(info[GOAL])
        return with_goal(observation, self._goal), *rest


def without_goal_in_info(env: Any) -> Any:
    """Remove the `GoalInInfo` that `as_gymnasium` added, for a policy trained without one."""
    if isinstance(env, TimeLimit | MasksInInfo):
        env.env = without_goal_in_info(env.env)
    return env.env if isinstance(env, GoalInInfo) else env


def _should_observe_goal(env: gymnasium.Env, given: Any) -> bool:
    """Whether the policy needs `given`, which is `info["goal"]`, added to its observation."""
    if not isinstance(given, np.ndarray | np.number | list | tuple | int | float):
        return False
    space, goal = env.observation_space, np.array(given)
    keys = space.keys() if isinstance(space, spaces.Dict) else ()
    if goal.dtype.kind not in "fiu" or GOAL in keys or "desired_goal" in keys:
        return False
    if attribute(env, "set_task") or (not keys and space.shape is None):
        return False  # a task distribution hides its goal, and a Tuple has no place for one
    for wrapper in observation_wrappers(env, None):
        inner = wrapper.env
        if inner.observation_space.shape == goal.shape and _changes_only_observation(env, inner):
            raise UserError(
                f"the wrapper {type(wrapper).__name__} changes the observation, but not the goal "
                'in info; wrap hrl.envs.make("module:name") instead, which observes the goal'
            )
    if goal.shape == space.shape and goal.ndim:  # the goal is an observation, as in OGBench
        return True
    if is_hidden := _goal_is_hidden(env):
        warnings.warn(
            'the observation does not show info["goal"], so the policy sees that too; if the '
            "goal is meant to be hidden, give it another key",
            stacklevel=2,
        )
    return is_hidden


def _changes_only_observation(env: gymnasium.Env, inner: gymnasium.Env) -> bool:
    """Whether the wrappers around `inner` change its observation and leave its goal alone."""

    def first_goal(layer: gymnasium.Env) -> Any:
        with probing():
            env.unwrapped.action_space.seed(0)
            return layer.reset(seed=0)[1].get(GOAL)

    same_observation = nearly_equal(*first_observations(env, inner))
    return not same_observation and nearly_equal(first_goal(env), first_goal(inner))


def _goal_is_hidden(env: gymnasium.Env) -> bool:
    """Whether a linear regression over resets fails to predict the goal from the observation."""
    space, features, goals = env.observation_space, [], []
    if not space.is_np_flattenable or spaces.flatdim(space) > _MAX_REGRESSION_SIZE:
        return False  # an image is assumed to show the goal
    for seed in range(spaces.flatdim(space) + 10):  # more samples than coefficients
        observation, info = env.reset(seed=seed)
        features.append([1, *spaces.flatten(space, observation)])
        goals.append(np.array(info.get(GOAL, 0), float).ravel())
    if len({len(goal) for goal in goals}) > 1:
        return False
    inputs = np.array(features, float)
    predicted = inputs @ np.linalg.lstsq(inputs, goals, rcond=None)[0]
    return not np.allclose(predicted, goals, atol=1e-4 * np.abs(goals).max())
