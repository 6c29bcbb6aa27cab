"""The planner as a `Method`."""

import warnings
from collections.abc import Mapping

import numpy as np
import torch
from torch import Generator, Tensor

from hrl.errors import UserError
from hrl.hierarchy.features import SATURATION
from hrl.hierarchy.level import State
from hrl.hierarchy.method import Decision, Method, StoredStep
from hrl.hierarchy.planner.errands import Errand, Errands, Kind
from hrl.hierarchy.planner.following import Course, Scales, distance, follow
from hrl.hierarchy.planner.map import COARSER, DEATH_HAZARD, DETOUR_HAZARD, STALL_HAZARD, Map
from hrl.hierarchy.planner.pace import JUMP, Pace
from hrl.hierarchy.planner.recorded import subgoals_for
from hrl.hierarchy.planner.routes import (
    SURVEY_INTERVAL,
    TIGHT,
    UNMISSABLE,
    Routes,
    require_position_goals,
)
from hrl.hierarchy.planner.tolls import Tolls
from hrl.hierarchy.planner.walls import Walls
from hrl.hierarchy.sample import Sample
from hrl.networks.draws import bernoulli, next_seed, uniform
from hrl.replay.arrays import to_numpy
from hrl.replay.datasets import Dataset
from hrl.replay.windows import Windows

CELLS_ACROSS = 32  # the box of positions, unless the agent is too slow for cells that wide
STEPS_PER_CELL = 8  # at most
LOOSEST = 1.5  # that box counts as at most this many times what the positions and goals span
FADE = 0.995  # of the failed tries, at each survey
TOLL_SAMPLES = 1024
PACE_SAMPLES, DATASET_TOLL_ROUNDS = 8192, 30  # of a data set
STALLS_TO_GIVE_UP = 3
LEASH = 0.8  # of `Pace.near`
NEARBY_RATE = 0.5
NOTABLE = 0.1  # a share of the reward


