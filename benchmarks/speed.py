"""Steps per second on one core, beside other libraries. Run it while nothing else runs.

make peers
python benchmarks/speed.py --peers .peers/*/bin/python    # every race, or those named first
python benchmarks/speed.py                                # only print the saved results

The contenders of a race take short turns on the same core, so that a change in the machine's speed
falls on all of them.
"""

import argparse
import json
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from statistics import quantiles
from typing import Any, NamedTuple

from common import RELEASE, RESULTS, markdown, provenance, released, save
from peers import PEERS, Work


class Entry(NamedTuple):
    name: str  # of a peer, or of a function in contender.py
    settings: dict[str, Any] = {}  # noqa: RUF012


def cheetah(algorithm: str, width: int, batch: int) -> tuple[Work, dict[str, Entry]]:
    names = ["hrl", "stable-baselines3", "sbx-rl", *["rltools"] * (algorithm == "SAC")]
    entries = {name: Entry(name) for name in [*names, "no executor"]} | {RELEASE: Entry("hrl")}
    return Work(algorithm, width, batch, 100), entries


def ant(**hierarchy: Any) -> Entry:
    return Entry("hrl", {"env": "AntMaze", "warm_up": 2000, **hierarchy})


def filled(steps: int, rollout: int = 10, **settings: Any) -> Entry:
    """The NumPy ring fills a buffer in seconds."""
    loop = {"num_envs": 100, "nb_rollout_steps": rollout}
    settings |= {"env": "ring-v0-fast", "loop": loop, "warm_up": steps, "buffer_size": steps}
    return Entry("hrl", settings)


def ants(count: int) -> Entry:
    loop = {"num_envs": count, "nb_rollout_steps": 32}
    return Entry("hrl", {"env": "AntMaze", "loop": loop, "warm_up": 2000})


_HIRO = {"num_levels": 2, "relative_goals": True, "off_policy_corrections": True}
_SIZES = [(64, 128), (128, 128), (256, 128)]
CHEETAHS = {f"{a}-{w}-{b}": cheetah(a, w, b) for w, b in _SIZES for a in ("TD3", "SAC")}
RACES = CHEETAHS | {
    "maddpg": (
        Work("MADDPG", 64, 128, 50),
        {name: Entry(name) for name in ("hrl", "agilerl", "benchmarl")},
    ),
    "hiro": (
        Work("TD3", 256, 128, 60),
        {
            "flat": ant(),
            "hierarchy": ant(num_levels=2, relative_goals=True),
            "with the correction": ant(**_HIRO),
            "with --correction_steps 2": ant(**_HIRO, correction_steps=2),
        },
    ),
    "buffer": (Work("SAC", 64, 128, 1000), {"100k": filled(100_000), "1M": filled(1_000_000)}),
    "priorities": (
        Work("SAC", 256, 128, 100),
        {
            "uniform": filled(1_000_000, 1),
            "prioritized": filled(1_000_000, 1, prioritized_replay=True),
        },
    ),
    "ppo": (
        Work("PPO", 64, 64, 2048),
        {"hrl": Entry("hrl", {"warm_up": 0}), "stable-baselines3": Entry("stable-baselines3")},
    ),
    "environments": (Work("SAC", 64, 128, 320), {"16": ants(16), "160": ants(160)}),
}


def python_with(package: str, pythons: list[str]) -> str:
    check = f"import importlib.metadata as m; m.version({package!r})"
    for python in pythons:
        if not subprocess.run([python, "-c", check], capture_output=True).returncode:
            return python
    sys.exit(f"none of the interpreters given to --peers has {package}; run make peers")


def race(name: str, pythons: list[str], turns: int) -> dict[str, Any]:
    """Each contender's version and the seconds of its turns."""
    work, entries = RACES[name]
    result = provenance() | work._asdict() | {"versions": {}, "seconds": {}}
    script = Path(__file__).with_name("contender.py")
    alone = os.environ | dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), "1")
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}

    def answer(label: str) -> Any:
        if not (line := running[label].stdout.readline()):
            sys.exit(f"{label} failed in the race {name}")
        return json.loads(line)

    with ExitStack() as stack:
        running: dict[str, Any] = {}
        for label, entry in entries.items():
            python = python_with(entry.name, pythons) if entry.name in PEERS else sys.executable
            command = [python, script, json.dumps([entry.name, work, entry.settings])]
            env = alone | (
                {"PYTHONPATH": str(stack.enter_context(released()))} if label == RELEASE else {}
            )
            running[label] = stack.enter_context(subprocess.Popen(command, env=env, **pipes))
        result["versions"] = {label: answer(label) for label in running}
        for _ in range(turns):
            for label, process in running.items():
                print(file=process.stdin, flush=True)
                result["seconds"].setdefault(label, []).append(round(answer(label), 4))
    return result


def seconds_of(name: str) -> tuple[int, dict[str, list[float]]]:
    result = json.loads((RESULTS / "speed" / f"{name}.json").read_text())
    return result["steps"], result["seconds"]


def ratio(slow: list[float], quick: list[float], form: str = ".2f") -> str:
    """The median over the turns, and the quartiles."""
    low, median, high = quantiles(a / b for a, b in zip(slow, quick, strict=True))
    return f"**{median:{form}}** ({low:{form}} to {high:{form}})"


def peers_table() -> str:
    rows = []
    for name, (work, _) in CHEETAHS.items():
        steps, seconds = seconds_of(name)
        ours, others = seconds["hrl"], [*list(PEERS)[:3], RELEASE, "no executor"]
        ratios = (ratio(seconds[other], ours) if other in seconds else "" for other in others)
        rows.append(
            [f"{work.algorithm}, {work.width}", round(steps * len(ours) / sum(ours)), *ratios]
        )
    header = ["Learner, width", "Our steps/s", "x Stable-Baselines3", "x SBX", "x RLtools"]
    return markdown([*header, "x hrl 0.1.0", "x ours without the executor"], rows)


def others_table() -> str:
    rows = []
    for name in RACES:
        if name not in CHEETAHS:
            steps, seconds = seconds_of(name)
            first = next(iter(seconds.values()))
            for label, times in seconds.items():
                against = "" if times is first else ratio(times, first)
                rows.append([name, label, f"{1e3 * sum(times) / len(times) / steps:.2f}", against])
    return markdown(["Race", "Contender", "ms per step", "Time over the first's"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("races", nargs="*", metavar="RACE", help=", ".join(RACES))
    parser.add_argument("--peers", nargs="+", metavar="PYTHON", help="interpreters that have them")
    parser.add_argument("--turns", type=int, default=12)
    args = parser.parse_args()
    if args.peers:
        for name in args.races or RACES:
            save(f"speed/{name}", race(name, args.peers, args.turns))
    if not args.races:
        print(peers_table(), others_table(), sep="\n\n")
