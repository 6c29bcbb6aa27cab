"""Where frames go: into a video file, or a window."""

import time
from collections.abc import Generator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import imageio_ffmpeg
import numpy as np

from hrl.errors import UserError
from hrl.storage import outputs
from hrl.storage.files import writing

# Each GIF frame gets its own palette, since one for all would keep every frame in memory.
_PALETTE = "split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1:dither=none"
_FORMATS: dict[str, dict[str, Any]] = {
    ".mp4": {"codec": "libx264", "output_params": ["-preset", "veryfast", "-crf", "18"]},
    ".gif": {"codec": "gif", "pix_fmt_out": "pal8", "output_params": ["-vf", _PALETTE]},
}
VIDEO_ENDINGS = tuple(_FORMATS)
_GIF_RATE = 10  # frames a second
_WINDOW_RATE = 30


class Video:
    """A file of `rate` steps a second, which appears whole or not at all."""

    def __init__(self, path: Path, rate: float) -> None:
        self.path, self._ending = path, path.suffix.lower()
        self._stride = max(round(rate / _GIF_RATE), 1) if self._ending == ".gif" else 1
        self._rate = rate / self._stride
        self._encoder: Generator[None, np.ndarray | None] | None = None
        self._folder = TemporaryDirectory()
        self._draft = Path(self._folder.name, f"draft{self._ending}")

    def wants(self, step: int) -> bool:
        """Whether it needs a frame of this step."""
        return step % self._stride == 0

    def show(self, frame: np.ndarray) -> None:
        with writing(self.path, "file"):
            if self._encoder is None:
                self._encoder = self._start(frame)
            self._encoder.send(frame)

    def _start(self, frame: np.ndarray) -> Generator[None, np.ndarray | None]:
        try:
            imageio_ffmpeg.get_ffmpeg_exe()
        except RuntimeError as error:
            raise UserError("there is no ffmpeg for videos; install it from your system") from error
        encoder = imageio_ffmpeg.write_frames(
            str(self._draft),
            frame.shape[1::-1],
            fps=self._rate,
            quality=None,
            macro_block_size=2,
            ffmpeg_log_level="error",
            **_FORMATS[self._ending],
        )
        encoder.send(None)
        return encoder

    def save(self) -> None:
        """Finish the file."""
        with writing(self.path, "file"):
            if self._encoder:
                self._encoder.close()
            outputs.write(self.path, self._draft.read_bytes())

    def close(self) -> None:
        """Stop the encoder, and drop whatever was not saved."""
        if self._encoder:
            self._encoder.close()
        self._folder.cleanup()


def has_display() -> bool:
    """Whether matplotlib can open a window."""
    from matplotlib import backends, pyplot

    _, toolkit = backends.backend_registry.resolve_backend(pyplot.get_backend())
    return toolkit not in (None, "headless")


class Window:
    """Shows frames until the user closes it.

    Args:
        rate: steps a second to slow down to. With None it skips frames instead, so that drawing
            takes at most half the time.
    """

    def __init__(self, title: str, rate: float | None) -> None:
        self._title, self._rate, self._shown = title, rate, 0.0
        self._asked = self._rest = 0.0
        self._figure: Any = None
        self._closed = False

    def wants(self, step: int) -> bool:
        """Whether it needs a frame now."""
        self._asked = time.perf_counter()
        rested = self._asked - self._shown > self._rest
        return not self._closed and (rested or self._rate is not None)

    def show(self, frame: np.ndarray) -> None:
        if self._figure is None:
            self._open(frame)
        self._picture.set_data(frame)
        self._figure.canvas.draw_idle()
        self._figure.canvas.flush_events()
        if self._rate:
            time.sleep(max(self._shown + 1 / self._rate - time.perf_counter(), 0))
        self._shown = time.perf_counter()
        self._rest = max(self._shown - self._asked, 1 / _WINDOW_RATE)

    def _open(self, frame: np.ndarray) -> None:
        from matplotlib import pyplot

        with pyplot.rc_context({"toolbar": "none"}):
            self._figure = figure = pyplot.figure()
        self._picture = figure.figimage(frame, resize=True)
        figure.canvas.mpl_connect("close_event", lambda _: setattr(self, "_closed", True))
        assert figure.canvas.manager
        figure.canvas.manager.set_window_title(self._title)
        figure.show()

    def close(self) -> None:
        """Close the window, which then shows no more frames."""
        from matplotlib import pyplot

        if self._figure is not None:
            pyplot.close(self._figure)
        self._closed = True
