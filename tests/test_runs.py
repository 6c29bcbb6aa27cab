"""What a run leaves behind, and what can be done with it."""

import json
import os
import pickle  # noqa: TID251
import random
import re
import shutil
import subprocess
import sys
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from toys import (
    FLAT,
    HIERARCHY,
    QUICK,
    ROOT,
    SMALL,
    Counter,
    Slider,
    rows_of,
    run_python,
    same,
    script_main,
    tensors,
)

from hrl import OffPolicyRLAlgorithm, load_policy
from hrl.cli import get_hyperparameters, parse_options
from hrl.cli.main import main
from hrl.storage.run_directory import NewRunIn


def build(env=Counter, policy=FLAT["TD3"], policy_kwargs=(), **settings):
    return OffPolicyRLAlgorithm(policy, env, policy_kwargs=SMALL | dict(policy_kwargs), **settings)


def column(path, name):
    return [float(row[name]) for row in rows_of(path)]


def test_train_csv():
    build(reward_scale=10).learn(14, "run", 1, log_interval=4, initial_exploration_steps=5)
    figures = partial(column, "run/train.csv")

    assert list(rows_of("run/train.csv")[0])[:9] == [
        "rollout/episodes", "rollout/episode_steps", "rollout/return", "rollout/return_history",
        "total/epochs", "total/steps", "total/duration", "total/steps_per_second", "total/episodes",
    ]  # fmt: skip
    assert figures("total/steps") == [4, 8, 12, 14]
    assert figures("total/epochs") == [1, 2, 3, 4]
    assert figures("total/episodes") == [0, 1, 2, 2]
    np.testing.assert_equal(figures("rollout/episode_steps"), [np.nan, 5, 5, np.nan])
    np.testing.assert_equal(figures("rollout/return"), [np.nan, 15, 15, np.nan])
    np.testing.assert_equal(figures("rollout/return_history"), [np.nan, 15, 15, 15])


def test_evaluations_and_checkpoints_come_at_their_intervals_and_at_the_end():
    algorithm = build(eval_env=partial(Counter, info={"is_success": True}), nb_eval_episodes=13)
    algorithm.learn(
        25, "run", 1, 5, eval_interval=12, save_interval=10, initial_exploration_steps=0
    )

    assert {p.name for p in Path("run/checkpoints").iterdir()} == {"itr-10", "itr-20", "itr-25"}
    assert column("run/eval_0.csv", "total_step") == [15, 25]
    last = rows_of("run/eval_0.csv")[-1]
    assert list(last.items())[2:7] == [
        ("success_rate", "1.0"), ("average_return", "15.0"),
        ("initial", "nan"), ("final", "nan"), ("average", "nan"),
    ]  # fmt: skip
    assert sum(env.total for env in algorithm._evaluations[0].envs.envs) == 2 * 13 * 5


def test_goal_rewards_and_success_at_the_last_step_and_at_any():
    class Passes(Slider):
        def step(self, action):
            observation, _, _, over, _ = super().step(action)
            return observation, -self.t, False, over, {"success": self.t == 6}

    build(Slider, eval_env=[Passes, Passes()]).learn(1, "run", initial_exploration_steps=0)
    for path in ("run/eval_0.csv", "run/eval_1.csv"):
        figures = [
            column(path, name)[0] for name in ("initial", "final", "average", "success_rate")
        ]
        assert figures == [-1, -12, -6.5, 0]
        assert column(path, "any_step_success_rate") == [1]

    build(Passes).learn(12, "trained", initial_exploration_steps=0)
    assert column("trained/train.csv", "info_at_done/success") == [0]
    assert column("trained/train.csv", "rollout/any_step_success_rate") == [1]


@pytest.mark.parametrize(
    ("settings", "updates"),
    [
        ({}, (6, 60)),
        ({"nb_train_steps": 3, "nb_rollout_steps": 4, "meta_update_freq": 4}, (11, 45)),
        ({"nb_rollout_steps": 5, "num_envs": 2, "meta_update_freq": 2}, (6, 12)),
        ({"num_envs": 4}, (6, 60)),
    ],
)
def test_delays_count_gradient_updates(settings, updates):
    algorithm = build(policy=HIERARCHY["TD3"], **settings)
    algorithm.learn(60, initial_exploration_steps=100)

    for learner, expected in zip(algorithm._policy.learners.values(), updates, strict=True):
        assert learner.critic_optimiser.state_dict()["steps"] == expected
        assert learner.actor_optimiser.state_dict()["steps"] == expected // 2


def test_no_warm_up_means_none():
    env = Counter()
    build(env, nb_rollout_steps=7).learn(3, initial_exploration_steps=0)
    assert env.total == 3


