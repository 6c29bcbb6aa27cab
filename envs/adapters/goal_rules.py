"""A goal environment's reward and termination functions, checked for hindsight relabelling."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from hrl.envs.adapters.goal_functions import GoalFunction, function_of, keys_read
from hrl.envs.adapters.info import SUCCESS, TASK, InfoLayout
from hrl.envs.adapters.wrappers import is_ours
from hrl.envs.goal_env import NavigationEnv
from hrl.envs.spaces import Part
from hrl.errors import UserError

NUDGE = 1e-4  # a share of the way to the goal, which exceeds the rounding of float32
_SUCCESS_LIKE = re.compile("succe|goal|reached|arriv|solved", re.IGNORECASE)
_MOSTLY = 0.75  # a share of the steps; below 1, since an episode's first has no previous distance
WITHOUT_RELABELLING = "or train without relabelling (--preset none, and no flag that relabels)"


class GoalSteps(NamedTuple):
    """N steps of a goal environment."""

    achieved: np.ndarray  # [N, G] after the step
    desired: np.ndarray  # [N, G] before it
    next_desired: np.ndarray  # [N, G] after it
    info: np.ndarray  # [N, K] rows of an `InfoLayout`
    reward: np.ndarray  # [N]
    terminated: np.ndarray  # [N]

    @property
    def success(self) -> np.ndarray:
        """[N] 1 or -1 where a step terminated and reported success or its lack, and 0 elsewhere."""
        return self.info[:, 0]


class GoalRules(NamedTuple):
    """An environment's `compute_reward` and `compute_terminated`, made to work on batches."""

    reward: GoalFunction
    examples: GoalSteps  # the random steps on which the functions were tried
    terminated: GoalFunction | None = None  # `compute_terminated`, if some goal makes it true
    has_compute_terminated: bool = False  # one that works, even if it is never true

    @property
    def layout(self) -> InfoLayout:
        """What replay must keep of `info`."""
        return self.reward.layout

    @property
    def are_ours(self) -> bool:
        """Whether they are a built-in task's, which read nothing that a step changes."""
        return is_ours(self.reward.function)

    @property
    def reward_at(self) -> Callable[[Any], Any] | None:
        """A built-in task's reward as a function of distances, which also takes tensors."""
        function: Any = self.reward.function
        if getattr(function, "__func__", None) is not NavigationEnv.compute_reward:
            return None
        return own if is_ours(own := function.__self__.reward_at) else None

    @classmethod
    def of(cls, env: Any, goal: Part, steps: GoalSteps, infos: Sequence[Mapping[Any, Any]]) -> Self:
        """Find out how to call the functions of `env`, from some `steps` and their full `infos`.

        Raises if the reward depends on the goal in any way but through its arguments.
        """
        reward = function_of(env, "compute_reward")
        terminated = function_of(env, "compute_terminated")
        if reward is None:
            raise UserError(f"the environment has no compute_reward; add it, {WITHOUT_RELABELLING}")
        achieved, desired = np.tile(steps.achieved, (3, 1)), np.concatenate(_trial_goals(steps))
        plain = GoalFunction(reward, "compute_reward", goal, InfoLayout())

        # Find the entries of `info` that the functions read, which replay must keep.
        calls = list(zip(*map(plain.as_given, (achieved, desired)), [*infos] * 3, strict=True))
        read = keys_read(reward, calls)
        _refuse_goal_in_info(read, steps, infos)
        terms = sorted(read - {TASK}, key=str)
        if terminated and (also_read := keys_read(terminated, calls)).isdisjoint(SUCCESS):
            read |= also_read
        else:  # it would only repeat the success under the episode's own goal
            terminated = None
        layout = InfoLayout.of(read, infos)
        rows = np.zeros((len(infos), layout.size), np.float32)
        for row, info, is_terminal in zip(rows, infos, steps.terminated, strict=True):
            layout.write(row, info, is_terminal)

        examples = achieved, desired, np.tile(rows, (3, 1))
        try:
            fitted = plain._replace(layout=layout).fitted(*examples)
        except UserError as error:
            if isinstance(error.__cause__, NotImplementedError):
                raise UserError(f"{error}, {WITHOUT_RELABELLING}") from error
            raise
        rules = cls(fitted, steps._replace(info=rows))
        if not rules._depends_on_the_goal():
            if terms:
                raise _goal_in_info(terms[0])
            if np.ptp(rules.compute_reward(*examples)) > 0:
                raise UserError(
                    "compute_reward ignores desired_goal; let it work from its arguments alone, "
                    + WITHOUT_RELABELLING
                )
        if terminated is None:
            return rules
        try:
            batched = GoalFunction(terminated, "compute_terminated", goal, layout).fitted(*examples)
        except UserError:  # such as GoalEnv's abstract method; `Endings` then learns from steps
            return rules
        is_ever_true = batched(*examples).any()
        return rules._replace(
            terminated=batched if is_ever_true else None, has_compute_terminated=True
        )

    def _depends_on_the_goal(self) -> bool:
        steps = self.examples
        rewards = [
            self.compute_reward(steps.achieved, goal, steps.info) for goal in _trial_goals(steps)
        ]
        return np.ptp(rewards, axis=0).max() > 0

    @property
    def on_a_lattice(self) -> bool:
        """Whether achieved and desired goals are whole numbers, as in a grid world."""
        points = np.concatenate([self.examples.achieved, self.examples.desired])
        return bool((points == points.round()).all()) and np.ptp(self.examples.achieved) > 0

    def refuse_reshaping(self, setting: str, steps: GoalSteps | None = None) -> None:
        """Raise unless `progress_reward` or `final_reward` can stand in for the reward.

        Both need a reward that is the sum of a goal term and of terms from `info` alone. With
        `steps` only that is checked, and otherwise also the goal term's form, on the examples.
        """
        achieved, desired, _, info, *_ = self.examples if steps is None else steps
        advice, zeroed = f"use --no_{setting}", self.layout.zeroed(info)
        if self.layout.has_terms:
            with np.errstate(all="ignore"):
                summed = self.reward(achieved, desired, zeroed) + self.other_terms(desired, info)
            whole = self.compute_reward(achieved, desired, info)
            if not (abs(whole - summed) <= tolerance(whole) + tolerance(summed)).all():
                raise UserError(
                    f"{setting} needs a compute_reward whose terms from info are added to a reward "
                    f"for the position, and this one mixes the two; {advice}"
                )
        if steps is not None:
            return
        at_goal, elsewhere = (self.reward(achieved, goal, zeroed) for goal in (achieved, desired))
        if setting == "final_reward" and at_goal.max() > 0 and elsewhere.min() >= 0:
            raise UserError(
                "final_reward needs a compute_reward that is 0 at the goal and negative "
                f"elsewhere; subtract its largest value, or {advice}"
            )
        if not self._depends_on_the_goal():
            raise UserError(f"{setting} needs a compute_reward that rises at the goal; {advice}")

    def compute_reward(
        self, achieved: np.ndarray, desired: np.ndarray, info: np.ndarray
    ) -> np.ndarray:
        """[N] rewards, from [N, G] goals and [N, K] rows of `layout`."""
        reward = self.reward(achieved, desired, info)
        if not np.isfinite(reward).all():
            raise UserError(
                "compute_reward gave a NaN or an infinity; make it finite for all goals"
            )
        return reward

    def other_terms(self, desired: np.ndarray, info: np.ndarray) -> np.ndarray:
        """[N] the part of the reward that comes from `info`, such as the cost of an effort."""
        with np.errstate(all="ignore"):
            goal_term = self.reward(desired, desired, self.layout.zeroed(info))
        return self.compute_reward(desired, desired, info) - np.nan_to_num(
            goal_term, posinf=0, neginf=0
        )

    def closeness(self, achieved: np.ndarray, desired: np.ndarray, info: np.ndarray) -> np.ndarray:
        """[3, N] three measures: the reward minus that at the goal, the reward, and -distance."""
        reward = self.compute_reward(achieved, desired, info)
        at_goal = self.compute_reward(desired, desired, info)
        return np.stack([reward - at_goal, reward, -np.linalg.norm(achieved - desired, axis=1)])

    def penalties(self, steps: GoalSteps) -> np.ndarray:
        """[N] the reward of `step` minus that of `compute_reward`.

        It is 0 where the two agree under the goal before the step or the one after it. Rounding
        may put a step on the wrong side of a threshold, so a position nearby counts too.
        """
        actual = steps.reward
        difference = actual - self.compute_reward(steps.achieved, steps.desired, steps.info)
        for desired in (steps.desired, steps.next_desired):
            rows = np.flatnonzero(abs(difference) > tolerance(actual))
            achieved, goal, info = steps.achieved[rows], desired[rows], steps.info[rows]
            nudged = [achieved + share * (goal - achieved) for share in (-NUDGE, 0, NUDGE)]
            nearby = np.array([self.compute_reward(each, goal, info) for each in nudged])
            outside = np.maximum(nearby.min(0) - actual[rows], actual[rows] - nearby.max(0))
            difference[rows[outside <= tolerance(actual[rows])]] = 0
        return np.where(abs(difference) > tolerance(actual), difference, 0)


