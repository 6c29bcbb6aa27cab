"""Pictures of road networks, against what libsumo itself reports and against sums by hand."""

import gzip
import json
from itertools import groupby
from pathlib import Path

import libsumo
import numpy as np
import pytest
from PIL import ImageColor
from roads import OWN_ROAD, opened
from test_pictures import evaluate, frames, no_display  # noqa: F401

from hrl.cli.main import main
from hrl.envs.traffic import corridor_choice, files
from hrl.envs.traffic.corridor import Corridor
from hrl.envs.traffic.episode import Episode
from hrl.envs.traffic.geometry import Layout, Places, circle, paths, read_network
from hrl.envs.traffic.road import Vehicles
from hrl.experiments.scores.time_space import segments, signal_spans
from hrl.rendering.moments import Moment, Road
from hrl.rendering.road_colours import SIGNAL_COLOURS, palette
from hrl.rendering.road_map import RoadMap

pytestmark = pytest.mark.usefixtures("trials_in_this_process")

OWN, GRID = f"sumo:{OWN_ROAD}", "flow:singleagent_traffic_light_grid"
COLOGNE = "sumo-rl:cologne1"
WESTWARDS = "-32038056#3"  # the long approach of cologne1


def road_of(env):
    return Road(env.vehicles(), env.time_and_lap()[0], env.layout(), env.places())


def driven(name, steps, **options):
    """The road after a reset and after each step, while libsumo is still in that state."""
    with opened(name, **options) as env:
        env.reset(seed=0)
        env.action_space.seed(0)
        yield road_of(env)
        for _ in range(steps):
            env.step(env.action_space.sample())
            yield road_of(env)


def vehicles_at(layout, seconds, **places):
    """A road on which each named vehicle drives at 10 m/s, at a (lane, position)."""
    lanes, position = zip(*places.values(), strict=True)
    position, count = np.array(position, float), len(places)
    vehicles = Vehicles(tuple(places), position, np.full(count, 10.0), np.zeros(count, bool))
    return Road(vehicles, seconds, layout, Places(lanes, position, {}))


def network_of(*elements):
    return read_network(paths(files.sumo_files(elements, {})["net-file"]))


@pytest.mark.parametrize(
    ("name", "options"),
    [("figureeight0", {"controller": "human"}), (COLOGNE, {"team": False})],
)
def test_vehicles_are_where_sumo_has_them(name, options):
    lanes = set()
    for road in driven(name, 60, **options):
        points = road.layout.network.locate(road.places.lanes, road.places.lane_position)
        expected = [libsumo.vehicle.getPosition(vehicle) for vehicle in road.vehicles.ids]
        assert points == pytest.approx(np.reshape(expected, (-1, 2)), abs=0.01)
        lanes.update(road.places.lanes)
    assert any(lane.startswith(":") for lane in lanes)


def test_a_network_may_be_gzipped_and_in_several_files():
    Path("own.net.xml.gz").write_bytes(
        gzip.compress(OWN_ROAD.with_name("road.net.xml").read_bytes())
    )
    other = files.sumo_files(files.straight([(50, 1, 10)]), {})["net-file"]
    network = read_network(paths(f"own.net.xml.gz,{other}"))
    assert list(network.edges) == ["approach", "roadworks", "e0"]
    assert np.isnan(network.locate(["", "e0_0"], np.zeros(2))).tolist() == [[True] * 2, [False] * 2]


def test_distance_along_a_route_is_sumos_driving_distance_also_in_a_left_turn():
    in_junction = 0
    for road in driven(COLOGNE, 60, team=False, controller="fixed"):
        network = road.layout.network
        turn = next(link for link in network.links[f"{WESTWARDS}_1"] if link.direction == "l")
        route = [WESTWARDS, network.lanes[turn.end].edge]
        assert len(turn.via) == 2  # it waits for oncoming traffic between them
        distances = Corridor(network, "", route).distances(road.places)
        for vehicle, lane, distance in zip(
            road.vehicles.ids, road.places.lanes, distances, strict=True
        ):
            edge = libsumo.lane.getEdgeID(lane)
            assert np.isnan(distance) != (edge in route or lane in turn.via)
            if libsumo.vehicle.getRoute(vehicle) == tuple(route):
                # SUMO's odometer starts where a car enters, with its front at 4.3 + 0.1 m.
                assert distance == pytest.approx(
                    libsumo.vehicle.getDistance(vehicle) + 4.4, abs=0.01
                )
                in_junction += lane in turn.via
    assert in_junction


