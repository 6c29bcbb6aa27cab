"""Help with particular libraries: how to name their environments, and fixes for their bugs."""

import re
import sys
import warnings
from collections.abc import Callable
from contextlib import redirect_stderr, suppress
from copy import deepcopy
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from io import StringIO
from types import SimpleNamespace
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import find_highest_version

from hrl.envs.adapters.wrappers import attribute, probing
from hrl.errors import UserError, did_you_mean

# Packages that register Gymnasium ids when they are imported, and how those ids begin.
_REGISTERING = {
    "gymnasium_robotics": "(Point|Ant)Maze_|Fetch|Hand[A-Z]|Adroit|FrankaKitchen",
    "ogbench": "(visual-)?((point|ant|humanoid)maze|antsoccer|cube|scene|puzzle|powderworld)-",
    "highway_env": "(highway|merge|roundabout|parking|intersection|racetrack)(-[a-zA-Z]+)?-v",
    "panda_gym": "Panda",
    "minigrid": "MiniGrid-|BabyAI-",
    "ale_py": "ALE/",
    "lbforaging": "Foraging-",
    "rware": "rware-",
}


def name_that_works(name: str) -> str | None:
    """Advice for a name that lacks its prefix, if it is known to come from some library."""
    for package, pattern in _REGISTERING.items():
        if re.match(pattern, name):
            if find_spec(package) is None:
                return f"install {package}, and use {package}:{name}"
            quiet = warnings.catch_warnings(action="ignore")
            with quiet, redirect_stderr(StringIO()), suppress(Exception):
                import_module(package)
            if name in gymnasium.registry:
                return f"use {package}:{name}"
            if (version := find_highest_version(None, name)) is not None:
                return f"use {package}:{name}-v{version}"
    if re.fullmatch(r"\w+(\.\w+)*\.\w+_v\d+", name):
        return f"use pettingzoo:{name}"
    return None


def factory_named(prefix: str, name: str) -> Callable[..., Any] | None:
    """The factory of `vmas:SCENARIO` or `mamujoco:ROBOT-PARTS`. Other names have none."""
    if prefix == "vmas" and name != "make_env":
        _require("vmas")
        from hrl.envs.adapters.vmas import VmasTeam

        return VmasTeam.factory(name)
    if prefix == "mamujoco":
        _require("gymnasium_robotics")
        return partial(_mamujoco, *name.partition("-")[::2])
    return None


def _require(package: str) -> None:
    if find_spec(package) is None:
        raise UserError(f"this task needs {package}; run pip install {package.replace('_', '-')}")
    with redirect_stderr(StringIO()):  # both print notices
        import_module(package)


def _mamujoco(robot: str, parts: str, **options: Any) -> Any:
    module = import_module("gymnasium_robotics.envs.multiagent_mujoco.mujoco_multi")
    own = "ManySegmentSwimmer", "ManySegmentAnt", "CoupledHalfCheetah"
    robots = [*module._MUJOCO_GYM_ENVIROMENTS, *own]
    if robot not in robots or not parts:
        near = did_you_mean(robot, robots) * (robot not in robots)
        raise UserError(
            f"MaMuJoCo needs a robot{near} and its parts; write mamujoco:HalfCheetah-2x3"
        )
    try:
        return module.parallel_env(robot, parts, **options)
    except Exception as error:
        if "UNKNOWN partitioning" not in str(error):  # it raises a bare Exception
            raise
        raise UserError(f"MaMuJoCo cannot divide {robot} as {parts}; see its manual") from None


def is_vmas(env: Any) -> bool:
    """Whether `env` is VMAS's simulator, or one of VMAS's wrappers around that."""
    vmas = sys.modules.get("vmas.simulator.environment")
    return vmas is not None and isinstance(getattr(env, "unwrapped", env), vmas.Environment)


def tuple_length(env: Any) -> int:
    """The length of both its observations and its actions, if they are such tuples; else 0."""
    both = [getattr(env, f"{name}_space", None) for name in ("observation", "action")]
    sizes = {len(space) if isinstance(space, spaces.Tuple) else 0 for space in both}
    return sizes.pop() if len(sizes) == 1 else 0


def follows_epymarl(env: Any) -> bool:
    """Whether a Gymnasium environment is a team's, whose spaces are tuples by agent."""
    if not (agents := tuple_length(env)) or not isinstance(env, gymnasium.Env):
        return False
    if (declared := attribute(env, "n_agents")) is not None:
        return bool(declared == agents)
    if attribute(env, "reward_dim"):
        return False
    with probing(), suppress(Exception):  # then it is one agent's, and fails in a checked call
        env.reset(seed=0)
        rewards: Any = env.step(deepcopy(env.action_space).sample())[1]
        return np.shape(rewards) == (agents,)
    return False


def call_factory(factory: Callable[[], Any]) -> Any:
    """Call `factory`, with Gymnasium-Robotics repaired if it uses that library."""
    _repair_gymnasium_robotics()
    try:
        return factory()
    except AssertionError:
        if not _repair_gymnasium_robotics():  # which the factory itself may have imported
            raise
    return factory()


def _repair_gymnasium_robotics() -> bool:
    """Turn MuJoCo's joint types into the integers that it expects. False if nothing changed."""
    module: Any = sys.modules.get("gymnasium_robotics.utils.mujoco_utils")
    if module is None or isinstance(module.mujoco, SimpleNamespace):
        return False
    joints = {name: int(kind) for name, kind in module.mujoco.mjtJoint.__members__.items()}
    module.mujoco = SimpleNamespace(**vars(module.mujoco) | {"mjtJoint": SimpleNamespace(**joints)})
    return True
