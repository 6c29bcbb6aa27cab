"""Every kind of learner, method and team on a GPU.

These need only the core dependencies and pytest: `pytest --noconftest tests/test_cuda.py`.
"""

from importlib import import_module

import numpy as np
import own_networks as mine
import pytest
import torch
from recorded import Line, saved
from team_toys import GOALS, Doors, Shifts, Unequal
from test_adapters import Lamp
from test_goal_rules import Fuel, Parks
from test_method_hooks import Waypoints
from toys import SMALL, Slider, tensors

from hrl import RLAlgorithm, load_policy
from hrl.envs import make

DEVICE = "cuda"
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

FLAT, LEVELS = "FeedForwardPolicy", "GoalConditionedPolicy"
TEAM, TEAM_LEVELS = f"Multi{FLAT}", f"Multi{LEVELS}"
MEMORY = {"lstm_size": 3, "sequence_length": 3, "td_lambda": 0.9, "prioritized_replay": True}
FAST = {
    **{"position_goals": True, "relative_goals": True, "intrinsic_reward_type": "progress"},
    **{"progress_reward": True, "context_relabel_rate": 0.8, "normalize_observations": True},
    **{"critic_layer_norm": True, "n_step": 3, "frontier_rate": 0.8},
}
HAC = {
    **{"hindsight": True, "subgoal_penalty": 3, "early_return": True, "final_reward": True},
    **{"intrinsic_reward_type": "sparse", "context_hindsight_rate": 0.5, "num_levels": 3},
}
PLAN = {
    **{"position_goals": True, "relative_goals": True, "intrinsic_reward_type": "progress"},
    **{"planner": True, "meta_period": 1, "state_inputs": "body", "actor_average_rate": 0.1},
}
HER = {
    **{"context_hindsight_rate": 0.8, "context_hindsight_window": None, "goal_encoding": "offset"},
    **{"still_sample_weight": 0.1, "normalize_goal_rewards": True, "normalize_observations": True},
}
PPO, MAML = {"n_opt_epochs": 2, "n_minibatches": 2}, {"meta_batch_size": 1, "episodes_per_task": 1}
CENTRAL = {"shared": True, "maddpg": True}
CONV = {"model_type": "conv", "filters": [2], "kernel_sizes": [4], "strides": [4]}
OWN = {"actor_factory": mine.Drifting, "critic_factory": mine.Attention}
CASES = {  # the module, its policy, the environment, and the policy's settings
    "td3": ("td3", FLAT, Slider, {"context_hindsight_rate": 0.5, "noise_damping": 0.2}),
    "sac": ("sac", FLAT, Slider, {"batch_norm": True, "dropout": True, "n_step": 2}),
    "discrete-sac": ("sac", FLAT, "CartPole-v1", {"action_repeat": 2}),
    "discrete-td3": ("td3", FLAT, "CartPole-v1", {}),
    "vector-reward": ("ddpg", FLAT, "TugMatch", MEMORY | {"reward_weights": [1, -2]}),
    "sarsa": ("sarsa", FLAT, "Match", {"on_policy": True}),
    "tasks": ("sac", FLAT, "FlipMatch", {"normalize_rewards": True}),
    "conv": ("td3", LEVELS, "Point2DImageEnv", CONV),
    "fast": ("sac", LEVELS, Slider, FAST),
    "plan": ("sac", LEVELS, Slider, PLAN),
    "guided": ("sac", LEVELS, Slider, FAST | {"planner_loss": 1.0}),
    "her": ("sac", FLAT, Slider, HER),
    "maze": ("sac", LEVELS, "PointMaze", FAST | {"planner_loss": 1.0}),
    "maze-her": ("td3", FLAT, "PointMaze", HER),
    "channels-first": ("td3", FLAT, Lamp, CONV),
    "terms-in-info": ("sac", LEVELS, Fuel, FAST),
    "ends-at-goals": ("sac", LEVELS, Parks, FAST),
    "no-top-actor": ("td3", LEVELS, Slider, {"method": Waypoints}),
    "hac": ("td3", LEVELS, Slider, HAC),
    "hiro": ("td3", LEVELS, Slider, MEMORY | {"off_policy_corrections": True}),
    "pretrained": ("td3", LEVELS, Slider, {"pretrain_worker": True}),
    "cher": ("sac", LEVELS, Slider, {"connected_gradients": True, "cg_delta": 0}),
    "central-value": ("td3", LEVELS, Slider, {"centralized_value_functions": True}),
    "own-method": ("sac", LEVELS, Slider, {"method": mine.Encoded}),
    "own-networks": ("td3", FLAT, Slider, OWN | {"optimiser_factory": mine.cycling}),
    "own-lazy": ("sac", FLAT, Slider, {"actor_factory": mine.lazy, "critic_factory": mine.tied}),
    "own-optimiser": ("sac", FLAT, Slider, {"optimiser_factory": mine.Counting}),
    "own-replay": ("own_replay", FLAT, Slider, {"learner": mine.Annealed}),
    "own-rollouts": ("own", FLAT, Slider, PPO | {"learner": mine.Annealed}),
    "ppo": ("ppo", FLAT, "Recall", PPO | {"lstm_size": 3, "sequence_length": 2}),
    "trpo": ("trpo", FLAT, "CartPole-v1", {}),
    "vpg": ("vpg", FLAT, Slider, {"baseline": "linear"}),
    "trac": ("trac", FLAT, Slider, {}),
    "merlin": ("merlin", FLAT, "Recall", {"latent_size": 2, "lstm_size": 2, "memory_slots": 3}),
    "maml-ppo": ("maml_ppo", FLAT, "Navigation2D", MAML | {"baseline": "neural"}),
    "maml-trpo": ("maml_trpo", FLAT, "Navigation2D", MAML),
    "independent": ("multiagent.sac", TEAM, Unequal, {}),
    "maddpg": ("multiagent.td3", TEAM, Unequal, {"maddpg": True}),
    "maddpg-state": ("multiagent.sac", TEAM, lambda: Shifts(state=True), CENTRAL | MEMORY),
    "maddpg-discrete": ("multiagent.sac", TEAM, Doors, CENTRAL),
    "team-hierarchy": ("multiagent.td3", TEAM_LEVELS, Shifts, CENTRAL | GOALS),
    "mappo": ("multiagent.ppo", TEAM, Shifts, CENTRAL | PPO),
    "dqn": ("dqn", FLAT, "CartPole-v1", MEMORY | {"normalize_returns": True}),
    "qmix": ("multiagent.qmix", TEAM, Doors, MEMORY | {"normalize_returns": True}),
    "facmac": ("multiagent.facmac", TEAM, lambda: Shifts(state=True), {"shared": False}),
    "team-a2c": ("multiagent.a2c", TEAM, Unequal, {}),
    "iql": ("iql", FLAT, Line, {}),
    "iql-plan": ("iql", LEVELS, Line, {"meta_period": 1}),
    "hiql": ("hiql", LEVELS, Line, {"meta_period": 1}),
}
ROLLOUTS = ("own", "ppo", "trpo", "vpg", "trac", "merlin", "a2c")


