"""Environments that were written for other libraries."""

from array import array

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces, wrappers
from hypothesis import given
from hypothesis import strategies as st
from toys import FLAT, HIERARCHY, QUICK, SMALL, Counter, collected, rows_of

from hrl import RLAlgorithm, load_policy, maml_ppo
from hrl.cli.main import main
from hrl.config.policy import PolicySettings
from hrl.envs import make, registry
from hrl.envs.adapters.pictures import find_picture
from hrl.envs.spaces import Part
from hrl.envs.spec import AgentSpec
from hrl.errors import UserError
from hrl.hierarchy.controller import Controller


def task_of(env):
    return AgentSpec.of(registry.adapted(env, None))


def refusal(capsys, *words):
    with pytest.raises(SystemExit):
        main(list(words))
    (line,) = capsys.readouterr().err.splitlines()
    return line


# Pictures and spaces

KEYS = st.sampled_from(["a", "image", "observation", "z", "Z"])
VECTORS = st.one_of(
    st.integers(1, 3).map(lambda n: spaces.Box(-1, 1, (n,))),
    st.just(spaces.Box(0.5, 0.5, (2,))),  # constant
    st.just(spaces.Box(-1, 1, ())),
    st.just(spaces.Discrete(3, start=2)),
    st.just(spaces.MultiBinary(2)),
)


def nested(parts):
    """Any tree of `Dict` and `Tuple` with these leaves, in any order."""
    if len(parts) == 1:
        return st.just(parts[0])

    @st.composite
    def tree(draw):
        shuffled, cut = draw(st.permutations(parts)), draw(st.integers(1, len(parts) - 1))
        halves = [draw(nested(half)) for half in (shuffled[:cut], shuffled[cut:])]
        keys = draw(st.lists(KEYS, min_size=2, max_size=2, unique=True))
        pairs = list(zip(keys, halves, strict=True))
        return spaces.Dict(pairs) if draw(st.booleans()) else spaces.Tuple(halves)

    return tree()


def filled(space, picture, generator):
    """An observation, with its keys in any order."""
    if isinstance(space, spaces.Dict):
        keys = generator.permutation(list(space)).tolist()
        return {key: filled(space[key], picture, generator) for key in keys}
    if isinstance(space, spaces.Tuple):
        return tuple(filled(part, picture, generator) for part in space)
    space.seed(int(generator.integers(100)))
    return picture if space.shape == picture.shape else space.sample()


@given(
    st.data(), st.integers(5, 9), st.integers(5, 9), st.sampled_from(["hwc", "chw", "hw", "thwc"])
)
def test_the_convolutions_get_the_picture_wherever_and_however_it_lies(data, height, width, axes):
    generator = np.random.default_rng(height * width)
    pixels = generator.integers(256, size=(height, width, {"hw": 1, "thwc": 4}.get(axes, 3)))
    shown = {
        "hwc": lambda: pixels,
        "chw": lambda: pixels.transpose(2, 0, 1),
        "hw": lambda: pixels[..., 0],
        "thwc": lambda: np.stack([pixels[..., :2], pixels[..., 2:]]),
    }[axes]().astype(np.uint8)
    vectors = data.draw(st.lists(VECTORS, max_size=3))
    space = data.draw(nested([spaces.Box(0, 255, shown.shape, np.uint8), *vectors]))
    task = AgentSpec.from_spaces(space, spaces.Box(-1, 1, (1,)), lambda name: None)
    settings = PolicySettings.from_kwargs("TD3", False, {"model_type": "conv", "layers": [4]})
    controller = Controller(task, settings)
    seen = torch.from_numpy(task.flatten(filled(space, shown, generator)))[None]

    inputs = controller.levels[0].inputs(seen, None)
    network = controller.levels[0].inputs.config.network
    assert (network.image_height, network.image_width, network.image_channels) == pixels.shape
    np.testing.assert_allclose(inputs[0, : pixels.size], pixels.ravel() / 127.5 - 1, atol=1e-6)
    rest = inputs[0, pixels.size :]
    assert len(rest) == sum(map(spaces.flatdim, vectors))
    assert (rest.abs() <= 1).all()
    assert controller(seen, {})[0].isfinite().all()


@pytest.mark.parametrize(
    ("shape", "given", "found"),
    [
        ((7, 7, 20), (32, 32, 3), (7, 7, 20)),
        ((119, 8, 8), (32, 32, 3), (8, 8, 119)),
        ((3, 3, 20), (3, 3, 20), (3, 3, 20)),
        ((3, 3, 48, 64), (32, 32, 3), (48, 64, 9)),
    ],
)
def test_a_board_with_many_channels_keeps_its_rows_and_columns(shape, given, found):
    assert find_picture([Part((), shape)], given).shape == found


