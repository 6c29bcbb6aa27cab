"""Run the main job as a user types it, and tabulate every seed.

python benchmarks/mazes.py AntMaze --alg SAC --seeds 101 102 103
python benchmarks/mazes.py AntMaze          # only print the table of the saved results
"""

import argparse
import json
from pathlib import Path
from typing import Any

from blocks import endings
from common import ROOT, markdown, rows_of, save, saved, trained

BAR = 0.9


def measure(
    words: list[str],
    seed: int,
    minutes: float | None = None,
    keep: Path | None = None,
    code: Path = ROOT,
) -> dict[str, Any]:
    """Train one seed with a script of `run/` and its flags. The other arguments are `trained`'s."""
    with trained([*words, "--seed", str(seed)], minutes, keep, code) as (run, result):
        if words[1] in ("AntPush", "AntFall"):
            result["endings"] = endings(run)
        record = json.loads((run / "run.json").read_text())
        seconds = {row["total/steps"]: row["total/duration"] for row in rows_of(run / "train.csv")}
        goals = [rows_of(path) for path in sorted(run.glob("eval_*.csv"))]
    return result | {
        "algorithm": record["algorithm"],
        "seed": seed,
        "evaluations": [
            {
                "steps_with_warm_up": int(rows[0]["total_step"])
                + record["run"]["initial_exploration_steps"],
                "minutes": round(seconds[rows[0]["total_step"]] / 60, 1),
                "episodes": int(rows[0]["episodes"]),
                "success": [row["success_rate"] for row in rows],
                "returns": [round(row["average_return"], 2) for row in rows],
            }
            for rows in zip(*goals, strict=True)
        ],
    }


def first_solved(run: dict[str, Any]) -> dict[str, Any] | None:
    """The first evaluation that reached the bar at every goal."""
    return next((e for e in run["evaluations"] if min(e["success"]) >= BAR), None)


def table(env: str) -> str:
    """One Markdown row per saved run."""
    goals, rows = ["(16, 0)", "(16, 16)", "(0, 16)"], []
    for run in saved(env):
        last = run["evaluations"][-1]
        first = first_solved(run)
        cells = [
            run["algorithm"],
            run["seed"],
            *(f"{rate:.0%}" for rate in last["success"]),
            f"{first['steps_with_warm_up'] // 1000}k" if first else "never",
            f"{last['steps_with_warm_up'] // 1000}k, {run.get('cpu_minutes', run['minutes'])} min",
            f"{run['peak_mb']} MB",
        ]
        rows.append(cells)
    return markdown(
        ["Algorithm", "Seed", *goals, "First 90%", "Whole run, CPU", "Peak memory"], rows
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("env", choices=["AntMaze", "PointMaze"])
    parser.add_argument("--alg", choices=["SAC", "TD3"], default="SAC")
    parser.add_argument("--seeds", type=int, nargs="*", default=[])
    args = parser.parse_args()
    for seed in args.seeds:
        words = ["run/run_hrl.py", args.env, "--alg", args.alg]
        save(f"{args.env}/{args.alg}-{seed}", measure(words, seed))
    print(table(args.env))
