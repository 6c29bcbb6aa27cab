"""MADDPG (Lowe et al. 2017, arXiv:1706.02275). It changes only what a critic sees.

A sample is one agent's decision, as with local critics. Its critic sees that agent's own inputs and
action. For each other slot it sees whether an agent is there, that agent's action, and its inputs.
If the environment has a global state, that replaces the others' inputs. Empty slots are zeros.
An on-policy value function sees the same without the actions, as in MAPPO (Yu et al. 2022).
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from hrl.agents.learning import L, LearningAgent
from hrl.agents.off_policy import OffPolicyAgent
from hrl.agents.on_policy import OnPolicyAgent
from hrl.config.policy import PolicySettings
from hrl.config.run import LoopConfig
from hrl.envs.spec import AgentSpec
from hrl.envs.teams.spec import TeamSpec
from hrl.hierarchy.controller import Controller
from hrl.hierarchy.features import ObservationScaler
from hrl.hierarchy.sample import Sample
from hrl.learners.base import Metrics
from hrl.learners.off_policy import Batch, ExtraLoss, OfAction, OffPolicyLearner
from hrl.learners.policy_gradient import PolicyGradient
from hrl.multiagent.controllers import has_central_critics
from hrl.replay.buffer import Replay, Step


class OtherAgents(NamedTuple):
    """M agents of one policy at one moment each, as one level sees them."""

    learner: Any  # of that level
    inputs: Tensor  # [M, I]
    actor_input: Tensor  # the same, with their hidden state if they have one
    present: Tensor  # [M]
    in_force: Tensor | None  # [M, A] their action, unless they decide anew
    due: Tensor | None = None  # [M] they decide anew; None if all do

    def target_action(self) -> Tensor:
        return self._acting(self.learner.target_action(self.actor_input))

    def current_action(self) -> Tensor:
        return self._acting(self.learner.current_action(self.actor_input))

    def _acting(self, decided: Tensor) -> Tensor:
        """[M, A] their actions, if those that are due take the `decided` ones."""
        if self.due is None or self.in_force is None:
            return decided
        return torch.where(self.due.unsqueeze(-1), decided, self.in_force)


def others_at(policy: LearningAgent[Any], level: int, rows: Tensor) -> OtherAgents:
    """The agents at `rows` of a policy's replay, with the actions that were in force there."""
    replay, controller = policy.replay, policy.controller
    observation = replay.get("observation", rows)
    above = replay.get(f"target_{level - 1}", rows) if level else controller.context_of(observation)
    age, inputs = f"age_{level}", controller.levels[level].inputs(observation, above)
    return OtherAgents(
        learner=policy.learners[level],
        inputs=inputs,
        actor_input=controller.levels[level].with_actor_state(inputs, rows),
        present=replay.get("present", rows),
        in_force=replay.get(f"action_{level}", rows),
        due=replay.get(age, rows) == 0 if age in replay.columns else None,
    )


