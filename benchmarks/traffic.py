"""Train on the traffic tasks as a user would, and score each last policy on SUMO.

python benchmarks/traffic.py ring --seeds 201 202 203
python benchmarks/traffic.py ring           # only print the table of the saved results
"""

import argparse
import shlex
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any, NamedTuple

from common import markdown, provenance, save, saved, trained

from hrl.experiments.scores.scoring import score

TRAFFIC_SEED = 1000  # every policy and controller of a case meets the same traffic
FIGURES = {
    "v_eq_frac_settled": ("Settled / uniform", ".1%"),
    "waiting_time": ("Waiting s", ".2f"),
    "speed": ("Speed m/s", ".2f"),
    "outflow": ("Outflow veh/h", ".0f"),
    "collisions": ("Collisions", ".0f"),
}


class Case(NamedTuple):
    command: str
    controllers: Sequence[str]
    figures: Sequence[str]
    episodes: int
    horizon: int | None = None


FLOW = ["speed", "outflow", "collisions"]
SMALL = """--model_params:layers 64 64 --critic_layer_norm --normalize_observations --tau 0.02
    --critic_lr 1e-3 --final_lr_scale 0.1 --n_step 3 --initial_exploration_steps 1500"""
PATIENT = """--n_step 5 --actor_lr 1e-4 --actor_value mean --target_policy_noise 0.05
    --reward_scale 0.1 --log_interval 12000"""
CASES = {
    "ring": Case(
        "run/run_multi_fcnet.py multiagent-ring_small-fast --maddpg "
        """--env_kwargs '{"lengths": [205, 305]}'""",
        ["human", "follower_stopper", "pi"],
        ["v_eq_frac_settled", "speed", "collisions"],
        episodes=2,
        horizon=6000,
    ),
    "ring-ppo": Case(
        "run/run_multi_fcnet.py multiagent-ring_small-fast --maddpg --alg PPO "
        """--env_kwargs '{"lengths": [205, 305]}' --total_steps 5760000 --num_envs 128 """
        "--action_repeat 20 --gamma 0.98 --nb_rollout_steps 38400 --n_minibatches 8 "
        "--initial_std 0.2 --learning_rate 1e-3 --final_lr_scale 0.1 --log_interval 192000 "
        "--save_interval 1920000",
        [],  # as under ring
        ["v_eq_frac_settled", "speed", "collisions"],
        episodes=2,
        horizon=6000,
    ),
    "ring-team": Case(
        "run/run_multi_fcnet.py multiagent-ring_small-fast --shared --maddpg "
        """--env_kwargs '{"automated": 3, "lengths": [220, 310]}' --total_steps 2304000""",
        ["human"],
        ["v_eq_frac_settled", "speed", "collisions"],
        episodes=1,
        horizon=6000,
    ),
    "signals": Case(
        "run/run_multi_fcnet.py sumo-rl:2x2grid --shared --alg SAC",
        ["fixed", "random"],
        ["waiting_time", "speed", "outflow"],
        episodes=2,
    ),
    "eight": Case(
        f"run/run_multi_fcnet.py multiagent-figureeight1 --shared --maddpg {SMALL} "
        "--action_repeat 10 --nb_rollout_steps 30 --total_steps 90000 --gamma 0.97 --noise 0.15",
        ["human"],
        FLOW,
        episodes=3,
    ),
    "eight-one": Case(
        f"run/run_multi_fcnet.py multiagent-figureeight0 --maddpg {SMALL} {PATIENT} "
        "--horizon 6000 --action_repeat 20 --nb_rollout_steps 20 --gamma 0.99 --noise 0.15 "
        "--total_steps 240000 --buffer_size 300000 --initial_exploration_steps 12000",
        ["human"],
        FLOW,
        episodes=2,
    ),
    "merge": Case(
        "run/run_fcnet.py merge-v0 --preset fast --horizon 600",
        ["human"],
        FLOW,
        episodes=8,
    ),
    "merge-team": Case(
        f"run/run_multi_fcnet.py flow:multiagent_merge --shared --maddpg {SMALL} "
        "--action_repeat 2 --nb_rollout_steps 6 --total_steps 36000 --gamma 0.97 --noise 0.2",
        ["human"],
        FLOW,
        episodes=8,
    ),
    "highway": Case(
        f"run/run_hrl.py highway-v1 {SMALL} --total_steps 24000 --nb_rollout_steps 4 --use_huber "
        """--meta_update_freq 3 --env_kwargs '{"inflow": 2215, "end_speed": 6}'""",
        ["human", "follower_stopper"],
        FLOW,
        episodes=1,
    ),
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


def measure(name: str, seed: int) -> None:
    """Train one seed. The first also brings the scores of the controllers."""
    case = CASES[name]
    controllers = () if saved(f"traffic/{name}") else case.controllers
    with trained([*shlex.split(case.command), "--seed", str(seed)]) as (run, result):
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


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("case", choices=CASES)
    parser.add_argument("--seeds", type=int, nargs="*", default=[])
    args = parser.parse_args()
    for seed in args.seeds:
        measure(args.case, seed)
    print(table(args.case))
