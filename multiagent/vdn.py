"""VDN (Sunehag et al. 2018, arXiv:1706.05296): the team's Q-value is the sum of DQN agents'."""

from hrl.multiagent.mixers import SumMixer
from hrl.multiagent.mixing import MixingTeam


class MultiFeedForwardPolicy(MixingTeam):
    """A VDN team, to pass to `RLAlgorithm`."""

    algorithm, hierarchical, mixer_class = "VDN", False, SumMixer
