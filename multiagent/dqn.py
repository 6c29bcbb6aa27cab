"""Independent Q-learning, to pass to `RLAlgorithm`. The learner is in `hrl.dqn`."""

from hrl.multiagent.team import Team


class MultiFeedForwardPolicy(Team):
    """A team of DQN policies."""

    algorithm, hierarchical = "DQN", False
