"""Settings of a policy: what its levels share, the hierarchy, and the whole."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from typing import Any, Self

from hrl.config.levels import LEVEL_CONFIGS, LevelConfig
from hrl.config.options import (
    AT_LEAST_ONE,
    FRACTION,
    NON_NEGATIVE,
    POSITIVE,
    Config,
    Range,
    one_each,
    options,
    pick,
    refuse_unknown,
    setting,
)
from hrl.config.planned import NetworkConfig, OnPolicyConfig
from hrl.config.team import TeamConfig
from hrl.errors import UserError

_REWARD_FORMS = ("negative_distance", "non_negative_distance", "exp_negative_distance", "progress")
INTRINSIC_REWARD_TYPES = (*_REWARD_FORMS, *(f"scaled_{form}" for form in _REWARD_FORMS))


@dataclass(frozen=True, kw_only=True)
class ExperienceConfig(Config):
    """Replay, and how it is filled and read."""

    action_repeat: int = setting(
        1, "steps for which a flat policy holds each action, as one decision", AT_LEAST_ONE
    )
    buffer_size: int = setting(
        200_000, "replay capacity, in environment steps", AT_LEAST_ONE, core=True
    )
    normalize_observations: bool = setting(
        False, "standardise the state by the statistics of all that were acted on"
    )
    context_relabel_rate: float = setting(
        0.0, "share of the top level's samples that get a uniform desired_goal", FRACTION
    )
    progress_reward: bool = setting(
        False, "pay the top level the rise in symlog(reward_scale x compute_reward) per decision"
    )


@dataclass(frozen=True, kw_only=True)
class HierarchyConfig(Config):
    """Hierarchy."""

    num_levels: int = setting(
        2,
        "depth of the hierarchy, the worker included",
        Range(lambda x: 2 <= x <= 100, "2 or more, up to 100, or a flat policy"),
        core=True,
    )
    meta_period: int | tuple[int, ...] = setting(
        10, "decisions of a level per goal; one, or one per lower level", AT_LEAST_ONE, core=True
    )
    relative_goals: bool = setting(False, "goals are offsets from the current state", core=True)
    intrinsic_reward_type: str = setting(
        "negative_distance", "reward of the lower levels", choices=INTRINSIC_REWARD_TYPES
    )
    intrinsic_reward_scale: float | tuple[float, ...] = setting(
        1.0, "factor on intrinsic rewards; one, or one per lower level", POSITIVE, core=True
    )
    cost_key: str | None = setting(
        None, "observation key of a cost, taken off each step's scaled intrinsic reward"
    )
    off_policy_corrections: bool = setting(False, "relabel old goals as HIRO does", core=True)
    hindsight: bool = setting(False, "replay goals as the states that were reached", core=True)
    subgoal_testing_rate: float = setting(
        0.3, "with --hindsight, unmodified samples per hindsight sample", FRACTION, core=True
    )
    position_goals: bool = setting(
        False, "goals are points of achieved_goal, whatever goal space the environment declares"
    )
    goal_indices: int | tuple[int, ...] | None = setting(
        None, "entries of the state that goals refer to", NON_NEGATIVE
    )
    goal_low: float | tuple[float, ...] | None = setting(
        None, "lower bounds of the goals; one, or one per entry"
    )
    goal_high: float | tuple[float, ...] | None = setting(
        None, "upper bounds of the goals; one, or one per entry"
    )
    use_fingerprints: bool = setting(False, "observe training progress", core=True, planned=True)
    fingerprint_range: tuple[float, ...] | Any = setting(
        ((0, 0), (5, 5)), "bounds of the fingerprint", planned=True, flags=()
    )
    centralized_value_functions: bool = setting(
        False, "critics see all levels", core=True, planned=True
    )
    connected_gradients: bool = setting(
        False,
        "CHER's update",
        core=True,
        planned=True,
        flags=("--connected_gradients", "--cooperative_gradients"),
    )
    cg_weights: float = setting(0.0005, "CHER's weight", core=True, planned=True)
    cg_delta: float | None = setting(None, "CHER's desired lower-level return", planned=True)
    pretrain_worker: bool = setting(False, "train the lower levels on random goals", planned=True)
    pretrain_path: str | None = setting(None, "run that supplies the lower levels", planned=True)
    pretrain_ckpt: int | None = setting(None, "checkpoint number in that run", planned=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("meta_period", "intrinsic_reward_scale"):
            self.per_lower_level(name)
        if self.position_goals and self.goal_indices is not None:
            raise UserError("position_goals and goal_indices both choose the goals; give only one")
        if (self.goal_low is None) != (self.goal_high is None):
            raise UserError("only one of goal_low and goal_high is given; give both")

    def per_lower_level(self, name: str) -> tuple[Any, ...]:
        """The value of a setting for each level that receives goals, top first."""
        return one_each(name, getattr(self, name), self.num_levels - 1, "level below the top")


@dataclass(frozen=True, kw_only=True)
class PolicySettings:
    """All of `policy_kwargs`, checked and sorted. A flat policy is one level and no hierarchy."""

    algorithm: str
    levels: tuple[LevelConfig, ...]
    experience: ExperienceConfig
    hierarchy: HierarchyConfig | None
    team: TeamConfig | None = None

    @classmethod
    def from_kwargs(
        cls, algorithm: str, hierarchical: bool, kwargs: Mapping[str, Any], multiagent: bool = False
    ) -> Self:
        """Read `policy_kwargs`, in either of h-baselines' layouts."""
        values = flatten_kwargs(kwargs)
        owner = f"a {'hierarchical' if hierarchical else 'flat'} {algorithm} policy"
        refuse_unknown(values, owner, *policy_configs(algorithm, hierarchical, multiagent))
        for unavailable in (NetworkConfig, OnPolicyConfig):
            unavailable(**pick(unavailable, values))
        hierarchy = HierarchyConfig(**pick(HierarchyConfig, values)) if hierarchical else None
        depth = hierarchy.num_levels if hierarchy else 1
        experience = ExperienceConfig(**pick(ExperienceConfig, values))
        if hierarchy and experience.action_repeat > 1:
            raise UserError("action_repeat is for flat policies; in a hierarchy, use meta_period")
        return cls(
            algorithm=algorithm,
            levels=_split_levels(LEVEL_CONFIGS[algorithm], values, depth),
            experience=experience,
            hierarchy=hierarchy,
            team=TeamConfig(**pick(TeamConfig, values)) if multiagent else None,
        )

    def to_kwargs(self) -> dict[str, Any]:
        """Every setting, as `from_kwargs` reads it; a list only where the levels differ."""
        kwargs = {
            name: getattr(config, name)
            for config in (self.experience, self.hierarchy, self.team)
            if config is not None
            for name, option in options(type(config)).items()
            if option.core or not option.planned
        }
        for name in options(type(self.levels[0])):
            values = [getattr(level, name) for level in self.levels]
            kwargs[name] = values[0] if len(set(values)) == 1 else values
        return kwargs

    @property
    def configs(self) -> tuple[type[Config], ...]:
        """The groups that these settings come from."""
        return policy_configs(self.algorithm, self.hierarchy is not None, self.team is not None)

    @property
    def periods(self) -> tuple[int, ...]:
        """The most environment steps that a decision of each level lasts."""
        if self.hierarchy is None:
            return (self.experience.action_repeat,)
        ratios = self.hierarchy.per_lower_level("meta_period")
        return tuple(prod(ratios[level:]) for level in range(len(self.levels)))


