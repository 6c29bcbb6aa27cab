"""The DDPG teams, to pass to `OffPolicyRLAlgorithm`."""

from hrl.multiagent.team import Team

__all__ = ["MultiFeedForwardPolicy", "MultiGoalConditionedPolicy"]


class MultiFeedForwardPolicy(Team):
    """A team of DDPG learners."""

    algorithm, hierarchical = "DDPG", False


class MultiGoalConditionedPolicy(Team):
    """A team of hierarchies, each with one DDPG learner per level."""

    algorithm, hierarchical = "DDPG", True
