"""`--callback`, the trackers on their local stores, and the example with Optuna."""

import json
import runpy
import socket
from pathlib import Path

import pytest
from toys import IMPORTS, QUICK, ROOT, rows_of, same

from hrl.cli.main import main
from hrl.storage.checkpoints import read_checkpoint

TRAIN = ["train", "Pendulum-v1", *QUICK, "--evaluate", "--nb_eval_episodes", "1", "--horizon", "9"]


def noting(log, row, log_dir):
    """Notes each call in the run's folder, and ends the run at its first row."""
    with (log_dir / "calls.txt").open("a") as file:
        print(log, int(row.get("total/steps") or row["total_step"]), file=file)
    return True


def test_a_callback_gets_each_row_and_can_end_the_run():
    main([*TRAIN, "--callback", "test_own_tools:noting", "--log_dir", "run"])
    assert Path("run/calls.txt").read_text() == "train 30\neval_0 30\n"
    # The stored run does not name it, so resuming imports nothing.
    assert "noting" not in json.dumps(json.loads(Path("run/run.json").read_text()) | {"command": 0})
    main([*TRAIN, "--log_dir", "run", "--resume"])
    assert rows_of("run/train.csv")[-1]["total/steps"] == "60"


def test_a_sweeps_trial_that_its_callback_ended_is_finished(capsys, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", IMPORTS)
    words = ["sweep", *TRAIN[1:], "--seeds", "1", "--callback", "test_own_tools:noting"]
    for _ in range(2):
        main([*words, "--log_dir", "runs"])
        assert "Trials finished: 1 of 1" in capsys.readouterr().out
    (calls,) = Path("runs").rglob("calls.txt")
    assert calls.read_text() == "train 30\neval_0 30\n"


@pytest.mark.parametrize("command", [TRAIN, ["sweep", *TRAIN[1:]]], ids=["train", "sweep"])
@pytest.mark.parametrize("name", ["noting", "test_own_tools:TRAIN", "toys:rows_of", "absent:f"])
def test_a_bad_callback_is_refused_before_training(command, name, capsys):
    with pytest.raises(SystemExit):
        main([*command, "--callback", name, "--log_dir", "run"])
    assert capsys.readouterr().err.count("\n") == 1
    assert not Path("run").exists()


@pytest.fixture
def unconnected(monkeypatch, tmp_path):
    """The trackers' local stores, and no connection from this process beyond the machine."""
    connect = socket.socket.connect

    def locally(self, address):
        assert self.family == socket.AF_UNIX or address[0] in ("127.0.0.1", "localhost")
        return connect(self, address)

    monkeypatch.setattr(socket.socket, "connect", locally)
    monkeypatch.setenv("WANDB_MODE", "offline")
    for name in ("CONFIG", "CACHE", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / name))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")


def in_three_parts(tracker):
    """Train a run that is tracked from its second part on, and a twin that is not tracked."""
    for steps, flags in ((30, []), (60, ["--track", tracker]), (90, ["--track", tracker])):
        main([*TRAIN, "--log_dir", "run", "--resume", "--total_steps", str(steps), *flags])
    main([*TRAIN, "--log_dir", "twin", "--total_steps", "90"])
    assert same(
        *(read_checkpoint(run, ["learners"]).tensors["learners"] for run in ("run", "twin"))
    )
    losses = [float(row["level_0/critic_loss"]) for row in rows_of("run/train.csv")]
    returns = [float(row["average_return"]) for row in rows_of("run/eval_0.csv")]
    return json.loads(Path(f"run/{tracker}.json").read_text())["id"], losses, returns


def test_mlflow_holds_one_run_with_all_rows(unconnected):
    from mlflow import MlflowClient

    known, losses, returns = in_three_parts("mlflow")
    client = MlflowClient()
    (run,) = client.search_runs([client.get_experiment_by_name("hrl").experiment_id])
    assert (run.info.run_id, run.info.status) == (known, "FINISHED")
    assert (run.data.params["alg"], run.data.params["batch_size"]) == ("TD3", "4")
    for name, values in (("level_0/critic_loss", losses), ("eval_0/average_return", returns)):
        history = sorted((x.step, x.value) for x in client.get_metric_history(known, name))
        assert history == list(zip((30, 60, 90), values, strict=True))

    Path("run/mlflow.json").write_text(Path("run/mlflow.json").read_text().replace(known, "0" * 32))
    with pytest.raises(SystemExit):
        main([*TRAIN, "--log_dir", "run", "--resume", "--total_steps", "120", "--track", "mlflow"])
    assert len(rows_of("run/train.csv")) == 3


def test_wandbs_offline_files_are_parts_of_one_run_with_all_rows(unconnected):
    import wandb

    known, losses, returns = in_three_parts("wandb")
    wandb.teardown()
    files = sorted(Path("run/wandb").glob("offline-run-*/*.wandb"))
    assert {file.name for file in files} == {f"run-{known}.wandb"}
    stored = b"".join(file.read_bytes() for file in files)
    for text in (*map(repr, [*losses, *returns]), "eval_0/average_return", "Pendulum-v1"):
        assert text.encode() in stored


def test_a_missing_tracker_is_named_with_its_extra(monkeypatch, capsys):
    monkeypatch.setattr("hrl.training.trackers.find_spec", lambda name: None)
    with pytest.raises(SystemExit):
        main([*TRAIN, "--track", "wandb", "--log_dir", "run"])
    assert '".[wandb]"' in capsys.readouterr().err


def test_the_optuna_example_prunes_and_finds_a_best_trial():
    study = runpy.run_path(str(ROOT / "examples/tune_with_optuna.py"))["main"](trials=6, steps=200)
    runs = sorted(Path("data/optuna").glob("*/trial-*"))
    for trial, run in zip(study.trials, runs, strict=True):
        returns = [float(row["average_return"]) for row in rows_of(run / "eval_0.csv")]
        assert returns == list(trial.intermediate_values.values())
        assert (len(returns) < 4) == (trial.state.name == "PRUNED")
    assert {trial.state.name for trial in study.trials} == {"COMPLETE", "PRUNED"}
