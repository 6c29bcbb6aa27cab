"""The table of built-in environments, and how any name becomes an environment."""

import importlib
import pkgutil
import sys
import traceback
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import gymnasium
from gymnasium.envs.registration import EnvSpec, find_highest_version, get_env_id, load_env_creator

from hrl.envs import options
from hrl.envs.adapters import libraries, ogbench
from hrl.envs.adapters.conventions import as_gymnasium, is_vector
from hrl.envs.mazes.grids import names_a_file
from hrl.envs.rendering import MODE, allow_for_no_display, offers_arrays
from hrl.envs.teams.protocol import is_team
from hrl.envs.traffic import names as traffic
from hrl.envs.traffic.env import BaseEnv
from hrl.errors import UserError, did_you_mean

Factory = Callable[..., Any]


class _Entry(NamedTuple):
    source: Factory
    evaluation: Sequence[Mapping[str, Any]]


_REGISTRY: dict[str, _Entry] = {}  # what users have registered


def register(
    name: str, factory: Factory, *, evaluation: Sequence[Mapping[str, Any]] | None = None
) -> None:
    """Make `name` stand for the environments that `factory(**env_kwargs)` returns.

    Args:
        evaluation: one dictionary of extra options for each evaluation environment, such as a
            fixed goal. Each is reported in its own `eval_<N>.csv`.
    """
    if not callable(factory):
        raise UserError(f"the factory of {name!r} is not callable; pass a class or a function")
    if is_built_in(name):
        raise UserError(f"{name!r} is a built-in environment; choose another name")
    _REGISTRY[name] = _Entry(factory, evaluation or ({},))


def is_built_in(name: str) -> bool:
    """Whether `name` is a built-in task or a traffic task."""
    return name in _BUILT_IN or bool(traffic.factory(name))


def descriptions() -> dict[str, str]:
    """A one-line description of each built-in name."""
    own = {name: description for name, (_, _, description) in _BUILT_IN.items()}
    return own | {name: task.description for name, task in traffic.NAMES.items()}


def reaches_outside(name: str) -> bool:
    """Whether building `name` may import a module or read a file that the name specifies."""
    return ":" in name and name not in _REGISTRY and not traffic.names_no_file(name)


def option_is_harmless(name: str, key: str, value: Any) -> bool:
    """Whether an option belongs to a built-in task, which checks it, and names no file."""
    is_path = key == "outputs" or (key == "maze" and names_a_file(value))
    return is_built_in(name) and not is_path


def make(name: str, /, **env_kwargs: Any) -> Any:
    """Build the Gymnasium or PettingZoo environment that `name` stands for on the command line."""
    return build(name, None, env_kwargs)


def build(name: str | Factory, horizon: int | None, env_kwargs: Mapping[str, Any]) -> Any:
    """Like `make`. A `horizon` truncates episodes, in place of a Gymnasium id's own time limit."""
    if isinstance(name, str) and (road := traffic.factory(traffic.IDS.get(name, name))):
        # A road must know its horizon, since it reports its metrics on the last step.
        return road(**{**env_kwargs, **({} if horizon is None else {"horizon": horizon})})
    source = _resolve(name) if isinstance(name, str) else name
    if isinstance(source, str):
        if source in _IDS.values():
            env_kwargs = dict(env_kwargs)
            if (own := env_kwargs.pop("horizon", None)) is not None:
                own = options.count("horizon", own, 1, 10**9)
            horizon = horizon or own or _default_horizon(source, env_kwargs)
        limit = {} if horizon is None else {"max_episode_steps": horizon}
        maker: Factory = ogbench.make if ogbench.is_named(name) else gymnasium.make
        # We check what environments return ourselves, with messages that name the fix.
        source, horizon = partial(maker, source, disable_env_checker=True, **limit), None
    try:
        env = libraries.call_factory(partial(source, **env_kwargs))
    except (gymnasium.error.Error, ImportError) as error:
        spec = gymnasium.registry.get(name) if isinstance(name, str) else None
        if isinstance(error, ImportError) and not (spec and _is_gymnasiums_own(spec)):
            raise
        fix = ""
        if spec and (version := find_highest_version(spec.namespace, spec.name)) != spec.version:
            fix = f"; use {get_env_id(spec.namespace, spec.name, version)}"
        raise UserError(f"Gymnasium cannot make {name!r}: {error}{fix}") from error
    except options.ModeNotOffered as error:
        raise error.__cause__ or error from None  # Gymnasium adds to the message
    except TypeError as error:
        for key in env_kwargs:
            if f"unexpected keyword argument {key!r}" in str(error):
                raise UserError(f"{name} has no option {key!r}; correct env_kwargs") from error
        if traceback.extract_tb(error.__traceback__)[-1].filename == libraries.__file__:  # the call
            raise UserError(f"cannot call {name}: {error}; correct env_kwargs") from error
        raise
    return adapted(env, horizon)


def _task_class(env_id: str) -> Any:
    return load_env_creator(str(gymnasium.spec(env_id).entry_point))


