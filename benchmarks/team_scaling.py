"""Time and memory of one update as a team grows. Run it while nothing else does.

python benchmarks/team_scaling.py            # measure, each case in a process of its own
python benchmarks/team_scaling.py --table    # only print the saved results
"""

import argparse
import json
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from statistics import median
from typing import Any

import numpy as np
from common import RESULTS, markdown, megabytes, provenance, save
from gymnasium import spaces
from pettingzoo import ParallelEnv

SIZES = (3, 10, 30, 100)
FORMS = {
    "--shared": {"shared": True},
    "--shared --maddpg": {"shared": True, "maddpg": True},
    "independent": {},
    "--maddpg": {"maddpg": True},
}
STEPS = 130  # in replay, so that every learner has a batch


class Noise(ParallelEnv):
    """The spaces of simple_spread with 3 agents, for any number of agents, and no state."""

    def __init__(self, agents: int) -> None:
        self.possible_agents = self.agents = [f"agent_{i}" for i in range(agents)]

    def observation_space(self, agent: str) -> spaces.Box:
        return spaces.Box(-np.inf, np.inf, (18,))

    def action_space(self, agent: str) -> spaces.Box:
        return spaces.Box(0, 1, (5,))

    def reset(self, seed: int | None = None, options: Any = None) -> Any:
        self.rng = np.random.default_rng(seed)
        return self.step({})[::4]

    def step(self, actions: Any) -> Any:
        seen = self.rng.normal(size=(len(self.agents), 18))
        others = (dict.fromkeys(self.agents, value) for value in (0.0, False, False, {}))
        return dict(zip(self.agents, seen, strict=True)), *others


def measure(agents: int, settings: dict[str, bool]) -> dict[str, float]:
    """The median time of an update of the whole team, and what building and updating it took."""
    import torch

    from hrl import OffPolicyRLAlgorithm
    from hrl.multiagent.sac import MultiFeedForwardPolicy

    def peak() -> int:
        return megabytes(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)

    torch.set_num_threads(1)
    before, kwargs = peak(), settings | {"buffer_size": STEPS, "layers": [64, 64]}
    algorithm = OffPolicyRLAlgorithm(MultiFeedForwardPolicy, Noise(agents), policy_kwargs=kwargs)
    algorithm.learn(1, seed=0, initial_exploration_steps=STEPS)
    seconds: list[float] = []
    while sum(seconds) < 1:
        started = time.perf_counter()
        algorithm._policy.update(progress=0)
        seconds.append(time.perf_counter() - started)
    return {"ms": round(1000 * median(seconds), 1), "mb": peak() - before}


def table() -> str:
    cases = json.loads((RESULTS / "team_scaling.json").read_text())["cases"]
    rows = (
        [f"`{form}`" if form[0] == "-" else form, *(f"{c['ms']:,} ms, {c['mb']} MB" for c in row)]
        for form, row in cases.items()
    )
    return markdown(["Team", *(f"{size} agents" for size in SIZES)], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--table", action="store_true")
    if not parser.parse_args().table:
        result = provenance() | {"agents": SIZES}
        with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
            result["cases"] = {
                form: [pool.submit(measure, size, settings).result() for size in SIZES]
                for form, settings in FORMS.items()
            }
        save("team_scaling", result)
    print(table())
