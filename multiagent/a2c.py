"""The team to pass to `RLAlgorithm` for A2C."""

from hrl.multiagent.team import Team

__all__ = ["MultiFeedForwardPolicy"]


class MultiFeedForwardPolicy(Team):
    """A team of such learners."""

    algorithm, hierarchical = "A2C", False
