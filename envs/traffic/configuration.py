"""A road that is given as SUMO's files: what they hold, and which of their time is an episode."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from math import inf
from pathlib import Path
from typing import Any, Self
from urllib.parse import unquote
from xml.etree.ElementTree import Element

from hrl.envs.traffic import user_files
from hrl.envs.traffic.demand import DAY, Demand, seconds
from hrl.envs.traffic.outputs import PREFIX
from hrl.errors import UserError, did_you_mean, printable

_SYNONYMS = {
    **dict.fromkeys(["n", "net"], "net-file"),
    **dict.fromkeys(["r", "routes"], "route-files"),
    **dict.fromkeys(["a", "additional"], "additional-files"),
    **dict.fromkeys(["w", "weights"], "weight-files"),
    "b": "begin",
    "e": "end",
}
_INPUTS = ("net-file", "route-files", "additional-files", "weight-files", "load-state")
_OUTPUT = re.compile(
    r"(?!no-)(.*[-.])?(output|dump|log)|tripinfo|summary|netstate|vehroutes|l|ndump|log-file"
    r"|person(-fcd|info|routes)|device\.(ssm|toc)\.file"
)
_SAVING_STATES = {"save-state.times": "1e15", "save-state.period": -1}  # that is, never
_TRUE = ("true", "t", "1", "yes", "on", "x")

_MAX_PAUSE = 60.0  # seconds without a departure that still count as part of the demand
_NEARLY_EMPTY = 0.05  # an episode's departures, as a share of those in the busiest such period
_SHORTEST_COMPARED = 300.0  # seconds


class Configuration:
    """A SUMO configuration, whose files are checked to exist and to be well formed.

    Attributes:
        name: of the file that a message should point to.
        begin, end, dt: in seconds. `end` is None if it is not set.
        lane_metres: the length of all lanes of each edge.
        digests: the hash of every file that the road reads.
        programs: the states of each traffic light's programs, in the order of loading.
        controlled: the lanes that lead to each traffic light, as (edge, index).
    """

    def __init__(
        self,
        inputs: Mapping[str, Sequence[Path]],
        values: Mapping[str, str],
        reader: user_files.Reader,
        path: Path | None = None,
    ) -> None:
        self._inputs, self._values, self._reader, self._path = inputs, values, reader, path
        self.name, self.digests = printable(path or inputs["route-files"][0]), reader.digests
        self.begin, self.dt = self._seconds("begin", 0), self._seconds("step-length", 1)
        self.end = end if (end := self._seconds("end", -1)) >= 0 else None
        if not self.dt >= 0.001:
            raise UserError(f"step-length is {self.dt} in {self.name}; use 0.001 or more")
        for option in ("mesosim", "meso-ltm"):
            if values.get(option, "").lower() in _TRUE:
                raise UserError(
                    f"{self.name} sets {option}, whose vehicles have no acceleration, lane or "
                    "gap for agents to see and control; remove that option"
                )

        self.lane_metres: dict[str, float] = {}
        self.programs: dict[str, dict[str, list[str]]] = defaultdict(dict)
        self.controlled: dict[str | None, set[tuple[str, str]]] = defaultdict(set)
        for network in inputs["net-file"]:
            if [*map(self._note, reader.elements(network))][-1].tag != "net":
                raise UserError(
                    f"{printable(network)} is no SUMO network; give a .net.xml from netconvert"
                )
        for file in [*inputs.get("weight-files", ()), *inputs.get("load-state", ())]:
            for element in reader.elements(file):
                if element.tag == "snapshot" and "begin" not in values:
                    self.begin = seconds(element.get("time")) or 0.0
        files = [*inputs.get("additional-files", ()), *inputs.get("route-files", ())]
        elements = chain.from_iterable(map(reader.elements, files))
        self.demand = Demand(map(self._note_program, elements), self.begin)
        if inputs.get("load-state"):  # whose vehicles are there from the start
            self.demand.first = self.begin

    @classmethod
    def read(cls, path: str | Path, begin: float | None = None) -> Self:
        """Read a .sumocfg. `begin` replaces the file's own."""
        path, reader = user_files.existing(path, "SUMO configuration"), user_files.Reader()
        values = {
            _SYNONYMS.get(element.tag, element.tag): value
            for element in reader.elements(path)
            if (value := element.get("value") or element.get("v") or (element.text or "").strip())
        }
        inputs = {option: _files(path.parent, values.get(option, "")) for option in _INPUTS}
        if not inputs["net-file"]:
            raise UserError(f"{printable(path)} names no net-file; give a .sumocfg that does")
        return cls(inputs, values | ({} if begin is None else {"begin": str(begin)}), reader, path)

    @classmethod
    def of(cls, network: str | Path, routes: Sequence[str | Path], begin: float | None) -> Self:
        """A network and its route files, with SUMO's defaults."""
        inputs = {
            "net-file": [user_files.existing(network, "network file")],
            "route-files": [user_files.existing(file, "route file") for file in routes],
        }
        return cls(inputs, {"begin": str(begin or 0)}, user_files.Reader())

    def types_of(self, name: str) -> list[str]:
        """The vehicle types that a vType or a vTypeDistribution stands for."""
        types = self.demand.types
        if name not in types:
            raise UserError(
                f"{self.name} has no vehicle type {name!r}{did_you_mean(name, types)}; "
                f"use {printable(', '.join(types))}, or the option share alone"
            )
        return types[name]

    def options(self, defaults: Mapping[str, Any]) -> dict[str, Any]:
        """SUMO's options, with the user's outputs off and a prefix on detectors' files."""
        values, for_sumo = self._values, self._reader.for_sumo
        # A teleport would carry the vehicles that agents hold up past them, and count as flow.
        defaults = {"time-to-teleport": -1, **defaults}
        return {
            **({"configuration-file": for_sumo[self._path]} if self._path else {}),
            # Left to find them itself, SUMO would take a % in the folder's name for an escape.
            **{
                option: ",".join(str(for_sumo[file]) for file in files)
                for option, files in self._inputs.items()
                if files
            },
            **{name: value for name, value in defaults.items() if name not in values},
            **{name: os.devnull for name in values if _OUTPUT.fullmatch(name)},
            **{name: never for name, never in _SAVING_STATES.items() if name in values},
            "output-prefix": PREFIX,
            **{f"xml-validation{of}": "never" for of in ("", ".net", ".routes")},  # fetches schemas
            "remote-port": 0,
        }

    def _seconds(self, option: str, default: float) -> float:
        text = self._values.get(option, str(default))
        if (time := seconds(text)) is None:
            raise UserError(f"{option} is {text!r} in {self.name}; give seconds")
        return time

    def _note(self, element: Element) -> Element:
        """Record the lanes, connections or signal program in an element of the network."""
        if element.tag == "edge":
            lengths = (seconds(lane.get("length")) or 0.0 for lane in element.iter("lane"))
            self.lane_metres[element.get("id", "")] = sum(lengths)
        elif element.tag == "connection":
            lane = element.get("from", ""), element.get("fromLane", "")
            self.controlled[element.get("tl")].add(lane)
        return self._note_program(element)

    def _note_program(self, element: Element) -> Element:
        # Without phases, the element only changes the offset or parameters of a program.
        if element.tag == "tlLogic" and (phases := element.findall("phase")):
            programs = self.programs[element.get("id", "")]
            programs[element.get("programID", "")] = [phase.get("state", "") for phase in phases]
        return element


