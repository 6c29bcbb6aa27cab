"""`RLAlgorithm`, the object that a user builds, trains, saves and loads."""

import secrets
import warnings
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from copy import deepcopy
from dataclasses import replace
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import Any, Self

import torch

from hrl import h_baselines
from hrl.agents.base import Agent, take_lower_levels, team_spec_of
from hrl.agents.maml import MAMLAgent
from hrl.agents.off_policy import OffPolicyAgent
from hrl.agents.sizing import check_network_size
from hrl.config.algorithms import policy_named, refuse_foreign
from hrl.config.fields import pick, refuse_unknown
from hrl.config.policy import check_policy_kwargs
from hrl.config.resolve import Request, resolve
from hrl.config.run import LoopConfig, RunConfig
from hrl.envs.traits import is_built, task_of
from hrl.errors import UserError, say
from hrl.hierarchy.compose import with_factories, with_method
from hrl.hierarchy.controller import Controller
from hrl.hierarchy.features import Progress
from hrl.inference import numbered_checkpoint
from hrl.runtime import hardware
from hrl.runtime.overlap import Overlap
from hrl.seeding import globals_kept
from hrl.storage.checkpoints import Checkpoint, damage_reported, read_checkpoint
from hrl.storage.run_directory import NewRunIn
from hrl.storage.snapshots import pack, unpack
from hrl.training import adaptation, environments, loops, trackers
from hrl.training.collector import Collector, MetaCollector
from hrl.training.datasets import Loader, open_recording
from hrl.training.environments import RunEnvironments, run_environments
from hrl.training.imitation import imitation
from hrl.training.monitor import Callback, Monitor
from hrl.training.resume import (
    continuation,
    restore,
    run_names,
    run_record,
    source_files,
    with_stored_layout,
)

Pathlike = str | PathLike[str]


