"""Figures of curves. Only `show` uses pyplot, so a user's backend and figures stay as they are."""

import io
import math
import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from hrl.errors import printable
from hrl.experiments.plots.aggregates import THRESHOLDS, Aggregate
from hrl.experiments.plots.curves import Curve
from hrl.experiments.plots.final_scores import rank
from hrl.experiments.plots.grouping import UNRECORDED, Point, task_of

STYLE: Any = {
    "text.parse_math": False,  # labels stay text
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    "axes.formatter.useoffset": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.3,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # publishers refuse matplotlib's default, Type 3
    "svg.fonttype": "none",
    "svg.hashsalt": "hrl",
}
_UNDATED: dict[str, Any] = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}
_DASHES = ("-", "--", ":", "-.")  # each with ten colours


class Chart(NamedTuple):
    """Curves to draw. `order` has every label that may appear, and so fixes the colours."""

    curves: Sequence[Curve]
    order: Sequence[str]
    xlabel: str
    ylabel: str
    caption: str = ""
    seeds: bool = False
    columns: tuple[str, str] = ("", "")  # what files of numbers call the axes

    @property
    def is_final(self) -> bool:
        """Whether it shows each curve's end as a point, against a setting."""
        return any(curve.group.point for curve in self.curves)


@matplotlib.rc_context(STYLE)
def comparison(chart: Chart, file_format: str) -> bytes:
    """The file of a figure with a panel for each task and log. Its bytes are reproducible."""
    figure = Figure(layout="constrained")
    _draw_comparison(figure, chart)
    return encode(figure, file_format, dpi=200, bbox_inches="tight")


@matplotlib.rc_context(STYLE)
def show(charts: Sequence[Chart]) -> bool:
    """Open a window for each chart and wait until all are closed. False if there is no display."""
    from matplotlib import pyplot

    from hrl.rendering.screens import has_display

    if not has_display():
        return False
    for chart in charts:
        _draw_comparison(pyplot.figure(layout="constrained"), chart)
    pyplot.show()
    return True


@matplotlib.rc_context(STYLE)
def overview(title: str, charts: Sequence[Chart]) -> bytes:
    """A PNG of charts side by side. The layout is fixed, since computing one is slow."""
    width = 5 * len(charts)
    figure = Figure((width, 3.6))
    margins = {"left": 0.9 / width, "right": 1 - 0.2 / width, "bottom": 0.14, "wspace": 0.25}
    row = figure.subplots(1, len(charts), squeeze=False, gridspec_kw=margins)[0]
    for axes, chart in zip(row, charts, strict=True):
        lines = _draw(axes, chart)
        axes.locator_params(nbins=5, min_n_ticks=4)
        axes.set_title("", y=1)
        axes.xaxis.set_label_coords(0.5, -0.11)
        axes.yaxis.set_label_coords(-0.16, 0.5)
        if len(lines) > 1:
            axes.legend(lines.values(), lines, fontsize="small")
        if not lines:
            axes.set(xticks=[], yticks=[])
            axes.text(0.5, 0.5, "no episode has ended", ha="center")
    figure.suptitle(wrapped(title, 50 * len(charts), lines=1))
    return encode(figure, "png", dpi=100, pil_kwargs={"compress_level": 1})


