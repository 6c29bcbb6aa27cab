"""The entry points: the `hrl` command, and the scripts in `run/`."""

import argparse
import os
import sys
from collections.abc import Sequence

import hrl
from hrl.cli.parser import Parser
from hrl.cli.train import POLICIES, make_parser, train
from hrl.errors import UserError, printable


def train_command(policy: str, words: Sequence[str], prog: str | None = None) -> None:
    """Parse `words` and train. A user's mistake ends in one line and exit status 2."""
    args = make_parser(policy, prog).read(words, strict=True)
    try:
        train(args, POLICIES[policy].base_dir, policy)
    except UserError as error:
        print(f"error: {printable(error)}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        print("interrupted; the logs and checkpoints so far are intact", file=sys.stderr)
        sys.exit(130)
    except BrokenPipeError:  # as under `| head`; Python's own last flush must not fail too
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)


def main(words: Sequence[str] | None = None) -> None:
    """The `hrl` command."""
    parser = Parser(prog="hrl", description=str(hrl.__doc__).splitlines()[0], allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"hrl {hrl.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    # `--policy` decides which flags there are, so it is read first and `--help` is passed on.
    training = commands.add_parser(
        "train",
        help=f"train a policy: hrl train ENV --policy {{{','.join(POLICIES)}}} [flags]",
        add_help=False,
        allow_abbrev=False,
    )
    training.add_argument("--policy", choices=POLICIES, default="fcnet")
    chosen, rest = parser.parse_known_args(words, argparse.Namespace())
    train_command(chosen.policy, rest, f"hrl train --policy {chosen.policy}")
