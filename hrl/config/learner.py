"""Settings of an off-policy learner, of its networks and of its replay buffer."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, Self

from hrl.config.fields import Config, Effect, When, equals, given, like, on, setting
from hrl.config.run import COLLECTS, HIERARCHICAL
from hrl.errors import UserError

ACTIVATIONS = ("relu", "leaky_relu", "elu", "gelu", "silu", "tanh", "sigmoid")
SEQUENCE_LENGTH = 8  # where sequences are needed, and no length is given
_SQUASHES = ("tanh", "softsign", "hardtanh")

ON_POLICY = on("is_on_policy", "--on_policy")
RELABELS = "on-policy learning needs the goals that were really pursued"
TOP_IS_ON_POLICY = When(lambda levels: levels[0].is_on_policy, "--on_policy").because(RELABELS)
NEURAL_BASELINE = ~equals("baseline", "linear")
_STOCHASTIC = on("is_stochastic", "a stochastic actor")
_LEARNED_TEMPERATURE = [_STOCHASTIC, ~given("fixed_alpha")]
_HAS_ACTOR = When(
    lambda is_stochastic, centralises: centralises or not is_stochastic, "central critics in SAC"
)
_CONVOLVES = equals("model_type", "conv")
_HAS_IMAGE = on("image_size", "--model_type conv or --ignore_image")
_LSTM = When(
    lambda convolves, lstm_size: convolves and lstm_size,
    "--lstm_size at the same level",
    reason="the LSTM does not read convolutional features",
)
_MERLIN = on("memory_slots", "MERLIN").because("it has its own networks")
_RECORDED = given("dataset").because("it works on steps as they are collected")
_RESCALED = on("normalize_rewards").because("recomputed rewards would not be rescaled alike")
_OTHER_REWARDS = [
    on("normalize_rewards").because("both rescale the reward"),
    on("recomputing", "rewards that are recomputed from goals"),
]
_SEQUENCES = When(
    lambda window: window > 1,
    "--lstm_size, --td_lambda or --sequence_length",
    reason="a sequence trains on every decision (use --td_lambda 1 for long returns)",
)
_NEED_SEQUENCES = [
    on(name).because("that learns from consecutive decisions")
    for name in ("td_lambda", "lstm_size")
]
_SAMPLE_NOTHING = [
    when.because("that leaves no choice of samples")
    for when in (on("whole_buffer"), on("clear_buffer"), ON_POLICY)
]
_SAMPLES_FOR_HINDSIGHT = [
    on("context_hindsight_rate"),
    ~on("prioritized_replay"),
    ~on("whole_buffer"),
]
_TAKES_SEQUENCES = When(lambda lam, lstm_size: lstm_size, "--lstm_size in on-policy learning")
_OUR_CRITIC = [NEURAL_BASELINE, ~on("critic_factory")]
_OURS = ~When(
    lambda actor_factory, critic_factory: actor_factory and critic_factory,
    "both --actor_factory and --critic_factory",
)
_OPTIMISES = ~When(
    lambda max_kl, baseline: baseline == "linear", "TRPO's step and --baseline linear"
)


class Factories(NamedTuple):
    """The user's own code that the settings of these names stand for."""

    actor_factory: Callable[..., Any] | None = None
    critic_factory: Callable[..., Any] | None = None
    optimiser_factory: Callable[..., Any] | None = None
    learner: Callable[..., Any] | None = None


