"""A controller acting in a batch of environments."""

from collections.abc import Callable, Collection
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from hrl.envs.batch import Environments
from hrl.envs.episode import Episode
from hrl.errors import diverged
from hrl.hierarchy.controller import BaseController
from hrl.hierarchy.level import Exploration
from hrl.replay.arrays import to_numpy
from hrl.replay.buffer import Step

if TYPE_CHECKING:
    from hrl.rendering.watcher import Watcher


class Rollout:
    """A batch of episodes, with the controller's state in each. Evaluation has its own.

    Args:
        seed_of: maps the index of an environment to the seed of its next episode.
    """

    actions: np.ndarray  # of the latest step

    def __init__(
        self, controller: BaseController, envs: Environments, seed_of: Callable[[int], int]
    ) -> None:
        self.controller, self.envs, self.seed_of = controller, envs, seed_of
        self.device = controller.device
        self.watcher: Watcher | None = None
        self.state = controller.initial_state(len(envs.present))

    def reset(self, which: Collection[int]) -> None:
        """Begin new episodes, with new goals, in some environments."""
        if which:
            self.envs.reset(which, self.seed_of)
            marked = np.zeros((self.envs.count, self.envs.team_spec.slots), bool)
            marked[list(which)] = True
            self._restart(marked.ravel())

    def _restart(self, streams: np.ndarray) -> None:
        if self.state:
            marked = torch.as_tensor(streams, device=self.device)
            self.state = self.controller.restart(self.state, marked)

    def act(self, exploration: Exploration | None) -> dict[str, Tensor]:
        """Choose the `actions`, and return the controller's extras."""
        with torch.inference_mode():
            inputs = torch.as_tensor(self.envs.observation, device=self.device)
            action, extras, self.state = self.controller.forward(inputs, self.state, exploration)
        self.actions = to_numpy(action)
        if np.count_nonzero(np.isnan(self.actions)):
            raise diverged("an action")
        return extras

    def apply(self, extras: dict[str, Tensor]) -> tuple[Step, dict[int, Episode]]:
        """Step the environments with the `actions`. Return the step and the episodes that ended."""
        envs = self.envs
        observation, world = envs.observation, envs.state
        present, running = envs.present, envs.running
        watcher = self.watcher if self.watcher and running[0] else None
        if watcher:
            watcher.before(observation, present, extras)
        outcome = envs.step(self.actions)
        if watcher:
            watcher.after(outcome)
        if outcome.joined is not None and outcome.joined.any():
            self._restart(outcome.joined)
        step = Step(
            observation=observation,
            reward=outcome.reward,
            next_observation=outcome.observation,
            terminated=outcome.terminated,
            ended=outcome.ended,
            present=outcome.stored(present),
            info=outcome.info,
        )
        if envs.team_spec.keyed:
            over, nothing = running & ~envs.running, np.zeros(envs.count, bool)
            step = step._replace(world=Step(world, nothing, envs.state, nothing, over, running))
        return step, outcome.episodes
