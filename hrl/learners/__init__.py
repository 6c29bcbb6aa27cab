"""Networks, losses and one update. A learner knows no environment and no replay."""

from hrl.config.levels import LevelConfig, SARSAConfig
from hrl.errors import UserError
from hrl.learners.base import Learner
from hrl.learners.discrete import DiscreteSAC, GumbelSAC, GumbelTD3
from hrl.learners.sac import SAC
from hrl.learners.sarsa import SARSA, StochasticSARSA
from hrl.learners.td3 import TD3


def learner_class(
    config: LevelConfig, discrete: bool = False, central: bool = False
) -> type[Learner]:
    """The learner that `config` is for, given the kind of action and local or `central` critics."""
    if isinstance(config, SARSAConfig):
        if discrete:
            raise UserError("SARSA needs continuous actions, and these are discrete; use SAC")
        return StochasticSARSA if config.stochastic else SARSA
    if not config.is_stochastic:
        return GumbelTD3 if discrete else TD3
    if not discrete:
        return SAC
    return GumbelSAC if central else DiscreteSAC
