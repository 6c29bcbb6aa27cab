"""Which runs make one curve, what it is called, and how the curves' settings differ."""

import os
from collections.abc import Callable, Sequence
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple, Self

from hrl.config.algorithms import ALGORITHMS, Algorithm, with_effect
from hrl.config.fields import Effect, options
from hrl.config.learner import LevelConfig
from hrl.config.run import LoopConfig
from hrl.errors import UserError, warn
from hrl.experiments.plots.runs import LARGEST, Run, find_runs

MAX_TASKS = 30
MAX_CURVES = 40  # of one task
# What may differ between repeats of one experiment, since it does not change what is learned.
INCIDENTAL = frozenset(with_effect(Effect.METRICS, Effect.ROUNDING, Effect.NOTHING))
INCIDENTAL |= {"seed", "date/time", "command", "versions", "_init_setup_model"}
_FIRST_IN_LABELS = ("env_name", "policy_name", "algorithm", "preset")
UNRECORDED = "-"


class Point(NamedTuple):
    """A value of the setting on the x axis."""

    setting: str
    text: str
    number: float | None  # None unless the value is a finite number

    @classmethod
    def of(cls, setting: str, value: Any) -> Self:
        is_number = type(value) in (int, float) and abs(value) < LARGEST
        text = as_text(value).lower() if isinstance(value, bool | None) else as_text(value)
        return cls(setting, text, float(value) if is_number else None)


class Group(NamedTuple):
    """The runs of one curve. `task` names its panel, and is empty if there is only one."""

    label: str
    runs: list[Run]
    task: str = ""
    point: Point | None = None  # where it lies on the line `label`, if the x axis is a setting

    def setting(self, name: str) -> str:
        """A setting's value as text, or its several values if the runs were pooled."""
        values = (as_text(settings_of(run).get(name, UNRECORDED)) for run in self.runs)
        return " | ".join(dict.fromkeys(values))


@cache
def _defaults(algorithm: str) -> dict[str, Any]:
    """The defaults, for the settings that a run of an earlier release does not list."""
    own = ALGORITHMS.get(algorithm, Algorithm("", LevelConfig))
    configs = *own.configs, own.hierarchy, own.team, LoopConfig
    found = {name: option.default for config in configs for name, option in options(config).items()}
    del found["env_kwargs"]  # each of its keys is a setting
    return found


def settings_of(run: Run) -> dict[str, Any]:
    return _defaults(as_text(run.record.get("algorithm"))) | run.record


def _experiment(run: Run) -> str:
    """The settings that identify a run's experiment, as text."""
    return as_text({k: v for k, v in settings_of(run).items() if k not in INCIDENTAL})


def as_text(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {as_text(value[key])}" for key in sorted(value)) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(as_text, value)) + "]"
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def task_of(run: Run) -> str:
    return as_text(run.record.get("env_name") or UNRECORDED)


def runs_by_folder(folders: Sequence[Path]) -> list[list[Run]]:
    """The runs in each folder. Raises if there is none at all."""
    found = [find_runs(folder) for folder in folders]
    if not any(found):
        raise UserError(f"found no run in {folders[0]}; name a folder with a train.csv below it")
    for folder, runs in zip(folders, found, strict=True):
        if not runs:
            warn(f"{folder} holds no run")
    return found


def group_runs(
    found: Sequence[list[Run]],
    folders: Sequence[Path],
    names: Sequence[str] | None,
    pool: bool,
    by_settings: bool = False,
) -> list[Group]:
    """A group for each setting in each folder, or with `pool` for each folder.

    If a folder holds several tasks, as a sweep's may, each task is grouped by itself.

    Args:
        found: the runs of each folder.
        by_settings: whether to label groups by their settings, even if each has its own subfolder.
    """
    by_task = any(len(set(map(task_of, runs))) > 1 for runs in found)
    tasks: dict[str, list[Group]] = {}
    for name, runs in zip(names or _short_names(folders), found, strict=True):
        prefix = f"{name}: " if names or len(folders) > 1 else ""
        several = len(split(runs, _experiment)) > 1
        for task, some in split(runs, task_of if by_task else lambda _: "").items():
            groups = tasks.setdefault(task, [])
            parts = [Group(name, part) for part in split(some, _experiment).values()]
            if len(tasks) > MAX_TASKS or len(groups) + (1 if pool else len(parts)) > MAX_CURVES:
                raise UserError(
                    f"a figure holds up to {MAX_TASKS} tasks of {MAX_CURVES} curves each; "
                    "name fewer folders, or folders further down"
                )
            if pool and len(parts) > 1:
                differing = ", ".join(_distinguishing(parts))
                warn(f"{name} is pooled, though its runs differ in {differing}")
            if pool or not several or (by_settings and len(parts) == 1):
                groups.append(Group(name, some))
            else:
                labelled = _labelled(parts, by_settings)
                groups += [Group(prefix + part.label, part.runs) for part in labelled]
    return [group for task, groups in tasks.items() for group in _numbered(groups, task)]


def split(runs: Sequence[Run], key: Callable[[Run], str]) -> dict[str, list[Run]]:
    parts: dict[str, list[Run]] = {}
    for run in runs:
        parts.setdefault(key(run), []).append(run)
    return parts


def _numbered(groups: Sequence[Group], task: str) -> list[Group]:
    """The groups of one task, with a number after any label that is empty or repeated."""
    labels = [group.label for group in groups]
    return [
        Group(label if label and labels.count(label) == 1 else f"{label} #{number}", runs, task)
        for number, (label, runs, *_) in enumerate(groups, start=1)
    ]


def _short_names(folders: Sequence[Path]) -> list[str]:
    """The paths without the parents that they share."""
    paths = [Path(os.path.normpath(folder.absolute())) for folder in folders]
    parents = zip(*(path.parent.parts for path in paths), strict=False)
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, parents)))
    return ["/".join(path.parts[shared:]) for path in paths]


def _labelled(groups: Sequence[Group], by_settings: bool) -> list[Group]:
    """Label each group by its own folder if each has one, and otherwise by its settings."""
    homes = [Path(os.path.commonpath([run.path.parent for run in g.runs])) for g in groups]
    labels = _short_names(homes)
    if by_settings or len(set(labels)) < len(groups):
        names = _distinguishing(groups)
        labels = [", ".join(f"{name}={g.setting(name)[:40]}" for name in names) for g in groups]
    return [Group(label, group.runs) for label, group in zip(labels, groups, strict=True)]


def _distinguishing(groups: Sequence[Group]) -> list[str]:
    """A few settings that are enough to tell the groups apart."""
    chosen: list[str] = []
    kinds = 1
    for name, _ in differences(groups):
        more = len({tuple(group.setting(n) for n in (*chosen, name)) for group in groups})
        if more > kinds:
            chosen, kinds = [*chosen, name], more
    return chosen


def differences(groups: Sequence[Group]) -> list[tuple[str, list[str]]]:
    """Each setting that is not the same in all groups, with each group's value."""
    recorded = {name for group in groups for run in group.runs for name in run.record}
    names = [*_FIRST_IN_LABELS, *sorted(recorded.difference(_FIRST_IN_LABELS, INCIDENTAL))]
    rows = [(name, [group.setting(name) for group in groups]) for name in names]
    # Those that only some groups have, such as TD3's noise, come last.
    return sorted((row for row in rows if len(set(row[1])) > 1), key=lambda r: UNRECORDED in r[1])
