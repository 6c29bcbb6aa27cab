"""Curves as text: their scores in Markdown, CSV or LaTeX, and their points in CSV."""

import csv
import io
import math
import re
from collections.abc import Iterable, Sequence

import numpy as np

from hrl.errors import printable
from hrl.experiments.plots.aggregates import THRESHOLDS, Aggregate
from hrl.experiments.plots.curves import Curve, Estimate, Summary

_LATEX = {c: f"\\{c}" for c in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}


class _Exact(float):
    """A setting's value, which is shown without rounding."""


Cell = str | float | Estimate
Row = dict[str, Cell]


def scores(curve: Curve, summary: Summary, threshold: float | None) -> Row:
    """A curve's row of the table. Every run is scored up to the curve's end, for equal budgets."""

    def interval(values: Sequence[float]) -> Estimate:
        if not values:
            return Estimate(math.nan, math.nan, math.nan)
        return Estimate(*(part.item() for part in summary(np.array(values)[:, None])))

    end = curve.x[-1]
    xs = [np.append(s.x[s.x < end], end) for s in curve.series]
    runs = [(x, np.interp(x, s.x, s.y)) for x, s in zip(xs, curve.series, strict=True)]
    row: Row = {
        **_names(curve),
        "runs": len(runs),
        "end": end.item(),
        "last": interval([y[-1] for _, y in runs]),
        "best": interval([y.max() for _, y in runs]),
    }
    if threshold is not None:
        reached = [x[y >= threshold][0] for x, y in runs if y.max() >= threshold]
        row |= {"reached": len(reached), "to threshold": interval(reached)}
    return row


def _names(curve: Curve) -> dict[str, str | float]:
    label, _, task, point = curve.group
    panel = {name: text for name, text in (("task", task), ("log", curve.log)) if text}
    panel |= {"measured": curve.measured} if curve.log else {}
    names: dict[str, str | float] = {**panel, "curve": label}
    if point:
        names[point.setting] = point.text if point.number is None else _Exact(point.number)
    return names


def markdown(rows: Sequence[Row]) -> str:
    """A table whose columns line up as plain text too."""

    def escape(text: str) -> str:
        return re.sub(r"[\\`*\[\]<>|&$~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text))

    lines = [[escape(name) for name in rows[0]]]
    lines += [[escape(c) if isinstance(c, str) else _shown(c) for c in r.values()] for r in rows]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "".join(f"| {' | '.join(map(str.ljust, line, widths))} |\n" for line in lines)


def latex(rows: Sequence[Row]) -> str:
    """A `tabular` that needs no package."""

    def cell(value: Cell) -> str:
        if isinstance(value, str):  # in braces, or `\\` would take a leading [ or * as its own
            return "{" + printable(value).translate(str.maketrans(_LATEX)) + "}"
        return f"${_shown(value)}$".replace(" [", r"\ [")

    header, *body = (" & ".join(map(cell, r)) + r" \\" for r in [rows[0], *map(dict.values, rows)])
    columns = "".join("l" if isinstance(value, str) else "r" for value in rows[0].values())
    lines = [rf"\begin{{tabular}}{{{columns}}}", r"\hline", header, r"\hline", *body, r"\hline"]
    return "\n".join([*lines, r"\end{tabular}", ""])


def spreadsheet(rows: Sequence[Row]) -> str:
    """CSV with every digit, and with an interval's limits in columns of their own."""
    flat: list[dict[str, str | float]] = [{} for _ in rows]
    for row, cells in zip(rows, flat, strict=True):
        for name, cell in row.items():
            if isinstance(cell, Estimate):
                cells |= zip((name, f"{name} low", f"{name} high"), cell, strict=True)
            else:
                cells[name] = cell
    return _csv([list(flat[0]), *(cells.values() for cells in flat)])


FORMATS = {".md": markdown, ".csv": spreadsheet, ".tex": latex}


def points(curves: Sequence[Curve], x: str, y: str) -> str:
    """CSV of all that a figure shows: each summary, with `run` empty, and then its runs."""
    if curves[0].group.point:
        return _final_points(curves, y)
    rows: list[Sequence[str | float]] = [[*_names(curves[0]), "run", "runs", x, y, "low", "high"]]
    for curve in curves:
        names = _names(curve).values()
        for point in np.column_stack([curve.x, *curve.estimate]).tolist():
            rows.append([*names, "", len(curve.series), *point])
        for run, *columns in curve.series:
            for point in np.column_stack(columns).tolist():
                rows.append([*names, str(run.path), 1, *point, "", ""])
    return _csv(rows)


def _final_points(curves: Sequence[Curve], y: str) -> str:
    """Like `points`, for a figure of final scores against a setting."""
    rows: list[Sequence[str | float]] = [[*_names(curves[0]), "run", "runs", y, "low", "high"]]
    for curve in curves:
        names = _names(curve).values()
        rows.append([*names, "", len(curve.series), *curve.final_estimate()])
        for one, score in zip(curve.series, curve.final_scores(), strict=True):
            rows.append([*names, str(one.run.path), 1, score, "", ""])
    return _csv(rows)


def aggregates(found: Sequence[Aggregate]) -> list[Row]:
    """The table of scores across tasks."""
    return [
        {"curve": label, "tasks": tasks, "runs": runs, "IQM": iqm, "mean": mean}
        for label, tasks, runs, iqm, mean, _ in found
    ]


def profiles(found: Sequence[Aggregate]) -> str:
    """CSV of the performance profiles."""
    rows = [
        [x.label, *p] for x in found for p in np.column_stack([THRESHOLDS, *x.profile]).tolist()
    ]
    return _csv([["curve", "score", "fraction", "low", "high"], *rows])


def _csv(rows: Iterable[Iterable[str | float]]) -> str:
    def cell(value: str | float) -> str | float:
        if isinstance(value, str):  # a spreadsheet would run what looks like a formula
            return re.sub(r"^(?=\s*[-+=@])", "'", printable(value))
        return "" if math.isnan(value) else value

    text = io.StringIO()
    csv.writer(text).writerows(map(cell, row) for row in rows)
    return text.getvalue()


def _shown(cell: float | Estimate) -> str:
    if isinstance(cell, Estimate):
        band = "" if math.isnan(cell.low) else f" [{_shown(cell.low)}, {_shown(cell.high)}]"
        return _shown(cell.centre) + band
    if isinstance(cell, _Exact):
        return repr(cell).removesuffix(".0")
    if math.isnan(cell):
        return "-"
    return f"{cell:.0f}" if 1000 <= abs(cell) < 1e12 else f"{cell:.4g}"
