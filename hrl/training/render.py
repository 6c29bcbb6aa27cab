"""`--render` and `--render_eval`: a window if there is a display, and otherwise videos."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from hrl.envs.batch import Environments
from hrl.envs.rendering import offers_arrays
from hrl.errors import UserError, say
from hrl.rendering.moments import EpisodeReader, Moment
from hrl.rendering.panels import Scene
from hrl.rendering.screens import Window, has_display
from hrl.rendering.watcher import Recording, Watcher, require_rendering
from hrl.training.monitor import Monitor
from hrl.training.rollout import Rollout


@contextmanager
def rendering(training: Rollout, monitor: Monitor, save_interval: int) -> Iterator[None]:
    """Attach watchers to the first environment of training, and of each evaluation."""
    loop, folder = monitor.policy.loop, None if has_display() else _video_folder(monitor)
    with ExitStack() as stack:

        def window(title: str) -> Window | None:
            return None if folder else stack.enter_context(closing(Window(title, rate=None)))

        def watcher(envs: Environments, name: str, interval: int, shown: Window | None) -> Watcher:
            reader = EpisodeReader(training.controller, envs)
            require_rendering(reader, "--render" if envs is training.envs else "--render_eval")
            recording = _one_video_every(interval, folder / name, monitor) if folder else Recording
            return stack.enter_context(closing(Watcher(reader, recording, shown)))

        stack.callback(setattr, training, "watcher", None)
        stack.callback(monitor.watchers.clear)
        if loop.render:
            training.watcher = watcher(training.envs, "train", save_interval, window("training"))
        if loop.render_eval:
            shared = window("evaluation")
            for number, (envs, *_) in enumerate(monitor.evaluations):
                monitor.watchers[number] = watcher(envs, f"eval_{number}", 1, shared)
                _try_scene(envs)
        yield
        if training.watcher:
            training.watcher.finish()


def _video_folder(monitor: Monitor) -> Path:
    if monitor.directory is None:
        raise UserError("there is no display to render on; give a log_dir, which then gets videos")
    folder = monitor.directory.path / "videos"
    if monitor.policy.loop.verbose:
        say(f"There is no display, so the pictures go to {folder}")
    return folder


def _one_video_every(interval: int, prefix: Path, monitor: Monitor) -> Callable[[], Recording]:
    """Record the first episode that begins in each `interval` of steps."""
    recorded = monitor.steps // interval if monitor.steps and interval > 1 else None

    def recording() -> Recording:
        nonlocal recorded
        if recorded == monitor.steps // interval:
            return Recording()
        recorded = monitor.steps // interval
        return Recording(Path(f"{prefix}_{monitor.steps}.mp4"))

    return recording


def _try_scene(envs: Environments) -> None:
    """Raise now, and not at the first evaluation, if the environment fails to render."""
    if offers_arrays(envs.envs[0]):
        envs.envs[0].reset(seed=0)
        Scene(envs.envs[0])(Moment(0, [], None))
