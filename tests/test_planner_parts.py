"""The planner's map, routes, following and tolls, against numbers worked out independently."""

from itertools import pairwise, product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from hrl.hierarchy.planner import routes as routes_module
from hrl.hierarchy.planner.effort import Effort
from hrl.hierarchy.planner.errands import Errand, Errands, Kind
from hrl.hierarchy.planner.following import Course, Scales, follow
from hrl.hierarchy.planner.map import Map
from hrl.hierarchy.planner.pace import MEASURED_STEPS, Pace
from hrl.hierarchy.planner.routes import Routes, cell_costs
from hrl.hierarchy.planner.tolls import Tolls, goal_reward
from hrl.hierarchy.planner.walls import Walls

U = [(0, 0), (1, 0), (2, 0), (3, 0), (3, 1), (3, 2), (2, 2), (1, 2), (0, 2)]
SCALES = Scales(1.0, near=torch.tensor(2.0), patience=torch.tensor(6.0), tight=torch.tensor(0.6))


def walked(*walks, cell=1.0, limit=256, forgiving=False):
    known = Map(len(walks[0][0]), limit, forgiving)
    known.coarsen(cell)
    for walk in walks:
        points = np.array(walk, float)
        known.record(points[:-1], points[1:])
    return known


def surveyed(known):
    routes = Routes(known)
    routes.survey(known, np.zeros(len(known)))
    return routes


def paced(wall, passages=20):
    """Steps up to x = 2.1 from both sides, at y = 0 and y = 1. At y = 4 they always go through."""
    known, random = Map(2, 256), np.random.default_rng(0)
    known.walls = Walls(256, 2)
    known.coarsen(1.0)
    walks = [[(x, y) for y in range(5)] for x in (0, 4)]
    for y, _ in product((0, 1, 4), range(passages)):
        left, right = 2.1 - random.uniform(0, 0.4), 2.1 + random.uniform(0, 0.3)
        sides = [(0, y), (1, y), (left, y)], [(right, y), (3, y), (4, y)]
        walks += sides if wall and y < 4 else [[*sides[0], *sides[1]]]
    for walk in walks:
        points = np.array(walk, float)
        known.record(points[:-1], points[1:])
    return known


def highest_on_the_route(known, speed=1.0):
    routes = Routes(known)
    routes.survey(known, np.zeros(len(known)), speed)
    return routes.path(np.array([0.0, 0]), np.array([4.0, 0]))[:, 1].max()


def test_routes_go_round_a_wall_inside_cells_until_a_step_crosses_it():
    assert highest_on_the_route(paced(wall=False)) <= 1
    assert highest_on_the_route(paced(wall=True, passages=1)) <= 1  # too little evidence
    known = paced(wall=True)
    assert highest_on_the_route(known, speed=0.4) <= 1  # a slow agent's gaps mean nothing
    assert highest_on_the_route(known) == 4
    assert known.keys[known.walls.divided[:, 0]].tolist() == [[2, 0], [2, 1]]
    assert not known.walls.divided[:, 1].any()
    known.record(np.array([[1.6, 1]]), np.array([[2.4, 1]]))
    assert highest_on_the_route(known) == 1


@pytest.mark.parametrize("step", [1.0, 0.05])
def test_a_lattice_and_slow_motion_have_no_walls(step):
    known = Map(2, 256)
    known.walls = Walls(256, 2)
    known.coarsen(2.7)
    row = np.c_[step * np.arange(200), np.zeros(200)]
    for _ in range(50):
        known.record(row[:-1], row[1:])
    highest_on_the_route(known, speed=2.0)
    assert not known.walls.divided.any()


def test_a_wall_stays_when_the_cells_get_wider():
    known = paced(wall=True)
    highest_on_the_route(known)
    known.coarsen(1.1)
    assert highest_on_the_route(known) == 4
    assert known.keys[known.walls.divided[:, 0]].tolist() == [[2, 0], [2, 1]]


def test_a_wall_lengthens_no_way_for_the_choice_of_errands():
    routes = Routes(known := paced(wall=True))
    routes.survey(known, np.zeros(len(known)), speed=1.0)
    assert routes.lengths(np.zeros(2)).max() < 9


def test_wary_routes_charge_for_rare_cells():
    # The upper quartile is 100, and the factor is the root of the ratio to it, up to 10.
    found = routes_module.rarity_costs(np.array([0.1, 25, 100, 100, 400]))
    assert found.tolist() == pytest.approx([10, 2, 1, 1, 1])


def field(width, height):
    rows = [[(x, y) for x in range(width)] for y in range(height)]
    return walked(*rows, *zip(*rows, strict=True), limit=16_384)


