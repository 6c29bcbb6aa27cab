"""Sampled decisions, before rewards and inputs are worked out: the form that relabelling edits."""

from typing import NamedTuple

from torch import Tensor

from hrl.replay.windows import Windows


class Sample(NamedTuple):
    """B windows of one level's decisions. Relabelling replaces fields, and never touches replay."""

    level: int
    windows: Windows
    action: Tensor  # [B, A] of the first decision, in [-1, 1]
    target: Tensor | None  # [B, G] what the level was pursuing; None if it has no goal
    next_target: Tensor | None  # [B, G] the same after the window, unless the context changed
    new_context: Tensor | None = None  # [B] where the stored rewards are for another context
