"""One training run, from its settings to telling the user where the results are."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from importlib import import_module
from inspect import signature
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hrl import h_baselines
from hrl.config.algorithms import ALGORITHMS, CORE, POLICIES
from hrl.config.resolve import Request, RunSpec, resolve
from hrl.config.run import RunConfig
from hrl.errors import UserError, say, warn
from hrl.storage.record import Record
from hrl.storage.run_directory import NewRunIn, add_file

if TYPE_CHECKING:
    from hrl.agents.base import Agent
    from hrl.training.monitor import Callback


def request_for(env_name: str, policy: str, typed: Mapping[str, Any]) -> Request:
    """The request for the settings that were typed on a command line. This loads Gymnasium."""
    from hrl.envs.traits import task_of

    request = Request(task_of(env_name, typed.get("env_kwargs")), policy, typed)
    if request.algorithm in CORE:  # which one script of h-baselines serves with its PPO and TRPO
        return request._replace(typed=h_baselines.own_arguments(request.algorithm, typed))
    return request


def begun_in(folder: Path, policy: str | None = None) -> Record | None:
    """The record of the run in `folder`, or of one of the seeds in it, if it trained `policy`."""
    files = (folder / "run.json", *sorted(folder.glob("seed-*/run.json")))
    record = next((Record.read(file) for file in files if file.is_file()), None)
    is_other = record and policy and record.policy_name != POLICIES[policy].class_name
    return None if is_other else record


def specs_of_seeds(
    request: Request, spec: RunSpec, seeds: Sequence[int], resumed: Sequence[Any]
) -> list[RunSpec]:
    """`spec` with each of the seeds. A run that has begun in `resumed` keeps its own settings."""
    specs = [spec.but(seed=seed) for seed in seeds]
    for index, folder in enumerate(resumed):
        if record := begun_in(folder, request.policy):
            specs[index] = resolve(request, record).but(seed=seeds[index])
    return specs


def policy_class(policy: str, algorithm: str) -> "type[Agent]":
    """The class for a `--policy` and an algorithm. This loads torch."""
    kind = POLICIES[policy]
    package = "hrl.multiagent" if kind.multiagent else "hrl"
    return getattr(import_module(f"{package}.{ALGORITHMS[algorithm].module}"), kind.class_name)


def hyperparameters(spec: RunSpec) -> dict[str, Any]:
    """The keyword arguments of `RLAlgorithm` that `spec` stands for."""
    arguments = h_baselines.constructor_arguments(
        spec.algorithm, spec.policy, spec.values, spec.values
    )
    return arguments | ({} if spec.preset == "none" else {"_preset": spec.preset})


def run_spec(spec: RunSpec, place: Path | NewRunIn, resume: bool) -> None:
    """Train the run that `spec` describes."""
    run, policy = dict(vars(spec.run)), policy_class(spec.policy, spec.algorithm)
    run["steps"], run["evaluate"] = run.pop("total_steps"), spec.command.evaluate
    run["callback"] = _callback_of(spec)
    run_exp(spec.env_name, policy, hyperparameters(spec), dir_name=place, resume=resume, **run)


def _callback_of(spec: RunSpec) -> "Callback | None":
    """The function that `--callback` names. This imports its module."""
    from hrl.hierarchy.compose import code_named
    from hrl.training.monitor import with_log_dir

    if (name := spec.command.callback) is None:
        return None
    function = code_named("callback", name, "on_row")
    try:
        signature(with_log_dir(function, None)).bind("", {})
    except (TypeError, ValueError):
        raise UserError(f"callback {name} is no function of (log, row); name one") from None
    return function


def run_exp(
    env: Any,
    policy: "type[Agent]",
    hp: Mapping[str, Any],
    steps: int | None = None,
    dir_name: "str | PathLike[str] | NewRunIn | None" = None,
    evaluate: bool | None = None,
    seed: int | None = RunConfig.seed,
    eval_interval: int | None = None,
    log_interval: int | None = None,
    save_interval: int | None = None,
    initial_exploration_steps: int | None = None,
    ckpt_path: str | PathLike[str] | None = None,
    *,
    resume: bool = False,
    callback: "Callback | None" = None,
) -> Path | None:
    """Build `OffPolicyRLAlgorithm(policy, env, **hp)`, train it, and return the run directory.

    It first seeds `random`, `numpy.random` and torch, for environments that draw from those. An
    argument that is None takes the value of `hp["preset"]`, if there is one, or the flag's default.

    Args:
        steps: the number of steps to train; None takes `hp["total_steps"]`.
        dir_name: the run directory; with None, nothing is written.
        evaluate: whether to build `env` for evaluation too.
        resume, callback: as for `OffPolicyRLAlgorithm.learn`.
    """
    # Imported here, since `hrl.cli` offers this function and must load no torch.
    from hrl.experiments.next_steps import next_steps
    from hrl.seeding import seed_globals
    from hrl.training.algorithm import OffPolicyRLAlgorithm

    if seed is not None:
        seed_globals(RunConfig(seed=seed).seed)
    eval_env = env if evaluate else None if evaluate is None else []
    with closing(OffPolicyRLAlgorithm(policy, env, eval_env, **hp)) as algorithm:
        if save_interval is None:  # `learn` has another default for it
            save_interval = algorithm._spec.run.save_interval
        intervals = log_interval, eval_interval, save_interval, initial_exploration_steps
        algorithm.learn(
            steps, dir_name, seed, *intervals, ckpt_path, resume=resume, callback=callback
        )
    path = algorithm.log_dir
    if path:
        _draw_learning_curve(path)
    if path and hp.get("verbose"):
        say(f"The run is in {path}")
        for line in next_steps(path, env, hp.get("env_kwargs")):
            say(f"  {line}")
    return path


def dry_run(text: str) -> dict[str, str]:
    """Build the run of a JSON spec, so that its errors show early. Return its source files."""
    from hrl.training.algorithm import RLAlgorithm

    spec = RunSpec.from_json(text).but(env_processes=1, ray=None)
    _callback_of(spec)
    policy, env = policy_class(spec.policy, spec.algorithm), spec.env_name
    eval_env = env if spec.command.evaluate else None
    with closing(RLAlgorithm(policy, env, eval_env, **hyperparameters(spec))) as built:
        if spec.run.ckpt_path is not None:
            built.load(spec.run.ckpt_path)
        built._take_pretrained_levels()
        return built._source_files


def _draw_learning_curve(path: Path) -> None:
    try:
        from hrl.experiments.plots.learning_curve import save_learning_curve

        if not add_file(path, "learning_curve.png"):
            raise FileExistsError(f"{path / 'learning_curve.png'} is not this run's, and stays")
        save_learning_curve(path)
    except Exception as error:  # a failed plot must not stop the seeds that follow
        warn(f"the learning curve was not drawn: {error}")
