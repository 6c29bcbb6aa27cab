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
from mazes import measure
from random_mazes import random_maze

SPARSE, NO_HINTS = {"sparse": True}, {"sparse": True, "hints": False}
NEW_MAZE = SPARSE | {"maze": ["S..#G", ".#.#.", ".#..."]}
ROBOTICS = "gymnasium_robotics:"


class Case(NamedTuple):
    """A task, and the success rate that is the aim on it, within some steps if any are given."""

    env: str
    options: dict[str, Any]
    aim: float
    within: int | None = None


CASES = {
    "u": Case("AntMaze", SPARSE, 0.95, 100_000),
    "u-no-hints": Case("AntMaze", NO_HINTS, 0.9, 160_000),
    "pi": Case("AntMazePi", SPARSE, 0.9, 300_000),
    "complex": Case("AntMazeComplex", SPARSE, 0.9, 600_000),
    "complex-no-hints": Case("AntMazeComplex", NO_HINTS, 0.8, 700_000),
    "bottleneck": Case("AntMazeBottleneck", SPARSE, 0.8, 600_000),
    "double-bottleneck": Case("AntMazeDoubleBottleneck", SPARSE, 0.8),
    "new-maze": Case("AntMaze", NEW_MAZE, 0.9),
    "new-maze-trained-worker": Case("AntMaze", NEW_MAZE, 0.9),
    "robotics-point-u": Case(ROBOTICS + "PointMaze_UMaze-v3", {}, 0.9),
    "robotics-point-medium": Case(ROBOTICS + "PointMaze_Medium-v3", {}, 0.9),
    "robotics-point-large": Case(ROBOTICS + "PointMaze_Large-v3", {}, 0.9),
    "robotics-ant-u": Case(ROBOTICS + "AntMaze_UMaze-v5", {}, 0.8),
    "robotics-ant-medium": Case(ROBOTICS + "AntMaze_Medium-v5", {}, 0.8),
    **{
        f"ogbench-point-{size}": Case(f"ogbench:pointmaze-{size}-v0", {}, 0.9)
        for size in ("medium", "large", "giant")
    },
    "random": Case("PointMaze", SPARSE, 0.95),  # the seed also draws the maze
}


def run(name: str, seed: int, keep: Path) -> dict[str, Any]:
    """Train one seed of a case, in a folder under `keep`."""
    env, options, *_ = CASES[name]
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
    """One Markdown row per saved run. "First" is the first evaluation that meets the aim."""
    rows = []
    for result in sorted(saved("plan"), key=lambda result: list(CASES).index(result["case"])):
        (*_, aim, within), evaluations = CASES[result["case"]], result["evaluations"]
        by_then = [e for e in evaluations if e["steps_with_warm_up"] <= (within or 0)]
        first = next((e for e in evaluations if mean_success(e) >= aim), None)
        last = evaluations[-1]
        rows.append(
            [
                result["case"],
                result["seed"],
                f"{aim:.0%}" + (f" by {within // 1000}k" if within else ""),
                f"{mean_success(by_then[-1]):.0%}" if by_then else "",
                ", ".join(f"{rate:.0%}" for rate in last["success"]),
                f"{first['steps_with_warm_up'] // 1000}k" if first else "never",
                f"{last['steps_with_warm_up'] // 1000}k, {result['cpu_minutes']} min",
            ]
        )
    header = ["Case", "Seed", "Aim", "By then", "Last policy", "First met", "Whole run, CPU"]
    return markdown(header, rows)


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
