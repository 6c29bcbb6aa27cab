"""Train the shuttles on a two-lane road of your own, with your own observation and reward.

From Python:            python examples/own_road/train.py
From the command line:  hrl train examples.own_road.train:make_env --policy multi-fcnet --shared
With the defaults:      hrl train sumo:examples/own_road/road.sumocfg --policy multi-fcnet --shared
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from hrl import OffPolicyRLAlgorithm, load_policy
from hrl.envs.traffic import Scenario
from hrl.multiagent.td3 import MultiFeedForwardPolicy

ROADWORKS = 400.0  # metres from the entry


class PaceCars(Scenario):
    """Shuttles calm the traffic: they ease from 20 m/s down to the roadworks' 12."""

    observation_space = spaces.Box(0, 1, (3,))

    def observe(self, traffic: Any, agents: np.ndarray) -> np.ndarray:
        seen = [traffic.speed / 30, traffic.position / ROADWORKS, traffic.gap / 100]
        return np.stack(seen, 1)[agents]  # then clipped to the space, which tames infinite gaps

    def reward(self, traffic: Any, agents: np.ndarray, actions: np.ndarray) -> np.ndarray:
        pace = np.interp(traffic.position[agents], [0, ROADWORKS], [20, 12])
        return -np.abs(traffic.speed[agents] - pace)


def make_env(**options: Any) -> Any:
    road = Path(__file__).with_name("road.sumocfg")
    return PaceCars(road, vehicle_type="shuttle", edges=["approach"], **options).make()


def miss(act: Callable[[dict], dict]) -> float:
    """How far the shuttles are from the pace in one episode, on average, in m/s."""
    env, misses = make_env(), []
    observations, _ = env.reset(seed=0)
    while env.agents:
        acting = {agent: observations[agent] for agent in env.agents}
        observations, rewards, *_ = env.step(act(acting))
        misses += [-rewards[agent] for agent in acting]
    env.close()
    return float(np.mean(misses))


def main() -> tuple[float, float]:
    """Train for some seconds, and return the policy's miss and that of random actions."""
    algorithm = OffPolicyRLAlgorithm(
        MultiFeedForwardPolicy,
        make_env,
        policy_kwargs={
            "shared": True,
            "layers": [32, 32],
            "gamma": 0.5,
            "actor_lr": 3e-3,
            "critic_lr": 3e-3,
        },
    )
    algorithm.learn(500, "data/pace-cars", seed=1, initial_exploration_steps=200)
    algorithm.close()

    controller, rng = load_policy("data/pace-cars"), np.random.default_rng(0)
    controller.reset()
    return miss(controller.act), miss(lambda seen: {a: rng.uniform(-2.6, 2.6, 1) for a in seen})


if __name__ == "__main__":
    print("The shuttles miss the pace by {:.1f} m/s; random actions by {:.1f}.".format(*main()))
