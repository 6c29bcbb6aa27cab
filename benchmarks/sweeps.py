"""Two seeds side by side against one. Run it on two cores or more, while nothing else runs.

Both are the start of the main job, timed as whole commands: one seed by `hrl train`, and two by
`hrl sweep`, with its checks. They take turns, so that a drift in speed falls on both.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence

from common import provenance, save

JOB = ["AntMaze", "--policy", "hrl", "--alg", "SAC"]
COMMANDS = {
    "one_seed": ["train", *JOB, "--overlap=off"],
    "two_seeds": ["sweep", *JOB, "--seeds", "1", "2"],
}
TARGET = 1.2


def seconds(words: Sequence[str]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        command = [sys.executable, "-m", "hrl", *words, "--log_dir", folder]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return round(time.perf_counter() - started, 1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--total_steps", type=int, default=48_000, help="of each run")
    parser.add_argument("--rounds", type=int, default=2, help="turns of each command")
    args = parser.parse_args()
    commands = {k: [*words, f"--total_steps={args.total_steps}"] for k, words in COMMANDS.items()}
    result = provenance() | {"commands": [f"hrl {' '.join(w)}" for w in commands.values()]}
    times: dict[str, list[float]] = {name: [] for name in commands}
    for _ in range(args.rounds):
        for name, words in commands.items():
            times[name].append(seconds(words))
            print(name, times[name][-1], "s", flush=True)
    ratio = round(sum(times["two_seeds"]) / sum(times["one_seed"]), 2)
    print(f"Two seeds take {ratio} times as long as one; the target is at most {TARGET}")
    save("sweeps", result | {"seconds": times, "ratio": ratio})
