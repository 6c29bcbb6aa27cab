"""Value factorisation: all agents' critics learn from one TD error, that of their mixed Q-value.

A sample is one step of the whole team. It has a row for each slot, and empty slots enter nothing.
The team's return goes on while agents join and leave, and ends only with the episode.
"""

import warnings
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from hrl.agents.batches import first_states
from hrl.agents.off_policy import OffPolicyAgent
from hrl.agents.rewards import ReturnScaler
from hrl.config.policy import PolicySettings
from hrl.config.team import MixerConfig
from hrl.envs.teams.spec import TeamSpec
from hrl.errors import UserError
from hrl.learners.base import Metrics
from hrl.learners.off_policy import ERRORS, Batch, OffPolicyLearner, Prepared
from hrl.multiagent.maddpg import GlobalStates, slots_after
from hrl.multiagent.mixers import Mixer
from hrl.multiagent.team import Team
from hrl.networks.optim import TargetNetwork
from hrl.replay.buffer import Replay, Step
from hrl.replay.sampling import Draw, Sampler
from hrl.replay.windows import Windows, n_step_return
from hrl.storage.snapshots import Snapshot


class Slots(NamedTuple):
    """The S slots of one policy at B steps of the team. Rows run slot by slot."""

    batch: Batch  # S B rows of inputs and actions, with the team's [B] rewards and discounts
    present: Tensor  # [S B]
    next_present: Tensor


def by_slot(values: Sequence[Tensor], present: Sequence[Tensor], steps: int) -> Tensor:
    """[..., B, S] from each policy's [..., S B] `values`, with zeros for empty slots."""
    pairs = zip(values, present, strict=True)
    return torch.cat([v.where(p, 0) for v, p in pairs], -1).unflatten(-1, (-1, steps)).mT


