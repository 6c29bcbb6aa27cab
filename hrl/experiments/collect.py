"""`hrl collect`: episodes of a run's policy, of a controller or of noisy walks, as a data set."""

import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from copy import deepcopy
from dataclasses import dataclass
from itertools import count
from math import isfinite
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import numpy as np
from gymnasium.vector.utils import concatenate, create_empty_array

from hrl.envs import registry
from hrl.envs.adapters.conventions import MASK, checked_flag
from hrl.envs.adapters.ogbench import simulator_states
from hrl.envs.batch import checked_reward
from hrl.envs.spec import AgentSpec
from hrl.envs.teams.protocol import is_team
from hrl.errors import UserError, say
from hrl.experiments.scores import RANDOM
from hrl.experiments.scores.scoring import Scoring
from hrl.hierarchy.compose import code_named
from hrl.inference import TrainedPolicy, load_controller
from hrl.runtime import hardware
from hrl.seeding import derive_seed, seed_globals
from hrl.storage import outputs
from hrl.storage.datasets import minari
from hrl.storage.datasets.npz import write_npz
from hrl.storage.datasets.rows import RecordedEpisode
from hrl.storage.files import writing
from hrl.training.environments import evaluation_batch
from hrl.training.evaluation import MAX_EPISODE_STEPS

WALK = "walk"
WALK_STEPS = 10  # for which a walk keeps its action
_MINARI_NAME = re.compile(r"[\w-]+-v\d+")

Act = Callable[[Any, Mapping[str, Any]], Any]  # from an observation and its info to an action


class Noise:
    """Random actions for one agent, flat as `AgentSpec.flat_action` gives them."""

    def __init__(self, task: AgentSpec, seed: int) -> None:
        self._task, self._random = task, np.random.default_rng(seed)
        self._low, self._high = np.array(task.action_bounds)

    def uniform(self, seen: np.ndarray) -> np.ndarray:
        """An action that the flat observation `seen` allows."""
        if choices := self._task.choices:
            return seen[-choices:] * (1 + self._random.random(choices))  # each head's largest wins
        return self._random.uniform(self._low, self._high, len(self._low))

    def added(self, action: np.ndarray, seen: np.ndarray, size: float) -> np.ndarray:
        """`action` with Gaussian noise in half-ranges, or if discrete a random one at that rate."""
        if choices := self._task.choices:
            is_allowed = (action * seen[-choices:]).sum() == action.sum()
            return action if is_allowed and self._random.random() >= size else self.uniform(seen)
        return action + size * (self._high - self._low) / 2 * self._random.normal(size=len(action))


