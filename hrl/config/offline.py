"""Settings of the algorithms that learn from recorded data alone: GCBC, IQL and HIQL."""

from dataclasses import dataclass
from typing import ClassVar

from hrl.config.fields import When, all_but, equals, like, on, setting
from hrl.config.hierarchy import HierarchyConfig
from hrl.config.learner import ExperienceConfig, LevelConfig, NetworkConfig, TD3Config
from hrl.errors import UserError

_OF_AN_ACTOR = (
    *("batch_size", "actor_lr", "final_lr_scale", "actor_average_rate", "layers", "layer_norm"),
    *("output_activation", "state_inputs", "goal_encoding", "heading_key", "noise"),
)
_OF_CRITICS = (
    *("critic_lr", "tau", "gamma", "num_critic_replicas", "critic_layers", "critic_layer_norm"),
)
_HINDSIGHT = ~on("planner")
_AWR = ~When(lambda actor_loss: actor_loss == "ddpg_bc", "--actor_loss ddpg_bc")


@dataclass(frozen=True, kw_only=True)
class GCBCConfig(TD3Config):
    """Goal-conditioned behavioural cloning."""

    _unused: ClassVar[tuple[str, ...]] = all_but(TD3Config, *_OF_AN_ACTOR)
    has_critics, has_policy_delay, is_offline = False, False, True

    actor_random_goal_rate: float = setting(0.0, ge=0, le=1)
    """The fraction of the actor's goals that are any state of the data. The others are uniform over
    the rest of the episode."""
    layers: tuple[int, ...] = like(LevelConfig, "layers", (128, 128, 128))
    batch_size: int = like(LevelConfig, "batch_size", 256)
    actor_lr: float = like(LevelConfig, "actor_lr", 1e-3)
    final_lr_scale: float = like(LevelConfig, "final_lr_scale", 0.1)
    actor_average_rate: float = like(LevelConfig, "actor_average_rate", 0.01)


@dataclass(frozen=True, kw_only=True)
class ExpectileConfig(GCBCConfig):
    """What IQL and HIQL share: a value by expectile regression, and actors that it weights."""

    _unused = all_but(TD3Config, *_OF_AN_ACTOR, *_OF_CRITICS)
    has_critics = True

    expectile: float = setting(0.9, ge=0.5, lt=1)
    """The expectile kappa of the value's loss: 0.5 gives the value of the data's policy, and more
    approaches that of the best actions in the data."""
    awr_temperature: float = setting(3.0, ge=0, needs=[_AWR], follows=["normalize_returns"])
    """The inverse temperature alpha of advantage-weighted regression; 0 is cloning."""
    value_own_goal_rate: float = setting(0.2, ge=0, le=1, needs=[_HINDSIGHT])
    """The fraction of the value's goals that are the present state."""
    value_random_goal_rate: float = setting(0.3, ge=0, le=1, needs=[_HINDSIGHT])
    """The fraction of the value's goals that are any state of the data. The remaining goals lie
    later in the episode, at a geometric offset."""
    actor_random_goal_rate: float = like(GCBCConfig, "actor_random_goal_rate", 0.5)
    critic_lr: float = like(LevelConfig, "critic_lr", 1e-3)
    critic_layer_norm: bool = like(LevelConfig, "critic_layer_norm", True)
    tau: float = like(LevelConfig, "tau", 0.02)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.value_own_goal_rate + self.value_random_goal_rate > 1:
            raise UserError("value_own_goal_rate and value_random_goal_rate pass 1; lower one")


@dataclass(frozen=True, kw_only=True)
class IQLConfig(ExpectileConfig):
    """Implicit Q-learning (Kostrikov et al. 2022)."""

    actor_loss: str = setting("awr", choices=("awr", "ddpg_bc"))
    """How the policy is extracted: by advantage-weighted regression, or by maximising Q beside a
    cloning loss (DDPG+BC)."""
    bc_weight: float = setting(0.3, ge=0, needs=[equals("actor_loss", "ddpg_bc")])
    """The weight alpha of the cloning loss in DDPG+BC."""


@dataclass(frozen=True, kw_only=True)
class HIQLConfig(ExpectileConfig):
    """Hierarchical implicit Q-learning (Park et al. 2023)."""

    subgoal_steps: int = setting(25, ge=1)
    """The number of steps from a state to the one that HIQL takes as its subgoal."""
    actor_random_goal_rate: float = like(GCBCConfig, "actor_random_goal_rate", 0.2)
    expectile: float = like(ExpectileConfig, "expectile", 0.7)
    critic_lr: float = like(LevelConfig, "critic_lr", 3e-4)
    tau: float = like(LevelConfig, "tau", 0.005)


@dataclass(frozen=True, kw_only=True)
class OfflineExperienceConfig(ExperienceConfig):
    """Their goals come from the data, with a reward of their own."""

    _unused: ClassVar[tuple[str, ...]] = all_but(
        ExperienceConfig, "buffer_size", "normalize_observations", "num_tasks"
    )
    normalize_observations: bool = like(ExperienceConfig, "normalize_observations", True)


@dataclass(frozen=True, kw_only=True)
class IQLExperienceConfig(OfflineExperienceConfig):
    """Without goals, IQL learns from the recorded rewards."""

    _unused = tuple(x for x in OfflineExperienceConfig._unused if x != "normalize_returns")


@dataclass(frozen=True, kw_only=True)
class CloningNetworkConfig(NetworkConfig):
    """GCBC's only network is its actor."""

    _unused: ClassVar[tuple[str, ...]] = ("critic_factory",)


@dataclass(frozen=True, kw_only=True)
class CodedNetworkConfig(NetworkConfig):
    """HIQL's value reads a goal through its code, which no other architecture provides for."""

    _unused: ClassVar[tuple[str, ...]] = all_but(NetworkConfig, "act_fun", "optimiser_factory")


@dataclass(frozen=True, kw_only=True)
class PlannedConfig(HierarchyConfig):
    """Data hold no subgoals for a top level to learn from, so GCBC and IQL work under a planner."""

    _unused: ClassVar[tuple[str, ...]] = all_but(
        HierarchyConfig,
        *("num_levels", "meta_period", "planner", "map_size", "map_cell", "map_forgives"),
        *("intrinsic_reward_scale", "staying_reward", "cost_key", "wary_routes"),
    )
    planner: bool = like(HierarchyConfig, "planner", True)
    wary_routes: bool = like(HierarchyConfig, "wary_routes", True)
    relative_goals: bool = like(HierarchyConfig, "relative_goals", True)
    position_goals: bool = like(HierarchyConfig, "position_goals", True)
    meta_period: int | tuple[int, ...] = like(HierarchyConfig, "meta_period", 1)
    intrinsic_reward_type: str = like(HierarchyConfig, "intrinsic_reward_type", "progress")
    worker_effort: float | None = like(HierarchyConfig, "worker_effort", 1.0)


@dataclass(frozen=True, kw_only=True)
class CodedHierarchyConfig(HierarchyConfig):
    """HIQL has two levels, and its subgoal is a code."""

    _unused: ClassVar[tuple[str, ...]] = all_but(
        HierarchyConfig, "num_levels", "meta_period", "code_size"
    )
    encodes = True

    num_levels: int = setting(2, ge=2, le=2, essential=True)
    meta_period: int | tuple[int, ...] = like(HierarchyConfig, "meta_period", 1)
