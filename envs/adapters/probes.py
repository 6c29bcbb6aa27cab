"""Random episodes, from which an environment's goal functions are inferred before training."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

import numpy as np

from hrl.envs.adapters.conventions import has_third_party_code
from hrl.envs.adapters.endings import Endings
from hrl.envs.adapters.goal_rules import WITHOUT_RELABELLING, GoalRules, GoalSteps
from hrl.envs.adapters.wrappers import probing, refuse_changed_goals
from hrl.envs.batch import Environments, Outcome
from hrl.errors import UserError

EPISODES, STEPS = 4, 25


def random_actions(envs: Environments, generator: np.random.Generator) -> np.ndarray:
    """[M, A] uniformly random actions for all streams, which respect the action masks."""
    policies = envs.team_spec.policies
    actions = np.zeros((len(envs.present), max(t.action_size for t in policies)), np.float32)
    for stream, action in enumerate(actions):
        task = policies[stream % envs.team_spec.slots % len(policies)]
        if task.choices:
            allowed = envs.observation[stream, : task.observation_size][-task.choices :]
            scores = allowed * (1 + generator.random(task.choices))
            action[[head.start + scores[head].argmax() for head in task.head_entries]] = 1
        else:
            action[: task.action_size] = generator.uniform(*task.action_bounds)
    return actions


def random_steps(
    envs: Environments, steps: int = STEPS
) -> Iterator[tuple[np.ndarray, np.ndarray, Outcome]]:
    """Play the first `steps` of a few episodes, at least one per task, in a batch of one.

    Yields:
        For each step, the [M, O] observations before it, the streams that acted, and its outcome.
    """
    generator = np.random.default_rng(0)
    with probing():
        for episode in range(max(EPISODES, envs.tasks.count if envs.tasks else 0)):
            envs.reset([0], lambda _: episode)  # noqa: B023
            for _ in range(steps):
                before, present = envs.observation, envs.present
                outcome = envs.step(random_actions(envs, generator))
                yield before, np.flatnonzero(outcome.stored(present)), outcome
                if not envs.running[0]:
                    break


def goal_steps(
    envs: Environments, policy: int, steps: int
) -> tuple[GoalSteps, list[dict[Any, Any]]]:
    """Random steps of the agents of one policy, and the `info` of each."""
    team_spec, rows, infos = envs.team_spec, [], []
    task = team_spec.policies[policy]
    position, goal = list(task.position_indices), list(task.context_indices)
    for before, streams, outcome in random_steps(envs, steps):
        for s in (s for s in streams if s % len(team_spec.policies) == policy):
            after, info = outcome.observation[s], () if outcome.info is None else outcome.info[s]
            result = outcome.reward[s], outcome.terminated[s]
            rows.append((after[position], before[s, goal], after[goal], info, *result))
            infos.append(_copy(envs.infos[s]))
    return GoalSteps(*map(np.array, zip(*rows, strict=True))), infos


def goal_rules(envs: Environments, policy: int = 0) -> GoalRules:
    """The rules for the agents of one policy. Raises if relabelling would teach another task."""
    if envs.reward_size > 1:
        raise UserError(
            f"compute_reward gives one number, and the reward has {envs.reward_size}; "
            f"sum it, {WITHOUT_RELABELLING}"
        )
    refuse_changed_goals(envs.envs[0])
    goal = envs.team_spec.policies[policy].find("desired_goal", "relabelling")[1]
    steps = STEPS if has_third_party_code(envs.envs[0]) else 2  # our own tasks hold no surprise
    with probing():
        rules = GoalRules.of(envs.envs[0], goal, *goal_steps(envs, policy, steps))
        Endings(rules).compare(rules.examples)
    return rules


def _copy(info: Any) -> dict[Any, Any]:
    """Copy the dictionaries and arrays, which environments reuse. Others may not be copyable."""
    return {
        key: _copy(v) if isinstance(v, dict) else deepcopy(v) if isinstance(v, np.ndarray) else v
        for key, v in info.items()
    }
