"""A scenario run on a simulator: who is an agent, its observations and rewards, and the end."""

import warnings
from collections import Counter
from dataclasses import replace
from itertools import count, islice
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.spaces import Box

from hrl.envs.traffic.metrics import Accumulator, Totals
from hrl.envs.traffic.road import Commands, Traffic
from hrl.envs.traffic.scenario import BaseScenario
from hrl.envs.traffic.simulator import SimulatorDied
from hrl.errors import UserError

_MAX_WAIT = 3600.0  # seconds of traffic in which a team's first agent must appear
_MAX_REDRAWS = 50  # of traffic that passes without any agent


class History:
    """Frame stacking: the recent frames of some vehicles, each in a ring buffer of its own."""

    def __init__(self, rows: int, frame_size: int, frames: int, stride: int) -> None:
        self._ages = stride * np.arange(frames)
        self._frames = np.zeros((rows, self._ages[-1] + 1, frame_size), np.float32)
        self._clock = np.zeros(rows, int)

    def clear(self, rows: np.ndarray) -> None:
        """Empty these rows for new vehicles, and grow the buffer if it is too small."""
        if (missing := rows.max(initial=-1) + 1 - len(self._clock)) > 0:
            self._frames = np.pad(self._frames, [(0, missing), (0, 0), (0, 0)])
            self._clock = np.pad(self._clock, (0, missing))
        self._frames[rows] = 0

    def push(self, rows: np.ndarray, frames: np.ndarray) -> np.ndarray:
        """Add [..., F] frames to [...] rows; return them newest first, zeros where missing."""
        _, depth, size = self._frames.shape
        now = self._clock[rows] = (self._clock[rows] + 1) % depth
        self._frames[rows, now] = frames
        recent = self._frames[rows[..., None], now[..., None] - self._ages]
        return recent.reshape(*rows.shape, len(self._ages) * size)


def seeded(seed: int) -> tuple[np.random.Generator, int]:
    """The generator that draws an episode's road, and the seed of its simulation."""
    rng = np.random.default_rng(seed)
    return rng, int(rng.integers(2**31))


def clip_observations(observations: Any, space: Box) -> np.ndarray:
    """Observations as float32, clipped to their space."""
    return np.minimum(np.maximum(observations, space.low, dtype=np.float32), space.high)


