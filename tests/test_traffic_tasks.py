"""The built-in roads and sumo-rl's networks: their spaces, rules and figures."""

import math
from importlib.metadata import distribution

import gymnasium
import libsumo
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from pettingzoo.test import parallel_api_test
from roads import OWN_ROAD, figures, is_team, opened, play

from hrl.envs import make
from hrl.envs.traffic.metrics import fuel_rate
from hrl.envs.traffic.names import NAMES
from hrl.envs.traffic.scenarios.signals import SHIPPED

COLD_RING = {"warm_up": 1, "length": 260}
HIGHWAY = {"warm_up": 120, "inflow": 2200, "end_speed": 6}
I210 = {"warm_up": 40, "inflow": 2050, "end_speed": 5}
FAMILIES = {
    "ring0": COLD_RING,
    "multiagent-ring_small": COLD_RING | {"automated": 3},
    "ring-v1-fast": {"warm_up": 1},
    "multiagent-ring-v0": COLD_RING,
    "figureeight1": {},
    "flow:multiagent_figure_eight": {},
    "merge-v0": {},
    "multiagent-merge-v2": {},
    "highway-v3": HIGHWAY,
    "multiagent-highway-v1": HIGHWAY,
    "multiagent-i210-v0": I210,
    "flow:singleagent_bottleneck": {},
    "flow:singleagent_traffic_light_grid": {},
    "flow:multiagent_traffic_light_grid": {},
    "flow:multiagent_highway": {"warm_up": 4},
    "flow:multiagent_i210": {},
    "sumo-rl:double": {},
    "sumo-rl:single-intersection": {"team": False},
    f"sumo:{OWN_ROAD}": {"lane_changes": "agent", "share": 0.5},
}
every_family = pytest.mark.parametrize("name", FAMILIES, ids=lambda name: name.split("/")[0])


def sizes(name):
    with opened(name) as env:
        if not is_team(env):
            return env.observation_space.shape[0], math.prod(env.action_space.shape)
        return env.observation_space("any").shape[0], env.max_num_agents


def test_every_name_has_the_sizes_of_its_original():
    found = {name: sizes(name) for name in NAMES}
    expected = {  # the observation's size, and the action's or the most agents
        "ring_small": (3, 1),
        "multiagent-ring0": (3, 1),
        "flow:singleagent_ring": (3, 1),
        "flow:multiagent_ring": (3, 2),
        "ring-v0": (15, 1),
        "ring-v4-fast": (75, 5),
        "multiagent-ring-v4-fast": (15, 5),
        "figureeight2": (28, 14),
        "multiagent-figureeight1": (6, 7),
        "flow:singleagent_figure_eight": (28, 1),
        "merge0": (25, 5),
        "merge-v1": (65, 13),
        "multiagent-merge-v2": (5, 17),
        "flow:singleagent_merge": (25, 5),
        "flow:multiagent_merge": (5, 5),
        "highway-v0": (75, 5),
        "multiagent-highway-v2": (15, 16),
        "i210-v3": (375, 25),
        "flow:singleagent_bottleneck": (141, 20),
        "flow:singleagent_traffic_light_grid": (339, 9),
        "flow:multiagent_traffic_light_grid": (42, 9),
        "flow:multiagent_highway": (5, 48),
        "flow:multiagent_i210": (3, 48),
    }
    assert {name: found[name] for name in expected} == expected
    assert gymnasium.make("hrl/highway-v1-v0").observation_space.shape == (75,)


@every_family
@pytest.mark.filterwarnings("ignore:.*(possible_agents|No agents present|symmetric and normalized)")
def test_the_libraries_checkers_pass(name):
    with opened(name, horizon=8, **FAMILIES[name]) as env:
        if is_team(env):
            parallel_api_test(env, num_cycles=10)
            observations, _ = env.reset(seed=0)
            assert all(seen in env.observation_space(a) for a, seen in observations.items())
            assert env.state() in env.state_space
        else:
            check_env(env, skip_render_check=True)


@every_family
def test_an_episode_depends_on_its_seed_and_actions_alone_and_reports_the_figures(name):
    with opened(name, horizon=25, **FAMILIES[name]) as env:
        first, other, again = (play(env, seed) for seed in (1, 2, 1))
        assert len(set(map(len, env.vehicles()))) == 1
    np.testing.assert_equal(first, again)
    assert first[2] != other[2]
    assert {"speed", "outflow", "delay", "collisions", "fuel", "rms_accel"} <= first[2].keys()


def test_humans_drive_the_figure_eight_and_the_merge_as_measured_elsewhere():
    # An independent implementation measured 5.57 m/s, and 1758 vehicles an hour.
    assert figures("figureeight0", controller="human")["speed"] == pytest.approx(5.57, rel=0.1)
    merge = figures("flow:singleagent_merge", controller="human")
    assert merge["outflow"] == pytest.approx(1758, rel=0.1)


