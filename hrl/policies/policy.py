"""A controller, a learner for each of its levels, and their replay."""

from collections.abc import Mapping
from dataclasses import asdict
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from hrl.config.policy import PolicySettings
from hrl.config.training import LoopConfig
from hrl.envs.task import Task
from hrl.errors import UserError
from hrl.learners import LEARNERS
from hrl.learners.base import under
from hrl.policies.batches import Batches, ComputeReward
from hrl.policies.controller import Controller
from hrl.policies.diagnostics import Means, subgoal_figures
from hrl.policies.method import Method
from hrl.replay.buffer import Column, Replay, Step
from hrl.replay.windows import Windows
from hrl.seeding import derive_seed
from hrl.storage.checkpoints import Checkpoint


class Policy:
    """What the training loop drives. `hrl.td3` and `hrl.sac` bind the class attributes."""

    algorithm: ClassVar[str]
    hierarchical: ClassVar[bool]
    method_class: ClassVar[type[Method]] = Method

    def __init__(
        self,
        task: Task,
        settings: PolicySettings,
        loop: LoopConfig,
        compute_reward: ComputeReward | None = None,
    ) -> None:
        self.task, self.settings, self.loop = task, settings, loop
        self.device = torch.device(loop.device)
        self.controller = Controller(task, settings, self.method_class).to(self.device)
        self.learners = [
            LEARNERS[self.algorithm](actor, inputs.size, inputs.config, loop.actor_update_freq)
            for actor, inputs in zip(self.controller.actors, self.controller.inputs, strict=True)
        ]
        self.replay = Replay(
            settings.experience.buffer_size,
            (loop.num_envs, 1),
            task.observation_size,
            self._columns(),
            settings.periods,
            self.device,
        )
        self.batches = Batches(
            task, self.controller, self.replay, loop.reward_scale, compute_reward
        )
        self._rounds = 0
        self._means = [Means() for _ in self.learners]
        self._reported = [0 for _ in self.learners]

    def _columns(self) -> dict[str, Column]:
        """Replay keeps whatever the controller reports beside its action."""
        observation = torch.zeros(1, self.task.observation_size, device=self.device)
        _, extras, _ = self.controller(observation, self.controller.initial_state(1))
        return {name: Column(value.shape[1:], value.dtype) for name, value in extras.items()}

    def initialise(self, seed: int) -> None:
        """Seed every part, and draw the first weights."""
        self.batches.generator.manual_seed(derive_seed(seed, "replay"))
        for level, learner in enumerate(self.learners):
            learner.initialise(derive_seed(seed, "learner", level))

    def store(self, step: Step, extras: Mapping[str, Tensor]) -> None:
        """Keep a step, with the `extras` that the controller gave when it acted."""
        upper = range(len(self.learners) - 1)
        decided = [extras[f"age_{level}"].cpu().numpy() == 0 for level in upper]
        self.replay.add(step, extras, [*decided, np.ones_like(step.present)])
        scaler = self.controller.scaler
        if (scaler.standardise or scaler.track_position) and step.present.any():
            scaler.record(torch.from_numpy(step.observation[step.present]).to(self.device))

    def update(self, progress: float) -> None:
        """Update the worker, and on every `meta_update_freq`th call the levels above it.

        A level waits until it has stored a batch of decisions. `progress` is the share of the run
        that is done.
        """
        self._rounds += 1
        worker = len(self.learners) - 1
        top = 0 if self._rounds % self.loop.meta_update_freq == 0 else worker
        for level in range(worker, top - 1, -1):
            learner = self.learners[level]
            if self.replay.decisions[level].closed >= learner.config.batch_size:
                learner.anneal(progress)
                self._means[level].add(self._update_level(level))

    def _update_level(self, level: int) -> dict[str, Tensor]:
        with torch.no_grad():
            sample = self.batches.draw(level)
            batch = self.batches.batch(sample)
        method = self.controller.method
        extra_loss = partial(method.extra_loss, sample) if method else None
        return self.learners[level].update(batch, extra_loss)

    def report(self) -> dict[str, float]:
        """Each level's figures since the last report, as `level_<i>/<name>`."""
        figures = [means.pop() for means in self._means]
        if method := self.controller.method:
            for level, decisions in enumerate(self.replay.decisions[:-1]):
                rows = decisions.since(self._reported[level])
                self._reported[level] = decisions.closed
                if len(rows):
                    periods = Windows(self.replay, level, rows)
                    target = periods.at_start(f"target_{level}")
                    figures[level + 1] |= subgoal_figures(periods, target, method.goals)
        return {
            f"level_{level}/{name}": value
            for level, named in enumerate(figures)
            for name, value in named.items()
        }

    def checkpoint(self) -> Checkpoint:
        """The networks, targets and optimisers, and what it takes to rebuild the controller."""
        description: dict[str, Any] = {
            "algorithm": self.algorithm,
            "hierarchical": self.hierarchical,
            "policy_kwargs": self.settings.to_kwargs(),
            "task": asdict(self.task),
        }
        learners = {
            f"level_{level}.{name}": tensor
            for level, learner in enumerate(self.learners)
            for name, tensor in learner.state_dict().items()
        }
        tensors = {"controller": self.controller.state_dict(), "learners": learners}
        return Checkpoint(description, tensors)

    def restore(self, checkpoint: Checkpoint) -> None:
        """Take over the tensors of a checkpoint of a policy of the same shape."""
        ours, theirs = _shapes(self.checkpoint()), _shapes(checkpoint)
        for name in sorted(ours.keys() | theirs.keys()):
            if ours.get(name) != theirs.get(name):
                raise UserError(
                    f"the checkpoint is of another policy: {name} is {theirs.get(name, 'absent')} "
                    f"there and {ours.get(name, 'absent')} here; use the settings in its run.json"
                )
        self.controller.load_state_dict(checkpoint.tensors["controller"])
        for level, learner in enumerate(self.learners):
            learner.load_state_dict(under(f"level_{level}", checkpoint.tensors["learners"]))


def _shapes(checkpoint: Checkpoint) -> dict[str, list[int]]:
    named = (item for group in checkpoint.tensors.values() for item in group.items())
    return {name: list(tensor.shape) for name, tensor in named}
