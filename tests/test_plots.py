"""Which runs make a curve, and what `hrl plot` writes and says."""

import re
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from logs import plot, read_csv, table, write_evaluations, write_run
from matplotlib.image import imread
from toys import ROOT

from hrl.cli.main import main

TRAIN = "train Point2DEnv --total_steps 20 --log_interval 10 --initial_exploration_steps 10 "
TRAIN += "--batch_size 4 --model_params:layers 4 --horizon 5 --verbose 0 --preset none"


def texts(path="out.svg"):
    return [element.text for element in ElementTree.parse(path).findall(".//{*}text")]


def has_first_colour(path):
    return (abs(imread(path)[..., :3] * 255 - np.array([31, 119, 180])).max(-1) < 2).any()


def test_real_runs_leave_their_curves_and_make_a_table(capsys):
    main(f"{TRAIN} --n_training 2 --evaluate --nb_eval_episodes 1 --log_dir runs".split())

    assert has_first_colour("runs/seed-1/learning_curve.png")
    assert has_first_colour("runs/seed-2/learning_curve.png")
    last = [read_csv(f"runs/seed-{seed}/train.csv")[-1] for seed in (1, 2)]
    (row,) = table("runs", "--use_train")
    assert row["last"] == pytest.approx(np.mean([float(r["rollout/return_history"]) for r in last]))
    assert (row["runs"], row["end"]) == (2, 20)
    assert capsys.readouterr().err == ""


def test_runs_are_compared_by_their_evaluations(capsys):
    write_evaluations(write_run("a", [8, 9]), [1, 2])
    write_evaluations(write_run("b", [3, 4]), [5, 6])

    def last(*flags):
        return [row["last"] for row in table("a", "b", *flags)]

    assert last() == [2, 6]
    assert "return against environment steps" in capsys.readouterr().out
    assert last("--y", "success_rate") == [0.5, 0.5]
    assert last("--use_train") == last("--y", "rollout/return_history") == [9, 4]
    assert capsys.readouterr().err == ""


def test_each_evaluation_gets_a_panel_and_a_task_without_any_shows_its_training():
    write_evaluations(write_run("a/1", [9], env_name="A"), [1], [2])
    write_run("a/2", [7], env_name="B")

    rows = [(row["task"], row["log"], row["last"]) for row in table("a")]

    assert rows == [("A", "eval_0", 1), ("A", "eval_1", 2), ("B", "train", 7)]
    assert {"A, evaluation 1", "A, evaluation 2", "B, training"} <= set(texts())


def test_a_return_in_training_is_never_set_against_one_in_evaluation(capsys):
    write_evaluations(write_run("a", [9]), [1])
    write_run("b", [7])
    assert [(row["curve"], row["last"]) for row in table("a", "b")] == [("a", 1)]
    assert "b has no eval_0.csv, and is left out; --use_train" in capsys.readouterr().err


def test_a_users_file_with_the_name_of_a_log_is_no_evaluation():
    write_evaluations(write_run("a", [9], files=["train.csv", "eval_0.csv"]), [1], [2])
    assert [row["last"] for row in table("a")] == [1]


def test_runs_on_different_versions_of_a_file_are_not_averaged():
    for seed, sources in enumerate([{"abc": "here"}, {"abc": "there"}, {"def": "here"}]):
        write_run(f"a/{seed}", [seed], source_files=sources)
    assert [(row["runs"], row["last"]) for row in table("a")] == [(2, 0.5), (1, 2)]


def test_a_run_in_which_no_episode_ends_leaves_a_picture_too(capsys):
    main(f"{TRAIN} --horizon 100 --log_dir run".split())
    assert imread("run/learning_curve.png").std() > 0
    assert capsys.readouterr().err == ""


def test_a_picture_that_cannot_be_written_does_not_stop_the_next_seed(capsys):
    Path("runs/seed-1/learning_curve.png").mkdir(parents=True)
    main(f"{TRAIN} --n_training 2 --log_dir runs".split())
    assert "learning curve was not drawn" in capsys.readouterr().err
    assert Path("runs/seed-2/learning_curve.png").is_file()


def test_the_script_takes_h_baselines_flags_and_loads_no_torch():
    write_run("a/1", [1, 2])
    write_run("b/1", [3, 4])
    words = "a b --names A B --x total/steps --y rollout/return_history --xlabel X --ylabel Y"

    def modules(words):
        command = [sys.executable, "-X", "importtime", ROOT / "run/plot.py", *words.split()]
        done = subprocess.run(command, capture_output=True, text=True, check=True)
        return set(re.findall(r"\| +(\w+)$", done.stderr, re.MULTILINE))

    assert modules(f"{words} --out f.svg") & {"torch", "matplotlib"} == {"matplotlib"}
    assert {"A (n=1)", "B (n=1)", "X", "Y"} <= set(texts("f.svg"))
    assert not modules("--help") & {"torch", "matplotlib", "numpy"}


@pytest.mark.parametrize(("name", "start"), [("f.PNG", b"\x89PNG"), ("new/f.pdf", b"%PDF")])
def test_the_ending_picks_the_format(name, start):
    plot(write_run("a", [1, 2]), "--out", name)
    assert Path(name).read_bytes().startswith(start)


def test_single_runs_and_the_band_can_be_left_out():
    write_run("a/1", [1, 2])
    write_run("a/2", [3, 5])

    def shapes(*flags):
        plot("a", "--out", "out.svg", *flags)
        svg = Path("out.svg").read_text()
        return svg.count("stroke-opacity: 0.4"), svg.count("fill-opacity: 0.18")

    assert shapes() == (2, 1)
    assert shapes("--no_seeds", "--band", "none") == (0, 0)


