"""A controller, a learner for each of its levels, and their replay."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from itertools import pairwise
from typing import Any, Self

import torch
from torch import Tensor

from hrl.config.policy import PolicySettings
from hrl.config.training import LoopConfig
from hrl.envs.teams.roster import Roster
from hrl.errors import UserError
from hrl.learners.base import Batch, ExtraLoss, Metrics, OfAction
from hrl.learners.networks import NUM_CRITICS
from hrl.memory import free_memory
from hrl.policies.batches import Batches, ComputeReward
from hrl.policies.controller import Controller
from hrl.policies.diagnostics import Means, subgoal_figures
from hrl.policies.joint import joint_input_size, learn_jointly
from hrl.policies.method import draw_weights, make_optimisers
from hrl.policies.roaming import SURVEYED
from hrl.policies.sample import Sample
from hrl.policies.trainable import Trainable
from hrl.replay.arrays import to_numpy
from hrl.replay.buffer import Replay, Step
from hrl.replay.windows import Windows
from hrl.seeding import derive_seed
from hrl.storage.checkpoints import Checkpoint
from hrl.storage.snapshots import Snapshot, resume_generator
from hrl.tape import Tape

COPIES = 5  # of each weight: itself, its target, its gradient and Adam's two moments


class Policy(Trainable):
    """Trains one controller.

    Args:
        slots: agents in each environment that share it.
        extra_inputs: for each level, how many more inputs its critics have than its actor.
    """

    controller: Controller

    def __init__(
        self,
        controller: Controller,
        loop: LoopConfig,
        compute_reward: ComputeReward | None = None,
        slots: int = 1,
        extra_inputs: Sequence[int] = (),
    ) -> None:
        task, settings = controller.task, controller.settings
        super().__init__(settings, loop)
        self.task, self.slots, self.controller = task, slots, controller.to(self.device)
        self._joint = settings.hierarchy and settings.hierarchy.centralized_value_functions
        if self._joint:
            extra_inputs = [joint_input_size(controller, i) for i in range(len(settings.levels))]
        self.learners = [
            learner(actor, inputs.size + extra, inputs.config, loop.actor_update_freq)
            for learner, actor, inputs, extra in zip(
                controller.learner_classes,
                controller.actors,
                controller.inputs,
                extra_inputs or [0] * len(settings.levels),
                strict=True,
            )
        ]
        for number, (level, learner) in enumerate(
            zip(controller.levels, self.learners, strict=True)
        ):
            level.learner, level.critic_at = learner, partial(self.critic_at, number)
        if controller.method:
            make_optimisers(controller.method)
        self.replay = Replay(
            settings.experience.buffer_size,
            (loop.num_envs, slots),
            task.observation_size,
            controller.columns(),
            settings.periods,
            self.device,
        )
        self.batches = Batches(
            task, self.controller, self.replay, loop.reward_scale, compute_reward
        )
        self.tapes: dict[tuple[int, bool], Tape] = {}  # by level, and whether its actor moves
        self._rounds = 0
        self._means = [Means() for _ in self.learners]
        self._reported = [0 for _ in self.learners]

    @classmethod
    def build(
        cls,
        roster: Roster,
        settings: PolicySettings,
        loop: LoopConfig,
        compute_reward: ComputeReward | None,
    ) -> Self:
        check_network_size(settings, torch.device(loop.device))
        return cls(Controller(roster.tasks[0], settings), loop, compute_reward)

    def initialise(self, seed: int) -> None:
        self.batches.generator.manual_seed(derive_seed(seed, "replay"))
        if method := self.controller.method:
            draw_weights(method, derive_seed(seed, "method"), self.device)
        for level, learner in enumerate(self.learners):
            learner.initialise(derive_seed(seed, "learner", level))

    def restore(self, checkpoint: Checkpoint) -> None:
        super().restore(checkpoint)
        self.tapes.clear()  # whether inputs are scaled at all may have changed

    def store(self, step: Step, extras: Mapping[str, Tensor]) -> None:
        ages = (extras.get(f"age_{level}") for level in range(len(self.learners)))
        decided = [step.present if age is None else to_numpy(age) == 0 for age in ages]
        self.replay.add(step, extras, decided)
        self.controller.scaler.record_present(step.observation, step.present & decided[-1])
        roaming, top = self.controller.roaming, self.replay.decisions[0]
        if roaming and self.replay.time % top.period == 0 and len(top):
            rows = top.sample(SURVEYED, self.batches.generator)
            roaming.survey(self.replay.get("observation", rows))

    def update(self, progress: float) -> None:
        """Update the worker, and on every `meta_update_freq`th call the levels above it.

        A level waits until it has stored a batch of decisions, and while replay holds none.
        """
        self._rounds += 1
        if self.controller.progress:
            self.controller.progress.share.fill_(progress)
        worker = len(self.learners) - 1
        top = 0 if self._rounds % self.loop.meta_update_freq == 0 else worker
        for level in range(worker, top - 1, -1):
            learner, decisions = self.learners[level], self.replay.decisions[level]
            ready = decisions.closed >= learner.config.batch_size and len(decisions)
            if ready and self.controller.is_training(level):
                learner.anneal(progress)
                self._means[level].add(self._next_update(level)())

    def _next_update(self, level: int) -> Callable[[], Metrics]:
        """`_update_level`, on a tape where that is safe: a user's method may do anything."""
        update, learner = partial(self._update_level, level), self.learners[level]
        if self.device.type != "cpu" or self.settings.method_class:
            return update
        kind = level, learner.moves_actor(learner.updates + 1)
        if kind not in self.tapes:
            self.tapes[kind] = Tape(update)
        return self.tapes[kind]

    def _update_level(self, level: int) -> dict[str, Tensor]:
        with torch.no_grad():
            sample = self.batches.draw(level)
            batch = self.batches.batch(sample)
        method = self.controller.method
        generator = self.batches.generator
        return self.learn(
            sample, batch, method and (lambda a: method.extra_loss(sample, a, generator))
        )

    def learn(self, sample: Sample, batch: Batch, extra_loss: ExtraLoss | None) -> Metrics:
        """Update one level's learner on the `batch` that was made of `sample`."""
        if self._joint:
            return learn_jointly(self.controller, sample, batch, extra_loss)
        return self.learners[sample.level].update(batch, extra_loss)

    def critic_at(self, level: int, rows: Tensor, inputs: Tensor) -> OfAction:
        """The level's value of actions at these rows of replay, if its actor saw `inputs`."""
        return partial(self.learners[level].value, inputs)

    def report(self) -> dict[str, float]:
        figures = [means.pop() for means in self._means]
        if method := self.controller.method:
            for level, decisions in enumerate(self.replay.decisions[:-1]):
                rows = decisions.since(self._reported[level])
                self._reported[level] = decisions.closed
                if len(rows):
                    periods = Windows(self.replay, level, rows)
                    target = periods.at_start(f"target_{level}")
                    figures[level + 1] |= subgoal_figures(periods, target, method.goals)
            for level, weight in enumerate(method.cooperation):
                figures[level]["cooperation_weight"] = math.exp(weight.state_dict()["log"].item())
        return {
            f"level_{level}/{name}": value
            for level, named in enumerate(figures)
            for name, value in named.items()
        }

    def parts(self) -> dict[str, Any]:
        own = self.controller.method.optimisers if self.controller.method else {}
        parts: dict[str, Any] = {f"method.{name}": optimiser for name, optimiser in own.items()}
        return parts | {f"level_{level}": learner for level, learner in enumerate(self.learners)}

    def snapshot(self) -> Snapshot:
        levels = zip(self.learners, self._means, self._reported, strict=True)
        return {
            "rounds": self._rounds,
            "sampling": self.batches.generator,
            "frontier": self.controller.roaming and self.controller.roaming.frontier,
            "replay": self.replay.snapshot(),
            "levels": [
                {
                    "updates": learner.updates,
                    "noise": learner.generator,
                    "means": means.snapshot(),
                    "reported": reported,
                }
                for learner, means, reported in levels
            ],
        }

    def resume(self, snapshot: Snapshot, cut: bool) -> None:
        self._rounds = snapshot["rounds"]
        resume_generator(self.batches.generator, snapshot["sampling"])
        self.replay.resume(snapshot["replay"], cut)
        if self.controller.roaming:
            self.controller.roaming.frontier.copy_(snapshot["frontier"])
        for level, learner in enumerate(self.learners):
            stored = snapshot["levels"][level]
            learner.updates, self._reported[level] = stored["updates"], stored["reported"]
            resume_generator(learner.generator, stored["noise"])
            self._means[level].resume(stored["means"], self.device)

    def spaces(self) -> dict[str, Any]:
        return {"task": asdict(self.task)}


def network_bytes(settings: PolicySettings) -> int:
    """About how much memory one policy's hidden layers take in training."""
    weights = sum(a * b for level in settings.levels for a, b in pairwise((1, *level.layers)))
    activations = max(level.batch_size * sum(level.layers) for level in settings.levels)
    return 4 * (1 + NUM_CRITICS) * COPIES * (weights + activations)


def check_network_size(settings: PolicySettings, device: torch.device, policies: int = 1) -> None:
    """Raise unless that many policies fit in memory."""
    if policies * network_bytes(settings) > free_memory(device):
        fix = "--shared, or " * (policies > 1) + "smaller layers or batch_size"
        raise UserError(f"the networks do not fit in memory; use {fix}")
