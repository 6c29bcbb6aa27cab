"""Helpers of the traffic tests."""

from contextlib import closing
from pathlib import Path

import numpy as np

from hrl.envs.traffic.names import make

OWN_ROAD = Path(__file__).resolve().parent.parent / "examples/own_road/road.sumocfg"
OF_TRIPS = ("trip_delay", "travel_time", "trip_waiting", "stops", "co2")


def without_trips(metrics):
    """SUMO's trip file lists a parked car too."""
    return {name: value for name, value in metrics.items() if name not in OF_TRIPS}


def opened(name, **options):
    return closing(make(name, **options))


def is_team(env):
    return hasattr(env, "agents")


def play(env, seed=0, action=None):
    """One episode, as (observations, rewards, last info), with seeded random actions by default."""
    rng = np.random.default_rng(seed)

    def act(space):
        if not hasattr(space, "low"):
            return rng.integers(getattr(space, "n", None) or space.nvec)
        return (
            rng.uniform(space.low, space.high) if action is None else np.full(space.shape, action)
        )

    observations, rewards = [env.reset(seed=seed)[0]], []
    while True:
        if is_team(env):
            result = env.step({agent: act(env.action_space(agent)) for agent in env.agents})
        else:
            result = env.step(act(env.action_space))
        observations.append(result[0])
        rewards.append(result[1])
        if is_team(env) and not env.agents:
            return observations, rewards, next(iter(result[4].values()))
        if not is_team(env) and (result[2] or result[3]):
            return observations, rewards, result[4]


def figures(name, seed=0, action=None, **options):
    with opened(name, **options) as env:
        return play(env, seed, action)[2]
