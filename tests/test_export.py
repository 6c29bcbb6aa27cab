"""An exported controller acts as `load_policy` does, in a process with only onnxruntime."""

import json
import re
import shutil
import sys
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from pettingzoo import ParallelEnv
from toys import FLAT, HIERARCHY, ROOT, SMALL, Levers, run_python

from hrl import Method, OffPolicyRLAlgorithm, RLAlgorithm, load_policy
from hrl.cli.main import main
from hrl.experiments.training import policy_class
from hrl.hierarchy.level import Exploration
from hrl.multiagent import sac
from hrl.multiagent.td3 import MultiFeedForwardPolicy

pytestmark = pytest.mark.exports

STEPS, RESET = 30, 20  # the reset falls inside a period of every level
MAZE = ROOT / "tests/fixtures/format-1"


def box(low, high, dtype=np.float32):
    return spaces.Box(np.array(low, dtype), np.array(high, dtype), dtype=dtype)


PLANE = box([-3, 10], [5, 14])
GOALS = spaces.Dict(
    observation=box([[0, -50], [1, 2]], [[100, 0], [2, 9]]),
    state=spaces.Discrete(3, start=2),
    achieved_goal=PLANE,
    desired_goal=PLANE,
)
LOPSIDED = box([[0.1, -7]], [[7.3, -2]], np.float64)
CHOICES = spaces.MultiDiscrete([2, 3], start=[5, -1])


class Dice(gymnasium.Env):
    def __init__(self, observations, actions):
        self.observation_space, self.action_space = observations, actions

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 0.0, False, False, {}


class Table(ParallelEnv):
    def __init__(self, dice):
        self.dice, self.possible_agents = dice, list(dice)

    def observation_space(self, agent):
        return self.dice[agent].observation_space

    def action_space(self, agent):
        return self.dice[agent].action_space

    def reset(self, seed=None, options=None):
        self.agents = list(self.dice)
        return {agent: die.reset(seed=seed)[0] for agent, die in self.dice.items()}, {}

    def step(self, actions):
        seen = {agent: die.step(None)[0] for agent, die in self.dice.items()}
        return seen, dict.fromkeys(seen, 0), {}, {}, {}


def saved(name, policy, env, **settings):
    """A checkpoint with learned scaling, and weights large enough that every input matters."""
    if "PPO" in policy.algorithm:
        algorithm = OffPolicyRLAlgorithm(policy, env, nb_rollout_steps=40, policy_kwargs=settings)
        algorithm.learn(40, seed=0)
    else:
        algorithm = OffPolicyRLAlgorithm(policy, env, None, 0, policy_kwargs=SMALL | settings)
        algorithm.learn(1, seed=0, initial_exploration_steps=40)
    generator = torch.Generator().manual_seed(0)
    for weights in algorithm._policy.controller.parameters():
        weights.data.normal_(0, 0.35, generator=generator)
    return algorithm.save(name)


def episodes(checkpoint, dice):
    """Each agent's inputs, and what `load_policy` does with them. An unnamed agent is alone."""
    policy, rng = load_policy(checkpoint), np.random.default_rng(0)
    records = {agent: [] for agent in dice}
    for die in dice.values():
        die.reset(seed=int(rng.integers(1000)))
    for step in range(STEPS):
        if step == RESET:
            policy.reset()
        seen, infos = {agent: die.step(None)[0] for agent, die in dice.items()}, {}
        for agent, die in dice.items():
            masks = {CHOICES.shape: [[1, 1, 1, 1, 1], [1, 0, 0, 1, 1], [0, 1, 1, 1, 0]]}
            discrete = not isinstance(die.action_space, spaces.Box)
            choices = masks.get(die.action_space.shape, [[1, 1, 1], [0, 1, 1], [1, 1, 0]])
            infos[agent] = {"action_mask": rng.choice(choices)} if discrete else {}
        actions = {"": policy.act(seen[""], infos[""])} if "" in dice else policy.act(seen, infos)
        for agent, given in seen.items():
            keyed = isinstance(given, dict)
            parts = {f"observation/{k}": v for k, v in given.items()} if keyed else {}
            records[agent].append(
                ((parts or {"observation": given}) | infos[agent], actions[agent])
            )
    return records


