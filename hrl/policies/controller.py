"""Acting: one batched function that collection, evaluation and `load_policy` all call."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Generator, Tensor, nn

from hrl.config.policy import PolicySettings
from hrl.envs.spaces import Bounds
from hrl.envs.task import Task
from hrl.learners import learner_class
from hrl.learners.actors import Actor
from hrl.policies.goals import Box, context_space, subgoal_space
from hrl.policies.inputs import Inputs, Scaler
from hrl.policies.method import Method
from hrl.replay.buffer import Column

# For each goal-setting level i: `age_i` [N], the steps since it decided, and `target_i` [N, G].
# For a flat policy that holds its actions: `age_0`, and `action_0` [N, A].
State = dict[str, Tensor]


class Exploration(NamedTuple):
    """How to act with noise. `None` in its place means without."""

    generator: Generator
    uniform: bool = False  # ignore the actors, as in warm-up


class Acting(nn.Module, ABC):
    """Acts for N agents at once. It keeps no episode state: each caller holds its own."""

    @property
    def device(self) -> torch.device:
        """Where its tensors are."""
        return next(self.parameters()).device

    @abstractmethod
    def initial_state(self, count: int) -> State:
        """The state of `count` agents whose episodes are about to begin."""

    @abstractmethod
    def restart(self, state: State, which: Tensor) -> State:
        """`state`, with the agents marked in `which` [N] set back to their initial state."""

    @abstractmethod
    def forward(
        self, observation: Tensor, state: State, exploration: Exploration | None = None
    ) -> tuple[Tensor, dict[str, Tensor], State]:
        """Act on [N, O] observations.

        Returns:
            The [N, A] actions, one-hot or in the environment's units; the columns that replay
            stores; the next state.
        """


class Controller(Acting):
    """The actors of all levels, with their scaling, goals and clocks.

    Replay stores each level's `action_i` in [-1, 1], and the `age_i` and `target_i` in force.

    Args:
        central: the critics see other agents, and so cannot serve as a discrete actor.
    """

    def __init__(
        self,
        task: Task,
        settings: PolicySettings,
        method_class: type[Method] = Method,
        central: bool = False,
    ) -> None:
        super().__init__()
        self.task, self.settings, self.periods = task, settings, settings.periods
        self.holds_actions = self.periods[-1] > 1
        hides_position = any("without_position" in level.state_parts for level in settings.levels)
        self.scaler = Scaler(task, settings.experience.normalize_observations, hides_position)
        unchanged = Bounds((-1.0,) * task.choices, (1.0,) * task.choices)
        self.actions = Box(unchanged if task.choices else task.action_bounds)
        self.context = context_space(task)
        self._context_entries = slice(task.state_size, task.state_size + task.context_size)
        hierarchy = settings.hierarchy
        self.method = method_class(hierarchy, subgoal_space(task, hierarchy)) if hierarchy else None

        subgoals = [self.method.goals] * (len(settings.levels) - 1) if self.method else []
        pursued, choices = [self.context, *subgoals], [0] * len(subgoals) + [task.choices]
        self.inputs = [
            Inputs(task, config, self.scaler, self.context, goals, count)
            for config, goals, count in zip(settings.levels, pursued, choices, strict=True)
        ]
        self.learner_classes = [
            learner_class(settings.algorithm, count > 0, central) for count in choices
        ]
        self.actors: list[Actor] = [
            learner.actor_class(inputs.size, outputs.size, inputs.config)
            for learner, inputs, outputs in zip(
                self.learner_classes, self.inputs, [*subgoals, self.actions], strict=True
            )
        ]
        for level, actor in enumerate(self.actors):
            self.add_module(f"actor_{level}", actor)

    def initial_state(self, count: int) -> State:
        state, device = {}, self.device
        for level, actor in enumerate(self.actors[:-1]):
            state[f"age_{level}"] = torch.full((count,), self.periods[level], device=device)
            state[f"target_{level}"] = torch.zeros(count, actor.action_size, device=device)
        if self.holds_actions:
            state["age_0"] = torch.full((count,), self.periods[0], device=device)
            state["action_0"] = torch.zeros(count, self.actions.size, device=device)
        return state

    def restart(self, state: State, which: Tensor) -> State:
        initial = self.initial_state(len(which))
        return {
            name: torch.where(which.view(-1, *[1] * (value.ndim - 1)), initial[name], value)
            for name, value in state.items()
        }

    def columns(self) -> dict[str, Column]:
        """What replay keeps of each step: whatever `forward` reports beside its action."""
        observation = torch.zeros(1, self.task.observation_size, device=self.device)
        _, extras, _ = self.forward(observation, self.initial_state(1))
        return {name: Column(value.shape[1:], value.dtype) for name, value in extras.items()}

    def context_of(self, observation: Tensor) -> Tensor | None:
        """The top level's target: the environment's `desired_goal`, if it has one."""
        return None if self.context is None else observation[..., self._context_entries]

    def forward(
        self, observation: Tensor, state: State, exploration: Exploration | None = None
    ) -> tuple[Tensor, dict[str, Tensor], State]:
        target = self.context_of(observation)
        if self.holds_actions:
            return self._hold(observation, target, state, exploration)
        extras: dict[str, Tensor] = {}
        next_state: State = {}
        due: Tensor | bool = False
        worker = len(self.actors) - 1
        for level in range(worker):
            assert self.method is not None
            goals = self.method.goals
            age, subgoal = state[f"age_{level}"], state[f"target_{level}"]
            due = self.period_is_over(level, observation, age, subgoal) | due  # or the one above
            action = goals.action(observation, subgoal)
            if _any(due):
                proposal = self._act(level, observation, target, exploration)
                chosen = self.method.choose_subgoal(level, observation, proposal)
                action = torch.where(due.unsqueeze(-1), chosen, action)
                subgoal = torch.where(due.unsqueeze(-1), goals.target(observation, chosen), subgoal)
                age = age.masked_fill(due, 0)
            extras |= {f"action_{level}": action, f"age_{level}": age, f"target_{level}": subgoal}
            next_state |= {f"age_{level}": age + 1, f"target_{level}": subgoal}
            target = subgoal
        action = extras[f"action_{worker}"] = self._act(worker, observation, target, exploration)
        return self.actions.from_unit(action), extras, next_state

    def _hold(
        self,
        observation: Tensor,
        target: Tensor | None,
        state: State,
        exploration: Exploration | None,
    ) -> tuple[Tensor, dict[str, Tensor], State]:
        age, action = state["age_0"], state["action_0"]
        due = self.hold_is_over(observation, age, action)
        if _any(due):
            chosen = self._act(0, observation, target, exploration)
            action, age = torch.where(due.unsqueeze(-1), chosen, action), age.masked_fill(due, 0)
        extras = {"action_0": action, "age_0": age}
        return self.actions.from_unit(action), extras, extras | {"age_0": age + 1}

    def hold_is_over(self, observation: Tensor, age: Tensor, action: Tensor) -> Tensor:
        """[N] whether `action` has been held for long enough, or is no longer allowed."""
        over = age >= self.periods[0]
        if choices := self.task.choices:
            return over | ((action * observation[..., -choices:]).sum(-1) == 0)
        return over

    def period_is_over(
        self, level: int, observation: Tensor, age: Tensor, target: Tensor
    ) -> Tensor:
        """[N] whether `level` decides anew, `age` steps after it set `target`."""
        assert self.method is not None
        return (age >= self.periods[level]) | self.method.period_ends(level, observation, target)

    def _act(
        self,
        level: int,
        observation: Tensor,
        target: Tensor | None,
        exploration: Exploration | None,
    ) -> Tensor:
        actor, inputs = self.actors[level], self.inputs[level](observation, target)
        if exploration is None:
            return actor(inputs)
        generator, rate = exploration.generator, self.inputs[level].config.random_action_rate
        if exploration.uniform:
            return actor.uniform(inputs, generator)
        return actor.or_uniform(actor.explore(inputs, generator), rate, inputs, generator)

    def log_likelihood(
        self, level: int, observation: Tensor, target: Tensor, action: Tensor
    ) -> Tensor:
        """[B] how well pursuing `target` would explain the `action` of `level`."""
        return self.actors[level].log_likelihood(self.inputs[level](observation, target), action)


def _any(due: Tensor) -> bool:
    """Whether to run an actor that only the `due` rows heed. An exported graph always does."""
    return torch.compiler.is_compiling() or bool(due.any())
