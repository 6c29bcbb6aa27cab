"""A mistake gets one clear line, and costs nothing that was there before."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces
from toys import FLAT, HIERARCHY, QUICK, ROOT, SMALL, Counter, Slider, rows_of, run_python

from hrl import OffPolicyRLAlgorithm, load_policy, merlin, ppo
from hrl.cli.main import main
from hrl.envs import register
from hrl.runtime import hardware
from hrl.storage.files import path_component


def refusal(capsys, *words):
    with pytest.raises(SystemExit) as stop:
        main(["train", words[0], *QUICK, *words[1:]])
    (line,) = capsys.readouterr().err.splitlines()
    assert stop.value.code == 2
    return line


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def changed(base=Counter, **attributes):
    def factory():
        env = base()
        vars(env).update(attributes)
        return env

    return factory


BROKEN = {
    "infinite": changed(action_space=spaces.Box(np.float32([0, -np.inf]), np.float32([1, 1]))),
    "huge": changed(action_space=spaces.Box(0, np.finfo(np.float32).max, (1,))),
    "misshapen": changed(Slider, observe=lambda speed: {"observation": np.zeros(3)}),
    "keyless": changed(Slider, observe=lambda speed: {"observation": np.zeros(2)}),
    "infoless": changed(reset=lambda seed, options=None: np.zeros(1)),
    "nothing": lambda: None,
    "needy": lambda size: Counter(size),
}
for name, factory in BROKEN.items():
    register(name, factory)


@pytest.mark.filterwarnings("ignore:.*out of date")
@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("AntMaze --alg D4PG", "Unknown algorithm: D4PG; use one of TD3, SAC"),
        ("antmaz", "(did you mean AntMaze?)"),
        ("Pendulum-v9", "(did you mean Pendulum-v1?)"),
        ("nowhere:make", "there is no module 'nowhere'"),
        ("my/env.py:make", "write envs.my_env:NAME"),
        ("toys:Countr", "(did you mean Counter?)"),
        ("multiagent-ring0", "use run_multi_fcnet.py"),
        ("flow:singleagent_rink", "(did you mean flow:singleagent_ring?)"),
        ("AntMaze --gama 0.9", "(did you mean --gamma?)"),
        ("AntMaze --hindsight", "a flag of hierarchies"),
        ("AntMaze --seed x", "'x' is not a whole number"),
        ("AntMaze --total_steps 1.5", "'1.5' is not a whole number"),
        ("AntMaze --total_steps inf", "'inf' is not a whole number"),
        ("AntMaze --gamma 19", "gamma is 19.0; use a number that is at least 0 and at most 1"),
        ("AntMaze --actor_lr nan", "actor_lr is nan"),
        ("AntMaze --seed -1", "seed is -1; use a number that is at least 0"),
        ("AntMaze --verbose 11", "at least 0 and at most 2"),
        ("AntMaze --model_params:layers 8 0", "layers is 0"),
        ("AntMaze --device gpu", "use cpu, cuda or cuda:N"),
        ("AntMaze --device cuda:63", "use --device cpu"),
        ("AntMaze --buffer_size 1e13", "GB are free; use a buffer_size below"),
        ("AntMaze --preset hrac --policy hrl", "use --preset fast or plan or hiro or hac or cher"),
        ("AntMaze --env_kwargs [1]", "is not a JSON object"),
        ('AntMaze --env_kwargs {"size":1}', "AntMaze has no option 'size'"),
        ('AntMaze --env_kwargs {"goal":[99,0]}', "goal is [99, 0]"),
        ("AntMaze --ckpt_path nowhere", "there is no checkpoint at nowhere"),
        ("AntMaze --policy hrl --num_levels 1", "num_levels is 1; use a number that is at least 2"),
        ("AntMaze --policy hrl --meta_period 2 3", "meta_period has 2 values; give one"),
        ("AntMaze --policy hrl --tau 0.1 0.1 0.1", "one for each level"),
        ("AntMaze --policy hrl --buffer_size 99", "use 400 or more"),
        ("AntMaze --policy hrl --goal_indices 99", "distinct entries from 0 to 31"),
        ("AntMaze --policy hrl --goal_low 1", "cannot be used without --goal_high; add that"),
        ("AntMaze --policy hrl --goal_low 1 --goal_high 1", "goal entry 0 has no width"),
        ("AntMaze --policy hrl --intrinsic_reward_type x", "use one of negative_distance"),
        (
            "toys:Match --policy hrl",
            "goal entry 0 is unbounded; choose entries with --goal_indices",
        ),
        ("Pendulum-v1 --policy hrl --preset fast", "achieved_goal and desired_goal"),
        ("PointMaze --preset fast", "use --policy hrl --alg TD3 or --preset her or none"),
        ("ring0 --preset fast", "except on merge-v0"),
        ("PointMaze --meta_period 5", "use hrl train --policy hrl or multi-hrl"),
        ("PointMaze --shared", "use hrl train --policy multi-fcnet or multi-hrl"),
        ("PointMaze --evaluate True", "a switch takes no value"),
        ("PointMaze --seeds 1 2", "--n_training N"),
        ("HalfCheetah-v2", "use HalfCheetah-v5"),
        ("AntMaze --model_params:layers 1e6 1e6", "use smaller layers"),
        ('AntMaze --env_kwargs {"goal":[1,[2]]}', "use [x, y]"),
        ('toys:Counter --env_kwargs {"nan_at":1}', "holds a NaN"),
        ('toys:Counter --env_kwargs {"info":[1]}', "info is a dictionary"),
        ("PointMaze --policy hrl --cost_key tilt", "its keys are observation, achieved_goal"),
        ("PointMaze --state_inputs everything", "names 'everything', which is not a key"),
        ("AntMaze --heading_key hint_heading", "needs goal_encoding direction"),
        ("AntMaze --policy hrl --preset none --goal_heading_key hint_heading", "needs relative_go"),
        ("CartPole-v1 --alg SAC --l2_penalty 1", "has no actor network"),
        ("infinite", "entry 1 of the action space is unbounded"),
        ("huge", "entry 0 of the action space is unbounded"),
        ("misshapen", "observation['observation'] has shape (3,) but its space has shape (2,)"),
        ("keyless", "observation['achieved_goal'] is missing"),
        ("infoless", "must return (observation, info)"),
        ("nothing", "a NoneType, has no reset"),
        ("needy", "missing 1 required positional argument: 'size'"),
    ],
)
def test_mistakes_end_in_one_line_and_leave_no_file(command, message, capsys):
    assert message in refusal(capsys, *command.split())
    assert not files()


@pytest.mark.parametrize("flag", ["--lam 0.9", "--max_kl 1"])
def test_flags_of_other_algorithms_are_refused(flag, capsys):
    line = refusal(capsys, "Point2DEnv", "--policy", "hrl", *flag.split())
    assert f"TD3 does not use {flag.split()[0].lstrip('-')}" in line


def test_flags_without_effect_draw_a_warning(capsys):
    main(["train", "toys:Match", *QUICK, "--alg", "SAC", "--noise", "1", "--eval_interval", "5"])
    assert capsys.readouterr().err.splitlines() == [
        "warning: --eval_interval has no effect without --evaluate",
        "warning: --noise has no effect with SAC",
    ]


def test_a_flag_that_a_method_has_too_is_ambiguous(capsys):
    Path("clash.py").write_text("import hrl\nclass Mine(hrl.Method):\n    lam: float = 0.5")
    words = ["Point2DEnv", "--policy", "hrl", "--method", "clash:Mine"]
    assert "of hrl and of clash:Mine; use --method_kwargs" in refusal(capsys, *words, "--lam=0.1")
    main(["train", *words, *QUICK, "--method_kwargs", '{"lam": 0.1}', "--log_dir", "run"])
    assert json.loads(Path("run/run.json").read_text())["policy_kwargs"]["method_kwargs"] == {
        "lam": 0.1
    }


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"policy_kwargs": {"gama": 1}}, "did you mean gamma"),
        ({"policy_kwargs": {"hindsight": True}}, "not a setting of a flat TD3 policy"),
        ({"policy_kwargs": {"layer_norm": "no"}}, "True or False"),
        ({"num_env": 2}, "did you mean num_envs"),
        ({"env": Counter(), "num_envs": 2}, "there is one environment"),
        ({"env": Counter(), "env_kwargs": {"length": 2}}, "pass its class"),
        (dict.fromkeys(["env", "eval_env"], Counter()), "the same object"),
        ({"eval_env": Slider}, "differ in shape"),
        ({"preset": "hac"}, "no preset 'hac' for TD3 with the fcnet policy"),
        (
            {"policy": merlin.FeedForwardPolicy, "policy_kwargs": {"model_type": "conv"}},
            "lstm_size",
        ),
        (
            {"policy": ppo.FeedForwardPolicy, "policy_kwargs": {"entropy_method": "max"}},
            "no_center",
        ),
        ({"policy": "TD3"}, "pass a class"),
    ],
)
def test_from_python_a_mistake_is_a_value_error(arguments, message):
    with pytest.raises(ValueError, match=message):
        OffPolicyRLAlgorithm(**{"policy": FLAT["TD3"], "env": Counter} | arguments)


@pytest.mark.parametrize("code", ["import missing_library", "def make():\n    int(None)"])
def test_an_error_in_the_users_own_code_keeps_its_traceback(code):
    Path("mine.py").write_text(code)
    result = run_python(ROOT / "run/run_fcnet.py", "mine:make")
    assert result.returncode == 1
    assert 'mine.py", line' in result.stderr


def test_an_occupied_directory_is_refused_before_any_seed_runs(capsys):
    Path("runs/seed-2").mkdir(parents=True)
    Path("runs/seed-2/job.out").write_text("a file that is not ours")
    main(["train", "Point2DEnv", *QUICK, "--log_dir", "runs/seed-2"])
    before = files()

    assert "holds another run" in refusal(capsys, "Point2DEnv", "--log_dir", "runs/seed-2")
    assert "seed-2 holds" in refusal(capsys, "Point2DEnv", "--log_dir", "runs", "--n_training", "2")
    with pytest.raises(ValueError, match="holds another run"):
        OffPolicyRLAlgorithm(FLAT["TD3"], Counter).learn(1, "runs/seed-2")
    assert files() == before


@pytest.mark.parametrize("flags", [[], ["--log_dir", "data"], ["--log_dir", "data/run"]])
def test_an_unwritable_directory(flags, capsys):
    Path("data").write_text("a file, where a folder is needed")
    assert "cannot write to data" in refusal(capsys, "Point2DEnv", *flags)


def test_a_nan_from_the_environment_stops_the_run_at_its_last_good_checkpoint(capsys):
    flags = ["--env_kwargs", '{"nan_at": 80}', "--save_interval", "30", "--log_dir", "run"]
    assert "observation holds a NaN" in refusal(capsys, "toys:Counter", *flags)
    assert sorted(path.name for path in Path("run/checkpoints").iterdir()) == ["itr-30", "itr-39"]
    assert np.isfinite(load_policy("run").act(np.zeros(1)))


@pytest.mark.parametrize("reward", ["NaN", "1e99", "[1, 2]", '"one"'])
def test_a_reward_that_is_no_finite_number(reward, capsys):
    line = refusal(capsys, "toys:Counter", "--env_kwargs", f'{{"reward": {reward}}}')
    assert "the environment's reward is" in line


def test_divergence_stops_the_run(capsys):
    line = refusal(capsys, "toys:Counter", "--reward_scale", "1e38", "--log_dir", "run")
    assert "training diverged" in line
    assert not Path("run/checkpoints").exists()


def test_a_checkpoint_is_written_whole_and_finite_or_not_at_all(monkeypatch):
    algorithm = OffPolicyRLAlgorithm(FLAT["TD3"], Counter, policy_kwargs=SMALL)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", lambda _: Path("/no/such/disk").touch())
        with pytest.raises(ValueError, match="cannot write"):
            algorithm.save("saved/a")
    algorithm._policy.learners[0].critics.bias_0.data.fill_(torch.nan)
    with pytest.raises(ValueError, match="diverged"):
        algorithm.save("saved/b")
    assert not list(Path("saved").iterdir())


def test_checkpoints_that_cannot_be_used():
    folder = OffPolicyRLAlgorithm(FLAT["TD3"], Counter, policy_kwargs=SMALL).save("itr")
    with pytest.raises(ValueError, match="of another policy"):
        OffPolicyRLAlgorithm(HIERARCHY["TD3"], Counter, policy_kwargs=SMALL).load(folder)
    weights, index = folder / "controller.safetensors", folder / "checkpoint.json"
    weights.write_bytes(weights.read_bytes()[:-9])
    with pytest.raises(ValueError, match="is damaged"):
        load_policy(folder)
    index.write_text(json.dumps({"format_version": 99}))
    with pytest.raises(ValueError, match="upgrade hrl"):
        load_policy(folder)


def test_a_checkpoint_whose_goals_mean_something_else_is_refused():
    def build(**kwargs):
        return OffPolicyRLAlgorithm(HIERARCHY["TD3"], Counter, policy_kwargs=SMALL | kwargs)

    with pytest.raises(ValueError, match="relative_goals is True there and False here"):
        build().load(build(relative_goals=True).save("itr"))


def test_free_memory_heeds_a_containers_limit(monkeypatch):
    Path("groups/job/step").mkdir(parents=True)
    Path("groups/job/step/memory.max").write_text("max\n")
    Path("groups/job/memory.max").write_text(f"{10**12}\n")
    Path("groups/memory.max").write_text("1000\n")
    Path("cgroup").write_text("0::/job/step\n")
    monkeypatch.setattr(hardware, "_GROUPS", Path("groups"))
    monkeypatch.setattr(hardware, "_MEMBERSHIP", Path("cgroup"))
    assert hardware.free_memory(torch.device("cpu")) == 0


ODD = ["a,b", 'say "hi"', "two\nlines", "[bold]x[/red]", "../../up", "=1+1", "\x1b[2J", "né 名"]


@pytest.mark.parametrize("name", ODD)
def test_odd_names_stay_text(name, capsys):
    register(name, Counter, evaluation=[{"info": {name: 1}}])
    main(["train", name, *QUICK, "--evaluate"])
    printed = capsys.readouterr().out

    (run,) = Path("data/fcnet").glob("*/*/run.json")
    assert json.loads(run.read_text())["env_name"] == name
    assert f"on {repr(name)[1:-1]}: preset" in printed.splitlines()[0]
    assert "\x1b" not in printed


def test_odd_and_late_info_keys_break_no_column():
    env = Counter(info={"first": 1, "text": "=cmd()", "array": np.ones(3)})
    algorithm = OffPolicyRLAlgorithm(FLAT["TD3"], env, nb_train_steps=0)
    algorithm.learn(5, "run", initial_exploration_steps=0)
    env.info = {key: np.float32(i) for i, key in enumerate(ODD)}
    algorithm.learn(10, log_interval=5)

    early, *late = rows_of("run/train.csv")
    assert [row["total/steps"] for row in (early, *late)] == ["5", "10", "15"]
    assert all(name.startswith(("rollout/", "total/", "info_at_done/")) for name in early)
    assert len(early) == 9 + 1 + len(ODD)
    for i, key in enumerate(ODD):
        assert [row[f"info_at_done/{key}"] for row in (early, *late)] == ["nan", f"{i}.0", f"{i}.0"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("multiagent-ring0", "multiagent-ring0"),
        ("hrl/AntMaze-v0", "hrl_AntMaze-v0"),
        ("..", "__"),
        ("a:b\\c?", "a_b_c_"),
        ("nul.txt", "_nul.txt"),
        ("", "_"),
    ],
)
def test_path_component(name, expected):
    assert path_component(name) == expected


def test_long_names_stay_short_and_distinct():
    first, second = (path_component("名" * 300 + end) for end in "ab")
    assert first != second
    assert len(first.encode()) < 255
