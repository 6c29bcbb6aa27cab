"""`hrl sweep`: its flags, and the order in which it checks and runs."""

import re
import sys
from argparse import ArgumentTypeError, Namespace
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, takewhile
from pathlib import Path
from typing import Any

from hrl.cli.parser import Parser, method_options, read_value, typed_flags, whole_number
from hrl.cli.train import make_parser as training_parser
from hrl.config.algorithms import POLICIES
from hrl.config.fields import Option
from hrl.errors import UserError
from hrl.experiments.sweeps.grid import (
    MAX_TRIALS,
    POLICY,
    Grid,
    checked,
    env_option,
    option_named,
    read_sweep,
    refuse_untrusted,
)
from hrl.runtime import ray as cluster
from hrl.storage.files import parse_json

_WORDS = {"true": True, "false": False, "none": None, "null": None}
_NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf)", re.ASCII | re.IGNORECASE)


def _at_least(lowest: int) -> Callable[[str], int]:
    def read(word: str) -> int:
        if not re.fullmatch(r"[0-9]{1,9}", word) or int(word) < lowest:
            raise ArgumentTypeError(f"{word!r} is not a whole number of {lowest} or more")
        return int(word)

    return read


def _seeds(word: str) -> range:
    ends = re.fullmatch(r"([0-9]{1,10})(?:-([0-9]{1,10}))?", word)
    if not ends or not (seeds := range(int(ends[1]), int(ends[2] or ends[1]) + 1)):
        raise ArgumentTypeError(f"{word!r} is not a seed, or a rising range such as 1-5")
    return seeds


def make_parser(prog: str | None) -> Parser:
    """The parser of the sweep's own flags."""
    parser = Parser(
        prog=prog,
        usage="%(prog)s [FILE.toml] [ENV ...] --log_dir DIR [flags] [flags of hrl train]",
        description="Train tasks x settings x seeds in parallel. Repeating the command skips "
        "the trials that are finished, and resumes the rest. `hrl train --help-all` lists the "
        "flags of the trials.",
        epilog="example: %(prog)s Pendulum-v1 --vary alg TD3 SAC --seeds 1-5 --log_dir runs",
    )
    add = parser.add_flag
    add("--log_dir", "The sweep's folder.", "DIR", type=Path, required=True)
    add(
        "--seeds",
        f"The seeds, or ranges such as 1-5. (default: {' '.join(map(str, Grid.seeds))})",
        "N",
        nargs="+",
        type=_seeds,
    )
    parser.add_argument(
        "--vary",
        nargs="+",
        action="append",
        default=[],
        metavar=("NAME", "VALUE"),
        help="A setting, or env_kwargs.KEY for an option of the environment, and the values to "
        "try. Several --vary flags give every combination.",
    )
    parser.add_argument("--policy", choices=POLICIES, help="The kind of policy, as in hrl train.")
    add(
        "--jobs",
        "The number of trials to run at once. (default: as the cores allow)",
        "N",
        type=_at_least(1),
    )
    add(
        "--retries",
        "How often to resume a trial that is killed or crashes.",
        "N",
        type=_at_least(0),
        default=2,
    )
    add("--ray", "Run on a Ray cluster: local, auto or HOST:PORT.", "ADDRESS")
    add("--index", "Run only this trial, counted from 0.", "N", type=_at_least(0))
    add("--list", "Check the trials and list them, but run none.")
    add("--trust", "Let the sweep file name modules and other files.")
    return parser


