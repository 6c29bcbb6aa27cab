"""Gymnasium-Robotics' tasks train as any goal environment does."""

from enum import IntEnum

import mujoco
import pytest
from toys import QUICK, rows_of

from hrl import load_policy
from hrl.cli.main import main
from hrl.envs import make


@pytest.fixture(autouse=True)
def comparable_joint_types(monkeypatch):
    """Fetch 1.4.2 asserts that MuJoCo's joint types equal NumPy's integers, as they used to."""
    types = {name: int(value) for name, value in mujoco.mjtJoint.__members__.items()}
    monkeypatch.setattr(mujoco, "mjtJoint", IntEnum("mjtJoint", types))


@pytest.mark.parametrize(
    ("task", "key", "box"),
    [("PointMaze_UMaze-v3", "success", "1"), ("FetchReach-v4", "is_success", "0.2")],
)
def test_a_hierarchy_trains_and_logs_success(task, key, box):
    name, goals = f"gymnasium_robotics:{task}", ("--goal_low", f"-{box}", "--goal_high", box)
    short = ("--horizon", "10", "--evaluate", "--nb_eval_episodes", "1", "--log_dir", "run")
    main(["train", name, "--policy", "hrl", "--relative_goals", *goals, *QUICK, *short])

    (row,) = rows_of("run/eval_0.csv")
    assert row[f"info_at_done/{key}"] == row["success_rate"]
    env = make(name)
    assert env.action_space.contains(load_policy("run").act(env.reset(seed=0)[0]))
