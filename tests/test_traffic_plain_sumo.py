"""On a user's configuration the figures are plain SUMO's, or the set-up is refused."""

import gzip
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import libsumo
import numpy as np
import pytest
import sumo
from crossing import DRIVING, EAST, SIGNALS, SOUTH, flow, road
from roads import figures, opened, play, without_trips

from hrl.envs import make
from hrl.envs.traffic.trial import in_a_child

pytestmark = pytest.mark.usefixtures("trials_in_this_process")

HUMANS = {"controller": "human", "team": False}


def ours_and_sumos(name, **options):
    """Our figures, and those of the trip file that the program `sumo` writes with that seed."""
    with opened(name, **options) as env:
        env.reset(seed=0)
        seed, began = libsumo.simulation.getOption("seed"), env.scenario._period.begin
        ours, ended = play(env)[2], env._episode.traffic.time
    words = f"-c my.sumocfg --seed {seed} --tripinfo-output trips.xml --precision 6".split()
    words += [f"--tripinfo-output.write-{which}" for which in ("unfinished", "undeparted")]
    words += ["--summary-output", "summary.xml", "--device.emissions.probability", "1"]
    words += ["--device.emissions.deterministic"]
    subprocess.run([Path(sumo.SUMO_HOME, "bin/sumo"), *words], check=True, capture_output=True)
    trips = ElementTree.parse("trips.xml").findall("tripinfo")

    def total(key):
        return sum(float(trip.get(key)) for trip in trips)

    begun = sum(float(trip.get("depart")) >= 0 for trip in trips)
    milligrams = sum(float(x.get("CO2_abs")) for t in trips for x in t.findall("emissions"))
    arrived = sum(float(t.get("arrival")) >= 0 and not t.get("vaporized") for t in trips)
    steps = ElementTree.parse("summary.xml").findall("step")
    under_way = [int(step.get("running")) - int(step.get("stopped")) for step in steps]
    return ours, {
        "summary's speed": np.average([float(s.get("meanSpeed")) for s in steps], 0, under_way),
        "outflow": 3600 * arrived / (ended - began),
        "speed": total("routeLength") / (total("duration") - total("stopTime")),
        "trip_delay": (total("timeLoss") + total("departDelay")) / len(trips),
        "travel_time": total("duration") / begun,
        "trip_waiting": total("waitingTime") / begun,
        "stops": total("waitingCount") / begun,
        "co2": milligrams / total("routeLength"),
    }


def generated_road(rng):
    """Writes a configuration with a random mix of SUMO's features, and returns its step."""

    def one_of(*choices):
        return choices[rng.integers(len(choices))]

    def maybe(text):
        return one_of(text, "")

    dt, begin, sidewalks = one_of(1, 1, 0.5), one_of(0, 0, 40, 1800), one_of(True, False)
    lane, end = int(sidewalks), begin + 200
    times = f'begin="{begin}" end="{begin + one_of(150, 200, 900)}"'
    rate = one_of('probability="0.2"', 'period="exp(0.2)"', 'vehsPerHour="700"', 'number="30"')
    stop = f'<stop busStop="market" duration="20" parking="{one_of("true", "false")}"/>'
    routes = flow("cars", f'type="{one_of("mix", "keen")}" {times} {rate} departLane="free"')
    routes += flow("cross", f'{times} period="9"', SOUTH)
    routes += maybe(flow("bus", f'type="bus" {times} period="50"', inside=stop))
    if sidewalks:
        routes += f'<personFlow id="p" {times} period="20"><walk {EAST}/></personFlow>'
    routes += maybe(f'<trip id="bike" type="bike" depart="{begin + 30}" {SOUTH}/>')
    sign = f'<step time="{begin + 60}" speed="6"/><step time="{begin + 140}" speed="11"/>'
    plan = f'<tlLogic id="J" programID="0" offset="{rng.integers(60)}"/>'
    additions = (
        '<vTypeDistribution id="mix"><vType id="car" probability="3"/>'
        '<vType id="lorry" vClass="truck" maxSpeed="9" probability="1"/></vTypeDistribution>'
        '<vType id="keen" speedFactor="1.2" carFollowModel="IDM"/><vType id="bus" vClass="bus"/>'
        '<vType id="bike" vClass="bicycle"/>'
        f'<busStop id="market" lane="east_{lane}" startPos="60" endPos="90"/>'
    ) + maybe(plan)
    lanes = f"west_{lane} west_{lane + 1}"
    additions += maybe(f'<variableSpeedSign id="v" lanes="{lanes}">{sign}</variableSpeedSign>')
    options = {"step-length": dt, "default.speeddev": 0, "end": end, "begin": one_of(begin, 0)}
    options["begin"] = begin if begin == 40 else options["begin"]
    extras = {
        "scale": one_of(0.5, 1.7),
        "step-method.ballistic": "true",
        "default.action-step-length": 1,
        "lateral-resolution": 0.8,
        "device.rerouting.probability": 0.5,
        "human-readable-time": "false",
    }
    options |= {name: value for name, value in extras.items() if rng.random() < 0.3}
    packed = one_of(True, False)
    road(routes, additions, sidewalks, **options, **{"route-files": "my.rou.xml" + ".gz" * packed})
    Path("my.rou.xml.gz").write_bytes(gzip.compress(Path("my.rou.xml").read_bytes()))
    return dt


