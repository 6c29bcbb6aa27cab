"""The top level's rewards: the environment's, recomputed for relabelled goals or normalised."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from hrl.envs.adapters.endings import Endings
from hrl.envs.adapters.goal_rules import GoalRules, GoalSteps
from hrl.errors import UserError
from hrl.hierarchy.controller import Controller
from hrl.hierarchy.goal_space import require_goal_env
from hrl.hierarchy.rewards import symlog
from hrl.hierarchy.sample import Sample
from hrl.replay.arrays import to_numpy
from hrl.replay.buffer import Replay, Step
from hrl.replay.windows import Steps
from hrl.runtime.kernel_traces import run_eagerly

SCALER_RATE = 0.001  # of the moving averages by which rewards are normalised
USUAL_RETURN, PEAK_RATIO = 5.0, 5.0  # a normalised return's size, and the largest one's over that
COMPARED_ROWS = 2048  # stored steps that are compared with `compute_reward` in one call


class Rewards(NamedTuple):
    """A level's rewards for the decisions of B windows."""

    rewards: Tensor  # [B, n]
    reached: Tensor | None  # [B, n] the decision reached the goal, which ends the return
    stops: Tensor | None  # [B] the environment terminated, and the level does not bootstrap


def stored_rewards(sample: Sample, scale: float) -> Rewards:
    """The rewards as replay holds them."""
    rewards = sample.windows.rewards
    return Rewards(rewards if scale == 1 else scale * rewards, None, sample.windows.terminated)


def reward_unit(rules: GoalRules) -> float:
    """What being at the goal adds to the reward, on average over the examples that are not there.

    It is 1 for a reward of -1 or 0 and for one of 0 or 1, and a typical distance for a dense one.
    """
    achieved, desired, _, info, *_ = rules.examples
    at_goal, actual = (rules.compute_reward(each, desired, info) for each in (desired, achieved))
    gaps = abs(at_goal - actual)
    return float(gaps[gaps > 0].mean()) if gaps.any() else 1.0


