"""The names of the traffic tasks. A scenario is loaded only when an environment is made."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from functools import partial
from importlib import import_module
from math import inf
from typing import Any, NamedTuple

from hrl.envs.options import render_mode
from hrl.envs.traffic.factory import make_env
from hrl.envs.traffic.scenario import OPTIONS, TWIN, slots_for
from hrl.errors import UserError, did_you_mean

Options = Mapping[str, Any]


class Name(NamedTuple):
    """A built-in task."""

    team: bool
    evaluation: Sequence[Options]  # the extra options of each evaluation environment
    description: str
    scenario: str  # module:class, in `scenarios`
    settings: Options


NAMES: dict[str, Name] = {}
_PREFIXES = {"sumo:": "own_road:Scenario", "sumo-rl:": "signals:SignalScenario"}


def factory(name: str) -> Callable[..., Any] | None:
    """The function that makes `name` from its options, or None if it is no traffic task."""
    known = name in NAMES or name.removeprefix("multiagent-").startswith(tuple(_PREFIXES))
    return partial(make, name) if known else None


def names_no_file(name: str) -> bool:
    """Whether `name` is a built-in road, or one of the networks that come with sumo-rl."""
    prefix, _, source = name.removeprefix("multiagent-").partition(":")
    if prefix == "sumo-rl":
        return source in import_module("hrl.envs.traffic.scenarios.signals").SHIPPED
    return name in NAMES


def has_twin(name: object) -> bool:
    """Whether `name` is that of a built-in ring, or its Gymnasium id."""
    task = NAMES.get(IDS.get(name, name)) if isinstance(name, str) else None
    return task is not None and task.scenario.startswith("rings:")


def twin_options(name: Any, given: Options) -> Options:
    """The options that turn the task `name`, with those that are `given`, into its twin."""
    if not has_twin(name):
        raise UserError("only the built-in ring roads have a twin; use --no_twin")
    is_small = NAMES[IDS.get(name, name)].scenario == "rings:SmallRing"
    if not is_small or given.keys() & {"length", "lengths"}:
        return TWIN
    # A policy does badly at speeds that it never met, and the task's evaluation goes to 290 m.
    return TWIN | {"lengths": [205, 305]}


def make(name: str, /, **options: Any) -> Any:
    """The environment of a traffic name."""
    if name in NAMES:
        task = NAMES[name]
        path, settings, further = task.scenario, {"team": task.team, **task.settings}, []
    else:
        prefix, _, source = name.removeprefix("multiagent-").partition(":")
        path, settings, further = _PREFIXES[f"{prefix}:"], {"source": source}, ["team"]
    module, _, class_name = path.partition(":")
    scenario = getattr(import_module(f"hrl.envs.traffic.scenarios.{module}"), class_name)
    known = sorted([field.name for field in fields(scenario) if field.name in OPTIONS] + further)
    render_mode(options.pop("render_mode", None), [])
    for key in options:
        if key not in known:
            raise UserError(
                f"{name} has no option {key!r}{did_you_mean(key, known)}; use {', '.join(known)}"
            )
    given = {key: value for key, value in options.items() if value is not None}
    if name in NAMES and "slots" in known and "slots" not in given:
        given |= _more_slots(scenario(**settings), scenario(**settings | given))
    return make_env(scenario(**settings | given))


def _more_slots(own: Any, asked: Any) -> Options:
    """More slots, if the options ask for more automated vehicles than the task's default."""
    if asked.share <= own.share and (asked.inflow or 0) <= (own.inflow or inf):
        return {}
    return {
        "slots": max(own.slots, slots_for(asked.share * asked.jam_capacity)),
        "has_fixed_slots": False,
    }


def entry_point(name: str, **options: Any) -> Any:
    """`make` for Gymnasium, which passes keywords alone."""
    return make(name, **options)


def _add(
    name: str,
    scenario: str,
    description: str,
    evaluation: Sequence[Options] = ({},),
    **settings: Any,
) -> None:
    """Add a name that has a prefix, or the single-agent and multi-agent form of h-baselines'."""
    if name.startswith("yan:"):
        NAMES[name] = Name(settings.pop("team"), evaluation, description, scenario, settings)
    elif name.startswith("flow:"):
        team = name.startswith("flow:multiagent")
        NAMES[name] = Name(team, evaluation, description, scenario, settings | {"whole_goal": True})
    else:
        NAMES[name] = Name(False, evaluation, description, scenario, settings)
        # Only single agents are evaluated with a reward of their own.
        shared = [{k: v for k, v in each.items() if k != "speed_reward"} for each in evaluation]
        NAMES[f"multiagent-{name}"] = Name(True, shared, description, scenario, settings)


_LENGTHS = [{"length": length} for length in (230, 260, 290)]
_ON_SUMO = {"simulator": "sumo"}
_BY_SPEED = [{"speed_reward": True}]