@pytest.mark.usefixtures("sumo_stays_open")
def test_the_figures_agree_with_sumos_own_records():
    with opened(f"sumo:{OWN_ROAD}", controller="human", team=False, horizon=150) as env:
        env.reset(seed=0)
        speeds, lost, seen = [], 0, set()
        for _ in range(150):
            info, ids = env.step(None)[4], libsumo.vehicle.getIDList()
            seen |= set(ids)
            for name in ids:
                speeds.append(libsumo.vehicle.getSpeed(name))
                limit = libsumo.lane.getMaxSpeed(libsumo.vehicle.getLaneID(name))
                lost += 0.5 * max(1 - speeds[-1] / min(limit, 15 if "lorry" in name else 99), 0)
            waiting = libsumo.simulation.getPendingVehicles()
            lost += 0.5 * len(waiting)
    assert info["speed"] == pytest.approx(np.mean(speeds))
    assert info["outflow"] == pytest.approx((len(seen) - len(ids)) * 3600 / 75)
    assert info["delay"] == pytest.approx(lost / (len(seen) + len(waiting)))


def test_delay_includes_the_vehicles_that_wait_to_enter():
    # Of 2 vehicles a second at most half a one enters. The others wait 30 s on average.
    assert figures("merge-v0", controller="human", horizon=60, inflow=7200)["delay"] > 0.75 * 29


@pytest.mark.usefixtures("sumo_stays_open")
def test_fuel_follows_sumos_petrol_car():
    with opened("ring0", horizon=1, length=260) as env:
        env.reset(seed=0)
        env.step([0.0])
        ids = libsumo.vehicle.getIDList()
        for name in ids:
            libsumo.vehicle.setEmissionClass(name, "HBEFA3/PC_G_EU4")
        getters = ("getSpeed", "getAcceleration", "getFuelConsumption")
        v, a, sumos = (np.array([*map(getattr(libsumo.vehicle, g), ids)]) for g in getters)
    assert 0 < np.count_nonzero(sumos) < 22
    assert fuel_rate(v, a) == pytest.approx(sumos, rel=1e-3)


def test_agents_come_and_go_within_their_slots():
    with opened("multiagent-merge-v2", horizon=90, slots=2) as env:
        observations, _ = env.reset(seed=0)
        left, crowded = set(), False
        while env.agents:
            assert len(env.agents) <= env.max_num_agents == 2
            assert not left & set(env.agents)
            before, rows = set(env.agents), env.state().reshape(2, 5).tolist()
            assert all(observations[agent].tolist() in rows for agent in before)
            crowded |= env.vehicles().automated.sum() > 2
            observations, _, _, truncated, _ = env.step(dict.fromkeys(before, np.ones(1)))
            assert {agent for agent in truncated if truncated[agent]} == before - set(env.agents)
            left |= before - set(env.agents)
    assert crowded
    assert len(left) > 4


@pytest.mark.parametrize(("name", "penalty"), [("highway-v1", 1), ("highway-v2", 0)])
def test_the_highways_observation_and_reward(name, penalty):
    with opened(name, **HIGHWAY) as env:
        env.reset(seed=0)
        before = env.vehicles()
        observation, reward, *_ = env.step(np.full(5, -0.5))
        ids, x, v, automated = env.vehicles()
    inside = (x >= 500) & (x <= 2300)
    agents = sorted((inside & automated).nonzero()[0], key=lambda i: -x[i])
    assert len(agents) >= 2
    for slot, i in enumerate(agents):
        assert v[i] == pytest.approx(before.speed[before.ids.index(ids[i])] - 0.25 * 0.4)
        leader = np.where(x > x[i], x, np.inf).argmin()
        frame = [v[i] / 10, v[leader] / 10, (x[leader] - x[i] - 5) / 100]
        assert observation[15 * slot :][:3] == pytest.approx(frame)
    assert not observation[15 * len(agents) :].any()
    assert reward == pytest.approx(0.1 * v[inside].mean() ** 2 - penalty * len(agents) * 0.25**2)


def test_the_i210_backs_up_behind_its_short_slow_edge():
    with opened("i210-v1", **I210 | {"warm_up": 130}) as env:
        env.reset(seed=0)
        _, x, v, _ = env.vehicles()
    assert v[x > 2300].mean() < 8
    assert v[x < 1000].mean() > 20


@pytest.mark.usefixtures("sumo_stays_open")
def test_the_bottlenecks_actions_change_top_speeds_and_its_cells_count_vehicles():
    with opened("flow:singleagent_bottleneck", horizon=60, share=0.5) as env:
        slowed = play(env, action=-1.5)[2]["speed"]
        observations, _, info = play(env, action=0.0)
        ids, _, _, automated = env.vehicles()
        on_edges = np.array([libsumo.vehicle.getLaneID(name)[0] == "e" for name in ids])
    humans, ours = 20 * observations[-1][:70].reshape(2, 35).sum(1)
    assert (humans, ours) == pytest.approx([(on_edges & k).sum() for k in (~automated, automated)])
    assert slowed < 0.8 * info["speed"]