class MixingAgent(OffPolicyAgent):
    """One policy of the team. The first one is made to `lead`, and its update trains them all.

    Attributes:
        steps: the leader's ring of the team's rewards and endings. Its rows match the policies'.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.batches.return_scaler = None  # no agent learns from its own rewards

    def lead(
        self, team: Sequence["MixingAgent"], states: GlobalStates | None, kind: type[Mixer]
    ) -> None:
        """Take over the training of the `team`'s critics, through a mixer of that `kind`."""
        self.team, self.global_states = team, states
        learner, experience, copies = self.learner, self.settings.experience, self.loop.num_envs
        self.steps = Replay(experience.buffer_size, (copies, 1), 0, {}, (1,), self.device)
        self.batches.samplers[0] = Sampler(self.steps, 0, learner.config)
        self.return_scaler = None
        if experience.normalize_returns:
            self.return_scaler = ReturnScaler(copies, learner.config.gamma, self.device)

        slots = sum(member.slots for member in team)
        seen = sum(member.slots * member.learner.critic_input_size for member in team)
        size = slots + (states.size if states else seen)
        self.mixer = kind(slots, size, self.settings.team).to(self.device)
        self.target_mixer = TargetNetwork(self.mixer)
        learner.targets += [self.target_mixer] if self.mixer.state_dict() else []
        named = [m.learner.critics.named_parameters(f"agent_{i}") for i, m in enumerate(team)]
        for member in team:
            member.learner.critic_optimiser = None
        trained = chain(*named, self.mixer.named_parameters("mixer"))
        learner.critic_optimiser = learner.optimiser(trained, learner.config.critic_lr)

    @property
    def learner(self) -> OffPolicyLearner:
        return self.learners[0]

    def update(self, progress: float) -> None:
        followers = self.team[1:] if self.batches.samplers[0].is_ready else ()
        for member in followers:
            member.learner.anneal(progress)
        super().update(progress)
        for member in followers:
            member.learner.updates = self.learner.updates
            member.controller.levels[0].update_average()

    def _update_level(self, level: int, recorded: bool = False) -> Metrics:
        sampler = self.batches.samplers[0]
        draw = sampler.draw(self.batches.generator)
        metrics = self.learn_from(draw)
        sampler.learned(draw, metrics.pop(ERRORS, None))
        return {k: v.mean() for k, v in metrics.items()} if sampler.takes_all else metrics

    def learn_from(self, draw: Draw) -> Metrics:
        """Update the critics and the mixer on the team's steps, and the actors if they are due."""
        learners, steps = [member.learner for member in self.team], len(draw.rows)
        actors_are_due, targets_are_due = self.learner.due_in(self.learner.updates + 1)
        with torch.no_grad():
            windows = Windows(self.steps, 0, draw.rows, self.learner.config.n_step)
            returns = self._returns(draw, windows)
            slots = [member.slots_at(windows, returns) for member in self.team]
            state, next_state = self._states(windows, slots)
        prepared = [each.prepare(own.batch) for each, own in zip(learners, slots, strict=True)]
        pairs, present = list(zip(learners, prepared, strict=True)), [own.present for own in slots]
        with torch.no_grad():
            next_q = [
                each.target_critics.network.q(own.batch.next_critic_input, own.next_action)
                for each, own in pairs
            ]
            next_slots = by_slot(next_q, [own.next_present for own in slots], steps)
            next_total = self.target_mixer.network(next_slots, next_state).amin(0)
        q = [each.critics.q(own.batch.critic_input, own.batch.action) for each, own in pairs]
        total = self.mixer(by_slot(q, present, steps), state)
        metrics = self.learner.regress(total, next_total, None, slots[0].batch)

        if actors_are_due:
            metrics |= self._update_actors(pairs, present, state, draw.weight)
        for each in learners if targets_are_due else ():
            each.update_targets(each.config.tau)
        return metrics

    def _update_actors(
        self,
        pairs: Sequence[tuple[OffPolicyLearner, Prepared]],
        present: Sequence[Tensor],
        state: Tensor,
        weight: Tensor | None,
    ) -> Metrics:
        """FACMAC's centralised gradient, with every action drawn afresh (Peng et al., Eq. 7).

        By the chain rule, it is each actor's own gradient, weighted by the mixer's slope.
        """
        with torch.no_grad():
            q = [own.value(each.current_action(own.batch.actor_input)) for each, own in pairs]
        q = [values.requires_grad_() for values in q]
        total = self.mixer(by_slot(q, present, len(state))[None], state)[0]
        slopes = torch.autograd.grad((total if weight is None else weight * total).sum(), q)
        for (each, own), slope in zip(pairs, slopes, strict=True):
            slots = len(slope) // len(state)  # its loss is a mean over these too
            each.update_actor(own.batch._replace(weight=slots * slope), own.value)
        return {"actor_loss": -total.detach().mean()}

    def _returns(self, draw: Draw, windows: Windows) -> dict[str, Any]:
        """The fields of a `Batch` that are the team's."""
        config, rewards = self.learner.config, self.loop.reward_scale * windows.rewards
        rewards = rewards * self.return_scaler.scale if self.return_scaler else rewards
        reward, discount = n_step_return(rewards, windows.valid, config.gamma)
        traced = config.td_lambda and draw.valid is not None
        return {
            "reward": reward,
            "discount": discount.masked_fill(windows.terminated, 0),
            "weight": draw.weight,
            "trace": config.td_lambda * draw.valid[:, 1:] if traced else None,  # type: ignore[index]
        }

    def slots_at(self, windows: Windows, returns: Mapping[str, Any]) -> Slots:
        """This policy's agents as the team's `windows` begin and end."""
        level, offsets = self.controller.levels[0], torch.arange(self.slots, device=self.device)
        first, last = (
            (rows * self.slots + offsets.unsqueeze(1)).flatten()
            for rows in (windows.first_rows[:, 0], windows.last_rows[:, -1])
        )
        seen, goes_on = self.replay.get("observation", first), ~windows.ended[:, -1]
        next_seen, next_present, new = slots_after(self.replay, last, goes_on.repeat(self.slots))
        before, after = (level.inputs(x, self.controller.context_of(x)) for x in (seen, next_seen))
        batch = Batch(
            actor_input=before,
            critic_input=before,
            action=self.replay.get("action_0", first),
            next_actor_input=after,
            next_critic_input=after,
            first_states=first_states(first, level),
            restarts=new,
            **returns,
        )
        return Slots(batch, self.replay.get("present", first), next_present)

    def _states(self, windows: Windows, slots: Sequence[Slots]) -> list[Tensor]:
        """[B, G] which slots are taken, and the global state or all inputs: before, and after."""
        first, last = windows.first_rows[:, 0], windows.last_rows[:, -1]

        def joined(columns: Sequence[Tensor]) -> Tensor:
            by_step = (x.unflatten(0, (-1, len(first))).transpose(0, 1).flatten(1) for x in columns)
            return torch.cat(list(by_step), 1)

        moments = (
            [(own.present.unsqueeze(1), own.batch.critic_input) for own in slots],
            [(own.next_present.unsqueeze(1), own.batch.next_critic_input) for own in slots],
        )
        if self.global_states:
            states = self.global_states.around(first, last)
        else:
            states = tuple(joined([x.where(p, 0) for p, x in agents]) for agents in moments)
        return [
            torch.cat([joined([present for present, _ in agents]), state], 1)
            for agents, state in zip(moments, states, strict=True)
        ]