def _default_horizon(env_id: str, env_kwargs: Mapping[str, Any]) -> int | None:
    """The horizon of a built-in task with these options. A larger maze has a longer one."""
    task, shipped = _task_class(env_id), gymnasium.spec(env_id).max_episode_steps
    return task.horizon_for(env_kwargs, shipped) if hasattr(task, "horizon_for") else shipped


def build_for_pictures(
    name: str | Factory, horizon: int | None, env_kwargs: Mapping[str, Any]
) -> Any:
    """Like `build`, but in the render mode `rgb_array` if the environment supports it."""
    allow_for_no_display()
    if "render_mode" not in env_kwargs:
        # Environments refuse a mode in many ways. Any other fault shows again without the mode.
        with suppress(Exception), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*render_mode")
            env = build(name, horizon, {**env_kwargs, "render_mode": MODE})
            if offers_arrays(env):
                return env
            env.close()
    return build(name, horizon, env_kwargs)


def adapted(env: Any, horizon: int | None) -> Any:
    """`env` as a Gymnasium environment or, if it has several agents, a PettingZoo parallel one."""
    if horizon is not None and isinstance(env, BaseEnv):  # a wrapper would cut off its metrics
        env.scenario.horizon, horizon = horizon, None
    # PettingZoo takes a while to import, and so do the modules that use it.
    if libraries.is_vmas(env):
        from hrl.envs.adapters.vmas import VmasTeam

        return VmasTeam(env, horizon)
    if is_vector(env):
        from hrl.envs.adapters.vector import FirstCopy

        return FirstCopy(env, horizon)
    if libraries.follows_epymarl(env):
        from hrl.envs.adapters.epymarl import TupleTeam

        env = TupleTeam(env)
    if not is_team(env):
        return as_gymnasium(env, horizon)
    from hrl.envs.teams.parallel import as_parallel

    return as_parallel(env, horizon)


def _is_gymnasiums_own(spec: EnvSpec) -> bool:
    return str(getattr(spec.entry_point, "__module__", spec.entry_point)).startswith("gymnasium.")


def evaluation_options(
    name: object, env_kwargs: Mapping[str, Any] | None = None
) -> Sequence[Mapping[str, Any]]:
    """The extra options of each evaluation environment of `name`."""
    if not isinstance(name, str):
        return ({},)
    if ogbench.is_named(name):
        return ogbench.evaluations(name)
    if reaches_outside(name) and not traffic.factory(name):
        source, local_name = _resolve(name), name.rpartition(":")[2]
        own = _REGISTRY.get(local_name)
        if own and own.source is source:
            return own.evaluation
    if name in _BUILT_IN:
        task = _task_class(_IDS[name])
        return task.evaluations(env_kwargs or {}) if hasattr(task, "evaluations") else ({},)
    entry = _REGISTRY.get(name) or traffic.NAMES.get(name)
    return entry.evaluation if entry else ({},)


def registration(name: object) -> Callable[[], None]:
    """A function that repeats this process's registration of `name` in a worker process."""
    names = [name] if isinstance(name, str) else []
    ours = {key: _REGISTRY[key] for key in names if key in _REGISTRY}
    ids = {key: gymnasium.registry[key] for key in names if key in gymnasium.registry}
    return partial(_adopt, ours, ids)


def _adopt(ours: Mapping[str, _Entry], ids: Mapping[str, EnvSpec]) -> None:
    _REGISTRY.update(ours)
    gymnasium.registry.update(ids)


def _resolve(name: str) -> str | Factory:
    if name in _BUILT_IN:
        return _IDS[name]
    if name in _REGISTRY:
        return _REGISTRY[name].source
    module_name, colon, local_name = name.rpartition(":")
    if module_name == "pettingzoo":
        package, _, last = local_name.rpartition(".")
        # A package may re-export a module of another package.
        inner = package and vars(imported(package)).get(last)
        return _team_factory(inner if isinstance(inner, ModuleType) else imported(local_name))
    if factory := libraries.factory_named(module_name, local_name):
        return factory
    if ogbench.is_named(name):
        ogbench.require()
    if colon and module_name != "flow":
        module = imported(module_name)
        if callable(getattr(module, local_name, None)):
            return getattr(module, local_name)
        if isinstance(getattr(module, local_name, None), ModuleType):
            return _team_factory(getattr(module, local_name))
        if any(local_name in known for known in (_BUILT_IN, _REGISTRY, gymnasium.registry)):
            return _resolve(local_name)
        near = did_you_mean(local_name, [*dir(module), *gymnasium.registry])
        raise UserError(f"{module_name} has no callable and registers no id {local_name!r}{near}")
    if name not in gymnasium.registry:
        if advice := libraries.name_that_works(name):
            ours = did_you_mean(name, traffic.NAMES) * advice.startswith("install")
            raise UserError(f"Unknown environment: {name!r}{ours}; {'or ' * bool(ours)}{advice}")
        near = did_you_mean(name, [*_BUILT_IN, *_REGISTRY, *traffic.NAMES, *gymnasium.registry])
        raise UserError(
            f"Unknown environment: {name!r}{near}; "
            "use a name that `hrl envs` lists, a Gymnasium id, or my_module:make_env"
        )
    return name


