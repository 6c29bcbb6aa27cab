"""The DDPG policies, to pass to `OffPolicyRLAlgorithm`."""

from hrl.policies.policy import Policy

__all__ = ["FeedForwardPolicy", "GoalConditionedPolicy"]


class FeedForwardPolicy(Policy):
    """One DDPG learner."""

    algorithm, hierarchical = "DDPG", False


class GoalConditionedPolicy(Policy):
    """A hierarchy with one DDPG learner per level."""

    algorithm, hierarchical = "DDPG", True
