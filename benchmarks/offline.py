"""Learn from OGBench's data sets, regenerated, with no flag per task, and tabulate the runs.

python benchmarks/offline.py plan pointmaze-giant-stitch antmaze-large-stitch --seeds 701 702
python benchmarks/offline.py HIQL pointmaze-medium-navigate --seeds 701 702
python benchmarks/offline.py          # only print the table of the saved results
"""

import argparse
from itertools import groupby
from pathlib import Path
from statistics import fmean

from common import ROOT, markdown, save, saved
from mazes import measure

LEARNERS = {
    "plan": ["run/run_hrl.py"],
    "HIQL": ["run/run_hrl.py", "--alg", "HIQL"],
    "IQL": ["run/run_fcnet.py", "--alg", "IQL"],
    "GCBC": ["run/run_fcnet.py", "--alg", "GCBC"],
}
# By data set: OGBench's own figures (arXiv:2410.20092), and the best learner with graph search in
# the paper of TTGS (arXiv:2510.07257).
PUBLISHED = {
    "pointmaze-medium-navigate": {
        "plan": "98% (QRL, TTGS)",
        "HIQL": "79%",
        "IQL": "53%",
        "GCBC": "9%",
    },
    "pointmaze-medium-stitch": {"plan": "93% (QRL, TTGS)"},
    "pointmaze-large-navigate": {"plan": "92% (QRL, TTGS)"},
    "pointmaze-large-stitch": {"plan": "94% (QRL, TTGS)"},
    "pointmaze-giant-navigate": {"plan": "95% (SAW, TTGS)"},
    "pointmaze-giant-stitch": {"plan": "98% (GCIQL, TTGS)"},
    "antmaze-large-stitch": {"plan": "96% (GAS)"},
}


def table() -> str:
    """One Markdown row per learner and data set, with every saved seed."""

    def case(run):
        return list(LEARNERS).index(run["learner"]), list(PUBLISHED).index(run["data"])

    rows = []
    for _, some in groupby(sorted(saved("offline"), key=case), key=case):
        runs = list(some)
        learner, data, lasts = (
            runs[0]["learner"],
            runs[0]["data"],
            [r["evaluations"][-1] for r in runs],
        )
        cells = [
            f"`{learner}`" if learner == "plan" else learner,
            data,
            ", ".join(
                f"{fmean(e['success']):.0%} ({r['seed']})" for r, e in zip(runs, lasts, strict=True)
            ),
            ", ".join(f"{min(last['success']):.0%}" for last in lasts),
            f"{lasts[0]['steps_with_warm_up'] // 1000}k",
            ", ".join(str(run["cpu_minutes"]) for run in runs),
            PUBLISHED[data].get(learner, ""),
        ]
        rows.append(cells)
    header = ["Learner", "Data set", "Success (seed)", "Worst task", "Updates", "CPU minutes"]
    return markdown([*header, "Published"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("learner", nargs="?", choices=LEARNERS)
    parser.add_argument("data", nargs="*", help=", ".join(PUBLISHED))
    parser.add_argument("--seeds", type=int, nargs="+", default=[701])
    parser.add_argument(
        "--folder", type=Path, default=ROOT / "data" / "ogbench", help="of the data"
    )
    parser.add_argument("--keep", type=Path, help="a folder in which the runs stay")
    args = parser.parse_args()
    if unknown := set(args.data) - PUBLISHED.keys():
        parser.error(f"there is no data set {min(unknown)}; choose from {', '.join(PUBLISHED)}")
    for data in args.data:
        from ogbench_data import make  # which needs OGBench

        path, (script, *flags) = make(data, args.folder.resolve()), LEARNERS[args.learner]
        words = [script, f"ogbench:{data.rpartition('-')[0]}-v0", *flags, "--dataset", str(path)]
        for seed in args.seeds:
            name = f"{args.learner}-{data}-{seed}"
            result = measure(words, seed, keep=args.keep and args.keep / name)
            result["command"] = result["command"].replace(str(path), path.name)
            save(f"offline/{name}", {"learner": args.learner, "data": data} | result)
    print(table())