@dataclass(frozen=True, kw_only=True)
class NetworkConfig(Config):
    """The network options that all levels share."""

    act_fun: str = setting("relu", choices=ACTIVATIONS, effect=Effect.MEANING, needs=[_OURS])
    """The activation function of the hidden layers."""
    batch_norm: bool = setting(False, effect=Effect.SHAPE, needs=[_OURS])
    """Apply batch normalisation before each activation."""
    dropout: bool = setting(False, needs=[_OURS])
    """Apply dropout of 0.5 to the hidden units during updates."""
    model_type: str = setting(
        "fcnet", choices=("fcnet", "conv"), effect=Effect.SHAPE, needs=[_OURS], excludes=[_LSTM]
    )
    """The architecture. With conv, the top level convolves the observation's image."""
    ignore_image: bool = setting(False, effect=Effect.SHAPE)
    """Leave the observation's image out of the networks' inputs."""
    image_height: int = setting(32, ge=1, effect=Effect.SHAPE, needs=[_HAS_IMAGE])
    """The number of rows of an image that is flattened at the start of the state."""
    image_width: int = setting(32, ge=1, effect=Effect.SHAPE, needs=[_HAS_IMAGE])
    """The number of columns of such an image."""
    image_channels: int = setting(3, ge=1, effect=Effect.SHAPE, needs=[_HAS_IMAGE])
    """The number of channels of such an image."""
    filters: tuple[int, ...] = setting((16, 16, 16), ge=1, effect=Effect.SHAPE, needs=[_CONVOLVES])
    """The number of output channels of each convolution."""
    kernel_sizes: tuple[int, ...] = setting(
        (5, 5, 5), ge=1, effect=Effect.SHAPE, needs=[_CONVOLVES]
    )
    """The kernel size of each convolution."""
    strides: tuple[int, ...] = setting((2, 2, 2), ge=1, effect=Effect.SHAPE, needs=[_CONVOLVES])
    """The stride of each convolution."""
    ignore_flat_channels: tuple[int, ...] = setting((), ge=0, effect=Effect.MEANING)
    """The indices of the state, counted without any image, that the top level does not see."""
    ignore_at_all_levels: bool = setting(
        False, effect=Effect.SHAPE, needs=[HIERARCHICAL, on("ignore_flat_channels")]
    )
    """Hide --ignore_flat_channels from the lower levels too."""
    actor_factory: str | None = setting(
        None, effect=Effect.SHAPE, external=True, excludes=[_MERLIN]
    )
    """Your own actor network: my_module:name of a function from (inputs, outputs) to a torch
    module."""
    critic_factory: str | None = setting(
        None,
        effect=Effect.SHAPE,
        external=True,
        excludes=[_MERLIN],
        needs=[NEURAL_BASELINE, on("has_critics", "a critic")],
    )
    """Your own critic network, in the same form as --actor_factory."""
    optimiser_factory: str | None = setting(
        None, effect=Effect.MEANING, external=True, needs=[_OPTIMISES]
    )
    """Your own optimiser: a function from (parameters, lr) to one, such as torch.optim:RMSprop."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("filters", "kernel_sizes", "strides", "ignore_flat_channels"):
            if isinstance(value := getattr(self, name), int):
                object.__setattr__(self, name, (value,))
        if not len(self.filters) == len(self.kernel_sizes) == len(self.strides):
            raise UserError(
                "filters, kernel_sizes and strides differ in length; give each one value for "
                "every convolution"
            )

    @property
    def image_size(self) -> int:
        """The number of entries of the state that are an image."""
        has_image = self.model_type == "conv" or self.ignore_image
        return has_image * self.image_height * self.image_width * self.image_channels

    @property
    def convolves(self) -> bool:
        """Whether the networks see the image."""
        return self.model_type == "conv" and not self.ignore_image

    def below_the_top(self) -> Self:
        """The options of a lower level, which never sees the image."""
        hidden = self.ignore_flat_channels if self.ignore_at_all_levels else ()
        return replace(self, ignore_image=bool(self.image_size), ignore_flat_channels=hidden)


@dataclass(frozen=True, kw_only=True)
class ExperienceConfig(Config):
    """The replay buffer, and how it is filled and sampled."""

    action_repeat: int = setting(
        1,
        ge=1,
        effect=Effect.MEANING,
        excludes=[
            HIERARCHICAL.because("--meta_period sets the length of its decisions"),
            _RECORDED,
        ],
    )
    """The number of steps for which a flat policy repeats each action, as one decision."""
    buffer_size: int = setting(200_000, ge=1, needs=[COLLECTS], common=True)
    """The capacity of the replay buffer, in environment steps."""
    normalize_observations: bool = setting(False, effect=Effect.MEANING, common=True)
    """Standardise observations by their running mean and standard deviation."""
    normalize_rewards: bool = setting(False, excludes=[_RECORDED])
    """Divide rewards by their running standard deviation, in each environment and task."""
    normalize_returns: bool = setting(False, excludes=_OTHER_REWARDS)
    """Scale the rewards of each minibatch by the size of the discounted returns so far, so that
    their unit does not matter."""
    reward_weights: float | tuple[float, ...] | None = setting(None)
    """The weight of each component of a vector reward. If unset, all are 1."""
    num_tasks: int | None = setting(None, ge=1, effect=Effect.SHAPE)
    """The number of tasks, whose one-hot id ends the observation. Each has its own temperature. If
    unset, the environment says."""
    context_relabel_rate: float = setting(0.0, ge=0, le=1, excludes=[_RESCALED, TOP_IS_ON_POLICY])
    """The fraction of the top level's samples whose desired_goal is relabelled with a uniformly
    random goal."""
    progress_reward: bool = setting(False, excludes=[_RESCALED])
    """The top level's reward is the increase of symlog(reward_scale x compute_reward) over each
    decision."""
    final_reward: bool = setting(
        False, excludes=[_RESCALED, on("progress_reward").because("both replace the reward")]
    )
    """The top level's reward is compute_reward at the end of each decision. A reward of 0 means
    that the goal is reached, and is terminal."""
    context_hindsight_rate: float = setting(0.0, ge=0, le=1, excludes=[_RESCALED, TOP_IS_ON_POLICY])
    """The fraction of the top level's samples whose desired_goal is relabelled with a later
    achieved_goal, as in HER."""
    context_hindsight_window: int | None = setting(10, ge=2, needs=[on("context_hindsight_rate")])
    """The number of decisions within which that later achieved_goal lies. With none, it is uniform
    over the rest of the episode, as in HER's future strategy."""
    still_sample_weight: float = setting(1.0, gt=0, le=1, needs=_SAMPLES_FOR_HINDSIGHT)
    """The relative probability of sampling a top-level decision after which achieved_goal stays
    where it is, as an untouched object does."""
    normalize_goal_rewards: bool = setting(False, excludes=[_RESCALED])
    """Divide rewards by what reaching the goal adds to compute_reward, on average over random
    steps before training, so that their unit does not matter."""

    @property
    def recomputing(self) -> list[str]:
        """The settings in force that call the task's `compute_reward`."""
        names = "context_relabel_rate", "context_hindsight_rate", "progress_reward", "final_reward"
        return [name for name in (*names, "normalize_goal_rewards") if getattr(self, name)]


