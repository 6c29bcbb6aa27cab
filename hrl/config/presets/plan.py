"""The preset `plan`: a planner over a learned worker. docs/plan.md explains its values."""

from math import ceil
from typing import Any

from hrl.config.hierarchy import MOST_PLANNED_ENTRIES
from hrl.config.presets.rows import ByLevel, Preset, Task, Traits, Values

_EPISODES = 300  # a run is as long as this many episodes, within the limits of `_fitted`
_UNKNOWN_HORIZON = 1000
_WARM_UP = 4000
_SIMPLE_STEPS = 150_000  # a shorter run gets as many updates, since stopping is learned last
_SIMPLE_ACTIONS = 5  # an agent with no more actions or action entries is taken to have no gait
_BESIDE_TILT = 0.25  # the weight of progress; with more, a fast gait is worth its falls

TOO_MANY_ENTRIES = (
    f"The preset plan maps positions of up to {MOST_PLANNED_ENTRIES} entries, and this task's has "
    "more, so its top level is learned."
)

_PLAN = {
    "planner": True,
    "meta_period": 1,
    "position_goals": True,
    "relative_goals": True,
    "intrinsic_reward_type": "progress",
    "intrinsic_reward_scale": 0.6,
    "evaluate": True,
    "nb_eval_episodes": 10,
    "nb_final_eval_episodes": 50,
    "initial_exploration_steps": _WARM_UP,
    "normalize_observations": True,
    "goal_encoding": "direction",
    "critic_layer_norm": True,
    "batch_size": 128,
    "actor_lr": 1e-3,
    "critic_lr": 1e-3,
    "final_lr_scale": 0.1,
    "actor_value": "mean",
    "actor_average_rate": 0.01,
}
_WALKER = {
    "num_envs": 16,
    "nb_rollout_steps": 16,
    "layers": [128, 128],
    "gamma": 0.96,
    "tau": 0.02,
    "n_step": ByLevel(1, 3),
    "staying_reward": 0.5,
    "map_forgives": True,
}
_SIMPLE = {
    "num_envs": 32,
    "nb_rollout_steps": 32,
    "layers": [64, 64],
    "gamma": 0.95,
    "tau": 0.03,
    "worker_effort": 1.0,
}


def is_simple(traits: Traits) -> bool:
    return traits.action_size <= _SIMPLE_ACTIONS


def hinted(traits: Traits) -> Values:
    """What the worker observes, and what it pays for, given the task's hints."""
    values: dict[str, Any] = {
        "state_inputs": "hint_body" if "hint_body" in traits.hints else "body"
    }
    if "hint_heading" in traits.hints and traits.position_size == 2:
        values["heading_key"] = "hint_heading"
    if "hint_tilt" in traits.hints:
        values |= {"cost_key": "hint_tilt", "intrinsic_reward_scale": _BESIDE_TILT}
    return values


def _fitted(traits: Traits, algorithm: str) -> Values:
    simple = is_simple(traits)
    fewest, most = (52_000, 324_000) if simple else (100_000, 600_000)
    fewest *= 2 if traits.position_size == 3 else 1  # a volume takes longer to map
    steps = min(max(_EPISODES * (traits.horizon or _UNKNOWN_HORIZON), fewest), most)
    interval = 16_000 if steps < 120_000 else 48_000 if steps <= 300_000 else 96_000
    values: dict[str, Any] = {
        **(_SIMPLE if simple else _WALKER),
        "total_steps": steps - _WARM_UP,
        "buffer_size": steps,
        "nb_train_steps": ceil(_SIMPLE_STEPS / steps) if simple else 4 if steps < 300_000 else 2,
        "log_interval": interval // 4,
        "eval_interval": interval,
        "save_interval": 2 * interval,
        **hinted(traits),
    }
    if simple and algorithm == "TD3":  # or it sees only full speed, and never learns to stop
        values["nb_train_steps"] *= 2
        values |= (
            {"q_per_action": ByLevel(False, True)}
            if traits.discrete
            else {"noise": 0.5, "output_penalty": 0.1}
        )
    return values


def can_be_mapped(task: Task) -> bool:
    return 0 < task.traits().position_size <= MOST_PLANNED_ENTRIES


PLAN = Preset(
    "plan",
    "hrl",
    {"SAC": _PLAN | {"initial_temperature": 0.1}, "TD3": _PLAN | {"noise": 0.2}},
    can_be_mapped,
    unasked=True,
    fitted=_fitted,
    needs=f"a goal task whose achieved_goal has at most {MOST_PLANNED_ENTRIES} entries",
)
