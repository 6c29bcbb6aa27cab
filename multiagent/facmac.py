"""FACMAC (Peng et al. 2021, arXiv:2003.06709): QMIX's mixer over TD3's critics."""

from hrl.multiagent.mixers import MonotonicMixer
from hrl.multiagent.mixing import MixingTeam


class MultiFeedForwardPolicy(MixingTeam):
    """A FACMAC team, to pass to `RLAlgorithm`."""

    algorithm, hierarchical, mixer_class = "FACMAC", False, MonotonicMixer