_SMALL_RINGS: dict[str, Options] = {"ring_small": {"min_gap": 0.0}, "ring0": {"horizon": 7500}}
for _name, _own in _SMALL_RINGS.items():
    _about = "22 vehicles on a ring of 220 to 270 m, 1 automated"
    _add(_name, "rings:SmallRing", _about, _LENGTHS, **_own)
    _on_sumo = [length | _ON_SUMO for length in _LENGTHS]
    _add(
        f"{_name}-fast", "rings:SmallRing", f"{_name} in NumPy", _on_sumo, simulator="numpy", **_own
    )
_add("ring-v0", "rings:FrameRing", "22 vehicles on a ring of 250 to 360 m, 1 automated", _BY_SPEED)
for _k in range(1, 6):
    _about = f"{22 * _k} vehicles on a ring in NumPy, {_k} automated"
    _add(f"ring-v{_k - 1}-fast", "rings:FastRing", _about, [_ON_SUMO], scale=_k, automated=_k)

for _i, _k in enumerate([1, 7, 14]):
    _about = f"14 vehicles on a figure eight, {_k} automated"
    _add(f"figureeight{_i}", "figure_eight:FigureEight", _about, automated=_k)

for _i, (_share, _slots) in enumerate([(0.1, 5), (0.25, 13), (0.33, 17)]):
    for _name in (f"merge-v{_i}", f"merge{_i}"):
        _about = f"a ramp joins a one-lane road, {_share:.0%} automated"
        _add(_name, "merge:Merge", _about, share=_share, slots=_slots)

_VERSIONS: list[tuple[str, Options]] = [
    ("penalties for accelerating and stopping", {"stop_penalty": True}),
    ("a penalty for accelerating", {}),
    ("no penalty", {"accel_penalty": False}),
    ("actions are set speeds", {"stop_penalty": True, "sets_speed": True}),
]
for _name, _class, _about, _nominal, _team_slots in [
    ("highway", "Highway", "a congested lane", {"inflow": 2215, "end_speed": 6}, 16),
    (
        "i210",
        "I210",
        "a synthetic I-210, five congested lanes",
        {"inflow": 2050, "end_speed": 5},
        64,
    ),
]:
    for _i, (_more, _own) in enumerate(_VERSIONS):
        _add(f"{_name}-v{_i}", f"highways:{_class}", f"{_about}; {_more}", [_nominal], **_own)
        # A team's reward is the same in every version, and it has room for every vehicle.
        _team = NAMES[f"multiagent-{_name}-v{_i}"]
        NAMES[f"multiagent-{_name}-v{_i}"] = _team._replace(
            description=_team.description if "sets_speed" in _own else _about,
            settings={**_own, "slots": _team_slots},
        )

_add("flow:singleagent_ring", "rings:SmallRing", "the small ring, 1 automated", horizon=3000)
_add(
    "flow:multiagent_ring",
    "rings:SmallRing",
    "the small ring, 2 automated",
    horizon=3000,
    automated=2,
)
_add(
    "flow:singleagent_figure_eight",
    "figure_eight:FigureEight",
    "the figure eight, 1 automated",
    _BY_SPEED,
    limits=(2.6, 1.5),
)
_add(
    "flow:multiagent_figure_eight",
    "figure_eight:FigureEight",
    "the figure eight, 2 automated",
    automated=2,
)
_add("flow:singleagent_merge", "merge:Merge", "the merge, 10% automated", _BY_SPEED, horizon=600)
_add("flow:multiagent_merge", "merge:Merge", "the merge, 10% automated", horizon=600)
_add("flow:singleagent_bottleneck", "bottleneck:Bottleneck", "four lanes narrow to one")
_add("flow:singleagent_traffic_light_grid", "grid:LightGrid", "3 x 3 traffic lights")
_add(
    "flow:multiagent_traffic_light_grid",
    "grid:LightGrid",
    "3 x 3 traffic lights",
    horizon=400,
    inflow=300.0,
    entry_speed=30.0,
    top_speed=30.0,
)
_add("flow:multiagent_highway", "highways:HighwayRamps", "three lanes with two ramps")
_add("flow:multiagent_i210", "highways:FlowI210", "a synthetic I-210 in free flow")

# Their evaluation scores the steady state, as the paper's does.
_add(
    "yan:figure_eight",
    "yan:FigureEight",
    "14 vehicles on a figure eight, 1 automated",
    [{"settling": 800}],
    team=False,
)
_add(
    "yan:ramp", "yan:Ramp", "a ramp joins one lane, 10% automated", [{"settling": 1500}], team=True
)
_add(
    "yan:bottleneck",
    "yan:Bottleneck",
    "four lanes narrow to one, 20% automated",
    [{"settling": 1500}],
    team=True,
)

# Gymnasium's id -> name, for each single-agent task. An id cannot hold Flow's colon.
IDS = {f"hrl/{name}-v0": name for name, task in NAMES.items() if not task.team and ":" not in name}