def _trial_goals(steps: GoalSteps) -> list[np.ndarray]:
    """Three [N, G] goals to try for each step: its own, what it achieved, and what another did."""
    return [steps.desired, steps.achieved, np.roll(steps.achieved, 3, 0)]


def _refuse_goal_in_info(read: set[Any], steps: GoalSteps, infos: Sequence[Mapping]) -> None:
    """Raise if a key that is `read` holds a success flag, a distance to the goal or its change."""
    distance = np.linalg.norm(steps.achieved - steps.desired, axis=1)
    previous = np.roll(distance, 1)
    distances = np.abs([distance, previous, distance - previous])
    for key in sorted(read, key=str):
        values = [info.get(key, 0) for info in infos]
        if not all(np.isscalar(value) and not isinstance(value, str) for value in values):
            values = [np.nan] * len(values)
        is_flag = _SUCCESS_LIKE.search(str(key)) and set(values) <= {0, 1}
        matches = np.isclose(np.abs(np.array(values, float)), distances, 1e-4, 0) & (distances > 0)
        if key in SUCCESS or is_flag or matches.mean(1).max() > _MOSTLY:
            raise _goal_in_info(key)


def _goal_in_info(key: Any) -> UserError:
    return UserError(
        f"compute_reward reads info[{key!r}], which holds for the episode's own goal only; work "
        f"that out from achieved_goal and desired_goal, {WITHOUT_RELABELLING}"
    )


def tolerance(reward: np.ndarray) -> np.ndarray:
    """By how much two computations of a reward may differ."""
    return 1e-3 * abs(reward) + 1e-5