class Lamp(gymnasium.Env):
    """Pays for the side on which its picture is lit. The picture comes last, channels first."""

    observation_space = spaces.Dict(
        charge=spaces.Box(0, 1, (3,)), view=spaces.Box(0, 255, (2, 6, 8), np.uint8)
    )
    action_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side, view = self.np_random.choice([-1, 1]), np.zeros((2, 6, 8), np.uint8)
        view[..., :4] = 255 * (self.side < 0)
        self.seen = {"charge": np.full(3, 0.5, np.float32), "view": view}
        return self.seen, {}

    def step(self, action):
        return self.seen, float(action[0] * self.side), True, False, {}


def test_a_policy_learns_from_a_picture_beside_a_vector():
    kwargs = SMALL | {"model_type": "conv", "filters": [2], "kernel_sizes": [3], "strides": [4]}
    kwargs |= {"batch_size": 32, "actor_lr": 1e-2, "critic_lr": 1e-2, "act_fun": "elu"}
    algorithm = RLAlgorithm(FLAT["TD3"], Lamp, policy_kwargs=kwargs)
    algorithm.learn(200, seed=0, initial_exploration_steps=200)
    policy, env = load_policy(algorithm.save("itr")), Lamp()
    assert min(env.step(policy.act(env.reset(seed=seed)[0]))[1] for seed in range(6)) > 0.8
    with pytest.raises(UserError, match="image_height is 5, and the observation's picture has 6"):
        RLAlgorithm(FLAT["TD3"], Lamp, policy_kwargs=kwargs | {"image_height": 5})


# Wrappers


class Centred(gymnasium.ObservationWrapper):
    total = count = 0

    def observation(self, observation):
        self.total, self.count = self.total + observation, self.count + 1
        return observation - self.total / self.count


@pytest.mark.parametrize(
    ("wrapper", "flag"),
    [
        (wrappers.NormalizeObservation, "observations"),
        (wrappers.NormalizeReward, "rewards"),
        (Centred, "observations"),
    ],
)
def test_running_statistics_in_a_wrapper_are_refused(wrapper, flag):
    env = wrappers.TimeLimit(wrapper(gymnasium.make("Pendulum-v1")), 5)
    with pytest.raises(UserError, match=f"{wrapper.__name__} .* use --normalize_{flag}"):
        task_of(env)


class Noisy(gymnasium.ObservationWrapper):
    def observation(self, observation):
        return observation + np.random.default_rng().normal(size=3).astype(np.float32)


def test_noise_is_no_running_statistic():
    assert task_of(Noisy(gymnasium.make("Pendulum-v1"))).observation_size == 3


def test_frozen_statistics_and_stacked_frames_are_fine():
    env = wrappers.NormalizeObservation(gymnasium.make("Pendulum-v1"))
    env.update_running_mean = False
    assert task_of(wrappers.FrameStackObservation(env, 2)).observation_size == 6


def test_subgoals_are_not_read_through_a_wrapper_that_moves_their_entries():
    plain = task_of(make("AntMaze"))
    flat = task_of(wrappers.FlattenObservation(make("AntMaze")))
    assert (flat.subgoal_indices, flat.subgoal_bounds, flat.subgoal_thresholds) == (None,) * 3
    harmless = task_of(wrappers.TransformObservation(make("AntMaze"), dict, None))
    assert (harmless.subgoal_indices, harmless.subgoal_bounds) == (
        tuple(range(15)),
        plain.subgoal_bounds,
    )


def test_clip_action_keeps_the_inner_bounds():
    env = wrappers.RecordEpisodeStatistics(wrappers.ClipAction(gymnasium.make("Pendulum-v1")))
    assert task_of(env).action_bounds == ((-2,), (2,))


def test_a_stable_baselines_vector_is_named():
    from stable_baselines3.common.vec_env import DummyVecEnv

    with pytest.raises(UserError, match="a vector environment, a DummyVecEnv"):
        task_of(DummyVecEnv([Counter]))


# Conventions


class Errand(gymnasium.Env):
    """Tells its goal in `info`, and pays for an action near it."""

    observation_space = spaces.Box(-1, 1, (2,))
    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, size=2, shown=False):
        self.size, self.shown = size, shown

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.goal = np.full(self.size, np.random.choice([-0.5, 0.5]))  # noqa: NPY002
        self.seen = np.float32([0, -self.goal[0] * self.shown])
        return self.seen, {"goal": self.goal}

    def step(self, action):
        return self.seen, -abs(action[0] - self.goal[0]), True, False, {}


