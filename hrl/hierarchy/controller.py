"""The controller: one batched acting function for training, evaluation and `load_policy`."""

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

from hrl.config.learner import NetworkSpec
from hrl.config.policy import PolicySettings
from hrl.envs.spaces import Bounds
from hrl.envs.spec import AgentSpec
from hrl.hierarchy.compose import method_class
from hrl.hierarchy.features import Inputs, ObservationScaler, Progress, task_id_entries
from hrl.hierarchy.goal_space import Box, CodeSpace, GoalSpace, context_space, subgoal_space
from hrl.hierarchy.level import Exploration, Level, State
from hrl.hierarchy.method import Decision, Method
from hrl.hierarchy.rewards import reward_weights
from hrl.hierarchy.schedule import ActionRepeat, Schedule
from hrl.learners.base import learner_class
from hrl.networks.actors import Actor
from hrl.networks.draws import globals_from_state
from hrl.networks.optim import TargetNetwork
from hrl.replay.buffer import Column

AVERAGE = "average_"  # and a level's number: the name of the moving average of its actor


class BaseController(nn.Module, ABC):
    """Acts for N agents at once. It keeps no episode state: each caller holds its own."""

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def initial_state(self, count: int) -> State:
        """The state of `count` agents whose episodes are about to begin. By default it is empty."""
        return {}

    def restart(self, state: State, which: Tensor) -> State:
        """`state`, with the agents marked in `which` [N] set back to their initial state."""
        return state

    @abstractmethod
    def forward(
        self, observation: Tensor, state: State, exploration: Exploration | None = None
    ) -> tuple[Tensor, dict[str, Tensor], State]:
        """Act on [N, O] observations.

        Returns:
            The [N, A] actions (one-hot, or in the environment's units), the extra columns that
            replay stores, and the next state.
        """