@dataclass(frozen=True, kw_only=True)
class Collection:
    """The arguments of `hrl collect`. Its flags describe the fields."""

    playing: Scoring  # who plays how many episodes, and where
    out: Path
    noise: float

    def make(self) -> None:
        """Play the episodes and write them. An interrupted command keeps those that are whole."""
        self._check()
        playing = self.playing
        checkpoint, setup = playing.resolve()
        if checkpoint and playing.controller:
            raise UserError("a run's policy and --controller cannot both act; name one of them")
        team_spec = controller = None
        if checkpoint:
            team_spec, controller = load_controller(checkpoint, playing.method, playing.factory)
        options = {**setup.recorded, **playing.env_kwargs}

        def build() -> Any:
            if is_team(env := registry.build(setup.name, setup.horizon, options)):
                env.close()
                raise UserError(f"{setup.name} has several agents; data sets are of one")
            return env

        episodes: list[RecordedEpisode] = []
        with closing(evaluation_batch(build, team_spec, None)) as envs, hardware.threads(1):
            (env,), (task,) = envs.envs, envs.team_spec.tasks
            noise = Noise(task, derive_seed(setup.seed, "collecting", "noise"))
            policy = TrainedPolicy(task, controller) if controller else None
            seed_globals(derive_seed(setup.seed, "collecting"))
            try:
                for number in range(playing.num_rollouts):
                    seed = derive_seed(setup.seed, "collecting", number)
                    act = self._actor(task, noise, policy)
                    episodes.append(self._episode(env, task, seed, act, noise))
            finally:
                if episodes:
                    self._write(env, episodes)

    def _check(self) -> None:
        if not (isfinite(self.noise) and self.noise >= 0):
            raise UserError(f"--noise is {self.noise}; use a number that is at least 0")
        if self.out.exists():
            raise UserError(f"{self.out} exists; give --out a new name")
        if self.out.suffix.lower() != ".npz":
            if not _MINARI_NAME.fullmatch(self.out.name):
                raise UserError(
                    f"--out is {self.out}; name a file ending in .npz, or for Minari a folder "
                    "such as walks-v0"
                )
            minari.require()
        outputs.check_writable(self.out)

    def _actor(self, task: AgentSpec, noise: Noise, policy: TrainedPolicy | None) -> Act:
        """What acts in the next episode."""
        if policy:
            policy.reset()
            return policy.act
        (name,) = self.playing.controller
        if name.lower() in (RANDOM, WALK):
            return _walk(task, noise, WALK_STEPS if name.lower() == WALK else 1)
        if ":" not in name or not callable(function := code_named("controller", name, "act")):
            raise UserError(
                f"--controller is {name}; use {RANDOM}, {WALK}, or my_module:act for a function "
                "from (observation, info) to an action"
            )
        return function

    def _episode(
        self, env: Any, task: AgentSpec, seed: int, act: Act, noise: Noise
    ) -> RecordedEpisode:
        observation, info = env.reset(seed=seed)
        seen, infos, steps = [task.flatten(observation, info)], [info], []
        observations = [deepcopy(observation)]  # an environment may reuse its arrays
        for _ in range(MAX_EPISODE_STEPS):
            flat = noise.added(task.flat_action(act(observation, info)), seen[-1], self.noise)
            (action,) = task.env_actions(flat[None])
            observation, reward, *flags, info = env.step(action)
            ends = list(map(checked_flag, flags, ("terminated", "truncated")))
            seen.append(task.flatten(observation, info, any(ends)))
            observations.append(deepcopy(observation))
            infos.append(info)
            steps.append((action, checked_reward(reward, task.reward_size), *ends))
            if any(ends):
                break
        else:
            raise UserError(f"an episode passed {MAX_EPISODE_STEPS} steps; set --horizon")
        actions, rewards, terminations, truncations = zip(*steps, strict=True)
        kept = simulator_states(infos[1:])
        if task.choices and MASK in infos[0]:
            kept[MASK] = np.array(seen)[:, -task.choices :].astype(np.int8)
        nested = _stacked(env.observation_space, observations), _stacked(env.action_space, actions)
        outcomes = np.array(rewards), np.array(terminations), np.array(truncations)
        return RecordedEpisode(*nested, *outcomes, kept)

    def _write(self, env: Any, episodes: list[RecordedEpisode]) -> None:
        with writing(self.out, "--out"), _draft_of(self.out) as draft:
            if self.out.suffix.lower() == ".npz":
                with draft.open("xb") as file:
                    write_npz(file, episodes)
            else:
                draft.mkdir()
                source = f"hrl collect, {', '.join(self.playing.controller) or 'a trained policy'}"
                minari.write_minari(draft, self.out.name, env, episodes, source)
        steps = sum(len(episode.rewards) for episode in episodes)
        mean = sum(episode.rewards.sum() for episode in episodes) / len(episodes)
        say(
            f"Wrote {self.out}: {len(episodes):,} episodes, {steps:,} steps, mean return {mean:.4g}"
        )


def _walk(task: AgentSpec, noise: Noise, hold: int) -> Act:
    """Takes a uniformly random action, and keeps it for `hold` steps."""
    steps, held = count(), list[Any]()

    def act(observation: Any, info: Mapping[str, Any]) -> Any:
        if next(steps) % hold == 0:
            held[:] = task.env_actions(noise.uniform(task.flatten(observation, info))[None])
        return held[0]

    return act


def _stacked(space: Any, items: Any) -> Any:
    empty: Any = create_empty_array(space, len(items))
    return concatenate(space, items, empty)


@contextmanager
def _draft_of(path: Path) -> Iterator[Path]:
    """A place to write, which becomes `path` only once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    folder = Path(mkdtemp(prefix=".partial-", dir=path.parent))
    try:
        yield folder / path.name
        (folder / path.name).rename(path)
    finally:
        shutil.rmtree(folder)
