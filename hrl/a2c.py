"""The policy to pass to `RLAlgorithm` for A2C."""

from hrl.policies.on_policy import OnPolicy

__all__ = ["FeedForwardPolicy"]


class FeedForwardPolicy(OnPolicy):
    """One learner."""

    algorithm, hierarchical = "A2C", False
