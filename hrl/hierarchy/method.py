"""The hooks in which hierarchical methods differ. Level 0 is the top, and the last is the worker.

Each published method in this package is a subclass that uses these hooks and nothing else.
"""

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import torch
from torch import Generator, Tensor, nn

from hrl.config.hierarchy import HierarchyConfig
from hrl.errors import UserError
from hrl.hierarchy import rewards
from hrl.hierarchy.goal_space import CodeSpace, GoalSpace
from hrl.hierarchy.level import Level, State
from hrl.hierarchy.sample import Sample
from hrl.networks.custom import OwnModule, track
from hrl.networks.draws import all_globals_seeded
from hrl.networks.optim import Adam
from hrl.replay.datasets import Dataset
from hrl.replay.windows import Windows

SETUP_SEED = ContextVar("setup_seed", default=0)


def require_shape(hook: str, result: Tensor, shape: Sequence[int]) -> Tensor:
    """The `result` of a hook. Raises if it has another shape, which might silently broadcast."""
    if not isinstance(result, Tensor) or result.shape != tuple(shape):
        given = list(result.shape) if isinstance(result, Tensor) else f"a {type(result).__name__}"
        raise UserError(
            f"the method's {hook} gives {given}; give a tensor of the shape {list(shape)}, with "
            "one entry for each observation (reduce over dim=-1)"
        )
    return result


@dataclass
class Decision:
    """One level's turn to act, for N agents at once. Only the rows that are `due` take effect.

    A method may change `goal`, or call `suppress_noise`, before it asks for the actor's action.
    """

    level: int
    observation: Tensor  # [N, O]
    goal: Tensor | None  # [N, G] the task's goal at the top, and the subgoal in force below
    due: Tensor  # [N]
    state: State  # what each agent carries through its episode
    training: bool  # these steps go to replay; false in evaluation and for a loaded policy
    warming_up: bool  # the actors take uniformly random actions
    generator: Generator | None  # for random draws; there is always one in training
    _act: Callable[["Decision"], Tensor] = field(repr=False)
    deterministic: Tensor | None = None  # [N] the rows in which the actor adds no noise

    def actor_action(self) -> Tensor:
        """[N, A] the action in [-1, 1] that the level's actor takes for `goal`."""
        return self._act(self)

    def suppress_noise(self, rows: Tensor) -> None:
        """Let the actor act deterministically in the rows of the [N] mask, beside any others."""
        self.deterministic = rows if self.deterministic is None else rows | self.deterministic

    def remember(self, name: str, value: Tensor) -> None:
        """Set an entry of the state to `value` [N, ...], in the rows that are due."""
        if name not in self.state:
            raise UserError(f"the state has no {name!r}; declare it in episode_state")
        before = self.state[name]
        due = self.due.view(-1, *[1] * (before.ndim - 1))
        value = value.to(before.dtype)
        if before.dtype == torch.bool:  # ONNX Runtime has no `where` for these
            self.state[name] = (due & value) | (~due & before)
        else:
            self.state[name] = torch.where(due, value, before)


class StoredStep(NamedTuple):
    """One step of N agents, as replay now holds it."""

    time: int  # how many steps each environment has taken, this one and warm-up included
    observation: Tensor  # [N, O]
    next_observation: Tensor  # [N, O]
    reward: Tensor  # [N] the environment's, or [N, k] if it is a vector
    terminated: Tensor  # [N]
    ended: Tensor  # [N] terminated or truncated
    state: Mapping[str, Tensor]  # `episode_state` during the step, and each `action_<level>`

    def rows(self, which: Tensor) -> "StoredStep":
        """The step of the agents that the [N] mask marks."""
        columns = ("observation", "next_observation", "reward", "terminated", "ended")
        state = {name: value[which] for name, value in self.state.items()}
        return self._replace(state=state, **{name: getattr(self, name)[which] for name in columns})


