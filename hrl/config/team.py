"""Settings of a team of agents."""

from dataclasses import dataclass
from typing import ClassVar

from hrl.config.fields import Config, Effect, When, like, on, setting

_NO_CRITICS = When(
    lambda has_critics: not has_critics,
    "MERLIN or OWN-REPLAY",
    reason="they have no critic that could see the team",
)
_SEE_LEVELS = on("centralized_value_functions").because(
    "critics see either the other agents or the other levels"
)


@dataclass(frozen=True, kw_only=True)
class TeamConfig(Config):
    """Parameter sharing, centralised critics and shared rewards."""

    shared: bool = setting(False, effect=Effect.SHAPE, common=True)
    """All agents share the parameters of one policy."""
    maddpg: bool = setting(
        False, effect=Effect.SHAPE, common=True, excludes=[_SEE_LEVELS, _NO_CRITICS]
    )
    """Centralise the critics: they see all agents' observations and actions, as in MADDPG."""
    n_agents: int | None = setting(None, ge=1, needs=[on("shared")])
    """The largest number of agents that are present at once. If unset, the environment says."""
    agent_ids: bool = setting(False, effect=Effect.SHAPE, needs=[on("shared")])
    """A shared policy also sees which of possible_agents it acts for, as a one-hot vector."""
    team_reward: float | None = setting(None, ge=0, le=1)
    """The weight of the team's mean reward in the reward that an agent learns from. If unset, it is
    1 with --shared --maddpg, and otherwise 0."""
    global_state: bool = setting(True, effect=Effect.SHAPE, needs=[on("is_central", "--maddpg")])
    """Centralised critics see env.state(), if there is one, in place of the other agents'
    observations."""

    @property
    def is_central(self) -> bool:
        """Whether a critic or a mixer sees the whole team."""
        return self.maddpg

    @property
    def team_weight(self) -> float:
        """The value of `team_reward` that is in force."""
        return float(self.shared and self.maddpg) if self.team_reward is None else self.team_reward


@dataclass(frozen=True, kw_only=True)
class IndependentConfig(TeamConfig):
    """A team whose critics each see one agent."""

    _unused: ClassVar[tuple[str, ...]] = ("maddpg", "global_state")
    agent_ids: bool = like(TeamConfig, "agent_ids", True)


@dataclass(frozen=True, kw_only=True)
class SharingConfig(IndependentConfig):
    """Such a team, whose agents share their parameters unless told otherwise."""

    shared: bool = like(TeamConfig, "shared", True)


@dataclass(frozen=True, kw_only=True)
class MAPPOTeamConfig(SharingConfig):
    """Each agent keeps its own reward, which is right for rivals too."""

    _unused = ("maddpg",)
    maddpg: bool = True
    team_reward: float | None = like(TeamConfig, "team_reward", 0.0)


@dataclass(frozen=True, kw_only=True)
class MixerConfig(SharingConfig):
    """A team whose agents' Q-values are mixed into one."""

    _unused: ClassVar[tuple[str, ...]] = (*IndependentConfig._unused, "team_reward")
    join_rewards: str | None = setting(None, choices=("mean", "sum"))
    """How a mixer makes the team's reward of its agents'. If unset, it takes their mean, and says
    so if they differ."""


@dataclass(frozen=True, kw_only=True)
class MonotonicMixerConfig(MixerConfig):
    """A mixer whose weights depend on the team's state."""

    _unused = ("maddpg", "team_reward")
    mixer_size: int = setting(32, ge=1, le=4096, effect=Effect.SHAPE)
    """The number of hidden units of QMIX's mixing network."""
    hypernet_size: int = setting(64, ge=1, le=4096, effect=Effect.SHAPE)
    """The number of hidden units of the hypernetworks that give its weights."""

    @property
    def is_central(self) -> bool:
        return True
