"""What a traffic light sees of the queues before it, where its incoming lanes are short.

A network from OpenStreetMap often has incoming lanes of a few metres, since an edge ends wherever
a lane is added. A light that sees only those misses its queues, and learns to starve them. So a
short lane also counts the vehicles upstream that are heading for it.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from statistics import fmean
from typing import Any

from hrl.envs.traffic.road import HALTING_SPEED, Traffic


class Approaches:
    """The vehicles within `length` of a light that have not reached its incoming lanes yet.

    Its camel-case methods stand in for libsumo's, so that sumo-rl counts them too.

    Attributes:
        heading_for: the short incoming lane of each such vehicle.
    """

    def __init__(self, libsumo: Any, lights: Sequence[str], length: float) -> None:
        self._lane, self._vehicle, self._length = libsumo.lane, libsumo.vehicle, length
        self._incoming = {
            (light, index): links[0][0]
            for light in lights
            for index, links in enumerate(libsumo.trafficlight.getControlledLinks(light))
            if links
        }
        controlled = set(self._incoming.values())
        self._short = {lane for lane in controlled if self._lane.getLength(lane) < length}
        self._upstream = self._lanes_before(self._short, controlled) if self._short else set()
        self.heading_for: Mapping[str, str] = {}
        self._before: Mapping[str, list[str]] = {}

    def _lanes_before(self, ends: Collection[str], controlled: Collection[str]) -> set[str]:
        """The lanes that end within reach of the stop lines of `ends`, with no light between."""
        feeders = defaultdict(list)
        for lane in self._lane.getIDList():
            for target, _, _, _, junction_lane, *_ in self._lane.getLinks(lane):
                feeders[junction_lane or target].append(lane)
        nearest: dict[str, float] = {}
        waiting = [(lane, 0.0) for lane in ends]
        while waiting:
            lane, distance = waiting.pop()
            distance += self._lane.getLength(lane)
            for feeder in feeders[lane]:
                if feeder not in controlled and distance < nearest.get(feeder, self._length):
                    nearest[feeder] = distance
                    waiting.append((feeder, distance))
        edges = set(map(self._lane.getEdgeID, nearest))  # a vehicle may still change lanes
        return {lane for lane in self._lane.getIDList() if self._lane.getEdgeID(lane) in edges}

    def update(self, traffic: Traffic) -> None:
        """Find the vehicles as they are now."""
        self.heading_for, self._before = {}, defaultdict(list)
        for name, lane in zip(traffic.ids, traffic.lanes, strict=True):
            if lane in self._upstream:
                for light, link, distance, _ in self._vehicle.getNextTLS(name)[:1]:
                    ahead = self._incoming.get((light, link), "")
                    if ahead in self._short and distance <= self._length:
                        self.heading_for[name] = ahead
                        self._before[ahead].append(name)

    def getLength(self, lane: str) -> float:
        return self._length if lane in self._short else self._lane.getLength(lane)

    def getLastStepVehicleIDs(self, lane: str) -> list[str]:
        return [*self._lane.getLastStepVehicleIDs(lane), *self._before.get(lane, ())]

    def getLastStepVehicleNumber(self, lane: str) -> int:
        return self._lane.getLastStepVehicleNumber(lane) + len(self._before.get(lane, ()))

    def getLastStepHaltingNumber(self, lane: str) -> int:
        speeds = map(self._vehicle.getSpeed, self._before.get(lane, ()))
        return self._lane.getLastStepHaltingNumber(lane) + sum(v < HALTING_SPEED for v in speeds)

    def getLastStepLength(self, lane: str) -> float:
        if lane not in self._before:
            return self._lane.getLastStepLength(lane)
        return fmean(map(self._vehicle.getLength, self.getLastStepVehicleIDs(lane)))

    def getLaneID(self, vehicle: str) -> str:
        return self.heading_for.get(vehicle) or self._vehicle.getLaneID(vehicle)
