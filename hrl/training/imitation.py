"""Behaviour cloning, which trains a policy's actor as the model of a supervised run."""

from collections.abc import Sequence
from functools import reduce
from operator import getitem
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hrl.envs.spec import AgentSpec
from hrl.errors import UserError
from hrl.hierarchy.controller import BaseController, Controller
from hrl.networks.actors import DiscreteActor, NormalActor
from hrl.training.supervised import Pairs, SupervisedTrainer

HELD_OUT = 10  # one sample in this many is for the test set


class _Actor(nn.Module):
    """Maps flat observations to logits, or to actions in [-1, 1]."""

    def __init__(self, controller: Controller) -> None:
        super().__init__()
        self.actor = actor = controller.actors[0]
        self._inputs = lambda seen: controller.levels[0].inputs(seen, controller.context_of(seen))
        self._unit = actor.config.action_scale if isinstance(actor, NormalActor) else 1

    def forward(self, observation: Tensor) -> Tensor:
        inputs = self._inputs(observation)
        if isinstance(self.actor, DiscreteActor):
            return self.actor.logits(inputs)
        return self.actor(inputs) / self._unit


def _entries(task: AgentSpec, action: Any) -> np.ndarray:
    """An action of the environment, flat."""
    paths = [part.path for part in task.action_parts] or [()]
    try:
        return np.concatenate([reduce(getitem, path, action) for path in paths], None)
    except (LookupError, TypeError):
        raise UserError(f"an action is {action!r}; give each part of the action space") from None


def imitation(
    controller: BaseController, observations: Sequence[Any], actions: Sequence[Any], **settings: Any
) -> SupervisedTrainer:
    """Build a supervised trainer whose model is the controller's own actor."""
    if (
        not isinstance(controller, Controller)
        or controller.method
        or controller.actors[0].memory_size
    ):
        raise UserError(
            "imitate trains one actor without a memory; use a flat policy, --shared in a team, "
            "and lstm_size 0"
        )
    if controller.levels[0].learner_class.acts_by_critics:
        raise UserError(
            "discrete SAC and DQN have no actor to train; imitate with another algorithm"
        )
    task = controller.task
    if task.ids:
        raise UserError("imitate is not told whose each action is; use agent_ids=False")
    if not len(observations) == len(actions) >= HELD_OUT:
        raise UserError(
            f"there are {len(observations)} observations and {len(actions)} actions; "
            f"give one action for each, and {HELD_OUT} or more"
        )
    seen = torch.from_numpy(np.stack([task.flatten(each, None) for each in observations]))
    flat, size = [_entries(task, action) for action in actions], len(task.action_bounds.low)
    for other in set(map(len, flat)) - {size}:
        raise UserError(f"an action has {other} entries; give the environment's {size}")
    taken = np.array(flat, np.float32)
    if task.choices:  # a head's label is the index of its choice
        by_head = zip(task.meanings, np.split(taken, len(task.heads), 1), strict=True)
        fits = [(values[:, None] == entries).all(-1) for values, entries in by_head]
        targets = torch.from_numpy(np.stack([np.where(x.any(0), x.argmax(0), -1) for x in fits], 1))
    else:
        targets = controller.actions.to_unit(torch.from_numpy(taken).to(controller.device))
        targets = targets.cpu().clamp(-1, 1)  # the range of the actor's outputs
    train, test = Pairs(task.heads), Pairs(task.heads)
    for number, pair in enumerate(zip(seen, targets, strict=True)):
        (train if number % HELD_OUT else test).append(pair)
    trainer = SupervisedTrainer(train, test, lambda *_: _Actor(controller), **settings)
    controller.scaler.record(seen.to(controller.device))
    return trainer
