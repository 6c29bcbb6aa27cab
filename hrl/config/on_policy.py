"""Settings of the on-policy learners, of those built on them, and of the user's own."""

from dataclasses import dataclass
from typing import ClassVar

from hrl.config.fields import Effect, When, all_but, equals, like, on, setting
from hrl.config.learner import NEURAL_BASELINE, ExperienceConfig, LevelConfig, NetworkConfig
from hrl.errors import UserError

SEQUENCE_LENGTH = 16  # with an LSTM, if no length is given
_OF_ANY_LEARNER = (
    *("final_lr_scale", "gamma", "layers", "layer_norm"),
    *("state_inputs", "goal_encoding", "unscaled_goals", "heading_key"),
)
_OF_MEMORY = ("lstm_size", "sequence_length")
_OF_ADAM = ("learning_rate", "vf_coef", "max_grad_norm", "max_shift")
_OF_EPOCHS = ("n_opt_epochs", "n_minibatches")
_FITTED_APART = [NEURAL_BASELINE, ~equals("vf_iters", 0)]
_ENTROPY_METHODS = ("no_entropy", "regularized", "max")
_CENTRED = on("center_adv", "--center_adv (which --no_center_adv turns off)").because(
    "centring would remove the entropy reward"
)
_ENTROPY_HAS_GRADIENT = ~on("stop_entropy_gradient").because("a reward has no gradient")
_ENTROPY_COUNTS = ~When(
    lambda stop_entropy_gradient, entropy_method: stop_entropy_gradient and entropy_method != "max",
    "--stop_entropy_gradient, unless --entropy_method is max",
)


@dataclass(frozen=True, kw_only=True)
class SteadyNetworkConfig(NetworkConfig):
    """An on-policy learner's networks must give the same outputs in acting and in an update."""

    _unused = ("batch_norm", "dropout")
    act_fun: str = like(NetworkConfig, "act_fun", "tanh")


@dataclass(frozen=True, kw_only=True)
class RolloutConfig(ExperienceConfig):
    """An on-policy learner keeps one rollout, and relabels nothing."""

    _unused: ClassVar[tuple[str, ...]] = (
        *("buffer_size", "context_relabel_rate"),
        *("context_hindsight_rate", "context_hindsight_window", "normalize_goal_rewards"),
        *("still_sample_weight", "normalize_returns"),
    )
    normalize_observations: bool = like(ExperienceConfig, "normalize_observations", True)


@dataclass(frozen=True, kw_only=True)
class EpisodesConfig(RolloutConfig):
    """MAML keeps whole episodes."""

    _unused = all_but(ExperienceConfig, "normalize_observations", "reward_weights")


@dataclass(frozen=True, kw_only=True)
class DistributionConfig(LevelConfig):
    """A learner whose actor is a categorical distribution, or a Gaussian that is not squashed."""

    layers: tuple[int, ...] = like(LevelConfig, "layers", (64, 64))
    initial_std: float = setting(1.0, gt=0)
    """The initial standard deviation of the Gaussian policy."""
    action_scale: float = setting(1.0, gt=0, effect=Effect.MEANING)
    """The Gaussian's value that stands for an action's upper bound."""
    sample_actions: bool = setting(False)
    """The trained policy samples its discrete actions, as it did in training, in place of taking
    the likeliest. Agents that see little can need chance to end a standoff."""


