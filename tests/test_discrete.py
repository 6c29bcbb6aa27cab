"""Discrete actions: the equations, and learning with masks."""

import math

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from team_toys import FLAT_TEAM, Doors, play, team
from torch import tensor
from toys import FLAT, batch_at, collected

from hrl import OffPolicyRLAlgorithm, load_policy
from hrl.networks import actors
from hrl.networks.draws import gumbel_like
from hrl.networks.heads import MultiCategorical
from hrl.sac import discrete_target_entropy

BRISK = {"layers": [32], "batch_size": 64, "actor_lr": 1e-2, "critic_lr": 1e-2, "tau": 0.1}


class Corridor(gymnasium.Env):
    """Actions 3, 2, 3 in a row earn 1. Any other earns 0.2 and ends the episode. 1 is masked."""

    observation_space = spaces.Discrete(4)
    action_space = spaces.Discrete(3, start=1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = 0
        return 0, {"action_mask": np.array([0, 1, 1])}

    def step(self, action):
        assert action in (2, 3)
        right = action == 3 - self.x % 2
        self.x += int(right)
        reward = float(self.x == 3) if right else 0.2
        return self.x, reward, reward > 0, False, {"action_mask": np.array([0, 1, 1])}


def test_entropy_ignores_forbidden_actions():
    logits = tensor([[0, math.log(3), -1e9]])
    assert MultiCategorical(logits, [3]).entropy().item() == pytest.approx(
        0.25 * math.log(4) + 0.75 * math.log(4 / 3)
    )


def test_the_entropy_target_is_that_of_keeping_to_one_action_nine_times_in_ten():
    five = -0.9 * math.log(0.9) - 4 * 0.025 * math.log(0.025)
    assert discrete_target_entropy(tensor([1.0, 5])).tolist() == pytest.approx([0, five])


def test_the_relaxation_is_one_hot_with_the_gradient_of_the_softmax():
    logits = tensor([[0, math.log(3)]], requires_grad=True)
    action = actors.straight_through(logits)
    action[0, 1].backward()
    assert action.tolist() == [[0, 1]]
    assert logits.grad[0].tolist() == pytest.approx([-3 / 16, 3 / 16])


def test_gumbel_noise_samples_the_softmax():
    logits = tensor([0.1, 0.3, 0.6]).log().expand(20_000, 3).contiguous()
    chosen = actors.one_hot_argmax(logits + gumbel_like(logits, torch.Generator().manual_seed(0)))
    assert chosen.mean(0).tolist() == pytest.approx([0.1, 0.3, 0.6], abs=0.01)


def test_discrete_sac_bootstraps_from_the_soft_value_of_the_allowed_actions():
    policy = collected(FLAT["SAC"], Corridor, 20, {"gamma": 0.5, "initial_temperature": 2})
    (learner,) = policy.learners.values()
    with torch.no_grad():
        for critics in (learner.critics, learner.target_critics.network):
            critics.layers[-1].weight.zero_()
            critics.layers[-1].bias.copy_(tensor([[[50.0, 1, 4]], [[60, 2, 3]]]))
    batch = batch_at(policy, 0, [0])._replace(
        action=tensor([[0.0, 1, 0]]), reward=tensor([7.0]), discount=tensor([0.5])
    )

    # The least values of the allowed actions are 1 and 3, whose soft value is their log-sum-exp.
    target = 7 + 0.5 * 2 * math.log(math.exp(1 / 2) + math.exp(3 / 2))
    loss = learner.update(batch)["critic_loss"]
    assert loss.item() == pytest.approx((1 - target) ** 2 + (2 - target) ** 2)


def test_td3_with_an_output_per_action_maximises_the_expected_value():
    kwargs = {"gamma": 0.5, "q_per_action": True, "target_policy_noise": 0}
    policy = collected(FLAT["TD3"], Corridor, 20, kwargs)
    (learner,) = policy.learners.values()
    learner.actor_update_freq = 1
    values, logits = tensor([[[50.0, 1, 4]], [[60, 2, 3]]]), tensor([9.0, 0, math.log(3)])
    outputs = dict.fromkeys([learner.critics, learner.target_critics.network], values)
    outputs |= dict.fromkeys([learner.actor.network, learner.next_actor.network], logits)
    with torch.no_grad():
        for network, bias in outputs.items():
            network.layers[-1].weight.zero_()
            network.layers[-1].bias.copy_(bias)
    batch = batch_at(policy, 0, [0])._replace(
        action=tensor([[0.0, 1, 0]]), reward=tensor([7.0]), discount=tensor([0.5])
    )
    metrics = learner.update(batch)

    # The first action is masked. The actor prefers the last by 3 to 1, whose least value is 3.
    assert metrics["critic_loss"].item() == pytest.approx((1 - 8.5) ** 2 + (2 - 8.5) ** 2)
    penalty = 1e-3 * (81 + math.log(3) ** 2) / 3
    assert metrics["actor_loss"].item() == pytest.approx(penalty - (0.25 + 0.75 * 4), abs=0.01)


@pytest.mark.parametrize(
    ("name", "more"), [*((name, {}) for name in FLAT), ("TD3", {"q_per_action": True})]
)
def test_one_agent_passes_a_small_reward_for_a_later_one(name, more):
    def score(path):
        policy, env = load_policy(algorithm.save(path)), Corridor()
        (observation, info), reward = env.reset(), 0
        while not reward:
            observation, reward, _, _, info = env.step(policy.act(observation, info))
        return reward

    cool = {"initial_temperature": 0.1} if name == "SAC" else {}
    algorithm = OffPolicyRLAlgorithm(FLAT[name], Corridor, policy_kwargs=BRISK | cool | more)
    assert score("before") == 0.2
    algorithm.learn(250, seed=0, initial_exploration_steps=200)
    assert score("after") == 1


@pytest.mark.parametrize("name", FLAT_TEAM)
@pytest.mark.parametrize("maddpg", [False, True])
def test_a_padded_team_learns_to_take_the_last_open_door(name, maddpg):
    def score(path):
        policy, env = load_policy(algorithm.save(path)), Doors(length=1)
        return np.mean([sum(play(policy, env, seed)[0][1].values()) for seed in range(40)])

    env, best = Doors(length=1), []
    for seed in range(40):
        env.reset(seed)
        best.append(sum(np.flatnonzero(mask)[-1] for mask in env.masks.values()))
    cool = {"initial_temperature": 0.3} if name == "SAC" else {}
    settings = BRISK | cool | {"actor_lr": 3e-3, "shared": True, "maddpg": maddpg}
    algorithm = team(Doors(length=1), name, **settings)
    assert score("before") < np.mean(best) - 1
    algorithm.learn(150, seed=0, initial_exploration_steps=300)
    assert score("after") > np.mean(best) - 0.5
