"""The training and evaluation environments that an algorithm's arguments stand for."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import gymnasium

from hrl.config.training import LoopConfig
from hrl.envs import registry
from hrl.envs.batch import EnvBatch
from hrl.envs.legacy import LegacyEnv, as_gymnasium
from hrl.envs.task import Task
from hrl.errors import UserError

MAX_EVALUATION_BATCH = 10  # copies of each evaluation environment; more episodes take turns


class Evaluation(NamedTuple):
    """One evaluation environment, and the options that set it apart, as text."""

    envs: EnvBatch
    label: str


def name_of(source: Any) -> str:
    """What to call an environment that is given as a name, a callable or an instance."""
    if isinstance(source, str):
        return source
    spec = getattr(source, "spec", None)
    return getattr(spec, "id", None) or getattr(source, "__name__", type(source).__name__)


def _is_instance(source: Any) -> bool:
    return not isinstance(source, str | type) and (hasattr(source, "step") or not callable(source))


def _copies(
    source: Any, count: int, config: LoopConfig, options: Mapping[str, Any]
) -> list[gymnasium.Env]:
    if _is_instance(source):
        if config.env_kwargs:
            raise UserError("env_kwargs cannot reach an environment that is built; pass its class")
        return [as_gymnasium(source, config.horizon)]
    kwargs = {**(config.env_kwargs or {}), **options}
    return [registry.build(source, config.horizon, kwargs) for _ in range(count)]


def training_envs(source: Any, config: LoopConfig) -> EnvBatch:
    """`num_envs` copies of the environment."""
    envs = _copies(source, config.num_envs, config, {})
    if len({id(_innermost(env)) for env in envs}) < config.num_envs:
        raise UserError(
            f"num_envs is {config.num_envs} but there is one environment; "
            "pass its name, or a callable that builds a new one each time"
        )
    return EnvBatch(envs, Task.of(envs[0]))


def evaluation_envs(source: Any, training: EnvBatch, config: LoopConfig) -> list[Evaluation]:
    """The evaluation environments of a name, a callable, an instance, or a list of those."""
    if source is None:
        return []
    if isinstance(source, list | tuple):
        return [found for item in source for found in evaluation_envs(item, training, config)]
    count = min(
        max(config.nb_eval_episodes, config.nb_final_eval_episodes or 0), MAX_EVALUATION_BATCH
    )
    evaluations = []
    for options in registry.evaluation_options(source):
        envs = _copies(source, count, config, options)
        if _innermost(envs[0]) is _innermost(training.envs[0]):
            raise UserError(
                "evaluation would disturb the training environment, which is the same object; "
                "pass a name, a callable, or a second instance"
            )
        task = Task.of(envs[0])
        if (task.parts, task.action_shape) != (training.task.parts, training.task.action_shape):
            raise UserError("the spaces of eval_env differ in shape from env's; make them agree")
        label = ", ".join(f"{name} {value}" for name, value in options.items())
        evaluations.append(Evaluation(EnvBatch(envs, task), label))
    return evaluations


def _innermost(env: gymnasium.Env) -> object:
    return env.unwrapped.env if isinstance(env.unwrapped, LegacyEnv) else env.unwrapped
