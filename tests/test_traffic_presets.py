"""The presets `driving` and `signals`, the twin, and what a run on a road shows and keeps."""

import json
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest
from crossing import DRIVING, SIGNALS, flow, road
from roads import OWN_ROAD, figures, opened
from test_presets import taken
from test_traffic_tasks import FAMILIES
from toys import QUICK, ROOT, rows_of

from hrl import RLAlgorithm, td3
from hrl.cli.main import main
from hrl.envs import make
from hrl.experiments.scores.scoring import score

pytestmark = pytest.mark.usefixtures("trials_in_this_process")


@pytest.mark.parametrize("alg", ["TD3", "SAC", "PPO"])
@pytest.mark.parametrize(
    ("command", "policy", "preset"),
    [
        ("ring0", "fcnet", "driving"),
        ("multiagent-ring_small --shared --maddpg", "multi-fcnet", "driving"),
        (f"sumo:{OWN_ROAD} --shared", "multi-fcnet", "driving"),
        ("yan:bottleneck --shared", "multi-fcnet", "driving"),
        ("sumo-rl:cologne3", "multi-fcnet", "signals"),
        ("flow:singleagent_traffic_light_grid", "fcnet", "signals"),
    ],
    ids=range(6),
)
def test_a_road_takes_its_preset_unasked_and_evaluates(command, policy, preset, alg):
    args = taken(command, policy, alg)
    assert (args.preset, args.evaluate, args.env_kwargs) == (preset, True, None)
    assert args.total_steps == 3 * args.eval_interval


@pytest.mark.parametrize(
    ("name", "repeat", "gamma", "lam"),
    [
        ("multiagent-ring0", 20, 0.98, 0.939),  # 2 s; 33 s are 16.5 decisions
        ("multiagent-figureeight0", 13, 0.987, 0.961),  # 4 m/s take 1.3 s at 3 m/s2
        ("yan:bottleneck", 2, 0.978, 0.933),  # 1 s at 4.5 m/s2; its agents linger for 15 s
    ],
)
def test_the_time_scales_follow_from_the_road(name, repeat, gamma, lam):
    args = taken(f"{name} --shared", "multi-fcnet", "PPO")
    assert (args.action_repeat, args.gamma, args.lam) == (repeat, gamma, lam)


def test_a_manager_decides_as_often_as_a_flat_policy_acts():
    args = taken("highway-v1", "hrl", "TD3")
    assert (args.preset, args.meta_period, args.action_repeat) == ("driving", 5, 1)
    assert args.gamma == [0.98, 0.8]


@pytest.mark.parametrize("name", FAMILIES, ids=lambda name: name.split("/")[0])
def test_the_stated_step_length_is_the_roads(name):
    with opened(name, **FAMILIES[name]) as env:
        env.reset(seed=0)
        built = env._episode.road
        assert env.scenario.step_length == pytest.approx(built.dt * built.substeps)


@pytest.mark.parametrize(
    ("flags", "twin"),
    [
        ("", True),
        ("--no_twin", False),
        ("--preset none", False),
        ("--total_steps 384000", True),  # 256 episodes of 1500 steps
        ("--total_steps 383999", False),
        ("--env_processes 2 --num_envs 2", False),
        ('--env_kwargs {"simulator":"sumo"}', False),
    ],
)
def test_when_a_ring_trains_on_its_twin(flags, twin):
    args = taken(f"ring_small {flags}", "fcnet")
    assert (args.twin, args.num_envs == 256) == (twin, twin)


@pytest.mark.parametrize(
    ("options", "lengths"), [({}, [205, 305]), ({"lengths": [240, 250]}, None)]
)
def test_the_twin_trains_on_more_lengths_and_sumo_evaluates(options, lengths):
    algorithm = RLAlgorithm(td3.FeedForwardPolicy, "ring0", preset="driving", env_kwargs=options)
    training = algorithm._envs.envs[0].scenario
    evaluated = [each.envs.envs[0].scenario for each in algorithm._evaluations]
    algorithm.close()
    assert (training.simulator, training.lengths) == ("numpy", lengths or options["lengths"])
    assert {each.simulator for each in evaluated} == {"sumo"}


def own_ring():
    return make("ring_small")


@pytest.mark.parametrize(
    ("name", "twin"), [("hrl/ring_small-v0", True), ("test_traffic_presets:own_ring", False)]
)
def test_a_ring_trains_under_its_other_names(name, twin):
    words = ["--total_steps", "2", "--initial_exploration_steps", "0", "--no_evaluate"]
    main(["train", name, *words, "--preset", "driving", "--log_dir", "run"])
    assert json.loads(Path("run/run.json").read_text())["loop"]["twin"] == twin


