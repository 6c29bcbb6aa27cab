"""Reading attributes through Gymnasium's wrappers, and refusing wrappers that break training."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from copy import deepcopy
from itertools import takewhile
from typing import Any

import gymnasium
import numpy as np
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.wrappers import ClipAction

from hrl.envs.spaces import leaves
from hrl.errors import UserError
from hrl.seeding import globals_kept, seed_globals

# The modules whose wrappers are known to pass observations on unchanged.
_TRANSPARENT_MODULES = (
    *("gymnasium.core", "gymnasium.wrappers.common", "stable_baselines3.common.monitor"),
    "sb3_contrib.common.wrappers.action_masker",
)


def layers(env: Any) -> Iterator[Any]:
    """`env`, and then everything that it wraps, from the outside in."""
    yield env
    if isinstance(env, gymnasium.Wrapper):
        yield from layers(env.env)


def owner_of(env: Any, name: str) -> Any:
    """The outermost layer that has the attribute, or None."""
    if not isinstance(env, gymnasium.Env):
        return next((x for x in (env, getattr(env, "unwrapped", None)) if hasattr(x, name)), None)
    return next((layer for layer in layers(env) if hasattr(layer, name)), None)


def attribute(env: Any, name: str) -> Any:
    """An attribute of `env` or of what it wraps, or None. Gymnasium's wrappers forward none."""
    return getattr(owner_of(env, name), name, None)


def is_ours(thing: Any) -> bool:
    """Whether an object or a method was written for hrl."""
    return (getattr(thing, "__module__", None) or "").startswith("hrl.")


def observation_wrappers(env: Any, inner: Any) -> list[Any]:
    """The wrappers from `env` down to `inner` that may change observations. None takes them all."""
    return [
        layer
        for layer in takewhile(lambda layer: layer is not inner, layers(env))
        if isinstance(layer, gymnasium.Wrapper)
        and not isinstance(layer, gymnasium.RewardWrapper | gymnasium.ActionWrapper)
        and not (is_ours(layer) or layer.__module__ in _TRANSPARENT_MODULES)
    ]


def nearly_equal(first: Any, second: Any) -> bool:
    """Like `np.allclose`, but without broadcasting."""
    return np.shape(first) == np.shape(second) and np.allclose(first, second)


def may_be_reset(env: gymnasium.Env) -> bool:
    """Whether it may be reset in mid-episode. Stable-Baselines3's Monitor can forbid that."""
    return attribute(env, "allow_early_resets") is not False


@contextmanager
def probing(seed: int = 0) -> Iterator[None]:
    """Seed the global generators, from which an environment may draw, and restore them after."""
    with globals_kept():
        seed_globals(seed)
        yield


def first_observations(env: gymnasium.Env, inner: gymnasium.Env) -> tuple[Any, Any]:
    """The observations of `env` and of its `inner` layer at one reset, which need not be seeded.

    The second is None if the reset never reaches `inner`.
    """
    inner_observation, reset, instance_reset = None, inner.reset, vars(inner).get("reset")

    def recording_reset(**arguments: Any) -> Any:
        nonlocal inner_observation
        inner_observation = deepcopy((result := reset(**arguments))[0])
        return result

    inner.reset = recording_reset  # type: ignore[method-assign]
    try:
        with probing():
            return deepcopy(env.reset(seed=0)[0]), inner_observation
    finally:
        del inner.reset
        if instance_reset:
            inner.reset = instance_reset  # type: ignore[method-assign]


def subgoal_attribute(env: Any, name: str) -> Any:
    """An attribute that describes subgoals, or None if a wrapper changes the entries concerned."""
    owner = owner_of(env, name)
    if owner is None or not observation_wrappers(env, owner):
        return attribute(env, name)
    observed = zip((env, owner), first_observations(env, owner), strict=True)
    try:
        outer, inner = (
            {part.path: part.read(observation) for part, _ in leaves(layer.observation_space, ())}
            for layer, observation in observed
        )
        if (indices := attribute(owner, "subgoal_indices")) is not None:
            entries = [np.concatenate([*each.values()])[list(indices)] for each in (outer, inner)]
        else:  # subgoals are achieved goals, or else whole observations
            key = ("achieved_goal",) if ("achieved_goal",) in inner else next(iter(inner))
            entries = [outer[key], inner[key]]
    except (UserError, LookupError):
        return None
    return attribute(env, name) if nearly_equal(*entries) else None