class NetworkSpec(NamedTuple):
    """What a level's networks must know of its inputs and rewards, and who makes them."""

    remembered: int = 0  # the first inputs, which an LSTM sees
    tasks: int = 1  # if several, their one-hot id is the last input before any mask
    reward_weights: tuple[float, ...] | None = None  # None for a scalar reward
    factories: Factories = Factories()
    heads: tuple[int, ...] = ()  # the number of choices in each entry of a discrete action
    inputs: int = 0  # of its actor, without any recurrent state
    action_units: tuple[float, ...] | None = None  # by which its critics multiply an action

    @property
    def discrete(self) -> bool:
        """Whether its actions are."""
        return bool(self.heads)


@dataclass(frozen=True, kw_only=True)
class LevelConfig(Config):
    """One learner. In a hierarchy, each setting takes one value, or one per level, top first."""

    has_critics: ClassVar[bool] = True  # as networks of their own
    has_policy_delay: ClassVar[bool] = False  # whether `actor_update_freq` applies
    is_stochastic: ClassVar[bool] = False  # its actor's entropy is a part of the objective
    is_on_policy: ClassVar[bool] = False  # it trains once on a decision, with the next action taken
    is_offline: ClassVar[bool] = False  # it can learn from recorded data alone

    batch_size: int = setting(128, ge=1, common=True)
    """The minibatch size."""
    actor_lr: float = setting(3e-4, gt=0, common=True)
    """The actor's learning rate."""
    critic_lr: float = setting(3e-4, gt=0, common=True)
    """The critics' learning rate."""
    final_lr_scale: float = setting(1.0, ge=0, le=1)
    """The learning rates decay linearly to this fraction over the second half of the run."""
    tau: float = setting(0.005, gt=0, le=1)
    """The Polyak coefficient: the weight of the online network in a target network's update."""
    actor_average_rate: float = setting(0.0, ge=0, lt=1)
    """Outside training, act with a moving average of the actor's weights, to which each update
    contributes this much. With 0, act with the latest weights."""
    target_update_freq: int = setting(1, ge=1)
    """The number of actor updates per update of the target networks."""
    num_critic_replicas: int = setting(2, ge=1, effect=Effect.SHAPE)
    """The number of critics in the ensemble."""
    gamma: float = setting(0.99, ge=0, le=1, common=True)
    """The discount factor per decision."""
    n_step: int = setting(1, ge=1, excludes=[_SEQUENCES])
    """The number of decisions in an n-step return."""
    td_lambda: float = setting(0.0, ge=0, le=1)
    """The lambda of TD(lambda) over a sequence: 0 is the one-step target, and 1 runs to the
    sequence's end."""
    sequence_length: int | None = setting(
        None, ge=1, needs=[_TAKES_SEQUENCES], at=1, excludes=_NEED_SEQUENCES
    )
    """The number of consecutive decisions in each sample, all of which are trained on. If unset, it
    is 8 with --td_lambda or --lstm_size, and otherwise 1."""
    prioritized_replay: bool = setting(False, excludes=[*_SAMPLE_NOTHING, _RECORDED])
    """Use prioritised experience replay, which samples by the last TD error."""
    priority_exponent: float = setting(0.7, ge=0, le=1, needs=[on("prioritized_replay")])
    """The exponent alpha of the TD error in a priority."""
    importance_exponent: float = setting(0.4, ge=0, le=1, needs=[on("prioritized_replay")])
    """The exponent beta of the importance-sampling weights; 1 corrects the bias fully."""
    normalize_importance: bool = setting(False, needs=[on("prioritized_replay")])
    """Divide the importance-sampling weights by the largest in the minibatch."""
    whole_buffer: bool = setting(False, needs=[~ON_POLICY], excludes=[_RECORDED])
    """Each update trains on the whole replay buffer."""
    clear_buffer: bool = setting(False, needs=[~ON_POLICY], excludes=[_RECORDED])
    """Empty the replay buffer after each round of updates."""
    min_value: float | None = setting(None, lt=0)
    """Clip next values and TD targets between this and 0, as HAC bounds its Q-values."""
    use_huber: bool = setting(False)
    """The critics minimise the Huber loss in place of the squared error."""
    l2_penalty: float = setting(0.0, ge=0)
    """The weight of the actor's L2 penalty."""
    actor_value: str | None = setting(None, choices=("first", "min", "mean"))
    """Which of the critics' Q-values the actor maximises. If unset, it is first for TD3, and
    otherwise min."""
    random_action_rate: float = setting(0.0, ge=0, le=1)
    """The fraction of exploratory actions that are uniformly random."""
    layers: tuple[int, ...] = setting(
        (256, 256), ge=1, effect=Effect.MEANING, widths=True, common=True
    )
    """The widths of the hidden layers. To give each level its own, join them with commas: 64,64
    256,256."""
    critic_layers: tuple[int, ...] | None = setting(
        None, ge=1, effect=Effect.SHAPE, widths=True, needs=_OUR_CRITIC
    )
    """The widths of the critics' hidden layers, in the same form. If unset, they are the
    actor's."""
    output_activation: str = setting(
        "tanh",
        choices=_SQUASHES,
        effect=Effect.MEANING,
        at="hardtanh",
        excludes=[_STOCHASTIC.because("a clipped action has no probability density")],
    )
    """The function that squashes a continuous action into its bounds."""
    lstm_size: int = setting(0, ge=0, effect=Effect.SHAPE, excludes=[_RECORDED])
    """The number of units of an LSTM in the actor and in each critic."""
    stored_state: bool = setting(True, needs=[on("lstm_size")])
    """A sequence starts from the recurrent state that was stored with it, and not from zeros."""
    layer_norm: bool = setting(False, effect=Effect.SHAPE, needs=[_OURS])
    """Apply layer normalisation in the actor and the critics."""
    critic_layer_norm: bool = setting(
        False, effect=Effect.SHAPE, needs=_OUR_CRITIC, follows=["layer_norm"]
    )
    """Apply layer normalisation in the critics."""
    state_inputs: str = setting("all", effect=Effect.MEANING)
    """What the networks observe beside their goal: all, position (achieved_goal), without_position,
    body (without the position or any clock), or a key of the observation. Join several with
    commas."""
    goal_encoding: str = setting(
        "plain", choices=("plain", "fourier", "direction", "offset"), effect=Effect.MEANING
    )
    """How a level's goal is encoded for its networks."""
    unscaled_goals: bool = setting(
        False, effect=Effect.MEANING, excludes=[on("lstm_size"), ~equals("goal_encoding", "plain")]
    )
    """The networks see goals in the environment's units, and not scaled to [-1, 1]."""
    heading_key: str | None = setting(
        None, effect=Effect.MEANING, follows=["goal_indices", "position_goals", "goal_encoding"]
    )
    """The observation key of a unit heading vector, to which the direction encoding is relative."""
    network: NetworkConfig = field(default=NetworkConfig(), metadata={"derived": True})
    network_spec: NetworkSpec = field(default=NetworkSpec(), metadata={"derived": True})

    @property
    def window(self) -> int:
        """The value of `sequence_length` that is in force."""
        return self.sequence_length or (SEQUENCE_LENGTH if self.td_lambda or self.lstm_size else 1)

    @property
    def critic_widths(self) -> tuple[int, ...]:
        """The value of `critic_layers` that is in force."""
        return self.critic_layers or self.layers

    @property
    def state_parts(self) -> list[str]:
        """The items of `state_inputs`."""
        return [word.strip() for word in self.state_inputs.split(",")]


