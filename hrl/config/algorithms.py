"""The tables of algorithms and of kinds of policy, and the settings that each has."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache
from types import MappingProxyType
from typing import Any, NamedTuple

from hrl.config import learner, offline, on_policy, q_learning, team
from hrl.config.fields import Effect, Option, options
from hrl.config.hierarchy import HierarchyConfig
from hrl.config.learner import ExperienceConfig, NetworkConfig
from hrl.config.on_policy import EpisodesConfig, RolloutConfig, SteadyNetworkConfig
from hrl.config.run import CommandConfig, LoopConfig, RunConfig
from hrl.config.team import TeamConfig
from hrl.errors import UserError

# Every group of settings, with its title. A setting belongs to the first group that declares it.
GROUPS: dict[type, str] = {
    CommandConfig: "command",
    RunConfig: "run",
    LoopConfig: "loop",
    ExperienceConfig: "replay",
    learner.LevelConfig: "learner",
    learner.TD3Config: "TD3 and DDPG",
    learner.SACConfig: "SAC",
    learner.SARSAConfig: "SARSA",
    q_learning.DQNConfig: "DQN, VDN and QMIX",
    offline.IQLConfig: "GCBC, IQL and HIQL",
    offline.HIQLConfig: "HIQL",
    NetworkConfig: "networks",
    HierarchyConfig: "hierarchy",
    TeamConfig: "teams",
    team.MonotonicMixerConfig: "mixers",
    on_policy.OnPolicyConfig: "on-policy learners",
    on_policy.PPOConfig: "PPO",
    on_policy.TRPOConfig: "TRPO",
    on_policy.MERLINConfig: "MERLIN",
    on_policy.MAMLConfig: "MAML",
    on_policy.OwnConfig: "your own learner",
}
SETTINGS = {name: o for config in reversed(GROUPS) for name, o in options(config).items()}


def with_effect(*effects: Effect) -> list[str]:
    """The names of the settings that have one of these effects."""
    return [name for name, option in SETTINGS.items() if option.effect in effects]


class PolicyKind(NamedTuple):
    """One choice of `--policy`."""

    class_name: str
    folder: str  # under data/
    hierarchical: bool
    multiagent: bool

    @property
    def base_dir(self) -> str:
        return f"data/{self.folder}"


POLICIES = {
    "fcnet": PolicyKind("FeedForwardPolicy", "fcnet", False, False),
    "hrl": PolicyKind("GoalConditionedPolicy", "goal-conditioned", True, False),
    "multi-fcnet": PolicyKind("MultiFeedForwardPolicy", "multi-fcnet", False, True),
    "multi-hrl": PolicyKind("MultiGoalConditionedPolicy", "multi-goal-conditioned", True, True),
}


def policy_named(hierarchical: bool, multiagent: bool) -> str:
    """The key of `POLICIES` for that kind of policy."""
    return "multi-" * multiagent + ("hrl" if hierarchical else "fcnet")


class Algorithm(NamedTuple):
    """One choice of `--alg`."""

    module: str  # in `hrl` and in `hrl.multiagent`; it binds `LEARNER` and the policy classes
    level: type[learner.LevelConfig]
    experience: type[ExperienceConfig] = ExperienceConfig
    network: type[NetworkConfig] = NetworkConfig
    defaults: Mapping[str, Any] = MappingProxyType({})  # its own, for the loop and the run
    unused: tuple[str, ...] = ()  # the settings of the loop and the run that it lacks
    no_hierarchy: str = ""  # why it cannot train a hierarchy, if it cannot
    no_team: str = ""  # likewise
    team: type[TeamConfig] = TeamConfig
    over: str = ""  # for an algorithm of teams only, the module whose `LEARNER` its agents use
    hierarchy: type[HierarchyConfig] = HierarchyConfig
    no_flat: str = ""  # why it cannot train a flat policy, if it cannot

    @property
    def configs(self) -> tuple[type, ...]:
        """Its groups of policy settings."""
        return self.level, self.experience, self.network


_REPLAY_SETTINGS = (
    *("nb_train_steps", "actor_update_freq", "meta_update_freq"),
    "initial_exploration_steps",
)


def _on_policy(module: str, level: type[learner.LevelConfig], rollout_steps: int) -> Algorithm:
    return Algorithm(
        module,
        level,
        RolloutConfig,
        SteadyNetworkConfig,
        {"nb_rollout_steps": rollout_steps, "initial_exploration_steps": 0},
        _REPLAY_SETTINGS,
        no_hierarchy="is on-policy, and a hierarchy learns from relabelled replay",
    )


def _maml(module: str, level: type[learner.LevelConfig]) -> Algorithm:
    return _on_policy(module, level, 1)._replace(
        experience=EpisodesConfig,
        defaults={"initial_exploration_steps": 0},
        unused=(*_REPLAY_SETTINGS, "nb_rollout_steps", "env_processes", "render", "render_eval"),
        no_team="adapts one agent to a task",
    )


_dqn = Algorithm(
    "dqn",
    q_learning.DQNConfig,
    q_learning.QExperienceConfig,
    q_learning.QNetworkConfig,
    {"total_steps": 300_000, "nb_rollout_steps": 4},
    ("actor_update_freq", "meta_update_freq"),
    no_hierarchy="needs discrete actions, and subgoals are continuous",
    team=team.IndependentConfig,
)
_qmix = _dqn._replace(
    module="qmix",
    experience=q_learning.TeamExperienceConfig,
    network=q_learning.PaddedQNetworkConfig,
    no_hierarchy="mixes the values of flat policies",
    team=team.MonotonicMixerConfig,
    over="dqn",
)
_facmac = _qmix._replace(
    module="facmac",
    level=learner.TD3Config,
    network=q_learning.PaddedNetworkConfig,
    unused=("meta_update_freq",),
    over="td3",
)
_ippo = _on_policy("ippo", on_policy.MultiAgentPPOConfig, 2048)._replace(
    team=team.SharingConfig, over="ppo"
)
_gcbc = Algorithm(
    "gcbc",
    offline.GCBCConfig,
    offline.OfflineExperienceConfig,
    offline.CloningNetworkConfig,
    {"total_steps": 50_000, "initial_exploration_steps": 0, "meta_update_freq": 1},
    ("actor_update_freq", "meta_update_freq", "initial_exploration_steps", "reward_scale"),
    no_team="learns from the recorded episodes of one agent",
    hierarchy=offline.PlannedConfig,
)
_iql = _gcbc._replace(
    module="iql",
    level=offline.IQLConfig,
    experience=offline.IQLExperienceConfig,
    network=NetworkConfig,
    unused=_gcbc.unused[:-1],
)
_hiql = _gcbc._replace(
    module="hiql",
    level=offline.HIQLConfig,
    network=offline.CodedNetworkConfig,
    hierarchy=offline.CodedHierarchyConfig,
    no_flat="is a hierarchy",
)

ALGORITHMS = {
    "TD3": Algorithm("td3", learner.TD3Config),
    "SAC": Algorithm("sac", learner.SACConfig),
    "DDPG": Algorithm("ddpg", learner.DDPGConfig),
    "SARSA": Algorithm("sarsa", learner.SARSAConfig),
    "DQN": _dqn,
    "VDN": _qmix._replace(module="vdn", team=team.MixerConfig),
    "QMIX": _qmix,
    "FACMAC": _facmac,
    "GCBC": _gcbc,
    "IQL": _iql,
    "HIQL": _hiql,
    "VPG": _on_policy("vpg", on_policy.VPGConfig, 1024),
    "A2C": _on_policy("a2c", on_policy.A2CConfig, 32),
    "PPO": _on_policy("ppo", on_policy.PPOConfig, 2048),
    "IPPO": _ippo,
    "MAPPO": _ippo._replace(module="mappo", team=team.MAPPOTeamConfig),
    "TRPO": _on_policy("trpo", on_policy.TRPOConfig, 2048),
    "TRAC": _on_policy("trac", on_policy.TRACConfig, 32),
    "MERLIN": _on_policy("merlin", on_policy.MERLINConfig, 32),
    "MAML-PPO": _maml("maml_ppo", on_policy.MAMLPPOConfig),
    "MAML-TRPO": _maml("maml_trpo", on_policy.MAMLTRPOConfig),
    "OWN": _on_policy("own", on_policy.OwnOnPolicyConfig, 1024),
    "OWN-REPLAY": Algorithm(
        "own_replay",
        on_policy.OwnReplayConfig,
        unused=("actor_update_freq", "meta_update_freq"),
        no_hierarchy="has no critics to score subgoals; subclass hrl.Method to change a hierarchy",
    ),
}
# These accept each other's flags with a warning, so that one command line serves them all.
CORE = ("TD3", "SAC", "DDPG", "SARSA")


def algorithm_named(name: str) -> str:
    """The algorithm's name as `ALGORITHMS` has it."""
    if (known := name.upper().replace("_", "-")) not in ALGORITHMS:
        raise UserError(f"Unknown algorithm: {name}; use one of {', '.join(ALGORITHMS)}")
    return known