class GoalRewards:
    """Computes the rewards and terminations that a goal environment gives under other goals.

    Args:
        scale: multiplies the environment's rewards.
    """

    def __init__(
        self, controller: Controller, replay: Replay, scale: float, rules: GoalRules | None
    ) -> None:
        self._config, self._replay, self._scale = controller.settings.experience, replay, scale
        require_goal_env(controller.task, self._config.recomputing[0])
        assert controller.context is not None
        assert rules is not None
        self._rules, self.endings = rules, Endings(rules)
        if self._config.normalize_goal_rewards:
            self._scale /= reward_unit(rules)
        self._position, self._goal = controller.context.project, controller.context_of
        self._gamma = controller.settings.levels[0].gamma
        self._interval = min(max(COMPARED_ROWS // replay.streams, 1), replay.length // 2)
        self._reshaping = {"progress_reward", "final_reward"} & {*self._config.recomputing}
        for setting in self._reshaping:
            rules.refuse_reshaping(setting)
        self._rounds_goals = bool(self._config.context_relabel_rate) and rules.on_a_lattice
        bounds = controller.task.position_bounds
        if self._config.context_relabel_rate and not bounds.usable():
            raise UserError(
                "context_relabel_rate draws goals from the space of achieved_goal or desired_goal, "
                "and both are unbounded or flat; give one a finite low below a finite high"
            )

    def with_possible_goals(self, sample: Sample) -> Sample:
        """Move goals that were drawn from the box onto the lattice, if the task has one."""
        if not self._rounds_goals or (goals := sample.target) is None:
            return sample
        one_hot = (goals == goals.amax(-1, keepdim=True)).float()
        return sample.replace(
            target=one_hot if self._rules.reward.goal.categories else goals.round()
        )

    @property
    def variant(self) -> tuple[bool, bool]:
        """What is known of the task's terminations. Each value needs its own kernel trace."""
        return self.endings.any_seen, self.endings.at_goals

    def stored(self, step: Step) -> None:
        """Compare the latest steps with the environment's functions, more often at first."""
        replay = self._replay
        first_end = not self.endings.any_seen and step.terminated.any()
        if first_end or replay.time % self._interval == 0 or replay.time.bit_count() == 1:
            first = max(replay.time - self._interval, 0) * replay.streams
            rows = torch.arange(first, replay.time * replay.streams, device=replay.device)
            rows = (rows % replay.size)[replay.get("present", rows % replay.size)]
            if len(rows):
                self.endings.compare(steps := self._steps(replay, rows))
                for setting in self._reshaping:
                    self._rules.refuse_reshaping(setting, steps)

    def _steps(self, replay: Steps, rows: Tensor) -> GoalSteps:
        before, after = replay.get("observation", rows), replay.successor(rows)
        goals: list[Any] = [self._position(after), self._goal(before), self._goal(after)]
        columns = (replay.get(name, rows) for name in ("info", "reward", "terminated"))
        return GoalSteps(*map(to_numpy, (*goals, *columns)))

    def rewards(self, sample: Sample) -> Rewards:
        """The reward for each of the top level's decisions, under the sample's goal."""
        config, windows, new = self._config, sample.windows, sample.relabelled
        if new is None and not (config.progress_reward or config.final_reward):
            return stored_rewards(sample, self._scale)
        # `counts` masks the [B, n, P] steps that the episode would have had under that goal, and
        # `terms` are their rewards beyond the reward for the position.
        counts, reached = self._until_arrival(sample)
        stops, terms = self._failures(sample)
        if not (config.progress_reward or config.final_reward):
            assert new is not None
            new_rewards = self._computed(sample, windows.path[1], self._info(sample))
            recomputed = windows.total(
                counts * (new_rewards if terms is None else new_rewards + terms)
            )
            rewards = torch.where(new.unsqueeze(-1), recomputed, windows.rewards)
            return Rewards(self._scale * rewards, reached, stops)
        if self._rules.layout.has_terms:
            of_info = self._other_terms(sample, self._info(sample))
            terms = of_info if terms is None else terms + of_info
        others = None if terms is None else windows.total(counts * terms)
        if config.final_reward:
            rewards = self._for_position(sample, windows.after.unsqueeze(-2)).squeeze(-1)
            reached = rewards >= 0 if reached is None else reached | (rewards >= 0)
            rewards = rewards if others is None else rewards + others
            return Rewards(self._scale * rewards, reached, stops)
        return Rewards(self._progress(sample, counts, others), reached, stops)

    def max_value(self, sample: Sample) -> Tensor | None:
        """The greatest return of a relabelled task that ends at its goal, if there is a bound.

        HER clips its targets to the possible returns. Without that, SAC's entropy bonus would pay
        more for never arriving than arriving does, and its critics would diverge.
        """
        if (
            sample.level
            or sample.relabelled is None
            or self._reshaping
            or not self.endings.at_goals
        ):
            return None
        greatest = self.endings.greatest_return
        return run_eagerly(lambda x: x.new_tensor(self._scale * greatest()), sample.action)

    def _progress(self, sample: Sample, counts: Tensor | int, others: Tensor | None) -> Tensor:
        """[B, n] the increase in symlog(reward) over each decision.

        Its discounted sum is that of (1 - gamma) symlog(reward) at the end of each decision, up to
        a constant. So the `others`, the other terms of the reward, enter at that weight.
        """
        windows, after = sample.windows, sample.windows.after
        if isinstance(counts, Tensor):
            last = (counts & windows.steps[1]).sum(-1, keepdim=True).unsqueeze(-1) - 1
            after = windows.path[1].take_along_dim(last, 2).squeeze(2)
        ends = self._for_position(sample, torch.stack([windows.before, after], -2))
        potential = symlog(self._scale * ends)
        rise = potential[..., 1] - potential[..., 0]
        if others is None:
            return rise
        whole = symlog(self._scale * (ends[..., 1] + others / windows.durations))
        return rise + (1 - self._gamma) * (whole - potential[..., 1])

    def _until_arrival(self, sample: Sample) -> tuple[Tensor | int, Tensor | None]:
        """Where a relabelled goal would have ended the episode.

        Returns:
            [B, n, P] the steps up to the first arrival, and [B, n] the decisions that arrive.
        """
        windows, new = sample.windows, sample.relabelled
        if new is None or not self.endings.at_goals:
            return 1, None
        if self._config.final_reward:  # which looks only at where a decision ends
            ends, info = windows.after.unsqueeze(-2), self._last_info(sample)
            return 1, self._apply(self.endings.arrives, sample, ends, info)[..., 0] & new[:, None]
        arrives = self._apply(self.endings.arrives, sample, windows.path[1], self._info(sample))
        arrives = arrives & new[:, None, None]
        return arrives.cumsum(-1) == arrives, arrives.any(-1)

    def _failures(self, sample: Sample) -> tuple[Tensor, Tensor | None]:
        """[B] the terminations that hold under the sample's goal, and their [B, n, P] penalties."""
        windows, new, last = sample.windows, sample.relabelled, sample.windows.last_rows[:, -1]
        if not self.endings.any_seen:
            return windows.terminated, None

        def failures(rows: Tensor, terminated: Tensor, goals: Tensor) -> Tensor:
            result = torch.zeros(2, len(rows), device=rows.device)
            if len(ends := terminated.nonzero()[:, 0]):
                steps = self._steps(windows.replay, rows[ends])
                found = self.endings.failures(steps, to_numpy(goals[ends]))
                result[:, ends] = torch.from_numpy(np.array(found, np.float32)).to(rows.device)
            return result

        assert sample.target is not None
        failed, penalty = run_eagerly(failures, last, windows.terminated, sample.target)
        stops = windows.terminated if new is None else windows.terminated & (~new | (failed > 0))
        return stops, penalty[:, None, None] * (windows.steps[0] == last[:, None, None])

    def _for_position(self, sample: Sample, observations: Tensor) -> Tensor:
        """[B, n, P] the reward at [B, n, P, O] `observations`, without its other terms."""
        info = self._last_info(sample)
        rewards = self._computed(sample, observations, info)
        if self._rules.layout.has_terms:
            return rewards - self._other_terms(sample, info)
        return rewards

    def _computed(self, sample: Sample, observations: Tensor, info: Tensor) -> Tensor:
        """[B, n, P] `compute_reward`, without leaving the tensors' device if it need not."""
        if (reward_at := self._rules.reward_at) is None:
            return self._apply(self._rules.compute_reward, sample, observations, info)
        assert sample.target is not None
        offsets = self._position(observations) - sample.target[:, None, None]
        return reward_at(offsets.square().sum(-1).sqrt())

    def _other_terms(self, sample: Sample, info: Tensor) -> Tensor:
        assert sample.target is not None
        desired = sample.target[:, None, None].expand(*info.shape[:-1], -1)
        return run_eagerly(_on_tensors(self._rules.other_terms), desired, info)

    def _info(self, sample: Sample) -> Tensor:
        return sample.windows.replay.get("info", sample.windows.steps[0])

    def _last_info(self, sample: Sample) -> Tensor:
        return sample.windows.replay.get("info", sample.windows.last_rows.unsqueeze(-1))

    def _apply(
        self,
        function: Callable[..., np.ndarray],
        sample: Sample,
        observations: Tensor,
        info: Tensor,
    ) -> Tensor:
        """[B, n, P] `function` of the positions in `observations`, the goals and `info`."""
        assert sample.target is not None
        achieved = self._position(observations)
        desired = sample.target[:, None, None].expand_as(achieved)
        return run_eagerly(
            _on_tensors(function), achieved, desired, info.expand(*achieved.shape[:-1], -1)
        )


def _on_tensors(function: Callable[..., np.ndarray]) -> Callable[..., Tensor]:
    """Wrap a function of [N, ...] arrays so that it takes tensors with any leading axes."""

    def call(*tensors: Tensor) -> Tensor:
        result = function(*(to_numpy(x).reshape(-1, x.shape[-1]) for x in tensors))
        return torch.from_numpy(result).to(tensors[0].device).view(tensors[0].shape[:-1])

    return call


class RewardScaler:
    """Normalises rewards by a moving variance for each stream, task and reward component.

    Args:
        task_id: the entries of the observation's one-hot id, if it has one.
    """

    def __init__(self, streams: int, task_id: range, components: int) -> None:
        self._task_id = task_id
        self.moments = np.zeros((2, streams, len(task_id) or 1, components))
        self.moments[1] = 1

    def scaled(self, step: Step) -> Step:
        """`step`, with each reward divided by its standard deviation. No mean is subtracted."""
        streams, rewards = np.flatnonzero(step.present), step.reward.copy()
        tasks = step.observation[streams][:, self._task_id].argmax(1) if self._task_id else 0
        by_component = rewards.reshape(len(rewards), -1)
        reward, (mean, variance) = by_component[streams], self.moments[:, streams, tasks]
        mean = (1 - SCALER_RATE) * mean + SCALER_RATE * reward
        variance = (1 - SCALER_RATE) * variance + SCALER_RATE * (reward - mean) ** 2
        self.moments[:, streams, tasks] = mean, variance
        by_component[streams] = reward / (np.sqrt(variance) + 1e-8)
        return step._replace(reward=rewards)


class ReturnScaler:
    """Follows the size of the discounted returns, so that Q-values are of one size in any task.

    That size is their root mean square, which a rare reward would make tiny. So it is at least a
    fixed fraction of the largest return.

    Args:
        gamma: the discount factor per step.

    Attributes:
        scale: the factor on the rewards of a minibatch.
    """

    def __init__(self, streams: int, gamma: float, device: torch.device) -> None:
        self._gamma, self._returns = gamma, np.zeros(streams)  # since each episode began
        self._totals = np.zeros(3)  # the number of returns, the sum of their squares, the largest
        self.scale = torch.ones((), device=device)

    def record(self, step: Step) -> None:
        """Take in the rewards of a step. A vector counts as its sum."""
        rewards = step.reward.reshape(len(step.present), -1).sum(1)
        returns = (self._gamma * self._returns + rewards) * step.present
        self._returns = returns * ~step.ended
        self._add(np.count_nonzero(step.present), returns)

    def record_episode(self, rewards: np.ndarray) -> None:
        """Take in the [T, ...] rewards of a whole episode."""
        from scipy.signal import lfilter  # which takes a while to import

        summed = rewards.reshape(len(rewards), -1).sum(1, float)
        self._add(len(rewards), lfilter([1.0], [1.0, -self._gamma], summed))

    def _add(self, count: Any, returns: np.ndarray) -> None:
        self._totals[:2] += count, returns @ returns
        self._totals[2] = max(self._totals[2], abs(returns).max())
        self._rescale()

    def _rescale(self) -> None:
        count, squares, largest = self._totals
        if largest:
            self.scale.fill_(USUAL_RETURN / max((squares / count) ** 0.5, largest / PEAK_RATIO))

    def snapshot(self) -> dict[str, Any]:
        return {"returns": self._returns, "totals": self._totals}

    def resume(self, snapshot: dict[str, Any], cut: bool) -> None:
        self._returns = snapshot["returns"].numpy() * (not cut)
        self._totals = snapshot["totals"].numpy().copy()
        self._rescale()
