"""`hrl sweep --vary env_kwargs.KEY`: its values, its folders, and what evaluation sees."""

import pytest
from logs import table
from test_sweeps_input import planned, refusal  # noqa: F401

from hrl.cli.main import main
from hrl.experiments.sweeps.runner import LocalExecutor
from hrl.experiments.training import run_spec

# ruff: noqa: F811

PLAIN = ["--preset", "none", "--seeds", "1"]
SHORT = "--total_steps 8 --initial_exploration_steps 4 --batch_size 2 --layers 4 --horizon 6 "
SHORT += "--buffer_size 100 --evaluate --nb_eval_episodes 1 --jobs 1 --log_dir runs"


@pytest.fixture
def sweep(monkeypatch):
    """Run a short sweep, with its trials in this process."""

    def attempt(self, trial):
        run_spec(trial.spec.but(verbose=0), trial.folder, resume=True)
        return 0

    monkeypatch.setattr(LocalExecutor, "attempt", attempt)
    monkeypatch.setattr("hrl.experiments.training._draw_learning_curve", lambda path: None)
    return lambda words: main(["sweep", *words.split(), *PLAIN, *SHORT.split()])


def options(trials):
    return {name.split("/")[1]: settings["env_kwargs"] for name, settings in trials.items()}


def test_options_combine_with_each_other_and_with_typed_ones(planned):
    words = "merge-v0 --vary env_kwargs.share 0 0.1 --vary alg SAC --vary env_kwargs.inflow 1e3"
    trials = planned(*words.split(), "--env_kwargs", '{"slots": 3}', *PLAIN)
    assert options(trials) == {
        f"env_kwargs.share={share},alg=SAC,env_kwargs.inflow=1000": {
            "slots": 3,
            "share": share,
            "inflow": 1000,
        }
        for share in (0, 0.1)
    }


@pytest.mark.parametrize(
    ("word", "value", "folder"),
    [
        ("-3", -3, "-3"),
        ("1e3", 1000, "1000"),
        ("2.0", 2.0, "2"),
        (".5", 0.5, "0.5"),
        ("1e-2", 0.01, "0.01"),
        ("False", False, "false"),
        ("none", None, "none"),
        ("1_0", "1_0", "1_0"),
        ('"7"', "7", "7"),
        ("../a b", "../a b", ".._a_b"),
        ("220 270", [220, 270], "220+270"),
        ('["a", 1]', ["a", 1], "a+1"),
    ],
)
def test_a_value_is_read_as_it_is_typed(planned, word, value, folder):
    found = options(planned("merge-v0", "--vary", "env_kwargs.a/b", word, *PLAIN))
    assert repr(found) == repr({f"env_kwargs.a_b={folder}": {"a/b": value}})


@pytest.mark.parametrize("name", ["env_kwargs.share", '"env_kwargs.share"'])
def test_a_file_varies_an_option_too(planned, name):
    file = f'[settings]\nenv_kwargs = {{share = 1, slots = 3}}\n[vary]\n{name} = [0, "none"]'
    found = options(planned("merge-v0", *PLAIN, file=file))
    assert list(found.values()) == [{"share": 0, "slots": 3}, {"share": None, "slots": 3}]


def test_a_file_gives_no_text_to_another_environment_unless_it_is_trusted(refusal):
    assert "add --trust" in refusal("Ant-v5", file="[vary]\nenv_kwargs.xml_file = ['x']")


def test_the_preset_is_chosen_once_for_all_arms(planned):
    words = ["PointMaze", "--policy", "hrl", "--seeds", "1"]
    first, second = planned(*words, "--vary", "env_kwargs.cell_size", "4", "8").values()
    assert {name for name in first if first[name] != second[name]} == {"env_kwargs"}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("merge-v0 --vary env_kwargs.shar 0", "no option 'shar' (did you mean share?)"),
        ("merge-v0 --vary env_kwargs.share 10", "share is 10; use a number from 0 to 1"),
        ("merge-v0 --vary share 0", "env_kwargs.KEY"),
        ("merge-v0 --vary env_kwargs. 0", "does not name one option"),
        ("merge-v0 --vary env_kwargs.share=0 1", "does not name one option"),
        ("merge-v0 --vary env_kwargs.share", "env_kwargs.share has no values"),
        ("merge-v0 --vary env_kwargs.share 0 0.0", "would share the folder"),
        ("merge-v0 --vary env_kwargs.share 0 --vary env_kwargs.share 1", "twice"),
        ('merge-v0 --vary env_kwargs.share 0 --env_kwargs {"share":1}', "both varied and set"),
        ('merge-v0 --vary env_kwargs.share 0 --vary env_kwargs {"share":1}', "both varied"),
        ("merge-v0 --vary env_kwargs.horizon 5 6 --horizon 7", "use --vary horizon"),
        ("ring0 --vary env_kwargs.lengths [220, 270]", "is not valid JSON"),
        ("Pendulum-v1 --vary env_kwargs.gravity 9", "has no option 'gravity'"),
        ("Pendulum-v1 --vary env_kwargs.g 9 moon", 'fails with the options {"g": "moon"}'),
        ("PointMaze --vary env_kwargs.goal [0,16] --evaluate", "evaluation fixes goal"),
    ],
)
def test_a_mistake_starts_nothing(refusal, words, message):
    assert message in refusal(*words.split(), *PLAIN)


def test_whole_tables_that_evaluation_overrides_draw_a_warning(planned, capsys):
    goals = '{"goal": [16, 0]}', '{"goal": [0, 16]}'
    planned("PointMaze", "--evaluate", "--vary", "env_kwargs", *goals, *PLAIN)
    assert "evaluation fixes goal, so that varies in training only" in capsys.readouterr().err


@pytest.mark.parametrize("task", ["merge-v0", "multiagent-merge-v0 --policy multi-fcnet --shared"])
def test_a_study_starts_from_a_share_of_zero_and_resumes(sweep, capsys, task):
    sweep(f"{task} --vary env_kwargs.share 0")
    sweep(f"{task} --vary env_kwargs.share 0 1")
    out = capsys.readouterr().out
    assert "Trials to run: 1 of 2" in out
    assert "hrl plot runs --x env_kwargs.share" in out

    human, automated = table("runs", "--x", "env_kwargs.share", "--y", "controlled_share")
    assert (human["env_kwargs.share"], human["last"]) == (0, 0)
    assert automated["last"] > 0
