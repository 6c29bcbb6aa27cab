"""Exploring by targets of one's own: go to the edge of what is known, and wander on from there.

The idea is MEGA's (Pitis et al. 2020, arXiv:2007.02832). Distances are in half-ranges of the box.
"""

import torch
from torch import Generator, Tensor, nn

from hrl.learners.draws import chance, uniform
from hrl.policies.goals import GoalSpace

KEYS = ("aim", "origin")  # of the controller's state; each is absent or NaN until it is set
SURVEYED, NEIGHBOURS, KEPT = 1024, 8, 32
ARRIVED, STUCK = 0.25, 0.04


class Roaming(nn.Module):
    """Chooses what the top level aims at in a share `rate` of the training episodes."""

    frontier: Tensor  # [KEPT, G]

    def __init__(self, context: GoalSpace, rate: float) -> None:
        super().__init__()
        self.context, self.rate = context, rate
        unknown = torch.full((KEPT, context.size), torch.nan)
        self.register_buffer("frontier", unknown, persistent=False)

    def survey(self, observation: Tensor) -> None:
        """Keep the positions of those [SURVEYED, O] observations that have fewest others near."""
        position = self.context.project(observation)
        unit = self.context.to_unit(position)
        room = torch.cdist(unit, unit).topk(NEIGHBOURS, largest=False).values[:, -1]
        self.frontier.copy_(position[room.topk(KEPT).indices])

    def forward(
        self, observation: Tensor, due: Tensor, state: dict[str, Tensor], generator: Generator
    ) -> dict[str, Tensor]:
        """The `aim` of each agent, NaN if it is the environment's, and where it last decided."""
        position, count = self.context.project(observation), len(due)
        aim, origin = (state.get(key, torch.full_like(position, torch.nan)) for key in KEYS)

        def within(radius: float, point: Tensor) -> Tensor:
            return ((position - point) / self.context.half_range).norm(dim=-1) < radius

        sets_out = due & origin[:, 0].isnan() & chance(self.rate, count, generator)
        stuck = due & ~aim[:, 0].isnan() & within(STUCK, origin)
        sets_out |= stuck & chance(0.5, count, generator)
        wanders = stuck | (due & within(ARRIVED, aim))
        edge = self.frontier[torch.randint(KEPT, (count,), generator=generator, device=due.device)]
        anywhere = self.context.from_unit(uniform(position.shape, generator))
        aim = torch.where(sets_out[:, None], edge, torch.where(wanders[:, None], anywhere, aim))
        return {"aim": aim, "origin": torch.where(due[:, None], position, origin)}
