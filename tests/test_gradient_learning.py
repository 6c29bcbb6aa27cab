"""The on-policy learners on small tasks. A policy that ignores what it sees scores 0.5."""

import sys

import pytest
import torch
from small_tasks import algorithm_of, before_and_after
from toys import ROOT

from hrl import RLAlgorithm
from hrl.cli import get_hyperparameters

slow = pytest.mark.slow
DISCRETE = '--env_kwargs {"discrete":true}'
MANY = "--num_envs 20 --nb_rollout_steps 240"
PPO = f"--alg PPO {MANY} --learning_rate 0.01 --n_opt_epochs 4 --n_minibatches 4 --total_steps 4800"
VPG = f"Match --alg VPG {DISCRETE} {MANY} --baseline linear --gamma 0.5 --total_steps 4800"
SMALL_STEPS = "--learning_rate 0.003 --nb_rollout_steps 256"  # shifted advantages are noisy
RECALL = f"Recall {DISCRETE} {PPO} --total_steps 12000"
MERLIN = """Recall --env_kwargs {"discrete":true,"length":14,"gap":10,"obs_dim":3} --num_envs 100
    --nb_rollout_steps 600 --learning_rate 3e-3 --total_steps 300000 --gamma 1"""
MEMORY = """--alg MERLIN --latent_size 4 --lstm_size 4 --memory_slots 20 --coder_layers 0
    --reconstruction_weight 100 --sequence_length 6 --no_normalize_observations"""


@pytest.mark.parametrize(
    ("words", "bar"),
    [
        pytest.param(f"Match {PPO} {DISCRETE} --gamma 1", 0.9, id="ppo"),
        pytest.param(
            f'Match {PPO} --env_kwargs {{"discrete":true,"reward_dim":3}} --gamma 1',
            0.9,
            id="ppo-vector",
            marks=slow,
        ),
        pytest.param(f"TugMatch {PPO} --gamma 0.5 --reward_weights 2 1", 0.9, id="ppo-continuous"),
        pytest.param(
            f"Match {PPO} {DISCRETE} --baseline likelihood --vf_iters 2 --cliprange_vf none",
            0.9,
            id="ppo-likelihood",
            marks=slow,
        ),
        pytest.param(f"Match --alg TRPO {MANY} --gamma 0.5 --total_steps 7200", 0.9, id="trpo"),
        pytest.param(f"{VPG} --positive_adv --use_softplus_entropy --ent_coef 0.01", 0.9, id="vpg"),
        pytest.param(
            f"{VPG} --entropy_method max --ent_coef 0.01 --no_center_adv --stop_entropy_gradient",
            0.9,
            id="vpg-max",
        ),
        pytest.param(f"{VPG} --entropy_method regularized --ent_coef 0.01", 0.9, id="vpg-entropy"),
        pytest.param(f"{RECALL} --lstm_size 8", 0.9, id="ppo-recall", marks=slow),
        pytest.param(f"{MERLIN} {MEMORY}", 0.99, id="merlin", marks=slow),
    ],
)
def test_it_learns(words, bar):
    before, after = before_and_after(words)
    assert before.max() < 0.7
    assert after.min() >= bar


def test_the_other_weights_teach_the_opposite():
    assert before_and_after(f"TugMatch {PPO} --gamma 0.5 --reward_weights 1 2")[1] <= 0.1


@slow
@pytest.mark.parametrize("words", [RECALL, f"{MERLIN} --alg A2C"], ids=["ppo", "a2c"])
def test_recall_is_beyond_a_policy_without_memory(words):
    assert before_and_after(words)[1] <= 0.65


OWN = "--learner own_learner:Reinforce --model_params:layers 4"


@pytest.mark.parametrize(
    "words",
    [
        "--alg A2C --learning_rate 0.01 --model_params:layers 10 8 6 --critic_layers 10 8",
        '--alg A2C --learning_rate 0.01 --env_kwargs {"reward_dim":3}',
        "--alg TRAC --learning_rate 0.1 --model_params:layers 10 8 6",
        f"--alg OWN {OWN} --learning_rate 0.1",
        f"--alg OWN-REPLAY {OWN} --actor_lr 0.1 --whole_buffer --clear_buffer --batch_size 1",
    ],
    ids=["a2c", "a2c-vector", "trac", "own", "own-replay"],
)
def test_it_finds_the_best_arm(words):
    sys.path.insert(0, str(ROOT / "examples"))
    algorithm, _ = algorithm_of(f"Bandit3 {words} --num_envs 3 --nb_rollout_steps 15")
    level, noise = algorithm._policy.controller.levels[0], torch.randn(1000, 2)

    def chance():
        inputs = level.inputs(torch.cat([noise, torch.ones(1000, 3)], 1), None)
        return level.actor.logits(inputs).softmax(-1)[:, 1].mean()

    assert chance() < 0.4
    algorithm.learn(15 * (100 if "OWN" in words else 300), seed=0, initial_exploration_steps=0)
    assert chance() >= 0.8


def test_the_examples_learner_with_a_network_of_its_own():
    sys.path.insert(0, str(ROOT / "examples"))
    before, after = before_and_after(
        "Match --alg OWN-REPLAY --learner own_learner:AWR --gamma 0.5 --actor_lr 3e-3 "
        "--initial_exploration_steps 500 --total_steps 400"
    )
    assert before < 0.7
    assert after >= 0.9


@slow
@pytest.mark.parametrize(
    ("words", "bar", "steps"),
    [
        ("PPO", 600, 150_000),
        ("TRPO", 600, 200_000),
        ("A2C", 600, 200_000),
        (f"VPG --positive_adv --baseline linear {SMALL_STEPS}", 200, 300_000),
        ("VPG --entropy_method max --no_center_adv --stop_entropy_gradient", 200, 300_000),
        ("VPG --entropy_method regularized", 200, 300_000),
    ],
)
def test_it_balances_a_double_pendulum(words, bar, steps):
    """Doing nothing earns 84, and the most is about 935."""
    built, args = algorithm_of(
        f"InvertedDoublePendulum-v5 --horizon 100 --num_envs 8 --nb_eval_episodes 10 --alg {words}"
    )
    policy, returns = type(built._policy), []

    def note(log, row):
        returns.extend([row["average_return"]] if log == "eval_0" else [])
        return bool(returns) and returns[-1] >= bar

    algorithm = RLAlgorithm(policy, *[args.env_name] * 2, **get_hyperparameters(args, policy))
    algorithm.learn(steps, seed=0, eval_interval=10_000, callback=note)
    assert returns[-1] >= bar
