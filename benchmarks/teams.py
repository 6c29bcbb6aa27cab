"""Train with the bare commands for teams and for DQN, and score each last policy.

python benchmarks/teams.py spread-vdn foraging-qmix --seeds 601 602
python benchmarks/teams.py           # only print the table of the saved results
"""

import argparse
import json
from collections.abc import Mapping
from pathlib import Path
from statistics import fmean, stdev
from types import MappingProxyType
from typing import Any, NamedTuple

from common import markdown, provenance, save, saved, trained

from hrl.experiments.scores.scoring import score

EPISODE_SEED = 1000  # every policy of a task plays the same episodes


class Task(NamedTuple):
    name: str
    episodes: int
    figure: str = "return"  # per agent
    options: Mapping[str, Any] = MappingProxyType({})


TASKS = {
    "spread": Task("pettingzoo:mpe2.simple_spread_v4", 500),
    "speaker": Task(
        "pettingzoo:mpe2.simple_speaker_listener_v4",
        500,
        options={"continuous_actions": True},
    ),
    "foraging": Task("lbforaging:Foraging-8x8-2p-2f-coop-v3", 500, "team_return"),
    "balance": Task("vmas:balance", 50),
    "cheetah": Task("mamujoco:HalfCheetah-2x3", 10),
    "cartpole": Task("CartPole-v1", 100),
}
LEARNERS = {
    **{name.lower(): f"--alg {name}" for name in ("DQN", "VDN", "QMIX", "FACMAC", "IPPO", "MAPPO")},
    "td3": "",
    "maddpg": "--maddpg",
    "shared_maddpg": "--shared --maddpg",
    "shared_maddpg_sac": "--shared --maddpg --alg SAC",
}


def scored(task: Task, run: Path, *controllers: str) -> dict[str, Any]:
    """The mean and the standard error of the policy's return, and of any controller's."""
    settings = {"env_name": task.name, "env_kwargs": task.options, "num_rollouts": task.episodes}
    rows = score(run, *controllers, **settings, seed=EPISODE_SEED)
    returns = {name: [] for name in ("policy", *controllers)}
    for row in rows:
        returns[row["controller"]].append(row[task.figure])
    return {name: [fmean(x), stdev(x) / len(x) ** 0.5] for name, x in returns.items()}


def measure(case: str, seed: int, keep: Path | None) -> None:
    """Train one seed. A task's first also brings the score of random actions."""
    short, learner = case.split("-")
    task, script = TASKS[short], "fcnet" if short == "cartpole" else "multi_fcnet"
    flags = ["--env_kwargs", json.dumps(task.options)] if task.options else []
    flags += [*LEARNERS[learner].split(), "--seed", str(seed)]
    controllers = () if saved(f"teams/{short}") else ("random",)
    words = [f"run/run_{script}.py", task.name, *flags]
    with trained(words, keep=keep and keep / f"{case}-{seed}") as (run, result):
        found = scored(task, run, *controllers)
        steps = max(int(folder.name[4:]) for folder in run.glob("checkpoints/itr-*"))
    if controllers:
        save(f"teams/{short}/random", provenance() | {"return": found["random"]})
    result |= {"learner": learner, "seed": seed, "steps": steps, "return": found["policy"]}
    save(f"teams/{short}/{learner}-{seed}", result)


def table() -> str:
    rows = []
    for short in TASKS:
        for run in sorted(saved(f"teams/{short}"), key=lambda run: "seed" in run):
            mean, error = run["return"]
            digits = 2 if abs(mean) < 100 else 0
            figure = f"{mean:.{digits}f} ± {error:.{digits}f}"
            if "seed" not in run:
                rows.append([short, "random actions", "", figure, ""])
                continue
            flags = f"`{LEARNERS[run['learner']]}`".replace("``", "none (independent TD3)")
            cost = f"{run['steps']:,} steps, {run['cpu_minutes']} ({run['minutes']}) min"
            rows.append([short, flags, run["seed"], figure, cost])
    return markdown(["Task", "Flags", "Seed", "Return", "Training: CPU (wall)"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    about = f"one of {', '.join(TASKS)}; and one of {', '.join(LEARNERS)}"
    parser.add_argument("cases", nargs="*", metavar="TASK-LEARNER", help=about)
    parser.add_argument("--seeds", type=int, nargs="*", default=[])
    parser.add_argument("--keep", type=Path, help="a folder in which the runs stay")
    args = parser.parse_args()
    for case in args.cases:
        for seed in args.seeds:
            measure(case, seed, args.keep)
    print(table())
