"""The schedule of a run: log, evaluate and save when each is due, and save if it is interrupted."""

import math
import shlex
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from functools import partial
from inspect import signature
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hrl.agents.base import Agent
from hrl.agents.maml import MAMLAgent
from hrl.config.run import INFO, RunConfig
from hrl.envs.episode import Episode, mean_info, mean_returns
from hrl.errors import UserError, diverged, say
from hrl.multiagent.controllers import RandomController
from hrl.networks.custom import own_state_kept
from hrl.runtime.interrupts import Interrupts
from hrl.runtime.overlap import Overlap
from hrl.seeding import derive_seed, global_states, globals_kept, plain_states, seed_globals
from hrl.storage.checkpoints import (
    RESUME,
    STOPPED,
    Checkpoint,
    read_checkpoint,
    trim,
    write_checkpoint,
)
from hrl.storage.run_directory import NewRunIn, RunDirectory
from hrl.storage.snapshots import Snapshot, pack
from hrl.training import adaptation
from hrl.training.collector import Collector
from hrl.training.display import Comparison, Display
from hrl.training.environments import Evaluation, evaluation_batch
from hrl.training.evaluation import metrics_of, play
from hrl.training.trackers import Tracker

if TYPE_CHECKING:
    from hrl.rendering.watcher import Watcher

RECENT_EPISODES = 100


def _mean(values: Iterable[float]) -> float:
    values = list(values)
    return sum(values) / len(values) if values else math.nan


class History:
    """The counters and episode metrics of `train.csv`, from the end of warm-up on."""

    def __init__(self) -> None:
        self.steps = self.episodes = self.epochs = 0
        self._this_epoch: list[Episode] = []
        self._recent: deque[Episode] = deque(maxlen=RECENT_EPISODES)

    def record(self, steps: int, ended: Iterable[Episode]) -> None:
        """Count some steps, and the episodes that they ended."""
        self.steps += steps
        for episode in ended:
            self.episodes += 1
            self._this_epoch.append(episode)
            self._recent.append(episode)

    def snapshot(self) -> Snapshot:
        return {
            "steps": self.steps,
            "episodes": self.episodes,
            "epochs": self.epochs,
            "this_epoch": list(map(vars, self._this_epoch)),
            "recent": list(map(vars, self._recent)),
        }

    def resume(self, snapshot: Snapshot) -> None:
        self.steps, self.episodes = snapshot["steps"], snapshot["episodes"]
        self.epochs = snapshot["epochs"]
        self._this_epoch = [Episode(**episode) for episode in snapshot["this_epoch"]]
        self._recent.extend(Episode(**episode) for episode in snapshot["recent"])

    def end_epoch(self, duration: float) -> dict[str, float]:
        """Return the epoch's row, in h-baselines' order, `duration` seconds into the run."""
        episodes, self._this_epoch = self._this_epoch, []
        self.epochs += 1
        # Columns that no episode of this epoch filled stay in the row, as gaps.
        known = dict.fromkeys(mean_info(self._recent), math.nan)
        has_success = any(episode.best_success is not None for episode in self._recent)
        successes = [e.best_success for e in episodes if e.best_success is not None]
        return {
            "rollout/episodes": len(episodes),
            "rollout/episode_steps": _mean(episode.steps for episode in episodes),
            "rollout/return": _mean(episode.total_reward for episode in episodes),
            "rollout/return_history": _mean(episode.total_reward for episode in self._recent),
            "total/epochs": self.epochs,
            "total/steps": self.steps,
            "total/duration": duration,
            "total/steps_per_second": self.steps / duration,
            "total/episodes": self.episodes,
            **known,
            **mean_info(episodes),
            **({"rollout/any_step_success_rate": _mean(successes)} if has_success else {}),
            **{f"rollout/{name}": value for name, value in mean_returns(episodes).items()},
        }


# A callback gets "train" or "eval_<N>", and a row of that log. A true value ends the run.
Callback = Callable[..., bool | None]


def with_log_dir(callback: Callback, log_dir: Path | None) -> Callback:
    """The callback, given the run's directory if it has a parameter for that."""
    with suppress(ValueError):  # some of Python's own functions have no signature
        if "log_dir" in signature(callback).parameters:
            return partial(callback, log_dir=log_dir)
    return callback


