"""A trained policy, rebuilt from a checkpoint alone."""

import re
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from itertools import pairwise
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch

from hrl.agents.base import settings_of, team_spec_of
from hrl.config.learner import LevelConfig
from hrl.config.policy import PolicySettings
from hrl.envs.adapters.conventions import GOAL, with_goal
from hrl.envs.spec import MAX_CHOICES, AgentSpec
from hrl.envs.teams.spec import MAX_SLOTS, TeamSpec
from hrl.errors import UserError
from hrl.hierarchy.compose import method_named, with_factories, with_method
from hrl.hierarchy.controller import BaseController
from hrl.hierarchy.method import Method
from hrl.learners.base import learner_class, under
from hrl.multiagent.controllers import (
    controllers_for,
    has_central_critics,
    members_of,
    team_controller,
)
from hrl.storage.checkpoints import (
    checkpoints_in,
    damage_reported,
    find_checkpoint,
    read_checkpoint,
)

_SPARE_WEIGHTS = 2**26
_OF_A_METHOD = re.compile(r"(agent_\d+\.)?method\.(?!cooperation\.)")


class TrainedPolicy:
    """Acts without exploration, in one episode at a time."""

    def __init__(self, task: AgentSpec, controller: BaseController) -> None:
        self._task, self._controller, self._device = task, controller, controller.device
        self.reset()

    def reset(self) -> None:
        """Clear the subgoals and hidden states. Call this at the start of each episode."""
        self._state, self._goal = self._controller.initial_state(1), None

    @torch.no_grad()
    def act(self, observation: Any, info: Any = None) -> Any:
        """The action for an observation, both as the environment gives and takes them.

        Pass `info` too if the environment puts its `action_mask` or its `goal` there.
        """
        keys = observation.keys() if isinstance(observation, Mapping) else set()
        if self._task.goal_in_info and keys.isdisjoint({GOAL, "desired_goal"}):
            self._goal = (info or {}).get(GOAL, self._goal)
            if self._goal is None:
                raise UserError('this policy needs info["goal"]; pass the info of reset to act')
            observation = with_goal(observation, self._goal)
        vector = torch.from_numpy(self._task.flatten(observation, info)).to(self._device)
        action, _, self._state = self._controller(vector[None], self._state)
        return self._task.env_actions(action.cpu().numpy())[0]


class TrainedTeam:
    """Acts without exploration, in one episode at a time. A shared policy takes any team size."""

    def __init__(self, team_spec: TeamSpec, controller: BaseController) -> None:
        self._team_spec, self._controller = team_spec, controller
        self.reset()

    def reset(self) -> None:
        """Clear the subgoals and hidden states. Call this at the start of each episode."""
        self._rows: dict[str, int] = {}  # of the agents that acted last
        self._state = self._controller.initial_state(self._team_spec.slots)

    @torch.no_grad()
    def act(
        self, observation: Mapping[Any, Any], info: Mapping[Any, Any] | None = None
    ) -> dict[Any, Any]:
        """The action of each agent in `observation`. One that is left out loses its state.

        Pass `info`, by agent, too if the environment puts its `action_mask` there.
        """
        if not isinstance(observation, Mapping):
            raise UserError("this policy is a team's; pass a dictionary of observations by agent")
        team_spec = self._team_spec
        agents = sorted((a for a in observation if a != "common" or a in team_spec.agents), key=str)
        if not agents:
            return {}
        adapters = [team_spec.adapter(agent) for agent in agents]
        names = [str(agent) for agent in agents] if team_spec.shared else list(team_spec.agents)
        rows = {name: row for row, name in enumerate(names)}
        vectors = np.zeros((len(names), team_spec.observation_size), np.float32)
        for agent, adapter in zip(agents, adapters, strict=True):
            adapter.observe(vectors[rows[str(agent)]], observation[agent], (info or {}).get(agent))

        state = self._state
        if team_spec.shared:  # an agent's row may have changed
            earlier = [self._rows.get(name, 0) for name in names]
            state = {name: value[earlier] for name, value in state.items()}
        state = self._controller.restart(state, torch.tensor([n not in self._rows for n in names]))
        actions, _, self._state = self._controller(torch.from_numpy(vectors), state)
        self._rows = {str(agent): rows[str(agent)] for agent in agents}
        return {
            agent: adapter.action(actions[self._rows[str(agent)]].numpy())
            for agent, adapter in zip(agents, adapters, strict=True)
        }


def numbered_checkpoint(path: Path, number: int | None) -> Path:
    """The checkpoint at step `number` of the run at `path`; with None, the latest."""
    latest = find_checkpoint(path)
    if number is None:
        return latest
    if not (wanted := latest.with_name(f"itr-{number}")).is_dir():
        known = [folder.name.removeprefix("itr-") for folder in checkpoints_in(latest.parent)]
        raise UserError(f"{path} has no checkpoint {number}; use one of {', '.join(known[-20:])}")
    return wanted


