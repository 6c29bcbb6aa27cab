"""`hrl check`: what training would make of an environment.

It plays random episodes with the code that training uses. Whatever would stop training is raised.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any
from zlib import crc32

import numpy as np

from hrl.config.hierarchy import HierarchyConfig
from hrl.config.run import LoopConfig
from hrl.envs import registry
from hrl.envs.adapters import probes
from hrl.envs.adapters.endings import Endings
from hrl.envs.adapters.goal_box import with_goal_box
from hrl.envs.adapters.old_gym import OldGymEnv
from hrl.envs.adapters.probes import random_actions
from hrl.envs.batch import Environments
from hrl.envs.spaces import UNBOUNDED, Bounds
from hrl.envs.spec import AgentSpec
from hrl.envs.teams.spec import TeamSpec
from hrl.errors import UserError
from hrl.hierarchy.goal_space import scalable, subgoal_space
from hrl.seeding import derive_seed, seed_globals
from hrl.training.environments import evaluation_batch

MAX_EPISODES = 5


@dataclass
class RandomEpisode:
    """One random episode. Of its observations, only the range and checksums are kept."""

    seed: int
    low: np.ndarray  # [S, O] the smallest value that each slot observed
    high: np.ndarray
    checksums: list[int] = field(default_factory=list)  # of the reset, then of each step
    actions: list[np.ndarray] = field(default_factory=list)
    rewards: set[float] = field(default_factory=set)
    ended: bool = False
    terminated: bool = False


def random_episodes(envs: Environments, steps: int) -> Iterator[RandomEpisode]:
    """Play two episodes of up to `steps` steps, and more until `steps` are taken in all."""
    generator, taken = np.random.default_rng(0), 0

    for number in range(MAX_EPISODES):
        if number < 2 or taken < steps:
            actions = (random_actions(envs, generator) for _ in range(steps))
            played = _play(envs, derive_seed(0, "check", number), actions, global_seed=number)
            taken += len(played.actions)
            yield played


def _play(
    envs: Environments, seed: int, actions: Iterable[np.ndarray], global_seed: int
) -> RandomEpisode:
    seed_globals(global_seed)
    envs.reset([0], lambda _: seed)
    played = RandomEpisode(seed, *np.full((2, *envs.observation.shape), np.nan))

    def note(observation: np.ndarray, present: np.ndarray, *others: np.ndarray) -> None:
        seen = np.where(present[:, None], observation, np.nan)
        played.low, played.high = np.fmin(played.low, seen), np.fmax(played.high, seen)
        played.checksums.append(crc32(b"".join(x.tobytes() for x in (observation, *others))))

    note(envs.observation, envs.present)
    for action in actions:
        present = envs.present
        played.actions.append(action)
        outcome = envs.step(action.copy())
        note(outcome.observation, present, outcome.reward, outcome.terminated, outcome.ended)
        played.rewards.update(outcome.reward[present].ravel().tolist())
        if outcome.episodes:
            played.ended, played.terminated = True, bool(outcome.terminated.any())
            break
    return played


Findings = Iterator[tuple[str, str]]  # each a topic and a line
WARNING = "warning"
NO_RELABELLING = "a run that relabels goals, as the fast and hac presets do, would stop"
_LARGE = 100  # an input of this size, if nothing scales it, saturates a new network
_LISTED = 6
_COMPARED_STEPS = 500  # per episode


def findings(name: str, loop: LoopConfig, goals: HierarchyConfig, steps: int) -> Findings:
    """Describe the environment, play it at random, and replay an episode in a new copy."""
    make = partial(registry.build, name, loop.horizon, loop.env_kwargs or {})
    fresh = partial(evaluation_batch, make, None, 1)
    seed_globals(0)
    with closing(fresh()) as envs:
        env, team_spec = envs.envs[0], envs.team_spec
        yield from _interface(env, team_spec)
        for kind, task in enumerate(team_spec.tasks):
            if len(team_spec.tasks) > 1:
                yield "agents", _listed([a for a, own in team_spec.agents.items() if own == kind])
            yield from _spaces(task)
            named = goals != HierarchyConfig() or task.subgoal_indices or team_spec.keyed
            yield from _goal_space(task if named else with_goal_box(envs), goals)
        episodes = list(random_episodes(envs, steps))
        yield from _episodes(episodes, steps)
        yield from _ranges(team_spec, episodes)
        if all(task.context_size for task in team_spec.policies):
            yield from _relabelling(envs, steps)
    yield _replay(fresh, episodes)


def _interface(env: Any, team_spec: TeamSpec) -> Findings:
    if not team_spec.keyed:
        old = isinstance(env.unwrapped, OldGymEnv)
        yield "interface", "old gym, adapted" if old else "Gymnasium"
    elif team_spec.agents:
        yield "interface", f"PettingZoo, with the agents {_listed(list(team_spec.agents))}"
    else:
        flags = "--shared" if getattr(env, "max_num_agents", 0) else "--shared and --n_agents"
        yield "interface", f"PettingZoo, without possible_agents: train with {flags}"


def _spaces(task: AgentSpec) -> Findings:
    parts = [f"{part} {part.shape}" for part in task.parts]
    yield "observation", f"size {len(task.observation_bounds.low)}, from {_listed(parts)}"
    continuous = f"size {task.action_size}, {_box(task.action_bounds)}"
    if task.goal_in_info:
        yield "goal", 'from info["goal"], as in OGBench'
    discrete = _listed([f"one of {choices}" for choices in task.heads])
    yield "action", discrete if task.choices else continuous
    named = {part.path for part in task.parts} & {("achieved_goal",), ("desired_goal",)}
    if named and not task.context_size:
        yield (
            WARNING,
            "this is not taken for a goal environment; give the observation both achieved_goal "
            "and desired_goal, of one size",
        )


def _goal_space(task: AgentSpec, goals: HierarchyConfig) -> Findings:
    try:
        spaces = [subgoal_space(task, replace(goals, relative_goals=r)) for r in (False, True)]
    except UserError as error:
        if goals != HierarchyConfig():
            raise
        yield "subgoals", f"none, so a hierarchy needs flags: {error}"
        return
    absolute, relative = (
        _box(Bounds.of(space.centre - space.half_range, space.centre + space.half_range))
        for space in spaces
    )
    yield "subgoals", f"the flat observation at {_listed(spaces[0].indices.tolist())}"
    yield "  absolute", absolute
    yield "  relative", relative


def _episodes(episodes: Sequence[RandomEpisode], steps: int) -> Findings:
    lengths = [len(played.actions) for played in episodes]
    rewards = set().union(*(played.rewards for played in episodes))
    spread = f"rewards from {min(rewards):.4g} to {max(rewards):.4g}"
    yield "episodes", f"{_listed(lengths)} steps at random, with {spread}"
    if not all(played.ended for played in episodes):
        yield (
            WARNING,
            f"an episode did not end within {steps} steps, and evaluation needs an end; "
            "set --horizon, or check with more --steps",
        )
    elif all(played.terminated for played in episodes) and 1 < min(lengths) == max(lengths):
        yield (
            WARNING,
            f"every episode terminated at step {lengths[0]}; if that is a time limit, return it "
            f"as truncated (for old gym, use --horizon {lengths[0]})",
        )
    if rewards == {0}:
        yield WARNING, "random actions earned nothing, so warm-up may give nothing to learn from"


def _ranges(team_spec: TeamSpec, episodes: Sequence[RandomEpisode]) -> Findings:
    """Warn of the first observation entry out of bounds, and of the first large unscaled one."""
    lows = np.fmin.reduce([played.low for played in episodes])
    highs = np.fmax.reduce([played.high for played in episodes])
    kinds = np.array(list(team_spec.agents.values()) or [0] * team_spec.slots)
    for kind, task in enumerate(team_spec.tasks):
        bounds = np.array(task.observation_bounds)
        own = np.s_[kinds == kind, : bounds.shape[1]]
        low, high = np.fmin.reduce(lows[own]), np.fmax.reduce(highs[own])
        slack = np.where(abs(bounds) < UNBOUNDED, 1e-5 * (1 + abs(bounds)), np.inf)
        outside = (low < bounds[0] - slack[0]) | (high > bounds[1] + slack[1])
        unscaled = (np.array(scalable(task.observation_bounds)) != bounds).any(0)
        large = unscaled & (np.fmax(-low, high) > _LARGE)
        for marked, advice in (
            (outside, "outside its space, by which inputs are scaled; widen the space"),
            (large, "and no bounds scale it; use --normalize_observations"),
        ):
            for i in marked.nonzero()[0][:1]:
                yield WARNING, f"{_entry(task, i)} ran from {low[i]:.4g} to {high[i]:.4g}, {advice}"


def _relabelling(envs: Environments, steps: int) -> Findings:
    """Check that `compute_reward` agrees with `step`, as training does before it relabels."""
    try:
        rules = probes.goal_rules(envs)
        endings = Endings(rules)
        envs.layouts = [rules.layout]
        endings.compare(played := probes.goal_steps(envs, 0, min(steps, _COMPARED_STEPS))[0])
    except UserError as error:
        yield WARNING, f"{NO_RELABELLING}: {error}"
        return
    kept = [f"info{list(entry.path)}" for entry in rules.layout.entries]
    given = f", given {_listed(kept)}" if kept else ""
    ends = "; reaching a goal ends an episode" if endings.at_goals else ""
    yield "relabelling", f"compute_reward agrees with step{given}{ends}"
    for setting, preset in (("progress_reward", "fast"), ("final_reward", "hac")):
        try:
            rules.refuse_reshaping(setting)
            rules.refuse_reshaping(setting, played)
        except UserError as error:
            yield f"  with {preset}", str(error)


def _replay(
    fresh: Callable[[], Environments], episodes: Sequence[RandomEpisode]
) -> tuple[str, str]:
    """Check that a new copy of the environment reproduces an episode, as a resume needs."""

    def difference(number: int, same_globals: bool) -> int | None:
        """The first step at which a replay differs: 0 for the reset, or None if none does."""
        played, global_seed = episodes[number], number if same_globals else MAX_EPISODES
        with closing(fresh()) as envs:
            replay = _play(envs, played.seed, played.actions, global_seed)
        pairs = enumerate(zip(played.checksums, replay.checksums, strict=False))
        return next((step for step, (ours, theirs) in pairs if ours != theirs), None)

    last = len(episodes) - 1
    if (step := difference(last, same_globals=False)) is None:
        return "replay", "seed and actions reproduce an episode, so a resume is exact"
    if difference(last, same_globals=True) is None:
        cause = "it draws from random or numpy.random; draw from a generator that reset seeds"
    elif difference(0, same_globals=True) is None:
        cause = "it keeps something from earlier episodes; let reset restore everything"
    else:
        cause = "draw all that is random from a generator that reset(seed=...) seeds"
    where = f"step {step}" if step else "reset"
    return (
        WARNING,
        f"seed and actions replay differently from {where} on, so a resume is approximate: {cause}",
    )


def _entry(task: AgentSpec, index: int) -> str:
    starts = np.cumsum([0, *(part.size for part in task.parts)])
    part = int(np.searchsorted(starts, index, "right")) - 1
    return f"entry {index - starts[part]} of {task.parts[part]}"


def _box(bounds: Bounds) -> str:
    def end(values: Sequence[float]) -> str:
        texts = [f"{value:.4g}" for value in values]
        return texts[0] if len(set(texts)) == 1 else f"[{_listed(texts)}]"

    return f"from {end(bounds.low)} to {end(bounds.high)}"


def _listed(items: Sequence[object]) -> str:
    more = f", ... ({len(items)} in all)" if len(items) > _LISTED else ""
    return ", ".join(map(str, items[:_LISTED])) + more
