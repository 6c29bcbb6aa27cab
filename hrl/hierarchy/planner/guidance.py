"""A learned top level that is drawn towards a planner's subgoals, after HIGL (Kim et al. 2021).

The map serves only in training. The trained policy is a plain hierarchy of networks.
"""

import numpy as np
import torch
from torch import Generator, Tensor, nn

from hrl.hierarchy.method import Method, StoredStep
from hrl.hierarchy.planner.map import Map
from hrl.hierarchy.planner.routes import SURVEY_INTERVAL, Routes, require_position_goals
from hrl.hierarchy.sample import Sample
from hrl.replay.arrays import to_numpy
from hrl.runtime.kernel_traces import run_eagerly

CELLS_PER_HALF_RANGE = 6  # of the subgoal space
HOPS = 2  # from the agent to the planner's subgoal
_PREFIX = "guidance."


class Guidance(Method):
    """The loss towards the planner's subgoal, which `planner_loss` selects."""

    def setup(self) -> None:
        require_position_goals(self, "planner_loss")
        known = Map(self.goals.size, self.hierarchy.map_size)
        cell = float(self.goals.half_range.max()) / CELLS_PER_HALF_RANGE
        known.coarsen(self.hierarchy.map_cell or cell)
        self._maps = known, Routes(known)  # in a tuple, so that checkpoints leave them out

    def training_state(self) -> dict[str, Tensor]:
        return super().training_state() | nn.ModuleList(self._maps).state_dict(prefix=_PREFIX)

    def load_training_state(self, tensors: dict[str, Tensor]) -> None:
        own = {k.removeprefix(_PREFIX): v for k, v in tensors.items() if k.startswith(_PREFIX)}
        nn.ModuleList(self._maps).load_state_dict(own)
        self._tabulate()
        super().load_training_state({k: v for k, v in tensors.items() if not k.startswith(_PREFIX)})

    def after_step(self, step: StoredStep, generator: Generator) -> None:
        super().after_step(step, generator)
        known, routes = self._maps
        ends = step.observation, step.next_observation
        known.record(*(to_numpy(self.goals.project(x)) for x in ends))
        if len(known) and (step.time % SURVEY_INTERVAL == 0 or not len(routes)):
            routes.survey(known, tolls=np.zeros(len(known)))
            self._tabulate()

    def _tabulate(self) -> None:
        """Spare updates any search: between two surveys they ask for nearly every way."""
        if len(routes := self._maps[1]):
            routes.tabulate(self.goals.half_range.device)

    def extra_loss(self, sample: Sample, action: Tensor, generator: Generator) -> Tensor | float:
        loss = super().extra_loss(sample, action, generator)
        if sample.level or sample.target is None:
            return loss
        planned = run_eagerly(self._planned, self.goals.project(sample.observation), sample.target)
        wanted = self.goals.action(sample.observation, planned).clamp(-1, 1)
        return loss + self.hierarchy.planner_loss * (action - wanted).square().sum(-1).mean()

    def _planned(self, position: Tensor, goal: Tensor) -> Tensor:
        """[B, G] a point some way along the route to each goal, or the goal if the route ends."""
        places, _, is_end = self._maps[1].ahead(position, goal, HOPS)
        return torch.where(is_end[:, -1:], goal, places[:, -1])