@pytest.mark.parametrize(
    "names",
    [
        ["tower", "flat", "shared"],
        ["dqn", "qmix", "mappo"],
        pytest.param(["padded", "apart", "vdn", "ippo", "facmac"], marks=pytest.mark.slow),
    ],
)
def test_exports_act_as_load_policy_does_over_periods_and_a_reset(capsys, names):
    goals, twins = Dice(GOALS, LOPSIDED), {name: Dice(PLANE, CHOICES) for name in "ab"}
    unlike = {"x/1": Dice(PLANE, LOPSIDED), "y": Dice(box([0], [3]), box([1], [2]))}
    mixed = unlike | {"x/1": Dice(PLANE, spaces.Discrete(3, start=4))}
    three_levels = {
        "num_levels": 3,
        "meta_period": [2, 3],
        "relative_goals": True,
        "normalize_observations": True,
        "layer_norm": True,
        "goal_encoding": ["fourier", "direction", "plain"],
    }
    offset = {"normalize_observations": True, "goal_encoding": "offset"}
    cases = {  # name: the checkpoint, the agents, and the rows of each file
        "tower": (saved("a", HIERARCHY["SAC"], goals, **three_levels), {"": goals}, {"": [""]}),
        "flat": (saved("c", FLAT["SAC"], goals, **offset), {"": goals}, {"": [""]}),
        "shared": (
            saved("b", sac.MultiFeedForwardPolicy, Table(twins), shared=True, action_repeat=3),
            twins,
            {"": ["a", "b"]},
        ),
        "padded": (
            saved("d", MultiFeedForwardPolicy, Table(unlike), shared=True),
            unlike,
            {"_x_1": ["x/1"], "_y": ["y"]},
        ),
        "apart": (
            saved("e", MultiFeedForwardPolicy, Table(mixed), maddpg=True),
            mixed,
            {"_x_1": ["x/1"], "_y": ["y"]},
        ),
    }
    alone = Dice(PLANE, CHOICES)
    heads = {"x/1": alone, "y": Dice(box([0], [3]), spaces.Discrete(3, start=4))}
    for name, dice in {"qmix": heads, "vdn": heads, "ippo": heads, "mappo": unlike}.items():
        cases[name] = None, dice, {"_x_1": ["x/1"], "_y": ["y"]}
    cases |= {"facmac": cases["mappo"], "dqn": (None, {"": alone}, {"": [""]})}
    expected = {}
    for name in names:
        checkpoint, dice, files = cases[name]
        if checkpoint is None:
            memory = {"lstm_size": 2, "critic_layer_norm": False} if name in ("dqn", "qmix") else {}
            policy = policy_class("multi-fcnet", name.upper())
            checkpoint = saved(name, policy, dice.get("") or Table(dice), **memory)
        main(["export", str(checkpoint), "--out", f"out/{name}.onnx"])
        records = episodes(checkpoint, dice)
        for suffix, agents in files.items():
            model, steps = (
                f"out/{name}{suffix}.onnx",
                list(zip(*map(records.get, agents), strict=True)),
            )
            inputs = {
                key: np.float32([[given[key] for given, _ in rows] for rows in steps])
                for key in steps[0][0][0]
            }
            begins = np.tile(np.arange(STEPS)[:, None] == RESET, len(agents))
            np.savez(f"{model}.in.npz", begins=begins, **inputs)
            expected[model] = np.array([[action for _, action in rows] for rows in steps])
    assert sorted(map(str, Path("out").glob("*.onnx"))) == sorted(expected)
    assert not capsys.readouterr().err

    result = run_python("-I", ROOT / "tests/onnx_player.py", *expected)

    assert result.returncode == 0, result.stderr
    for model, actions in expected.items():
        played = np.load(f"{model}.out.npy")
        assert (played.shape, played.dtype) == (actions.shape, actions.dtype)
        assert played == pytest.approx(actions, abs=1e-4), model
        is_one_of_three = re.search("(qmix|vdn|ippo)_y", model)  # which need not all be taken
        assert len(np.unique(actions, axis=0)) > (1 if is_one_of_three else 2)
        assert str(ROOT).encode() not in Path(model).read_bytes()


def test_sampled_actions_follow_the_softmax_wherever_the_policy_acts():
    env = partial(Levers, [3])
    settings = {"sample_actions": True, "layers": [4]}
    algorithm = RLAlgorithm(policy_class("fcnet", "PPO"), env, policy_kwargs=settings)
    controller = algorithm._policy.controller
    controller.actor_0.network.weight_1.data.zero_()
    controller.actor_0.network.bias_1.data.copy_(torch.tensor([1.0, 5.0, 3.0]).log())
    checkpoint = algorithm.save("a")
    main(["export", str(checkpoint), "--out", "a.onnx"])
    mask, policy = np.array([1, 0, 1], "f4"), load_policy(checkpoint)
    inputs = {"observation/0": np.zeros(1000, "f4"), "action_mask": np.tile(mask, (1000, 1))}
    rows = torch.tensor([[1.0, 0, 0, *mask]]).expand(1000, -1)
    evaluation = Exploration(torch.Generator().manual_seed(0), noisy=False)
    torch.default_generator.manual_seed(0)
    onnxruntime.set_seed(0)

    for actions in (
        onnxruntime.InferenceSession("a.onnx").run(None, inputs)[0],
        [policy.act((0,), {"action_mask": [mask]}) for _ in range(1000)],
        controller(rows, {}, evaluation)[0].argmax(-1),
    ):
        assert np.bincount(np.ravel(actions)) == pytest.approx([250, 0, 750], rel=0.2)