def usual_policy(algorithm: str | None) -> str:
    """The `--policy` of a command that names none: flat, unless the algorithm cannot be."""
    own = ALGORITHMS.get(str(algorithm).upper())
    return policy_named(bool(own and own.no_flat), bool(own and own.over))


def policy_configs(algorithm: str, policy: str) -> tuple[type, ...]:
    """The groups of settings in `policy_kwargs`. Raises if the algorithm cannot train `policy`."""
    kind, own = POLICIES[policy], ALGORITHMS[algorithm]
    if kind.hierarchical and own.no_hierarchy:
        raise UserError(
            f"{algorithm} {own.no_hierarchy}; use a flat policy, or one of {', '.join(CORE)}"
        )
    if kind.multiagent and own.no_team:
        raise UserError(f"{algorithm} {own.no_team}; use run_fcnet.py (--policy fcnet)")
    if own.no_flat and not kind.hierarchical:
        raise UserError(f"{algorithm} {own.no_flat}; use run_hrl.py (--policy hrl)")
    if own.over and not kind.multiagent:
        raise UserError(
            f"{algorithm} trains a team; use run_multi_fcnet.py (--policy multi-fcnet), or "
            f"--alg {own.over.upper()} for one agent"
        )
    return *own.configs, *[own.hierarchy] * kind.hierarchical, *[own.team] * kind.multiagent