@pytest.mark.parametrize("seed", range(12))
def test_generated_configurations_agree_with_plain_sumos_trip_file(seed):
    dt = generated_road(np.random.default_rng(seed))
    name, options = [
        (DRIVING, HUMANS),
        (DRIVING, {"controller": "human", "share": 0.3}),
        (SIGNALS, {"controller": "fixed"}),
    ][seed % 3]
    ours, sumos = ours_and_sumos(name, **options)
    assert ours["outflow"] == pytest.approx(sumos["outflow"])
    assert ours["speed"] == pytest.approx(sumos["summary's speed"])
    for name in ("trip_delay", "travel_time", "trip_waiting", "stops", "co2"):
        assert ours[name] == pytest.approx(sumos[name])
    # We count the step in which a vehicle enters, and the trip file that in which it arrives.
    assert ours["delay"] == pytest.approx(sumos["trip_delay"], abs=dt + 0.25)
    assert ours["speed"] == pytest.approx(sumos["speed"], rel=0.04 * dt)
    assert ours["teleports"] == 0


def test_an_episode_starts_with_the_demand():
    road(flow("late", 'begin="25200" end="28800" probability="0.2"'))
    name, options = "sumo-rl:my.net.xml,my.rou.xml", {"controller": "fixed", "horizon": 40}
    found = figures(name, **options)
    assert found == figures(name, **options, begin=25200)
    assert found["delay"] > 5
    with pytest.raises(ValueError, match="departs at 25200 s, after an episode's end at 200 s"):
        make(name, **options, begin=0)


def test_without_an_end_an_episode_stops_when_the_road_is_empty_as_sumo_does():
    road(flow("few", 'end="60" period="6"'), **{"default.speeddev": 0})
    for name, options in [(DRIVING, HUMANS), (SIGNALS, {"controller": "fixed", "delta_time": 3})]:
        ours, _ = ours_and_sumos(name, **options)
        last = float(ElementTree.parse("trips.xml").findall("tripinfo")[-1].get("arrival"))
        assert ours["outflow"] == pytest.approx(3600 * 10 / last, rel=0.05)


@pytest.mark.parametrize("name", [DRIVING, SIGNALS])
@pytest.mark.parametrize(
    ("routes", "options", "message"),
    [
        (flow("f", 'period="5"'), {"mesosim": "true"}, "sets mesosim.*remove that option"),
        ("", {}, "no vehicle of .* departs from 0 s on"),
        (flow("f", 'begin="0" end="50" period="5"'), {"begin": 100}, "departs from 100 s on"),
        (flow("f", 'begin="7:0:0" end="8:0:0" period="5"'), {"end": 900}, "from 0 s to 900 s"),
        (flow("f", 'period="5"'), {"scale": 0, "end": 50}, "no vehicle of .* drives from 0 s"),
        (flow("f", 'period="5"', 'from="east" to="west"'), {}, "SUMO refuses .*'f.0'"),
    ],
    ids=["meso", "no demand", "too early", "too late", "no scale", "no path"],
)
def test_a_road_on_which_nothing_can_be_controlled_is_refused(name, routes, options, message):
    road(routes, **options)
    with pytest.raises(ValueError, match=message):
        make(name)


