"""What a run records about itself in `run.json`, and how it resumes from that and a checkpoint."""

import platform
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import hrl
from hrl.agents.base import Agent, settings_of, team_spec_of
from hrl.config.algorithms import with_effect
from hrl.config.fields import Effect
from hrl.config.policy import PolicySettings
from hrl.config.run import LoopConfig, RunConfig
from hrl.envs.adapters.wrappers import attribute
from hrl.envs.teams.spec import TeamSpec
from hrl.errors import UserError
from hrl.storage import migrate
from hrl.storage.checkpoints import (
    RESUME,
    Checkpoint,
    Damaged,
    checkpoints_in,
    damage_reported,
    read_checkpoint,
    set_aside,
)
from hrl.storage.files import digest, json_bytes
from hrl.storage.record import COMMAND, Record
from hrl.storage.snapshots import unpack
from hrl.training.collector import Collector
from hrl.training.environments import RunEnvironments
from hrl.training.monitor import Monitor

_HARDWARE = with_effect(Effect.ROUNDING)
_MAY_CHANGE = [*with_effect(Effect.NOTHING), *_HARDWARE, "total_steps"]


_LIBRARIES = ("gymnasium", "mujoco", "numpy", "torch")
_version = cache(version)  # it is slow, and a sweep calls it for each arm


def run_names(policy: type[Agent], env_name: str) -> dict[str, str]:
    """The names of the environment, the policy and the algorithm."""
    return {"env_name": env_name, "policy_name": policy.__name__, "algorithm": policy.algorithm}


def source_files(envs: Iterable[Any], recorded: Iterable[Path]) -> dict[str, str]:
    """The names of the environments' files and of a data set's, by their SHA-256."""
    paths = {Path(path) for env in envs for path in attribute(env, "source_files") or ()}
    return {digest(path): path.name for path in sorted({*paths, *recorded})}


def run_record(
    named: Mapping[str, str],
    loop: LoopConfig,
    settings: PolicySettings,
    run: RunConfig,
    evaluate: bool,
    preset: str,
) -> dict[str, Any]:
    """The content of `run.json` but for its date and format: names, settings and provenance."""
    sections = {"run": vars(run), "loop": vars(loop), "policy_kwargs": settings.to_kwargs()}
    return {**named, **sections, "evaluate": evaluate, "preset": preset, **provenance()}


def provenance() -> dict[str, Any]:
    """The command that started the run, and the versions of the libraries."""
    return {
        "command": COMMAND.get(),
        "versions": {
            "hrl": hrl.__version__,
            "python": platform.python_version(),
            "platform": platform.platform(),
            **{name: _version(name) for name in _LIBRARIES},
        },
    }


def refuse_changes(
    before: Mapping[str, Any],
    now: Mapping[str, Any],
    may_change: Collection[str],
    length: str,
    path: Path,
) -> list[str]:
    """List the changed settings. Raise unless all `may_change` and `length` did not fall."""
    unequal = (name for name in now if before.get(name) != now[name])  # as a NaN always is
    changed = [name for name in unequal if json_bytes(before.get(name)) != json_bytes(now[name])]
    if refused := [name for name in changed if name not in may_change]:
        name = refused[0]
        raise UserError(
            f"cannot resume {path}: {name} was {before.get(name)!r:.300} and is now "
            f"{now[name]!r:.300}; repeat its settings, or start a new run from its networks "
            "with --ckpt_path"
        )
    if now[length] < before.get(length, 0):
        raise UserError(
            f"cannot resume {path}: {length} was {before[length]} and is now "
            f"{now[length]}; use as many, or more to extend the run"
        )
    return changed


def continuation(
    stored: Record,
    path: Path,
    run: RunConfig,
    seed: int | None,
    describe: Callable[[RunConfig], dict[str, Any]],
) -> tuple[RunConfig, Checkpoint | None]:
    """The settings with which the run at `path` continues, and the checkpoint to start from.

    Args:
        seed: the seed that the user gave; with None the stored one applies.
        describe: gives the record of a run. This raises if it is not that of the stored run.
    """
    if seed is None:
        run = replace(run, seed=stored.settings["seed"])
    if checkpoints_in(path / "checkpoints"):  # the warm start is done, and need not be named again
        run = replace(run, ckpt_path=stored.settings["ckpt_path"])
    described = describe(run)
    given = Record.of(described | {"date/time": stored.started})
    recorded = stored.settings["env_kwargs"]
    if migrate.records_options(stored.format_version, recorded, described["loop"]["env_kwargs"]):
        given.settings["env_kwargs"] = recorded
    check_settings(stored, given, path)
    return run, newest_whole_checkpoint(path)


