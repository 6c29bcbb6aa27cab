"""MAPPO (Yu et al. 2022, arXiv:2103.01955): IPPO with a centralised value function.

`hrl.multiagent.maddpg` builds that function's inputs. The learner is in `hrl.ppo`.
"""

from hrl.multiagent.team import Team


class MultiFeedForwardPolicy(Team):
    """A MAPPO team, to pass to `RLAlgorithm`."""

    algorithm, hierarchical = "MAPPO", False
