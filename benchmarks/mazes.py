"""Run the main job as a user types it, and tabulate every seed.

python benchmarks/mazes.py AntMaze --alg SAC --seeds 101 102 103
python benchmarks/mazes.py AntMaze          # only print the table of the saved results
"""

import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from common import RESULTS, ROOT, provenance, save

BAR = 0.9


def read(path: Path) -> list[dict[str, float]]:
    with path.open(newline="") as file:
        return [{name: float(value) for name, value in row.items()} for row in csv.DictReader(file)]


def measure(env: str, algorithm: str, seed: int) -> dict[str, Any]:
    """Train one seed in a process of its own."""
    words = ["run/run_hrl.py", env, "--alg", algorithm, "--seed", str(seed)]
    result = {"command": " ".join(["python", *words]), "algorithm": algorithm, "seed": seed}
    result |= provenance()
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        process = subprocess.Popen([sys.executable, ROOT / words[0], *words[1:]], cwd=folder)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"{result['command']} failed")
        minutes = (time.perf_counter() - started) / 60
        (run,) = Path(folder).glob("data/*/*/*")
        settings = json.loads((run / "run.json").read_text())["run"]
        seconds = {row["total/steps"]: row["total/duration"] for row in read(run / "train.csv")}
        goals = [read(path) for path in sorted(run.glob("eval_*.csv"))]
    return result | {
        "minutes": round(minutes, 1),
        "peak_mb": round(usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)),
        "evaluations": [
            {
                "steps_with_warm_up": int(rows[0]["total_step"])
                + settings["initial_exploration_steps"],
                "minutes": round(seconds[rows[0]["total_step"]] / 60, 1),
                "episodes": int(rows[0]["episodes"]),
                "success": [row["success_rate"] for row in rows],
            }
            for rows in zip(*goals, strict=True)
        ],
    }


def table(env: str) -> str:
    """One Markdown row per saved run."""
    lines = [
        "| Algorithm | Seed | (16, 0) | (16, 16) | (0, 16) | First 90% | Whole run | Peak memory |",
        "|---|---|---|---|---|---|---|---|",
    ]
    for path in sorted((RESULTS / env).glob("*.json")):
        run = json.loads(path.read_text())
        last = run["evaluations"][-1]
        first = next((e for e in run["evaluations"] if min(e["success"]) >= BAR), None)
        cells = [
            run["algorithm"],
            run["seed"],
            *(f"{rate:.0%}" for rate in last["success"]),
            f"{first['steps_with_warm_up'] // 1000}k, {first['minutes']} min" if first else "never",
            f"{last['steps_with_warm_up'] // 1000}k, {run['minutes']} min",
            f"{run['peak_mb']} MB",
        ]
        lines.append(f"| {' | '.join(map(str, cells))} |")
    return "\n".join(lines)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("env", choices=["AntMaze", "PointMaze"])
    parser.add_argument("--alg", choices=["SAC", "TD3"], default="SAC")
    parser.add_argument("--seeds", type=int, nargs="*", default=[])
    args = parser.parse_args()
    for seed in args.seeds:
        save(f"{args.env}/{args.alg}-{seed}", measure(args.env, args.alg, seed))
    print(table(args.env))
