"""Other libraries' environments: EPyMARL's convention, MaMuJoCo, VMAS and vector environments."""

import json
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorWrapper
from gymnasium.wrappers.vector import NormalizeObservation
from team_toys import Shifts, filled, play, team
from toys import FLAT, SMALL, Counter, rows_of

from hrl import RLAlgorithm, load_policy
from hrl.cli.main import main
from hrl.envs import make
from hrl.envs.teams.protocol import is_team
from hrl.envs.traits import task_of
from hrl.errors import UserError
from hrl.multiagent.td3 import MultiFeedForwardPolicy
from hrl.training.environments import evaluation_batch

pytestmark = pytest.mark.filterwarnings("ignore:the agents' rewards differ")


@pytest.mark.parametrize(
    ("name", "algorithm", "agents"),
    [
        ("lbforaging:Foraging-8x8-2p-2f-coop-v3", "QMIX", 2),
        ("rware:rware-tiny-2ag-v2", "DQN", 2),
        ("mamujoco:HalfCheetah-2x3", "FACMAC", 2),
        ("vmas:balance", "MAPPO", 3),
    ],
)
def test_the_bare_command_takes_the_team_preset_and_its_run_is_scored(name, algorithm, agents):
    short = "--nb_rollout_steps 8" if "PPO" in algorithm else "--initial_exploration_steps 300"
    flags = f"--total_steps 16 --num_envs 2 --horizon 5 --nb_eval_episodes 2 {short} --log_dir run"
    main(["train", name, "--alg", algorithm, "--policy", "multi-fcnet", *flags.split()])
    main(["eval", "run", "--env_name", name, "--num_rollouts", "1"])

    assert json.loads(Path("run/run.json").read_text())["preset"] == "team"
    assert sum(key.startswith("return/") for key in rows_of("run/eval_0.csv")[-1]) == agents
    env = make(name)
    assert len(load_policy("run").act(*env.reset(seed=0))) == agents


@pytest.mark.parametrize(
    ("env", "kept"),
    [("pettingzoo:mpe2.simple_spread_v4", False), (partial(Shifts, state=True), True)],
)
def test_the_preset_drops_a_global_state_only_if_it_repeats_the_observations(env, kept):
    settings = {"shared": True, "maddpg": True}
    algorithm = RLAlgorithm(
        MultiFeedForwardPolicy, env, [], num_envs=1, policy_kwargs=settings, preset="team"
    )
    assert (algorithm._policy.team_spec.state is not None) == kept


class Dropping(Shifts):
    """All leave at a random step, with no flag."""

    def step(self, actions):
        result = super().step(actions)
        self.agents = [] if self.rng.random() < 0.1 else self.agents
        return result


class Unlike(Shifts):
    def action_space(self, agent):
        return spaces.Discrete(2) if agent == "a0" else super().action_space(agent)


@pytest.mark.parametrize(
    ("env", "horizon"),
    [
        (partial(Shifts, [(0, 9), (0, 99)], 30), 30),
        (partial(Shifts, [(0, 12)] * 2, 1000), None),  # all die, always at the same step
        (partial(Dropping, [(0, 2000)] * 2, 1000), None),
    ],
)
def test_only_a_truncation_at_one_length_is_taken_for_the_time_limit(env, horizon):
    assert task_of(env, None).traits().horizon == horizon


def test_the_preset_fits_every_agents_actions_and_a_typed_size():
    mixed = RLAlgorithm(MultiFeedForwardPolicy, Unlike, [], num_envs=1, preset="team")
    assert not any(member.learners[0].has_q_per_action for member in mixed._policy.members)

    settings, env = {"shared": True, "n_agents": 10}, partial(Shifts, slots=3)
    crowd = RLAlgorithm(MultiFeedForwardPolicy, env, [], policy_kwargs=settings, preset="team")
    assert crowd._spec.run.total_steps == 320_000  # 3M / 10, in 40 logs of whole thousands


def test_a_warm_start_across_sizes_needs_a_policy_without_ids():
    small, large = (partial(Shifts, [(0, 9)] * count) for count in (2, 3))
    with pytest.raises(UserError, match=r"ids for 2 agents.*--no_agent_ids"):
        team(large, "FACMAC").load(team(small, "FACMAC").save("small"))


