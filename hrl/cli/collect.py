"""The command `hrl collect`."""

from collections.abc import Sequence
from pathlib import Path

from hrl.cli.evaluate import add_run
from hrl.cli.parser import Parser, add_setting, whole_number
from hrl.config.run import RunConfig
from hrl.experiments.scores import MAX_EPISODES


def make_parser(prog: str | None) -> Parser:
    """The parser of `hrl collect`."""
    parser = Parser(
        prog=prog,
        usage="%(prog)s RUN --out NAME [flags]\n"
        "       %(prog)s ENV --controller NAME --out NAME [flags]",
        description="Record episodes of a run's policy, of a controller or of noisy walks.",
        epilog="example: %(prog)s PointMaze --controller walk --episodes 500 --out walks.npz",
    )
    add = parser.add_flag
    add_run(parser)
    add(
        "--out",
        "A file NAME.npz in OGBench's format, or a folder NAME-v0 in Minari's.",
        "NAME",
        type=Path,
        required=True,
    )
    add("--episodes", "The number of episodes.", "N", type=whole_number, default=100)
    add(
        "--controller",
        "random takes uniform actions, and walk keeps each for ten steps. my_module:act names a "
        "function from (observation, info) to an action.",
        "NAME",
        nargs=1,
        default=(),
    )
    add(
        "--noise",
        "The standard deviation of Gaussian noise on the actions, in half-ranges. For discrete "
        "actions, the fraction that are random.",
        "X",
        type=float,
        default=0.0,
    )
    add("--env_name", "Play the run's policy in this environment.", "ENV")
    add_setting(parser, "env_kwargs", "Options, as JSON, that replace or add to the run's.")
    add_setting(parser, "horizon")
    add_setting(parser, "seed", f"The episodes' seed. (default: the run's, or {RunConfig.seed})")
    return parser


def command(words: Sequence[str], prog: str | None) -> None:
    parser = make_parser(prog)
    args = vars(parser.parse_args(words))
    if not 1 <= args["episodes"] <= MAX_EPISODES:
        parser.error(f"--episodes is {args['episodes']}; use 1 to {MAX_EPISODES:,}")
    # After `--help`, which must load no torch.
    from hrl.experiments.collect import Collection
    from hrl.experiments.scores.scoring import Scoring

    out, noise = args.pop("out"), args.pop("noise")
    args |= {"num_rollouts": args.pop("episodes"), "env_kwargs": args["env_kwargs"] or {}}
    Collection(playing=Scoring(**args), out=out, noise=noise).make()
