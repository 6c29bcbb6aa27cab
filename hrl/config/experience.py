"""Settings of what a policy keeps of its steps."""

from dataclasses import dataclass
from typing import ClassVar

from hrl.config.options import AT_LEAST_ONE, FRACTION, Config, Range, all_but, like, setting
from hrl.errors import UserError


@dataclass(frozen=True, kw_only=True)
class ExperienceConfig(Config):
    """Replay, and how it is filled and read."""

    action_repeat: int = setting(
        1, "steps for which a flat policy holds each action, as one decision", AT_LEAST_ONE
    )
    buffer_size: int = setting(
        200_000, "replay capacity, in environment steps", AT_LEAST_ONE, core=True
    )
    normalize_observations: bool = setting(
        False, "standardise the state by the statistics of all that were acted on"
    )
    normalize_rewards: bool = setting(
        False, "divide rewards by their running deviation, in each environment and task"
    )
    reward_weights: float | tuple[float, ...] | None = setting(
        None, "one for each entry of a vector reward; unset, all 1"
    )
    num_tasks: int | None = setting(
        None,
        "tasks whose one-hot id ends the observation, each with its own temperature; "
        "unset, as the environment says",
        AT_LEAST_ONE,
    )
    context_relabel_rate: float = setting(
        0.0, "share of the top level's samples that get a uniform desired_goal", FRACTION
    )
    progress_reward: bool = setting(
        False, "pay the top level the rise in symlog(reward_scale x compute_reward) per decision"
    )
    final_reward: bool = setting(
        False,
        "pay the top level compute_reward once, where each decision ends; 0 means that the goal "
        "is reached, and nothing follows",
    )
    context_hindsight_rate: float = setting(
        0.0, "share of the top level's samples whose desired_goal is a later position", FRACTION
    )
    context_hindsight_window: int = setting(
        10, "decisions within which that position is reached", Range(lambda x: x >= 2, "2 or more")
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.final_reward and self.progress_reward:
            raise UserError("final_reward and progress_reward both replace the reward; give one")

    @property
    def recomputing(self) -> list[str]:
        """The settings in force that work the task's reward out anew."""
        names = "context_relabel_rate", "context_hindsight_rate", "progress_reward", "final_reward"
        return [name for name in names if getattr(self, name)]


@dataclass(frozen=True, kw_only=True)
class RolloutConfig(ExperienceConfig):
    """An on-policy learner keeps one rollout, as it happened."""

    _unused: ClassVar[tuple[str, ...]] = (
        *("buffer_size", "context_relabel_rate"),
        *("context_hindsight_rate", "context_hindsight_window"),
    )
    normalize_observations: bool = like(ExperienceConfig, "normalize_observations", True)


@dataclass(frozen=True, kw_only=True)
class EpisodesConfig(RolloutConfig):
    """MAML keeps whole episodes."""

    _unused = all_but(ExperienceConfig, "normalize_observations", "reward_weights")
