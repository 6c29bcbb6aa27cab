"""Several copies of an environment, stepped together and checked as they go.

A batch holds plain environments and resets them itself, so that no autoreset mode can hide an
episode's final observation or pass a reset off as a transition.
"""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.wrappers import OrderEnforcing, TimeLimit

from hrl.envs.adapters.conventions import checked_flag
from hrl.envs.adapters.goal_rules import GoalRules
from hrl.envs.adapters.info import InfoLayout
from hrl.envs.adapters.physics import blow_up_counters
from hrl.envs.adapters.wrappers import attribute
from hrl.envs.episode import Episode
from hrl.envs.multi_task import MultiTask
from hrl.envs.teams.spec import TeamSpec
from hrl.errors import UserError

_INFO = (dict, Mapping, type(None))  # the first is much quicker to test for than the second


class Outcome(NamedTuple):
    """What one step did in each of M streams."""

    observation: np.ndarray  # [M, O] the next observation, even at the end of an episode
    reward: np.ndarray  # [M], or [M, k] if it is a vector
    terminated: np.ndarray  # [M]
    ended: np.ndarray  # [M] terminated or truncated
    episodes: dict[int, Episode]  # those that ended, by environment
    joined: np.ndarray | None = None  # [M] a newcomer has taken the slot
    info: np.ndarray | None = None  # [M, K] what relabelling needs of `info`, if it is asked for
    void: np.ndarray | None = None  # [M] the simulation blew up, so this step is dropped

    def stored(self, present: np.ndarray) -> np.ndarray:
        """[M] which of the streams that were `present` made a transition that can be stored."""
        return present if self.void is None else present & ~self.void


class Environments(ABC):
    """A batch of N environments with S agent slots each.

    A *stream* is one slot of one environment, so there are M = N x S. Arrays that were handed out
    are never changed by later steps.

    Attributes:
        observation: [M, O] what each agent acts on next.
        present: [M] whether the slot holds an agent.
        running: [N] whether an episode is under way.
        state: [N, G] the global state; G is 0 unless centralised critics read it.
        tasks: the first environment's `MultiTask` wrapper, if it has one.
        infos: each stream's latest `info`, as the environment gave it.
        goal_rules: each policy's reward and termination functions, if goals are relabelled.
        layouts: for each policy, the entries of `info` that an `Outcome` holds, if any.
    """

    def __init__(self, envs: Sequence[Any], team_spec: TeamSpec, count: int) -> None:
        self.envs, self.team_spec, self.count = envs, team_spec, count
        self.present = np.zeros(count * team_spec.slots, bool)
        self.observation = np.zeros((len(self.present), team_spec.observation_size), np.float32)
        self.running = np.zeros(count, bool)
        state_size = team_spec.state.observation_size if team_spec.state else 0
        self.state = np.zeros((count, state_size), np.float32)
        self.episodes = [Episode() for _ in range(count)]
        self.reward_size, self.tasks = team_spec.tasks[0].reward_size, MultiTask.within(envs[0])
        self.infos: list[Mapping[Any, Any]] = [{}] * len(self.present)
        self.goal_rules: Sequence[GoalRules] = ()
        self.layouts: Sequence[InfoLayout] = ()

    @property
    def first_simulation(self) -> Any:
        """The object that holds the state of environment 0, for rendering."""
        return getattr(self.envs[0], "unwrapped", self.envs[0])

    @property
    def thread_safe(self) -> bool:
        """The environment's `thread_safe`, looking through Gymnasium's standard wrappers only."""
        env = self.envs[0]
        while type(env) in (TimeLimit, OrderEnforcing):
            env = env.env
        return getattr(env, "thread_safe", False)

    def reset(self, which: Collection[int], seed_of: Callable[[int], int]) -> None:
        """Begin an episode in each environment i of `which`, with the seed `seed_of(i)`."""
        self._renew_arrays()
        self._reset(which, seed_of)
        for i in which:
            self.running[i], self.episodes[i] = True, Episode()

    @abstractmethod
    def _reset(self, which: Iterable[int], seed_of: Callable[[int], int]) -> None:
        """Reset the environments, and fill in `observation` and `present`."""

    @abstractmethod
    def step(self, actions: np.ndarray) -> Outcome:
        """Apply [M, A] actions in the running environments."""

    def _no_rewards(self) -> np.ndarray:
        components = [self.reward_size] if self.reward_size > 1 else []
        return np.zeros((len(self.present), *components), np.float32)

    def _no_infos(self) -> np.ndarray | None:
        if not self.layouts:
            return None
        return np.zeros((len(self.present), max(x.size for x in self.layouts)), np.float32)

    def _renew_arrays(self) -> None:
        self.observation, self.state = self.observation.copy(), self.state.copy()
        self.present, self.running = self.present.copy(), self.running.copy()

    def release(self) -> None:
        """Free simulators whose number is limited, as SUMO's is. `reset` takes them again."""
        if attribute(self.envs[0], "evaluation_copies"):
            self.close()
            self.running, self.present = np.zeros_like(self.running), np.zeros_like(self.present)

    def claim_and_release(self) -> None:
        """Raise now, rather than hours into a run, if this batch cannot get its simulators."""
        if attribute(self.envs[0], "evaluation_copies"):
            self.reset(range(self.count), lambda i: 0)
            self.release()

    def close(self) -> None:
        for env in self.envs:
            env.close()


