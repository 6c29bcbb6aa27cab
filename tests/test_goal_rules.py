"""Relabelled samples are paid and ended as the task itself would pay and end them."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces, wrappers
from pettingzoo import ParallelEnv
from toys import FLAT, HIERARCHY, SMALL, collected, rows_of, same, tensors

from hrl import RLAlgorithm
from hrl.envs import MultiTask
from hrl.envs.mazes.maze_env import PointMaze
from hrl.errors import UserError
from hrl.multiagent.sac import MultiFeedForwardPolicy
from hrl.training.environments import overlap_mode

HINDSIGHT = {"context_hindsight_rate": 0.8, "batch_size": 300, "gamma": 0.9}
RADIUS, EDGE = 0.35, 1.7


class Rail(gymnasium.Env):
    """A cart on a rail. It observes its last action, from which a test can work out its costs."""

    action_space = spaces.Box(-1, 1, (1,))
    length = 12

    def __init__(self):
        line = spaces.Box(-3, 3, (1,))
        self.observation_space = spaces.Dict(
            observation=line, achieved_goal=line, desired_goal=line
        )

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -np.abs(achieved_goal - desired_goal).sum(-1)

    def ends(self):
        return False

    def report(self):
        return {}

    def look(self):
        return {"observation": self.push, "achieved_goal": self.x, "desired_goal": self.goal}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.goal = self.np_random.uniform(-1, 1, (2, 1)).astype(np.float32)
        self.push, self.t = np.zeros(1, np.float32), 0
        return self.look(), {}

    def step(self, action):
        self.push, self.x, self.t = action, np.clip(self.x + 0.5 * action, -3, 3), self.t + 1
        info = self.report()
        reward = float(self.compute_reward(self.x, self.goal, info))
        return self.look(), reward, self.ends(), self.t == self.length, info


class Fuel(Rail):
    def report(self):
        return {"fuel": float(self.push[0] ** 2), "driver": "Ann"}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return super().compute_reward(achieved_goal, desired_goal, info) - 2 * self.fuel(info)

    def fuel(self, info):
        return info["fuel"]


class FuelInInfos(Fuel):
    def fuel(self, info):
        return (
            info["fuel"]
            if isinstance(info, dict) and np.ndim(info["fuel"]) == 0
            else np.array([i["fuel"] for i in info])
        )


class FuelNested(Fuel):
    def report(self):
        return {"costs": {"push": np.array([self.push[0], 0])}}

    def fuel(self, info):
        return np.square(info["costs"]["push"]).sum(-1)


class FuelRowByRow(Fuel):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return -np.linalg.norm(achieved_goal - desired_goal) - 2 * info["fuel"]


class FuelWhenForward(Fuel):
    """Gives its key in some steps only, and branches on it."""

    def report(self):
        return super().report() if self.push[0] > 0 else {}

    def fuel(self, info):
        return info["fuel"] if "fuel" in info else 0  # noqa: SIM401


class Sparse(Rail):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return (np.abs(achieved_goal - desired_goal).sum(-1) < RADIUS).astype(float)


class Stops(Sparse):
    """Ends at the goal, and says nothing of that."""

    def ends(self):
        return bool(abs(self.x - self.goal)[0] < RADIUS)


class StopsAndSays(Stops):
    def compute_terminated(self, achieved_goal, desired_goal, info):
        return bool(np.linalg.norm(achieved_goal - desired_goal) < RADIUS)


class SaysAndGoesOn(StopsAndSays):
    def ends(self):
        return False


class Parks(Rail):
    """Dense. It ends at the goal, or with a crash that compute_reward knows nothing of."""

    def report(self):
        return {"is_success": np.array(abs(self.x - self.goal)[0] < RADIUS)}

    def step(self, action):
        seen, reward, _, cut, info = super().step(action)
        crashed = bool(abs(self.x[0]) > EDGE)
        return seen, reward - 5 * crashed, crashed or bool(info["is_success"]), cut, info


class Counts(Parks):
    """Its reward says nothing of where the goal is."""

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -np.ones(np.shape(achieved_goal)[:-1])


def relabelled(env, steps=400, policy=FLAT["SAC"], **kwargs):
    """Of a relabelled batch: the push, the position and the goal, then the reward and discount."""
    trained = collected(policy, env, steps, HINDSIGHT | kwargs)
    batches = getattr(trained, "members", [trained])[0].batches
    sample = batches.draw(0)
    batch, after = batches.batch(sample), sample.windows.after[:, 0].numpy()
    assert 0.5 < sample.relabelled.float().mean() < 0.95
    goal = sample.target[:, 0].numpy()
    return after, after[:, -2], goal, batch.reward.numpy(), batch.discount.numpy()


@pytest.mark.parametrize("env", [Fuel, FuelInInfos, FuelNested, FuelRowByRow, FuelWhenForward])
def test_the_terms_in_info_are_paid_under_any_goal(env):
    after, x, goal, reward, _ = relabelled(env)
    push = after[:, 0].clip(min=0) if env is FuelWhenForward else after[:, 0]
    np.testing.assert_allclose(reward, -abs(x - goal) - 2 * push**2, atol=1e-5)


class Subclassed(PointMaze):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return super().compute_reward(achieved_goal, desired_goal, info)


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        (PointMaze, [0, -0.5, -1.3]),
        (lambda: PointMaze(sparse=True), [0, -1, -1]),
        (Subclassed, None),
        (lambda: wrappers.TransformReward(PointMaze(), lambda reward: reward / 2), None),
    ],
)
def test_only_a_mazes_own_reward_is_worked_out_from_distances(env, expected):
    algorithm = RLAlgorithm(FLAT["SAC"], env, policy_kwargs=SMALL | HINDSIGHT, horizon=20)
    reward_at = algorithm._envs.goal_rules[0].reward_at
    found = reward_at and reward_at(torch.tensor([0.0, 5, 13])).tolist()
    assert found == pytest.approx(expected)


def test_reward_wrappers_apply_to_relabelled_rewards_in_their_order():
    def wrapped():
        return wrappers.TransformReward(wrappers.ClipReward(Rail(), -1, 0), lambda r: 0.1 * r + 3)

    _, x, goal, reward, _ = relabelled(wrapped)
    np.testing.assert_allclose(reward, 3 - 0.1 * abs(x - goal).clip(max=1), atol=1e-5)


def test_each_of_several_tasks_pays_and_ends_as_its_own():
    after, x, goal, reward, discount = relabelled(lambda: MultiTask([Rail(), Stops()]), 800)
    sparse, near = after[:, 2] == 1, abs(x - goal) < RADIUS
    np.testing.assert_allclose(reward, np.where(sparse, near, -abs(x - goal)), atol=1e-5)
    np.testing.assert_allclose(discount, 0.9 * ~(sparse & near))


@pytest.mark.parametrize(("env", "ends"), [(Stops, 1), (StopsAndSays, 1), (SaysAndGoesOn, 0)])
def test_a_relabelled_goal_ends_the_episode_where_the_task_would(env, ends):
    _, x, goal, reward, discount = relabelled(env)
    near = abs(x - goal) < RADIUS
    assert reward.tolist() == near.tolist()
    np.testing.assert_allclose(discount, 0.9 * (1 - ends * near))


@pytest.mark.parametrize("env", [Parks, Counts])
def test_a_crash_and_its_penalty_hold_under_any_goal(env):
    _, x, goal, reward, discount = relabelled(env, 1500)
    crashed, distance = abs(x) > EDGE, abs(x - goal)
    assert crashed.sum() > 3
    paid = -distance if env is Parks else -1
    np.testing.assert_allclose(reward, paid - 5 * crashed, atol=1e-5)
    clear = abs(distance - RADIUS) > 0.02  # the radius is known only as well as it was seen
    np.testing.assert_allclose(discount[clear], (0.9 * ~(crashed | (distance < RADIUS)))[clear])


class CrashesAtItsGoal(Parks):
    """Once it has had some crashes, it also crashes whenever it arrives."""

    crashes = 0

    def step(self, action):
        seen, reward, ended, cut, info = super().step(action)
        self.crashes += bool(abs(self.x[0]) > EDGE)
        at_goal = self.crashes > 3 and info["is_success"] and abs(self.x[0]) <= EDGE
        return seen, reward - 5 * at_goal, ended, cut, info


def test_a_crash_at_the_goal_is_a_failure_like_any_other():
    _, x, goal, reward, discount = relabelled(CrashesAtItsGoal, 1500)
    crashed = np.isclose(reward, -abs(x - goal) - 5, atol=1e-5)
    assert (crashed & (abs(x) <= EDGE)).any()
    assert not discount[crashed].any()
    np.testing.assert_allclose(reward[~crashed], -abs(x - goal)[~crashed], atol=1e-5)


def test_a_managers_period_counts_only_up_to_the_step_that_reaches_its_new_goal():
    trained = collected(HIERARCHY["SAC"], StopsAndSays, 600, HINDSIGHT | {"meta_period": 4})
    sample = trained.batches.draw(0)
    batch = trained.batches.batch(sample)
    near = (sample.path[..., 1] - sample.target).abs() < RADIUS
    assert (near.sum(1) > 1).any()
    assert batch.reward.tolist() == near.any(1).float().tolist()
    assert (batch.discount == 0).tolist() == near.any(1).tolist()


def test_the_critic_stays_below_the_greatest_return():
    kwargs = SMALL | HINDSIGHT | {"batch_size": 64, "tau": 0.5, "critic_lr": 1e-2, "gamma": 0.99}
    algorithm, rows = RLAlgorithm(FLAT["TD3"], Stops, policy_kwargs=kwargs), []
    algorithm.learn(
        400, None, 0, 100, initial_exploration_steps=300, callback=lambda _, r: rows.append(r)
    )
    assert 0.6 < rows[-1]["level_0/q"] < 1.1


def test_the_entropy_bonus_cannot_pay_more_than_arriving():
    kwargs = SMALL | HINDSIGHT | {"batch_size": 64, "tau": 0.5, "critic_lr": 1e-2, "gamma": 0.99}
    algorithm = RLAlgorithm(FLAT["SAC"], StopsAndSays, policy_kwargs=kwargs, reward_scale=2)
    algorithm.learn(300, "run", 0, 100, initial_exploration_steps=300)
    assert 1.5 < float(rows_of("run/train.csv")[-1]["level_0/q"]) < 2.1


@pytest.mark.parametrize(("bonus", "bound"), [(-2, 0), (0, 1), (0.1, 1e30)])
def test_returns_are_bounded_only_where_going_on_earns_nothing(bonus, bound):
    def env():
        return wrappers.TransformReward(StopsAndSays(), lambda reward: reward + bonus)

    batches = collected(FLAT["SAC"], env, 100, HINDSIGHT).batches
    assert batches.batch(batches.draw(0)).max_value.item() == pytest.approx(bound)


def test_a_progress_reward_counts_the_other_terms():
    kwargs = {"progress_reward": True, "meta_period": 3, "gamma": 0.9, "batch_size": 50}
    trained = collected(HIERARCHY["SAC"], Fuel, 120, kwargs, reward_scale=10)
    sample = trained.batches.draw(0)
    start, end = (
        (seen[:, 1] - seen[:, 2]).abs() for seen in (sample.observation, sample.path[:, -1])
    )
    fuel = 2 * sample.path[..., 0].square().mean(1)
    rise = (10 * start).log1p() - (10 * end).log1p()
    cost = (10 * (end + fuel)).log1p() - (10 * end).log1p()
    torch.testing.assert_close(trained.batches.batch(sample).reward, rise - 0.1 * cost)


class Convoy(ParallelEnv):
    possible_agents = ("a", "b")

    def __init__(self):
        self.carts = {agent: Fuel() for agent in self.possible_agents}
        self.compute_reward = self.carts["a"].compute_reward

    def observation_space(self, agent):
        return self.carts[agent].observation_space

    def action_space(self, agent):
        return Fuel.action_space

    def reset(self, seed=None, options=None):
        self.agents = list(self.carts)
        return {a: self.carts[a].reset(seed=seed + i)[0] for i, a in enumerate(self.agents)}, {}

    def step(self, actions):
        results = zip(*(self.carts[a].step(actions[a]) for a in self.agents), strict=True)
        return tuple(dict(zip(self.agents, column, strict=True)) for column in results)


@pytest.mark.parametrize("shared", [False, True])
def test_a_teams_agents_keep_their_own_info(shared):
    after, x, goal, reward, _ = relabelled(Convoy, 200, MultiFeedForwardPolicy, shared=shared)
    np.testing.assert_allclose(reward, -abs(x - goal) - 2 * after[:, 0] ** 2, atol=1e-5)


class Doubled(gymnasium.Wrapper):
    def step(self, action):
        seen, reward, *rest = self.env.step(action)
        return seen, 2 * reward, *rest


class ReadsItself(Rail):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return super().compute_reward(achieved_goal, self.goal, info)


class ReadsSuccess(Parks):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return super().compute_reward(achieved_goal, desired_goal, info) + info["is_success"]


class ReadsDistance(Rail):
    def report(self):
        return {"gap": float(abs(self.x - self.goal)[0]) ** 2}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -info["gap"]


class ReadsText(Fuel):
    def fuel(self, info):
        return float(info["driver"] == "Ann")


def in_centimetres():
    def scaled(seen):
        return {key: 100 * value for key, value in seen.items()}

    return wrappers.TransformObservation(Sparse(), scaled, None)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (lambda: Doubled(Rail()), "a step returned the reward .* where compute_reward gives"),
        (ReadsItself, "from its arguments alone"),
        (ReadsSuccess, r"info\['is_success'\], which holds for the episode's own goal"),
        (ReadsDistance, r"info\['gap'\], which holds for the episode's own goal"),
        (ReadsText, r"info\['driver'\], which is a str"),
        (in_centimetres, "TransformObservation changes achieved_goal"),
    ],
)
def test_a_reward_that_cannot_be_relabelled_is_refused_before_training(env, message):
    RLAlgorithm(FLAT["SAC"], env, policy_kwargs=SMALL)  # the way out that the message names
    with pytest.raises(UserError, match=message):
        RLAlgorithm(FLAT["SAC"], env, policy_kwargs=SMALL | HINDSIGHT)


class Shaped(Rail):
    def step(self, action):
        self.before = float(abs(self.x - self.goal)[0])
        return super().step(action)

    def report(self):
        return {"before": self.before}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return info["before"] + super().compute_reward(achieved_goal, desired_goal, info)


class FixedGoal(Rail):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return super().compute_reward(achieved_goal, 0.5, info)


class Gently(Sparse):
    """Pays for being at the goal with a small push, so its terms are no sum."""

    def report(self):
        return {"push": float(abs(self.push[0]))}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return super().compute_reward(achieved_goal, desired_goal, info) * (info["push"] < 0.5) - 1


class Lingers(Parks):
    """Succeeds only at the goal and with a small push."""

    def report(self):
        return {"is_success": super().report()["is_success"] and abs(self.push[0]) < 0.3}


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (Shaped, HINDSIGHT, "holds for the episode's own goal"),
        (FixedGoal, HINDSIGHT, "ignores desired_goal"),
        (Gently, {"final_reward": True}, "mixes the two; use --no_final_reward"),
        (Gently, {"progress_reward": True}, "mixes the two; use --no_progress_reward"),
        (Counts, {"progress_reward": True}, "rises at the goal"),
        (Lingers, HINDSIGHT, "add the method compute_terminated"),
    ],
)
def test_what_relabelling_would_get_wrong_stops_the_run(env, settings, message):
    with pytest.raises(UserError, match=message):
        collected(FLAT["SAC"], env, 600, settings)


def test_a_reward_that_mixes_position_and_info_is_right_as_a_plain_sum():
    after, x, goal, reward, _ = relabelled(Gently)
    assert reward.tolist() == (((abs(x - goal) < RADIUS) & (abs(after[:, 0]) < 0.5)) - 1).tolist()


class Falls(Rail):
    def step(self, action):
        seen, reward, _, cut, info = super().step(action)
        fell = bool(abs(self.x[0]) > EDGE)
        return seen, -7 if fell else reward, fell, cut, info


def test_a_failure_that_pays_a_constant_pays_it_under_any_goal():
    _, x, goal, reward, discount = relabelled(Falls, 1500)
    fell = abs(x) > EDGE
    assert fell.sum() > 3
    np.testing.assert_allclose(reward, np.where(fell, -7, -abs(x - goal)), atol=1e-5)
    assert not discount[fell].any()


class Tolls(Rail):
    """Looks up a cost by an integer, and branches on a key that the first episodes never give."""

    total = 0

    def report(self):
        self.total += 1
        return {"lane": int(self.push[0] > 0)} | ({"bump": True} if self.total > 150 else {})

    def compute_reward(self, achieved_goal, desired_goal, info):
        reward = super().compute_reward(achieved_goal, desired_goal, info)
        return reward - np.array([1, 3])[info["lane"]] - (10 if info.get("bump") else 0)


def test_integers_stay_integers_and_a_late_key_may_take_no_batch():
    after, x, goal, reward, _ = relabelled(Tolls)
    bumps = -abs(x - goal) - np.where(after[:, 0] > 0, 3, 1) - reward
    assert set(bumps.round(3)) == {0, 10}


@pytest.mark.parametrize("mode", [{}, {"discrete_obs_space": True}])
def test_goals_drawn_for_bit_flipping_are_ones_that_exist(mode):
    from stable_baselines3.common.envs import BitFlippingEnv

    kwargs = {"context_relabel_rate": 1.0, "batch_size": 200}
    batches = collected(FLAT["SAC"], lambda: BitFlippingEnv(3, **mode), 300, kwargs).batches
    batch = batches.batch(sample := batches.draw(0))
    there = (batches.controller.context.project(sample.path[:, 0]) == sample.target).all(1)
    assert 10 < there.sum() < 100
    assert batch.reward.tolist() == (there.float() - 1).tolist()
    assert (batch.discount == 0).tolist() == there.tolist()


class PaysMoreLater(Rail):
    total = 0

    def step(self, action):
        seen, reward, *rest = super().step(action)
        self.total += 1
        return seen, reward + (self.total == 400), *rest


def test_a_single_late_difference_stops_the_run():
    with pytest.raises(UserError, match="a step returned the reward"):
        collected(FLAT["SAC"], PaysMoreLater, 1100, HINDSIGHT)


class OnALattice(Rail):
    """In doubles it often lands exactly on its radius, which float32 may put on either side."""

    def compute_reward(self, achieved_goal, desired_goal, info):
        return (np.abs(achieved_goal - desired_goal).sum(-1) <= 0.3) - 1.0

    def step(self, action):
        self.t += 1
        self.x = np.round(self.x.astype(float) + 0.1 * np.sign(action), 1)
        self.goal = np.round(self.goal.astype(float), 1)
        return self.look(), self.compute_reward(self.x, self.goal, {}), False, self.t == 12, {}


def test_rounding_at_the_radius_is_no_difference():
    assert set(relabelled(OnALattice, 1100)[3]) == {-1, 0}


def test_workers_and_a_resume_keep_info_and_endings():
    def run(steps, folder, **loop):
        kwargs = SMALL | HINDSIGHT | {"batch_size": 8}
        env = lambda: MultiTask([Fuel(), Parks()])  # noqa: E731
        algorithm = RLAlgorithm(FLAT["SAC"], env, num_envs=2, policy_kwargs=kwargs, **loop)
        algorithm.learn(steps, folder, 0, 20, initial_exploration_steps=300, resume=True)
        algorithm.close()
        return tensors(algorithm)

    run(20, "parts", env_processes=2)
    assert same(run(40, "parts"), run(40, "whole"))


@pytest.mark.parametrize(("env", "mode"), [(Rail, "off"), ("PointMaze", "auto")])
def test_by_default_no_users_function_runs_beside_a_step(env, mode):
    algorithm = RLAlgorithm(FLAT["SAC"], env, policy_kwargs=SMALL | HINDSIGHT)
    assert overlap_mode(algorithm._envs, algorithm._loop, algorithm._settings) == mode
