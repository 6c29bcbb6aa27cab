"""sumo-rl's signal control: each light chooses its next green phase."""

from collections.abc import Collection
from dataclasses import dataclass, field
from importlib.metadata import distribution
from math import ceil, isclose
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from hrl.envs.traffic import sumo
from hrl.envs.traffic.configuration import Configuration, Period
from hrl.envs.traffic.factory import make_env
from hrl.envs.traffic.metrics import Totals
from hrl.envs.traffic.road import Commands, Light, Road, Signals, Traffic
from hrl.envs.traffic.scenario import (
    BaseScenario,
    Goals,
    Simulate,
    box,
    choices,
    read_choices,
    whole_goals,
)
from hrl.envs.traffic.trial import Trial, trial
from hrl.errors import UserError, did_you_mean, printable

# The networks with signals in sumo-rl's package: folder, network, routes, and when demand begins.
SHIPPED = {
    **{
        name: (name, net, routes, 0)
        for name, net, routes in [
            ("single-intersection", "single-intersection", "single-intersection"),
            ("2way-single-intersection", "single-intersection", "single-intersection-vhvh"),
            ("double", "network", "flow"),
            ("2x2grid", "2x2", "2x2"),
            ("3x3grid", "3x3Grid2lanes", "routes14000"),
            ("4x4-Lucas", "4x4", "4x4c1c2c1c2"),
            ("4x4loop", "4x4loop", "4x4loop"),
            ("Nguyen", "nguyentl", "nguyencontext"),
        ]
    },
    **{n: (f"RESCO/{n}", n, f"{n}_1", 0) for n in ("grid4x4", "arterial4x4")},
    **{n: (f"RESCO/{n}", n, n, 25200) for n in ("cologne1", "cologne3", "cologne8")},
    **{n: (f"RESCO/{n}", n, n, 57600) for n in ("ingolstadt1", "ingolstadt7", "ingolstadt21")},
}
_DEFAULTS = {"waiting-time-memory": 1000}  # sumo-rl's
_APPROACH, _UNBLOCK_AFTER = 100.0, 30
_VEHICLES_PER_LANE = 2.5  # that leads to a light, in the towns that come with sumo-rl


