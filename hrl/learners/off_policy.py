"""What off-policy learners share: an ensemble of critics, and the order of an update."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from hrl.config.learner import LevelConfig
from hrl.learners import losses
from hrl.learners.base import BaseLearner, Metrics
from hrl.networks.actors import Actor
from hrl.networks.critics import Critics, DiscreteCritics
from hrl.networks.layers import with_rnn_state
from hrl.networks.optim import TargetNetwork

OfAction = Callable[[Tensor], Tensor]
ExtraLoss = Callable[[Tensor], Tensor | float]
ERRORS = "squared_errors"  # the key of the [B] TD errors that become replay priorities


class Batch(NamedTuple):
    """A minibatch of B transitions, with separate inputs for the actor and for the critics.

    When training on sequences, it holds W windows of L consecutive transitions, window by window.
    """

    actor_input: Tensor  # [B, I]
    critic_input: Tensor  # [B, J]
    action: Tensor  # [B, A] in [-1, 1]
    reward: Tensor  # [B], or [k, B] if it is a vector
    discount: Tensor  # [B] factor on the next value: covers termination and n-step returns
    weight: Tensor | None  # [B] factor on each sample's loss; None under uniform replay
    next_actor_input: Tensor
    next_critic_input: Tensor
    trace: Tensor | None = None  # [W, L - 1] as for `lambda_return`
    first_states: tuple[Tensor, Tensor] | None = None  # [W, S] of the actor's and critics' LSTMs
    followed_by: tuple[Tensor, Tensor] | None = None  # [B] if known, and the next action taken
    max_value: Tensor | None = None  # no next value, with its entropy bonus, may be greater
    restarts: Tensor | None = None  # [B] another agent has the slot next, so its LSTM starts anew


class Prepared(NamedTuple):
    """What the losses of an update need."""

    batch: Batch  # whose inputs begin with any hidden states
    next_action: Tensor  # [B, A] from which the TD target bootstraps
    bonus: Tensor | None  # [B] the entropy bonus of that action
    value: OfAction  # the [B] Q-values that the actor maximises


class OffPolicyLearner(BaseLearner):
    """An actor-critic. A subclass supplies `next_action` and `actor_objective`."""

    default_actor_value: ClassVar[str] = "min"
    has_q_per_action: ClassVar[bool] = False

    def __init__(
        self, actor: Actor, critic_input_size: int, config: LevelConfig, actor_update_freq: int
    ) -> None:
        super().__init__(actor, config)
        self.actor_update_freq, self.critic_input_size = actor_update_freq, critic_input_size
        self.critics = self._make_critics(critic_input_size).to(self.generator.device)
        self.target_critics, self.critic_lstm = TargetNetwork(self.critics), self.critics.lstm
        self.targets: list[TargetNetwork[Any]] = [self.target_critics]
        self.critic_optimiser = self.optimiser(self.critics.named_parameters(), config.critic_lr)
        self.actor_optimiser = self.optimiser(self._actor_parameters().items(), config.actor_lr)
        self.next_actor: Actor = actor  # the actor that TD targets bootstrap from

    def _make_critics(self, input_size: int) -> Critics:
        actions = self.actor.action_size
        if self.has_q_per_action:
            return DiscreteCritics(input_size, actions, self.config)
        return Critics(input_size + actions, 1, self.config, actions)

    def _actor_parameters(self) -> dict[str, Tensor]:
        return dict(self.actor.named_parameters())

    def initialise(self, seed: int) -> None:
        super().initialise(seed)
        self.critics.initialise(self.generator)
        self.update_targets(tau=1.0)

    @abstractmethod
    def next_action(self, actor_input: Tensor) -> tuple[Tensor, Tensor | None]:
        """The [B, A] action that a TD target bootstraps from, and any [B] entropy bonus."""

    def target_action(self, actor_input: Tensor) -> Tensor:
        """The action that this actor contributes to another agent's TD target in MADDPG."""
        return self.next_action(actor_input)[0]

    def current_action(self, actor_input: Tensor) -> Tensor:
        """The action that this actor contributes to another agent's actor loss in MADDPG."""
        return self.actor.explore(actor_input, self.generator)

    def frozen_action(self, actor_input: Tensor) -> Tensor:
        """The actor's action, with gradients to its input but not to its weights."""
        with self.actor.network.frozen():
            return self.actor(actor_input)

    def policy_value(self, actor_input: Tensor, value: OfAction) -> Tensor:
        """[B] the `value` of the actor's present action, with gradients to its input."""
        return value(self.frozen_action(actor_input))

    def deterministic_value(self, actor_input: Tensor, critic_input: Tensor) -> Tensor:
        """[B] the critics' value of the action that this actor takes without noise."""
        return self.value(critic_input, self.actor(actor_input))

    @abstractmethod
    def actor_objective(
        self, actor_input: Tensor, value: OfAction, weight: Tensor | None
    ) -> tuple[Tensor, Tensor, Metrics]:
        """The actor's loss, the [B, A] actions that it was computed on, and metrics to log."""

    def due_in(self, update: int) -> tuple[bool, bool]:
        actor, targets = self.actor_update_freq, self.config.target_update_freq
        return update % actor == 0, update % (actor * targets) == 0

    def update(
        self,
        batch: Batch,
        extra_loss: ExtraLoss | None = None,
        value_input: OfAction | None = None,
        next_input: OfAction | None = None,
    ) -> Metrics:
        """Update the critics, and then the actor and the target networks if they are due.

        Args:
            extra_loss: a function of the actor's action, which is added to the actor's loss.
            value_input: the critics' input in the actor's loss, if it is not the batch's.
            next_input: the critics' next input, if it depends on the next action.
        """
        with_states, next_action, bonus, value = self.prepare(batch, value_input, next_input)
        actor_is_due, targets_are_due = self.due_in(self.updates + 1)
        metrics = self.update_critics(with_states, next_action, bonus)
        if actor_is_due:
            metrics |= self.update_actor(with_states, value, extra_loss)
        if targets_are_due:
            self.update_targets(self.config.tau)
        return metrics

    def prepare(
        self, batch: Batch, value_input: OfAction | None = None, next_input: OfAction | None = None
    ) -> Prepared:
        """Unroll any LSTMs over the batch, and choose its next actions."""
        actor, next_actor, critics, next_critics = self._lstm_states(batch)
        with torch.no_grad():
            next_actor_input = with_rnn_state(next_actor, batch.next_actor_input)
            next_action, bonus = self.next_action(next_actor_input)
            if batch.followed_by:
                known, taken = batch.followed_by
                next_action = torch.where(known.unsqueeze(-1), taken, next_action)
            next_critic_input = next_input(next_action) if next_input else batch.next_critic_input
        with_states = batch._replace(
            actor_input=with_rnn_state(actor, batch.actor_input),
            critic_input=with_rnn_state(critics, batch.critic_input),
            next_critic_input=with_rnn_state(next_critics, next_critic_input),
        )

        def value(action: Tensor) -> Tensor:
            inputs = value_input(action) if value_input else batch.critic_input
            hidden = None if critics is None else critics.detach()
            return self.value(with_rnn_state(hidden, inputs), action)

        return Prepared(with_states, next_action, bonus, value)

    def _lstm_states(self, batch: Batch) -> tuple[Tensor | None, ...]:
        """The [B, S] hidden states before and after each step: the actor's, then the critics'."""
        if batch.first_states is None:
            return None, None, None, None
        taken = torch.cat([batch.critic_input, batch.action], -1)
        states = []
        for online, target, first, inputs in zip(
            (self.actor.network, self.critics),
            (self.next_actor.network, self.target_critics.network),
            batch.first_states,
            (batch.actor_input, taken),
            strict=True,
        ):
            assert online.lstm
            assert target.lstm
            before, after = online.lstm.unroll(first, inputs, batch.restarts)
            if target is not online:
                after = target.lstm.unroll(first, inputs, batch.restarts)[1]
            states += [before, after.detach()]
        return tuple(states)

    def update_critics(self, batch: Batch, next_action: Tensor, bonus: Tensor | None) -> Metrics:
        """Regress every critic on the TD target, which takes the minimum of the target critics."""
        with torch.no_grad():
            next_q = self.target_critics.network.pessimistic(batch.next_critic_input, next_action)
        return self.regress(self.critics.q(batch.critic_input, batch.action), next_q, bonus, batch)

    def regress(self, q: Tensor, next_q: Tensor, bonus: Tensor | None, batch: Batch) -> Metrics:
        """Take a gradient step on the TD error of [K, B] values `q`, given the [B] next values."""
        with torch.no_grad():
            if self.config.min_value is not None:
                next_q = next_q.clamp(self.config.min_value, 0)
            if bonus is not None and self.critics.reward_weights is not None:
                bonus = losses.split_bonus(bonus, self.critics.reward_weights)
            target = losses.td_target(batch.reward, batch.discount, next_q, bonus)
            if batch.max_value is not None:
                target = target.minimum(batch.reward + batch.discount * batch.max_value)
            if batch.trace is not None:
                target = losses.lambda_return(target, batch.discount, next_q, batch.trace)
            if self.config.min_value is not None:
                target = target.clamp(self.config.min_value, 0)
        loss = losses.critic_loss(q, target, batch.weight, self.config.use_huber)
        assert self.critic_optimiser
        self.critic_optimiser.minimise(loss)
        self.count_update()
        metrics = {"critic_loss": loss.detach(), "q": q.detach(), "reward": batch.reward}
        if self.config.prioritized_replay:
            metrics[ERRORS] = losses.squared_errors(q.detach(), target)
        return metrics

    def update_actor(
        self, batch: Batch, value: OfAction, extra_loss: ExtraLoss | None = None
    ) -> Metrics:
        """Take a gradient step on the actor. `value` maps its [B, A] actions to [B] Q-values."""
        loss, action, metrics = self.actor_objective(batch.actor_input, value, batch.weight)
        if extra_loss is not None:
            loss = loss + extra_loss(action)
        if self.config.l2_penalty:
            loss = loss + self.config.l2_penalty * losses.l2_penalty(self.actor.parameters())
        if self.actor_optimiser:
            self.actor_optimiser.minimise(loss)
        return metrics

    def value(self, critic_input: Tensor, action: Tensor) -> Tensor:
        """[B] the Q-value of `action` that the actor maximises, as `actor_value` says."""
        rule = self.config.actor_value or self.default_actor_value
        return self.critics.value_for_actor(critic_input, action, rule)

    def update_targets(self, tau: float) -> None:
        for target in self.targets:
            target.update(tau)

    def parts(self) -> dict[str, Any]:
        return {"critics": self.critics, "target_critics": self.target_critics.network}