class RLAlgorithm:
    """Trains a policy, or a team of policies. docs/flags.md explains each setting.

    A setting that is None takes the preset's value, or else the algorithm's default.

    Args:
        policy: a class from an algorithm's module, as `hrl.sac` or `hrl.multiagent.ppo`.
        env: a name, a callable that returns an environment, or an environment.
        eval_env: the same, or a list of them. With None, a preset that evaluates builds `env`
            again, and otherwise there is no evaluation.
        policy_kwargs: settings of the policy that differ from the default dictionaries.
        _init_setup_model: with False, networks and replay are built on first use.
        total_steps: for `learn`, if it is given none.
        preset: the name of a preset to take whole, with its defaults for `learn`.
        _preset: the name of a preset that `get_hyperparameters` has applied, for the record.
        settings: the loop's further settings, such as `num_envs`, `horizon` and `threads`.
    """

    def __init__(
        self,
        policy: type[Agent],
        env: Any,
        eval_env: Any = None,
        nb_train_steps: int | None = None,
        nb_rollout_steps: int | None = None,
        nb_eval_episodes: int | None = None,
        actor_update_freq: int | None = None,
        meta_update_freq: int | None = None,
        reward_scale: float | None = None,
        render: bool | None = None,
        render_eval: bool | None = None,
        eval_deterministic: bool | None = None,
        verbose: int = 0,
        policy_kwargs: Mapping[str, Any] | None = None,
        _init_setup_model: bool = True,
        *,
        total_steps: int | None = None,
        preset: str | None = None,
        _preset: str | None = None,
        **settings: Any,
    ) -> None:
        if not (isinstance(policy, type) and issubclass(policy, Agent)):
            raise UserError(f"policy is {policy!r}; pass a class from hrl.td3 or hrl.sac")
        refuse_unknown(settings, "RLAlgorithm", LoopConfig)
        named = pick(LoopConfig, locals()) | {"total_steps": total_steps}
        settings |= {name: value for name, value in named.items() if value is not None}
        kwargs = h_baselines.own_arguments(policy.algorithm, policy_kwargs or {})
        kind = policy_named(policy.hierarchical, policy.multiagent)
        check_policy_kwargs(policy.algorithm, kind, kwargs)
        given = h_baselines.own_arguments(policy.algorithm, settings) | kwargs
        given |= {"alg": policy.algorithm, "preset": preset or "none"}
        self._policy_class, self._names = policy, run_names(policy, environments.name_of(env))
        request = Request(task_of(env, given.get("env_kwargs")), kind, given)
        try:
            self._set_up(request, env, eval_env)
        except environments.OtherCopies as found:
            if "num_envs" in given:
                raise
            self._set_up(request._replace(typed=given | {"num_envs": found.copies}), env, eval_env)
        batches = self._environments.batches
        self._recording = None if self._loop.dataset is None else open_recording(self._loop.dataset)
        recorded = self._recording.files if self._recording else ()
        self._source_files = source_files((envs.envs[0] for envs in batches), recorded)
        if issubclass(policy, MAMLAgent):
            for envs in batches:
                adaptation.check_tasks(envs)
        overlap = environments.overlap_mode(self._envs, self._loop, self._settings)
        self._overlap = Overlap(overlap, self._loop.threads)
        self._run: RunConfig | None = None  # set once training has begun
        self._loaded: Checkpoint | None = None
        self._imitated: dict[str, torch.Tensor] | None = None  # the weights after `imitate`
        self._preset = _preset or self._spec.preset
        if _init_setup_model:
            _ = self._policy

    def _set_up(self, request: Request, env: Any, eval_env: Any) -> None:
        """Resolve the settings, and build the environments."""
        self._spec = spec = resolve(request)
        self._loop, given = spec.loop, request.typed
        hardware.check_device(self._loop.device)
        if self._loop.track:
            trackers.require(self._loop.track)
        self._settings = with_factories(with_method(spec.settings, given.get("method")), given)
        if eval_env is None and spec.command.evaluate and not is_built(env):
            eval_env = env
        self._build_envs = partial(run_environments, env, eval_env, self._loop, self._settings)
        self._envs, self._evaluations = self._environments = self._build_envs()

    @cached_property
    def _policy(self) -> Agent:
        return self._new_policy(self._loop)

    def _new_policy(self, loop: LoopConfig) -> Agent:
        kind: Any = self._policy_class
        team_spec, rules, settings = self._envs.team_spec, self._envs.goal_rules, self._settings
        check_network_size(settings, torch.device(loop.device), len(team_spec.policies))
        if kind.multiagent:
            policy = kind(team_spec, settings, loop, rules)
        else:
            policy = kind(Controller(team_spec.tasks[0], settings), loop, *rules)
        if self._recording:
            policy.add_dataset(Loader(self._recording, self._envs, settings).load())
        policy.initialise(RunConfig.seed)
        return policy

    @cached_property
    def _monitor(self) -> Monitor:
        return Monitor(self._policy, self._evaluations, self._overlap)

    @property
    def log_dir(self) -> Path | None:
        """The run directory, once `learn` has made one."""
        return self._monitor.directory.path if self._monitor.directory else None

    def learn(
        self,
        total_steps: int | None = None,
        log_dir: Pathlike | NewRunIn | None = None,
        seed: int | None = None,
        log_interval: int | None = None,
        eval_interval: int | None = None,
        save_interval: int | None = None,
        initial_exploration_steps: int | None = None,
        ckpt_path: Pathlike | None = None,
        *,
        resume: bool = False,
        callback: Callback | None = None,
    ) -> None:
        """Warm up, then train for `total_steps` steps, rounded up to a step of every environment.

        A later call carries on for `total_steps` more, with the same seed and no warm-up. A length
        or an interval that is None takes the preset's value, or else its default.

        Args:
            log_dir: the run directory; with None, nothing is written.
            seed: decides the first weights and every random draw; None picks one, and records it.
            ckpt_path: a checkpoint to `load` first.
            resume: if `log_dir` holds a run, continue it until it has `total_steps` in all.
            callback: gets the name and each new row of every log. Returning True ends the run.
                If it has a parameter `log_dir`, that gets the run directory.
        """
        if resume and (self._run or log_dir is None):
            raise UserError("resume needs a log_dir, and an algorithm that has not trained yet")
        if self._run and seed not in (None, self._run.seed):
            raise UserError(f"this run has seed {self._run.seed}; build a new algorithm for {seed}")
        given = {k: v for k, v in pick(RunConfig, locals()).items() if v is not None}
        given.setdefault("seed", secrets.randbelow(2**31))
        given = h_baselines.own_arguments(self._spec.algorithm, given)
        refuse_foreign(self._spec.algorithm, given)
        run = RunConfig(**h_baselines.LEARN_DEFAULTS | pick(RunConfig, self._spec.values) | given)
        if self._run:
            total = self._monitor.steps + run.total_steps
            run = replace(run, seed=self._run.seed, total_steps=total)
            run = replace(run, initial_exploration_steps=self._run.initial_exploration_steps)
            run = replace(run, ckpt_path=run.ckpt_path or self._run.ckpt_path)
        if resume and isinstance(log_dir, str | PathLike):
            self._use(with_stored_layout(Path(log_dir), self._environments, self._build_envs))
        if ckpt_path is not None:
            with suppress(UserError):  # which `load` raises, unless the run resumes
                self._fit_actions_to(read_checkpoint(ckpt_path, []), ckpt_path)
        hardware.keep_freed_memory()
        with hardware.threads(self._loop.threads), self._monitor.writing_to(log_dir, resume):
            directory, checkpoint = self._monitor.directory, None
            found = directory.found if directory and resume else None
            if directory and found:
                run, checkpoint = continuation(found, directory.path, run, seed, self._record)
                self._preset = found.preset  # however its settings were given this time
            if checkpoint is None and ckpt_path is not None:
                self.load(ckpt_path)
            if not self._run:
                self._start(run, checkpoint)
            elif self._collector.pending:
                self._recover()
            if directory and found and checkpoint is None:
                directory.start_over()
            del checkpoint  # it holds a second copy of the replay buffer
            self._announce(run, resumed=resume and self._collector.steps + self._monitor.steps > 0)
            with (
                trackers.tracking(self._loop.track, directory) as tracker,
                self._rendering(run),
                self._monitor.running(run, self._collector, callback, tracker),
            ):
                self._run = run
                self._train(run)

    def save(self, prefix: Pathlike) -> Path:
        """Write the checkpoint `<prefix>-<steps>`, and return its path."""
        return self._monitor.save(Path(prefix))

    def load(self, path: Pathlike) -> None:
        """Load the networks and optimisers of a checkpoint, or of a run's latest checkpoint."""
        checkpoint = read_checkpoint(path, ["controller", "learners"])
        self._fit_actions_to(checkpoint, path)
        policy = self._policy
        with damage_reported(path):
            policy.restore(checkpoint)
        self._loaded, self._imitated = deepcopy(checkpoint), None  # its tensors map the files

    def to(self, device: str | torch.device) -> Self:
        """Move the networks, temperatures, optimisers and replay. A later `learn` carries on."""
        loop = replace(self._loop, device=str(device))
        hardware.check_device(loop.device)
        moved = self._new_policy(loop)
        moved.restore(self._policy.checkpoint())
        moved.resume(unpack(pack(self._policy.snapshot())), cut=False)
        self._loop, self._policy = loop, moved
        self._monitor.policy = moved
        if self._run:
            self._collector.set_controller(moved.controller)
        return self

    def imitate(
        self,
        observations: Sequence[Any],
        actions: Sequence[Any],
        epochs: int,
        log_dir: Pathlike | None = None,
        seed: int = RunConfig.seed,
        **settings: Any,
    ) -> dict[str, float]:
        """Train the actor to take an expert's `actions`. `learn` and `save` then start from it.

        Args:
            observations, actions: as the environment gives and takes them; in a team, one agent's.
            settings: of `SupervisedTrainer`.

        Returns:
            The metrics on a held-out tenth of the pairs.
        """
        policy, settings = self._policy, {"device": self._loop.device} | settings
        trainer = imitation(policy.controller, observations, actions, **settings)
        trainer.learn(epochs, log_dir, seed)
        policy.align_targets()
        self._imitated = deepcopy(policy.controller.state_dict())
        return trainer.evaluate()

    def get_exploration_policy(self) -> adaptation.ExplorationPolicy:
        """Under MAML, an independent copy of the policy, to `explore` a task with."""
        return adaptation.ExplorationPolicy(self._meta_policy.copy(), self._loop.horizon)

    def adapt_policy(
        self, policy: adaptation.ExplorationPolicy, episodes: adaptation.Explored
    ) -> adaptation.ExplorationPolicy:
        """Take one inner gradient step in `policy` on the `episodes` it explored; return it."""
        meta = self._meta_policy
        if not isinstance(episodes, adaptation.Explored):
            raise UserError("episodes are not from policy.explore(env); pass what that returns")
        meta.adapt(policy.network, meta.advantages(policy.network, episodes.waves, episodes.seed))
        return policy

    @property
    def _meta_policy(self) -> MAMLAgent:
        if not isinstance(self._policy, MAMLAgent):
            raise UserError("only MAML adapts; use a policy from hrl.maml_ppo or hrl.maml_trpo")
        return self._policy

    def close(self) -> None:
        """Close the environments."""
        with self._monitor.interrupts.tidying_up() if self._run else nullcontext():
            for envs in self._environments.batches:
                envs.close()

    def _start(self, run: RunConfig, checkpoint: Checkpoint | None) -> None:
        """Seed everything and begin the first episodes, or continue from a checkpoint."""
        policy = self._policy
        policy.initialise(run.seed)
        kind = MetaCollector if isinstance(policy, MAMLAgent) else Collector
        self._collector = kind(policy.controller, self._envs, run.seed)
        if checkpoint is None:
            if self._loaded:
                policy.restore(self._loaded)
            if self._imitated:
                policy.controller.load_state_dict(self._imitated)
                policy.align_targets()
            self._take_pretrained_levels()
            if self._recording:
                assert isinstance(policy, OffPolicyAgent)
                policy.take_in_dataset()
            for module in policy.controller.modules():
                if isinstance(module, Progress):  # the fingerprint starts again in a new run
                    module.share.zero_()
            self._collector.begin()
        else:
            restore(checkpoint, policy, self._collector, self._monitor)
        with globals_kept():
            for evaluation in self._evaluations[:1]:
                evaluation.envs.claim_and_release()

    def _recover(self) -> None:
        """Replay the environments up to the step in which an earlier `learn` failed."""
        if not self._collector.resume(unpack(pack(self._collector.snapshot()))):
            self._policy.resume(deepcopy(unpack(pack(self._policy.snapshot()))), cut=True)

    def _use(self, built: RunEnvironments) -> None:
        """Switch to these environments. If they are new, the policy is built again for them."""
        if built is not self._environments:
            self._envs, self._evaluations = self._environments = built
            for name in ("_policy", "_monitor"):
                vars(self).pop(name, None)

    def _fit_actions_to(self, checkpoint: Checkpoint, path: Pathlike) -> None:
        """Take on the form of a checkpoint that has one head for all entries of its action."""
        with damage_reported(path):
            stored = team_spec_of(checkpoint)
        if stored.one_head and not (self._run or self._envs.team_spec.one_head):
            self._use(self._environments.replaced_by(partial(self._build_envs, stored)))

    def _take_pretrained_levels(self) -> None:
        hierarchy = self._settings.hierarchy
        if hierarchy and hierarchy.pretrain_path is not None:
            path = numbered_checkpoint(Path(hierarchy.pretrain_path), hierarchy.pretrain_ckpt)
            with damage_reported(path):
                take_lower_levels(self._policy, read_checkpoint(path, ["controller", "learners"]))

    def _rendering(self, run: RunConfig) -> AbstractContextManager[None]:
        if not self._loop.render and not self._loop.render_eval:
            return nullcontext()
        from hrl.training.render import rendering  # which loads matplotlib

        return rendering(self._collector.rollout, self._monitor, run.save_interval)

    def _train(self, run: RunConfig) -> None:
        policy, monitor = self._policy, self._monitor
        if isinstance(policy, MAMLAgent):
            loops.meta(policy, self._envs, monitor, run)
        elif self._settings.on_policy:
            loops.on_policy(policy, self._collector, monitor)
        else:
            loops.offline(policy, monitor)
            loops.off_policy(policy, self._collector, monitor, run, self._overlap)

    def _record(self, run: RunConfig) -> dict[str, Any]:
        labels = [evaluation.label for evaluation in self._evaluations]
        evaluates = bool(labels)
        record = run_record(self._names, self._loop, self._settings, run, evaluates, self._preset)
        return record | {"source_files": self._source_files, "evaluations": labels}

    def _announce(self, run: RunConfig, resumed: bool) -> None:
        """Write the run's record into its directory, and print what is about to be trained."""
        if directory := self._monitor.directory:
            spec, values = self._spec, vars(self._loop) | self._settings.to_kwargs()
            arguments = h_baselines.constructor_arguments(
                spec.algorithm, spec.policy, values, spec.values
            )
            directory.describe(self._record(run), arguments | self._names | {"seed": run.seed})
        if self._settings.on_policy and run.total_steps < self._loop.nb_rollout_steps:
            warnings.warn(
                f"total_steps is below nb_rollout_steps, {self._loop.nb_rollout_steps}, so the "
                "run ends before its first update",
                stacklevel=3,
            )
        if (
            self._recording
            and self._loop.collects
            and not self._loop.is_online(run.total_steps - 1)
        ):
            warnings.warn("the run ends before online_after; raise total_steps", stacklevel=3)
        if self._loop.verbose:
            form = "a hierarchy" if self._policy_class.hierarchical else "a flat policy"
            if self._policy_class.multiagent:
                form += " in a team" if self._envs.team_spec.keyed else " in a team of one"
            position = f", resumed at step {self._monitor.steps:,} of {run.total_steps:,}"
            say(
                f"Training {self._policy_class.algorithm} on {self._names['env_name']}: preset "
                f"{self._preset}, {form}, seed {run.seed}, "
                f"writing to {self.log_dir or 'no directory'}{position if resumed else ''}"
            )
            if self._recording:
                online = f" until step {self._loop.online_after:,}" if self._loop.collects else ""
                say(f"It learns from {self._recording.path} alone{online}, one update to a step")
            if self._loop.twin:
                twin = environments.twin_label(self._names["env_name"], self._loop)
                say(f"It trains on {self._loop.num_envs} copies of the road's twin ({twin})")
            if hints := self._settings.hints:
                say(f"It reads the environment's hints: {', '.join(hints)}")


OffPolicyRLAlgorithm = RLAlgorithm  # its name in h-baselines before that had on-policy learners
