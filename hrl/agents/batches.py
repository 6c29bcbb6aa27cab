"""From replay to a learner's batch: sample, relabel, then compute rewards and inputs."""

from functools import partial

import torch
from torch import Generator, Tensor

from hrl.agents.rewards import GoalRewards, ReturnScaler, Rewards, stored_rewards
from hrl.envs.adapters.goal_rules import GoalRules
from hrl.hierarchy.controller import Controller
from hrl.hierarchy.her import movement_weights, relabel_task_goals
from hrl.hierarchy.level import Level
from hrl.hierarchy.method import require_shape
from hrl.hierarchy.sample import Sample
from hrl.learners.off_policy import Batch
from hrl.replay.buffer import Replay
from hrl.replay.datasets import Dataset
from hrl.replay.sampling import Draw, Sampler
from hrl.replay.windows import Steps, Windows, n_step_return


class Batches:
    """Makes each level's minibatches.

    Args:
        reward_scale: multiplies the environment's rewards.
        rules: the environment's reward and termination functions, if goals are relabelled.
    """

    def __init__(
        self, controller: Controller, replay: Replay, reward_scale: float, rules: GoalRules | None
    ) -> None:
        self.controller, self.replay, self.reward_scale = controller, replay, reward_scale
        self.config = controller.settings.experience
        hierarchy = controller.settings.hierarchy
        cost_key = hierarchy.cost_key if hierarchy else None
        self._cost = None if cost_key is None else controller.task.find(cost_key, "cost_key")[0]
        self.generator = Generator(replay.device)
        self.samplers = self._samplers_of(replay)
        self.recorded: list[Sampler] = []  # those of a data set, if there is one
        self.goal_rewards = self.return_scaler = None
        if self.config.normalize_returns:
            gamma = controller.settings.levels[0].gamma ** (1 / controller.settings.periods[0])
            self.return_scaler = ReturnScaler(replay.streams, gamma, replay.device)
        if self.config.recomputing:
            self.goal_rewards = GoalRewards(controller, replay, reward_scale, rules)

    def _samplers_of(self, replay: Steps) -> list[Sampler]:
        controller = self.controller
        samplers = [Sampler(replay, *each) for each in enumerate(controller.settings.levels)]
        weight, goals = self.config.still_sample_weight, controller.context
        if weight < 1 and self.config.context_hindsight_rate and goals is not None:
            preference = partial(movement_weights, replay, goals, controller.scaler, weight)
            samplers[0].preference = preference
        return samplers

    def add_dataset(self, dataset: Dataset) -> None:
        self.recorded = self._samplers_of(dataset)

    def sampler(self, level: int, recorded: bool) -> Sampler:
        """The level's sampler of the data set, or of replay."""
        return (self.recorded if recorded else self.samplers)[level]

    def draw(self, level: int, recorded: bool = False, rows: Tensor | None = None) -> Sample:
        """A relabelled sample of the level's batch size, from the data set or from replay.

        Args:
            rows: those to take, in place of drawing some.
        """
        controller, sampler = self.controller, self.sampler(level, recorded)
        draw = sampler.draw(self.generator) if rows is None else Draw(rows)
        sample = original = self.read(level, draw.rows, recorded)._replace(draw=draw)
        if level == 0 and self.goal_rewards and controller.context is not None:
            sample = relabel_task_goals(sample, controller.context, self.config, self.generator)
            sample = self.goal_rewards.with_possible_goals(sample)
        if controller.method is not None:
            sample = controller.method.relabel(sample, self.generator)._replace(draw=draw)
        if sample.terminal is None or sample.target is None or original.target is None:
            return sample
        goal = torch.where(sample.terminal.unsqueeze(-1), original.target, sample.target)
        return sample._replace(target=goal)

    def read(self, level: int, rows: Tensor, recorded: bool = False) -> Sample:
        """The decisions that began at `rows`, as they happened."""
        replay = self.recorded[level].replay if recorded else self.replay
        windows = Windows(replay, level, rows, self.controller.settings.levels[level].n_step)
        goal = next_goal = None
        if level:  # a subgoal outlives its period here, so that the level bootstraps through it
            goal = next_goal = windows.at_start(f"target_{level - 1}")
        elif self.controller.context is not None:
            goal = self.controller.context_of(windows.before[:, 0])
            next_goal = self.controller.context_of(windows.after[:, -1])
        return Sample(level, windows, windows.at_start(f"action_{level}"), goal, next_goal)

    def batch(self, sample: Sample) -> Batch:
        """The learner's minibatch for `sample`: inputs, n-step rewards and discounts."""
        windows, inputs = sample.windows, self.controller.levels[sample.level].inputs
        rewards, reached, stops = self._rewards(sample)
        valid = windows.valid
        if reached is not None:  # nothing counts after the decision that reaches the goal
            stops = reached.any(1) if stops is None else stops | reached.any(1)
            valid = None if valid is None else valid & (reached.cumsum(1) == reached)
        reward, discount = n_step_return(rewards, valid, inputs.config.gamma)
        if sample.terminal is not None and sample.terminal_reward is not None:
            reward = torch.where(sample.terminal, sample.terminal_reward, reward)
            stops = sample.terminal if stops is None else stops | sample.terminal
        progress = windows.at_start("progress") if inputs.fingerprint else None
        before = inputs(windows.before[:, 0], sample.target, progress)
        after = inputs(windows.after[:, -1], sample.next_goal, progress)
        has_own_goal = sample.actor_goal is not None
        return Batch(
            actor_input=inputs(sample.observation, sample.actor_goal) if has_own_goal else before,
            critic_input=before,
            action=sample.action,
            reward=reward,
            discount=discount if stops is None else discount.masked_fill(stops, 0),
            weight=sample.draw.weight if sample.draw else None,
            next_actor_input=after,
            next_critic_input=after,
            trace=trace(sample, inputs.config.td_lambda),
            first_states=first_states(
                windows.first_rows[:, 0], self.controller.levels[sample.level]
            ),
            followed_by=followed_by(sample) if inputs.config.is_on_policy else None,
            max_value=self.goal_rewards.max_value(sample) if self.goal_rewards else None,
        )

    def _rewards(self, sample: Sample) -> Rewards:
        """The task's rewards at the top level, and intrinsic ones below it."""
        if sample.level == 0 and self.goal_rewards:
            return self.goal_rewards.rewards(sample)
        if sample.level == 0:
            stored, scaler = stored_rewards(sample, self.reward_scale), self.return_scaler
            return stored._replace(rewards=scaler.scale * stored.rewards) if scaler else stored
        windows, method, subgoal = sample.windows, self.controller.method, sample.target
        assert method is not None
        assert subgoal is not None
        rewards = method.decision_rewards(sample.level, windows, subgoal)
        require_shape("decision_rewards", rewards, windows.first_rows.shape)
        if self._cost is not None:
            rewards = rewards - windows.total(windows.path[1][..., self._cost].sum(-1))
        reached = method.is_terminal(sample.level, windows.after, subgoal[:, None])
        if reached is not None:
            require_shape("is_terminal", reached, rewards.shape)
        stops = windows.terminated if method.stops_at_termination(sample.level) else None
        return Rewards(rewards, reached, stops)


