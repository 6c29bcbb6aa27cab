"""Gymnasium's vector environments, in each of their autoreset modes."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from functools import cached_property
from typing import Any

import gymnasium
import numpy as np
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate

from hrl.envs.adapters.conventions import MASK, SMALL_SEEDS
from hrl.envs.adapters.wrappers import refuse_running_statistics, refuse_statistics_in
from hrl.envs.array_batch import Copies, Seen, Stepped, info_of, row_of
from hrl.envs.spec import AgentSpec
from hrl.errors import UserError

_ONE_AT_A_TIME = "give a function that makes a single environment, and set num_envs"


def vector_copies(env: Any, horizon: int | None) -> Copies:
    """Choose how to follow the episodes of `env`, or raise if there is no way."""
    kind = type(env).__name__
    mode = (getattr(env, "metadata", None) or {}).get("autoreset_mode")
    if not isinstance(env, VectorEnv) or not isinstance(mode, AutoresetMode):
        raise UserError(
            f"this is a vector environment, a {kind}, whose metadata has no autoreset_mode of "
            f"Gymnasium's, so the ends of its episodes cannot be followed; {_ONE_AT_A_TIME}"
        )
    layer = env
    while isinstance(layer, VectorWrapper):
        refuse_statistics_in(layer)
        layer = layer.env
    if isinstance(layer, SyncVectorEnv):
        for inner in layer.envs[:1]:
            refuse_running_statistics(inner)
    is_gymnasiums = isinstance(layer, SyncVectorEnv | AsyncVectorEnv)
    inner_masks = is_gymnasiums and any(layer.call("has_wrapper_attr", "action_masks"))  # type: ignore[attr-defined]
    if inner_masks or hasattr(layer, "action_masks"):
        raise UserError(
            "a vector environment's action_masks() cannot follow its resets; give the mask as "
            f'info["{MASK}"] in its place, or {_ONE_AT_A_TIME}'
        )
    if type(env) in (SyncVectorEnv, AsyncVectorEnv) or mode is AutoresetMode.DISABLED:
        return _ResetByMask(env, mode, horizon)
    if horizon is not None:
        raise UserError(
            f"a {kind} cannot reset one copy, so horizon cannot end its episodes; give it a time "
            f"limit of its own, or {_ONE_AT_A_TIME}"
        )
    return _ResetByItself(env, mode)


class _VectorCopies(Copies):
    """Reads the true successors in any mode."""

    def __init__(self, env: VectorEnv, mode: AutoresetMode) -> None:
        super().__init__(env.num_envs)
        self._env, self._mode = env, mode
        self._ended = np.zeros(self.count, bool)  # and not reset since

    def _reset_all(self, seed: Any) -> Seen:
        self._ended, self.waiting = np.zeros((2, self.count), bool)
        return self._note(*self._env.reset(seed=seed))

    def _note(self, observation: Any, info: Any) -> Seen:
        if not isinstance(info, Mapping):
            raise UserError("the vector environment's info is no dictionary of arrays; make it one")
        self._latest = Seen([deepcopy(observation)], [info])
        return self._latest

    def step(self, actions: Sequence[Any]) -> Stepped:
        observation, reward, *flags, info = self._env.step(self._allowed_where_idle(actions[0]))
        terminated, truncated = (np.array(flag, bool) for flag in flags)
        seen, self._ended = self._note(observation, info), terminated | truncated
        if self._mode is AutoresetMode.SAME_STEP and self._ended.any():
            seen = self._with_finals(observation, info)
        return Stepped(seen, np.asarray(reward, float)[:, None], terminated, truncated)

    @cached_property
    def _spec(self) -> AgentSpec:
        spaces = self._env.single_observation_space, self._env.single_action_space
        return AgentSpec.from_spaces(*spaces, lambda name: None)

    def _allowed_where_idle(self, actions: Any) -> Any:
        """No policy saw the masks of the idle copies, so each takes its first allowed action."""
        if not (self.idle.any() and self._spec.choices):
            return actions
        ((observation,), (info,)), space = self._latest, self._env.single_action_space
        rows = self._spec.flatten(observation, info, last=True, batch=(self.count,))
        allowed = self._spec.env_actions(rows[:, -self._spec.choices :])
        chosen = iterate(batch_space(space, self.count), actions)
        pairs = zip(chosen, allowed, strict=True)
        return _stacked(space, [pair[i] for pair, i in zip(pairs, self.idle.tolist(), strict=True)])

    def _with_finals(self, observation: Any, info: Mapping[str, Any]) -> Seen:
        if "final_obs" not in info:
            raise UserError(
                'a vector environment that resets in the same step must give info["final_obs"]; '
                f"add that, or {_ONE_AT_A_TIME}"
            )
        space, rows = self._env.single_observation_space, []
        for i, row in enumerate(iterate(self._env.observation_space, observation)):
            rows.append(info["final_obs"][i] if self._ended[i] else row)
        successors = _stacked(space, rows)
        own = {key: value for key, value in info.items() if "final_" not in key}
        return Seen([successors], [_merged(own, info.get("final_info", {}), self._ended)])


def _stacked(space: gymnasium.Space, rows: Sequence[Any]) -> Any:
    empty: Any = create_empty_array(space, len(rows))
    return concatenate(space, rows, empty)


def _merged(info: Mapping[str, Any], final: Mapping[str, Any], ended: np.ndarray) -> dict[str, Any]:
    """`info`, with the `final` values where an episode `ended`."""
    merged = dict(info)
    for key, last in final.items():
        if isinstance(last, Mapping):
            merged[key] = _merged(info.get(key, {}), last, ended)
        else:
            merged[key] = np.array(info.get(key, last), last.dtype)
            merged[key][ended] = last[ended]
    return merged


class _ResetByMask(_VectorCopies):
    """Resets each copy with its own seed, so a run resumes exactly."""

    def __init__(self, env: VectorEnv, mode: AutoresetMode, horizon: int | None) -> None:
        super().__init__(env, mode)
        self._horizon, self._steps = horizon or np.inf, np.zeros(self.count, int)
        self._takes_seeds = isinstance(env.unwrapped, SyncVectorEnv | AsyncVectorEnv)
        self._reset_all(0)
        if not self._takes_seeds:  # then only its word says that it follows a mask
            self.step([_any_actions(env)])
            self.reset([0], [1], np.arange(self.count) > 0)

    def reset(self, which: Sequence[int], seeds: Sequence[int], running: np.ndarray) -> Seen:
        mask, before = np.isin(np.arange(self.count), which), self._latest.observations[0]
        own = dict(zip(which, (seed % SMALL_SEEDS for seed in seeds), strict=True))
        seed: Any = [own.get(i) for i in range(self.count)] if self._takes_seeds else own[which[0]]
        observation, info = self._env.reset(seed=seed, options={"reset_mask": mask})
        if isinstance(info, Mapping) and MASK in info:  # the other copies keep theirs
            earlier = {MASK: self._latest.infos[0].get(MASK, info[MASK])}
            info = {**info, **_merged(earlier, {MASK: info[MASK]}, mask)}
        seen = self._note(observation, info)
        self._ended, self._steps = self._ended & ~mask, self._steps * ~mask
        for i in () if self._takes_seeds else np.flatnonzero(running).tolist():
            if not data_equivalence(row_of(before, i), row_of(seen.observations[0], i), exact=True):
                raise UserError(
                    'the vector environment does not reset itself, and options["reset_mask"] '
                    f"resets other copies too; make it follow that mask, or {_ONE_AT_A_TIME}"
                )
        return seen

    def step(self, actions: Sequence[Any]) -> Stepped:
        if self._mode is AutoresetMode.DISABLED and self._ended.any():  # idle ones may not step
            idle = np.flatnonzero(self._ended).tolist()
            self.reset(idle, [0] * len(idle), ~self._ended)
        stepped, self._steps = super().step(actions), self._steps + 1
        return stepped._replace(truncated=stepped.truncated | (self._steps >= self._horizon))


class _ResetByItself(_VectorCopies):
    """Lets a copy begin its next episode as its mode says. Only a reset of all takes a seed."""

    def reset(self, which: Sequence[int], seeds: Sequence[int], running: np.ndarray) -> Seen:
        if not running.any():
            return self._reset_all(seeds[0] % SMALL_SEEDS)
        if self._mode is AutoresetMode.NEXT_STEP:
            self.waiting = self._ended
        return self._latest

    def step(self, actions: Sequence[Any]) -> Stepped:
        self.waiting = np.zeros(self.count, bool)
        return super().step(actions)


def _any_actions(env: VectorEnv) -> Any:
    space = batch_space(env.single_action_space, env.num_envs)
    space.seed(0)
    return space.sample()


class FirstCopy(gymnasium.Env):
    """A vector environment as its first copy. Training steps all of them, through `batched`."""

    def __init__(self, env: Any, horizon: int | None) -> None:
        self.env, self._copies = env, vector_copies(env, horizon)
        self.observation_space = env.single_observation_space
        self.action_space = env.single_action_space
        self.metadata, self.render_mode = env.metadata, env.render_mode
        self.batched, self.fixed_copies = lambda count: self._copies, env.num_envs

    @property
    def unwrapped(self) -> Any:
        return self.env.unwrapped

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        seed = int(self.np_random.integers(SMALL_SEEDS)) if seed is None else seed
        (observation,), (info,) = self._copies.reset([0], [seed], np.zeros(self.fixed_copies, bool))
        return deepcopy(row_of(observation, 0)), info_of(info, 0)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        actions = _stacked(self.action_space, [action] * self.fixed_copies)
        self._copies.idle = np.arange(self.fixed_copies) > 0
        ((observation,), (info,)), rewards, *flags = self._copies.step([actions])
        terminated, truncated = (bool(flag[0]) for flag in flags)
        return row_of(observation, 0), rewards[0, 0], terminated, truncated, info_of(info, 0)

    def render(self) -> Any:
        frames = self.env.render()
        return frames and frames[0]

    def close(self) -> None:
        self.env.close()
