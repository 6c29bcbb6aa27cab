"""The training command, which the scripts in `run/` and `hrl train` share."""

import shlex
from argparse import SUPPRESS, Namespace
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hrl import h_baselines
from hrl.cli.parser import Parser, TrainingParser, typed_flags
from hrl.config.algorithms import (
    ALGORITHMS,
    POLICIES,
    SETTINGS,
    other_policy,
    policy_named,
    usual_policy,
)
from hrl.config.fields import pick
from hrl.config.resolve import Request, resolve
from hrl.config.run import RunConfig
from hrl.config.team import TeamConfig
from hrl.errors import UserError, say, warn
from hrl.experiments import training
from hrl.experiments.training import begun_in, request_for
from hrl.storage.files import path_component, writing
from hrl.storage.record import Record
from hrl.storage.run_directory import NewRunIn, refuse_occupied

if TYPE_CHECKING:
    from hrl.agents.base import Agent


def make_parser(policy: str, prog: str | None = None) -> TrainingParser:
    """The parser of the command that trains `policy`."""
    kind = POLICIES[policy]
    form = "hierarchical" if kind.hierarchical else "flat"
    description = (
        f"Train a team of {form} policies." if kind.multiagent else f"Train a {form} policy."
    )
    if prog:
        description += f" --policy is {' or '.join(POLICIES)}, and decides which flags there are."
    if prog and not (kind.hierarchical and kind.multiagent):
        description += " For those of hierarchies and teams, see --policy multi-hrl --help-all."
    task = "AntMaze" if kind.hierarchical else "Pendulum-v1"
    example = f"example: %(prog)s {'multiagent-ring_small --shared' if kind.multiagent else task}"
    return TrainingParser(description, example, kind.multiagent, kind.hierarchical, prog=prog)


def command(words: Sequence[str], prog: str) -> None:
    """`hrl train`. `--policy` decides which flags there are, so it is read first."""
    parser = Parser(prog=prog, add_help=False)
    parser.add_argument("--policy", choices=POLICIES)
    parser.add_argument("--alg", type=str.upper)
    parser.add_argument("--config")
    parser.add_argument("--log_dir")
    parser.add_argument("--resume", action="store_true")
    chosen, _ = parser.parse_known_args(words)
    policy = chosen.policy
    if policy is None:
        resumed = chosen.resume and chosen.log_dir and begun_in(Path(chosen.log_dir))
        record = resumed if chosen.config is None else _record_at(chosen.config)
        by_class = {kind.class_name: name for name, kind in POLICIES.items()}
        policy = usual_policy(chosen.alg)
        policy = by_class.get(record.policy_name, policy) if record else policy
    whole = make_parser(policy, f"{prog} --policy {policy}")
    whole.add_argument("--policy", help=SUPPRESS)
    train(whole.read(words, strict=True), POLICIES[policy].base_dir, policy)


