"""The runs of a sweep: their settings, and how far each has come."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from hrl.config.algorithms import SETTINGS, other_policy, usual_policy
from hrl.config.fields import Effect
from hrl.config.resolve import Request, RunSpec, choose, resolve
from hrl.errors import UserError, say, warn
from hrl.experiments.plots import EVALUATION
from hrl.experiments.sweeps import env_options
from hrl.experiments.sweeps.grid import Arm
from hrl.experiments.training import begun_in, policy_class, request_for, specs_of_seeds
from hrl.hierarchy.compose import with_method
from hrl.storage.checkpoints import STOPPED, Damaged, checkpoints_in, read_checkpoint
from hrl.storage.columns import read_columns
from hrl.storage.record import COMMAND, Record
from hrl.storage.run_directory import refuse_occupied
from hrl.training.resume import check_settings, run_names, run_record


class Trial(NamedTuple):
    """The run of `spec`, in the run directory `root / name`."""

    number: int
    root: Path
    name: Path  # <task>/<arm>/seed-<n>
    spec: RunSpec
    command: Sequence[str] | None  # which its run.json records

    @property
    def folder(self) -> Path:
        return self.root / self.name

    @property
    def cores(self) -> int:
        """The number of cores that it can keep busy, since it steps and updates in turn."""
        return max(self.spec.loop.threads, self.spec.loop.env_processes)

    @property
    def gpus(self) -> int:
        return int(self.spec.loop.device != "cpu")

    def has_begun(self, source_files: dict[str, str] | None = None) -> bool:
        """Whether the folder holds this run. Raises if it holds another, or had other sources."""
        if not (self.folder / "run.json").exists():
            refuse_occupied(self.folder, resume=True)
            return False
        expected = _record(self.spec)._replace(source_files=source_files)
        with warnings.catch_warnings(action="ignore"):  # the run itself repeats them
            check_settings(Record.read(self.folder / "run.json"), expected, self.folder)
        return True

    def is_finished(self) -> bool:
        """Whether its last checkpoint and its last evaluation have been written.

        A run that its callback ended is finished too.
        """
        total = self.spec.run.total_steps
        if not self.has_begun() or not checkpoints_in(self.folder):
            return False
        try:
            is_stopped = read_checkpoint(self.folder, ["controller"]).description.get(STOPPED)
        except Damaged:
            return False
        if is_stopped or self.saved_steps() < total:
            return bool(is_stopped)
        # A run also saves when its evaluation fails.
        return not self.spec.command.evaluate or self._evaluated_steps() >= total

    def saved_steps(self) -> int:
        """The step of its newest checkpoint."""
        found = checkpoints_in(self.folder)
        return int(found[-1].name.removeprefix("itr-")) if found else 0

    def _evaluated_steps(self) -> float:
        try:
            return max(read_columns(self.folder / "eval_0.csv", [EVALUATION.x])[2][EVALUATION.x])
        except (UserError, LookupError, ValueError):  # resuming writes the file anew
            return 0


def _record(spec: RunSpec) -> Record:
    """What the run.json of `spec` will say."""
    named = run_names(policy_class(spec.policy, spec.algorithm), spec.env_name)
    settings = with_method(spec.settings, spec.values.get("method"))
    rest = spec.run, spec.command.evaluate, spec.preset
    return Record.of(run_record(named, spec.loop, settings, *rest) | {"date/time": ""})


def plan(arms: Sequence[Arm], seeds: Sequence[int], root: Path) -> list[Trial]:
    """List the trials. This raises whatever can be found without building a policy."""
    trials: list[Trial] = []
    seen: dict[str, Path] = {}
    for _, on_one_task in groupby(arms, lambda arm: arm.task):
        resolved = _resolve_arms(list(on_one_task), root)
        for arm, request, spec in resolved:
            names = [arm.folder / f"seed-{seed}" for seed in seeds]
            with errors_prefixed(arm.folder):
                env_options.refuse_overridden(spec, arm.varied_options)
                twin = seen.setdefault(repr(_record(spec)), arm.folder)
                specs = specs_of_seeds(request, spec, seeds, [root / name for name in names])
            if twin != arm.folder:
                warn(f"{twin} and {arm.folder} have the same settings, and so the same runs")
            for flag, reason in spec.idle(arm.settings.keys() & SETTINGS.keys()).items():
                warn(f"{arm.folder}: --{flag} has no effect {reason}")
            for name, own in zip(names, specs, strict=True):
                trials.append(Trial(len(trials), root, name, own, COMMAND.get()))
        _warn_of_training_only([spec for _, _, spec in resolved])
    return trials


def _warn_of_training_only(specs: Sequence[RunSpec]) -> None:
    """Warn of options in which the arms of one task differ, and which its evaluation fixes."""
    each = [spec.loop.env_kwargs or {} for spec in specs]
    differing = {k for own in each for k in own if any(own[k] != other.get(k) for other in each)}
    if fixed := {key for spec in specs for key in env_options.fixed_in_evaluation(spec, differing)}:
        keys = ", ".join(sorted(fixed))
        warn(f"{specs[0].env_name}: evaluation fixes {keys}, so that varies in training only")


def _resolve_arms(arms: Sequence[Arm], root: Path) -> list[tuple[Arm, Request, RunSpec]]:
    """Resolve the arms on one task together. An arm that has begun keeps its recorded settings."""
    requests = [_request(arm) for arm in arms]
    with errors_prefixed(arms[0].folder.parent):
        choices = choose(requests)
    if len({repr(request.typed.get("meta_period")) for request in requests}) > 1:
        for names in {", ".join(choice.by_period) for choice in choices} - {""}:
            say(f"{arms[0].task}: the preset varies these with meta_period, unless set: {names}")
    resolved, outdated, any_new = [], [], False
    for arm, request, choice in zip(arms, requests, choices, strict=True):
        with errors_prefixed(arm.folder):
            spec = new = resolve(request, choice=choice)
            if record := begun_in(root / arm.folder, request.policy):
                spec = resolve(request, record)
        any_new |= record is None
        if difference := _difference(spec, new):
            outdated.append(f"{arm.folder} began with {difference}")
        resolved.append((arm, request, spec))
    if outdated and any_new:
        raise UserError(
            f"{outdated[0]}, so the new arms would differ from it in more than is varied; "
            "add that setting to the command, or choose another --log_dir"
        )
    for text in outdated:
        warn(f"{text}, and keeps it")
    return resolved


def _request(arm: Arm) -> Request:
    with errors_prefixed(arm.folder):
        if not arm.task or arm.task.startswith("-") or not arm.task.isprintable():
            raise UserError(f"{arm.task[:100]!r} is not a task; hrl envs lists some")
        of_method = dict(arm.settings)
        policy = of_method.pop("policy", None) or usual_policy(of_method.get("alg"))
        typed = {name: of_method.pop(name) for name in arm.settings if name in SETTINGS}
        if of_method:
            typed["method_kwargs"] = (typed.get("method_kwargs") or {}) | of_method
        for name in typed:
            if elsewhere := other_policy(name, policy):
                raise UserError(elsewhere)
        if arm.varied_options:
            env_options.try_one_step(arm.task, typed["env_kwargs"])
        return request_for(arm.task, policy, typed)


def _difference(begun: RunSpec, new: RunSpec) -> str:
    """The first setting in which a started arm differs from the same arm started now."""
    if begun.preset != new.preset:
        return f"--preset {begun.preset}"
    for name, value in begun.in_force.items():
        learned = SETTINGS[name].effect in (Effect.MEANING, Effect.SHAPE, Effect.LEARNING)
        if learned and name not in ("seed", "total_steps") and value != new.in_force.get(name):
            return f"{name} {value} and not {new.in_force.get(name)}"
    return ""


@contextmanager
def errors_prefixed(setting: Path) -> Iterator[None]:
    """Prefix a `UserError` with the folder of the arm that caused it."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{setting}: {error}") from error