@dataclass(kw_only=True)
class SignalScenario(BaseScenario):
    """Signal control with sumo-rl's options and defaults. It lasts an hour, or until `end`.

    A subclass may replace `reward`, or `observe` and `observation_space_of`. `make()` gives the
    environment. docs/signals.md describes the options.
    """

    # A key of SHIPPED, "my.sumocfg", or "my.net.xml,my.rou.xml".
    source: str | Path = field(kw_only=False)
    team: bool = True
    begin: int | None = None
    delta_time: int = 5
    yellow_time: int = 2
    min_green: int = 5
    max_green: int | None = None
    approach: float | None = None
    unblock_after: int | None = None
    reward_fn: str = "diff-waiting-time"

    controllers, headline = ("fixed", "actuated", "max_pressure"), "trip_delay"

    def __post_init__(self) -> None:
        super().__post_init__()
        sumo.require("sumo_rl")
        if self.yellow_time >= self.delta_time:
            raise UserError(f"yellow_time is {self.yellow_time}; keep it below delta_time")
        # A light can first switch at the action that follows its yellow and its shortest green.
        least = ceil((self.yellow_time + self.min_green) / self.delta_time) * self.delta_time
        if self.max_green is not None and self.max_green < least:
            raise UserError(
                f"max_green is {self.max_green}, and with this delta_time, yellow_time and "
                f"min_green a light cannot switch before {least} s; use that or more"
            )
        self._approach = _APPROACH if self.approach is None else self.approach
        self._unblock_after = _UNBLOCK_AFTER if self.unblock_after is None else self.unblock_after
        self._configuration = configuration = _configuration(str(self.source), self.begin)
        self._programs, self._greens = _lights(configuration)
        self._phases = {name: len(greens) for name, greens in self._greens.items()}
        self._lanes = {name: len(configuration.controlled[name]) for name in self._phases}
        self.step_length = self.delta_time
        self._substeps = self._steps(self.delta_time)
        self.workload = _VEHICLES_PER_LANE * sum(self._lanes.values()) * self._substeps
        if not isclose(self._substeps * configuration.dt, self.delta_time):
            raise UserError(
                f"delta_time is {self.delta_time}; use a multiple of the step-length of "
                f"{configuration.name}, which is {configuration.dt:g}"
            )
        self._period = Period.of(configuration, 0, self.delta_time, skips=self.begin is None)
        self.horizon = self.horizon or self._period.horizon(3600 // self.delta_time)
        last_action = (self.horizon - 1) * self.delta_time
        if not self.controller and last_action < (wait := self.min_green + self.yellow_time):
            raise UserError(
                f"a light may first switch after min_green + yellow_time = {wait} s, and an "
                f"episode's last action comes at {last_action} s, so actions would change "
                "nothing; lower min_green, or lengthen the episode"
            )
        if self.source not in SHIPPED:
            self.source_files = tuple(configuration.digests)
            self._check_that_actions_matter(trial(self._period, self.horizon, _DEFAULTS))

    def make(self) -> Any:
        """The environment: a PettingZoo `ParallelEnv` for a team, else a Gymnasium `Env`."""
        return make_env(self)

    def as_in_sumo_rl(self) -> None:
        self._approach, self._unblock_after = self.approach or 0.0, self.unblock_after or 0

    def _sumo_defaults(self) -> dict[str, Any]:
        """Phases in any order skip those that clear a junction, in which vehicles then lock."""
        if self.controller in ("fixed", "actuated") or not self._unblock_after:
            return _DEFAULTS
        return _DEFAULTS | {"ignore-junction-blocker": self._unblock_after}

    def _steps(self, seconds: int) -> int:
        return ceil(round(seconds / self._configuration.dt, 6))

    def _check_that_actions_matter(self, seen: Trial) -> None:
        configuration = self._configuration
        choosing = [name for name, count in self._phases.items() if count > 1]
        before = {edge for name in choosing for edge, _ in configuration.controlled[name]}
        if not any(before.intersection(fleet.edges) for fleet in seen.fleets.values()):
            raise UserError(
                f"no vehicle of {configuration.name} meets a traffic light with two or more green "
                "phases, so actions would change nothing; check its routes and signal programs"
            )

    def fixed_agents(self) -> dict[str, int]:
        return {name: i for i, name in enumerate(self._phases)}

    def road(self, rng: np.random.Generator, simulate: Simulate) -> Road:
        self._waiting_times: list[float] = []
        longest = self.max_green and self._steps(self.max_green)
        times = self._steps(self.yellow_time), self._steps(self.min_green), longest
        assert self.horizon
        return Road(
            **self._period.rules(self.horizon, self._sumo_defaults()),
            substeps=self._substeps,
            leaders="never",
            automated_share=0,
            signals=Signals(
                self._greens,
                self._programs,
                *times,
                self._approach,
                self.reward_fn,
                self.controller,
            ),
        )

    def crashed(self, traffic: Traffic, agents: Collection[str]) -> bool:
        return False

    def after_step(self, traffic: Traffic) -> None:
        assert traffic.waiting_time is not None
        waited = traffic.waiting_time[traffic.under_way]
        self._waiting_times.append(float(waited.sum()) / max(len(waited), 1))

    def observation_space_of(self, lanes: int, phases: int) -> spaces.Box:
        """The space of a light with so many incoming lanes and green phases."""
        return getattr(self, "observation_space", None) or box(0, 1, phases + 1 + 2 * lanes)

    def observe(self, traffic: Traffic, agents: np.ndarray) -> list[np.ndarray]:
        """One row for each light, as long as its own space."""
        return [light.observation for light in traffic.lights]

    def state(self, traffic: Traffic, observations: Any) -> np.ndarray:
        return np.concatenate(observations)

    def commands(self, traffic: Traffic, agents: np.ndarray, actions: np.ndarray) -> Commands:
        return Commands(lights=dict(zip(self._phases, actions.tolist(), strict=True)))

    def controller_commands(self, traffic: Traffic, agents: np.ndarray) -> Commands:
        if self.controller != "max_pressure":
            return Commands()
        return Commands(lights={light.id: max_pressure(light, traffic) for light in traffic.lights})

    def implied_actions(self, traffic: Traffic, agents: np.ndarray) -> np.ndarray:
        return np.array([light.phase for light in traffic.lights])

    def reward(self, traffic: Traffic, agents: np.ndarray, actions: np.ndarray) -> ArrayLike:
        """[K] each light's reward. One number also works."""
        return [light.reward for light in traffic.lights]

    def report(self, totals: Totals, half: Totals | None, traffic: Traffic) -> dict[str, float]:
        waited = sum(self._waiting_times) / max(len(self._waiting_times), 1)
        return totals.report() | {"waiting_time": waited, "teleports": float(totals.teleports)}

    def spaces_of(self, agent: str | None) -> tuple[spaces.Box, spaces.Space]:
        name = agent or next(iter(self._phases))
        seen = self.observation_space_of(self._lanes[name], self._phases[name])
        return box(seen.low, seen.high), spaces.Discrete(self._phases[name])

    def unequal_spaces(self) -> list[spaces.Box]:
        return [self.spaces_of(name)[0] for name in self._phases]

    def joint_spaces(self) -> tuple[spaces.Box, spaces.Space]:
        own = self.unequal_spaces()
        seen = box(np.concatenate([x.low for x in own]), np.concatenate([x.high for x in own]))
        return seen, choices(list(self._phases.values()))

    def read_actions(self, actions: Any, count: int) -> np.ndarray:
        return read_choices(actions, list(self._phases.values()), "green phases")

    def goal_spaces(self, seen: spaces.Box, agent: str | None = None) -> Goals:
        """Subgoals refer to the queues, or to the whole of a user's own observation."""
        if type(self).observe is not SignalScenario.observe:
            return whole_goals(seen)
        indices: list[int] = []
        for name in [agent] if agent else self._phases:
            end = (indices[-1] + 1 if indices else 0) + self.spaces_of(name)[0].shape[0]
            indices += range(end - self._lanes[name], end)
        return tuple(indices), box(0, 1, len(indices)), box(-0.5, 0.5, len(indices))


def max_pressure(light: Light, traffic: Traffic) -> int:
    """The green phase with the highest pressure (Varaiya 2013). A tie keeps the present one.

    A phase's pressure is the sum over its movements of the vehicles on the incoming lane, less
    those on the outgoing lane.
    """
    pressures = [
        traffic.vehicles_on([start for start, _ in movements]).sum()
        - traffic.vehicles_on([end for _, end in movements]).sum()
        for movements in light.movements
    ]
    return light.phase if pressures[light.phase] == max(pressures) else int(np.argmax(pressures))


def _configuration(source: str, begin: int | None) -> Configuration:
    if source in SHIPPED:
        folder, network, routes, own = SHIPPED[source]
        nets = Path(str(distribution("sumo-rl").locate_file(f"sumo_rl/nets/{folder}")))
        files = nets / f"{network}.net.xml", [nets / f"{routes}.rou.xml"]
        return Configuration.of(*files, own if begin is None else begin)
    network, *others = (part.strip() for part in source.split(","))
    if others:
        return Configuration.of(network, others, begin)
    if "." not in source and not Path(source).is_file():
        raise UserError(
            f"sumo-rl has no network {source!r}{did_you_mean(source, SHIPPED)}; use "
            f"{', '.join(SHIPPED)}, sumo-rl:my.sumocfg or sumo-rl:my.net.xml,my.rou.xml"
        )
    if ".net.xml" in source:
        raise UserError(f"a network needs traffic; use sumo-rl:{printable(source)},my.rou.xml")
    return Configuration.read(source, begin)


def _lights(configuration: Configuration) -> tuple[dict[str, str], dict[str, list[str]]]:
    """Each light's program, which is the one that SUMO runs, and its green phases."""
    programs, phases = {}, {}
    for name, own in sorted(configuration.programs.items()):
        program, states = [*own.items()][-1]
        greens = [state for state in states if "y" not in state and state.strip("rs")]
        if configuration.controlled[name]:
            programs[name], phases[name] = program, greens
    if not phases or not all(phases.values()):
        raise UserError(
            f"the network of {configuration.name} has no traffic light, or one without a green "
            "phase; add lights with netconvert --tls.guess"
        )
    return programs, phases
