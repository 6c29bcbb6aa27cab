"""Each on-policy algorithm through the commands, alone and in teams."""

import json
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from toys import ROOT, Counter, rows_of, same

from hrl import Learner, RLAlgorithm, load_policy, own, ppo, td3
from hrl.cli.main import main
from hrl.config import FEEDFORWARD_PARAMS, PPO_PARAMS

SPREAD = "pettingzoo:mpe2.simple_spread_v4 --horizon 9 --policy multi-fcnet"
RING = "multiagent-ring_small-fast --horizon 13 --policy multi-fcnet --action_repeat 3"
SHORT = "--nb_rollout_steps 20 --num_envs 2"
PPO = f"--alg PPO {SHORT} --n_opt_epochs 2 --n_minibatches 2"
MAML = "--horizon 5 --meta_batch_size 1 --episodes_per_task 3 --num_envs 2"
CASES = {
    "ppo": f"Recall {PPO} --lstm_size 3 --sequence_length 4 --normalize_rewards",
    "trpo": f"TugMatch --alg trpo {SHORT} --reward_weights 2 -1 --model_params:act_fun relu",
    "vpg": f"Point2DEnv --horizon 7 --alg VPG {SHORT} --baseline linear",
    "trac": f"FlipMatch --alg TRAC {SHORT} --actor_factory own_networks:network",
    "merlin": f"Recall --alg MERLIN {SHORT} --latent_size 2 --lstm_size 2 --memory_slots 3",
    "maml-ppo": f"Navigation2D --alg maml_ppo {MAML} --baseline neural",
    "maml-trpo": f"HalfCheetahDir --alg MAML-TRPO {MAML}",
    "own": f"Match --alg OWN {SHORT} --learner own_learner:AWR",
    "own-replay": "Match --alg OWN-REPLAY --learner own_learner:AWR --batch_size 4 "
    "--initial_exploration_steps 10",
    "independent": f"{SPREAD} {PPO} --maddpg --no_global_state --preset none",
    "shared": f"{SPREAD} --alg A2C {SHORT} --shared --maddpg --lstm_size 2",
    "ring": f"{RING} {PPO} --maddpg --preset none",
}
SLOW = ("trac", "maml-trpo", "own", "ring")


def hrl(words):
    main(shlex.split(words))


def train(words, folder, steps=60):
    sys.path.insert(0, str(ROOT / "examples"))
    evaluation = "--evaluate --nb_eval_episodes 2 --verbose 0 --log_interval 20"
    run = f"--log_dir {folder} --total_steps {steps}"
    hrl(f"train {words} {evaluation} --model_params:layers 8 {run}")


def weights(folder):
    files = (f"{folder}/checkpoints/itr-60/{n}.safetensors" for n in ("controller", "learners"))
    return {name: tensor for file in files for name, tensor in load_file(file).items()}


@pytest.mark.parametrize(
    "case", [pytest.param(c, marks=[pytest.mark.slow] * (c in SLOW)) for c in CASES]
)
def test_it_trains_resumes_exactly_and_is_evaluated(case, recwarn):
    train(CASES[case], "whole")
    train(CASES[case], "halves", steps=30)  # within a rollout
    train(f"{CASES[case]} --resume", "halves")
    assert same(weights("whole"), weights("halves"))
    assert not [w for w in recwarn if "approximate" in str(w.message)]
    assert np.isfinite(float(rows_of("whole/train.csv")[-1]["level_0/actor_loss"]))

    again = {"trac": "--factory own_networks:network"}.get(case, "")
    again += f" --env_name {SPREAD.split()[0]}" * (SPREAD in CASES[case])
    hrl(f"eval whole --num_rollouts 1 --no_render {again}")


def test_a_run_repeats_from_its_record_with_the_algorithms_own_defaults(capsys):
    train("Match --alg A2C", "run")
    hrl("train --config run --log_dir again")
    assert same(weights("run"), weights("again"))
    record = json.loads(Path("run/run.json").read_text())
    assert (record["loop"]["nb_rollout_steps"], record["run"]["initial_exploration_steps"]) == (
        32,
        0,
    )
    assert "tau" not in record["policy_kwargs"]
    assert not capsys.readouterr().err


@pytest.mark.slow
def test_a_sweep_mixes_both_loops(capsys):
    sweep = (
        "sweep Match --vary alg TD3 A2C --seeds 1 --total_steps 64 --log_interval 32 --log_dir s"
    )
    hrl(sweep)
    hrl(sweep)
    assert len(list(Path("s").glob("**/checkpoints/itr-64"))) == 2


