"""Training on the small tasks by the command line's words, and scoring the result."""

from importlib import import_module

import numpy as np

from hrl import RLAlgorithm, load_policy
from hrl.cli import get_hyperparameters, parse_options
from hrl.envs.registry import build


def algorithm_of(words, kind="FeedForwardPolicy"):
    """The algorithm that a command builds, and the parsed flags."""
    args = parse_options("", "", [*words.split(), "--verbose", "0", "--overlap", "off"])
    package = "hrl.multiagent" if kind.startswith("Multi") else "hrl"
    policy = getattr(import_module(f"{package}.{args.alg.lower().replace('-', '_')}"), kind)
    return RLAlgorithm(policy, args.env_name, **get_hyperparameters(args, policy)), args


def scores(algorithm, args, name, episodes=100):
    """The mean `score` of greedy episodes, in each task."""
    policy, env = (
        load_policy(algorithm.save(name)),
        build(args.env_name, None, args.env_kwargs or {}),
    )
    by_task = {}
    for seed in range(episodes):
        policy.reset()
        (observation, _), over = env.reset(seed=seed), False
        while not over:
            observation, _, over, _, info = env.step(policy.act(observation))
        by_task.setdefault(info.get("task_id"), []).append(info["score"])
    return np.array([np.mean(each) for each in by_task.values()])


def before_and_after(words, seed=0):
    algorithm, args = algorithm_of(words)
    algorithm._policy.initialise(seed)  # the weights that it will start from
    before = scores(algorithm, args, "before", episodes=40)
    algorithm.learn(
        args.total_steps, None, seed, initial_exploration_steps=args.initial_exploration_steps
    )
    return before, scores(algorithm, args, "after")
