"""From what was asked for to the settings of a run. Every command, and Python, comes through here.

A setting takes its default, then the algorithm's, then the preset's or the stored run's, and last
what was typed or assigned.
"""

import json
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

from hrl.config import algorithms, presets
from hrl.config.algorithms import ALGORITHMS, POLICIES, SETTINGS, policy_configs, settings_for
from hrl.config.fields import Conflict, When, pick, plain
from hrl.config.policy import PolicySettings, check_dataset
from hrl.config.presets.rows import ByLevel, ByPeriod, ByRole, Preset, Task, Values
from hrl.config.run import CommandConfig, LoopConfig, RunConfig
from hrl.errors import UserError


class Request(NamedTuple):
    """A task, a kind of policy, and the settings that were typed or assigned."""

    task: Task
    policy: str
    typed: Mapping[str, Any]

    @property
    def algorithm(self) -> str:
        usual = CommandConfig.alg if self.typed.get("dataset") is None else "IQL"
        return algorithms.algorithm_named(self.typed.get("alg", usual))


class Choice(NamedTuple):
    """The preset of a run: its values, and the names of those that gave way to typed flags."""

    name: str
    values: Mapping[str, Any]
    displaced: Sequence[str] = ()
    by_period: Sequence[str] = ()  # the settings whose values it derived from meta_period
    note: str = ""


class RunSpec:
    """All the settings of one run, checked. Those that `values` lacks have their defaults."""

    def __init__(
        self, env_name: str, policy: str, algorithm: str, preset: str, values: Mapping[str, Any]
    ) -> None:
        self.env_name, self.policy, self.algorithm = env_name, policy, algorithm
        self.preset, self.values = preset, values
        self.displaced: Sequence[str] = ()  # the preset's settings that gave way
        self.note = ""  # why the run took its preset, where that is not plain
        self.command = CommandConfig(**pick(CommandConfig, values))
        self.run = RunConfig(**pick(RunConfig, values))
        self.loop = LoopConfig(**pick(LoopConfig, values))
        kind, groups = POLICIES[policy], policy_configs(algorithm, policy)
        kwargs = {k: v for group in groups for k, v in pick(group, values).items()}
        made = PolicySettings.from_kwargs(algorithm, kind.hierarchical, kwargs, kind.multiagent)
        check_dataset(made, self.loop)
        self.settings = made.holding(self.loop.nb_rollout_steps, self.loop.num_envs)
        self.by_level = [(*own, self.command, self.run, self.loop) for own in made.by_level]

    @cached_property
    def in_force(self) -> dict[str, Any]:
        """The checked value of every setting that a record lists, so that equal ones are equal."""
        run = {"evaluate": self.command.evaluate, **vars(self.run), **vars(self.loop)}
        return run | self.settings.to_kwargs()

    def idle(self, names: Collection[str]) -> dict[str, str]:
        """Those of the named settings that have no effect in this run, each with the reason."""
        used, reasons = settings_for(self.algorithm, self.policy), {}
        for name in sorted(names):
            if name not in used:
                other = name in settings_for(self.algorithm)
                reasons[name] = (
                    f"with --policy {self.policy}" if other else f"with {self.algorithm}"
                )
            for need in SETTINGS[name].needs:
                if all(need.holds(groups) is False for groups in self.by_level):
                    reasons.setdefault(name, str(~need))
        return reasons

    def but(self, **values: Any) -> Self:
        """A copy with other values for some settings."""
        values = {**self.values, **values}
        return type(self)(self.env_name, self.policy, self.algorithm, self.preset, values)

    def to_json(self) -> str:
        """The spec as text, for a child process."""
        values = {name: plain(value) for name, value in self.values.items()}
        try:
            return json.dumps([self.env_name, self.policy, self.algorithm, self.preset, values])
        except TypeError as error:
            raise UserError(f"settings reach other processes as JSON ({error}); use text") from None

    @classmethod
    def from_json(cls, text: str) -> Self:
        return cls(*json.loads(text))


