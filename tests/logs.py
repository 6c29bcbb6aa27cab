"""Runs written by hand, and `hrl plot`'s output read back."""

import csv
import json
from pathlib import Path

from hrl.cli.main import main

HEADER = "total/steps,rollout/return_history"


def write_run(folder, scores, every=10, **record):
    """A run in h-baselines' layout, with a row at each `every` steps."""
    folder = Path(folder)
    folder.mkdir(parents=True)
    rows = [f"{every * row},{score}" for row, score in enumerate(scores, start=1)]
    (folder / "train.csv").write_text("\n".join([HEADER, *rows, ""]))
    (folder / "hyperparameters.json").write_text(json.dumps(record))
    return folder


def write_evaluations(folder, *scores):
    """An `eval_<N>.csv` for each list of returns, with a row at each 10 steps."""
    for number, returns in enumerate(scores):
        rows = [f"{10 * row},{score},0.5" for row, score in enumerate(returns, start=1)]
        text = "\n".join(["total_step,average_return,success_rate", *rows, ""])
        Path(folder, f"eval_{number}.csv").write_text(text)


def plot(*words):
    main(["plot", *map(str, words)])


def read_csv(path):
    return list(csv.DictReader(Path(path).read_text(encoding="utf-8").splitlines()))


def table(*words):
    """The rows of `--table`, with numbers as numbers."""
    plot(*words, "--out", "out.svg", "--table", "table.csv")
    return [
        {
            name: c if name in ("task", "log", "measured", "curve") or not c else float(c)
            for name, c in row.items()
        }
        for row in read_csv("table.csv")
    ]
