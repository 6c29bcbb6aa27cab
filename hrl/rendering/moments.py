"""The data that frames are drawn from, read at each step from the first environment of a batch."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from hrl.envs.adapters.wrappers import attribute
from hrl.envs.batch import Environments
from hrl.envs.spaces import Bounds
from hrl.envs.spec import AgentSpec
from hrl.envs.traffic.geometry import Layout, Places, circle
from hrl.envs.traffic.road import Vehicles
from hrl.hierarchy.controller import BaseController
from hrl.hierarchy.planner.planner import Planner
from hrl.multiagent.controllers import members_of
from hrl.replay.arrays import to_numpy


class Plan(NamedTuple):
    """A planner's map and its route, in the plane."""

    cells: np.ndarray  # [n, 2] their centres
    width: float  # of a cell
    costs: np.ndarray  # [n] of a unit of length in each; 1 is open ground
    route: np.ndarray  # [K, 2]

    @classmethod
    def of(cls, planner: Planner, position: np.ndarray, destination: np.ndarray) -> Self | None:
        """None before there is a map."""
        routes, width = planner.routes, float(planner.map.cell)
        if not (count := len(routes)):
            return None
        route = routes.path(position, destination)[:, :2]
        return cls(width * routes.keys[:count, :2], width, routes.costs[:count].copy(), route)

    @property
    def shades(self) -> np.ndarray:
        """[n] the costs on a log scale, from 0 for open ground to 1 for a hundred times that."""
        return (np.log10(self.costs) / 2).clip(0, 1)


class AgentView(NamedTuple):
    """One agent. L levels set subgoals for G entries of its observation; both are 0 if flat."""

    name: str
    entries: list[int]  # [G]
    values: np.ndarray  # [G] the observed values of those entries
    subgoals: np.ndarray  # [L, G] each level's subgoal, top first
    reach: np.ndarray  # [G] the half-range of the subgoal space
    # If its environment's goal is a point in the plane:
    position: np.ndarray | None = None
    goal: np.ndarray | None = None
    plane: list[int] | None = None  # which of the G entries are the position, if two are
    plan: Plan | None = None

    @property
    def waypoints(self) -> np.ndarray:
        """[L, 2] the subgoals as points in the plane; none if they name no position."""
        return self.subgoals[:, self.plane] if self.plane else np.zeros((0, 2))


class Road(NamedTuple):
    """The traffic at one time."""

    vehicles: Vehicles
    seconds: float
    layout: Layout
    places: Places


class Moment(NamedTuple):
    """The state before a step with the subgoals in force during it, or an episode's final state."""

    step: int
    agents: list[AgentView]
    road: Road | None
    skipped: Sequence[Road] = ()  # since the previous moment, while a team had no agent


def roads_of(moments: Sequence[Moment]) -> list[Road]:
    """An episode's traffic at every time that was recorded; none if it has no road."""
    return [road for moment in moments for road in (*moment.skipped, moment.road) if road]


class Arena(NamedTuple):
    """The plane in which agents move."""

    bounds: Bounds | None
    walls: np.ndarray  # [W, 2, 2] two corners of each
    radius: float  # within which the goal is reached; 0 if unknown
    y_down: bool  # as in a maze of ours, whose picture then has the rows of its grid in order


