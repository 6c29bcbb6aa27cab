"""The SAC teams, to pass to `OffPolicyRLAlgorithm`."""

from hrl.multiagent.team import Team

__all__ = ["MultiFeedForwardPolicy", "MultiGoalConditionedPolicy"]


class MultiFeedForwardPolicy(Team):
    """A team of SAC learners."""

    algorithm, hierarchical = "SAC", False


class MultiGoalConditionedPolicy(Team):
    """A team of hierarchies, each with one SAC learner per level."""

    algorithm, hierarchical = "SAC", True
