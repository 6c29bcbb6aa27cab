"""Exploring in the training environments, in a way that can be resumed."""

import warnings
from contextlib import nullcontext

import torch
from torch import Tensor

from hrl.algorithms.collection import Meanwhile, Rollout
from hrl.algorithms.journal import Journal
from hrl.envs.batch import Environments
from hrl.envs.episode import Episode
from hrl.policies.controller import Acting
from hrl.policies.level import Exploration
from hrl.replay.buffer import Step
from hrl.seeding import derive_seed, global_states, resume_globals
from hrl.storage.snapshots import Snapshot, resume_generator


class Collector:
    """Keeps every environment running. Call `begin` or `resume` first.

    Attributes:
        steps: so far, summed over environments, warm-up included.
    """

    def __init__(self, controller: Acting, envs: Environments, seed: int) -> None:
        self.steps, self._seed, self._envs = 0, seed, envs
        self._episodes = [0] * envs.count  # begun in each environment
        self._noise = torch.Generator(controller.device)
        self._noise.manual_seed(derive_seed(seed, "exploration"))
        self._journal = Journal(envs)
        self.rollout = Rollout(controller, envs, self._next_seed)

    def begin(self) -> None:
        """Begin an episode in every environment."""
        self.rollout.reset(range(self._envs.count))

    def step(
        self, uniform: bool = False, meanwhile: Meanwhile = nullcontext
    ) -> tuple[Step, dict[str, Tensor], dict[int, Episode]]:
        """As `Rollout.step`, and then begin new episodes in place of those that ended."""
        exploration = Exploration(self._noise, uniform, training=True)
        step, extras, ended = self.rollout.step(exploration, meanwhile)
        self._journal.stepped(self.rollout.actions, step.reward)
        self.rollout.reset(ended)
        self.steps += self._envs.count
        return step, extras, ended

    def hand_over(self, controller: Acting) -> None:
        """Go on with a copy of the controller, which may be on another device."""
        rollout, noise = self.rollout, self._noise.get_state()
        rollout.controller, rollout.device = controller, controller.device
        rollout.state = {name: value.to(controller.device) for name, value in rollout.state.items()}
        self._noise = torch.Generator(controller.device)
        resume_generator(self._noise, noise)

    def snapshot(self) -> Snapshot:
        """What `resume` needs."""
        return {
            "steps": self.steps,
            "episodes": self._episodes,
            "noise": self._noise,
            "controller": {name: value.clone() for name, value in self.rollout.state.items()},
            "journal": self._journal.snapshot(),
            "globals": global_states(),
        }

    def resume(self, snapshot: Snapshot) -> bool:
        """Return whether the open episodes go on. If not, new ones have begun."""
        self.steps, self._episodes = snapshot["steps"], snapshot["episodes"]
        resume_generator(self._noise, snapshot["noise"])
        exact = self._journal.replay(snapshot["journal"])
        resume_globals(snapshot["globals"])
        if exact:
            stored, device = snapshot["controller"], self.rollout.device
            self.rollout.state = {
                name: value.to(device, copy=True) for name, value in stored.items()
            }
        else:
            warnings.warn(
                "the resume is approximate: the open episodes did not come out the same from "
                "their seeds and actions, so they are cut short; see hrl check ENV",
                stacklevel=2,
            )
            self.begin()
        return exact

    def _next_seed(self, env: int) -> int:
        self._episodes[env] += 1
        seed = derive_seed(self._seed, "environment", env, self._episodes[env])
        if (tasks := self._envs.tasks) and tasks.in_turn:  # each copy starts at its own task
            seed = tasks.seed_for(env + self._episodes[env] - 1, seed)
        self._journal.began(env, seed)
        return seed


class BetweenEpisodes(Collector):
    """For a loop that plays its own whole episodes, so that none is ever open."""

    def begin(self) -> None:
        pass

    def snapshot(self) -> Snapshot:
        return {"globals": global_states()}

    def resume(self, snapshot: Snapshot) -> bool:
        resume_globals(snapshot["globals"])
        return True
