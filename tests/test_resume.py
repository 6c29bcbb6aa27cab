"""A resumed run ends like an unbroken one."""

import json
import random
import shutil
import signal
from functools import partial
from pathlib import Path

import pytest
import safetensors.torch
from filelock import FileLock
from gymnasium import make_vec
from team_toys import Doors, Shifts, Unequal, team
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from toys import FLAT, HIERARCHY, ROOT, SMALL, Counter, Slider, batch_at, rows_of, run_python, same

from hrl import OffPolicyRLAlgorithm, load_policy
from hrl.cli.main import main
from hrl.storage.checkpoints import checkpoints_in

FLAGS = """--total_steps 120 --initial_exploration_steps 40 --log_interval 20 --save_interval 40
    --buffer_size 90 --batch_size 4 --model_params:layers 8 --horizon 17 --verbose 0"""
EVALUATING = "--evaluate --nb_eval_episodes 1 --eval_interval 60"
TIMINGS = ("total/duration", "total/steps_per_second", "duration")


def ending(run):
    """The last networks and replay, and all log rows without their timings."""
    files = checkpoints_in(Path(run))[-1].glob("*.safetensors")
    tensors = {(f.stem, k): v for f in files for k, v in safetensors.torch.load_file(f).items()}
    del tensors["resume", "tree"]  # it holds timings
    logs = {
        file.name: [{k: v for k, v in row.items() if k not in TIMINGS} for row in rows_of(file)]
        for file in Path(run).glob("*.csv")
    }
    return tensors, logs


def assert_same_ending(first, second):
    (tensors, logs), (other_tensors, other_logs) = ending(first), ending(second)
    assert logs == other_logs
    assert same(tensors, other_tensors)


def train(words, log_dir, *more):
    main(["train", *words.split(), "--log_dir", str(log_dir), *more])


def refusal(capsys, words, log_dir, *more):
    with pytest.raises(SystemExit, match="2"):
        train(words, log_dir, *more)
    (line,) = capsys.readouterr().err.splitlines()
    return line


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*.*") if path.is_file()}


@pytest.mark.parametrize(
    ("task", "mishaps"),
    [
        (
            "Hopper-v5 --alg SAC --normalize_observations --n_step 3 --final_lr_scale 0.1",
            ["SIGTERM@step:25", "SIGKILL@write:5"],
        ),
        (
            "AntMaze --policy hrl --num_envs 2 --meta_period 3 --meta_update_freq 3 --hindsight "
            "--off_policy_corrections",
            ["SIGKILL@step:9", "SIGINT@step:47"],
        ),
        ("multiagent-figureeight1 --policy multi-fcnet --shared --maddpg", ["SIGKILL@step:150"]),
    ],
    ids=["flat", "hierarchy", "team-on-sumo"],
)
def test_killed_processes_resume_exactly(task, mishaps, recwarn):
    words = f"{task} {FLAGS} {EVALUATING}"
    train(words, "whole")
    for plan in mishaps:
        script = ROOT / "tests/resumed.py"
        process = run_python(script, plan, *words.split(), "--log_dir", "broken", "--resume")
        number = signal.Signals[plan.partition("@")[0]]
        assert process.returncode == (-9 if number == 9 else 128 + number), process.stderr
        assert "warning" not in process.stderr
    train(words, "broken", "--resume")

    assert_same_ending("whole", "broken")
    assert not list(Path("broken/checkpoints").glob(".partial*"))


def interrupt_at(algorithm, step):
    """Ctrl-C during the given step, warm-up included. At an even one it is pressed twice."""
    original, calls = algorithm._envs.step, iter(range(1, 10**6))

    def stepped(actions):
        outcome = original(actions)
        for _ in range(2 - step % 2 if next(calls) == step else 0):
            signal.raise_signal(signal.SIGINT)
        return outcome

    algorithm._envs.step = stepped


@pytest.fixture(autouse=True)
def usual_ctrl_c():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