def test_a_road_without_a_twin_refuses_the_flag():
    with pytest.raises(ValueError, match="only the built-in ring roads have a twin"):
        RLAlgorithm(td3.FeedForwardPolicy, "merge-v0", twin=True)


@pytest.mark.parametrize(
    ("name", "metric", "baseline"), [(SIGNALS, "trip_delay", "fixed"), (DRIVING, "speed", "human")]
)
def test_the_progress_shows_the_policy_beside_the_baseline(name, metric, baseline, capsys):
    even = '<vType id="even" sigma="0" speedDev="0"/>'
    road(even + flow("f", 'type="even" period="5"'), end=100)
    options = {} if name == SIGNALS else {"share": 1}
    words = ["--policy", "multi-fcnet", "--shared", "--env_kwargs", json.dumps(options), *QUICK]
    main(["train", name, *words, "--nb_final_eval_episodes", "1", "--log_dir", "run"])
    shown = re.findall(rf"([\d.]+) \S+ \({baseline} ([\d.]+)\)", capsys.readouterr().out)[-1]
    ours = float(rows_of("run/eval_0.csv")[-1][f"info_at_done/{metric}"])
    theirs = figures(name, controller=baseline, **options)[metric]
    assert [*map(float, shown)] == pytest.approx([ours, theirs], abs=0.01)


def test_sumos_outputs_are_kept_for_each_episode_and_replace_nothing():
    road(flow("f", 'period="5"'), end=60, **{"tripinfo-output": "mine.xml"})
    Path("mine.xml").write_text("mine")
    for _ in range(2):
        (row,) = score(SIGNALS, "actuated", env_kwargs={"outputs": "kept"})
    first, second = sorted(Path("kept").iterdir())
    assert (first.name, second.name) == (f"actuated-{row['seed']}", f"actuated-{row['seed']}-2")
    assert {"hrl-tripinfo.xml", "hrl-summary.xml", "hrl-fcd.xml.gz"} <= {
        file.name for file in first.iterdir()
    }
    trips = ElementTree.parse(first / "hrl-tripinfo.xml").findall("tripinfo")
    mean = sum(float(trip.get("duration")) for trip in trips) / len(trips)
    assert row["info_at_done/travel_time"] == pytest.approx(mean)
    assert Path("mine.xml").read_text() == "mine"


def test_a_strangers_run_cannot_choose_where_outputs_are_written():
    shutil.copytree(ROOT / "tests/fixtures/format-3-signals", "run")
    record = json.loads(Path("run/run.json").read_text())
    record["loop"]["env_kwargs"] = {"outputs": "elsewhere"}
    Path("run/run.json").write_text(json.dumps(record))
    with pytest.raises(ValueError, match="'outputs' holds text"):
        score("run")
    assert not Path("elsewhere").exists()


def test_the_queue_and_the_time_to_collision():
    kinds = "".join(
        f'<vType id="{name}" sigma="0" speedDev="0" maxSpeed="{speed}"/>'
        for name, speed in [("slow", 2), ("fast", 6)]
    )
    ends = 'from="south" to="south" departSpeed="max"'
    slow = f'<trip id="a" type="slow" depart="0" departPos="105" {ends}/>'
    road(kinds + slow + f'<trip id="b" type="fast" depart="0" departPos="20" {ends}/>', end=6)
    found = figures(DRIVING, controller="human", team=False, share=1)
    # They enter 80 m apart, and close in by 4 m/s for five seconds.
    assert (found["min_ttc"], found["queue"]) == pytest.approx(((80 - 4 * 5) / 4, 0))

    road(flow("f", 'begin="0" end="3" number="2" departPos="190" departLane="free"'), end=40)
    found = figures(SIGNALS, controller="fixed")  # they stand at red for most of the 40 s
    assert found["queue"] == pytest.approx(2 * found["trip_waiting"] / 40, abs=0.06)
    assert found["queue"] > 1.5


@pytest.mark.slow
@pytest.mark.parametrize("alg", ["TD3", "SAC", "PPO"])
def test_a_light_learns_to_beat_its_fixed_program(alg):
    road(flow("f", 'probability="0.2"') + flow("g", 'probability="0.1"', 'from="north" to="south"'))
    words = ["--policy", "multi-fcnet", "--alg", alg, "--total_steps", "5760", "--horizon", "120"]
    main(["train", SIGNALS, *words, "--log_dir", "run"])
    ours, fixed = (
        row["info_at_done/trip_delay"] for row in score("run", "fixed", env_name=SIGNALS)
    )
    assert ours < 0.6 * fixed
