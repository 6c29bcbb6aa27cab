"""The spaces of the task's goals and of subgoals.

HIRO (Nachum et al. 2018, equation 2) carries a relative goal g from step to step with the goal
transition h(s, g, s') = phi(s) + g - phi(s'). That keeps phi(s) + g constant, so we store this
point as the subgoal, and need no transition. An absolute goal is such a point already. `Method`'s
hooks and replay's columns call the point `target`.
"""

import numpy as np
import torch
from torch import Tensor, nn

from hrl.config.fields import one_each
from hrl.config.hierarchy import HierarchyConfig
from hrl.envs.spaces import Bounds
from hrl.envs.spec import AgentSpec
from hrl.errors import UserError

REACHED_WITHIN = 0.1  # of each entry's half-range, unless thresholds are given


def in_frame(offset: Tensor, heading: Tensor) -> Tensor:
    """An offset in the plane as (ahead, to the left) of the unit vector `heading`."""
    (x, y), (cos, sin) = offset.unbind(-1), heading.unbind(-1)
    return torch.stack([cos * x + sin * y, cos * y - sin * x], -1)


def out_of_frame(offset: Tensor, heading: Tensor) -> Tensor:
    """The inverse of `in_frame`."""
    (ahead, left), (cos, sin) = offset.unbind(-1), heading.unbind(-1)
    return torch.stack([cos * ahead - sin * left, sin * ahead + cos * left], -1)


class Box(nn.Module):
    """The affine map between [-1, 1] and `bounds`."""

    centre: Tensor
    half_range: Tensor

    def __init__(self, bounds: Bounds) -> None:
        super().__init__()
        low, high = torch.tensor(bounds, dtype=torch.float64)
        self.register_buffer("centre", ((high + low) / 2).float(), persistent=False)
        self.register_buffer("half_range", ((high - low) / 2).float(), persistent=False)
        self.size = len(low)

    def to_unit(self, x: Tensor) -> Tensor:
        """From the box to [-1, 1]."""
        return (x - self.centre) / self.half_range

    def from_unit(self, unit: Tensor) -> Tensor:
        """From [-1, 1] to the box."""
        return torch.addcmul(self.centre, self.half_range, unit)


class GoalSpace(Box):
    """A box of goals for the entries `indices` of the observation. Leading axes are a batch.

    Args:
        heading: the entries of the unit vector in whose frame relative goals are expressed.
    """

    indices: Tensor
    thresholds: Tensor

    def __init__(
        self,
        indices: tuple[int, ...],
        bounds: Bounds,
        relative: bool,
        thresholds: tuple[float, ...] | None = None,
        heading: slice | None = None,
    ) -> None:
        super().__init__(bounds)
        within = torch.tensor(thresholds) if thresholds else REACHED_WITHIN * self.half_range
        self.register_buffer("thresholds", within, persistent=False)
        self.register_buffer("indices", torch.tensor(indices), persistent=False)
        self.relative, self._heading = relative, heading
        contiguous = indices == tuple(range(indices[0], indices[-1] + 1))
        self._slice = slice(indices[0], indices[-1] + 1) if contiguous else None

    def project(self, observation: Tensor) -> Tensor:
        """phi(s): the entries that goals refer to."""
        return observation[..., self._slice or self.indices]

    def target(self, observation: Tensor, action: Tensor) -> Tensor:
        """The subgoal that a level sets by choosing `action` in [-1, 1]."""
        goal = self.from_unit(action)
        if self._heading:
            goal = out_of_frame(goal, observation[..., self._heading])
        return self.project(observation) + goal if self.relative else goal

    def action(self, observation: Tensor, target: Tensor) -> Tensor:
        """The inverse of `target`, unclipped: the action that would set this subgoal now."""
        goal = target - self.project(observation) if self.relative else target
        if self._heading:
            goal = in_frame(goal, observation[..., self._heading])
        return self.to_unit(goal)

    def reached(self, observation: Tensor, target: Tensor) -> Tensor:
        """Whether every entry lies within its threshold of the goal `target`."""
        return ((self.project(observation) - target).abs() <= self.thresholds).all(-1)