def slots_after(replay: Replay, rows: Tensor, goes_on: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """One step after `rows`: the [M, O] observations, and [M] who is present and who is new.

    Args:
        goes_on: [M] the next rows belong to the same episode, and show who joined and who left.
            Otherwise all remain that did not terminate.
    """
    following, acted = replay.later(rows, 1), replay.get("present", rows)
    observation = torch.where(
        goes_on.unsqueeze(-1), replay.get("observation", following), replay.successor(rows)
    )
    present = torch.where(
        goes_on, replay.get("present", following), acted & ~replay.get("terminated", rows)
    )
    return observation, present, goes_on & present & (replay.get("ended", rows) | ~acted)


def others_after(
    policy: LearningAgent[Any], level: int, rows: Tensor, goes_on: Tensor
) -> OtherAgents:
    """The agents one step after `rows`. Those that are not due carry their goal forward.

    Args:
        goes_on: [M] the sampled agent stayed.
    """
    replay, controller = policy.replay, policy.controller
    observation, present, new = slots_after(replay, rows, goes_on)
    own_rows = torch.where(new, replay.later(rows, 1), rows)  # a newcomer inherits no goal

    worker = len(controller.levels) - 1
    subgoals = [replay.get(f"target_{upper}", own_rows) for upper in range(min(level + 1, worker))]
    goal = subgoals[level - 1] if level else controller.context_of(observation)
    own = controller.levels[level]
    inputs = own.inputs(observation, goal)
    actor_input = own.with_actor_state(inputs, rows, after=True)
    if own.recurrent:  # nor a hidden state
        actor_input = torch.where(
            new.unsqueeze(-1), own.with_actor_state(inputs, None), actor_input
        )
    agents = partial(OtherAgents, policy.learners[level], inputs, actor_input, present)
    if controller.repeat:
        held, age = replay.get("action_0", rows), replay.get("age_0", rows) + 1
        return agents(held, new | controller.repeat.due(observation, age, held))
    if level == worker:
        return agents(None)
    method, schedule = controller.method, controller.schedule
    assert method is not None
    assert schedule is not None
    carried = method.goals.action(observation, subgoals[level])
    state = schedule.after_a_step({name: replay.get(name, rows) for name in schedule.names})
    return agents(carried, new | schedule.due(observation, state)[level])


def as_seen(agents: OtherAgents, action: Tensor | None, with_inputs: bool) -> Tensor:
    """[M, ...] what a critic sees of them: that they are there, any `action`, and their inputs."""
    present = agents.present.unsqueeze(-1)
    columns = [
        x for x in (present, action, agents.inputs if with_inputs else None) if x is not None
    ]
    return torch.where(present, torch.cat(columns, -1).to(agents.inputs), 0)


def critic_columns(own: Tensor, state: Tensor | None, *others: Tensor) -> Tensor:
    """[B, J] an agent's own inputs, any global state, and the others `as_seen`."""
    return torch.cat([own, *([] if state is None else [state]), *others], 1)


ByPolicy = list[OtherAgents]


class GlobalStates:
    """The global state, stored once for the whole team, in rows that match the policies'."""

    def __init__(self, state: AgentSpec, settings: PolicySettings, loop: LoopConfig) -> None:
        device, experience = torch.device(loop.device), settings.experience
        self.size = state.observation_size
        self.scaler = ObservationScaler(state, experience.normalize_observations, False).to(device)
        self.replay = Replay(
            experience.buffer_size,
            (loop.num_envs, 1),
            state.observation_size,
            {},
            settings.periods[:1],  # for a ring of the same length
            device,
        )

    def store(self, step: Step) -> None:
        self.replay.add(step, {}, [np.zeros_like(step.present)])
        self.scaler.record_present(step.observation, step.present)

    def around(self, first: Tensor, last: Tensor) -> tuple[Tensor, ...]:
        """The scaled states before the steps at rows `first`, and after those at `last`."""
        states = self.replay.get("observation", first), self.replay.successor(last)
        return tuple(self.scaler(state, slice(None)) for state in states)


def central_input_sizes(
    team_spec: TeamSpec, controllers: Sequence[Controller], own: Controller
) -> list[int]:
    """For each level, how many inputs the team adds to the critics of the policy `own`."""
    if not has_central_critics(team_spec, own.settings):
        return [0] * len(own.levels)
    shared, acts, sizes = team_spec.shared, not own.settings.on_policy, []
    rest = [own] * (team_spec.slots - 1) if shared else [c for c in controllers if c is not own]
    for level in range(len(own.levels)):
        size = sum(1 + acts * other.levels[level].action_size for other in rest)
        if team_spec.state is None:
            size += sum(other.levels[level].inputs.size for other in rest)
        else:
            size += team_spec.state.observation_size + (team_spec.slots if shared and rest else 0)
        sizes.append(size)
    return sizes


class CentralAgent(LearningAgent[L]):
    """An agent whose critics see its `team`: all policies, whose replays have matching rows."""

    team: Sequence[Any]
    global_states: GlobalStates | None

    def _around(self, sample: Sample) -> tuple[ByPolicy, ByPolicy, Tensor | None, Tensor | None]:
        """The others as each decision begins and ends, and the global state at those moments."""
        level = sample.level
        first, last = sample.windows.first_rows[:, 0], sample.windows.last_rows[:, -1]
        goes_on = ~self.replay.get("ended", last)
        now = [others_at(p, level, rows) for p, rows in self._others(first)]
        then = [
            others_after(p, level, rows, goes_on.repeat_interleave(len(rows) // len(last)))
            for p, rows in self._others(last)
        ]
        return now, then, *self.states_around(first, last)

    def _others(self, rows: Tensor) -> Iterator[tuple[Any, Tensor]]:
        """Each policy that other agents use, and their rows at the same moments.

        Under a shared policy there are S - 1 rows for each, from the next slot on and around.
        """
        if self.slots == 1:
            yield from ((policy, rows) for policy in self.team if policy is not self)
            return
        slot = (rows % self.slots).unsqueeze(1)
        around = (slot + torch.arange(1, self.slots, device=self.device)) % self.slots
        yield self, (rows.unsqueeze(1) - slot + around).flatten()

    def states_around(self, first: Tensor, last: Tensor) -> tuple[Tensor | None, Tensor | None]:
        """The scaled global states before the steps at rows `first`, and after those at `last`."""
        if self.global_states is None:
            return None, None
        before, after = self.global_states.around(first // self.slots, last // self.slots)
        if self.slots == 1:
            return before, after
        # The state does not say whose value it is.
        who = (first % self.slots).unsqueeze(1) == torch.arange(self.slots, device=self.device)
        return torch.cat([before, who], 1), torch.cat([after, who], 1)

    @staticmethod
    def _joint_input(
        own: Tensor,
        state: Tensor | None,
        others: ByPolicy,
        action_of: Callable[[OtherAgents], Tensor | None] = lambda agents: None,
    ) -> Tensor:
        """[B, J] a critic's inputs, without the agent's own action."""
        seen = (as_seen(x, action_of(x), state is None).view(len(own), -1) for x in others)
        return critic_columns(own, state, *seen)


class CentralOnPolicyAgent(CentralAgent[PolicyGradient], OnPolicyAgent):
    """MAPPO's agent, with a centralized value function."""

    def critic_inputs(self, sample: Sample, before: Tensor, after: Tensor) -> tuple[Tensor, Tensor]:
        now, then, state, next_state = self._around(sample)
        return self._joint_input(before, state, now), self._joint_input(after, next_state, then)


class CentralOffPolicyAgent(CentralAgent[OffPolicyLearner], OffPolicyAgent):
    """MADDPG's agent, with centralized critics.

    Attributes:
        common: the team's `CommonBatch`, in a round that has one.
    """

    common: Any = None

    @property
    def given_rows(self) -> Tensor | None:
        return self.common and self.common.rows

    def learn(self, sample: Sample, batch: Batch, extra_loss: ExtraLoss | None) -> Metrics:
        """The others' target policies act in the TD target, and current ones in the actor loss."""
        if self.common:
            return self.common.learn(self, batch, extra_loss)
        with torch.no_grad():
            now, then, state, next_state = self._around(sample)
            joint_input = partial(self._joint_input, batch.critic_input, state, now)
            joint = batch._replace(
                critic_input=joint_input(lambda agents: agents.in_force),
                next_critic_input=self._joint_input(
                    batch.next_critic_input, next_state, then, OtherAgents.target_action
                ),
            )

        @torch.no_grad()
        def value_input(action: Tensor) -> Tensor:
            return joint_input(OtherAgents.current_action)

        return self.learners[sample.level].update(joint, extra_loss, value_input)

    def critic_at(self, level: int, rows: Tensor, inputs: Tensor) -> OfAction:
        with torch.no_grad():
            now = [others_at(p, level, theirs) for p, theirs in self._others(rows)]
            state = self.states_around(rows, rows)[0]
            theirs = self._joint_input(inputs[:, :0], state, now, OtherAgents.current_action)
        return super().critic_at(level, rows, torch.cat([inputs, theirs], 1))
