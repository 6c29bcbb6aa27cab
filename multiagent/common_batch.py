"""One minibatch for all agents of a large MADDPG team that do not share a policy.

With a minibatch each, every agent's actors would run on every other's samples, at a cost that grows
with the square of the team. On a common one they run once, and all critics read the result.
"""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import torch
from torch import Tensor

from hrl.agents.base import Agent
from hrl.learners.base import Metrics
from hrl.learners.off_policy import Batch, ExtraLoss
from hrl.multiagent.maddpg import (
    CentralOffPolicyAgent,
    as_seen,
    critic_columns,
    others_after,
    others_at,
)
from hrl.replay.windows import Windows

LARGE_TEAM = 9  # policies; a smaller team draws a minibatch for each, as the paper does


class CommonBatch:
    """The rows of a round of updates, and what the critics see of each agent there.

    Attributes:
        rows: [B] of every member's replay.
        seen: [3, B, W] all agents' columns: with the actions that they took, with their target
            policies' after the step, and with their current policies'.
    """

    def __init__(self, members: Sequence[CentralOffPolicyAgent]) -> None:
        self._members, first = members, members[0]
        self._has_state = first.global_states is not None
        levels = [member.controller.levels[0] for member in members]
        widths = [1 + x.action_size + (0 if self._has_state else x.inputs.size) for x in levels]
        self._spans = dict(zip(members, pairwise(accumulate(widths, initial=0)), strict=True))
        size = levels[0].config.batch_size
        self.rows = torch.zeros(size, dtype=torch.int64, device=first.device)
        self.seen = torch.zeros(3, size, sum(widths), device=first.device)

    @staticmethod
    def suits(team: Agent, members: Sequence[Any]) -> bool:
        """Whether the team is large, and samples single steps uniformly."""
        settings, sampler = team.settings, members[0].batches.samplers[0]
        is_plain = settings.periods == (1,) and settings.levels[0].window == 1
        is_plain &= not settings.runs_own_code  # which no trace may hold
        is_uniform = not (sampler.priorities or sampler.takes_all or sampler.preference)
        is_central = isinstance(members[0], CentralOffPolicyAgent)
        return is_central and len(members) >= LARGE_TEAM and is_plain and is_uniform

    def renew(self) -> None:
        """Draw the rows for a round, unless the agents' episodes have not all run side by side."""
        first = self._members[0]
        together = all(
            member.batches.samplers[0].is_ready and member.replay.keeps_step_with(first.replay)
            for member in self._members
        )
        if together:
            self.rows.copy_(first.batches.samplers[0].draw(first.batches.generator).rows)
        for member in self._members:
            member.common = self if together else None
            if together:
                member.traced("seen", partial(self._show, member))

    def _ends(self, member: CentralOffPolicyAgent) -> Tensor:
        n_step = member.settings.levels[0].n_step
        return Windows(member.replay, 0, self.rows, n_step).last_rows[:, -1]

    @torch.no_grad()
    def _show(self, member: CentralOffPolicyAgent) -> Metrics:
        """Fill in the member's columns."""
        last = self._ends(member)
        now = others_at(member, 0, self.rows)
        then = others_after(member, 0, last, ~member.replay.get("ended", last))
        views = (now, now.in_force), (then, then.target_action()), (now, now.current_action())
        for table, (agents, action) in zip(self.seen, views, strict=True):
            table[:, slice(*self._spans[member])] = as_seen(agents, action, not self._has_state)
        return {}

    def learn(
        self, member: CentralOffPolicyAgent, batch: Batch, extra_loss: ExtraLoss | None
    ) -> Metrics:
        """Update a member on its `batch` of these rows, beside the other agents' columns."""
        start, end = self._spans[member]
        state, next_state = member.states_around(self.rows, self._ends(member))

        def joint(own: Tensor, state: Tensor | None, table: Tensor) -> Tensor:
            return critic_columns(own, state, table[:, :start], table[:, end:])

        taken, following, current = self.seen
        central = batch._replace(
            critic_input=joint(batch.critic_input, state, taken),
            next_critic_input=joint(batch.next_critic_input, next_state, following),
        )
        return member.learners[0].update(
            central, extra_loss, lambda _: joint(batch.critic_input, state, current)
        )
