"""The policy to pass to `RLAlgorithm` for TRPO."""

from hrl.policies.on_policy import OnPolicy

__all__ = ["FeedForwardPolicy"]


class FeedForwardPolicy(OnPolicy):
    """One learner."""

    algorithm, hierarchical = "TRPO", False
