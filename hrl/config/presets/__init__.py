"""The table of presets: named sets of hyperparameters, and the tasks that each suits.

No preset changes an environment's rewards, observations or rules.
"""

from typing import Any

from hrl.config.algorithms import ALGORITHMS
from hrl.config.presets import her, offline, plan, team, traffic
from hrl.config.presets.rows import ByLevel, ByPeriod, ByRole, Preset, Task, Values

_FAST = {
    "total_steps": 480_000,
    "initial_exploration_steps": 8000,
    "buffer_size": 500_000,
    "num_envs": 16,
    "nb_rollout_steps": 16,
    "nb_train_steps": 2,
    "meta_update_freq": 2,
    "evaluate": True,
    "nb_eval_episodes": 10,
    "nb_final_eval_episodes": 50,
    "log_interval": 8000,
    "eval_interval": 24_000,
    "save_interval": 48_000,
    # Goals and rewards
    "meta_period": 25,
    "position_goals": True,
    "relative_goals": True,
    "intrinsic_reward_type": "progress",
    "intrinsic_reward_scale": 10.0,
    "progress_reward": True,
    "reward_scale": 10.0,
    "context_relabel_rate": 0.8,
    # Inputs
    "normalize_observations": True,
    "state_inputs": ByLevel("position", "without_position"),
    "goal_encoding": ByLevel("fourier", "direction"),
    # Learners
    "layers": [128, 128],
    "critic_layer_norm": True,
    "batch_size": 256,
    "actor_lr": 1e-3,
    "critic_lr": 1e-3,
    "final_lr_scale": 0.1,
    "actor_value": "mean",
    "gamma": ByLevel(0.95, 0.98),
    "tau": ByLevel(0.02, 0.01),
    "n_step": ByLevel(1, 3),
    "random_action_rate": ByLevel(0.2, 0.0),
}

# The top level is what holds a run back: it must find the far side, and then learn a long detour.
_FAST_SAC = _FAST | {
    "total_steps": 192_000,
    "num_envs": 24,
    "nb_rollout_steps": 24,
    "nb_train_steps": 4,
    "log_interval": 12_000,
    "frontier_rate": 0.8,
    "critic_layer_norm": ByLevel(True, False),
    "batch_size": ByLevel(256, 128),
    "actor_lr": ByLevel(2e-3, 1e-3),
    "critic_lr": ByLevel(3e-3, 1e-3),
    "gamma": ByLevel(0.97, 0.98),
    "tau": ByLevel(0.1, 0.01),
    "initial_temperature": ByLevel(0.03, 0.1),
    "target_entropy": ByLevel(-0.5, None),
}

# Values alone find the long detour late, and lose it again; the planner's subgoals hold it steady.
_GUIDED = {
    "planner_loss": 20.0,
    "total_steps": 144_000,
    "actor_average_rate": 0.01,
    "critic_layer_norm": True,
    # What still fails is a fall, so the worker learns as under `plan`, and minds its tilt more.
    "nb_train_steps": 6,
    "meta_update_freq": 6,
    "gamma": ByLevel(0.97, 0.96),
    "tau": ByLevel(0.1, 0.02),
    "intrinsic_reward_scale": 7.0,
}

# Nachum et al. 2018, with their code's batch size and loss
_HIRO = {
    "total_steps": 10_000_000,
    "evaluate": True,
    "relative_goals": True,
    "off_policy_corrections": True,
    "state_inputs": ByLevel("all", "without_position"),
    "layers": [300, 300],
    "batch_size": 100,
    "actor_lr": 1e-4,
    "critic_lr": 1e-3,
    "use_huber": True,
}
# Levy et al. 2019, whose H is meta_period
_HAC = {
    "evaluate": True,
    "eval_interval": 15_000,
    "initial_exploration_steps": 3000,
    "nb_rollout_steps": 15,
    "nb_train_steps": 2,
    "meta_update_freq": 1,
    "num_levels": 3,
    "hindsight": True,
    "subgoal_penalty": ByPeriod(float),
    "early_return": True,
    "intrinsic_reward_type": "sparse",
    "final_reward": True,
    "context_hindsight_rate": 0.75,
    "context_hindsight_window": ByPeriod(lambda h: max(h, 2)),
    "min_value": ByPeriod(lambda h: -float(h)),
    "layers": [64, 64, 64],
    "batch_size": ByLevel(128, 256),  # the top waits for a batch, and decides once in 100 steps
    "actor_lr": 1e-3,
    "critic_lr": 1e-3,
    "gamma": 0.98,
    "tau": 1.0,
    "random_action_rate": 0.2,
}
# Kreidieh et al. 2019, as h-baselines runs it on AntMaze
_CHER = {
    "total_steps": 3_000_000,
    "evaluate": True,
    "relative_goals": True,
    "connected_gradients": True,
    "cg_weights": 0.005,
    "use_huber": True,
}