class CodeSpace(GoalSpace):
    """A box of goals for a learned code of the observation. It names no `indices`.

    Attributes:
        encode: the method's hook. It gives zeros until the method is made.
    """

    def __init__(self, config: HierarchyConfig) -> None:
        size = config.code_size

        def per_entry(name: str, default: float) -> tuple[float, ...]:
            value = getattr(config, name)
            return one_each(name, default if value is None else value, size, "entry of the code")

        if not (bounds := Bounds.of(per_entry("goal_low", -1), per_entry("goal_high", 1))).usable():
            raise UserError("the range of the code has no width; use --goal_low below --goal_high")
        thresholds = per_entry("subgoal_threshold", 0) if config.subgoal_threshold else None
        super().__init__(tuple(range(size)), bounds, config.relative_goals, thresholds)
        self.indices = self.indices[:0]
        self.encode = lambda observation: observation.new_zeros(*observation.shape[:-1], size)

    def project(self, observation: Tensor) -> Tensor:
        return self.encode(observation)


def scalable(bounds: Bounds) -> Bounds:
    """`bounds`, with [-1, 1] for each entry that is too wide or too narrow to scale an input."""
    low, high = np.array(bounds)
    usable = (low < high) & (np.maximum(-low, high) <= 1000)
    return Bounds.of(np.where(usable, low, -1), np.where(usable, high, 1))


def context_space(task: AgentSpec) -> GoalSpace | None:
    """The space of the environment's goals, which is the range of its position; None if none."""
    if not task.context_size:
        return None
    bounds = task.position_bounds
    return GoalSpace(task.position_indices, bounds if bounds.usable() else scalable(bounds), False)


def subgoal_space(task: AgentSpec, config: HierarchyConfig) -> GoalSpace:
    """The space of the goals that levels set: from the flags, the environment, or its spaces."""
    declared = config.goal_indices is None and not config.position_goals
    if config.goal_indices is not None:
        indices = tuple(np.atleast_1d(config.goal_indices).tolist())
    elif config.position_goals:
        require_goal_env(task, "position_goals")
        indices = task.position_indices
    else:
        indices = task.subgoal_indices or task.position_indices or tuple(range(task.state_size))
    if not 0 <= min(indices) <= max(indices) < task.state_size or len(set(indices)) < len(indices):
        raise UserError(
            f"goal_indices is {list(indices)}; use distinct entries from 0 to {task.state_size - 1}"
        )

    if config.goal_low is not None:
        low = one_each("goal_low", config.goal_low, len(indices), "goal entry")
        high = one_each("goal_high", config.goal_high, len(indices), "goal entry")
        bounds = Bounds.of(low, high)
    elif declared and config.relative_goals and task.relative_subgoal_bounds:
        bounds = task.relative_subgoal_bounds
    elif declared and task.subgoal_bounds:
        bounds = task.subgoal_bounds
    else:
        is_position = indices == task.position_indices
        bounds = task.position_bounds if is_position else task.observation_bounds.take(indices)
        if config.relative_goals and not bounds.unbounded():
            half_range = np.subtract(bounds.high, bounds.low) / 2
            bounds = Bounds.of(-half_range, half_range)

    if len(bounds.low) != len(indices):
        raise UserError(
            f"the environment's subgoal_space has {len(bounds.low)} entries for "
            f"{len(indices)} subgoal_indices; make them agree"
        )
    for fault, entries in (("is unbounded", bounds.unbounded()), ("has no width", bounds.empty())):
        if entries:
            raise UserError(
                f"the range of goal entry {entries[0]} {fault}; choose entries with "
                "--goal_indices and bound them with --goal_low below --goal_high"
            )
    thresholds = task.subgoal_thresholds if declared else None
    if given := config.subgoal_threshold or thresholds:
        thresholds = one_each("subgoal_threshold", given, len(indices), "goal entry")
    heading = _heading(task, config, len(indices))
    return GoalSpace(indices, bounds, config.relative_goals, thresholds, heading)


def _heading(task: AgentSpec, config: HierarchyConfig, goal_size: int) -> slice | None:
    if config.goal_heading_key is None:
        return None
    entries, part = task.find(config.goal_heading_key, "goal_heading_key")
    if not config.relative_goals or (goal_size, part.size) != (2, 2):
        raise UserError(
            "goal_heading_key needs relative_goals, and a heading and goals of two entries each; "
            "change those, or use --goal_heading_key none"
        )
    return entries


def require_goal_env(task: AgentSpec, setting: str) -> None:
    """Refuse `setting` unless the environment follows the goal convention."""
    if not task.context_size:
        raise UserError(
            f"{setting} needs an observation with achieved_goal and desired_goal of one size; "
            "add them, or leave it out (the fast preset sets it: use --preset none)"
        )
