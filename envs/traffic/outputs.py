"""The files that SUMO writes during an episode, and the metrics of its trip file."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Mapping
from itertools import count
from pathlib import Path
from statistics import fmean
from typing import Any
from xml.etree import ElementTree

from hrl.errors import UserError, printable

PREFIX = "hrl-"  # of every file that SUMO writes, so that none replaces one of the user's
_KEPT = ("summary.xml", "statistic.xml", "collision.xml", "fcd.xml.gz")
_FOR_THE_TRIP_FILE = {
    "output-prefix": PREFIX,
    "output-suffix": "",
    "output.format": "xml",
    "human-readable-time": False,
    "precision": 6,
    "tripinfo-output.write-unfinished": True,
    "tripinfo-output.write-undeparted": True,
}


class Outputs:
    """The folder of one simulation's outputs. It is temporary, unless there is one to `keep`."""

    def __init__(self, keep: Path | None, emissions: bool) -> None:
        self._devices = ["tripinfo", *["emissions"] * emissions]
        self._is_kept = keep is not None
        if keep is None:
            self._folder = Path(tempfile.mkdtemp(prefix=PREFIX))
            weakref.finalize(self, _remove, self._folder, os.getpid())
        else:
            self._folder = _new_folder(keep)

    def options(self, own: Mapping[str, Any]) -> dict[str, Any]:
        """SUMO's options: the road's `own`, in which its outputs are off, and these outputs."""
        names: dict[str, str] = {}
        if self._is_kept:
            asked = (name for name, value in own.items() if value == os.devnull)
            names |= {name: f"{name.removesuffix('-output')}.xml" for name in asked}
            names |= {f"{name.partition('.')[0]}-output": name for name in _KEPT}
        names["tripinfo-output"] = "tripinfo.xml"
        files = {option: self._folder / name for option, name in names.items()}
        # Devices that are not assigned by chance leave SUMO's random numbers as they are.
        everywhere = {"probability": 1, "deterministic": True}.items()
        devices = {f"device.{name}.{k}": v for name in self._devices for k, v in everywhere}
        return {**own, **_FOR_THE_TRIP_FILE, **devices, **files}

    def trip_metrics(self, since: float, is_closed: bool) -> dict[str, float]:
        """Read the trips that had not ended by the time `since`. SUMO must have been closed.

        The vehicles of a closed road make no trips, so it has only their emissions. Those cannot be
        split by time, so they are left out if scoring began later than the simulation.
        """
        everything = ElementTree.parse(self._folder / f"{PREFIX}tripinfo.xml").findall("tripinfo")
        trips = [trip for trip in everything if not 0 <= float(trip.attrib["arrival"]) < since]
        begun = [trip for trip in trips if float(trip.attrib["depart"]) >= 0]

        def mean(over: list[ElementTree.Element], *keys: str) -> float:
            return fmean([sum(float(x.attrib[key]) for key in keys) for x in over] or [0])

        co2 = {}
        if "emissions" in self._devices and not (is_closed and since):
            emitted = mean([x for trip in begun for x in trip.findall("emissions")], "CO2_abs")
            co2["co2"] = emitted / max(mean(begun, "routeLength"), 1)  # mg/m, which is g/km
        if is_closed:
            return co2
        return co2 | {
            "trip_delay": mean(trips, "timeLoss", "departDelay"),
            "travel_time": mean(begun, "duration"),
            "trip_waiting": mean(begun, "waitingTime"),
            "stops": mean(begun, "waitingCount"),
        }


def _remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # a forked copy of a simulation owns nothing
        shutil.rmtree(folder, ignore_errors=True)


def _new_folder(wanted: Path) -> Path:
    """Make the folder `wanted`, with a number after its name if that is taken."""
    for number in count(1):
        folder = wanted if number == 1 else wanted.with_name(f"{wanted.name}-{number}")
        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            if not folder.exists():
                folder.mkdir()
                return folder
        except OSError as error:
            if not folder.is_dir():  # or another simulation has just made it
                raise UserError(
                    f"cannot write to {printable(wanted.parent)}: {error.strerror or error}; "
                    "give the option outputs another folder"
                ) from error
    raise AssertionError
