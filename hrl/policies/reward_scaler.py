"""Reward normalisation by exponential averages."""

import numpy as np

from hrl.replay.buffer import Step

RATE = 0.001


class RewardScaler:
    """Keeps a mean and a variance for each stream, task and component of the reward.

    Args:
        task_id: the entries of the observation's one-hot id, if it has one.
    """

    def __init__(self, streams: int, task_id: range, components: int) -> None:
        self._task_id = task_id
        self.moments = np.zeros((2, streams, len(task_id) or 1, components))
        self.moments[1] = 1

    def scaled(self, step: Step) -> Step:
        """`step`, with each reward over its running deviation. The mean is not taken off."""
        streams, rewards = np.flatnonzero(step.present), step.reward.copy()
        tasks = step.observation[streams][:, self._task_id].argmax(1) if self._task_id else 0
        by_component = rewards.reshape(len(rewards), -1)
        reward, (mean, variance) = by_component[streams], self.moments[:, streams, tasks]
        mean = (1 - RATE) * mean + RATE * reward
        variance = (1 - RATE) * variance + RATE * (reward - mean) ** 2
        self.moments[:, streams, tasks] = mean, variance
        by_component[streams] = reward / (np.sqrt(variance) + 1e-8)
        return step._replace(reward=rewards)
