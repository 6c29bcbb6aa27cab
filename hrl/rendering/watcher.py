"""Following the episodes in the first environment of a batch, and rendering them."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from torch import Tensor

from hrl.envs.adapters.wrappers import attribute
from hrl.envs.batch import Outcome
from hrl.envs.rendering import offers_arrays
from hrl.errors import UserError
from hrl.rendering.moments import EpisodeReader, Moment, Road
from hrl.rendering.panels import FloorPlan, Gauges, Scene
from hrl.rendering.road_map import RoadMap
from hrl.rendering.screens import Video, Window

Panel = Callable[[Moment], Image.Image]
_RATE = 30.0  # steps a second, unless the environment has a `render_fps`
_RATES = (1.0, 60.0)


def can_render(reader: EpisodeReader) -> bool:
    """Whether a frame would show anything."""
    drawn = reader.has_road or reader.has_subgoals or reader.arena is not None
    return drawn or offers_arrays(reader.env)


def require_rendering(reader: EpisodeReader, flag: str) -> None:
    """Raise unless there is something for `flag` to show."""
    if not can_render(reader):
        raise UserError(
            f"{flag} has nothing to show; give the environment a render() that returns an array, "
            "and list rgb_array in its metadata['render_modes']"
        )
    if offers_arrays(reader.env):
        Scene.prepare(reader.env)


def step_rate(reader: EpisodeReader) -> float:
    """The steps a second at which to show an episode."""
    metadata = attribute(reader.env, "metadata") or {}
    return float(np.clip(metadata.get("render_fps") or _RATE, *_RATES))


def _side_by_side(images: list[Image.Image]) -> np.ndarray:
    """One frame, in which the lower panels are centred on white."""
    height = max(image.height for image in images)
    frame, left = np.full((height, sum(image.width for image in images), 3), 255, np.uint8), 0
    for image in images:
        top = (height - image.height) // 2
        frame[top : top + image.height, left : left + image.width] = np.asarray(image)
        left += image.width
    return frame


class Recording(NamedTuple):
    """The outputs to make for one episode."""

    video: Path | None = None
    on_end: Callable[[list[Moment]], None] | None = None  # gets all its moments when it has ended


class Watcher:
    """Renders the episodes of a `Rollout`, which calls `before` and `after` around each step.

    Args:
        recording: is called at the start of each episode, and says what to make of it.
    """

    def __init__(
        self, reader: EpisodeReader, recording: Callable[[], Recording], window: Window | None
    ) -> None:
        self._reader, self._next_recording, self._window = reader, recording, window
        self._video: Video | None = None
        self._skipped: list[Road] = []
        self._step = self._frame = 0

    def before(
        self, observation: np.ndarray, present: np.ndarray, extras: Mapping[str, Tensor]
    ) -> None:
        """Render the state that the controller has just acted on."""
        if not self._step:
            self._recording, self._moments = self._next_recording(), list[Moment]()
            self._panels: list[Panel] | None = None
            if self._recording.video:
                self._video = Video(self._recording.video, step_rate(self._reader))
            if self._video or self._recording.on_end:
                self._reader.keep_skipped(self._skipped)
        self._present, self._extras = present, extras
        self._see(observation, last=False)

    def after(self, outcome: Outcome) -> None:
        """Count the step, and finish the pictures if it ended the episode."""
        self._step += 1
        if 0 in outcome.episodes:
            self._see(outcome.observation, last=True)
            if self._recording.on_end:
                self._recording.on_end(self._moments)
            self.finish()

    def finish(self) -> None:
        """Save the video so far."""
        if self._video:
            self._video.save()
        self.close()

    def close(self) -> None:
        """Discard the unfinished episode. The window stays open."""
        if self._video:
            self._video.close()
        self._reader.keep_skipped(None)
        self._video, self._skipped = None, []
        self._step = self._frame = 0

    def _see(self, observation: np.ndarray, last: bool) -> None:
        skipped = tuple(self._skipped)
        self._skipped.clear()
        for road in skipped:
            self._show(Moment(self._step, [], road), self._screens(last=False))
        screens = self._screens(last)
        if not screens and not self._recording.on_end:
            return
        moment = self._reader.moment(self._step, observation, self._present, self._extras)
        if self._recording.on_end:
            self._moments.append(moment._replace(skipped=skipped))
        self._show(moment, screens)

    def _screens(self, last: bool) -> list[Video | Window]:
        """Count a frame, and return the screens that want it."""
        frame, self._frame = 0 if last else self._frame, self._frame + 1
        return [screen for screen in (self._video, self._window) if screen and screen.wants(frame)]

    def _show(self, moment: Moment, screens: list[Video | Window]) -> None:
        if screens:
            self._panels = self._panels or self._choose_panels(moment)
            frame = _side_by_side([panel(moment) for panel in self._panels])
            for screen in screens:
                screen.show(frame)

    def _choose_panels(self, first: Moment) -> list[Panel]:
        reader, panels = self._reader, list[Panel]()
        if offers_arrays(reader.env):
            panels.append(Scene(reader.env))
        if reader.arena:
            panels.append(FloorPlan(reader.arena))
        if first.road:
            panels.append(RoadMap(first.road.layout.network))
        on_plan = first.agents and all(a.plane and len(a.entries) == 2 for a in first.agents)
        if reader.has_subgoals and not on_plan:
            panels.append(Gauges())
        return panels
