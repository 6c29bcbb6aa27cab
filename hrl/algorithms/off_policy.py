"""The off-policy training loop."""

import secrets
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from hrl.algorithms import environments, hardware, records
from hrl.algorithms.collection import Rollout
from hrl.algorithms.display import say
from hrl.algorithms.monitor import Monitor
from hrl.config.options import refuse_unknown
from hrl.config.policy import PolicySettings
from hrl.config.training import LoopConfig, RunConfig
from hrl.envs.task import attribute
from hrl.errors import UserError
from hrl.policies.controller import Exploration
from hrl.policies.trainable import Trainable
from hrl.seeding import derive_seed
from hrl.storage.checkpoints import Checkpoint, damage_reported, read_checkpoint
from hrl.storage.run_directory import NewRunIn, RunDirectory

Pathlike = str | PathLike[str]


class OffPolicyRLAlgorithm:
    """Trains a TD3 or SAC policy, or a team of them. docs/flags.md explains each setting.

    Args:
        policy: a class from `hrl.td3`, `hrl.sac`, or their namesakes in `hrl.multiagent`.
        env: a name, a callable that returns an environment, or an environment.
        eval_env: the same, or a list of them; None for no evaluation.
        policy_kwargs: settings of the policy that differ from the default dictionaries.
        _init_setup_model: with False, networks and replay are built on first use.
        total_steps: for `learn`, if it is given none.
        settings: the loop's further settings, such as `num_envs`, `horizon` and `threads`.
    """

    def __init__(
        self,
        policy: type[Trainable],
        env: Any,
        eval_env: Any = None,
        nb_train_steps: int = LoopConfig.nb_train_steps,
        nb_rollout_steps: int = LoopConfig.nb_rollout_steps,
        nb_eval_episodes: int = LoopConfig.nb_eval_episodes,
        actor_update_freq: int = LoopConfig.actor_update_freq,
        meta_update_freq: int = LoopConfig.meta_update_freq,
        reward_scale: float = LoopConfig.reward_scale,
        render: bool = LoopConfig.render,
        render_eval: bool = LoopConfig.render_eval,
        eval_deterministic: bool = LoopConfig.eval_deterministic,
        verbose: int = 0,
        policy_kwargs: Mapping[str, Any] | None = None,
        _init_setup_model: bool = True,
        *,
        total_steps: int | None = None,
        **settings: Any,
    ) -> None:
        if not (isinstance(policy, type) and issubclass(policy, Trainable)):
            raise UserError(f"policy is {policy!r}; pass a class from hrl.td3 or hrl.sac")
        refuse_unknown(settings, "OffPolicyRLAlgorithm", LoopConfig)
        self._loop = LoopConfig(
            nb_train_steps=nb_train_steps,
            nb_rollout_steps=nb_rollout_steps,
            nb_eval_episodes=nb_eval_episodes,
            actor_update_freq=actor_update_freq,
            meta_update_freq=meta_update_freq,
            reward_scale=reward_scale,
            render=render,
            render_eval=render_eval,
            eval_deterministic=eval_deterministic,
            verbose=verbose,
            **settings,
        )
        hardware.check_device(self._loop.device)
        self._given = {**settings, **(policy_kwargs or {})}
        self._policy_class, self._total_steps = policy, total_steps
        self._settings = PolicySettings.from_kwargs(
            policy.algorithm, policy.hierarchical, policy_kwargs or {}, policy.multiagent
        )
        self._env_name = environments.name_of(env)
        self._envs = environments.training_envs(env, self._loop, self._settings.team)
        self._evaluations = environments.evaluation_envs(eval_env, self._envs.roster, self._loop)
        environments.refuse_overlap(self._envs, self._evaluations)
        self._run: RunConfig | None = None  # set once training has begun
        self._loaded: Checkpoint | None = None
        self._preset = "none"  # recorded only: the command line has applied it already
        if _init_setup_model:
            _ = self._policy

    @cached_property
    def _policy(self) -> Trainable:
        compute_reward = attribute(self._envs.envs[0], "compute_reward")
        policy = self._policy_class.build(
            self._envs.roster, self._settings, self._loop, compute_reward
        )
        policy.initialise(RunConfig.seed)
        return policy

    @cached_property
    def _monitor(self) -> Monitor:
        return Monitor(self._policy, self._evaluations, self._loop)

    @property
    def log_dir(self) -> Path | None:
        """The run directory, once `learn` has made one."""
        return self._monitor.directory.path if self._monitor.directory else None

    def learn(
        self,
        total_steps: int | None = None,
        log_dir: Pathlike | NewRunIn | None = None,
        seed: int | None = None,
        log_interval: int = RunConfig.log_interval,
        eval_interval: int = RunConfig.eval_interval,
        save_interval: int = 10_000,
        initial_exploration_steps: int = RunConfig.initial_exploration_steps,
        ckpt_path: Pathlike | None = None,
    ) -> None:
        """Warm up, then train for `total_steps` steps, rounded up to a step of every environment.

        A later call carries on for `total_steps` more, with the same seed and no warm-up.

        Args:
            log_dir: the run directory; with None, nothing is written.
            seed: decides the first weights and every random draw; None picks one, and records it.
            ckpt_path: a checkpoint to `load` first.
        """
        if total_steps is None:
            total_steps = RunConfig.total_steps if self._total_steps is None else self._total_steps
        earlier = self._run
        if earlier and seed not in (None, earlier.seed):
            raise UserError(f"this run has seed {earlier.seed}; build a new algorithm for {seed}")
        if seed is None:
            seed = earlier.seed if earlier else secrets.randbelow(2**31)
        run = RunConfig(
            total_steps=total_steps,
            seed=seed,
            log_interval=log_interval,
            eval_interval=eval_interval,
            save_interval=save_interval,
            initial_exploration_steps=initial_exploration_steps,
            ckpt_path=None if ckpt_path is None else str(ckpt_path),
        )
        run = replace(run, total_steps=self._monitor.steps + run.total_steps)
        hardware.keep_freed_memory()
        with hardware.threads(self._loop.threads):
            if ckpt_path is not None:
                self.load(ckpt_path)
            if not earlier:
                self._start(run.seed)
            self._open_directory(log_dir, run)
            self._run = run
            if self._loop.verbose:
                say(
                    f"Training {self._policy_class.algorithm} on {self._env_name}: preset "
                    f"{self._preset}, seed {run.seed}, writing to {self.log_dir or 'no directory'}"
                )
            with self._monitor.watching(run):
                if not earlier:
                    self._warm_up(run.initial_exploration_steps)
                self._train(run.total_steps)

    def save(self, prefix: Pathlike) -> Path:
        """Write the checkpoint `<prefix>-<steps>`, and return its path."""
        return self._monitor.save(Path(prefix))

    def load(self, path: Pathlike) -> None:
        """Take the networks and optimisers of a checkpoint, or of a run's latest one."""
        checkpoint = read_checkpoint(path, ["controller", "learners"])
        policy = self._policy
        with damage_reported(path):
            policy.restore(checkpoint)
        self._loaded = checkpoint

    def close(self) -> None:
        """Close the environments."""
        for envs in (self._envs, *(evaluation.envs for evaluation in self._evaluations)):
            envs.close()

    def _start(self, seed: int) -> None:
        """Seed everything, and begin the first episodes."""
        policy, episodes = self._policy, Counter[int]()
        policy.initialise(seed)
        if self._loaded:
            policy.restore(self._loaded)

        def episode_seed(env: int) -> int:
            episodes[env] += 1
            return derive_seed(seed, "environment", env, episodes[env])

        self._noise = torch.Generator(policy.device).manual_seed(derive_seed(seed, "exploration"))
        self._rollout = Rollout(policy.controller, self._envs, episode_seed)
        self._rollout.reset(range(self._loop.num_envs))
        for evaluation in self._evaluations[:1]:
            evaluation.envs.claim_and_release()

    def _warm_up(self, steps: int) -> None:
        for _ in range(0, steps, self._loop.num_envs):
            step, extras, ended = self._rollout.step(Exploration(self._noise, uniform=True))
            self._policy.store(step, extras)
            self._rollout.reset(ended)

    def _train(self, last_step: int) -> None:
        loop, policy, monitor = self._loop, self._policy, self._monitor
        monitor.begin_training()
        while (done := monitor.steps) < last_step:
            step, extras, ended = self._rollout.step(Exploration(self._noise))
            iterations = (done % loop.nb_rollout_steps + loop.num_envs) // loop.nb_rollout_steps
            # Updates come before storing, so they do not depend on the step that is under way.
            for _ in range(iterations * loop.nb_train_steps):
                policy.update(progress=done / last_step)
            policy.store(step, extras)
            self._rollout.reset(ended)
            monitor.record(loop.num_envs, ended.values())

    def _open_directory(self, log_dir: Pathlike | NewRunIn | None, run: RunConfig) -> None:
        if log_dir is None and self.log_dir is None:
            return
        names = {
            "env_name": self._env_name,
            "policy_name": self._policy_class.__name__,
            "algorithm": self._policy_class.algorithm,
        }
        record = records.run_record(self._loop, self._settings) | names
        record |= {"preset": self._preset, "evaluate": bool(self._evaluations), "run": vars(run)}
        place = log_dir if log_dir is None or isinstance(log_dir, NewRunIn) else Path(log_dir)
        current = self._monitor.directory
        if current and place in (None, current.path):
            current.update_record(record)
        elif place is not None:
            arguments = records.constructor_arguments(self._loop, self._settings, self._given)
            hyperparameters = arguments | names | {"seed": run.seed}
            self._monitor.directory = RunDirectory(place, record, hyperparameters)


RLAlgorithm = OffPolicyRLAlgorithm  # its name in h-baselines' last version
