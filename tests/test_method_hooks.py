"""What a method can see and do through its public hooks."""

import ast
import inspect

import pytest
import torch
from toys import HIERARCHY, SMALL, Counter, Slider, batch_at, collected, rows_of, same, tensors

from hrl import Method, RLAlgorithm, load_policy
from hrl.errors import UserError
from hrl.hierarchy.compose import PUBLISHED
from hrl.multiagent.td3 import MultiGoalConditionedPolicy

TD3 = HIERARCHY["TD3"]


class Waypoints(Method):
    """Has no top actor. It walks from its start to the task's goal in `legs` equal parts."""

    has_top_actor = False
    legs: int = 3

    def setup(self):
        self.steps, self.lengths = 0, []

    def episode_state(self, count):
        own = {"start": torch.zeros(count, self.goals.size), "leg": torch.zeros(count)}
        return super().episode_state(count) | own

    def decide(self, decision):
        if decision.level:
            return super().decide(decision)
        state, here = decision.state, self.goals.project(decision.observation)
        decision.remember("start", torch.where(state["leg"][:, None] == 0, here, state["start"]))
        decision.remember("leg", (state["leg"] + 1).clamp(max=self.legs))
        goal = here if decision.goal is None else decision.goal
        subgoal = torch.lerp(state["start"], goal, state["leg"][:, None] / self.legs)
        return self.goals.action(decision.observation, subgoal)

    def after_step(self, step, generator):
        self.steps += len(step.reward)

    def after_episode(self, step, generator):
        self.lengths += step.state["leg"].tolist()

    def log_metrics(self):
        return {"steps": self.steps, "legs": sum(self.lengths)}


WAYPOINTS = SMALL | {"method": Waypoints, "meta_period": 4}


def test_a_top_level_without_an_actor_keeps_its_state_through_each_episode():
    policy = collected(TD3, Slider(), 24, WAYPOINTS)
    assert not any(
        "actor_0" in name or "level_0" in name
        for group in policy.checkpoint().tensors.values()
        for name in group
    )
    assert policy.controller.levels[0].updates == 0
    for first in (0, 12):
        rows = first + torch.arange(12)
        start, goal = policy.replay.get("observation", rows[:1])[0, 2:]
        shares = torch.tensor([1, 2, 3]).repeat_interleave(4) / 3
        torch.testing.assert_close(
            policy.replay.get("target_0", rows)[:, 0], start + shares * (goal - start)
        )