def resolve(request: Request, stored: Any = None, choice: Choice | None = None) -> RunSpec:
    """The checked settings of a run.

    Args:
        stored: the `Record` of a run to resume or repeat, which then takes the place of the preset.
        choice: the preset that `choose` found for this arm of a sweep.
    """
    if stored is not None:
        request = request._replace(typed={"alg": stored.algorithm, **request.typed})
        choice = _as_recorded(stored, request)
    return _spec(request, choice or choose([request])[0])


def _spec(request: Request, choice: Choice) -> RunSpec:
    algorithm, layers = request.algorithm, {**choice.values, **request.typed}
    used = settings_for(algorithm, request.policy)
    algorithms.refuse_foreign(algorithm, request.typed)
    values = {**ALGORITHMS[algorithm].defaults, **{k: v for k, v in layers.items() if k in used}}
    spec = RunSpec(request.task.name, request.policy, algorithm, choice.name, values)
    spec.displaced, spec.note = choice.displaced, choice.note
    return spec


def _as_recorded(stored: Any, request: Request) -> Choice:
    if (named := request.typed.get("preset") or stored.preset).lower() != stored.preset:
        raise UserError(f"that run took the preset {stored.preset} and not {named}; drop --preset")
    # Another algorithm has its own defaults.
    own, same = settings_for(stored.algorithm), stored.algorithm == request.algorithm
    values = {
        name: value
        for name, value in stored.settings.items()
        if (option := own.get(name))
        and not (option.transient or option.external or option.kind is dict)
        and (same or plain(value) != option.default)
    }
    return Choice(stored.preset, values)


def choose(arms: Sequence[Request]) -> list[Choice]:
    """Choose the preset once for runs that will be compared, such as a sweep's arms on one task.

    The arms that name no preset all take the first row that suits them all. A value that gives way
    in one arm does so in every arm, so the arms differ only in what was typed, and in the
    values that a method defines by a typed `meta_period`.
    """
    tasks = [arm.task for arm in arms]
    unnamed = [arm for arm in arms if arm.typed.get("preset") is None]

    def serves(row: Preset) -> bool:
        fits = unnamed and row.unasked and all(row.trains(a.policy, a.algorithm) for a in unnamed)
        return bool(fits) and all(map(row.suits, tasks)) and all(_can_use(row, a) for a in unnamed)

    common = next(filter(serves, presets.PRESETS[:-1]), presets.PRESETS[-1])
    rows = [common if arm.typed.get("preset") is None else _named(arm, tasks) for arm in arms]
    dropped: dict[str, set[str]] = {}
    for row, arm in zip(rows, arms, strict=True):
        dropped.setdefault(row.name, set()).update(_displaced(row, arm))
    return [_choice_from(row, arm, dropped[row.name]) for row, arm in zip(rows, arms, strict=True)]


def _values_of(row: Preset, arm: Request) -> Values:
    horizon, agents = (SETTINGS[x].checked(arm.typed.get(x)) for x in ("horizon", "n_agents"))
    twin = arm.typed.get("twin", arm.typed.get("env_processes", 1) == 1)
    return row.values_for(arm.algorithm, arm.task, horizon, agents, twin)


def _choice_from(row: Preset, arm: Request, dropped: set[str]) -> Choice:
    """The row's values for this arm, at its depth and period, without the `dropped` ones."""
    whole = _values_of(row, arm)
    layers = {**whole, **arm.typed}

    def in_force(name: str) -> Any:
        return SETTINGS[name].checked(layers.get(name, SETTINGS[name].default))

    def worked_out(value: Any) -> Any:
        if isinstance(value, ByPeriod):
            periods = in_force("meta_period")
            return value.of(max(periods) if isinstance(periods, tuple) else periods)
        return (
            value.spread(in_force("num_levels")) if isinstance(value, ByLevel | ByRole) else value
        )

    values = {name: worked_out(value) for name, value in whole.items() if name not in dropped}
    by_period = [name for name in values if isinstance(layers[name], ByPeriod)]
    displaced = [
        name for name in whole if name in dropped and whole[name] and name not in arm.typed
    ]
    return Choice(row.name, values, displaced, by_period, row.note)


