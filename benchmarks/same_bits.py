"""Whether short runs of every kind end with the same tensors as in another checkout.

    git worktree add ../before COMMIT
    python benchmarks/same_bits.py ../before [CASE ...]

Bits depend on the processor, so both sides run here. A tensor's name does not count.
"""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SHORT = "--total_steps 240 --log_interval 120 --verbose 0 --seed 3"
OFF = f"{SHORT} --initial_exploration_steps 240 --batch_size 16"
OFF += " --model_params:layers 16 16 --buffer_size 2000"
ON = f"{SHORT} --nb_rollout_steps 80"
POINT = f"Point2DEnv --policy hrl {OFF} --horizon 40 --meta_period 4"
FAST = "--policy hrl --total_steps 960 --initial_exploration_steps 7200 --verbose 0 --horizon 100"
FAST += " --nb_eval_episodes 1"
HAC = f"--preset hac {OFF} --horizon 40 --meta_period 3 --no_evaluate"
HAC += " --subgoal_penalty 10 --min_value -10 --context_hindsight_window 10"
SPREAD = "pettingzoo:mpe2.simple_spread_v4"
CASES = {
    "main-job": f"AntMaze --alg SAC {FAST}",
    "fast-td3": f"PointMaze --alg TD3 {FAST}",
    "fast-gather": f"AntGather --alg SAC --preset fast {FAST}",
    "td3": f"Pendulum-v1 --alg TD3 {OFF} --evaluate --nb_eval_episodes 1",
    "sac": f"Pendulum-v1 --alg SAC {OFF} --prioritized_replay --n_step 3",
    "ddpg": f"Pendulum-v1 --alg DDPG {OFF} --action_repeat 2",
    "sarsa": f"Match --alg SARSA {OFF}",
    "discrete": f"CartPole-v1 --alg SAC {OFF}",
    "lstm": f"Recall --alg TD3 {OFF} --lstm_size 8",
    "multi-task": f"FlipMatch --alg SAC {OFF} --normalize_rewards",
    "conv": f"Point2DImageEnv --policy hrl {OFF} --model_params:model_type conv --total_steps 40",
    "her": f"Point2DEnv --alg SAC --preset none {OFF} --horizon 40 --context_hindsight_rate 0.5",
    "own-goal-env": f"examples.own_goal_env:Puck --alg SAC --preset fast {FAST} --meta_period 5",
    "hierarchy": f"{POINT} --num_levels 3",
    "hiro": f"{POINT} --relative_goals --off_policy_corrections",
    "hindsight": f"{POINT} --hindsight",
    "hac": f"Point2DEnv --policy hrl {HAC}",
    "hac-ur5": f"UR5 --policy hrl {HAC}",
    "cher": f"{POINT} --connected_gradients --cg_delta -5",
    "central-value": f"{POINT} --centralized_value_functions --use_fingerprints",
    "pretrain": f"{POINT} --pretrain_worker",
    "own-method": f"{POINT} --method examples.hrac:HRAC",
    "ppo": f"Pendulum-v1 --alg PPO {ON}",
    "trpo": f"CartPole-v1 --alg TRPO {ON}",
    "a2c-lstm": f"Recall --alg A2C {ON} --lstm_size 8",
    "maml": f"Navigation2D --alg MAML-PPO {SHORT} --meta_batch_size 2 --episodes_per_task 2",
    "team": f"{SPREAD} --policy multi-fcnet --alg SAC {OFF}",
    "maddpg": f"{SPREAD} --policy multi-fcnet --alg TD3 {OFF} --shared --maddpg",
    "mappo": f"{SPREAD} --policy multi-fcnet --alg PPO {ON} --shared --maddpg",
    "dqn": f"CartPole-v1 --alg DQN {OFF} --no_evaluate",
    "qmix": f"{SPREAD} --alg QMIX {OFF} --td_lambda 0.5",
    "facmac": f"{SPREAD} --alg FACMAC {OFF}",
    "ring": f"multiagent-ring_small --policy multi-fcnet {OFF} --shared --horizon 100",
    "ring-hierarchy": f"multiagent-ring_small-fast --policy multi-hrl {OFF} --shared --maddpg",
    "signals": f"sumo-rl:2x2grid --policy multi-fcnet --alg SAC {OFF} --shared",
}


def print_digests(names: list[str]) -> None:
    """In a child that imports one checkout: train each case, and print the hash of its tensors."""
    from safetensors.numpy import load_file

    from hrl.cli.main import main

    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            main(["train", *CASES[name].split(), "--log_dir", folder])
            last = max(Path(folder).glob("checkpoints/itr-*"), key=lambda p: int(p.name[4:]))
            groups = (load_file(last / f"{g}.safetensors") for g in ("controller", "learners"))
            tensors = sorted(tensor.tobytes() for group in groups for tensor in group.values())
        print(json.dumps([name, hashlib.sha256(b"".join(tensors)).hexdigest()[:16]]), flush=True)


def digests(checkout: Path, names: list[str]) -> dict[str, str]:
    """The hash of each case in a checkout. A case that fails there is left out."""
    found: dict[str, str] = {}
    while names:
        command = [sys.executable, "-W", "ignore", __file__, "--child", *names]
        env = os.environ | {"PYTHONPATH": str(checkout)}
        printed = subprocess.run(command, cwd=checkout, env=env, stdout=subprocess.PIPE, text=True)
        done = dict(json.loads(x) for x in printed.stdout.splitlines() if x.startswith('["'))
        found, names = found | done, names[len(done) + 1 :]
    return found


if __name__ == "__main__":
    other, *chosen = sys.argv[1:]
    if other == "--child":
        print_digests(chosen)
        sys.exit()
    before, now = (digests(path, chosen or list(CASES)) for path in (Path(other).resolve(), ROOT))
    differing = [n for n in chosen or CASES if n not in now or before.get(n) != now[n]]
    for name in chosen or CASES:
        print(f"{name:16}{before.get(name, 'failed'):18}{now.get(name, 'failed'):18}")
    sys.exit(f"These differ: {', '.join(differing)}" if differing else 0)
