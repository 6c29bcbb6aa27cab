"""Data sets in both formats: what loads, what is refused, and what `hrl collect` writes."""

import io
import json
import tracemalloc
import zipfile
from pathlib import Path

import gymnasium
import h5py
import minari
import numpy as np
import pytest
import torch
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer
from recorded import Horseshoe, Line, arrays, built, saved
from toys import Levers

from hrl.cli.main import main
from hrl.errors import UserError
from hrl.replay.windows import Windows
from hrl.training import datasets
from hrl.training.datasets import repeated_at


def steps_of(model):
    """Every step of a model's data set."""
    data = model._policy.batches.recorded[0].replay
    return Windows(data, 0, torch.cat(list(data.in_order())))


def table_of(model):
    steps = steps_of(model)
    columns = steps.before[:, 0], steps.at_start("action_0"), steps.after[:, 0], steps.ended
    return torch.cat([*columns, steps.rewards, steps.terminated[:, None]], 1)


def test_ogbenchs_rows_become_steps_by_hand():
    # The position and the goal repeat the observation, and an action of 0.5 in 0 to 4 is -0.75.
    assert table_of(built(saved(lengths=(2, 0, 1)))).tolist() == [
        [*[0, 0] * 3, -1, *[0, 1] * 3, 0, 0, 0],
        [*[0, 1] * 3, -0.75, *[0, 2] * 3, 1, 0, 0],
        [*[2, 0] * 3, -1, *[2, 1] * 3, 1, 0, 0],
    ]


CLEAN = arrays()


@pytest.mark.parametrize(
    "changes",
    [
        {"observations": CLEAN["observations"].astype(">f8")},
        {"observations": np.asfortranarray(CLEAN["observations"])},
        {"observations": CLEAN["observations"].astype(np.uint8)},
        {"actions": CLEAN["actions"][:, 0]},
        {"actions": np.where(CLEAN["terminals"][:, None], np.nan, CLEAN["actions"])},
        {"terminals": CLEAN["terminals"].astype("f")[:, None]},
        {"terminals": np.r_[CLEAN["terminals"][:-1], False]},
        {"qpos": np.zeros((3, 7)), "name": "a walk", "rewards": np.ones(16)},
        {"Observations": CLEAN["observations"], "observations": None},
    ],
)
def test_a_file_as_users_save_it_gives_the_same_steps(changes, monkeypatch):
    expected = table_of(built(saved("clean.npz")))
    monkeypatch.setattr("hrl.storage.datasets.npz.CHUNK_BYTES", 200)  # chunks of four rows
    assert table_of(built(saved(**changes))).equal(expected)


def with_entry(name, row, value):
    array = CLEAN[name].copy()
    array[row] = value
    return {name: array}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"actions": None, "action": CLEAN["actions"]}, r"no array actions \(did you mean action"),
        ({"terminals": None}, "no array terminals"),
        ({"actions": CLEAN["actions"][1:]}, "actions in data.npz has 15 rows and terminals has 16"),
        (with_entry("observations", 9, np.nan), "row 9 of observations in data.npz holds a NaN"),
        (with_entry("actions", 1, np.inf), "row 1 of actions in data.npz holds a NaN"),
        (with_entry("actions", 2, 4.1), "row 2 of actions .* outside action_space"),
        (
            {"observations": np.zeros((16, 3))},
            r"the shape \(3,\), and this environment's has \(2,\)",
        ),
        ({"actions": np.zeros((16, 2))}, "a row of actions"),
        ({"actions": np.array(["left"] * 16)}, "save numbers"),
        ({"infos": np.array([{}] * 16)}, "infos in data.npz is an object array"),
        ({"timeouts": CLEAN["terminals"]}, "has timeouts"),
        ({"Next_Observations": CLEAN["observations"]}, "has next_observations"),
        ({"terminals": np.zeros(16)}, "holds no episode"),
        ({"terminals": np.ones(16)}, "holds no episode"),
    ],
)
def test_a_bad_file_gets_one_line_and_leaves_nothing(changes, message, capsys):
    with pytest.raises(UserError, match=message):
        built(saved(**changes))
    with pytest.raises(SystemExit):
        main(["train", "recorded:Line", "--dataset", "data.npz", "--log_dir", "run"])
    assert capsys.readouterr().err.count("\n") == 1
    assert not Path("run").exists()


