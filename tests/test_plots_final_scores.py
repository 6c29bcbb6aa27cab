"""`hrl plot --x SETTING`: final scores against a setting."""

from pathlib import Path

import pytest
from logs import plot, read_csv, table, write_run
from test_plots import texts

SHARE = "env_kwargs.share"


def write(folder, speed, seed=1, options=None, **record):
    """A run whose first evaluation has a speed of 50, and whose last has `speed`."""
    run = write_run(folder, [0, 0], seed=seed, env_kwargs=options, **record)
    rows = f"total_step,average_return,info_at_done/speed\n10,0,50\n20,0,{speed}\n"
    (run / "eval_0.csv").write_text(rows)


def write_study():
    for alg, gain in (("SAC", 10), ("TD3", 20)):
        for share in (0.5, 0):
            for seed in (1, 2):
                folder = f"runs/{alg},{share}/seed-{seed}"
                write(folder, gain * share + seed, seed, {"share": share}, algorithm=alg)


def points(*words, x=SHARE):
    rows = table(*words, "--x", x, "--y", "speed")
    return [(row["curve"], row[x], row["last"]) for row in rows]


def test_each_remaining_group_is_a_line_of_last_evaluations(capsys):
    write_study()
    # The seeds add 1 and 2 to gain * share.
    assert points("runs", "--csv", "points.csv") == [
        ("algorithm=SAC", 0, 1.5),
        ("algorithm=SAC", 0.5, 6.5),
        ("algorithm=TD3", 0, 1.5),
        ("algorithm=TD3", 0.5, 11.5),
    ]
    assert {"share", "final speed (m/s)", "algorithm=TD3 (n=2)"} <= set(texts())
    assert Path("out.svg").read_text().count("fill-opacity: 0.18") == 2
    rows = [(r["runs"], r["final speed"], r["low"], r["high"]) for r in read_csv("points.csv")]
    assert rows[-3:] == [
        ("2", "11.5", "11.0", "12.0"),
        ("1", "11.0", "", ""),
        ("1", "12.0", "", ""),
    ]
    assert capsys.readouterr().err == ""


def test_an_algorithms_own_settings_do_not_split_its_line(capsys):
    write_study()
    plot("runs", "--x", "alg", "--out", "out.svg")
    assert {"SAC", "TD3", f"{SHARE}=0 (n=2)", f"{SHARE}=0.5 (n=2)"} <= set(texts())
    assert capsys.readouterr().err == ""


def test_folders_of_one_value_each_join_and_a_confounded_setting_is_named(capsys):
    write("runs/a", 1, gamma=0.99995, tau=0.1)
    write("runs/b", 2, gamma=0.9, tau=0.2)
    assert points("runs/a", "runs/b", x="gamma") == [("runs", 0.9, 2), ("runs", 0.99995, 1)]
    out, err = capsys.readouterr()
    assert "| 0.99995 " in out
    assert err == "warning: these change along with gamma, and so along a line: tau\n"


def test_named_folders_are_lines_and_a_run_without_the_option_is_left_out(capsys):
    write("a/1", 1, options={"share": 0})
    write("a/2", 9)
    write("b/1", 2, options={"share": 1})
    assert points("a", "b", "--names", "A", "B") == [("A", 0, 1), ("B", 1, 2)]
    assert f"a/2 records no {SHARE}, and is left out" in capsys.readouterr().err


def test_values_of_any_kind_are_drawn_under_the_options_short_name():
    for number, value in enumerate([None, True, [220, 270], "$x", 3]):
        write(f"runs/{number}", number, options={"kind": value})
    plot("runs", "--x", "kind", "--out", "out.svg")
    assert texts()[:6] == ["3", "$x", "[220, 270]", "none", "true", "kind"]


def test_learning_curves_are_told_apart_by_the_option_that_differs():
    common = {"a long option that fills a label": "x" * 40}
    write("runs/a", 1, options=common | {"share": 0})
    write("runs/b", 3, 2, options={"share": 0.0} | common)
    write("runs/c", 5, options=common | {"share": 0.1})
    write("plain/a", 1, options={})
    write("plain/b", 2, 2)
    rows = [(row["curve"], row["last"]) for row in table("runs", "plain", "--y", "speed")]
    assert rows == [(f"runs: {SHARE}=0", 2), (f"runs: {SHARE}=0.1", 5), ("plain", 1.5)]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--x env_kwargs.shar", "(did you mean share?)"),
        ("--x shar", "(did you mean share?)"),
        (
            "--x env_kwargs",
            f"env_kwargs; give --x a setting in which they differ: algorithm, {SHARE}",
        ),
        ("--x gamma", "has the value 0.99; give --x a setting in which they differ: algorithm"),
        ("--x share --y sped", "no column sped (did you mean speed?)"),
    ],
)
def test_a_mistake_gets_one_line(capsys, words, message):
    write_study()
    with pytest.raises(SystemExit, match="2"):
        plot("runs", *words.split())
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not Path("out.png").exists()
