"""The rhythm of a run: at the end of each epoch, log, then save and evaluate if it is time."""

import math
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from hrl.algorithms.display import Display
from hrl.algorithms.environments import Evaluation
from hrl.algorithms.evaluation import evaluate
from hrl.algorithms.history import History
from hrl.config.training import LoopConfig, RunConfig
from hrl.envs.episode import Episode
from hrl.policies.trainable import Trainable
from hrl.seeding import derive_seed
from hrl.storage.checkpoints import diverged, write_checkpoint
from hrl.storage.run_directory import RunDirectory


class Monitor:
    """Counts steps for a loop, and makes everything that a run leaves behind."""

    def __init__(
        self, policy: Trainable, evaluations: Sequence[Evaluation], loop: LoopConfig
    ) -> None:
        self.directory: RunDirectory | None = None
        self._policy, self._evaluations, self._loop = policy, evaluations, loop
        self._history = History()
        self._epoch_began = 0  # the step at which it did
        self._seconds = 0.0  # spent in earlier calls of `watching`

    @property
    def steps(self) -> int:
        """Environment steps since warm-up."""
        return self._history.steps

    @contextmanager
    def watching(self, run: RunConfig) -> Iterator[None]:
        """Keep the clock, the display and the logs open while the loop runs."""
        iteration = self._loop.nb_rollout_steps
        self._epoch_steps = max(round(run.log_interval / iteration), 1) * iteration
        self._run, self._started = run, time.perf_counter() - self._seconds
        try:
            with Display(self._loop.verbose, self.steps, run.total_steps) as self._display:
                yield
        except BaseException:
            if self.directory and self.directory.withdraw():  # so that the mended command can run
                self.directory = None
            raise
        finally:
            self._seconds = time.perf_counter() - self._started
            if self.directory:
                self.directory.close()

    def begin_training(self) -> None:
        """Note that warm-up is over."""
        self._display.begin_training()

    def record(self, steps: int, ended: Iterable[Episode]) -> None:
        """Count some steps and the episodes that they ended, and do whatever has become due."""
        self._history.record(steps, ended)
        self._display.advance(self.steps)
        last = self.steps >= self._run.total_steps

        def due(interval: int) -> bool:
            return last or self.steps // interval > self._epoch_began // interval

        if due(self._epoch_steps):
            self._log()
            # Saving comes first, so that a failing evaluation costs no training.
            if self.directory and due(self._run.save_interval):
                self.save(self.directory.checkpoint_prefix)
            if self._evaluations and due(self._run.eval_interval):
                self._evaluate(last)
            self._epoch_began = self.steps

    def save(self, prefix: Path) -> Path:
        """Write the checkpoint `<prefix>-<steps>`."""
        folder, checkpoint = Path(f"{prefix}-{self.steps}"), self._policy.checkpoint()
        checkpoint.description["steps"] = self.steps
        write_checkpoint(folder, checkpoint)
        return folder

    def _log(self) -> None:
        figures = self._policy.report()
        row = self._history.end_epoch(time.perf_counter() - self._started) | figures
        if self.directory:
            self.directory.log_training(row, self.steps)
        self._display.epoch(row)
        for name, value in figures.items():
            if not math.isfinite(value):
                raise diverged(name)

    def _evaluate(self, last: bool) -> None:
        loop, rows = self._loop, []
        episodes = (last and loop.nb_final_eval_episodes) or loop.nb_eval_episodes
        for number, evaluation in enumerate(self._evaluations):
            seed = derive_seed(self._run.seed, "evaluation", number, self.steps)
            rows.append(
                evaluate(
                    self._policy.controller,
                    evaluation.envs,
                    episodes,
                    seed,
                    loop.eval_deterministic,
                    self.steps,
                )
            )
            if self.directory:
                self.directory.log_evaluation(number, rows[-1], self.steps)
        self._display.evaluation([evaluation.label for evaluation in self._evaluations], rows)
