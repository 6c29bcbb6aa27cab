"""Hierarchical and multi-agent reinforcement learning in PyTorch.

The public names resolve on first use, so that importing `hrl` loads no torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hrl.algorithms.algorithm import OffPolicyRLAlgorithm, RLAlgorithm
    from hrl.algorithms.loading import load_policy
    from hrl.algorithms.supervised import SupervisedTrainer
    from hrl.learners.own import Learner
    from hrl.policies.method import Method

__version__ = "0.1.0"
__all__ = [
    "Learner",
    "Method",
    "OffPolicyRLAlgorithm",
    "RLAlgorithm",
    "SupervisedTrainer",
    "load_policy",
]

_MODULES = {
    "Learner": "hrl.learners.own",
    "Method": "hrl.policies.method",
    "OffPolicyRLAlgorithm": "hrl.algorithms.algorithm",
    "RLAlgorithm": "hrl.algorithms.algorithm",
    "SupervisedTrainer": "hrl.algorithms.supervised",
    "load_policy": "hrl.algorithms.loading",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'hrl' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)
