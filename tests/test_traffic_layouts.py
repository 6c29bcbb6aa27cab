"""A policy keeps its slots and goal entries, though a road's follow its traffic and lights."""

from contextlib import closing

import numpy as np
import pytest
from roads import OWN_ROAD
from toys import SMALL, rows_of

from hrl import OffPolicyRLAlgorithm, td3
from hrl.envs.traffic import Scenario
from hrl.inference import load_controller
from hrl.multiagent import td3 as team_td3

pytestmark = pytest.mark.usefixtures("trials_in_this_process")


@pytest.mark.parametrize("policy", [td3.FeedForwardPolicy, team_td3.MultiFeedForwardPolicy])
def test_a_run_resumes_and_is_evaluated_with_the_slots_that_it_had(policy):
    def learn(steps, **options):
        def road():
            return Scenario(OWN_ROAD, team=policy.multiagent, share=1, **options).make()

        kwargs = SMALL | ({"shared": True} if policy.multiagent else {})
        algorithm = OffPolicyRLAlgorithm(
            policy, road, road, horizon=10, nb_eval_episodes=1, policy_kwargs=kwargs
        )
        with closing(algorithm):
            algorithm.learn(steps, "run", seed=0, initial_exploration_steps=0, resume=True)

    learn(5, slots=16)
    learn(12)  # which by itself would take more
    team_spec = load_controller("run")[0]
    assert team_spec.slots * team_spec.tasks[0].action_size == 16
    assert rows_of("run/train.csv")[-1]["total/steps"] == "12"


def test_a_shared_hierarchy_finds_the_queues_of_unequal_lights_in_one_place():
    kwargs = SMALL | {"shared": True}
    algorithm = OffPolicyRLAlgorithm(
        team_td3.MultiGoalConditionedPolicy, "sumo-rl:cologne3", horizon=5, policy_kwargs=kwargs
    )
    with closing(algorithm):
        algorithm.learn(3, "run", seed=0, initial_exploration_steps=0)
    team_spec = load_controller("run")[0]
    goals, row = list(team_spec.policies[0].subgoal_indices), np.zeros(team_spec.observation_size)
    for light in team_spec.agents:
        own = team_spec.adapter(light).own
        seen = np.arange(1.0, own.parts[0].size + 1)
        lanes = (len(seen) - own.choices - 1) // 2  # after the phase, a flag and the densities
        team_spec.adapter(light).observe(row, seen, {})
        assert row[goals].tolist() == [*seen[-lanes:], *[0] * (len(goals) - lanes)]
        assert set(seen) <= set(row)
