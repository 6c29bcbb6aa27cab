"""A user's own files: `sumo:`, `Scenario`, and `sumo-rl:` on them."""

import gzip
import runpy
import shutil
from contextlib import closing
from importlib.metadata import distribution
from pathlib import Path
from xml.sax.saxutils import escape

import libsumo
import numpy as np
import pytest
from roads import OWN_ROAD, figures, opened, play

from hrl.envs import make
from hrl.envs.registry import build
from hrl.envs.traffic import Scenario

CONFIG, NET, ROUTES = (Path(f"road.{end}") for end in ("sumocfg", "net.xml", "rou.xml"))
ROAD = f"sumo:{CONFIG}"
ODD = 'Rue d\'Été & "fils" 100%41 $HOME; (1)'

pytestmark = pytest.mark.usefixtures("trials_in_this_process")


@pytest.fixture(autouse=True)
def copy_of_the_example(in_temporary_directory):
    for file in (CONFIG, NET, ROUTES):
        shutil.copy(OWN_ROAD.parent / file, file)


def edit(file, old, new):
    text = file.read_text(encoding="utf-8")
    assert old in text
    file.write_text(text.replace(old, new), encoding="utf-8")


def configure(**options):
    elements = "".join(f'<{name} value="{value}"/>' for name, value in options.items())
    edit(CONFIG, "</configuration>", f"{elements}</configuration>")


def demand(*elements):
    route = '<vType id="shuttle"/><route id="through" edges="approach roadworks"/>'
    ROUTES.write_text(f"<routes>{route}{''.join(elements)}</routes>")


def vehicle(name, depart=0, more='type="shuttle"'):
    return f'<vehicle id="{name}" route="through" depart="{depart}" {more}/>'


def agents_of(name=ROAD, **options):
    with opened(name, **options) as env:
        return {agent for seen in play(env, action=1.0)[0] for agent in seen}


def test_the_example_beats_random_actions():
    learned, random = runpy.run_path(str(OWN_ROAD.with_name("train.py")))["main"]()
    assert learned < 0.5 * random


def test_agents_are_a_vehicle_type_or_a_share():
    shuttles = agents_of(vehicle_type="shuttle", horizon=100)
    assert {name.split(".")[0] for name in shuttles} == {"shuttle"}
    some, everyone = agents_of(share=0.4, horizon=100), agents_of(share=1, horizon=100)
    assert {"car", "shuttle"} <= {name.split(".")[0] for name in some}
    assert 0.2 < len(some) / len(everyone) < 0.6


@pytest.mark.usefixtures("sumo_stays_open")
def test_edges_warm_up_and_steps_per_action():
    options = {"share": 1, "edges": ["roadworks"], "warm_up": 40, "steps_per_action": 4}
    with opened(ROAD, **options) as env:
        env.reset(seed=0)
        begun = libsumo.simulation.getTime()
        while env.agents:
            assert {libsumo.vehicle.getRoadID(a) for a in env.agents} == {"roadworks"}
            env.step(dict.fromkeys(env.agents, np.ones(1)))
        assert 40 <= begun < 45
        assert libsumo.simulation.getTime() == 130  # the configuration's end


def test_an_action_is_an_acceleration_and_sumo_drives_on_beyond_the_edges():
    demand(vehicle("a", more='type="shuttle" departPos="385" departSpeed="4"'))
    with opened(ROAD, vehicle_type="shuttle", edges=["approach"], team=False, slots=1) as env:
        speeds = []
        env.reset(seed=0)
        for _ in range(16):
            env.step([-0.2])
            speeds += env.vehicles().speed.tolist()
    assert speeds[:4] == pytest.approx([4, 3.9, 3.8, 3.7])
    assert speeds[-1] > 8