def test_it_learns_logs_resumes_exactly_and_loads():
    def run(steps, folder):
        kwargs = WAYPOINTS | {"batch_size": 64, "actor_lr": 1e-2, "critic_lr": 1e-2, "gamma": 0.3}
        algorithm = RLAlgorithm(TD3, Slider, Slider, nb_eval_episodes=5, policy_kwargs=kwargs)
        algorithm.learn(steps, folder, 0, 100, 200, initial_exploration_steps=120, resume=True)
        return tensors(algorithm)

    run(200, "parts")
    assert same(run(400, "parts"), run(400, "whole"))
    last = rows_of("parts/train.csv")[-1]  # evaluation's steps are not heard of
    assert (float(last["method/steps"]), float(last["method/legs"])) == (520, 520 // 12 * 3)

    with pytest.raises(UserError, match="acts by the method"):
        load_policy("whole")
    policy, env = load_policy("whole", Waypoints), Slider()
    for seed in range(5):
        policy.reset()
        observation, _ = env.reset(seed=seed)
        for _ in range(12):
            observation, reward, *_ = env.step(policy.act(observation))
        assert reward > -0.5


def test_it_works_in_a_team_with_central_critics():
    kwargs = WAYPOINTS | {"shared": True, "maddpg": True, "goal_indices": [2, 3]}
    kwargs |= {"goal_low": -1, "goal_high": 1}
    name = "pettingzoo:mpe2.simple_spread_v4"
    algorithm = RLAlgorithm(MultiGoalConditionedPolicy, name, policy_kwargs=kwargs)
    algorithm.learn(30, "run", 0, initial_exploration_steps=20)
    assert float(rows_of("run/train.csv")[-1]["method/steps"]) == 3 * 50


class BestOfFive(Method):
    """Sets whichever of five subgoals the worker values most."""

    def choose_subgoal(self, level, observation, proposal):
        actions = torch.linspace(-1, 1, 5).view(5, 1, 1).expand(5, len(observation), 1)
        values = [
            self.levels[1].value(observation, self.goals.target(observation, a)) for a in actions
        ]
        return actions[torch.stack(values).argmax(0), 0]


def test_a_loaded_policy_has_the_values_that_the_trained_one_had():
    algorithm = RLAlgorithm(HIERARCHY["SAC"], Slider, policy_kwargs=SMALL | {"method": BestOfFive})
    algorithm.learn(30, seed=0, initial_exploration_steps=30)
    trained = algorithm._policy.controller.levels[1]
    loaded = load_policy(algorithm.save("itr"), BestOfFive)._controller.levels[1]
    observation, target = torch.linspace(-1, 1, 12).view(3, 4), torch.tensor([[-3.0], [0], [4]])
    inputs = trained.inputs(observation, target)
    by_hand = trained.learner.critics.q(inputs, trained.actor(inputs)).amin(0)
    torch.testing.assert_close(loaded.value(observation, target), by_hand)


class Listens(Method):
    def setup(self):
        super().setup()
        self.seen = []

    def after_step(self, step, generator):
        super().after_step(step, generator)
        top = self.levels[0]
        drawn = top.sample(50, generator).observation if top.replay_size else torch.zeros(0)
        self.seen.append((step.time, top.replay_size, drawn.unique().tolist()))

    def is_terminal(self, level, observation, target):
        return observation[..., 0] == 2


def test_it_reads_replay_and_says_what_is_terminal():
    policy = collected(TD3, Counter(), 5, {"method": Listens, "meta_period": 2, "gamma": 0.5})
    expected = [(1, 0, []), (2, 1, [0]), (3, 1, [0]), (4, 2, [0, 2]), (5, 3, [0, 2, 4])]
    assert policy.controller.method.seen == expected
    assert batch_at(policy, 1, [0, 1, 2]).discount.tolist() == [0.5, 0, 0.5]


def test_each_setup_runs_once_though_the_users_calls_super():
    kwargs = {"method": Listens, "connected_gradients": True, "cg_delta": -1, "frontier_rate": 0.5}
    method = collected(TD3, Slider(), 2, kwargs).controller.method
    assert list(method.optimisers["cooperation_0"].state_dict())
    assert len(method.cooperation) == 1
    assert method.frontier_goals.shape == (32, 1)


class Forgetful(Method):
    has_top_actor = False


def test_a_top_level_without_an_actor_must_decide():
    with pytest.raises(UserError, match="has no actor; let decide return its subgoals"):
        RLAlgorithm(TD3, Slider, policy_kwargs=SMALL | {"method": Forgetful}).learn(1)


@pytest.mark.parametrize("kind", PUBLISHED)
def test_the_published_methods_use_no_private_name_of_ours(kind):
    tree = ast.parse(inspect.getsource(inspect.getmodule(kind)))
    own = {node.name for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)}
    attributes = [node for node in ast.walk(tree) if isinstance(node, ast.Attribute)]
    own |= {node.attr for node in attributes if isinstance(node.ctx, ast.Store)}
    of_named_tuples = {"_asdict", "_fields", "_replace"}
    assert {node.attr for node in attributes if node.attr[0] == "_"} <= own | of_named_tuples


class Quiet(Method):
    """Asks for no noise at any level, and notes how far each action is from the actor's own."""

    def setup(self):
        self.noise = []

    def decide(self, decision):
        decision.suppress_noise(torch.ones_like(decision.due))
        action = super().decide(decision)
        if not decision.warming_up:
            own = self.levels[decision.level].act(decision.observation, decision.goal)
            self.noise.append((action - own).abs().max().item())
        return action


