"""The states of one level's LSTMs, as replay keeps them: each as it was before its row's step."""

import numpy as np
import torch
from torch import Tensor

from hrl.learners.base import Learner
from hrl.learners.lstm import behind
from hrl.policies.inputs import Inputs
from hrl.replay.buffer import Column, Replay, Step


class Memories:
    """The controller reports the actor's states. The critics' follow along here, as steps come in.

    Attributes:
        columns: those that it adds to replay.
        current: [N, S] the critics' state in each stream.
    """

    replay: Replay

    def __init__(self, level: int, inputs: Inputs, learner: Learner, streams: int) -> None:
        assert learner.actor.network.lstm
        assert learner.critics.lstm
        self._level, self._inputs = level, inputs
        self._actor, self._critics = learner.actor.network.lstm, learner.critics.lstm
        acts_by_critics = self._critics is self._actor  # as discrete SAC does
        self._name = f"memory_{level}" if acts_by_critics else f"critic_memory_{level}"
        self.columns = {} if acts_by_critics else {self._name: Column((self._critics.state_size,))}
        self.current = self._critics.bias.new_zeros(streams, self._critics.state_size)

    @torch.no_grad()
    def follow(self, step: Step, action: Tensor, decided: np.ndarray) -> dict[str, Tensor]:
        """Advance on the actions that were `decided` at a step. Returns its `columns`."""
        if not self.columns:
            return {}
        before = self.current
        observation, moves, goes_on = (
            torch.as_tensor(array, device=before.device)
            for array in (step.observation, decided[:, None], (step.present & ~step.ended)[:, None])
        )
        taken = torch.cat([before, self._inputs.state(observation), action], -1)
        self.current = torch.where(moves, self._critics.advance(taken), before) * goes_on
        return {self._name: before}

    def critics_at(self, rows: Tensor) -> Tensor:
        """[B, S] the critics' states."""
        return self.replay.get(self._name, rows)

    def actor_at(self, rows: Tensor) -> Tensor:
        """[B, S] the actor's states."""
        return self.replay.get(f"memory_{self._level}", rows)

    @torch.no_grad()
    def actor_after(self, rows: Tensor) -> Tensor:
        """[B, S] the same after those steps. The next rows may be of another episode."""
        before, age = self.actor_at(rows), f"age_{self._level}"
        seen = self._inputs.state(self.replay.get("observation", rows))
        after = self._actor.advance(behind(before, seen))
        if age not in self.replay.columns:
            return after
        return torch.where(self.replay.get(age, rows).unsqueeze(-1) == 0, after, before)