def test_an_algorithm_for_teams_needs_no_policy_flag():
    flags = "--alg vdn --total_steps 1 --initial_exploration_steps 1 --no_evaluate --log_dir run"
    main(["train", "lbforaging:Foraging-5x5-2p-1f-v3", *flags.split()])
    assert json.loads(Path("run/run.json").read_text())["policy_name"] == "MultiFeedForwardPolicy"


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("Foraging-8x8-2p-2f-coop", "use lbforaging:Foraging-8x8-2p-2f-coop-v3"),
        ("vmas:balanse", r"no scenario 'balanse' \(did you mean balance"),
        ("mamujoco:HalfCheeta-2x3", "did you mean HalfCheetah"),
        ("mamujoco:HalfCheetah", "write mamujoco:HalfCheetah-2x3"),
        ("mamujoco:HalfCheetah-5x5", "cannot divide HalfCheetah as 5x5"),
    ],
)
def test_a_wrong_name_gets_the_right_one(name, message):
    with pytest.raises(UserError, match=message):
        make(name)


# EPyMARL


def test_foraging_is_the_librarys_own_and_its_time_limit_truncates():
    name = "lbforaging:Foraging-8x8-2p-2f-coop-v3"
    ours, rng = make(name), np.random.default_rng(0)
    for seed in range(30):  # after other episodes, as in a new environment
        theirs = gymnasium.make(name, disable_env_checker=True)
        np.testing.assert_equal(
            tuple(ours.reset(seed=seed)[0].values()), theirs.reset(seed=seed)[0]
        )
    for _ in range(50):
        actions = tuple(rng.integers(6, size=2))
        seen, paid, terminated, truncated, _ = ours.step(
            dict(zip(ours.agents, actions, strict=True))
        )
        observations, rewards, done, *_ = theirs.step(actions)
        np.testing.assert_equal(
            [tuple(seen.values()), list(paid.values())], [observations, rewards]
        )
    assert (done, terminated["agent_1"], truncated["agent_1"]) == (True, False, True)


class Pair(gymnasium.Env):
    """Tuples of eleven entries, where entry k sees k."""

    observation_space = spaces.Tuple([spaces.Box(0, 20, (1,))] * 11)
    action_space = spaces.Tuple([spaces.Discrete(2)] * 11)

    def __init__(self, rewards=1.0):
        self.rewards = rewards

    def reset(self, *, seed=None, options=None):
        return tuple(np.arange(11, dtype="f4")[:, None]), {}

    def step(self, actions):
        self.taken = actions
        return self.reset()[0], self.rewards, True, False, {}


class Skirmish(Pair):
    """As SMAC: one reward for all, masks and a state from methods."""

    n_agents = 11

    def get_avail_actions(self):
        return [[k != 10, k == 10] for k in range(11)]

    def get_state(self):
        return np.array([5.0, 6.0])


def test_a_tuple_is_a_team_if_it_pays_each_agent_or_counts_them():
    assert not is_team(make(Pair))
    assert is_team(make(Pair, rewards=list(range(11))))

    env = Skirmish()
    policy = filled(env, 4, name="QMIX")
    assert env.taken == (0,) * 10 + (1,)
    assert policy.leader.replay.columns["observation"][0, 0, :, 0].tolist() == list(range(11))
    assert policy.global_states.replay.columns["observation"][0].tolist() == [[[5, 6]]]
    assert policy.leader.steps.columns["reward"][0].item() == 1
    assert policy.leader.steps.columns["terminated"][0].item()


def test_a_tuple_that_is_taken_as_one_agent_under_a_teams_policy_is_pointed_out(capsys):
    RLAlgorithm(FLAT["TD3"], Pair, Pair)
    team(Pair, "QMIX")
    assert capsys.readouterr().err.count("give it the attribute n_agents = 11") == 1


