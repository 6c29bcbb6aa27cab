"""The evaluation command, which `run/run_eval.py` and `hrl eval` share."""

import re
import secrets
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from hrl.cli.parser import Parser, add_setting, whole_number
from hrl.config.run import RunConfig
from hrl.experiments.scores import RANDOM

_VIDEO, _TRAJECTORY = Path("output"), Path("log")


def add_run(parser: Parser) -> None:
    """Add the arguments that name a run, one of its checkpoints, and its own code."""
    parser.add_argument("target", metavar="RUN", help="A run directory, or one of its checkpoints.")
    parser.add_flag(
        "--ckpt_num", "The step of the checkpoint. (default: the latest)", "N", type=whole_number
    )
    add_setting(parser, "method", "The run's own method, if it chooses subgoals or ends periods.")
    parser.add_flag(
        "--factory", "The run's --actor_factory or, for discrete SAC, its --critic_factory.", "TEXT"
    )


def make_parser(prog: str | None) -> Parser:
    """The parser of `hrl eval`, with h-baselines' flags first."""
    parser = Parser(
        prog=prog,
        usage="%(prog)s RUN [flags]\n       %(prog)s ENV --controller NAME [NAME ...] [flags]",
        description="Evaluate a trained policy without noise, or a baseline controller.",
        epilog="example: %(prog)s data/my-run --num_rollouts 20 --csv scores.csv",
    )
    add = parser.add_flag
    add_run(parser)
    add(
        "--num_rollouts",
        "The number of episodes per environment and task.",
        "N",
        type=whole_number,
        default=1,
    )
    add("--no_render", "Open no window, even if there is a display.")
    add("--random_seed", "Pick a new seed, and print it.")
    add("--env_name", "Evaluate in this environment.", "ENV")
    add("--save_video", "Write a video of each episode.")
    add(
        "--video",
        f"Write NAME_<env>_<episode>.mp4, or GIFs for NAME.gif. (default: {_VIDEO})",
        "NAME",
        type=Path,
    )
    add(
        "--save_trajectory",
        "Draw each episode's path and subgoals, or a road's time-space diagram.",
    )
    add(
        "--trajectory",
        f"Name those .pdf, .png or .svg files as --video does. (default: {_TRAJECTORY})",
        "NAME",
        type=Path,
    )
    add(
        "--along",
        "Draw the time-space diagram along these edges or lanes, or along the route of this id. "
        "(default: the task's main route, or the most driven)",
        "ID",
        nargs="+",
    )
    add_setting(parser, "env_kwargs", "Options, as JSON, that replace or add to the run's.")
    add_setting(parser, "horizon")
    add_setting(parser, "eval_random_rate", "The fraction of actions that are uniformly random.")
    add_setting(parser, "seed", f"The episodes' seed. (default: the run's, or {RunConfig.seed})")
    add(
        "--controller",
        f"Also score {RANDOM}, or a road's own, such as human, fixed, actuated or max_pressure.",
        "NAME",
        nargs="+",
        default=(),
    )
    add("--csv", "Write one row for each episode.", "FILE", type=Path)
    return parser


def _with_ids_as_values(words: Sequence[str]) -> list[str]:
    """Put a space before each id of `--along`, or argparse would take the edge -E1 for a flag."""
    flag, marked = "", []
    for word in words:
        if is_flag := bool(re.match(r"--[a-z]|-h$", word)):
            flag = word
        marked.append(f" {word}" if flag == "--along" and not is_flag else word)
    return marked


def command(words: Sequence[str], prog: str | None) -> None:
    parser = make_parser(prog)
    args = vars(parser.parse_args(_with_ids_as_values(words)))
    if args.pop("random_seed"):
        if args["seed"] is not None:
            parser.error("--random_seed and --seed contradict each other")
        args["seed"] = secrets.randbelow(2**31)
    # After `--help`, which must load no torch.
    from hrl.experiments.scores.report import Pictures, report
    from hrl.experiments.scores.scoring import Scoring

    def chosen(name: str, default: Path) -> Path | None:
        path, switch = args.pop(name), args.pop(f"save_{name}")
        return path or (default if switch else None)

    csv, window = args.pop("csv"), not args.pop("no_render")
    if along := args.pop("along"):  # SUMO's ids hold no spaces or commas, and its lists have both
        along = " ".join(along).replace(",", " ").split()
    pictures = Pictures(chosen("video", _VIDEO), chosen("trajectory", _TRAJECTORY), window, along)
    args["env_kwargs"] = args["env_kwargs"] or {}
    with closing(pictures):
        report(Scoring(**args), csv, pictures)