@pytest.mark.slow
@pytest.mark.parametrize("case", ["ppo", "merlin"])
@pytest.mark.exports
def test_an_exported_policy_acts_alike(case):
    import onnxruntime

    train(CASES[case], "run")
    hrl("export run --out policy.onnx")
    session, policy = onnxruntime.InferenceSession("policy.onnx"), load_policy("run")
    state = np.zeros((1, session.get_inputs()[1].shape[1]), np.float32)
    for seen in np.array([[1], [0], [0]], np.float32):
        action, state = session.run(None, {"observation": seen[None], "state": state})
        assert action[0] == pytest.approx(policy.act(seen), abs=1e-5)


def test_the_environment_gets_bounded_actions_and_the_learner_those_that_were_drawn():
    algorithm = RLAlgorithm(
        ppo.FeedForwardPolicy,
        Counter,
        nb_rollout_steps=50,
        policy_kwargs={"initial_std": 20, "action_scale": 10, "n_opt_epochs": 1},
    )
    algorithm.learn(50, seed=0)
    drawn = algorithm._policy.replay.columns["action_0"][:50].flatten()
    assert drawn.abs().max() > 20
    assert algorithm._collector.rollout.actions.item() == (drawn[-1] / 10).clamp(-1, 1)


def test_a_central_value_sees_the_others_and_no_action():
    from small_tasks import algorithm_of

    words = f"{SPREAD.split()[0]} --alg PPO --shared --maddpg --no_global_state"
    (learner,) = (
        algorithm_of(words, "MultiFeedForwardPolicy")[0]._policy.members[0].learners.values()
    )
    own = learner.actor.network.layers[0].weight.shape[0]
    assert learner.baseline.network.layers[0].weight.shape[0] == own + 2 * (1 + own)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("Match --alg PPO --tau 0.005", "PPO does not use tau, which is a setting of TD3, SAC"),
        ("Match --alg PPO --max_kl 0.1", "PPO does not use max_kl, which is a setting of TRPO"),
        ("Match --alg TRPO --learning_rate 0.1", "TRPO does not use learning_rate"),
        ("Match --alg A2C --initial_exploration_steps 9", "does not use initial_exploration_steps"),
        ("Match --alg VPG --nb_train_steps 2", "VPG does not use nb_train_steps"),
        ("Match --alg SAC --cliprange 0.1", "SAC does not use cliprange"),
        ("Match --alg PPO --model_params:dropout", "does not use dropout"),
        ("AntMaze --alg PPO --policy hrl", "PPO is on-policy, and a hierarchy"),
        ("Match --alg TRPO --vf_iters 0", "vf_iters is 0"),
        ("Match --alg MAML-PPO", "MAML needs a family of tasks"),
        ("Navigation2D --alg MAML-PPO --lstm_size 4", "does not use lstm_size"),
        (f"{SPREAD} --alg MAML-TRPO", "adapts one agent"),
        (f"{SPREAD} --alg MERLIN --maddpg", "no critic that could see the team"),
        ("Match --alg PPO --nb_rollout_steps 1", "one centred advantage is 0"),
        ("Bandit3 --alg PPO --initial_std 2", "initial_std is for continuous actions"),
        ("Match --alg MERLIN --memory_slots 1000000000", "smaller layers or memory"),
        ("Match --alg OWN", "name it with --learner"),
        ("Match --alg OWN --learner torch.nn:Linear", "no subclass of hrl.Learner"),
    ],
)
def test_nonsense_is_refused_in_one_line(words, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        train(words, "run")
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not Path("run").exists()


def test_h_baselines_default_dictionaries_pass_from_python():
    RLAlgorithm(ppo.FeedForwardPolicy, "Match", policy_kwargs=FEEDFORWARD_PARAMS | PPO_PARAMS)
    RLAlgorithm(td3.FeedForwardPolicy, "Match", policy_kwargs={"n_minibatches": 10})
    with pytest.raises(ValueError, match="PPO does not use nb_train_steps"):
        RLAlgorithm(ppo.FeedForwardPolicy, "Match", nb_train_steps=5)


def test_a_run_too_short_to_learn_says_so():
    with pytest.warns(UserWarning, match="ends before its first update"):
        RLAlgorithm(ppo.FeedForwardPolicy, "Match").learn(10, seed=0)


class Careless(Learner):
    def loss(self, policy, batch):
        return policy(batch.observation).log_prob(batch.action)


class Explosive(Careless):
    def loss(self, policy, batch):
        return super().loss(policy, batch).mean() * torch.nan


@pytest.mark.parametrize(("kind", "message"), [(Careless, "one number"), (Explosive, "diverged")])
def test_a_faulty_loss_stops_the_run(kind, message):
    settings = {"nb_rollout_steps": 5, "policy_kwargs": {"learner": kind}}
    with pytest.raises(ValueError, match=message):
        RLAlgorithm(own.FeedForwardPolicy, "Match", **settings).learn(10, "run", seed=0)
