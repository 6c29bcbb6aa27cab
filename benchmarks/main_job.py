"""The whole main job's wall time, beside the last release's. Run it while nothing else runs.

python benchmarks/main_job.py --seeds 801 802 803     # on Linux, with two cores or more
python benchmarks/main_job.py                         # only print the saved result
"""

import argparse
import json
import os
from statistics import fmean

from common import RESULTS, ROOT, markdown, provenance, released, save
from mazes import measure

WORDS = ["run/run_hrl.py", "AntMaze", "--alg", "SAC"]


def race(seeds: list[int]) -> dict:
    """Run each seed in each way. The ways take turns, since the machine's speed drifts."""
    result, cores = provenance() | {"runs": {}}, sorted(os.sched_getaffinity(0))
    with released() as old:
        ways = {"two cores": (ROOT, 2), "one core": (ROOT, 1), "hrl 0.1.0, two cores": (old, 2)}
        for seed in seeds:
            for name, (code, count) in ways.items():
                os.sched_setaffinity(0, cores[:count])
                result["runs"].setdefault(name, []).append(measure(WORDS, seed, code=code))
    return result


def table() -> str:
    ways = json.loads((RESULTS / "main_job.json").read_text())["runs"]
    means = {name: fmean(run["seconds"] for run in runs) for name, runs in ways.items()}
    rows = [
        [
            name,
            ", ".join(str(run["seconds"]) for run in runs),
            f"{means[name] / means['two cores']:.2f}",
            ", ".join(f"{fmean(run['evaluations'][-1]['success']):.0%}" for run in runs),
        ]
        for name, runs in ways.items()
    ]
    return markdown(["Main job", "Seconds", "Mean over the first's", "Success"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, nargs="*")
    if seeds := parser.parse_args().seeds:
        save("main_job", race(seeds))
    print(table())
