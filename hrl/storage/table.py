"""A CSV file of numbers that grows by rows, and by columns when a new name appears."""

import csv
import io
from collections.abc import Iterable, Mapping
from pathlib import Path

from hrl.storage.files import replace_file, writing


class Table:
    """Columns keep the order in which they first appeared. A missing value is `nan`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.rows: list[Mapping[str, float]] = []
        self._columns: dict[str, None] = {}

    def rewrite(self, rows: Iterable[Mapping[str, float]]) -> None:
        """Make these the file's rows."""
        self.rows = list(rows)
        self._columns = {name: None for row in self.rows for name in row}
        with writing(self.path):
            replace_file(self.path, self._encode(self.rows, header=True))

    def append(self, row: Mapping[str, float]) -> None:
        """Add a row to the file."""
        self.rows.append(row)
        if row.keys() - self._columns.keys():
            self.rewrite(self.rows)
            return
        with writing(self.path), self.path.open("ab") as file:
            file.write(self._encode([row], header=False))

    def _encode(self, rows: Iterable[Mapping[str, float]], header: bool) -> bytes:
        text = io.StringIO()
        writer = csv.DictWriter(text, list(self._columns), restval="nan")
        if header:
            writer.writeheader()
        writer.writerows(rows)
        return text.getvalue().encode(errors="backslashreplace")
