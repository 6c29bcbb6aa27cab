"""The policy to pass to `RLAlgorithm` for your own learner, on fresh rollouts."""

from hrl.policies.on_policy import OnPolicy

__all__ = ["FeedForwardPolicy"]


class FeedForwardPolicy(OnPolicy):
    """One learner."""

    algorithm, hierarchical = "OWN", False
