"""Goal-conditioned behavioural cloning (Lynch et al. 2019; Ghosh et al. 2021, arXiv:1912.06088).

An action is imitated for a goal that its episode reached later. Without goals it is plain cloning.
"""

from typing import Any

from hrl.agents.offline import OfflineAgent
from hrl.learners.base import Metrics
from hrl.learners.off_policy import Batch
from hrl.learners.offline import OfflineLearner


class GCBC(OfflineLearner):
    """Maximises the log-likelihood of the recorded actions."""

    def update(self, batch: Batch, *_: Any) -> Metrics:
        return self.imitate(batch.actor_input, batch.action)


LEARNER = GCBC


class FeedForwardPolicy(OfflineAgent):
    """A flat GCBC policy, to pass to `RLAlgorithm` with a `dataset`."""

    algorithm, hierarchical = "GCBC", False


class GoalConditionedPolicy(OfflineAgent):
    """The planner over a GCBC worker."""

    algorithm, hierarchical = "GCBC", True
