"""What `hrl eval` prints and writes: scores, videos and trajectories."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, count
from pathlib import Path
from statistics import fmean, pstdev

from hrl.config.run import INFO
from hrl.envs.batch import Environments
from hrl.envs.episode import reports_success
from hrl.envs.traffic import corridor_choice
from hrl.envs.traffic.corridor import Corridor
from hrl.envs.traffic.metrics import SUMMARY
from hrl.errors import UserError, say
from hrl.experiments.plots import tables
from hrl.experiments.scores import POLICY, trajectories
from hrl.experiments.scores.scoring import Row, Scoring, Series
from hrl.hierarchy.controller import BaseController
from hrl.rendering.moments import EpisodeReader, Moment, roads_of
from hrl.rendering.screens import VIDEO_ENDINGS, Window, has_display
from hrl.rendering.watcher import Recording, Watcher, can_render, require_rendering, step_rate
from hrl.storage import outputs
from hrl.storage.files import path_component
from hrl.storage.table import InfoLimit

_FIGURE_ENDINGS = (".pdf", ".png", ".svg")


@dataclass
class Pictures:
    """The videos, trajectory plots and window of `hrl eval`. A path's ending picks the format."""

    video: Path | None
    trajectory: Path | None
    window: bool
    along: Sequence[str] | None = None  # the ids of what a time-space diagram follows

    def __post_init__(self) -> None:
        if self.along is not None and not self.trajectory:
            raise UserError(
                "--along chooses the route of a time-space diagram; add --save_trajectory"
            )
        if self.along is not None and not self.along:
            raise UserError("--along is empty; give it edges, a lane or a route")
        self._most_driven: Corridor | None = None
        self.video = _with_ending("--video", self.video, VIDEO_ENDINGS)
        self.trajectory = _with_ending("--trajectory", self.trajectory, _FIGURE_ENDINGS)
        self.window = self.window and has_display()
        self._window: Window | None = None
        self.written: list[Path] = []

    def __bool__(self) -> bool:
        return bool(self.video or self.trajectory or self.window)

    def watcher(self, series: Series, actor: BaseController, envs: Environments) -> Watcher:
        """A watcher for the episodes of `series`. Raises if they have nothing to draw."""
        reader = EpisodeReader(actor, envs)
        if self.video:
            require_rendering(reader, "--save_video")
        if self.along and not reader.has_road:
            raise UserError(
                "--along chooses a route on a road, and this task has none; drop --along"
            )
        if self.trajectory and not (reader.has_road or reader.arena or reader.has_subgoals):
            raise UserError(
                "--save_trajectory draws a road, a goal in the plane, or a hierarchy's subgoals, "
                f"and the {series.controller} episodes have none; use --save_video"
            )
        recordings = (self._recording(series, reader, episode) for episode in count())
        if self.window and can_render(reader):
            self._window = self._window or Window("hrl eval", step_rate(reader))
        return Watcher(reader, recordings.__next__, self._window if can_render(reader) else None)

    def close(self) -> None:
        if self._window:
            self._window.close()

    def _recording(self, series: Series, reader: EpisodeReader, episode: int) -> Recording:
        def numbered(path: Path) -> Path:
            who = [] if series.controller == POLICY else [path_component(series.controller)]
            stem = "_".join([path.stem, *who, str(series.env_index), str(episode)])
            self.written.append(path.with_stem(stem))
            return self.written[-1]

        # The road has been reset and no step is taken yet, so a wrong route costs no episode.
        chosen = corridor_choice.named(reader.road().layout, self.along) if self.along else None

        def draw(path: Path, moments: list[Moment]) -> None:
            corridor = chosen or self._default_corridor(moments)
            title, file_format = f"{series}, episode {episode}", path.suffix[1:].lower()
            outputs.write(path.with_suffix(".json"), trajectories.numbers(moments, corridor))
            outputs.write(
                path, trajectories.figure(moments, reader.arena, corridor, title, file_format)
            )

        on_end = partial(draw, numbered(self.trajectory)) if self.trajectory else None
        return Recording(numbered(self.video) if self.video else None, on_end)

    def _default_corridor(self, moments: list[Moment]) -> Corridor | None:
        """The task's main route, or else the first episode's most driven, so that all compare."""
        if not (roads := roads_of(moments)):
            return None
        if main := corridor_choice.main_route(roads[0].layout):
            return main
        if self._most_driven is None:
            seen = (zip(road.vehicles.ids, road.places.lanes, strict=True) for road in roads)
            self._most_driven = corridor_choice.most_driven(
                roads[0].layout, chain.from_iterable(seen)
            )
        return self._most_driven


def _with_ending(flag: str, path: Path | None, endings: tuple[str, ...]) -> Path | None:
    if path is None:
        return None
    if not path.name:
        raise UserError(f"{flag} is {path}; give the start of a file name")
    if not path.suffix[1:2].isalpha():  # as in `lr0.001`, which has no ending
        path = path.with_name(path.name + endings[0])
    outputs.check_ending(flag, path, endings)
    outputs.check_writable(path)
    return path


def report(scoring: Scoring, csv: Path | None, pictures: Pictures) -> None:
    """Print each episode's return and then a summary, and write the rows to `csv`."""
    if csv:
        outputs.check_ending("--csv", csv, [".csv"])
        outputs.refuse_log(csv)
        outputs.check_writable(csv)
    checkpoint, setup = scoring.resolve()
    everything: list[Row] = []
    summaries = []
    for series, rows in scoring.series(checkpoint, setup, pictures.watcher if pictures else None):
        if not everything:
            who = f"{checkpoint} in " if checkpoint else ""
            say(f"Playing {who}{setup.name}, seed {setup.seed}")
        for row in rows:
            say(f"{series}, episode {row['episode']}: return {row['return']:.6g}")
        everything += rows
        tasks = dict.fromkeys(row["task"] for row in rows if "task" in row)
        summaries += [_summary([row for row in rows if row["task"] == t], t) for t in tasks]
        summaries.append(_summary(rows, "all tasks" if tasks else None))
    for line in ["", *tables.markdown(_filled(summaries)).splitlines()]:
        say(line)
    if csv:
        kept = list(map(InfoLimit(csv), everything))
        outputs.write(csv, tables.spreadsheet(_filled(kept)).encode())
    for path in filter(None, [csv, *pictures.written]):
        say(f"Wrote {path}")


def _summary(rows: Sequence[Row], task: str | None) -> Row:
    def mean(column: str) -> float:
        return fmean(row[column] for row in rows if column in row)

    first, returns = rows[0], [row["return"] for row in rows]
    summary = {name: first[name] for name in ("controller", "options") if first[name]}
    summary |= {} if task is None else {"task": task}
    summary |= {"episodes": len(rows), "return": fmean(returns), "std": pstdev(returns)}
    if any(reports_success(row) or row["any_step_success"] for row in rows):
        summary |= {"success": mean("success"), "at any step": mean("any_step_success")}
    if INFO + "rms_accel" in first:
        columns = {" ".join(words).strip(): INFO + name for name, words in SUMMARY.items()}
        summary |= {title: mean(column) for title, column in columns.items() if column in first}
    return summary


def _filled(rows: Sequence[Row]) -> list[Row]:
    """Give every row the columns of all rows, with NaN where it had none."""
    columns = dict.fromkeys((name for row in rows for name in row), math.nan)
    return [columns | row for row in rows]
