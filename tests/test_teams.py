"""Teams from the outside: every form trains, learns, saves and acts."""

import re
from functools import partial
from itertools import product

import numpy as np
import pytest
from pettingzoo import AECEnv
from team_toys import FLAT_TEAM, HIERARCHY_TEAM, Doors, Shifts, Split, Unequal, play, team
from toys import FLAT, HIERARCHY, QUICK, SMALL, Slider, rows_of, same, script_main, tensors

from hrl import OffPolicyRLAlgorithm, load_policy
from hrl.cli import parse_options
from hrl.cli.main import main
from hrl.config.run import LoopConfig
from hrl.envs import make
from hrl.envs.array_batch import ArrayBatch
from hrl.envs.teams.batch import TeamBatch
from hrl.inference import load_controller
from hrl.training.environments import training_envs
from hrl.training.evaluation import play as evaluate

SPREAD = "pettingzoo:mpe2.simple_spread_v4"
COMING_AND_GOING = [(0, 2), (0, 9), (1, 9), (3, 5)]
FORMS = [
    pytest.param(
        {"name": name, "shared": shared, "maddpg": maddpg, "hierarchical": hierarchical},
        id=name + "-shared" * shared + "-maddpg" * maddpg + "-hierarchy" * hierarchical,
    )
    for name, shared, maddpg, hierarchical in product(FLAT_TEAM, *[(False, True)] * 3)
]
BRISK = {"layers": [64, 64], "batch_size": 64, "actor_lr": 3e-3, "critic_lr": 3e-3}
BRISK |= {"final_lr_scale": 0.1, "maddpg": True}


@pytest.mark.parametrize("form", FORMS)
def test_each_of_the_sixteen_trains_saves_loads_and_acts(form):
    env = partial(Unequal, COMING_AND_GOING, length=7)
    loop = {"eval_env": env, "nb_eval_episodes": 2, "num_envs": 2, "meta_update_freq": 1}
    algorithm = team(env, loop=loop, **form)
    algorithm.learn(2, seed=0, initial_exploration_steps=80)
    before = tensors(algorithm)
    algorithm.learn(6, "run")
    after = tensors(algorithm)

    actors = [name for name in after if re.search(r"actor_\d.network.weight", name)]
    assert len(actors) == 2 * (1 + form["hierarchical"]) * (1 if form["shared"] else 4)
    assert not any(before[name].equal(after[name]) for name in actors)
    assert float(rows_of("run/eval_0.csv")[0]["return/a3"]) == 44 + 45
    steps = play(load_policy("run"), env())  # which checks each action against its space
    assert [len(actions) for actions, _ in steps] == [2, 3, 2, 3, 3, 2, 2]

    other = team(env, loop=loop, **form)
    other.load("run")
    assert same(tensors(other), after)


@pytest.mark.parametrize("form", FORMS[:8])
def test_a_loaded_team_acts_as_it_was_evaluated(form):
    class Paid(Shifts):
        def pay(self, agent, action):
            return float(action[0])

    env = partial(Paid, COMING_AND_GOING, length=7)
    team(env, loop={"eval_env": env, "nb_eval_episodes": 1}, **form).learn(
        20, "run", 0, 20, 20, 20, 40
    )
    total = sum(sum(rewards.values()) for _, rewards in play(load_policy("run"), env()))
    assert total == pytest.approx(float(rows_of("run/eval_0.csv")[0]["team_return"]), abs=1e-5)


@pytest.mark.parametrize("name", FLAT)
@pytest.mark.parametrize("hierarchical", [False, True])
@pytest.mark.parametrize("shared", [False, True])
def test_maddpg_with_one_agent_is_the_plain_algorithm(name, hierarchical, shared):
    def trained(policy, **kwargs):
        algorithm = OffPolicyRLAlgorithm(policy, Slider, policy_kwargs=SMALL | kwargs)
        algorithm.learn(30, seed=3, initial_exploration_steps=120)
        return tensors(algorithm)

    alone, teams = (HIERARCHY, HIERARCHY_TEAM) if hierarchical else (FLAT, FLAT_TEAM)
    assert same(trained(alone[name]), trained(teams[name], shared=shared, maddpg=True))


@pytest.mark.parametrize(("name", "shared"), list(product(FLAT_TEAM, (False, True))))
def test_maddpg_finds_the_optimum_of_a_two_agent_game(name, shared):
    def actions(path):
        (chosen, _), *_ = play(load_policy(algorithm.save(path)), Split())
        return [chosen["a0"][0], chosen["a1"][0]]

    cool = {"initial_temperature": 0.05} if name == "SAC" else {"noise": 0.3}
    settings = BRISK | cool | {"shared": shared, "normalize_observations": shared}
    algorithm = team(Split, name, **settings)
    assert actions("before") != pytest.approx([0.6, -0.4], abs=0.3)
    algorithm.learn(250 if name == "SAC" else 400, seed=0, initial_exploration_steps=400)
    assert actions("after") == pytest.approx([0.6, -0.4], abs=0.12)


@pytest.mark.parametrize("form", FORMS[:8])
def test_the_order_of_a_dictionary_changes_nothing(form):
    def trained(backwards):
        algorithm = team(partial(Unequal, COMING_AND_GOING, 7, backwards), **form)
        algorithm.learn(12, seed=0, initial_exploration_steps=70)
        policy = load_policy(algorithm.save(str(backwards)))
        return tensors(algorithm), play(policy, Unequal(COMING_AND_GOING, 7, backwards))

    (first, played), (second, played_backwards) = trained(False), trained(True)
    assert same(first, second)
    np.testing.assert_equal(played, played_backwards)


