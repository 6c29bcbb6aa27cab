"""What makes training quick changes no number beyond its rounding."""

import threading
import time
from contextlib import nullcontext
from functools import cache, partial

import pytest
import torch
from team_toys import Doors, Shifts
from toys import FLAT, HIERARCHY, SMALL, Levers, Slider, same, tensors

from hrl import OffPolicyRLAlgorithm, ddpg, dqn, sarsa
from hrl.experiments.training import policy_class
from hrl.multiagent import facmac, qmix
from hrl.multiagent.td3 import MultiFeedForwardPolicy
from hrl.networks import optim
from hrl.runtime import kernel_traces, overlap
from hrl.runtime.kernel_traces import KernelTrace, defer, run_eagerly


def test_a_tape_follows_its_tensors_and_whatever_is_asked_afresh():
    weight, numbers, calls = torch.tensor([1.0, 2.0], requires_grad=True), [7, 5, 3], []

    def descend():
        calls.append(1)
        x = run_eagerly(lambda: torch.tensor(numbers[-1]))
        defer(numbers.pop)
        (gradient,) = torch.autograd.grad((x * weight.square()).sum() / 2, weight)
        weight.detach().sub_(gradient / 2)
        return {"gradient": gradient}

    step = KernelTrace(descend)
    # The gradient is x w, so w is multiplied by 1 - x / 2 each time.
    gradients = [step()["gradient"] for _ in range(3)]
    assert torch.stack(gradients).tolist() == [[3, 6], [-2.5, -5], [5.25, 10.5]]
    assert len(calls) == 1


@pytest.mark.parametrize("looks", [False, True])
def test_recording_draws_and_changes_nothing(looks):
    def calls(wrap):
        x, generator, counted = torch.zeros(3), torch.Generator().manual_seed(0), []

        def function():
            x.add_(torch.randint(99, (3,), generator=generator))
            x.add_(run_eagerly(lambda: torch.randint(99, (3,), generator=generator)))
            defer(counted.append, x)
            return {"x": x * (x.sum().item() if looks else 2)}

        step = wrap(function)
        return [step()["x"].tolist() for _ in range(3)], len(counted)

    assert calls(KernelTrace) == calls(lambda function: function)


@pytest.mark.parametrize(
    "look", [lambda x: x * x.sum().item(), lambda x: x[x > 1].sum(), lambda x: x.nonzero().sum()]
)
def test_a_function_that_looks_at_values_is_called_each_time(look):
    x = torch.tensor([0.0, 2.0, 0.0])
    step = KernelTrace(lambda: {"seen": look(x)})
    step()
    x += 2
    assert torch.equal(step()["seen"], look(x))


FAST = {
    **{"position_goals": True, "relative_goals": True, "intrinsic_reward_type": "progress"},
    **{"progress_reward": True, "context_relabel_rate": 0.8, "normalize_observations": True},
    **{"critic_layer_norm": True, "n_step": 3, "final_lr_scale": 0.1, "frontier_rate": 0.8},
}
HAC = {
    **{"hindsight": True, "subgoal_penalty": 3, "early_return": True, "final_reward": True},
    **{"intrinsic_reward_type": "sparse", "context_hindsight_rate": 0.5, "num_levels": 3},
}
SHIFTS = [(0, 2), (0, 9), (3, 5)]
MEMORY = {"lstm_size": 3, "sequence_length": 3, "td_lambda": 0.9, "prioritized_replay": True}
LEARNERS = {
    "flat": (FLAT["TD3"], Slider, {"use_huber": True, "l2_penalty": 0.1}),
    "discrete": (FLAT["SAC"], "CartPole-v1", {}),
    "fast": (HIERARCHY["SAC"], Slider, FAST),
    "hac": (HIERARCHY["TD3"], Slider, HAC),
    "hiro": (HIERARCHY["TD3"], Slider, {"off_policy_corrections": True, "use_fingerprints": True}),
    "cher": (HIERARCHY["SAC"], Slider, {"connected_gradients": True, "cg_delta": 0}),
    "joint": (HIERARCHY["TD3"], Slider, {"centralized_value_functions": True, "hindsight": True}),
    "networks": (FLAT["SAC"], Slider, {"batch_norm": True, "dropout": True, "act_fun": "elu"}),
    "memory": (HIERARCHY["SAC"], Slider, MEMORY | {"off_policy_corrections": True}),
    "tasks": (FLAT["SAC"], "FlipMatch", {"prioritized_replay": True, "std_form": "softplus"}),
    "vector": (ddpg.FeedForwardPolicy, "TugMatch", MEMORY | {"reward_weights": [1, -2]}),
    "sarsa": (sarsa.FeedForwardPolicy, "Match", {"clear_buffer": True, "batch_size": 1}),
    "dqn": (dqn.FeedForwardPolicy, "CartPole-v1", MEMORY | {"normalize_returns": True}),
    "heads": (FLAT["SAC"], Levers, {}),
    "qmix": (qmix.MultiFeedForwardPolicy, partial(Doors, shifts=SHIFTS, length=7), MEMORY),
    "facmac": (facmac.MultiFeedForwardPolicy, partial(Shifts, SHIFTS, 7, state=True), {}),
    "maddpg": (MultiFeedForwardPolicy, "pettingzoo:mpe2.simple_spread_v4", {"maddpg": True}),
}