SHIFTS = [(0, 2), (0, 9), (1, 9), (3, 5)]
MEMORY = {"lstm_size": 3, "sequence_length": 3, "td_lambda": 0.9, "prioritized_replay": True}
BUILDERS = {
    "held-actions": lambda: OffPolicyRLAlgorithm(
        FLAT["TD3"], "CartPole-v1", num_envs=3, policy_kwargs=SMALL | {"action_repeat": 3}
    ),
    "three-levels": lambda: OffPolicyRLAlgorithm(
        HIERARCHY["SAC"],
        Slider,
        meta_update_freq=3,
        policy_kwargs=SMALL | {"num_levels": 3, "meta_period": 2, "context_relabel_rate": 0.5},
    ),
    "independent": lambda: team(
        partial(Unequal, SHIFTS[:2], 7, state=True), "SAC", True, maddpg=True
    ),
    "reused-slots": lambda: team(partial(Shifts, SHIFTS, 7, slots=3), "TD3", True, shared=True),
    "masks": lambda: team(partial(Doors, length=7), "SAC", shared=True, loop={"num_envs": 2}),
    "numpy-rings": lambda: team(
        "multiagent-ring_small-fast",
        loop={"num_envs": 2, "horizon": 7, "env_kwargs": {"automated": 2, "warm_up": 1}},
        shared=True,
        maddpg=True,
    ),
    "dqn": lambda: team("CartPole-v1", "DQN", normalize_returns=True, **MEMORY),
    "vdn": lambda: team(partial(Doors, length=7), "VDN", shared=False, loop={"num_envs": 2}),
    "qmix": lambda: team(
        partial(Doors, shifts=SHIFTS, length=7), "QMIX", normalize_returns=True, **MEMORY
    ),
    "facmac": lambda: team(partial(Shifts, SHIFTS, 7, slots=3, state=True), "FACMAC", n_step=2),
    "foraging": lambda: team("lbforaging:Foraging-5x5-2p-1f-v3", "QMIX", loop={"horizon": 7}),
    "vmas": lambda: team("vmas:dispersion", "FACMAC", loop={"num_envs": 3, "horizon": 7}),
    "vector": lambda: team(partial(make_vec, "CartPole-v1", 3, "sync"), "DQN"),
    "ippo": lambda: team(
        partial(Doors, length=7), "IPPO", loop={"nb_rollout_steps": 8}, sample_actions=True
    ),
    "mappo": lambda: team(
        partial(Unequal, SHIFTS[:2], 7, state=True),
        "MAPPO",
        loop={"nb_rollout_steps": 8},
    ),
    "open-road": lambda: team("multiagent-merge-v2", loop={"horizon": 9}, shared=True),
}


@pytest.mark.filterwarnings("error:.*resume")
@pytest.mark.parametrize("name", BUILDERS)
def test_interrupts_at_any_step_change_nothing(name):
    def learn(log_dir, interrupted_at=None):
        algorithm = BUILDERS[name]()
        interrupt_at(algorithm, interrupted_at)
        warm_up = None if "ppo" in name else 42
        try:
            algorithm.learn(90, log_dir, 5, 36, initial_exploration_steps=warm_up, resume=True)
        finally:
            algorithm.close()

    learn("whole")
    for step in (11, 20, 23):
        with pytest.raises(KeyboardInterrupt):
            learn("broken", step)
    learn("broken")
    assert_same_ending("whole", "broken")


SLIDER = f"toys:Slider --policy hrl --preset none --meta_period 3 {FLAGS} {EVALUATING}"


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    train(SLIDER, folder := tmp_path_factory.mktemp("finished"))
    return folder


@pytest.fixture
def run(finished):
    return shutil.copytree(finished, Path("run"))


@pytest.mark.parametrize(
    ("file", "damage"),
    [
        ("resume.safetensors", "truncated"),
        ("learners.safetensors", "one bit"),
        ("checkpoint.json", "truncated"),
    ],
)
def test_a_damaged_checkpoint_gives_way_to_the_one_before(run, file, damage, capsys):
    shutil.copytree(run, "copy")
    path = Path("copy/checkpoints/itr-120", file)
    data = path.read_bytes()
    path.write_bytes(
        data[:-99] if damage == "truncated" else data[:-2] + bytes([data[-2] ^ 1, data[-1]])
    )
    train(SLIDER, "copy", "--resume")

    assert "itr-120 is damaged" in (message := capsys.readouterr().err)
    assert "resumes from itr-80" in message
    assert_same_ending(run, "copy")
    assert len(list(Path("copy/checkpoints").glob("damaged-itr-120-*"))) == 1


def test_a_full_disk_is_refused_and_loses_nothing(run):
    train(SLIDER, "broken", "--total_steps", "40", "--eval_interval", "60")
    room = Path("broken/checkpoints/itr-40/resume.safetensors").stat().st_size + 100
    words = [*SLIDER.split(), "--log_dir", "broken", "--resume"]
    process = run_python(ROOT / "tests/resumed.py", f"full@{room}", *words)

    assert process.returncode == 2
    assert process.stderr.startswith("error: cannot write to broken/checkpoints/itr-80")
    assert [path.name for path in Path("broken/checkpoints").iterdir()] == ["itr-40"]
    train(SLIDER, "broken", "--resume")
    (tensors, logs), (other_tensors, other_logs) = ending(run), ending("broken")
    assert same(tensors, other_tensors)
    assert logs["train.csv"] == other_logs["train.csv"]
    assert logs["eval_0.csv"] == other_logs["eval_0.csv"][1:]  # the short run ended with one


