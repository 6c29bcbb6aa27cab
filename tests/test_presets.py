import copy
import json
import random
import shlex
import shutil
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import pytest
from toys import HIERARCHY, QUICK, ROOT, Slider, rows_of, same, script_main, tensors

from hrl import RLAlgorithm
from hrl.cli import get_hyperparameters, parse_options
from hrl.cli.main import main
from hrl.cli.parser import typed_flags
from hrl.config import presets
from hrl.config.algorithms import ALGORITHMS, SETTINGS, settings_for
from hrl.config.presets.rows import Preset, Traits
from hrl.config.resolve import RunSpec, choose, resolve
from hrl.envs.traits import task_of
from hrl.experiments.training import request_for


def spec_of(command, policy="hrl", alg="SAC"):
    args = parse_options("", "", ["--alg", alg, *command.split()])
    return resolve(request_for(args.env_name, policy, typed_flags(args)))


def taken(*command):
    spec = spec_of(*command)
    return SimpleNamespace(preset=spec.preset, **spec.in_force)


def differing(first, second):
    return {name for name in first | second if first.get(name) != second.get(name)}


def recorded(run, section="policy_kwargs"):
    return json.loads(Path(run, "run.json").read_text())[section]


@pytest.mark.parametrize(
    ("command", "policy", "preset"),
    [
        ("AntMaze", "hrl", "fast"),
        ("PointMaze --seed 4 --no_hindsight", "hrl", "fast"),
        ("AntMaze", "fcnet", "her"),
        ("AntMaze --preset none", "fcnet", "none"),
        ("AntFourRooms", "hrl", "plan"),
        ("Pendulum-v1", "hrl", "none"),
        ("AntMaze --preset none", "hrl", "none"),
        ("AntMaze --relative_goals", "hrl", "none"),
        ("AntMaze --off_policy_corrections", "hrl", "none"),
        ("AntMaze --hindsight", "hrl", "none"),
        ("AntMaze --connected_gradients", "hrl", "none"),
        ("my_module:make --preset FAST", "hrl", "fast"),
    ],
)
def test_which_preset_a_command_takes(command, policy, preset):
    args = taken(command, policy)
    environments = {"fast": 24, "plan": 16, "her": 8, "none": 1}
    assert (args.preset, args.num_envs) == (preset, environments[preset])


def test_the_merges_preset_is_the_command_that_was_measured():
    result = json.loads((ROOT / "benchmarks/results/traffic/merge-fast/seed-301.json").read_text())
    measured = spec_of(
        " ".join([*shlex.split(result["command"])[2:], "--preset none"]), "fcnet", "TD3"
    )
    short = spec_of("merge-v0 --preset fast --horizon 600 --seed 301", "fcnet", "TD3")
    assert short.in_force == measured.in_force


def test_naming_the_preset_lets_one_switch_differ():
    plain, changed = spec_of("AntMaze"), spec_of("AntMaze --preset fast --hindsight")
    assert differing(plain.in_force, changed.in_force) == {"hindsight"}


def test_typed_flags_win_even_at_their_default():
    args = taken("AntMaze --gamma 0.99 --no_evaluate")
    assert (args.gamma, args.evaluate, args.batch_size) == (0.99, False, [256, 128])


def test_a_value_that_a_program_assigns_is_heeded_even_at_its_default():
    parsed = parse_options("", "", ["PointMaze", *QUICK, "--log_dir", "run"])
    args = copy.copy(parsed)
    args.evaluate, args.gamma = False, 0.99
    script_main("run_hrl")(args)
    assert (recorded("run", "preset"), recorded("run", "evaluate")) == ("fast", False)
    assert recorded("run")["gamma"] == 0.99
    assert not list(Path("run").glob("eval_*"))
    assert "evaluate" not in typed_flags(parsed)


def test_a_switch_that_is_on_already_costs_the_ant_no_heading():
    assert taken("AntMaze --position_goals").heading_key == [None, "hint_heading"]
    assert taken("AntMaze --no_position_goals").heading_key is None


