"""What the settings say of tasks and rewards, checked against the environment."""

from hrl.config.policy import PolicySettings
from hrl.envs.task import Task
from hrl.errors import UserError


def task_id_entries(task: Task, settings: PolicySettings) -> range:
    """Where the one-hot id lies, if there is one: at the end of the observation's first array."""
    count, end = settings.experience.num_tasks or task.num_tasks or 1, task.parts[0].size
    if task.num_tasks not in (None, count):
        raise UserError(
            f"num_tasks is {count}, and the environment's observation tells {task.num_tasks} "
            "apart; leave num_tasks out"
        )
    if count == 1:
        return range(0)
    entries = range(end - count, end)
    bounds = task.observation_bounds.take(tuple(entries)) if count <= end else None
    if bounds != ((0,) * count, (1,) * count):
        raise UserError(
            f"num_tasks is {count}, and the observation does not end with {count} entries from 0 "
            "to 1; leave num_tasks out, or add a one-hot id with hrl.envs.MultiTask"
        )
    return entries


def reward_weights(task: Task, settings: PolicySettings) -> tuple[float, ...] | None:
    """The weight of each component of the environment's reward; None for a plain number."""
    given, size, hierarchy = (
        settings.experience.reward_weights,
        task.reward_size,
        settings.hierarchy,
    )
    weights = (1.0,) * size if given is None else given if isinstance(given, tuple) else (given,)
    if len(weights) != size:
        raise UserError(
            f"reward_weights has {len(weights)} values and the environment's reward has {size}; "
            "give one for each, and the environment a reward_dim if its reward is a vector"
        )
    scalar = settings.experience.recomputing
    scalar += ["subgoal_penalty"] if hierarchy and hierarchy.subgoal_penalty else []
    if size > 1 and scalar:
        raise UserError(f"{scalar[0]} pays one number, and the reward has {size}; leave it out")
    return None if weights == (1.0,) else weights
