"""The team to pass to `RLAlgorithm` for TRAC."""

from hrl.multiagent.team import Team

__all__ = ["MultiFeedForwardPolicy"]


class MultiFeedForwardPolicy(Team):
    """A team of such learners."""

    algorithm, hierarchical = "TRAC", False