def test_a_cell_stands_at_the_mean_of_its_visits_and_links_are_crossings():
    known = walked([(0.1, 0), (0.3, 0.2), (0.9, 0.2), (0.3, 0.2)])
    np.testing.assert_allclose(known.places, [(1.0 / 4, 0.6 / 4), (0.9, 0.2)])
    assert known.links[: known.counts[1]].tolist() == [[0, 1]]
    assert known.find(np.array([(0.6, 0.4), (5, 5)])).tolist() == [1, -1]


@given(st.integers(0, 99), st.integers(1, 3))
def test_a_full_map_gets_coarser_and_loses_no_visit_and_no_connection(seed, size):
    walk = np.random.default_rng(seed).normal(0.3, 1, (400, size)).cumsum(0)
    known = walked(walk, cell=0.1, limit=64)
    assert len(known) <= 64
    assert known.cell > 0.1
    assert known.visits.sum() == 2 * 399
    known = walked(walk, cell=1.0, limit=1024)
    known.coarsen(3.7)
    assert np.isfinite(surveyed(known).lengths(walk[0])).all()


def test_a_route_goes_round_by_the_cells_that_were_crossed():
    routes = surveyed(walked(U))
    assert routes.path(np.array((0.2, -0.1)), np.array((0, 2.3))).tolist() == list(map(list, U))
    assert routes.lengths(np.zeros(2)).max() == 8


def test_a_cell_costs_more_beside_the_unknown_with_hazards_and_with_tolls():
    costs = cell_costs(np.array([1, 0.5, 1, 1]), np.array([0, 0, 3, 0]), np.array([0, 0, 0, 4]))
    assert costs.tolist() == [1, 5, 8, 5]


def test_a_route_keeps_off_the_walls_and_avoids_a_hazard():
    known = field(15, 7)
    start, end = np.array((0, 0)), np.array((14, 0))
    assert surveyed(known).path(start, end)[:, 1].max() >= 2
    known.add_hazard(known.find(np.array([(7.0, y) for y in range(6)])), 10)
    assert [7, 6] in surveyed(known).path(start, end).tolist()


def test_one_mishap_is_forgiven_and_a_second_in_that_place_is_not():
    known = walked(U, forgiving=True)
    known.add_hazard(np.array([1, 2, 2]), 3)
    assert known.dangers[:4].tolist() == [0, 0, 3, 0]


def test_an_entry_relieves_more_when_the_worker_fails_everywhere():
    left = []
    for elsewhere in (0, 9):
        known = walked(U, forgiving=True)  # 8 entries, and one more below
        known.add_hazard(np.array([1]), 0.2)
        known.hazards[1] = 10
        known.add_hazard(np.array([5]), elsewhere)
        known.record(np.array([(0.0, 0)]), np.array([(1.0, 0)]))
        left.append(known.hazards[1])
    assert left == pytest.approx([10 - 0.1, 10 - 3 * 9.2 / 9], abs=1e-3)


def test_a_decision_makes_one_search_for_each_destination_however_large_the_map(monkeypatch):
    routes, sources, search = surveyed(field(100, 100)), [], routes_module.dijkstra

    def counted(graph, indices, **others):
        sources.append(indices)
        return search(graph, indices=indices, **others)

    monkeypatch.setattr(routes_module, "dijkstra", counted)
    for _ in range(3):
        routes.ahead(torch.rand(8, 2), torch.tensor([[99.0, 99], [50, 0]]).repeat(4, 1), 3)
    assert list(map(np.size, sources)) == [1, 1]


def test_the_table_of_an_exported_policy_gives_the_same_routes():
    routes, generator = surveyed(field(9, 6)), torch.Generator().manual_seed(0)
    start, end = 10 * torch.rand(2, 50, 2, generator=generator)
    searched = routes.ahead(start, end, 3)
    routes.tabulate(start.device)
    tabled = routes.ahead(start, end, 3)
    assert all(map(torch.equal, searched, tabled))


def followed(routes, move, goal, steps):
    position, course, goal = torch.zeros(1, 2), Course.initial(1, 2), torch.tensor([goal])
    for _ in range(steps):
        subgoal, course = follow(routes, SCALES, course, position, goal, goal)
        yield position[0], subgoal[0], course
        position = move(position, subgoal - position)


def test_an_agent_follows_the_route_at_full_speed_and_ends_on_the_goal():
    def move(position, offset):
        return position + offset * (0.2 / offset.norm().clamp(min=0.2))

    steps = list(followed(surveyed(walked(U)), move, (-0.3, 2.1), 60))
    assert max(position[0] for position, *_ in steps) > 2.3
    assert all((subgoal - x).norm() == pytest.approx(4) for x, subgoal, _ in steps[:20])
    assert steps[-1][0].tolist() == pytest.approx([-0.3, 2.1])
    assert not any(course.stalled for *_, course in steps)


