"""All the settings of a policy, sorted into its levels and checked against each other."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import prod
from typing import Any, Self

from hrl.config import algorithms
from hrl.config.algorithms import (
    ALGORITHMS,
    POLICIES,
    SETTINGS,
    policy_configs,
    policy_named,
    with_effect,
)
from hrl.config.fields import (
    Effect,
    one_each,
    options,
    pick,
    refuse_conflicts,
    refuse_unknown,
)
from hrl.config.hierarchy import HierarchyConfig
from hrl.config.learner import ExperienceConfig, Factories, LevelConfig
from hrl.config.on_policy import OnPolicyConfig
from hrl.config.run import LoopConfig
from hrl.config.team import TeamConfig
from hrl.errors import UserError

HINT = "hint_"  # begins the keys of an observation that are read only if a setting names them
_OF_A_LEARNED_TOP = (
    *("frontier_rate", "planner_loss", "off_policy_corrections", "hindsight", "pretrain_worker"),
    *("connected_gradients", "centralized_value_functions", "use_fingerprints"),
)


@dataclass(frozen=True, kw_only=True)
class PolicySettings:
    """All of `policy_kwargs`, checked and sorted. A flat policy is one level and no hierarchy."""

    algorithm: str
    levels: tuple[LevelConfig, ...]
    experience: ExperienceConfig
    hierarchy: HierarchyConfig | None
    team: TeamConfig | None = None
    method_class: Any = None  # the user's, once it has been asked for; files only ever name it
    factories: Factories = Factories()  # noqa: RUF009  likewise

    @classmethod
    def from_kwargs(
        cls, algorithm: str, hierarchical: bool, kwargs: Mapping[str, Any], multiagent: bool = False
    ) -> Self:
        """Check `policy_kwargs`, and sort them."""
        check_policy_kwargs(algorithm, policy_named(hierarchical, multiagent), kwargs)
        groups, values = ALGORITHMS[algorithm], dict(kwargs)
        for name in values.keys() & {"method", *Factories._fields}:
            values[name] = name_of_code(values[name])
        hierarchy = groups.hierarchy(**pick(groups.hierarchy, values)) if hierarchical else None
        depth = hierarchy.num_levels if hierarchy else 1
        experience = groups.experience(**pick(groups.experience, values))
        team = groups.team(**pick(groups.team, values)) if multiagent else None
        levels = _split_levels(algorithm, values, depth)
        settings = cls(
            algorithm=algorithm,
            levels=levels,
            experience=experience,
            hierarchy=hierarchy,
            team=team,
        )
        if hierarchy and hierarchy.planner:
            _check_planner(hierarchy, experience)
        for groups_of_level in settings.by_level:
            refuse_conflicts(groups_of_level)
        return settings

    @property
    def by_level(self) -> list[tuple[Any, ...]]:
        """For each level, the groups of settings that apply to it."""
        shared = self.experience, self.hierarchy, self.team, self
        return [(level, level.network, *shared) for level in self.levels]

    def to_kwargs(self) -> dict[str, Any]:
        """Every setting, as `from_kwargs` reads it. A value is a list only if the levels differ."""
        kwargs = {
            name: getattr(config, name)
            for config in (self.experience, self.levels[0].network, self.hierarchy, self.team)
            if config is not None
            for name in options(type(config))
        }
        for name in options(type(self.levels[0])):
            values = [getattr(level, name) for level in self.levels]
            kwargs[name] = values[0] if len(set(values)) == 1 else values
        return kwargs

    @property
    def hints(self) -> list[str]:
        """The hints of the observation that it reads."""
        keys = [key for level in self.levels for key in (*level.state_parts, level.heading_key)]
        if self.hierarchy:
            keys += [self.hierarchy.cost_key, self.hierarchy.goal_heading_key]
        return sorted({key for key in keys if key and key.startswith(HINT)})

    @property
    def kind(self) -> str:
        """The value of `--policy` that these settings stand for."""
        return policy_named(self.hierarchy is not None, self.team is not None)

    @property
    def on_policy(self) -> bool:
        """Whether it learns from one rollout at a time, by a policy gradient."""
        return isinstance(self.levels[0], OnPolicyConfig)

    def holding(self, rollout: int, environments: int) -> Self:
        """Size an on-policy learner's buffer for one rollout, plus its unfinished decisions."""
        if not self.on_policy:
            return self
        single = rollout == 1 and "nb_rollout_steps" not in ALGORITHMS[self.algorithm].unused
        if single and getattr(self.levels[0], "center_adv", False):
            raise UserError(
                "nb_rollout_steps is 1, and one centred advantage is 0; leave it out, or raise it"
            )
        size = rollout + environments * self.periods[0]
        return replace(self, experience=replace(self.experience, buffer_size=size))

    @property
    def runs_own_code(self) -> bool:
        """Whether a method, a network, an optimiser or a learner is the user's own code."""
        return bool(self.method_class) or any(self.factories)

    @property
    def centralises_levels(self) -> bool:
        """Whether each level's critics see the other levels of its hierarchy."""
        return bool(self.hierarchy and self.hierarchy.centralized_value_functions)

    @property
    def centralises(self) -> bool:
        """Whether critics see other levels or other agents."""
        return self.centralises_levels or bool(self.team and self.team.maddpg)

    @property
    def draws_positions(self) -> bool:
        """Whether it samples positions, and so needs their bounds."""
        levels = self.hierarchy
        names = levels and (
            levels.frontier_rate or (levels.position_goals and levels.goal_low is None)
        )
        return bool(names or self.experience.context_relabel_rate)

    @property
    def periods(self) -> tuple[int, ...]:
        """The largest number of environment steps that a decision of each level lasts."""
        if self.hierarchy is None:
            return (self.experience.action_repeat,)
        ratios = self.hierarchy.per_lower_level("meta_period")
        return tuple(prod(ratios[level:]) for level in range(len(self.levels)))


