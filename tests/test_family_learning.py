"""The off-policy family on the small tasks. A policy that ignores what it sees scores 0.5."""

import pytest
from small_tasks import before_and_after

slow = pytest.mark.slow
DDPG = """--alg DDPG --model_params:layers 16 16 --actor_lr 1e-3 --critic_lr 1e-2 --tau 0.05
    --batch_size 128 --num_envs 32 --nb_rollout_steps 32 --initial_exploration_steps 384
    --total_steps 32000 --gamma 0.9"""
SAC = """--alg SAC --model_params:layers 10 10 --actor_lr 3e-3 --critic_lr 1e-2 --tau 0.05
    --batch_size 64 --nb_train_steps 4 --initial_exploration_steps 500 --total_steps 250"""
CONTINUOUS = f"{SAC} --target_entropy -1.609"  # ln 0.2
PATIENT = f"{CONTINUOUS} --actor_lr 1e-3 --gamma 0.9 --total_steps 1000"
TUG = f"TugMatch {PATIENT} --no_use_entropy_reward"
SARSA = """--env_kwargs {"length":11} --alg SARSA --model_params:layers 16 16 --actor_lr 5e-3
    --critic_lr 2e-2 --noise_damping 0.5 --batch_size 256 --num_envs 32 --nb_rollout_steps 32
    --initial_exploration_steps 1920 --total_steps 16000"""
ON_POLICY = "--on_policy --batch_size 32"
THREE = '--env_kwargs {"reward_dim":3}'
RECALL = """Recall --alg SAC --model_params:layers 16 --actor_lr 1e-2 --critic_lr 1e-2 --tau 0.05
    --batch_size 16 --sequence_length 12 --gamma 0.5 --num_envs 4 --nb_rollout_steps 4
    --initial_temperature 0.05 --target_entropy -3 --initial_exploration_steps 480
    --total_steps 2400 --buffer_size 1000"""


@pytest.mark.parametrize(
    ("words", "bar"),
    [
        pytest.param(f"Match {DDPG}", 0.9, id="ddpg"),
        pytest.param(
            f"Match {DDPG} {THREE} --num_critic_replicas 2 --reward_weights 1 2 3",
            0.9,
            id="ddpg-vector",
            marks=slow,
        ),
        pytest.param(f"TugMatch {DDPG} --reward_weights 2 1", 0.9, id="ddpg-tug", marks=slow),
        pytest.param(f"Match {PATIENT}", 0.9, id="sac", marks=slow),
        pytest.param(
            f"Match {PATIENT} {THREE} --no_use_entropy_reward", 0.9, id="sac-vector", marks=slow
        ),
        pytest.param(f"{TUG} --reward_weights 2 1", 0.9, id="sac-tug", marks=slow),
        pytest.param(
            f'Match {SAC} --critic_lr 1e-3 --env_kwargs {{"discrete":true}}',
            0.95,
            id="sac-discrete",
        ),
        pytest.param(f"FlipMatch {CONTINUOUS} --total_steps 500", 0.9, id="sac-two-tasks"),
        pytest.param(
            f"Match {CONTINUOUS} --td_lambda 0.95 --batch_size 16", 0.9, id="sac-lambda", marks=slow
        ),
        pytest.param(f"Match {SARSA}", 0.9, id="sarsa"),
        pytest.param(f"Match {SARSA} --stochastic", 0.9, id="sarsa-stochastic", marks=slow),
        pytest.param(
            f"Match {SARSA} --lstm_size 4 --sequence_length 2", 0.9, id="sarsa-lstm", marks=slow
        ),
        pytest.param(f"Match {SARSA} --prioritized_replay", 0.9, id="sarsa-prioritized"),
        pytest.param(f"Match {SARSA} {ON_POLICY}", 0.9, id="sarsa-on-policy"),
        pytest.param(
            f"Match {SARSA} {ON_POLICY} --stochastic",
            0.9,
            id="sarsa-on-policy-stochastic",
            marks=slow,
        ),
        pytest.param(f"{RECALL} --lstm_size 8", 0.9, id="sac-recall"),
    ],
)
def test_it_learns(words, bar):
    before, after = before_and_after(words)
    assert before.max() < 0.7
    assert after.min() >= bar


@pytest.mark.parametrize(
    "words",
    [f"TugMatch {DDPG}", pytest.param(TUG, marks=slow)],
    ids=["ddpg", "sac"],
)
def test_the_other_weights_teach_the_opposite(words):
    before, after = before_and_after(f"{words} --reward_weights 1 2")
    assert before > 0.3
    assert after <= 0.1


@slow
def test_recall_is_beyond_a_policy_without_memory():
    assert before_and_after(RECALL)[1] <= 0.65
