"""Following a route, and getting free when stuck. An exported policy runs this as it stands.

An agent keeps a waypoint on its route, and moves it on whenever it comes near. Past the last one it
is `homing`: it heads straight for its aim. If it gets no nearer for too long, it has `stalled`: it
finds its place on the map anew, and keeps close to the route for a while. After a second stall in
one place it first steps aside.
"""

from collections.abc import Mapping
from typing import NamedTuple, Self

import torch
from torch import Tensor

from hrl.hierarchy.planner.routes import Routes

HOPS = 3  # the most waypoints that are passed in one decision
PROGRESS = 0.2  # in cells: getting this much nearer than before counts
ARRIVAL = 0.25  # of `near`: an agent whose step is longer than a cell sways about its aim
_TURNS = (2.4, 3.9, 5.5)  # by axis; they make each step aside go another way


class Scales(NamedTuple):
    """The planner's units."""

    cell: float
    near: Tensor  # a subgoal at twice this distance is only a direction
    patience: Tensor  # decisions without progress that make a stall
    tight: Tensor  # the radius of a waypoint for an agent that cuts no corners


class Course(NamedTuple):
    """Where each of N agents is on its way. All entries begin an episode as zeros."""

    destination: Tensor  # [N, G] the point to which its route leads
    waypoint: Tensor  # [N, G]
    located: Tensor  # [N] `waypoint` holds
    homing: Tensor  # [N]
    arrived: Tensor  # [N] it is within a cell of its aim, or a step and a half
    closest: Tensor  # [N] its distance from the waypoint or the aim when it last made progress
    waited: Tensor  # [N] decisions since then
    stalled: Tensor  # [N] in this decision
    stalls: Tensor  # [N] in a row, without leaving `stalled_at`
    stalled_at: Tensor  # [N, G]
    sidesteps: Tensor  # [N] so far in the episode
    aside: Tensor  # [N] decisions for which it still steps aside
    careful: Tensor  # [N] decisions for which it still cuts no corners

    @classmethod
    def initial(cls, count: int, size: int) -> Self:
        points = {x: torch.zeros(count, size) for x in ("destination", "waypoint", "stalled_at")}
        flags = {x: torch.zeros(count).bool() for x in ("located", "homing", "arrived", "stalled")}
        return cls(**{name: torch.zeros(count) for name in cls._fields} | points | flags)

    @classmethod
    def of(cls, state: Mapping[str, Tensor]) -> Self:
        return cls(*(state[name] for name in cls._fields))

    @property
    def failed(self) -> Tensor:
        """[N] it has just stalled past its route's end, or twice in one place."""
        return self.stalled & (self.homing | (self.stalls > 1))


def distance(a: Tensor, b: Tensor) -> Tensor:
    return (a - b).square().sum(-1).sqrt()


def next_waypoint(
    position: Tensor, places: Tensor, radii: Tensor, is_end: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Pass the leading waypoints of N routes that are within their radii, from `Routes.ahead`.

    Returns:
        The [N, G] waypoint to head for, whether any was passed, and whether the last one was.
    """
    outside = distance(places, position[:, None]) >= radii
    is_passed = outside.long().cumsum(1) == 0
    following = is_passed.long().sum(1).clamp(max=places.shape[1] - 1)
    waypoint = places.gather(1, following[:, None, None].expand(-1, 1, places.shape[2]))[:, 0]
    return waypoint, is_passed[:, 0], (is_passed & is_end).long().sum(1) > 0


def follow(
    routes: Routes, scales: Scales, course: Course, position: Tensor, via: Tensor, aim: Tensor
) -> tuple[Tensor, Course]:
    """One decision of N agents that take the route to `via`, and go straight on to `aim`.

    Returns:
        Their [N, G] subgoals, and their courses afterwards.
    """
    cell, far, stepping_aside = scales.cell, 2 * scales.near, course.aside > 0
    keeps = course.located & ~course.stalled & (distance(via, course.destination) < cell)
    start = torch.where(keeps[:, None], course.waypoint, position)
    places, radii, is_end = routes.ahead(start, via, HOPS)
    radii = torch.where(course.careful[:, None] > 0, scales.tight, radii)
    waypoint, passed, ends = next_waypoint(position, places, radii, is_end)
    was_homing = keeps & course.homing
    homing = was_homing | ends
    heading = torch.where(homing[:, None], aim, waypoint)

    left = distance(heading, position)
    moved_on = ~keeps | (~was_homing & passed)
    progressed = moved_on | (left < course.closest - PROGRESS * cell)
    waited = (course.waited + 1).masked_fill(progressed, 0)
    arrived = homing & (left < (ARRIVAL * scales.near).clamp(min=cell))
    stalled = (waited >= scales.patience) & ~arrived
    got_away = distance(position, course.stalled_at) > scales.near.clamp(min=cell)
    stalls = course.stalls.masked_fill(got_away, 0) + stalled
    sidesteps = stalled & (stalls > 1)

    # On the way a subgoal is a direction, so that the worker does not slow down for a waypoint.
    onward = position + (heading - position) * (far / left.clamp(min=1e-3 * cell))[:, None]
    subgoal = torch.where((homing & (left < far))[:, None], aim, onward)
    turns = torch.tensor(_TURNS[: via.shape[1]], device=via.device)
    refuge = course.stalled_at + 3 * cell * (course.sidesteps[:, None] * turns).sin()
    return torch.where(stepping_aside[:, None], refuge, subgoal), Course(
        destination=torch.where(keeps[:, None], course.destination, via),
        waypoint=waypoint,
        located=~stepping_aside,
        homing=homing,
        arrived=arrived,
        closest=torch.where(progressed, left, course.closest),
        waited=waited,
        stalled=stalled,
        stalls=stalls,
        stalled_at=torch.where(stalled[:, None], position, course.stalled_at),
        sidesteps=course.sidesteps + sidesteps,
        aside=torch.where(sidesteps, scales.patience / 2, (course.aside - 1).clamp(min=0)),
        careful=torch.where(stalled, 2 * scales.patience, (course.careful - 1).clamp(min=0)),
    )
