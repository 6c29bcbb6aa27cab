"""Training on roads, and the simulators' processes and files while it goes on."""

import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest
from roads import OWN_ROAD, opened, play
from toys import QUICK, ROOT, SMALL, rows_of, same, script_main, tensors

from hrl import OffPolicyRLAlgorithm, td3
from hrl.cli import get_hyperparameters, parse_options
from hrl.envs import make
from hrl.envs.traffic import cache
from hrl.multiagent import sac as team_sac
from hrl.multiagent import td3 as team_td3

FIGURES = ["speed", "outflow", "delay", "collisions", "fuel", "rms_accel"]


def simulators(parent=None):
    children = psutil.Process(parent).children()
    return [child for child in children if "rpc:serve" in " ".join(child.cmdline())]


@pytest.mark.parametrize(
    "words", [["multiagent-ring0"], ["multiagent-ring_small", "--shared", "--maddpg"]]
)
def test_h_baselines_ring_commands(words):
    steps = ["--initial_exploration_steps", "1", "--total_steps", "500", "--log_interval", "500"]
    script_main("run_multi_fcnet")(parse_options("", "", [*words, *steps]), "data/multi-fcnet")
    (run,) = Path("data/multi-fcnet", words[0]).iterdir()
    (row,) = rows_of(run / "train.csv")
    assert row["total/steps"] == "500"
    assert np.isfinite(float(row["level_0/critic_loss"]))


@pytest.mark.parametrize(
    ("policy", "name", "flags"),
    [
        (td3.FeedForwardPolicy, "flow:singleagent_figure_eight", []),
        (team_sac.MultiFeedForwardPolicy, "flow:multiagent_merge", ["--shared", "--maddpg"]),
    ],
)
def test_flows_way_of_calling(policy, name, flags):
    words = [name, "--rl_trainer", "h-baselines", "--nb_eval_episodes", "1", "--horizon", "25"]
    with pytest.warns(UserWarning, match="rl_trainer"):
        args = parse_options("", "", [*words, *flags, *QUICK])
    algorithm = OffPolicyRLAlgorithm(
        policy=policy, env=name, eval_env=name, **get_hyperparameters(args, policy)
    )
    algorithm.learn(
        total_steps=args.total_steps,
        log_dir="run",
        log_interval=args.log_interval,
        eval_interval=args.eval_interval,
        save_interval=args.save_interval,
        initial_exploration_steps=args.initial_exploration_steps,
        seed=args.seed,
    )
    algorithm.close()
    row = rows_of("run/eval_0.csv")[-1]
    assert all(np.isfinite(float(row[f"info_at_done/{figure}"])) for figure in FIGURES)
    assert float(row["info_at_done/speed"]) > 0
    assert not simulators()


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("run_multi_fcnet", ["sumo-rl:2x2grid", "--shared", "--maddpg"]),
        ("run_multi_hrl", [f"sumo:{OWN_ROAD}", "--shared", "--env_kwargs", '{"slots": 3}']),
        (
            "run_hrl",
            ["highway-v1", "--env_kwargs", '{"warm_up": 120, "inflow": 2200, "end_speed": 6}'],
        ),
    ],
)
def test_the_other_roads_train(script, words):
    script_main(script)(parse_options("", "", [*words, "--horizon", "20", *QUICK]), "data")
    (log,) = Path("data").glob("*/*/train.csv")
    assert float(rows_of(log)[-1]["info_at_done/speed"]) > 0


def test_evaluation_does_not_disturb_training():
    def trained(eval_env):
        algorithm = OffPolicyRLAlgorithm(
            td3.FeedForwardPolicy,
            "figureeight0",
            eval_env,
            nb_eval_episodes=1,
            horizon=25,
            policy_kwargs=SMALL,
        )
        algorithm.learn(30, seed=0, initial_exploration_steps=10, eval_interval=20)
        algorithm.close()
        return tensors(algorithm)

    assert same(trained("figureeight0"), trained(None))


def test_a_child_simulates_as_this_process_does():
    name, options = f"sumo:{OWN_ROAD}", {"horizon": 40, "share": 0.5, "lane_changes": "agent"}
    with opened(name, **options) as here, opened(name, **options) as there:
        np.testing.assert_equal(play(here), play(there))
        assert len(simulators()) == 1
    assert not simulators()


