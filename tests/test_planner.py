"""The preset plan as users run it, and the hooks and settings that it is made of."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from rooms import STEP, Room, blocked, room
from test_presets import spec_of, taken
from test_resume import ending, refusal, train
from toys import FLAT, HIERARCHY, SMALL, Slider, collected, rows_of, tensors

from hrl import Method, RLAlgorithm, load_policy
from hrl.cli.main import main
from hrl.errors import UserError
from hrl.hierarchy.controller import Controller
from hrl.hierarchy.planner.planner import Planner

ROOM = "rooms:room --policy hrl --alg SAC"
BRIEF = """--total_steps 1920 --initial_exploration_steps 640 --log_interval 640 --save_interval 640
    --nb_eval_episodes 1 --nb_final_eval_episodes 1 --final_lr_scale 1 --verbose 0"""


def trained(options, alg="SAC", steps=None):
    flags = ["--env_kwargs", json.dumps(options), "--nb_final_eval_episodes", "10"]
    flags += ["--total_steps", str(steps)] * bool(steps)
    train(f"rooms:room --policy hrl --alg {alg} --verbose 0", "run", *flags)
    assert json.loads(Path("run/run.json").read_text())["preset"] == "plan"
    return {name: float(value) for name, value in rows_of("run/eval_0.csv")[-1].items()}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plan") / "run"
    train("rooms:blocked --policy hrl --alg SAC --nb_final_eval_episodes 10 --verbose 0", folder)
    return folder


def test_it_finds_the_way_round_a_wall_and_stops_on_the_goal(run):
    assert float(rows_of(run / "eval_0.csv")[-1]["success_rate"]) >= 0.9
    coverage = [float(row["map/coverage"]) for row in rows_of(run / "train.csv")]
    assert coverage[0] < coverage[-1] == pytest.approx(93, rel=0.15)


def test_a_step_that_is_longer_than_a_cell_cannot_hop_over_a_waypoint_after_a_stall(run):
    planner = next(x for x in load_policy(run)._controller.modules() if isinstance(x, Planner))
    diagonal = STEP * 2**0.5
    assert planner.scales.cell < diagonal < 2 * planner.scales.tight


def test_the_untrained_policy_fails_there():
    assert trained({}, steps=32)["success_rate"] == 0


@pytest.mark.parametrize("alg", ["SAC", pytest.param("TD3", marks=pytest.mark.slow)])
def test_it_goes_round_lava_and_says_what_it_does_with_the_reward(alg, capsys):
    scores = trained({"barrier": "lava", "unit": 1000}, alg)
    assert scores["success_rate"] >= 0.9
    assert scores["average_return"] > -100  # the way through costs 7 x 20
    assert "the reward holds more than reaching the goal" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("alg", ["SAC", "TD3"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"unit": 1000, "reward": "dense"},
        {"unit": 0.001, "bounds": "inf", "reward": "one", "ends": True},
        {"barrier": "pit", "reward": "one", "ends": True},
        {"bounds": 100},
        {"barrier": "cliff"},
        {"discrete": True},
        {"size": 3, "reward": "progress"},
        {"size": 1, "clock": True},
    ],
    ids=str,
)
def test_no_form_of_the_task_needs_a_flag(options, alg, capsys):
    assert trained(options, alg)["success_rate"] >= 0.9
    assert "reward holds more" not in capsys.readouterr().err


@pytest.mark.exports
def test_onnx_takes_the_same_way(run):
    main(["export", str(run)])
    session, policy = onnxruntime.InferenceSession("policy.onnx"), load_policy(run)
    env = blocked()
    state = np.zeros((1, session.get_inputs()[-1].shape[1]), np.float32)
    observation, _ = env.reset(seed=3)
    for _ in range(100):
        inputs = {f"observation/{k}": np.float32(v[None]) for k, v in observation.items()}
        action, state = session.run(None, inputs | {"state": state})
        np.testing.assert_allclose(action[0], policy.act(observation), atol=2e-3)
        observation, *_, info = env.step(action[0])
    assert info["success"]


def test_eval_draws_the_map_and_the_plan(run):
    pictures = "--trajectory way.svg --video way.gif --horizon 3 --env_name rooms:blocked"
    main(["eval", str(run), *pictures.split()])
    plan = json.loads(Path("way_0_0.json").read_text())[0]["agents"][0]["plan"]
    assert max(y for _, y in plan["route"]) > 7
    assert len(plan["cells"]) == len(plan["costs"]) > 500
    assert "map (darker costs more)" in Path("way_0_0.svg").read_text()
    assert Path("way_0_0.gif").stat().st_size


def test_a_trained_worker_brings_its_pace_and_leaves_its_map(run):
    train(f"{ROOM} {BRIEF} --pretrain_path {run}", "new", "--env_kwargs", '{"barrier": "none"}')
    old, new = ending(run)[0], ending("new")[0]
    stride, visits = ("controller", "method.worker.stride"), ("controller", "method.map.visits")
    assert new[stride] == old[stride]
    assert new[visits].sum() == 2 * (1920 + 640)
    assert float(rows_of("new/eval_0.csv")[-1]["success_rate"]) == 1


@pytest.mark.parametrize(
    "task",
    [
        f"{ROOM} --map_size 64 --num_envs 4 --nb_rollout_steps 64",
        "rooms:Rooms --policy multi-hrl --alg SAC --num_envs 4 --nb_rollout_steps 64",
        "rooms:Rooms --policy multi-hrl --shared --num_envs 4 --nb_rollout_steps 64",
        "PointMaze --policy hrl --alg SAC --planner_loss 3 --num_envs 16 --nb_train_steps 1",
    ],
    ids=["full-map", "team", "shared-team", "guided"],
)
def test_it_resumes_exactly(task):
    train(f"{task} {BRIEF}", "whole")
    train(f"{task} {BRIEF} --total_steps 1280", "parts")
    train(f"{task} {BRIEF}", "parts", "--resume")
    whole, parts = ending("whole")[0], ending("parts")[0]
    learned = [name for name in whole | parts if name[0] != "resume"]  # one run has logged more
    assert [name for name in learned if not whole[name].equal(parts[name])] == []


@pytest.mark.parametrize(
    ("command", "preset"),
    [
        ("rooms:room", "plan"),
        ("AntMazePi", "plan"),
        ('AntMaze --env_kwargs {"sparse":true}', "plan"),
        ('PointMaze --env_kwargs {"maze":["S.G"]}', "plan"),
        ('AntMaze --env_kwargs {"horizon":600}', "fast"),
        ('AntMaze --env_kwargs {"hints":false} --frontier_rate 0.5', "fast"),
        ("AntPush", "fast"),
        ("Pendulum", "none"),
        ("rooms:room --method test_planner:GivesUp", "none"),
        ("rooms:room --hindsight", "none"),
        ("rooms:room --num_levels 3", "none"),
        ('rooms:room --env_kwargs {"size":4}', "none"),
    ],
)
def test_which_tasks_take_it_unasked(command, preset):
    assert taken(command).preset == preset


class Arm(Room):
    def __init__(self):
        super().__init__(size=4)

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -1.0 * (np.linalg.norm(achieved_goal - desired_goal, axis=-1) > 0.4)


def test_a_longer_position_gets_a_learned_top_level_and_the_reason(capsys):
    spec = spec_of("test_planner:Arm")
    assert spec.preset == "fast"
    assert "up to 3 entries" in spec.note
    line = refusal(capsys, "test_planner:Arm --policy hrl --preset plan", "run")
    assert "at most 3 entries" in line


def test_a_setting_of_a_learned_top_level_is_refused():
    with pytest.raises(UserError, match="frontier_rate is for a learned top level"):
        spec_of("rooms:room --preset plan --frontier_rate 0.5")


def test_it_reads_the_hints_that_there_are_and_says_so(capsys):
    assert spec_of('AntMazePi --env_kwargs {"hints":false}').settings.hints == []
    train(
        "AntMazePi --policy hrl --horizon 2 --total_steps 16 --initial_exploration_steps 0", "run"
    )
    assert "hints: hint_body, hint_heading, hint_tilt" in capsys.readouterr().out


def test_a_run_is_as_long_as_300_episodes_within_limits():
    lengths = [taken(f"AntMazePi --horizon {h}").total_steps + 4000 for h in (10, 1000, 5000)]
    assert lengths == [100_000, 300_000, 600_000]


def planner_after(steps, **options):
    algorithm = RLAlgorithm(HIERARCHY["SAC"], partial(room, **options), preset="plan", verbose=0)
    algorithm.learn(32, initial_exploration_steps=steps, eval_interval=10**6)
    return algorithm._policy.controller


def test_the_worker_sees_neither_the_position_nor_a_clock():
    inputs = planner_after(320, clock=True).levels[1].inputs
    assert not inputs.state(torch.rand(5, 7)).any()


def test_the_worker_earns_its_progress_and_a_wage_near_the_subgoal():
    planner = planner_after(0).method
    planner.worker.stride.fill_(0.5)
    planner.worker.speed.fill_(2.0)  # so near is 12
    before, after = (
        torch.tensor([[0, 0, x, 0, 0, 0.0] for x in xs]) for xs in ((0, 22, 30), (2, 24, 30))
    )
    rewards = planner.intrinsic_reward(1, before, after, torch.tensor([30.0, 0]))
    assert rewards.tolist() == pytest.approx([0.6 * x / 0.5 for x in (2, 2 + 1.5, 3)], abs=1e-3)


def test_a_far_subgoal_moves_on_with_the_agent_and_a_near_one_is_kept_near():
    planner = planner_after(320, barrier="none").method
    sample = planner.levels[1].sample(512, generator := torch.Generator().manual_seed(0))
    sample, near = planner.relabel(sample, generator), float(planner.worker.near)
    before = sample.target - sample.observation[:, 2:4]
    after = sample.next_goal - sample.windows.after[:, -1, 2:4]
    is_far = before.norm(dim=1) > near
    assert 100 < is_far.sum() < 400
    torch.testing.assert_close(after[is_far], before[is_far])
    assert float(after[~is_far].norm(dim=1).max()) == pytest.approx(0.8 * near, rel=1e-4)


def test_a_gentle_worker_acts_in_a_part_of_the_range_and_learns_in_all_of_it():
    kwargs = {"worker_effort": 0.5}
    algorithm = RLAlgorithm(HIERARCHY["SAC"], room, preset="plan", policy_kwargs=kwargs, verbose=0)
    algorithm.learn(32, initial_exploration_steps=320, eval_interval=10**6)
    planner, generator = algorithm._policy.controller.method, torch.Generator().manual_seed(0)
    sample = planner.levels[1].sample(256, generator)
    assert float(sample.action.abs().max()) == pytest.approx(0.5, abs=0.02)
    relabelled = planner.relabel(sample, generator)
    assert relabelled.action.equal(2 * sample.action)
    assert not relabelled.terminal.any()
    planner.worker.effort.scale.fill_(0.25)
    assert planner.relabel(sample, generator).terminal.equal(sample.action.abs().amax(1) > 0.25025)


def test_loose_bounds_do_not_widen_the_cells():
    known = planner_after(960, bounds=100).method.map
    assert 1.5 * 4 / 32 / 1.25 < known.cell < 1.5 * 10 / 32


def test_a_jump_back_to_the_start_is_a_hazard_and_no_way():
    planner = planner_after(0).method
    planner.map.coarsen(0.3)
    planner._record(np.array([[9.0, 9], [8, 9]]), np.array([[3.0, 1], [8.3, 9]]))
    assert planner.map.find(np.array([[3.0, 9]])) == -1
    (jumped,) = planner.map.find(np.array([[9.0, 9]]))
    assert planner.map.hazards[jumped] == 3
    assert jumped not in planner.map.links[: planner.map.counts[1]]


class Stuck(Room):
    def step(self, action):
        return super().step(action * (self.t % 10 == 0))


def test_a_position_that_the_agent_seldom_moves_gets_a_warning():
    algorithm = RLAlgorithm(HIERARCHY["SAC"], Stuck, preset="plan", horizon=20, verbose=0)
    with pytest.warns(UserWarning, match="stays where it is in most steps"):
        algorithm.learn(32, initial_exploration_steps=2400, eval_interval=10**6)


def test_a_warm_start_keeps_a_typed_effort_and_names_the_preset_that_fits(run, capsys):
    train(f"{ROOM} {BRIEF} --pretrain_path {run} --worker_effort 0.5", "new")
    assert rows_of("new/train.csv")[-1]["map/effort"] == "0.5"
    assert "add --preset plan" in refusal(capsys, f"{ROOM} --preset none --ckpt_path {run}", "x")


class GivesUp(Method):
    def episode_state(self, count):
        return {"steps": torch.zeros(count)}

    def before_step(self, observation, state):
        state["steps"] = state["steps"] + 1

    def gives_up(self, observation, state):
        return state["steps"] == 5


def test_an_episode_that_is_given_up_is_truncated_and_has_no_return_in_the_log():
    kwargs = SMALL | {"method": GivesUp}
    algorithm = RLAlgorithm(HIERARCHY["TD3"], Slider, eval_env=Slider, policy_kwargs=kwargs)
    algorithm.learn(20, "run", initial_exploration_steps=0)
    ended, terminated = (
        algorithm._policy.replay.get(x, torch.arange(20)) for x in ("ended", "terminated")
    )
    assert ended.nonzero()[:, 0].tolist() == [4, 9, 14, 19]
    assert not terminated.any()
    assert rows_of("run/train.csv")[-1]["total/episodes"] == "0"
    scores = rows_of("run/eval_0.csv")[-1]
    assert float(scores["average_return"]) / float(scores["average"]) == pytest.approx(12)


def test_the_averaged_actor_is_a_plain_mean_at_first_and_acts_outside_training(monkeypatch):
    # A move to another device gives the tensors new storage.
    monkeypatch.setattr(Controller, "to", lambda self, _: self._apply(torch.clone))
    agent = collected(FLAT["SAC"], Slider, 40, {"actor_average_rate": 0.3})
    level, seen = agent.controller.levels[0], []
    for _ in range(4):
        agent.update(0.0)
        seen.append(next(level.actor.parameters()).detach().clone())
    expected = 0.7 * sum(seen[:3]) / 3 + 0.3 * seen[3]
    torch.testing.assert_close(next(level.average.network.parameters()), expected)
    observation = torch.rand(3, 4)
    inputs = level.inputs(observation, agent.controller.context_of(observation))
    assert agent.controller(observation, {})[0].equal(level.average.network(inputs))
    assert not level.actor(inputs).equal(level.average.network(inputs))


@pytest.mark.parametrize(("before", "after"), [(0, 0.1), (0.1, 0)])
def test_a_warm_start_may_add_or_drop_the_average(before, after):
    old, new = (
        RLAlgorithm(FLAT["TD3"], Slider, policy_kwargs=SMALL | {"actor_average_rate": rate})
        for rate in (before, after)
    )
    old.learn(20, initial_exploration_steps=20)
    new.load(old.save("old"))
    weights = tensors(old)
    for name, value in tensors(new).items():
        assert value.equal(weights[name.replace("average_0", "actor_0")])


def test_the_loss_towards_the_planner_points_round_the_wall():
    kwargs = {"position_goals": True, "relative_goals": True, "planner_loss": 2.0, "map_cell": 1.0}
    agent = collected(HIERARCHY["SAC"], room, 11, kwargs)
    method, (known, routes) = agent.controller.method, agent.controller.method._maps
    known.__init__(2, 4096)
    known.coarsen(1.0)
    way = np.array([(3, y) for y in range(9)] + [(5, 8)] + [(7, y) for y in range(8, 0, -1)], float)
    known.record(way[:-1], way[1:])
    routes.survey(known, np.zeros(len(known)))
    sample = agent.batches.read(0, torch.tensor([0]))
    wanted = (torch.tensor([3.0, 3.0]) - sample.observation[0, 2:4]) / 5  # two cells up
    loss = method.extra_loss(sample, torch.zeros(1, 2), None)
    assert float(loss) == pytest.approx(2 * float(wanted.square().sum()))
