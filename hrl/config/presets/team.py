"""The preset `team`: flat policies for any team's task. docs/teams.md explains its values."""

from typing import Any

from hrl.config.presets.rows import PPOS, Preset, Task, Traits, Values, buffer_steps

_ENVIRONMENTS, _BATCHED_ENVIRONMENTS = 32, 128
_STEPS, _AGENT_STEPS = 1_000_000, 3_000_000  # a larger team takes fewer steps, which each cost more
_FEWEST_STEPS = 200_000
_EVALUATIONS, _LOGS = 5, 8  # the latter for each evaluation
_ROWS = 384  # of a minibatch, each of which is one agent's step
_LONG_HORIZON = 300  # stands in for a time limit that is not known

_COMMON = {
    "evaluate": True,
    "nb_eval_episodes": 20,
    "nb_final_eval_episodes": 100,
    "normalize_observations": True,
    "layers": [128, 128],
    "final_lr_scale": 0.1,
}
_OFF_POLICY = _COMMON | {
    "initial_exploration_steps": 8000,
    "nb_rollout_steps": 32,
    "normalize_returns": True,
    "critic_layer_norm": True,
    "actor_average_rate": 0.01,
    "critic_lr": 1e-3,
    "tau": 0.05,
    "n_step": 4,
}
_DQN = _OFF_POLICY | {"exploration_fraction": 0.2}
_ACTOR_CRITIC = _OFF_POLICY | {"actor_lr": 1e-3, "actor_value": "mean"}
_TD3 = _ACTOR_CRITIC | {"noise": 0.2}
_SAC = _ACTOR_CRITIC | {"use_entropy_reward": False}
_PPO = _COMMON | {"lam": 0.9, "learning_rate": 1e-3, "n_opt_epochs": 5, "n_minibatches": 8}
_TANH = {"output_penalty": 1e-3, "initial_temperature": 0.02}
# A softmax must stay wide while the agents find their roles, and it then needs more updates.
_SOFTMAX = {"output_penalty": 0.015, "fixed_alpha": 0.025, "nb_rollout_steps": 16}
_MIXERS = {"VDN": _DQN, "QMIX": _DQN, "FACMAC": _TD3}
_TEAM = {"TD3": _TD3, "SAC": _SAC, "DQN": _DQN, **_MIXERS, **dict.fromkeys(PPOS, _PPO)}


def _fitted(traits: Traits, algorithm: str) -> Values:
    """A shorter episode gets more discounting, and a larger team fewer steps."""
    wanted = max(min(_STEPS, _AGENT_STEPS / traits.agents), _FEWEST_STEPS)
    log = 1000 * round(wanted / _EVALUATIONS / _LOGS / 1000)
    values: dict[str, Any] = {
        "num_envs": _BATCHED_ENVIRONMENTS if traits.batched else _ENVIRONMENTS,
        "log_interval": log,
        "eval_interval": log * _LOGS,
        "save_interval": log * _LOGS,
        "total_steps": log * _LOGS * _EVALUATIONS,
        "gamma": round(min(max(1 - 3 / (traits.horizon or _LONG_HORIZON), 0.85), 0.99), 3),
    }
    if traits.redundant_state:  # a shared critic learns much faster with its own agent first
        values["global_state"] = False
    if algorithm in PPOS:
        return values
    actors = _SOFTMAX if traits.discrete else _TANH
    entries = traits.agents * max(traits.state_size, 1)
    return values | {
        "buffer_size": max(buffer_steps(entries), 1000),
        "batch_size": max(_ROWS // traits.agents, 32) if algorithm in _MIXERS else 256,
        "q_per_action": traits.discrete,
        **(actors if algorithm in ("TD3", "SAC", "FACMAC") else {}),
    }


def _is_a_team_off_the_road(task: Task) -> bool:
    """A road has its own presets, and could not run so many simulations."""
    traits = task.traits()
    return traits.agents > 0 and not (traits.driving or traits.signals)


TEAM = Preset(
    "team",
    "multi-fcnet",
    _TEAM,
    suits=_is_a_team_off_the_road,
    unasked=True,
    fitted=_fitted,
    needs="an environment of several agents that is no road",
    many_copies=True,
)
