"""What a run shows while it trains: a progress bar on a terminal, and plain lines elsewhere."""

import math
import time
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import NamedTuple, Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from hrl.config.run import INFO
from hrl.envs.episode import reports_success
from hrl.envs.traffic.metrics import SUMMARY
from hrl.errors import say

_LEVEL_METRICS: tuple[str, ...] = ("critic_loss", "q", "subgoal_distance", "subgoals_reached")
_LEVEL_METRICS += ("kl", "explained_variance", "return_before", "return_after")


class Comparison(NamedTuple):
    """The `score` of a road's classical `controller`, by the `metric` that counts there."""

    metric: str
    controller: str
    score: float


def _beside(rows: Sequence[Mapping[str, float]], compared: Sequence[Comparison | None]) -> str:
    """The policy's scores in these evaluations, beside the baseline's."""
    if not (compared and (first := compared[0])):
        return ""
    digits = ".0f" if first.metric == "outflow" else ".2f"
    ours = " ".join(format(row.get(INFO + first.metric, math.nan), digits) for row in rows)
    theirs = " ".join(format(each.score, digits) for each in compared if each)
    title, unit = SUMMARY[first.metric]
    return f"{title} {ours} {unit} ({first.controller} {theirs})"


class Display:
    """Shows progress from `first_step` to `last_step`. With `verbose` 0 it shows nothing."""

    def __init__(self, verbose: int, first_step: int, last_step: int) -> None:
        self._verbose, self._first_step, self._last_step = verbose, first_step, last_step
        self._started = self._drawn = time.perf_counter()
        self._return = self._success = self._traffic = ""
        console = Console()
        self._live = verbose > 0 and console.is_interactive
        self._bar = Progress(
            BarColumn(bar_width=None),
            TextColumn("{task.description}", markup=False),
            console=console,
            auto_refresh=False,
            expand=True,
            disable=not self._live,
        )
        self._task = self._bar.add_task("warming up", total=last_step, completed=first_step)

    def __enter__(self) -> Self:
        if self._live:
            self._bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._live:
            self._bar.stop()

    def begin_training(self) -> None:
        """Restart the clock, so that the fast warm-up steps do not inflate the shown speed."""
        self._started = time.perf_counter()

    def advance(self, step: int) -> None:
        """Redraw the bar, a few times a second."""
        if self._live and time.perf_counter() - self._drawn > 0.25:
            self._draw(step)

    def epoch(self, row: Mapping[str, float]) -> None:
        """Show a row of `train.csv`."""
        step, recent = int(row["total/steps"]), row["rollout/return_history"]
        self._return = "" if math.isnan(recent) else f"return {recent:.4g}"
        self._draw(step)
        if self._verbose > 1 or (self._verbose and not self._live):
            say(self._status(step, "  ".join(filter(None, [self._return, self._traffic]))))
        if self._verbose > 1:
            levels = dict.fromkeys(name.split("/")[0] for name in row if name.startswith("level_"))
            for level in levels:
                shown = [name for name in _LEVEL_METRICS if f"{level}/{name}" in row]
                if shown:
                    say(f"  {level}: " + ", ".join(f"{n} {row[f'{level}/{n}']:.3g}" for n in shown))

    def evaluation(
        self,
        labels: Sequence[str],
        rows: Sequence[Mapping[str, float]],
        compared: Sequence[Comparison | None] = (),
    ) -> None:
        """Show one row of each `eval_<N>.csv`, and on a road what each is `compared` with."""
        self._traffic = _beside(rows, compared)
        rates = [row["success_rate"] for row in rows]
        # An environment may name success only when it happens, so a goal is a sign of it too.
        has_goal = any(map(reports_success, rows)) or not math.isnan(rows[0]["final"])
        self._success = "success " + " ".join(f"{rate:.0%}" for rate in rates) if has_goal else ""
        self._draw(int(rows[0]["total_step"]))
        for i, (label, row) in enumerate(zip(labels, rows, strict=True)):
            last, ever = row["success_rate"], row["any_step_success_rate"]
            passing = f" ({ever:.0%} at any step)" * (ever > last)
            success = f"success {last:.0%}{passing}, " if has_goal or ever else ""
            if traffic := _beside([row], compared[i : i + 1]):
                success += f"{traffic}, {row.get(f'{INFO}collisions', 0):.3g} collisions, "
            if self._verbose:
                say(
                    f"evaluation at step {row['total_step']:,}{label and f', {label}'}: {success}"
                    f"return {row['average_return']:.4g} ({row['episodes']} episodes)"
                )

    def _draw(self, step: int) -> None:
        self._drawn = time.perf_counter()
        status = self._status(step, self._success or self._traffic or self._return)
        self._bar.update(self._task, completed=step, description=status, refresh=self._live)

    def _status(self, step: int, score: str) -> str:
        speed = (step - self._first_step) / (time.perf_counter() - self._started)
        left = timedelta(seconds=round(max(self._last_step - step, 0) / speed)) if speed else "?"
        status = f"{step:,}/{self._last_step:,}  {speed:,.0f} steps/s  {left} left  {score}"
        return status.rstrip()
