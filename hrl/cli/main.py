"""The entry points: the `hrl` command, and the scripts in `run/`."""

import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

import hrl
from hrl.cli.parser import Parser
from hrl.cli.train import make_parser, train
from hrl.config.algorithms import POLICIES
from hrl.config.resolve import RunSpec
from hrl.errors import UserError, printable, warn
from hrl.experiments.training import run_spec
from hrl.storage.record import recording_command

# name: (help, module). A module has `command(words, prog)`, and is imported only when chosen.
COMMANDS = {
    "train": ("Train a policy, a hierarchy or a team on an environment.", "hrl.cli.train"),
    "sweep": ("Train every combination of tasks, settings and seeds.", "hrl.cli.sweep"),
    "eval": ("Evaluate a trained policy or a baseline controller.", "hrl.cli.evaluate"),
    "plot": ("Plot learning curves over seeds, and tabulate scores.", "hrl.cli.plot"),
    "export": ("Export a trained policy as ONNX.", "hrl.cli.export"),
    "collect": ("Record episodes as a data set for --dataset.", "hrl.cli.collect"),
    "envs": ("List the built-in environments.", "hrl.cli.envs"),
    "check": ("Test an environment before training on it.", "hrl.cli.check"),
}


@contextmanager
def exit_status() -> Iterator[None]:
    """Turn a `UserError` into a one-line message and exit status 2."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: warn(message)
            yield
    except UserError as error:
        print(f"error: {printable(error)}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        print("interrupted; the logs and checkpoints so far are intact", file=sys.stderr)
        sys.exit(130)
    except BrokenPipeError:  # as under `| head`; Python's own last flush must not fail too
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)


@exit_status()
def run_command(name: str, words: Sequence[str], prog: str | None = None) -> None:
    """Run one of `COMMANDS`. Its help calls it `prog`, or else by the script's name."""
    with recording_command([*(prog.split(" ") if prog else sys.argv[:1]), *words]):
        import_module(COMMANDS[name][1]).command(words, prog)


@exit_status()
def train_command(policy: str, words: Sequence[str]) -> None:
    """Run a training script, whose policy is fixed."""
    with recording_command([sys.argv[0], *words]):
        train(make_parser(policy).read(words, strict=True), POLICIES[policy].base_dir, policy)


@exit_status()
def run_trial(folder: str, command: Sequence[str] | None) -> None:
    """The child process of a sweep, or of `--n_cpus`. Its input is a `RunSpec` as JSON."""
    with recording_command(command):
        run_spec(RunSpec.from_json(sys.stdin.read()), Path(folder), resume=True)


def main(words: Sequence[str] | None = None) -> None:
    """The `hrl` command."""
    parser = Parser(
        prog="hrl",
        description=str(hrl.__doc__).splitlines()[0],
        epilog="hrl COMMAND --help shows a command's arguments and an example.",
    )
    parser.add_argument("--version", action="version", version=f"hrl {hrl.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (text, _) in COMMANDS.items():
        commands.add_parser(name, help=text, add_help=False)  # every word is passed on
    chosen, rest = parser.parse_known_args(words)
    run_command(chosen.command, rest, f"hrl {chosen.command}")
