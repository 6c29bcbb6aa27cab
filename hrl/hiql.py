"""Hierarchical implicit Q-learning (Park et al. 2023, arXiv:2307.11949), as OGBench runs it.

One value V(s, g), which needs no actions, sees its goal through a code phi(s, g). The top level
learns to output the code of the state w that lies some steps ahead, and the worker learns to act on
that code. Both imitate the data, weighted by the value's advantage.

Unlike OGBench's, the actors exchange codes of unit norm, and their outputs are bounded by tanh.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hrl.agents.offline import OfflineAgent
from hrl.config.offline import HIQLConfig
from hrl.errors import UserError
from hrl.hierarchy.level import Level
from hrl.hierarchy.method import Method
from hrl.learners import losses
from hrl.learners.base import Metrics
from hrl.learners.offline import OfflineLearner, advantage_weights, expectile_loss
from hrl.networks.actors import Actor
from hrl.networks.critics import Critics, value_network
from hrl.networks.mlp import MLP
from hrl.networks.optim import TargetNetwork
from hrl.replay.goals import observation_after
from hrl.replay.windows import Windows


def value_loss(
    values: Tensor,
    old_values: Tensor,
    next_values: Tensor,
    reward: Tensor,
    discount: Tensor,
    expectile: float,
) -> Tensor:
    """Each of K values regresses on r + gamma times its own target network's next value (Eq. 4).

    The expectile's side comes from the target networks alone: r + gamma min V'(s') - mean V'(s).

    Args:
        values: [K, B] V(s, g).
        old_values, next_values: [K, B] the target networks' V'(s, g) and V'(s', g).
        reward, discount: [B].
    """
    advantage = losses.td_target(reward, discount, next_values.amin(0), None) - old_values.mean(0)
    error = losses.td_target(reward, discount, next_values, None) - values
    return expectile_loss(error, advantage, expectile)


class Codes(Method):
    """Subgoals are codes of unit norm."""

    def setup(self) -> None:
        top, worker = self.levels
        if self.task_goals is None:
            raise UserError("HIQL needs a task with goals; use --alg IQL with a flat policy")
        if worker.config.goal_encoding != "plain":
            raise UserError("HIQL's worker reads a code; use plain as its goal_encoding")
        self.encoder = value_network(top.inputs.size, self.goals.size, top.config)

    def encode(self, observation: Tensor) -> Tensor:
        """The code for staying where the agent is."""
        assert self.task_goals is not None
        inputs = self.levels[0].inputs(observation, self.task_goals.project(observation))
        codes = self.encoder(inputs.reshape(-1, inputs.shape[-1]))
        return F.normalize(codes, dim=-1).view(*inputs.shape[:-1], -1)

    def choose_subgoal(self, level: int, observation: Tensor, proposal: Tensor) -> Tensor:
        return F.normalize(proposal, dim=-1)


class CodedValue(nn.Module):
    """K values V(s, phi(s, g)), of the top level's inputs for s and g."""

    def __init__(self, encoder: MLP, top: Level) -> None:
        super().__init__()
        self.encoder, self._state_size = encoder, top.inputs.state_size
        self.heads = Critics(self._state_size + top.action_size, 1, top.config)

    def code(self, inputs: Tensor) -> Tensor:
        """[B, G] phi(s, g)."""
        return F.normalize(self.encoder(inputs), dim=-1)

    def forward(self, inputs: Tensor, code: Tensor | None = None) -> Tensor:
        """[K, B] the values. Their `code` may be known already."""
        code = self.code(inputs) if code is None else code
        scaled = code.shape[-1] ** 0.5 * code  # so that each entry is about 1
        return self.heads.q(inputs[:, : self._state_size], scaled)


