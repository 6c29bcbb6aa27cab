"""OGBench's environments (Park et al., arXiv:2410.20092), through its library."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from typing import Any, NamedTuple, cast

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.random.mtrand import get_bit_generator, set_bit_generator

from hrl.envs import options
from hrl.envs.goal_env import Observation, box
from hrl.errors import UserError

TASKS = 5  # of evaluation, in every environment
_MAZES = ("pointmaze-", "antmaze-", "humanoidmaze-")  # those whose state begins with x and y
_ONE_TASK = "-singletask-"


def is_named(name: object) -> bool:
    """Whether `name` is `ogbench:` and a Gymnasium id."""
    return isinstance(name, str) and name.startswith("ogbench:") and "-" in name


def require() -> None:
    """Raise unless the library is installed."""
    if find_spec("ogbench") is None:
        raise UserError(
            'this name needs OGBench; run pip install ".[ogbench]" in the folder of hrl'
        )


def evaluations(name: str) -> list[dict[str, Any]]:
    """The extra options of each evaluation environment."""
    return [{}] if _ONE_TASK in name else [{"task_id": task} for task in range(1, TASKS + 1)]


def make(
    env_id: str, *, task_id: int | None = None, xy_goals: bool = True, **kwargs: Any
) -> gymnasium.Env:
    """Like `gymnasium.make`, for an id that OGBench has registered.

    Args:
        task_id: the task of every episode; with None the library draws one at each reset.
        xy_goals: whether a maze's goals are positions, and not whole observations.
    """
    is_fixed = _ONE_TASK in env_id
    if task_id is not None:
        if is_fixed:
            raise UserError(f"the name {env_id} already fixes the task; leave out task_id")
        task_id = options.count("task_id", task_id, 1, TASKS)
    in_xy = options.switch("xy_goals", xy_goals) and env_id.startswith(_MAZES) and not is_fixed
    env = SeededTasks(gymnasium.make(env_id, **kwargs), task_id)
    return PositionGoals(env) if in_xy else env


def simulator_states(infos: Sequence[Mapping[str, Any]]) -> dict[str, np.ndarray]:
    """`qpos` and `qvel` before and after T steps, if their `infos` hold them as OGBench's do."""
    return {
        name: np.array([infos[0][f"prev_{name}"], *(info[name] for info in infos)])
        for name in ("qpos", "qvel")
        if {name, f"prev_{name}"} <= infos[0].keys()
    }


def has_one_task(env: Any) -> bool:
    """Whether it is a single-task variant, whose data sets are for learning from rewards."""
    return getattr(getattr(env, "unwrapped", env), "_reward_task_id", None) is not None


def one_task_rewards(env: Any) -> Callable[[dict[str, np.ndarray]], None] | None:
    """For a single-task environment, a function that adds `rewards` and `masks` to a data set."""
    if not has_one_task(env):
        return None
    from ogbench.relabel_utils import relabel_dataset

    return partial(relabel_dataset, env.unwrapped.spec.id, env)


class SeededTasks(gymnasium.Wrapper):
    """Makes an episode depend on its seed alone.

    OGBench draws tasks, starts, goals and teleports from NumPy's global generator, and samples
    actions while it resets.
    """

    def __init__(self, env: gymnasium.Env, task_id: int | None) -> None:
        super().__init__(env)
        self._task = {} if task_id is None else {"task_id": task_id}
        self._bits = np.random.MT19937()

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        if seed is not None:
            self._bits = np.random.MT19937(seed)
            self.unwrapped.action_space.seed(seed)
        with self._as_global_generator():
            return self.env.reset(seed=seed, options=self._task | (options or {}))

    def step(self, action: Any) -> Any:
        with self._as_global_generator():
            return self.env.step(action)

    @contextmanager
    def _as_global_generator(self) -> Iterator[None]:
        outer = get_bit_generator()
        set_bit_generator(self._bits)
        try:
            yield
        finally:
            set_bit_generator(outer)


class Walls(NamedTuple):
    """What a top view draws."""

    wall_corners: np.ndarray  # [W, 2, 2]


class PositionGoals(gymnasium.Wrapper):
    """A maze as a goal environment whose goals are x and y, by which OGBench judges success."""

    position_entries = (0, 1)  # x and y in the flat observation; `achieved_goal` repeats them

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self._inner = cast(Any, env.unwrapped)
        self.success_radius = self._inner._goal_tol
        walls, half = self._inner.maze_map == 1, self._inner._maze_unit / 2
        solid, free = (
            np.array([self._inner.ij_to_xy(cell) for cell in np.argwhere(cells)])
            for cells in (walls, ~walls)
        )
        self.maze = Walls(solid[:, None] + np.array([[-half], [half]]))
        plane = box(free.min(0) - half, free.max(0) + half)
        self.observation_space = spaces.Dict(
            {"observation": env.observation_space, "achieved_goal": plane, "desired_goal": plane}
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        state, info = self.env.reset(seed=seed, options=options)
        return self._with_goals(state), info

    def step(self, action: Any) -> Any:
        state, *rest = self.env.step(action)
        return self._with_goals(state), *rest

    def compute_reward(self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: Any) -> Any:
        """1 at the goal, and 0 elsewhere."""
        return self._arrived(achieved_goal, desired_goal).astype(float)

    def compute_terminated(
        self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: Any
    ) -> Any:
        return self._arrived(achieved_goal, desired_goal) & bool(self._inner._terminate_at_goal)

    def _arrived(self, achieved: np.ndarray, desired: np.ndarray) -> Any:
        return np.linalg.norm(achieved - desired, axis=-1) <= self.success_radius

    def _with_goals(self, state: np.ndarray) -> Observation:
        achieved, desired = self._inner.get_xy(), np.array(self._inner.cur_goal_xy, float)
        return {"observation": state, "achieved_goal": achieved, "desired_goal": desired}
