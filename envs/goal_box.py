"""A box for the goals of an environment that declares none."""

import warnings
from dataclasses import replace

import gymnasium
import numpy as np

from hrl.envs.spaces import Bounds
from hrl.envs.task import Task

RESETS = 200
MARGIN = 0.1  # of the width, on each side


def with_goal_box(task: Task, env: gymnasium.Env) -> Task:
    """`task`, its position bounded if need be by the starts and goals of some seeded resets."""
    if not task.context_size or task.position_bounds.usable():
        return task
    seen = np.array([task.flatten(*env.reset(seed=seed)) for seed in range(RESETS)], float)
    points = seen[:, [task.position_indices, task.context_indices]].reshape(2 * RESETS, -1)
    margin = MARGIN * np.ptp(points, axis=0)
    box = np.array([points.min(0) - margin, points.max(0) + margin])
    if not Bounds.of(*box).usable():
        return task
    warnings.warn(
        f"the goal spaces are unbounded, so goals come from the box around {RESETS} resets: "
        f"{box[0].round(2).tolist()} to {box[1].round(2).tolist()}",
        stacklevel=2,
    )
    bounds = np.array(task.observation_bounds)
    bounds[:, task.position_indices] = bounds[:, task.context_indices] = box
    return replace(task, observation_bounds=Bounds.of(*bounds))