def declaring(rows):
    """A file of a few hundred bytes whose headers declare so many rows."""
    with zipfile.ZipFile("data.npz", "w") as archive:
        for name, array in CLEAN.items():
            about = {"descr": array.dtype.str, "fortran_order": False}
            header = io.BytesIO()
            np.lib.format.write_array_header_1_0(
                header, about | {"shape": (rows, *array.shape[1:])}
            )
            archive.writestr(f"{name}.npy", header.getvalue() + array.tobytes())
    return "data.npz"


def test_declared_sizes_are_refused_before_they_are_allocated(monkeypatch):
    with pytest.raises(UserError, match="the limit is 32 GiB"):
        built(declaring(10**12))
    with pytest.raises(UserError, match=r"cannot read data\.npz"):
        built(declaring(17))
    monkeypatch.setattr(datasets, "free_memory", lambda device: 10**9)
    with pytest.raises(UserError, match=r"need 13\.0 GB, and 1\.0 GB are free"):
        built(declaring(10**9))


def test_what_is_no_data_set_is_named():
    Path("text.npz").write_text("observations,actions")
    Path("cut.npz").write_bytes(Path(saved()).read_bytes()[:300])
    for name, message in [("text.npz", "cannot read"), ("cut.npz", "cannot read")]:
        with pytest.raises(UserError, match=message):
            built(name)
    for name in ("D4RL/pointmaze/umaze-v2", "."):
        with pytest.raises(UserError, match="nothing is downloaded"):
            built(name)


def test_a_position_that_the_observation_does_not_repeat_must_be_recorded():
    class Halved(Line):
        def _observe(self):
            return super()._observe() | {"achieved_goal": self.x / 2}

    with pytest.raises(UserError, match="no array observations/achieved_goal"):
        built(saved(), env=Halved)
    halves = {"observations/achieved_goal": CLEAN["observations"] / 2}
    before = steps_of(built(saved(**halves), env=Halved)).before[:, 0]
    assert before[:, 2:4].equal(before[:, :2] / 2)


def test_entries_that_are_equal_by_chance_are_not_taken_for_the_position():
    def found(position, state):
        return repeated_at(np.equal.outer(position, state))

    assert found([7, 0, 0, 1, 0], [7, 0, 0, 1, 0]).tolist() == [0, 1, 2, 3, 4]  # idle buttons
    assert found([7, 0], [0, 3, 7, 0]).tolist() == [2, 3]
    assert found([7, 5], [5, 3, 7]).tolist() == [2, 0]
    assert found([7, 0], [0, 0, 7]) is None


def test_rewards_need_to_say_which_steps_terminate():
    given = {"observations": np.zeros((16, 3)), "actions": np.zeros(16), "rewards": np.ones(16)}
    with pytest.raises(UserError, match="no array masks, which IQL needs"):
        built(saved(**given), env="Pendulum-v1")
    assert len(table_of(built("data.npz", "GCBC", "Pendulum-v1"))) == 12