@dataclass(init=False, repr=False, eq=False)
class Method(OwnModule):
    """The plain hierarchy. A method overrides some hooks, and `super()` does what the flags ask.

    A subclass's annotated class attributes are its settings, as in a dataclass. A `target` is a
    subgoal as a point of the goal space, and an `action` is the same in [-1, 1].

    Attributes:
        hierarchy: the settings of the hierarchy, by their flags' names.
        goals: the space of subgoals.
        task_goals: the space of the task's own goals; None if it has none.
        levels: the actor, critics and replay of each level.
        has_top_actor: if false, the top level has no networks, and `decide` gives its subgoals.
    """

    has_top_actor: ClassVar[bool] = True
    _ours = (
        "hierarchy",
        "levels",
        "optimisers",
        "_optimiser_requests",
        "_trainable_modules",
        "_can_be_positive",
    )
    _is_custom: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for name in ("__init__", "__eq__", "__hash__"):  # so that a user's @dataclass keeps them
            setattr(cls, name, getattr(cls, name))
        dataclass(cls, init=False, repr=False, eq=False)

    def __init__(
        self,
        hierarchy: HierarchyConfig,
        goals: GoalSpace,
        task_goals: GoalSpace | None,
        levels: Sequence[Level],
    ) -> None:
        super().__init__()
        self.hierarchy, self.levels = hierarchy, levels
        self.goals, self.task_goals = goals, task_goals
        if isinstance(goals, CodeSpace):
            goals.encode = lambda observation: require_shape(
                "encode", self.encode(observation), (*observation.shape[:-1], goals.size)
            )
        self._optimiser_requests: dict[str, tuple[nn.Module, float]] = {}
        self.optimisers: dict[str, Adam] = {}
        for name in self.__dataclass_fields__.keys() & (hierarchy.method_kwargs or {}).keys():
            setattr(self, name, (hierarchy.method_kwargs or {})[name])
        with all_globals_seeded(SETUP_SEED.get(), goals.centre.device):
            self.setup()
        for name, value in vars(self).items():
            if isinstance(value, Tensor | torch.optim.Optimizer):
                raise UserError(
                    f"{type(self).__name__}.{name} would not follow the run to its device; use "
                    "register_buffer for a tensor, and add_optimiser for an optimiser"
                )
        self._trainable_modules = [module for module in self.modules() if module.training]
        self._can_be_positive: list[bool] = []  # each lower level's intrinsic reward
        if self._is_custom:
            track(self.eval(), type(self).__name__)

    # State

    def setup(self) -> None:
        """Make the method's own networks and state, as attributes. Checkpoints hold them."""

    def add_optimiser(self, name: str, network: nn.Module, step_size: float) -> None:
        """In `setup`: ask for Adam on `network`, with the learning rate `step_size`.

        `optimisers[name].minimise(loss)` then takes a step.
        """
        self._optimiser_requests[name] = network, step_size

    def training_state(self) -> dict[str, Tensor]:
        """What resuming needs and a loaded policy does not: its non-persistent buffers."""
        buffers = self.named_buffers(recurse=False)
        return {name: value for name, value in buffers if name in self._non_persistent_buffers_set}

    def load_training_state(self, tensors: dict[str, Tensor]) -> None:
        """Restore what `training_state` gave."""
        for name, value in tensors.items():
            setattr(self, name, value.to(self.goals.centre.device, copy=True))

    def episode_state(self, count: int) -> State:
        """The [count, ...] tensors that begin an episode. Replay stores them at every step."""
        return {}

    def exploration_state(self, count: int) -> State:
        """As `episode_state`, for entries that exist only in training and are not stored."""
        return {}

    # Acting

    def encode(self, observation: Tensor) -> Tensor:
        """[..., G] the point of the goal space at which [..., O] observations lie.

        By default that is some of their entries. If a method overrides this, its subgoals are codes
        of `code_size` numbers, and `goals.project` calls it.
        """
        return self.goals.project(observation)

    def before_step(self, observation: Tensor, state: State) -> None:
        """Update `state` from the [N, O] observation. This runs first at every step."""

    def decides_now(
        self, level: int, observation: Tensor, state: State, below: Tensor | None
    ) -> Tensor:
        """[N] whether `level` sets a new subgoal before its meta-period is over.

        Args:
            below: [N] whether the period of the level below is over; None if that is the worker.
        """
        ends = self.period_ends(level, observation, state[f"target_{level}"])
        if isinstance(ends, bool):
            return torch.full_like(observation[:, 0], ends, dtype=torch.bool)
        return require_shape("period_ends", ends, observation.shape[:-1])

    def period_ends(self, level: int, observation: Tensor, target: Tensor) -> Tensor:
        """[N] as `decides_now`, for a rule that needs only the subgoal in force."""
        return torch.zeros_like(target[:, 0], dtype=torch.bool)

    def decide(self, decision: Decision) -> Tensor:
        """[N, A] the action in [-1, 1] of a level that is due, the worker included."""
        proposal = decision.actor_action()
        if not self.sets_subgoals(decision.level):
            return proposal
        return self.choose_subgoal(decision.level, decision.observation, proposal)

    def choose_subgoal(self, level: int, observation: Tensor, proposal: Tensor) -> Tensor:
        """[N, G] the subgoal in [-1, 1] that `level` sets, given the one its actor proposes."""
        return proposal

    def gives_up(self, observation: Tensor, state: State) -> Tensor | None:
        """[N] whether to truncate a training episode after this step; None if it never does.

        This runs once the levels have decided. In a team, episodes always go on.
        """
        return None

    def sets_subgoals(self, level: int) -> bool:
        """Whether `level` is above the worker."""
        return level < len(self.levels) - 1

    # Collecting

    def after_loading(self, dataset: Dataset, generator: Generator) -> None:
        """Called once with the run's data set, before the first update."""

    def after_step(self, step: StoredStep, generator: Generator) -> None:
        """Called with each training step, once replay holds it."""

    def after_episode(self, step: StoredStep, generator: Generator) -> None:
        """Called with the last step of the training episodes that have just ended."""

    # Learning

    def intrinsic_reward(self, level: int, before: Tensor, after: Tensor, target: Tensor) -> Tensor:
        """[...] the reward of `level` (1 or more) for steps between [..., O] observations."""
        kind, goals = self.hierarchy.intrinsic_reward_type, self.goals
        ends = goals.project(before), goals.project(after)
        scale = self.hierarchy.per_lower_level("intrinsic_reward_scale")[level - 1]
        return scale * rewards.intrinsic_reward(kind, *ends, target, goals.half_range)

    def decision_rewards(self, level: int, windows: Windows, target: Tensor) -> Tensor:
        """[B, n] the intrinsic reward of each decision in `windows`: the sum over its steps."""
        before, after = windows.path
        by_step = self.intrinsic_reward(level, before, after, target[:, None, None])
        return windows.total(require_shape("intrinsic_reward", by_step, before.shape[:-1]))

    def is_terminal(self, level: int, observation: Tensor, target: Tensor) -> Tensor | None:
        """[...] whether [..., O] observations are terminal states for `level` (1 or more).

        None means that it has none.
        """
        return None

    def stops_at_termination(self, level: int) -> bool:
        """Whether the environment's termination ends the return of `level` (1 or more).

        By default it does if the level's reward can be positive. Otherwise ending the episode
        would be rewarded, so the level bootstraps through the termination.
        """
        return self._can_be_positive[level - 1]

    def relabel(self, sample: Sample, generator: Generator) -> Sample:
        """Rewrite the subgoals of a minibatch. Its rewards are computed afterwards."""
        return sample

    def extra_loss(self, sample: Sample, action: Tensor, generator: Generator) -> Tensor | float:
        """A term for the actor's loss, given its current, differentiable action for `sample`."""
        return 0.0

    def log_metrics(self) -> dict[str, float]:
        """Further columns of `train.csv`. A name without a slash gets the prefix `method/`."""
        return {}
