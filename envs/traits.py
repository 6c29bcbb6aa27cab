"""The properties of an environment by which a preset is chosen."""

from collections.abc import Mapping
from contextlib import closing
from functools import cache
from typing import Any

from gymnasium import spaces
from gymnasium.wrappers import TimeLimit

from hrl.config.presets.rows import Task, Traits
from hrl.envs import registry
from hrl.envs.adapters.wrappers import attribute, layers
from hrl.envs.spaces import is_hint
from hrl.envs.teams.protocol import is_team
from hrl.envs.traffic.names import has_twin
from hrl.envs.traffic.scenario import TWIN, BaseScenario, OpenRoad
from hrl.seeding import globals_kept


def is_built(env: Any) -> bool:
    """Whether `env` is an environment, and not a name or a callable that gives one."""
    return hasattr(env, "step") and not isinstance(env, type)


def task_of(env: Any, env_kwargs: Mapping[str, Any] | None) -> Task:
    """Describe a name, a callable or an environment. It is built only if a preset needs that."""

    @cache
    def traits() -> Traits:
        if is_built(env):
            return _traits_of(registry.adapted(env, None))._replace(twin=False)
        with globals_kept(), closing(registry.build(env, None, env_kwargs or {})) as built:
            found = _traits_of(built)
        is_free = has_twin(env) and not TWIN.keys() & (env_kwargs or {}).keys()
        return found._replace(twin=found.twin and is_free)

    return Task(env if isinstance(env, str) else "", env_kwargs or {}, traits)


def _traits_of(env: Any) -> Traits:
    if isinstance(scenario := attribute(env, "scenario"), BaseScenario):
        signals = "fixed" in scenario.controllers  # which keeps the lights' own program
        return Traits(
            signals=signals,
            driving=not signals,
            horizon=scenario.horizon,
            step_length=scenario.step_length,
            workload=scenario.workload,
            acceleration=scenario.strongest_action,
            effect_time=scenario.lingering,
            open_road=isinstance(scenario, OpenRoad),
            discrete=not isinstance(scenario.spaces_of(None)[1], spaces.Box),
            batched="batched" in vars(env),
            twin=scenario.has_twin,
        )
    space, actions = env.observation_space, env.action_space
    if is_team(env):
        agents = getattr(env, "possible_agents", ())
        space, actions = (next(map(of_agent, agents), None) for of_agent in (space, actions))
    if not (isinstance(space, spaces.Dict) and {"achieved_goal", "desired_goal"} <= space.keys()):
        return Traits()
    limits = [x._max_episode_steps for x in layers(env) if isinstance(x, TimeLimit)]
    state = space.keys() - {"achieved_goal", "desired_goal"}
    return Traits(
        goal=True,
        position_size=spaces.flatdim(space["achieved_goal"]),
        has_compute_reward=callable(attribute(env, "compute_reward")),
        hints=frozenset(filter(is_hint, space.keys())),
        action_size=spaces.flatdim(actions),
        horizon=min(limits, default=None),
        state_size=sum(spaces.flatdim(space[key]) for key in state if not is_hint(key)),
    )
