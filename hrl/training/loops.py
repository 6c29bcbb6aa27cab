"""The training loops. Each runs until the monitor says that the run is over."""

from collections.abc import Iterable
from functools import partial

import torch

from hrl.agents.base import Agent
from hrl.agents.maml import MAMLAgent
from hrl.config.run import RunConfig
from hrl.envs.batch import Environments
from hrl.envs.episode import Episode
from hrl.runtime import hardware
from hrl.runtime.overlap import Overlap
from hrl.seeding import derive_seed
from hrl.training import adaptation
from hrl.training.collector import Collector, PendingStep
from hrl.training.monitor import Monitor


def offline(policy: Agent, monitor: Monitor) -> None:
    """Update from the data set alone, until it is time to go online. An update counts as a step."""
    while monitor.should_continue and not policy.loop.is_online(monitor.steps):
        _update(policy, 1, monitor.progress)
        monitor.record(1, ())


def off_policy(
    policy: Agent, collector: Collector, monitor: Monitor, run: RunConfig, overlap: Overlap
) -> None:
    """Warm up with uniform actions. Then update from replay while the environments step."""

    def update(step: PendingStep, rounds: int) -> None:
        _update(policy, rounds, monitor.progress)
        step.updated = True

    warm_up = run.initial_exploration_steps if policy.loop.dataset is None else 0
    while collector.steps < warm_up and monitor.should_continue:
        _collect(policy, collector, monitor, uniform=True)
        monitor.has_unsaved_steps = True  # though warm-up does not count towards its `steps`
    monitor.display.begin_training()
    with overlap:
        while monitor.should_continue:
            step = collector.act()
            # Updates come before storing, so they do not depend on the step that is under way.
            rounds = _iterations(policy, monitor.steps) * policy.loop.nb_train_steps
            if rounds and not step.updated:
                overlap.start(partial(update, step, rounds))
            with monitor.waiting:
                collector.step_environments()
            overlap.finish()
            ended = _store(policy, collector, monitor)
            monitor.record(policy.loop.num_envs, ended)


def on_policy(policy: Agent, collector: Collector, monitor: Monitor) -> None:
    """Collect a rollout, update on it, and discard it."""
    while monitor.should_continue:
        ended = _collect(policy, collector, monitor)
        if _iterations(policy, monitor.steps):
            _update(policy, 1, monitor.progress)
        monitor.record(policy.loop.num_envs, ended)


def meta(policy: MAMLAgent, envs: Environments, monitor: Monitor, run: RunConfig) -> None:
    """MAML (Finn et al. 2017, Alg. 3): adapt a copy to each task, then take the outer step."""
    copy = policy.copy()
    while monitor.should_continue:
        played, tasks = [], []
        with monitor.repeatable():
            for number in range(policy.learner.config.meta_batch_size):
                seed = derive_seed(run.seed, "task", monitor.steps, number)
                adaptation.set_random_task(envs, seed, held_out=False)
                policy.reset(copy)
                batches = adaptation.adapt_to_task(policy, copy, envs, seed)
                last = adaptation.collect_batch(policy, copy, envs, derive_seed(seed, "adapted"))
                played.append([explored for explored, _ in (*batches, last)])
                tasks.append([batch for _, batch in (*batches, last)])
        returns = torch.tensor([[each.mean_return for each in task] for task in played])
        metrics = {"return_before": returns[:, 0], "return_after": returns[:, -1]}
        waves = [wave for task in played for each in task for wave in each.waves]
        policy.meta_update(tasks, waves, metrics, monitor.progress)
        steps = sum(len(batch.rows) for task in tasks for batch in task)
        monitor.record(steps, [episode for task in played for episode in task[-1].episodes])


def _collect(
    policy: Agent, collector: Collector, monitor: Monitor, uniform: bool = False
) -> Iterable[Episode]:
    """Take one step and store it. Returns the episodes that ended."""
    collector.act(uniform)
    with monitor.waiting:
        collector.step_environments()
    return _store(policy, collector, monitor)


def _store(policy: Agent, collector: Collector, monitor: Monitor) -> Iterable[Episode]:
    """Reset and then store the step, so that a reset which fails leaves no partial step."""
    with monitor.waiting:
        collector.reset_ended()
    step, extras, ended = collector.finish_step()
    policy.store(step, extras)
    return ended.values()


def _iterations(policy: Agent, done: int) -> int:
    """The number of iterations that the next step of all environments completes."""
    loop = policy.loop
    return (done % loop.nb_rollout_steps + loop.num_envs) // loop.nb_rollout_steps


def _update(policy: Agent, rounds: int, progress: float) -> None:
    with hardware.flushing_denormals():
        for _ in range(rounds):
            policy.update(progress)