@pytest.mark.parametrize("published", [{"subgoal_penalty": 3}, {"frontier_rate": 0.01}])
def test_a_published_method_keeps_the_rows_that_a_user_made_deterministic(published):
    kwargs = SMALL | published | {"method": Quiet, "meta_period": 2, "hindsight": True}
    algorithm = RLAlgorithm(TD3, Slider, policy_kwargs=kwargs)
    algorithm.learn(20, seed=0, initial_exploration_steps=0)
    assert set(algorithm._policy.controller.method.noise) == {0}


@pytest.mark.exports
def test_a_value_takes_any_leading_axes_and_leaves_an_exported_batch_size_free():
    top, worker = collected(TD3, Slider(), 8, WAYPOINTS).controller.levels
    observation, target = torch.rand(3, 1, 4), torch.rand(3, 5, 1)
    by_column = [worker.value(observation[:, 0], target[:, k]) for k in range(5)]
    torch.testing.assert_close(worker.value(observation, target), torch.stack(by_column, 1))
    with pytest.raises(UserError, match="has no actor"):
        top.value(observation[:, 0], target[:, 0])

    class Value(torch.nn.Module):
        def forward(self, observation, target):
            return worker.value(observation, target)

    batch = {0: torch.export.Dim("batch")}
    with torch.no_grad():
        example = torch.rand(2, 4), torch.rand(2, 1)
        exported = torch.export.export(Value(), example, dynamic_shapes=(batch, batch)).module()
        torch.testing.assert_close(exported(observation[:, 0], target[:, 0]), by_column[0])


def test_only_a_method_that_asks_for_a_value_needs_the_learners_file():
    def first_action(method):
        algorithm = RLAlgorithm(TD3, Slider, policy_kwargs=SMALL | {"method": method})
        folder = algorithm.save(method.__name__)
        (folder / "learners.safetensors").unlink()
        return load_policy(folder, method).act(Slider().reset(seed=0)[0])

    assert first_action(Waypoints).shape == (1,)
    with pytest.raises(UserError, match=r"asks for a value, which needs .*learners\.safetensors"):
        first_action(BestOfFive)


@pytest.mark.parametrize(
    "hook", ["is_terminal", "intrinsic_reward", "decision_rewards", "decides_now", "period_ends"]
)
def test_a_hooks_result_of_the_wrong_shape_is_refused(hook):
    def wrong(self, *arguments):
        usual = getattr(Method, hook)(self, *arguments)
        return (arguments[1][..., 0] > 0 if usual is None else usual)[..., None]

    kwargs = SMALL | {"method": type("Wrong", (Method,), {hook: wrong}), "meta_period": 4}
    with pytest.raises(UserError, match=f"the method's {hook} gives .* of the shape"):
        RLAlgorithm(TD3, Slider, policy_kwargs=kwargs).learn(8, initial_exploration_steps=200)


class Counting(Method):
    """Its subgoals depend on how often it has been asked for one."""

    def setup(self):
        self.calls = 0
        self.register_buffer("total", torch.zeros(()))

    def choose_subgoal(self, level, observation, proposal):
        self.calls += 1
        self.total = self.total + 1
        return proposal * 0 + (self.calls % 5 + self.total % 3) / 10


def test_evaluation_leaves_the_methods_state_as_it_was():
    def trained(eval_env):
        kwargs = SMALL | {"method": Counting, "meta_period": 4}
        algorithm = RLAlgorithm(TD3, Slider, eval_env, nb_eval_episodes=1, policy_kwargs=kwargs)
        algorithm.learn(48, None, 0, 12, 12, initial_exploration_steps=24)
        assert algorithm._policy.controller.method.calls == (48 + 24) // 4
        return tensors(algorithm)

    assert same(trained(Slider), trained(None))