def test_a_goal_in_info_makes_a_goal_environment_that_is_learned():
    kwargs = SMALL | {"batch_size": 32, "actor_lr": 1e-2, "critic_lr": 1e-2}
    algorithm = RLAlgorithm(FLAT["TD3"], Errand, policy_kwargs=kwargs)
    algorithm.learn(300, seed=0, initial_exploration_steps=200)
    policy, env = load_policy(algorithm.save("itr")), registry.adapted(Errand(), None)
    assert AgentSpec.of(env).context_size == 2
    goals = [env.reset(seed=seed % 8)[0]["desired_goal"][0] for seed in range(16)]
    assert goals[:8] == goals[8:]  # though it draws from the global generator
    assert set(goals) == {-0.5, 0.5}
    assert min(env.step(policy.act(env.reset(seed=seed)[0]))[1] for seed in range(8)) > -0.2
    raw = Errand()
    with pytest.raises(UserError, match="pass the info of reset"):
        policy.act(raw.reset()[0])
    assert raw.step(policy.act(*raw.reset()))[1] > -0.2


def test_a_shorter_goal_is_added_only_if_the_observation_lacks_it():
    with pytest.warns(UserWarning, match="does not show"):
        assert [part.path for part in task_of(Errand(1)).parts] == [("observation",), ("goal",)]
    assert task_of(Errand(1, shown=True)).observation_size == 2


class Keyed(Errand):
    observation_space = spaces.Dict(arm=Errand.observation_space)

    def reset(self, **arguments):
        seen, info = super().reset(**arguments)
        return {"arm": seen}, {"goal": float(info["goal"][0])}


def test_a_number_in_info_joins_the_keys_of_an_observation():
    with pytest.warns(UserWarning, match="does not show"):
        env = registry.adapted(Keyed(), None)
    seen, info = env.reset(seed=0)
    assert AgentSpec.of(env).flatten(seen).tolist() == [0, 0, info["goal"]]


def test_a_wrapper_that_leaves_the_goal_in_info_behind_is_refused():
    with pytest.raises(UserError, match="FrameStackObservation changes the observation, but not"):
        task_of(wrappers.FrameStackObservation(Errand(), 2))
    assert (
        task_of(wrappers.FrameStackObservation(make("test_adapters:Errand"), 2)).context_size == 4
    )


class Drawers(gymnasium.Env):
    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(4)

    def action_masks(self):
        return [drawer not in self.opened for drawer in range(4)]

    def reset(self, *, seed=None, options=None):
        self.opened = set()
        return np.zeros(1, np.float32), {}

    def step(self, action):
        new = int(action) not in self.opened
        self.opened.add(int(action))
        return np.zeros(1, np.float32), float(new), len(self.opened) == 4, False, {}


def test_the_masks_of_sb3_contrib_are_used():
    replay = collected(FLAT["SAC"], lambda: wrappers.TimeLimit(Drawers(), 9), 40).replay
    assert replay.get("reward", torch.arange(40)).tolist() == [1] * 40


def test_masks_are_not_read_through_a_wrapper_that_changes_the_actions():
    with pytest.raises(UserError, match="give the wrapper an action_masks of its own"):
        task_of(wrappers.TransformAction(Drawers(), lambda action: 3 - action, None))


class Flagged(Counter):
    def __init__(self, flag):
        super().__init__()
        self.flag = flag

    def step(self, action):
        return self.t, 1.0, self.flag, False, {}


@pytest.mark.parametrize("flag", [np.array([True]), torch.tensor(True), 1, [True], np.float32(1)])
def test_a_flag_counts_in_any_form_that_holds_one_value(flag):
    assert collected(FLAT["TD3"], Flagged(flag), 3).replay.get("terminated", torch.arange(3)).all()


@pytest.mark.parametrize("flag", [np.array([True, False]), [False, False], {"a": False}, "False"])
def test_any_other_flag_is_named(flag):
    with pytest.raises(UserError, match=r"terminated is .*; return one True or False"):
        collected(FLAT["TD3"], Flagged(flag), 3)


class SignedSeed(Counter):
    def reset(self, *, seed=None, options=None):
        self.seed = array("i", [seed])[0]  # which overflows as C's int does
        return super().reset(seed=seed)


def test_seeds_are_kept_to_31_bits_where_they_must_be():
    env = registry.adapted(SignedSeed(), None)
    for seed, reached in ((2**31 + 5, 5), (2**31 - 1, 2**31 - 1)):
        env.reset(seed=seed)
        assert env.unwrapped.seed == reached