def test_flags_by_agent_end_the_episode_once_every_agent_has_one():
    class Dying(Skirmish):
        def step(self, actions):
            seen, reward, *_ = super().step(actions)
            return seen, reward, np.arange(11) < 5, np.arange(11) >= 5 + actions[0], {}

    env = make(Dying)
    env.reset(seed=0)
    env.step(dict.fromkeys(env.agents, 1))
    _, _, terminated, truncated, _ = env.step(dict.fromkeys(env.agents, 0))
    assert (env.agents, any(terminated.values()), all(truncated.values())) == ([], False, True)


# VMAS


def test_each_copy_of_vmas_plays_as_a_lone_one_with_its_seed():
    algorithm = team("vmas:navigation", "FACMAC", loop={"num_envs": 3, "horizon": 4})
    envs, lone = algorithm._envs, make("vmas:navigation")
    envs.reset(range(3), lambda i: 10 + i)
    lone.reset(seed=12)
    for actions in np.random.default_rng(0).uniform(-1, 1, (4, 12, 2)).astype("f4"):
        outcome = envs.step(actions)
        seen, paid, *_ = lone.step(dict(zip(lone.agents, actions[8:], strict=True)))
        np.testing.assert_allclose(outcome.observation[8:, :-4], list(seen.values()), atol=1e-6)
        np.testing.assert_allclose(outcome.reward[8:], list(paid.values()), atol=1e-6)
    assert envs._arrays.simulator.num_envs == 3
    assert (outcome.ended.all(), outcome.terminated.any()) == (True, False)


@pytest.mark.parametrize(
    "options",
    [
        {"continuous_actions": False, "multidiscrete_actions": True, "dict_spaces": True},
        {"wrapper": "gymnasium_vec", "terminated_truncated": True},
    ],
)
def test_the_users_own_vmas_simulator_brings_its_copies(options):
    vmas = pytest.importorskip("vmas")
    if "wrapper" in options:
        pytest.importorskip("shimmy")
    build = partial(vmas.make_env, "dispersion", 3, max_steps=3, **options)
    algorithm = team(build, "FACMAC")
    algorithm.learn(6, seed=0, initial_exploration_steps=12)
    assert algorithm._policy.loop.num_envs == 3
    assert len(play(load_policy(algorithm.save("team")), make(build))) == 3


# Gymnasium's vector environments


class Fresh(Counter):
    """Gymnasium keeps no copy of a final observation, so this makes one."""

    def step(self, action):
        observation, *rest = super().step(action)
        return observation.copy(), *rest


def counters(mode, wrapped=False):
    """One copy terminates after 2 steps, and the other is truncated after 3."""
    makers = partial(Fresh, 2, True, {"length": 2}), partial(Fresh, 3, info={"length": 3})
    env = SyncVectorEnv(makers, autoreset_mode=mode)
    return VectorWrapper(env) if wrapped else env  # then only DISABLED promises a reset by mask


@pytest.mark.parametrize("wrapped", [False, True])
@pytest.mark.parametrize("mode", AutoresetMode)
def test_every_autoreset_mode_gives_the_true_transitions(mode, wrapped):
    env = partial(counters, mode, wrapped)
    algorithm = RLAlgorithm(FLAT["TD3"], env, env, 0, nb_eval_episodes=3, policy_kwargs=SMALL)
    algorithm.learn(2, "run", seed=0, initial_exploration_steps=30)
    replay = algorithm._policy.replay
    rows = replay.decisions[0].since(0)
    columns = [replay.get(name, rows) for name in ("observation", "reward", "terminated", "ended")]
    steps = torch.column_stack([rows % 2, *columns, replay.successor(rows)]).int().tolist()

    # Each row is the copy, t, the reward, terminated, ended and the next t.
    first, second = (
        [(0, 0, 1, 0, 0, 1), (0, 1, 2, 1, 1, 2)],
        [(1, 0, 1, 0, 0, 1), (1, 1, 2, 0, 0, 2)],
    )
    assert set(map(tuple, steps)) == {*first, *second, (1, 2, 3, 0, 1, 3)}
    # Where a step resets, the first 11 steps hold 8 and 9 transitions. Both copies then end, so
    # they are reset at once, and the other 5 steps hold 4 transitions of each.
    assert len(steps) == (25 if wrapped and mode is AutoresetMode.NEXT_STEP else 32)
    (evaluation,) = rows_of("run/eval_0.csv")
    assert float(evaluation["average_return"]) == (3 + 6 + 3) / 3
    assert float(evaluation["info_at_done/length"]) == pytest.approx(7 / 3)


