"""Tiny PettingZoo environments, and ways to look inside a team."""

import numpy as np
import torch
from gymnasium import spaces
from pettingzoo import ParallelEnv
from toys import SMALL

from hrl import OffPolicyRLAlgorithm
from hrl.experiments.training import policy_class
from hrl.multiagent import sac, td3

FLAT_TEAM = {"TD3": td3.MultiFeedForwardPolicy, "SAC": sac.MultiFeedForwardPolicy}
HIERARCHY_TEAM = {"TD3": td3.MultiGoalConditionedPolicy, "SAC": sac.MultiGoalConditionedPolicy}
GOALS = {"goal_indices": [1], "goal_low": -9, "goal_high": 9, "meta_period": 3}


class Shifts(ParallelEnv):
    """Agent k acts from step `shifts[k][0]` until `shifts[k][1]`, and then terminates.

    At step t it sees (k + 1, t), and it earns 10 (k + 1) + t for reaching t. Those that are left
    at `length` are truncated.
    """

    def __init__(self, shifts=((0, 9),) * 3, length=4, backwards=False, slots=None, state=False):
        self.shifts = {f"a{k}": shift for k, shift in enumerate(shifts)}
        self.length, self.order, self.has_state = length, -1 if backwards else 1, state
        self.slots = slots
        if slots is None:
            self.possible_agents = list(self.shifts)[:: self.order]

    @property
    def max_num_agents(self):
        return self.slots or len(self.shifts)

    def observation_space(self, agent):
        return spaces.Box(-np.inf, np.inf, (2,))

    def action_space(self, agent):
        return spaces.Box(-1, 1, (1,))

    def state(self):
        return np.array([-self.t], np.float32) if self.has_state else super().state()

    def observe(self, agent):
        return np.array([int(agent[1:]) + 1, self.t], np.float32)

    def pay(self, agent, action):
        return 10.0 * (int(agent[1:]) + 1) + self.t

    def on_duty(self):
        due = [a for a, (start, end) in self.shifts.items() if start <= self.t < end]
        return due[:: self.order] if self.t < self.length else []

    def reset(self, seed=None, options=None):
        self.t, self.rng = 0, np.random.default_rng(seed)
        self.agents = self.on_duty()
        return {a: self.observe(a) for a in self.agents}, {a: {} for a in self.agents}

    def step(self, actions):
        assert set(actions) == set(self.agents)
        assert all(self.action_space(a).contains(action) for a, action in actions.items())
        self.t += 1
        rewards = {a: self.pay(a, actions[a]) for a in self.agents}
        acted, self.agents = self.agents, self.on_duty()
        named = list(dict.fromkeys(acted + self.agents))
        terminated = {a: self.t >= self.shifts[a][1] for a in named}
        truncated = {a: a not in self.agents and not terminated[a] for a in named}
        observations = {a: self.observe(a) for a in named}
        return observations, rewards, terminated, truncated, {a: {} for a in named}


class Unequal(Shifts):
    """Agent k sees k + 2 numbers, and moves k + 1 in [k, 2k + 1]."""

    def observation_space(self, agent):
        return spaces.Box(-9, 9, (int(agent[1:]) + 2,))

    def action_space(self, agent):
        k = int(agent[1:])
        return spaces.Box(k, 2 * k + 1, (k + 1,))

    def observe(self, agent):
        return np.resize(super().observe(agent), int(agent[1:]) + 2)


class Doors(Shifts):
    """Agent k has k + 3 doors, of which a random few are open. The last door pays most."""

    def __init__(self, mask_in_info=False, **options):
        super().__init__(**options)
        self.mask_in_info, self.masks = mask_in_info, {}

    def observation_space(self, agent):
        seen, mask = super().observation_space(agent), spaces.MultiBinary(int(agent[1:]) + 3)
        return seen if self.mask_in_info else spaces.Dict(observation=seen, action_mask=mask)

    def action_space(self, agent):
        return spaces.Discrete(int(agent[1:]) + 3)

    def observe(self, agent):
        mask = self.masks[agent] = self.rng.integers(2, size=int(agent[1:]) + 3, dtype=np.int8)
        mask[self.rng.integers(len(mask))] = 1
        seen = super().observe(agent)
        return seen if self.mask_in_info else {"observation": seen, "action_mask": mask}

    def pay(self, agent, action):
        assert self.masks[agent][action], "a masked action was chosen"
        return float(action)

    def infos(self, agents):
        return {a: {"action_mask": self.masks[a]} if self.mask_in_info else {} for a in agents}

    def reset(self, seed=None, options=None):
        observations, infos = super().reset(seed)
        return observations, self.infos(infos)

    def step(self, actions):
        *rest, infos = super().step(actions)
        return *rest, self.infos(infos)


class Split(Shifts):
    """Two agents share -2 (x + y - 0.2)^2 - (x - y - 1)^2, which is best at (0.6, -0.4)."""

    def __init__(self):
        super().__init__([(0, 1)] * 2)

    def step(self, actions):
        x, y = actions["a0"][0], actions["a1"][0]
        self.payment = -2 * (x + y - 0.2) ** 2 - (x - y - 1) ** 2
        return super().step(actions)

    def pay(self, agent, action):
        return self.payment


class TwoSteps(Shifts):
    """QMIX's two-step game (Rashid et al. 2018, section 5). The first agent picks a matrix.

    One pays 7 whatever they do. The other pays 8 if both take action 1, and at most 1 otherwise.
    """

    def __init__(self):
        super().__init__([(0, 2)] * 2)

    def observation_space(self, agent):
        return spaces.Discrete(3)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def observe(self, agent):
        return self.stage if self.t else 0

    def step(self, actions):
        both = actions["a0"] + actions["a1"]
        self.payment = 0 if not self.t else 7 if self.stage == 1 else [0, 1, 8][both]
        self.stage = self.stage if self.t else 1 + actions["a0"]
        return super().step(actions)

    def pay(self, agent, action):
        return self.payment


def team(env, name="TD3", hierarchical=False, loop=(), **policy_kwargs):
    policy = policy_class("multi-hrl" if hierarchical else "multi-fcnet", name)
    small = {"layers": [16]} if "PPO" in name else SMALL
    kwargs = small | (GOALS if hierarchical else {}) | policy_kwargs
    return OffPolicyRLAlgorithm(policy, env, policy_kwargs=kwargs, **dict(loop))


def filled(env, steps, **settings):
    """A team whose replay holds `steps` steps, and that never updated."""
    algorithm = team(env, loop={"nb_train_steps": 0}, **settings)
    algorithm.learn(1, seed=0, initial_exploration_steps=steps - 1)
    return algorithm._policy


def joint_batch(member, rows, level=0):
    """The batch that a policy's learner gets for the decisions at `rows`."""
    learner, given = member.learners[level], []
    sample = member.batches.read(level, torch.tensor(rows))
    learner.update = lambda batch, *_: given.append(batch)
    member.learn(sample, member.batches.batch(sample), None)
    del learner.update
    return given[0]


def play(policy, env, seed=0):
    """Each step's actions and rewards, in one episode of a loaded team."""
    policy.reset()
    (observations, infos), steps = env.reset(seed=seed), []
    while env.agents:
        actions = policy.act({a: observations[a] for a in env.agents}, infos)
        observations, rewards, _, _, infos = env.step(actions)
        steps.append((actions, rewards))
    return steps
