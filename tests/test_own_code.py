"""Ordinary torch code that users plug in: it trains, saves, resumes exactly and loads."""

import itertools
import random
from collections import Counter, defaultdict, deque, namedtuple
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

import numpy as np
import own_networks as mine
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from toys import FLAT, HIERARCHY, SMALL, Slider, batch_at, collected, same, tensors
from toys import Counter as Steps

from hrl import Learner, Method, RLAlgorithm, load_policy, maml_ppo, own, own_replay, ppo
from hrl.config.fields import options
from hrl.config.hierarchy import HierarchyConfig
from hrl.multiagent.sac import MultiFeedForwardPolicy
from hrl.networks.custom import OwnModule, OwnNetworks, track
from hrl.networks.draws import seeded_globals
from hrl.networks.optim import OwnOptimiser, TargetNetwork


def both(factory):
    return SMALL | {"actor_factory": factory, "critic_factory": factory}


HIERARCHICAL = SMALL | {"meta_period": 2}
CASES = {
    "tied": (FLAT["TD3"], Slider, both(mine.tied)),
    "lazy": (FLAT["SAC"], Slider, both(mine.lazy)),
    "mask": (HIERARCHY["TD3"], Slider, HIERARCHICAL | both(mine.Attention)),
    "drifting": (FLAT["TD3"], Slider, both(mine.Drifting)),
    "discrete": (FLAT["SAC"], "CartPole-v1", SMALL | {"critic_factory": mine.Drifting}),
    "warming": (FLAT["SAC"], Slider, SMALL | {"optimiser_factory": mine.warming}),
    "cycling": (ppo.FeedForwardPolicy, Slider, {"optimiser_factory": mine.cycling}),
    "groups": (FLAT["TD3"], Slider, SMALL | {"optimiser_factory": mine.Counting}),
    "replay": (own_replay.FeedForwardPolicy, Slider, SMALL | {"learner": mine.Annealed}),
    "rollouts": (own.FeedForwardPolicy, Slider, {"learner": mine.Annealed}),
    "method": (HIERARCHY["SAC"], Slider, HIERARCHICAL | {"method": mine.Encoded}),
    "noisy": (ppo.FeedForwardPolicy, Slider, {"actor_factory": mine.Noisy}),
    "team": (
        MultiFeedForwardPolicy,
        "pettingzoo:mpe2.simple_speaker_listener_v4",
        SMALL | {"critic_factory": mine.Attention, "optimiser_factory": mine.Counting},
    ),
}


def trained(case, steps, log_dir=None, seed=5, **loop):
    policy, env, kwargs = CASES[case]
    warm_up = {"initial_exploration_steps": 24}
    if policy.algorithm in ("PPO", "OWN"):
        kwargs, warm_up = kwargs | {"n_opt_epochs": 2, "n_minibatches": 2}, {}
        loop["nb_rollout_steps"] = 4
    elif policy.hierarchical:
        loop["meta_update_freq"] = 1
    algorithm = RLAlgorithm(policy, env, policy_kwargs=kwargs, **loop)
    algorithm.learn(steps, log_dir, seed, resume=bool(log_dir), **warm_up)
    return algorithm


def acted(controller, seen):
    with torch.no_grad(), seeded_globals(0, seen.device):
        return controller(seen, controller.initial_state(len(seen)))[0]


@pytest.mark.parametrize("case", CASES)
def test_a_run_resumes_exactly_and_its_policy_loads(case):
    whole = trained(case, 16)
    halfway = tensors(trained(case, 8, "run"))
    assert same(tensors(whole), tensors(trained(case, 16, "run")))
    assert not same(tensors(whole), halfway)

    kwargs, controller = CASES[case][2], whole._policy.controller
    factory = kwargs.get("actor_factory") or kwargs.get("critic_factory")
    loaded = load_policy("run", kwargs.get("method"), factory)._controller
    seen = torch.rand(2, whole._envs.team_spec.observation_size) + 0.5
    assert acted(controller, seen).equal(acted(loaded, seen))


@pytest.mark.parametrize("case", ["tied", "mask", "drifting", "method"])
@pytest.mark.slow
@pytest.mark.exports
def test_the_exported_policy_acts_alike(case):
    import onnxruntime

    from hrl.experiments.export import export

    trained(case, 8, "run")
    method, factory = (CASES[case][2].get(name) for name in ("method", "actor_factory"))
    export(Path("run"), None, Path("policy.onnx"), method, factory)
    session, seen = onnxruntime.InferenceSession("policy.onnx"), Slider().reset(seed=0)[0]
    inputs = {each.name: np.zeros((1, *each.shape[1:]), "f") for each in session.get_inputs()}
    inputs |= {f"observation/{key}": value[None].astype("f") for key, value in seen.items()}
    expected = load_policy("run", method, factory).act(seen)
    assert session.run(None, inputs)[0][0] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("factory", [mine.tied, mine.Attention, mine.Drifting])
