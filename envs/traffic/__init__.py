"""Traffic on SUMO. Importing this package loads neither SUMO nor PettingZoo."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hrl.envs.traffic.scenarios.own_road import Scenario

__all__ = ["Scenario"]


def __getattr__(name: str) -> Any:
    if name != "Scenario":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module("hrl.envs.traffic.scenarios.own_road").Scenario