def _draw_comparison(figure: Figure, chart: Chart) -> None:
    panels = list(dict.fromkeys(curve.panel for curve in chart.curves))
    columns = len(panels) if len(panels) < 4 else math.ceil(math.sqrt(len(panels)))
    rows = math.ceil(len(panels) / columns)
    lines: dict[str, Line2D] = {}
    for place, panel in enumerate(panels, start=1):
        own = chart._replace(curves=[c for c in chart.curves if c.panel == panel])
        axes = figure.add_subplot(rows, columns, place, title=wrapped(_title(own.curves), 40))
        lines |= _draw_final(axes, own) if chart.is_final else _draw(axes, own)
    width = 2 + 4.4 * columns
    labels = [f"{wrapped(label, 70)} (n={_run_counts(chart, label)})" for label in lines]
    across = max(1, int(11 * width) // (max(map(len, labels)) + 6))  # 11 letters to the inch
    legend_lines = sum(label.count("\n") + 1 for label in labels) / across
    figure.set_size_inches(width, 0.4 + 3.6 * rows + 0.22 * math.ceil(legend_lines))
    figure.legend(lines.values(), labels, loc="outside lower center", ncols=across)
    figure.suptitle(chart.caption, x=0.99, ha="right", fontsize="small", color="0.4")


def _title(curves: Sequence[Curve]) -> str:
    """A panel's task, if its runs have the same, and its goal."""
    tasks = {task_of(run) for curve in curves for run in curve.group.runs}
    task = tasks.pop() if len(tasks) == 1 else UNRECORDED
    return ", ".join(filter(None, [task * (task != UNRECORDED), curves[0].measured]))


@matplotlib.rc_context(STYLE)
def across_tasks(chart: Chart, found: Sequence[Aggregate], file_format: str) -> bytes:
    """The file of a figure of interquartile means, beside the performance profiles."""
    figure = Figure((10, max(3.6, 0.35 * len(found))), layout="constrained")
    means, profiles = figure.subplots(1, 2)
    for place, (label, _, _, iqm, _, profile) in enumerate(found):
        style = _style(chart, label)
        means.hlines(place, iqm.low, iqm.high, color=style["color"], alpha=0.4, linewidth=12)
        means.plot(iqm.centre, place, "|", color=style["color"], markersize=16, markeredgewidth=2.5)
        profiles.fill_between(
            THRESHOLDS, *profile[1:], color=style["color"], alpha=0.18, linewidth=0
        )
        profiles.plot(THRESHOLDS, profile.centre, linewidth=1.8, **style)
    means.set_yticks(range(len(found)), [f"{wrapped(x.label, 30)} (n={x.runs})" for x in found])
    means.set(title="interquartile mean", ylim=(len(found) - 0.5, -0.5))
    means.grid(False, axis="y")
    profiles.set(
        title="performance profile", ylabel="fraction of runs at or above", ylim=(-0.02, 1.02)
    )
    for axes in (means, profiles):
        axes.set(xlabel=wrapped(chart.ylabel, 50), xlim=(-0.02, 1.02))
    figure.suptitle(chart.caption, x=0.99, ha="right", fontsize="small", color="0.4")
    return encode(figure, file_format, dpi=200, bbox_inches="tight")


def _run_counts(chart: Chart, label: str) -> str:
    counts = {len(curve.series) for curve in chart.curves if curve.group.label == label}
    return " to ".join(map(str, sorted({min(counts), max(counts)})))


def _style(chart: Chart, label: str) -> dict[str, Any]:
    dashes, colour = divmod(chart.order.index(label), 10)
    return {"color": f"C{colour}", "linestyle": _DASHES[dashes % 4]}


def _draw(axes: Axes, chart: Chart) -> dict[str, Line2D]:
    lines = {}
    for (label, *_), series, x, (centre, low, high), *_ in chart.curves:
        style = _style(chart, label)
        if len(series) > 1:
            if len(x) > 1:
                axes.fill_between(x, low, high, color=style["color"], alpha=0.18, linewidth=0)
            else:
                axes.vlines(x, low, high, color=style["color"], alpha=0.3, linewidth=6)
            for run in series if chart.seeds else ():
                dot = "." if len(run.x) == 1 else ""
                axes.plot(run.x, run.y, marker=dot, linewidth=0.6, alpha=0.4, **style)
        dot = "o" if len(x) == 1 else ""
        (lines[label],) = axes.plot(x, centre, marker=dot, linewidth=1.8, zorder=3, **style)
    axes.set(xlabel=wrapped(chart.xlabel, 70), ylabel=wrapped(chart.ylabel, 45))
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 2.5, 5, 10]))
    if axes.get_xlim()[1] >= 10_000:
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    return lines