class Docks(gymnasium.Env):
    """Its goals are unbounded: a place, a speed that is 0 at every reset, and a constant."""

    goals = spaces.Box(-np.inf, np.inf, (3,))
    observation_space = spaces.Dict(observation=goals, achieved_goal=goals, desired_goal=goals)
    action_space = spaces.Box(0, 2, (1,))

    def reset(self, *, seed=None, options=None):
        self.goal = np.float32([10 * (seed % 2), 0, 7])
        return self.step([0])[0], {}

    def step(self, action):
        at = np.float32([0, action[0], 7])
        return (
            {"observation": at, "achieved_goal": at, "desired_goal": self.goal},
            0,
            False,
            True,
            {},
        )


def test_a_goal_box_has_a_width_where_the_resets_are_constant():
    with pytest.warns(UserWarning, match="goals come from the box"):
        goals = RLAlgorithm(HIERARCHY["SAC"], Docks, policy_kwargs=SMALL)._policy.controller.context
    # 0 to 10 with a margin of a tenth; the speeds of random play; a tenth of the widest range
    assert goals.half_range[[0, 2]].tolist() == pytest.approx([6, 0.6])
    assert goals.centre[[0, 2]].tolist() == pytest.approx([5, 7])
    assert 0.5 < goals.half_range[1] < 1.2


class Shaken(gymnasium.Wrapper):
    def reset(self, **arguments):
        self.steps = 0
        return self.env.reset(**arguments)

    def step(self, action):
        self.steps += 1
        if self.steps == 6:
            self.unwrapped.data.qvel[0] = 1e15
        return self.env.step(action)


@pytest.mark.parametrize("name", ["AntMaze", "HalfCheetah-v5"])
def test_a_blow_up_cuts_the_episode_and_is_not_stored(name):
    kwargs = SMALL | {"meta_period": 4, "goal_indices": 0, "goal_low": -1, "goal_high": 1}
    algorithm = RLAlgorithm(
        HIERARCHY["TD3"], Shaken(make(name)), nb_train_steps=0, policy_kwargs=kwargs
    )
    with pytest.warns(UserWarning, match="blew up"):
        algorithm.learn(12, "run", 0, initial_exploration_steps=0)
    replay, rows = algorithm._policy.replay, torch.arange(12)
    assert replay.get("present", rows).tolist() == ([True] * 5 + [False]) * 2
    assert replay.get("ended", rows)[[3, 4, 9, 10]].tolist() == [False, True] * 2
    assert not replay.get("terminated", rows).any()
    assert replay.decisions[0].duration[:12].tolist() == [4, 0, 0, 0, 1, 0] * 2
    assert replay.successor(rows[4:5]).equal(replay.get("observation", rows[5:6]))
    (row,) = rows_of("run/train.csv")
    assert (float(row["rollout/episode_steps"]), float(row["info_at_done/blew_up"])) == (5, 1)


def test_mamls_returns_stop_where_a_blow_up_cut_the_episode(monkeypatch):
    algorithm = RLAlgorithm(maml_ppo.FeedForwardPolicy, "HalfCheetahDir")
    copy = algorithm.get_exploration_policy()
    with pytest.warns(UserWarning, match="blew up"):
        played = copy.explore(Shaken(make("HalfCheetahDir")), episodes=2)
    monkeypatch.setattr(algorithm._policy.learner, "task_advantages", lambda steps, *_: steps)
    steps = algorithm._policy.advantages(copy.network, played.waves, 0)
    assert steps.continues.tolist() == [True, True, True, True, False] * 2


# Names


@pytest.mark.parametrize(
    ("name", "works", "options"),
    [
        ("PointMaze_UMaze-v3", "gymnasium_robotics:PointMaze_UMaze-v3", {}),
        (
            "gymnasium_robotics.mamujoco_v1",
            "pettingzoo:gymnasium_robotics.mamujoco_v1",
            {"scenario": "Hopper", "agent_conf": "3x1"},
        ),
    ],
)
def test_a_name_without_its_prefix_gets_the_one_that_works(name, works, options):
    from hrl.envs.adapters.libraries import name_that_works

    assert name_that_works(name) == f"use {works}"
    assert make(works, **options).reset(seed=0)


def test_an_unknown_name_shows_that_advice(capsys):
    assert "use pettingzoo:mpe2.simple_v4" in refusal(capsys, "check", "mpe2.simple_v4")


def broken_state():
    env = make("pettingzoo:mpe2.simple_spread_v4")
    env.state = lambda: None.hull
    return env


def test_a_state_that_raises_gets_one_line_whose_advice_works(capsys):
    words = ["train", "test_adapters:broken_state", "--policy", "multi-fcnet", "--maddpg", *QUICK]
    assert "use --no_global_state" in refusal(capsys, *words)
    main([*words, "--no_global_state", "--log_dir", "run"])
    assert rows_of("run/train.csv")[-1]["total/steps"] == "60"
