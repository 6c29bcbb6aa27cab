"""Acting: one batched function that collection, evaluation and `load_policy` all call."""

from abc import ABC, abstractmethod
from itertools import accumulate

import torch
from torch import Tensor, nn

from hrl.config.policy import PolicySettings
from hrl.envs.spaces import Bounds
from hrl.envs.task import Task
from hrl.learners import learner_class
from hrl.learners.draws import chance
from hrl.policies import roaming
from hrl.policies.goals import Box, context_space, require_goal_env, subgoal_space
from hrl.policies.inputs import Inputs, Progress, Scaler
from hrl.policies.level import Exploration, Level
from hrl.policies.method import Method
from hrl.replay.buffer import Column

# For each goal-setting level i: `age_i` [N], the steps since it decided, and `target_i` [N, G].
# Under HAC also `tested_i` [N], and `attempts_i` [N], the decisions that the level below has taken.
# For a flat policy that holds its actions: `age_0`, and `action_0` [N, A].
State = dict[str, Tensor]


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

    Replay stores each level's `action_i` in [-1, 1], and the state in force.

    Args:
        central: the critics see other agents, and so cannot serve as a discrete actor.
    """

    def __init__(self, task: Task, settings: PolicySettings, central: bool = False) -> None:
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
        goals = subgoal_space(task, hierarchy) if hierarchy else None
        self.roaming = self.progress = None
        if hierarchy and hierarchy.frontier_rate:
            require_goal_env(task, "frontier_rate")
            assert self.context is not None
            self.roaming = roaming.Roaming(self.context, hierarchy.frontier_rate)
        if hierarchy and (hierarchy.use_fingerprints or hierarchy.pretrain_worker):
            self.progress = Progress(Bounds.of(*hierarchy.fingerprint_range))
        fingerprint = self.progress if hierarchy and hierarchy.use_fingerprints else None
        central |= bool(hierarchy and hierarchy.centralized_value_functions)

        self.levels: list[Level] = []
        self.learner_classes = []
        for level, config in enumerate(settings.levels):
            sets = goals if level < len(settings.levels) - 1 else None
            pursued, choices = goals if level else self.context, 0 if sets else task.choices
            seen = Inputs(
                task,
                config,
                self.scaler,
                self.context,
                pursued,
                choices,
                fingerprint if sets else None,
            )
            learner = learner_class(settings.algorithm, choices > 0, central)
            actor = learner.actor_class(seen.size, (sets or self.actions).size, config)
            self.add_module(f"actor_{level}", actor)
            self.levels.append(Level(actor, seen))
            self.learner_classes.append(learner)
        self.actors = [level.actor for level in self.levels]
        self.inputs = [level.inputs for level in self.levels]

        kind = settings.method_class or Method
        self.method: Method | None = (
            kind(hierarchy, goals, self.levels) if hierarchy and goals else None
        )
        self._testing_rate = (
            hierarchy.subgoal_testing_rate if hierarchy and hierarchy.subgoal_penalty else None
        )
        # A period that may end early leaves the level above it counting decisions, and not steps.
        early = hierarchy and hierarchy.early_return
        self._attempts = (
            hierarchy.per_lower_level("meta_period")[:-1] if hierarchy and early else ()
        )

    def initial_state(self, count: int) -> State:
        state, device = {}, self.device
        for level, actor in enumerate(self.actors[:-1]):
            state[f"age_{level}"] = torch.full((count,), self.periods[level], device=device)
            state[f"target_{level}"] = torch.zeros(count, actor.action_size, device=device)
            if self._testing_rate is not None:
                state[f"tested_{level}"] = torch.full((count,), 0, device=device)
            if level < len(self._attempts):
                state[f"attempts_{level}"] = torch.full((count,), 0, device=device)
        if self.holds_actions:
            state["age_0"] = torch.full((count,), self.periods[0], device=device)
            state["action_0"] = torch.zeros(count, self.actions.size, device=device)
        return state

    def restart(self, state: State, which: Tensor) -> State:
        initial = dict.fromkeys(roaming.KEYS, torch.nan) | self.initial_state(len(which))
        return {
            name: torch.where(which.view(-1, *[1] * (value.ndim - 1)), initial[name], value)
            for name, value in state.items()
        }

    @torch.no_grad()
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
        extras, state, calm = State(), dict(state), None
        for level, due in enumerate(self.due(observation, state)):
            assert self.method is not None
            action = self.method.goals.action(observation, state[f"target_{level}"])
            if _any(due):
                if level == 0 and self.roaming and exploration and exploration.training:
                    state |= self.roaming(observation, due, state, exploration.generator)
                    given, unset = observation[..., self._context_entries], state["aim"].isnan()
                    target, calm = torch.where(unset, given, state["aim"]), ~unset[:, 0]
                proposal = self._act(level, observation, target, exploration, calm)
                chosen = self.method.choose_subgoal(level, observation, proposal)
                action = torch.where(due.unsqueeze(-1), chosen, action)
                named = self.method.goals.target(observation, chosen)
                state |= self._decided(level, due, named, state, exploration)
            extras[f"action_{level}"], target = action, state[f"target_{level}"]
            calm = state[f"tested_{level}"].bool() if exploration and self._testing_rate else None
        worker = len(self.levels) - 1
        action = extras[f"action_{worker}"] = self._act(
            worker, observation, target, exploration, calm
        )
        extras |= {name: value for name, value in state.items() if name not in roaming.KEYS}
        if self.inputs[0].fingerprint:
            extras["progress"] = self.inputs[0].fingerprint.share.repeat(len(action), 1)
        state |= {f"age_{level}": state[f"age_{level}"] + 1 for level in range(worker)}
        return self.actions.from_unit(action), extras, state

    def due(self, observation: Tensor, state: State) -> list[Tensor]:
        """For each goal-setting level, [N] whether it decides anew. Then so do all below it."""
        over: list[Tensor] = []
        for level in reversed(range(len(self.levels) - 1)):
            assert self.method is not None
            early = self.method.period_ends(level, observation, state[f"target_{level}"])
            if level < len(self._attempts):
                early = early | (over[-1] & (state[f"attempts_{level}"] >= self._attempts[level]))
            over.append(early | (state[f"age_{level}"] >= self.periods[level]))
        return list(accumulate(reversed(over), torch.logical_or))

    def _decided(
        self, level: int, due: Tensor, target: Tensor, state: State, exploration: Exploration | None
    ) -> State:
        """What changes in the state where `level` has just set `target`."""
        changed = {
            f"target_{level}": torch.where(due.unsqueeze(-1), target, state[f"target_{level}"]),
            f"age_{level}": state[f"age_{level}"].masked_fill(due, 0),
        }
        if (own := f"attempts_{level}") in state:
            changed[own] = state[own].masked_fill(due, 0)
        if (above := f"attempts_{level - 1}") in state:
            changed[above] = state[above] + due.long()
        if self._testing_rate and exploration and exploration.training and not exploration.uniform:
            drawn = chance(self._testing_rate, len(due), exploration.generator).long()
            tested = drawn | state.get(f"tested_{level - 1}", 0)
            changed[f"tested_{level}"] = torch.where(due, tested, state[f"tested_{level}"])
        return changed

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

    def is_training(self, level: int) -> bool:
        """Under `pretrain_worker` the levels begin to learn from the bottom up, the top never."""
        hierarchy, above = self.settings.hierarchy, len(self.levels) - 1
        if not (self.progress and hierarchy and hierarchy.pretrain_worker):
            return True
        return level > 0 and float(self.progress.share) >= (above - level) / above

    def _act(
        self,
        level: int,
        observation: Tensor,
        target: Tensor | None,
        exploration: Exploration | None,
        calm: Tensor | None = None,
    ) -> Tensor:
        hierarchy = self.settings.hierarchy
        if exploration and exploration.training and hierarchy:
            if not self.is_training(level):
                exploration = exploration._replace(uniform=True)
            elif hierarchy.pretrain_path and level == len(self.levels) - 1:
                exploration = exploration._replace(uniform=False)
        return self.levels[level].explore(observation, target, exploration, calm)


def _any(due: Tensor) -> bool:
    """Whether to run an actor that only the `due` rows heed. An exported graph always does."""
    return torch.compiler.is_compiling() or bool(due.any())
