"""sumo-rl's traffic signals, inside our simulation.

sumo-rl's own environment starts and closes SUMO by itself. So this module uses only its
`TrafficSignal`s, which hold the phases, observations and rewards, and acts as their environment.
"""

from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

from hrl.envs.traffic import sumo
from hrl.envs.traffic.approaches import Approaches
from hrl.envs.traffic.road import Light, Movement, Road, Traffic

_ACTUATED = "hrl-actuated"  # the id of that controller's program
_ACTUATED_MAX_GREEN = 50.0  # seconds, without a max_green; it is netconvert's default


def _for_sumo_rl(libsumo: Any, programs: Mapping[str, str], approaches: Approaches) -> Any:
    """libsumo with `approaches` as lanes, and one program a light: sumo-rl takes the first."""
    lights = libsumo.trafficlight

    def ours(name: str) -> list[Any]:
        return [p for p in lights.getAllProgramLogics(name) if p.programID == programs[name]]

    shown = type("Lights", (lights,), {"getAllProgramLogics": staticmethod(ours)})
    vehicle = type("Vehicle", (libsumo.vehicle,), {"getLaneID": approaches.getLaneID})
    return SimpleNamespace(trafficlight=shown, lane=approaches, vehicle=vehicle)


class SignalControl:
    """The environment of sumo-rl's `TrafficSignal`s, which read its public attributes."""

    def __init__(self, libsumo: Any, road: Road) -> None:
        assert road.signals
        sumo_rl = sumo.load("sumo_rl")  # needs SUMO_HOME, which libsumo has set
        self._sumo, self._road, self._settings = libsumo, road, road.signals
        settings = road.signals
        self.observation_class = sumo_rl.environment.observations.DefaultObservationFunction
        self.fixed_ts = settings.controller == "fixed"
        self.vehicles: dict[str, Any] = {}
        self._signals, self._movements, self._steps = {}, {}, 0
        self._approaches = Approaches(libsumo, list(settings.greens), settings.approach)
        self._last_shown: dict[tuple[str, int], int] = {}  # the step, by light and phase
        shown = _for_sumo_rl(libsumo, settings.programs, self._approaches)
        for name, greens in settings.greens.items():
            self._signals[name] = signal = sumo_rl.TrafficSignal(
                env=self,
                ts_id=name,
                delta_time=road.substeps * road.dt,
                yellow_time=settings.yellow_time,
                min_green=settings.min_green,
                max_green=None,  # sumo-rl never reads it
                begin_time=self.sim_step,
                reward_fn=settings.reward,
                sumo=shown,
            )
            signal.num_green_phases = len(greens)  # which it only guesses for a fixed program
            links = libsumo.trafficlight.getControlledLinks(name)
            self._movements[name] = [_movements(links, state) for state in greens]
            if settings.controller == "actuated" and len(greens) > 1:
                self._actuate(signal)

    @property
    def sim_step(self) -> float:
        return self._sumo.simulation.getTime()

    def _actuate(self, signal: Any) -> None:
        """Hand a light to SUMO's actuated control, with the greens and yellows of an agent."""
        lights, settings, dt = self._sumo.trafficlight, self._settings, self._road.dt
        shortest = max(settings.min_green, 1) * dt
        longest = settings.max_green * dt if settings.max_green else _ACTUATED_MAX_GREEN
        phases, count = [], signal.num_green_phases
        for i, green in enumerate(signal.green_phases):
            yellow = signal.all_phases[signal.yellow_dict[i, (i + 1) % count]]
            phases += [
                lights.Phase(shortest, green.state, shortest, max(longest, shortest)),
                lights.Phase(settings.yellow_time * dt, yellow.state),
            ]
        kind = self._sumo.TRAFFICLIGHT_TYPE_ACTUATED
        lights.setProgramLogic(signal.id, lights.Logic(_ACTUATED, kind, 0, phases))

    def choose(self, phases: Mapping[str, int]) -> None:
        """Ask for each light's next green phase. One that would last too long gives way."""
        longest = self._settings.max_green
        for name, phase in phases.items():
            signal = self._signals[name]
            self._last_shown[name, signal.green_phase] = self._steps
            by_then = self._green_steps(signal) + self._road.substeps
            is_over = longest and phase == signal.green_phase and by_then > longest
            signal.set_next_phase(self._most_overdue(name, phase) if is_over else phase)

    def _most_overdue(self, light: str, present: int) -> int:
        """Of the phases for which a vehicle waits, the one that was shown longest ago, if any."""
        halting = self._approaches.getLastStepHaltingNumber
        awaited = [
            phase
            for phase, movements in enumerate(self._movements[light])
            if any(halting(lane) for lane, _ in movements)
        ]
        return min(awaited or [present], key=lambda phase: self._last_shown.get((light, phase), -1))

    def _green_steps(self, signal: Any) -> int:
        """sumo-rl's clock also counts the yellow before a green, which only the first lacks."""
        steps = signal.time_since_last_phase_change
        return steps if steps == self._steps else steps - self._settings.yellow_time

    def tick(self) -> None:
        """Let one simulation step pass."""
        self._steps += 1
        for signal in self._signals.values():
            signal.update()

    def complete(self, traffic: Traffic) -> None:
        """Add the lights as they are now. Call it once per action."""
        self._approaches.update(traffic)
        traffic.heading_for = self._approaches.heading_for
        traffic.lights = [
            Light(
                id=name,
                lanes=signal.lanes,
                movements=self._movements[name],
                phase=signal.green_phase,
                green_time=self._green_steps(signal) * self._road.dt,
                observation=signal.compute_observation(),
                reward=float(signal.compute_reward()),
            )
            for name, signal in self._signals.items()
        ]


def _movements(links: Sequence[Sequence[Sequence[str]]], state: str) -> list[Movement]:
    """The pairs of lanes that `state` joins, from the `links` that each of its letters controls."""
    green = (each for letter, each in zip(state, links, strict=False) if letter in "Gg")
    return [(link[0], link[1]) for each in green for link in each]
