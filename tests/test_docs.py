"""The manual agrees with the code and with the committed results, and the example works."""

import json
import pkgutil
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from toys import ROOT

from hrl.cli.main import main


def test_the_flags_page_is_current():
    page = runpy.run_path(str(ROOT / "docs/make_flags.py"))["page"]()
    assert page == (ROOT / "docs/flags.md").read_text(), "run python docs/make_flags.py"


def test_every_function_in_the_table_of_papers_exists():
    names = re.findall(r"`(hrl(?:\.\w+)+)`", (ROOT / "docs/papers.md").read_text())
    assert len(names) > 40
    for name in names:
        found = pkgutil.resolve_name(name)
        # A name that a module only imports would send the reader to the wrong file.
        assert name.startswith(getattr(found, "__module__", name)), name


def test_every_source_path_in_the_manual_exists():
    text = "\n".join(page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
    paths = re.findall(r"`((?:hrl|envs|multiagent|tests|benchmarks|examples)/[a-z_/.]+)`", text)
    assert len(paths) > 30
    assert not [path for path in paths if not (ROOT / path).exists()]


def test_every_result_names_a_commit_that_was_run_unchanged():
    results = {
        path: json.loads(path.read_text()) for path in ROOT.glob("benchmarks/results/**/*.json")
    }
    assert results
    assert not [path for path, r in results.items() if not re.fullmatch("[0-9a-f]+", r["commit"])]


@pytest.mark.parametrize("env", ["AntMaze", "PointMaze"])
def test_the_results_page_lists_every_committed_seed(env):
    sys.path.insert(0, str(ROOT / "benchmarks"))
    table = runpy.run_path(str(ROOT / "benchmarks/mazes.py"))["table"](env)
    assert "| SAC |" in table
    assert table in (ROOT / "docs/results.md").read_text()


def test_the_results_page_lists_every_road():
    sys.path.insert(0, str(ROOT / "benchmarks"))
    names = runpy.run_path(str(ROOT / "benchmarks/traffic.py"))
    for case in (ROOT / "benchmarks/results/traffic").iterdir():
        is_signals = case.name in names["IDQN"]
        table = names["signals_table"]() if is_signals else names["table"](case.name)
        assert table in (ROOT / "docs/results.md").read_text()


@pytest.mark.parametrize(
    "name",
    [
        *("speed.peers_table", "speed.others_table", "cheetah.table", "methods.table"),
        *("family.table", "family.by_task", "family.meta_table", "hopper.table"),
        *("plan.table", "her.table", "waypoints.table", "teams.table"),
        *("offline.table", "main_job.table", "team_scaling.table"),
    ],
)
def test_the_results_page_has_each_table(name):
    sys.path.insert(0, str(ROOT / "benchmarks"))
    script, function = name.split(".")
    table = runpy.run_path(str(ROOT / f"benchmarks/{script}.py"))[function]()
    assert table.count("\n") > 1
    assert table in (ROOT / "docs/results.md").read_text()


@pytest.mark.slow
def test_the_example_learns():
    # A puck that is left alone ends about 4 from its target.
    assert runpy.run_path(str(ROOT / "examples/own_goal_env.py"))["main"]() < 0.7


def run_page(name):
    code = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / name).read_text(), re.DOTALL)
    exec("\n".join(code), names := {})
    return names


def test_the_teams_page_runs():
    names = run_page("teams.md")
    assert list(names["actions"]) == names["env"].agents


def test_the_page_on_own_methods_runs():
    learners = run_page("own-method.md")["algorithm"]._policy.learners
    # The page's last method has no top actor, so only the worker learns.
    assert {level: learner.updates for level, learner in learners.items()} == {1: 20}


def test_the_signals_page_runs():
    env = run_page("signals.md")["make_env"](horizon=9)
    env.reset(seed=0)
    observations, rewards, *_ = env.step(dict.fromkeys(env.agents, 0))
    env.close()
    assert all(seen[-1] == 5 and rewards[name] <= 0 for name, seen in observations.items())


def test_the_options_page_runs():
    assert run_page("options.md")["algorithm"]._policy.learners[0].critics.own


def test_the_on_policy_page_runs():
    names = run_page("on-policy.md")
    assert names["env"].action_space.contains(names["action"])
    assert names["algorithm"]._policy.learners[0].updates == 1


def test_the_supervised_page_runs():
    names = run_page("supervised.md")
    assert names["cloned"]["accuracy"] > 0.9
    assert names["scores"]["r2"] > 0.9


def test_the_api_page_runs():
    names = run_page("api.md")
    assert names["env"].action_space.contains(names["action"])
    assert Path("data/maze/checkpoints/itr-160").is_dir()


def training_commands():
    """Those of the manual that need no file of the reader's."""
    text = "\n".join(page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
    text = text.replace("\\\n", "")
    lines = re.findall(r"^(?:hrl train|python run/run_(?!eval)).*", text, re.MULTILINE)
    return sorted({x for x in lines if not re.search(r"my_module|\.txt|--pretrain_path", x)})


@pytest.mark.slow
@pytest.mark.parametrize("command", training_commands())
def test_a_training_command_of_the_manual_runs(command):
    Path("examples").symlink_to(ROOT / "examples")
    program, *words = shlex.split(command, comments=True)
    words = ["-m", "hrl", *words] if program == "hrl" else [ROOT / words[0], *words[1:]]
    words += ["--total_steps", "48", "--horizon", "10", "--n_training", "1", "--log_dir", "run"]
    if "walks.npz" in command:
        main(
            [
                "collect",
                "PointMaze",
                "--controller",
                "walk",
                "--episodes",
                "2",
                "--out",
                "walks.npz",
            ]
        )
    elif not re.search("PPO|TRPO", command):
        words += ["--initial_exploration_steps", "480"]
    subprocess.run([sys.executable, *words], check=True)
    assert list(Path("run/checkpoints").iterdir())