class Controller(BaseController):
    """The actors of all levels, with their input scaling, goal spaces and schedule.

    Args:
        central: whether the critics see other agents, and so cannot serve as a discrete actor.

    Attributes:
        actions: maps the last level's actions from [-1, 1] to the environment's units.
        context: the space of the task's own goals; None if it has none.
        actors: by level, of the levels that have one.
    """

    def __init__(self, task: AgentSpec, settings: PolicySettings, central: bool = False) -> None:
        super().__init__()
        self.task, self.settings, hierarchy = task, settings, settings.hierarchy
        self._runs_own_code = settings.runs_own_code
        views = {part for level in settings.levels for part in level.state_parts}
        self.scaler = ObservationScaler(
            task,
            settings.experience.normalize_observations,
            track_position=not views.isdisjoint(("without_position", "body")),
            track_clocks="body" in views,
        )
        unchanged = Bounds((-1.0,) * task.choices, (1.0,) * task.choices)
        self.actions = Box(unchanged if task.choices else task.action_bounds)
        self.context, self.task_id = context_space(task), task_id_entries(task, settings)
        self._context_entries = slice(task.state_size, task.state_size + task.context_size)
        self.progress: Progress | None = None
        self.method: Method | None = None
        self.levels: list[Level] = []
        self.actors: dict[int, Actor] = {}
        self.central = central or settings.centralises_levels
        if hierarchy:
            of_algorithm = learner_class(settings.algorithm, settings.levels[0]).method
            kind = method_class(hierarchy, settings.method_class, of_algorithm)
            has_codes = kind.encode is not Method.encode
            goals = CodeSpace(hierarchy) if has_codes else subgoal_space(task, hierarchy)
            if hierarchy.use_fingerprints or hierarchy.pretrain_worker:
                self.progress = Progress(Bounds.of(*hierarchy.fingerprint_range))
            for number in range(hierarchy.num_levels):
                self._add_level(goals, has_actor=number > 0 or kind.has_top_actor)
            self.method = kind(hierarchy, goals, self.context, self.levels)
        else:
            self._add_level()
        self.schedule = Schedule(self.method) if self.method else None
        self.repeat = ActionRepeat(self.levels[0]) if self.levels[-1].period > 1 else None
        self._rnn_states = [name for x in self.levels for name in x.initial_state(0, self.device)]

    def _add_level(self, goals: GoalSpace | None = None, has_actor: bool = True) -> None:
        """Append the next level, in a hierarchy whose subgoals lie in `goals`."""
        task, settings, number = self.task, self.settings, len(self.levels)
        pursues = goals if number else self.context
        sets = goals if number < len(settings.levels) - 1 else None
        has_fingerprint = sets and settings.hierarchy and settings.hierarchy.use_fingerprints
        fingerprint = self.progress if has_fingerprint else None
        config, choices = settings.levels[number], 0 if sets else task.choices
        inputs = Inputs(
            task, config, self.scaler, self.context, pursues, choices, fingerprint, self.task_id
        )
        weights = None if number else reward_weights(task, settings)
        units = tuple(sets.half_range.tolist()) if sets and config.unscaled_goals else None
        tasks = len(self.task_id) or 1
        heads = () if sets else task.heads
        network_spec = NetworkSpec(
            inputs.state_size, tasks, weights, settings.factories, heads, inputs.size, units
        )
        inputs.config = replace(inputs.config, network_spec=network_spec)
        kind = learner_class(settings.algorithm, inputs.config, choices > 0, self.central)
        period, size = settings.periods[number], (sets or self.actions).size
        level = Level(number, period, inputs, size, kind if has_actor else None)
        self.levels.append(level)
        if has_actor:
            self.actors[number] = level.actor
            self.add_module(f"actor_{number}", level.actor)
            if config.actor_average_rate:
                level.average = TargetNetwork(level.actor)
                self.add_module(f"{AVERAGE}{number}", level.average.network)

    def initial_state(self, count: int) -> State:
        device = self.device
        state: State = self.schedule.initial_state(count, device) if self.schedule else {}
        for level in self.levels:
            state |= level.initial_state(count, device)
        return state | (self.repeat.initial_state(count, device) if self.repeat else {})

    def restart(self, state: State, which: Tensor) -> State:
        initial = self.initial_state(len(which))
        if self.schedule:
            initial = self.schedule.exploration_state(len(which), self.device) | initial
        return {
            name: torch.where(which.view(-1, *[1] * (value.ndim - 1)), initial.get(name, 0), value)
            for name, value in state.items()
        }

    def columns(self) -> dict[str, Column]:
        """The columns of replay: the state, each level's action, and a reward that is a vector."""
        state = self.initial_state(1).items()
        columns = {name: Column(value.shape[1:], value.dtype) for name, value in state}
        columns |= {f"action_{i}": Column((x.action_size,)) for i, x in enumerate(self.levels)}
        columns |= {"progress": Column((1,))} if self.levels[0].inputs.fingerprint else {}
        size = self.task.reward_size
        return columns | ({"reward": Column((size,))} if size > 1 else {})

    def context_of(self, observation: Tensor) -> Tensor | None:
        """The top level's goal: the environment's `desired_goal`, if it has one."""
        return None if self.context is None else observation[..., self._context_entries]

    def forward(
        self, observation: Tensor, state: State, exploration: Exploration | None = None
    ) -> tuple[Tensor, dict[str, Tensor], State]:
        if exploration and self._runs_own_code:  # which may draw from torch's global generator
            with globals_from_state(exploration.generator):
                return self._forward(observation, dict(state), exploration)
        return self._forward(observation, dict(state), exploration)

    def _forward(
        self, observation: Tensor, state: State, exploration: Exploration | None
    ) -> tuple[Tensor, dict[str, Tensor], State]:
        if self._rnn_states and exploration and exploration.noisy:
            for level in self.levels:
                state |= level.with_noise(state, exploration.generator)
        extras = {name: state[name] for name in self._rnn_states}
        goal, top = self.context_of(observation), self.levels[0]
        if self.schedule:
            actor_action = partial(self._actor_action, exploration)
            extras |= self.schedule.step(observation, goal, state, exploration, actor_action)
        elif self.repeat:
            extras |= self.repeat.step(observation, goal, state, exploration)
        else:
            extras["action_0"] = top.decide(observation, goal, state, exploration)
        if top.inputs.fingerprint:
            extras["progress"] = top.inputs.fingerprint.share.repeat(len(observation), 1)
        action = self.levels[-1].actor.executed(extras[f"action_{len(self.levels) - 1}"])
        return self.actions.from_unit(action), extras, state

    def _actor_action(self, exploration: Exploration | None, decision: Decision) -> Tensor:
        """The action of a level in a hierarchy, with the exploration that suits that level."""
        hierarchy, is_worker = self.settings.hierarchy, decision.level == len(self.levels) - 1
        if exploration and exploration.training and hierarchy:
            if not self.is_training(decision.level):
                exploration = exploration._replace(uniform=True)
            elif hierarchy.pretrain_path and is_worker:
                exploration = exploration._replace(uniform=False)
        if exploration and exploration.random_rate and not is_worker:
            exploration = exploration._replace(random_rate=0)
        return self.levels[decision.level].decide(
            decision.observation,
            decision.goal,
            decision.state,
            exploration,
            decision.deterministic,
            None if is_worker else decision.due,
        )

    def is_training(self, level: int, progress: float | None = None) -> bool:
        """Whether `level` learns. `pretrain_worker` starts them bottom first, and the top never.

        Args:
            progress: the share of the run that is done, which spares reading it from the device.
        """
        hierarchy, above = self.settings.hierarchy, len(self.levels) - 1
        if not (self.progress and hierarchy and hierarchy.pretrain_worker):
            return True
        share = float(self.progress.share) if progress is None else progress
        return level > 0 and share >= (above - level) / above
