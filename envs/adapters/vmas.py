"""VMAS (Bettini et al. 2022), whose simulator steps many copies of a team as tensors."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib import import_module
from typing import Any, ClassVar, Self

import numpy as np
from pettingzoo import ParallelEnv

from hrl.envs.adapters.old_gym import converted
from hrl.envs.array_batch import Copies, Seen, Stepped, info_of, row_of
from hrl.errors import UserError, did_you_mean

HORIZON = 100  # its scenarios have no time limit of their own


def _arrays(tensors: Any) -> Any:
    if isinstance(tensors, Mapping):
        return {key: _arrays(value) for key, value in tensors.items()}
    return tensors.detach().cpu().numpy()


class VmasCopies(Copies):
    """Resets each copy with its own seed, so a run resumes exactly."""

    def __init__(self, simulator: Any, horizon: int | None) -> None:
        super().__init__(simulator.num_envs)
        self.simulator = simulator
        simulator.terminated_truncated, simulator.dict_spaces = True, False
        simulator.max_steps = horizon or simulator.max_steps or HORIZON

    def reset(self, which: Sequence[int], seeds: Sequence[int], running: np.ndarray) -> Seen:
        for i, seed in zip(which, seeds, strict=True):
            self.simulator.seed(seed)
            self.simulator.reset_at(i, return_observations=False)
        (observations,) = self.simulator.get_from_scenario(True, False, False, False)
        return Seen(list(map(_arrays, observations)), [{}] * len(observations))

    def step(self, actions: Sequence[Any]) -> Stepped:
        observations, rewards, terminated, truncated, infos = self.simulator.step(list(actions))
        seen = Seen(list(map(_arrays, observations)), list(map(_arrays, infos)))
        paid = np.stack([_arrays(reward).reshape(self.count) for reward in rewards], 1)
        return Stepped(seen, paid, _arrays(terminated), _arrays(truncated))


class VmasTeam(ParallelEnv):
    """A VMAS simulator as its first copy. Training steps all of them, through `batched`.

    Args:
        make: builds the simulator again with another `num_envs`, if that can be done.
    """

    metadata: ClassVar[dict[str, Any]] = {"render_modes": []}

    def __init__(self, env: Any, horizon: int | None, make: Callable[..., Any] | None = None):
        if isinstance(env, VmasTeam):
            env, make = env.unwrapped, env._make
        self._copies, self._make = VmasCopies(getattr(env, "unwrapped", env), horizon), make
        simulator = self._copies.simulator
        self.possible_agents = [agent.name for agent in simulator.agents]
        self.agents: list[str] = []
        self.observation_spaces, self.action_spaces = (
            _by_agent(converted(space), self.possible_agents)
            for space in (simulator.observation_space, simulator.action_space)
        )
        self.batched, self.fixed_copies = self._batched, None if make else simulator.num_envs
        self._seeds = np.random.default_rng()

    @classmethod
    def factory(cls, scenario: str) -> Callable[..., Self]:
        """The factory of one of VMAS's own scenarios, whose options are `vmas.make_env`'s."""
        vmas = import_module("vmas")
        known = [*vmas.scenarios, *vmas.mpe_scenarios, *vmas.debug_scenarios]
        if scenario not in known:
            raise UserError(
                f"VMAS has no scenario {scenario!r}{did_you_mean(scenario, known)}; name one of "
                "its own, or a function that calls vmas.make_env as my_module:make_env"
            )

        def build(**options: Any) -> Any:
            if "num_envs" in options:
                raise UserError("num_envs is the run's setting; move it out of env_kwargs")
            make = partial(vmas.make_env, scenario, **options)
            return cls(make(num_envs=1), None, make)

        return build

    def _batched(self, count: int) -> VmasCopies:
        if self._make is None or count == self._copies.count:
            return self._copies
        simulator = self._make(num_envs=count)
        return VmasCopies(getattr(simulator, "unwrapped", simulator), self.unwrapped.max_steps)

    @property
    def unwrapped(self) -> Any:
        return self._copies.simulator

    def observation_space(self, agent: str) -> Any:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> Any:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: Any = None) -> Any:
        self.agents = list(self.possible_agents)
        seed = int(self._seeds.integers(2**32)) if seed is None else seed
        return self._first(self._copies.reset([0], [seed], np.zeros(self._copies.count, bool)))

    def step(self, actions: Mapping[str, Any]) -> Any:
        agents, count = self.agents, self._copies.count
        seen, rewards, *flags = self._copies.step([np.stack([actions[a]] * count) for a in agents])
        terminated, truncated = (dict.fromkeys(agents, bool(flag[0])) for flag in flags)
        self.agents = [] if flags[0][0] or flags[1][0] else agents
        observations, infos = self._first(seen)
        paid = dict(zip(agents, rewards[0].tolist(), strict=True))
        return observations, paid, terminated, truncated, infos

    def _first(self, seen: Seen) -> tuple[dict[str, Any], dict[str, Any]]:
        rows = list(zip(self.possible_agents, *seen, strict=True))
        return {a: row_of(x, 0) for a, x, _ in rows}, {a: info_of(x, 0) for a, _, x in rows}


def _by_agent(space: Any, agents: Sequence[str]) -> dict[str, Any]:
    """A space is a tuple, or under `dict_spaces` a dictionary."""
    if isinstance(space.spaces, Mapping):
        return dict(space.spaces)
    return dict(zip(agents, space.spaces, strict=True))