# The environment's facts about its robot keep the ant on its feet.
_ANT_HINTS = {
    "state_inputs": ByLevel("position,hint_tilt", "hint_body"),
    "heading_key": ByLevel(None, "hint_heading"),
    "cost_key": "hint_tilt",
}
# Subgoals have no height, since a heading has none.
_IN_THE_PLANE = {
    "position_goals": False,
    "goal_indices": [0, 1],
    "goal_low": -10.0,
    "goal_high": 10.0,
}
# The top level learns from the task's own rewards, and steers by sensors that turn with the robot.
_WITHOUT_A_GOAL = _IN_THE_PLANE | {
    "total_steps": 192_000,
    "nb_eval_episodes": 20,
    "nb_final_eval_episodes": 100,
    "meta_update_freq": 4,
    "meta_period": 10,
    "goal_low": -4.0,
    "goal_high": 4.0,
    "goal_heading_key": "hint_heading",
    "progress_reward": False,
    "reward_scale": 1.0,
    "context_relabel_rate": 0.0,
    "frontier_rate": 0.0,
    "state_inputs": ByLevel("all", "hint_body"),
    "goal_encoding": ByLevel("plain", "direction"),
    "actor_lr": 1e-3,
    "critic_lr": 1e-3,
    "gamma": ByLevel(0.9, 0.97),
    "tau": ByLevel(0.02, 0.01),
    "n_step": ByLevel(2, 3),
    "random_action_rate": ByLevel(0.1, 0.0),
    "initial_temperature": ByLevel(0.02, 0.1),
    "target_entropy": None,
}

_POINT_MAZE = {
    "total_steps": 72_000,
    "eval_interval": 12_000,
    "nb_train_steps": 3,
    "meta_update_freq": 1,
    "meta_period": 10,
    "gamma": 0.95,
}
_UR5 = {
    "total_steps": 180_000,
    "num_envs": 15,
    "nb_eval_episodes": 20,
    "nb_final_eval_episodes": 100,
    "relative_goals": False,
    "unscaled_goals": True,  # a threshold is under 3% of the goals' half-range
    "final_lr_scale": 0.1,
}

_SMALL = {
    "layers": [64, 64],
    "critic_layer_norm": True,
    "normalize_observations": True,
    "batch_size": 256,
    "actor_lr": 3e-4,
    "critic_lr": 1e-3,
    "final_lr_scale": 0.1,
    "tau": 0.02,
    "actor_value": "mean",
}
_MERGE = _SMALL | {
    "total_steps": 60_000,
    "initial_exploration_steps": 1500,
    "nb_rollout_steps": 4,
    "log_interval": 12_000,
    "action_repeat": 2,
    "n_step": 10,
    "gamma": 0.98,
    "reward_scale": 0.1,
    "batch_size": 128,
    "actor_lr": 1e-4,
    "noise": 0.5,
    "target_policy_noise": 0.05,
}

_ARM = _SMALL | {
    "total_steps": 60_000,
    "initial_exploration_steps": 4000,
    "buffer_size": 1_000_000,
    "num_envs": 10,
    "nb_rollout_steps": 10,
    "nb_train_steps": 2,
    "evaluate": True,
    "nb_eval_episodes": 5,
    "nb_final_eval_episodes": 50,
    "log_interval": 10_000,
    "eval_interval": 30_000,
    "layers": [128, 128],
    "actor_lr": 1e-3,
    "gamma": 0.9,  # the last centimetres change the reward little, and a longer sum drowns them
    "n_step": 3,
    "initial_temperature": 0.1,
}
_ARMS = _ARM | {
    "total_steps": 2_000_000,
    "initial_exploration_steps": 10_000,
    "nb_train_steps": 1,
    "nb_final_eval_episodes": 20,
    "log_interval": 50_000,
    "eval_interval": 250_000,
    "save_interval": 250_000,
    "layers": [192, 192],
    "normalize_rewards": True,
    "gamma": 0.97,
}

_DQN = {
    "total_steps": 200_000,
    "evaluate": True,
    "nb_eval_episodes": 10,
    "nb_final_eval_episodes": 100,
    "log_interval": 5000,
    "eval_interval": 40_000,
    "exploration_fraction": 0.2,
    "n_step": 3,  # one step's action changes the value by less than the critic's error
}

