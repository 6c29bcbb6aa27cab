"""The policy gradients' equations and step rules, against numbers worked out apart."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from small_tasks import algorithm_of
from torch.distributions import Independent, Normal, kl_divergence
from toys import Counter

from hrl import RLAlgorithm, a2c, merlin, ppo, trpo, vpg
from hrl.config.on_policy import PPOConfig, TRPOConfig
from hrl.learners import losses
from hrl.learners.baselines import LinearBaseline
from hrl.learners.rollouts import AdvantageBatch, Sequences
from hrl.networks.heads import MultiCategorical
from hrl.networks.optim import Adam, flat
from hrl.runtime import kernel_traces

T = torch.tensor


@given(st.lists(st.tuples(st.floats(-5, 5), st.sampled_from([0, 0.5, 0.9, 1])), min_size=1))
def test_discounted_sums_equal_the_recursion(pairs):
    terms, factors = (T(column, dtype=torch.float64) for column in zip(*pairs, strict=True))
    factors[-1], total, expected = 0, 0.0, []
    for term, factor in zip(terms.flip(0), factors.flip(0), strict=True):
        expected.append(total := float(term + factor * total))
    sums = losses.discounted_sums(terms[:, None], factors)
    assert sums[:, 0].tolist() == pytest.approx(expected[::-1], abs=1e-9)


def test_advantages_across_a_termination_and_a_cut():
    reward, value, last = (T(x)[:, None] for x in ([1.0, 2, 3, 4], [1.0, 1, 2, 2], [9.0, 9, 9, 6]))
    discount, continues = T([0.5, 0, 0.5, 0.5]), T([True, False, True, False])
    # The errors are 0.5, 1, 2 and 5.
    estimate = losses.gae(reward, discount, continues, value, last, lam=0.8)
    assert estimate[:, 0].tolist() == pytest.approx([0.5 + 0.4 * 1, 1, 2 + 0.4 * 5, 5])


def test_advantages_are_centred_and_then_lifted():
    assert losses.normalised(T([1.0, 5]), True, False).tolist() == pytest.approx([-1, 1])
    assert losses.normalised(T([1.0, 5]), True, True).tolist() == pytest.approx([0, 2])
    assert losses.normalised(T([1.0, 5]), False, True).tolist() == [0, 4]


@pytest.mark.parametrize(
    ("objective", "expected"),
    [
        (
            lambda new, old, advantage: vpg.policy_gradient_objective(new, advantage),
            [2 * math.log(0.6), -2 * math.log(0.6), math.log(0.2), -math.log(0.2)],
        ),
        (trpo.surrogate_objective, [3, -3, 0.5, -0.5]),
        (lambda *given: ppo.clipped_objective(*given, clip=0.2), [2.4, -3, 0.5, -0.8]),
    ],
)
def test_the_objectives(objective, expected):
    new, old = T([0.6, 0.6, 0.2, 0.2]).log(), torch.full((4,), 0.4).log()
    gain = objective(new, old, T([2.0, -2, 1, -1]))
    assert gain.tolist() == pytest.approx(expected)


def test_the_forms_of_the_entropy():
    logits = torch.zeros(1, 2, requires_grad=True)
    policy = MultiCategorical(logits, logits.shape[-1:])
    plain = losses.entropy_bonus(policy, PPOConfig(ent_coef=0.5))
    config = PPOConfig(ent_coef=0.5, use_softplus_entropy=True, stop_entropy_gradient=True)
    soft = losses.entropy_bonus(policy, config)
    assert (plain.item(), soft.item()) == pytest.approx((math.log(2) / 2, math.log(3) / 2))
    assert (plain.requires_grad, soft.requires_grad) == (True, False)


@pytest.mark.parametrize(
    ("settings", "names"),
    [
        ({"entropy_method": "most"}, "entropy_method"),
        ({"entropy_method": "max", "stop_entropy_gradient": True}, "max.*center_adv"),
        ({"entropy_method": "max", "center_adv": False}, "max.*stop_entropy_gradient"),
        ({"entropy_method": "no_entropy", "ent_coef": 0.1}, "ent_coef.*no_entropy"),
    ],
)
def test_the_four_entropy_errors(settings, names):
    with pytest.raises(ValueError, match=names):
        RLAlgorithm(ppo.FeedForwardPolicy, "Match", policy_kwargs=settings)


def test_a_clipped_value_gains_nothing_beyond_its_range():
    value, old, target = T([0.9, 0.1]), torch.zeros(2), torch.ones(2)
    assert losses.value_error(value, old, target, None).tolist() == pytest.approx([0.01, 0.81])
    assert losses.value_error(value, old, target, 0.2).tolist() == pytest.approx([0.64, 0.81])


def test_tracs_distances():
    old, new = (
        MultiCategorical(T([p]).log().clamp(min=-1e9), [3])
        for p in ([0.5, 0.5, 0], [0.25, 0.75, 0])
    )
    expected = math.log(2) ** 2 + math.log(1.5) ** 2
    assert losses.policy_distance(old, new).item() == pytest.approx(expected)
    old, new = (Independent(Normal(T([[mean]]), 2), 1) for mean in (0.0, 3.0))
    assert losses.policy_distance(old, new).item() == pytest.approx(9 / 4)


def test_the_linear_baseline_recovers_its_own_features():
    inputs, time = (
        torch.randn(200, 2, generator=torch.Generator().manual_seed(0)),
        torch.arange(200),
    )
    returns = (3 * inputs[:, 0] - inputs[:, 1] ** 2 + 2 * (time / 100) ** 3 + 1)[:, None]
    baseline = LinearBaseline(2, 1)
    assert not baseline(inputs, time).any()
    baseline.fit(inputs, time, returns)
    assert baseline(T([[2.0, 1]]), T([100])).item() == pytest.approx(6 - 1 + 2 + 1, abs=1e-2)
    assert baseline(T([[2.0, 1]]), T([900])) == returns.max()


def test_a_divergence_stays_finite_where_a_probability_rounds_to_zero():
    old, new = (MultiCategorical(T([[0.0, x]]), [2]) for x in (0, -200))
    assert losses.kl(old, new).item() == pytest.approx(100 - math.log(2))


def test_a_gradient_is_cut_to_its_bound():
    weight = torch.zeros(2, requires_grad=True)
    optimiser = Adam({"w": weight}, 0.1)
    optimiser.minimise(weight @ T([3.0, 4]), max_norm=0.5)
    assert optimiser.state_dict()["w.mean"].tolist() == pytest.approx([0.03, 0.04], rel=1e-4)


@given(st.lists(st.booleans(), max_size=30), st.integers(1, 5))
def test_sequences_hold_each_step_once_and_cross_no_end(continues, length):
    continues, rows = T([*continues, False]), torch.arange(len(continues) + 1)
    batch = Sequences(AdvantageBatch(*[rows] * 10), continues, length).whole()
    assert batch.rows[batch.weight > 0].equal(rows)
    assert batch.mean(batch.rows).item() == pytest.approx(rows.float().mean().item(), abs=1e-4)
    for piece in batch.rows.view(-1, length):
        assert continues[piece[0] : piece[-1]].all()


def quadratic(theta, max_kl=0.02):
    """A loss g.theta, and a divergence theta.F.theta / 2 with F = diag(1, 4)."""
    config = TRPOConfig(max_kl=max_kl, cg_damping=0)
    return config, lambda: (theta @ T([1.0, 2]), theta.square() @ T([0.5, 2]))


def test_a_trust_region_step_is_the_natural_gradient_at_the_bound():
    theta = torch.zeros(2, requires_grad=True)
    config, measure = quadratic(theta)
    figures = trpo.trust_region_step([theta], measure, config)
    # F^-1 g is (1, 0.5), and g.F^-1.g is 2. Rounding decides whether the full step passes.
    length = math.sqrt(2 * 0.02 / 2) * 0.8 ** figures["backtracks"].item()
    assert figures["backtracks"] <= 1
    assert theta.tolist() == pytest.approx([-length, -length / 2], rel=1e-4)


@pytest.mark.parametrize("elsewhere", [1.0, math.nan])
def test_a_bad_trust_region_step_is_undone_exactly(elsewhere):
    theta = T([0.0, 0.0], requires_grad=True)
    config, measure = quadratic(theta)

    def spoiled():
        loss, divergence = measure()
        return loss + (elsewhere if theta.any() else 0), divergence

    assert trpo.trust_region_step([theta], spoiled, config)["backtracks"] == 15
    assert theta.tolist() == [0, 0]


def watched(algorithm):
    """For each update, its steps and figures, and the policy at those steps before and after."""
    learner, seen = algorithm._policy.learners[0], []
    update, actor = learner.update, learner.actor

    @torch.no_grad()
    def policy(steps):
        return actor.distribution(actor.outputs(steps.actor_input), steps.actor_input)

    def watching(steps):
        old, figures = policy(steps), update(steps)
        seen.append((steps, figures, old, policy(steps)))
        return figures

    learner.update = watching
    return seen


@pytest.mark.parametrize(
    "task", ["Match --actor_factory own_networks:network", "Bandit3", "Recall --lstm_size 4"]
)
def test_trpo_keeps_within_its_bound(task):
    algorithm, _ = algorithm_of(f"{task} --alg TRPO --nb_rollout_steps 60 --max_kl 0.005")
    seen = watched(algorithm)
    algorithm.learn(300, seed=0)
    assert algorithm._policy.learners[0].updates == len(seen) == 5
    assert all(0 < figures["kl"] <= 0.005 for _, figures, _, _ in seen)
    if "lstm" not in task:  # whose stored states are out of date after the update
        assert all(losses.kl(old, new).mean() <= 0.005 + 1e-6 for *_, old, new in seen)


@pytest.mark.parametrize(("task", "size"), [("Match", 1), ("Bandit3", 3)])
def test_trac_keeps_within_its_bound(task, size):
    algorithm, _ = algorithm_of(f"{task} --alg TRAC --learning_rate 0.1")
    seen = watched(algorithm)
    algorithm.learn(320, seed=0)
    shifts = [losses.policy_distance(old, new).mean().sqrt() for *_, old, new in seen]
    assert max(shifts) <= math.sqrt(0.01 * size) + 1e-6
    assert any(figures["shrinkings"] for _, figures, _, _ in seen)


@pytest.mark.parametrize("terminates", [False, True])
def test_a_rollout_reaches_the_learner_in_order(terminates):
    algorithm = RLAlgorithm(
        a2c.FeedForwardPolicy,
        lambda: Counter(length=3, terminates=terminates),
        num_envs=2,
        nb_rollout_steps=8,
        reward_scale=10,
        policy_kwargs={"gamma": 0.5, "normalize_observations": False},
    )
    seen = watched(algorithm)
    algorithm.learn(16, seed=0)
    steps = seen[1][0]  # the ring has wrapped
    assert steps.time.tolist() == [1, 2, 0, 1] * 2
    assert steps.reward[:, 0].tolist() == [20, 30, 10, 20] * 2
    assert steps.continues.tolist() == [True, False, True, False] * 2
    assert steps.discount.tolist() == [0.5, 0.5 * (not terminates), 0.5, 0.5] * 2
    assert (10 * steps.next_critic_input[:, 0] + 10).tolist() == pytest.approx([2, 3, 1, 2] * 2)


def test_entropy_is_paid_as_a_reward_under_max():
    words = "--entropy_method max --stop_entropy_gradient --ent_coef 2 --baseline linear"
    algorithm, _ = algorithm_of(f"Bandit3 --alg A2C {words}")
    seen, learner = watched(algorithm), algorithm._policy.learners[0]
    algorithm.learn(32, seed=0)
    steps, _, old, _ = seen[0]
    paid = (
        learner.estimate_advantages(steps, learner.new_baseline(), old).advantage
        - steps.reward[:, 0]
    )
    assert paid.tolist() == pytest.approx([2 * math.log(3)] * 32, abs=1e-3)


def test_that_entropy_is_paid_once_under_any_reward_weights():
    words = "--entropy_method max --stop_entropy_gradient --baseline linear --gamma 0"
    algorithm, _ = algorithm_of(f"TugMatch --alg A2C {words} --ent_coef 2 --reward_weights 1 -1")
    seen, learner = watched(algorithm), algorithm._policy.learners[0]
    algorithm.learn(32, seed=0)
    steps, _, old, _ = seen[0]
    paid = learner.estimate_advantages(
        steps, learner.new_baseline(), old
    ).advantage - steps.reward @ T([1.0, -1])
    assert paid.tolist() == pytest.approx([math.log(2 * math.pi * math.e)] * 32, abs=1e-3)


def test_a_linear_baseline_stays_sane_when_rollouts_cut_episodes():
    algorithm, _ = algorithm_of("Pendulum-v1 --alg A2C --baseline linear")
    seen = watched(algorithm)
    algorithm.learn(640, seed=0)
    assert all(-1700 < figures["value"] <= 0 for _, figures, _, _ in seen)  # a step pays -17 to 0


def test_a_value_is_not_clipped_before_it_has_moved():
    words = "Pendulum-v1 --alg PPO --nb_rollout_steps 50 --n_opt_epochs 1 --n_minibatches 1"
    values = []
    for clip in (0.01, -1):
        algorithm, _ = algorithm_of(f"{words} --cliprange_vf {clip}")
        seen = watched(algorithm)
        algorithm.learn(150, seed=0)
        values.append([float(figures["critic_loss"]) for _, figures, _, _ in seen])
    assert values[0] == pytest.approx(values[1], rel=1e-3)


def test_a_decision_that_an_update_interrupts_is_left_out():
    algorithm, _ = algorithm_of("Pendulum-v1 --alg A2C --nb_rollout_steps 10 --action_repeat 4")
    seen = watched(algorithm)
    algorithm.learn(30, seed=0)
    assert [steps.time.tolist() for steps, *_ in seen] == [[0, 1], [3, 4], [5, 6]]


@pytest.mark.parametrize("words", ["PPO --lstm_size 3", "MERLIN --memory_slots 3"])
def test_an_unrolled_memory_gives_the_policy_that_acted(words):
    algorithm, _ = algorithm_of(
        f"Recall --alg {words} --sequence_length 5 --num_envs 2 --nb_rollout_steps 34"
    )
    learner, gaps = algorithm._policy.learners[0], []
    update = learner.update

    def checking(steps):
        acted = learner.actor.distribution(
            learner.actor.outputs(steps.actor_input), steps.actor_input
        )
        batch = Sequences(
            learner.estimate_advantages(steps, learner.baseline, acted), steps.continues, 5
        ).whole()
        value, last = learner.values(steps, learner.baseline)
        gaps.append(
            (learner.policy(batch).log_prob(batch.action) - batch.log_prob)[batch.weight > 0]
        )
        if "PPO" in words:  # MERLIN's next value has other noise
            gaps.append((value.roll(-1, 0) - last)[steps.continues])
        return update(steps)

    learner.update = checking
    algorithm.learn(136, seed=0)
    assert max(gap.abs().max() for gap in gaps) < 1e-5


def test_taped_updates_give_the_same_bits(monkeypatch):
    monkeypatch.setattr(kernel_traces, "PAYING_CALLS", 10)

    def trained(taped):
        algorithm, _ = algorithm_of(
            "Match --alg PPO --nb_rollout_steps 50 --n_minibatches 3 --n_opt_epochs 3"
        )
        learner = algorithm._policy.learners[0]
        step = learner._policy_step
        learner._policy_step = step if taped else learner._adam_step
        algorithm.learn(300, seed=0)
        assert [bool(tape.kernels) for _, tape in step._traces.values()] == [True, True] * taped
        return flat(list(learner.actor.parameters()))

    assert trained(taped=True).equal(trained(taped=False))


def test_merlin_reads_by_cosine():
    memory = T([[[2.0, 0], [0, 3], [0, 0]]])
    strength = math.log(math.e**2 - 1)  # 2 after the softplus
    content, weights = merlin.read(memory, T([[5, 0, strength]]))
    expected = np.array([math.e**2, 1, 1]) / (math.e**2 + 2)
    assert weights[0].tolist() == pytest.approx(expected, abs=1e-5)
    assert content[0].tolist() == pytest.approx([2 * expected[0], 3 * expected[1]], abs=1e-5)


def test_merlin_writes_to_the_first_of_the_least_used_slots():
    memory, usage = merlin.write(torch.full((1, 4, 1), 8.0), T([[2.0, 0.5, 0.5, 3]]), T([[1.0]]))
    assert (memory.flatten().tolist(), usage.tolist()) == ([6, 1, 6, 6], [[2, 1, 0.5, 3]])


def test_merlins_divergence_is_that_of_two_gaussians():
    shift, log_ratio, prior = torch.randn(3, 5, 2, generator=torch.Generator().manual_seed(0))
    posterior = Normal(shift, ((prior + log_ratio) / 2).exp())
    expected = kl_divergence(posterior, Normal(0, (prior / 2).exp())).sum(-1)
    assert merlin.latent_divergence(shift, log_ratio, prior).allclose(expected, atol=1e-5)
