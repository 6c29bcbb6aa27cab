"""Train on the traffic tasks as a user would, and score each last policy on SUMO.

python benchmarks/traffic.py ring --seeds 501 502 503
python benchmarks/traffic.py ring           # only print the table of the saved results
"""

import argparse
import shlex
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from common import markdown, provenance, save, saved, trained

from hrl.experiments.scores.scoring import score

TRAFFIC_SEED = 1000  # every policy and controller of a case meets the same traffic
FIGURES = {
    "v_eq_frac_settled": ("Settled / uniform", ".1%"),
    "trip_delay": ("Trip delay s", ".1f"),
    "travel_time": ("Travel time s", ".1f"),
    "speed": ("Speed m/s", ".2f"),
    "outflow": ("Outflow veh/h", ".0f"),
    "fuel": ("Fuel l/100 km", ".2f"),
    "collisions": ("Collisions", ".0f"),
}


class Case(NamedTuple):
    command: str
    controllers: Sequence[str]
    figures: Sequence[str]
    episodes: int
    horizon: int | None = None


ALONE, TEAM = "run/run_fcnet.py", "run/run_multi_fcnet.py"
RING = ["human", "follower_stopper", "pi"], ["v_eq_frac_settled", "speed", "collisions"], 2, 6000
YAN = ["human", "hand_rule"], ["speed", "outflow", "collisions"], 3
OPEN_ROAD = ["human", "follower_stopper"], ["speed", "outflow", "fuel", "collisions"]
SIGNALS = ["fixed", "actuated", "max_pressure"], ["trip_delay", "travel_time"], 3
IDQN = {  # the trip delay of its best training episode in RESCO's published curves
    **{"cologne1": 26.1, "cologne3": 24.0, "cologne8": 22.1},
    **{"ingolstadt1": 21.5, "ingolstadt7": 31.2, "ingolstadt21": 59.6},
}
CASES = {
    "ring": Case(f"{TEAM} multiagent-ring_small --shared --maddpg", *RING),
    "ring0": Case(f"{TEAM} multiagent-ring0 --shared --maddpg", *RING),
    "ring-ppo": Case(f"{TEAM} multiagent-ring_small --shared --maddpg --alg PPO", [], *RING[1:]),
    "eight": Case(f"{ALONE} yan:figure_eight --alg PPO", *YAN),
    "ramp": Case(f"{TEAM} yan:ramp --shared --maddpg --alg PPO", *YAN),
    "bottleneck": Case(f"{TEAM} yan:bottleneck --shared --maddpg --alg PPO", *YAN),
    "merge": Case(f"{ALONE} flow:singleagent_merge", *OPEN_ROAD, 8),
    "merge-fast": Case(
        f"{ALONE} merge-v0 --preset fast --horizon 600", [], ["speed", "outflow", "collisions"], 8
    ),
    "highway": Case(f"{ALONE} highway-v1", *OPEN_ROAD, 2),
    **{name: Case(f"{TEAM} sumo-rl:{name} --alg SAC", *SIGNALS) for name in IDQN},
    **{
        f"cologne8-{name.lower()}": Case(f"{TEAM} sumo-rl:cologne8 --alg {name}", [], *SIGNALS[1:])
        for name in ("DQN", "QMIX")
    },
}


def scores(case: Case, run: Any, controllers: Sequence[str] = ()) -> dict[str, Any]:
    """By controller and figure, each evaluation environment's episodes."""
    settings = {"num_rollouts": case.episodes, "horizon": case.horizon, "seed": TRAFFIC_SEED}
    found: dict[str, Any] = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    for row in score(run, *controllers, **settings, env_name=environment(case)):
        for figure in case.figures:
            value = round(row[f"info_at_done/{figure}"], 4)
            found[row["controller"]][figure][row["env_index"]].append(value)
    return found


def environment(case: Case) -> str:
    return shlex.split(case.command)[1]


def measure(name: str, seed: int, keep: Path | None) -> None:
    """Train one seed. The first also brings the scores of the controllers."""
    case = CASES[name]
    controllers = () if saved(f"traffic/{name}") else case.controllers
    words = [*shlex.split(case.command), "--seed", str(seed)]
    with trained(words, keep=keep and keep / f"{name}-{seed}") as (run, result):
        found = scores(case, run, controllers)
        steps = max(int(folder.name[4:]) for folder in run.glob("checkpoints/itr-*"))
    result |= {"seed": seed, "steps": steps, "scores": found.pop("policy")}
    if controllers:
        save(f"traffic/{name}/controllers", provenance() | {"scores": found})
    save(f"traffic/{name}/seed-{seed}", result)


def table(name: str) -> str:
    """Means over episodes, and for collisions the sum. Several environments share a cell."""

    def cells(found: dict[str, dict[str, list[float]]]) -> list[str]:
        return [
            ", ".join(
                format((sum if figure == "collisions" else fmean)(episodes), FIGURES[figure][1])
                for episodes in by_environment.values()
            )
            for figure, by_environment in found.items()
        ]

    rows = []
    for run in saved(f"traffic/{name}"):
        if "seed" not in run:
            rows += [[driver, *cells(found), ""] for driver, found in run["scores"].items()]
            continue
        cost = f"{run['steps']:,} steps, {run['cpu_minutes']} ({run['minutes']}) min"
        rows.append([f"seed {run['seed']}", *cells(run["scores"]), cost])
    titles = (FIGURES[figure][0] for figure in CASES[name].figures)
    return markdown(["Driver", *titles, "Training: CPU (wall)"], rows)


def signals_table() -> str:
    """The trip delays on RESCO's networks, one row for each that has results."""

    def delay(found: dict[str, Any]) -> str:
        return f"{fmean(found['trip_delay']['0']):.1f}"

    rows = []
    for name, published in IDQN.items():
        if results := saved(f"traffic/{name}"):
            controllers, *runs = results
            ours = (f"{delay(run['scores'])} ({run['seed']})" for run in runs)
            minutes = ", ".join(str(run["cpu_minutes"]) for run in runs)
            delays = map(delay, controllers["scores"].values())
            rows.append([name, *delays, ", ".join(ours), minutes, published])
    return markdown(["Trip delay, s", *SIGNALS[0], "SAC (seed)", "CPU minutes", "IDQN"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="+", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--seeds", type=int, nargs="*", default=[])
    parser.add_argument("--keep", type=Path, help="a folder in which the runs stay")
    args = parser.parse_args()
    for case in args.cases:
        for seed in args.seeds:
            measure(case, seed, args.keep)
        print(case, table(case), sep="\n\n", end="\n\n")
