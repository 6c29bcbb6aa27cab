"""A minibatch of decisions that can be relabelled, before its rewards are computed."""

from typing import NamedTuple

import torch
from torch import Tensor

from hrl.hierarchy.goal_space import GoalSpace
from hrl.replay.datasets import Dataset
from hrl.replay.sampling import Draw
from hrl.replay.windows import Windows


class Sample(NamedTuple):
    """B windows of one level's decisions. Relabelling replaces fields, and never touches replay."""

    level: int
    windows: Windows
    action: Tensor  # [B, A] of the first decision, in [-1, 1]
    target: Tensor | None  # [B, G] the goal that the level was pursuing; None if it has none
    next_goal: Tensor | None  # [B, G] its goal after the window, which the task may have changed
    relabelled: Tensor | None = None  # [B] where the stored rewards are for another goal
    terminal: Tensor | None = None  # [B] where `terminal_reward` is the whole return
    terminal_reward: Tensor | None = None  # [B]
    draw: Draw | None = None  # how the sampler drew them
    actor_goal: Tensor | None = None  # [B, G] an offline learner's actor has goals of its own

    @property
    def observation(self) -> Tensor:
        """[B, O] the observation on which each decision was taken."""
        return self.windows.before[:, 0]

    @property
    def path(self) -> Tensor:
        """[B, P, O] the observations after each step. The last repeats if a decision was short."""
        return self.windows.path[1][:, 0]

    @property
    def is_recorded(self) -> bool:
        """Whether it is from a data set, whose subgoals and state are all zeros."""
        return isinstance(self.windows.replay, Dataset)

    def state(self, name: str) -> Tensor:
        """[B, ...] an entry of the episode's state, as it was during each decision's first step."""
        return self.windows.at_start(name)

    def achieved_action(self, goals: GoalSpace) -> Tensor:
        """[B, G] the subgoal that names where each decision really led, clipped to the box."""
        return goals.action(self.observation, goals.project(self.windows.after[:, 0])).clamp(-1, 1)

    def replace(self, action: Tensor | None = None, target: Tensor | None = None) -> "Sample":
        """The sample as if the level had chosen `action`, or had pursued `target`."""
        sample = self if action is None else self._replace(action=action)
        if target is None or self.target is None or self.next_goal is None:
            return sample
        changed = (target != self.target).any(-1)
        after = torch.where(changed.unsqueeze(-1), target, self.next_goal)
        changed = changed if self.relabelled is None else changed | self.relabelled
        return sample._replace(target=target, next_goal=after, relabelled=changed)

    def terminate(self, where: Tensor, reward: Tensor | float) -> "Sample":
        """The sample with `reward` as the whole return of the rows in the [B] mask.

        Those rows keep the goal that was really pursued, however the others are relabelled.
        """
        if self.terminal is None or self.terminal_reward is None:
            return self._replace(terminal=where, terminal_reward=torch.where(where, reward, 0.0))
        rewards = torch.where(where, reward, self.terminal_reward)
        return self._replace(terminal=self.terminal | where, terminal_reward=rewards)
