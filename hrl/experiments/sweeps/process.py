"""The process of one trial, here or on a Ray node. This module loads no torch."""

import runpy
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from hrl import children
from hrl.errors import UserError
from hrl.storage.files import writing

OUTPUT = "output.txt"


def launch(words: Sequence[str], folder: Path) -> subprocess.Popen[bytes]:
    """Start or resume the run in `folder`. If we die, it saves and exits."""
    command = ["train", *words, f"--log_dir={folder}", "--resume"]
    if (folder / OUTPUT).is_symlink():
        raise UserError(f"{folder / OUTPUT} is a link, and a sweep writes through none; remove it")
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        output = (folder / OUTPUT).open("ab")
    with output:
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        return children.start(
            f"{__name__}:_run_hrl", command, grace=children.SECONDS_TO_SAVE, **streams
        )


def _run_hrl(words: list[str]) -> None:
    sys.argv = ["hrl", *words]
    runpy.run_module("hrl", run_name="__main__")
