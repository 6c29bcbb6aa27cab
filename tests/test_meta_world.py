"""Meta-World. `make test` runs this file a second time with it installed, on MuJoCo 3.3."""

from importlib.util import find_spec

import gymnasium
import numpy as np
import pytest
from toys import QUICK, rows_of

from hrl.cli.main import main

installed = pytest.mark.skipif(not find_spec("metaworld"), reason="needs the metaworld extra")


@pytest.mark.skipif(bool(find_spec("metaworld")), reason="the extra is installed")
def test_without_the_extra_the_message_names_it(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["train", "MT10", "--alg", "SAC"])
    assert 'pip install ".[metaworld]"' in capsys.readouterr().err


def episode(env, seed, steps=15):
    actions = np.random.default_rng(seed).uniform(-1, 1, (steps, 4)).astype(np.float32)
    return np.array([env.reset(seed=seed)[0], *(env.step(action)[0] for action in actions)])


@installed
@pytest.mark.slow
def test_mt10_has_its_tasks_in_order_and_an_episode_depends_on_its_seed_alone():
    env = gymnasium.make("hrl/MT10-v0")
    assert env.get_wrapper_attr("names")[:4] == ["reach", "push", "pick-place", "door-open"]
    first = [episode(env, seed) for seed in range(10)]
    for seed, expected in enumerate(first):
        assert (expected[:, 39:] == np.eye(10)[seed]).all()
        episode(env, seed + 10, steps=30)
        assert np.array_equal(episode(env, seed), expected)


@installed
def test_ml1_hides_the_goal_that_mt1_shows():
    shown, hidden = (
        episode(gymnasium.make(f"hrl/{name}-v0", task="reach"), 7, 1) for name in ("MT1", "ML1")
    )
    assert shown[:, 36:].all()
    assert not hidden[:, 36:39].any()
    assert (hidden[:, 39:] == np.eye(50)[7]).all()


@installed
def test_success_stays_once_the_hand_has_been_at_the_goal():
    env = gymnasium.make("hrl/MT1-v0", task="Reach-v3")
    observation, _ = env.reset(seed=0)
    for _ in range(100):
        observation, *_ = env.step(
            np.append(20 * (observation[36:] - observation[:3]), 0).clip(-1, 1)
        )
    *_, info = [env.step(np.array([1.0, -1, 1, 0])) for _ in range(40)][-1]
    assert (info["success"], info["is_success"]) == (0, True)


@installed
@pytest.mark.parametrize(("name", "columns"), [("MT1", 0), ("MT10", 10)])
def test_the_recipe_trains_and_resumes(name, columns, recwarn):
    words = f"{name} --alg SAC --preset mtsac --horizon 4 --nb_rollout_steps 20 --nb_train_steps 2"
    words = ["train", *words.split(), *QUICK, "--nb_eval_episodes", "1", "--log_dir", "run"]
    main([*words, "--total_steps", "30"])
    main([*words, "--resume"])
    assert not [w for w in recwarn if "approximate" in str(w.message)]
    last = rows_of("run/eval_0.csv")[-1]
    assert last["total_step"] == "60"
    assert sum(column.endswith("/success_rate") for column in last) == columns


@installed
def test_a_task_of_ml1meta_keeps_its_hidden_goal_and_the_held_out_ones_are_others():
    env, generator = (
        gymnasium.make("hrl/ML1Meta-v0", task="reach").unwrapped,
        np.random.default_rng(0),
    )

    def reward(task, seed=0):
        env.set_task(task)
        assert not env.reset(seed=seed)[0][36:].any()
        return env.step(np.zeros(4, np.float32))[1]

    assert reward(3) == reward(3, seed=1)
    training, held_out = (
        {reward(env.sample_task(generator, held)) for _ in range(30)} for held in (False, True)
    )
    assert len(training) > 10
    assert not training & held_out


@installed
def test_maml_trains_on_ml1meta():
    words = """train ML1Meta --alg MAML-TRPO --horizon 5 --meta_batch_size 2 --episodes_per_task 2
        --total_steps 40 --evaluate --nb_eval_episodes 1 --log_dir run"""
    main(words.split())
    assert float(rows_of("run/eval_0.csv")[-1]["return_before"]) > 0


@installed
def test_an_unknown_task_suggests_the_nearest():
    with pytest.raises(ValueError, match=r"did you mean '?pick-place"):
        gymnasium.make("hrl/MT1-v0", task="pickplace")