def test_an_agent_that_is_stuck_stalls_and_after_the_second_time_steps_aside():
    steps = list(followed(surveyed(walked(U)), lambda position, _: position, (0.0, 2.0), 30))
    assert [t for t, (*_, course) in enumerate(steps) if course.stalled][:2] == [6, 13]
    assert [bool(subgoal[1] != 0) for _, subgoal, _ in steps[12:18]] == [0, 0, 1, 1, 1, 0]


def test_the_frontier_that_was_tried_gives_way_to_one_that_was_not():
    known = walked([(x,) for x in range(10)])
    errands, random = Errands(known, surveyed(known)), np.random.default_rng(0)
    middle = np.array([4.5])
    last = Errand(Kind.VISIT, middle, middle, middle)
    errands.count_failures(np.full((3, 1), 9.0), np.full((3, 1), 13.0))
    drawn = [errands.after(last, middle, middle, random) for _ in range(50)]
    assert {float(x.aim[0]) for x in drawn if x.errand == Kind.FRONTIER} == {-4}


def test_the_stride_is_fixed_early_and_the_speed_ignores_standing_and_teleports():
    pace = Pace()
    pace.record(torch.tensor([1.0, 3.0, 0.0]).repeat(MEASURED_STEPS // 2))
    assert (pace.stride, pace.speed) == (2, 2.5)
    for _ in range(20):
        pace.record(torch.tensor([5.0] * 998 + [0.01, 1e6]))
    assert (pace.stride, float(pace.speed)) == (2, pytest.approx(5, rel=0.02))


@pytest.mark.parametrize(
    ("fixed", "in_control", "scales"),
    [
        (None, lambda scale: True, [1, 1, 1]),
        (None, lambda scale: scale < 1, [1, 0.25, 0.25]),
        (None, lambda scale: False, [1, 0.25, 1]),
        (0.5, lambda scale: False, [0.5, 0.5, 0.5]),
    ],
)
def test_gentle_actions_are_tried_without_control_and_kept_with_it(fixed, in_control, scales):
    effort, here, subgoal, seen = Effort(fixed), torch.zeros(1, 2), torch.tensor([[5.0, 0]]), {}
    for updates in range(0, 30_001, 100):
        step = torch.tensor([[0.2 if in_control(effort.scale) else 0.05, 1.0]])
        effort.record(here, step, subgoal, updates)
        seen[updates] = float(effort.scale)
    assert [seen[x] for x in (2900, 11_900, 30_000)] == scales


FORMS = {
    "dense": lambda before, after: -after,
    "millimetres": lambda before, after: -1000 * after,
    "sparse": lambda before, after: -1.0 * (after > 3),
    "one": lambda before, after: 1.0 * (after < 3),
    "exponential": lambda before, after: np.exp(-after),
    "progress": lambda before, after: 10 * (before - after) - 0.1,
}


@pytest.mark.parametrize("form", FORMS)
def test_a_reward_for_the_goal_alone_leaves_no_toll(form):
    random = np.random.default_rng(0)
    after = random.uniform(0, 10, 300)
    before = after + random.normal(0, 0.1, 300)
    reward = FORMS[form](before, after)
    np.testing.assert_allclose(goal_reward(before, after, reward), reward, atol=1e-6)


def test_a_penalty_in_some_cells_is_their_toll_in_steps_of_delay():
    known, tolls = field(10, 10), Tolls()
    places = np.array(list(product(range(10), repeat=2)), float)
    left, in_mud = np.linalg.norm(places, axis=1), (places[:, 0] == 5) & (places[:, 1] < 5)
    tolls.measure(known, rows := known.find(places), left, left, -2.0 - 6 * in_mud)
    assert tolls.of_cells(known)[rows].tolist() == (3 * in_mud).tolist()


def test_a_termination_is_a_death_unless_it_is_as_near_the_goal_as_episodes_get():
    tolls, ended = Tolls(), np.array([False, True, True])
    assert tolls.deaths(np.array([1, 0.9, 6]), np.zeros(3), ended, 0.2).tolist() == [0, 0, 1]


def test_a_map_and_its_routes_are_whole_after_a_round_trip():
    known, copy = walked(U), Map(2, 256)
    routes, other = surveyed(known), Routes(copy)
    copy.load_state_dict(known.state_dict())
    other.load_state_dict(routes.state_dict())
    assert other.path(np.zeros(2), np.array((0, 2))).tolist() == list(map(list, U))
    for before, after in pairwise(np.array(U, float)[:, None]):
        copy.record(before, after)
    assert copy.counts.tolist() == [9, 8]
