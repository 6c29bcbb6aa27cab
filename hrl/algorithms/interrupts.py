"""Ctrl-C and SIGTERM, held back until the run has reached a point at which it can be saved."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_USUAL: dict[int, Any] = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}


class Interrupts:
    """A second Ctrl-C is not held back. A signal that the program handles itself is left to it."""

    def __init__(self) -> None:
        self.pending: int | None = None

    @contextmanager
    def held(self) -> Iterator[None]:
        """Note the signals in `pending`, and act on one that is left at the end."""
        is_main = threading.current_thread() is threading.main_thread()
        taken = [n for n, usual in _USUAL.items() if is_main and signal.getsignal(n) == usual]
        self.pending = None
        for number in taken:
            signal.signal(number, self._note)
        try:
            yield
        finally:
            for number in taken:
                signal.signal(number, _USUAL[number])
        if self.pending == signal.SIGINT:
            raise KeyboardInterrupt
        if self.pending:
            raise SystemExit(128 + self.pending)

    def _note(self, number: int, _: object) -> None:
        if number == self.pending == signal.SIGINT:
            raise KeyboardInterrupt
        self.pending = number
