"""Checks that a varied option of the environment works, in training and in evaluation."""

import json
from collections.abc import Collection, Mapping
from contextlib import closing
from typing import Any

from hrl.config.fields import plain
from hrl.config.resolve import RunSpec
from hrl.envs import registry
from hrl.envs.teams.protocol import is_team
from hrl.errors import UserError
from hrl.seeding import globals_kept


def try_one_step(task: str, env_kwargs: Mapping[str, Any]) -> None:
    """Raise a `UserError` if the environment fails with these options.

    A built-in task checks its own. Another may accept any value, and fail only when it is used.
    """
    if registry.is_built_in(task):
        return
    try:
        with globals_kept(), closing(registry.build(task, None, env_kwargs)) as env:
            env.reset(seed=0)
            if is_team(env):
                env.step({agent: env.action_space(agent).sample() for agent in env.agents})
            else:
                env.step(env.action_space.sample())
    except UserError:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {error}".splitlines()[0][:300]
        raise UserError(
            f"the environment fails with the options {json.dumps(env_kwargs)[:300]} ({cause}); "
            "correct them, or give them to hrl train as --env_kwargs for the traceback"
        ) from error


def fixed_in_evaluation(spec: RunSpec, keys: Collection[str]) -> list[str]:
    """Those of the options `keys` for which an evaluation environment has a value of its own."""
    if not keys or not spec.command.evaluate:
        return []
    given = spec.loop.env_kwargs or {}
    evaluations = registry.evaluation_options(spec.env_name, given)
    return [
        key
        for key in sorted(keys)
        if any(key in own and plain(own[key]) != plain(given.get(key)) for own in evaluations)
    ]


def refuse_overridden(spec: RunSpec, keys: Collection[str]) -> None:
    """Raise if training or evaluation would not use the run's value of one of these options."""
    if "horizon" in keys and spec.loop.horizon is not None:
        raise UserError(
            f"--horizon {spec.loop.horizon} overrides the varied env_kwargs.horizon; "
            "use --vary horizon in place of both"
        )
    for key in fixed_in_evaluation(spec, keys):
        raise UserError(
            f"this task's evaluation fixes {key}, and would ignore the varied value; add "
            "--no_evaluate and score the runs with hrl eval --env_kwargs, or vary it in training "
            f"only, with --vary env_kwargs '{{\"{key}\": ...}}' ..."
        )
