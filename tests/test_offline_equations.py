"""The losses and the goal sampling of GCBC, IQL and HIQL, against numbers worked out by hand."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from recorded import LENGTHS, built, saved

from hrl import hiql, iql
from hrl.learners.offline import advantage_weights, expectile_loss
from hrl.replay.goals import UNRELATED, draw_goals, geometric, observation_after
from hrl.replay.windows import Windows

T = torch.tensor


def test_the_expectile_loss_weights_by_the_advantages_side_and_sums_the_values():
    error, advantage = T([[2.0, -1.0, 3.0], [1.0, 1.0, 0.0]]), T([0.5, -4.0, -0.1])
    # The weights are 0.9, 0.1 and 0.1: (3.6 + 0.1 + 0.9) / 3 + (0.9 + 0.1 + 0) / 3.
    assert expectile_loss(error, advantage, 0.9).item() == pytest.approx(5.6 / 3)


def test_the_expectile_loss_is_least_at_the_expectile():
    # Of 0 and 10, the 0.8 expectile v has 0.8 (10 - v) = 0.2 v, so it is 8.
    value = T(8.0, requires_grad=True)
    expectile_loss(error := T([0.0, 10.0]) - value, error, 0.8).backward()
    assert value.grad.item() == pytest.approx(0, abs=1e-6)


def test_advantage_weights_are_exponential_up_to_100():
    weights = advantage_weights(T([-1.0, 0.0, 0.5, 2.0, 1e4]), 3.0)
    assert weights.tolist() == pytest.approx([math.exp(-3), 1, math.exp(1.5), 100, 100])


def test_ddpg_bc_divides_q_by_its_mean_size_which_passes_no_gradient():
    q = T([-1.0, -3.0], requires_grad=True)
    loss = iql.ddpg_bc_loss(q, T([-0.5, -1.5]), 0.3)
    loss.backward()
    # The mean |Q| is 2, so the loss is -(-1 + 0.3 x -1), and each Q has the slope -1 / (2 x 2).
    assert loss.item() == pytest.approx(1.3, abs=1e-5)
    assert q.grad.tolist() == pytest.approx([-0.25, -0.25], abs=1e-5)


def test_hiqls_value_takes_the_side_from_the_targets_and_the_error_from_its_own():
    values, old = T([[-3.0, 1.0], [-1.0, 2.0]]), T([[-4.0, 0.5], [-2.0, 0.1]])
    following, reward, discount = T([[-2.0, 9.0], [-6.0, 9.0]]), T([-1.0, 0.0]), T([0.5, 0.0])
    # The advantages are -1 - 3 + 3 < 0 and 0 - 0.3 < 0. The errors are [1, -1] and [-3, -2].
    loss = hiql.value_loss(values, old, following, reward, discount, 0.7)
    assert loss.item() == pytest.approx(0.3 * (1 + 1 + 9 + 4) / 2)
    # With lower old values both advantages are positive, whatever the errors' signs.
    loss = hiql.value_loss(values, old - 2, following, reward, discount, 0.7)
    assert loss.item() == pytest.approx(0.7 * (1 + 1 + 9 + 4) / 2)


def constant(network, *values):
    """Make a network, or each member of an ensemble, give a constant."""
    for parameter in network.parameters():
        parameter.data.zero_()
    network.layers[-1].bias.data.copy_(T(values).view_as(network.layers[-1].bias))


def test_an_iql_update_by_hand():
    agent = built(saved(), gamma=0.5, expectile=0.8, awr_temperature=0.5)._policy
    learner = agent.learners[0]
    constant(learner.critics, -1.0, -3.0)
    constant(learner.target_critics.network, -2.0, -1.0)
    constant(learner.state_value, -4.0)
    constant(learner.actor.network, 0.0)
    batch = agent.batches.batch(agent.batches.draw(0, recorded=True))
    ends = T([False] * 6 + [True] * 2)
    batch = batch._replace(
        reward=ends.float() - 1, discount=0.5 * ~ends, action=torch.full_like(batch.action, 0.5)
    )
    learner.critic_optimiser.lr_scale = 0
    metrics = learner.update(batch)
    # The advantage is min(-2, -1) + 4 = 2. Six targets are -1 + 0.5 x -4, and two are 0.
    assert metrics["value_loss"].item() == pytest.approx(0.8 * 4)
    assert metrics["critic_loss"].item() == pytest.approx((6 * (4 + 0) + 2 * (1 + 9)) / 8)
    assert metrics["actor_loss"].item() == pytest.approx(math.exp(0.5 * 2) * 0.5 * 0.5**2)


def test_geometric_offsets_by_hand():
    # P(k > n) = 0.5^n, so the draws below 0.5 give 1, those below 0.75 give 2, and so on.
    assert geometric(T([0.0, 0.49, 0.51, 0.76, 0.9]), 0.5).tolist() == [1, 1, 2, 3, 4]
    assert geometric(T([0.0, 0.999]), 0.0).tolist() == [1, 1]


def dataset_of(lengths):
    return built(saved(lengths=lengths))._policy.batches.recorded[0].replay


@given(
    st.lists(st.integers(0, 9), min_size=1, max_size=6).filter(any), st.sampled_from([None, 0.9])
)
def test_a_later_goal_never_crosses_an_episodes_end(lengths, gamma):
    data, generator = dataset_of(lengths), torch.Generator().manual_seed(0)
    rows = data.decisions[0].sample(3000, generator)
    episode, step = data.get("observation", rows)[:, :2].long().T
    steps = {(e, t) for e, length in enumerate(lengths) for t in range(length)}
    assert set(zip(episode.tolist(), step.tolist(), strict=True)) == steps

    goals, ends = draw_goals(data, rows, generator, 0.0, gamma=gamma), T(lengths)[episode]
    assert goals.observation[:, :2].equal(torch.stack([episode, step + goals.offset], 1).float())
    assert ((goals.offset >= 1) & (step + goals.offset <= ends)).all()
    assert (step + goals.offset == ends).any()
    ahead = observation_after(data, rows, torch.full_like(rows, 4))
    assert ahead[:, :2].equal(torch.stack([episode, (step + 4).minimum(ends)], 1).float())
    assert Windows(data, 0, rows, 3).after[:, -1, 1].equal((step + 3).minimum(ends).float())


def test_goals_come_at_the_papers_rates():
    data, generator = dataset_of([2000] * 3), torch.Generator().manual_seed(0)
    rows = torch.full((40_000,), 2001)  # the first step of the second episode
    offset = draw_goals(data, rows, generator, 0.3, 0.2, 0.9).offset
    later = offset[(offset > 0) & (offset < UNRELATED)].float()
    shares = [(offset == 0).float().mean(), (offset == UNRELATED).float().mean()]
    assert shares == pytest.approx([0.2, 0.3], abs=0.01)
    assert later.mean() == pytest.approx(1 / (1 - 0.9), rel=0.03)
    uniform = draw_goals(data, rows, generator, 0.0).offset.float()
    assert (uniform.min(), uniform.mean(), uniform.max()) == pytest.approx(
        (1, 1000, 2000), rel=0.02
    )


@pytest.mark.parametrize("recorded", [True, False], ids=["the data", "replay"])
def test_a_step_costs_1_and_a_state_that_is_its_own_goal_is_terminal(recorded):
    model = built(saved(), batch_size=400, gamma=0.9, loop={"online_after": 0})
    model.learn(30, seed=0)
    batches = model._policy.batches
    batch = batches.batch(sample := batches.draw(0, recorded))
    assert (sample.observation[:, 0] < len(LENGTHS)).all() == recorded
    is_own = sample.terminal
    assert (sample.target == sample.observation[:, :2])[is_own].all()
    assert 0.15 < is_own.float().mean() < 0.3
    assert batch.reward.equal(is_own.float() - 1)
    assert batch.discount.equal(0.9 * ~is_own)
    assert not sample.actor_goal.equal(sample.target)
    if recorded:  # the action t / 2 lies in 0 to 4
        assert sample.action[:, 0].equal(sample.observation[:, 1] / 4 - 1)


def test_hiqls_levels_imitate_the_right_things_with_the_right_weights(monkeypatch):
    settings = {"subgoal_steps": 2, "awr_temperature": 0.1, "actor_random_goal_rate": 0.0}
    plain = {"normalize_observations": False, "batch_size": 200}
    agent, seen = built(saved(), "HIQL", policy="hrl", **settings, **plain)._policy, {}
    # Inputs are (episode, step) / 50 three times: the state, its position, and the goal. Let the
    # code be (step, goal's step, 0, ...), and V(s, g) = -(goal's step - step)^2.
    value = agent.learners[0].value
    value.code = lambda inputs: torch.nn.functional.pad(50 * inputs[:, [1, 5]], (0, 8))
    value.forward = lambda inputs, code: -(code[None, :, 1] - code[None, :, 0]).square()
    monkeypatch.setattr(agent.learners[0], "update_value", lambda *_: {})
    for level, learner in agent.learners.items():
        learner.imitate = lambda *given, level=level: seen.update({level: given}) or {}
        agent._update_level(level, recorded=True)

    inputs, code, weight = seen[0]
    step, goal = (50 * inputs[:, [1, 5]]).round().T
    subgoal = (step + 2).minimum(goal)
    torch.testing.assert_close(code[:, :2], torch.stack([step, subgoal], 1))
    torch.testing.assert_close(weight, (0.1 * ((goal - step) ** 2 - (goal - subgoal) ** 2)).exp())

    inputs, action, weight = seen[1]
    episode, step = (50 * inputs[:, :2]).round().T
    ahead = (step + 2).minimum(T(np.take(LENGTHS, episode.long()))) - step
    torch.testing.assert_close(inputs[:, 4:6], torch.stack([step, step + ahead], 1))
    torch.testing.assert_close(action[:, 0], step / 4 - 1)
    torch.testing.assert_close(weight, (0.1 * (ahead**2 - (ahead - 1) ** 2)).exp())
