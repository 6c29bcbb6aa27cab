"""Environments for other processes. This module imports no torch, so they start quickly."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


class Drift(gymnasium.Env):
    """A noisy point, whose episodes differ in length. It leaves a file named after its process.

    `fault` strikes only in workers, which unlike the learning process have no torch.
    """

    observation_space = spaces.Box(-np.inf, np.inf, (2,))
    action_space = spaces.Box(-1, 1, (2,))

    def __init__(self, fault=None):
        self.fault = fault if "torch" not in sys.modules else None
        Path(f"pid-{os.getpid()}").touch()
        print("an environment may print")

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.left = self.np_random.normal(size=2), self.np_random.integers(2, 9)
        return self.x, {}

    def step(self, action):
        if self.fault == "raise":
            self.brittle_part()
        if self.fault == "hang":
            helper = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(300)"])
            Path(f"pid-{helper.pid}").touch()
            time.sleep(300)
        action *= 0.5  # it may write to its action too
        self.x, self.left = self.x + action + self.np_random.normal(size=2), self.left - 1
        reward = np.nan if self.fault == "nan" else -abs(self.x).sum()
        return self.x, reward, self.x[0] > 2, self.left == 0, {"x": self.x[0], "lock": sys.stdin}

    def brittle_part(self):
        raise KeyError("the gearbox")

    def close(self):
        Path(f"closed-{os.getpid()}").touch()


class Fated(Drift):
    """From its 100th step on, files in the current folder decide what happens to it."""

    steps = 0

    def step(self, action):
        self.steps += 1
        if self.steps >= 100:
            with suppress(FileNotFoundError):
                Path("kill-one").unlink()
                os.kill(os.getpid(), signal.SIGKILL)
            if Path("crawl").exists():
                Path(f"crawling-{os.getpid()}").touch()
                time.sleep(1)
        return super().step(action)


class Broken(Drift):
    def __init__(self, how):
        super().__init__()
        self.fault = how


class Crowd(ParallelEnv):
    """Agents come and go at random, at most three at a time, and there is a global state."""

    max_num_agents = 3

    def observation_space(self, agent):
        return spaces.Box(-np.inf, np.inf, (2,))

    def action_space(self, agent):
        return spaces.Box(-1, 1, (2,))

    def state(self):
        return np.array([self.t, len(self.agents)], np.float32)

    def reset(self, seed=None, options=None):
        self.rng, self.t, self.agents = np.random.default_rng(seed), 0, ["first"]
        return {"first": self.rng.normal(size=2)}, {}

    def step(self, actions):
        self.t += 1
        left = {agent: self.rng.random() < 0.3 for agent in self.agents}
        self.agents = [agent for agent in self.agents if not left[agent]]
        if 0 < len(self.agents) < 3 and self.rng.random() < 0.7:
            self.agents.append(f"at {self.t}")
        seen = {a: self.rng.normal(size=2) + actions.get(a, 0) for a in [*left, *self.agents]}
        return seen, {agent: float(seen[agent][0]) for agent in left}, left, {}, {}
