"""Settings of a goal-conditioned hierarchy."""

from dataclasses import dataclass
from typing import Any, ClassVar

from hrl.config.fields import Config, Effect, When, given, on, one_each, setting
from hrl.config.learner import ON_POLICY, RELABELS, TOP_IS_ON_POLICY
from hrl.errors import UserError

MOST_PLANNED_ENTRIES = 3  # of a position that the planner can map
_MAPS = When(lambda planner, planner_loss: planner or planner_loss, "--planner or --planner_loss")
_MAY_ENCODE = When(lambda method, encodes: method or encodes, "--method or HIQL")
_REWARDED = When(
    lambda has_critics, is_offline: has_critics or not is_offline,
    "a worker that learns from rewards",
)
_REWARD_FORMS = ("negative_distance", "non_negative_distance", "exp_negative_distance", "progress")
INTRINSIC_REWARD_TYPES = (*_REWARD_FORMS, *(f"scaled_{form}" for form in _REWARD_FORMS), "sparse")


@dataclass(frozen=True, kw_only=True)
class HierarchyConfig(Config):
    """The levels, their subgoals, and the methods that train them."""

    encodes: ClassVar[bool] = False  # the algorithm's own subgoal is a code

    num_levels: int = setting(2, ge=2, le=100, effect=Effect.MEANING, essential=True, common=True)
    """The number of levels in the hierarchy, the worker included."""
    meta_period: int | tuple[int, ...] = setting(10, ge=1, common=True)
    """The number of decisions that a level takes on one subgoal. Give one value, or one per lower
    level."""
    relative_goals: bool = setting(False, effect=Effect.MEANING, published=True)
    """Subgoals are offsets from the current state, as in HIRO."""
    goal_heading_key: str | None = setting(
        None, effect=Effect.MEANING, follows=["goal_indices", "position_goals"]
    )
    """The observation key of a unit heading vector. Relative subgoals are then given in that frame:
    ahead, and to the left."""
    intrinsic_reward_type: str = setting("negative_distance", choices=INTRINSIC_REWARD_TYPES)
    """The intrinsic reward that the lower levels learn from."""
    intrinsic_reward_scale: float | tuple[float, ...] = setting(1.0, gt=0, needs=[_REWARDED])
    """Multiply the intrinsic rewards by this. Give one value, or one per lower level."""
    cost_key: str | None = setting(None, needs=[_REWARDED])
    """The observation key of a cost, which is subtracted from each step's scaled intrinsic
    reward."""
    planner: bool = setting(False, effect=Effect.MEANING)
    """The top level has no network, and plans on a map of the positions that were visited."""
    worker_effort: float | None = setting(None, gt=0, le=1, needs=[on("planner")])
    """The share of the range of actions that a planner's worker uses. If unset it is 1, or 0.25
    for a robot that gains control only with that."""
    staying_reward: float = setting(1.5, ge=0, needs=[on("planner"), _REWARDED])
    """What a planner's worker earns on its subgoal, in multiples of the reward for running at full
    speed. More makes it stop more exactly, and less makes it learn a gait sooner."""
    planner_loss: float = setting(0.0, ge=0, follows=["position_goals", "goal_indices"])
    """The weight of a loss that draws the top level's subgoals towards a planner's, as in HIGL."""
    map_size: int = setting(4096, ge=64, le=16_384, effect=Effect.SHAPE, needs=[_MAPS])
    """The most cells in the planner's map. When it is full, its cells get wider."""
    map_cell: float | None = setting(None, gt=0, needs=[_MAPS])
    """The width of a cell when that map is new. If unset, it follows from the range of positions
    and the agent's speed."""
    map_forgives: bool = setting(False, needs=[on("planner")])
    """The planner avoids a place only if the agent fails there repeatedly, and more than elsewhere.
    This suits a robot that can stumble, but finds the way round a very thin wall later."""
    wary_routes: bool = setting(False, needs=[on("planner")])
    """The planner's routes keep to the cells that were visited most, and cut no corners. A worker
    that learned from recorded data has seen little of the other places."""
    frontier_rate: float = setting(0.0, ge=0, le=1, follows=[on("context_relabel_rate")])
    """The fraction of training episodes in which the top level ignores desired_goal, heads for a
    rarely visited position, and explores from there."""
    off_policy_corrections: bool = setting(False, published=True, excludes=[TOP_IS_ON_POLICY])
    """Relabel stored subgoals with HIRO's off-policy correction."""
    correction_steps: int | None = setting(None, ge=1, needs=[on("off_policy_corrections")])
    """Score the correction's candidate subgoals on only this many lower-level decisions, drawn at
    random."""
    hindsight: bool = setting(False, published=True, excludes=[ON_POLICY.because(RELABELS)])
    """Relabel subgoals with the states that were reached, as in HAC."""
    subgoal_testing_rate: float = setting(0.3, ge=0, le=1, needs=[on("hindsight")])
    """The number of unmodified samples per hindsight sample. With --subgoal_penalty, it is the
    fraction of subgoals that are tested."""
    subgoal_penalty: float = setting(
        0.0, ge=0, excludes=[~on("hindsight").because("subgoal testing is a part of HAC")]
    )
    """Turn on HAC's subgoal testing, with this penalty for a tested subgoal that is missed."""
    early_return: bool = setting(False)
    """A level also returns control as soon as it reaches its subgoal."""
    subgoal_threshold: float | tuple[float, ...] | None = setting(None, gt=0)
    """A subgoal is reached within this distance in every dimension. Give one value, or one per
    dimension. If unset, it is the environment's, or a tenth of the half-range."""
    position_goals: bool = setting(
        False,
        effect=Effect.MEANING,
        excludes=[given("goal_indices").because("both choose the subgoal space")],
    )
    """Subgoals are points in the space of achieved_goal, whatever subgoal space the environment
    declares."""
    goal_indices: int | tuple[int, ...] | None = setting(None, ge=0, effect=Effect.MEANING)
    """The indices of the state that subgoals refer to."""
    goal_low: float | tuple[float, ...] | None = setting(
        None, effect=Effect.MEANING, excludes=[~given("goal_high")], follows=["position_goals"]
    )
    """The lower bounds of the subgoal space. Give one value, or one per dimension."""
    goal_high: float | tuple[float, ...] | None = setting(
        None, effect=Effect.MEANING, excludes=[~given("goal_low")], follows=["position_goals"]
    )
    """The upper bounds of the subgoal space. Give one value, or one per dimension."""
    code_size: int = setting(10, ge=1, le=4096, effect=Effect.SHAPE, needs=[_MAY_ENCODE])
    """The number of entries of a subgoal that is a learned code, as in HIQL or under a method with
    the hook encode."""
    use_fingerprints: bool = setting(False, effect=Effect.SHAPE)
    """The levels that set subgoals also observe a fingerprint of how much of the run is done."""
    fingerprint_range: tuple[float, ...] | Any = setting(((0, 0), (5, 5)), flag=False)
    """The lower and the upper bounds of the fingerprint's two entries."""
    centralized_value_functions: bool = setting(
        False,
        effect=Effect.SHAPE,
        excludes=[on("connected_gradients").because("both pass gradients between the levels")],
    )
    """Each level's critics see the subgoals and actions of all levels."""
    connected_gradients: bool = setting(False, published=True)
    """Use CHER's cooperative gradients: a level's actor also maximises the return of the level
    below."""
    cg_weights: float = setting(0.0005, ge=0, needs=[on("connected_gradients"), ~given("cg_delta")])
    """CHER's cooperation weight, lambda, on the lower level's return."""
    cg_delta: float | None = setting(None, needs=[on("connected_gradients")])
    """Adapt CHER's cooperation weight so that the lower level's return reaches this value."""
    pretrain_worker: bool = setting(False)
    """Pretrain the lower levels: the top level draws uniform subgoals and does not learn."""
    pretrain_path: str | None = setting(None, external=True, verbatim=True)
    """Take the lower levels from this run or checkpoint."""
    pretrain_ckpt: int | None = setting(None, ge=0, excludes=[~given("pretrain_path")])
    """The step of the checkpoint in --pretrain_path. If unset, the latest is taken."""
    method: str | None = setting(None, external=True)
    """Your own subclass of hrl.Method, as my_module:MyMethod."""
    method_kwargs: dict[str, Any] | None = setting(
        None, excludes=[~on("method", "a method (name it with --method)")]
    )
    """The settings of that method, as a JSON object. Each is also a flag of its own."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "method_kwargs", self.method_kwargs or None)
        super().__post_init__()
        for name in ("meta_period", "intrinsic_reward_scale"):
            self.per_lower_level(name)
        if [len(b) for b in self.fingerprint_range if isinstance(b, tuple)] != [2, 2]:
            raise UserError("fingerprint_range is two lows and two highs, as in ([0, 0], [5, 5])")

    def per_lower_level(self, name: str) -> tuple[Any, ...]:
        """The value of a setting for each level that receives subgoals, top first."""
        return one_each(name, getattr(self, name), self.num_levels - 1, "level below the top")