@pytest.mark.parametrize(
    ("lane_changes", "action", "lanes"),
    [
        ("sumo", [1], {0, 1}),
        ("never", [1], {1}),
        ("agent", [1, 0], {1}),
        ("agent", [1, -1], {0, 1}),
    ],
)
def test_lane_changes(lane_changes, action, lanes):
    """Alone on the left lane, SUMO's driver keeps right."""
    demand(vehicle("a", more='type="shuttle" departLane="1" departSpeed="max"'))
    edit(ROUTES, '<vType id="shuttle"', '<vType id="shuttle" lcKeepRight="100"')
    with opened(ROAD, vehicle_type="shuttle", lane_changes=lane_changes) as env:
        observation, used = env.reset(seed=0)[0]["a"], {1}
        for _ in range(20):
            env.step({"a": action})
            used.add(libsumo.vehicle.getLaneIndex("a"))
    assert used == lanes
    if lane_changes == "agent":  # no lane on the left, and a free one on the right
        assert observation[5::2].tolist() == [0, 1, 0, 1]


def test_a_vehicle_that_sumo_teleports_is_handed_back():
    demand(vehicle("a"))
    configure(**{"time-to-teleport": 3})
    options = {"vehicle_type": "shuttle", "edges": ["approach"], "team": False, "horizon": 60}
    assert figures(ROAD, action=-2.0, **options)["outflow"] == 3600 / 30


def test_traffic_without_an_agent_is_drawn_again_or_refused():
    demand(vehicle("a", more='departPos="390"'), vehicle("b", 2, 'departPos="390"'))
    with opened(ROAD, share=0.2) as env:
        assert all(env.reset(seed=seed)[0] for seed in range(5))
    for team in (True, False):
        with pytest.raises(ValueError, match="no automated vehicle"):
            make(ROAD, vehicle_type="shuttle", team=team)


def test_files_as_windows_saves_them_give_the_same_traffic():
    clean = figures(ROAD, horizon=40)
    for file in (CONFIG, ROUTES):
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n\r\n"))
    Path(f"{NET}.gz").write_bytes(gzip.compress(NET.read_bytes()))
    NET.unlink()
    edit(CONFIG, f'"{NET}"', f'"{NET}.gz"')
    assert figures(ROAD, horizon=40) == clean


def test_odd_characters_in_paths_and_ids(monkeypatch):
    kind, edge = "navette_é", "allée#1"
    clean = figures(ROAD, horizon=40, vehicle_type="shuttle", edges=["approach"])
    edit(ROUTES, '"shuttle"', f'"{kind}"')
    edit(ROUTES, "approach", edge)
    edit(NET, "approach", edge)
    edit(CONFIG, f'"{ROUTES}"', f'"{escape("à & b.rou.xml")}"')
    Path(ODD).mkdir()
    for file, name in [(CONFIG, f"{ODD}.sumocfg"), (NET, NET), (ROUTES, "à & b.rou.xml")]:
        file.rename(Path(ODD, name))
    name, options = f"sumo:{ODD}/{ODD}.sumocfg", {"vehicle_type": kind, "edges": [edge]}
    assert figures(name, horizon=40, **options) == pytest.approx(clean)
    assert f"{kind}.0" in agents_of(name, horizon=5, **options)

    nets = distribution("sumo-rl").locate_file("sumo_rl/nets/single-intersection")
    files = [
        shutil.copy(nets / f"single-intersection.{end}", f"{ODD}/{ODD}.{end}")
        for end in ("net.xml", "rou.xml")
    ]
    signals = figures(f"sumo-rl:{','.join(files)}", horizon=5)
    assert signals == figures("sumo-rl:single-intersection", horizon=5)

    built_in = figures("figureeight0", horizon=5)
    monkeypatch.setenv("HRL_CACHE", ODD)
    assert figures("figureeight0", horizon=5) == built_in


@pytest.mark.parametrize(("name", "message"), [("a,b", "at commas"), ("${a}", "as a variable")])
def test_a_path_that_sumo_would_misread_is_refused(name, message):
    with pytest.raises(ValueError, match=message):
        make(f"sumo:{CONFIG.rename(f'{name}.sumocfg')}")


