"""Reading a user's SUMO files, so that a mistake is named before any simulation starts."""

import gzip
import re
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

from hrl.errors import UserError, printable


def existing(path: str | Path, kind: str) -> Path:
    """`path` made absolute. Raises unless SUMO can read a file there."""
    path = Path(path).expanduser().absolute()
    if not path.is_file():
        raise UserError(f"there is no {kind} {printable(path)}; correct the path")
    if "," in str(path):
        raise UserError(
            f"SUMO splits paths at commas; move {printable(path)} to a path without one"
        )
    if re.search(r"\$\{.+\}", str(path)):
        raise UserError(f"SUMO reads ${{...}} as a variable; rename that part of {printable(path)}")
    return path


def elements(path: Path) -> Iterator[ElementTree.Element]:
    """Every element of an XML file, gzipped or not, and of the files that it includes."""
    try:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
            for _, element in ElementTree.iterparse(file):
                if element.tag == "include":
                    yield from elements(existing(path.parent / element.get("href", ""), "file"))
                yield element
    except (ElementTree.ParseError, LookupError, OSError, EOFError) as error:
        raise UserError(f"cannot read {printable(path)} ({error}); mend that file") from error


def network(path: Path) -> list[ElementTree.Element]:
    """The edges, connections and signal programs of a network file."""
    kept = [e for e in elements(path) if e.tag in ("net", "edge", "connection", "tlLogic")]
    if not kept or kept[-1].tag != "net":
        raise UserError(f"{printable(path)} is no SUMO network; give a .net.xml from netconvert")
    return kept
