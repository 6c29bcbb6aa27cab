"""Traffic lights: the classical controllers, what a light sees, and the user's own task."""

from contextlib import closing
from itertools import groupby
from pathlib import Path

import libsumo
import numpy as np
import pytest
from crossing import DRIVING, EAST, SIGNALS, SOUTH, flow, road
from gymnasium import spaces
from roads import OWN_ROAD, figures, opened, play

from hrl.envs import make
from hrl.envs.traffic import SignalScenario, files
from hrl.envs.traffic.road import Light, Traffic
from hrl.envs.traffic.scenarios.signals import max_pressure

pytestmark = pytest.mark.usefixtures("trials_in_this_process")


def traffic_on(**lanes):
    names = [lane for lane, count in lanes.items() for _ in range(count)]
    arrays = dict.fromkeys(
        ["automated", "position", "speed", "acceleration", "leader", "gap"], np.zeros(len(names))
    )
    return Traffic(ids=[f"v{i}" for i in range(len(names))], lanes=names, **arrays)


@pytest.mark.parametrize(
    ("lanes", "present", "chosen"),
    [
        # The pressures are (w - e) + (w - s) and (n - s).
        ({"w": 3, "e": 1, "n": 4}, 1, 0),  # 2 + 3 against 4
        ({"w": 3, "e": 5, "n": 2}, 0, 1),  # -2 + 3 against 2: the way east is full
        ({"w": 2, "n": 6, "s": 3}, 0, 1),  # 2 - 1 against 3
        ({"w": 2, "n": 4}, 0, 0),  # a tie of 4 keeps the phase
        ({"w": 2, "n": 4}, 1, 1),
    ],
)
def test_max_pressure_on_a_junction_worked_out_by_hand(lanes, present, chosen):
    movements = [[("w", "e"), ("w", "s")], [("n", "s")]]
    light = Light("J", ["w", "n"], movements, present, 10.0, np.zeros(0), 0.0)
    assert max_pressure(light, traffic_on(**lanes)) == chosen


def spells(action=0, **options):
    """The light's states in one episode, each with the seconds for which it was shown."""
    with opened(SIGNALS, team=False, delta_time=2, yellow_time=1, **options) as env:
        env.reset(seed=0)
        states, over = [], False
        while not over:
            over = env.step(action)[3]
            states.append(env.places().light_states["J"])
    return [(state, 2 * len([*run])) for state, run in groupby(states) if "y" not in state]


@pytest.mark.parametrize("way", [EAST, SOUTH])
def test_the_adaptive_controllers_serve_the_road_that_has_the_traffic(way):
    road(flow("f", 'period="3"', way), end=400)
    fixed, actuated, pressure = (
        figures(SIGNALS, controller=name)["trip_delay"]
        for name in ("fixed", "actuated", "max_pressure")
    )
    assert pressure < actuated < 0.5 * fixed


def test_an_actuated_green_lasts_from_min_green_to_max_green():
    road(flow("f", 'period="2"', SOUTH), end=300)
    lengths = [seconds for _, seconds in spells(controller="actuated", min_green=6, max_green=20)]
    assert (min(lengths[1:-1]), max(lengths)) == (6, 20)


def test_an_agents_green_gives_way_at_max_green():
    road(flow("f", 'period="5"', SOUTH), end=120)
    assert len(spells(max_green=20)) == 1  # nobody waits for the other phase
    road(flow("f", 'period="5" departPos="190"'), end=120)
    assert len(spells()) == 1
    (held, _), *others = spells(max_green=20)
    assert {seconds for state, seconds in others[:-1] if state == held} == {20}
    with pytest.raises(ValueError, match="cannot switch before 10 s"):
        make(SIGNALS, max_green=9)


@pytest.mark.parametrize(
    ("options", "configured", "seconds"),
    [
        ({}, {}, 30),
        ({"controller": "max_pressure", "unblock_after": 9}, {}, 9),
        ({}, {"ignore-junction-blocker": 70}, 70),
        ({"unblock_after": 0}, {}, -1),
        ({"controller": "fixed"}, {}, -1),
    ],
)
def test_when_vehicles_may_pass_one_that_blocks_the_junction(options, configured, seconds):
    road(flow("f", 'period="5"'), end=60, **configured)
    with opened(SIGNALS, **options) as env:
        env.reset(seed=0)
        assert float(libsumo.simulation.getOption("ignore-junction-blocker")) == seconds


