"""The preset `team`: flat policies for any team's task. docs/teams.md explains its values."""

from typing import Any

from hrl.config.presets.rows import Preset, Traits, Values

_ENVIRONMENTS, _BATCHED_ENVIRONMENTS = 16, 64
_EVALUATIONS, _LOGS = 5, 8  # the latter for each evaluation
_BUFFER_ENTRIES = 250_000_000  # 1 GB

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
    "normalize_returns": True,
    "critic_layer_norm": True,
    "actor_average_rate": 0.01,
    "actor_value": "mean",
    "actor_lr": 1e-3,
    "critic_lr": 1e-3,
    "tau": 0.02,
    "gamma": 0.97,
}
_ONE_AT_A_TIME = _OFF_POLICY | {"batch_size": 256, "n_step": 3}
_MIXING = _OFF_POLICY | {"batch_size": 32, "td_lambda": 0.6}
_PPO = _COMMON | {"gamma": 0.97, "lam": 0.9}
_TEAM = {
    "TD3": _ONE_AT_A_TIME,
    "SAC": _ONE_AT_A_TIME | {"initial_temperature": 0.02, "use_entropy_reward": False},
    "DQN": _ONE_AT_A_TIME,
    **dict.fromkeys(("VDN", "QMIX", "FACMAC"), _MIXING),
    **dict.fromkeys(("PPO", "IPPO", "MAPPO"), _PPO),
}


def _fitted(traits: Traits, algorithm: str) -> Values:
    copies = traits.copies or (_BATCHED_ENVIRONMENTS if traits.batched else _ENVIRONMENTS)
    steps = 400_000
    interval = steps // _EVALUATIONS
    values: dict[str, Any] = {
        "num_envs": copies,
        "total_steps": steps,
        "eval_interval": interval,
        "save_interval": interval,
        "log_interval": interval // _LOGS,
    }
    if "lam" in _TEAM[algorithm]:
        return values
    row = max(traits.agents * traits.state_size, 1)
    return values | {"nb_rollout_steps": 16, "buffer_size": min(steps, _BUFFER_ENTRIES // row)}


TEAM = Preset(
    "team",
    "multi-fcnet",
    _TEAM,
    suits=lambda task: task.traits().agents > 0,
    unasked=True,
    fitted=_fitted,
    needs="an environment of several agents",
)
