"""Actions of several entries, with a head for each; and the ids of agents that share a policy."""

import math
import warnings
from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from team_toys import Shifts, play, team
from torch import tensor
from torch.distributions import Categorical, kl_divergence
from toys import Levers, batch_at, collected

from hrl import RLAlgorithm, load_policy
from hrl.envs.spec import AgentSpec
from hrl.envs.teams.spec import TeamSpec
from hrl.errors import UserError
from hrl.experiments.training import policy_class
from hrl.learners import losses
from hrl.networks.heads import MultiCategorical, one_hot_argmax, per_head


def spec_of(actions):
    return AgentSpec.from_spaces(spaces.Box(0, 1, (1,)), actions, {}.get)


def test_two_heads_by_hand():
    policy = MultiCategorical(tensor([[1.0, 3, 2, 2, 4]]).log(), [2, 3])
    assert policy.probs[0].tolist() == pytest.approx([0.25, 0.75, 0.25, 0.25, 0.5])
    assert policy.log_prob(tensor([[0.0, 1, 1, 0, 0]])).item() == pytest.approx(math.log(3 / 16))
    assert policy.mode.tolist() == [[0, 1, 0, 0, 1]]
    assert policy.sample((4000,)).mean((0, 1)).tolist() == pytest.approx(policy.probs[0], abs=0.04)


@given(st.lists(st.integers(1, 4), min_size=1, max_size=6), st.integers(0, 1000))
def test_heads_are_independent_categoricals(heads, seed):
    old, new = torch.randn(2, 3, sum(heads), generator=torch.Generator().manual_seed(seed))
    parts = [[Categorical(logits=x) for x in logits.split(heads, -1)] for logits in (old, new)]
    ours = [MultiCategorical(logits, heads) for logits in (old, new)]

    torch.testing.assert_close(ours[0].entropy(), sum(part.entropy() for part in parts[0]))
    torch.testing.assert_close(losses.kl(*ours), sum(map(kl_divergence, *parts)))
    greedy = per_head(one_hot_argmax, old, heads).split(heads, -1)
    assert [x.argmax(-1).tolist() for x in greedy] == [part.mode.tolist() for part in parts[0]]


def test_actions_come_back_in_the_form_of_their_space():
    actions = spaces.Tuple(
        [spaces.Discrete(3, start=-1), spaces.Dict(a=spaces.MultiBinary([1, 2]))]
        + [spaces.MultiDiscrete([2], start=[7])] * 2
    )
    spec = spec_of(actions)
    (action,) = spec.env_actions(np.array([[1, 0, 0, 0, 1, 1, 0, 0, 1, 1, 0]]))
    assert spec.heads == (3, 2, 2, 2, 2)
    assert actions.contains(action)
    assert spaces.flatten(actions, action).tolist() == [1, 0, 0, 1, 0, 0, 1, 1, 0]

    boxes = spaces.Tuple([spaces.Box(0, 1, (2,)), spaces.Box(-3, 3, (), np.float64)])
    (action,) = spec_of(boxes).env_actions(np.array([[0.5, 9, -2]]))
    assert (action[0].tolist(), action[0].dtype, action[1]) == ([0.5, 1], np.float32, -2)


@pytest.mark.parametrize(
    ("actions", "message"),
    [
        (spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 1)]), "partly discrete and partly"),
        (spaces.Box(0, 10**8, (9,), int), "more than 10,000 choices in all its entries"),
        (spaces.Tuple([]), "use a Box, Discrete"),
    ],
)
def test_refused_spaces(actions, message):
    with pytest.raises(UserError, match=message):
        spec_of(actions)


def test_a_mask_must_leave_each_head_a_choice():
    spec, info = spec_of(spaces.MultiDiscrete([2, 3])), {"action_mask": [0, 1, 0, 0, 0]}
    assert spec.flatten([0], info, last=True).tolist() == [0, 0, 1, 1, 1, 1]
    with pytest.raises(UserError, match="allows no action"):
        spec.flatten([0], info)


def test_each_head_explores_on_its_own():
    agent = collected(policy_class("fcnet", "DQN"), partial(Levers, [3] * 8), 9)
    actor, inputs = agent.learners[0].actor, batch_at(agent, 0, [0] * 2000).actor_input
    actor.epsilon.fill_(0.2)
    # One value is masked, so half the random ones are the greedy one.
    kept = (actor.explore(inputs, torch.Generator().manual_seed(0)) * actor(inputs)).sum(1)
    assert kept.mean().item() == pytest.approx(8 * 0.9, abs=0.1)
    assert (kept == 8).float().mean().item() == pytest.approx(0.9**8, abs=0.04)


