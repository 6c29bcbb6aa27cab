"""Sampled decisions, before rewards and inputs are worked out: the form that relabelling edits."""

from typing import NamedTuple

import torch
from torch import Tensor

from hrl.replay.sampling import Draw
from hrl.replay.windows import Windows


class Sample(NamedTuple):
    """B windows of one level's decisions. Relabelling replaces fields, and never touches replay."""

    level: int
    windows: Windows
    action: Tensor  # [B, A] of the first decision, in [-1, 1]
    target: Tensor | None  # [B, G] what the level was pursuing; None if it has no goal
    next_target: Tensor | None  # [B, G] the same after the window, unless the context changed
    new_context: Tensor | None = None  # [B] where the stored rewards are for another context
    penalised: Tensor | None = None  # [B] where a tested subgoal was missed
    draw: Draw | None = None  # how they were chosen

    @property
    def observation(self) -> Tensor:
        """[B, O] on which each decision was taken."""
        return self.windows.before[:, 0]

    @property
    def path(self) -> Tensor:
        """[B, P, O] after each of its steps. The last is repeated if the decision ended early."""
        return self.windows.path[1][:, 0]

    def replace(self, action: Tensor | None = None, target: Tensor | None = None) -> "Sample":
        """The sample as if the level had chosen `action`, or had pursued `target`."""
        sample = self if action is None else self._replace(action=action)
        if target is None or self.target is None or self.next_target is None:
            return sample
        changed = (target != self.target).any(-1)
        after = torch.where(changed.unsqueeze(-1), target, self.next_target)
        changed = changed if self.new_context is None else changed | self.new_context
        return sample._replace(target=target, next_target=after, new_context=changed)
