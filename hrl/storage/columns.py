"""Columns of numbers from a CSV file, as a run wrote it or as a spreadsheet saved it again."""

import csv
import io
import math
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from hrl.errors import UserError
from hrl.storage.reading import read_bounded

MAX_CSV_BYTES = 2**27
MAX_CSV_ROWS = 200_000
# h-baselines adds columns after these without naming them in the header.
_OPEN_ENDS = ("total/episodes", "info_at_done/")
_HEADER_WITHIN = 20  # rows, to leave room for a title
_FRACTION = re.compile(r"[-+]?\d*([.,])\d+(e[-+]?\d+)?", re.IGNORECASE)
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


class Columns(NamedTuple):
    """Some columns of a file. An empty cell is NaN."""

    header: list[str]  # every name in the file
    lines: list[int]  # where each row stands
    values: dict[str, list[float]]


def read_columns(path: Path, names: Collection[str]) -> Columns:
    """Those of `names` that the file has, in any letter case. Other columns may hold anything.

    The header is the first row that holds one of `names`, and it shows the separator.
    """
    text = read_bounded(path, MAX_CSV_BYTES).decode("utf-8-sig", errors="replace")
    if not text.strip():
        return Columns([], [], {})
    try:
        separator, header_line, header = _find_header(text, names, path)
        places = {name: found[0] for name in names if (found := _places(name, header, path))}
        width = max(place for place, name in enumerate(header, start=1) if name)
        open_ended = header[width - 1].casefold().startswith(_OPEN_ENDS)
        lines: list[int] = []
        cells, mark = [], None
        for line, row in _rows(text, separator):
            if line <= header_line or row == header:
                continue
            if len(row) < width or (any(row[width:]) and not open_ended):
                raise UserError(
                    f"line {line} of {path} has {len(row)} cells and the header has {width}; "
                    "mend or delete that line"
                )
            if len(lines) == MAX_CSV_ROWS:
                raise UserError(f"{path} has over {MAX_CSV_ROWS:,} rows; keep fewer of them")
            mark = mark or _decimal_mark(row)
            lines.append(line)
            cells.append({name: row[place] for name, place in places.items()})
    except csv.Error as error:
        raise UserError(f"{path} is not a CSV file ({error}); save it as CSV in UTF-8") from error
    mark = mark or ("." if separator == "," else None)
    values = {
        name: [
            _number(row[name], mark, f"{name} on line {line} of {path}")
            for line, row in zip(lines, cells, strict=True)
        ]
        for name in places
    }
    return Columns([name for name in header if name], lines, values)


def _rows(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not blank, with their line numbers."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    for row in reader:
        if any(cells := [cell.strip() for cell in row]):
            yield reader.line_num, cells


def _find_header(text: str, names: Collection[str], path: Path) -> tuple[str, int, list[str]]:
    for separator in ",;\t":
        for line, row in islice(_rows(text, separator), _HEADER_WITHIN):
            if any(_places(name, row, path) for name in names):
                return separator, line, row
    raise UserError(
        f"{path} has no header with {' or '.join(names)}; it must be CSV in UTF-8, "
        "separated by commas, semicolons or tabs"
    )


def _places(name: str, header: list[str], path: Path) -> list[int]:
    found = [i for i, cell in enumerate(header) if cell == name]
    found = found or [i for i, cell in enumerate(header) if cell.casefold() == name.casefold()]
    if len(found) > 1:
        raise UserError(f"{path} has {len(found)} columns named {name}; rename all but one")
    return found


def _decimal_mark(row: list[str]) -> str | None:
    """The mark in the first cell that can only be a fraction, as 0,5 can and 2,000 cannot."""
    for cell in row:
        if (fraction := _FRACTION.fullmatch(cell)) and not _MAYBE_THOUSANDS.fullmatch(cell):
            return fraction[1]
    return None


def _number(cell: str, mark: str | None, where: str) -> float:
    if not cell:
        return math.nan
    foreign = {",", "."}.intersection(cell) - {mark}
    if not foreign:
        with suppress(ValueError):
            return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    raise UserError(
        f"{where} is {cell[:40]!r}, which is not clearly a number; use no units, no "
        "thousands separators, and one decimal mark in the whole file"
    )