class EpisodeReader:
    """Reads moments from a batch of environments and the controller that acts in it."""

    def __init__(self, controller: BaseController, envs: Environments) -> None:
        self.env, self._traffic = envs.envs[0], envs.first_simulation
        self._team_spec = envs.team_spec
        self._members = members_of(controller)
        self.has_subgoals = any(member.method for member in self._members)
        self.has_road = hasattr(self._traffic, "time_and_lap")
        self.arena = self._arena()

    def _is_planar(self, task: AgentSpec) -> bool:
        """Whether its goal is a point in the plane, or one in a maze that also has a height."""
        in_maze = task.context_size == 3 and hasattr(attribute(self.env, "maze"), "wall_corners")
        return task.context_size == 2 or in_maze

    def _arena(self) -> Arena | None:
        planar = list(filter(self._is_planar, self._team_spec.policies))
        if not planar:
            return None
        bounds, walls = planar[0].position_bounds.take((0, 1)), np.zeros((0, 2, 2))
        maze = attribute(self.env, "maze")
        if is_grid := hasattr(maze, "wall_corners"):
            walls = maze.wall_corners
        elif hasattr(maze, "cell_rowcol_to_xy"):  # Gymnasium-Robotics
            cells = np.argwhere(np.array(maze.maze_map, object) == 1)
            centres = np.reshape([maze.cell_rowcol_to_xy(cell) for cell in cells], (-1, 1, 2))
            walls = centres + maze.maze_size_scaling * np.array([[-0.5], [0.5]])
        radius = attribute(self.env, "success_radius") or 0
        return Arena(bounds if bounds.usable() else None, walls, radius, is_grid)

    def moment(
        self, step: int, observation: np.ndarray, present: np.ndarray, extras: Mapping[str, Tensor]
    ) -> Moment:
        """The moment of [M, O] observations, given the `extras` with which the controller acts."""
        road = self.road() if self.has_road else None
        return Moment(step, list(self._views(observation, present, extras)), road)

    def road(self) -> Road:
        """The traffic now, in an environment that `has_road` and has been reset."""
        traffic = self._traffic
        vehicles, (seconds, lap) = traffic.vehicles(), traffic.time_and_lap()
        if hasattr(traffic, "layout") and (layout := traffic.layout()):
            return Road(vehicles, seconds, layout, traffic.places())
        layout = circle(lap)
        lanes = [*layout.network.lanes] * len(vehicles.ids)
        return Road(vehicles, seconds, layout, Places(lanes, vehicles.position, {}))

    def keep_skipped(self, roads: list[Road] | None) -> None:
        """From now on, append to `roads` the traffic that a team's steps skip. None stops that."""
        if hasattr(self._traffic, "watch_waits"):
            self._traffic.watch_waits(None if roads is None else lambda: roads.append(self.road()))

    def _views(
        self, observation: np.ndarray, present: np.ndarray, extras: Mapping[str, Tensor]
    ) -> Iterator[AgentView]:
        team_spec, shared = self._team_spec, len(self._members) == 1
        names = list(team_spec.fixed_slots)
        for slot in present[: team_spec.slots].nonzero()[0].tolist():
            task = team_spec.policies[0 if team_spec.shared else slot]
            seen = observation[slot].copy()
            name = names[slot] if names else f"slot {slot}" * team_spec.keyed
            view = AgentView(name, [], np.zeros(0), np.zeros((0, 0)), np.zeros(0))
            entries: list[int] = []
            if (member := self._members[0 if shared else slot]).method:
                prefix, row = ("", slot) if shared else (f"agent_{slot}.", 0)
                levels, space = range(len(member.levels) - 1), member.method.goals
                subgoals = [to_numpy(extras[f"{prefix}target_{level}"])[row] for level in levels]
                entries, reach = space.indices.tolist(), to_numpy(space.half_range)
                with torch.no_grad():
                    values = to_numpy(space.project(torch.as_tensor(seen, device=member.device)))
                shown = entries or list(range(space.size))  # a code is no part of the observation
                view = AgentView(name, shown, values, np.array(subgoals), reach)
                if isinstance(member.method, Planner) and self._is_planar(task):
                    destination = to_numpy(extras[f"{prefix}destination"])[row]
                    view = view._replace(plan=Plan.of(member.method, view.values, destination))
            if self._is_planar(task):
                twins = (task.position_indices[:2], attribute(self.env, "position_entries"))
                found = next((t for t in twins if t and set(t) <= set(entries)), None)
                view = view._replace(
                    position=seen[list(task.position_indices[:2])],
                    goal=seen[list(task.context_indices[:2])],
                    plane=[view.entries.index(entry) for entry in found] if found else None,
                )
            yield view


class Extent:
    """A range that grows to include every value it is given, so that a plot's scale is stable."""

    def __init__(self) -> None:
        self.low: Any = np.inf
        self.high: Any = -np.inf

    def include(self, values: np.ndarray) -> None:
        """Extend the range to include [K, ...] values."""
        self.low = np.minimum(self.low, values.min(0, initial=np.inf))
        self.high = np.maximum(self.high, values.max(0, initial=-np.inf))

    def share(self, values: np.ndarray) -> np.ndarray:
        """Where `values` lie, from 0 at the low end to 1 at the high one."""
        return (values - self.low) / np.maximum(self.high - self.low, 1e-9)
