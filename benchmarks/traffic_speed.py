"""Steps per second of the ring: bare libsumo, our environment on it, and 256 rings in NumPy.

Run it while nothing else runs. The three take turns of one episode each, so that a change in the
machine's speed falls on all. In the bare loop SUMO drives every vehicle, and Python only reads.
Resets, which hold the warm-up, are timed apart.
"""

import argparse
import time
from collections.abc import Callable
from importlib.metadata import version
from statistics import quantiles
from typing import Any

import libsumo
import numpy as np
from common import provenance, save

from hrl.envs import make

OPTIONS = {"length": 260, "horizon": 1500}
RINGS = 256
THROTTLE = 0.5  # the vehicle follows its leader, and ring0's minimum gap prevents a collision

Turn = tuple[int, float, float]  # steps, their seconds, and the seconds of the reset


def timed(reset: Callable[[], Any], step: Callable[[], Any], rings: int = 1) -> Turn:
    started = time.perf_counter()
    reset()
    ready = time.perf_counter()
    for _ in range(OPTIONS["horizon"]):
        step()
    return rings * OPTIONS["horizon"], time.perf_counter() - ready, ready - started


def bare(seed: int) -> Turn:
    """On the simulation that our environment has just set up in this process."""
    env, vehicle = make("ring0", **OPTIONS), libsumo.vehicle

    def step() -> list[tuple]:
        libsumo.simulationStep()
        return [
            (
                vehicle.getSpeed(name),
                vehicle.getLaneID(name),
                vehicle.getLanePosition(name),
                vehicle.getLeader(name),
            )
            for name in vehicle.getIDList()
        ]

    turn = timed(lambda: env.reset(seed=seed), step)
    assert len(step()) == 22
    env.close()
    return turn


def on_sumo(seed: int) -> Turn:
    env, action = make("ring0", **OPTIONS), np.array([THROTTLE], np.float32)
    turn = timed(lambda: env.reset(seed=seed), lambda: env.step(action))
    env.close()
    return turn


def in_numpy(seed: int) -> Turn:
    batch = make("ring0-fast", **OPTIONS).batched(RINGS)
    actions, running = np.full((RINGS, 1, 1), THROTTLE, np.float32), np.ones(RINGS, bool)
    seeds = range(seed * RINGS, (seed + 1) * RINGS)
    return timed(
        lambda: batch.reset(range(RINGS), seeds), lambda: batch.step(actions, running), RINGS
    )


def compare(turns: int) -> dict[str, Any]:
    loops = {"libsumo": bare, "sumo_ring": on_sumo, "numpy_rings": in_numpy}
    on_sumo(0)  # generates the network
    table = np.array([[loop(seed) for loop in loops.values()] for seed in range(turns)])
    steps, seconds, resets = table.sum(0).T
    speed, by_turn = steps / seconds, table[..., 0] / table[..., 1]
    with_resets = steps / (seconds + resets)
    result: dict[str, Any] = {
        "turns": turns,
        "steps_per_second": dict(zip(loops, speed.round().tolist(), strict=True)),
        "with_resets": dict(zip([*loops][1:], with_resets[1:].round().tolist(), strict=True)),
    }
    for i, name in enumerate(["sumo_ring_over_libsumo", "numpy_rings_over_sumo_ring"]):
        quartiles = quantiles((by_turn[:, i + 1] / by_turn[:, i]).tolist())
        result[name] = {
            "ratio": round(float(speed[i + 1] / speed[i]), 2),
            "quartiles": [round(q, 2) for q in quartiles],
        }
    return result


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--turns", type=int, default=20, help="episodes of each, 2 or more")
    turns = parser.parse_args().turns
    result = provenance() | {"sumo": version("libsumo")} | compare(turns)
    print(result)
    save("traffic_speed", result)
