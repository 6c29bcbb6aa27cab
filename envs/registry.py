"""From a name to an environment."""

import importlib
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import gymnasium
from gymnasium.envs.registration import EnvSpec, find_highest_version, get_env_id

from hrl.envs.legacy import as_gymnasium
from hrl.envs.mazes.layout import EVALUATION_GOALS
from hrl.envs.teams.protocol import is_team
from hrl.envs.traffic import names as traffic
from hrl.envs.traffic.base_env import BaseEnv
from hrl.errors import UserError, did_you_mean

Factory = Callable[..., Any]


class _Entry(NamedTuple):
    source: str | Factory  # a Gymnasium id, or a callable
    evaluation: Sequence[Mapping[str, Any]] = ({},)
    description: str = ""


_REGISTRY: dict[str, _Entry] = {}


def register(
    name: str, factory: Factory, *, evaluation: Sequence[Mapping[str, Any]] | None = None
) -> None:
    """Make `name` stand for the environments that `factory(**env_kwargs)` returns.

    Args:
        evaluation: one dictionary of further options for each evaluation environment, such as a
            fixed goal. Each is reported in its own `eval_<N>.csv`.
    """
    if not callable(factory):
        raise UserError(f"the factory of {name!r} is not callable; pass a class or a function")
    if is_built_in(name):
        raise UserError(f"{name!r} is a built-in environment; choose another name")
    _REGISTRY[name] = _Entry(factory, evaluation or ({},))


def is_built_in(name: str) -> bool:
    """Whether `name` is one of ours. Their options are checked, and name no file or module."""
    ours = name in _REGISTRY and isinstance(_REGISTRY[name].source, str)
    return ours or bool(traffic.factory(name))


def descriptions() -> dict[str, str]:
    """What each built-in name stands for."""
    own = {name: entry.description for name, entry in _REGISTRY.items() if is_built_in(name)}
    return own | {name: task.description for name, task in traffic.NAMES.items()}


def reaches_outside(name: str) -> bool:
    """Whether building `name` may import a module, or read a file, that the name chooses."""
    return ":" in name and name not in _REGISTRY and name not in traffic.NAMES


def make(name: str, /, **env_kwargs: Any) -> Any:
    """Build the Gymnasium or PettingZoo environment that `name` stands for on the command line."""
    return build(name, None, env_kwargs)


def build(name: str | Factory, horizon: int | None, env_kwargs: Mapping[str, Any]) -> Any:
    """As `make`. A `horizon` truncates episodes, in place of a Gymnasium id's own time limit."""
    if isinstance(name, str) and (road := traffic.factory(name)):
        # A road knows its horizon, since it reports its figures on the last step.
        return road(**{**env_kwargs, **({} if horizon is None else {"horizon": horizon})})
    source = _resolve(name) if isinstance(name, str) else name
    if isinstance(source, str):
        limit = {} if horizon is None else {"max_episode_steps": horizon}
        # We check what environments return ourselves, with messages that name the fix.
        source, horizon = partial(gymnasium.make, source, disable_env_checker=True, **limit), None
    try:
        env = source(**env_kwargs)
    except gymnasium.error.Error as error:
        raise UserError(f"Gymnasium cannot make {name!r}: {error}") from error
    except ImportError as error:
        spec = gymnasium.registry.get(name) if isinstance(name, str) else None
        if spec is None or not _is_gymnasiums_own(spec):
            raise
        newest = get_env_id(
            spec.namespace, spec.name, find_highest_version(spec.namespace, spec.name)
        )
        fix = "install what it needs" if newest == name else f"use {newest}"
        raise UserError(f"Gymnasium cannot make {name!r} ({error}); {fix}") from error
    except TypeError as error:
        for key in env_kwargs:
            if f"unexpected keyword argument {key!r}" in str(error):
                raise UserError(f"{name} has no option {key!r}; correct env_kwargs") from error
        if error.__traceback__ and not error.__traceback__.tb_next:  # raised by the call itself
            raise UserError(f"cannot call {name}: {error}; correct env_kwargs") from error
        raise
    return adapted(env, horizon)


