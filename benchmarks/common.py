"""What the benchmarks share: training as a user would, and recording the results."""

import csv
import json
import os
import platform
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from importlib.metadata import version
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
RESULTS = ROOT / "benchmarks" / "results"
RELEASE = "29cc3fc"  # hrl 0.1.0


def provenance() -> dict[str, Any]:
    """The commit, the hardware and the versions. Call it before measuring."""

    def git(*words: str) -> str:
        return subprocess.run(["git", *words], cwd=ROOT, capture_output=True, text=True).stdout

    changed = git("diff", "HEAD", "--name-only", "--", ":!benchmarks/results")
    commit = git("describe", "--always").strip() + "-dirty" * bool(changed)
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return {
        "commit": commit,
        "cpu": model[1] if model else platform.processor(),
        "cores": os.cpu_count(),
        "python": platform.python_version(),
        **{name: version(name) for name in ("torch", "mujoco", "gymnasium")},
    }


def save(name: str, result: dict[str, Any]) -> None:
    """Write `results/<name>.json`."""
    path = RESULTS / f"{name}.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(result, indent=1) + "\n")


def saved(folder: str) -> list[dict[str, Any]]:
    """The results in `results/<folder>/`, by name."""
    return [json.loads(path.read_text()) for path in sorted((RESULTS / folder).glob("*.json"))]


@contextmanager
def released() -> Iterator[Path]:
    """A temporary copy of the last release's code, from this clone's history."""
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.run(
            ["git", "archive", RELEASE], cwd=ROOT, capture_output=True, check=True
        )
        subprocess.run(["tar", "-xC", folder], input=archive.stdout, check=True)
        yield Path(folder)


@contextmanager
def trained(
    words: Sequence[str], minutes: float | None = None, keep: Path | None = None, code: Path = ROOT
) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Run a script of the checkout in a process of its own. Gives its run, and what that cost.

    Args:
        minutes: after which the run is asked to stop.
        keep: the folder in which the run stays. One that is there goes on, and its costs add up.
        code: the checkout to run, if not this one.
    """
    result = {"command": shlex.join(["python", *words])} | provenance()
    with nullcontext(keep) if keep else tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.mkdir(parents=True, exist_ok=True)
        words = [*words, "--resume", "--log_dir", "run"]
        started = time.perf_counter()
        paths = os.pathsep.join(filter(None, [str(code), os.environ.get("PYTHONPATH")]))
        command, env = (
            [sys.executable, code / words[0], *words[1:]],
            os.environ | {"PYTHONPATH": paths},
        )
        process = subprocess.Popen(command, cwd=folder, env=env)
        limit = threading.Timer(60 * (minutes or 0), process.terminate)
        limit.daemon = True
        if minutes:
            limit.start()
        _, status, usage = os.wait4(process.pid, 0)
        limit.cancel()
        if minutes and os.waitstatus_to_exitcode(status) == 128 + signal.SIGTERM:
            result["stopped_early"] = True
        elif status:
            sys.exit(f"{result['command']} failed")
        ledger = folder / "costs.json"
        costs = json.loads(ledger.read_text()) if ledger.exists() else []
        costs.append([time.perf_counter() - started, usage.ru_utime + usage.ru_stime])
        ledger.write_text(json.dumps(costs))
        wall, cpu = (round(sum(seconds) / 60, 1) for seconds in zip(*costs, strict=True))
        result["seconds"] = round(sum(wall for wall, _ in costs))
        result |= {"minutes": wall, "cpu_minutes": cpu, "peak_mb": megabytes(usage.ru_maxrss)}
        yield folder / "run", result


def megabytes(max_rss: int) -> int:
    """A peak size as the system reports it, in MB."""
    return round(max_rss / (1e6 if sys.platform == "darwin" else 1e3))


def rows_of(path: Path) -> list[dict[str, float]]:
    """One of a run's CSV files."""
    with path.open(newline="") as file:
        return [{name: float(value) for name, value in row.items()} for row in csv.DictReader(file)]


def markdown(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """A table as docs/results.md shows it."""
    first, *rest = (f"| {' | '.join(map(str, cells))} |" for cells in (header, *rows))
    return "\n".join([first, "|---" * len(header) + "|", *rest])
