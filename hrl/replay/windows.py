"""Runs of consecutive decisions, read from replay as they are needed."""

from functools import cached_property

import torch
from torch import Generator, Tensor

from hrl.replay.buffer import Replay
from hrl.replay.datasets import Dataset

Steps = Replay | Dataset


class Windows:
    """B windows of up to n consecutive decisions of one level; n = 1 gives plain transitions.

    A window stops at the end of an episode, and at the newest closed decision. It is then padded
    with copies of its last decision, so entry `[:, -1]` is always the true end.

    Attributes:
        first_rows, last_rows: [B, n] the first and the last step of each decision.
        valid: [B, n] False for padding; None if n is 1.
    """

    def __init__(self, replay: Steps, level: int, rows: Tensor, n: int = 1) -> None:
        self.replay = replay
        self.period = replay.decisions[level].period
        self._duration, self._starts = replay.decisions[level].duration, rows
        self.valid: Tensor | None = None
        if n == 1:
            self.first_rows = rows.unsqueeze(1)
        else:
            self.first_rows, self.valid = self._follow(rows, n)
        self.last_rows = self._last_rows(self.first_rows)

    def _follow(self, rows: Tensor, n: int) -> tuple[Tensor, Tensor]:
        if self.period == 1:  # all at once, since long windows are common here
            offsets = torch.arange(n, device=rows.device)
            ahead = self.replay.later(rows.unsqueeze(1), offsets)
            unclosed = self._duration.take(ahead[:, 1:]) == 0
            stops = unclosed | self.replay.get("ended", ahead[:, :-1])
            count = 1 + (stops.cumsum(1) == 0).sum(1, keepdim=True)
            return ahead.gather(1, offsets.minimum(count - 1)), offsets < count
        starts, valid = [rows], [torch.ones_like(rows, dtype=torch.bool)]
        for _ in range(n - 1):
            last = self._last_rows(starts[-1])
            following = self.replay.later(last, 1)
            valid.append(self._duration.take(following).bool() & ~self.replay.get("ended", last))
            starts.append(torch.where(valid[-1], following, starts[-1]))
        return torch.stack(starts, 1), torch.stack(valid, 1)

    def _last_rows(self, rows: Tensor) -> Tensor:
        return rows if self.period == 1 else self.replay.later(rows, self._duration.take(rows) - 1)

    @property
    def durations(self) -> Tensor:
        """[B, n] the number of steps in each decision, at most the level's period P."""
        return self._duration.take(self.first_rows)

    def at_start(self, column: str) -> Tensor:
        """[B, ...] a column's entry at the step with which each window starts."""
        return self.replay.get(column, self._starts)

    @cached_property
    def before(self) -> Tensor:
        """[B, n, O] the observation on which each decision was taken."""
        return self.replay.get("observation", self.first_rows)

    @cached_property
    def after(self) -> Tensor:
        """[B, n, O] the observation to which each decision led."""
        return self.replay.successor(self.last_rows)

    @property
    def ended(self) -> Tensor:
        """[B, n] whether the episode was terminated or truncated during each decision."""
        return self.replay.get("ended", self.last_rows)

    @property
    def terminated(self) -> Tensor:
        """[B] whether the window ends in a true termination."""
        return self.replay.get("terminated", self.last_rows[:, -1])

    @cached_property
    def steps(self) -> tuple[Tensor, Tensor]:
        """[B, n, P] the rows of each decision's steps, and a mask that is False beyond its end."""
        offsets = torch.arange(self.period, device=self.first_rows.device)
        last = self.durations.unsqueeze(-1) - 1
        rows = self.replay.later(self.first_rows.unsqueeze(-1), offsets.minimum(last))
        return rows, offsets <= last

    def decisions_within(
        self, level: int, most: int | None, generator: Generator
    ) -> tuple[Tensor, Tensor]:
        """[B, M] rows at which the lower `level` decided within each first decision, and a mask.

        The rows are in order. If there can be more than `most`, that many are drawn at random.
        """
        rows, real = (part[:, 0] for part in self.steps)
        lower = self.replay.decisions[level]
        decided, count = real & (lower.duration.take(rows) > 0), self.period // lower.period
        if most is not None and most < count:
            count = most
            keys = torch.empty_like(rows, dtype=torch.float32).uniform_(generator=generator)
        else:
            keys = 1 / torch.arange(1, self.period + 1, device=rows.device)
        chosen = (keys + decided).topk(count).indices
        return rows.gather(1, chosen), decided.gather(1, chosen)

    @property
    def rewards(self) -> Tensor:
        """[B, n] the sum of the stored rewards over each decision; [k, B, n] for vectors."""
        rows = self.first_rows.unsqueeze(-1) if self.period == 1 else self.steps[0]
        rewards = self.replay.get("reward", rows)
        return self.total(rewards.movedim(-1, 0) if rewards.ndim > rows.ndim else rewards)

    @cached_property
    def path(self) -> tuple[Tensor, Tensor]:
        """[B, n, P, O] the observations before and after each of `steps`."""
        if self.period == 1:
            return self.before.unsqueeze(2), self.after.unsqueeze(2)
        rows = self.steps[0]
        return self.replay.get("observation", rows), self.replay.successor(rows)

    def total(self, per_step: Tensor) -> Tensor:
        """[B, n] the sums of [B, n, P] values over each decision's steps."""
        return per_step.squeeze(-1) if self.period == 1 else (per_step * self.steps[1]).sum(-1)


def n_step_return(rewards: Tensor, valid: Tensor | None, gamma: float) -> tuple[Tensor, Tensor]:
    """The discounted sum of each window's rewards, and the discount on the value after it.

    Args:
        rewards: [B, n] one per decision. `gamma` applies once per decision, however long it is.
        valid: [B, n] False for padding; None if n is 1.
    """
    if valid is None:
        return rewards.squeeze(-1), rewards.new_full(rewards.shape[-2:-1], gamma)
    weights = valid * gamma ** torch.arange(rewards.shape[-1], device=rewards.device)
    return (weights * rewards).sum(-1), gamma ** valid.sum(1)
