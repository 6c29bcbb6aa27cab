"""The properties of an environment by which a preset is chosen."""

from collections.abc import Mapping
from contextlib import closing, suppress
from functools import cache
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit

from hrl.config.presets.rows import Task, Traits
from hrl.config.team import TeamConfig
from hrl.envs import registry
from hrl.envs.adapters.ogbench import has_one_task
from hrl.envs.adapters.probes import random_actions
from hrl.envs.adapters.wrappers import attribute, layers, probing
from hrl.envs.array_batch import fixed_copies, is_batched
from hrl.envs.spaces import is_hint
from hrl.envs.teams.batch import TeamBatch
from hrl.envs.teams.protocol import first_step, global_state, is_team
from hrl.envs.teams.spec import TeamSpec
from hrl.envs.traffic.names import has_twin
from hrl.envs.traffic.scenario import TWIN, BaseScenario, OpenRoad
from hrl.errors import UserError
from hrl.seeding import globals_kept

_PLAYED_STEPS = 256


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


def _time_limit(env: Any, team_spec: TeamSpec) -> int | None:
    """A team's time limit, if random play soon meets it. PettingZoo has no way to declare one.

    A termination is no evidence: random play may always fail at the same step.
    """
    envs = TeamBatch([env], team_spec)
    generator, truncated = np.random.default_rng(0), set()
    lengths: list[int] = []
    with probing():
        for _ in range(_PLAYED_STEPS):
            if not envs.running[0]:
                envs.reset([0], lambda _: len(lengths))
            outcome = envs.step(random_actions(envs, generator))
            for episode in outcome.episodes.values():
                lengths.append(episode.steps)
                if not outcome.terminated.any():
                    truncated.add(episode.steps)
    return max(lengths) if lengths and truncated == {max(lengths)} else None


def _has_redundant_state(env: Any) -> bool:
    with probing():
        seen = first_step(env, seed=0).observations
        state = global_state(env)
    own = [seen[agent] for agent in env.agents]
    are_arrays = all(isinstance(x, np.ndarray) for x in (state, *own))
    return are_arrays and np.array_equal(state, np.concatenate(own, axis=None))


def _traits_of(env: Any) -> Traits:
    general = Traits(batched=is_batched(env), copies=fixed_copies(env))
    space, actions = env.observation_space, env.action_space
    agents = list(getattr(env, "possible_agents", ()))
    if is_team(env):
        general = general._replace(agents=getattr(env, "max_num_agents", len(agents)) or 1)
    if isinstance(scenario := attribute(env, "scenario"), BaseScenario):
        signals = "fixed" in scenario.controllers  # which keeps the lights' own program
        return general._replace(
            signals=signals,
            driving=not signals,
            horizon=scenario.horizon,
            step_length=scenario.step_length,
            workload=scenario.workload,
            acceleration=scenario.strongest_action,
            effect_time=scenario.lingering,
            open_road=isinstance(scenario, OpenRoad),
            discrete=not isinstance(scenario.spaces_of(None)[1], spaces.Box),
            twin=scenario.has_twin,
        )
    if agents:
        space, actions = space(agents[0]), actions(agents[0])
        with suppress(UserError):  # which training raises, with the agent's name
            team_spec = TeamSpec.of(env, TeamConfig())
            general = general._replace(
                state_size=max(task.observation_size for task in team_spec.tasks),
                discrete=all(task.choices for task in team_spec.tasks),
                horizon=_time_limit(env, team_spec),
            )
            general = general._replace(redundant_state=_has_redundant_state(env))
    if not (isinstance(space, spaces.Dict) and {"achieved_goal", "desired_goal"} <= space.keys()):
        return general
    limits = [x._max_episode_steps for x in layers(env) if isinstance(x, TimeLimit)]
    state = space.keys() - {"achieved_goal", "desired_goal"}
    return general._replace(
        goal=True,
        one_task=has_one_task(env),
        position_size=spaces.flatdim(space["achieved_goal"]),
        has_compute_reward=callable(attribute(env, "compute_reward")),
        hints=frozenset(filter(is_hint, space.keys())),
        action_size=spaces.flatdim(actions),
        discrete=np.issubdtype(spaces.flatten_space(actions).dtype, np.integer),
        horizon=min(limits, default=None),
        state_size=sum(spaces.flatdim(space[key]) for key in state if not is_hint(key)),
    )
