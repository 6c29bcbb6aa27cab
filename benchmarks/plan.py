"""Run the preset plan as a user types it, and tabulate every seed.

python benchmarks/plan.py pi complex --seeds 401 402
python benchmarks/plan.py          # only print the tables of the saved results
"""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from common import markdown, save, saved
from mazes import BAR, measure
from random_mazes import random_maze

SPARSE, NO_HINTS = {"sparse": True}, {"sparse": True, "hints": False}
NEW_MAZE = SPARSE | {"maze": ["S..#G", ".#.#.", ".#..."]}
ROBOTICS = "gymnasium_robotics:"


class Case(NamedTuple):
    env: str
    options: dict[str, Any]


CASES = {
    "u": Case("AntMaze", SPARSE),
    "u-no-hints": Case("AntMaze", NO_HINTS),
    "pi": Case("AntMazePi", SPARSE),
    "complex": Case("AntMazeComplex", SPARSE),
    "complex-no-hints": Case("AntMazeComplex", NO_HINTS),
    "bottleneck": Case("AntMazeBottleneck", SPARSE),
    "double-bottleneck": Case("AntMazeDoubleBottleneck", SPARSE),
    "new-maze": Case("AntMaze", NEW_MAZE),
    "new-maze-trained-worker": Case("AntMaze", NEW_MAZE),
    "robotics-point-u": Case(ROBOTICS + "PointMaze_UMaze-v3", {}),
    "robotics-point-medium": Case(ROBOTICS + "PointMaze_Medium-v3", {}),
    "robotics-point-large": Case(ROBOTICS + "PointMaze_Large-v3", {}),
    "robotics-ant-u": Case(ROBOTICS + "AntMaze_UMaze-v5", {}),
    "robotics-ant-medium": Case(ROBOTICS + "AntMaze_Medium-v5", {}),
    **{
        f"ogbench-point-{size}": Case(f"ogbench:pointmaze-{size}-v0", {})
        for size in ("medium", "large", "giant")
    },
    "random": Case("PointMaze", SPARSE),  # the seed also draws the maze
}


def run(name: str, seed: int, keep: Path) -> dict[str, Any]:
    """Train one seed of a case, in a folder under `keep`."""
    env, options = CASES[name]
    options = options | ({"maze": random_maze(seed)} if name == "random" else {})
    words = ["run/run_hrl.py", env, "--alg", "SAC"]
    words += ["--env_kwargs", json.dumps(options)] * bool(options)
    if name.startswith("new-maze"):  # to time the first success, which comes early
        words += ["--eval_interval", "8000", "--log_interval", "8000", "--total_steps", "72000"]
    if name.endswith("trained-worker"):
        if not (keep / f"u-{seed}").exists():
            run("u", seed, keep)
        words += ["--pretrain_path", f"../u-{seed}/run"]
    return {"case": name} | measure(words, seed, keep=keep / f"{name}-{seed}")


def mean_success(evaluation: dict[str, Any]) -> float:
    return sum(evaluation["success"]) / len(evaluation["success"])


def table() -> str:
    """One Markdown row per case, with every saved seed."""
    rows, results = [], saved("plan")
    for case in CASES:
        runs = [result for result in results if result["case"] == case]
        firsts = (next((e for e in r["evaluations"] if mean_success(e) >= BAR), None) for r in runs)
        columns = (
            (str(run["seed"]) for run in runs),
            (f"{mean_success(run['evaluations'][-1]):.0%}" for run in runs),
            (steps(first) if first else "never" for first in firsts),
            (steps(run["evaluations"][-1]) for run in runs),
            (str(run["cpu_minutes"]) for run in runs),
        )
        rows.append([case, *map(", ".join, columns)])
    return markdown(["Case", "Seeds", "Last policy", "First 90%", "Steps", "CPU minutes"], rows)


def steps(evaluation: dict[str, Any]) -> str:
    return f"{evaluation['steps_with_warm_up'] // 1000}k"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--seeds", type=int, nargs="*", default=[])
    parser.add_argument("--keep", type=Path, help="a folder in which the runs stay")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for case in args.cases:
            for seed in args.seeds:
                save(f"plan/{case}-{seed}", run(case, seed, args.keep or Path(scratch)))
    print(table())