BRISK = {"layers": [64], "batch_size": 64, "critic_lr": 5e-3, "buffer_size": 4000}


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("DQN", BRISK),
        ("SAC", BRISK | {"fixed_alpha": 0.5}),
        ("TD3", BRISK | {"actor_lr": 5e-3, "noise": 0.5, "output_penalty": 1.0}),
        ("TD3", BRISK | {"actor_lr": 5e-3, "noise": 0.5, "q_per_action": True}),
        ("PPO", {"learning_rate": 1e-2, "n_minibatches": 2, "n_opt_epochs": 4}),
        ("TRPO", {"max_kl": 0.2}),
    ],
)
def test_each_learner_sets_levers_with_59049_combinations(name, settings):
    env, on_policy = partial(Levers, [3] * 10), "PO" in name
    loop = {"num_envs": 8, "nb_rollout_steps": 256 if on_policy else 4}
    algorithm = RLAlgorithm(policy_class("fcnet", name), env, policy_kwargs=settings, **loop)

    def earned():
        policy, played = load_policy(algorithm.save("policy")), env()
        return np.mean([played.step(policy.act(*played.reset(seed=k)))[1] for k in range(20)])

    assert earned() < 6.5
    steps = 6400 if "output_penalty" in settings else 3200  # one output must serve all heads
    algorithm.learn(steps, seed=0, initial_exploration_steps=None if on_policy else 400)
    assert earned() > 8.5


def test_imitation_labels_each_head():
    env = Levers()
    cues = [env.reset(seed=seed)[0] for seed in range(200)]
    algorithm = RLAlgorithm(policy_class("fcnet", "PPO"), Levers)
    assert algorithm.imitate(cues, cues, 15, learning_rate=1e-2)["accuracy"] == 1


def test_agents_with_other_heads_share_a_policy():
    small, large = spec_of(spaces.Discrete(4, start=1)), spec_of(spaces.MultiDiscrete([2, 3]))
    shared = TeamSpec(tasks=(small, large), agents={"a": 0, "b": 1}, slots=2, shared=True)
    rows = np.zeros((2, shared.observation_size))
    for row, agent in zip(rows, "ab", strict=True):
        shared.adapter(agent).observe(row, [0.5], None)

    assert shared.policies[0].heads == (4, 3)
    assert rows.tolist() == [[0.5, 1, 1, 1, 1, 1, 0, 0], [0.5, 1, 1, 0, 0, 1, 1, 1]]
    action = np.array([0, 1, 0, 0, 0, 0, 1])
    assert shared.adapter("a").action(action) == 2
    assert shared.adapter("b").action(action).tolist() == [1, 2]


# Agent ids


class Twins(Shifts):
    """Agents that all see the same. Agent k earns 1 for action k, counted modulo 3."""

    def __init__(self, count=3):
        super().__init__([(0, 1)] * count)

    def observe(self, agent):
        return np.ones(2, np.float32)

    def action_space(self, agent):
        return spaces.Discrete(3)

    def pay(self, agent, action):
        return float(action == int(agent[1:]) % 3)


def twins(name, **settings):
    on_policy = "PPO" in name
    rate = {"learning_rate": 2e-2} if on_policy else {"critic_lr": 1e-2, "batch_size": 32}
    loop = {"nb_rollout_steps": 32 if on_policy else 2}
    algorithm = team(Twins, name, loop=loop, shared=True, **rate | settings)
    algorithm.learn(320, seed=0, initial_exploration_steps=None if on_policy else 100)
    return load_policy(algorithm.save(name + "".join(settings)))


@pytest.mark.filterwarnings("ignore:the agents' rewards differ")
@pytest.mark.parametrize("name", ["DQN", "VDN", "QMIX", "IPPO", "MAPPO"])
def test_like_agents_take_roles_by_default_under_the_new_algorithms(name):
    assert list(play(twins(name), Twins())[0][0].values()) == [0, 1, 2]


def test_ids_are_a_switch_and_either_policy_acts_for_a_larger_team():
    with warnings.catch_warnings(action="error"):
        alike = play(twins("SAC"), Twins(5))[0][0]
    assert (len(alike), len(set(alike.values()))) == (5, 1)

    with pytest.warns(UserWarning, match="ids for 3 agents, so others act as one of those"):
        actions = play(twins("SAC", agent_ids=True), Twins(5))[0][0]
    assert list(actions.values()) == [0, 1, 2, 0, 1]


def test_a_crowd_without_possible_agents_has_no_ids():
    crowd = partial(Shifts, slots=3)
    assert team(crowd, "IPPO")._policy.team_spec.policies[0].ids == 0


def test_a_hierarchy_and_a_batched_ring_see_ids():
    hierarchy = team(Shifts, "TD3", True, shared=True, agent_ids=True)
    ring = team(
        "multiagent-ring_small-fast",
        loop={"num_envs": 2, "env_kwargs": {"automated": 3, "warm_up": 1}},
        shared=True,
        agent_ids=True,
    )
    for algorithm in (hierarchy, ring):
        algorithm.learn(4, seed=0, initial_exploration_steps=20)
        (member,) = algorithm._policy.members
        for level in range(len(member.learners)):
            inputs = batch_at(member, level, [0, 1, 2]).actor_input
            assert inputs[:, -3:].tolist() == np.eye(3).tolist()
