import os
import sys

import pytest
import torch
from hypothesis import HealthCheck, settings

from hrl.envs.traffic import trial
from hrl.envs.traffic.simulator import Simulator
from hrl.experiments.export import OLDEST_TORCH

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")
torch.set_num_threads(1)


def pytest_runtest_setup(item):
    if item.get_closest_marker("exports") and torch.__version__ < OLDEST_TORCH:
        pytest.skip(f"the export extra needs torch {OLDEST_TORCH}")


@pytest.fixture(autouse=True)
def in_temporary_directory(tmp_path, monkeypatch):
    """No test may touch the checkout, where users keep their `data/`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture(autouse=True)
def renderers_as_found(monkeypatch):
    """Undo what drawing without a display sets."""
    for name in ("MUJOCO_GL", "SDL_VIDEODRIVER"):
        monkeypatch.setenv(name, os.environ.get(name, ""))
        if not os.environ[name]:
            monkeypatch.delenv(name)


@pytest.fixture(autouse=True, scope="session")
def temporary_cache(tmp_path_factory):
    """Generated roads stay out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HRL_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def trials_in_this_process(monkeypatch):
    """The same trial of a road, without the second that its child process takes to start."""
    monkeypatch.setattr(trial, "in_a_child", trial.Survey().run)


@pytest.fixture
def sumo_stays_open(monkeypatch):
    """Lets a test ask libsumo after an episode's last step, which then has no trip metrics."""
    monkeypatch.setattr(Simulator, "finish", lambda self, since: {})