def trained(name, **loop):
    policy, env, kwargs = LEARNERS[name]
    # The buffer wraps, and episodes end, while the tapes run.
    kwargs = (
        SMALL | {"buffer_size": 50} | kwargs | ({"meta_period": 2} if policy.hierarchical else {})
    )
    loop |= {"meta_update_freq": 1} if policy.hierarchical else {"nb_rollout_steps": 1}
    algorithm = OffPolicyRLAlgorithm(policy, env, policy_kwargs=kwargs, **loop)
    algorithm.learn(25, seed=3, initial_exploration_steps=40)
    return algorithm


@pytest.mark.parametrize("name", LEARNERS)
def test_traces_give_the_bits_of_plain_torch_and_the_executor_its_numbers(name, monkeypatch):
    quick = trained(name, overlap="on")
    for member in getattr(quick._policy, "members", [quick._policy]):
        assert member.traces
        assert all(each.kernels for each in member.traces.values())
    assert same(tensors(quick), tensors(trained(name, overlap="off")))

    monkeypatch.setattr(kernel_traces, "_compiler", lambda: None)
    traced = tensors(trained(name, overlap="on"))
    monkeypatch.setattr(kernel_traces.KernelTrace, "__call__", lambda self: self._function())
    plain = tensors(trained(name, overlap="off"))
    assert same(traced, plain)
    # A bias before batch normalisation has only rounding for a gradient, which Adam scales up.
    slack = 1e-3 if name == "networks" else 1e-5
    torch.testing.assert_close(tensors(quick), plain, rtol=1e-4, atol=slack)


@pytest.mark.parametrize("algorithm", ["PPO", "TRPO", "MERLIN", "TRAC"])
@pytest.mark.parametrize("env", ["Pendulum-v1", "CartPole-v1"])
def test_the_executor_gives_the_numbers_of_plain_torch_on_policy(algorithm, env, monkeypatch):
    def learned():
        model = OffPolicyRLAlgorithm(policy_class("fcnet", algorithm), env, nb_rollout_steps=40)
        model.learn(80, seed=3)
        return model

    monkeypatch.setattr(kernel_traces, "PAYING_CALLS", 1)
    quick = learned()
    (learner,) = quick._policy.learners.values()
    step = learner._value_step if algorithm == "TRPO" else learner._policy_step
    assert step._traces
    if algorithm != "MERLIN":  # whose memory makes other calls each time
        assert all(trace.kernels for _, trace in step._traces.values())
    monkeypatch.setattr(kernel_traces, "_can_record", lambda: False)
    torch.testing.assert_close(tensors(quick), tensors(learned()), rtol=1e-3, atol=1e-4)


def differing(*_, **__):
    raise AttributeError("as under another version of torch")


@pytest.mark.parametrize(
    ("part", "is_noticed_at_once"), [("tree_leaves", True), ("_varies", False), ("_plan", False)]
)
def test_plain_calls_replace_tapes_if_torch_differs(part, is_noticed_at_once, monkeypatch):
    monkeypatch.setattr(kernel_traces, "_compiler", lambda: None)
    quick = tensors(trained("flat"))
    monkeypatch.setattr(kernel_traces, part, differing)
    if is_noticed_at_once:
        monkeypatch.setattr(
            kernel_traces, "_can_record", cache(kernel_traces._can_record.__wrapped__)
        )
    with pytest.warns(match="updates are slower") if is_noticed_at_once else nullcontext():
        plain = trained("flat")
    assert not any(each.kernels for each in plain._policy.traces.values())
    assert same(quick, tensors(plain))


def test_adam_and_targets_need_no_private_kernel(monkeypatch):
    quick = tensors(trained("flat"))
    monkeypatch.delattr(torch, "_fused_adam_")
    monkeypatch.delattr(torch, "_foreach_lerp_")
    monkeypatch.setattr(optim, "_has_fused_adam", optim._has_fused_adam.__wrapped__)
    torch.testing.assert_close(tensors(trained("flat")), quick)


@pytest.mark.parametrize(("idle_cores", "overlaps"), [(1, True), (0, False)])
def test_a_second_thread_is_used_only_while_a_core_is_idle(idle_cores, overlaps, monkeypatch):
    monkeypatch.setattr(overlap, "TRIAL_SECONDS", 0.1)
    monkeypatch.setattr(overlap, "_idle_seconds", lambda: idle_cores * time.perf_counter())
    threads, chooser = [], overlap.Overlap("auto", 1)

    def work():
        threads.append(threading.current_thread())
        time.sleep(0.02)

    with chooser:
        for _ in range(12):
            chooser.start(work)
            time.sleep(0.02)
            chooser.finish()
    assert (threads[-1] is not threading.current_thread()) == overlaps


def test_evaluations_side_by_side_give_the_same_rows():
    def rows(mode):
        found = []
        algorithm = OffPolicyRLAlgorithm(
            FLAT["SAC"],
            "AntMaze",
            "AntMaze",
            nb_eval_episodes=2,
            horizon=5,
            overlap=mode,
            policy_kwargs=SMALL,
        )
        assert algorithm._evaluations[0].envs.thread_safe
        algorithm.learn(
            2, seed=0, initial_exploration_steps=8, callback=lambda *row: found.append(row)
        )
        return [(log, row["average_return"]) for log, row in found if log != "train"]

    assert rows("on") == rows("off")


def test_an_error_in_the_second_thread_reaches_the_caller():
    chooser = overlap.Overlap("on", 1)
    with chooser:
        chooser.start(lambda: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            chooser.finish()