def rows():
    """Each row of the table with each of its algorithms, as the flags that select it."""
    for row in presets.PRESETS[:-1]:
        for alg in row.values:
            if ALGORITHMS[alg].over and row.policy == "fcnet":  # it trains teams only
                continue
            task = row.tuned_on or ("Point2DEnv" if row.needs else "my:env")
            task = "test_planner:Arm" if row.note else task
            roads = {"driving": "multiagent-ring_small", "signals": "sumo-rl:2x2grid"}
            others = {"team": "pettingzoo:mpe2.simple_spread_v4", "dqn": "CartPole-v1"}
            task, flags = (roads | others).get(row.name, task), {"alg": alg}
            if ALGORITHMS[alg].level.is_offline:
                task, flags = "Point2DEnv", flags | {"dataset": "a.npz"}
            policy = row.policy or ("hrl" if ALGORITHMS[alg].no_flat else "fcnet")
            yield task, policy, flags | {"preset": row.name}
            if row.unasked:
                yield task, policy, flags


@pytest.mark.parametrize(("task", "policy", "flags"), list(rows()))
def test_retyping_a_presets_own_values_changes_nothing(task, policy, flags):
    own = resolve(request_for(task, policy, flags))
    values = json.loads(json.dumps(own.in_force))
    # Without --preset, a published method's switch asks for the plain defaults.
    names = [n for n in values if "preset" in flags or not (SETTINGS[n].published and values[n])]
    names = [name for name in names if name in settings_for(flags["alg"], policy)]
    random.Random(task).shuffle(names)
    # Each setting is retyped alone in two rows, and in one of four seeded groups in the others.
    count = len(names) if (task, flags["alg"]) in [("AntFall", "SAC"), ("UR5", "TD3")] else 4
    for some in (names, *(names[start::count] for start in range(count))):
        again = resolve(request_for(task, policy, flags | {name: values[name] for name in some}))
        assert (again.preset, again.in_force, again.displaced) == (own.preset, own.in_force, [])
    assert RunSpec.from_json(own.to_json()).in_force == own.in_force


def candidates(option):
    if option.choices or option.kind is bool:
        return option.choices or (True, False)
    special = {
        "num_levels": [2, 3],
        "map_size": [64, 128],
        "nb_rollout_steps": [24, 48],
        "goal_indices": [None, [0, 1]],
        "min_value": [None, -5.0],
        **dict.fromkeys(["filters", "kernel_sizes", "strides"], ([1, 1, 1], [2, 2, 2])),
        **dict.fromkeys(["goal_low", "goal_high"], (-20.0, 20.0)),
        **dict.fromkeys(["env_kwargs", "method_kwargs"], (None, {"a": 1})),
    }
    others = {int: [2, 8], float: [0.0, 0.25, 0.5], str: ["a:b", "c:d"]}
    return special.get(option.name) or [option.default, *others[option.kind]]


OF_H = ("subgoal_penalty", "context_hindsight_window", "min_value")  # in HAC
SWEPT = [
    ("AntMaze", "hrl", {"alg": "SAC"}),
    ("AntFall", "hrl", {"alg": "TD3", "preset": "fast", "method": "a:b", "pretrain_path": "a"}),
    ("UR5", "hrl", {"alg": "TD3", "preset": "hac"}),
    ("Point2DEnv", "hrl", {"alg": "SAC", "preset": "plan"}),
    ("multiagent-ring_small-fast", "multi-fcnet", {"alg": "TD3"}),
    *(("MT10", "fcnet", {"alg": alg}) for alg in ("SAC", "SARSA", "MERLIN", "MAML-TRPO")),
    ("Pendulum-v1", "fcnet", {"alg": "PPO"}),
    ("multiagent-ring_small", "multi-fcnet", {"alg": "QMIX", "preset": "none"}),
    ("MT10", "fcnet", {"alg": "OWN", "learner": "a:b"}),
    ("Point2DEnv", "fcnet", {"alg": "IQL", "dataset": "a.npz"}),
    ("Point2DEnv", "hrl", {"alg": "HIQL", "dataset": "a.npz"}),
]


