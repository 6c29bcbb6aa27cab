"""Traffic on SUMO. Importing this package loads neither SUMO nor PettingZoo."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hrl.envs.traffic.scenarios.own_road import Scenario
    from hrl.envs.traffic.scenarios.signals import SignalScenario

__all__ = ["Scenario", "SignalScenario"]
_MODULES = {"Scenario": "own_road", "SignalScenario": "signals"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"hrl.envs.traffic.scenarios.{_MODULES[name]}"), name)