def _files(folder: Path, text: str) -> list[Path]:
    names = [unquote(name.strip()) for name in os.path.expandvars(text).split(",") if name.strip()]
    return [user_files.existing(folder / name, "file") for name in names]


@dataclass(frozen=True)
class Period:
    """The stretch of the simulation's time that an episode covers, in seconds."""

    configuration: Configuration
    begin: float  # of the simulation
    start: float  # of the first action
    action: float  # how long one lasts
    skips: bool  # False if the user chose `begin` for this run

    @classmethod
    def of(cls, configuration: Configuration, warm_up: float, action: float, skips: bool) -> Self:
        """With `skips`, the simulation begins with the demand if the road is empty until then."""
        begin, first, dt = configuration.begin, configuration.demand.first, configuration.dt
        end = inf if configuration.end is None else configuration.end
        if first >= end:
            until = f"to {end:g} s" if end < inf else "on"
            raise UserError(
                f"no vehicle of {configuration.name} departs from {begin:g} s {until}; "
                "add route files, or choose a begin and an end around their departures"
            )
        if skips and first > begin + warm_up + _MAX_PAUSE:
            begin = round(begin + (first - begin) // dt * dt, 3)
        if begin + warm_up >= end:
            raise UserError(f"warm_up lasts past the end of {configuration.name}; shorten it")
        return cls(configuration, begin, begin + warm_up, action, skips)

    def horizon(self, without_an_end: int) -> int:
        """The number of actions until the configuration's end, if it has one."""
        if (end := self.configuration.end) is None:
            return without_an_end
        return max(round((end - self.start) / self.action), 1)

    def rules(self, horizon: int, defaults: dict[str, Any]) -> dict[str, Any]:
        """The fields of a `Road` for `horizon` actions, with `defaults` for SUMO's options."""
        configuration, demand = self.configuration, self.configuration.demand
        options = configuration.options(defaults) | {"begin": self.begin}
        end, stop = configuration.end, self.start + horizon * self.action
        if demand.first >= stop + _MAX_PAUSE:
            raise UserError(
                f"the first vehicle of {configuration.name} departs at {demand.first:g} s, after "
                f"an episode's end at {stop:g} s; leave out the option begin"
            )
        if end is not None and horizon != (whole := self.horizon(0)):
            if (lasts := self._demand_lasts(end, stop)) > end:
                # Flows without an end of their own stop at SUMO's. A team may also start late.
                options["end"], end = stop + DAY, lasts
            if horizon > whole and lasts < stop:
                raise UserError(
                    f"a horizon of {horizon} lasts until {stop:g} s, past the end of "
                    f"{configuration.name} and of its demand; use {whole} or less, or let the "
                    "flows go on for longer"
                )
        times = {"dt": configuration.dt, "end": end, "stop": stop}
        return {"options": options, "from_files": True, **times}

    def refuse_if_nearly_empty(self, horizon: int) -> None:
        """Raise if an episode would hold a few early vehicles, and miss the later traffic."""
        configuration, demand = self.configuration, self.configuration.demand
        later = sorted({start for start, _, _ in demand.departures if start > self.start})
        times = [self.start, *later[:: len(later) // 100 + 1]]
        length = max(horizon * self.action, _SHORTEST_COMPARED)
        due = demand.vehicles_due(times, length, configuration.end or inf)
        if self.skips and due[0] < _NEARLY_EMPTY * due.max():
            busy = int(times[(due >= due.max() / 2).argmax()])
            raise UserError(
                f"an episode of {configuration.name} would be nearly empty, since its traffic "
                f"builds up only at {busy} s; set begin to {busy} in the .sumocfg or, for "
                "sumo-rl:, in --env_kwargs"
            )

    def _demand_lasts(self, end: float, stop: float) -> float:
        """The time until which the demand stays the same if the simulation's `end` is postponed."""
        demand = self.configuration.demand
        if demand.stretches:
            return end
        if demand.open_ended and demand.last < end:
            return inf
        return demand.last + min(_MAX_PAUSE, (stop - self.start) / 50) if demand.last > end else end
