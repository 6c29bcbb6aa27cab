"""The rings, on SUMO and in NumPy."""

import numpy as np
import pytest
from roads import figures, is_team, opened, play, without_trips


def late_speeds(name, **options):
    """All vehicles' speeds in the last 150 s of 300."""
    with opened(name, length=260, horizon=3000, **options) as env:
        env.reset(seed=1)
        speeds = []
        for _ in range(3000):
            info = env.step(None)[4]
            speeds.append(env.vehicles().speed)
    return np.array(speeds[1500:]), info


@pytest.mark.parametrize("name", ["ring0", "ring0-fast"])
def test_humans_form_waves_and_the_controllers_remove_them(name):
    # Independent implementations measured 3.29 ± 3.57, 4.77 ± 0.11 and 4.15 ± 0.03.
    waves, info = late_speeds(name, controller="human")
    assert (waves.mean(), waves.std()) == pytest.approx((3.29, 3.57), abs=0.1)
    assert waves.min() == 0
    assert info["v_eq_frac_settled"] == pytest.approx(waves.mean() / 4.816, abs=1e-3)

    smooth, calm = late_speeds(name, controller="pi")
    assert smooth.mean() == pytest.approx(4.77, abs=0.1)
    assert smooth.std() < 0.3
    assert calm["fuel"] < 0.8 * info["fuel"]
    assert calm["rms_accel"] < 0.5 * info["rms_accel"]

    steady, _ = late_speeds(name, controller="follower_stopper", set_speed=4.15)
    assert steady.mean() == pytest.approx(4.15, abs=0.02)
    assert steady.std() < 0.1


@pytest.mark.parametrize(("length", "speed"), [(220, 3.0), (230, 3.45), (290, 6.17), (360, 9.31)])
def test_the_uniform_flow_speed(length, speed):
    info = figures("ring_small-fast", length=length, horizon=1, warm_up=0)
    assert info["v_eq"] == pytest.approx(speed, abs=0.005)


@pytest.mark.parametrize("name", ["ring0-fast", "ring_small-fast", "ring-v1-fast"])
def test_the_twin_follows_sumo(name):
    with opened(name, horizon=300) as twin, opened(name, horizon=300, simulator="sumo") as sumo:
        ours, theirs = play(twin, action=0.4), play(sumo, action=0.4)
        assert twin.vehicles().position == pytest.approx(sumo.vehicles().position, abs=0.05)
    np.testing.assert_allclose(ours[0], theirs[0], atol=2e-3)
    # The least of all gaps over speeds is more sensitive than the means are.
    assert ours[2].pop("min_ttc") == pytest.approx(theirs[2].pop("min_ttc"), rel=4e-3)
    assert ours[2] == pytest.approx(without_trips(theirs[2]), rel=2e-3)


@pytest.mark.parametrize("name", ["ring_small", "ring_small-fast"])
def test_full_throttle_ends_in_a_collision(name):
    with opened(name) as env:
        env.reset(seed=0)
        terminated = truncated = False
        while not (terminated or truncated):
            _, reward, terminated, truncated, info = env.step([1.0])
    assert (reward, terminated, truncated) == (0, True, False)
    assert (info["collisions"], info["v_eq_frac_settled"]) == (1, 0)


def test_the_small_rings_observation_and_reward():
    with opened("ring_small", length=230) as env:
        env.reset(seed=3)
        before = env.vehicles()
        observation, reward, *_ = env.step([-0.5])
        _, x, v, automated = env.vehicles()
    assert automated.nonzero()[0].tolist() == [21]
    assert v[21] == pytest.approx(max(before.speed[21] - 0.05, 0))
    assert observation == pytest.approx(
        [v[21] / 15, (v[0] - v[21]) / 15, (x[0] - x[21]) % 230 / 270]
    )
    assert reward == pytest.approx(0.2 * v.mean() - 2)


def test_frames_are_two_seconds_apart_and_zero_where_missing():
    with opened("ring-v0-fast", horizon=45) as env:
        seen = np.array(play(env)[0]).reshape(46, 5, 3)
    np.testing.assert_array_equal(seen[45], seen[[45, 35, 25, 15, 5], 0])
    np.testing.assert_array_equal(seen[12, :2], seen[[12, 2], 0])
    assert not seen[12, 2:].any()


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("ring_small-fast", {"horizon": 200}),
        ("multiagent-ring_small-fast", {"horizon": 70, "automated": 3}),
        ("ring-v1-fast", {"horizon": 70}),
        ("multiagent-ring-v1-fast", {"horizon": 70}),
    ],
)
def test_a_ring_of_a_batch_equals_a_lone_one(name, options):
    with opened(name, **options) as env:
        batch, seeds, agents = env.batched(3), [5, 0, 7], len(getattr(env, "possible_agents", "1"))
        width = 1 if is_team(env) else env.action_space.shape[0]
        batch.reset([0, 1, 2], [1, 2, 3])
        batch.step(
            np.zeros((3, agents, width)), np.ones(3, bool)
        )  # an episode that leaves no trace
        seen = [[first] for first in batch.reset([0, 1, 2], seeds)]
        earned, infos, running, clock = [[], [], []], {}, np.ones(3, bool), 0
        while running.any():
            now = running & [True, (clock := clock + 1) % 3 > 0, True]  # the second ring lags
            observation, reward, terminated, truncated, ended = batch.step(
                np.full((3, agents, width), 0.9), now
            )
            for i in now.nonzero()[0]:
                seen[i].append(observation[i])
                earned[i].append(reward[i])
            assert list(ended) == (terminated | truncated).nonzero()[0].tolist()
            infos |= ended
            running &= ~(terminated | truncated)

        for i, seed in enumerate(seeds):
            observations, rewards, info = play(env, seed, action=0.9)
            if is_team(env):
                observations, rewards = (
                    [[*d.values()] for d in x] for x in (observations, rewards)
                )
                np.testing.assert_array_equal(batch.state()[i], env.state())
            np.testing.assert_array_equal(np.ravel(seen[i]), np.ravel(observations))
            np.testing.assert_allclose(np.ravel(earned[i]), np.ravel(rewards), rtol=1e-12)
            assert infos[i] == pytest.approx(info, rel=1e-9)
