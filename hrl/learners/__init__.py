"""Networks, losses and one update. A learner knows no environment and no replay."""

from hrl.learners.base import Learner
from hrl.learners.discrete import DiscreteSAC, GumbelSAC, GumbelTD3
from hrl.learners.sac import SAC
from hrl.learners.td3 import TD3

LEARNERS: dict[str, type[Learner]] = {"TD3": TD3, "SAC": SAC}


def learner_class(algorithm: str, discrete: bool, central: bool) -> type[Learner]:
    """The form of `algorithm` for a kind of action, and for local or `central` critics."""
    if not discrete:
        return LEARNERS[algorithm]
    if algorithm == "TD3":
        return GumbelTD3
    return GumbelSAC if central else DiscreteSAC
