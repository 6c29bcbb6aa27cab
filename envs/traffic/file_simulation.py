"""The simulation of a road that is given as files, where anything that SUMO offers may happen."""

from contextlib import suppress
from typing import Any

import numpy as np

from hrl.envs.traffic import sumo
from hrl.envs.traffic.road import HALTING_SPEED, Commands, Road, Sample, Traffic
from hrl.envs.traffic.simulation import Simulation

_PARKING, _AWAITS_A_LOAD = 2, 4 | 8  # bits of SUMO's stop state
_PLANS_PARKING = 1  # and of a planned stop's flags
_LONG_STOP = 3600.0  # seconds


class FileSimulation(Simulation):
    """A simulation in which vehicles may stop, park, teleport or give up, and limits change.

    A vehicle that is parked beside the road is left out of the traffic. One that stands at a
    scheduled stop on a lane stays in it, since others must see it, but adds nothing to the metrics.
    """

    def __init__(self, road: Road, seed: int) -> None:
        self._at_stops: set[str] | None = None
        self._unmoved: set[str] = set()  # at a stop ever since they entered
        self._gone: list[str] = []
        self._top = self._to_mean = np.zeros(0)
        super().__init__(road, seed)
        simulation = self._sumo.simulation
        removes = simulation.getOption("time-to-teleport.remove") == "true"
        self._removed = self._jam_teleports() if removes else None
        gives_up = not simulation.getOption("max-depart-delay").startswith("-")
        self._pending = set(simulation.getPendingVehicles()) if gives_up else None

    def step(self, commands: Commands) -> Traffic:
        self._gone, self._teleports = [], 0
        traffic = super().step(commands)
        traffic.gone, traffic.teleports = self._gone, self._teleports
        traffic.unmoved = len(self._unmoved.intersection(self._ids)) if self._unmoved else 0
        return traffic

    def _arrivals(self, crashed: tuple[str, ...]) -> list[str]:
        """A teleport that removes a vehicle, or carries it past its last edge, is no arrival."""
        teleported = self._sumo.simulation.getStartingTeleportIDList()
        self._teleports += len(teleported)
        arrivals = super()._arrivals(crashed + teleported)
        if self._removed is None:
            return arrivals
        # SUMO lists those that it removes from a jam as arrived, and tells only their number.
        before, self._removed = self._removed, self._jam_teleports()
        self._teleports += self._removed - before
        return arrivals[self._removed - before :]

    def _jam_teleports(self) -> int:
        """How many vehicles SUMO has teleported or removed so far for standing too long."""
        read, causes = self._sumo.simulation.getParameter, ("jam", "yield", "wrongLane")
        return sum(int(read("", f"stats.teleports.{cause}")) for cause in causes)

    def _sample(self, traffic: Traffic, waiting: int) -> Sample:
        if self._pending is not None:
            before, self._pending = self._pending, set(self._sumo.simulation.getPendingVehicles())
            self._gone += before - self._pending
        # SUMO's allowed speed heeds speed signs, limits by class and the vehicle's own top speed.
        allowed = np.fromiter(map(self._vehicle.getAllowedSpeed, self._ids), float, len(self._ids))
        top = self._top
        limit = np.where(allowed < top, np.minimum(allowed * self._to_mean, top), top)
        return traffic.sample(limit, waiting)

    def _read(self) -> Traffic:
        listed, (parked, stopped) = self._vehicle.getIDList(), self._stops()
        if parked:
            listed = tuple(name for name in listed if name not in parked)
        self._sync_vehicles(listed)
        traffic = self._measure()
        if stopped:  # a stop with a speed is only passed through
            traffic.at_stop = np.fromiter(map(stopped.__contains__, self._ids), bool, len(listed))
            traffic.at_stop &= traffic.speed < HALTING_SPEED
        return traffic

    def _stops(self) -> tuple[set[str], set[str]]:
        """The vehicles at a scheduled stop: those parked beside the road, and those on it."""
        simulation, parked, stopped = self._sumo.simulation, set[str](), set[str]()
        before = self._vehicle.getIDList() if self._at_stops is None else self._at_stops
        for name in (*before, *simulation.getStopStartingVehiclesIDList()):
            with suppress(self._sumo.TraCIException):  # it has arrived
                if state := self._vehicle.getStopState(name):
                    (parked if state & _PARKING else stopped).add(name)
        self._unmoved &= stopped
        for name in simulation.getDepartedIDList():
            if stop := self._stop_at_entry(name):
                (parked if stop.stopFlags & _PLANS_PARKING else stopped).add(name)
                self._unmoved.add(name)
        self._at_stops = parked | stopped
        return parked, stopped

    def _stop_at_entry(self, name: str) -> Any:
        """The stop at which a vehicle was inserted, if any. SUMO reports it only a step later."""
        vehicle = self._vehicle
        if vehicle.getSpeed(name) == 0:
            for stop in vehicle.getStops(name, 1):
                is_there = stop.startPos <= vehicle.getLanePosition(name) <= stop.endPos + 0.1
                if is_there and stop.lane == vehicle.getLaneID(name):
                    return stop
        return None

    def _replace_vehicles(self, kept: np.ndarray, new: list[str]) -> None:
        vehicle, types = self._vehicle, self._sumo.vehicletype
        if not kept.all():
            self._gone += [self._ids[i] for i in (~kept).nonzero()[0].tolist()]
        # Delay is measured with the type's mean speed factor, and not with each driver's own.
        to_mean = [
            types.getSpeedFactor(sumo.type_of(vehicle, name)) / vehicle.getSpeedFactor(name)
            for name in new
        ]
        self._top = np.concatenate([self._top[kept], [*map(vehicle.getMaxSpeed, new)]])
        self._to_mean = np.concatenate([self._to_mean[kept], to_mean])
        super()._replace_vehicles(kept, new)

    def _complete(self, traffic: Traffic) -> None:
        super()._complete(traffic)
        end, now = self.road.end, traffic.time
        standing, expected = self._at_stops or set(), self._sumo.simulation.getMinExpectedNumber()
        if expected <= len(standing) and standing.issuperset(self._ids):
            traffic.drained = expected == sum(self._is_expected_in_vain(v, now) for v in standing)
        traffic.ended = traffic.drained if end is None else now > end - self.road.dt / 2

    def _is_expected_in_vain(self, name: str, now: float) -> bool:
        """Whether SUMO waits for a vehicle whose stop outlasts the episode."""
        if self._vehicle.getStopState(name) & _AWAITS_A_LOAD:  # SUMO does not wait for these
            return False
        # A team's episode goes on past `stop` if it had to wait for its first agent.
        end = self.road.stop if now < self.road.stop else now + _LONG_STOP
        stops = self._vehicle.getStops(name, 1)
        return any(max(now + stop.duration, stop.until) >= end for stop in stops)
