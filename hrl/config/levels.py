"""Settings of one learner. In a hierarchy each takes one value, or one per level, top first."""

from dataclasses import dataclass, field

from hrl.config.networks import NetworkConfig
from hrl.config.options import (
    AT_LEAST_ONE,
    FRACTION,
    NON_NEGATIVE,
    POSITIVE,
    Config,
    Range,
    setting,
)


@dataclass(frozen=True, kw_only=True)
class LevelConfig(Config):
    """Learner."""

    batch_size: int = setting(128, "samples per update", AT_LEAST_ONE, core=True)
    actor_lr: float = setting(3e-4, "Adam's step size for the actor", POSITIVE, core=True)
    critic_lr: float = setting(3e-4, "Adam's step size for the critics", POSITIVE, core=True)
    final_lr_scale: float = setting(
        1.0, "step sizes fall linearly to this share over the run's second half", FRACTION
    )
    tau: float = setting(
        0.005,
        "weight of the online network in a target update",
        Range(lambda x: 0 < x <= 1, "a number above 0 and at most 1"),
        core=True,
    )
    gamma: float = setting(0.99, "discount per decision", FRACTION, core=True)
    n_step: int = setting(1, "decisions whose rewards a target adds up", AT_LEAST_ONE)
    min_value: float | None = setting(
        None,
        "clip the critics' targets between this and 0, as HAC bounds its values",
        Range(lambda x: x < 0, "a number below 0"),
    )
    use_huber: bool = setting(False, "Huber loss in place of squared error", core=True)
    l2_penalty: float = setting(0.0, "weight of the actor's L2 penalty", NON_NEGATIVE)
    actor_value: str | None = setting(
        None,
        "the critics' value that the actor maximises; unset, first for TD3 and min for SAC",
        choices=("first", "min", "mean"),
    )
    random_action_rate: float = setting(0.0, "share of exploring actions drawn uniformly", FRACTION)
    layers: tuple[int, ...] = setting(
        (256, 256),
        "hidden widths; per level, join each level's with commas: 64,64 256,256",
        AT_LEAST_ONE,
        flags=("--model_params:layers",),
    )
    layer_norm: bool = setting(
        False,
        "normalise the hidden layers of actor and critics",
        core=True,
        flags=("--layer_norm", "--model_params:layer_norm"),
    )
    critic_layer_norm: bool = setting(False, "normalise the hidden layers of the critics")
    state_inputs: str = setting(
        "all",
        "what the networks see beside their goal: all, position (achieved_goal), "
        "without_position, or a key of the observation; join several with commas",
    )
    goal_encoding: str = setting(
        "plain", "how the networks see their goal", choices=("plain", "fourier", "direction")
    )
    heading_key: str | None = setting(
        None, "observation key of a unit vector; the direction encoding is relative to it"
    )
    network: NetworkConfig = field(default=NetworkConfig(), metadata={"derived": True})

    @property
    def state_parts(self) -> list[str]:
        """The items of `state_inputs`."""
        return [word.strip() for word in self.state_inputs.split(",")]


@dataclass(frozen=True, kw_only=True)
class TD3Config(LevelConfig):
    """TD3."""

    noise: float = setting(
        0.1,
        "standard deviation of exploration, in action half-ranges; "
        "for discrete actions, the share that is drawn uniformly",
        NON_NEGATIVE,
        core=True,
    )
    target_policy_noise: float = setting(
        0.2, "standard deviation of target smoothing, in the same unit", NON_NEGATIVE, core=True
    )
    target_noise_clip: float = setting(
        0.5, "bound on the smoothing noise, in the same unit", NON_NEGATIVE, core=True
    )


@dataclass(frozen=True, kw_only=True)
class SACConfig(LevelConfig):
    """SAC."""

    target_entropy: float | None = setting(
        None,
        "entropy to aim for; unset or none, minus the action dimension, "
        "or for discrete actions that of keeping to one 9 times in 10",
        core=True,
    )
    initial_temperature: float = setting(1.0, "the entropy's weight at the start", POSITIVE)


LEVEL_CONFIGS: dict[str, type[LevelConfig]] = {"TD3": TD3Config, "SAC": SACConfig}
