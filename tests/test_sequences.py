"""Learning from consecutive decisions: TD(lambda), LSTMs, and what an update trains on."""

from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from toys import FLAT, HIERARCHY, SMALL, Counter, Slider, collected

from hrl import OffPolicyRLAlgorithm, sarsa
from hrl.learners import losses
from hrl.networks.layers import LSTM


def drawn(policy, level=0):
    sample = policy.batches.draw(level)
    return sample, policy.batches.batch(sample)


def lambda_targets(terminates, steps, buffer_size):
    """The targets of each window, by its first step, under gamma = lambda = 1/2 and V(t) = 10 t."""
    settings = {"gamma": 0.5, "td_lambda": 0.5, "sequence_length": 3, "batch_size": 200}
    env = partial(Counter, length=4, terminates=terminates)
    sample, batch = drawn(
        collected(FLAT["TD3"], env, steps, settings | {"buffer_size": buffer_size})
    )
    value = 10 * sample.windows.after[:, 0, 0]
    one_step = losses.td_target(batch.reward, batch.discount, value, None)
    targets = losses.lambda_return(one_step, batch.discount, value, batch.trace).view(-1, 3)
    starts, valid = sample.observation[::3, 0].int().tolist(), sample.draw.valid
    assert (batch.weight.view(-1, 3) > 0).equal(valid)
    return {(t, *row[real].tolist()) for t, row, real in zip(starts, targets, valid, strict=True)}


# G = r + (V + G') / 4, and r + V / 2 where a window, an episode or replay ends.
TRUNCATED = {(0, 6.375, 11.5, 18), (1, 11.125, 16.5, 24), (2, 16.5, 24), (3, 24)}
TERMINATED = {(0, 6.375, 11.5, 18), (1, 9.875, 11.5, 4), (2, 11.5, 4), (3, 4)}
AT_THE_HEAD = {(0, 6.5, 12), (1, 12)}


def test_lambda_returns_across_a_time_limit_a_termination_and_the_rings_wrap():
    assert lambda_targets(False, 8, 100) == TRUNCATED
    assert lambda_targets(True, 8, 100) == TERMINATED
    for steps in (10, 14):  # the ring has 8 rows, and holds one episode and a half
        assert lambda_targets(True, steps, 6) == TERMINATED | AT_THE_HEAD


def test_lambda_one_is_the_n_step_return():
    settings = {"gamma": 0.9, "td_lambda": 1, "sequence_length": 3}
    sample, batch = drawn(collected(FLAT["TD3"], Counter, 30, settings))
    value = sample.windows.after[:, 0, 0].sin()
    one_step = losses.td_target(batch.reward, batch.discount, value, None)
    returns = losses.lambda_return(one_step, batch.discount, value, batch.trace)

    other = collected(FLAT["TD3"], Counter, 30, {"gamma": 0.9, "n_step": 3}).batches
    long = other.read(0, sample.draw.rows[::3])
    summed = other.batch(long)
    expected = summed.reward + summed.discount * long.windows.after[:, -1, 0].sin()
    assert torch.allclose(returns[::3], expected)


@given(st.integers(0, 1000), st.integers(1, 3), st.integers(2, 6))
def test_a_lower_levels_return_never_runs_on_under_another_goal(seed, envs, length):
    settings = {"td_lambda": 0.7, "sequence_length": length, "meta_period": 3, "buffer_size": 30}
    policy = collected(HIERARCHY["TD3"], Slider, 42, settings, seed, num_envs=envs)
    sample, batch = drawn(policy, level=1)
    rows = sample.draw.rows.view(-1, length)
    same_period = policy.replay.get("age_0", rows[:, 1:]) > 0
    follows = rows[:, 1:] == policy.replay.later(rows[:, :-1], 1)
    assert (batch.trace > 0).equal(same_period & follows)