def test_a_native_vector_environment_is_trained_checked_and_scored(capsys):
    name, options = "gymnasium:make_vec", ["--env_kwargs", '{"id": "CartPole-v1", "num_envs": 4}']
    flags = "--alg DQN --total_steps 400 --initial_exploration_steps 400 --log_dir run"
    main(["train", name, *options, *flags.split()])
    main(["eval", "run", "--env_name", name, *options, "--num_rollouts", "5"])
    main(["check", name, *options])

    (row,) = rows_of("run/train.csv")
    assert 8 < float(row["rollout/return"]) == float(row["rollout/episode_steps"])
    assert "one of 2" in capsys.readouterr().out


class Deaf(VectorWrapper):
    def reset(self, *, seed=None, options=None):
        return self.env.reset(seed=seed)

    @property
    def unwrapped(self):
        return self


class Strict(gymnasium.Env):
    """Allows one random action at each step, for a random number of steps."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(3)

    def __init__(self, form=np.array):
        self.form = form

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.allowed = self.np_random.integers(3)
        return 0, {"action_mask": self.form([int(k == self.allowed) for k in range(3)])}

    def step(self, action):
        assert action == self.allowed
        return 0, 1.0, self.np_random.random() < 0.2, False, self.reset()[1]


class Asked(Strict):
    def action_masks(self):
        return np.arange(3) == self.allowed


@pytest.mark.parametrize("form", [np.array, list])
@pytest.mark.parametrize("mode", AutoresetMode)
def test_no_copy_gets_a_masked_action_even_while_it_is_idle(mode, form):
    env = partial(SyncVectorEnv, [partial(Strict, form)] * 4, autoreset_mode=mode)
    algorithm = RLAlgorithm(FLAT["TD3"], env, env, 0, nb_eval_episodes=14, policy_kwargs=SMALL)
    algorithm.learn(4, "run", seed=0, initial_exploration_steps=60)
    assert float(rows_of("run/eval_0.csv")[0]["average_return"]) > 2
    alone = make(env)
    action = load_policy("run").act(*alone.reset(seed=0))
    assert alone.step(action)[1] == 1


def undeclared():
    env = counters(AutoresetMode.NEXT_STEP)
    env.metadata = {}
    return env


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (lambda: SyncVectorEnv([Asked] * 2), {}, r'give the mask as info\["action_mask"\]'),
        (undeclared, {}, "has no autoreset_mode.*give a function that makes a single"),
        (lambda: Deaf(counters(AutoresetMode.DISABLED)), {}, "resets other copies too"),
        (partial(counters, AutoresetMode.SAME_STEP, True), {"horizon": 2}, "cannot reset one copy"),
        (partial(counters, AutoresetMode.NEXT_STEP), {"num_envs": 3}, "has 2 copies; leave it out"),
        (lambda: NormalizeObservation(counters("NextStep")), {}, "use --normalize_observations"),
    ],
)
def test_a_vector_environment_that_cannot_be_followed_is_refused(env, settings, message):
    with pytest.raises(UserError, match=message):
        RLAlgorithm(FLAT["TD3"], env, **settings)


def test_success_at_any_step_and_masks_come_from_a_vectors_info():
    class Blink(Counter):
        action_space = spaces.Discrete(3)

        def step(self, action):
            *rest, _ = super().step(action)
            return *rest, {"is_success": self.t[0] == 1, "action_mask": np.array([0, 1, 0])}

    envs = evaluation_batch(lambda: make(lambda: SyncVectorEnv([partial(Blink, 2)] * 2)), None, 2)
    envs.reset([0, 1], lambda i: i)
    assert envs.step(np.ones((2, 3))).observation[:, 1:].tolist() == [[0, 1, 0]] * 2
    episode = envs.step(np.ones((2, 3))).episodes[1]
    assert (episode.success, episode.any_step_success) == (0, 1)
