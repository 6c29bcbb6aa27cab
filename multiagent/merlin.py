"""The team to pass to `RLAlgorithm` for MERLIN."""

from hrl.multiagent.team import Team

__all__ = ["MultiFeedForwardPolicy"]


class MultiFeedForwardPolicy(Team):
    """A team of such learners."""

    algorithm, hierarchical = "MERLIN", False
