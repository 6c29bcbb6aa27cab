"""Settings of a command, of one run, and of the training loop."""

from dataclasses import dataclass
from typing import Any

from hrl.config.fields import Config, Effect, When, equals, given, like, on, setting
from hrl.errors import UserError

INFO = "info_at_done/"  # the prefix of the log columns that hold an episode's last `info`
MAX_INFO_COLUMNS = 500  # per log, since new keys in every episode would widen it without end


HIERARCHICAL = on("hierarchy", "a hierarchy")
_ALONE = equals("env_processes", 1).because("ray has nothing to run (unlike in hrl sweep --ray)")
_IS_TD3 = on("has_policy_delay", "--alg TD3")
_CAN_OVERLAP = ~When(lambda on_policy, overlap: on_policy and overlap == "on", "on-policy learning")
COLLECTS = ~When(
    lambda dataset, online_after: dataset is not None and online_after is None, "--dataset alone"
)
_OF_EVALUATION: dict[str, Any] = {"effect": Effect.METRICS, "needs": [on("evaluate")]}
_TRANSIENT: dict[str, Any] = {"effect": Effect.NOTHING, "transient": True}


@dataclass(frozen=True, kw_only=True)
class CommandConfig(Config):
    """What the training command does."""

    alg: str = setting("TD3", essential=True, common=True)
    """The algorithm, in any letter case: TD3, SAC, DDPG, SARSA or DQN (off-policy); VPG, A2C, PPO,
    TRPO, TRAC or MERLIN (on-policy); VDN, QMIX, FACMAC, IPPO or MAPPO (for teams); GCBC, IQL or
    HIQL (offline; IQL is the default with --dataset); MAML-PPO or MAML-TRPO; OWN or OWN-REPLAY,
    with --learner."""
    preset: str | None = setting(None, effect=Effect.NOTHING, verbatim=True, common=True)
    """A named set of hyperparameters: plan, fast, her, driving, signals, team, dqn, offline, hiro,
    hac, cher, mtsac, ogbench, or none for the plain defaults. If unset, the run takes the first
    that suits its task."""
    evaluate: bool = setting(False, effect=Effect.METRICS, common=True)
    """Evaluate the policy as it trains."""
    n_training: int = setting(1, ge=1, common=True, **_TRANSIENT)
    """The number of runs to make, each with the next seed."""
    log_dir: str | None = setting(None, verbatim=True, common=True, **_TRANSIENT)
    """The run directory. If unset, a new one is made under data/."""
    n_cpus: int = setting(1, ge=1, needs=[~equals("n_training", 1)], common=True, **_TRANSIENT)
    """How many of the --n_training runs to make at once, each in its own process."""
    resume: bool = setting(False, common=True, **_TRANSIENT)
    """Continue the run in --log_dir with its recorded settings, or start it if there is none."""
    callback: str | None = setting(None, external=True, **_TRANSIENT)
    """Your own function, as my_module:name, which gets the name and each new row of every log. If
    it returns a true value, the run ends."""
    config: str | None = setting(None, common=True, **_TRANSIENT)
    """Repeat the run that this run.json describes. Typed flags override its settings."""


@dataclass(frozen=True, kw_only=True)
class RunConfig(Config):
    """The length of a run, and how often it logs, evaluates and saves."""

    total_steps: int = setting(1_000_000, ge=1, common=True)
    """The number of environment steps to train for, after the warm-up. It is rounded up to a step
    of all environments. While a run learns from --dataset alone, a step is one update."""
    seed: int = setting(1, ge=0, common=True)
    """The random seed of the first run."""
    log_interval: int = setting(2000, ge=1, effect=Effect.METRICS)
    """The number of steps per row of train.csv."""
    eval_interval: int = setting(50_000, ge=1, common=True, **_OF_EVALUATION)
    """The number of steps between evaluations."""
    save_interval: int = setting(50_000, ge=1, effect=Effect.NOTHING)
    """The number of steps between checkpoints."""
    initial_exploration_steps: int = setting(10_000, ge=0, needs=[~given("dataset")], common=True)
    """The number of warm-up steps, which take uniformly random actions and make no updates."""
    ckpt_path: str | None = setting(None, external=True, verbatim=True, common=True)
    """Warm-start from the networks of this checkpoint or run. Counters and replay start anew."""


