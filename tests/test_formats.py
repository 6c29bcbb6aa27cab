"""Runs of every released format still open. Never regenerate one: add a new folder."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from toys import ROOT, rows_of

from hrl import load_policy
from hrl.cli.main import main
from hrl.envs import make
from hrl.experiments.plots.grouping import group_runs, runs_by_folder
from hrl.experiments.scores.scoring import score
from hrl.storage import migrate
from hrl.storage.files import json_bytes
from hrl.storage.record import files_of

RUNS = pytest.mark.parametrize(
    "run", sorted((ROOT / "tests/fixtures").iterdir()), ids=lambda path: path.name
)


@RUNS
def test_the_policy_acts_as_it_did(run):
    played, record = (json.loads((run / name).read_text()) for name in ("played.json", "run.json"))
    options = (record["loop"]["env_kwargs"] or {}) | played.get("options", {})
    policy, env = load_policy(run), make(record["env_name"], **options)
    observation, _ = env.reset(seed=played["seed"])
    for expected in played["actions"]:
        action = policy.act(observation)
        numbers = list(action.values()) if isinstance(action, dict) else action
        np.testing.assert_allclose(numbers, expected, atol=1e-5)
        observation = env.step(action)[0]
    env.close()


@RUNS
def test_the_run_resumes_and_gives_a_warm_start(run):
    earlier = rows_of(run / "train.csv")
    longer = str(2 * int(earlier[-1]["total/steps"]))
    train = ["train", *(f"--dataset={path}" for path in run.glob("*.npz")), "--config"]
    shutil.copytree(run, "copy")
    main([*train, "copy", "--log_dir", "copy", "--resume", "--total_steps", longer])
    assert rows_of("copy/train.csv")[-1]["total/steps"] == longer
    for log in run.glob("*.csv"):  # old rows stay, with nan in the columns that are newer
        *kept, last = rows_of(f"copy/{log.name}")
        assert kept == [dict.fromkeys(last, "nan") | row for row in rows_of(log)]

    main([*train, str(run), "--log_dir", "runs/new", "--seed", "9"])
    shutil.copytree(run, "runs/old")
    records = [json.loads(Path(f"runs/{age}/run.json").read_text()) for age in ("old", "new")]
    Path("runs/new/run.json").write_text(json.dumps(records[1] | {"preset": records[0]["preset"]}))
    folders = [Path("runs")]
    assert (
        len(group_runs(runs_by_folder(folders), folders, None, False)) == 1
    )  # they make one curve

    main([*train, str(run), "--log_dir", "warm", "--ckpt_path", str(run)])
    loss = next(name for name in earlier[-1] if name.endswith(("/critic_loss", "/value_loss")))
    assert rows_of("warm/train.csv")[-1][loss] != earlier[-1][loss]


def test_a_light_of_format_3_still_sees_only_its_own_lanes():
    shutil.copytree(ROOT / "tests/fixtures/format-3-signals", "run")
    assert score("run")[0]["return"] == json.loads(Path("run/played.json").read_text())["score"]
    assert score("run", env_kwargs={"approach": 100})[0]["return"] != score("run")[0]["return"]

    # The command as it was typed then goes on, and gives what an unbroken run gives on that view.
    words = ["train", "sumo-rl:ingolstadt1", "--policy", "multi-fcnet", "--total_steps", "60"]
    main([*words, "--log_dir", "run", "--resume"])
    assert score("run")[0]["return"] == score("run", env_kwargs={"approach": 0})[0]["return"]
    if torch.__version__ < "2.13":
        pytest.skip("this torch draws other numbers from a seed than the fixture's did")
    main([*words, "--config", "run", "--env_kwargs", '{"approach": 0}', "--log_dir", "whole"])
    resumed, whole = (rows_of(f"{run}/train.csv")[-1] for run in ("run", "whole"))
    name = "rollout/return_history"
    assert float(resumed[name]) == pytest.approx(float(whole[name]))
    assert score("run")[0]["return"] == score("whole")[0]["return"]


def test_a_run_of_format_1_is_told_from_the_users_files_beside_it():
    shutil.copytree(ROOT / "tests/fixtures/format-1", "run")
    for name in ("eval_3.csv", "eval_40.csv"):
        Path("run", name).write_text("series,episode,return\n")
    main(["train", "--config", "run", "--log_dir", "run", "--resume", "--total_steps", "44"])

    logs = ["train.csv", "eval_0.csv", "eval_1.csv", "eval_2.csv"]
    assert files_of(Path("run/run.json")) == [*logs, "learning_curve.png"]
    assert Path("run/eval_3.csv").exists()
    assert Path("run/eval_40.csv").exists()


def test_format_1_wrote_objects_in_env_kwargs_in_other_ways():
    given = {"walls": np.array([1, 2]), "thing": object()}
    for walls in ("[1 2]", [1, 2]):
        recorded = {"walls": walls, "thing": "<object object at 0x7f01>"}
        assert migrate.records_options(1, recorded, given)
        assert not migrate.records_options(1, recorded, given | {"walls": np.array([1, 3])})
        assert not migrate.records_options(2, recorded, given)


@pytest.mark.parametrize("version", [1, 2])
def test_format_1_hid_channels_from_all_levels_and_found_no_picture(version):
    kwargs = {"num_levels": 2, "ignore_flat_channels": [0], "model_type": "conv"}
    stored = {"format_version": version, "policy_kwargs": kwargs, "task": {}}
    record = migrate.run_record(json.loads(json.dumps(stored)), Path("run.json"))
    described, _ = migrate.checkpoint(stored, {}, Path("itr-1"))
    for data in (record, described):
        assert ("ignore_at_all_levels" in data["policy_kwargs"]) == (version == 1)
    assert described["task"] == ({"finds_pictures": False} if version == 1 else {})


def test_a_data_frame_is_recorded_by_its_content_and_format_1s_text_still_matches():
    class Frame:
        columns = ("a",)

        def __init__(self, middle):
            self.middle = middle

        def __array__(self):
            return np.array([[0], [self.middle], [2]])

        def __str__(self):
            return "0 ... 2"

    assert json.loads(json_bytes(Frame(-9))) == {"columns": ["a"], "values": [[0], [-9], [2]]}
    given = {"frame": Frame(1), "walls": np.array([1, 2])}
    assert migrate.records_options(1, {"frame": "0 ... 2", "walls": [1, 2]}, given)
