from pathlib import Path

import gymnasium
import mujoco
import numpy as np
import pytest
from gymnasium import spaces
from toys import FLAT, HIERARCHY, QUICK, Counter, batch_at, collected, rows_of

from hrl import OffPolicyRLAlgorithm, load_policy
from hrl.cli.main import main
from hrl.envs import make, register
from hrl.envs.registry import build, evaluation_options
from hrl.envs.spec import AgentSpec


@pytest.mark.parametrize(
    ("name", "horizon"), [("AntMaze", 500), ("PointMaze", 200), ("Point2DEnv", 200)]
)
def test_navigation_tasks_only_truncate(name, horizon):
    env = gymnasium.make(f"hrl/{name}-v0", render_mode=None)
    env.reset(seed=0)
    env.action_space.seed(0)
    ends = [env.step(env.action_space.sample())[2:4] for _ in range(horizon)]
    assert ends == [(False, False)] * (horizon - 1) + [(False, True)]


def test_the_ants_physics():
    env = make("AntMaze").unwrapped
    model, walls = env.model, env.model.geom_type == mujoco.mjtGeom.mjGEOM_BOX

    assert (model.opt.timestep, model.opt.integrator) == (0.02, mujoco.mjtIntegrator.mjINT_RK4)
    assert model.body_mass.sum() == pytest.approx(0.911, abs=5e-4)
    assert model.actuator_gear[:, 0].tolist() == [1] * 8
    assert model.actuator_ctrlrange.tolist() == [[-30, 30]] * 8
    assert env.action_space == spaces.Box(-30, 30, (8,))
    free = {(0, 0), (8, 0), (16, 0), (16, 8), (16, 16), (8, 16), (0, 16)}
    cells = {(x, y) for x in range(-8, 25, 8) for y in range(-8, 25, 8)}
    assert set(map(tuple, model.geom_pos[walls])) == {(x, y, 2) for x, y in cells - free}
    assert model.geom_size[walls].tolist() == [[4, 4, 2]] * 18

    env.reset(seed=0)
    state = env.step(np.zeros(8))[0]["observation"]
    assert env.data.time == pytest.approx(0.1)
    assert state.tolist() == [*env.data.qpos, *env.data.qvel, 0.001]


def test_the_ant_cannot_be_pushed_through_a_wall():
    env = make("AntMaze").unwrapped
    env.reset(seed=0)
    env.data.xfrc_applied[1, 1] = 10
    farthest = max(env.step(np.zeros(8))[0]["achieved_goal"][1] for _ in range(100))
    assert 2.5 < farthest < 4


def test_the_ants_starts_and_targets():
    env = make("AntMaze")
    starts = [env.reset(seed=seed)[0] for seed in range(300)]
    states, targets = (
        np.array([s[key] for s in starts]) for key in ("observation", "desired_goal")
    )
    offsets = states[:, :15] - [0, 0, 0.75, 1, *[0] * 11]

    assert 0.099 < np.abs(offsets).max() <= 0.1
    assert states[:, 15:29].std() == pytest.approx(0.1, rel=0.05)
    assert (targets.min(), targets.max()) == pytest.approx((-4, 20), abs=0.3)
    assert [o["goal"] for o in evaluation_options("AntMaze")] == [(16, 0), (16, 16), (0, 16)]


@pytest.mark.parametrize("name", ["AntMaze", "PointMaze"])
@pytest.mark.parametrize(("goal", "success"), [([3, 3], True), ([4, 4], False)])
def test_maze_reward_and_success(name, goal, success):
    env = make(name, goal=goal)
    env.reset(seed=0)
    observation, reward, _, _, info = env.step(np.ones(env.action_space.shape))
    distance = np.hypot(*(observation["observation"][:2] - goal))

    assert (reward, info["goal_distance"]) == pytest.approx((-0.1 * distance, -distance))
    assert info["is_success"] == success == (distance < 5)
    batch = env.unwrapped.compute_reward(np.array([[0, 0], [1, 1]]), np.array([[3, 4], [1, 2]]), {})
    assert batch.tolist() == pytest.approx([-0.5, -0.1])