class Episode:
    """Runs one environment's episodes, one after another.

    Attributes:
        slots: the slot of each vehicle or signal that is an agent, oldest agent first.
        observations: the agents' observations, in the same order.
        seen: the observation of every automated vehicle on an open road.
    """

    def __init__(self, scenario: BaseScenario) -> None:
        self.scenario, self.simulator = scenario, scenario.new_simulator()
        self.over, self.crashed = True, False
        self._fixed_agents = scenario.fixed_agents()
        self._own_spaces = scenario.unequal_spaces()
        self._traffic: Traffic | None = None
        self.slots: dict[str, int] = {}
        self._agents: np.ndarray = np.zeros(0, int)
        self._half: Totals | None = None

    @property
    def traffic(self) -> Traffic:
        if self._traffic is None:
            raise ResetNeeded("call reset first")
        return self._traffic

    @property
    def seconds(self) -> float:
        """The time since the warm-up's end."""
        return self._steps * len(self.traffic.samples) * self._accumulator.dt

    def reset(self, seed: int) -> None:
        """Begin an episode. A team's episode begins once it has an agent."""
        self.over = True
        try:
            self._begin(seed)
        except SimulatorDied as death:
            warnings.warn(f"{death}; starting another", RuntimeWarning, stacklevel=2)
            try:
                self._begin(seed)
            except SimulatorDied as again:
                raise UserError(
                    f"{again} too; check the road's files and the free memory"
                ) from None
        self.over, self.crashed = False, False

    def step(self, actions: Any) -> float | dict[str, float]:
        """Apply the agents' actions, and return one reward for all or one for each id."""
        if self.over:
            raise ResetNeeded("the episode has ended; call reset")
        scenario, ids = self.scenario, list(self.slots)
        if scenario.controller:
            chosen, commands = None, scenario.controller_commands(self.traffic, self._agents)
        else:
            chosen = scenario.read_actions(actions, len(ids))
            commands = scenario.commands(self.traffic, self._agents, chosen)
        self.over = True  # and stays so if the simulator fails
        try:
            traffic = self._advance(commands)
        except SimulatorDied as death:
            message = f"{death}; the episode is cut short, and the next one starts another"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
            return 0.0

        self.crashed = scenario.crashed(traffic, ids)
        self.over = self.crashed or traffic.ended or self._steps >= self._horizon
        reward = 0.0 if self.crashed else self._reward(ids, chosen)
        self._update_observations()
        return reward

    def state(self, by_slot: bool) -> np.ndarray:
        """The agents' observations side by side: each in its slot, or else without gaps."""
        traffic, blocks = self.traffic, self.observations
        if not self._fixed_agents:
            blocks = np.zeros((self.scenario.capacity, blocks.shape[1]), np.float32)
            rows = list(self.slots.values()) if by_slot else slice(len(self.slots))
            blocks[rows] = self.observations
        return np.array(self.scenario.state(traffic, blocks), np.float32)

    def name(self, vehicle: str) -> str:
        """The name of a vehicle's agent. PettingZoo never reuses one, so a return gets a number."""
        turn = self._turns[vehicle]
        return vehicle if turn < 2 else f"{vehicle} ({turn})"

    def report(self) -> dict[str, float]:
        """The traffic metrics of an episode that is over. It ends the simulation."""
        metrics = self.scenario.report(self._accumulator.totals(), self._half, self.traffic)
        metrics |= self.simulator.finish(self._scored_since)
        if not self._fixed_agents:
            metrics["controlled_share"] = self._accumulator.controlled_share
        return metrics

    def close(self) -> None:
        """End the episode, and free the simulator."""
        self.over = True
        self.simulator.close()

    @property
    def _awaits_an_agent(self) -> bool:
        return self.scenario.team and not self.slots and not self.scenario.all_human

    def _advance(self, commands: Commands) -> Traffic:
        """Simulate one of the episode's actions."""
        if not self._fixed_agents:
            self._accumulator.add_agents(self.traffic, self._agents)
        self._traffic = traffic = self.simulator.step(commands)
        self._steps += 1
        self._accumulator.add(traffic)
        self.scenario.after_step(traffic)
        if self._steps == self._settling:
            self._begin_scoring(self._accumulator.totals().collisions)
        if self._steps == self._horizon // 2:
            self._half = self._accumulator.totals()
        return traffic

    def _begin_scoring(self, collisions: int = 0) -> None:
        """Let the metrics start from now, apart from the `collisions` so far."""
        self._accumulator = Accumulator(self.road, self.scenario.lap, collisions)
        self._scored_since = self.traffic.time

    def _begin(self, seed: int) -> None:
        """Start the simulation, and draw the traffic again if it passes without any agent."""
        rng, simulation_seed = seeded(seed)
        for _ in range(_MAX_REDRAWS):
            self._start(rng, simulation_seed, self.scenario.outputs_of(seed))
            if not self._awaits_an_agent and not self.traffic.ended:
                return
            if not self.traffic.drained and not self.traffic.ended:
                break
            simulation_seed = int(rng.integers(2**31))
        raise UserError(
            f"no automated vehicle came under control within {_MAX_WAIT:.0f} s of the "
            "warm-up's end; check the options share, vehicle_type, edges and warm_up"
        )

    def _start(self, rng: np.random.Generator, simulation_seed: int, outputs: Path | None) -> None:
        scenario = self.scenario
        self.road = road = scenario.road(rng, lambda cold: self.simulator.start(cold, 0))
        measured = replace(road, outputs=outputs, emissions=scenario.measures_emissions)
        self._traffic = self.simulator.start(measured, simulation_seed)
        assert scenario.horizon
        self._settling = scenario.settling_steps
        self._steps, self._horizon = 0, self._settling + scenario.horizon
        self._begin_scoring()
        self._half = None if self._horizon > 1 else self._accumulator.totals()

        fixed_agents = self._fixed_agents or {}
        self.slots = {name: slot for slot, name in enumerate(fixed_agents)}
        self.seen: dict[str, np.ndarray] = {}
        self._agents = np.array(list(fixed_agents.values()), int)
        self._turns: Counter[str] = Counter()
        self._rows: dict[str, int] = {}  # of the history
        self._history = None
        if scenario.memory[0] > 1:
            size = scenario.observation_space.shape[0]
            self._history = History(len(fixed_agents), size, *scenario.memory)
        self._update_observations()

        for _ in range(round(_MAX_WAIT / (road.dt * road.substeps))):
            if not self._awaits_an_agent or self.traffic.drained or self.traffic.ended:
                return
            if scenario.counts_wait_for_agent:
                self._advance(Commands())
            else:
                self._traffic = self.simulator.step(Commands())
            self._update_observations()

    def _reward(self, ids: list[str], actions: np.ndarray | None) -> float | dict[str, float]:
        scenario, traffic, agents = self.scenario, self.traffic, self._agents
        if not self._fixed_agents:
            here = [name in traffic.index for name in ids]
            ids = [name for name in ids if name in traffic.index]
            agents = np.array([traffic.index[name] for name in ids], int)
            actions = None if actions is None else actions[here]
        if actions is None:
            actions = scenario.implied_actions(traffic, agents)
        reward = np.asarray(scenario.reward(traffic, agents, actions), float)
        if reward.shape not in ((), agents.shape):
            raise UserError(
                f"reward returned shape {reward.shape} for {len(agents)} agents; "
                "return one number, or one for each"
            )
        return dict(zip(ids, reward.tolist(), strict=True)) if reward.ndim else float(reward)

    def _update_observations(self) -> None:
        traffic = self.traffic
        if self._fixed_agents:
            frames, rows = self._observe(self._agents), np.arange(len(self.slots))
            self.observations = self._history.push(rows, frames) if self._history else frames
            return
        automated = traffic.automated.nonzero()[0]
        names, frames = traffic.names(automated), self._observe(automated)
        if self._history:
            frames = self._history.push(self._history_rows(self._history, names), frames)
        self.seen = dict(zip(names, frames, strict=True))
        self._assign_slots()
        self._agents = np.array([traffic.index[name] for name in self.slots], int)
        self.observations = frames[np.searchsorted(automated, self._agents)]

    def _observe(self, agents: np.ndarray) -> Any:
        scenario = self.scenario
        if self._own_spaces:
            return self._observe_each(agents)
        shape = (len(agents), *scenario.observation_space.shape)
        frames = scenario.observe(self.traffic, agents) if len(agents) else np.zeros(shape)
        if np.shape(frames) != shape:
            raise UserError(
                f"observe returned shape {np.shape(frames)}, not {shape}; "
                "return one row for each agent, as long as observation_space"
            )
        return clip_observations(frames, scenario.observation_space)

    def _observe_each(self, agents: np.ndarray) -> list[np.ndarray]:
        rows = self.scenario.observe(self.traffic, agents)
        shapes, wanted = [*map(np.shape, rows)], [space.shape for space in self._own_spaces]
        if shapes != wanted:
            raise UserError(
                f"observe returned rows of the shapes {shapes}, not {wanted}; "
                "return one row for each light, as long as observation_space_of says"
            )
        return [*map(clip_observations, rows, self._own_spaces)]

    def _history_rows(self, history: History, names: list[str]) -> np.ndarray:
        self._rows = {name: self._rows[name] for name in names if name in self._rows}
        if new := [name for name in names if name not in self._rows]:
            rows = _lowest_free(self._rows, len(new))
            history.clear(np.array(rows))
            self._rows.update(zip(new, rows, strict=True))
        return np.array([self._rows[name] for name in names], int)

    def _assign_slots(self) -> None:
        """Free the slots of agents that have left, and give them to waiting candidates."""
        eligible = self.traffic.names(self.scenario.candidates(self.traffic, self.slots))
        staying = set(eligible)
        self.slots = {name: slot for name, slot in self.slots.items() if name in staying}
        room = self.scenario.capacity - len(self.slots)
        if new := [name for name in eligible if name not in self.slots][:room]:
            self.slots.update(zip(new, _lowest_free(self.slots, len(new)), strict=True))
            self._turns.update(new)


def _lowest_free(taken_by: dict[str, int], wanted: int) -> list[int]:
    """The `wanted` lowest numbers that are not among the values of `taken_by`."""
    taken = set(taken_by.values())
    return list(islice((i for i in count() if i not in taken), wanted))
