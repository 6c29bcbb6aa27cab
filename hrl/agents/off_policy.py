"""The off-policy agent."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hrl.agents.central_value import joint_input_size, learn_jointly
from hrl.agents.learning import LearningAgent
from hrl.hierarchy.compose import updating
from hrl.hierarchy.level import Level
from hrl.hierarchy.sample import Sample
from hrl.learners.base import Metrics
from hrl.learners.off_policy import ERRORS, Batch, ExtraLoss, OfAction, OffPolicyLearner
from hrl.networks.draws import globals_from_state
from hrl.replay.arrays import to_numpy
from hrl.replay.buffer import Step
from hrl.replay.datasets import Dataset
from hrl.runtime.kernel_traces import KernelTrace


class OffPolicyAgent(LearningAgent[OffPolicyLearner]):
    """Each update trains a level on a minibatch that is sampled from replay."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for number, learner in self.learners.items():
            level = self.controller.levels[number]
            level.learner, level.critic_at = learner, partial(self.critic_at, number)
        self._to_clear: set[int] = set()  # levels whose replay is cleared at the next step

    def _new_learner(self, level: Level, critic_input_size: int) -> OffPolicyLearner:
        if self.settings.centralises_levels:
            critic_input_size = level.inputs.size + joint_input_size(self.controller, level.number)
        delay = self.loop.actor_update_freq if level.config.has_policy_delay else 1
        return level.learner_class(level.actor, critic_input_size, level.config, delay)

    def add_dataset(self, dataset: Dataset) -> None:
        """Sample from `dataset`: always until replay is ready, and from then on half the time."""
        self._dataset = dataset.beside(self.replay.columns, len(self.controller.levels))
        self.batches.add_dataset(self._dataset)

    def take_in_dataset(self) -> None:
        """Gather from the data what is otherwise gathered from steps as they are stored."""
        dataset, scaler, method = self._dataset, self.controller.scaler, self.controller.method
        for rows in dataset.in_order():
            scaler.record(observation := dataset.get("observation", rows))
            if scaler.track_clocks:
                scaler.record_changes(to_numpy(dataset.successor(rows) - observation))
        if self.batches.return_scaler and "reward" in dataset.columns:
            rewards, ends = map(to_numpy, (dataset.columns["reward"], dataset.last_rows + 1))
            for episode in (rows[:-1] for rows in np.split(rewards, ends) if len(rows) > 1):
                self.batches.return_scaler.record_episode(episode)
        if method:
            with updating(method):
                method.after_loading(dataset, self.batches.generator)

    def store(self, step: Step, extras: Mapping[str, Tensor]) -> None:
        while self._to_clear:
            self.batches.samplers[self._to_clear.pop()].forget()
        super().store(step, extras)

    def _stored(self, step: Step, decided: np.ndarray) -> None:
        self.controller.scaler.record_present(step.observation, step.present & decided)

    def update(self, progress: float) -> None:
        """Update the worker, and on every `meta_update_freq`th call the levels above it."""
        self._rounds += 1
        if self.controller.progress:
            self.controller.progress.share.fill_(progress)
        levels = sorted(self.learners, reverse=True)
        for level in levels if self._rounds % self.loop.meta_update_freq == 0 else levels[:1]:
            is_ready = self.batches.samplers[level].is_ready
            # A delayed actor must see both sources too.
            turn = self.learners[level].updates // self.loop.actor_update_freq % 2
            recorded = bool(self.batches.recorded) and not (is_ready and turn)
            if (is_ready or recorded) and self.controller.is_training(level, progress):
                self.learners[level].anneal(progress)
                self._means[level].add(self._run_update(level, recorded))
                self.controller.levels[level].update_average()
                if self.learners[level].config.clear_buffer:
                    self._to_clear.add(level)

    def _run_update(self, level: int, recorded: bool) -> Metrics:
        """Run `_update_level`, as a kernel trace wherever it always makes the same calls."""
        learner, update = self.learners[level], partial(self._update_level, level, recorded)
        if self.settings.runs_own_code:  # which may draw from torch's global generator
            seeded = globals_from_state(learner.generator, learner.updates)
            with updating(self.controller.method), seeded:
                return update()
        if self.batches.samplers[level].takes_all:
            return update()
        goal_rewards = None if level else self.batches.goal_rewards
        source = recorded, self.given_rows is None, goal_rewards and goal_rewards.variant
        return self.traced((level, *learner.due_in(learner.updates + 1), *source), update)

    def traced(self, kind: Any, function: Callable[[], Metrics]) -> Metrics:
        """Call `function`, on a CPU as the trace of that `kind`."""
        if self.device.type != "cpu":
            return function()
        if kind not in self.traces:
            self.traces[kind] = KernelTrace(function, buffers=self.buffers)
        return self.traces[kind]()

    @property
    def given_rows(self) -> Tensor | None:
        """The rows of its next minibatch, if a team has drawn them."""
        return None

    def _update_level(self, level: int, recorded: bool = False) -> dict[str, Tensor]:
        with torch.no_grad():
            sample = self.batches.draw(level, recorded, self.given_rows)
            batch = self.batches.batch(sample)
        method = self.controller.method
        generator = self.batches.generator
        metrics = self.learn(
            sample, batch, method and (lambda a: method.extra_loss(sample, a, generator))
        )
        assert sample.draw
        sampler = self.batches.sampler(level, recorded)
        sampler.learned(sample.draw, metrics.pop(ERRORS, None))
        if sampler.takes_all:  # metrics of one shape, whatever the batch's size
            return {name: value.mean() for name, value in metrics.items()}
        return metrics

    def learn(self, sample: Sample, batch: Batch, extra_loss: ExtraLoss | None) -> Metrics:
        """Update one level's learner on the `batch` that was made from `sample`."""
        if self.settings.centralises_levels:
            return learn_jointly(self.controller, sample, batch, extra_loss)
        return self.learners[sample.level].update(batch, extra_loss)

    def critic_at(self, level: int, rows: Tensor, inputs: Tensor) -> OfAction:
        """Q(s, .) of `level` at these rows of replay, whose network inputs are `inputs`."""
        inputs = self.controller.levels[level].with_critic_state(inputs, rows)
        return partial(self.learners[level].value, inputs)
