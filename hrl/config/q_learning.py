"""Settings of DQN, and of the algorithms that mix their agents' Q-values."""

from dataclasses import dataclass
from typing import ClassVar

from hrl.config.fields import all_but, like, setting
from hrl.config.learner import ExperienceConfig, LevelConfig, NetworkConfig


@dataclass(frozen=True, kw_only=True)
class QNetworkConfig(NetworkConfig):
    """DQN's only network is its critic."""

    _unused: ClassVar[tuple[str, ...]] = ("actor_factory",)


@dataclass(frozen=True, kw_only=True)
class PaddedNetworkConfig(NetworkConfig):
    """A team's minibatch has rows for its empty slots, which must enter no statistics."""

    _unused: ClassVar[tuple[str, ...]] = ("batch_norm",)


@dataclass(frozen=True, kw_only=True)
class PaddedQNetworkConfig(NetworkConfig):
    """The networks of VDN and QMIX."""

    _unused = (*QNetworkConfig._unused, *PaddedNetworkConfig._unused)


@dataclass(frozen=True, kw_only=True)
class QExperienceConfig(ExperienceConfig):
    """DQN's replay buffer."""

    normalize_observations: bool = like(ExperienceConfig, "normalize_observations", True)


@dataclass(frozen=True, kw_only=True)
class TeamExperienceConfig(QExperienceConfig):
    """A mixer learns from steps of the whole team, with one reward and no relabelling."""

    _unused = all_but(
        ExperienceConfig, "buffer_size", "normalize_observations", "normalize_returns"
    )


@dataclass(frozen=True, kw_only=True)
class DQNConfig(LevelConfig):
    """Double DQN (Mnih et al. 2015; van Hasselt et al. 2016)."""

    _unused = ("actor_lr", "actor_value", "l2_penalty", "output_activation", "random_action_rate")

    exploration_fraction: float = setting(0.3, ge=0, le=1)
    """The fraction of the run over which epsilon falls linearly from 1 to --final_epsilon."""
    final_epsilon: float = setting(0.05, ge=0, le=1)
    """The last probability of a random action in epsilon-greedy exploration."""
    num_critic_replicas: int = like(LevelConfig, "num_critic_replicas", 1)
    layers: tuple[int, ...] = like(LevelConfig, "layers", (128, 128))
    critic_layer_norm: bool = like(LevelConfig, "critic_layer_norm", True)
    critic_lr: float = like(LevelConfig, "critic_lr", 1e-3)
    final_lr_scale: float = like(LevelConfig, "final_lr_scale", 0.1)
    actor_average_rate: float = like(LevelConfig, "actor_average_rate", 0.01)
    tau: float = like(LevelConfig, "tau", 0.02)