def test_each_part_of_a_tuple_action_is_an_output():
    actions = spaces.Tuple([spaces.Discrete(3, start=1), spaces.Dict(k=spaces.MultiBinary(2))])
    checkpoint = saved("a", FLAT["TD3"], Dice(PLANE, actions))
    main(["export", str(checkpoint), "--out", "a.onnx"])
    session, policy = onnxruntime.InferenceSession("a.onnx"), load_policy(checkpoint)
    seen = np.random.default_rng(0).uniform(PLANE.low, PLANE.high, (20, 2)).astype("f4")

    first, second = session.run(None, {"observation": seen, "action_mask": np.ones((20, 7), "f4")})

    assert [output.name for output in session.get_outputs()] == ["action/0", "action/1/k"]
    for row, action in enumerate(map(policy.act, seen)):
        assert actions.contains((first[row], {"k": second[row]}))
        assert (first[row], second[row].tolist()) == (action[0], action[1]["k"].tolist())


def refusal(capsys, *words):
    with pytest.raises(SystemExit):
        main(["export", *map(str, words)])
    (line,) = capsys.readouterr().err.splitlines()
    assert not list(Path().glob("*.onnx"))
    return line


class Toggling(Method):
    def episode_state(self, count):
        return super().episode_state(count) | {"flags": torch.tensor([[True, False]] * count)}

    def before_step(self, observation, state):
        state["flags"] = ~state["flags"]

    def decides_now(self, level, observation, state, below):
        return state["flags"][:, 0]


class Branching(Method):
    def period_ends(self, level, observation, target):
        return target[:, 0] > (0 if observation.sum() > 0 else 1)


class Counting(Method):
    def period_ends(self, level, observation, target):
        return target[:, 0] > torch.zeros(len(target))


@pytest.mark.slow
def test_a_methods_boolean_state_is_exported():
    import onnxruntime

    die = Dice(PLANE, LOPSIDED)
    checkpoint = saved("a", HIERARCHY["TD3"], die, method=Toggling)
    main(["export", str(checkpoint), "--method", "test_export:Toggling"])
    session, policy = onnxruntime.InferenceSession("policy.onnx"), load_policy(checkpoint, Toggling)
    state = np.zeros((1, session.get_inputs()[1].shape[1]), np.float32)
    for _ in range(6):
        seen = die.step(None)[0]
        action, state = session.run(None, {"observation": seen[None], "state": state})
        assert action[0] == pytest.approx(policy.act(seen), abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "message"), [(Branching, "without Python control flow"), (Counting, "batch size")]
)
def test_a_method_that_cannot_be_traced_gets_one_line(capfd, method, message):
    checkpoint = saved("a", HIERARCHY["TD3"], Dice(PLANE, LOPSIDED), method=method)
    assert message in refusal(capfd, checkpoint, "--method", f"test_export:{method.__name__}")


def test_a_mistake_gets_one_line(capsys, monkeypatch):
    assert "no checkpoint at nowhere" in refusal(capsys, "nowhere")
    assert "no checkpoint 7" in refusal(capsys, MAZE, "--ckpt_num", 7)
    assert "ending in .onnx" in refusal(capsys, MAZE, "--out", "policy.pt")
    with monkeypatch.context() as patch:
        patch.setattr(torch, "__version__", type(torch.__version__)("2.9.1"))
        assert "torch 2.10 or later" in refusal(capsys, MAZE)
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    assert ".[export]" in refusal(capsys, MAZE)


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (["policy_kwargs", "layers"], [10**5, 10**5], "weights and holds"),
        (["task", "parts", 0, 1], [10**11], "differ in size"),
    ],
)
def test_a_checkpoint_cannot_ask_for_more_memory_than_it_holds(capsys, path, value, message):
    (index,) = Path(shutil.copytree(MAZE, "run")).glob("checkpoints/*/checkpoint.json")
    holder = description = json.loads(index.read_text())
    for key in path[:-1]:
        holder = holder[key]
    holder[path[-1]] = value
    index.write_text(json.dumps(description))
    assert message in refusal(capsys, "run")