def trace(sample: Sample, td_lambda: float) -> Tensor | None:
    """[W, L - 1] lambda where the next decision continues this one's return, and otherwise 0."""
    if not td_lambda or sample.draw is None or sample.draw.valid is None:
        return None
    shape, goes_on = sample.draw.valid.shape, sample.draw.valid[:, 1:]
    if sample.target is not None and sample.next_goal is not None:  # under the same goal
        goal, next_goal = (x.unflatten(0, shape) for x in (sample.target, sample.next_goal))
        goes_on = goes_on & (goal[:, 1:] == next_goal[:, :-1]).all(-1)
    if sample.terminal is not None:
        goes_on = goes_on & ~sample.terminal.view(shape)[:, 1:]
    return td_lambda * goes_on


def first_states(rows: Tensor, level: Level) -> tuple[Tensor, Tensor] | None:
    """[W, S] the actor's and the critics' hidden states as each window of [W L] `rows` starts."""
    if level.recurrent is None:
        return None
    rows = rows[:: level.config.window]
    actor, critics = level.recurrent.actor_at(rows), level.recurrent.critics_at(rows)
    if level.config.stored_state:
        return actor, critics
    return torch.zeros_like(actor), torch.zeros_like(critics)


def followed_by(sample: Sample) -> tuple[Tensor, Tensor]:
    """For SARSA: [B] whether the level acted again for the same goal, and that [B, A] action."""
    replay, last, level = sample.windows.replay, sample.windows.last_rows[:, -1], sample.level
    assert isinstance(replay, Replay)
    following = replay.later(last, 1)
    known = ~replay.get("ended", last) & (
        following // replay.streams != replay.time % replay.length
    )
    if level:
        known = known & (replay.get(f"age_{level - 1}", following) > 0)
    return known, replay.get(f"action_{level}", following)
