"""The policy to pass to `RLAlgorithm` for MAML-PPO."""

from hrl.policies.meta import MetaPolicy

__all__ = ["FeedForwardPolicy"]


class FeedForwardPolicy(MetaPolicy):
    """One learner."""

    algorithm, hierarchical = "MAML-PPO", False