class Monitor:
    """Counts a loop's steps, and writes the run's logs, evaluations and checkpoints."""

    def __init__(self, policy: Agent, evaluations: Sequence[Evaluation], overlap: Overlap) -> None:
        self.directory: RunDirectory | None = None
        self.watchers: dict[int, Watcher] = {}  # by the number of their evaluation environment
        self.policy, self.evaluations, self._loop = policy, evaluations, policy.loop
        self._history, self.interrupts = History(), Interrupts()
        self._epoch_began = 0  # the step at which the current epoch began
        self._seconds = 0.0  # spent before this call of `running`
        self._evaluation_is_due = False
        self._overlap = overlap
        self.has_unsaved_steps = False
        self._globals: dict[str, Any] | None = None  # as a `repeatable` block found them

    @property
    def steps(self) -> int:
        """Environment steps since warm-up."""
        return self._history.steps

    @property
    def progress(self) -> float:
        """The fraction of the run that is done."""
        return self.steps / self._run.total_steps

    @property
    def should_continue(self) -> bool:
        return not (self._is_last or self.interrupts.pending)

    @property
    def waiting(self) -> AbstractContextManager[None]:
        """A block in which the run's state is consistent, and is saved on an error or a hang."""
        return self.interrupts.waiting

    @contextmanager
    def repeatable(self) -> Iterator[None]:
        """Like `waiting`, for a block that a resumed run repeats with the same random draws."""
        self._globals = global_states()
        with self.waiting:
            yield
        self._globals = None

    @property
    def _is_last(self) -> bool:
        return self._stopped or self.steps >= self._run.total_steps

    @contextmanager
    def writing_to(
        self, log_dir: str | PathLike[str] | NewRunIn | None, resume: bool
    ) -> Iterator[None]:
        """Lock the run's directory. With None, that is the previous directory, if any."""
        place = log_dir if log_dir is None or isinstance(log_dir, NewRunIn) else Path(log_dir)
        asked = place.resolve() if isinstance(place, Path) else place
        if self.directory and asked in (None, self.directory.path.resolve()):
            self.directory.lock()
        elif place is not None:
            self.directory = RunDirectory(place, resume)
        directory = self.directory
        try:
            yield
        except BaseException:
            if directory and (directory.withdraw() or resume):  # so that a corrected call can run
                self.directory = None
            raise
        finally:
            if directory:
                directory.close()

    @contextmanager
    def running(
        self,
        run: RunConfig,
        collector: Collector,
        callback: Callback | None,
        tracker: Tracker | None,
    ) -> Iterator[None]:
        """Run the clock and the display around the loop, and save if the loop is interrupted."""
        iteration = self._loop.nb_rollout_steps
        self._epoch_steps = max(round(run.log_interval / iteration), 1) * iteration
        folder = self.directory.path if self.directory else None
        callback = callback and with_log_dir(callback, folder)
        self._run, self._collector = run, collector
        self._callback, self._tracker = callback, tracker
        self._started, self._stopped = time.perf_counter() - self._seconds, False
        self.interrupts, self._globals = Interrupts(), None
        if self.directory and not self.directory.checkpoints.exists():
            try_checkpoint(self._whole_checkpoint, self.directory)
        with (
            Display(self._loop.verbose, self.steps, run.total_steps) as self.display,
            self.interrupts.held(self._save_on_interrupt) if self.directory else nullcontext(),
        ):
            try:
                if self._evaluation_is_due:
                    self._evaluate()
                    self._save_run()
                yield
            finally:
                self._seconds = time.perf_counter() - self._started

    def record(self, steps: int, ended: Iterable[Episode]) -> None:
        """Count some steps and the episodes that they ended, and do whatever has become due."""
        run, before, began = self._run, self.steps, self._epoch_began
        self._history.record(steps, ended)
        self.has_unsaved_steps = True
        ends_epoch = self._is_last or self.steps // self._epoch_steps > began // self._epoch_steps

        def due(interval: int) -> bool:
            """Whether `interval` has passed. A long one waits for the end of the epoch."""
            if interval < run.log_interval:
                return self._is_last or self.steps // interval > before // interval
            return self._is_last or (ends_epoch and self.steps // interval > began // interval)

        self._evaluation_is_due = bool(self.evaluations) and due(run.eval_interval)
        if ends_epoch:
            self._log()
        with self.waiting:
            self.display.advance(self.steps)
        if self._evaluation_is_due or (self._stopped and self.evaluations):
            self._evaluate()
        if self._stopped and not ends_epoch:
            self._log()
        if due(run.save_interval):
            self._save_run()

    def save(self, prefix: Path) -> Path:
        """Write the networks and optimisers as the checkpoint `<prefix>-<steps>`."""
        write_checkpoint(folder := Path(f"{prefix}-{self.steps}"), self._checkpoint())
        return folder

    def resume(self, snapshot: Snapshot) -> None:
        """Restore the counters of a checkpoint, and rewind the logs to it."""
        assert self.directory
        self._history.resume(snapshot["history"])
        self._epoch_began, self._seconds = snapshot["epoch_began"], snapshot["seconds"]
        self._evaluation_is_due = snapshot["owes_evaluation"]
        self.directory.rewind(snapshot["logs"], self.steps)

    def _checkpoint(self) -> Checkpoint:
        checkpoint = self.policy.checkpoint()
        checkpoint.description["steps"] = self.steps
        return checkpoint

    def _whole_checkpoint(self) -> Checkpoint:
        assert self.directory
        snapshot = {"collector": self._collector.snapshot(), "policy": self.policy.snapshot()}
        if self._globals:
            snapshot["collector"]["globals"] = plain_states(self._globals)
        snapshot["monitor"] = {
            "history": self._history.snapshot(),
            "epoch_began": self._epoch_began,
            "seconds": time.perf_counter() - self._started,
            "owes_evaluation": self._evaluation_is_due,
            "logs": self.directory.logs(),
        }
        description, tensors = self._checkpoint()
        if self._stopped and not self._evaluation_is_due:
            description[STOPPED] = True
        return Checkpoint(description, {**tensors, RESUME: pack(snapshot)})

    def _save_run(self) -> None:
        if self.directory:
            with self.interrupts.saving():
                folder = self.directory.checkpoints / f"itr-{self.steps}"
                write_checkpoint(folder, self._whole_checkpoint(), replace=True)
            self.has_unsaved_steps = False
            if not self._loop.save_replay_buffer:
                trim(self.directory.checkpoints)

    def _save_on_interrupt(self) -> None:
        """Save an interrupted run, and print how to resume it."""
        assert self.directory
        if self.has_unsaved_steps:
            self._overlap.join()
            self._save_run()
        is_over = self._is_last and not self._evaluation_is_due
        if self._loop.verbose and self.directory.checkpoints.exists() and not is_over:
            flags = f"--log_dir {shlex.quote(str(self.directory.path))} --resume"
            with suppress(OSError):  # the terminal may be gone
                say(f"Saved at step {self.steps:,}. To go on, repeat the command with {flags}")

    def _log(self) -> None:
        metrics = self.policy.report()
        row = self._history.end_epoch(time.perf_counter() - self._started) | metrics
        self._epoch_began = self.steps
        if self.directory:
            self.directory.log_training(row, self.steps)
        with self.waiting:
            self.display.epoch(row)
        for name, value in metrics.items():
            if not math.isfinite(value):
                raise diverged(name)
        with self.waiting:
            self._run_callback("train", row)

    def _evaluate(self) -> None:
        loop, self._evaluation_is_due = self._loop, True
        episodes = (self._is_last and loop.nb_final_eval_episodes) or loop.nb_eval_episodes

        def evaluate_in(number: int) -> dict[str, float]:
            envs = self.evaluations[number].envs
            seed = self._evaluation_seed(number)
            if isinstance(self.policy, MAMLAgent):
                return adaptation.evaluate(self.policy, envs, episodes, seed, self.steps)
            started, controller = time.perf_counter(), self.policy.controller
            how = loop.eval_deterministic, self.watchers.get(number), loop.eval_random_rate
            played = play(controller, envs, episodes, seed, *how)
            return metrics_of(played, envs, self.steps, started)

        numbers = range(len(self.evaluations))
        safe = all(each.envs.thread_safe for each in self.evaluations)
        together = safe and not self.watchers and not self.policy.settings.runs_own_code
        # An environment may draw from the global generators, which are also the training's.
        with globals_kept(), own_state_kept(self.policy.controller), self.repeatable():
            seed_globals(derive_seed(self._run.seed, "evaluation", self.steps))
            rows = self._overlap.map(evaluate_in, numbers, thread_safe=together)
            compared = [self._comparison(number, episodes) for number in numbers if loop.verbose]
        if self.directory:
            for number, row in enumerate(rows):
                self.directory.log_evaluation(number, row, self.steps)
        self._evaluation_is_due = False
        with self.waiting:
            labels = [evaluation.label for evaluation in self.evaluations]
            self.display.evaluation(labels, rows, compared)
            for number, row in enumerate(rows):
                self._run_callback(f"eval_{number}", row)

    def _evaluation_seed(self, number: int) -> int:
        return derive_seed(self._run.seed, "evaluation", number, self.steps)

    def _comparison(self, number: int, episodes: int) -> Comparison | None:
        """The score of a road's baseline, on the traffic that this evaluation meets."""
        if (baseline := self.evaluations[number].baseline) is None:
            return None
        with closing(evaluation_batch(baseline.make, None, 1)) as envs:
            ignored = RandomController(envs.team_spec, 0)
            played = play(ignored, envs, episodes, self._evaluation_seed(number), True)
        score = mean_info(played).get(INFO + baseline.metric, math.nan)
        return Comparison(baseline.metric, baseline.controller, score)

    def _run_callback(self, log: str, row: dict[str, float]) -> None:
        if self._tracker:
            self._tracker.log(log, row)
        if self._callback is not None and self._callback(log, dict(row)):
            self._stopped = True


def try_checkpoint(make: Callable[[], Checkpoint], directory: RunDirectory) -> None:
    """Write a checkpoint, read it and delete it, so that what would fail later fails now."""
    with directory.scratch() as folder:
        try:
            write_checkpoint(folder / "checkpoint", checkpoint := make())
            read_checkpoint(folder / "checkpoint", checkpoint.tensors)
        except UserError:
            raise
        except Exception as error:
            reason = " ".join(f"{type(error).__name__}: {error}".split())
            raise UserError(
                f"this run could not be saved ({reason}); let the state_dict of your networks and "
                "optimisers hold only dense tensors"
            ) from error
