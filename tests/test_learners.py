import math

import pytest
import torch
from torch import tensor
from toys import FLAT, Counter

from hrl import OffPolicyRLAlgorithm
from hrl.config.algorithms import ALGORITHMS
from hrl.learners.base import learner_class
from hrl.learners.off_policy import Batch

X = tensor([[1.0], [-2.0]])
BATCH = Batch(X, X, X / 4, tensor([1.0, 2.0]), tensor([0.5, 0.0]), torch.ones(2), -X, -X)


def learner_of(algorithm, actor_update_freq=1, **settings):
    config = ALGORITHMS[algorithm].level(layers=(4,), **settings)
    kind = learner_class(algorithm, config)
    actor = kind.actor_class(1, 1, config)
    learner = kind(actor, 1, config, actor_update_freq)
    learner.initialise(0)
    return learner


def make_constant(network, values):
    network.weight_1.data.zero_()
    network.bias_1.data.copy_(tensor(values).view_as(network.bias_1))


def test_td3_regresses_on_the_smaller_target_critic():
    learner = learner_of("TD3")
    make_constant(learner.critics, [1.0, 2.0])
    make_constant(learner.target_critics.network, [10.0, 6.0])

    # Targets are 1 + 0.5 * 6 = 4 and 2, so the loss is (9 + 1) / 2 + (4 + 0) / 2.
    assert learner.update(BATCH)["critic_loss"].item() == pytest.approx(7)


def test_td3_bootstraps_from_its_target_actor():
    learner = learner_of("TD3", target_policy_noise=0)
    make_constant(learner.target_actor.network.network, [math.atanh(0.5)])
    assert learner.next_action(X)[0].flatten().tolist() == pytest.approx([0.5, 0.5])


def test_an_output_penalty_draws_a_saturated_actor_back():
    learner = learner_of("TD3", output_penalty=0.01)
    make_constant(learner.actor.network, [20.0])

    loss, _, _ = learner.actor_objective(X, lambda action: 3 * action[:, 0], None)
    loss.backward()

    # tanh(20) is 1 with no slope, so the loss is -3 + 0.01 * 400, and its slope 0.01 * 2 * 20.
    assert loss.item() == pytest.approx(1)
    assert learner.actor.network.bias_1.grad.item() == pytest.approx(0.4)


def test_sac_bonus_is_minus_temperature_times_log_density():
    learner = learner_of("SAC", initial_temperature=0.2)
    make_constant(learner.actor.network, [0.3, math.log(0.5)])

    action, bonus = learner.next_action(X)
    for a, value in zip(action.flatten().tolist(), bonus.tolist(), strict=True):
        gaussian = math.exp(-0.5 * ((math.atanh(a) - 0.3) / 0.5) ** 2) / math.sqrt(0.5 * math.pi)
        assert value == pytest.approx(-0.2 * math.log(gaussian / (1 - a * a)), abs=1e-5)


@pytest.mark.parametrize(
    ("algorithm", "rule", "expected"),
    [("TD3", None, 3), ("SAC", None, 1), ("TD3", "min", 1), ("SAC", "mean", 2)],
)
def test_the_value_that_the_actor_maximises(algorithm, rule, expected):
    learner = learner_of(algorithm, actor_value=rule)
    make_constant(learner.critics, [3.0, 1.0])
    assert learner.value(X, X).tolist() == [expected] * 2


@pytest.mark.parametrize(("algorithm", "expected"), [("TD3", [0, 0, 1] * 2), ("SAC", [1] * 6)])
def test_actor_and_targets_move_together_on_their_turn(algorithm, expected):
    settings = {"policy_kwargs": {"layers": [4]}, "actor_update_freq": 3}
    learner = OffPolicyRLAlgorithm(FLAT[algorithm], Counter, **settings)._policy.learners[0]
    watched = learner.actor.network.bias_1, learner.target_critics.network.bias_1

    moved = []
    for _ in expected:
        before = [parameter.clone() for parameter in watched]
        learner.update(BATCH)
        moved.append([not torch.equal(*pair) for pair in zip(before, watched, strict=True)])
    assert moved == [[bool(turn)] * 2 for turn in expected]


@pytest.mark.parametrize(("target_entropy", "sign"), [(5.0, 1), (0.0, -1), (None, -1)])
def test_temperature_moves_towards_the_entropy_target(target_entropy, sign):
    learner = learner_of("SAC", target_entropy=target_entropy, actor_lr=0.01)
    learner.update(Batch(*(part.repeat_interleave(100, 0) for part in BATCH[:8])))

    assert learner.default_target_entropy(torch.zeros(1, 1)) == -1
    assert learner.temperature.log.item() == pytest.approx(sign * 0.01)  # Adam's first step


def test_step_sizes_fall_over_the_second_half():
    learner, scales = learner_of("SAC", final_lr_scale=0.1), []
    for progress in (0, 0.5, 0.75, 1):
        learner.anneal(progress)
        scales += [
            learner.actor_optimiser.lr_scale,
            learner.critic_optimiser.lr_scale,
        ]
    assert scales == pytest.approx([1, 1, 1, 1, 0.55, 0.55, 0.1, 0.1])


def test_l2_penalty_shrinks_the_actor():
    learner = learner_of("TD3", l2_penalty=1000, actor_lr=0.01)
    before = learner.actor.network.weight_0.detach().clone()
    learner.update(BATCH)
    torch.testing.assert_close(learner.actor.network.weight_0.data, before - 0.01 * before.sign())


def test_td3_explores_with_its_noise():
    learner = learner_of("TD3", noise=0.25)
    actions = learner.actor.explore(torch.zeros(5000, 1), learner.generator)
    assert actions.std().item() == pytest.approx(0.25, rel=0.05)


@pytest.mark.parametrize(
    ("settings", "in_actor"), [({"layer_norm": True}, True), ({"critic_layer_norm": True}, False)]
)
def test_where_layers_are_normalised(settings, in_actor):
    learner = learner_of("SAC", **settings)
    assert learner.critics.layers[0].gain is not None
    assert (learner.actor.network.layers[0].gain is not None) == in_actor
