"""Each option of the off-policy family through the commands, in hierarchies and in teams."""

import shlex

import numpy as np
import own_networks
import pytest
import torch
from logs import plot
from safetensors.torch import load_file
from toys import FLAT, QUICK, SMALL, Counter, Slider, rows_of, same

from hrl import OffPolicyRLAlgorithm, load_policy
from hrl.cli.main import main

SPREAD = (
    "pettingzoo:mpe2.simple_spread_v4 --env_kwargs '{\"continuous_actions\": true}' --horizon 9"
)
POINT = "Point2DEnv --policy hrl --meta_period 3 --meta_update_freq 1 --horizon 14"
MEMORY = "--lstm_size 3 --sequence_length 3 --td_lambda 0.9 --prioritized_replay"
OWN = (
    "--actor_factory own_networks:network --critic_factory own_networks:network "
    "--optimiser_factory torch.optim:RMSprop"
)
CASES = {
    "ddpg": "TugMatch --alg DDPG --reward_weights 2 -1 --num_critic_replicas 3 --normalize_rewards",
    "sarsa": "Match --alg sarsa --on_policy --eval_random_rate 0.5",
    "tasks": f"FlipMatch --alg SAC --normalize_rewards --std_form shared {MEMORY}",
    "discrete": f"FlipMatch --alg SAC {MEMORY} --env_kwargs "
    """'{"discrete": true, "reward_dim": 2}'""",
    "cleared": "Match --clear_buffer --nb_rollout_steps 7 --critic_layers 4 4 --action_repeat 2",
    "own": f"Match --alg SAC {OWN}",
    "hiro": f"{POINT} --alg DDPG --off_policy_corrections {MEMORY}",
    "cher": f"{POINT} --alg SARSA --stochastic --connected_gradients --hindsight {MEMORY}",
    "joint": f"{POINT} --alg SARSA --centralized_value_functions --lstm_size 0 3",
    "maddpg": f"{SPREAD} --policy multi-fcnet --alg DDPG --maddpg {MEMORY}",
    "team": f"{SPREAD} --policy multi-hrl --alg SARSA --shared --maddpg --on_policy "
    "--meta_period 2 --meta_update_freq 1 --goal_indices 2 3 --goal_low -1 --goal_high 1",
}


def hrl(words):
    main(shlex.split(words))


def train(words, folder, steps=60):
    env, rest = words.split(" ", 1)
    evaluation = "--evaluate --nb_eval_episodes 2 --verbose 0 --buffer_size 70"
    run = f"--log_dir {folder} --total_steps {steps}"
    hrl(f"train {env} {shlex.join(QUICK)} {evaluation} {rest} {run}")


def weights(folder):
    files = [
        f"{folder}/checkpoints/itr-60/{name}.safetensors" for name in ("controller", "learners")
    ]
    return load_file(files[0]) | load_file(files[1])


SLOW = ("cher", "joint", "maddpg", "own")


@pytest.mark.parametrize(
    "case", [pytest.param(c, marks=[pytest.mark.slow] * (c in SLOW)) for c in CASES]
)
def test_it_trains_resumes_exactly_and_is_evaluated(case, recwarn):
    train(CASES[case], "whole")
    train(CASES[case], "halves", steps=30)
    train(f"{CASES[case]} --resume", "halves")
    assert same(weights("whole"), weights("halves"))
    assert not [w for w in recwarn if "approximate" in str(w.message)]
    losses = [
        value for name, value in rows_of("whole/train.csv")[0].items() if "critic_loss" in name
    ]
    assert losses
    assert all(float(loss) > 0 for loss in losses)

    again = {"own": "--factory own_networks:network"}.get(case, "")
    again += f" --env_name {SPREAD.split()[0]}" * (SPREAD in CASES[case])
    hrl(f"eval whole --num_rollouts 2 --no_render {again}")


