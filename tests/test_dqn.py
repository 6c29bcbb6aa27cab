"""DQN: its equations, the scaling of returns, and learning with masks and memory."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from test_discrete import Corridor
from toys import FLAT, Counter, batch_at, collected, rows_of

from hrl import RLAlgorithm, load_policy
from hrl.agents.rewards import ReturnScaler
from hrl.cli.main import main
from hrl.dqn import FeedForwardPolicy, epsilon_at
from hrl.replay.buffer import Step

BRISK = {"layers": [32], "batch_size": 32, "critic_lr": 1e-2, "tau": 0.1, "buffer_size": 2000}


def with_values(critics, values):
    """Make the critics give these Q-values in every state."""
    critics.layers[-1].weight.data.zero_()
    critics.layers[-1].bias.data[:] = torch.tensor(values)


def test_the_online_network_picks_an_allowed_action_and_the_target_network_values_it():
    agent = collected(FeedForwardPolicy, Corridor, 60, {"gamma": 0.5})
    learner, replay = agent.learners[0], agent.replay
    with_values(learner.critics, [9.0, 2.0, 1.0])  # the first action is masked
    with_values(learner.target_critics.network, [7.0, 3.0, 5.0])
    goes_on = int((~replay.columns["ended"].flatten()).nonzero()[0])
    batch = batch_at(agent, 0, [goes_on])._replace(action=torch.tensor([[0.0, 0, 1]]))

    metrics = learner.update(batch)

    # The next action is the second, so the target is 0 + 0.5 * 3, and not 0.5 * 5. Q is 1.
    assert metrics["critic_loss"].item() == pytest.approx(0.25)


def test_a_masked_action_loses_to_any_value():
    agent = collected(FeedForwardPolicy, Corridor, 9)
    with_values(agent.learners[0].critics, [0.0, -3e12, -2e12])
    inputs = batch_at(agent, 0, [0]).actor_input
    assert agent.learners[0].actor(inputs).tolist() == [[0, 0, 1]]


def test_epsilon_falls_linearly_and_is_the_rate_of_random_actions():
    assert [epsilon_at(p, 0.5, 0.2) for p in (0, 0.25, 0.5, 1)] == pytest.approx([1, 0.6, 0.2, 0.2])
    assert epsilon_at(0, 0, 0.2) == 0.2

    agent = collected(
        FeedForwardPolicy, Corridor, 9, {"exploration_fraction": 1, "final_epsilon": 0}
    )
    learner, inputs = agent.learners[0], batch_at(agent, 0, [0] * 4000).actor_input
    with_values(learner.critics, [9.0, 2.0, 1.0])
    learner.anneal(0.6)
    shares = learner.actor.explore(inputs, torch.Generator().manual_seed(0)).mean(0)
    assert shares.tolist() == pytest.approx([0, 0.8, 0.2], abs=0.02)


class Cue(gymnasium.Env):
    """Shows a cue, and pays for repeating it two steps later."""

    observation_space, action_space = spaces.Discrete(4), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.t = int(self.np_random.integers(2)), 0
        return self.cue, {}

    def step(self, action):
        self.t += 1
        return min(1 + self.t, 3), float(self.t == 3 and action == self.cue), self.t == 3, False, {}


def mean_return(algorithm, env):
    policy, total = load_policy(algorithm.save("policy")), 0
    for seed in range(10):
        policy.reset()
        (observation, info), over = env.reset(seed=seed), False
        while not over:
            observation, reward, over, _, info = env.step(policy.act(observation, info))
            total += reward
    return total / 10


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (Corridor, {}),
        (Corridor, {"n_step": 2, "prioritized_replay": True, "num_critic_replicas": 2}),
        (Cue, {"lstm_size": 8, "sequence_length": 3, "td_lambda": 0.5}),
    ],
)
def test_it_learns(env, settings):
    algorithm = RLAlgorithm(FeedForwardPolicy, env, policy_kwargs=BRISK | settings)
    assert mean_return(algorithm, env()) < 0.9
    algorithm.learn(1000, seed=0, initial_exploration_steps=200)
    assert mean_return(algorithm, env()) == 1


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("Pendulum-v1 --alg DQN", "needs discrete actions, and these are continuous; use SAC"),
        ("CartPole-v1 --alg DQN --policy hrl", "subgoals are continuous; use a flat policy"),
        ("CartPole-v1 --alg DQN --policy multi-fcnet --maddpg", "DQN does not use maddpg"),
        ("CartPole-v1 --alg QMIX --policy fcnet", "or --alg DQN for one agent"),
    ],
)
def test_refusals(words, message, capsys):
    with pytest.raises(SystemExit):
        main(["train", *words.split()])
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def recorded(rewards, ended):
    scaler, nothing = ReturnScaler(2, 0.5, torch.device("cpu")), np.zeros((2, 0))
    for reward, end in zip(rewards, ended, strict=True):
        flags, present = np.array([end, False]), np.array([True, False])
        scaler.record(Step(nothing, np.array([reward, 99.0]), nothing, flags, flags, present))
    return scaler.scale.item()


def test_returns_are_scaled_by_their_root_mean_square_or_by_their_peak():
    # The returns are 2, 1 + 4 and, in a new episode, -1. Their mean square is 10.
    assert recorded([2, 4, -1], [False, True, False]) == pytest.approx(5 / 10**0.5)
    # One return of 2 in 100 has a root mean square of 0.2, which is below a fifth of 2.
    assert recorded([0] * 99 + [2], [False] * 100) == pytest.approx(5 / 0.4)
    assert recorded([0], [False]) == 1


def test_the_unit_of_a_normalised_reward_does_not_matter():
    def rewards(unit):
        agent = collected(
            FLAT["TD3"], lambda: Counter(reward=unit), 20, {"normalize_returns": True}
        )
        return batch_at(agent, 0, [0, 7]).reward.tolist()

    assert rewards(1000.0) == pytest.approx(rewards(0.001))


def test_on_a_goal_task_the_bare_command_relabels_and_flips_ten_bits():
    name, options = "stable_baselines3.common.envs:BitFlippingEnv", '{"n_bits": 10}'
    flags = "--alg DQN --total_steps 4000 --seed 0 --model_params:layers 64 --log_dir run"
    main(["train", name, "--env_kwargs", options, *flags.split()])
    assert float(rows_of("run/eval_0.csv")[-1]["success_rate"]) > 0.8  # 1% by chance
