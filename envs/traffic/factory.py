"""From a scenario to its environment."""

from collections.abc import Callable
from typing import Any

from hrl.envs.adapters.wrappers import attribute
from hrl.envs.teams.spec import TeamSpec
from hrl.envs.traffic.env import BaseEnv, SingleEnv
from hrl.envs.traffic.scenario import BaseScenario, OpenRoad


def make_env(scenario: BaseScenario) -> Any:
    """A PettingZoo `ParallelEnv` for a team, and otherwise a Gymnasium `Env`."""
    if not scenario.team:
        return SingleEnv(scenario)
    from hrl.envs.traffic.team_env import TeamEnv  # PettingZoo takes a while to import

    return TeamEnv(scenario)


def for_training(make: Callable[[], Any]) -> Any:
    """`make()`, without the costly measurements that only an evaluation needs if it is a road."""
    env = make()
    if isinstance(env, BaseEnv):
        env.scenario.measures_emissions = False
    return env


def fitted(make: Callable[[], Any], stored: TeamSpec, resumes: bool) -> Any:
    """`make()`, with the slots and the view of a `stored` policy if it is a road.

    The default number of slots follows the traffic, but a trained network's size is fixed.

    Args:
        resumes: whether replay and critics must fit too. Otherwise a team, whose one policy acts
            for any number of agents, keeps the slots that its traffic needs.
    """
    env = make()
    scenario = attribute(env, "scenario")
    if isinstance(scenario, BaseScenario) and not stored.tasks[0].sees_approaches:
        scenario.as_in_sumo_rl()
    if not isinstance(env, BaseEnv) or env.scenario.team != stored.keyed:
        return env
    if isinstance(scenario, OpenRoad) and (resumes or not stored.keyed):
        own = scenario.action_space.shape[0]
        slots = stored.slots if stored.keyed else stored.tasks[0].action_size // own
        if slots and slots != scenario.slots and not scenario.has_fixed_slots:
            env.close()
            scenario.slots = slots
            env = make_env(scenario)
    if resumes and not any(task.subgoal_indices for task in stored.tasks):
        env.subgoal_indices = env.subgoal_space = env.relative_subgoal_space = None
    return env