def test_a_light_of_the_grid_switches_through_three_seconds_of_yellow():
    with opened("flow:singleagent_traffic_light_grid") as env:
        env.reset(seed=0)
        states = []
        for wish in [-1, 1, 1, 1, -1, -1]:
            env.step([wish, *[-1] * 8])
            states.append(libsumo.trafficlight.getRedYellowGreenState("light_0"))
        assert libsumo.trafficlight.getRedYellowGreenState("light_1") == "GrGr"
    assert states == ["GrGr", "yryr", "yryr", "yryr", "rGrG", "rGrG"]


def shipped(file):
    return distribution("sumo-rl").locate_file(f"sumo_rl/nets/{file}")


@pytest.mark.parametrize("fixed", [False, True])
def test_signals_give_what_sumo_rls_own_environment_gives(fixed, monkeypatch):
    from sumo_rl.environment import env as original

    net, routes = (shipped(f"2x2grid/2x2.{kind}.xml") for kind in ("net", "rou"))
    options = {"controller": "fixed"} if fixed else {}
    rng = np.random.default_rng(0)
    with opened(f"sumo-rl:{net},{routes}", horizon=30, **options) as env:
        ours = [env.reset(seed=0)[0]]
        seed = int(libsumo.simulation.getOption("seed"))
        actions = [{agent: rng.integers(4) for agent in env.agents} for _ in range(30)]
        for action in actions:
            *result, _, _, infos = env.step(action)
            ours += result

    monkeypatch.setattr(original, "LIBSUMO", True)
    monkeypatch.setattr(original, "traci", libsumo)
    theirs = original.SumoEnvironment(str(net), str(routes), fixed_ts=fixed, sumo_warnings=False)
    try:
        results = [theirs.reset(seed=seed)]
        for action in actions:
            results += theirs.step(action)[:2]
    finally:
        theirs.close()
    waiting = np.mean([row["system_mean_waiting_time"] for row in theirs.metrics])
    assert infos["1"]["waiting_time"] == pytest.approx(waiting)
    if not fixed:  # under a fixed program sumo-rl returns neither observations nor rewards
        np.testing.assert_equal(ours, results)


def test_shipped_networks_exist_and_their_lights_may_differ():
    for folder, network, routes, _ in SHIPPED.values():
        assert shipped(f"{folder}/{network}.net.xml").is_file()
        assert shipped(f"{folder}/{routes}.rou.xml").is_file()
    with opened("sumo-rl:cologne3", horizon=10) as env:
        observations, _, info = play(env)
        assert all(seen in env.observation_space(a) for a, seen in observations[-1].items())
    assert len({len(seen) for seen in observations[-1].values()}) > 1
    assert info["speed"] > 0  # its demand begins at 7 o'clock


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("merge-v9", {}, "did you mean merge-v"),
        ("ring0", {"lenght": 250}, r"no option 'lenght' \(did you mean length"),
        ("ring0", {"automated": 23}, "this road has 22 vehicles"),
        ("ring0", {"length": "250"}, "use a number from"),
        ("ring0", {"set_speed": 4}, "set_speed is for follower_stopper"),
        ("merge-v0", {"share": 10}, "from 0 to 1"),
        ("sumo-rl:2x2grid", {"controller": "pi"}, "use fixed"),
        ("sumo-rl:2x2grid", {"yellow_time": 5}, "below delta_time"),
        ("sumo-rl:2x2", {}, "did you mean 2x2grid"),
        ("sumo-rl:a.net.xml,a.rou.xml", {}, "there is no network file .*a.net.xml"),
        (f"sumo-rl:{OWN_ROAD.with_name('road.net.xml')},{OWN_ROAD}", {}, "no traffic light"),
        (f"sumo-rl:{OWN_ROAD},{OWN_ROAD}", {}, "is no SUMO network"),
    ],
    ids=lambda value: "" if isinstance(value, dict) else value.split("/")[0],
)
def test_a_wrong_name_or_option_is_named(name, options, message):
    with pytest.raises(ValueError, match=message):
        make(name, **options)


@pytest.mark.parametrize(
    ("name", "action", "message"),
    [
        ("merge-v0", [0.0], "not 5 x 1 numbers"),
        ("figureeight0", [np.nan], "NaN"),
        ("multiagent-figureeight0", {}, "agent 'av_0' has no action"),
        ("sumo-rl:single-intersection", {"t": 2}, "not green phases"),
    ],
)
def test_a_wrong_action_is_named(name, action, message):
    with opened(name) as env:
        env.reset(seed=0)
        with pytest.raises(ValueError, match=message):
            env.step(action)
