"""A controller acting in a batch of environments."""

from collections.abc import Callable, Collection

import numpy as np
import torch
from torch import Tensor

from hrl.envs.batch import EnvBatch, Episode
from hrl.policies.controller import Controller, Exploration
from hrl.replay.arrays import to_numpy
from hrl.replay.buffer import Step
from hrl.storage.checkpoints import diverged


class Rollout:
    """The goals and clocks of one batch of episodes. Training and evaluation each have their own.

    Args:
        seed_of: the seed of the next episode, given the number of its environment.
    """

    def __init__(
        self, controller: Controller, envs: EnvBatch, seed_of: Callable[[int], int]
    ) -> None:
        self.controller, self.envs, self.seed_of = controller, envs, seed_of
        self.device = controller.actions.centre.device
        self.state = controller.initial_state(len(envs.envs))

    def reset(self, which: Collection[int]) -> None:
        """Begin new episodes, with new goals, in some environments."""
        if which:
            self.envs.reset(which, self.seed_of)
            marked = torch.zeros(len(self.envs.envs), dtype=torch.bool, device=self.device)
            marked[list(which)] = True
            self.state = self.controller.restart(self.state, marked)

    def step(
        self, exploration: Exploration | None
    ) -> tuple[Step, dict[str, Tensor], dict[int, Episode]]:
        """Act once in each running environment.

        Returns:
            The step, the controller's extras, and the episodes that ended, by environment.
        """
        observation, present = self.envs.observation, self.envs.running
        with torch.inference_mode():
            inputs = torch.as_tensor(observation, device=self.device)
            action, extras, self.state = self.controller.forward(inputs, self.state, exploration)
        actions = to_numpy(action)
        if np.count_nonzero(np.isnan(actions)):
            raise diverged("an action")
        outcome = self.envs.step(actions)
        step = Step(
            observation=observation,
            reward=outcome.reward,
            next_observation=outcome.observation,
            terminated=outcome.terminated,
            ended=outcome.ended,
            present=present,
        )
        return step, extras, outcome.episodes
