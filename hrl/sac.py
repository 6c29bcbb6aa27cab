"""The SAC policies, to pass to `OffPolicyRLAlgorithm`."""

from hrl.policies.policy import Policy

__all__ = ["FeedForwardPolicy", "GoalConditionedPolicy"]


class FeedForwardPolicy(Policy):
    """One SAC learner."""

    algorithm, hierarchical = "SAC", False


class GoalConditionedPolicy(Policy):
    """A hierarchy with one SAC learner per level."""

    algorithm, hierarchical = "SAC", True