def test_the_lstm_is_torchs_and_a_whole_sequence_agrees_with_single_steps():
    lstm, generator = LSTM(2, 1, 5, 3, members=2), torch.Generator().manual_seed(0)
    lstm.initialise(generator)
    inputs = torch.randn(4, 6, 4, generator=generator)  # entry 2 is a goal, which it does not read
    first = torch.randn(4, lstm.state_size, generator=generator)
    before, after = (s.view(4, 6, -1) for s in lstm.unroll(first, inputs.flatten(0, 1)))
    assert before[:, 0].equal(first)
    for t in range(6):
        stepped = lstm.advance(torch.cat([before[:, t], inputs[:, t]], -1))
        assert torch.allclose(stepped, after[:, t], atol=1e-6)

    for k in range(2):
        theirs = nn.LSTM(5, 3, batch_first=True)
        theirs.weight_ih_l0.data, theirs.weight_hh_l0.data = (
            weight.data[k].T.contiguous() for weight in (lstm.input_weight, lstm.hidden_weight)
        )
        theirs.bias_ih_l0.data, theirs.bias_hh_l0.data = lstm.bias.data[k, 0], torch.zeros(12)
        encoded = (inputs[..., [0, 1, 3]] @ lstm.encoder_weight[k] + lstm.encoder_bias[k]).relu()
        hidden, _ = theirs(encoded, first.view(1, 4, 2, 2, 3)[:, :, k].unbind(2))
        assert torch.allclose(hidden, after.view(4, 6, 2, 2, 3)[:, :, k, 0], atol=1e-6)


@pytest.mark.parametrize(
    ("policy", "level"), [(FLAT["SAC"], 0), (HIERARCHY["TD3"], 0), (HIERARCHY["TD3"], 1)]
)
def test_training_unrolls_to_the_states_that_collection_stored(policy, level):
    settings = {"lstm_size": 3, "sequence_length": 3, "batch_size": 64}
    settings |= {"meta_period": 3} if policy.hierarchical else {}
    policy = collected(policy, Slider, 60, settings, num_envs=2)
    sample, batch = drawn(policy, level)
    actor, _, critics, _ = policy.learners[level]._lstm_states(batch)
    memories, real = policy.controller.levels[level].recurrent, sample.draw.valid.flatten()
    rows = sample.draw.rows[real]
    begins = rows // 2 % 12 == 0
    for unrolled, stored in (
        (actor, memories.actor_at(rows)),
        (critics, memories.critics_at(rows)),
    ):
        assert torch.allclose(unrolled[real], stored, atol=1e-6)
        assert (stored == 0).all(1).equal(begins)


def test_without_stored_states_a_window_starts_from_zeros():
    policy = collected(FLAT["SAC"], Slider, 30, {"lstm_size": 3, "stored_state": False})
    assert not any(state.any() for state in drawn(policy)[1].first_states)


def rows_trained_on(policy, settings, monkeypatch):
    """The rows of each update, with two updates after each four steps."""
    algorithm = OffPolicyRLAlgorithm(
        policy,
        Counter,
        nb_rollout_steps=4,
        nb_train_steps=2,
        policy_kwargs=SMALL | {"batch_size": 2} | settings,
    )
    seen, read = [], algorithm._policy.batches.read
    monkeypatch.setattr(
        algorithm._policy.batches,
        "read",
        lambda level, rows, *more: seen.append(rows.tolist()) or read(level, rows, *more),
    )
    algorithm.learn(8, seed=0, initial_exploration_steps=0)
    return seen


def test_the_whole_buffer_with_and_without_clearing(monkeypatch):
    first, second = [0, 1, 2], [3, 4, 5, 6]
    whole = rows_trained_on(FLAT["TD3"], {"whole_buffer": True}, monkeypatch)
    assert whole == [first, first, first + second, first + second]
    cleared = rows_trained_on(
        FLAT["TD3"], {"whole_buffer": True, "clear_buffer": True}, monkeypatch
    )
    assert cleared == [first, first, second, second]


def test_on_policy_sarsa_trains_once_on_each_decision_whose_next_action_is_known(monkeypatch):
    assert rows_trained_on(sarsa.FeedForwardPolicy, {"on_policy": True}, monkeypatch) == [
        [0, 1],
        [2, 3, 4, 5],
    ]

    policy = collected(sarsa.FeedForwardPolicy, Counter, 12, {"on_policy": True})
    known, action = drawn(policy)[1].followed_by
    assert known.tolist() == [row % 5 != 4 for row in range(11)]
    assert action.equal(policy.replay.get("action_0", 1 + torch.arange(11)))