def trained(case, steps, log_dir=None, device=DEVICE):
    module, name, env, kwargs = CASES[case]
    policy, loop, run = getattr(import_module(f"hrl.{module}"), name), {}, {}
    if module.removeprefix("multiagent.") in ROLLOUTS:
        loop = {"nb_rollout_steps": 4}
    elif env is Line:
        kwargs, loop = {"layers": [8], "final_lr_scale": 1} | kwargs, {"dataset": saved()}
    elif not module.startswith("maml"):
        kwargs, run = SMALL | kwargs, {"initial_exploration_steps": 24}
    if policy.hierarchical:
        kwargs, loop = {"meta_period": 2} | kwargs, loop or {"meta_update_freq": 1}
    loop |= {"device": device, "horizon": 8, "nb_eval_episodes": 1, "policy_kwargs": kwargs}
    algorithm = RLAlgorithm(policy, env, env, **loop)
    algorithm.learn(steps, log_dir, seed=1, resume=bool(log_dir), **run)
    return algorithm


def weights(algorithm):
    return {k: v.cpu() for k, v in tensors(algorithm).items() if v.is_floating_point()}


def actions(controller, size):
    seen = torch.linspace(0.5, 1, 6 * size).view(6, size).to(controller.device)
    with torch.no_grad():
        return controller(seen, controller.initial_state(6))[0].cpu()


@pytest.mark.parametrize("case", CASES)
def test_it_trains_resumes_loads_and_moves(case, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tmp_path /= "run"
    whole = trained(case, 32)
    assert whole._policy.controller.device.type == DEVICE
    trained(case, 16, tmp_path)
    resumed = trained(case, 32, tmp_path)
    # Some kernels add in any order.
    torch.testing.assert_close(weights(resumed), weights(whole), atol=1e-4, rtol=1e-3)

    kwargs, size = CASES[case][3], whole._envs.team_spec.observation_size
    loaded = load_policy(tmp_path, kwargs.get("method"), kwargs.get("actor_factory"))._controller
    expected = actions(resumed._policy.controller, size)
    assert loaded.device.type == "cpu"
    torch.testing.assert_close(actions(loaded, size), expected, atol=1e-3, rtol=1e-3)

    for device in ("cpu", DEVICE):
        before = weights(whole)
        assert whole.to(device)._policy.controller.device.type == device
        torch.testing.assert_close(weights(whole), before, atol=0, rtol=0)
        whole.learn(8)


@pytest.mark.filterwarnings("ignore:the resume is no longer exact")
@pytest.mark.parametrize("case", ["fast", "own-method", "own-networks", "ppo", "maddpg-state"])
@pytest.mark.parametrize("devices", [("cpu", DEVICE), (DEVICE, "cpu")])
def test_a_run_resumes_on_another_device(case, devices, tmp_path):
    trained(case, 16, tmp_path, devices[0])
    assert trained(case, 24, tmp_path, devices[1])._policy.controller.device.type == devices[1]
    assert (tmp_path / "checkpoints/itr-24").is_dir()


def test_mamls_exploration_policy_acts_and_adapts(tmp_path):
    algorithm, env = trained("maml-trpo", 8, tmp_path), make("Navigation2D")
    env.unwrapped.set_task([0.3, -0.2])
    seen, policy = np.array([0.1, 0.2], np.float32), algorithm.get_exploration_policy()
    before = policy.act(seen)
    assert before == pytest.approx(load_policy(tmp_path).act(seen), abs=1e-5)
    algorithm.adapt_policy(policy, policy.explore(env, episodes=2))
    assert (policy.act(seen) != before).any()


def test_imitation_lowers_its_error():
    algorithm = trained("sac", 1)
    seen = [Slider().reset(seed=seed)[0] for seed in range(60)]
    expert = [np.sign(each["desired_goal"]) / 2 for each in seen]
    first, later = (algorithm.imitate(seen, expert, epochs)["loss"] for epochs in (1, 100))
    assert later < first