@dataclass(frozen=True, kw_only=True)
class OnPolicyConfig(DistributionConfig):
    """What the policy gradient algorithms share."""

    _unused: ClassVar[tuple[str, ...]] = all_but(
        LevelConfig, *_OF_ANY_LEARNER, *_OF_MEMORY, "critic_layers", "critic_layer_norm"
    )

    lam: float = setting(0.95, ge=0, le=1)
    """The lambda of generalised advantage estimation (GAE)."""
    center_adv: bool = setting(True)
    """Normalise the advantages of each rollout to zero mean and unit variance."""
    positive_adv: bool = setting(False)
    """Shift the advantages so that the smallest is 0."""
    ent_coef: float = setting(
        0.0, ge=0, needs=[_ENTROPY_COUNTS], excludes=[equals("entropy_method", "no_entropy")]
    )
    """The coefficient of the entropy bonus."""
    entropy_method: str | None = setting(
        None, choices=_ENTROPY_METHODS, at="max", excludes=[_CENTRED, _ENTROPY_HAS_GRADIENT]
    )
    """With regularized, the entropy bonus enters the objective; with max, it enters the rewards. If
    unset, --ent_coef decides."""
    use_softplus_entropy: bool = setting(False, needs=[on("ent_coef")])
    """Use the softplus of the entropy, which is positive."""
    stop_entropy_gradient: bool = setting(False, needs=[on("ent_coef")])
    """Let no gradient flow through the entropy."""
    learning_rate: float = setting(3e-4, gt=0, common=True)
    """Adam's learning rate in an on-policy algorithm."""
    n_opt_epochs: int = setting(10, ge=1)
    """The number of epochs over each rollout."""
    n_minibatches: int = setting(32, ge=1)
    """The number of minibatches in each epoch."""
    max_grad_norm: float | None = setting(0.5, gt=0)
    """Clip the gradient's norm to this. With none, it is not clipped."""
    max_shift: float | None = setting(None, gt=0)
    """TRAC's trust region: shrink an update until the policy moves by at most this per action
    dimension."""
    baseline: str = setting(
        "neural", choices=("neural", "likelihood", "linear"), effect=Effect.SHAPE
    )
    """The value function: a network that is fitted by squared error or by a Gaussian likelihood, or
    a linear least-squares fit on fixed features."""
    normalize_values: bool = setting(True, needs=[NEURAL_BASELINE])
    """The value network learns standardised returns."""
    vf_iters: int = setting(0, ge=0, needs=[NEURAL_BASELINE])
    """The number of epochs in which the value network is fitted to each rollout. With 0, it is
    trained jointly with the policy."""
    vf_coef: float = setting(0.5, ge=0, needs=[NEURAL_BASELINE, equals("vf_iters", 0)])
    """The coefficient of the value loss in joint training."""
    vf_stepsize: float = setting(1e-3, gt=0, needs=_FITTED_APART)
    """The value network's learning rate in its own epochs."""
    vf_batch_size: int = setting(128, ge=1, needs=_FITTED_APART)
    """The minibatch size in the value network's own epochs."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if (
            self.learns_values_jointly
            and "vf_coef" in self._unused
            and "vf_iters" not in self._unused
        ):
            raise UserError("vf_iters is 0, and this step rule trains no values; use 1 or more")

    @property
    def window(self) -> int:
        return (self.sequence_length or SEQUENCE_LENGTH) if self.lstm_size else 1

    @property
    def learns_values_jointly(self) -> bool:
        """Whether the value loss is added to the policy's loss."""
        return self.baseline != "linear" and not self.vf_iters

    @property
    def value_clip(self) -> float | None:
        """The clipping range of the value loss, if there is one."""
        return None


@dataclass(frozen=True, kw_only=True)
class A2CConfig(OnPolicyConfig):
    """A2C takes one gradient step on each short rollout."""

    _unused = (*OnPolicyConfig._unused, *_OF_EPOCHS)
    lam: float = like(OnPolicyConfig, "lam", 1.0)
    center_adv: bool = like(OnPolicyConfig, "center_adv", False)
    learning_rate: float = like(OnPolicyConfig, "learning_rate", 1e-3)
    n_opt_epochs: int = 1
    n_minibatches: int = 1


@dataclass(frozen=True, kw_only=True)
class VPGConfig(A2CConfig):
    """VPG takes one gradient step on each long rollout."""

    center_adv: bool = like(OnPolicyConfig, "center_adv", True)
    learning_rate: float = like(OnPolicyConfig, "learning_rate", 1e-2)
    vf_iters: int = like(OnPolicyConfig, "vf_iters", 5)


@dataclass(frozen=True, kw_only=True)
class TRACConfig(A2CConfig):
    """TRAC is A2C whose updates are shrunk to a trust region."""

    max_shift: float | None = like(OnPolicyConfig, "max_shift", 0.01)


@dataclass(frozen=True, kw_only=True)
class PPOConfig(OnPolicyConfig):
    """PPO (Schulman et al. 2017)."""

    cliprange: float = setting(0.2, gt=0)
    """The clipping range, epsilon, of the probability ratio."""
    cliprange_vf: float | None = setting(-1.0, needs=[NEURAL_BASELINE])
    """The clipping range of the value function. With none it is --cliprange, and a negative value
    turns clipping off."""

    @property
    def value_clip(self) -> float | None:
        given = self.cliprange if self.cliprange_vf is None else self.cliprange_vf
        return given if given >= 0 else None


@dataclass(frozen=True, kw_only=True)
class MultiAgentPPOConfig(PPOConfig):
    """IPPO and MAPPO reuse a rollout less, since the other agents change too (Yu et al. 2022)."""

    n_opt_epochs: int = like(PPOConfig, "n_opt_epochs", 5)
    n_minibatches: int = like(PPOConfig, "n_minibatches", 2)
    learning_rate: float = like(PPOConfig, "learning_rate", 7e-4)
    ent_coef: float = like(PPOConfig, "ent_coef", 0.01)
    max_grad_norm: float | None = like(PPOConfig, "max_grad_norm", 10.0)