def test_agents_that_no_traffic_meets_are_refused():
    road(flow("f", 'period="5"', 'from="east" to="east"'), end=50)
    with pytest.raises(ValueError, match="meets a traffic light"):
        make(SIGNALS)
    with pytest.raises(ValueError, match="no automated vehicle"):
        make(DRIVING, edges=["north"], team=False)


def test_a_crash_of_sumos_library_is_one_line(monkeypatch, capfd):
    monkeypatch.setattr("hrl.envs.traffic.trial.in_a_child", in_a_child)
    walk = f'<personFlow id="p" end="50" period="8"><walk {SOUTH}/></personFlow>'
    road(flow("f", 'period="5"') + walk, end=50, **{"ignore-route-errors": "true"})
    with pytest.raises(
        ValueError, match=r"^SUMO's library crashes on .*my.sumocfg .*killed[^\n]*$"
    ):
        make(DRIVING)
    assert capfd.readouterr() == ("", "")


def test_vehicles_that_sumo_drops_are_named():
    road("".join(f'<trip id="t{t}" depart="{t}" {EAST}/>' for t in (9, 3)))
    with pytest.warns(UserWarning, match="such as 't3', since their file is not sorted"):
        make(DRIVING)


def test_lights_take_their_phases_from_the_plan_in_use_and_their_times_in_seconds():
    road(flow("f", 'period="5"'))
    links = len(ElementTree.parse("my.net.xml").find("tlLogic/phase").get("state"))
    greens = [("r" * i + "G").ljust(links, "r") for i in range(3)]
    phases = "".join(f'<phase duration="9" state="{state}"/>' for state in greens)
    plan = f'<tlLogic id="J" type="static" programID="rush">{phases}</tlLogic>'
    road(flow("f", 'period="5"'), plan, end=60, **{"step-length": 0.25})
    with opened(SIGNALS, delta_time=3, min_green=4) as env:
        assert (env.action_space("J").n, env.scenario.horizon) == (3, 20)
        env.reset(seed=0)
        states = []
        for _ in range(3):
            env.step({"J": 2})
            states.append(libsumo.trafficlight.getRedYellowGreenState("J"))
    assert states == [greens[0], greens[0], greens[2]]  # it may change after 2 + 4 s


def test_every_automated_vehicle_gets_a_slot_and_the_share_is_reported():
    road(flow("f", 'period="2" departLane="free"') + flow("g", 'period="4"', SOUTH), end=150)
    assert figures(DRIVING, action=-0.1, share=1)["controlled_share"] == 1
    assert figures(DRIVING, share=0.8)["controlled_share"] == pytest.approx(0.8, abs=0.1)
    assert figures(DRIVING, share=0.8, slots=4)["controlled_share"] < 0.3
    crowded = figures("merge-v0", action=-0.1, share=1, horizon=90)
    assert crowded["controlled_share"] > 0.7  # the ramp's drivers are humans
    assert make("merge-v0", share=0.1).action_space.shape == (5,)


@pytest.mark.parametrize("name", [DRIVING, "multiagent-merge-v0"])
def test_a_share_of_0_is_human_traffic(name):
    road(flow("f", 'period="4"'), end=80)
    team = figures(name, share=0, horizon=80)
    assert team == figures(name, share=0, horizon=80, controller="human")
    assert name != DRIVING or team == figures(name, **HUMANS) | {"controlled_share": 0}
    assert team["controlled_share"] == 0 < team["outflow"]