def test_the_arms_of_any_sweep_differ_only_in_what_is_varied():
    def is_sound(request):
        try:
            return resolve(request)
        except ValueError:
            return False

    def at_the_ends(spec):
        """A deeper hierarchy has more middle levels, so its top and its worker are compared."""
        return {k: (v[0], v[-1]) if isinstance(v, list) else v for k, v in spec.in_force.items()}

    generator, covered = random.Random(0), set()
    varied = [name for name, o in SETTINGS.items() if o.flag and not o.transient]
    varied = [name for name in varied if name not in ("alg", "preset")]  # which bring their own
    related = {name for name, option in SETTINGS.items() if option.excludes}
    for option in SETTINGS.values():
        for lead in (*option.excludes, *option.follows):
            related |= {lead} if isinstance(lead, str) else set(lead.names)
    for task, policy, flags in SWEPT:
        names = [name for name in varied if name in settings_for(flags["alg"], policy)]
        names = [name for name in names if name not in covered or name in related]
        pairs = [generator.sample(names, 2) for _ in range(3)] if len(names) > 1 else []
        for axes in (*([name] for name in names), *pairs):
            grid = product(*(candidates(SETTINGS[name]) for name in axes))
            arms = [flags | dict(zip(axes, values, strict=True)) for values in grid]
            arms = [arm for typed in arms if is_sound(arm := request_for(task, policy, typed))]
            specs = [resolve(a, choice=c) for a, c in zip(arms, choose(arms), strict=True)]
            for spec in specs[1:]:
                changed = differing(at_the_ends(specs[0]), at_the_ends(spec))
                assert spec.preset == specs[0].preset
                is_h = spec.preset == "hac" and "meta_period" in axes
                assert changed <= {*axes, *(OF_H if is_h else ())}, (task, axes)
                covered |= changed
    assert covered == set(varied)


def test_a_row_can_suit_any_environment_by_its_properties(monkeypatch):
    def suits(task):
        return task.traits().goal and task.traits().position_size == 2

    row = Preset("planar", "fcnet", {"SAC": {"gamma": 0.5, "fixed_alpha": 0.1}}, suits, True)
    monkeypatch.setattr(presets, "PRESETS", [row, presets.PRESETS[-1]])
    assert taken("Point2DEnv", "fcnet").gamma == 0.5
    assert taken("Pendulum-v1", "fcnet").preset == "none"
    assert taken("Point2DEnv --target_entropy -1", "fcnet").preset == "none"  # it would be idle


ANT_HINTS = {"hint_body", "hint_heading", "hint_tilt"}


@pytest.mark.parametrize(
    ("env", "traits"),
    [
        (Slider(), Traits(True, False, 1, has_compute_reward=True, action_size=1, state_size=2)),
        ("AntFall", Traits(True, False, 3, False, False, True, ANT_HINTS, 8, 500, state_size=30)),
        (
            "pettingzoo:mpe2.simple_spread_v4",
            Traits(horizon=25, state_size=23, discrete=True, agents=3, redundant_state=True),
        ),
        ("ring_small", Traits(driving=True, horizon=1500, step_length=0.1, workload=22, twin=True)),
        # 4 lights with 8 lanes each, 2.5 vehicles on a lane, and 5 simulation steps in an action
        (
            "sumo-rl:2x2grid",
            Traits(signals=True, horizon=720, step_length=5, workload=400, discrete=True, agents=4),
        ),
    ],
)
def test_the_properties_of_an_environment(env, traits):
    assert task_of(env, None).traits() == traits


def test_python_takes_a_whole_preset_as_the_command_does():
    flags = ["--horizon", "3", "--total_steps", "48", "--initial_exploration_steps", "300"]
    flags += ["--batch_size", "4", "--meta_period", "2", "--nb_eval_episodes", "1"]
    main(["train", "PointMaze", "--policy", "hrl", "--alg", "SAC", *flags, "--log_dir", "typed"])
    given = {"horizon": 3, "nb_eval_episodes": 1, "verbose": 2}
    given["policy_kwargs"] = {"batch_size": 4, "meta_period": 2}
    algorithm = RLAlgorithm(HIERARCHY["SAC"], "PointMaze", preset="fast", **given)
    algorithm.learn(48, "called", seed=1, initial_exploration_steps=300)

    for section in ("run", "loop", "policy_kwargs", "preset", "evaluate"):
        assert recorded("called", section) == recorded("typed", section)
    assert recorded("called", "run")["eval_interval"] == 12_000
    trained = copy.deepcopy(tensors(algorithm))
    algorithm.load("typed")
    assert same(trained, tensors(algorithm))