def test_the_figure_eight_is_a_loop_of_its_known_length():
    (road,) = driven("figureeight0", 0)
    corridor = corridor_choice.main_route(road.layout)
    assert corridor.closed
    assert corridor.length == pytest.approx(421.9, abs=0.1)
    assert corridor.distances(road.places) == pytest.approx(road.vehicles.position)
    twice = corridor_choice.named(road.layout, 2 * road.layout.routes["eight"])
    assert twice.length == corridor.length


def test_a_line_goes_on_across_the_start_of_a_lap_and_not_across_a_teleport():
    layout = circle(200.0)
    roads = [
        vehicles_at(layout, 0.0, a=("ring_0", 196), b=("ring_0", 20), c=("ring_0", 50)),
        vehicles_at(layout, 1.0, a=("ring_0", 6), b=("ring_0", 150), c=("elsewhere", 60)),
    ]
    lines, speed, _ = segments(roads, corridor_choice.main_route(layout))
    assert lines.tolist() == [[[0, 196], [1, 206]], [[0, -4], [1, 6]]]
    assert speed.tolist() == [10, 10]


def test_the_most_driven_route_includes_the_edges_that_were_passed_unseen():
    network = network_of(
        *files.straight([(100, 1, 30), (10, 1, 30), (100, 1, 30)]),
        files.node("far", 600, 300),
        files.edge("branch", "n2", "far", 600),
    )
    trips = {"a": "e0_0 e2_0", "b": "e0_0 :n1_0_0 e2_0", "c": "e0_0 e1_0 branch_0", "d": "e0_0"}
    seen = [(vehicle, lane) for vehicle, lanes in trips.items() for lane in lanes.split()]
    corridor = corridor_choice.most_driven(Layout(network, {}), seen)
    assert [section.name for section in corridor.sections] == ["e0", "e1", "e2"]


@pytest.mark.parametrize(
    ("name", "options", "edge", "steps"),
    [(GRID, {}, "light_4_east", 60), (COLOGNE, {"team": False}, WESTWARDS, 30)],
)
def test_the_bars_are_the_light_of_every_second(monkeypatch, name, options, edge, steps):
    shown, step = [], libsumo.simulationStep

    def step_and_look():
        step()
        links = libsumo.lane.getLinks(f"{edge}_0")
        shown.append(next(state for *_, state, direction, _ in links if direction == "s").lower())

    monkeypatch.setattr(libsumo, "simulationStep", step_and_look)
    roads = list(driven(name, steps, **options))
    (stop_line,) = corridor_choice.named(roads[0].layout, [edge]).stop_lines

    spans = [(colour[0], end - start) for start, end, colour in signal_spans(roads, stop_line)]
    assert spans == [(state, len(list(run))) for state, run in groupby(shown)]
    assert set(shown) == {"g", "y", "r"}


def test_a_frame_shows_each_vehicles_speed_and_each_light_in_its_close_up():
    for road in driven(GRID, 30, controller="fixed"):
        points = np.reshape([*map(libsumo.vehicle.getPosition, road.vehicles.ids)], (-1, 2))
        angles = np.radians([*map(libsumo.vehicle.getAngle, road.vehicles.ids)])
        ends = {way: libsumo.lane.getShape(f"light_0_{way}_0")[-1] for way in ("north", "east")}
    panel = RoadMap(road.layout.network)
    picture = np.array(panel(Moment(0, [], road)), int)
    view = next(view for view in panel.viewports if view.label == "light_0")

    def colour_at(point):
        x, y = view.pixels(np.array(point)).astype(int)
        return picture[-1 - y, x]

    # The first phase is green for north and south. A bar lies just past the end of its lane.
    for point, colour in [
        (np.add(ends["north"], (0, 0.6)), "green"),
        (np.add(ends["east"], (0.6, 0)), "red"),
    ]:
        assert colour_at(point) == pytest.approx(ImageColor.getrgb(SIGNAL_COLOURS[colour]), abs=5)
    middles = points - 2.5 * np.column_stack([np.sin(angles), np.cos(angles)])
    inside = view.holds(view.pixels(middles), -2)
    assert inside.sum() >= 3
    for middle, speed in zip(middles[inside], road.vehicles.speed[inside], strict=True):
        expected = palette(has_lights=True).speed(speed / 15, bytes=True)[:3]
        assert colour_at(middle) == pytest.approx(np.array(expected, int), abs=5)


