"""A trial run of a user's road without agents, which finds out what drives on it.

It runs in a child process, since libsumo crashes its process on some files.
"""

import json
import re
import warnings
from collections import defaultdict
from collections.abc import Mapping
from contextlib import closing
from statistics import fmean
from typing import Any, NamedTuple

from hrl.envs.traffic import sumo
from hrl.envs.traffic.cache import cached
from hrl.envs.traffic.configuration import Period
from hrl.envs.traffic.simulator import ChildProcess, SimulatorDied
from hrl.errors import UserError, printable

_SHORTEST, _LONGEST = 300.0, 3600.0  # the limits of a trial's length in seconds, after the warm-up


class Fleet(NamedTuple):
    """The vehicles of one type."""

    due: list[float]  # when each entered the road or began to wait for room; none before the start
    edges: list[str]  # of their routes
    spacing: float  # the length of road that one takes up in a jam


class Trial(NamedTuple):
    """The traffic that a trial run found, from an episode's start on."""

    fleets: dict[str, Fleet]  # by type
    vehicles: float  # on the road, on average
    until: float
    goes_on: bool  # whether more vehicles depart after that


def trial(period: Period, horizon: int, defaults: dict[str, Any]) -> Trial:
    """Run the trial, or read it from the cache. Raises if SUMO fails or nothing drives."""
    configuration, rules = period.configuration, period.rules(horizon, defaults)
    options, end = rules["options"], rules["end"]
    until = period.start + min(max(horizon * period.action, _SHORTEST), _LONGEST)
    until = until if end is None else min(until, end)

    def run() -> bytes:
        try:
            return json.dumps(in_a_child(options, period.start, until)).encode()
        except SimulatorDied as death:
            raise UserError(
                f"SUMO's library crashes on {configuration.name} ({death}); run sumo on the same "
                "files, and correct what it warns of, such as a walk without a path"
            ) from None

    # Paths are left out, so that a copy of the files needs no trial of its own.
    recipe = [[*configuration.digests.values()], defaults, period.begin, period.start, until, end]
    fleets, vehicles, dropped = json.loads(cached(recipe, ".trial.json", run).read_bytes())
    if not fleets:
        raise UserError(
            f"no vehicle of {configuration.name} drives from {period.start:g} s to {until:g} s; "
            "check its departures, begin and scale, and the option warm_up"
        )
    period.refuse_if_nearly_empty(horizon)
    if dropped:
        warnings.warn(
            f"SUMO drops vehicles of {configuration.name}, such as {printable(dropped)}, since "
            "their file is not sorted by departure; sort it with SUMO's tool sort_routes.py",
            stacklevel=2,
        )
    demand = configuration.demand
    goes_on = until != end and (demand.open_ended or demand.last > until)
    return Trial({name: Fleet(*fleet) for name, fleet in fleets.items()}, vehicles, until, goes_on)


def in_a_child(*arguments: Any) -> Any:
    """Call `Survey.run` in a process of its own."""
    with closing(ChildProcess(Survey)) as child:
        return child.run(*arguments)


class Survey:
    """Counts the vehicles of a simulation."""

    def run(
        self, options: Mapping[str, Any], start: float, until: float
    ) -> tuple[dict[str, Fleet], float, str | None]:
        """The fleets between two times, their mean size, and any vehicle that SUMO dropped."""
        self._sumo = libsumo = sumo.load("libsumo")
        self._due: dict[str, list[float]] = defaultdict(list)
        self._edges: dict[str, set[str]] = defaultdict(set)
        self._spacing: dict[str, float] = {}
        simulation = libsumo.simulation
        with closing(self), sumo.captured_errors() as log:
            sumo.start(options, seed=0, warns=True)
            while simulation.getTime() < start:
                libsumo.simulationStep()
            self._count(libsumo.vehicle.getIDList(), start)
            moves, counts = False, [0]
            while simulation.getTime() < until:
                libsumo.simulationStep()
                moves = moves or any(map(libsumo.vehicle.getSpeed, libsumo.vehicle.getIDList()))
                self._count(simulation.getDepartedIDList(), start)
                counts.append(libsumo.vehicle.getIDCount())
            if not moves:  # parked cars alone are no traffic
                return {}, 0, None
            self._count(simulation.getPendingVehicles(), start)
            log.seek(0)
            dropped = re.search(r"sorted by departure time, ignoring ('.*')", log.read())
        fleets = {
            name: Fleet(due, sorted(self._edges[name]), self._spacing[name])
            for name, due in self._due.items()
        }
        return fleets, fmean(counts), dropped[1] if dropped else None

    def close(self) -> None:
        sumo.close()

    def _count(self, names: tuple[str, ...], start: float) -> None:
        vehicle, now = self._sumo.vehicle, self._sumo.simulation.getTime()
        for name in names:
            kind = sumo.type_of(vehicle, name)
            self._due[kind].append(max(now - vehicle.getDepartDelay(name), start))
            self._edges[kind].update(vehicle.getRoute(name))
            self._spacing[kind] = vehicle.getLength(name) + vehicle.getMinGap(name)
