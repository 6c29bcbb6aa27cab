"""The plotting command, which `run/plot.py` and `hrl plot` share."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from hrl.cli.parser import Parser
from hrl.experiments.plots import EVALUATION, TRAINING


def make_parser(prog: str | None) -> Parser:
    """The parser of `hrl plot`, with h-baselines' flags first."""
    parser = Parser(
        prog=prog,
        usage="%(prog)s FOLDER [FOLDER ...] [flags]",
        description="Draw learning curves over seeds, or final scores against a setting, and "
        "tabulate the scores.",
        epilog="example: %(prog)s runs/td3 runs/sac --names TD3 SAC --table",
    )
    add = parser.add_flag
    parser.add_argument(
        "folders", nargs="+", type=Path, metavar="FOLDER", help="A run, a folder of runs, or a CSV."
    )
    add("--names", "A label for each folder.", "TEXT", nargs="+")
    add("--out", "The figure, as .png, .svg or .pdf.", "FILE", type=Path, default="out.png")
    add(
        "--x",
        "The x axis: a column, such as total/duration for wall time, or a setting to draw final "
        "scores against, such as gamma or env_kwargs.share. "
        f"(default: {EVALUATION.x}, or {TRAINING.x})",
        "NAME",
    )
    add(
        "--y",
        "The metric; speed is short for info_at_done/speed. "
        f"(default: {EVALUATION.y}, or {TRAINING.y})",
        "COLUMN",
    )
    for axis in "xy":
        add(f"--{axis}label", f"The {axis} axis' label. (default: the quantity's name)", "TEXT")
    add("--show", "Also open the figure in a window.")
    log = parser.add_mutually_exclusive_group().add_argument
    log("--use_eval", action="store_true", help="Write N_<file> for each eval_N.csv.")
    log("--use_train", action="store_true", help="Read train.csv even if there are evaluations.")
    log(
        "--mean_over_goals", action="store_true", help="Average each run's evaluation environments."
    )
    add("--aggregate", "Draw the interquartile mean and the performance profile across tasks.")
    choice = partial(add, metavar="NAME", type=str.lower)
    choice(
        "--stat",
        "Draw the mean over runs, or their interquartile mean (iqm).",
        choices=("mean", "iqm"),
        default="mean",
    )
    choice(
        "--band",
        "Shade a 95%% bootstrap interval (ci), one standard deviation (std), or none.",
        choices=("ci", "std", "none"),
        default="ci",
    )
    parser.add_argument(
        "--no_seeds", dest="seeds", action="store_false", help="Leave out the single runs."
    )
    add("--pool", "Average a folder's runs, whatever their settings.")
    add("--csv", "Write the figure's numbers.", "FILE", type=Path)
    add(
        "--table",
        "Print the last and best scores, and write them to a .md, .csv or .tex file if named.",
        "FILE",
        nargs="?",
        type=Path,
        const=True,
        default=False,
    )
    add("--threshold", "Tabulate when the runs reach this score.", "X", type=float)
    return parser


def command(words: Sequence[str], prog: str | None) -> None:
    args = make_parser(prog).parse_args(words)
    from hrl.experiments.plots.comparison import Plot  # after `--help`, which must load no NumPy

    Plot(**vars(args)).make()
