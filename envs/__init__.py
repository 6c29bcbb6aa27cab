"""Environments, imported as `hrl.envs`. Importing registers the built-in ones with Gymnasium."""

from hrl.envs.multi_task import MultiTask
from hrl.envs.registry import make, register

__all__ = ["MultiTask", "make", "register"]
