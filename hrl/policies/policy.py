"""A controller, a learner for each of its levels, and their replay."""

from collections.abc import Mapping
from dataclasses import asdict
from functools import partial
from itertools import pairwise
from typing import Any, ClassVar

import torch
from torch import Tensor

import hrl
from hrl.config.policy import PolicySettings
from hrl.config.training import LoopConfig
from hrl.envs.task import Task
from hrl.errors import UserError
from hrl.learners import LEARNERS
from hrl.learners.base import under
from hrl.memory import free_memory
from hrl.policies.batches import Batches, ComputeReward
from hrl.policies.controller import Controller
from hrl.policies.diagnostics import Means, subgoal_figures
from hrl.policies.loading import settings_of
from hrl.policies.method import Method
from hrl.replay.arrays import to_numpy
from hrl.replay.buffer import Column, Replay, Step
from hrl.replay.windows import Windows
from hrl.seeding import derive_seed
from hrl.storage.checkpoints import Checkpoint

_MEANINGS = (
    *("num_levels", "layers", "normalize_observations", "state_inputs", "goal_encoding"),
    "heading_key",
    *("relative_goals", "position_goals", "goal_indices", "goal_low", "goal_high"),
)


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
        _check_network_size(settings, self.device)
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
        if method := self.controller.method:
            method.initialise(torch.Generator(self.device).manual_seed(derive_seed(seed, "method")))
        for level, learner in enumerate(self.learners):
            learner.initialise(derive_seed(seed, "learner", level))

    def store(self, step: Step, extras: Mapping[str, Tensor]) -> None:
        """Keep a step, with the `extras` that the controller gave when it acted."""
        upper = range(len(self.learners) - 1)
        decided = [to_numpy(extras[f"age_{level}"]) == 0 for level in upper]
        self.replay.add(step, extras, [*decided, step.present])
        scaler = self.controller.scaler
        if (scaler.standardise or scaler.track_position) and step.present.any():
            scaler.record(torch.as_tensor(step.observation[step.present], device=self.device))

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
            "hrl_version": hrl.__version__,
            "method": self.method_class.__name__,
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
        """Take over the tensors of a checkpoint whose networks fit ours and mean the same."""
        ours, theirs = _essentials(self.checkpoint()), _essentials(checkpoint)
        for name in ours | theirs:
            if ours.get(name) != theirs.get(name):
                raise UserError(
                    f"the checkpoint is of another policy: {name} is {theirs.get(name, 'absent')} "
                    f"there and {ours.get(name, 'absent')} here; use the settings in its run.json"
                )
        self.controller.load_state_dict(checkpoint.tensors["controller"])
        for level, learner in enumerate(self.learners):
            learner.load_state_dict(under(f"level_{level}", checkpoint.tensors["learners"]))


def _check_network_size(settings: PolicySettings, device: torch.device) -> None:
    # Each of a level's three networks has a target, a gradient and two moments.
    weights = sum(a * b for level in settings.levels for a, b in pairwise((1, *level.layers)))
    activations = max(level.batch_size * sum(level.layers) for level in settings.levels)
    if 3 * 5 * 4 * (weights + activations) > free_memory(device):
        raise UserError("the networks do not fit in memory; use smaller layers or batch_size")


def _essentials(checkpoint: Checkpoint) -> dict[str, Any]:
    """The settings that give the networks' inputs and outputs their meaning, and all shapes."""
    settings = settings_of(checkpoint).to_kwargs()
    named = (item for group in checkpoint.tensors.values() for item in group.items())
    return {
        "algorithm": checkpoint.description["algorithm"],
        **{name: settings[name] for name in _MEANINGS if name in settings},
        **{name: list(tensor.shape) for name, tensor in named},
    }
