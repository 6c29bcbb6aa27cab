"""A user's own maze, from text or from a file."""

import re
import textwrap
from os import PathLike
from pathlib import Path
from reprlib import repr as brief
from typing import Any

from hrl.envs.mazes.layout import CHASM, FALL, FREE, GOAL, MARKS, PUSH, START, WALL, Maze
from hrl.errors import UserError

MAX_SIDE = 64  # cells
MAX_BYTES = 2**16
_SYNONYMS = {"1": WALL, "0": FREE, "R": START}  # as Gymnasium-Robotics writes its maps
_SEPARATOR = re.compile(r" *[,;\t] *| +")
_PADDING = " \t,;\N{ZERO WIDTH NO-BREAK SPACE}"  # of a row, as editors and spreadsheets leave it


def names_a_file(maze: Any) -> bool:
    """Whether the option `maze` is a path, and not the grid itself."""
    return isinstance(maze, PathLike) or (isinstance(maze, str) and "\n" not in maze)


def read_grid(maze: Any) -> tuple[str, ...]:
    """The rows of the option `maze`: a path, text of several lines, or a list of rows."""
    if names_a_file(maze):
        return _parse(_read(Path(maze)), f"the maze in {maze}")
    if isinstance(maze, list | tuple) and all(isinstance(row, str | list | tuple) for row in maze):
        maze = "\n".join(row if isinstance(row, str) else "".join(map(str, row)) for row in maze)
    if not isinstance(maze, str):
        raise UserError(
            f'maze is {brief(maze)}; give a file, or rows such as ["S..", "##.", "G.."]'
        )
    return _parse(maze, "the maze")


def _read(path: Path) -> str:
    try:
        path = path.expanduser()
        if not path.is_file():
            raise UserError(
                f"there is no maze file {path}; correct the path, or give a list of the maze's rows"
            )
        if path.stat().st_size > MAX_BYTES:
            raise UserError(f"{path} has over {MAX_BYTES:,} bytes; give a maze as a grid of text")
        return path.read_text("utf-8-sig")
    except (OSError, RuntimeError) as error:  # the second, for the home of an unknown user
        raise UserError(f"cannot read {path} ({error}); correct the path") from error
    except UnicodeDecodeError:
        raise UserError(f"{path} is not text in UTF-8; save it in that encoding") from None


def _parse(text: str, source: str) -> tuple[str, ...]:
    rows = _rows(text)
    for line, row in rows.items():
        if unknown := [mark for mark in row if mark not in MARKS]:
            raise UserError(
                f"line {line} of {source} has {unknown[0]!r}; use # for a wall, . for a free cell, "
                "S for the start, G for a goal, P or F for a block, and _ for a chasm"
            )
    if (starts := "".join(rows.values()).count(START)) != 1:
        raise UserError(f"{source} has {starts or 'no'} start{'s' * (starts > 1)}; mark one cell S")
    first = min(rows)
    for line, row in rows.items():
        if len(row) != len(rows[first]):
            raise UserError(
                f"line {line} of {source} has {len(row)} cells and line {first} has "
                f"{len(rows[first])}; make all rows equally long"
            )
    if max(len(rows), len(rows[first])) > MAX_SIDE:
        raise UserError(
            f"{source} has {len(rows)} rows of {len(rows[first])} cells; "
            f"use at most {MAX_SIDE} of each"
        )
    grid = _walled(tuple(rows.values()))
    _check_sense(Maze(grid, 1), source)
    return grid


def _rows(text: str) -> dict[int, str]:
    """The marks of each line that is not blank, by its number."""
    lines = (line.rstrip(_PADDING) for line in text.removeprefix(_PADDING[-1]).splitlines())
    numbered = enumerate(textwrap.dedent("\n".join(lines)).upper().split("\n"), start=1)
    rows = {number: line for number, line in numbered if line}
    separated = {number: _SEPARATOR.split(line.strip()) for number, line in rows.items()}
    if all(len(cell) == 1 for cells in separated.values() for cell in cells):
        rows = {number: "".join(cells) for number, cells in separated.items()}
    return {number: row.translate(str.maketrans(_SYNONYMS)) for number, row in rows.items()}


def _walled(rows: tuple[str, ...]) -> tuple[str, ...]:
    """`rows`, inside a new outer wall unless they have one."""
    rim = rows[0] + rows[-1] + "".join(row[0] + row[-1] for row in rows)
    if set(rim) == {WALL}:
        return rows
    across = WALL * (len(rows[0]) + 2)
    return (across, *(WALL + row + WALL for row in rows), across)


def _check_sense(maze: Maze, source: str) -> None:
    if maze.has(FALL) and not maze.has(CHASM):
        raise UserError(f"{source} has a block F and no chasm _ for it to fall into; use P")
    if maze.has(CHASM) and maze.has(PUSH):
        raise UserError(f"{source} has a chasm _, over which a block P would float; use F")
    if {cell for cell, mark in maze.cells.items() if mark == GOAL} - {*maze.reachable}:
        raise UserError(f"walls part a goal G of {source} from the start; open a way to it")
    if len(maze.standing_places) < 2:
        raise UserError(f"{source} leaves nowhere to go from the start; open a way from S")
