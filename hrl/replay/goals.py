"""Goals for offline learning, drawn from the data as in OGBench (Park et al., arXiv:2410.20092).

A goal is an observation. One that lies later is always of the same episode.
"""

import math
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from hrl.replay.windows import Steps


class Goals(NamedTuple):
    """The goals of B steps."""

    observation: Tensor  # [B, O]
    offset: Tensor  # [B] the steps to it: 0 for the present state, and `UNRELATED` for any state


UNRELATED = 2**40


def observation_after(replay: Steps, rows: Tensor, steps: Tensor) -> Tensor:
    """[B, O] the observations [B] `steps` (1 or more) after `rows`, or at their episodes' ends."""
    return replay.successor(replay.later(rows, (steps - 1).minimum(replay.steps_left(rows))))


def geometric(uniform: Tensor, gamma: float) -> Tensor:
    """Offsets k of 1 or more with probability (1 - gamma) gamma^(k - 1), from draws in [0, 1)."""
    rate = math.log(min(max(gamma, 1e-9), 1 - 1e-9))
    return 1 + (torch.log1p(-uniform) / rate).long()


def draw_goals(
    replay: Steps,
    rows: Tensor,
    generator: Generator,
    random_rate: float,
    own_rate: float = 0.0,
    gamma: float | None = None,
) -> Goals:
    """For each of `rows`: any state, the present one, or else a later one of its episode.

    Args:
        gamma: makes the offset of a later state geometric. With None it is uniform.
    """
    kind, place = torch.rand((2, len(rows)), generator=generator, device=rows.device)
    most = replay.steps_left(rows) + 1
    offset = 1 + (place * most).long() if gamma is None else geometric(place, gamma)
    offset = offset.minimum(most)
    later = replay.successor(replay.later(rows, offset - 1))
    if not (random_rate or own_rate):
        return Goals(later, offset)
    is_own, is_later = kind < own_rate, kind >= own_rate + random_rate
    others = torch.where(is_own, rows, replay.decisions[-1].sample(len(rows), generator))
    return Goals(
        torch.where(is_later.unsqueeze(-1), later, replay.get("observation", others)),
        torch.where(is_later, offset, UNRELATED * (others != rows)),
    )
