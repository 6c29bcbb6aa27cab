"""h-baselines' settings whose features this version lacks.

They parse, so that its command lines get a clear answer, and any value but the default is refused.
"""

from dataclasses import dataclass
from typing import Any, TypeVar

from hrl.config.options import Config, setting

T = TypeVar("T")


def _planned(default: T, help: str, **details: Any) -> T:
    return setting(default, help, planned=True, **details)


@dataclass(frozen=True, kw_only=True)
class OnPolicyConfig(Config):
    """PPO and TRPO."""

    lam: float = _planned(0.95, "GAE's lambda")
    ent_coef: float | None = _planned(None, "weight of the entropy bonus")
    learning_rate: float = _planned(3e-4, "PPO's step size")
    n_minibatches: int = _planned(10, "PPO's minibatches per epoch")
    n_opt_epochs: int = _planned(10, "PPO's epochs per batch")
    vf_coef: float = _planned(0.5, "weight of PPO's value loss")
    max_grad_norm: float = _planned(0.5, "bound on PPO's gradient norm")
    cliprange: float = _planned(0.2, "PPO's clipping range")
    cliprange_vf: float | None = _planned(None, "PPO's clipping range for values")
    cg_iters: int = _planned(10, "TRPO's conjugate-gradient iterations")
    cg_damping: float = _planned(0.01, "TRPO's damping")
    vf_iters: int = _planned(3, "TRPO's value epochs")
    vf_stepsize: float = _planned(3e-4, "TRPO's step size for values")
    max_kl: float = _planned(0.01, "TRPO's bound on the KL divergence")