def test_the_ants_hints_do_not_depend_on_where_it_is_or_faces():
    def after_some_steps(x, yaw):
        env = make("AntMaze").unwrapped
        env.reset(seed=0)
        env.data.qpos[:7] = x, 0, 0.75, np.cos(yaw / 2), 0, 0, np.sin(yaw / 2)
        env.data.qvel = 0
        return [env.step(np.linspace(-20, 20, 8))[0] for _ in range(2)][-1]

    first, turned = after_some_steps(0, 0), after_some_steps(8, np.pi / 2)
    cos, sin = first["hint_heading"]
    assert turned["hint_heading"] == pytest.approx([-sin, cos], abs=1e-4)
    assert turned["hint_body"] == pytest.approx(first["hint_body"], abs=1e-3)
    assert np.abs(first["hint_body"][12:14]).max() > 0.01  # it has some speed to be turned


@pytest.mark.parametrize(("roll", "tilt"), [(0, 0), (np.pi / 2, 1), (np.pi, 2)])
def test_the_ants_tilt(roll, tilt):
    env = make("AntMaze").unwrapped
    env.reset(seed=0)
    env.data.qpos[2:7], env.data.qvel = (3, np.cos(roll / 2), np.sin(roll / 2), 0, 0), 0
    assert env.step(np.zeros(8))[0]["hint_tilt"] == pytest.approx([tilt], abs=0.02)


def test_contact_forces_are_real_and_clipped():
    env = make("AntMaze", contact_forces=True)
    env.reset(seed=0)
    states = np.array([env.step(np.zeros(8))[0]["observation"] for _ in range(20)])
    assert states.shape == (20, 114)
    assert np.abs(states[:, 29:113]).max() == 1
    assert states[-1, 113] == pytest.approx(0.02)


def test_the_trail_is_the_mean_place_since_reset():
    env = make("AntFall", trail=True)
    env.action_space.seed(0)
    for seed in (0, 1):
        seen = [env.reset(seed=seed)[0]]
        seen += [env.step(env.action_space.sample())[0] for _ in range(30)]
        places = np.array([observation["achieved_goal"][:2] for observation in seen])
        assert seen[0]["hint_trail"] == pytest.approx(places[0])
        assert seen[-1]["hint_trail"] == pytest.approx(places.mean(0))
        assert seen[-1] in env.observation_space
    assert "hint_trail" not in make("AntFall").observation_space.spaces


def test_the_point_must_go_around_the_wall():
    env = make("PointMaze", goal=[0, 16])
    env.reset(seed=0)

    def walk(*direction):
        return [env.step(np.array(direction)) for _ in range(32)][-1]

    assert 3.5 <= walk(0, 1)[0]["achieved_goal"][1] <= 4
    walk(1, -0.2)
    walk(0, 1)
    assert walk(-1, 0)[4]["is_success"]


def test_point2d_clips_steps_and_position():
    env = make("Point2DEnv", goal=[4, -4], sparse=True)
    start = env.reset(seed=0)[0]["observation"]
    first, reward, *_ = env.step(np.array([5, 0.25]))
    assert (first["observation"] - start).tolist() == pytest.approx([1, 0.25])
    assert reward == -1

    last, reward, _, _, info = [env.step(np.array([1, -1])) for _ in range(9)][-1]
    assert (last["observation"].tolist(), reward, info["is_success"]) == ([4, -4], 0, True)


@pytest.mark.parametrize("name", ["Pendulum-v1", "PointMaze"])
@pytest.mark.parametrize("horizon", [3, 230])
def test_horizon_replaces_an_ids_time_limit(name, horizon):
    env = build(name, horizon, {})
    env.reset(seed=0)
    ends = [env.step(np.zeros(env.action_space.shape))[3] for _ in range(horizon)]
    assert ends.index(True) == horizon - 1


def test_gymnasiums_own_mujoco_tasks_need_nothing_more():
    main(["train", "HalfCheetah-v5", *QUICK, "--log_dir", "run"])
    assert load_policy("run").act(np.zeros(17)).shape == (6,)


def test_nested_observations_flatten_in_one_order_whatever_theirs():
    env = Counter()
    env.observation_space = spaces.Dict(
        z=spaces.Discrete(3, start=5),
        observation=spaces.Box(0, 9, (2, 2), np.float64),
        a=spaces.Tuple([spaces.MultiBinary(2), spaces.Dict(k=spaces.MultiDiscrete([4]))]),
    )
    observation = {"a": ([1, 0], {"k": [3]}), "z": 6, "observation": np.array([[1, 2], [3, 4]])}
    assert AgentSpec.of(env).flatten(observation).tolist() == [1, 2, 3, 4, 1, 0, 3, 0, 1, 0]


MODULE = """
import gymnasium
from toys import Counter

def make_env(length=2):
    return Counter(length)

gymnasium.register("Mine-v0", make_env)
"""