def check_settings(stored: Record, given: Record, path: Path) -> None:
    """Raise if the run at `path` and this command describe different runs."""
    before, now = (
        {"env_name": r.env_name, "policy": r.policy_name, "alg": r.algorithm, **r.settings}
        for r in (stored, given)
    )
    if before.get("dataset") and now["dataset"]:  # it may have moved, and is known by its content
        now["dataset"] = before["dataset"]
    changed = refuse_changes(before, now, _MAY_CHANGE, "total_steps", path)
    if (old := stored.source_files) is not None and (new := given.source_files) is not None:
        for sha256 in sorted(old.keys() ^ new.keys()):
            raise UserError(
                f"cannot resume {path}: the file {(old | new)[sha256]} has "
                "changed since the run began; restore it, or start a new run from its networks "
                "with --ckpt_path"
            )
    inexact = [name for name in changed if name in _HARDWARE]
    inexact += [
        f"the version of {name}"
        for name, version in given.versions.items()
        if name != "platform" and stored.versions.get(name) != version
    ]
    if inexact:
        warnings.warn(f"the resume is no longer exact: {', '.join(inexact)} changed", stacklevel=2)


def _stored_team_spec(run: Path) -> TeamSpec | None:
    """The agents of the run's newest readable checkpoint, if it has one."""
    for folder in reversed(checkpoints_in(run / "checkpoints")):
        with suppress(Damaged), damage_reported(folder):
            return team_spec_of(read_checkpoint(folder, []))
    return None


def newest_whole_checkpoint(
    run: Path,
    groups: Collection[str] = ("controller", "learners"),
    check: Callable[[Checkpoint], object] = settings_of,
) -> Checkpoint | None:
    """Read the newest intact checkpoint, if there is any, and rename damaged later ones."""
    damaged: dict[Path, Damaged] = {}
    for folder in reversed(checkpoints_in(run / "checkpoints")):
        try:
            checkpoint = read_checkpoint(folder, [*groups, RESUME])
            with damage_reported(folder):
                check(checkpoint)
        except Damaged as damage:
            damaged[folder] = damage
            continue
        for later, reason in damaged.items():
            kept = set_aside(later).name
            outcome = f"it is kept as {kept}, and the run resumes from {folder.name}"
            warnings.warn(f"{reason.cause}; {outcome}", stacklevel=2)
        return checkpoint
    if damaged:
        raise UserError(
            f"cannot resume: {next(iter(damaged.values())).cause}, and no earlier one can take its "
            "place; start a new run from a whole checkpoint's networks with --ckpt_path"
        )
    return None


def restore(checkpoint: Checkpoint, policy: Agent, collector: Collector, monitor: Monitor) -> None:
    """Bring the networks, the environments, replay and the logs back to a checkpoint."""
    assert monitor.directory
    path = monitor.directory.path
    with damage_reported(path):
        snapshot = unpack(checkpoint.tensors[RESUME])
        networks = {k: v for k, v in checkpoint.tensors.items() if k != RESUME}
        policy.restore(checkpoint._replace(tensors=networks))
    exact = collector.resume(snapshot["collector"])  # an environment's own error is no damage
    with damage_reported(path):
        policy.resume(snapshot["policy"], cut=not exact)
        monitor.resume(snapshot["monitor"])


def with_stored_layout(
    run: Path, built: RunEnvironments, build: Callable[[TeamSpec], RunEnvironments]
) -> RunEnvironments:
    """Return `built`, or `build` them again if the stored run had other slots or goal entries."""
    stored = _stored_team_spec(run)
    if stored is None or _layout(stored) == _layout(built.training.team_spec):
        return built
    return built.replaced_by(partial(build, stored))


def _layout(team: TeamSpec) -> list[Any]:
    tasks = [
        (t.action_shape, t.subgoal_indices, t.finds_pictures, t.goal_in_info, t.sees_approaches)
        for t in team.tasks
    ]
    return [team.slots, team.aligns_goals, tasks, team.one_head]
