"""One level of a policy, as a function of observations and goals."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Generator, Tensor

from hrl.errors import UserError
from hrl.hierarchy.features import Inputs
from hrl.hierarchy.recurrent import RecurrentStates
from hrl.hierarchy.sample import Sample
from hrl.learners.off_policy import OfAction, OffPolicyLearner
from hrl.networks.actors import Actor
from hrl.networks.layers import with_rnn_state
from hrl.networks.optim import TargetNetwork
from hrl.replay.decisions import Decisions

# What N agents carry through an episode. A level adds its hidden state `memory_i` [N, S] if it has
# an LSTM, and `drift_i` [N, A] once it has drawn temporally correlated noise.
State = dict[str, Tensor]


class Exploration(NamedTuple):
    """How to explore. `None` in its place means to act deterministically."""

    generator: Generator
    uniform: bool = False  # ignore the actors, as in warm-up
    training: bool = False  # the steps go to replay, so a method may change goals or test subgoals
    noisy: bool = True  # add each level's own exploration noise
    random_rate: float = 0.0  # a further probability that the last level acts uniformly


class Level:
    """A level's actor, critics and replay. Actions are in [-1, 1], and first axes are a batch.

    Attributes:
        period: the most steps that one of its decisions lasts.
        learner_class: the class that trains its actor; None if it has no actor.
        average: the moving average of its actor, which acts outside training; None if it has none.
    """

    # The agent that trains the level sets these.
    learner: OffPolicyLearner
    critic_at: Callable[[Tensor, Tensor], OfAction]  # Q(s, .) at rows of replay, given their inputs
    read: Callable[[Tensor], Sample]  # the decisions that began at some rows of replay
    decisions: Decisions | None = None
    recurrent: RecurrentStates | None = None
    why_no_value = (
        "a level's value needs hrl's own critics, which see that level alone; leave out "
        "critic_factory, maddpg and centralized_value_functions"
    )

    def __init__(
        self, number: int, period: int, inputs: Inputs, action_size: int, learner_class: Any
    ) -> None:
        self.number, self.period, self.action_size = number, period, action_size
        self.inputs, self.config, self.learner_class = inputs, inputs.config, learner_class
        self._memory, self._drift, self._memory_size = f"memory_{number}", f"drift_{number}", 0
        self.average: TargetNetwork[Actor] | None = None
        if learner_class is not None:
            self._actor = learner_class.actor_class(inputs.size, action_size, self.config)
            self._memory_size = self._actor.memory_size

    @property
    def actor(self) -> Actor:
        """Its policy network."""
        if self.learner_class is None:
            raise UserError(
                "the method's top level has no actor; let decide return its subgoals without "
                "calling super().decide or actor_action at level 0"
            )
        return self._actor

    @property
    def updates(self) -> int:
        """How many gradient updates it has had: 0 without an actor, and in a loaded policy."""
        return self.learner.updates if hasattr(self, "learner") else 0

    @property
    def replay_size(self) -> int:
        """How many of its decisions replay holds. A loaded policy has none."""
        return len(self.decisions or ())

    def sample(self, count: int, generator: Generator) -> Sample:
        """`count` of its decisions, drawn uniformly from replay, as they happened."""
        if not self.decisions:
            raise UserError("replay holds no decision of this level yet; look at replay_size first")
        return self.read(self.decisions.sample(count, generator))

    def update_average(self, restart: bool = False) -> None:
        """Take the actor's weights into their average, which is a plain mean at first."""
        if self.average:
            plain = 1 / max(self.updates, 1)
            self.average.update(1.0 if restart else max(self.config.actor_average_rate, plain))

    def initial_state(self, count: int, device: torch.device) -> State:
        """Its LSTM's hidden state at the start of `count` episodes, if it has one."""
        if not self._memory_size:
            return {}
        return {self._memory: torch.zeros(count, self._memory_size, device=device)}

    def with_noise(self, state: State, generator: Generator) -> State:
        """The hidden state with exploration noise added, if it has one."""
        if not self._memory_size:
            return {}
        return {self._memory: self.actor.with_noise(state[self._memory], generator)}

    def with_actor_state(self, inputs: Tensor, rows: Tensor | None, after: bool = False) -> Tensor:
        """`inputs` with the actor's hidden state at or `after` `rows` of replay; zeros for None."""
        if rows is None or self.recurrent is None:
            hidden = self.initial_state(inputs.shape[0], inputs.device).get(self._memory)
        else:
            hidden = self.recurrent.actor_after(rows) if after else self.recurrent.actor_at(rows)
        return with_rnn_state(hidden, inputs)

    def with_critic_state(self, inputs: Tensor, rows: Tensor) -> Tensor:
        """`inputs` with the critics' hidden state at `rows` of replay."""
        return with_rnn_state(self.recurrent.critics_at(rows) if self.recurrent else None, inputs)

    def act(self, observation: Tensor, target: Tensor | None) -> Tensor:
        """[B, A] the deterministic action for the goal `target`, from a hidden state of zeros."""
        return self.actor(self.with_actor_state(self.inputs(observation, target), None))

    def log_likelihood(
        self, observation: Tensor, target: Tensor, action: Tensor, rows: Tensor | None = None
    ) -> Tensor:
        """[B] the log-likelihood of `action` under the goal `target`, at these `rows` of replay."""
        inputs = self.with_actor_state(self.inputs(observation, target), rows)
        return self.actor.log_likelihood(inputs, action)

    def decide(
        self,
        observation: Tensor,
        goal: Tensor | None,
        state: State,
        exploration: Exploration | None,
        deterministic: Tensor | None = None,
        due: Tensor | None = None,
    ) -> Tensor:
        """[N, A] the actor's action. This advances the level's entries of `state`.

        Args:
            deterministic: [N] the rows that get no noise.
            due: [N] the rows in which `state` advances; None for all.
        """
        inputs = with_rnn_state(state.get(self._memory), self.inputs(observation, goal))
        training = exploration and exploration.training
        actor = self.average.network if self.average and not training else self.actor
        action, carried = self._choose(actor, inputs, state, exploration, deterministic)
        if self._memory_size:
            carried[self._memory] = actor.remember(inputs, action)
        for name, value in carried.items():
            state[name] = value if due is None else value.where(due[:, None], state.get(name, 0))
        return action

    def _choose(
        self,
        actor: Actor,
        inputs: Tensor,
        state: State,
        exploration: Exploration | None,
        deterministic: Tensor | None,
    ) -> tuple[Tensor, State]:
        carried = State()
        if exploration is None:
            return actor.exploit(inputs, None), carried
        generator, rate = exploration.generator, self.config.random_action_rate
        if exploration.uniform:
            return actor.uniform(inputs, generator), carried
        if exploration.noisy:
            action, drift = actor.explore_correlated(inputs, generator, state.get(self._drift))
            carried |= {} if drift is None else {self._drift: drift}
            action = actor.or_uniform(action, rate, inputs, generator)
            if deterministic is not None:
                action = torch.where(deterministic.unsqueeze(-1), actor(inputs), action)
        else:
            action = actor.exploit(inputs, generator)
        return actor.or_uniform(action, exploration.random_rate, inputs, generator), carried

    def value(self, observation: Tensor, target: Tensor | None) -> Tensor:
        """[...] the critics' value of the action that `act` takes for the goal `target`."""
        if self.learner_class is None:
            raise UserError("the method's top level has no actor, and so no value; ask a lower one")
        given = [observation] if target is None else [observation, target]
        if any(each.ndim != 2 for each in given):
            shape = torch.broadcast_shapes(*(each.shape[:-1] for each in given))
            rows = [each.expand(*shape, -1).reshape(-1, each.shape[-1]) for each in given]
            return self.value(rows[0], None if target is None else rows[1]).view(shape)
        inputs = self.inputs(observation, target)
        if not hasattr(self, "learner") or self.learner.critic_input_size != self.inputs.size:
            raise UserError(self.why_no_value)
        lstm = self.learner.critic_lstm
        hidden = inputs.new_zeros(inputs.shape[0], lstm.state_size) if lstm else None
        return self.learner.deterministic_value(
            self.with_actor_state(inputs, None), with_rnn_state(hidden, inputs)
        )

    def value_at(self, rows: Tensor, observation: Tensor, goal: Tensor) -> Tensor:
        """[B] the critics' value of the actor's action for `goal`, at these rows of replay."""
        inputs = self.inputs(observation, goal)
        return self.learner.policy_value(
            self.with_actor_state(inputs, rows), self.critic_at(rows, inputs)
        )
