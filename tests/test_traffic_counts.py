"""Events on a user's road count as SUMO counts them, and parked cars alone are no traffic."""

from xml.etree import ElementTree

import libsumo
import pytest
from crossing import DRIVING, EAST, SIGNALS, SOUTH, flow, road
from numpy.random import default_rng
from roads import figures, opened, play, without_trips
from test_traffic_plain_sumo import HUMANS, ours_and_sumos

from hrl.envs import make

pytestmark = pytest.mark.usefixtures("trials_in_this_process")


@pytest.mark.usefixtures("sumo_stays_open")
def test_a_collision_that_lasts_several_steps_counts_once():
    # These drivers ignore the light and each other, so they overlap at the crossing.
    reckless = (
        '<vType id="reckless" length="12" maxSpeed="4" jmDriveAfterRedTime="1000" '
        'jmIgnoreFoeProb="1" jmIgnoreFoeSpeed="100" jmIgnoreJunctionFoeProb="1"/>'
    )
    more = 'type="reckless" period="4" departPos="150" departLane="free"'
    options = {"collision.action": "warn", "collision.check-junctions": "true"}
    road(flow("f", more) + flow("g", more, SOUTH), reckless, end=100, **options)
    with opened(SIGNALS, controller="fixed") as env:
        found = play(env)[2]
        counted = int(libsumo.simulation.getParameter("", "stats.safety.collisions"))
    assert found["collisions"] == counted > 1


@pytest.mark.parametrize("name", [DRIVING, SIGNALS])
@pytest.mark.parametrize("beside", ["true", "false"])
def test_an_episode_with_only_parked_cars_is_refused(name, beside):
    stop = f'<stop lane="west_0" endPos="50" duration="99999" parking="{beside}"/>'
    parked = f'<trip id="parked" depart="0" departPos="stop" {EAST}>{stop}</trip>'
    road(parked + flow("late", 'begin="25200" end="28800" period="5"'))
    with pytest.raises(ValueError, match=r"no vehicle of .* drives from 0 s"):
        make(name, horizon=40)


@pytest.mark.usefixtures("sumo_stays_open")
def test_a_vehicle_that_is_removed_from_a_jam_has_not_arrived():
    options = {"time-to-teleport": 20, "time-to-teleport.remove": "true"}
    road(flow("f", 'period="5" departPos="150"'), end=100, **options)
    with opened(DRIVING, share=1, team=False) as env:
        found = play(env, action=-2.6)[2]  # every vehicle brakes for good
        counted = int(libsumo.simulation.getParameter("", "stats.teleports.total"))
    assert found["teleports"] == counted > 0
    assert found["outflow"] == 0


@pytest.mark.usefixtures("sumo_stays_open")
def test_lights_that_could_never_switch_are_refused():
    road(flow("f", 'period="5"'))
    # The last of 10 actions comes at 45 s, and yellow_time is 2 s.
    with pytest.raises(ValueError, match="actions would change nothing; lower min_green"):
        make(SIGNALS, horizon=10, min_green=44)
    make(SIGNALS, horizon=10, min_green=44, controller="fixed")
    with opened(SIGNALS, horizon=10, min_green=43, team=False) as env:
        env.reset(seed=0)
        assert [env.step(1)[0][1] for _ in range(10)] == [0] * 9 + [1]
        assert int(libsumo.simulation.getOption("seed")) == default_rng(0).integers(2**31)


def stopping(until, beside):
    stop = f'<stop lane="south_0" endPos="50" {until} parking="{beside}"/>'
    return f'<trip id="parked" depart="0" departPos="stop" from="south" to="south">{stop}</trip>'


@pytest.mark.parametrize("beside", ["true", "false"])
@pytest.mark.parametrize("until", ['duration="99999"', 'until="1000"', 'triggered="person"'])
def test_a_car_that_stays_parked_does_not_prolong_the_episode(until, beside):
    cars = '<vType id="even" sigma="0" speedDev="0"/>'
    cars += flow("few", 'type="even" end="60" period="6"')
    road(cars)
    alone = figures(DRIVING, **HUMANS)
    road('<vType id="DEFAULT_VEHTYPE" personCapacity="4"/>' + stopping(until, beside) + cars)
    assert without_trips(figures(DRIVING, **HUMANS)) == pytest.approx(without_trips(alone))


@pytest.mark.parametrize("beside", ["true", "false"])
def test_the_episode_waits_for_a_car_that_drives_on_as_sumo_does(beside):
    road(stopping('duration="600"', beside) + flow("few", 'end="60" period="6"'))
    ours, _ = ours_and_sumos(DRIVING, **HUMANS)
    last = float(ElementTree.parse("trips.xml").findall("tripinfo")[-1].get("arrival"))
    assert last > 600
    assert ours["outflow"] == pytest.approx(3600 * 11 / last, rel=0.01)


@pytest.mark.parametrize("name", [DRIVING, SIGNALS])
@pytest.mark.parametrize(
    "later",
    [
        flow("late", 'begin="25200" end="28800" probability="0.2"'),
        flow("late", 'begin="25200" vehsPerHour="700"'),
        "".join(f'<trip id="t{t}" depart="{t}" {EAST}/>' for t in range(25200, 26000, 5)),
    ],
    ids=["a flow", "an endless flow", "trips"],
)
def test_an_episode_that_holds_only_a_stray_early_vehicle_is_refused(name, later):
    routes = f'<trip id="early" depart="0" {EAST}/>' + later
    road(routes)
    with pytest.raises(ValueError, match=r"nearly empty.*set begin to 25200"):
        make(name)
    road(routes, begin=25200)
    assert figures(name, horizon=40, **({} if name == SIGNALS else HUMANS))["speed"] > 0


def test_a_quiet_period_that_the_user_chose_is_kept():
    routes = f'<trip id="early" depart="0" {EAST}/>' + flow(
        "f", 'begin="7200" end="9000" period="5"'
    )
    road(routes)
    make(SIGNALS, begin=0)
    road(routes, end=100)
    make(DRIVING)