def test_hyperparameters_give_back_the_constructors_arguments():
    words = ["Point2DEnv", "--alg", "SAC", "--preset", "none", "--n_step", "1", "2"]
    args = parse_options("", "", [*words, *QUICK])
    script_main("run_hrl")(args, "base")
    (run,) = Path("base/Point2DEnv").iterdir()
    text = (run / "hyperparameters.json").read_text()
    hp = json.loads(text)

    assert text.strip() == json.dumps(hp, sort_keys=True, indent=4)
    assert re.fullmatch(r"\d{4}-\d\d-\d\d-\d\d:\d\d:\d\d", run.name)
    added = [hp.pop(key) for key in ("seed", "env_name", "policy_name", "algorithm", "date/time")]
    assert added == [1, "Point2DEnv", "GoalConditionedPolicy", "SAC", run.name]
    expected = get_hyperparameters(args, HIERARCHY["SAC"])
    assert hp == expected | {"policy_kwargs": expected["policy_kwargs"] | {"layers": [8]}}
    OffPolicyRLAlgorithm(HIERARCHY["SAC"], "Point2DEnv", **hp)

    record = json.loads((run / "run.json").read_text())
    assert (record["run"]["total_steps"], record["loop"]["threads"]) == (60, 1)
    assert record["policy_kwargs"]["intrinsic_reward_type"] == "negative_distance"
    assert record["versions"]["torch"] == version("torch")


def test_each_level_is_logged_to_csv_and_tensorboard():
    build(policy=HIERARCHY["SAC"]).learn(40, "run", initial_exploration_steps=100)
    (row,) = rows_of("run/train.csv")
    board = EventAccumulator("run/tb_log").Reload()

    names = [f"level_{i}/{name}" for i in (0, 1) for name in ("critic_loss", "actor_loss", "q")]
    for name in (*names, "level_1/subgoal_distance", "level_1/subgoals_reached"):
        assert board.Scalars(name)[0].value == pytest.approx(float(row[name]))
    assert board.Scalars("Train/return")[0].value == 15
    assert board.Scalars("Train/return_history")[0].step == 40


RECIPE = {
    "relative_goals": True,
    "meta_period": 3,
    "hindsight": True,
    "off_policy_corrections": True,
    "normalize_observations": True,
    "context_relabel_rate": 0.5,
    "state_inputs": ["position", "without_position"],
    "goal_encoding": ["fourier", "direction"],
    "actor_lr": 0.01,
}


def trained(algorithm="SAC", seed=1, log_dir=None, **settings):
    built = build(Slider, HIERARCHY[algorithm], RECIPE, num_envs=2, **settings)
    built.learn(60, log_dir, seed, 20, 20, initial_exploration_steps=40)
    return built


@pytest.mark.parametrize("algorithm", HIERARCHY)
def test_the_seed_decides_everything_and_evaluation_changes_nothing(algorithm):
    first = tensors(trained(algorithm))
    global_states = torch.get_rng_state(), random.getstate()
    noisy = {"eval_env": Slider, "nb_eval_episodes": 3, "eval_deterministic": False}

    assert same(first, tensors(trained(algorithm, **noisy)))
    assert not same(first, tensors(trained(algorithm, seed=2)))
    assert torch.equal(global_states[0], torch.get_rng_state())
    assert global_states[1] == random.getstate()


def test_two_processes_with_one_seed_write_the_same_files():
    for name in ("1", "2"):
        words = ["AntMaze", "--alg", "SAC", *QUICK, "--total_steps", "720", "--horizon", "30"]
        result = run_python(
            ROOT / "run/run_hrl.py", *words, "--nb_eval_episodes", "2", "--log_dir", name,
            PYTHONHASHSEED=name,
        )  # fmt: skip
        assert (result.returncode, result.stderr) == (0, "")
        assert "\x1b" not in result.stdout
        assert f"load_policy('{name}')" in result.stdout

    for group in ("controller", "learners"):
        first, second = (Path(f"{run}/checkpoints/itr-720/{group}.safetensors") for run in "12")
        assert first.read_bytes() == second.read_bytes()
    for table in ("train.csv", "eval_2.csv"):
        timings = dict.fromkeys(["duration", "total/duration", "total/steps_per_second"])
        first, second = ([row | timings for row in rows_of(f"{run}/{table}")] for run in "12")
        assert first == second


def test_eval_deterministic_decides_whether_evaluation_explores():
    for name, deterministic in (("a", True), ("b", False)):
        trained(log_dir=name, eval_env=Slider, nb_eval_episodes=2, eval_deterministic=deterministic)
    assert column("a/eval_0.csv", "average_return") != column("b/eval_0.csv", "average_return")