def refuse_changed_goals(env: Any) -> None:
    """Raise if a wrapper changes the goals, so that replay's are not those of `compute_reward`."""
    owner = owner_of(env, "compute_reward")
    if owner is None or not (wrappers := observation_wrappers(env, owner)):
        return
    outer, inner = first_observations(env, owner)
    for key in ("achieved_goal", "desired_goal"):
        has_key = isinstance(inner, Mapping) and key in inner
        if has_key and not nearly_equal(np.ravel(outer[key]), np.ravel(inner[key])):
            raise UserError(
                f"the wrapper {type(wrappers[0]).__name__} changes {key}, which the inner "
                "compute_reward would misread; give the wrapper a compute_reward that undoes "
                "the change, or let it leave the goals as they are"
            )


def with_inner_action_bounds(env: gymnasium.Env) -> gymnasium.Env:
    """Replace the unbounded action space that `ClipAction` declares by the one it clips to."""
    for layer in layers(env):
        if layer.action_space != env.action_space:
            break
        if isinstance(layer, ClipAction):
            bounded: gymnasium.Env = gymnasium.Wrapper(env)
            bounded.action_space = with_inner_action_bounds(layer.env).action_space
            return bounded
    return env


def refuse_running_statistics(env: gymnasium.Env) -> None:
    """Raise if a wrapper normalises by running statistics, which no checkpoint would hold."""
    for layer in layers(env):
        refuse_statistics_in(layer)
    wrappers = observation_wrappers(env, None)
    unknown = [layer for layer in wrappers if not layer.__module__.startswith("gymnasium.")]
    if unknown and may_be_reset(env):
        _probe_for_statistics(env, unknown)


def refuse_statistics_in(layer: Any) -> None:
    """Raise if `layer` is one of the well-known wrappers that keep running statistics."""
    for state, flag in (("obs_rms", "observations"), ("return_rms", "rewards")):
        if hasattr(layer, state) and getattr(layer, "update_running_mean", True):
            raise _has_statistics(layer, flag)


def _probe_for_statistics(env: gymnasium.Env, wrappers: list[Any]) -> None:
    """Repeat a reset after some play. Raise if a wrapper's arrays and its output have changed."""
    inner = wrappers[-1].env
    outer_before, inner_before = first_observations(env, inner)
    arrays_before = [_float_arrays(wrapper) for wrapper in wrappers]
    with probing(), suppress(Exception):  # such as an action that a mask forbids
        for seed in (1, 2):
            env.reset(seed=seed)
            actions = deepcopy(env.action_space)
            actions.seed(seed)
            env.step(actions.sample())
    outer_after, inner_after = first_observations(env, inner)
    if inner_after is None or not data_equivalence(inner_before, inner_after, exact=True):
        return  # the reset does not repeat, so nothing can be concluded
    same_output = data_equivalence(outer_before, outer_after, exact=True)
    for wrapper, before in zip(wrappers, arrays_before, strict=True):
        if before != _float_arrays(wrapper) and not same_output:
            raise _has_statistics(wrapper, "observations")


def _float_arrays(thing: Any, depth: int = 2) -> list[bytes]:
    """The bytes of the float arrays among the attributes of `thing`, down to `depth` levels."""
    if isinstance(thing, np.ndarray):
        return [thing.tobytes()] if thing.dtype.kind == "f" else []
    attributes = thing if isinstance(thing, dict) else getattr(thing, "__dict__", {})
    values = [value for name, value in attributes.items() if name != "env"] if depth else []
    return [array for value in values for array in _float_arrays(value, depth - 1)]


def _has_statistics(layer: Any, what: str) -> UserError:
    return UserError(
        f"the wrapper {type(layer).__name__} changes {what} by what it saw in earlier episodes, "
        "which evaluation and a saved policy would lack; remove it and use "
        f"--normalize_{what}, whose statistics are shared and saved"
    )