@pytest.mark.parametrize("name", ["envs.mine:make_env", "envs.mine:Mine-v0"])
def test_a_module_in_the_users_own_envs_folder(name):
    Path("envs").mkdir()
    Path("envs/__init__.py").touch()
    Path("envs/mine.py").write_text(MODULE)
    main(["train", name, *QUICK, "--env_kwargs", '{"length": 3}', "--num_envs", "2", "--evaluate"])

    (run,) = Path("data/fcnet", name.replace(":", "_")).iterdir()
    assert rows_of(run / "eval_0.csv")[0]["average_return"] == "6.0"


def test_a_registered_name_can_stand_for_several_evaluations():
    register("Counting", Counter, evaluation=[{"length": 1}, {"length": 4}])
    main(["train", "Counting", *QUICK, "--evaluate", "--log_dir", "run"])
    assert [rows_of(f"run/eval_{n}.csv")[0]["average_return"] for n in (0, 1)] == ["1.0", "10.0"]


class Box:
    """Stands in for gym.spaces.Box, as OldEnv does for gym 0.21, which no longer installs."""

    low, high, shape, dtype = np.zeros(1), np.full(1, 20.0), (1,), np.float64


class OldEnv:
    observation_space = action_space = Box()

    def __init__(self):
        self.seeds = []

    def seed(self, seed):
        self.seeds.append(seed)

    def reset(self):
        self.t = 0
        return np.zeros(1)

    def step(self, action):
        self.t += 1
        info = {"TimeLimit.truncated": True} if len(self.seeds) == 2 else {}
        return np.full(1, self.t), 1.0, self.t == 2, info


def test_old_gym_environments_are_seeded_and_tell_timeouts_from_terminations():
    env = OldEnv()
    policy = collected(FLAT["SAC"], env, 4, {"gamma": 0.5})
    assert batch_at(policy, 0, [0, 1, 2, 3]).discount.tolist() == [0.5, 0, 0.5, 0.5]
    assert len(set(env.seeds)) == 3


def test_horizon_says_that_an_old_environments_own_end_is_a_time_limit():
    policy = collected(FLAT["SAC"], OldEnv(), 2, {"gamma": 0.5}, horizon=2)
    assert batch_at(policy, 0, [1]).discount.tolist() == [0.5]


def test_the_command_seeds_an_environment_that_draws_from_numpy_itself():
    register("Careless", lambda: Counter(reward=np.random.rand()))  # noqa: NPY002
    for name, seed in (("a", "1"), ("b", "1"), ("c", "2")):
        main(["train", "Careless", *QUICK, "--seed", seed, "--log_dir", name])
    a, b, c = (rows_of(f"{name}/train.csv")[0]["rollout/return"] for name in "abc")
    assert a == b != c


def test_gym_026_has_the_new_signatures_and_its_own_spaces():
    class Recent(OldEnv):
        def reset(self, seed=None):
            return super().reset(), {}

        def step(self, action):
            return np.ones(1), 2.0, False, True, {}

    OffPolicyRLAlgorithm(HIERARCHY["TD3"], Recent).learn(3, "run", initial_exploration_steps=0)
    assert rows_of("run/train.csv")[0]["rollout/return"] == "2.0"
    assert load_policy("run").act(np.ones(1)).dtype == np.float64


def test_a_name_that_a_module_registers_keeps_its_evaluations():
    Path("cornered.py").write_text(
        "from hrl.envs import make, register\n"
        "register('Cornered', lambda **o: make('Point2DEnv', **o), evaluation=[{'goal': [4, 4]}])"
    )
    assert evaluation_options("cornered:Cornered") == [{"goal": [4, 4]}]


@pytest.mark.parametrize("name", ["PointMaze", "ring_small-fast"])
def test_a_task_without_pictures_refuses_them_as_other_libraries_expect(name):
    with pytest.raises(TypeError, match="render_mode is 'rgb_array'"):
        gymnasium.make(f"hrl/{name}-v0", render_mode="rgb_array")
    ending = "$" if gymnasium.__version__ >= "1.4" else "($| was raised from the environment)"
    with pytest.raises(ValueError, match=f"for pictures{ending}"):
        make(name, render_mode="rgb_array")
    assert name in gymnasium.make(f"hrl/{name}-v0", render_mode=None).spec.to_json()


def test_a_road_under_its_gymnasium_id_keeps_its_figures_at_any_horizon():
    env = build("hrl/ring_small-fast-v0", 1, {})
    env.reset(seed=0)
    *_, truncated, info = env.step(np.zeros(1, np.float32))
    assert truncated
    assert info
