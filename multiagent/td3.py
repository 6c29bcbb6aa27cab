"""The TD3 teams, to pass to `OffPolicyRLAlgorithm`."""

from hrl.multiagent.team import Team

__all__ = ["MultiFeedForwardPolicy", "MultiGoalConditionedPolicy"]


class MultiFeedForwardPolicy(Team):
    """A team of TD3 learners."""

    algorithm, hierarchical = "TD3", False


class MultiGoalConditionedPolicy(Team):
    """A team of hierarchies, each with one TD3 learner per level."""

    algorithm, hierarchical = "TD3", True