def load_controller(
    path: str | PathLike[str], method: Any = None, factory: Any = None
) -> tuple[TeamSpec, BaseController]:
    """The agents of a checkpoint, and the controller that acts for them."""
    checkpoint = read_checkpoint(path, ["controller"])
    with damage_reported(path):
        described, team_spec = checkpoint.description, team_spec_of(checkpoint)
        settings, tensors = settings_of(checkpoint), checkpoint.tensors["controller"]
        _check_sizes(team_spec, settings, sum(tensor.numel() for tensor in tensors.values()))
        trained = settings.hierarchy and settings.hierarchy.method
        if method is None and described["method"] != Method.__name__:
            raise UserError(
                f"{path} acts by the method {trained or described['method']!r}, which imports a "
                "module; if you trust it, pass it again with --method, or as method= from Python"
            )
    if method is None:  # its networks were needed only in training
        tensors = {k: v for k, v in tensors.items() if not (trained and _OF_A_METHOD.match(k))}
    elif not trained or method_named(method).__name__ != trained.partition(":")[2]:
        raise UserError(f"{path} was trained with {trained or 'no method'}; pass that")
    settings = _with_acting_factory(with_method(settings, method), team_spec, factory, path)
    with nullcontext() if settings.runs_own_code else damage_reported(path):
        controller = team_controller(controllers_for(team_spec, settings))
    with damage_reported(path):
        controller.load_state_dict(tensors)
        if method and not settings.levels[0].network.critic_factory:
            _load_critics(controller, find_checkpoint(Path(path)))
    return team_spec, controller


def _load_critics(controller: BaseController, folder: Path) -> None:
    """Give each level its critics, since a method may ask for a value while it acts."""
    members, file = members_of(controller), folder / "learners.safetensors"
    if not file.exists():  # which only such a method misses
        for level in (level for member in members for level in member.levels):
            level.why_no_value = f"the method asks for a value, which needs {file}; copy that too"
        return
    tensors = read_checkpoint(folder, ["learners"]).tensors["learners"]
    for slot, member in enumerate(members):
        for number in () if member.central else member.actors:
            level = member.levels[number]
            level.learner = level.learner_class(level.actor, level.inputs.size, level.config, 1)
            prefix = f"agent_{slot}." * (len(members) > 1) + f"level_{number}.critics"
            if level.learner.critics is not getattr(level.actor, "network", None):
                level.learner.critics.load_state_dict(under(prefix, tensors))


def _with_acting_factory(
    settings: PolicySettings, team_spec: TeamSpec, factory: Any, path: str | PathLike[str]
) -> PolicySettings:
    """`settings` with the factory of the acting networks, which in discrete SAC are the critics."""
    network = settings.levels[0].network
    by_critics = any(_acts_by_critics(task, team_spec, settings) for task in team_spec.policies)
    name = "critic_factory" if by_critics else "actor_factory"
    if (trained := getattr(network, name)) and factory is None:
        raise UserError(
            f"{path} acts by networks from {trained!r}, which imports a module; if you trust it, "
            "pass it again with --factory, or as factory= from Python"
        )
    if factory is not None and not trained:
        raise UserError(f"{path} acts by no networks of your own; leave out the factory")
    return with_factories(settings, {name: factory})


def _acts_by_critics(task: AgentSpec, team_spec: TeamSpec, settings: PolicySettings) -> bool:
    central = has_central_critics(team_spec, settings) or settings.centralises_levels
    learner = learner_class(settings.algorithm, settings.levels[-1], task.choices > 0, central)
    return learner.acts_by_critics


def _weights(task: AgentSpec, level: LevelConfig, by_critics: bool) -> int:
    """About how many weights a level needs in order to act."""
    widths = level.critic_widths if by_critics else level.layers
    outputs = task.action_size * (task.reward_size if by_critics else 1)
    layers = sum(a * b for a, b in pairwise([task.observation_size, *widths, outputs]))
    lstm = 4 * level.lstm_size * (level.lstm_size + widths[0])
    return (layers + lstm) * (level.num_critic_replicas if by_critics else 1)


def _check_sizes(team_spec: TeamSpec, settings: PolicySettings, stored: int) -> None:
    """Raise before a description allocates far more than the `stored` numbers that came with it."""
    if not 0 < team_spec.slots <= MAX_SLOTS or len(team_spec.agents) > MAX_SLOTS:
        raise ValueError(f"it describes a team that has not 1 to {MAX_SLOTS} slots")
    for task in team_spec.tasks:
        sizes = [part.size for part in task.parts]
        if min(sizes) < 0 or sum(sizes) != len(task.observation_bounds.low):
            raise ValueError("its observation and the bounds of that differ in size")
        if not 0 < task.reward_size <= _SPARE_WEIGHTS:
            raise ValueError(f"it describes a reward of {task.reward_size} entries")
        if task.choices > MAX_CHOICES:
            raise ValueError(f"it describes more than {MAX_CHOICES} actions")
        if task.ids or len(team_spec.ids) > MAX_SLOTS:
            raise ValueError("it describes ids that are not its team's")
    described, (*upper, worker) = 0, settings.levels
    for task in team_spec.policies:
        described += sum(_weights(task, level, by_critics=False) for level in upper)
        described += _weights(task, worker, _acts_by_critics(task, team_spec, settings))
    if described > _SPARE_WEIGHTS + 4 * stored:  # a level may read only part of the observation
        raise ValueError(f"it describes about {described:,} weights and holds {stored:,}")


def load_policy(
    path: str | PathLike[str],
    method: type[Method] | str | None = None,
    factory: Callable[[int, int], Any] | str | None = None,
) -> TrainedPolicy | TrainedTeam:
    """Load the latest checkpoint of a run directory, or one `checkpoints/itr-<steps>` folder.

    Builds no environment, imports no module that the files name, and unpickles nothing.

    Args:
        method: the run's own, if it overrides a hook that takes part in acting.
        factory: the run's `actor_factory`; under discrete SAC, its `critic_factory`.
    """
    team_spec, controller = load_controller(path, method, factory)
    if team_spec.keyed:
        return TrainedTeam(team_spec, controller)
    return TrainedPolicy(team_spec.tasks[0], controller)
