"""One contender of speed.py, in a process of its own. It takes a turn for each line that it reads.

Its answers are lines of JSON: first its version, then the seconds of each turn.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.metadata import version
from typing import Any

import peers
from peers import Turn, Work


def build(work: Work, env: str = peers.CHEETAH, loop: Any = (), **policy_kwargs: Any) -> Any:
    """Our algorithm, with the peers' settings."""
    from hrl import OffPolicyRLAlgorithm

    def policy_class(kind: str, algorithm: str) -> Any:  # by the names that every release has
        package = "hrl.multiagent" if kind.startswith("Multi") else "hrl"
        return getattr(import_module(f"{package}.{algorithm.lower()}"), f"{kind}Policy")

    kind = "GoalConditioned" if "num_levels" in policy_kwargs else "FeedForward"
    algorithm, loop = work.algorithm, dict(loop)
    if algorithm == "PPO":  # whose defaults are the same in both
        return OffPolicyRLAlgorithm(policy_class(kind, algorithm), peers.HOPPER, **loop)
    if algorithm == "MADDPG":
        kind, algorithm, env = "MultiFeedForward", "TD3", "pettingzoo:mpe2.simple_spread_v4"
        loop |= {"actor_update_freq": 1, "env_kwargs": {"continuous_actions": True}}
        policy_kwargs |= {"shared": True, "maddpg": True}
        work = work._replace(batch=3 * work.batch)  # the peers count steps of all three agents
    settings = {
        "layers": [work.width] * 2,
        "batch_size": work.batch,
        "buffer_size": peers.BUFFER,
        "actor_lr": peers.STEP_SIZE,
        "critic_lr": peers.STEP_SIZE,
        "gamma": peers.GAMMA,
        "tau": peers.TAU,
    } | ({"noise": peers.NOISE} if algorithm == "TD3" else {})
    policy = policy_class(kind, algorithm)
    return OffPolicyRLAlgorithm(policy, env, policy_kwargs=settings | policy_kwargs, **loop)


def ours(work: Work, turn: Turn, warm_up: int = peers.WARM_UP, **settings: Any) -> None:
    model = build(work, **settings)
    while True:
        model.learn(work.steps, seed=0, initial_exploration_steps=warm_up)
        turn()


def without_executor(work: Work, turn: Turn) -> None:
    """Ours, with every kernel of a trace left to torch."""
    from hrl.runtime import kernel_traces

    kernel_traces._compiler = lambda: None
    ours(work, turn)


def keep_to_one_core(wanted: bool) -> None:
    if wanted and hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})


def serve(train: Callable[[Turn], None], package: str) -> None:
    """Train in turns. What the library prints goes to the standard error."""
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    began = None

    def turn() -> None:
        nonlocal began
        keep_to_one_core(True)
        answer = version(package) if began is None else time.perf_counter() - began
        print(json.dumps(answer), file=answers, flush=True)
        if not sys.stdin.readline():
            sys.exit()
        began = time.perf_counter()

    train(turn)


if __name__ == "__main__":
    name, work, settings = json.loads(sys.argv[1])
    train = ({"hrl": ours, "no executor": without_executor} | peers.PEERS)[name]
    keep_to_one_core(name == "sbx-rl")  # JAX starts a thread for every core that it is allowed
    serve(partial(train, Work(*work), **settings), name if name in peers.PEERS else "hrl")