@pytest.mark.parametrize(
    ("policy", "name"),
    [
        (td3.FeedForwardPolicy, "merge-v0"),
        (team_td3.MultiFeedForwardPolicy, "multiagent-merge-v0"),
    ],
)
def test_training_goes_on_when_a_child_dies(policy, name):
    kwargs = SMALL | ({"shared": True} if policy.multiagent else {})
    algorithm = OffPolicyRLAlgorithm(policy, name, num_envs=2, horizon=20, policy_kwargs=kwargs)
    algorithm.learn(10, "run", seed=0, initial_exploration_steps=0)
    (child,) = simulators()
    child.kill()
    with pytest.warns(
        RuntimeWarning, match=f"SUMO process {child.pid} was killed by .*; the episode is cut"
    ):
        algorithm.learn(44)
    (successor,) = simulators()
    algorithm.close()
    assert successor.pid != child.pid
    # The cut one of 6 steps, the other environment's first, and the new child's first.
    last = rows_of("run/train.csv")[-1]
    assert (last["total/episodes"], float(last["rollout/episode_steps"])) == ("3", 46 / 3)


def test_too_many_simulators_are_refused_before_training(monkeypatch):
    monkeypatch.setenv("HRL_MAX_SIMULATORS", "1")
    algorithm = OffPolicyRLAlgorithm(td3.FeedForwardPolicy, "merge-v0", "merge-v0")
    with pytest.raises(ValueError, match=r"limit of 1 SUMO .* raise HRL_MAX_SIMULATORS"):
        algorithm.learn(10**6, "run")
    algorithm.close()
    assert not Path("run").exists()


def started(code, **environment):
    """A Python process without SUMO_HOME, as after `pip install`."""
    env = {k: v for k, v in os.environ.items() if k != "SUMO_HOME"} | environment
    code = f"import sys; sys.path.insert(0, {str(ROOT)!r}); from hrl.envs import make\n{code}"
    pipes = dict.fromkeys(["stdout", "stderr"], subprocess.PIPE)
    return subprocess.Popen([sys.executable, "-c", code], env=env, text=True, **pipes)


def test_a_busy_child_does_not_outlive_a_killed_run():
    code = (
        "a, b = make('sumo-rl:double'), make('flow:singleagent_bottleneck', warm_up=10**6)\n"
        "a.reset(); b.reset()"
    )
    with started(code) as run:
        try:
            deadline = time.monotonic() + 120
            # Only a child that is in its warm-up has a route file open.
            while not any(
                file.path.endswith(".rou.xml")
                for child in simulators(run.pid)
                for file in child.open_files()
            ):
                assert run.poll() is None
                assert time.monotonic() < deadline
                time.sleep(0.2)
            (child,) = simulators(run.pid)
        finally:
            run.kill()
        try:
            run.communicate(timeout=30)  # returns once the child has closed the shared stderr
        except subprocess.TimeoutExpired:
            child.kill()
            raise


def test_runs_that_share_an_empty_cache_agree():
    code = (
        "env = make('highway-v1', warm_up=60, inflow=2000, end_speed=5); env.reset(seed=0)\n"
        "print(env.vehicles().position.tolist())"
    )
    runs = [started(code, HRL_CACHE="shared") for _ in range(2)]
    (first, errors), second = (run.communicate(timeout=200) for run in runs)
    assert (errors, second) == ("", (first, ""))
    assert len(json.loads(first)) > 20
    assert len(list(Path("shared/traffic").glob("*.json"))) == 1


def test_a_cached_file_is_generated_once_and_never_left_half_written(monkeypatch):
    monkeypatch.setenv("HRL_CACHE", "cache")
    calls = []

    def generate():
        calls.append(1)
        time.sleep(0.1)
        if len(calls) == 1:
            raise KeyboardInterrupt
        return b"whole"

    with pytest.raises(KeyboardInterrupt):
        cache.cached("recipe", ".txt", generate)
    with ThreadPoolExecutor(4) as pool:
        paths = set(pool.map(lambda _: cache.cached("recipe", ".txt", generate), range(4)))
    assert ([path.read_bytes() for path in paths], len(calls)) == ([b"whole"], 2)


def test_a_cache_that_cannot_be_written_is_named(monkeypatch):
    Path("file").touch()
    monkeypatch.setenv("HRL_CACHE", "file")
    with opened("merge-v0") as env, pytest.raises(ValueError, match="set HRL_CACHE to another"):
        env.reset()


def test_without_sumo_the_message_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "libsumo", None)
    with pytest.raises(ValueError, match=r'libsumo, which is missing; run pip install ".\[traffic'):
        make("ring_small")
    with opened("ring_small-fast", warm_up=0) as env:
        assert env.reset(seed=0)[0] in env.observation_space


@pytest.mark.skipif(sys.platform != "linux", reason="the libraries are Linux's")
def test_a_broken_system_library_is_named_with_its_packages():
    Path("libX11.so.6").touch()
    code = "try: make('merge-v0').reset()\nexcept ValueError as error: print(error)"
    with started(code, LD_LIBRARY_PATH=str(Path.cwd())) as run:
        output, errors = run.communicate(timeout=200)
    assert (output.count("\n"), errors) == (1, "")
    assert "libX11.so.6" in output
    assert "apt-get install libx11-6" in output