def test_maml_trains_any_actor_and_its_copy_acts_alike(factory):
    kwargs = {"actor_factory": factory, "meta_batch_size": 1, "episodes_per_task": 1}
    algorithm = RLAlgorithm(maml_ppo.FeedForwardPolicy, "Navigation2D", policy_kwargs=kwargs)
    algorithm.learn(1, "run", seed=0)
    seen = np.array([0.3, -0.1], np.float32)
    expected = load_policy("run", factory=factory).act(seen)
    assert algorithm.get_exploration_policy().act(seen).tolist() == expected.tolist()


def networks(factory, seed):
    made = OwnNetworks(factory, 2, 1, None)
    target = TargetNetwork(made)
    made.initialise(torch.Generator().manual_seed(seed))
    target.update(1.0)
    return made, target


@pytest.mark.parametrize("factory", [mine.lazy, mine.Attention, mine.Drifting])
def test_a_target_begins_as_its_network_and_the_seed_decides_both(factory):
    x, (online, target) = torch.rand(3, 2), networks(factory, 1)
    assert target.network(x, False).equal(online(x, False))
    assert networks(factory, 1)[0](x, False).equal(online(x, False))
    assert not networks(factory, 2)[0](x, False).equal(online(x, False))


def test_a_target_moves_a_tied_layer_once_and_follows_a_replaced_buffer():
    online, target = networks(mine.tied, 1)
    before = online[0][1].bias.detach().clone()
    online[0][1].bias.detach().add_(1)
    target.update(0.25)
    torch.testing.assert_close(target.network[0][3].bias, before + 0.25)

    online, target = networks(mine.Drifting, 1)
    online[0].means = torch.full((1, 4), 8.0)
    target.update(0.25)
    assert target.network[0].means.tolist() == [[2, 2, 2, 2]]


def test_weights_of_ones_own_that_diverge_are_still_not_saved():
    algorithm = trained("mask", 1)
    algorithm._policy.controller.actors[0].network.own[0].last.bias.detach().fill_(torch.inf)
    with pytest.raises(ValueError, match=r"diverged.*last\.bias"):
        algorithm.save("itr")


@pytest.mark.parametrize(
    ("factory", "scale", "moves"),
    [
        (mine.halving, 1, [1, 0.5, 0.25]),
        (mine.halving, 0.1, [0.1, 0.05, 0.025]),
        (mine.warming, 0.1, [0.002, 0.004, 0.006]),
        (torch.optim.SGD, 0.1, [0.1, 0.1, 0.1]),
    ],
)
def test_a_schedule_holds_and_final_lr_scale_multiplies_it(factory, scale, moves):
    weight = nn.Parameter(torch.zeros((), dtype=torch.float64))
    optimiser, path = OwnOptimiser(factory, {"weight": weight}, 1.0), []
    optimiser.lr_scale = scale
    for _ in moves:
        optimiser.minimise(-weight)
        path.append(weight.item())
    assert path == pytest.approx(np.cumsum(moves))


def test_a_warm_start_begins_its_schedule_anew_at_its_own_rate():
    trained("warming", 8, "run")
    policy, env, kwargs = CASES["warming"]
    algorithm = RLAlgorithm(policy, env, policy_kwargs=kwargs | {"critic_lr": 0.05})
    algorithm.learn(1, ckpt_path="run", initial_exploration_steps=24)
    (group,) = algorithm._policy.learners[0].critic_optimiser._optimiser.param_groups
    assert group["lr"] == pytest.approx(0.05 / 50)


def test_a_method_keeps_what_setup_loads_and_drops_units_only_in_updates():
    first, second = (trained("method", 4, seed=s)._policy.controller.method for s in (1, 2))
    assert first.encoder[0].weight.tolist() == [[1]]
    assert first.head[2].bias.tolist() == [0.25]
    assert not first.head[2].weight.equal(second.head[2].weight)
    assert first.modes == {(False, True)}
    assert not first.head[1].training


class Lazy(Learner):
    def __init__(self, *sizes):
        super().__init__(*sizes)
        self.value = nn.LazyLinear(1)

    def loss(self, policy, batch): ...


class Iterating(Method):
    def setup(self):
        self.steps = itertools.count()


class Extra(nn.Linear):
    def get_extra_state(self):
        return {"version": 1}


@pytest.mark.parametrize(
    ("policy", "kwargs", "message"),
    [
        (own.FeedForwardPolicy, {"learner": Lazy}, "Lazy's value.weight has no shape yet"),
        (HIERARCHY["SAC"], {"method": Iterating}, "Iterating.steps, a count.*with a number"),
        (FLAT["SAC"], {"actor_factory": Extra}, "remove get_extra_state"),
        (FLAT["SAC"], {"actor_factory": nn.LSTM}, "whose output is a tuple"),
        (FLAT["SAC"], {"optimiser_factory": torch.optim.LBFGS}, "needs a closure"),
    ],
)
def test_what_could_not_train_or_resume_is_refused_at_the_start(policy, kwargs, message):
    with pytest.raises(ValueError, match=message):
        RLAlgorithm(policy, Slider, policy_kwargs=kwargs)


