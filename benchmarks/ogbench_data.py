"""Make OGBench's navigate and stitch data sets by their recipe, with `hrl collect`.

python benchmarks/ogbench_data.py pointmaze-medium-navigate antmaze-large-stitch --folder data

An agent heads for the centre of the next cell on the shortest way to its goal, under Gaussian
noise. The point takes that direction as its action. The ant follows it with the worker of a `plan`
run, which this script trains first, where OGBench's ant is an expert of its own.
"""

import argparse
import os
import subprocess
import sys
from functools import cache
from pathlib import Path

import gymnasium
import numpy as np
import ogbench  # noqa: F401  it registers the mazes
import torch
from common import ROOT

from hrl.envs.adapters.ogbench import SeededTasks
from hrl.inference import load_controller

NOISE = {"pointmaze": 0.5, "antmaze": 0.2}
STITCH_MOVES = 4
WORKER = "ant-worker"  # the run of the ant's worker, in the data's folder
# In an empty room, the worker learns its gait undisturbed by walls.
WORKER_FLAGS = ["--alg", "SAC", "--no_evaluate", "--env_kwargs", '{"maze_type": "arena"}']


def size_of(name: str) -> tuple[int, int]:
    """The episodes of a data set, and the steps of each."""
    if name.endswith("stitch"):
        return 5000, 200
    return (500, 2000) if "giant" in name else (1000, 1000)


class Errands(gymnasium.Wrapper):
    """A maze with the recipe's starts and goals. `info["direction"]` is the way to go."""

    def __init__(self, name: str) -> None:
        maze, self._kind = name.rsplit("-", 1)
        options = {"terminate_at_goal": False, "max_episode_steps": size_of(name)[1]}
        env = gymnasium.make(f"{maze}-v0", disable_env_checker=True, **options)
        super().__init__(SeededTasks(env, None))
        self._maze = env.unwrapped
        is_free = self._maze.maze_map == 0
        self._cells = list(map(tuple, np.argwhere(is_free).tolist()))

        def is_corridor(i, j):
            ways = is_free[[i - 1, i + 1, i, i], [j, j, j - 1, j + 1]].tolist()
            return ways in ([True, True, False, False], [False, False, True, True])

        self._corners = [cell for cell in self._cells if not is_corridor(*cell)]
        self._oracle = cache(
            lambda *cells: self._maze.get_oracle_subgoal(*map(self._maze.ij_to_xy, cells))
        )

    def _any(self, cells):
        return cells[self._random.integers(len(cells))]

    def reset(self, *, seed=None, options=None):
        self._random = np.random.default_rng(seed)
        start, goals = self._any(self._cells), self._corners
        if self._kind == "stitch":
            moves = self._oracle(start, start)[1]
            goals = [cell for cell in self._cells if moves[cell] == STITCH_MOVES] or [start]
        self._goal = self._any(goals)
        task = {"init_ij": start, "goal_ij": self._goal}
        observation, _ = self.env.reset(seed=seed, options={"task_info": task})
        return observation, self._way()

    def step(self, action):
        *result, info = self.env.step(action)
        if info["success"] and self._kind == "navigate":
            self._goal = self._any(self._corners)
            jitter = self._random.uniform(-1, 1, 2)
            self._maze.set_goal(goal_xy=self._maze.ij_to_xy(self._goal) + jitter)
        return *result, info | self._way()

    def _way(self):
        position = self._maze.get_xy()
        offset = self._oracle(self._maze.xy_to_ij(position), self._goal)[0] - position
        return {"direction": offset / (np.linalg.norm(offset) + 1e-6)}


def pointmaze(observation, info):
    """The point's controller."""
    return info["direction"]


@cache
def _worker():
    return load_controller(WORKER)[1]


@torch.no_grad()
def antmaze(observation, info):
    """The ant's controller: the worker, with a far subgoal in that direction."""
    controller, position = _worker(), observation[:2]
    subgoal = position + 2 * float(controller.method.worker.near) * info["direction"]
    seen = torch.tensor(np.concatenate([observation, position, subgoal])[None], dtype=torch.float32)
    action = controller.levels[-1].decide(seen, seen[:, -2:], {}, None)
    return (controller.method.worker.effort.scale * action)[0].numpy()


def make(name: str, folder: Path) -> Path:
    """The file of that data set in `folder`. It is made if it is not there."""
    robot, path = name.partition("-")[0], folder / f"{name}.npz"
    folder.mkdir(parents=True, exist_ok=True)

    def hrl(*words):
        paths = os.pathsep.join([str(ROOT), str(ROOT / "benchmarks")])
        command = [sys.executable, "-m", "hrl", *map(str, words)]
        subprocess.run(command, cwd=folder, env=os.environ | {"PYTHONPATH": paths}, check=True)

    if path.exists():
        return path
    if robot == "antmaze":
        where = ["--log_dir", WORKER, "--resume"]
        hrl("train", "ogbench:antmaze-large-v0", "--policy", "hrl", *WORKER_FLAGS, *where)
    hrl(
        *("collect", "ogbench_data:Errands", "--env_kwargs", f'{{"name": "{name}"}}'),
        *("--controller", f"ogbench_data:{robot}", "--noise", NOISE[robot]),
        *("--episodes", size_of(name)[0], "--out", path.name),
    )
    return path


NAMES = [
    f"{robot}-{maze}-{kind}"
    for robot in NOISE
    for maze in ("medium", "large", "giant")
    for kind in ("navigate", "stitch")
]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="+", choices=NAMES, metavar="name", help=", ".join(NAMES))
    parser.add_argument("--folder", type=Path, default=ROOT / "data" / "ogbench")
    args = parser.parse_args()
    for name in args.names:
        make(name, args.folder)
