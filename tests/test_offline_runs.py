"""Runs on recorded data: they learn, resume, sweep, plot and export, and can go on online."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from logs import table
from recorded import Horseshoe, built, saved
from toys import HIERARCHY, SMALL, Slider, rows_of, same, tensors

from hrl import Method, RLAlgorithm, load_policy
from hrl.cli.main import main
from hrl.errors import UserError
from hrl.storage.checkpoints import read_checkpoint


def hrl(words, *more):
    main([*words.split(), *map(str, more)])


@pytest.fixture(scope="module")
def corridors(tmp_path_factory):
    """Runs along one corridor, none of which turns as the task must."""
    path = tmp_path_factory.mktemp("data") / "corridors.npz"
    words = "collect recorded:Horseshoe --controller recorded:straight --noise 0.5 --episodes 400"
    hrl(words, "--env_kwargs", '{"recording": true}', "--out", path)
    return path


def last_evaluation(run, column="success_rate"):
    return float(rows_of(f"{run}/eval_0.csv")[-1][column])


QUICK = "--layers 64 64 --batch_size 128 --nb_final_eval_episodes 30 --eval_interval 100000"
VALUES = "--total_steps 6000 --gamma 0.97 --tau 0.1"


@pytest.mark.parametrize(
    ("flags", "stitches"),
    [
        ("--alg GCBC --total_steps 6000", False),
        ("--alg IQL --total_steps 1", False),
        (f"--alg IQL {VALUES}", True),
        (f"--alg IQL {VALUES} --actor_loss ddpg_bc --bc_weight 0.1", True),
        (f"--alg HIQL {VALUES} --subgoal_steps 5 --critic_lr 1e-3", True),
        ("--policy hrl --total_steps 1500", True),
    ],
)
def test_values_and_the_planner_stitch_what_cloning_cannot(flags, stitches, corridors):
    hrl(f"train recorded:Horseshoe {flags} {QUICK} --log_dir run --dataset", corridors)
    assert last_evaluation("run") >= 0.9 if stitches else last_evaluation("run") <= 0.3


def test_cloning_repeats_what_the_data_show(corridors):
    flags = f"--alg GCBC --total_steps 1500 {QUICK} --log_dir run"
    hrl(
        f"train recorded:Horseshoe {flags} --env_kwargs",
        '{"recording": true}',
        "--dataset",
        corridors,
    )
    assert last_evaluation("run") >= 0.9


def test_iql_learns_from_rewards_in_any_unit_to_do_far_better_than_random_data():
    hrl("collect CartPole-v1 --controller random --episodes 400 --out random.npz")
    data = dict(np.load("random.npz"))
    np.savez("tiny.npz", **data | {"rewards": data["rewards"] / 1000})
    for name, algorithm in (("random", "GCBC"), ("random", "IQL"), ("tiny", "IQL")):
        flags = f"--alg {algorithm} --total_steps 3000 {QUICK} --horizon 200"
        hrl(f"train CartPole-v1 --dataset {name}.npz {flags} --log_dir {name}-{algorithm}")
    assert last_evaluation("random-GCBC", "average_return") < 100
    for run in ("random-IQL", "tiny-IQL"):
        assert last_evaluation(run, "average_return") > 150


FORMS = {
    "GCBC": "--alg GCBC",
    "IQL": "--alg IQL",
    "HIQL": "--alg HIQL",
    "plan": "--policy hrl",
    "IQL, online": "--alg IQL --online_after 10",
    "HIQL, online": "--alg HIQL --online_after 30",
    "plan, online": "--policy hrl --online_after 10 --num_envs 2 --nb_rollout_steps 2",
}
TINY = "--layers 8 --batch_size 4 --log_interval 10 --nb_eval_episodes 1 --final_lr_scale 1"


@pytest.mark.parametrize("flags", FORMS.values(), ids=FORMS)
def test_a_run_resumes_exactly_and_its_policy_loads(flags, corridors):
    words = f"train recorded:Horseshoe {flags} {TINY} --eval_interval 20 --dataset {corridors}"
    hrl(words, "--total_steps", 60, "--log_dir", "whole")
    for steps in (20, 60):
        hrl(words, "--total_steps", steps, "--log_dir", "parts", "--resume")
    for group in ("controller", "learners"):
        assert same(*(read_checkpoint(run, [group]).tensors[group] for run in ("whole", "parts")))
    whole, parts = (rows_of(f"{run}/train.csv") for run in ("whole", "parts"))
    loss = next(name for name in whole[-1] if name.endswith("actor_loss"))
    assert [row[loss] for row in whole] == [row[loss] for row in parts]
    observation, _ = Horseshoe().reset(seed=0)
    assert Horseshoe.action_space.contains(load_policy("parts").act(observation))


@pytest.mark.parametrize(
    "flags",
    ["--alg HIQL", *(pytest.param(x, marks=pytest.mark.slow) for x in ("", "--policy hrl"))],
)
@pytest.mark.exports
def test_an_export_acts_as_the_loaded_policy(flags, corridors):
    onnxruntime = pytest.importorskip("onnxruntime")
    words = f"train recorded:Horseshoe {flags} {TINY} --total_steps 20 --no_evaluate --log_dir run"
    hrl(words, "--dataset", corridors)
    hrl("export run")
    session, policy = onnxruntime.InferenceSession("policy.onnx"), load_policy("run")
    states = [np.zeros((1, x.shape[1]), "f") for x in session.get_inputs() if x.name == "state"]
    observation, _ = (env := Horseshoe()).reset(seed=0)
    for _ in range(10):
        inputs = {f"observation/{key}": x[None] for key, x in observation.items()}
        action, *states = session.run(None, inputs | dict(zip(["state"], states, strict=False)))
        np.testing.assert_allclose(action[0], policy.act(observation), atol=1e-4)
        observation = env.step(action[0])[0]


def test_offline_training_takes_no_step_and_online_training_takes_the_rest():
    class Counted(Horseshoe):
        steps = 0

        def step(self, action):
            Counted.steps += 1
            return super().step(action)

    hrl("collect recorded:Horseshoe --controller walk --episodes 3 --out walks.npz")
    for loop, steps in (({}, 0), ({"online_after": 30}, 20)):
        model, Counted.steps = built("walks.npz", env=Counted, loop=loop), 0
        model.learn(50, seed=0)
        assert (Counted.steps, model._policy.learners[0].updates) == (steps, 50)


@pytest.mark.parametrize("algorithm", ["TD3", "SAC"])
def test_online_half_of_the_updates_of_critics_and_actor_are_on_the_data(algorithm, monkeypatch):
    hrl("collect Pendulum-v1 --controller walk --episodes 1 --out walks.npz")
    model, seen = built("walks.npz", algorithm, "Pendulum-v1", loop={"online_after": 0}), []
    run = model._policy._run_update
    monkeypatch.setattr(model._policy, "_run_update", lambda *how: seen.append(how[1]) or run(*how))
    model.learn(28, seed=0)
    # Replay holds a batch after 8 steps. TD3's actor is due in every second update.
    assert seen == [True] * 8 + [True, True, False, False] * 5


@pytest.mark.parametrize("flags", ["--policy hrl --alg SAC", "--alg SAC", "--alg TD3"])
def test_the_online_presets_take_the_datas_help(flags):
    hrl("collect PointMazePi --controller walk --episodes 2 --horizon 50 --out walks.npz")
    words = f"train PointMazePi {flags} --dataset walks.npz --online_after 0 --total_steps 320"
    hrl(words, "--no_evaluate", "--log_dir", "run")
    assert json.loads(Path("run/run.json").read_text())["preset"] in ("plan", "her")
    assert any(name.endswith("critic_loss") for name in rows_of("run/train.csv")[-1])


def test_the_map_and_the_scales_come_from_the_data(corridors):
    model = built(str(corridors), env=Horseshoe, policy="hrl")
    model.learn(1, seed=0)
    planner, data = model._policy.controller.method, np.load(corridors)
    places = planner.routes.places[: len(planner.routes)]
    assert ((places[:, 0] > 1) | (abs(places[:, 1]) > 1)).all()  # all lie in the corridors
    assert (places.min(0) < -2).all()
    assert (places.max(0) > 2).all()
    assert 0.35 < planner.worker.speed < 0.55
    starts = data["observations"][~data["terminals"]]
    np.testing.assert_allclose(1 / model._policy.controller.scaler.scale[:2], starts.std(0), 1e-4)


def test_a_changed_data_set_is_not_resumed_on_and_a_stored_run_names_none():
    words = f"train recorded:Line {TINY} --total_steps 10 --log_dir run --resume"
    hrl(words, "--dataset", saved())
    saved(lengths=(4, 4))
    for more in (["--dataset", "data.npz"], [], ["--config", "run"]):
        with pytest.raises(SystemExit):
            hrl(words, *more)


def test_a_sweep_over_algorithms_is_plotted_against_updates(corridors, capsys):
    shutil.copy(corridors, "my data.npz")
    words = (
        f"sweep recorded:Horseshoe --vary alg GCBC IQL HIQL {TINY} --total_steps 10 --log_dir runs"
    )
    hrl(words, "--dataset", "my data.npz", "--seeds", 1, "--jobs", 2)
    assert "takes the preset offline" in capsys.readouterr().out
    assert len(table("runs")) == 3
    assert ">updates<" in Path("out.svg").read_text()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--alg IQL", "add --dataset"),
        ("--alg SAC --dataset data.npz", "use --alg IQL, or add --online_after 0"),
        ("--alg PPO --dataset data.npz", "on-policy"),
        ("--online_after 5", "without --dataset"),
        ("--alg HIQL --policy fcnet --dataset data.npz", "use run_hrl.py"),
        ("--policy multi-fcnet --dataset data.npz", "one agent"),
        ("--policy hrl --alg SAC --preset hiro --online_after 0 --dataset data.npz", "no subgoals"),
        ("--policy hrl --no_planner --dataset data.npz", "no subgoals"),
        ("--alg SAC --online_after 0 --lstm_size 4 --dataset data.npz", "used with --dataset"),
        ("--alg GCBC --expectile 0.8 --dataset data.npz", "GCBC does not use expectile"),
        ("--value_own_goal_rate 0.8 --dataset data.npz", "pass 1"),
    ],
)
def test_what_cannot_work_is_refused(flags, message, capsys):
    saved()
    with pytest.raises(SystemExit):
        hrl(f"train recorded:Line {flags}")
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "idle"),
    [
        ("Pendulum-v1 --value_own_goal_rate 0.1", "value_own_goal_rate"),
        ("Pendulum-v1 --alg GCBC --actor_random_goal_rate 0.1", "actor_random_goal_rate"),
        ("recorded:Line --normalize_returns", "normalize_returns"),
        ("recorded:Line --policy hrl --alg GCBC --staying_reward 1", "staying_reward"),
        ("Pendulum-v1 --preset ogbench --layers 8", None),
    ],
)
def test_a_flag_that_the_task_leaves_idle_is_named(words, idle, capsys):
    hrl(f"collect {words.split()[0]} --controller walk --episodes 2 --out walks.npz")
    hrl(f"train {words} --dataset walks.npz --total_steps 1 --no_evaluate")
    said = capsys.readouterr().err
    assert f"--{idle} has no effect" in said if idle else "no effect" not in said


def test_online_a_cloning_worker_imitates_for_where_it_went(corridors):
    model = built(corridors, "GCBC", Horseshoe, "hrl", {"online_after": 0}, layers=[8])
    model.learn(400, seed=0)
    agent = model._policy
    sample = agent.controller.method.relabel(agent.batches.draw(1), agent.batches.generator)
    assert not sample.is_recorded
    position = agent.controller.method.goals.project(sample.observation)
    # A nearby subgoal of the critics is random, and the actor's is never that one.
    assert (sample.actor_goal != sample.target).any(1).float().mean() > 0.4
    assert (sample.actor_goal - position).norm(
        dim=1
    ).max() < 40 * agent.controller.method.worker.near


def test_hiql_needs_goals():
    hrl("collect Pendulum-v1 --controller walk --episodes 1 --out walks.npz")
    with pytest.raises(UserError, match="HIQL needs a task with goals"):
        built("walks.npz", "HIQL", "Pendulum-v1", "hrl")


class Squares(Method):
    """Subgoals are a learned multiple of the first entry and of its square."""

    def setup(self):
        self.gain = torch.nn.ParameterList([torch.tensor([1.0, 2.0, 3.0])])

    def encode(self, observation):
        x = observation[..., 0]
        return self.gain[0] * torch.stack([x, x.square(), x.square()], -1)


@pytest.mark.parametrize("relative_goals", [False, True])
def test_a_methods_code_is_the_goal_space(relative_goals):
    flags = {"method": Squares, "code_size": 3, "relative_goals": relative_goals, "hindsight": True}
    model = RLAlgorithm(HIERARCHY["SAC"], Slider, policy_kwargs=SMALL | flags | {"meta_period": 2})
    model.learn(30, "run", seed=0, initial_exploration_steps=30)
    batches = model._policy.batches
    sample = batches.read(1, torch.arange(8))
    x = sample.windows.after[:, 0, 0]
    reached = torch.stack([x, 2 * x**2, 3 * x**2], -1)
    distance = (reached - sample.target).norm(dim=-1)
    torch.testing.assert_close(batches.batch(sample).reward, -distance)
    assert "method.gain.0" in tensors(model)
    with pytest.raises(UserError, match="pass it again"):
        load_policy("run")
    assert load_policy("run", Squares).act(Slider().reset(seed=0)[0]).shape == (1,)
    with pytest.raises(UserError, match=r"encode gives \[.*3\]"):
        RLAlgorithm(HIERARCHY["SAC"], Slider, policy_kwargs=flags | {"code_size": 2})