@cache
def settings_for(algorithm: str, policy: str = "") -> Mapping[str, Option]:
    """The settings of the algorithm with this policy, or with any, at the algorithm's defaults."""
    own = ALGORITHMS[algorithm]
    groups = (
        policy_configs(algorithm, policy) if policy else (*own.configs, own.hierarchy, own.team)
    )
    return {
        name: replace(option, default=own.defaults.get(name, option.default))
        for group in (CommandConfig, RunConfig, LoopConfig, *groups)
        for name, option in options(group).items()
        if name not in own.unused
    }


def other_policy(name: str, policy: str) -> str:
    """What to say if `name` is a setting of other kinds of policy only. Otherwise it is empty."""
    kind = POLICIES[policy]
    if name in options(HierarchyConfig) and not kind.hierarchical:
        return f"--{name} is a flag of hierarchies; use hrl train --policy hrl or multi-hrl"
    if name in options(TeamConfig) and not kind.multiagent:
        return f"--{name} is a flag of teams; use hrl train --policy multi-fcnet or multi-hrl"
    return ""


def refuse_foreign(algorithm: str, names: Iterable[str]) -> None:
    """Raise if one of the settings belongs to other algorithms only."""
    for name in names:
        if name in SETTINGS and name not in settings_for(algorithm):
            users = [other for other in ALGORITHMS if name in settings_for(other)]
            if not (algorithm in CORE and users[0] in CORE):
                raise UserError(
                    f"{algorithm} does not use {name}, which is a setting of {', '.join(users)}; "
                    "leave it out"
                )