@dataclass(frozen=True, kw_only=True)
class TD3Config(LevelConfig):
    """TD3 (Fujimoto et al. 2018)."""

    has_policy_delay = True
    noise: float = setting(0.1, ge=0, needs=[~_STOCHASTIC, COLLECTS])
    """The standard deviation of the exploration noise, in half-ranges of the action. For discrete
    actions, it is the epsilon of epsilon-greedy exploration."""
    noise_damping: float = setting(1.0, gt=0, le=1, needs=[~_STOCHASTIC])
    """The fraction of the exploration noise that decays at each decision. Below 1, the noise is an
    Ornstein-Uhlenbeck process."""
    target_policy_noise: float = setting(0.2, ge=0)
    """The standard deviation of target policy smoothing, in half-ranges of the action."""
    target_noise_clip: float = setting(0.5, ge=0)
    """The smoothing noise is clipped to this, in the same unit."""
    output_penalty: float | None = setting(None, ge=0)
    """The weight of the actor's mean squared output before its tanh or softmax, which pass no
    gradient once they saturate. If unset, it is 0.001 for discrete actions, and otherwise 0."""
    q_per_action: bool = setting(False, effect=Effect.SHAPE, needs=[_HAS_ACTOR])
    """For discrete actions, the critics have one output for each action, and the actor follows
    their exact expectation in place of a Gumbel-softmax sample."""


