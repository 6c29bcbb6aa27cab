"""The SARSA teams, to pass to `OffPolicyRLAlgorithm`."""

from hrl.multiagent.team import Team

__all__ = ["MultiFeedForwardPolicy", "MultiGoalConditionedPolicy"]


class MultiFeedForwardPolicy(Team):
    """A team of SARSA learners."""

    algorithm, hierarchical = "SARSA", False


class MultiGoalConditionedPolicy(Team):
    """A team of hierarchies, each with one SARSA learner per level."""

    algorithm, hierarchical = "SARSA", True
