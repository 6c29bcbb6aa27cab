"""The whole main job's wall time, beside the last release's. Run it while nothing else runs.

python benchmarks/main_job.py --seed 701     # on Linux, with two cores or more
python benchmarks/main_job.py                # only print the saved result
"""

import argparse
import json
import os

from common import RESULTS, ROOT, markdown, provenance, released, save
from mazes import measure

WORDS = ["run/run_hrl.py", "AntMaze", "--alg", "SAC"]


def race(seed: int) -> dict:
    """Run the job in each way, one after another."""
    result, cores = provenance() | {"runs": {}}, sorted(os.sched_getaffinity(0))
    with released() as old:
        ways = {"two cores": (ROOT, 2), "one core": (ROOT, 1), "hrl 0.1.0, two cores": (old, 2)}
        for name, (code, count) in ways.items():
            os.sched_setaffinity(0, cores[:count])
            result["runs"][name] = measure(WORDS, seed, code=code)
    return result


def table() -> str:
    runs = json.loads((RESULTS / "main_job.json").read_text())["runs"]
    rows = [
        [
            name,
            f"{run['seconds']} s",
            f"{run['seconds'] / runs['two cores']['seconds']:.2f}",
            run["cpu_minutes"],
            ", ".join(f"{rate:.0%}" for rate in run["evaluations"][-1]["success"]),
        ]
        for name, run in runs.items()
    ]
    return markdown(["Main job", "Wall time", "Over the first's", "CPU minutes", "Success"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int)
    if (seed := parser.parse_args().seed) is not None:
        save("main_job", race(seed))
    print(table())
