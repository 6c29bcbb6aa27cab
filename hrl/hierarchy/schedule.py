"""When each level decides, and what stays in force between its decisions.

Both classes work on the states of N agents, and keep none themselves. The state's `age_i` [N]
counts the steps since level i decided.
"""

from collections.abc import Callable
from functools import partial
from itertools import accumulate

import torch
from torch import Tensor

from hrl.errors import UserError
from hrl.hierarchy.level import Exploration, Level, State
from hrl.hierarchy.method import Decision, Method, require_shape

GIVES_UP = "gives_up"  # the key of the extras under which a method ends training episodes


class Schedule:
    """A hierarchy's. For each level i above the worker, `target_i` [N, G] is the subgoal in force.

    Attributes:
        names: the entries of the state that it and the method keep.
    """

    def __init__(self, method: Method) -> None:
        self._method, self._periods = method, [level.period for level in method.levels[:-1]]
        self.names = list(self.initial_state(0, torch.device("cpu")))
        self._exploration_names = method.exploration_state(0).keys()

    def initial_state(self, count: int, device: torch.device) -> State:
        """The state at the start of an episode, in which all levels are due."""
        state, own = {}, self._method.episode_state(count)
        for level, period in enumerate(self._periods):
            state[f"age_{level}"] = torch.full((count,), period, device=device)
            state[f"target_{level}"] = torch.zeros(count, self._method.goals.size, device=device)
        for name, value in own.items():
            if name in state or not isinstance(value, Tensor) or value.shape[:1] != (count,):
                raise UserError(
                    f"episode_state gives {name!r}, which is hrl's own or has no row for each "
                    "agent; give tensors of the shape [count, ...], under names of your own"
                )
        return state | {name: value.to(device) for name, value in own.items()}

    def exploration_state(self, count: int, device: torch.device) -> State:
        """The further entries with which a training episode starts."""
        return {name: x.to(device) for name, x in self._method.exploration_state(count).items()}

    def due(self, observation: Tensor, state: State) -> list[Tensor]:
        """For each level above the worker, [N] whether it decides. If so, all below it do too."""
        self._method.before_step(observation, state)
        over: list[Tensor] = []
        for level, period in reversed(list(enumerate(self._periods))):
            early = self._method.decides_now(level, observation, state, over[-1] if over else None)
            require_shape("decides_now", early, observation.shape[:-1])
            over.append(early | (state[f"age_{level}"] >= period))
        return list(accumulate(reversed(over), torch.logical_or))

    def step(
        self,
        observation: Tensor,
        goal: Tensor | None,
        state: State,
        exploration: Exploration | None,
        actor_action: Callable[[Decision], Tensor],
    ) -> dict[str, Tensor]:
        """Let each level that is due set a subgoal, and the worker act. This changes `state`.

        Returns:
            Each level's `action_i`, and the state that is in force during the step.
        """
        goals, extras = self._method.goals, {}
        training = bool(exploration and exploration.training)
        if training and self._exploration_names - state.keys():
            state |= self.exploration_state(len(observation), observation.device) | state
        turn = partial(
            Decision,
            observation=observation,
            state=state,
            training=training,
            warming_up=bool(exploration and exploration.uniform),
            generator=exploration.generator if exploration else None,
            _act=actor_action,
        )
        for level, due in enumerate(self.due(observation, state)):
            action = goals.action(observation, state[f"target_{level}"])
            if _any(due):
                chosen = self._decide(decision := turn(level, goal=goal, due=due))
                action = torch.where(due.unsqueeze(-1), chosen, action)
                decision.remember(f"target_{level}", goals.target(observation, chosen))
                state[f"age_{level}"] = state[f"age_{level}"].masked_fill(due, 0)
            extras[f"action_{level}"], goal = action, state[f"target_{level}"]
        worker = len(self._periods)
        extras[f"action_{worker}"] = self._decide(turn(worker, goal=goal, due=torch.ones_like(due)))
        extras |= {name: state[name] for name in self.names}
        if training and (over := self._method.gives_up(observation, state)) is not None:
            extras[GIVES_UP] = require_shape("gives_up", over, observation.shape[:-1])
        state |= self.after_a_step(state)
        return extras

    def _decide(self, decision: Decision) -> Tensor:
        action = self._method.decide(decision)
        size = self._method.levels[decision.level].action_size
        if not isinstance(action, Tensor) or action.shape[1:] != (size,):
            raise UserError(
                f"the method gives level {decision.level} an action that is no tensor of the shape "
                f"[N, {size}]; return super().decide(decision) at the levels that you leave alone"
            )
        return action

    def after_a_step(self, state: State) -> State:
        """`state`, with each level's age increased by one."""
        return state | {f"age_{i}": state[f"age_{i}"] + 1 for i in range(len(self._periods))}


class ActionRepeat:
    """A flat policy's, under `action_repeat`. The state's `action_0` [N, A] is being repeated."""

    def __init__(self, level: Level) -> None:
        self._level = level

    def initial_state(self, count: int, device: torch.device) -> State:
        """The state at the start of an episode, in which the level is due."""
        return {
            "age_0": torch.full((count,), self._level.period, device=device),
            "action_0": torch.zeros(count, self._level.action_size, device=device),
        }

    def due(self, observation: Tensor, age: Tensor, action: Tensor) -> Tensor:
        """[N] whether `action` has been repeated often enough, or the mask now forbids it."""
        over = age >= self._level.period
        if choices := self._level.inputs.choices:
            return over | (action > observation[..., -choices:]).any(-1)
        return over

    def step(
        self,
        observation: Tensor,
        goal: Tensor | None,
        state: State,
        exploration: Exploration | None,
    ) -> dict[str, Tensor]:
        """As `Schedule.step`: choose a new action where one is due, and repeat the others."""
        age, action = state["age_0"], state["action_0"]
        due = self.due(observation, age, action)
        if _any(due):
            chosen = self._level.decide(observation, goal, state, exploration, due=due)
            action, age = torch.where(due.unsqueeze(-1), chosen, action), age.masked_fill(due, 0)
        state |= {"action_0": action, "age_0": age + 1}
        return {"action_0": action, "age_0": age}


def _any(due: Tensor) -> bool:
    """Whether an actor must run. An exported graph cannot branch, so there it always does."""
    return torch.compiler.is_compiling() or bool(due.any())