# Yu et al. 2019. A cycle is one episode in each environment.
_MTSAC = {
    "total_steps": 10_000_000,
    "initial_exploration_steps": 1500,
    "buffer_size": 1_000_000,
    "nb_rollout_steps": 500,
    "nb_train_steps": 150,
    "evaluate": True,
    "nb_eval_episodes": 5,
    "log_interval": 10_000,
    "eval_interval": 20_000,
    "save_interval": 500_000,
    "layers": [400, 400, 400],
    "batch_size": 1280,
}


def _cycles(environments: int, total_steps: int) -> dict[str, Any]:
    cycle = 500 * environments
    return {
        "total_steps": total_steps,
        "num_envs": environments,
        "nb_rollout_steps": cycle,
        "log_interval": cycle,
        "eval_interval": total_steps // 500,
        "normalize_rewards": True,
    }


_FAST_TD3 = _FAST | {"noise": ByLevel(0.3, 0.2), "nb_train_steps": 3, "meta_update_freq": 3}
_HAC_TD3 = _HAC | {
    "actor_update_freq": 1,
    "target_policy_noise": 0.0,
    "num_critic_replicas": 1,
    "noise": ByRole(0.03, 0.1),
}
_fast = Preset("fast", "hrl", {"SAC": _FAST_SAC, "TD3": _FAST_TD3})
_hiro = Preset("hiro", "hrl", {"TD3": _HIRO | {"noise": ByLevel(0.1, 1 / 30)}, "SAC": _HIRO})
_hac = Preset("hac", "hrl", {"TD3": _HAC_TD3, "SAC": _HAC | {"initial_temperature": 0.1}})
_cher = Preset("cher", "hrl", {"TD3": _CHER, "SAC": _CHER})
_plain_hierarchy = Preset("none", "hrl", {"SAC": {}, "TD3": {}})
_mtsac = Preset("mtsac", "fcnet", {"SAC": _MTSAC})


def _on_the_ant(name: str, changes: Values | None = None, unasked: bool = False) -> Preset:
    row = _fast.on(name, changes, unasked)
    return row._replace(fitted=lambda traits, _: _ANT_HINTS if traits.hints else {})


def _has_a_long_position(task: Task) -> bool:
    return task.traits().has_compute_reward and not plan.can_be_mapped(task)


_ant_maze = _on_the_ant("AntMaze", unasked=True)
_point_maze = _fast.on("PointMaze", _POINT_MAZE, unasked=True)

# The first row that fits is taken, so a task's own row stands above the general one.
PRESETS = [
    _ant_maze.as_shipped()._replace(values={"SAC": _FAST_SAC | _GUIDED, "TD3": _FAST_TD3}),
    _point_maze.as_shipped(),
    # The ant moves a block in these two, which a map of positions cannot show.
    _on_the_ant("AntPush", {"total_steps": 960_000, "buffer_size": 1_000_000}, unasked=True),
    _on_the_ant("AntFall", _IN_THE_PLANE | {"total_steps": 384_000}, unasked=True),
    # Their goals hold angles and speeds, between which there is no Euclidean distance.
    *(_plain_hierarchy.on(name, unasked=True) for name in ("Pendulum", "UR5")),
    plan.PLAN,
    plan.PLAN._replace(policy="multi-hrl"),
    _ant_maze,
    _point_maze,
    _on_the_ant("AntFourRooms"),
    _fast.on("AntGather", _ANT_HINTS | _WITHOUT_A_GOAL),
    _fast,
    _fast._replace(suits=_has_a_long_position, unasked=True, note=plan.TOO_MANY_ENTRIES),
    Preset("fast", "fcnet", {"SAC": _ARM}).on("MT1", unasked=True),
    Preset("fast", "fcnet", {"SAC": _ARMS}).on("MT10", unasked=True),
    Preset("fast", "fcnet", {"TD3": _MERGE}).on("merge-v0"),
    *traffic.ROWS,
    her.HER,
    her.HER._replace(policy="multi-fcnet", unasked=False),
    team.TEAM,
    *offline.ROWS,
    Preset("dqn", "fcnet", {"DQN": _DQN}, unasked=True),
    _hiro.on("AntGather", {"state_inputs": "all"}),  # it has no achieved_goal to hide
    _hiro,
    _hac.on("UR5", _UR5),
    _hac,
    _cher.on("AntGather", {"total_steps": 1_000_000, "cg_weights": 0.01, "reward_scale": 10.0}),
    _cher,
    _mtsac.on("ML1", _cycles(50, 10_000_000)),
    _mtsac.on("MT10", _cycles(10, 20_000_000) | {"nb_train_steps": 500}),
    _mtsac.on(
        "MT50", _cycles(50, 100_000_000) | {"batch_size": 6400, "initial_exploration_steps": 7500}
    ),
    _mtsac,
    Preset("none", None, {algorithm: {} for algorithm in ALGORITHMS}, unasked=True),
]