class MixingTeam(Team):
    """A team whose agents learn from one reward, through a mixer."""

    mixer_class: ClassVar[type[Mixer]]
    member_class = MixingAgent
    members: list[MixingAgent]  # type: ignore[assignment]

    def __init__(self, team_spec: TeamSpec, settings: PolicySettings, *args: Any) -> None:
        name, is_q_learning = self.algorithm, not settings.levels[0].has_policy_delay
        if is_q_learning and not all(task.choices for task in team_spec.tasks):
            raise UserError(
                f"{name} needs discrete actions, and these are continuous; use --alg FACMAC, "
                "which puts the mixer over TD3's critics"
            )
        if team_spec.tasks[0].reward_size > 1:
            raise UserError(f"{name} mixes one reward, and this is a vector; sum it, or use DQN")
        super().__init__(team_spec, settings, *args)
        self.leader, self._told = self.members[0], False
        self.leader.lead(self.members, self.global_states, self.mixer_class)

    def initialise(self, seed: int) -> None:
        super().initialise(seed)
        self.leader.mixer.initialise(self.leader.learner.generator)
        self.leader.learner.update_targets(tau=1.0)

    def store(self, step: Step, extras: Mapping[str, Tensor]) -> None:
        super().store(step, extras)
        present, terminated = (
            flags.reshape(-1, self.team_spec.slots) for flags in (step.present, step.terminated)
        )
        ended, nothing = (step.world or step).ended, np.zeros((len(present), 0), np.float32)
        team = Step(
            observation=nothing,
            reward=self._joined(step.reward.reshape(present.shape), present),
            next_observation=nothing,
            terminated=ended & (terminated | ~present).all(1),
            ended=ended,
            present=present.sum(1) > 0,
        )
        self.leader.steps.add(team, {}, [team.present])
        if self.leader.return_scaler:
            self.leader.return_scaler.record(team)

    def _joined(self, rewards: np.ndarray, present: np.ndarray) -> np.ndarray:
        """[N] the team's reward, from the [N, S] rewards of its agents."""
        assert isinstance(self.settings.team, MixerConfig)
        rule, total = self.settings.team.join_rewards, rewards.sum(1, where=present)
        if rule == "sum":
            return total
        if rule is None and not self._told:
            highest = rewards.max(1, where=present, initial=-np.inf, keepdims=True)
            if (present & (rewards < highest)).any():
                self._tell(
                    "the agents' rewards differ", ", and agents that compete need DQN or IPPO"
                )
            elif (present.any(1) & ~present.all(1)).any():
                self._tell("the number of agents varies", ", so that each one who stays counts")
        return total / present.sum(1).clip(min=1)

    def _tell(self, cause: str, advice: str) -> None:
        self._told = True
        warnings.warn(
            f"{cause}, and {self.algorithm} learns from their mean reward; --join_rewards sum adds "
            f"the rewards{advice}",
            stacklevel=1,
        )

    def update(self, progress: float) -> None:
        self.leader.update(progress)

    def report(self) -> dict[str, float]:
        return self.leader.report()

    def parts(self) -> dict[str, Any]:
        mixers = {"mixer": self.leader.mixer, "target_mixer": self.leader.target_mixer.network}
        return super().parts() | mixers

    def snapshot(self) -> Snapshot:
        scaler = self.leader.return_scaler
        own = {"steps": self.leader.steps.snapshot(), "returns": scaler and scaler.snapshot()}
        return super().snapshot() | own

    def resume(self, snapshot: Snapshot, cut: bool) -> None:
        self.leader.steps.resume(snapshot["steps"], cut)  # before the priorities over it
        super().resume(snapshot, cut)
        if self.leader.return_scaler:
            self.leader.return_scaler.resume(snapshot["returns"], cut)