def test_replay_stays_with_the_two_newest_checkpoints(run):
    def with_replay(folder):
        return sorted(path.parent.name for path in Path(folder).glob("checkpoints/*/resume.*"))

    assert with_replay(run) == ["itr-120", "itr-80"]
    assert load_policy(run / "checkpoints/itr-40")
    train(SLIDER, "kept", "--save_replay_buffer")
    assert with_replay("kept") == ["itr-120", "itr-40", "itr-80"]


def test_a_finished_run_stays_as_it_is_and_can_be_extended(run):
    before = contents(run / "checkpoints"), (run / "train.csv").read_bytes()
    train(SLIDER, run, "--resume")
    assert (contents(run / "checkpoints"), (run / "train.csv").read_bytes()) == before

    train(SLIDER, run, "--resume", "--total_steps", "180")
    train(SLIDER, "long", "--total_steps", "180")
    assert_same_ending(run, "long")


def test_tensorboard_forgets_the_rows_after_the_checkpoint(run):
    shutil.rmtree(run / "checkpoints/itr-120")
    train(SLIDER, run, "--resume")
    events = EventAccumulator(str(run / "tb_log")).Reload().Scalars("total/steps")
    assert [event.step for event in events] == [20, 40, 60, 80, 100, 120]


def test_other_threads_resume_with_a_warning(run, capsys):
    train(SLIDER, run, "--resume", "--total_steps", "140", "--threads", "2")
    assert "no longer exact: threads changed" in capsys.readouterr().err
    assert rows_of(run / "train.csv")[-1]["total/steps"] == "140"


def test_refusals_leave_the_run_as_it_was(run, capsys):
    before, refused = contents(run), partial(refusal, capsys, SLIDER, run)
    assert "holds another run; add --resume" in refused()
    assert "gamma was 0.99 and is now 0.9" in refused("--resume", "--gamma", "0.9")
    assert "seed was 1 and is now 2" in refused("--resume", "--seed", "2")
    assert "total_steps was 120 and is now 80" in refused("--resume", "--total_steps", "80")
    with FileLock(run / ".lock"):
        assert "another run is writing to run" in refused("--resume")
    assert contents(run) == before

    index = run / "checkpoints/itr-120/checkpoint.json"
    index.write_text(json.dumps(json.loads(index.read_text()) | {"format_version": 99}))
    assert "format version 99" in refused("--resume")
    for folder in checkpoints_in(run):
        (folder / "checkpoint.json").write_text("")
    before = contents(run)
    assert "no earlier one can take its place" in refused("--resume")
    assert contents(run) == before