def _displaced(row: Preset, arm: Request) -> set[str]:
    """The row's settings that conflict with what was typed, or that follow something changed."""
    offered = _values_of(row, arm).keys() - arm.typed.keys()
    untouched = arm._replace(typed={k: v for k, v in arm.typed.items() if SETTINGS[k].essential})
    dropped: set[str] = set()
    while offered - dropped:
        try:
            now = _spec(arm, _choice_from(row, arm, dropped))
            tuned = _spec(untouched, _choice_from(row, arm, set()))
        except Conflict as conflict:
            more = offered.intersection(conflict.names)
        except UserError:  # which `resolve` raises again, for this arm alone
            break
        else:
            leads = ((name, lead) for name in offered for lead in SETTINGS[name].follows)
            more = {name for name, lead in leads if _changed(lead, tuned, now)}
        if more <= dropped:
            break
        dropped |= more
    return dropped


def _changed(lead: str | When, tuned: RunSpec, now: RunSpec) -> bool:
    if isinstance(lead, str):
        return bool(tuned.in_force.get(lead) != now.in_force.get(lead))
    return bool(lead.holds(tuned.by_level[0]) and not lead.holds(now.by_level[0]))


def _can_use(row: Preset, arm: Request) -> bool:
    """Whether every typed flag works under this row as well as under the plain defaults."""
    changed = [k for k, v in arm.typed.items() if v != SETTINGS[k].default]

    def objections(choice: Choice) -> set[str]:
        try:
            return set(_spec(arm, choice).idle(changed))
        except UserError:
            return {"refused", *arm.typed}

    if any(value and SETTINGS[name].published for name, value in arm.typed.items()):
        return False
    if arm.typed.get("method") and _values_of(row, arm).get("planner"):
        return False  # its hooks may be for the top level's learner
    if row.many_copies and _ends_no_episode(row, arm):
        return False
    under_row = objections(_choice_from(row, arm, _displaced(row, arm)))
    return under_row <= objections(Choice("none", {}))


def _ends_no_episode(row: Preset, arm: Request) -> bool:
    """Whether the row's copies of the environment would share too few steps to end an episode."""
    values = {**_values_of(row, arm), **arm.typed}
    steps, copies, horizon = (
        SETTINGS[name].checked(values.get(name)) for name in ("total_steps", "num_envs", "horizon")
    )
    return bool(copies > 1 and steps < copies * (horizon or arm.task.traits().horizon or 1))


def _named(arm: Request, tasks: Sequence[Task]) -> Preset:
    """The first row of the name that was typed that suits the tasks."""
    name, policy, algorithm = str(arm.typed["preset"]).lower(), arm.policy, arm.algorithm
    fitting = [row for row in presets.PRESETS if row.trains(policy, algorithm)]
    for row in fitting:
        if row.name == name and all(map(row.suits, tasks)):
            return row
    for row in fitting:
        if row.name == name and row.needs:
            raise UserError(f"the preset {name} needs {row.needs}; leave --preset out")
    suiting = [row for row in presets.PRESETS if all(map(row.suits, tasks))]
    forms = [(row.policy, alg) for row in suiting if row.name == name for alg in row.values]
    ways = dict.fromkeys(
        f"--policy {p} --alg {a}" for p, a in forms if p == policy or a == algorithm
    )
    others = dict.fromkeys(row.name for row in suiting if row in fitting)
    elsewhere = [row.tuned_on for row in fitting if row.name == name and row.tuned_on]
    raise UserError(
        f"there is no preset {name!r} for {algorithm} with the {policy} policy"
        + f", except on {' and '.join(elsewhere)}" * bool(elsewhere)
        + f"; use {' or '.join([*ways, '--preset ' + ' or '.join(others)])}"
    )