def policy_configs(
    algorithm: str, hierarchical: bool, multiagent: bool
) -> tuple[type[Config], ...]:
    """The groups of settings that make up a policy's `policy_kwargs`."""
    last = HierarchyConfig if hierarchical else OnPolicyConfig
    team = [TeamConfig] if multiagent else []
    return LEVEL_CONFIGS[algorithm], ExperienceConfig, NetworkConfig, last, *team


def flatten_kwargs(kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Undo the nesting and the renaming in h-baselines' last version."""
    values = dict(kwargs)
    values.update(values.pop("model_params", {}))
    if "cooperative_gradients" in values:
        values["connected_gradients"] = values.pop("cooperative_gradients")
    return values


def _split_levels(
    config: type[LevelConfig], values: Mapping[str, Any], depth: int
) -> tuple[LevelConfig, ...]:
    given = pick(config, values)
    if "layers" in given:  # one level's value is a list itself
        layers = given["layers"] if isinstance(given["layers"], list | tuple) else [given["layers"]]
        nested = layers and all(isinstance(widths, list | tuple) for widths in layers)
        given["layers"] = layers if nested else [layers]
    columns = {name: one_each(name, value, depth, "level") for name, value in given.items()}
    return tuple(
        config(**{name: column[level] for name, column in columns.items()})
        for level in range(depth)
    )