def test_the_preset_yields_to_flags_that_conflict_with_it():
    args = taken("AntMaze --num_levels 3 --goal_indices 0 1 --layer_norm --nb_eval_episodes 2")
    assert args.n_step == [1, 3, 3]
    assert not any(
        [args.position_goals, args.heading_key, args.critic_layer_norm, args.nb_final_eval_episodes]
    )


def test_the_frontier_yields_only_if_no_target_is_relabelled(capsys):
    assert taken("AntMaze --alg SAC --context_relabel_rate 0.5").frontier_rate == 0.8
    assert taken("AntMaze --alg SAC --context_relabel_rate 0").frontier_rate == 0
    flags = ["--alg", "SAC", "--context_relabel_rate", "0", "--no_evaluate", *QUICK]
    main(["train", "PointMaze", "--policy", "hrl", *flags])
    assert "settings of the preset: frontier_rate\n" in capsys.readouterr().out


def test_the_preset_yields_only_to_a_memory_at_every_level():
    assert taken("AntMaze --lstm_size 8").n_step == 1
    assert taken("AntMaze --lstm_size 8 0").n_step == [1, 3]


def test_get_hyperparameters_applies_a_preset_that_is_named():
    args = parse_options("", "", ["AntMaze", "--preset", "fast"])
    assert get_hyperparameters(args, HIERARCHY["SAC"])["num_envs"] == 24


@pytest.mark.parametrize("algorithm", HIERARCHY)
def test_the_main_job_shows_its_preset_and_its_three_goals(algorithm, capsys):
    main(["train", "AntMaze", "--policy", "hrl", "--alg", algorithm, *QUICK, "--horizon", "3"])
    (run,) = Path("data/goal-conditioned/AntMaze").iterdir()
    printed = capsys.readouterr().out

    assert "preset fast" in printed
    assert json.loads((run / "run.json").read_text())["preset"] == "fast"
    for number, goal in enumerate(["(16, 0)", "(16, 16)", "(0, 16)"]):
        assert f"goal {goal}: success 0%" in printed
        assert rows_of(run / f"eval_{number}.csv")[-1]["episodes"] == "50"


@pytest.mark.parametrize("algorithm", HIERARCHY)
@pytest.mark.parametrize(
    ("preset", "task"), [("hiro", "PointMaze"), ("hac", "UR5"), ("cher", "PointMaze")]
)
def test_the_papers_presets_train_every_level(preset, task, algorithm):
    short = ("--horizon", "12", "--no_evaluate", "--meta_period", "2", "--log_dir", "run")
    main(["train", task, "--policy", "hrl", "--alg", algorithm, "--preset", preset, *QUICK, *short])
    row, depth = rows_of("run/train.csv")[-1], 3 if preset == "hac" else 2
    assert all(float(row[f"level_{level}/critic_loss"]) > 0 for level in range(depth))


@pytest.mark.parametrize("algorithm", HIERARCHY)
def test_fast_trains_on_gather_which_has_no_goal(algorithm):
    words = ["AntGather", "--policy", "hrl", "--alg", algorithm, "--preset", "fast", *QUICK]
    main(["train", *words, "--horizon", "3", "--no_evaluate", "--log_dir", "run"])
    assert float(rows_of("run/train.csv")[-1]["level_0/critic_loss"]) > 0


@pytest.mark.parametrize(("typed", "indices"), [((), [0, 1]), (("--position_goals",), None)])
def test_fast_sets_subgoals_in_the_plane_on_a_maze_with_heights(typed, indices):
    words = ["AntFall", "--policy", "hrl", "--preset", "fast", *QUICK, *typed]
    main(["train", *words, "--horizon", "3", "--no_evaluate", "--log_dir", "run"])
    settings = json.loads(Path("run/run.json").read_text())["policy_kwargs"]
    assert settings["goal_indices"] == indices


