"""What on-policy and off-policy agents share: a controller, a learner per level, and replay."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import asdict
from functools import partial
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from hrl.agents.base import Agent
from hrl.agents.batches import Batches
from hrl.agents.metrics import RunningMeans, subgoal_metrics
from hrl.agents.rewards import RewardScaler
from hrl.config.run import LoopConfig
from hrl.envs.adapters.goal_rules import GoalRules
from hrl.hierarchy.compose import initialise_method, make_optimisers, updating
from hrl.hierarchy.controller import Controller
from hrl.hierarchy.level import Level
from hrl.hierarchy.method import Method, StoredStep
from hrl.hierarchy.recurrent import RecurrentStates
from hrl.learners.base import BaseLearner
from hrl.networks.draws import globals_from_state
from hrl.replay.arrays import to_numpy
from hrl.replay.buffer import Column, Replay, Step
from hrl.replay.windows import Windows
from hrl.runtime.kernel_traces import Buffers, KernelTrace
from hrl.seeding import derive_seed
from hrl.storage.checkpoints import Checkpoint
from hrl.storage.snapshots import Snapshot, resume_generator

L = TypeVar("L", bound=BaseLearner)


class LearningAgent(Agent, Generic[L]):
    """Trains one controller. A subclass says when it is updated, and on which steps.

    Args:
        slots: how many agents in each environment share it.
        extra_inputs: for each level, how many more inputs its critics have than its actor.
    """

    controller: Controller
    columns: ClassVar[dict[str, Column]] = {}  # that a subclass adds to each step's extras
    batches_class: ClassVar[type[Batches]] = Batches

    def __init__(
        self,
        controller: Controller,
        loop: LoopConfig,
        rules: GoalRules | None = None,
        slots: int = 1,
        extra_inputs: Sequence[int] = (),
    ) -> None:
        task, settings = controller.task, controller.settings
        super().__init__(settings, loop)
        self.task, self.slots, self.controller = task, slots, controller.to(self.device)
        for level in controller.levels:
            if level.average:
                level.average.follow(level.actor)
        self.learners = {  # by level
            number: self._new_learner(
                level, level.inputs.size + (extra_inputs[number] if extra_inputs else 0)
            )
            for number, level in enumerate(controller.levels)
            if number in controller.actors
        }
        streams, columns = loop.num_envs * slots, controller.columns() | self.columns
        columns |= {"info": Column((rules.layout.size,))} if rules else {}
        self._recurrent: dict[int, RecurrentStates] = {}
        for number, learner in self.learners.items():
            if (level := controller.levels[number]).config.lstm_size:
                level.recurrent = RecurrentStates(number, level.inputs, learner, streams)
                self._recurrent[number] = level.recurrent
                columns |= level.recurrent.columns
        if controller.method:
            make_optimisers(controller.method)
        self.replay = Replay(
            settings.experience.buffer_size if loop.collects else streams * settings.periods[0],
            (loop.num_envs, slots),
            task.observation_size,
            columns,
            settings.periods,
            self.device,
        )
        for recurrent in self._recurrent.values():
            recurrent.replay = self.replay
        self._reward_scaler = None
        if settings.experience.normalize_rewards:
            self._reward_scaler = RewardScaler(streams, controller.task_id, task.reward_size)
        self.batches = self.batches_class(self.controller, self.replay, loop.reward_scale, rules)
        for number, level in enumerate(controller.levels):
            level.decisions = self.replay.decisions[number]
            level.read = partial(self.batches.read, number)
        self.traces: dict[Any, KernelTrace] = {}  # by level and kind of update
        self.buffers: Buffers = {}  # that they all work in
        self._rounds = 0
        self._means = [RunningMeans() for _ in controller.levels]
        self._reported = [0 for _ in controller.levels]

    @abstractmethod
    def _new_learner(self, level: Level, critic_input_size: int) -> L:
        """Make the learner that trains the level's actor."""

    def initialise(self, seed: int) -> None:
        self.batches.generator.manual_seed(derive_seed(seed, "replay"))
        if method := self.controller.method:
            initialise_method(method, derive_seed(seed, "method"), self.task.observation_bounds)
        for level, learner in self.learners.items():
            learner.initialise(derive_seed(seed, "learner", level))
            self.controller.levels[level].update_average(restart=True)

    def restore(self, checkpoint: Checkpoint) -> None:
        super().restore(checkpoint)
        self.traces.clear()  # whether inputs are scaled at all may have changed

    def store(self, step: Step, extras: Mapping[str, Tensor]) -> None:
        ages = (extras.get(f"age_{level}") for level in range(len(self.controller.levels)))
        decided = [step.present if age is None else to_numpy(age) == 0 for age in ages]
        for level, recurrent in self._recurrent.items():
            extras = {**extras, **recurrent.follow(step, extras[f"action_{level}"], decided[level])}
        scaled = self._reward_scaler.scaled(step) if self._reward_scaler else step
        self.replay.add(scaled, extras, decided)
        if self.batches.return_scaler:
            self.batches.return_scaler.record(step)
        if self.batches.goal_rewards:
            self.batches.goal_rewards.stored(step)
        if self.controller.scaler.track_clocks:
            change = step.next_observation - step.observation
            self.controller.scaler.record_changes(change[step.present])
        self._stored(step, decided[-1])
        if self.controller.method:
            self._notify(self.controller.method, step, extras)

    def _notify(self, method: Method, step: Step, extras: Mapping[str, Tensor]) -> None:
        names = StoredStep._fields[1:-1]
        arrays = {name: torch.as_tensor(getattr(step, name), device=self.device) for name in names}
        stored = StoredStep(time=self.replay.time, state=extras, **arrays)
        if not step.present.all():
            stored = stored.rows(torch.as_tensor(step.present, device=self.device))
        generator, custom = self.batches.generator, self.settings.method_class
        with (
            updating(method),
            globals_from_state(generator, stored.time) if custom else nullcontext(),
        ):
            method.after_step(stored, generator)
            if (step.ended & step.present).any():
                method.after_episode(stored.rows(stored.ended), generator)

    @abstractmethod
    def _stored(self, step: Step, decided: np.ndarray) -> None:
        """Called once `step` is in replay. `decided` [N] is where the last level chose anew."""

    def align_targets(self) -> None:
        for level, learner in self.learners.items():
            learner.update_targets(tau=1.0)
            self.controller.levels[level].update_average(restart=True)

    def report(self) -> dict[str, float]:
        metrics, own = [means.pop() for means in self._means], {}
        if method := self.controller.method:
            for level, decisions in enumerate(self.replay.decisions[:-1]):
                rows = decisions.since(self._reported[level])
                self._reported[level] = decisions.closed
                if len(rows):
                    periods = Windows(self.replay, level, rows)
                    subgoal = periods.at_start(f"target_{level}")
                    metrics[level + 1] |= subgoal_metrics(periods, subgoal, method.goals)
            for name, value in method.log_metrics().items():
                own[name if "/" in name else f"method/{name}"] = float(value)
        return {
            f"level_{level}/{name}": value
            for level, named in enumerate(metrics)
            for name, value in named.items()
        } | own

    def parts(self) -> dict[str, Any]:
        own = self.controller.method.optimisers if self.controller.method else {}
        parts: dict[str, Any] = {f"method.{name}": optimiser for name, optimiser in own.items()}
        return parts | {f"level_{level}": learner for level, learner in self.learners.items()}

    def snapshot(self) -> Snapshot:
        method, goal_rewards = self.controller.method, self.batches.goal_rewards
        return {
            "rounds": self._rounds,
            "sampling": self.batches.generator,
            "method": method.training_state() if method else {},
            "reported": self._reported,
            "replay": self.replay.snapshot(),
            "endings": goal_rewards and goal_rewards.endings.snapshot(),
            "priorities": [s.priorities and s.priorities.snapshot() for s in self.batches.samplers],
            "critic_memories": [recurrent.current for recurrent in self._recurrent.values()],
            "reward_moments": self._reward_scaler and self._reward_scaler.moments,
            "returns": self.batches.return_scaler and self.batches.return_scaler.snapshot(),
            "levels": [
                {
                    "updates": learner.updates,
                    "noise": learner.generator,
                    "means": self._means[level].snapshot(),
                    "optimisers": {k: each.snapshot() for k, each in learner.optimisers.items()},
                }
                for level, learner in self.learners.items()
            ],
        }

    def resume(self, snapshot: Snapshot, cut: bool) -> None:
        self._rounds = snapshot["rounds"]
        resume_generator(self.batches.generator, snapshot["sampling"])
        self.replay.resume(snapshot["replay"], cut)
        if self.batches.goal_rewards and snapshot["endings"]:
            self.batches.goal_rewards.endings.resume(snapshot["endings"])
        for sampler, stored in zip(self.batches.samplers, snapshot["priorities"], strict=True):
            if sampler.priorities and stored:
                sampler.priorities.resume(stored)
        for number, recurrent in enumerate(() if cut else self._recurrent.values()):
            recurrent.current.copy_(snapshot["critic_memories"][number])
        if self._reward_scaler:
            self._reward_scaler.moments[:] = snapshot["reward_moments"].numpy()
        if self.batches.return_scaler:
            self.batches.return_scaler.resume(snapshot["returns"], cut)
        if self.controller.method:
            self.controller.method.load_training_state(snapshot["method"])
        self._reported = list(snapshot["reported"])
        for (level, learner), stored in zip(self.learners.items(), snapshot["levels"], strict=True):
            learner.updates = stored["updates"]
            resume_generator(learner.generator, stored["noise"])
            for name, own in stored["optimisers"].items():
                learner.optimisers[name].resume(own)
            self._means[level].resume(stored["means"], self.device)

    def spaces(self) -> dict[str, Any]:
        return {"task": asdict(self.task)}
