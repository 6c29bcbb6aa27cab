"""A large MADDPG team's common minibatch gives the updates that each agent's own would."""

from typing import ClassVar

import numpy as np
import pytest
import torch
from gymnasium import spaces
from pettingzoo import ParallelEnv
from toys import same, tensors

from hrl import RLAlgorithm
from hrl.experiments.training import policy_class
from hrl.multiagent.common_batch import LARGE_TEAM


class Crowd(ParallelEnv):
    """Agents that observe noise, and each leave with the probability `leaving` in a step."""

    metadata: ClassVar = {}
    possible_agents: ClassVar = [f"a{i}" for i in range(LARGE_TEAM)]

    def __init__(self, leaving=0.0, has_state=False):
        self.leaving, self.random = leaving, np.random.default_rng(0)
        if has_state:
            self.state_space = spaces.Box(-9, 9, (1,))
            self.state = lambda: np.float32([self.time])

    def observation_space(self, agent):
        return spaces.Box(-9, 9, (3,))

    def action_space(self, agent):
        return spaces.Box(-1, 1, (2,))

    def _observe(self):
        return {x: np.float32(self.random.normal(size=3)) for x in self.agents}

    def reset(self, seed=None, options=None):
        self.random = self.random if seed is None else np.random.default_rng(seed)
        self.agents, self.time = list(self.possible_agents), 0
        return self._observe(), {x: {} for x in self.agents}

    def step(self, actions):
        acting, seen, self.time = self.agents, self._observe(), self.time + 1
        left = {x: bool(self.random.random() < self.leaving) for x in acting}
        self.agents = [x for x in acting if not left[x] and self.time < 7]
        rewards, over = {x: float(actions[x][0]) for x in acting}, self.time >= 7
        return seen, rewards, left, dict.fromkeys(acting, over), {x: {} for x in acting}


def trained(steps=12, folder=None, resume=False, **options):
    settings = {"maddpg": True, "layers": [8], "batch_size": 8, "target_policy_noise": 0.0}
    policy = policy_class("multi-fcnet", "TD3")
    model = RLAlgorithm(policy, Crowd, env_kwargs=options, policy_kwargs=settings)
    model.learn(steps, folder, seed=0, initial_exploration_steps=10, resume=resume)
    return model


@pytest.mark.parametrize("has_state", [False, True])
def test_critics_see_the_columns_that_they_would_on_a_minibatch_of_their_own(has_state):
    team = trained(has_state=has_state)._policy
    team._common.renew()
    member, seen = team.members[4], []
    member.learners[0].update = lambda batch, _, value_input: seen.append(
        (batch.critic_input, batch.next_critic_input, value_input(None))
    )
    sample = member.batches.draw(0, False, team._common.rows)
    for member.common in (team._common, None):
        member.learn(sample, member.batches.batch(sample), None)
    torch.testing.assert_close(*seen)


def test_it_resumes_exactly():
    trained(5, "run")
    resumed = trained(12, "run", resume=True)
    assert resumed._policy.members[0].common
    assert same(tensors(resumed), tensors(trained()))


def test_agents_that_leave_alone_keep_a_minibatch_each():
    assert not any(member.common for member in trained(30, leaving=0.1)._policy.members)
