"""Running a sweep: checking its trials, running those that are unfinished, and summarising."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path

from hrl.config.resolve import RunSpec
from hrl.errors import UserError, say
from hrl.experiments.plots import ENV_OPTION
from hrl.experiments.sweeps.node import OUTPUT
from hrl.experiments.sweeps.runner import LocalExecutor, RayExecutor, Runner
from hrl.experiments.sweeps.trials import Trial, errors_prefixed
from hrl.experiments.training import dry_run
from hrl.runtime import ray as cluster
from hrl.storage.files import writing
from hrl.storage.record import COMMAND
from hrl.storage.run_directory import NewRunIn, timestamp


class Sweep:
    """The trials of a sweep in one folder. Raises if other runs are in their directories.

    Args:
        ray: the address of a cluster; None for this machine's cores.
        varied_options: the environment's options that are varied.
    """

    def __init__(
        self, trials: Sequence[Trial], ray: str | None, varied_options: Sequence[str] = ()
    ) -> None:
        self._varied_options = varied_options
        self._trials, self._ray, self._root = trials, ray, trials[0].root
        with writing(self._root):
            self._left = [trial for trial in trials if not trial.is_finished()]

    def show(self) -> None:
        """Check the trials, and print a line for each."""
        if self._left:
            with self._checked_executor():
                pass
        left = {trial.number for trial in self._left}
        for trial in self._trials:
            done = f"{trial.saved_steps():,}/{trial.spec.run.total_steps:,}"
            say(f"{trial.number}  {trial.name}  {done if trial.number in left else 'finished'}")

    def run(self, jobs: int | None, retries: int) -> bool:
        """Run what is left, and return whether all is finished."""
        failures, total = {}, len(self._trials)
        if self._left:
            with self._checked_executor() as executor:
                with writing(self._root):
                    self._root.mkdir(parents=True, exist_ok=True)
                jobs = min(jobs or max(min(map(executor.capacity, self._left)), 1), len(self._left))
                for task, preset in sorted({(t.spec.env_name, t.spec.preset) for t in self._left}):
                    say(f"{task} takes the preset {preset}")
                say(f"Trials to run: {len(self._left)} of {total}, {jobs} at a time")
                failures = Runner(self._left, executor, jobs, retries).run()
        say(f"Trials finished: {total - len(failures)} of {total}, in {self._root}")
        if len(failures) < total:
            plot = f"hrl plot {shlex.quote(str(self._root))}"
            say(f"  See their curves:  {plot} --table")
            for key in self._varied_options:
                say(
                    f"  See their final scores:  {plot} --x {shlex.quote(ENV_OPTION + key)} --table"
                )
        if failures:
            say(f"Trials that failed: {len(failures)}. Each folder's {OUTPUT} has the details.")
        for trial in self._left:
            if trial.number in failures:
                say(f"  [{trial.number}] {trial.name} {failures[trial.number]}")
        return not failures

    @contextmanager
    def _checked_executor(self) -> Iterator[LocalExecutor]:
        with nullcontext() if self._ray is None else cluster.connected(self._ray) as joined:
            executor = LocalExecutor() if joined is None else RayExecutor(joined)
            for arm, trial in {trial.name.parent: trial for trial in self._left}.items():
                with errors_prefixed(arm):
                    source_files = executor.dry_run(trial)
                    for sibling in (other for other in self._trials if other.name.parent == arm):
                        sibling.has_begun(source_files)
            yield executor


def run_in_parallel(
    specs: Sequence[RunSpec], places: Sequence[Path | NewRunIn], at_once: int
) -> None:
    """Run the seeds of `--n_training` in `--n_cpus` processes, like the trials of a sweep."""
    dry_run(specs[0].to_json())
    trials = []
    for number, (spec, place) in enumerate(zip(specs, places, strict=True)):
        with writing(place.parent):
            folder = place if isinstance(place, Path) else place.create(timestamp())
        trials.append(Trial(number, Path(), folder, spec, COMMAND.get()))
    for number, why in Runner(trials, LocalExecutor(), at_once, retries=0).run().items():
        raise UserError(f"the run in {trials[number].folder} {why}; its {OUTPUT} has the details")