def test_each_task_and_component_is_plotted_and_checked(tmp_path, capsys):
    train(CASES["discrete"], "run")
    for column in ("task/flipped/return", "component/1"):
        plot("run", "--use_eval", "--y", column, "--out", f"{column[:4]}.png")
        assert (tmp_path / f"0_{column[:4]}.png").stat().st_size
    hrl("check TugMatch")
    assert "rewards from 0" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.exports
def test_an_exported_policy_carries_its_memory():
    import onnxruntime

    train("Recall --alg DDPG --lstm_size 3", "run")
    hrl("export run --out policy.onnx")
    session, policy = onnxruntime.InferenceSession("policy.onnx"), load_policy("run")
    state, actions = np.zeros((1, 6), np.float32), []
    for seen in np.array([[1], [0], [0]], np.float32):
        action, state = session.run(None, {"observation": seen[None], "state": state})
        actions.append(policy.act(seen))
        assert action[0] == pytest.approx(actions[-1], abs=1e-5)
    assert actions[1] != actions[2]


def test_factories_from_python_make_the_networks_and_the_optimiser():
    own = dict.fromkeys(["actor_factory", "critic_factory"], own_networks.network)
    settings = SMALL | own | {"optimiser_factory": own_networks.momentum, "num_critic_replicas": 3}
    algorithm = OffPolicyRLAlgorithm(FLAT["TD3"], Slider, policy_kwargs=settings)
    state = torch.get_rng_state()
    algorithm.learn(10, "run", seed=0, initial_exploration_steps=20)
    assert torch.get_rng_state().equal(state)
    learner = algorithm._policy.learners[0]
    assert len({network[0].weight.sum().item() for network in learner.critics.own}) == 3
    assert any("momentum_buffer" in name for name in learner.state_dict())

    with pytest.raises(ValueError, match="pass it again with --factory"):
        load_policy("run")
    observation = Slider().reset(seed=0)[0]
    policy = load_policy("run", factory=own_networks.network)
    assert policy.act(observation) == policy.act(observation)  # no dropout


class Paid(Counter):
    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, float(abs(action[0]) > 0.05), *rest


def test_the_share_of_random_actions_in_evaluation():
    rows = []
    algorithm = OffPolicyRLAlgorithm(
        FLAT["TD3"],
        Paid,
        Paid,
        nb_train_steps=0,
        nb_eval_episodes=200,
        eval_random_rate=0.4,
        policy_kwargs=SMALL,
    )
    algorithm.learn(
        1, seed=0, initial_exploration_steps=0, callback=lambda _, row: rows.append(row)
    )
    assert rows[-1]["average_return"] == pytest.approx(5 * 0.4 * 0.95, abs=0.25)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("TugMatch --reward_weights 1 2 3", "reward_weights has 3 values"),
        ("Match --reward_weights 1 2", "reward_weights has 2 values"),
        ("FlipMatch --alg SAC --num_tasks 4", "num_tasks is 4"),
        ("Bandit3 --alg SARSA", "SARSA needs continuous actions"),
        ("Match --n_step 3 --lstm_size 4", "n_step is 3, which cannot be used with --lstm_size"),
        (
            "Match --td_lambda 0.9 --sequence_length 1",
            "used with --td_lambda, because that learns from",
        ),
        ("Match --alg SARSA --on_policy --prioritized_replay", "used with --on_policy"),
        ("Match --alg SAC --output_activation hardtanh", "used with a stochastic actor"),
        ("Match --alg SAC --min_log_std 3", "min_log_std is above"),
        (f"{POINT} --alg SARSA --on_policy --hindsight", "used with --on_policy"),
        (f"{POINT} --normalize_rewards --progress_reward", "used with --normalize_rewards"),
        ("Match --actor_factory own_networks:too_wide", "output for 2 rows is [2, 2]"),
        ("Match --optimiser_factory own_networks:nothing", "is not callable"),
        ("Recall --env_kwargs '{\"gap\": 12}'", "gap is 12"),
    ],
)
def test_nonsense_is_refused_in_one_line(words, message, capsys, tmp_path):
    with pytest.raises(SystemExit, match="2"):
        train(words, "run")
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not (tmp_path / "run").exists()
