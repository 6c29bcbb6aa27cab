"""The SARSA policies, to pass to `OffPolicyRLAlgorithm`."""

from hrl.policies.policy import Policy

__all__ = ["FeedForwardPolicy", "GoalConditionedPolicy"]


class FeedForwardPolicy(Policy):
    """One SARSA learner."""

    algorithm, hierarchical = "SARSA", False


class GoalConditionedPolicy(Policy):
    """A hierarchy with one SARSA learner per level."""

    algorithm, hierarchical = "SARSA", True
