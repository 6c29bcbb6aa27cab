"""One episode on libsumo, which holds a single simulation per process: see `simulator`."""

from collections.abc import Sequence
from contextlib import suppress
from hashlib import blake2b
from itertools import compress
from math import sqrt
from typing import Any

import numpy as np

from hrl.envs.traffic import sumo
from hrl.envs.traffic.drivers import CONTROLLERS, approach_speed, failsafe, idm
from hrl.envs.traffic.outputs import Outputs
from hrl.envs.traffic.road import AUTOMATED, HUMAN, VEHICLE_LENGTH, Commands, Road, Sample, Traffic
from hrl.envs.traffic.signal_control import SignalControl

LOOKAHEAD = 1000.0  # how far ahead a leader is looked for
_BY_SUMO = -1.0  # as a speed, hands the vehicle back
_COLOURS = {"r": "r", "u": "r", "y": "y", "Y": "y"}  # of SUMO's states; "u" is red with yellow


class Simulation:
    """A running simulation. Its `traffic` depends only on the road, the seed and the commands."""

    def __init__(self, road: Road, seed: int) -> None:
        self.road, self._seed = road, seed
        self._sumo = sumo.load("libsumo")
        self._vehicle = self._sumo.vehicle
        stepping = {"step-length": road.dt, "step-method.ballistic": road.ballistic}
        self._outputs = Outputs(road.outputs, road.emissions)
        options = self._outputs.options({**road.options, **({} if road.from_files else stepping)})
        with sumo.captured_errors():
            sumo.start(options, seed)
        self._lanes = Lanes(self._sumo, road)
        self._noise = np.random.default_rng(seed)
        make_controller = CONTROLLERS.get(road.control)
        self._controller = make_controller(road.dt) if make_controller else None
        self._signals = SignalControl(self._sumo, road) if road.signals else None
        self._lights = self._sumo.trafficlight.getIDList()
        self._commanded: dict[str, int] = {}  # their own lane-change modes
        self._colliding: list[tuple[str, str]] = []

        self._listed: tuple[str, ...] = ()
        self._ids: list[str] = []
        self._index: dict[str, int] = {}
        self._automated = np.zeros(0, bool)
        self._min_gap = self._speed = np.zeros(0)
        self._leader = np.zeros(0, int)
        self._place()
        self.traffic = self._read()
        for _ in range(road.warm_up):
            self._advance(Commands())
        self._complete(self.traffic)

    def step(self, commands: Commands) -> Traffic:
        """Simulate one action."""
        self._prepare(commands)
        simulation, closed = self._sumo.simulation, self.road.closed
        samples, collisions, arrived, waiting = [], [], [], 0
        for _ in range(self.road.substeps):
            traffic = self._advance(commands)
            crashed = simulation.getCollidingVehiclesIDList()
            if crashed or self._colliding:  # SUMO lists a collision for as long as it lasts
                ongoing = self._colliding
                self._colliding = [(c.collider, c.victim) for c in simulation.getCollisions()]
                collisions += [pair for pair in self._colliding if pair not in ongoing]
            if not closed:
                arrived += self._arrivals(crashed)
                waiting = int(simulation.getParameter("", "stats.vehicles.waiting"))
            samples.append(self._sample(traffic, waiting))
        traffic.samples, traffic.collisions = samples, collisions
        traffic.gone, traffic.arrived = arrived, len(arrived)
        self._complete(traffic)
        return traffic

    def finish(self, since: float) -> dict[str, float]:
        """End the simulation, and give the metrics of the trips that were not over at `since`."""
        sumo.close()
        return self._outputs.trip_metrics(since, self.road.closed)

    def _arrivals(self, crashed: tuple[str, ...]) -> list[str]:
        return [name for name in self._sumo.simulation.getArrivedIDList() if name not in crashed]

    def _sample(self, traffic: Traffic, waiting: int) -> Sample:
        return traffic.sample(self._limit, waiting)

    def _place(self) -> None:
        for placed in self.road.start:
            kind = AUTOMATED if placed.automated else HUMAN
            self._vehicle.add(placed.id, next(iter(self.road.routes)), kind)
            self._vehicle.moveTo(placed.id, *self._lanes.find(placed.position, placed.lane))
            self._vehicle.setPreviousSpeed(placed.id, placed.speed, 0.0)
        self._sync_vehicles(tuple(placed.id for placed in self.road.start))

    def _prepare(self, commands: Commands) -> None:
        """Send SUMO the commands that are given once per action."""
        vehicle, road = self._vehicle, self.road
        if self._signals:
            self._signals.choose(commands.lights)
        else:
            for light, state in commands.lights.items():
                self._sumo.trafficlight.setRedYellowGreenState(light, state)
        if road.control == "top_speed":
            for name, change in zip(commands.vehicles, commands.values.tolist(), strict=True):
                limit = self._limit[self._index[name]]
                vehicle.setMaxSpeed(name, min(max(vehicle.getMaxSpeed(name) + change, 0.01), limit))
        elif not road.humans:
            self._hand_over(commands)
        for name, shift in zip(commands.vehicles, commands.lane_shifts, strict=False):
            if shift:
                vehicle.changeLaneRelative(name, shift, road.dt * road.substeps)

    def _hand_over(self, commands: Commands) -> None:
        """Take vehicles from SUMO's drivers, and give back those that get no more commands."""
        vehicle, mode = self._vehicle, self.road.commanded_lane_change_mode
        before, self._commanded = self._commanded, {}
        for name in commands.vehicles:
            if name not in before:
                before[name] = vehicle.getLaneChangeMode(name)
                if mode is not None:
                    vehicle.setLaneChangeMode(name, mode)
            self._commanded[name] = before.pop(name)
        for name, own_mode in before.items():
            # SUMO still knows a vehicle that it teleports, but not one that has arrived.
            with suppress(self._sumo.TraCIException):
                vehicle.setSpeed(name, _BY_SUMO)
                vehicle.setLaneChangeMode(name, own_mode)

    def _advance(self, commands: Commands) -> Traffic:
        if self._controller and (self.road.humans or commands.vehicles):
            self._drive(commands)
        self._sumo.simulationStep()
        if self._signals:
            self._signals.tick()
        self.traffic = self._read()
        return self.traffic

    def _drive(self, commands: Commands) -> None:
        """Set the next speed of the commanded vehicles, and of humans if our IDM drives them."""
        road, index, traffic = self.road, self._index, self.traffic
        v, gap, lead = traffic.speed, traffic.gap, traffic.speed[traffic.leader]
        names, values = commands.vehicles, commands.values
        if not all(here := [name in index for name in names]):  # some left during this action
            names, values = [name for name in names if name in index], values[here]
        commanded = np.array([index[name] for name in names], int)

        acceleration = idm(road.humans, v, lead, gap) if road.humans else np.zeros(len(v))
        if road.humans and road.humans.noise:
            acceleration += road.humans.noise * sqrt(road.dt) * self._noise.standard_normal(len(v))
        if names and self._controller:
            state = v[commanded], lead[commanded], gap[commanded]
            acceleration[commanded] = self._controller(names, values, *state)
        wanted = v + acceleration * road.dt
        if road.failsafe:
            limit = self._limit
            if road.slow_point:
                limit = np.minimum(limit, approach_speed(traffic.position, *road.slow_point))
            wanted = failsafe(wanted, v, lead, gap, limit, road.dt)
        wanted = np.maximum(wanted, 0)

        if road.humans:
            driven_by_sumo = self._lanes.driven_by_sumo[self._rows]
            driven_by_sumo[commanded] = False
            wanted[driven_by_sumo] = _BY_SUMO
            names = self._ids
        else:
            wanted = wanted[commanded]
        set_speed = self._vehicle.setSpeed
        for name, speed in zip(names, wanted.tolist(), strict=True):
            set_speed(name, speed)

    def _read(self) -> Traffic:
        if not self.road.closed:
            self._sync_vehicles(self._vehicle.getIDList())
        return self._measure()

    def _measure(self) -> Traffic:
        vehicle, road, ids, count = self._vehicle, self.road, self._ids, len(self._ids)
        speed = np.fromiter(map(vehicle.getSpeed, ids), float, count)
        acceleration, self._speed = (speed - self._speed) / road.dt, speed
        if road.signals:  # their places are read once per action
            lanes, on_lane, position = [], None, np.zeros(count)
        else:
            lanes = list(map(vehicle.getLaneID, ids))
            on_lane = position = np.fromiter(map(vehicle.getLanePosition, ids), float, count)
        if not road.from_files:
            self._rows = np.fromiter(map(self._lanes.row.__getitem__, lanes), int, count)
            self._limit = self._lanes.limit[self._rows]
            position = self._lanes.offset[self._rows] + position
        leader, gap = self._leaders(position)
        return Traffic(
            ids=ids,
            automated=self._automated,
            position=position,
            speed=speed,
            acceleration=acceleration,
            leader=leader,
            gap=gap,
            lanes=lanes,
            lane_position=on_lane,
        )

    def _sync_vehicles(self, present: tuple[str, ...]) -> None:
        """Drop the vehicles that have left from our arrays, and append those that have entered."""
        if present == self._listed:
            return
        self._listed = present
        staying = set(present)
        kept = np.array([name in staying for name in self._ids], bool)
        self._replace_vehicles(kept, [name for name in present if name not in self._index])

    def _replace_vehicles(self, kept: np.ndarray, new: list[str]) -> None:
        vehicle, road = self._vehicle, self.road
        automated = np.array([self._is_automated(name) for name in new], bool)
        for name, is_automated in zip(new, automated, strict=True):
            mode = road.automated_lane_change_mode if is_automated else road.lane_change_mode
            if mode is not None:
                vehicle.setLaneChangeMode(name, mode)
            if road.speed_mode is not None:
                vehicle.setSpeedMode(name, road.speed_mode)
        self._ids = [*compress(self._ids, kept.tolist()), *new]
        self._index = {name: i for i, name in enumerate(self._ids)}
        self._automated = np.concatenate([self._automated[kept], automated])
        self._min_gap = np.concatenate([self._min_gap[kept], [*map(vehicle.getMinGap, new)]])
        self._speed = np.concatenate([self._speed[kept], [*map(vehicle.getSpeed, new)]])
        self._leader = np.zeros(0, int)

    def _is_automated(self, name: str) -> bool:
        types = self.road.automated_types
        if not self.road.automated_share or (
            types and sumo.type_of(self._vehicle, name) not in types
        ):
            return False
        # Drawn from the id, so that it does not depend on who entered before.
        draw = blake2b(f"{self._seed} {name}".encode(), digest_size=4).digest()
        return int.from_bytes(draw) < self.road.automated_share * 2**32

    def _leaders(self, position: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        road, count = self.road, len(position)
        if road.leaders == "position" and count:
            if len(self._leader) != count:
                order = np.argsort(position)
                self._leader = np.empty(count, int)
                self._leader[order] = np.append(order[1:], order[0 if road.closed else -1])
            ahead = position[self._leader] - position
            if road.closed:
                return self._leader, ahead % self._lanes.length - VEHICLE_LENGTH
            return self._leader, np.where(ahead == 0, np.inf, ahead - VEHICLE_LENGTH)
        leader, gap = list(range(count)), [np.inf] * count
        if road.leaders == "sumo":
            get_leader, index = self._vehicle.getLeader, self._index
            for i, name in enumerate(self._ids):
                if (found := get_leader(name, LOOKAHEAD)) and found[0] in index:
                    leader[i], gap[i] = index[found[0]], found[1]
        return np.array(leader, int), gap + self._min_gap  # which SUMO leaves out of its gaps

    def _complete(self, traffic: Traffic) -> None:
        """Add the readings that only agents need, once per action."""
        traffic.time = self._sumo.simulation.getTime()
        traffic.drained = not self._ids and not self._sumo.simulation.getMinExpectedNumber()
        if not self.road.routes:
            driven = map(self._vehicle.getDistance, self._ids)
            traffic.position = np.fromiter(driven, float, len(self._ids))
        if self.road.look_sideways:
            traffic.beside = self._look_sideways(traffic)
        if self._signals:
            traffic.lanes = [*map(self._vehicle.getLaneID, self._ids)]
            traffic.lane_position = np.array([*map(self._vehicle.getLanePosition, self._ids)])
            traffic.waiting_time = np.array([*map(self._vehicle.getWaitingTime, self._ids)])
            self._signals.complete(traffic)
        if self.road.look_for_lights:
            traffic.light_distance, traffic.light_colour = self._look_for_lights()
        state_of = self._sumo.trafficlight.getRedYellowGreenState
        traffic.light_states = {name: state_of(name) for name in self._lights}

    def _look_for_lights(self) -> tuple[np.ndarray, np.ndarray]:
        """The distance to each automated vehicle's next light, and its colour; green if none."""
        distance, colour = np.full(len(self._ids), np.inf), np.full(len(self._ids), "g")
        for i in self._automated.nonzero()[0].tolist():
            for _, _, metres, letter in self._vehicle.getNextTLS(self._ids[i])[:1]:
                distance[i], colour[i] = metres, _COLOURS.get(letter, "g")
        return distance, colour

    def _look_sideways(self, traffic: Traffic) -> np.ndarray:
        """[n, 4, 2] gap to and speed of the vehicles behind left, behind right, ahead left and
        ahead right of each automated vehicle. The gap is infinite on a free lane, and 0 where
        there is none that the vehicle may use.
        """
        vehicle = self._vehicle
        beside = np.zeros((len(self._ids), 4, 2))
        beside[..., 1] = traffic.speed[:, None]
        for i in traffic.automated.nonzero()[0].tolist():
            edge, _, number = traffic.lanes[i].rpartition("_")
            kind = vehicle.getVehicleClass(self._ids[i])
            for side in range(4):
                if self._lanes.allows(f"{edge}_{int(number) + (-1 if side % 2 else 1)}", kind):
                    beside[i, side, 0] = np.inf
                    for name, gap in vehicle.getNeighbors(self._ids[i], side)[:1]:
                        behind = self._ids[i] if side >= 2 else name
                        beside[i, side] = gap + vehicle.getMinGap(behind), vehicle.getSpeed(name)
        return beside


class Lanes:
    """Arrays of each lane's `limit`, its `offset` along the road, and if it is `driven_by_sumo`."""

    def __init__(self, libsumo: Any, road: Road) -> None:
        self._libsumo = libsumo
        names = libsumo.lane.getIDList()
        self.row = {name: i for i, name in enumerate(names)}
        self.limit = np.array([*map(libsumo.lane.getMaxSpeed, names)])
        self.driven_by_sumo = np.array(
            [name[:1] == ":" or name in road.sumo_lanes for name in self.row]
        )
        self.length = 0.0  # of the first route
        self._stretches: list[tuple[float, list[str]]] = []  # of the first route

        offsets: dict[str, float] = {}
        for edges in road.routes.values():
            stretches, length = self._walk(edges, road.closed)
            own = {lane: start for start, lanes in stretches for lane in lanes}
            # A ramp is measured so that it agrees with the road that it joins.
            shift = next((offsets[lane] - own[lane] for lane in own if lane in offsets), 0.0)
            offsets = {lane: start + shift for lane, start in own.items()} | offsets
            if not self._stretches:
                self._stretches, self.length = stretches, length
        self.offset = np.array([offsets.get(name, 0.0) for name in self.row])

    def allows(self, lane: str, vehicle_class: str) -> bool:
        """Whether there is such a lane, and vehicles of that class may use it now."""
        return lane in self.row and vehicle_class not in self._libsumo.lane.getDisallowed(lane)

    def find(self, position: float, from_left: int) -> tuple[str, float]:
        """The lane at `position` along the first route, and the position on that lane."""
        start, lanes = next(s for s in reversed(self._stretches) if s[0] <= position)
        return lanes[-1 - from_left], position - start

    def _walk(self, edges: Sequence[str], closed: bool) -> tuple[list[tuple[float, list]], float]:
        """The start and the lanes of each edge and junction of a route, and the route's length."""
        lane, edge = self._libsumo.lane, self._libsumo.edge
        stretches, position = [], 0.0
        for name, following in zip(edges, [*edges[1:], edges[0] if closed else None], strict=True):
            lanes = [f"{name}_{i}" for i in range(edge.getLaneNumber(name))]
            links = [link for each in lanes for link in lane.getLinks(each)]
            across = [link[4] for link in links if link[4] and lane.getEdgeID(link[0]) == following]
            for stretch in filter(None, (lanes, across)):
                stretches.append((position, stretch))
                position += lane.getLength(stretch[0])
        return stretches, position
