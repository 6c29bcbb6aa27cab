"""The preset `her`: a flat policy with hindsight experience replay, for any goal task.

Plappert et al. 2018 (arXiv:1802.09464) give the relabelling rate, the minibatch, the learning rates
and the standardised inputs. The rest is chosen to learn in minutes on one core.
"""

from math import sqrt

from hrl.config.presets.rows import Preset, Traits, Values, buffer_steps

_USUAL_HORIZON = 100  # also stands in for a time limit that the task does not declare
_STEPS_PER_ENTRY = 8000
_FEWEST_STEPS, _MOST_STEPS = 80_000, 480_000
_EVALUATIONS = 4
_ENVIRONMENTS = 8
_LOG_INTERVAL = 4000

_HER = {
    "initial_exploration_steps": 2400,
    "num_envs": _ENVIRONMENTS,
    "nb_rollout_steps": _ENVIRONMENTS,
    "nb_train_steps": 2,
    "evaluate": True,
    "nb_eval_episodes": 20,
    "nb_final_eval_episodes": 100,
    "log_interval": _LOG_INTERVAL,
    # Goals and rewards
    "context_hindsight_rate": 0.8,
    "context_hindsight_window": None,
    "still_sample_weight": 0.1,
    "normalize_goal_rewards": True,
    # Inputs
    "normalize_observations": True,
    "goal_encoding": "offset",
    # Learners
    "layers": [128, 128, 128],
    "critic_layer_norm": True,
    "batch_size": 256,
    "actor_lr": 1e-3,
    "critic_lr": 1e-3,
    "final_lr_scale": 0.1,
    "actor_average_rate": 0.01,
    "actor_value": "mean",
    "tau": 0.03,
    "n_step": 3,
    "random_action_rate": 0.1,
}
# A learned temperature falls to 0 while the critics are flat, and the policy then stops exploring.
# An entropy bonus in the values would be a cost or a wage for each step, and would decide whether
# it pays to end an episode.
_HER_SAC = _HER | {"fixed_alpha": 0.02, "use_entropy_reward": False}
_HER_TD3 = _HER | {"noise": 0.2}


def _fitted(traits: Traits, algorithm: str) -> Values:
    """A larger state or a longer episode gets more steps, and a longer episode less discounting."""
    horizon = traits.horizon or _USUAL_HORIZON
    wanted = _STEPS_PER_ENTRY * traits.state_size * sqrt(max(horizon / _USUAL_HORIZON, 1))
    steps = min(max(wanted, _FEWEST_STEPS), _MOST_STEPS)
    eval_interval = _LOG_INTERVAL * round(steps / _EVALUATIONS / _LOG_INTERVAL)
    return {
        "total_steps": _EVALUATIONS * eval_interval,
        "eval_interval": eval_interval,
        "buffer_size": buffer_steps(traits.state_size),
        "gamma": round(min(max(1 - 2.5 / horizon, 0.9), 0.99), 3),
    }


HER = Preset(
    "her",
    "fcnet",
    {"SAC": _HER_SAC, "TD3": _HER_TD3, "DQN": _HER},
    suits=lambda task: task.traits().has_compute_reward,
    unasked=True,
    fitted=_fitted,
    needs="an environment with achieved_goal, desired_goal and compute_reward",
)
