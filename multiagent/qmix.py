"""QMIX (Rashid et al. 2018, arXiv:1803.11485): a monotonic mixer over DQN agents."""

from hrl.multiagent.mixers import MonotonicMixer
from hrl.multiagent.mixing import MixingTeam


class MultiFeedForwardPolicy(MixingTeam):
    """A QMIX team, to pass to `RLAlgorithm`."""

    algorithm, hierarchical, mixer_class = "QMIX", False, MonotonicMixer