class Planner(Method):
    """A top level that plans on a map of visited cells, which `planner` selects.

    Beside its `Course`, an agent's state has its `Errand`.
    """

    has_top_actor = False

    def setup(self) -> None:
        require_position_goals(self, "planner")
        assert self.task_goals is not None
        is_discrete = self.levels[-1].config.network_spec.discrete
        self.worker = Pace(1.0 if is_discrete else self.hierarchy.worker_effort)
        self.tolls = Tolls()
        self.map = Map(self.goals.size, self.hierarchy.map_size, self.hierarchy.map_forgives)
        self.map.walls = Walls(self.hierarchy.map_size, self.goals.size)
        self.routes = Routes(self.map)
        self._box = 2 * float(self.task_goals.half_range.max())
        self.register_buffer("span", torch.tensor([[3e38], [-3e38]]).repeat(1, self.goals.size))
        self._take_new_scales()
        self.register_load_state_dict_post_hook(lambda planner, _: planner._take_new_scales())

    # Acting

    def episode_state(self, count: int) -> State:
        size = self.goals.size
        errand = {name: torch.zeros(count, size) for name in ("via", "aim", "start")}
        errand["errand"] = torch.zeros(count, dtype=torch.int64)
        return super().episode_state(count) | Course.initial(count, size)._asdict() | errand

    @property
    def scales(self) -> Scales:
        cell, pace = float(self.map.cell), self.worker
        patience = (15 + 4 * cell / pace.speed) / self.levels[0].period
        tight = (UNMISSABLE * pace.speed).clamp(min=TIGHT * cell)
        return Scales(cell, pace.near, patience.clamp(min=2), tight)

    def decide(self, decision: Decision) -> Tensor:
        if decision.level:
            return self.worker.effort.scale * super().decide(decision)
        assert decision.goal is not None
        position, via, aim = self.goals.project(decision.observation), decision.goal, decision.goal
        if len(self.routes):
            scales = self.scales
            if decision.training:
                self._renew_errands(decision, position, scales.patience)
                is_own = (decision.state["errand"] != Kind.GOAL)[:, None]
                via, aim = (decision.state[x].where(is_own, decision.goal) for x in ("via", "aim"))
            aim, course = follow(self.routes, scales, Course.of(decision.state), position, via, aim)
            for name, value in course._asdict().items():
                decision.remember(name, value)
        proposal = self.goals.action(decision.observation, aim)
        return self.choose_subgoal(decision.level, decision.observation, proposal)

    def gives_up(self, observation: Tensor, state: State) -> Tensor:
        return state["stalls"] >= STALLS_TO_GIVE_UP

    def _renew_errands(self, decision: Decision, position: Tensor, patience: Tensor) -> None:
        """Give a new errand to each agent whose own is over."""
        assert decision.goal is not None
        assert decision.generator is not None
        course, kind = Course.of(decision.state), decision.state["errand"]
        # An agent that stays at its aim for a while teaches the worker to stop.
        done = course.arrived & ((kind == Kind.FRONTIER) | (course.waited >= patience))
        over = decision.due & (done | course.failed | (kind == Kind.NONE))
        if not over.any():
            return
        random, keeps_route = np.random.default_rng(next_seed(decision.generator)), ~over
        columns = {name: to_numpy(decision.state[name]).copy() for name in Errand._fields}
        here, goals = to_numpy(position), to_numpy(decision.goal)
        for row in over.nonzero()[:, 0].tolist():
            last = Errand(*(column[row] for column in columns.values()))
            new = self._errands.extended(last) if done[row] else None
            keeps_route[row] = new is not None
            new = new or self._errands.after(last, here[row], goals[row], random)
            for column, value in zip(columns.values(), new, strict=True):
                column[row] = value
        for name, column in columns.items():
            decision.remember(name, torch.as_tensor(column, device=position.device))
        decision.remember("located", course.located & keeps_route)
        decision.remember("closest", course.closest.masked_fill(over, torch.inf))

    # Collecting

    def after_loading(self, dataset: Dataset, generator: Generator) -> None:
        """Map all recorded steps, in cells that suit the whole of them."""
        super().after_loading(dataset, generator)

        def drawn(count: int) -> Windows:
            return Windows(dataset, 1, dataset.decisions[1].sample(count, generator))

        for lengths in distance(*self._ends(drawn(PACE_SAMPLES))).split(64):
            self.worker.record(lengths)
        if not self.worker.count:
            raise UserError("achieved_goal never changes in the data set; record some movement")
        self._warn_if_still()
        for rows in dataset.in_order():
            fitting = self._fitting_cell(self.goals.project(dataset.successor(rows)))
        self._widen_cells(fitting)
        for rows in dataset.in_order():
            self._record(*map(to_numpy, self._ends(Windows(dataset, 1, rows))))
        if "reward" in dataset.columns:
            for _ in range(DATASET_TOLL_ROUNDS):
                self._measure_tolls(drawn(TOLL_SAMPLES))
            for steps in (Windows(dataset, 1, rows) for rows in dataset.in_order()):
                outcome = steps.after[:, 0], steps.rewards[..., 0], steps.terminated
                self._count_deaths(steps.before[:, 0], *outcome)
        self._survey()

    def after_step(self, step: StoredStep, generator: Generator) -> None:
        super().after_step(step, generator)
        ends = self.goals.project(step.observation), self.goals.project(step.next_observation)
        self.worker.record(distance(*ends))
        if step.time % SURVEY_INTERVAL == 0:
            self._warn_if_still()
        if not (self.worker.count and len(step.reward)):
            return
        before, after = map(to_numpy, ends)
        cell = float(self.map.cell)
        if self.worker.effort.record(*ends, step.state["target_0"], self.levels[-1].updates):
            self.map.forget_failures()  # they were the worker's, and say nothing about the places
        self._widen_cells(self._fitting_cell(torch.cat([*ends, self._goal_in(step.observation)])))
        self._record(before, after)
        self._count_stalls(step.state, before)
        reward = step.reward.movedim(0, -1)
        self._count_deaths(step.observation, step.next_observation, reward, step.terminated)
        if self.map.cell != cell or step.time % SURVEY_INTERVAL == 0:
            if (worker := self.levels[-1]).replay_size:
                self._measure_tolls(worker.sample(TOLL_SAMPLES, generator).windows)
            self._survey()

    def _warn_if_still(self) -> None:
        if self.worker.is_mostly_still:
            warnings.warn(
                "achieved_goal stays where it is in most steps, as an object's position does, and "
                "the planner needs one that the agent moves directly; use --policy fcnet",
                stacklevel=1,
            )

    def _ends(self, windows: Windows) -> tuple[Tensor, Tensor]:
        """The [B, G] positions before and after the first step of each window."""
        return self.goals.project(windows.before[:, 0]), self.goals.project(windows.after[:, 0])

    def _widen_cells(self, fitting: float) -> None:
        if (wanted := self.hierarchy.map_cell or fitting) >= COARSER * float(self.map.cell):
            self.map.coarsen(wanted)

    def _fitting_cell(self, points: Tensor) -> float:
        """The width of a cell, once the span of all positions and goals includes [N, G] more."""
        low, high = self.get_buffer("span")
        low.copy_(low.minimum(points.amin(0)))
        high.copy_(high.maximum(points.amax(0)))
        box = min(self._box, LOOSEST * float((high - low).max()))
        return min(box / CELLS_ACROSS, STEPS_PER_CELL * float(self.worker.speed))

    def _record(self, before: np.ndarray, after: np.ndarray) -> None:
        """Map N steps. A jump, such as back to the start, is no way but a place to avoid."""
        longest = JUMP * max(float(self.worker.speed), float(self.map.cell))
        jumped = np.linalg.norm(after - before, axis=1) > longest
        self.map.record(before, np.where(jumped[:, None], before, after))
        if jumped.any():
            self.map.add_hazard(self.map.find(before[jumped]), DEATH_HAZARD)

    def _count_stalls(self, state: Mapping[str, Tensor], position: np.ndarray) -> None:
        course, decided = Course.of(state), state["age_0"] == 0
        if not (course.stalled & decided).any():
            return
        # Only the first stall in a row counts, since an agent that has fallen fails everywhere.
        first = decided & course.stalled & (course.stalls == 1)
        self.map.add_hazard(self.map.find(position[to_numpy(first)]), STALL_HAZARD)
        # On a route the map was wrong, as where a thin wall runs through a row of cells.
        self.map.add_hazard(
            self.map.find_around(position[to_numpy(first & ~course.homing)]), DETOUR_HAZARD
        )
        failed = decided & course.failed & (state["errand"] == Kind.FRONTIER)
        self._errands.count_failures(*(to_numpy(state[x][failed]) for x in ("via", "aim")))

    def _count_deaths(
        self, before: Tensor, after: Tensor, reward: Tensor, terminated: Tensor
    ) -> None:
        position = to_numpy(self.goals.project(after))
        left = np.linalg.norm(position - to_numpy(self._goal_in(before)), axis=1)
        outcome = to_numpy(self._scalar(reward)), to_numpy(terminated)
        died = self.tolls.deaths(left, *outcome, float(self.worker.speed))
        if died.any():
            self.map.add_hazard(self.map.find(position[died]), DEATH_HAZARD)

    def _goal_in(self, observation: Tensor) -> Tensor:
        """The task's goal, which follows the position in an observation."""
        return observation[..., self.goals.indices + self.goals.size]

    def _scalar(self, reward: Tensor) -> Tensor:
        """[N] from rewards that may be vectors, [k, N]."""
        weights = self.levels[0].config.network_spec.reward_weights
        return (
            reward
            if weights is None
            else reward.new_tensor(weights) @ reward.view(len(weights), -1)
        )

    def _measure_tolls(self, windows: Windows) -> None:
        goal, (before, after) = self._goal_in(windows.before[:, 0]), self._ends(windows)
        reward = self._scalar(windows.rewards[..., 0])
        columns = distance(before, goal), distance(after, goal), reward
        self.tolls.measure(self.map, self.map.find(to_numpy(after)), *map(to_numpy, columns))

    def _survey(self) -> None:
        """Let the routes take in what the map has gained."""
        if self.tolls.unexplained > NOTABLE:
            warnings.warn(
                "the reward holds more than reaching the goal. The planner's routes avoid places "
                "where it is low, but seek no bonus, and its worker ignores it; to learn from the "
                "whole reward, use --preset fast",
                stacklevel=1,
            )
        self.map.tries *= FADE
        tolls, speed = self.tolls.of_cells(self.map), float(self.worker.speed)
        self.routes.survey(self.map, tolls, speed, self.hierarchy.wary_routes)
        self.worker.sight.copy_(self.worker.near)
        self._take_new_scales()

    def _take_new_scales(self) -> None:
        self._errands = Errands(self.map, self.routes)
        self.goals.half_range.copy_(self.worker.sight / SATURATION)

    # Learning

    def intrinsic_reward(self, level: int, before: Tensor, after: Tensor, target: Tensor) -> Tensor:
        """The reward of the flags, and one for being near the subgoal; both count in strides."""
        pace, (scale,) = self.worker, self.hierarchy.per_lower_level("intrinsic_reward_scale")
        nearness = (1 - distance(self.goals.project(after), target) / pace.near).clamp(min=0)
        staying = self.hierarchy.staying_reward * scale * pace.speed * nearness
        return (super().intrinsic_reward(level, before, after, target) + staying) / pace.stride

    def relabel(self, sample: Sample, generator: Generator) -> Sample:
        """Move on a subgoal that is only a direction with the agent, as acting does.

        Progress towards a direction never ends, and so is worth more than arriving. A near subgoal
        is therefore kept near, or the worker would learn to back away from it.

        One-step returns hold for any subgoal, so with those some samples practise stopping instead.
        """
        sample, near = super().relabel(sample, generator), self.worker.near
        assert sample.target is not None
        ends = sample.observation, sample.windows.after[:, -1]
        before, after = (self.goals.project(x) for x in ends)
        subgoal, worker = sample.target, self.levels[-1]
        if sample.is_recorded or worker.config.is_offline:
            subgoal, actor_goal = subgoals_for(sample, self.goals, near, worker, generator)
            sample = sample._replace(actor_goal=actor_goal)
        if sample.windows.valid is None:
            spread = near * uniform((len(before), 1), generator)
            nearby = before + spread * uniform(before.shape, generator)
            subgoal = nearby.where(bernoulli(NEARBY_RATE, len(before), generator)[:, None], subgoal)
        slack = (LEASH * near / distance(after, subgoal)).clamp(max=1)
        kept_near = after + slack[:, None] * (subgoal - after)
        is_far = distance(before, subgoal) > near
        next_goal = torch.where(is_far[:, None], subgoal + after - before, kept_near)
        sample = sample._replace(target=subgoal, next_goal=next_goal)
        return self.worker.effort.as_the_actor_sees(sample)

    def log_metrics(self) -> dict[str, float]:
        known, cell = self.map, float(self.map.cell)
        return super().log_metrics() | {
            "map/cells": len(known),
            "map/cell_width": cell,
            "map/coverage": len(known) * cell**self.goals.size,
            "map/hazards": float((known.dangers > 0).sum()),
            "map/speed": float(self.worker.speed),
            "map/effort": float(self.worker.effort.scale),
            "map/other_reward": float(self.tolls.unexplained),
        }
