"""Mistakes that the user can mend, and how they are worded."""

import sys
from collections.abc import Iterable
from difflib import get_close_matches


class UserError(ValueError):
    """A message that names the cause and the fix. Commands print it without a traceback."""


def printable(text: object) -> str:
    """`text` on one line, with newlines and terminal control codes spelled out."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def warn(text: object) -> None:
    """Print a warning on one line."""
    print(f"warning: {printable(text)}", file=sys.stderr)


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """' (did you mean X?)' for the known name nearest to `name`, or '' if none is near."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    nearest = get_close_matches(name.lower(), by_lower_case, n=1)
    return f" (did you mean {by_lower_case[nearest[0]]}?)" if nearest else ""
