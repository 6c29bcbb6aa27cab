"""Hierarchical and multi-agent reinforcement learning in PyTorch.

The public names resolve on first use, so that importing `hrl` loads no torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hrl.algorithms.loading import load_policy
    from hrl.algorithms.off_policy import OffPolicyRLAlgorithm, RLAlgorithm
    from hrl.policies.method import Method

__version__ = "0.1.0"
__all__ = ["Method", "OffPolicyRLAlgorithm", "RLAlgorithm", "load_policy"]

_MODULES = {
    "Method": "hrl.policies.method",
    "OffPolicyRLAlgorithm": "hrl.algorithms.off_policy",
    "RLAlgorithm": "hrl.algorithms.off_policy",
    "load_policy": "hrl.algorithms.loading",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'hrl' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)
