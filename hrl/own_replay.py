"""The policy to pass to `RLAlgorithm` for your own learner, on replay."""

from hrl.policies.policy import Policy

__all__ = ["FeedForwardPolicy"]


class FeedForwardPolicy(Policy):
    """One learner."""

    algorithm, hierarchical = "OWN-REPLAY", False
