"""VDN, QMIX and FACMAC: the mixers, the team's TD target, and learning."""

import math
from copy import deepcopy
from functools import partial
from itertools import product

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from team_toys import Doors, Shifts, Split, TwoSteps, filled, play, team
from test_dqn import with_values
from torch import tensor
from toys import same, tensors

from hrl import load_policy
from hrl.config.team import MonotonicMixerConfig
from hrl.errors import UserError
from hrl.multiagent.mixers import MonotonicMixer, SumMixer, monotonic_mix
from hrl.replay.sampling import Draw
from hrl.replay.windows import Windows

pytestmark = pytest.mark.filterwarnings("ignore:.*--join_rewards")
MEMORY = {"lstm_size": 3, "sequence_length": 4, "td_lambda": 0.5}


def test_the_mixing_network_by_hand():
    q = tensor([[[1.0, -2.0]]])
    w1, b1 = tensor([[[-3.0, 1.0], [0.5, -1.0]]]), tensor([[0.0, -1.0]])

    total = monotonic_mix(q, w1, b1, tensor([[-2.0, 4.0]]), tensor([10.0]))

    # The hidden units are elu(3 - 1) and elu(1 - 2 - 1).
    assert total.item() == pytest.approx(2 * 2 + 4 * (math.exp(-2) - 1) + 10)


def random_mixer(kind, seed):
    generator = torch.Generator().manual_seed(seed)
    mixer = kind(3, 4, MonotonicMixerConfig())
    for weights in mixer.parameters():
        weights.data.normal_(0, 0.3, generator=generator)
    return mixer, partial(torch.randn, generator=generator)


@given(st.integers(0, 1000))
def test_the_mixer_is_monotonic(seed):
    mixer, normal = random_mixer(MonotonicMixer, seed)
    q = (3 * normal(1, 50, 3)).requires_grad_()
    (slopes,) = torch.autograd.grad(mixer(q, normal(50, 4)).sum(), q)
    assert slopes.min() >= 0
    assert slopes.max() > 0


@pytest.mark.parametrize("kind", [SumMixer, MonotonicMixer])
@given(seed=st.integers(0, 1000))
def test_the_teams_greedy_action_is_the_agents_greedy_actions(kind, seed):
    mixer, normal = random_mixer(kind, seed)
    values, joint = normal(3, 4), tensor(list(product(range(4), repeat=3)))
    totals = mixer(values[range(3), joint][None], normal(1, 4).expand(len(joint), -1))[0]
    assert joint[totals.argmax()].tolist() == values.argmax(1).tolist()


class Buttons(Shifts):
    """`Shifts`, with two discrete actions."""

    def action_space(self, agent):
        return TwoSteps().action_space(agent)


# a0 leaves after step 0, and a2 joins for step 2. The episode is truncated after step 2.
COMING_AND_GOING = partial(Buttons, [(0, 1), (0, 9), (2, 9)], 3)


def loss_at(policy, rows, valid=None):
    draw = Draw(tensor(rows), None, valid and tensor(valid))
    return policy.leader.learn_from(draw)["critic_loss"].item()


def vdn(env=COMING_AND_GOING, **settings):
    """A team in which each agent's Q-value is 1, and its target network's is 4."""
    policy = filled(env, 7, name="VDN", gamma=0.5, **settings)
    for member in policy.members:
        with_values(member.learner.critics, [1.0, 1.0])
        with_values(member.learner.target_critics.network, [4.0, 4.0])
    return policy


@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize(
    ("row", "error"),
    [
        (0, 16 + 0.5 * 4 - 2),  # the mean of 11 and 21; two act, and one is left
        (1, 22 + 0.5 * 8 - 1),  # the newcomer counts in the next value
        (2, 28 + 0.5 * 8 - 2),  # a truncated team bootstraps
    ],
)
def test_the_td_target_follows_agents_that_join_and_leave(shared, row, error):
    assert loss_at(vdn(shared=shared), [row]) == pytest.approx(error**2)


def test_the_return_goes_on_when_one_agent_takes_the_last_ones_slot():
    relay = partial(Buttons, [(0, 1), (1, 2)], 3, slots=1)
    assert loss_at(vdn(relay), [0]) == pytest.approx((11 + 0.5 * 4 - 1) ** 2)
    assert loss_at(vdn(relay), [1]) == pytest.approx((22 - 1) ** 2)  # and ends with the last


def test_summed_rewards_n_step_returns_and_lambda_returns():
    assert loss_at(vdn(join_rewards="sum"), [0]) == pytest.approx((32 + 0.5 * 4 - 2) ** 2)
    assert loss_at(vdn(n_step=2), [0]) == pytest.approx((16 + 0.5 * 22 + 0.25 * 8 - 2) ** 2)
    # The second step's target is 26, so the first's is 16 + 0.5 (0.75 * 4 + 0.25 * 26).
    traced = loss_at(vdn(td_lambda=0.25, sequence_length=2), [0, 1], [[True, True]])
    assert traced == pytest.approx(((20.75 - 2) ** 2 + (26 - 1) ** 2) / 2)


@pytest.mark.parametrize(("name", "kind"), [("QMIX", Buttons), ("FACMAC", Shifts)])
@pytest.mark.parametrize("settings", [{}, {"shared": False}, MEMORY])
def test_what_lies_in_empty_slots_changes_no_loss_and_no_weight(name, kind, settings):
    def updated(rubbish):
        env = partial(kind, [(0, 2), (0, 9), (3, 9)], 6)
        algorithm = team(env, name, loop={"nb_train_steps": 0}, **settings)
        algorithm.learn(1, seed=0, initial_exploration_steps=23)
        policy = algorithm._policy
        for columns in (member.replay.columns for member in policy.members):
            for key in {"observation", "action_0", "memory_0", "critic_memory_0"} & {*columns}:
                columns[key][~columns["present"]] = rubbish
        for _ in range(4):
            policy.update(0)
        return policy.report(), tensors(algorithm)

    (report, weights), (other_report, other_weights) = updated(0), updated(3)
    assert report == other_report
    assert report["level_0/critic_loss"] > 0
    assert same(weights, other_weights)