@pytest.mark.usefixtures("sumo_stays_open")
def test_vehicles_teleport_only_if_the_configuration_asks():
    stopping = {"share": 1, "team": False}
    road(flow("f", 'period="5" departPos="150"'), end=350)
    found = figures(DRIVING, action=-2.6, **stopping)
    assert (found["teleports"], found["outflow"]) == (0, 0)
    road(flow("f", 'period="5" departPos="150"'), end=100, **{"time-to-teleport": 20})
    with opened(DRIVING, **stopping) as env:
        found = play(env, action=-2.6)[2]
        counted = int(libsumo.simulation.getParameter("", "stats.teleports.total"))
    assert found["teleports"] == counted > 0
    assert found["outflow"] == 0  # to be carried past the last edge is no arrival


def test_past_the_end_the_demand_runs_on_or_the_horizon_is_refused():
    road(flow("f", 'period="5"'), end=100)
    longer = figures(DRIVING, horizon=300, **HUMANS)
    road(flow("f", 'period="5"'), end=300)
    assert longer == figures(DRIVING, **HUMANS)
    for times in ('end="100" period="5"', 'number="20"'):
        road(flow("f", times), end=100)
        with pytest.raises(ValueError, match=r"past the end of .* use 100 or less"):
            make(DRIVING, horizon=300)


@pytest.mark.parametrize("beside", ["true", "false"])
def test_parked_vehicles_are_not_traffic(beside):
    cars = '<vType id="even" sigma="0" speedDev="0"/>' + flow("f", 'type="even" period="5"')
    road(cars, end=100)
    with opened(DRIVING, **HUMANS, share=0) as env:
        _, rewards, alone = play(env)
    parked = "".join(
        f'<trip id="p{i}" depart="0" departPos="stop" from="south" to="south">'
        f'<stop lane="south_0" endPos="{190 - 10 * i}" duration="999" parking="{beside}"/></trip>'
        for i in range(15)
    )
    road(parked + cars, end=100)
    with opened(DRIVING, **HUMANS, share=0) as env:
        _, with_parked, found = play(env)
    assert without_trips(found) == pytest.approx(without_trips(alone))
    assert with_parked == pytest.approx(rewards)


def test_obeying_a_speed_sign_is_no_delay():
    step = '<step time="5" speed="4"/>'
    sign = f'<variableSpeedSign id="v" lanes="east_0 east_1">{step}</variableSpeedSign>'
    cars = flow("f", 'type="even" begin="10" period="9"', 'from="east" to="east"')
    road('<vType id="even" sigma="0" speedDev="0"/>' + cars, sign, end=100)
    found = figures(DRIVING, **HUMANS)
    assert (found["speed"], found["delay"]) == pytest.approx((4, 0))


def test_a_sidewalk_is_no_lane():
    road(f'<trip id="a" depart="0" departLane="1" {EAST}/>', sidewalks=True)
    with opened(DRIVING, share=1, lane_changes="agent") as env:
        assert env.reset(seed=0)[0]["a"][5::2].tolist() == [1, 0, 1, 0]  # left, right, left, right


def test_an_action_step_length_brings_the_ballistic_update_as_in_sumo():
    options = {"step-length": 0.5, "default.action-step-length": 1}
    road(
        f'<vType id="t" sigma="0"/><trip id="a" type="t" depart="0" departSpeed="0" {EAST}/>',
        **options,
    )
    with opened(DRIVING, **HUMANS, horizon=8) as env:
        play(env)
        assert env.vehicles().position.tolist() == pytest.approx([2.6 * 3.5**2 / 2])


