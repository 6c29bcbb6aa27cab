"""A trained policy, rebuilt from a checkpoint alone."""

from os import PathLike
from typing import Any

import numpy as np
import torch

from hrl.config.policy import PolicySettings
from hrl.envs.task import Task
from hrl.errors import UserError
from hrl.policies.controller import Controller
from hrl.policies.method import Method
from hrl.storage.checkpoints import Checkpoint, damage_reported, read_checkpoint


class TrainedPolicy:
    """Acts without noise in one episode at a time."""

    def __init__(self, task: Task, controller: Controller) -> None:
        self._task, self._controller = task, controller
        self.reset()

    def reset(self) -> None:
        """Forget the goals and clocks. Call this at the start of each episode."""
        self._state = self._controller.initial_state(1)

    @torch.no_grad()
    def act(self, observation: Any) -> np.ndarray:
        """The action for an observation, both as the environment gives and takes them."""
        vector = torch.from_numpy(self._task.flatten(observation))
        action, _, self._state = self._controller(vector[None], self._state)
        return self._task.env_actions(action.numpy())[0]


def load_policy(path: str | PathLike[str]) -> TrainedPolicy:
    """Load the latest checkpoint of a run directory, or one `checkpoints/itr-<steps>` folder.

    Builds no environment, imports no module that the files name, and unpickles nothing.
    """
    checkpoint = read_checkpoint(path, ["controller"])
    with damage_reported(path):
        if (method := checkpoint.description["method"]) != Method.__name__:
            raise UserError(f"{path} was trained with the method {method!r}, which hrl cannot load")
        task = Task.from_json(checkpoint.description["task"])
        controller = Controller(task, settings_of(checkpoint))
        controller.load_state_dict(checkpoint.tensors["controller"])
    return TrainedPolicy(task, controller)


def settings_of(checkpoint: Checkpoint) -> PolicySettings:
    """The settings that a checkpoint was made with."""
    described = checkpoint.description
    return PolicySettings.from_kwargs(
        described["algorithm"], described["hierarchical"], described["policy_kwargs"]
    )