class Late(Learner):
    def loss(self, policy, batch):
        self.value = nn.Linear(batch.observation.shape[1], 1)
        return self.value(batch.observation).mean()


def test_a_network_that_a_loss_makes_is_refused_at_the_first_update():
    algorithm = RLAlgorithm(own_replay.FeedForwardPolicy, Slider, policy_kwargs={"learner": Late})
    with pytest.raises(ValueError, match="would never train; make it in __init__"):
        algorithm.learn(1, initial_exploration_steps=200)


Phase, Pair = Enum("Phase", "EARLY LATE"), namedtuple("Pair", "count items")


@dataclass(frozen=True, slots=True)
class Moments:
    mean: float
    seen: list


class Holder(OwnModule):
    def __init__(self):
        super().__init__()
        self.value, self.spare, self.phase, self.pair = None, 1, Phase.EARLY, Pair(0, [])
        self.moments, self.rng = Moments(0.0, []), random.Random(0)
        self.left = self.right = []
        self.shared = {"left": self.left}
        track(self, "Holder")


def reloaded(holder):
    (fresh := Holder()).load_state_dict(holder.state_dict())
    return fresh


KEYS = st.integers() | st.text(max_size=3) | st.tuples(st.integers(), st.booleans())
LEAVES = st.one_of(
    *(KEYS, st.none(), st.floats(), st.sampled_from([*Phase, torch.int8, np.float32(0.1)])),
    st.lists(st.floats(width=32), max_size=3).flatmap(
        lambda entries: st.sampled_from([np.array(entries), torch.tensor(entries)])
    ),
)
VALUES = st.recursive(
    LEAVES,
    lambda inner: st.one_of(
        *(st.lists(inner, max_size=3).map(kind) for kind in (list, tuple, lambda x: deque(x, 3))),
        *(
            st.dictionaries(KEYS, inner, max_size=3).map(k)
            for k in (dict, lambda x: defaultdict(list, x))
        ),
        *(st.builds(kind, inner, inner) for kind in (Pair, Moments)),
        st.lists(KEYS).map(Counter),
    ),
    max_leaves=8,
)


@given(VALUES, VALUES)
def test_any_plain_value_comes_back_with_its_types_whatever_was_there(value, earlier):
    holder, fresh = Holder(), Holder()
    holder.value, fresh.value = value, earlier
    fresh.load_state_dict(holder.state_dict())
    assert repr(fresh.value) == repr(value)


def test_only_changes_are_stored_and_shared_objects_stay_shared():
    holder = Holder()
    assert not holder.state_dict()
    holder.left.append(1)
    holder.right, holder.value = [2], holder.rng
    holder.pair.items.append(3)
    holder.rng.random()
    del holder.spare

    fresh = reloaded(holder)
    assert (fresh.left, fresh.right, fresh.pair) == ([1], [2], Pair(0, [3]))
    assert fresh.shared["left"] is fresh.left
    assert fresh.value is fresh.rng
    assert fresh.rng.random() == holder.rng.random()
    assert not hasattr(fresh, "spare")


def test_an_object_that_could_not_be_stored_stops_the_code_that_uses_it():
    holder = Holder()
    holder.value = torch.distributions.Normal(0, 1)
    with pytest.raises(ValueError, match="uses a Normal that it made during training"):
        reloaded(holder).value.sample()


class Nearness(Method):
    sign: float = 1.0

    def intrinsic_reward(self, level, before, after, target):
        def distance(observation):
            return (self.goals.project(observation) - target).norm(dim=-1)

        return distance(before) - distance(after) if self.sign > 0 else -distance(after)


class Stated(Nearness):
    def stops_at_termination(self, level):
        return self.sign < 0


KINDS = options(HierarchyConfig)["intrinsic_reward_type"].choices
NEVER_POSITIVE = ("negative_distance", "sparse")


@pytest.mark.parametrize(
    ("kwargs", "stops"),
    [
        *(
            ({"intrinsic_reward_type": k}, k.removeprefix("scaled_") not in NEVER_POSITIVE)
            for k in KINDS
        ),
        ({"method": Nearness}, True),
        ({"method": Nearness, "method_kwargs": {"sign": -1}}, False),
        (
            {
                "method": Nearness,
                "method_kwargs": {"sign": -1},
                "intrinsic_reward_type": "progress",
            },
            False,
        ),
        ({"method": Stated}, False),
        ({"method": Stated, "method_kwargs": {"sign": -1}}, True),
    ],
)
def test_a_termination_ends_a_return_whose_rewards_can_be_positive(kwargs, stops):
    kwargs = kwargs | {"meta_period": 5, "gamma": 0.5}
    policy = collected(HIERARCHY["TD3"], Steps(3, terminates=True), 4, kwargs)
    assert policy.controller.method.stops_at_termination(1) == stops
    if kwargs.get("intrinsic_reward_type") != "sparse":  # where reaching the goal ends it too
        assert batch_at(policy, 1, [1, 2]).discount.tolist() == [0.5, 0 if stops else 0.5]
