"""An experiment: a learned level above the planner, on the mazes in which the ant moves a block.

python benchmarks/waypoints.py AntPush AntFall --seeds 411
python benchmarks/waypoints.py          # only print the table of the saved results

As in SSE (arXiv:2506.21039), the top level names a place and the planner leads the agent there.
Here the planner and its worker are trained first, and then stay as they are.
"""

import argparse
import time
from pathlib import Path
from statistics import fmean
from typing import Any

import gymnasium
import numpy as np
from common import markdown, rows_of, save, saved, trained

from hrl import RLAlgorithm, load_policy
from hrl.envs import make
from hrl.sac import FeedForwardPolicy

WAYPOINTS = 2  # in an episode; after them the planner heads for the task's goal
PATIENCE, ARRIVED = 130, 1.5  # the most steps for a waypoint, and the distance that reaches it
EPISODES, RANDOM_EPISODES, SCORED = 1000, 400, 50


class Waypoints(gymnasium.Env):
    """A maze as the top level meets it. Its memory is its last waypoint, and their number so far.

    An action is a place in the plane. The reward is 1 if the episode ends in success.
    """

    def __init__(self, task: str, run: Path) -> None:
        self.maze, self.planner = make(task), load_policy(run)
        box = self.maze.observation_space["desired_goal"]
        self.action_space = gymnasium.spaces.Box(box.low[:2], box.high[:2])
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (5,))
        self.steps = 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        self.seen, self.memory = self.maze.reset(seed=seed)[0], np.zeros(3)
        return self._observation(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        place = np.array([*action, *self.seen["achieved_goal"][2:]])
        self.planner.reset()
        for _ in range(PATIENCE):
            self._walk(place)
            if np.linalg.norm(self.seen["achieved_goal"] - place) < ARRIVED:
                break
        self.memory = np.array([*action, self.memory[2] + 1])
        if self.memory[2] < WAYPOINTS:
            return self._observation(), 0.0, False, False, {}
        self.planner.reset()
        while (info := self._walk(self.seen["desired_goal"])) is None:
            pass
        return self._observation(), float(info["is_success"]), True, False, info

    def _walk(self, place: np.ndarray) -> dict | None:
        """Take one step towards `place`. Returns the last info if the episode is over."""
        action = self.planner.act(self.seen | {"desired_goal": place})
        self.seen, _, terminated, truncated, info = self.maze.step(action)
        self.steps += 1
        return info if terminated or truncated else None

    def _observation(self) -> np.ndarray:
        return np.array([*self.seen["achieved_goal"][:2], *self.memory], np.float32)


def measure(task: str, seed: int, keep: Path | None) -> dict[str, Any]:
    """Train the planner, then the level above it, and score the last policy of each."""
    words = ["run/run_hrl.py", task, "--alg", "SAC", "--preset", "plan", "--seed", str(seed)]
    with trained(words, keep=keep and keep / f"{task}-{seed}") as (run, result):
        alone, started = rows_of(run / "eval_0.csv")[-1], time.process_time()
        env = Waypoints(task, run)
        learner = {"layers": [64, 64], "gamma": 1.0, "tau": 0.05, "normalize_observations": True}
        learner |= {"actor_lr": 1e-3, "critic_lr": 2e-3, "initial_temperature": 0.02}
        top = RLAlgorithm(FeedForwardPolicy, env, nb_train_steps=10, policy_kwargs=learner)
        warm_up, after = (WAYPOINTS * n for n in (RANDOM_EPISODES, EPISODES - RANDOM_EPISODES))
        folder = run.parent / f"top-{time.time_ns()}"
        top.learn(after, folder, seed, log_interval=200, initial_exploration_steps=warm_up)
        steps, policy, successes, ends = env.steps, load_policy(folder), [], []
        for episode in range(SCORED):
            seen, over = env.reset(seed=episode)[0], False
            while not over:
                seen, reward, over, _, _ = env.step(policy.act(seen))
            successes.append(reward)
            ends.append([round(x, 1) for x in seen[:4].tolist()])
    return result | {
        "task": task,
        "seed": seed,
        "planner_alone": alone["success_rate"],
        "success": fmean(successes),
        "steps": int(alone["total_step"]) + steps,
        "cpu_minutes": round(result["cpu_minutes"] + (time.process_time() - started) / 60, 1),
        "ends_and_last_waypoints": ends,
    }


def table() -> str:
    """One Markdown row per saved run."""
    rows = [
        [
            *(run["task"], run["seed"], f"{run['planner_alone']:.0%}", f"{run['success']:.0%}"),
            f"{run['steps'] // 1000}k, {run['cpu_minutes']} min",
        ]
        for run in saved("waypoints")
    ]
    return markdown(["Task", "Seed", "`plan` alone", "With waypoints", "Both, CPU"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tasks", nargs="*", metavar="TASK")
    parser.add_argument("--seeds", type=int, nargs="*", default=[])
    parser.add_argument("--keep", type=Path, help="a folder in which the runs stay")
    args = parser.parse_args()
    for task in args.tasks:
        for seed in args.seeds:
            save(f"waypoints/{task}-{seed}", measure(task, seed, args.keep))
    print(table())
