"""Edited logs read as clean ones do, and bad input gets one line and writes nothing."""

import json
import os
from pathlib import Path

import pytest
from logs import HEADER, plot, table, write_run

from hrl.experiments.plots.runs import Run, read_run, read_series

CLEAN = f"{HEADER},total/episodes\n1000,nan,0\n2000,-1.5,1\n3000,2.125,2\n"
EDITED = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "h-baselines on Windows": CLEAN.replace("\n", "\r\r\n"),
    "h-baselines' late columns": CLEAN.replace(",2\n", ",2,0.7\n"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n,,\n \n"),
    "blank column": CLEAN.replace("\n", ",\n"),
    "no last line end": CLEAN.strip(),
    "title": "My run\n" + CLEAN,
    "capitals": CLEAN.upper(),
    "spaces": CLEAN.replace(",", " , "),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "empty for nan": CLEAN.replace("nan", ""),
    "exponents": CLEAN.replace("3000", "3.00E+03"),
    "a column of notes": CLEAN.replace("\n", ',"fine, so far"\n'),
}


@pytest.mark.parametrize("text", EDITED.values(), ids=EDITED)
def test_an_edited_log_reads_as_the_clean_one(text):
    Path("log.csv").write_bytes(text.encode())
    _, x, y = read_series(Run(Path("log.csv"), {}), None, *HEADER.split(","), warn=pytest.fail)
    assert (x.tolist(), y.tolist()) == ([2000, 3000], [-1.5, 2.125])


def test_an_edited_record_reads_as_the_clean_one():
    Path("hyperparameters.json").write_bytes(
        b'\xef\xbb\xbf\r\n{"seed": 3,\r\n\r\n"policy_kwargs": {"model_params": {"layers": [4]}}}'
    )
    assert read_run(Path()).record == {"seed": 3, "layers": [4]}


def test_a_long_log_is_thinned_for_the_figure_but_not_for_the_table():
    (row,) = table(write_run("a", [7 * (row == 1) for row in range(5000)]), "--csv", "points.csv")
    assert (row["best"], row["end"]) == (7, 50_000)
    assert 1000 < Path("points.csv").read_text().count("\na,,") <= 2002


@pytest.fixture
def refusal(capsys):
    """The one line with which `hrl plot` refuses some words, having changed no file."""

    def files():
        return {path: path.stat().st_mtime_ns for path in Path().rglob("*") if path.is_file()}

    def refuse(words):
        before = files()
        with pytest.raises(SystemExit) as stop:
            plot(*words.split())
        (line,) = capsys.readouterr().err.splitlines()
        assert stop.value.code == 2
        assert files() == before
        return line

    write_run("a", [1, 2])
    return refuse


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("absent", "cannot read absent"),
        ("a/hyperparameters.json", "found no run"),
        ("a --names x y", "one name for each"),
        ("a --out f.doc", ".png or .svg or .pdf"),
        ("a --out a/train.csv/f.png", "cannot write"),
        ("a --table t.xls", ".md or .csv or .tex"),
        ("a --table t.csv --csv t.csv", "its own file"),
        ("a --csv a/train.csv", "is a run's log"),
        ("a --threshold 1", "add --table"),
        ("a --table --threshold nan", "finite"),
        ("a --y rollout/return_histroy", "did you mean rollout/return_history"),
        ("a --use_eval", "train with --evaluate"),
        ("a --stat median", "invalid choice"),
        ("a " * 41, "40 curves"),
    ],
)
def test_bad_flags(refusal, words, cause):
    assert cause in refusal(words)


BAD_FILES = [
    ("train.csv", "", "has no rows"),
    ("train.csv", CLEAN.encode("utf-16"), "UTF-8"),
    ("train.csv", CLEAN.replace("2000", '"2,000"'), "line 3 of a/train.csv is '2,000'"),
    ("train.csv", f"{HEADER}\n1000,2.125".replace(",", ";"), "not clearly a number"),
    ("train.csv", CLEAN.replace("-1.5", "#VALUE!"), "not clearly a number"),
    ("train.csv", CLEAN[:-5], "line 4 of a/train.csv has 2 cells"),
    ("train.csv", f"{HEADER}\n1000,2,5\n", "has 3 cells and the header has 2"),
    ("train.csv", CLEAN + CLEAN, "goes down on line 7"),
    ("train.csv", f"{HEADER},total/steps\n1,2,3\n", "2 columns named total/steps"),
    ("train.csv", HEADER + "\n1,1" * 200_001, "over 200,000 rows"),
    ("train.csv", "x" * 200_000, "not a CSV file"),
    ("hyperparameters.json", '{"seed": 1,}', "not valid JSON"),
    ("hyperparameters.json", '{"seed": 1, "seed": 2}', "'seed' stands twice"),
    ("hyperparameters.json", "[]", "JSON object"),
    ("hyperparameters.json", '{"policy_kwargs": 1}', "policy_kwargs in"),
    ("hyperparameters.json", '{"a":' * 33 + "1" + "}" * 33, "nested"),
    ("hyperparameters.json", "[" * 100_000, "nested"),
    ("hyperparameters.json", " " * 2**20 + "{}", "the limit is"),
    ("hyperparameters.json", json.dumps(dict.fromkeys(range(1001))), "over 1000 settings"),
    ("run.json", '{"format_version": 99}', "upgrade hrl"),
]


@pytest.mark.parametrize(("name", "content", "cause"), BAD_FILES, ids=[c[2] for c in BAD_FILES])
def test_bad_files(refusal, name, content, cause):
    Path("a", name).write_bytes(content if isinstance(content, bytes) else content.encode())
    assert cause in refusal("a")


def test_a_huge_log_or_a_pipe_is_not_read(refusal):
    os.truncate("a/train.csv", 2**27 + 1)
    assert "the limit is" in refusal("a")
    Path("a/train.csv").unlink()
    os.mkfifo("a/train.csv")
    assert "not a regular file" in refusal("a")


def test_a_lone_evaluation_log_needs_use_eval(refusal):
    Path("eval_0.csv").write_text("total_step,average_return\n10,1\n")
    assert "add --use_eval" in refusal("eval_0.csv")