def command(words: Sequence[str], prog: str | None) -> None:
    """Parse `words`, check every trial, and run those that are not finished."""
    tasks = list(takewhile(lambda word: not word.startswith("-"), words))
    args, rest = make_parser(prog).parse_known_args(words[len(tasks) :])
    file = Path(tasks.pop(0)) if tasks and tasks[0].lower().endswith(".toml") else None
    written = read_sweep(file) if file else Grid()
    grid = _with_flags(written, tasks, args, method_options(words))
    arms = grid.arms(_typed_settings(args, rest, prog) if grid.tasks else {})
    count = len(arms) * len(grid.seeds)
    if args.index is not None and args.index >= count:
        raise UserError(f"--index is {args.index}, and the trials are 0 to {count - 1}")
    if args.ray is not None:
        cluster.require_ray()

    # These load torch, which `--help` must not.
    from hrl.experiments.sweeps.sweep import Sweep
    from hrl.experiments.sweeps.trials import plan

    if file and not args.trust:
        refuse_untrusted(file, written, tasks)
    trials = plan(arms, grid.seeds, args.log_dir)
    sweep = Sweep(
        trials if args.index is None else [trials[args.index]], args.ray, grid.varied_options
    )
    if args.list:
        sweep.show()
    elif not sweep.run(args.jobs, args.retries):
        sys.exit(1)


def _with_flags(
    grid: Grid, tasks: Sequence[str], args: Namespace, of_method: Mapping[str, Option]
) -> Grid:
    """The file's grid, with the typed tasks, seeds and `--vary` flags in place of its own."""
    vary: dict[str, list[Any]] = {}
    for name, *words in args.vary:
        if env_option(name):
            axis, values = name, [_option_value(name, word) for word in words]
        else:
            option = of_method.get(name) or option_named(name)
            axis, values = option.name, [_varied_value(option, word) for word in words]
        if axis in vary:
            raise UserError(f"--vary names {name} twice; list its values once")
        vary[axis] = values
    if args.seeds and sum(map(len, args.seeds)) > MAX_TRIALS:
        raise UserError(f"the limit is {MAX_TRIALS:,} trials and there are more seeds; split it up")
    seeds = list(chain(*args.seeds)) if args.seeds else grid.seeds
    return replace(grid, tasks=tasks or grid.tasks, seeds=seeds, vary={**grid.vary, **vary})


def _varied_value(option: Option, word: str) -> Any:
    """Parse one value of `--vary`. Spaces separate the items of a list."""
    if option.kind is bool:
        return checked(option, {"true": True, "false": False}.get(word.lower(), word))
    if option is POLICY or option.verbatim:
        return checked(option, word)
    try:
        parts = [word] if option.kind is dict else word.split() or [""]
        items = [read_value(option, part) for part in parts]
    except ArgumentTypeError as error:
        raise UserError(f"--vary {option.name}: {error}") from None
    return items[0] if len(items) == 1 else items


def _option_value(name: str, word: str) -> Any:
    """Parse one value of an environment's option, whose type only the word itself shows."""
    if word.lower() in _WORDS:
        return _WORDS[word.lower()]
    if (parts := word.split()) and all(map(_NUMBER.fullmatch, parts)):
        numbers = [_number(part) for part in parts]
        return numbers[0] if len(numbers) == 1 else numbers
    if not word.lstrip().startswith(("[", "{", '"')):
        return word
    try:
        (value,) = parse_json(f'{{"value": {word}}}', name).values()
    except (UserError, ValueError):
        raise UserError(
            f"--vary {name}: {word[:100]!r} is not valid JSON; "
            """put each value in single quotes, as in '[220, 270]' or '["a", "b"]'"""
        ) from None
    return value


def _number(word: str) -> float:
    """An integer if it is whole and has no decimal point, as 1e3, and otherwise a float."""
    with suppress(ValueError):
        if "." not in word:
            return whole_number(word)
    return float(word)


def _typed_settings(args: Namespace, words: Sequence[str], prog: str | None) -> dict[str, Any]:
    """The flags of `hrl train` among the sweep's. A team of hierarchies has them all."""
    flags = training_parser("multi-hrl", prog).read(["ENV", *words], strict=True)
    typed = {option_named(name).name: value for name, value in typed_flags(flags).items()}
    return typed | ({"policy": args.policy} if args.policy else {})
