"""The TD3 policies, to pass to `OffPolicyRLAlgorithm`."""

from hrl.policies.policy import Policy

__all__ = ["FeedForwardPolicy", "GoalConditionedPolicy"]


class FeedForwardPolicy(Policy):
    """One TD3 learner."""

    algorithm, hierarchical = "TD3", False


class GoalConditionedPolicy(Policy):
    """A hierarchy with one TD3 learner per level."""

    algorithm, hierarchical = "TD3", True