def test_ten_million_steps_load_within_twice_their_size_and_no_update_reads_them_all():
    rows = np.arange(10_010_000)
    big = {
        "observations": np.stack([rows // 1001, rows % 1001], 1, dtype="f"),
        "actions": np.ones((len(rows), 1), "f"),
        "terminals": rows % 1001 == 1000,
    }
    np.savez("big.npz", **big)
    size = sum(array.nbytes for array in big.values())
    tracemalloc.start()  # which sees NumPy's arrays, and the data set is made of those
    model = built("big.npz", "GCBC")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert size < peak < 1.3 * size
    assert len(model._policy.batches.recorded[0].decisions) == 10**7

    with torch.profiler.profile(profile_memory=True) as profile:
        model._policy._update_level(0, recorded=True)
    assert max(event.cpu_memory_usage for event in profile.events()) < 10**5


@pytest.fixture
def minari_root(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))


def written_by_minari(env, name="own/walks-v0"):
    """Three random episodes, as the library's own function stores them."""
    buffers = []
    for seed in range(3):
        seen, steps, is_over = [env.reset(seed=seed)[0]], [], False
        env.action_space.seed(seed)
        while not is_over:
            observation, *outcome, _ = env.step(action := env.action_space.sample())
            seen.append(observation)
            steps.append((action, *outcome))
            is_over = any(outcome[1:])
        keyed = isinstance(observation, dict)
        seen = {key: np.array([x[key] for x in seen]) for key in observation} if keyed else seen
        names = "actions", "rewards", "terminations", "truncations"
        columns = dict(zip(names, map(np.array, zip(*steps, strict=True)), strict=True))
        buffers.append(EpisodeBuffer(observations=seen, **columns))
    spaces_of = {"observation_space": env.observation_space, "action_space": env.action_space}
    return minari.create_dataset_from_buffers(name, buffers, **spaces_of)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("path", ["", "/data", "/data/main_data.hdf5"])
def test_a_data_set_that_minari_wrote_loads(path, minari_root):
    episodes = list(written_by_minari(gymnasium.make("CartPole-v1")))
    steps = steps_of(built(f"own/walks-v0{path}", env="CartPole-v1"))

    def joined(column):
        return torch.tensor(np.concatenate(list(map(column, episodes))))

    assert steps.before[:, 0, :4].equal(joined(lambda e: e.observations[:-1]))
    assert steps.after[:, 0, :4].equal(joined(lambda e: e.observations[1:]))
    assert steps.at_start("action_0").argmax(1).equal(joined(lambda e: e.actions))
    assert steps.rewards[:, 0].equal(joined(lambda e: e.rewards).float())
    assert steps.terminated.equal(joined(lambda e: e.terminations))
    assert steps.terminated.sum() == steps.ended.sum() == 3


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_bad_minari_data_sets_are_refused(minari_root):
    class Gentle(Horseshoe):
        action_space = spaces.Box(-2, 2, (2,))

    written_by_minari(Horseshoe(), "walks-v0")
    assert steps_of(built("walks-v0", env=Horseshoe)).before[0, 0, 4:].tolist() == [-2, 2]
    with pytest.raises(UserError, match="bounds are not this environment's"):
        built("walks-v0", env=Gentle)
    with pytest.raises(UserError, match=r"the shape \(2,\), and this environment's has \(3,\)"):
        built("walks-v0", env="Pendulum-v1")

    with h5py.File("walks-v0/data/main_data.hdf5", "a") as file:
        file["episode_1/actions"].resize(4, axis=0)
    with pytest.raises(UserError, match="actions in episode 1"):
        built("walks-v0", env=Horseshoe)
    with h5py.File("walks-v0/data/main_data.hdf5", "a") as file:
        file["episode_0/actions"].resize(10**11, axis=0)
    with pytest.raises(UserError, match="the limit is 32 GiB"):
        built("walks-v0", env=Horseshoe)

    # Without spaces, the library would import the module that the file names.
    metadata = Path("walks-v0/data/metadata.json")
    described = json.loads(metadata.read_text())
    del described["action_space"]
    metadata.write_text(json.dumps(described))
    with pytest.raises(UserError, match="lacks the spaces"):
        built("walks-v0", env=Horseshoe)


def collect(*words):
    main(["collect", *map(str, words)])


class Masked(gymnasium.Env):
    """Observes the one choice of three that is forbidden."""

    observation_space, action_space = spaces.Discrete(3), spaces.Discrete(3, start=5)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.forbidden = self.np_random.integers(3)
        return self.forbidden, {"action_mask": np.arange(3) != self.forbidden}

    def step(self, action):
        assert action - 5 != self.forbidden
        observation, info = self.reset()
        return observation, float(action), False, False, info


class Nested(Masked):
    observation_space = spaces.Tuple([spaces.Discrete(3), spaces.Box(0, 1, (2, 2))])
    action_space = spaces.Dict(arm=spaces.Box(-3, 1, (2,)), hand=spaces.Box(0, 9, ()))

    def reset(self, *, seed=None, options=None):
        return (super().reset(seed=seed)[0], self.np_random.random((2, 2), "f")), {}

    def step(self, action):
        return self.reset()[0], float(action["hand"]), False, False, {}


@pytest.mark.parametrize(
    "env",
    [
        "Pendulum-v1",
        "recorded:Horseshoe",
        "toys:Levers",
        "test_datasets:Masked",
        "test_datasets:Nested",
    ],
)
def test_both_formats_hold_the_same_walks(env, minari_root):
    for out in ("walks.npz", "walks-v0"):
        collect(env, "--controller", "walk", "--episodes", 3, "--horizon", 25, "--out", out)
    first, second = (table_of(built(name, env=env)) for name in ("walks.npz", "walks-v0"))
    torch.testing.assert_close(first, second)
    assert minari.load_dataset("walks-v0").total_steps == len(first)
    steps = steps_of(built("walks.npz", env=env))
    action = steps.at_start("action_0")
    if env.endswith("Masked"):
        assert steps.before[:, 0, 3:].equal(1 - steps.before[:, 0, :3])
        assert steps.rewards[:, 0].equal(5.0 + action.argmax(1))
    elif env.endswith("Nested"):
        torch.testing.assert_close(steps.rewards[:, 0], 4.5 * (action[:, 2] + 1))
    elif env != f"toys:{Levers.__name__}":  # a walk keeps its action for ten steps
        assert action[:25].diff(dim=0).any(1).nonzero()[:, 0].tolist() == [9, 19]


def test_a_runs_policy_is_recorded_with_the_noise_that_was_asked_for():
    main(
        [
            "train",
            "Pendulum-v1",
            "--total_steps",
            "1",
            "--initial_exploration_steps",
            "0",
            "--log_dir",
            "run",
        ]
    )
    collect("run", "--episodes", 5, "--out", "calm.npz")
    collect("run", "--episodes", 5, "--noise", 0.1, "--out", "noisy.npz")
    collect("run", "--episodes", 5, "--noise", 0.1, "--out", "again.npz")
    calm, noisy, again = (np.load(f"{name}.npz")["actions"] for name in ("calm", "noisy", "again"))
    # An untrained actor gives about 0, and the half-range is 2.
    assert calm.std() < 0.02
    assert noisy.std() == pytest.approx(0.2, rel=0.1)
    assert np.array_equal(noisy, again)


def test_ogbench_reads_what_is_collected_and_gives_a_single_tasks_rewards():
    ogbench = pytest.importorskip("ogbench")
    words = "--controller", "walk", "--episodes", 4, "--horizon", 30, "--out", "walks.npz"
    collect("ogbench:pointmaze-medium-v0", *words)
    theirs = ogbench.load_dataset("walks.npz", add_info=True)
    steps = steps_of(built("walks.npz", env="ogbench:pointmaze-medium-v0"))
    assert np.array_equal(steps.after[:, 0, :2], theirs["next_observations"])
    assert np.array_equal(steps.at_start("action_0"), theirs["actions"])
    assert np.array_equal(theirs["qpos"], theirs["observations"])

    # The goal of task 1 is the cell (6, 6), whose centre is at (20, 20).
    places = np.float32([[0, 0], [18, 20], [19.5, 20], [20, 20]])
    rows = {"observations": places, "qpos": places, "actions": 0 * places}
    np.savez("task.npz", **rows, terminals=np.arange(4) == 3)
    steps = steps_of(built("task.npz", env="ogbench:pointmaze-medium-singletask-task1-v0"))
    assert steps.rewards[:, 0].tolist() == [-1, -1, 0]
    assert steps.terminated.tolist() == [False, False, True]


def too_short(observation, info):
    return [0.0]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("recorded:Horseshoe --controller walk --out old.npz", "exists"),
        ("recorded:Horseshoe --controller walk --out walks.csv", "ending in .npz"),
        ("recorded:Horseshoe --controller walk --out new.npz --noise nan", "--noise is nan"),
        ("recorded:Horseshoe --controller walk --out new.npz --episodes 0", "episodes"),
        ("recorded:Horseshoe --controller human --out new.npz", "use random, walk"),
        (
            "recorded:Horseshoe --controller test_datasets:too_short --out new.npz",
            "not in action_space",
        ),
        ("recorded:Horseshoe --out new.npz", "its --controller"),
        ("rooms:Rooms --controller walk --out new.npz", "several agents"),
    ],
)
def test_collect_refuses_in_one_line(words, message, capsys):
    Path("old.npz").write_text("mine")
    with pytest.raises(SystemExit):
        collect(*words.split())
    assert message in capsys.readouterr().err
    assert [path.read_text() for path in Path().iterdir()] == ["mine"]


def interrupted(observation, info, calls=[]):  # noqa: B006
    calls.append(1)
    if len(calls) > 12:
        raise KeyboardInterrupt
    return [1.0]


def test_an_interrupted_collection_keeps_its_whole_episodes():
    with pytest.raises(SystemExit):
        collect("recorded:Line", "--controller", "test_datasets:interrupted", "--out", "kept.npz")
    assert np.load("kept.npz")["terminals"].tolist() == 2 * [*[False] * 5, True]
