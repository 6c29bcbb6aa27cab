"""Networks, losses and one update. A learner knows no environment and no replay."""

from hrl.learners.base import Learner
from hrl.learners.sac import SAC
from hrl.learners.td3 import TD3

LEARNERS: dict[str, type[Learner]] = {"TD3": TD3, "SAC": SAC}
