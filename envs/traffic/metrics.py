"""The metrics that every traffic episode reports."""

from collections.abc import Sequence
from math import sqrt
from typing import NamedTuple

import numpy as np

from hrl.envs.traffic.road import HALTING_SPEED, Road, Sample, Traffic

_MG_PER_LITRE = 742_000  # of petrol
_MPG_TIMES_LITRES_PER_100_KM = 235.215
_LONGEST_TTC = 100.0  # seconds, which stand for vehicles that never close in
# The titles and units of the metrics that a summary shows, in its order.
SUMMARY = {
    "speed": ("speed", "m/s"),
    "outflow": ("outflow", "veh/h"),
    "delay": ("delay", "s"),
    "trip_delay": ("trip delay", "s"),
    "travel_time": ("travel time", "s"),
    "queue": ("queue", "veh"),
    "collisions": ("collisions", ""),
    "fuel": ("fuel", "l/100km"),
    "rms_accel": ("RMS accel", "m/s2"),
    "v_eq_frac_settled": ("settled/uniform", ""),
    "waiting_time": ("waiting", "s"),
    "teleports": ("teleports", ""),
    "controlled_share": ("controlled share", ""),
}


def fuel_rate(v: np.ndarray, acceleration: np.ndarray) -> np.ndarray:
    """Milligrams per second of SUMO's petrol car HBEFA3/PC_G_EU4, which coasts without fuel."""
    burning = (3014 + v * (299.3 * acceleration - 149 + 9.014 * v)) * (1 / 3.6)
    coasting = np.maximum(-0.0518381 * v, -0.107948 - 0.0129767 * v)
    return np.maximum(burning, 0) * ((acceleration >= coasting) | (v <= 0.5))


def rates(v: np.ndarray, acceleration: np.ndarray) -> tuple[np.ndarray, ...]:
    """What each vehicle adds per second to the first five of the `Totals`."""
    fuel, halting = fuel_rate(v, acceleration), v < HALTING_SPEED
    return v, fuel, acceleration * acceleration, np.abs(acceleration), halting


def closing_rate(v: np.ndarray, lead: np.ndarray, gap: np.ndarray) -> np.ndarray:
    """The inverse of the time to collision with the leader, were both to keep their speeds."""
    return (v - lead) / np.maximum(gap, 1e-3)


class Totals(NamedTuple):
    """An episode's integrals over vehicles and time, and its counts."""

    distance: float
    fuel: float
    squared_acceleration: float
    absolute_acceleration: float
    halting_seconds: float
    vehicle_seconds: float
    lost_seconds: float  # compared with driving at the speed limit
    seconds: float
    vehicles: int  # all that drove, or waited to enter
    passed: float  # arrivals, or laps of a closed road
    collisions: int
    teleports: int
    closing_rate: float | None  # the highest; None on a road whose gaps are not measured

    def report(self) -> dict[str, float]:
        """The metrics, in the units that docs/traffic.md gives."""
        driven = max(self.vehicle_seconds, 1e-9)
        fuel = self.fuel / _MG_PER_LITRE / max(self.distance, 1.0) * 100_000
        metrics = {
            "speed": self.distance / driven,
            "outflow": 3600 * self.passed / max(self.seconds, 1e-9),
            "delay": self.lost_seconds / max(self.vehicles, 1),
            "collisions": float(self.collisions),
            "fuel": fuel,
            "mpg": _MPG_TIMES_LITRES_PER_100_KM / fuel if fuel else 0.0,
            "rms_accel": sqrt(self.squared_acceleration / driven),
            "abs_accel": self.absolute_acceleration / driven,
            "queue": self.halting_seconds / max(self.seconds, 1e-9),
        }
        if self.closing_rate is not None:
            metrics["min_ttc"] = 1 / max(self.closing_rate, 1 / _LONGEST_TTC)
        return metrics


class Accumulator:
    """Accumulates an episode's totals. Samples are summed in bulk, which keeps a step cheap."""

    def __init__(self, road: Road, lap: float | None, collisions: int = 0) -> None:
        self.dt, self.lap = road.dt, lap
        self._sums = np.zeros(8)
        self._closing_rate = None if road.leaders == "never" else 0.0
        self._samples: list[Sample] = []
        self._waiting = self._unmoved = self._arrived = self._teleports = 0
        self._collisions = collisions
        self._present: Sequence[str] = ()
        self._gone: set[str] = set()  # by name, since a vehicle may park and come back
        self._controlled = self._under_way = 0

    def add_agents(self, traffic: Traffic, agents: np.ndarray) -> None:
        """Count the vehicles that are agents as an action begins."""
        stopped = traffic.at_stop
        self._controlled += len(agents) - (0 if stopped is None else int(stopped[agents].sum()))
        self._under_way += len(traffic.ids) - (0 if stopped is None else int(stopped.sum()))

    @property
    def controlled_share(self) -> float:
        """The share of the vehicles' time on the road in which they were agents."""
        return self._controlled / max(self._under_way, 1)

    def add(self, traffic: Traffic) -> None:
        """Add the simulation steps of one action."""
        self._samples += traffic.samples
        self._arrived += traffic.arrived
        self._collisions += len(traffic.collisions)
        self._teleports += traffic.teleports
        self._gone.update(traffic.gone)
        self._present, self._unmoved = traffic.ids, traffic.unmoved
        self._waiting = traffic.samples[-1].waiting
        if len(self._samples) >= 128:
            self._fold()

    def totals(self) -> Totals:
        self._fold()
        sums = (self._sums * self.dt).tolist()
        passed = sums[0] / self.lap if self.lap else self._arrived
        vehicles = len(self._gone.union(self._present)) - self._unmoved + self._waiting
        counts = vehicles, passed, self._collisions, self._teleports
        return Totals._make([*sums, *counts, self._closing_rate])

    def _fold(self) -> None:
        if not self._samples:
            return
        *columns, waiting = zip(*self._samples, strict=True)
        v, acceleration, limit, gap, lead = map(np.concatenate, columns)
        # A sign may close a lane with a limit of 0.
        lost = np.maximum(1 - v / np.maximum(limit, 1e-9), 0).sum() + sum(waiting)
        self._sums += [*(rate.sum() for rate in rates(v, acceleration)), len(v), lost, len(waiting)]
        if self._closing_rate is not None:
            self._closing_rate = float(closing_rate(v, lead, gap).max(initial=self._closing_rate))
        self._samples = []
