"""The policy to pass to `RLAlgorithm` for MAML-TRPO."""

from hrl.policies.meta import MetaPolicy

__all__ = ["FeedForwardPolicy"]


class FeedForwardPolicy(MetaPolicy):
    """One learner."""

    algorithm, hierarchical = "MAML-TRPO", False
