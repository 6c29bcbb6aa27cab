"""What a batch says of the order of its decisions."""

import torch
from torch import Tensor

from hrl.policies.level import Level
from hrl.policies.sample import Sample


def trace(sample: Sample, td_lambda: float) -> Tensor | None:
    """[W, L - 1] lambda where the next decision's return carries on this one's, and otherwise 0."""
    if not td_lambda or sample.draw is None or sample.draw.valid is None:
        return None
    shape, goes_on = sample.draw.valid.shape, sample.draw.valid[:, 1:]
    if sample.target is not None and sample.next_target is not None:  # under the same goal
        target, next_target = (t.unflatten(0, shape) for t in (sample.target, sample.next_target))
        goes_on = goes_on & (target[:, 1:] == next_target[:, :-1]).all(-1)
    if sample.penalised is not None:
        goes_on = goes_on & ~sample.penalised.view(shape)[:, 1:]
    return td_lambda * goes_on


def first_states(sample: Sample, level: Level) -> tuple[Tensor, Tensor] | None:
    """[W, S] the states of the actor's and the critics' LSTMs as each window begins."""
    if level.memories is None:
        return None
    rows = sample.windows.first_rows[:: level.inputs.config.window, 0]
    actor, critics = level.memories.actor_at(rows), level.memories.critics_at(rows)
    if level.inputs.config.stored_state:
        return actor, critics
    return torch.zeros_like(actor), torch.zeros_like(critics)


def followed_by(sample: Sample) -> tuple[Tensor, Tensor]:
    """[B] whether the level went on to another action for the same goal, and that [B, A] action."""
    replay, last, level = sample.windows.replay, sample.windows.last_rows[:, -1], sample.level
    following = replay.later(last, 1)
    known = ~replay.get("ended", last) & (
        following // replay.streams != replay.time % replay.length
    )
    if level:
        known = known & (replay.get(f"age_{level - 1}", following) > 0)
    return known, replay.get(f"action_{level}", following)