@dataclass(frozen=True, kw_only=True)
class TRPOConfig(OnPolicyConfig):
    """TRPO (Schulman et al. 2015)."""

    _unused = (*OnPolicyConfig._unused, *_OF_ADAM, *_OF_EPOCHS)
    max_kl: float = setting(0.01, gt=0)
    """The bound on the mean KL divergence of an update."""
    cg_iters: int = setting(10, ge=1)
    """The number of conjugate-gradient iterations."""
    cg_damping: float = setting(0.01, ge=0)
    """The damping that is added to the diagonal of the Fisher matrix."""
    vf_iters: int = like(OnPolicyConfig, "vf_iters", 5)


@dataclass(frozen=True, kw_only=True)
class MERLINConfig(A2CConfig):
    """MERLIN (Wayne et al. 2018). Its value function is a part of its own network."""

    has_critics = False
    _unused = (
        *A2CConfig._unused,
        *("baseline", "vf_iters", "vf_stepsize", "vf_batch_size", "max_shift", "critic_layer_norm"),
    )
    latent_size: int = setting(16, ge=1, effect=Effect.SHAPE)
    """The size of the latent state."""
    memory_slots: int = setting(64, ge=1)
    """The number of latent states that the memory holds."""
    reconstruction_weight: float = setting(1.0, gt=0)
    """The weight of the reconstruction loss."""
    coder_layers: tuple[int, ...] = setting((64,), ge=0, effect=Effect.SHAPE, widths=True)
    """The widths of the encoder's and the decoder's hidden layers; 0 means that there are none."""
    layers: tuple[int, ...] = like(LevelConfig, "layers", (200,))
    lstm_size: int = like(LevelConfig, "lstm_size", 64)
    # The predictor's gradient would use up any bound.
    max_grad_norm: float | None = like(OnPolicyConfig, "max_grad_norm", None)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.lstm_size:
            raise UserError("lstm_size is 0, and MERLIN has two LSTMs; use 1 or more")
        if isinstance(self.coder_layers, int):
            object.__setattr__(self, "coder_layers", (self.coder_layers,))


@dataclass(frozen=True, kw_only=True)
class MAMLConfig(OnPolicyConfig):
    """MAML (Finn et al. 2017)."""

    meta_batch_size: int = setting(20, ge=1)
    """The number of tasks in each meta-iteration."""
    episodes_per_task: int = setting(20, ge=1)
    """The number of episodes before and after each inner gradient step."""
    num_grad_updates: int = setting(1, ge=1)
    """The number of inner gradient steps."""
    inner_lr: float = setting(0.1, gt=0)
    """The learning rate of the inner steps."""
    lam: float = like(OnPolicyConfig, "lam", 1.0)
    baseline: str = like(OnPolicyConfig, "baseline", "linear")
    vf_iters: int = like(OnPolicyConfig, "vf_iters", 10)


@dataclass(frozen=True, kw_only=True)
class MAMLPPOConfig(MAMLConfig, PPOConfig):
    """MAML whose outer step is Adam's on PPO's objective."""

    _unused = (
        *OnPolicyConfig._unused,
        *(*_OF_MEMORY, "n_minibatches", "vf_coef", "max_shift", "cliprange_vf"),
    )
    learning_rate: float = like(OnPolicyConfig, "learning_rate", 5e-3)
    n_opt_epochs: int = like(OnPolicyConfig, "n_opt_epochs", 1)
    cliprange: float = like(PPOConfig, "cliprange", 0.5)


@dataclass(frozen=True, kw_only=True)
class MAMLTRPOConfig(MAMLConfig, TRPOConfig):
    """MAML whose outer step is TRPO's."""

    _unused = (*TRPOConfig._unused, *_OF_MEMORY, "final_lr_scale")


@dataclass(frozen=True, kw_only=True)
class OwnConfig(DistributionConfig):
    """Your own learner."""

    learner: str | None = setting(None, external=True)
    """Your own subclass of hrl.Learner, as my_module:MyLearner."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.learner is None:
            raise UserError("this algorithm runs your own learner; name it with --learner")


@dataclass(frozen=True, kw_only=True)
class OwnOnPolicyConfig(OwnConfig, OnPolicyConfig):
    """The user's own loss on fresh rollouts."""

    _unused = (*OnPolicyConfig._unused, *_OF_MEMORY)
    n_opt_epochs: int = like(OnPolicyConfig, "n_opt_epochs", 1)
    n_minibatches: int = like(OnPolicyConfig, "n_minibatches", 1)
    vf_iters: int = like(OnPolicyConfig, "vf_iters", 5)


@dataclass(frozen=True, kw_only=True)
class OwnReplayConfig(OwnConfig):
    """The user's own loss on minibatches from replay."""

    has_critics = False
    _unused = all_but(
        LevelConfig,
        *(*_OF_ANY_LEARNER, "batch_size", "actor_lr", "n_step"),
        *("whole_buffer", "clear_buffer", "random_action_rate"),
    )
