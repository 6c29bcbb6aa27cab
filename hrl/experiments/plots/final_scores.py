"""Grouping for a plot of final scores against a setting: a line's runs, split by its values."""

from collections.abc import Sequence
from pathlib import Path

from hrl import h_baselines
from hrl.config.algorithms import SETTINGS
from hrl.errors import UserError, did_you_mean, warn
from hrl.experiments.plots import ENV_OPTION
from hrl.experiments.plots.grouping import (
    INCIDENTAL,
    UNRECORDED,
    Group,
    Point,
    as_text,
    group_runs,
    settings_of,
    split,
    task_of,
)
from hrl.experiments.plots.runs import Run, natural_key

MAX_VALUES = 200
_RECORDED_AS = {"alg": "algorithm", "policy": "policy_name"}
_RECORDED_AS |= {spelling: name for name, spelling in h_baselines.SPELLINGS.items()}
_VARIED = "(varied)"


def setting_named(x: str, runs: Sequence[Run]) -> str | None:
    """The recorded setting that `--x` names, or None if it is to be read as a column."""
    recorded = {name for run in runs if run.record for name in settings_of(run)}
    if (name := _RECORDED_AS.get(x, x)) in recorded:
        return name
    if not recorded or any(run.has_column(x) for run in runs):
        return None
    if ENV_OPTION + x in recorded:
        return ENV_OPTION + x
    varied = [name.removeprefix(ENV_OPTION) for name in _varied(runs)]
    near = did_you_mean(x.removeprefix(ENV_OPTION), varied)
    if near or x in SETTINGS or x.startswith(ENV_OPTION):
        raise UserError(f"the runs have no column or setting {x}{near}; {_advice(runs)}")
    return None


def group_by_value(
    found: Sequence[list[Run]],
    folders: Sequence[Path],
    names: Sequence[str] | None,
    pool: bool,
    setting: str,
) -> tuple[list[Group], list[Group]]:
    """The group of each line, and the group of each point on those lines."""
    everything = [run for runs in found for run in runs]
    points = {}
    for run in everything:
        if run.record and setting in (own := settings_of(run)):
            points[run.path] = Point.of(setting, own[setting])
    values = {point.text for point in points.values()}
    if len(values) == 1:
        raise UserError(
            f"every run with {setting} has the value {min(values)}; {_advice(everything)}"
        )
    if len(values) > MAX_VALUES:
        raise UserError(f"{setting} has over {MAX_VALUES} values; name fewer runs")
    for run in everything:
        if run.path not in points:
            warn(f"{run.path} records no {setting}, and is left out")
    found = [[run for run in runs if run.path in points] for runs in found]
    if not names and all(len({points[run.path].text for run in runs}) < 2 for runs in found):
        found, folders = [[run for runs in found for run in runs]], [_common_parent(folders)]
    masked = [_masked(runs, setting) for runs in found]
    lines = group_runs(masked, folders, names, pool, by_settings=True)
    groups = []
    for line in lines:
        by_value = split(line.runs, lambda run: points[run.path].text).values()
        some = [line._replace(runs=runs, point=points[runs[0].path]) for runs in by_value]
        groups += sorted(some, key=lambda group: rank(points[group.runs[0].path]))
    return lines, groups


def rank(point: Point) -> tuple[bool, float, list[str | float]]:
    """A sort key that puts numbers in their order, and the other values after them."""
    return point.number is None, point.number or 0, natural_key(point.text)


def _common_parent(folders: Sequence[Path]) -> Path:
    paths = [folder.resolve() for folder in folders]
    shared = (p for p in paths[0].parents if all(path.is_relative_to(p) for path in paths))
    return folders[0] if len(folders) == 1 else next(shared, folders[0])


def _masked(runs: Sequence[Run], setting: str) -> list[Run]:
    """The runs with one value for `setting`, and for all that changes only along with it.

    Those would otherwise split a line into single points, as TD3's noise does for `algorithm`.
    """
    masked = []
    for some in split(runs, lambda run: "" if setting == "env_name" else task_of(run)).values():
        by_value = split(some, lambda run: as_text(settings_of(run)[setting])).values()
        within = {name for alike in by_value for name in _varied(alike)}
        along = [name for name in _varied(some) if name != setting and name not in within]
        if along and setting not in ("algorithm", "policy_name", "preset", "env_name"):
            warn(f"these change along with {setting}, and so along a line: {', '.join(along)}")
        same = dict.fromkeys([setting, *along], _VARIED)
        masked += [run._replace(record=settings_of(run) | same) for run in some]
    return masked


def _varied(runs: Sequence[Run]) -> list[str]:
    """The settings that are not the same in all runs."""
    each = [settings_of(run) for run in runs]
    names = sorted({name for own in each for name in own} - INCIDENTAL)
    return [name for name in names if len({as_text(own.get(name, UNRECORDED)) for own in each}) > 1]


def _advice(runs: Sequence[Run]) -> str:
    if varied := _varied(runs):
        return f"give --x a setting in which they differ: {', '.join(varied)[:500]}"
    return "vary one with hrl sweep --vary, or leave --x out"
