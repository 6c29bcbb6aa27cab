"""The presets `driving` and `signals`. docs/traffic.md explains their values."""

from typing import Any

from hrl.config.presets.rows import PPOS, ByLevel, ByRole, Preset, Traits, Values

_EVALUATIONS = 3
_LOGS = 8  # for each evaluation

_COMMON = {
    "evaluate": True,
    "nb_eval_episodes": 1,
    "nb_final_eval_episodes": 3,
    "layers": [64, 64],
    "normalize_observations": True,
    "final_lr_scale": 0.1,
}
_OFF_POLICY = _COMMON | {
    "critic_layer_norm": True,
    "batch_size": 256,
    "critic_lr": 1e-3,
    "tau": 0.02,
    "actor_value": "mean",
    "actor_average_rate": 0.01,
    "normalize_rewards": True,
}
_PPO = _COMMON | {"learning_rate": 2e-3, "n_minibatches": 8, "n_opt_epochs": 4}


def _steps_within(minutes: float, traits: Traits) -> int:
    """The steps that SUMO and acting take about so long for, on one core of a laptop."""
    return round(60 * minutes / ((1.8e-3 if traits.open_road else 1e-3) + 1e-5 * traits.workload))


def _schedule(steps: float, iteration: int) -> dict[str, Any]:
    """A run of about so many steps, whose logs and evaluations fall on whole iterations."""
    log = iteration * max(round(steps / iteration / _LOGS / _EVALUATIONS), 1)
    evaluation = log * _LOGS
    intervals = {"log_interval": log, "eval_interval": evaluation, "save_interval": evaluation}
    return intervals | {"total_steps": evaluation * _EVALUATIONS, "nb_rollout_steps": iteration}


def _critics(traits: Traits, algorithm: str) -> dict[str, Any]:
    """One action changes the return little, which a critic with an output for each learns best."""
    return {"q_per_action": True} if traits.discrete and algorithm == "TD3" else {}


# Driving

# An action is held until it can change the speed by this much, but no longer than so many seconds.
_SPEED_CHANGE, _LONGEST_HOLD = 4.0, 2.0
_EFFECT_TIME = 33.0  # seconds in which an action shows in the reward, unless the road tells
_RINGS = 256
_MINUTES = 6.0

_DRIVER = _OFF_POLICY | {"actor_lr": 1e-4, "n_step": 5, "tau": 0.05}
_DRIVING = {"TD3": _DRIVER, "SAC": _DRIVER | {"use_entropy_reward": False}}
_DRIVING_FLAT = _DRIVING | {"DQN": _DRIVER} | dict.fromkeys(PPOS, _PPO)
# Wide noise in an acceleration costs so much that ending the episode by a crash would pay.
_GENTLE_NOISE = {
    "TD3": {"noise": 0.15, "target_policy_noise": 0.02},
    "SAC": {"fixed_alpha": 0.05, "max_log_std": -1.9, "min_log_std": -2.3},
    **{name: {"initial_std": 0.2} for name in PPOS},
}


def _for_driving(traits: Traits, algorithm: str) -> Values:
    hold = min(_SPEED_CHANGE / traits.acceleration, _LONGEST_HOLD)
    repeat = max(round(hold / traits.step_length), 1)
    decisions = max((traits.effect_time or _EFFECT_TIME) / (repeat * traits.step_length), 2)
    gamma = round(1 - 1 / (3 * decisions), 3)
    values: dict[str, Any] = {"action_repeat": repeat, "gamma": gamma, "twin": traits.twin}
    values |= {} if traits.discrete else _GENTLE_NOISE.get(algorithm, {})
    if traits.twin or traits.batched:
        environments, steps = _RINGS, 300_000 * repeat
        values["nb_final_eval_episodes"] = 1  # a ring's episodes hardly differ
        iteration, warm_up = 2 * _RINGS, 5 * repeat * _RINGS
    else:
        environments, steps = 1, _steps_within(_MINUTES, traits)
        iteration, warm_up = max(repeat, 8), 500 * repeat
    if algorithm in PPOS:
        values |= _schedule(steps, min(2048 * (1 if environments == 1 else repeat), steps // 96))
        values["lam"] = round(1 - 1 / decisions, 3)
        if traits.discrete and traits.open_road:  # the likeliest actions could wait for ever
            values["sample_actions"] = True
    else:
        values |= _schedule(steps, iteration) | {"reward_scale": round(0.8 / repeat, 4)}
        values |= {"initial_exploration_steps": warm_up, "buffer_size": steps}
        values |= _critics(traits, algorithm)
    return values | {"num_envs": environments}


def _for_two_levels(traits: Traits, algorithm: str) -> Values:
    """The manager sets a speed as often as a flat policy would act, and the worker tracks it."""
    flat = _for_driving(traits, algorithm)
    return {
        **{name: value for name, value in flat.items() if name != "action_repeat"},
        **({"noise": ByLevel(0.05, 0.2)} if algorithm == "TD3" else {}),
        **({"q_per_action": ByRole(False, True)} if "q_per_action" in flat else {}),
        "meta_period": max(flat["action_repeat"], 2),
        "meta_update_freq": 1,
        "intrinsic_reward_scale": 10.0,
        "gamma": ByLevel(flat["gamma"], 0.8),
        "n_step": ByLevel(_DRIVER["n_step"], 1),
        "actor_lr": ByLevel(_DRIVER["actor_lr"], 1e-3),
    }


# Signals

# A light cannot see the waiting times whose change it earns, which misleads one-step targets.
_LIGHT = _OFF_POLICY | {"gamma": 0.9, "actor_lr": 1e-3, "n_step": 3}
_SIGNALS = {
    "TD3": _LIGHT,
    "SAC": _LIGHT | {"initial_temperature": 0.05},
    "DQN": _LIGHT,
    **dict.fromkeys(("VDN", "QMIX"), _LIGHT | {"normalize_returns": True}),
    **dict.fromkeys(PPOS, _PPO | {"gamma": 0.9, "lam": 0.8, "n_opt_epochs": 10}),
}


def _for_signals(traits: Traits, algorithm: str) -> Values:
    steps = 21_600
    if algorithm in PPOS:
        return _schedule(steps, 360)
    replay = {"initial_exploration_steps": 720, "buffer_size": steps}
    return _schedule(steps, 4) | replay | _critics(traits, algorithm)


_driving = Preset(
    "driving",
    "fcnet",
    _DRIVING_FLAT,
    suits=lambda task: task.traits().driving,
    unasked=True,
    fitted=_for_driving,
    needs="a traffic task whose agents drive",
    many_copies=True,
)
_signals = Preset(
    "signals",
    "fcnet",
    _SIGNALS,
    suits=lambda task: task.traits().signals,
    unasked=True,
    fitted=_for_signals,
    needs="a traffic task whose agents control lights",
)
_two_levels = _driving._replace(values=_DRIVING, fitted=_for_two_levels)
ROWS = [
    *(row._replace(policy=p) for row in (_driving, _signals) for p in ("fcnet", "multi-fcnet")),
    *(_two_levels._replace(policy=p) for p in ("hrl", "multi-hrl")),
]
