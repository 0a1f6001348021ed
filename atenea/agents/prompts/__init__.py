"""What each kind of model turn is told, one Markdown file each."""

import functools
import os


@functools.cache
def prompt(*names: str) -> str:
    """Those files, one after another."""
    parts = []
    for name in names:
        with open(os.path.join(os.path.dirname(__file__), f"{name}.md"), encoding="utf-8") as file:
            parts.append(file.read().strip())
    return "\n\n".join(parts)
