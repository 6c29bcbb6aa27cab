"""Steps per second against Stable-Baselines3, on one core. Run it while nothing else runs.

Both train on HalfCheetah with our plain defaults, one update per step. They take turns in short
blocks, so that a change in the machine's speed falls on both.
"""

import argparse
import time
from collections.abc import Callable
from importlib.metadata import version
from statistics import quantiles
from typing import Any

import numpy as np
import stable_baselines3
import torch
from common import provenance, save
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.noise import NormalActionNoise

from hrl import OffPolicyRLAlgorithm, sac, td3
from hrl.config import FEEDFORWARD_PARAMS, TD3_PARAMS

ENV = "HalfCheetah-v5"
WARM_UP = 1000
BLOCK = 200


def ours(algorithm: str) -> Callable[[int], Any]:
    policy = {"TD3": td3, "SAC": sac}[algorithm].FeedForwardPolicy
    model = OffPolicyRLAlgorithm(policy, ENV)
    model.learn(BLOCK, seed=0, initial_exploration_steps=WARM_UP)
    return model.learn


def theirs(algorithm: str) -> Callable[[int], Any]:
    noise = NormalActionNoise(np.zeros(6), np.full(6, TD3_PARAMS["noise"]))
    model = getattr(stable_baselines3, algorithm)(
        "MlpPolicy",
        ENV,
        learning_rate=FEEDFORWARD_PARAMS["critic_lr"],
        learning_starts=WARM_UP,
        action_noise=noise if algorithm == "TD3" else None,
        policy_kwargs={"net_arch": FEEDFORWARD_PARAMS["layers"]},
        device="cpu",
        seed=0,
        **{
            name: FEEDFORWARD_PARAMS[name] for name in ("buffer_size", "batch_size", "tau", "gamma")
        },
    )
    model.set_logger(Logger(None, []))
    model.learn(WARM_UP + BLOCK)
    return lambda steps: model.learn(steps, reset_num_timesteps=False)


def compare(algorithm: str, blocks: int) -> dict[str, Any]:
    learners = {"hrl": ours(algorithm), "stable_baselines3": theirs(algorithm)}
    seconds: dict[str, list[float]] = {name: [] for name in learners}
    for _ in range(blocks):
        for name, learn in learners.items():
            started = time.perf_counter()
            learn(BLOCK)
            seconds[name].append(time.perf_counter() - started)
    ratios = np.divide(seconds["stable_baselines3"], seconds["hrl"])
    return {
        "steps": blocks * BLOCK,
        "steps_per_second": {
            name: round(blocks * BLOCK / sum(s), 1) for name, s in seconds.items()
        },
        "ratio": round(sum(seconds["stable_baselines3"]) / sum(seconds["hrl"]), 2),
        "ratio_quartiles": [round(q, 2) for q in quantiles(ratios.tolist())],
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--blocks", type=int, default=20, help=f"turns of {BLOCK} steps each")
    blocks = parser.parse_args().blocks
    torch.set_num_threads(1)
    result = provenance() | {"stable_baselines3": version("stable_baselines3")}
    for algorithm in ("TD3", "SAC"):
        result[algorithm] = compare(algorithm, blocks)
        print(algorithm, result[algorithm])
    save("speed", result)
