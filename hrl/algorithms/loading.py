"""A trained policy, rebuilt from a checkpoint alone."""

from os import PathLike
from typing import Any

import torch

from hrl.envs.task import Task
from hrl.envs.teams.roster import Roster
from hrl.errors import UserError
from hrl.multiagent.controllers import controllers_for, joined
from hrl.multiagent.trained import TrainedTeam
from hrl.policies.controller import Acting
from hrl.policies.method import Method
from hrl.policies.trainable import settings_of
from hrl.storage.checkpoints import damage_reported, read_checkpoint


class TrainedPolicy:
    """Acts without noise in one episode at a time."""

    def __init__(self, task: Task, controller: Acting) -> None:
        self._task, self._controller = task, controller
        self.reset()

    def reset(self) -> None:
        """Forget the goals and clocks. Call this at the start of each episode."""
        self._state = self._controller.initial_state(1)

    @torch.no_grad()
    def act(self, observation: Any, info: Any = None) -> Any:
        """The action for an observation, both as the environment gives and takes them.

        Pass `info` too if the environment puts its `action_mask` there.
        """
        vector = torch.from_numpy(self._task.flatten(observation, info))
        action, _, self._state = self._controller(vector[None], self._state)
        return self._task.env_actions(action.numpy())[0]


def load_controller(path: str | PathLike[str]) -> tuple[Roster, Acting]:
    """The agents of a checkpoint, and the controller that acts for them."""
    checkpoint = read_checkpoint(path, ["controller"])
    with damage_reported(path):
        described = checkpoint.description
        if (method := described["method"]) != Method.__name__:
            raise UserError(f"{path} was trained with the method {method!r}, which hrl cannot load")
        if "roster" in described:
            roster = Roster.from_json(described["roster"])
        else:
            roster = Roster.of_one(Task.from_json(described["task"]))
        controller = joined(controllers_for(roster, settings_of(checkpoint), Method))
        controller.load_state_dict(checkpoint.tensors["controller"])
    return roster, controller


def load_policy(path: str | PathLike[str]) -> TrainedPolicy | TrainedTeam:
    """Load the latest checkpoint of a run directory, or one `checkpoints/itr-<steps>` folder.

    Builds no environment, imports no module that the files name, and unpickles nothing.
    """
    roster, controller = load_controller(path)
    if roster.keyed:
        return TrainedTeam(roster, controller)
    return TrainedPolicy(roster.tasks[0], controller)