@dataclass(frozen=True, kw_only=True)
class LoopConfig(Config):
    """Data collection, updates, evaluation and hardware."""

    dataset: str | None = setting(None, essential=True, external=True, verbatim=True, common=True)
    """Learn from these recorded episodes: an .npz file in OGBench's format, or the folder of a
    Minari data set. The environment then serves only for its spaces and for evaluation."""
    online_after: int | None = setting(None, ge=0, essential=True, excludes=[~given("dataset")])
    """After this many updates on --dataset, go on in the environment for the rest of --total_steps.
    Half of the minibatches still come from the data."""
    nb_train_steps: int = setting(1, ge=0, needs=[COLLECTS])
    """The number of gradient updates per iteration."""
    nb_rollout_steps: int = setting(1, ge=1, needs=[COLLECTS])
    """The number of environment steps per iteration, summed over the environments."""
    num_envs: int = setting(1, ge=1, needs=[COLLECTS], common=True)
    """The number of training environments, which step as one batch."""
    env_processes: int = setting(1, ge=1, effect=Effect.NOTHING)
    """The number of processes that share out the training environments, this one included."""
    ray: str | None = setting(None, excludes=[_ALONE], **_TRANSIENT)
    """Run the further --env_processes as actors of a Ray cluster: local, auto or HOST:PORT."""
    actor_update_freq: int = setting(2, ge=1, needs=[_IS_TD3])
    """TD3's policy delay: the number of critic updates per actor update."""
    meta_update_freq: int = setting(10, ge=1, needs=[HIERARCHICAL, ~on("planner")])
    """The number of worker updates per update of the levels above it."""
    reward_scale: float = setting(1.0, gt=0, needs=[~on("planner")])
    """Multiply the environment's rewards by this. Logged returns stay unscaled."""
    nb_eval_episodes: int = setting(50, ge=1, **_OF_EVALUATION)
    """The number of episodes per evaluation environment and task."""
    nb_final_eval_episodes: int | None = setting(
        None, ge=1, follows=["nb_eval_episodes"], **_OF_EVALUATION
    )
    """The number of episodes in the run's last evaluation. If unset, it is --nb_eval_episodes."""
    eval_deterministic: bool = setting(True, needs=[on("evaluate")])
    """Evaluate without exploration noise."""
    eval_random_rate: float = setting(0.0, ge=0, le=1, needs=[on("evaluate")])
    """The fraction of actions in evaluation that are uniformly random."""
    horizon: int | None = setting(None, ge=1, common=True)
    """Truncate episodes after this many steps."""
    env_kwargs: dict[str, Any] | None = setting(None, common=True)
    """The environment's keyword arguments, as a JSON object."""
    twin: bool = setting(False)
    """Train on the task's faster twin, such as a ring road in NumPy, and evaluate on the task."""
    device: str = setting("cpu", effect=Effect.ROUNDING, common=True)
    """The torch device: cpu, cuda or cuda:N."""
    threads: int = setting(1, ge=1, le=1024, effect=Effect.ROUNDING)
    """The number of CPU threads that torch uses."""
    overlap: str = setting(
        "auto", choices=("auto", "on", "off"), effect=Effect.NOTHING, needs=[_CAN_OVERLAP]
    )
    """Update the networks in a second thread while the environments step. With auto, this happens
    while a core is idle and it saves time."""
    verbose: int = setting(2, ge=0, le=2, **_TRANSIENT)
    """What to print: 0 is nothing, 1 is progress, and 2 adds each level's metrics."""
    track: str | None = setting(None, choices=("wandb", "mlflow"), **_TRANSIENT)
    """Also send the settings and the logs to this experiment tracker. A resumed run continues its
    tracked run."""
    render: bool = setting(False, needs=[COLLECTS], **_TRANSIENT)
    """Show training in a window. Without a display, write videos to the run directory."""
    render_eval: bool = setting(False, needs=[on("evaluate")], **_TRANSIENT)
    """Show evaluation in the same way as --render."""
    save_replay_buffer: bool = setting(False, effect=Effect.NOTHING)
    """Keep the replay buffer with every checkpoint, and not only with the two newest."""

    @property
    def collects(self) -> bool:
        """Whether the run takes steps in the environment to learn from."""
        return bool(COLLECTS.holds([self]))

    def is_online(self, step: int) -> bool:
        """Whether that step of the run is one in the environment, and not an update on the data."""
        return self.collects and step >= (self.online_after or 0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.env_processes > self.num_envs:
            raise UserError(
                f"env_processes is {self.env_processes} and num_envs is {self.num_envs}; "
                "each process needs an environment, so raise num_envs or use fewer processes"
            )


@dataclass(frozen=True, kw_only=True)
class SupervisedConfig(Config):
    """A supervised run."""

    batch_size: int = setting(64, ge=1)
    """The minibatch size."""
    learning_rate: float = setting(1e-3, gt=0)
    """Adam's learning rate."""
    device: str = like(LoopConfig, "device", LoopConfig.device)
    threads: int = like(LoopConfig, "threads", LoopConfig.threads)
    verbose: int = like(LoopConfig, "verbose", 0)
    epochs: int = setting(1, ge=1)
    """The number of passes over the training set."""
    seed: int = like(RunConfig, "seed", RunConfig.seed)
    eval_interval: int = setting(10, ge=1)
    """The number of epochs between evaluations."""
    num_checkpoints: int = setting(10, ge=1)
    """The number of evenly spaced checkpoints."""