def check_policy_kwargs(algorithm: str, policy: str, kwargs: Mapping[str, Any]) -> None:
    """Raise unless the algorithm trains this kind of policy, and has each of these settings."""
    groups = policy_configs(algorithm, policy)
    algorithms.refuse_foreign(algorithm, kwargs)
    form = "hierarchical" if POLICIES[policy].hierarchical else "flat"
    refuse_unknown(kwargs, f"a {form} {algorithm} policy", *groups)


def check_dataset(settings: PolicySettings, loop: LoopConfig) -> None:
    """Raise unless the policy can learn from the loop's data set, or can do without one."""
    algorithm, hierarchy, worker = settings.algorithm, settings.hierarchy, settings.levels[-1]
    if loop.dataset is None:
        if worker.is_offline:
            raise UserError(f"{algorithm} learns from recorded episodes; add --dataset PATH")
        return
    if settings.team:
        raise UserError("a data set holds the episodes of one agent; use --policy fcnet or hrl")
    if settings.on_policy or worker.is_on_policy:
        raise UserError(f"{algorithm} learns on-policy, and not from --dataset; use --alg IQL")
    if not (worker.is_offline or loop.collects):
        raise UserError(
            f"{algorithm} overvalues the actions that a data set lacks; use --alg IQL, or add "
            "--online_after 0 to learn in the environment with the data's help"
        )
    if hierarchy and not (hierarchy.planner or ALGORITHMS[algorithm].no_flat):
        raise UserError("a data set holds no subgoals to learn from; use --preset plan or HIQL")
    for groups in settings.by_level:
        refuse_conflicts([*groups, loop])


def flags_to_match(ours: PolicySettings, theirs: PolicySettings) -> str:
    """The flags that give our networks the shapes and the meaning of a checkpoint's.

    The text is empty if no setting explains the difference, or if no flag can express it.
    """
    mine, wanted = ours.to_kwargs(), theirs.to_kwargs()
    if bool(mine.get("planner")) != bool(wanted.get("planner")) and ours.kind == theirs.kind:
        return "--preset plan" if wanted["planner"] else "that run's --preset, which has no planner"
    shaping = [name for name in with_effect(Effect.MEANING, Effect.SHAPE) if name in wanted]
    differing = {name for name in shaping if mine.get(name) != wanted[name]}
    words = [] if ours.algorithm == theirs.algorithm else ["--alg", theirs.algorithm]
    words += [] if ours.kind == theirs.kind else ["--policy", theirs.kind]
    for name in shaping:
        value = wanted[name]
        # Typing the others could turn off a preset's value that the checkpoint has too.
        if name not in differing and not (value and differing & set(SETTINGS[name].follows)):
            continue
        if isinstance(value, bool):
            words.append(f"--{name}" if value else f"--no_{name}")
        elif SETTINGS[name].kind is bool or value == ():
            return ""
        else:
            items = value if isinstance(value, list | tuple) else [value]
            words += [f"--{name}", *map(_word, items)]
    return shlex.join(words)


def _word(value: Any) -> str:
    if isinstance(value, tuple):  # the widths of one level
        return ",".join(map(str, value)) + "," * (len(value) == 1)
    return "none" if value is None else str(value)


def name_of_code(code: Any) -> Any:
    """Return `module:name` for a class or a function, and anything else as it is."""
    if not callable(code):
        return code
    code = getattr(code, "func", code)  # of a partial
    return f"{code.__module__}:{getattr(code, '__name__', type(code).__name__)}"


def _check_planner(hierarchy: HierarchyConfig, experience: ExperienceConfig) -> None:
    """This raises no `Conflict`, to which a preset's planner would give way."""
    learned = [name for name in _OF_A_LEARNED_TOP if getattr(hierarchy, name)]
    for name in (*learned, *experience.recomputing):
        raise UserError(
            f"{name} is for a learned top level, and the planner has none; leave it out, or use "
            "--preset fast"
        )
    if hierarchy.num_levels != 2 or not hierarchy.relative_goals or hierarchy.goal_heading_key:
        raise UserError(
            "planner needs num_levels 2, relative_goals and no goal_heading_key; set those, or use "
            "--preset fast"
        )


def _split_levels(algorithm: str, values: Mapping[str, Any], depth: int) -> tuple[LevelConfig, ...]:
    groups = ALGORITHMS[algorithm]
    given = pick(groups.level, values)
    for name in given:
        if SETTINGS[name].widths and given[name] is not None:
            layers = given[name] if isinstance(given[name], list | tuple) else [given[name]]
            nested = layers and all(isinstance(widths, list | tuple | None) for widths in layers)
            given[name] = layers if nested else [layers]
    columns = {name: one_each(name, value, depth, "level") for name, value in given.items()}
    network = groups.network(**pick(groups.network, values))
    columns["network"] = (network, *[network.below_the_top()] * (depth - 1))
    return tuple(
        groups.level(**{name: column[level] for name, column in columns.items()})
        for level in range(depth)
    )