def _team_factory(module: ModuleType) -> Factory:
    if not hasattr(module, "parallel_env") and not hasattr(module, "env"):
        raise UserError(
            f"{module.__name__} has no parallel_env; name a module such as "
            "pettingzoo:mpe2.simple_spread_v4, or a callable as my_module:make_env"
        )
    return getattr(module, "parallel_env", None) or module.env


def imported(name: str) -> ModuleType:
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
        package, _, last = name.rpartition(".")
        folders = getattr(sys.modules.get(package), "__path__", [])
        near = did_you_mean(last, [module.name for module in pkgutil.iter_modules(folders)])
        fix = "run from the folder that holds it, or install it"
        fix = f"name one of {package}" if folders else fix
        raise UserError(f"there is no module {name!r}{near}; {fix}") from error


# name -> module, horizon, description
_BUILT_IN = {
    "AntMaze": ("mazes.walkers", 500, "an ant in a U-shaped maze, 24 x 24, or in your own"),
    "AntMazeSmall": ("mazes.walkers", 500, "an ant in the U at 12 x 12"),
    "AntMazePi": ("mazes.walkers", 1000, "an ant in the pi-shaped maze, 40 x 40"),
    "AntMazeComplex": ("mazes.walkers", 2000, "an ant in a maze with dead ends, 56 x 56"),
    "AntMazeBottleneck": ("mazes.walkers", 600, "an ant in the U with a narrow gap"),
    "AntMazeDoubleBottleneck": ("mazes.walkers", 1200, "an ant in an S with two narrow gaps"),
    "AntPush": ("mazes.walkers", 500, "an ant that must push a block aside"),
    "AntFall": ("mazes.walkers", 500, "an ant that must bridge a chasm with a block"),
    "AntFourRooms": ("mazes.walkers", 500, "an ant in four rooms"),
    "ImageAntMaze": ("mazes.walkers", 500, "AntMaze with a picture from above"),
    "PointMaze": ("mazes.maze_env", 200, "a point in the maze of AntMaze, or in your own"),
    "PointMazeSmall": ("mazes.maze_env", 200, "a point in the U at 12 x 12"),
    "PointMazePi": ("mazes.maze_env", 500, "a point in the maze of AntMazePi"),
    "PointMazeComplex": ("mazes.maze_env", 700, "a point in the maze of AntMazeComplex"),
    "HumanoidMaze": ("mazes.walkers", 1000, "a humanoid at a crossing"),
    "HumanoidMazeXY": ("mazes.walkers", 1000, "a humanoid in the small U, with subgoals in x, y"),
    "AntGather": ("tasks.gather", 500, "an ant that collects apples and avoids bombs"),
    "SwimmerGather": ("tasks.gather", 800, "the same for a swimmer of three links"),
    "SnakeGather": ("tasks.gather", 800, "the same for a swimmer of five links"),
    "UR5": ("tasks.arms", 600, "a robot arm that turns to given angles, as in HAC"),
    "Pendulum": ("tasks.arms", 1000, "a pendulum that swings up, as in HAC"),
    "Point2DEnv": ("tasks.point2d", 200, "a point in an empty square"),
    "Point2DImageEnv": ("tasks.point2d", 200, "Point2DEnv with a picture"),
    "Match": ("tasks.small", None, "repeat the observation: a test that takes seconds"),
    "FlipMatch": ("tasks.small", None, "two Match tasks that want opposite actions"),
    "TugMatch": ("tasks.small", None, "Match with a vector reward whose entries pull apart"),
    "Recall": ("tasks.small", None, "remember a cue: a test of memory"),
    "Bandit3": ("tasks.small", None, "one choice of three"),
    "Navigation2D": ("tasks.families", 20, "for MAML: a point that must find a hidden goal"),
    "HalfCheetahDir": ("tasks.families", 100, "for MAML: a cheetah that must run forwards or back"),
    "MT1": ("tasks.meta_world", 500, "one of Meta-World's robot-arm tasks, with 50 goals"),
    "ML1": ("tasks.meta_world", 500, "the same with hidden goals, each a task of its own"),
    "ML1Meta": ("tasks.meta_world", 500, "the same for MAML: no id, and 50 held-out goals"),
    "MT10": ("tasks.meta_world", 500, "ten of Meta-World's tasks"),
    "MT50": ("tasks.meta_world", 500, "all fifty of Meta-World's tasks"),
}
_IDS = {name: f"hrl/{name}-v0" for name in _BUILT_IN}


def _register_built_in() -> None:
    for name, (module, horizon, _) in _BUILT_IN.items():
        gymnasium.register(_IDS[name], f"hrl.envs.{module}:{name}", max_episode_steps=horizon)
    for env_id, name in traffic.IDS.items():
        gymnasium.register(env_id, f"{traffic.__name__}:entry_point", kwargs={"name": name})


_register_built_in()
