"""The further learners on tasks that are too slow for the tests. reach and MT10 need Meta-World.

python benchmarks/family.py ddpg two-pendulums reach MT10 --seeds 301 302 303
python benchmarks/family.py                 # only print the tables of the saved results
"""

import argparse
import os
import shlex
import sys
from itertools import product
from typing import Any

from common import ROOT, markdown, rows_of, save, saved, trained

CASES = {  # the column that counts, and the command
    "ddpg": (
        "average_return",
        """InvertedPendulum-v5 --alg DDPG --model_params:layers 64 64 --nb_rollout_steps 100
        --nb_train_steps 50 --total_steps 40000 --evaluate --eval_interval 4000
        --nb_eval_episodes 5""",
    ),
    "two-pendulums": (
        "average_return",
        """family:two_pendulums --alg SAC --model_params:layers 32 32
        --initial_exploration_steps 1000 --nb_rollout_steps 128 --nb_train_steps 100
        --actor_lr 1e-3 --critic_lr 1e-3 --total_steps 39000 --evaluate --eval_interval 4000
        --nb_eval_episodes 5""",
    ),
    "reach": ("success_rate", """MT1 --env_kwargs '{"task": "reach"}' --alg SAC --horizon 200"""),
    "MT10": ("success_rate", "MT10 --alg SAC --horizon 200"),
}
_META = "--num_envs 20 --evaluate --nb_eval_episodes 5 --nb_final_eval_episodes 40"
_NAVIGATION = f"""Navigation2D {_META} --total_steps 480000 --eval_interval 480000
    --no_normalize_observations"""
META_CASES = {
    "navigation-ppo": f"{_NAVIGATION} --alg MAML-PPO --final_lr_scale 0.1",
    "navigation-trpo": f"{_NAVIGATION} --alg MAML-TRPO",
    "cheetah-trpo": f"HalfCheetahDir {_META} --alg MAML-TRPO --total_steps 8000000 "
    "--eval_interval 1600000 --save_interval 1600000 --inner_lr 0.5 --action_scale 3",
}


def two_pendulums() -> Any:
    import gymnasium

    from hrl.envs import MultiTask

    name = "InvertedDoublePendulum-v5"
    return MultiTask([gymnasium.make(name, max_episode_steps=100) for _ in range(2)])


def measure(case: str, seed: int) -> dict[str, Any]:
    command = META_CASES.get(case) or CASES[case][1]
    words = ["run/run_fcnet.py", *shlex.split(command), "--seed", str(seed)]
    words += ["--overlap", "off"]
    with trained(words) as (run, result):
        rows = rows_of(run / "eval_0.csv")
    kept = ("total_step", "episodes", "success_rate", "average_return", "return_before", "task/")
    evaluations = [{k: round(v, 3) for k, v in row.items() if k.startswith(kept)} for row in rows]
    return result | {"seed": seed, "evaluations": evaluations}


def table() -> str:
    """One row per saved run."""
    rows = []
    for case, (column, _) in CASES.items():
        form = "{:.0%}" if column == "success_rate" else "{:.0f}"
        for run in saved(f"family/{case}"):
            last, best = run["evaluations"][-1], max(row[column] for row in run["evaluations"])
            figures = form.format(last[column]), int(last["episodes"]), form.format(best)
            cost = f"{last['total_step'] // 1000:,.0f}k, {run['cpu_minutes']} min"
            rows.append([case, run["seed"], *figures, cost])
    header = ["Case", "Seed", "Last policy", "Its episodes", "Best evaluation", "Steps, CPU"]
    return markdown(header, rows)


def meta_table() -> str:
    """MAML's last policies on held-out tasks."""
    rows = []
    for case in META_CASES:
        for run in saved(f"family/{case}"):
            last = run["evaluations"][-1]
            returns = (f"{last[name]:.1f}" for name in ("return_before", "average_return"))
            cost = f"{last['total_step'] // 1000:,.0f}k, {run['cpu_minutes']} min"
            rows.append([case, run["seed"], *returns, cost])
    return markdown(["Case", "Seed", "Before adapting", "After one step", "Steps, CPU"], rows)


def by_task() -> str:
    """MT10's last policies."""
    lasts = [run["evaluations"][-1] for run in saved("family/MT10")]
    columns = [name for last in lasts[:1] for name in last if name.endswith("/success_rate")]
    rows = ([f"{last[name]:.0%}" for name in columns] for last in lasts)
    return markdown([name.split("/")[1] for name in columns], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES | META_CASES))
    parser.add_argument("--seeds", type=int, nargs="*", default=[])
    args = parser.parse_args()
    os.environ["PYTHONPATH"] = os.pathsep.join([str(ROOT / "benchmarks"), *sys.path])  # this file
    for case, seed in product(args.cases, args.seeds):
        save(f"family/{case}/seed-{seed}", measure(case, seed))
    print(table(), by_task(), meta_table(), sep="\n\n")
