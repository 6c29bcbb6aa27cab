"""A team: one policy that all agents share, or one for each."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from hrl.agents.base import Agent, settings_of
from hrl.agents.learning import LearningAgent
from hrl.agents.off_policy import OffPolicyAgent
from hrl.agents.on_policy import OnPolicyAgent
from hrl.agents.sizing import check_team_size
from hrl.config.policy import PolicySettings
from hrl.config.run import LoopConfig
from hrl.envs.adapters.goal_rules import GoalRules
from hrl.envs.episode import means
from hrl.envs.teams.spec import TeamSpec
from hrl.errors import UserError
from hrl.learners.base import under
from hrl.multiagent.common_batch import CommonBatch
from hrl.multiagent.controllers import controllers_for, has_central_critics, team_controller
from hrl.multiagent.maddpg import (
    CentralAgent,
    CentralOffPolicyAgent,
    CentralOnPolicyAgent,
    GlobalStates,
    central_input_sizes,
)
from hrl.replay.buffer import Step
from hrl.seeding import derive_seed
from hrl.storage.checkpoints import Checkpoint
from hrl.storage.snapshots import Snapshot


def mixed_rewards(reward: np.ndarray, present: np.ndarray, weight: float) -> np.ndarray:
    """[N, S, ...] (1 - `weight`) times each agent's reward, plus `weight` times the team's mean."""
    mean = (reward * present).sum(1, keepdims=True) / present.sum(1, keepdims=True).clip(min=1)
    return (1 - weight) * reward + weight * mean


class Team(Agent):
    """Trains its members side by side: one that all agents share, or one for each agent."""

    multiagent = True
    member_class: ClassVar[type[OffPolicyAgent]] = OffPolicyAgent  # off policy, with local critics

    def __init__(
        self,
        team_spec: TeamSpec,
        settings: PolicySettings,
        loop: LoopConfig,
        rules: Sequence[GoalRules] = (),
    ) -> None:
        super().__init__(settings, loop)
        assert settings.team is not None
        self.team_spec, state = team_spec, team_spec.state
        self._weight = settings.team.team_weight if team_spec.slots > 1 else 0
        if self._weight and (names := settings.experience.recomputing):
            raise UserError(
                f"{names[0]} recomputes each agent's own reward, and cannot mix in the "
                "team's; use --team_reward 0"
            )
        controllers = controllers_for(team_spec, settings)
        self.controller = team_controller(controllers).to(self.device)
        central = has_central_critics(team_spec, settings)
        extra_inputs = [central_input_sizes(team_spec, controllers, own) for own in controllers]
        check_team_size(team_spec, settings, controllers, extra_inputs, self.device)
        self.global_states = GlobalStates(state, settings, loop) if state else None
        local = OnPolicyAgent if settings.on_policy else self.member_class
        joint = CentralOnPolicyAgent if settings.on_policy else CentralOffPolicyAgent
        kind, slots = joint if central else local, team_spec.slots // len(controllers)
        self.members: list[LearningAgent[Any]] = [
            kind(controller, loop, rules[own] if rules else None, slots, extra_inputs[own])
            for own, controller in enumerate(controllers)
        ]
        for member in self.members:
            if isinstance(member, CentralAgent):
                member.team, member.global_states = self.members, self.global_states
            member.buffers = self.members[0].buffers
        members: Any = self.members
        self._common = CommonBatch(members) if CommonBatch.suits(self, members) else None

    def initialise(self, seed: int) -> None:
        for slot, member in enumerate(self.members):
            member.initialise(derive_seed(seed, "agent", slot) if slot else seed)

    def store(self, step: Step, extras: Mapping[str, Tensor]) -> None:
        slots = self.team_spec.slots
        if self._weight:
            present = step.present.reshape(-1, slots, 1)
            mixed = mixed_rewards(
                step.reward.reshape(len(present), slots, -1), present, self._weight
            )
            step = step._replace(reward=mixed.reshape(step.reward.shape))
        if self.global_states is not None:
            assert step.world is not None
            self.global_states.store(step.world)
        if len(self.members) == 1:
            self.members[0].store(step, extras)
            return
        for slot, member in enumerate(self.members):
            own = step.select(slice(slot, None, slots), member.task.observation_size)
            member.store(own, under(f"agent_{slot}", extras))

    def update(self, progress: float) -> None:
        if self._common:
            self._common.renew()
        for member in self.members:
            member.update(progress)

    def align_targets(self) -> None:
        for member in self.members:
            member.align_targets()

    def report(self) -> dict[str, float]:
        """For independent agents, the mean metrics, and each one's under `agents/<name>/`."""
        if len(self.members) == 1:
            return self.members[0].report()
        reports = [member.report() for member in self.members]
        return means(reports) | {
            f"agents/{agent}/{name}": value
            for agent, report in zip(self.team_spec.agents, reports, strict=True)
            for name, value in report.items()
        }

    def parts(self) -> dict[str, Any]:
        parts = {"state_scaler": self.global_states.scaler} if self.global_states else {}
        for slot, member in enumerate(self.members):
            prefix = f"agent_{slot}." if len(self.members) > 1 else ""
            parts |= {prefix + name: part for name, part in member.parts().items()}
        return parts

    def snapshot(self) -> Snapshot:
        return {
            "members": [member.snapshot() for member in self.members],
            "world": self.global_states and self.global_states.replay.snapshot(),
        }

    def resume(self, snapshot: Snapshot, cut: bool) -> None:
        for member, stored in zip(self.members, snapshot["members"], strict=True):
            member.resume(stored, cut)
        if self.global_states:
            self.global_states.replay.resume(snapshot["world"], cut)

    def spaces(self) -> dict[str, Any]:
        return {"roster": asdict(self.team_spec)}

    def restore(self, checkpoint: Checkpoint) -> None:
        """From a team of another size, whose central critics do not fit, load only the actors."""
        for member in self.members:
            member.traces.clear()
        roster = checkpoint.description.get("roster", {})
        slots, ids, own_ids = roster.get("slots", 1), len(roster.get("ids", ())), self.team_spec.ids
        if ids and own_ids and ids != len(own_ids):
            raise UserError(
                f"the checkpoint's policy has ids for {ids} agents, and this team has "
                f"{len(own_ids)}; for a warm start across sizes, train both with --no_agent_ids"
            )
        teams = self.settings.team, settings_of(checkpoint).team
        central = any(team and team.is_central for team in teams)
        if not (central and self.team_spec.shared and slots != self.team_spec.slots):
            super().restore(checkpoint)
            return
        warnings.warn(
            f"the checkpoint's critics are for a team of {slots}, so only its actors are taken",
            stacklevel=2,
        )
        untrained = self.checkpoint().tensors["learners"]
        super().restore(checkpoint._replace(tensors={**checkpoint.tensors, "learners": untrained}))
        self.align_targets()