@dataclass(frozen=True, kw_only=True)
class SACConfig(LevelConfig):
    """SAC (Haarnoja et al. 2018)."""

    is_stochastic = True
    target_entropy: float | None = setting(None, needs=_LEARNED_TEMPERATURE)
    """The entropy that the temperature is tuned to reach. If unset, it is minus the action
    dimension (times ln 5 for SARSA). For discrete actions, it is then the entropy of a policy that
    gives one action 90% of the probability."""
    initial_temperature: float = setting(1.0, gt=0, needs=_LEARNED_TEMPERATURE)
    """The initial value of the entropy temperature, alpha."""
    fixed_alpha: float | None = setting(None, gt=0, needs=[_STOCHASTIC])
    """Fix the entropy temperature at this value, for every task."""
    use_entropy_reward: bool = setting(True, needs=[_STOCHASTIC])
    """The entropy bonus enters the critics' TD targets, and not only the actor's loss."""
    std_form: str = setting(
        "exp", choices=("exp", "softplus", "shared"), effect=Effect.MEANING, needs=[_STOCHASTIC]
    )
    """The policy's standard deviation is this function of a network output, or is a parameter that
    all states share."""
    q_per_action: bool = like(TD3Config, "q_per_action", False)
    min_log_std: float = setting(-20.0, needs=[_STOCHASTIC])
    """The lower bound on the log standard deviation."""
    max_log_std: float = setting(2.0, needs=[_STOCHASTIC])
    """The upper bound on the log standard deviation."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.min_log_std > self.max_log_std:
            raise UserError(f"min_log_std is above max_log_std, {self.max_log_std}; lower it")


@dataclass(frozen=True, kw_only=True)
class DDPGConfig(TD3Config):
    """DDPG is TD3 with these values, and without the policy delay."""

    has_policy_delay = False
    batch_size: int = like(TD3Config, "batch_size", 64)
    actor_lr: float = like(TD3Config, "actor_lr", 1e-4)
    critic_lr: float = like(TD3Config, "critic_lr", 1e-3)
    tau: float = like(TD3Config, "tau", 0.01)
    num_critic_replicas: int = like(TD3Config, "num_critic_replicas", 1)
    actor_value: str | None = like(TD3Config, "actor_value", "min")
    noise: float = like(TD3Config, "noise", 0.2)
    noise_damping: float = like(TD3Config, "noise_damping", 0.15)
    target_policy_noise: float = like(TD3Config, "target_policy_noise", 0.0)


@dataclass(frozen=True, kw_only=True)
class SARSAConfig(SACConfig):
    """SARSA, with an actor for continuous actions."""

    _unused = ("q_per_action",)
    stochastic: bool = setting(False, effect=Effect.SHAPE)
    """Use SAC's stochastic actor and temperature in place of DDPG's deterministic actor."""
    on_policy: bool = setting(False)
    """Train once on each fresh minibatch, and bootstrap from the action that was taken next."""
    tau: float = like(SACConfig, "tau", 0.05)
    target_update_freq: int = like(SACConfig, "target_update_freq", 10)
    use_entropy_reward: bool = like(SACConfig, "use_entropy_reward", False)
    noise: float = like(DDPGConfig, "noise", DDPGConfig.noise)
    noise_damping: float = like(DDPGConfig, "noise_damping", DDPGConfig.noise_damping)

    @property
    def is_stochastic(self) -> bool:  # type: ignore[override]
        return self.stochastic

    @property
    def is_on_policy(self) -> bool:  # type: ignore[override]
        return self.on_policy