def train(args: Namespace, base_dir: str | PathLike[str], policy: str) -> None:
    """Train the runs that `args` asks for, under `<base_dir>/<env_name>/` or in `--log_dir`."""
    typed = typed_flags(args)
    log_dir, resume = typed.get("log_dir"), typed.get("resume", False)
    if log_dir is None:
        if resume:
            raise UserError("--resume needs --log_dir; name the run's directory with it")
        with writing(Path(base_dir)):
            Path(base_dir).mkdir(parents=True, exist_ok=True)
    for name, value in pick(TeamConfig, typed).items():
        if value != SETTINGS[name].default and (elsewhere := other_policy(name, policy)):
            raise UserError(elsewhere)
    repeated = typed.get("config") is not None
    if repeated:
        stored: Record | None = _record_at(typed["config"])
    else:
        stored = begun_in(Path(typed["log_dir"]), policy) if resume else None
        if typed.get("n_training", 1) != 1:  # the record is of any one of the seeds
            typed.setdefault("seed", RunConfig.seed)
    if stored:
        typed.setdefault("alg", stored.algorithm)
    if stored and repeated:
        request = _repeating(stored, args.env_name, policy, typed)
    else:
        request = request_for(args.env_name, policy, typed)
    spec = resolve(request, stored)
    seeds = range(spec.run.seed, spec.run.seed + spec.command.n_training)
    places = _places(log_dir, resume, seeds, Path(base_dir) / path_component(spec.env_name))
    specs = training.specs_of_seeds(request, spec, seeds, places if resume and not repeated else ())

    for name, reason in spec.idle(typed).items():
        warn(f"--{name} has no effect {reason}")
    if spec.loop.verbose and spec.note:
        say(spec.note)
    if spec.loop.verbose and spec.displaced:
        say(f"Your flags turn off these settings of the preset: {', '.join(spec.displaced)}")
    if spec.command.n_cpus > 1 and len(seeds) > 1:
        from hrl.experiments.sweeps.sweep import run_in_parallel  # it loads torch

        run_in_parallel(specs, places, spec.command.n_cpus)
    else:
        for each, place in zip(specs, places, strict=True):
            training.run_spec(each, place, resume)
    if spec.loop.verbose and log_dir and len(seeds) > 1:
        say(f"Compare the seeds:  hrl plot {shlex.quote(str(log_dir))} --table")


def _places(
    log_dir: str | None, resume: bool, seeds: range, parent: Path
) -> Sequence[Path | NewRunIn]:
    """The directory of each seed's run. All are checked before the first run begins."""
    if log_dir is None:
        return [NewRunIn(parent) for _ in seeds]
    root = Path(log_dir)
    paths = [root / f"seed-{seed}" for seed in seeds] if len(seeds) > 1 else [root]
    for path in (root, *paths):
        if not (resume and path in paths):
            refuse_occupied(path)
    return paths


def _record_at(path: str) -> Record:
    return Record.read(Path(path) / "run.json" if Path(path).is_dir() else Path(path))


def _repeating(
    record: Record, env_name: str | None, policy: str, typed: Mapping[str, Any]
) -> Request:
    """The request of `--config`. Whatever could import a module or read a file must be retyped."""
    from hrl.experiments import trust  # it loads Gymnasium

    if record.policy_name != POLICIES[policy].class_name:
        raise UserError(
            f"that run trained a {record.policy_name}, and this command trains a "
            f"{POLICIES[policy].class_name}; use hrl train --config without --policy"
        )
    name, values = env_name or record.env_name, dict(typed)
    recorded, again = record.settings["env_kwargs"] or {}, typed.get("env_kwargs") or {}
    trust.check_environment(name, recorded, again, None if env_name else "ENV as")
    values["env_kwargs"] = recorded | again or None
    for flag, value in record.settings.items():
        if SETTINGS[flag].external and value is not None and flag not in typed:
            raise UserError(f"that run's {flag} is {value!r}; if you trust it, pass --{flag} again")
    if typed.get("method") and (recorded := record.settings.get("method_kwargs")):
        trust.check_method_settings(recorded, again := typed.get("method_kwargs") or {})
        values["method_kwargs"] = recorded | again
    return request_for(name, policy, values)


def get_hyperparameters(args: Namespace, policy: "type[Agent]") -> dict[str, Any]:
    """The keyword arguments of `RLAlgorithm` for `policy`.

    A preset applies only if `args` names one. Otherwise the values are unchecked and unchanged.
    """
    kind, algorithm = policy_named(policy.hierarchical, policy.multiagent), policy.algorithm
    typed = typed_flags(args)
    if typed.get("preset") in (None, "none"):
        values = {**ALGORITHMS[algorithm].defaults, **typed}
        return h_baselines.constructor_arguments(algorithm, kind, values, values)
    resumed = typed.get("resume") and typed.get("log_dir")
    request = request_for(args.env_name, kind, typed | {"alg": algorithm})
    stored = begun_in(Path(resumed), kind) if resumed else None
    return training.hyperparameters(resolve(request, stored))
