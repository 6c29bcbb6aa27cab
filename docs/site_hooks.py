"""For MkDocs, whose site holds only this folder: a link to another file becomes its path."""

import re
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent


def on_page_markdown(markdown: str, **_: Any) -> str:
    def named(link: re.Match[str]) -> str:
        # A broken link stays, for MkDocs to report.
        return f"`{link[1]}`" if (ROOT / link[1]).exists() else link[0]

    return re.sub(r"\[[^]]*\]\(\.\./([^)]*)\)", named, markdown)