def test_a_second_call_of_learn_carries_on():
    parts = trained(log_dir="run")
    parts.learn(20, "run")
    whole = build(Slider, HIERARCHY["SAC"], RECIPE, num_envs=2)
    whole.learn(80, None, 1, initial_exploration_steps=40)

    assert same(tensors(parts), tensors(whole))
    assert column("run/train.csv", "total/steps") == [20, 40, 60, 80]


@pytest.mark.parametrize("algorithm", HIERARCHY)
def test_a_loaded_policy_acts_as_the_trained_one_over_periods_and_resets(algorithm, monkeypatch):
    policy = trained(algorithm, log_dir="run")._policy
    shutil.move("run", "moved")
    for name in ("load", "loads", "Unpickler"):
        monkeypatch.setattr(pickle, name, None)
    loaded, env = load_policy("moved"), Slider()

    for episode in range(2):
        loaded.reset()
        state, (observation, _) = policy.controller.initial_state(1), env.reset(seed=episode)
        for _ in range(10):
            vector = torch.from_numpy(policy.task.flatten(observation))
            expected, _, state = policy.controller(vector[None], state)
            action = loaded.act(dict(reversed(observation.items())))
            assert action.tolist() == pytest.approx(expected[0].tolist(), abs=1e-6)
            observation = env.step(action)[0]


@pytest.mark.parametrize("algorithm", HIERARCHY)
def test_save_and_load_restore_every_tensor_and_a_new_seed_keeps_them(algorithm):
    source = trained(algorithm)
    assert source.save("saved/model") == Path("saved/model-60")
    copy = build(Slider, HIERARCHY[algorithm], RECIPE, nb_train_steps=0)
    copy.load("saved/model-60")
    assert same(tensors(source), tensors(copy))

    copy.learn(5, seed=9, initial_exploration_steps=0)
    assert all(
        torch.equal(v, tensors(source)[k]) for k, v in tensors(copy).items() if "scaler" not in k
    )


def test_ckpt_path_starts_from_the_weights_with_new_counters():
    command = ["train", "Point2DEnv", "--preset", "none", *QUICK]
    main([*command, "--log_dir", "a"])
    again = ["--seed", "2", "--nb_train_steps", "0", "--ckpt_path", "a/checkpoints/itr-60"]
    main([*command, "--log_dir", "b", *again])

    first, second = (Path(run, "checkpoints/itr-60/learners.safetensors") for run in "ab")
    assert first.read_bytes() == second.read_bytes()


def test_several_seeds_get_a_directory_each():
    main(["train", "Point2DEnv", *QUICK, "--n_training", "2", "--seed", "5", "--log_dir", "runs"])
    for seed in (5, 6):
        assert (
            json.loads(Path(f"runs/seed-{seed}/hyperparameters.json").read_text())["seed"] == seed
        )


def test_runs_that_start_in_the_same_second_do_not_collide():
    assert [NewRunIn(Path("x")).create("now").name for _ in range(3)] == ["now", "now-2", "now-3"]


def test_threads_apply_while_learning_only():
    class Spy(Counter):
        def step(self, action):
            seen.add(torch.get_num_threads())
            return super().step(action)

    seen = set()
    build(Spy, threads=3).learn(2, initial_exploration_steps=1)
    assert (seen, torch.get_num_threads()) == ({3}, 1)


@pytest.mark.parametrize(("verbose", "lines"), [(0, 0), (1, 7), (2, 9)])
def test_verbose(verbose, lines, capsys):
    main(["train", "Point2DEnv", *QUICK, "--preset", "none", "--verbose", str(verbose)])
    assert len(capsys.readouterr().out.splitlines()) == lines


@pytest.mark.skipif(os.name == "nt", reason="needs a pseudo-terminal")
def test_a_terminal_gets_a_progress_bar():
    ours, theirs = os.openpty()
    command = [sys.executable, "-m", "hrl", "train", "toys:Counter", *QUICK, "--verbose", "1"]
    env = {"PYTHONPATH": str(ROOT / "tests"), "TERM": "xterm", "COLUMNS": "100", "LANG": "C.UTF-8"}
    subprocess.run(command, stdout=theirs, env=env, check=True, timeout=120)
    shown = os.read(ours, 10**6).decode()

    assert "━" in shown
    assert re.search(r"60/60 +[\d,]+ steps/s +0:00:00 left +return 15", shown)


def test_n_cpus_makes_the_same_runs_side_by_side():
    command = ["train", "Point2DEnv", *QUICK, "--seed"]
    main([*command, "4", "--n_training", "2", "--n_cpus", "2", "--log_dir", "both"])
    main([*command, "5", "--log_dir", "one"])
    found = ("one", "both/seed-5", "both/seed-4")
    alone, second, first = (rows_of(f"{run}/train.csv")[-1]["level_0/q"] for run in found)
    assert alone == second != first