@pytest.mark.parametrize(
    ("encoding", "declared", "kind"),
    [
        ("gbk", "GBK", "公共汽车"),
        ("shift_jis", "Shift_JIS", "路線バス"),
        ("latin-1", "ISO-8859-1", "Anhänger"),
        ("cp1251", "windows-1251", "автобус"),
        ("utf-16", "UTF-16", "公共汽车"),
        ("utf-16", "UTF-8", "Anhänger"),  # as Notepad's "Unicode" leaves it
        ("utf-32", None, "Anhänger"),
        ("utf-8-sig", None, "Anhänger"),
    ],
)
def test_files_in_any_encoding_give_the_same_traffic(encoding, declared, kind):
    Path("types.xml").write_text(f'<routes><vType id="{kind}"/></routes>', encoding="utf-8")
    road(flow("f", f'type="{kind}" period="5"'), '<include href="types.xml"/>', end=30)
    clean = figures(DRIVING, vehicle_type=kind)
    heading = f'<?xml version="1.0" encoding="{declared}"?>\n' if declared else ""
    for file in map(Path, ["my.sumocfg", "my.net.xml", "my.rou.xml", "types.xml"]):
        text = file.read_text(encoding="utf-8").rpartition("?>")[2]
        file.write_bytes((heading + text).encode(encoding))
    assert figures(DRIVING, vehicle_type=kind) == clean


def test_source_files_are_all_that_the_road_reads():
    Path("types.xml").write_text('<routes><vType id="t"/></routes>')
    road(flow("f", 'period="5"'), '<include href="types.xml"/>', end=30)
    names = {"my.sumocfg", "my.net.xml", "my.rou.xml", "my.add.xml", "types.xml"}
    for name in (DRIVING, SIGNALS):
        assert set(make(name).source_files) == {Path(file).absolute() for file in names}
    assert make("merge-v0").source_files == make("sumo-rl:2x2grid").source_files == ()


@pytest.mark.usefixtures("sumo_stays_open")
def test_the_goals_of_unequal_lights_are_their_queues():
    with opened("sumo-rl:cologne3", horizon=20, approach=0) as env:
        observations = play(env)[0][-1]
        for light, seen in observations.items():
            lanes = list(dict.fromkeys(libsumo.trafficlight.getControlledLanes(light)))
            halting = [libsumo.lane.getLastStepHaltingNumber(lane) > 0 for lane in lanes]
            assert (seen[list(env.subgoal_indices[light])] > 0).tolist() == halting
            assert env.subgoal_space[light].shape == (len(lanes),)


def test_a_team_waits_for_agents_that_come_after_the_trial():
    late = flow("late", 'type="av" begin="400" period="5"')
    road('<vType id="av"/>' + flow("f", 'period="20"', SOUTH) + late)
    assert figures(DRIVING, vehicle_type="av", horizon=5)["controlled_share"] > 0
    with pytest.raises(ValueError, match="no automated vehicle"):
        make(DRIVING, vehicle_type="av", horizon=5, team=False)


def test_a_saved_state_is_where_the_episode_begins():
    road(flow("f", 'end="500" period="4"'))
    saving = [
        "-c",
        "my.sumocfg",
        "-e",
        "101",
        "--save-state.times",
        "100",
        "--save-state.files",
        "state.xml",
    ]
    subprocess.run([Path(sumo.SUMO_HOME, "bin/sumo"), *saving], check=True, capture_output=True)
    road(flow("f", 'end="500" period="4"'), end=130, **{"load-state": "state.xml"})
    with opened(DRIVING, **HUMANS) as env:
        assert len(play(env)[1]) == 30
        assert len(env.vehicles().ids) > 8


def test_vehicles_that_give_up_waiting_count_towards_the_delay():
    blocker = (
        f'<trip id="b" depart="0" {SOUTH}><stop lane="north_0" endPos="6" duration="99"/></trip>'
    )
    road(
        blocker + flow("f", 'begin="5" end="45" period="4"', SOUTH),
        end=80,
        **{"max-depart-delay": 9},
    )
    assert figures(DRIVING, **HUMANS)["delay"] == pytest.approx(9, abs=1)


def test_lights_obey_though_the_configuration_switches_them_off():
    road(flow("f", 'period="5"'), end=60, **{"tls.all-off": "true"})
    flows = []
    with opened(SIGNALS, team=False) as env:
        for phase in range(env.action_space.n):
            env.reset(seed=0)
            flows.append([env.step(phase)[4] for _ in range(12)][-1]["outflow"])
    assert min(flows) == 0 < max(flows)
