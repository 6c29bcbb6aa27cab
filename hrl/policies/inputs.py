"""From an observation and a target to what one level's networks see."""

import math

import torch
from torch import Tensor, nn

from hrl.config.levels import LevelConfig
from hrl.envs.task import Task
from hrl.errors import UserError
from hrl.policies.goals import Box, GoalSpace, require_goal_env, sensible

STANDARD_CLIP = 5.0
MIN_STD = 1e-3


class StateScaler(nn.Module):
    """Scales the state by its bounds, or with `standardise` by the statistics of stored steps.

    With `track_position` it also learns which entries repeat the position, so that a level can be
    kept from seeing it without anyone naming those entries.
    """

    count: Tensor
    sums: Tensor  # [2, S] of the states and of their squares
    shift: Tensor
    scale: Tensor
    repeats: Tensor  # [S, G] whether entry s has always equalled entry g of the position

    def __init__(self, task: Task, standardise: bool, track_position: bool) -> None:
        super().__init__()
        self.size, self.position_size = task.state_size, task.context_size
        self.standardise, self.track_position = standardise, track_position
        box = Box(sensible(task.observation_bounds.take(tuple(range(self.size)))))
        self.register_buffer("shift", box.centre.clone())
        self.register_buffer("scale", 1 / box.half_range)
        if standardise:
            self.register_buffer("count", torch.zeros((), dtype=torch.float64))
            self.register_buffer("sums", torch.zeros(2, self.size, dtype=torch.float64))
        if track_position:
            self.register_buffer("repeats", torch.ones(self.size, self.position_size).bool())

    def record(self, observation: Tensor) -> None:
        """Take in [N, O] observations that are being stored."""
        state = observation[:, : self.size]
        if self.track_position:
            position = state[:, None, -self.position_size :]
            self.repeats &= (state.unsqueeze(-1) == position).all(0)
        if self.standardise:
            state = state.double()
            self.count += len(state)
            self.sums += torch.stack([state, state.square()]).sum(1)
            mean, mean_square = self.sums / self.count
            self.shift.copy_(mean)
            self.scale.copy_((mean_square - mean.square()).clamp(min=MIN_STD**2).rsqrt())

    def forward(self, observation: Tensor, hide_position: bool) -> Tensor:
        scale = self.scale.masked_fill(self.repeats.any(1), 0) if hide_position else self.scale
        state = (observation[..., : self.size] - self.shift) * scale
        return state.clamp(-STANDARD_CLIP, STANDARD_CLIP) if self.standardise else state


def fourier_features(unit: Tensor) -> Tensor:
    """The sine and cosine at pi and 2 pi: they let a small network draw a wall's sharp edge."""
    angles = math.pi * torch.cat([unit, 2 * unit], -1)
    return torch.cat([angles.sin(), angles.cos()], -1)


def direction_features(offset: Tensor) -> Tensor:
    """The direction of an offset, and its length, which saturates at 0.4 half-ranges.

    A far goal then looks like a near one in the same direction, and one gait serves both.
    """
    distance = offset.norm(dim=-1, keepdim=True)
    return torch.cat([2 * offset / (distance + 1e-6), (5 * distance).clamp(max=2) - 1], -1)


class Inputs:
    """One level's view: some of the state, then its goal in `goals`, if it has one."""

    def __init__(
        self,
        task: Task,
        config: LevelConfig,
        scaler: StateScaler,
        context: GoalSpace | None,
        goals: GoalSpace | None,
    ) -> None:
        if config.state_inputs != "all":
            require_goal_env(task, f"state_inputs {config.state_inputs}")
        if config.goal_encoding != "plain" and goals is None:
            raise UserError(
                f"goal_encoding is {config.goal_encoding} for a top level that has no goal; "
                "use plain there, or an observation with achieved_goal and desired_goal"
            )
        self.config, self.scaler, self.context, self.goals = config, scaler, context, goals
        target = None if goals is None else torch.zeros(goals.size)
        self.size = len(self(torch.zeros(task.observation_size), target))

    def __call__(self, observation: Tensor, target: Tensor | None) -> Tensor:
        """[..., size] inputs, from [..., O] observations and [..., G] targets."""
        if self.context is not None and self.config.state_inputs == "position":
            state = self.context.to_unit(self.context.project(observation))
        else:
            state = self.scaler(observation, self.config.state_inputs == "without_position")
        if self.goals is None or target is None:
            return state
        return torch.cat([state, *self._encode(self.goals, observation, target)], -1)

    def _encode(self, goals: GoalSpace, observation: Tensor, target: Tensor) -> list[Tensor]:
        if self.config.goal_encoding == "direction":
            return [direction_features((target - goals.project(observation)) / goals.half_range)]
        goal = goals.action(observation, target)
        if self.config.goal_encoding == "plain":
            return [goal]
        here = goals.to_unit(goals.project(observation))
        return [goal, fourier_features(torch.cat([here, goal], -1))]
