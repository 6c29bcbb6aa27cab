"""Tiny environments whose numbers can be worked out by hand, and ways to drive them."""

import csv
import os
import runpy
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import torch
from gymnasium import spaces

from hrl import OffPolicyRLAlgorithm, sac, td3

ROOT = Path(__file__).resolve().parent.parent
# For child processes. They keep the path that gave this one its MuJoCo.
IMPORTS = os.pathsep.join(filter(None, [str(ROOT), str(ROOT / "tests"), os.getenv("PYTHONPATH")]))
FLAT = {"TD3": td3.FeedForwardPolicy, "SAC": sac.FeedForwardPolicy}
HIERARCHY = {"TD3": td3.GoalConditionedPolicy, "SAC": sac.GoalConditionedPolicy}
SMALL = {"layers": [16], "batch_size": 8, "buffer_size": 2000}
QUICK = [
    *("--total_steps", "60", "--initial_exploration_steps", "40", "--log_interval", "30"),
    *("--batch_size", "4", "--model_params:layers", "8"),
]


class Counter(gymnasium.Env):
    """Observes the steps t so far, pays t for reaching t, and reuses its arrays."""

    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, length=5, terminates=False, info=None, nan_at=None, reward=None):
        self.observation_space = spaces.Box(0, 20, (1,))
        self.length, self.terminates, self.nan_at, self.reward = length, terminates, nan_at, reward
        self.info, self.t, self.total = info or {}, np.zeros(1, np.float32), 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t[:] = 0
        return self.t, {}

    def step(self, action):
        self.total += 1
        self.t += np.nan if self.total == self.nan_at else 1
        over = bool(self.t[0] >= self.length)
        reward = float(self.t[0]) if self.reward is None else self.reward
        return self.t, reward, over and self.terminates, over and not self.terminates, self.info


class Match(gymnasium.Env):
    """Pays for an action near 3 + 2 x the observation. Lopsided bounds, and float64."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float64)
    action_space = spaces.Box(0.1, 7.3, (1,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.choice([-1.0, 1.0], 1)
        return self.x, {}

    def step(self, action):
        assert self.action_space.contains(action)
        return self.x, -abs(action[0] - 3 - 2 * self.x[0]), True, False, {}


class Slider(gymnasium.Env):
    """A goal environment as a user would write it: a point on a line, with its speed."""

    def __init__(self, bound=5.0):
        line = spaces.Box(-bound, bound, (1,), np.float64)
        self.observation_space = spaces.Dict(
            desired_goal=line, observation=spaces.Box(-np.inf, np.inf, (2,)), achieved_goal=line
        )
        self.action_space = spaces.Box(-1, 1, (1,))

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -np.linalg.norm(achieved_goal - desired_goal, axis=-1)

    def observe(self, speed):
        state = np.array([speed, self.x[0]], np.float32)
        return {"observation": state, "desired_goal": self.goal, "achieved_goal": self.x}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.goal, self.t = *self.np_random.uniform(-4, 4, (2, 1)), 0
        return self.observe(0), {}

    def step(self, action):
        speed = np.clip(self.x + action, -5, 5) - self.x
        self.x, self.t = self.x + speed, self.t + 1
        reward = self.compute_reward(self.x, self.goal, {})
        return self.observe(speed[0]), reward, False, self.t >= 12, {"success": reward > -0.5}


class Levers(gymnasium.Env):
    """Each entry of the action earns 1 if it equals its cue. A random wrong value is masked."""

    def __init__(self, counts=(3, 3, 2, 4)):
        self.counts, self.action_space = np.array(counts), spaces.MultiDiscrete(counts)
        self.observation_space = spaces.Tuple([spaces.Discrete(n) for n in counts])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cues = self.np_random.integers(self.counts)
        self.barred = (self.cues + self.np_random.integers(1, self.counts)) % self.counts
        masks = [np.arange(n) != k for n, k in zip(self.counts, self.barred, strict=True)]
        return tuple(self.cues), {"action_mask": masks}

    def step(self, action):
        assert self.action_space.contains(action)
        assert (action != self.barred).all(), "a masked value was chosen"
        return tuple(self.cues), float((action == self.cues).sum()), True, False, {}


def collected(policy, env, steps, policy_kwargs=(), seed=0, **loop):
    """A policy whose replay holds `steps` steps, the last one its own, and that never updated."""
    kwargs = SMALL | dict(policy_kwargs)
    algorithm = OffPolicyRLAlgorithm(policy, env, nb_train_steps=0, policy_kwargs=kwargs, **loop)
    algorithm.learn(1, seed=seed, initial_exploration_steps=steps - loop.get("num_envs", 1))
    return algorithm._policy


def batch_at(policy, level, rows):
    return policy.batches.batch(policy.batches.read(level, torch.tensor(rows)))


def tensors(algorithm):
    groups = algorithm._policy.checkpoint().tensors.values()
    return {name: tensor.clone() for group in groups for name, tensor in group.items()}


def same(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[k], second[k]) for k in first)


def rows_of(path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def script_main(name):
    return runpy.run_path(str(ROOT / "run" / f"{name}.py"))["main"]


def run_python(*words, **environment):
    env = os.environ | {"PYTHONPATH": IMPORTS} | environment
    command = [sys.executable, *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, env=env, timeout=300)
