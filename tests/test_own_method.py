"""`--method`, from the command line and from Python."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from toys import HIERARCHY, QUICK, ROOT, SMALL, Slider, rows_of

from hrl import Method, OffPolicyRLAlgorithm, load_policy
from hrl.cli.main import main
from hrl.storage.checkpoints import read_checkpoint

HRAC = [
    *("PointMaze", "--policy", "hrl", "--preset", "none", "--method", "hrac:HRAC", *QUICK),
    *("--cells", "8", "--cell_size", "4", "--meta_period", "3"),
]


@pytest.fixture
def example():
    shutil.copy(ROOT / "examples/hrac.py", ".")


def stored(run):
    groups = read_checkpoint(run, ["controller", "learners"]).tensors.values()
    return {name: tensor for group in groups for name, tensor in group.items()}


def refusal(capsys, *words):
    with pytest.raises(SystemExit, match="2"):
        main(list(words))
    return capsys.readouterr().err


def test_the_example_takes_flags_resumes_exactly_and_loads_without_its_module(example, capsys):
    main(["train", *HRAC, "--log_dir", "whole", "--total_steps", "120"])
    main(["train", *HRAC, "--log_dir", "parts"])
    main(["train", *HRAC, "--log_dir", "parts", "--total_steps", "120", "--resume"])

    whole, parts = stored("whole"), stored("parts")
    assert all(torch.equal(whole[name], parts[name]) for name in whole)
    assert whole["method.adjacent"].any()
    assert whole["method.embedding.steps"] == 6  # the top's actor moves once in 20 steps
    settings = json.loads(Path("whole/run.json").read_text())["policy_kwargs"]["method_kwargs"]
    assert (settings["cells"], settings["adjacency_weight"]) == (8, 20)

    changed = ("--log_dir", "parts", "--resume", "--total_steps", "120", "--adjacency_weight", "1")
    assert "method_kwargs was" in refusal(capsys, "train", *HRAC, *changed)
    assert "pass --method again" in refusal(capsys, "train", "--config", "whole")
    assert "did you mean --cells" in refusal(capsys, "train", *HRAC, "--cellz", "3")
    Path("hrac.py").unlink()
    main(["eval", "whole", "--horizon", "3", "--csv", "scores.csv"])
    assert len(rows_of("scores.csv")) == 3


def test_the_examples_loss_pulls_only_far_subgoals_in(example):
    kwargs = SMALL | {"method": "hrac:HRAC", "meta_period": 2, "relative_goals": True}
    kwargs |= {"batch_size": 64, "method_kwargs": {"adjacency_lr": 3e-3, "cells": 16}}
    algorithm = OffPolicyRLAlgorithm(
        HIERARCHY["TD3"], "Point2DEnv", horizon=10, policy_kwargs=kwargs
    )
    algorithm.learn(1, seed=0, initial_exploration_steps=400)
    policy, generator = algorithm._policy, torch.Generator().manual_seed(0)

    def loss(offset):
        action = torch.full((64, 2), offset / 4)
        return policy.controller.method.extra_loss(policy.batches.draw(0), action, generator).item()

    assert loss(4) == 0  # nothing is known yet
    for _ in range(60):
        loss(0)
    assert loss(0.5) == 0
    assert loss(4) > 2


def test_a_sweep_varies_a_methods_setting(example, capsys):
    vary = ("--vary", "adjacency_weight", "1", "2", "--log_dir", "runs", "--list")
    main(["sweep", *HRAC, "--seeds", "1", *vary])
    listed = capsys.readouterr().out
    assert "adjacency_weight=1" in listed
    assert "adjacency_weight=2" in listed

    Path("s.toml").write_text('tasks = ["PointMaze"]\n[settings]\nmethod = "hrac:HRAC"\n')
    assert "add --trust" in refusal(capsys, "sweep", "s.toml", "--log_dir", "runs")


@dataclass
class Leftwards(Method):
    goal: float = -0.5

    def setup(self):
        self.spare = torch.nn.Linear(2, 2)

    def choose_subgoal(self, level, observation, proposal):
        return torch.full_like(proposal, self.goal)


def test_a_method_that_acts_must_be_passed_again():
    kwargs = SMALL | {"method": Leftwards, "method_kwargs": {"goal": -0.2}}
    before = torch.get_rng_state()
    algorithm = OffPolicyRLAlgorithm(HIERARCHY["SAC"], Slider, policy_kwargs=kwargs)
    torch.set_rng_state(before)
    algorithm.learn(1, "run", seed=0, initial_exploration_steps=0)
    assert torch.equal(torch.get_rng_state(), before)

    with pytest.raises(ValueError, match=r"test_own_method:Leftwards.*pass it again"):
        load_policy("run")
    policy = load_policy("run", method=Leftwards)
    policy.act(Slider().reset(seed=0)[0])
    assert policy._state["target_0"].item() == pytest.approx(-1)  # -0.2 of the half-range 5


class Forgetful(Method):
    def setup(self):
        self.table = torch.zeros(2)


class Untyped(Method):
    sizes: list = ()


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"method": "toys"}, "use my_module:MyMethod"),
        ({"method": "toys:Slider"}, "no subclass of hrl.Method"),
        ({"method": "nowhere:Mine"}, "there is no module 'nowhere'"),
        ({"method": Forgetful}, "use register_buffer"),
        ({"method": Untyped}, "Untyped.sizes cannot be a setting"),
        ({"method": Leftwards, "method_kwargs": {"gaol": 1}}, "did you mean goal"),
        ({"method": Leftwards, "method_kwargs": {"goal": "left"}}, "use one number"),
        ({"method_kwargs": {"goal": 1}}, "name it with --method"),
    ],
)
def test_mistakes_are_named(kwargs, message):
    with pytest.raises(ValueError, match=message):
        OffPolicyRLAlgorithm(HIERARCHY["TD3"], Slider, policy_kwargs=kwargs)