def test_spare_slots_change_no_loss_of_vdn():
    def loss(slots):
        return loss_at(vdn(n_agents=slots), [0, 1, 2, 4])

    assert loss(7) == pytest.approx(loss(3))


def test_a_newcomers_lstm_starts_anew_within_a_sequence():
    relay = partial(Buttons, [(0, 2), (2, 9)], 4, slots=1)
    leader = filled(relay, 9, name="QMIX", normalize_observations=False, **MEMORY).leader
    windows = Windows(leader.steps, 0, torch.arange(4))
    batch = leader.slots_at(windows, {"reward": None, "discount": None, "weight": None}).batch

    states = leader.learner.prepare(batch).batch.critic_input[:, :6]

    assert states.abs().sum(1).bool().tolist() == [False, True, False, True]


@pytest.mark.parametrize("shared", [True, False])
def test_facmacs_actors_climb_the_mixed_value(shared):
    policy = filled(partial(Shifts, [(0, 1), (0, 9), (0, 9)]), 9, name="FACMAC", shared=shared)
    leader, found = policy.leader, []
    leader.learner.actor_update_freq, leader.learner.critic_optimiser.lr_scale = 1, 0
    windows = Windows(leader.steps, 0, torch.arange(4))
    empty = {"reward": None, "discount": None, "weight": None}
    slots = [member.slots_at(windows, empty) for member in policy.members]
    actors, values = [deepcopy(member.learner.actor) for member in policy.members], []
    for member, actor, own in zip(policy.members, actors, slots, strict=True):
        member.learner.actor_optimiser.step = lambda *gradients: found.extend(gradients)
        inputs = own.batch.actor_input
        values.append(member.learner.critics.q(inputs, actor(inputs))[0] * own.present)
    total = leader.mixer(torch.cat(values).view(1, 3, 4).mT, leader._states(windows, slots)[0])
    wanted = torch.autograd.grad(-total.mean(), [p for each in actors for p in each.parameters()])

    leader.learn_from(Draw(torch.arange(4)))

    assert max(gradient.abs().max() for gradient in wanted) > 1e-5
    torch.testing.assert_close(found, list(wanted), atol=1e-8, rtol=1e-3)


@pytest.mark.parametrize(("name", "earned"), [("QMIX", 8), ("VDN", 7)])
def test_qmix_finds_the_optimum_of_the_two_step_game_and_vdn_cannot(name, earned):
    settings = {"layers": [32], "batch_size": 32, "critic_lr": 5e-3, "tau": 0.1, "final_epsilon": 1}
    algorithm = team(TwoSteps, name, loop={"nb_rollout_steps": 1}, **settings)
    algorithm.learn(600, seed=0, initial_exploration_steps=200)
    assert play(load_policy(algorithm.save("team")), TwoSteps())[-1][1]["a0"] == earned


@pytest.mark.parametrize("shared", [True, False])
def test_facmac_learns_a_joint_action(shared):
    settings = {"layers": [32], "batch_size": 64, "actor_lr": 3e-3, "critic_lr": 1e-2, "noise": 0.2}
    algorithm = team(Split, "FACMAC", loop={"nb_rollout_steps": 1}, shared=shared, **settings)

    def earned():
        return play(load_policy(algorithm.save("team")), Split())[0][1]["a0"]

    assert earned() < -1
    algorithm.learn(700, seed=0, initial_exploration_steps=100)
    assert earned() > -0.1


@pytest.mark.parametrize("name", ["DQN", "VDN", "QMIX"])
def test_agents_of_other_sizes_take_their_best_open_door(name):
    algorithm = team(Doors, name, batch_size=32, gamma=0, critic_lr=1e-2, loop={"num_envs": 4})
    algorithm.learn(1600, seed=0, initial_exploration_steps=200)
    policy, env = load_policy(algorithm.save("team")), Doors()
    for seed in range(5):
        observations = env.reset(seed=seed)[0]
        best = {a: seen["action_mask"].nonzero()[0][-1] for a, seen in observations.items()}
        assert policy.act(observations) == best


def test_a_mixer_says_once_how_it_joins_rewards_that_differ(recwarn):
    for env, settings in ((TwoSteps, {}), (Buttons, {"join_rewards": "mean"})):
        filled(env, 9, name="VDN", **settings)
    assert not recwarn
    with pytest.warns(UserWarning, match="QMIX learns from their mean reward; --join") as said:
        filled(Buttons, 9, name="QMIX")
    assert len(said) == 1


@pytest.mark.parametrize("name", ["VDN", "QMIX"])
def test_a_mixer_on_continuous_actions_names_facmac(name):
    with pytest.raises(UserError, match=f"{name} needs discrete actions.*use --alg FACMAC"):
        team(Shifts, name)


def test_a_mixer_says_that_its_mean_reward_does_not_count_the_agents_who_left():
    class Flat(Shifts):
        def pay(self, agent, action):
            return 1.0

    with pytest.warns(UserWarning, match="number of agents varies.*--join_rewards sum"):
        filled(partial(Flat, [(0, 2), (0, 9)]), 4, name="FACMAC")