class EnvBatch(Environments):
    """A batch of Gymnasium environments, each with a single slot."""

    def __init__(self, envs: Sequence[gymnasium.Env], team_spec: TeamSpec) -> None:
        super().__init__(envs, team_spec, len(envs))
        self.spec = team_spec.tasks[0]
        self._blow_ups: list[memoryview | None] = [None] * len(envs)

    def _reset(self, which: Iterable[int], seed_of: Callable[[int], int]) -> None:
        for i in which:
            result = self.envs[i].reset(seed=seed_of(i))
            if not isinstance(result, tuple) or len(result) != 2:
                raise UserError("the environment's reset must return (observation, info)")
            self.observation[i], self.present[i] = self.spec.flatten(*result), True
            self._blow_ups[i] = blow_up_counters(self.envs[i])

    def step(self, actions: np.ndarray) -> Outcome:
        count = self.count
        observation, reward = self.observation.copy(), self._no_rewards()
        terminated, ended, finished, void = np.zeros(count, bool), np.zeros(count, bool), {}, None
        actions, stepped, rows = self.spec.env_actions(actions), self.running, self._no_infos()
        for i in stepped.nonzero()[0].tolist():
            result = self.envs[i].step(actions[i])
            if not _is_step(result):
                raise UserError(
                    "the environment's step must return "
                    "(observation, reward, terminated, truncated, info), where info is a dictionary"
                )
            if (counters := self._blow_ups[i]) is not None and any(counters):
                void = np.zeros(count, bool) if void is None else void
                void[i] = ended[i] = True
                finished[i] = self._abort_episode(i)
                continue
            is_terminal = checked_flag(result[2], "terminated")
            is_truncated = checked_flag(result[3], "truncated")
            observation[i] = self.spec.flatten(result[0], result[4], is_terminal or is_truncated)
            reward[i] = value = checked_reward(result[1], self.reward_size)
            self.infos[i] = info = result[4] or {}
            if rows is not None and (is_terminal or self.layouts[0].entries):
                self.layouts[0].write(rows[i], info, is_terminal)
            self.episodes[i].record(value, info)
            if is_terminal or is_truncated:
                terminated[i], ended[i] = is_terminal, True
                finished[i] = self.episodes[i].finish()
        self.observation = observation
        self.present = self.running = stepped & ~ended
        return Outcome(observation, reward, terminated, ended, finished, None, rows, void)

    def _abort_episode(self, i: int) -> Episode:
        warnings.warn(
            "MuJoCo's simulation blew up, so that step is dropped and its episode is cut short; "
            "info_at_done/blew_up marks the rows of the logs that hold such an episode",
            stacklevel=1,
        )
        episode = self.episodes[i]
        episode.info, episode.steps = {**episode.info, "blew_up": True}, max(episode.steps, 1)
        return episode.finish()


def _is_step(result: Any) -> bool:
    return isinstance(result, tuple) and len(result) == 5 and isinstance(result[4], _INFO)


def checked_reward(reward: Any, size: int = 1) -> Any:
    """`reward` as a float, or as an array of `size`. Raises unless float32 can hold it."""
    try:
        if size == 1:
            value: Any = float(reward if isinstance(reward, float) else np.asarray(reward).item())
        else:
            value = np.array(reward, float).reshape(size)
    except (TypeError, ValueError):
        fix = f"{size} numbers" if size > 1 else "one number, or give it a reward_dim"
        raise UserError(f"the environment's reward is {reward!r}; return {fix}") from None
    if not (abs(value) if size == 1 else abs(value).max()) < 3e38:
        raise UserError(f"the environment's reward is {value}; make it finite, and never a NaN")
    return value