def test_show_without_a_display_says_so(capsys):
    matplotlib.use("agg")
    plot(write_run("a", [1, 2]), "--show")
    assert "no display" in capsys.readouterr().err
    assert has_first_colour("out.png")


def test_each_evaluation_gets_its_files_also_against_wall_time():
    shutil.copytree(ROOT / "tests/fixtures/format-1", "run")

    plot("run", "--use_eval", "--x", "total/duration", "--out", "d/f.svg", "--csv", "d/f.csv")

    names = {path.name for path in Path("d").iterdir()}
    assert names == {f"{n}_f.{ending}" for n in range(3) for ending in ("svg", "csv")}
    point = read_csv("d/1_f.csv")[0]
    assert point["average_return"] == read_csv("run/eval_1.csv")[0]["average_return"]
    assert point["total/duration"] == read_csv("run/train.csv")[0]["total/duration"]


def test_a_sweep_gets_a_panel_for_each_task_and_a_curve_for_each_setting(capsys):
    for task, lr, seeds in [("A", 0.001, 2), ("A", 3e-05, 2), ("B", 0.001, 1)]:
        for seed in range(1, seeds + 1):
            record = {"env_name": task, "seed": seed, "policy_kwargs": {"actor_lr": lr}}
            write_run(f"root/{task}/lr={lr}/seed-{seed}", [0, seed], **record)

    rows = [(row["task"], row["curve"], row["last"]) for row in table("root")]

    assert rows == [("A", "lr=3e-05", 1.5), ("A", "lr=0.001", 1.5), ("B", "lr=0.001", 1)]
    assert {"A", "B", "lr=3e-05 (n=2)", "lr=0.001 (n=1 to 2)"} <= set(texts())
    out, err = capsys.readouterr()
    assert re.search(r"\| actor_lr \| 3e-05 +\| 0.001 +\|", out)
    assert err == "warning: B lr=0.001 has no run of seed 2\n"


def test_a_run_of_no_known_task_gets_a_panel_of_its_own():
    write_run("a/1", [1], env_name="A")
    write_run("a/2", [2], env_name="")
    assert [row["last"] for row in table("a")] == [1, 2]


def test_settings_that_share_a_folder_are_averaged_only_on_request(capsys):
    write_run("a/monday", [1], seed=1, verbose=0, policy_kwargs={"tau": 1})
    write_run("a/tuesday", [3], seed=2, verbose=2, policy_kwargs={"tau": 1.0})
    write_run("a/wednesday", [8], seed=3, policy_kwargs={"tau": 0.5})

    assert [(row["curve"], row["last"]) for row in table("a")] == [("tau=1", 2), ("tau=0.5", 8)]
    assert [(row["curve"], row["last"]) for row in table("a", "--pool")] == [("a", 4)]
    assert "its runs differ in tau" in capsys.readouterr().err


def test_many_folders_with_one_name_are_all_drawn():
    plot(*(write_run(f"{n}/run", [n, 1]) for n in range(12)), "--out", "out.svg")
    assert {f"{n}/run (n=1)" for n in range(12)} <= set(texts())


def test_every_odd_run_is_named(capsys):
    write_run("a/whole", [1, 2, 3], seed=1)
    write_run("a/twin", [1, 2, 3], seed=1.0)
    write_run("a/short", [1, 2], seed=2)
    write_run("a/silent", ["nan"], seed=3)
    write_run("a/young", [], seed=4)
    (write_run("a/lost", [1], seed=5) / "train.csv").unlink()
    Path("a/empty").mkdir()
    Path("a/whole/videos").mkdir()
    Path("a/circle").symlink_to(".")
    write_run("b", [1, "inf", 2], total_steps=100)

    assert [(row["runs"], row["end"]) for row in table("a", "b")] == [(3, 20), (1, 30)]

    lines = capsys.readouterr().err.splitlines()
    expected = [
        "a/whole repeats seed 1 of a/twin",
        "a/short ends at total/steps 20 of 30",
        "a/silent/train.csv has no value",
        "a/young/train.csv has no rows",
        "a/lost has no train.csv",
        "a/empty holds no run",
        "infinite value from line 3",
        "b is unfinished, at step 30 of 100",
    ]
    assert len(lines) == len(expected)
    assert all(any(text in line for line in lines) for text in expected)


def test_labels_stay_text(capsys):
    write_run("a", [1])
    write_run("b", [2])
    names = ["--names", r"=$\x_$|<b>&50%", "_two\nlines\x1b"]

    plot("a", "b", *names, "--out", "out.svg", "--table", "t.tex", "--csv", "p.csv")
    plot("a", "b", *names, "--out", "out.svg", "--table", "t.md")

    assert {r"=$\x_$|<b>&50% (n=1)", r"_two\nlines\x1b (n=1)"} <= set(texts())
    latex = r"{=\$\textbackslash{}x\_\$\textbar{}\textless{}b\textgreater{}\&50\%} & $1$ & $10$"
    assert latex in Path("t.tex").read_text()
    assert r"| =\$\\x\_\$\|\<b\>\&50% " in Path("t.md").read_text()
    assert read_csv("p.csv")[0]["curve"] == r"'=$\x_$|<b>&50%"
    assert "\x1b" not in capsys.readouterr().out


def test_the_manual_lists_every_flag(capsys):
    with pytest.raises(SystemExit):
        plot("--help")
    flags = set(re.findall(r"--\w+", capsys.readouterr().out)) - {"--help"}
    assert flags == set(re.findall(r"`(--\w+)", (ROOT / "docs/plots.md").read_text()))
