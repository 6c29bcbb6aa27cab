"""IPPO (de Witt et al. 2020, arXiv:2011.09533): PPO with shared parameters and local values.

`MultiAgentPPOConfig` and `SharingConfig` hold its settings. The learner is in `hrl.ppo`.
"""

from hrl.multiagent.team import Team


class MultiFeedForwardPolicy(Team):
    """An IPPO team, to pass to `RLAlgorithm`."""

    algorithm, hierarchical = "IPPO", False