def test_a_scenario_from_a_function_takes_the_runs_horizon_and_keeps_its_figures():
    with closing(build(lambda: Scenario(CONFIG, team=False).make(), 30, {})) as env:
        _, rewards, info = play(env, action=1.0)
    assert len(rewards) == 30
    assert info["speed"] > 0


def test_the_users_outputs_are_not_overwritten():
    Path("loops.add.xml").write_text(
        '<additional><inductionLoop id="d" lane="approach_0" pos="9" file="loop.xml"/></additional>'
    )
    outputs = {"tripinfo-output": "trips.xml", "summary": "summary.xml", "log": "sumo.log"}
    outputs |= {"ndump": "states.xml", "personinfo": "people.xml"}
    others = {"no-duration-log": "true", "save-state.times": "2"}
    configure(**outputs, **others, **{"additional-files": "loops.add.xml"})
    for name in [*outputs.values(), "loop.xml"]:
        Path(name).write_text("last week's")
    before = {file: file.read_bytes() for file in Path().iterdir()}
    figures(ROAD, horizon=5)
    assert {file: file.read_bytes() for file in before} == before
    assert set(Path().iterdir()) - set(before) == {Path("hrl-loop.xml")}


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        (CONFIG, None, None, "there is no SUMO configuration .*road.sumocfg; correct the path"),
        (NET, None, None, "there is no file .*road.net.xml"),
        (NET, "</net>", "", r"cannot read .*road.net.xml \(no element found: line"),
        (NET, 'toLane="1"', 'toLane="7"', "SUMO refuses the road: .*[Ii]nvalid lane index"),
        (ROUTES, "<routes>", f'<routes><include href="{ROUTES}"/>', "includes itself"),
        (CONFIG, "net-file", "network", "names no net-file"),
        (CONFIG, str(NET), str(ROUTES), "road.rou.xml is no SUMO network"),
        (CONFIG, '"0.5"', '"0,5"', "step-length is '0,5'"),
        (CONFIG, "<end ", "<ned ", "SUMO refuses the road: .*ned"),
        (ROUTES, "approach roadworks", "approach works", "SUMO refuses the road: .*'works'"),
        (ROUTES, 'type="lorry"', 'type="truck"', "SUMO refuses the road: .*'truck'"),
        (ROUTES, '<vType id="car"/>', '<vType id="my car"/>', "SUMO refuses the road: .*my car"),
    ],
)
def test_a_broken_file_is_named_in_one_line(file, old, new, message, capfd):
    if old is None:
        file.unlink()
    else:
        edit(file, old, new)
    with pytest.raises(ValueError, match=message) as error:
        figures(ROAD)
    assert "\n" not in str(error.value)
    assert capfd.readouterr() == ("", "")
    assert not libsumo.isLoaded()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vehicle_type": "Shuttle"}, r"did you mean shuttle\?\); use car, lorry, shuttle"),
        ({"edges": ["aproach"]}, r"no edge 'aproach' \(did you mean approach"),
        ({"edges": "approach"}, "a list of edge ids"),
        ({"warm_up": 130}, "lasts past the end"),
        ({"lane_changes": True}, "'sumo' or 'never' or 'agent'"),
    ],
)
def test_an_option_that_the_road_cannot_meet_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        make(ROAD, **options)


@pytest.mark.parametrize(
    ("method", "result", "message"),
    [
        ("observe", np.zeros(5), r"observe returned shape \(5,\), not \(1, 5\)"),
        ("reward", np.zeros(9), r"reward returned shape \(9,\) for 1 agents"),
    ],
)
def test_a_replaced_method_that_returns_the_wrong_shape_is_named(method, result, message):
    demand(vehicle("a"))
    env = type("Mine", (Scenario,), {method: lambda *_: result})(CONFIG, share=1).make()
    with pytest.raises(ValueError, match=message):
        play(env)
    env.close()
