"""Where a simulation runs: in this process if libsumo is free, and otherwise in a child.

A second libsumo simulation in one process would silently replace the first.
"""

import os
import threading
import weakref
from contextlib import suppress
from typing import Any

from hrl.envs.traffic import sumo
from hrl.envs.traffic.file_simulation import FileSimulation
from hrl.envs.traffic.road import Commands, Road, Traffic
from hrl.envs.traffic.simulation import Simulation
from hrl.envs.workers.rpc import ProcessHost, WorkerDied, packed
from hrl.errors import UserError
from hrl.runtime import processes

_LIMIT = "HRL_MAX_SIMULATORS"

_lock = threading.RLock()
_open: set["_Local | ChildProcess"] = set()


class SimulatorDied(Exception):
    """A child process ended. The next `start` replaces it."""


def max_simulators() -> int:
    """How many simulations one process may have open, its own included."""
    text = os.environ.get(_LIMIT, "").strip() or "32"
    if not text.isdecimal() or int(text) < 1:
        raise UserError(f"{_LIMIT} is {text!r}; set it to a whole number of 1 or more")
    return int(text)


class Simulator:
    """Runs one environment's simulations. It holds a process from `start` until `close`."""

    def __init__(self) -> None:
        self._host: _Local | ChildProcess | None = None

    def start(self, road: Road, seed: int) -> Traffic:
        if self._host is None:
            self._host = _claim()
            self._release = weakref.finalize(self, _release, self._host, os.getpid())
        return self._call("start", road, seed)

    def step(self, commands: Commands) -> Traffic:
        """Simulate one action."""
        return self._call("step", commands)

    def finish(self, since: float) -> dict[str, float]:
        """End the simulation, and give the metrics of its trips; none if its process has died."""
        with suppress(SimulatorDied):
            return self._call("finish", since) if self._host else {}
        return {}

    def close(self) -> None:
        if self._host is not None:
            self._host = None
            self._release()

    def _call(self, method: str, *arguments: Any) -> Any:
        assert self._host
        try:
            return self._host.run(method, *arguments)
        except BaseException:  # even an interrupt leaves the simulation, or the pipe, half way
            self.close()
            raise


def _claim() -> "_Local | ChildProcess":
    with _lock:
        if len(_open) >= max_simulators():
            raise UserError(
                f"the limit of {max_simulators()} SUMO simulations at once is reached; "
                f"use fewer environments (--num_envs), close some, or raise {_LIMIT}"
            )
        ours = any(isinstance(host, _Local) for host in _open)
        host = ChildProcess(_Local) if ours or sumo.load("libsumo").isLoaded() else _Local()
        _open.add(host)
        return host


def _release(host: "_Local | ChildProcess", owner: int) -> None:
    if os.getpid() == owner:  # a forked copy of an environment owns nothing
        with _lock:
            host.close()
            _open.discard(host)


class _Local:
    def run(self, method: str, *arguments: Any) -> Any:
        try:
            if method != "start":
                return getattr(self._simulation, method)(*arguments)
            self.close()
            kind = FileSimulation if arguments[0].from_files else Simulation
            self._simulation: Simulation = kind(*arguments)
            return self._simulation.traffic
        except sumo.load("libsumo").FatalTraCIError as error:  # SUMO reads route files as it goes
            raise sumo.refusal(str(error)) from error

    def close(self) -> None:
        sumo.close()


class ChildProcess(ProcessHost):
    """A process that SUMO may crash. It holds one object of `kind`, whose `run` it calls."""

    def __init__(self, kind: type) -> None:
        super().__init__(packed(kind), OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
        self._is_built = False

    def run(self, *arguments: Any) -> Any:
        try:
            if not self._is_built:
                self._is_built = self.receive() is None
            self.send("run", *arguments)
            return self.receive()
        except WorkerDied as error:
            ending = processes.ending(self.process.returncode)
            raise SimulatorDied(f"the SUMO process {self.process.pid} {ending}") from error

    def close(self) -> None:
        processes.end(self.process, patience=0)
        self.dismiss()
