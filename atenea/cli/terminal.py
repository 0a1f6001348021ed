"""The command's stdout."""

from __future__ import annotations

import os
import sys
from typing import Any


def screen() -> dict[str, Any]:
    """The fields of `atenea_wire.messages.Screen`."""
    if not os.isatty(1):
        return {}
    columns, rows = os.get_terminal_size(1)
    dumb = os.environ.get("TERM") == "dumb"
    colour = not os.environ.get("NO_COLOR") and not dumb
    return {
        "terminal": not dumb,
        "colour": colour,
        "columns": columns or None,
        "rows": rows or None,
    }


def write(payload: bytes) -> None:
    sys.stdout.buffer.write(payload)
    sys.stdout.buffer.flush()
