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
from hrl.learners.base import ERRORS, Batch, ExtraLoss, Metrics, OfAction
from hrl.memory import free_memory
from hrl.policies.batches import Batches, ComputeReward
from hrl.policies.controller import Controller
from hrl.policies.diagnostics import Means, subgoal_figures
from hrl.policies.joint import joint_input_size, learn_jointly
from hrl.policies.memories import Memories
from hrl.policies.method import draw_weights, make_optimisers
from hrl.policies.reward_scaler import RewardScaler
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
        delay = loop.actor_update_freq if settings.algorithm == "TD3" else 1
        self.learners = [
            learner(actor, inputs.size + extra, inputs.config, delay)
            for learner, actor, inputs, extra in zip(
                controller.learner_classes,
                controller.actors,
                controller.inputs,
                extra_inputs or [0] * len(settings.levels),
                strict=True,
            )
        ]
        streams, columns = loop.num_envs * slots, controller.columns()
        self._memories: dict[int, Memories] = {}
        for number, (level, learner) in enumerate(
            zip(controller.levels, self.learners, strict=True)
        ):
            level.learner, level.critic_at = learner, partial(self.critic_at, number)
            if learner.config.lstm_size:
                level.memories = Memories(number, level.inputs, learner, streams)
                self._memories[number], columns = level.memories, columns | level.memories.columns
        if controller.method:
            make_optimisers(controller.method)
        self.replay = Replay(
            settings.experience.buffer_size,
            (loop.num_envs, slots),
            task.observation_size,
            columns,
            settings.periods,
            self.device,
        )
        for memories in self._memories.values():
            memories.replay = self.replay
        self._reward_scaler = None
        if settings.experience.normalize_rewards:
            self._reward_scaler = RewardScaler(streams, controller.task_id, task.reward_size)
        self.batches = Batches(
            task, self.controller, self.replay, loop.reward_scale, compute_reward
        )
        self.tapes: dict[tuple[int, bool, bool], Tape] = {}  # by level, and what moves
        self._to_clear: set[int] = set()  # levels whose replay is forgotten at the next step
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
        while self._to_clear:
            self.batches.samplers[self._to_clear.pop()].forget()
        for level, memories in self._memories.items():
            extras = {**extras, **memories.follow(step, extras[f"action_{level}"], decided[level])}
        scaled = self._reward_scaler.scaled(step) if self._reward_scaler else step
        self.replay.add(scaled, extras, decided)
        self.controller.scaler.record_present(step.observation, step.present & decided[-1])
        roaming, top = self.controller.roaming, self.replay.decisions[0]
        if roaming and self.replay.time % top.period == 0 and len(top):
            rows = top.sample(SURVEYED, self.batches.generator)
            roaming.survey(self.replay.get("observation", rows))

    def update(self, progress: float) -> None:
        """Update the worker, and on every `meta_update_freq`th call the levels above it."""
        self._rounds += 1
        if self.controller.progress:
            self.controller.progress.share.fill_(progress)
        worker = len(self.learners) - 1
        top = 0 if self._rounds % self.loop.meta_update_freq == 0 else worker
        for level in range(worker, top - 1, -1):
            if self.batches.samplers[level].is_ready and self.controller.is_training(level):
                self.learners[level].anneal(progress)
                self._means[level].add(self._next_update(level)())
                if self.learners[level].config.clear_buffer:
                    self._to_clear.add(level)

    def _next_update(self, level: int) -> Callable[[], Metrics]:
        """`_update_level`, on a tape where it always makes the same calls."""
        update, learner = partial(self._update_level, level), self.learners[level]
        varies = self.settings.runs_own_code or self.batches.samplers[level].takes_all
        if varies or self.device.type != "cpu":
            return update
        kind = level, *learner.moves(learner.updates + 1)
        if kind not in self.tapes:
            self.tapes[kind] = Tape(update)
        return self.tapes[kind]

    def _update_level(self, level: int) -> dict[str, Tensor]:
        with torch.no_grad():
            sample = self.batches.draw(level)
            batch = self.batches.batch(sample)
        method = self.controller.method
        generator = self.batches.generator
        metrics = self.learn(
            sample, batch, method and (lambda a: method.extra_loss(sample, a, generator))
        )
        assert sample.draw
        sampler = self.batches.samplers[level]
        sampler.learned(sample.draw, metrics.pop(ERRORS, None))
        if sampler.takes_all:  # figures of one shape, whatever the batch's size
            return {name: value.mean() for name, value in metrics.items()}
        return metrics

    def learn(self, sample: Sample, batch: Batch, extra_loss: ExtraLoss | None) -> Metrics:
        """Update one level's learner on the `batch` that was made of `sample`."""
        if self._joint:
            return learn_jointly(self.controller, sample, batch, extra_loss)
        return self.learners[sample.level].update(batch, extra_loss)

    def critic_at(self, level: int, rows: Tensor, inputs: Tensor) -> OfAction:
        """The level's value of actions at these rows of replay, given these `inputs`."""
        inputs = self.controller.levels[level].recalling_for_critics(inputs, rows)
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
            "priorities": [sampler.snapshot() for sampler in self.batches.samplers],
            "critic_memories": [memories.current for memories in self._memories.values()],
            "reward_moments": self._reward_scaler and self._reward_scaler.moments,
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
        for sampler, stored in zip(
            self.batches.samplers, snapshot.get("priorities", ()), strict=False
        ):
            sampler.resume(stored)
        for number, memories in enumerate(() if cut else self._memories.values()):
            memories.current.copy_(snapshot["critic_memories"][number])
        if self._reward_scaler:
            self._reward_scaler.moments[:] = snapshot["reward_moments"].numpy()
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
    weights, activations = 0, [0]
    for level in settings.levels:
        ensembles = (1, level.layers), (level.num_critic_replicas, level.critic_widths)
        rows = level.batch_size * level.window
        for members, widths in ensembles:
            weights += members * sum(a * b for a, b in pairwise((1, *widths)))
            weights += members * 4 * level.lstm_size * (level.lstm_size + widths[0])
        activations.append(rows * sum(n * (sum(w) + 8 * level.lstm_size) for n, w in ensembles))
    return 4 * COPIES * (weights + max(activations))


def check_network_size(settings: PolicySettings, device: torch.device, policies: int = 1) -> None:
    """Raise unless that many policies fit in memory."""
    if policies * network_bytes(settings) > free_memory(device):
        fix = "--shared, or " * (policies > 1) + "smaller layers or batch_size"
        raise UserError(f"the networks do not fit in memory; use {fix}")
