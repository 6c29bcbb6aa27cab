"""The team to pass to `RLAlgorithm` for your own learner, on fresh rollouts."""

from hrl.multiagent.team import Team

__all__ = ["MultiFeedForwardPolicy"]


class MultiFeedForwardPolicy(Team):
    """A team of such learners."""

    algorithm, hierarchical = "OWN", False