@pytest.mark.parametrize(
    ("task", "earlier", "advice"),
    [
        ("PointMaze --alg SAC", "--critic_layer_norm", "--critic_layer_norm"),
        (
            "UR5 --preset hac",
            "--num_critic_replicas 2 --relative_goals --no_unscaled_goals",
            "--relative_goals --num_critic_replicas 2 --no_unscaled_goals",
        ),
        (
            "AntFourRooms --preset fast",
            "--state_inputs position without_position --heading_key none --critic_layers 4, 4,4",
            "--critic_layers 4, 4,4 --state_inputs position without_position --heading_key none",
        ),
    ],
)
def test_a_warm_start_that_does_not_fit_the_preset_is_told_the_flags_that_do(
    task, earlier, advice, capsys
):
    command = ["train", *task.split(), "--policy", "hrl", *QUICK, "--no_evaluate", "--horizon", "5"]
    main([*command, *earlier.split(), "--log_dir", "old"])
    command += ["--ckpt_path", "old", "--log_dir", "new"]
    with pytest.raises(SystemExit, match="2"):
        main(command)
    flags = shlex.split(capsys.readouterr().err.split("; add ")[1])
    assert sorted(flags) == sorted(advice.split())
    main([*command, *flags])
    assert recorded("new") == recorded("old")


def test_the_top_level_of_hac_has_a_batch_before_the_first_evaluation():
    settings = spec_of("UR5 --preset hac", "hrl", "TD3").in_force
    assert settings["batch_size"][0] * 10 * 10 < settings["eval_interval"]
    assert settings["noise"] == [0.03, 0.03, 0.1]


@pytest.mark.parametrize(
    ("flags", "values"),
    [
        ("", [10, 10, -10]),
        ("--meta_period 20", [20, 20, -20]),
        ("--meta_period 5 20", [20, 20, -20]),
        ("--meta_period 1", [1, 2, -1]),
        ("--meta_period 20 --subgoal_penalty 10", [10, 20, -20]),
    ],
)
def test_hacs_penalty_window_and_bound_follow_its_period_unless_typed(flags, values):
    settings = spec_of(f"UR5 --preset hac {flags}").in_force
    assert [settings[name] for name in OF_H] == values


def test_a_sweep_over_hacs_period_says_what_varies_with_it(capsys):
    flags = "--policy hrl --preset hac --min_value -9 --buffer_size 1000 --seeds 1 --list"
    main(f"sweep Point2DEnv {flags} --vary meta_period 2 3 --log_dir runs".split())
    assert "unless set: subgoal_penalty, context_hindsight_window\n" in capsys.readouterr().out


def test_a_run_resumes_with_the_values_that_its_preset_had(monkeypatch, capsys):
    command = ["train", "PointMaze", "--policy", "hrl", *QUICK, "--no_evaluate", "--log_dir", "run"]
    main(command)
    later = Preset("fast", "hrl", {"TD3": {"gamma": 0.5, "use_huber": True}}, unasked=True)
    monkeypatch.setattr(presets, "PRESETS", [later, presets.PRESETS[-1]])
    main([*command, "--resume", "--total_steps", "80"])
    main(["train", "PointMaze", "--log_dir", "run", "--resume", "--total_steps", "96"])

    settings = json.loads(Path("run/run.json").read_text())["policy_kwargs"]
    assert (settings["gamma"], settings["use_huber"]) == (0.95, False)
    assert int(rows_of("run/train.csv")[-1]["total/steps"]) >= 96

    shutil.copytree("run", "sweep/PointMaze/default/seed-1")
    main(["sweep", *command[1:-1], "sweep", "--seeds", "1", "--total_steps", "96", "--list"])
    assert "finished" in capsys.readouterr().out
    with pytest.raises(SystemExit, match="2"):
        main([*command, "--resume", "--preset", "none"])
    assert "took the preset fast and not none" in capsys.readouterr().err
