"""One level of a policy, as a function of observations and targets."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from hrl.learners.actors import Actor
from hrl.learners.base import Learner, OfAction
from hrl.policies.inputs import Inputs


class Exploration(NamedTuple):
    """How to act with noise. `None` in its place means without."""

    generator: Generator
    uniform: bool = False  # ignore the actors, as in warm-up
    training: bool = False  # so the environment's target may be set aside, and subgoals tested


class Level:
    """Actions are in [-1, 1], and the first axis of every tensor is a batch.

    A policy that trains the level gives it `learner` and `critic_at`.
    """

    learner: Learner
    critic_at: Callable[[Tensor, Tensor], OfAction]  # of replay's rows, and the actor's inputs

    def __init__(self, actor: Actor, inputs: Inputs) -> None:
        self.actor, self.inputs = actor, inputs

    def act(self, observation: Tensor, target: Tensor | None) -> Tensor:
        """The action without noise."""
        return self.actor(self.inputs(observation, target))

    def log_likelihood(self, observation: Tensor, target: Tensor, action: Tensor) -> Tensor:
        """[B] how well pursuing `target` would explain `action`."""
        return self.actor.log_likelihood(self.inputs(observation, target), action)

    def explore(
        self,
        observation: Tensor,
        target: Tensor | None,
        exploration: Exploration | None,
        calm: Tensor | None = None,
    ) -> Tensor:
        """The action under `exploration`, but without noise where `calm` [B]."""
        actor, inputs = self.actor, self.inputs(observation, target)
        if exploration is None:
            return actor(inputs)
        generator, rate = exploration.generator, self.inputs.config.random_action_rate
        if exploration.uniform:
            return actor.uniform(inputs, generator)
        noisy = actor.or_uniform(actor.explore(inputs, generator), rate, inputs, generator)
        return noisy if calm is None else torch.where(calm.unsqueeze(-1), actor(inputs), noisy)

    def value_at(self, rows: Tensor, observation: Tensor, target: Tensor) -> Tensor:
        """[B] the critics' value of its own action, at these rows of replay."""
        inputs = self.inputs(observation, target)
        return self.learner.own_value(inputs, self.critic_at(rows, inputs))