@pytest.mark.parametrize("form", FORMS)
def test_a_masked_action_is_never_chosen(form):
    """`Doors` checks each action: in warm-up, exploration, evaluation and a loaded policy."""
    env = partial(Doors, form["shared"] == form["maddpg"], length=7)
    held = {} if form["hierarchical"] else {"action_repeat": 3}
    loop = {"eval_env": env, "nb_eval_episodes": 3}
    team(env, loop=loop, random_action_rate=0.3, **held, **form).learn(20, "run", 0, 20, 20, 20, 40)
    policy = load_policy("run")
    assert all(len(play(policy, env(), seed)) == 7 for seed in range(3))


@pytest.mark.parametrize("hierarchical", [False, True])
def test_a_shared_actor_trained_with_three_agents_acts_for_six(hierarchical):
    six = partial(Shifts, [(0, 9)] * 6)
    loop = {"eval_env": six, "nb_eval_episodes": 1}
    algorithm = team(Shifts, "SAC", hierarchical, loop, shared=True, maddpg=True)
    algorithm.learn(10, "run", 0, initial_exploration_steps=40)
    assert "return/a5" in rows_of("run/eval_0.csv")[0]

    policy = load_policy("run")
    for (few, _), (many, _) in zip(play(policy, Shifts()), play(policy, six()), strict=True):
        assert len(many) == 6
        assert all(many[agent] == pytest.approx(few[agent], abs=1e-6) for agent in few)

    larger = team(six, "SAC", hierarchical, shared=True, maddpg=True)
    with pytest.warns(UserWarning, match="only its actors are taken"):
        larger.load("run")
    np.testing.assert_equal(play(load_policy(larger.save("six")), six()), play(policy, six()))


def test_logs_give_the_mean_the_teams_and_each_agents_return():
    team(partial(Shifts, [(0, 1), (0, 9)], 2)).learn(40, "run", 0, initial_exploration_steps=0)
    row = {name: float(value) for name, value in rows_of("run/train.csv")[0].items()}

    assert (row["rollout/return/a0"], row["rollout/return/a1"]) == (11, 21 + 22)
    assert row["rollout/team_return"] == 54
    assert row["rollout/return"] == (11 + 21) / 2 + 22
    assert row["agents/a0/level_0/reward"] == 11
    assert 21 < row["agents/a1/level_0/reward"] < 22


def test_an_agent_may_be_away_for_longer_than_replay_reaches():
    algorithm = team(partial(Shifts, [(0, 10), (0, 99)], 99), buffer_size=20)
    algorithm.learn(60, "run", 0, 20, initial_exploration_steps=0)
    assert [row["agents/a0/level_0/q"] == "nan" for row in rows_of("run/train.csv")] == [0, 0, 1]


def test_the_scripts_train_on_mpe_and_on_a_single_agent_environment():
    flags = [*QUICK, "--verbose", "0", "--maddpg", "--alg", "SAC"]
    flat = parse_options("", "", [SPREAD, *flags, "--shared", "--log_dir", "flat"], multiagent=True)
    script_main("run_multi_fcnet")(flat, "data")
    assert len(play(load_policy("flat"), make(SPREAD, N=3))) == 25

    alone = parse_options("", "", ["Point2DEnv", *flags, "--log_dir", "one"], multiagent=True)
    script_main("run_multi_hrl")(alone, "data")
    env = make("Point2DEnv")
    assert env.action_space.contains(load_policy("one").act(env.reset(seed=0)[0]))


def test_batched_rings_give_what_lone_environments_give():
    name, loop = "multiagent-ring_small-fast", {"env_kwargs": {"automated": 3}, "horizon": 20}
    algorithm = team(name, loop=loop, shared=True, maddpg=True)
    _, controller = load_controller(algorithm.save("start"))
    arrays = training_envs(name, LoopConfig(num_envs=2, **loop), algorithm._settings)
    lone = TeamBatch([make(name, automated=3, horizon=20) for _ in range(2)], arrays.team_spec)

    assert isinstance(arrays, ArrayBatch)
    played = [evaluate(controller, envs, 3, 0, True) for envs in (arrays, lone)]
    for batched, single in zip(*played, strict=True):
        assert batched.returns == pytest.approx(single.returns)
        assert batched.info == pytest.approx(single.info)


class Mixed(Shifts):
    def action_space(self, agent):
        return (Doors if agent == "a0" else Shifts).action_space(self, agent)


class TurnBased(AECEnv):
    possible_agents = ("white", "black")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("test_teams:Mixed --shared", "cannot share a policy; use --no_shared"),
        ("team_toys:Shifts --shared --n_agents 2", "3 agents are present.*--n_agents 3"),
        ('team_toys:Shifts --env_kwargs {"slots":3}', "no possible_agents.*use --shared"),
        ("test_teams:TurnBased", "turn-based"),
        (
            "team_toys:Shifts --maddpg --buffer_size 100000000000",
            "GB for replay.*buffer_size below",
        ),
        ("team_toys:Shifts --shared --maddpg --n_agents 10000 --batch_size 9000", "no --maddpg"),
        ("team_toys:Shifts --policy fcnet", "several agents; use run_multi_fcnet.py"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_no_run(words, message, capsys, tmp_path):
    with pytest.raises(SystemExit, match="2"):
        main(["train", "--policy", "multi-fcnet", *words.split(), "--log_dir", "run"])
    (line,) = capsys.readouterr().err.splitlines()
    assert re.search(message, line)
    assert not (tmp_path / "run").exists()
