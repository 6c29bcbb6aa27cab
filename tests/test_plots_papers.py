"""Figures for a paper: their words, the mean over goals, and the aggregates across tasks."""

import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from logs import plot, read_csv, table, write_evaluations, write_run
from scipy.stats import trim_mean

from hrl.cli.main import main
from hrl.experiments.plots.aggregates import aggregate, interquartile_mean


def texts():
    return set(re.findall(r">([^<>]+)</text>", Path("out.svg").read_text()))


def test_a_figure_names_the_task_the_goals_and_the_quantities():
    words = (
        "train PointMaze --preset none --evaluate --nb_eval_episodes 1 --horizon 3 --log_dir run"
    )
    main([*words.split(), "--total_steps", "4", "--initial_exploration_steps", "4"])
    rows = table("run", "--y", "success_rate")
    goals = ["goal (16, 0)", "goal (16, 16)", "goal (0, 16)"]
    assert [row["measured"] for row in rows] == goals
    assert {
        *(f"PointMaze, {goal}" for goal in goals),
        "success rate",
        "environment steps",
    } <= texts()
    assert not any("_" in text for text in texts())
    plot("run", "--out", "out.svg", "--mean_over_goals", "--x", "total/duration")
    assert {"PointMaze, mean of 3 evaluations", "return", "wall time (s)"} <= texts()


def test_the_mean_over_goals_is_taken_within_each_run_where_all_goals_have_a_row():
    write_evaluations(write_run("a/1", [0], seed=1), [1, 2, 9], [3, 6])
    write_evaluations(write_run("a/2", [0], seed=2), [0, 10], [0, 20])
    (row,) = table("a", "--mean_over_goals", "--band", "std")
    # The runs' means at step 20 are 4 and 15.
    assert (row["end"], row["runs"], row["last"], row["last high"]) == (20, 2, 9.5, 15)


@given(st.lists(st.integers(-9, 9), min_size=12, max_size=12))
def test_the_interquartile_mean_is_scipys_trimmed_mean(scores):
    found = interquartile_mean(np.sort(scores), np.full(12, 1 / 12))
    assert found == pytest.approx(trim_mean(scores, 0.25))


def test_every_task_counts_equally_and_is_resampled_apart():
    found = aggregate("a", [np.array([0.0, 0.2, 0.4, 0.6]), np.array([1.0])])
    # The middle half is 0.4 and 0.6, an eighth each, and a quarter of 1.
    assert (found.iqm.centre, found.mean.centre) == pytest.approx((0.75, 0.65))
    assert np.take(found.profile.centre, [0, 80, 81, 200]) == pytest.approx([1, 0.75, 0.625, 0.5])
    # The second task is in every resample.
    assert (found.profile.low[200], found.profile.high[200]) == pytest.approx((0.5, 0.5))
    assert 0.5 < found.mean.low < 0.65 < found.mean.high < 0.8
    assert np.isnan(aggregate("a", [np.array([0.3]), np.array([1.0])]).iqm.low)


def test_aggregates_scale_each_task_to_its_range_and_leave_out_incomplete_curves(capsys):
    finals = {"A": {"x": (10, 20), "y": (0, 5), "z": (5, 5)}, "B": {"x": (-1, -1), "y": (-3, -5)}}
    for task, by_name in finals.items():
        for name, scores in by_name.items():
            for seed, score in enumerate(scores):
                run = write_run(f"runs/{task}/{name}/{seed}", [0], env_name=task, seed=seed, v=name)
                first = 0 if task == "A" else -5
                write_evaluations(run, [first, score - 1], [first, score + 1])
    rows = table("runs", "--aggregate", "--csv", "profile.csv")
    # A ranges from 0 to 20 and B from -5 to -1, so x has 0.5, 1, 1, 1 and y has 0, 0.25, 0.5, 0.
    assert [(r["curve"], r["tasks"], r["runs"]) for r in rows] == [("x", 2, 4), ("y", 2, 4)]
    assert [r[k] for r in rows for k in ("IQM", "mean")] == pytest.approx([1, 0.875, 0.125, 0.1875])
    assert "z has no run on B" in capsys.readouterr().err
    assert {"interquartile mean", "performance profile", "x (n=4)"} <= texts()
    halfway = [row for row in read_csv("profile.csv") if row["score"] == "0.5"]
    assert [float(row["fraction"]) for row in halfway] == [1, 0.25]
    # A success rate is not scaled.
    assert {row["IQM"] for row in table("runs", "--aggregate", "--y", "success_rate")} == {0.5}
    with pytest.raises(SystemExit):
        plot("runs", "--aggregate", "--x", "total/duration")


def test_a_task_that_no_run_solved_scores_zero(capsys):
    for seed in range(2):
        write_evaluations(write_run(f"runs/{seed}", [0], seed=seed), [-500, -500])
    (row,) = table("runs", "--aggregate")
    assert (row["IQM"], row["mean"]) == (0, 0)
    assert "counts as 0" in capsys.readouterr().err