def adapted(env: Any, horizon: int | None) -> Any:
    """`env` as a Gymnasium environment or, if it has several agents, a PettingZoo parallel one."""
    if horizon is not None and isinstance(env, BaseEnv):  # a wrapper would cut off its figures
        env.scenario.horizon, horizon = horizon, None
    if not is_team(env):
        return as_gymnasium(env, horizon)
    from hrl.envs.teams.parallel import as_parallel  # PettingZoo takes a while to import

    return as_parallel(env, horizon)


def _is_gymnasiums_own(spec: EnvSpec) -> bool:
    return str(getattr(spec.entry_point, "__module__", spec.entry_point)).startswith("gymnasium.")


def evaluation_options(name: object) -> Sequence[Mapping[str, Any]]:
    """The further options of each evaluation environment that `name` stands for."""
    entry = (_REGISTRY.get(name) or traffic.NAMES.get(name)) if isinstance(name, str) else None
    return entry.evaluation if entry else ({},)


def registration(name: object) -> Callable[[], None]:
    """A function that makes `name` stand, in another process, for what it stands for here."""
    names = [name] if isinstance(name, str) else []
    ours = {key: _REGISTRY[key] for key in names if key in _REGISTRY}
    ids = {key: gymnasium.registry[key] for key in names if key in gymnasium.registry}
    return partial(_adopt, ours, ids)


def _adopt(ours: Mapping[str, _Entry], ids: Mapping[str, EnvSpec]) -> None:
    _REGISTRY.update(ours)
    gymnasium.registry.update(ids)


def _resolve(name: str) -> str | Factory:
    if name in _REGISTRY:
        return _REGISTRY[name].source
    module_name, colon, local_name = name.rpartition(":")
    if module_name == "pettingzoo":
        module = _import(local_name)
        if not hasattr(module, "parallel_env") and not hasattr(module, "env"):
            raise UserError(
                f"{local_name} has no parallel_env; name a module such as "
                "pettingzoo:mpe2.simple_spread_v4, or a callable as my_module:make_env"
            )
        return getattr(module, "parallel_env", None) or module.env
    if colon and module_name != "flow":
        module = _import(module_name)
        if callable(getattr(module, local_name, None)):
            return getattr(module, local_name)
        if local_name in _REGISTRY or local_name in gymnasium.registry:
            return _resolve(local_name)
        near = did_you_mean(local_name, [*dir(module), *gymnasium.registry])
        raise UserError(f"{module_name} has no callable and registers no id {local_name!r}{near}")
    if name not in gymnasium.registry:
        near = did_you_mean(name, [*_REGISTRY, *traffic.NAMES, *gymnasium.registry])
        raise UserError(
            f"Unknown environment: {name!r}{near}; "
            "use a name that `hrl envs` lists, a Gymnasium id, or my_module:make_env"
        )
    return name


def _import(name: str) -> ModuleType:
    """Import a module, searching the current folder as `python -m` does."""
    if name.endswith(".py") or not all(part.isidentifier() for part in name.split(".")):
        raise UserError(f"{name!r} is not a module name; for envs/my_env.py write envs.my_env:NAME")
    if str(Path.cwd()) not in sys.path:
        sys.path.insert(0, str(Path.cwd()))
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise  # the user's module was found, and one of its own imports failed
        raise UserError(
            f"there is no module {name!r}; run from the folder that holds it, or install it"
        ) from error


def _register_built_in(
    name: str, entry_point: str, description: str, horizon: int, *goals: Sequence[float]
) -> None:
    gymnasium.register(f"hrl/{name}-v0", f"hrl.envs.{entry_point}", max_episode_steps=horizon)
    evaluation = [{"goal": goal} for goal in goals] or [{}]
    _REGISTRY[name] = _Entry(f"hrl/{name}-v0", evaluation, description)


_register_built_in(
    "AntMaze", "mazes.ant:AntMaze", "an ant in a U-shaped maze", 500, *EVALUATION_GOALS
)
_register_built_in(
    "PointMaze", "mazes.point:PointMaze", "a point in the same maze", 200, *EVALUATION_GOALS
)
_register_built_in("Point2DEnv", "point2d:Point2DEnv", "a point in an empty square", 200)
traffic.register_with_gymnasium()