def test_a_long_slanting_road_is_turned_and_cut_into_rows_that_hold_all_of_it():
    ends = files.node("a", 0, 0), files.node("b", 1200, 1600)
    network = network_of(*ends, files.edge("long", "a", "b", 2000))
    points = network.locate(["long_0"] * 50, np.linspace(0, 2000, 50))
    rows = RoadMap(network).viewports
    held = np.array([row.holds(row.pixels(points)) for row in rows])
    assert held.sum(0).tolist() == [1] * 50
    assert held.argmax(0).tolist() == sorted(held.argmax(0))
    assert [row.scale >= 2 for row in rows] == [True] * 5  # 5 rows of 920 pixels for 2012 m


def test_a_lane_has_only_its_own_vehicles():
    flags = ("--controller", "human", "--horizon", 30, "--trajectory", "t.svg")
    evaluate(OWN, *flags, "--along", "approach_1", team=False)

    steps = json.loads(Path("t_human_0_0.json").read_text())
    seen = [row for s in steps for row in zip(s["lanes"], s["distance"], strict=True)]
    assert {"approach_0", "approach_1"} <= {lane for lane, _ in seen}
    assert all((lane == "approach_1") == (distance is not None) for lane, distance in seen)
    assert "lane, 400 m: approach_1" in Path("t_human_0_0.svg").read_text()


@pytest.mark.parametrize(
    ("env", "flags", "caption"),
    [
        (OWN, "human --along through", "route “through”, 500 m: approach roadworks"),
        (OWN, "human", "most driven route “through”, 500 m"),
        ("merge-v0", "human --along r1,e2", ": r1 e2"),
        (COLOGNE, f"fixed --along {WESTWARDS} 32038051#0", f": {WESTWARDS} 32038051#0"),
    ],
)
def test_the_figure_names_its_route(env, flags, caption):
    horizon = 50 if env == OWN else 4
    evaluate(env, "--controller", *flags.split(), "--horizon", horizon, "--trajectory", "t.svg")
    assert caption in next(Path().glob("t_*.svg")).read_text("utf-8")


def test_a_teams_video_goes_on_while_it_has_no_agent():
    flags = ("--controller", "human", "--horizon", 20, "--save_video", "--trajectory", "t.svg")
    evaluate(OWN, *flags, edges=["roadworks"], share=0.15, steps_per_action=4)

    seconds = [step["seconds"] for step in json.loads(Path("t_human_0_0.json").read_text())]
    assert np.diff(seconds).max() > 2
    assert len(frames("output_human_0_0.mp4")) == (seconds[-1] - seconds[0]) / 2 + 1


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("merge-v0 --along e0", "add --save_trajectory"),
        ("merge-v0 --save_trajectory --along ,", "--along is empty"),
        ("Point2DEnv --save_trajectory --along e0", "this task has none; drop --along"),
        ("merge-v0 --save_trajectory --along e0 e2", "e0 does not lead to e2; go on with e1"),
        ("merge-v0 --save_trajectory --along e2 e0", "e2 does not lead to e0; end it there"),
        ("merge-v0 --save_trajectory --along rampe", "route 'rampe' (did you mean ramp?)"),
        ("merge-v0 --save_trajectory --along e0 -e1", "no edge, lane or route '-e1'"),
        ("merge-v0 --save_trajectory --along e1_1", "no lane 'e1_1'; give --along e1_0"),
        ("merge-v0 --save_trajectory --along :n2_0_0", "lies in a junction"),
        ("merge-v0 --save_trajectory --along main ramp", "one route alone"),
        ("merge-v0 --save_trajectory --along e0 e1 e1", "passes e1 twice"),
        (
            'ring_small --env_kwargs {"simulator":"numpy"} --save_trajectory --along e0',
            "simulated in NumPy",
        ),
    ],
)
def test_a_wrong_route_gets_one_line_before_any_step(capsys, monkeypatch, command, message):
    monkeypatch.setattr(Episode, "step", None)
    with pytest.raises(SystemExit):
        main(["eval", *command.split(), "--controller", "random"])
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not list(Path().iterdir())