def road_with_a_stub(cars):
    """The last 8 m before the light from the west are an edge of their own."""
    elements = [
        files.node("J", 0, type="traffic_light"),
        *(files.node(name, x) for name, x in {"w": -300, "m": -20, "e": 200}.items()),
        *(files.node(name, 0, y) for name, y in {"n": 200, "s": -200}.items()),
        files.edge("west", "w", "m", 280),
        files.edge("stub", "m", "J", 8),
        files.edge("east", "J", "e", 200),
        files.edge("north", "n", "J", 200),
        files.edge("south", "J", "s", 200),
    ]
    road(flow("f", f'begin="0" end="{2 * cars}" number="{cars}"'), end=100)
    Path("my.net.xml").write_bytes(files.sumo_files(elements, {})["net-file"].read_bytes())


@pytest.mark.parametrize(("approach", "queued"), [(0, 1), (35, 5), (100, 7)])
def test_a_light_sees_the_queue_behind_a_short_lane(approach, queued):
    # Seven cars stand at red. Their fronts are 1, 8.5, 16, 23.5, 31, 38.5 and 46 m from the line.
    road_with_a_stub(cars=7)
    with opened(SIGNALS, team=False, approach=approach, reward_fn="queue") as env:
        env.reset(seed=0)
        *_, (observation, reward, *_) = (env.step(0) for _ in range(19))
        traffic = env._episode.traffic
    assert reward == -queued
    assert traffic.queue_on(["stub_0", "west_0"])[0] == queued
    assert observation[-1] == pytest.approx(min(queued / (max(approach, 8) / 7.5), 1))


def test_waiting_behind_a_short_lane_is_charged_until_the_light_is_passed():
    road_with_a_stub(cars=4)
    with opened(SIGNALS, team=False) as env:
        env.reset(seed=0)
        rewards = [env.step(int(step >= 14))[1] for step in range(20)]
    assert rewards[13] == pytest.approx(-4 * 5 / 100)  # four cars wait for five seconds
    assert sum(rewards) == pytest.approx(0)


class Queues(SignalScenario):
    def observation_space_of(self, lanes, phases):
        return spaces.Box(0, 100, (lanes + 1,))

    def observe(self, traffic, agents):
        return [[*traffic.queue_on(light.lanes), light.green_time] for light in traffic.lights]

    def reward(self, traffic, agents, actions):
        return [-traffic.queue_on(light.lanes).max() for light in traffic.lights]


def test_a_users_own_observation_and_reward():
    road(flow("f", 'begin="0" end="9" number="3" departLane="0"'), end=60)
    with closing(Queues("my.sumocfg").make()) as env:
        env.reset(seed=0)
        *_, (observations, rewards, *_) = (env.step({"J": 0}) for _ in range(10))
    north, *west, seconds = observations["J"].tolist()
    assert (north, sum(west), seconds, rewards) == (0, 3, 50, {"J": -max(west)})


def test_an_observation_of_the_wrong_length_is_named():
    class Short(Queues):
        def observe(self, traffic, agents):
            return [[0.0]]

    road(flow("f", 'period="5"'), end=60)
    with closing(Short("my.sumocfg").make()) as env, pytest.raises(ValueError, match="observe re"):
        env.reset(seed=0)


def test_a_vehicle_observes_its_next_light():
    road(f'<trip id="a" depart="0" departPos="50" departSpeed="0" {EAST}/>', end=90)
    with opened(DRIVING, share=1, next_light=True) as env:
        seen = np.array([each["a"][-3:] for each in play(env, action=-1)[0]])
    assert seen[:, 0] == pytest.approx(150 / 300)
    assert {tuple(row) for row in seen[:, 1:].tolist()} == {(1, 0), (0, 0), (0, 1)}


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        (f"sumo-rl:{OWN_ROAD}", {}, "has no traffic light.*add lights with netconvert"),
        (f"sumo:{OWN_ROAD}", {"next_light": True}, "has no traffic light; leave out next_light"),
        ("sumo-rl:2x2grid", {"controller": "human"}, "use fixed or actuated or max_pressure$"),
        ("merge-v0", {"controller": "pi"}, "no controller 'pi'; use human or follower_stopper$"),
        ("yan:ramp", {"controller": "actuated"}, "use human or hand_rule$"),
    ],
    ids=range(5),
)
def test_what_a_road_lacks_is_one_line_with_the_fix(name, options, message):
    with pytest.raises(ValueError, match=message):
        make(name, **options)