class Restless(Counter):
    """Its episodes start one higher each time, whatever the seed."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t += self.total // 5
        return self.t, {}


def test_an_environment_that_does_not_repeat_resumes_approximately():
    def learn(steps):
        kwargs = SMALL | {"action_repeat": 2, "gamma": 0.5}
        algorithm = OffPolicyRLAlgorithm(FLAT["TD3"], Restless, policy_kwargs=kwargs)
        algorithm.learn(steps, "run", 1, initial_exploration_steps=0, resume=True)
        return algorithm._policy

    learn(6)  # 0 to 5, then 1 to 2
    with pytest.warns(UserWarning, match="the resume is approximate"):
        policy = learn(8)

    batch = batch_at(policy, 0, policy.replay.decisions[0].since(3).tolist())
    steps = 10 * (batch.actor_input + 1), 10 * (batch.next_actor_input + 1)
    assert [side.round().flatten().tolist() for side in steps] == [[1, 0], [2, 2]]
    assert batch.discount.tolist() == [0.5, 0.5]


class Noisy(Counter):
    """Its rewards come from a generator that no seed reaches."""

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, random.SystemRandom().random(), *rest


def test_rewards_that_do_not_repeat_draw_the_warning_too(capsys):
    words = f"test_resume:Noisy {FLAGS}"
    train(words, "run", "--total_steps", "3")
    train(words, "run", "--total_steps", "4", "--resume")
    assert "the resume is approximate" in capsys.readouterr().err


def test_a_warm_start_stays_on_record_and_no_log_is_lost(run, capsys):
    words = f"{SLIDER} --total_steps 20 --resume"
    train(words, "warm", "--ckpt_path", "run")
    train(words, "warm")
    assert json.loads(Path("warm/run.json").read_text())["run"]["ckpt_path"] == "run"

    shutil.rmtree("warm/checkpoints")
    log = Path("warm/train.csv").read_bytes()
    assert "ckpt_path was 'run'" in refusal(capsys, words, "warm")
    train(words, "warm", "--ckpt_path", "run")
    assert "starts anew" in capsys.readouterr().err
    assert [path.read_bytes() for path in Path("warm").glob("unsaved-*/train*")] == [log]


def test_a_failed_evaluation_costs_no_training_and_is_made_up_for():
    def learn(log_dir, eval_env):
        algorithm = OffPolicyRLAlgorithm(FLAT["SAC"], Counter, eval_env, policy_kwargs=SMALL)
        algorithm.learn(30, log_dir, 1, 10, 20, initial_exploration_steps=10, resume=True)

    learn("whole", Counter)
    with pytest.raises(ValueError, match="NaN"):
        learn("broken", partial(Counter, nan_at=3))
    assert Path("broken/checkpoints/itr-20").is_dir()
    learn("broken", Counter)
    assert_same_ending("whole", "broken")


@pytest.mark.parametrize(("last_log", "steps"), [("train", 10), ("eval_0", 20)])
def test_a_callback_sees_every_row_and_can_end_the_run(last_log, steps):
    seen = []

    def callback(log, row):
        seen.append((log, row.get("total/steps") or row["total_step"]))
        return log == last_log

    algorithm = OffPolicyRLAlgorithm(FLAT["TD3"], Counter, Counter, policy_kwargs=SMALL)
    algorithm.learn(100, "run", 1, 10, 20, initial_exploration_steps=0, callback=callback)
    assert seen == [*(("train", n) for n in range(10, steps + 1, 10)), ("eval_0", steps)]
    assert [folder.name for folder in checkpoints_in(Path("run"))] == [f"itr-{steps}"]


def test_config_repeats_a_run_as_an_editor_saved_it():
    train(
        f"PointMaze --policy hrl --alg SAC --num_envs 2 --meta_period 3 {FLAGS}",
        "run",
        "--no_evaluate",
    )
    Path("edited.json").write_text(Path("run/run.json").read_text(), "utf-8-sig", newline="\r\n")
    train("--config edited.json", "again")
    assert_same_ending("run", "again")

    train("--config run --seed 2", "other")
    assert not same(ending("run")[0], ending("other")[0])


def test_config_gives_another_algorithm_its_own_defaults():
    small = ["--total_steps", "1", "--initial_exploration_steps", "0", "--buffer_size", "10"]
    main(["train", "Match", *small, "--gamma", "0.5", "--log_dir", "td3"])
    main(["train", "--config", "td3", "--alg", "DDPG", "--log_dir", "ddpg"])
    settings = json.loads(Path("ddpg/run.json").read_text())["policy_kwargs"]
    assert (settings["num_critic_replicas"], settings["gamma"]) == (1, 0.5)


def test_config_resumes_a_run_without_its_command():
    small = ["--total_steps", "24", "--initial_exploration_steps", "24", "--no_evaluate"]
    main(["train", "PointMaze", "--policy", "hrl", *small, "--log_dir", "ours"])
    main(["train", "--config", "ours", "--log_dir", "ours", "--resume", "--total_steps", "48"])
    assert Path("ours/checkpoints/itr-48").is_dir()
    assert json.loads(Path("ours/run.json").read_text())["preset"] == "fast"


def test_config_trusts_no_stranger(run, capsys):
    refused = partial(refusal, capsys, "--config changed.json", "again")
    record = json.loads((run / "run.json").read_text())

    def change(section=None, **values):
        changed = {section: record[section] | values} if section else values
        Path("changed.json").write_text(json.dumps(record | changed))

    change()
    assert "imports a module or reads files" in refused()
    assert "trained a GoalConditionedPolicy" in refused("--policy", "fcnet")
    change("loop", env_kwargs={"xml_file": "/somewhere"})
    assert "pass it again in --env_kwargs" in refused("toys:Slider")
    change("run", ckpt_path="/somewhere")
    assert "pass --ckpt_path again" in refused("toys:Slider")
    change("loop", num_env=2)
    assert "did you mean num_envs" in refused()
    change("policy_kwargs", num_levels=10**9)
    assert "num_levels is 1000000000" in refused()
    change(loop=[])
    assert "loop is not an object" in refused()
    assert not Path("again").exists()