class TopLearner(OfflineLearner):
    """Trains the value with its code, and the top level's actor."""

    method = Codes
    config: HIQLConfig

    def __init__(self, actor: Actor, value: CodedValue, config: HIQLConfig) -> None:
        super().__init__(actor, 0, config)
        self.value = value.to(self.generator.device)
        self.target_value = TargetNetwork(value)
        self.critic_optimiser = self.optimiser(value.named_parameters(), config.critic_lr)

    def initialise(self, seed: int) -> None:
        super().initialise(seed)
        self.value.encoder.initialise(self.generator, small_output=False)
        self.value.heads.initialise(self.generator)
        self.update_targets(tau=1.0)

    def update_value(self, before: Tensor, after: Tensor, is_goal: Tensor) -> Metrics:
        """One step on B transitions, given the inputs before and after, and where s is g."""
        goes_on = (~is_goal).float()
        with torch.no_grad():
            old, following = self.target_value.network(torch.cat([before, after])).chunk(2, 1)
        values, config = self.value(before), self.config
        loss = value_loss(
            values, old, following, -goes_on, config.gamma * goes_on, config.expectile
        )
        if self.critic_optimiser:
            self.critic_optimiser.minimise(loss)
        return {"critic_loss": loss.detach(), "q": values.detach()}

    def update_targets(self, tau: float) -> None:
        self.target_value.update(tau)

    def parts(self) -> dict[str, Any]:  # the method holds the encoder
        return {"critics": self.value.heads, "target_value": self.target_value.network}


class Progress(NamedTuple):
    """B moves from one state to another, judged for a goal."""

    inputs: Tensor  # [B, I] the top level's, for the first state and the goal
    code: Tensor  # [B, G] phi of those
    advantage: Tensor  # [B] V(second, goal) - V(first, goal)


LEARNER = TopLearner


class GoalConditionedPolicy(OfflineAgent):
    """HIQL's two levels, to pass to `RLAlgorithm` with a `dataset`."""

    algorithm, hierarchical = "HIQL", True
    learners: dict[int, Any]

    def _new_learner(self, level: Level, critic_input_size: int) -> Any:
        assert isinstance(self.controller.method, Codes)
        assert isinstance(level.config, HIQLConfig)
        if level.number:
            return OfflineLearner(level.actor, critic_input_size, level.config)
        value = CodedValue(self.controller.method.encoder, level)
        return TopLearner(level.actor, value, level.config)

    def _update_level(self, level: int, recorded: bool = False) -> Metrics:
        sampler = self.batches.sampler(1, recorded)  # both levels learn from single steps
        rows = sampler.decisions.sample(
            self.learners[level].config.batch_size, self.batches.generator
        )
        windows = Windows(sampler.replay, 1, rows)
        return self._update_worker(windows) if level else self._update_top(windows)

    def _inputs(self, observation: Tensor, goal: Tensor) -> Tensor:
        """The top level's, for a `goal` that is an observation too."""
        assert self.controller.context is not None
        return self.controller.levels[0].inputs(observation, self.controller.context.project(goal))

    @torch.no_grad()
    def _progress(self, first: Tensor, second: Tensor, goal: Tensor) -> Progress:
        value = self.learners[0].value
        inputs = torch.cat([self._inputs(first, goal), self._inputs(second, goal)])
        code = value.code(inputs)
        before, after = value(inputs, code).mean(0).chunk(2)
        return Progress(inputs[: len(first)], code[: len(first)], after - before)

    def _update_top(self, windows: Windows) -> Metrics:
        """The value, and then the regression towards phi(s, w) on V(w, g) - V(s, g) (Eq. 6)."""
        learner, state = self.learners[0], windows.before[:, 0]
        goals = self.batches.value_goals(windows)
        ends = (self._inputs(each, goals.observation) for each in (state, windows.after[:, 0]))
        metrics = learner.update_value(*ends, goals.offset == 0)

        goals = self.batches.actor_goals(windows)
        steps = goals.offset.clamp(1, learner.config.subgoal_steps)
        subgoal = observation_after(windows.replay, windows.first_rows[:, 0], steps)
        inputs, _, advantage = self._progress(state, subgoal, goals.observation)
        with torch.no_grad():
            code = learner.value.code(self._inputs(state, subgoal))
        weight = advantage_weights(advantage, learner.config.awr_temperature)
        return metrics | learner.imitate(inputs, code, weight)

    def _update_worker(self, windows: Windows) -> Metrics:
        """The regression towards the action, given phi(s, w), on V(s', w) - V(s, w) (Eq. 7)."""
        learner, state, rows = self.learners[1], windows.before[:, 0], windows.first_rows[:, 0]
        steps = torch.full_like(rows, learner.config.subgoal_steps)
        subgoal = observation_after(windows.replay, rows, steps)
        _, code, advantage = self._progress(state, windows.after[:, 0], subgoal)
        weight = advantage_weights(advantage, learner.config.awr_temperature)
        inputs = self.controller.levels[1].inputs(state, code)
        return learner.imitate(inputs, windows.at_start("action_1"), weight)