def _draw_final(axes: Axes, chart: Chart) -> dict[str, Line2D]:
    """Draw final scores against a setting. Values that are not all numbers stay unconnected."""
    by_label: dict[str, dict[Point, Curve]] = {}
    for curve in chart.curves:
        assert curve.group.point
        by_label.setdefault(curve.group.label, {})[curve.group.point] = curve
    points = sorted({point for curves in by_label.values() for point in curves}, key=rank)
    numeric = all(point.number is not None for point in points)
    places = _number_axis(axes, points) if numeric else _category_axis(axes, points)
    lines = {}
    for index, (label, curves) in enumerate(by_label.items()):
        style, x = _style(chart, label), np.array([places[point] for point in curves])
        centre, low, high = np.array([curve.final_estimate() for curve in curves.values()]).T
        if numeric:
            axes.fill_between(x, low, high, color=style["color"], alpha=0.18, linewidth=0)
            banded = np.pad(~np.isnan(low), 1)
            alone = ~(banded[:-2] | banded[2:])
        else:
            x = x + (index - (len(by_label) - 1) / 2) * 0.5 / len(by_label)
            style["linestyle"], alone = "none", np.ones(len(x), bool)
        axes.vlines(x[alone], low[alone], high[alone], color=style["color"], alpha=0.3, linewidth=6)
        for scores in _by_seed(list(curves.values())) if chart.seeds else ():
            axes.plot(x, scores, marker=".", markersize=4, linewidth=0.6, alpha=0.4, **style)
        (lines[label],) = axes.plot(x, centre, marker="o", linewidth=1.8, zorder=3, **style)
    axes.set(xlabel=wrapped(chart.xlabel, 70), ylabel=wrapped(chart.ylabel, 45))
    return lines


def _by_seed(curves: Sequence[Curve]) -> list[np.ndarray]:
    """Each seed's final score in every curve, or NaN where it has no run."""
    rows: dict[tuple[int | None, int], np.ndarray] = {}
    for place, curve in enumerate(curves):
        seeds = [one.run.whole("seed") for one in curve.series]
        for index, score in enumerate(curve.final_scores()):
            key = seeds[index], seeds[:index].count(seeds[index])
            rows.setdefault(key, np.full(len(curves), np.nan))[place] = score
    return list(rows.values()) if len(rows) > 1 else []


def _number_axis(axes: Axes, points: Sequence[Point]) -> dict[Point, float]:
    """Place sorted numbers, on a logarithmic axis if they span a factor of 100."""
    x = np.array([point.number for point in points], float)
    if logarithmic := x[0] > 0 and x[-1] >= 99.9 * x[0]:
        axes.set_xscale("log")
        axes.minorticks_off()
    gaps = np.diff(np.log(x) if logarithmic else x)
    if (gaps >= gaps.sum() / 11).all():  # there is room for a label at each value
        axes.set_xticks(x)
    axes.xaxis.set_major_formatter("{x:.7g}")
    return dict(zip(points, x.tolist(), strict=True))


def _category_axis(axes: Axes, points: Sequence[Point]) -> dict[Point, float]:
    slanted = len(points) * max(len(point.text) for point in points) > 50
    slant: dict[str, Any] = {"rotation": 30, "ha": "right"} if slanted else {}
    axes.set_xticks(range(len(points)), [wrapped(point.text, 30) for point in points], **slant)
    axes.set_xlim(-0.5, len(points) - 0.5)
    return {point: place for place, point in enumerate(points)}


def wrapped(text: str, width: int, lines: int = 3) -> str:
    """Wrap a label to `width` characters, and cut it after `lines` lines."""
    return textwrap.fill(printable(text), width, max_lines=lines, placeholder="...")


def encode(figure: Figure, file_format: str, **options: Any) -> bytes:
    """The bytes of a figure's file, without a date so that they are reproducible."""
    data = io.BytesIO()
    figure.savefig(data, format=file_format, metadata=_UNDATED.get(file_format), **options)
    return data.getvalue()
