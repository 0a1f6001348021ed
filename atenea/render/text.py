"""Plain-string drawing that the service and the command line share."""

from __future__ import annotations

import re
from collections.abc import Sequence

_ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)")
# C0 and C1 controls but tab and newline, marks that reorder text, and undecodable bytes.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_COLOURS = {"red": "31", "green": "32", "amber": "33", "cyan": "36", "dim": "2", "bold": "1"}


def harmless(text: str) -> str:
    """`text` without anything that a terminal would obey."""
    return _CONTROL.sub("\ufffd", _ESCAPE_SEQUENCE.sub("", text).replace("\r\n", "\n"))


def paint(text: str, colour: str | None, enabled: bool = True) -> str:
    return f"\x1b[{_COLOURS[colour]}m{text}\x1b[0m" if enabled and colour and text else text


def brief(seconds: float) -> str:
    """A length of time at a glance: 80ms, 4.2s, 3m07s, 5h12m, 3d04h."""
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f}ms"
    if seconds < 9.95:
        return f"{seconds:.1f}s"
    minutes, second = divmod(round(seconds), 60)
    hours, minute = divmod(minutes, 60)
    days, hour = divmod(hours, 24)
    if days:
        return f"{days}d{hour:02}h"
    if hours:
        return f"{hours}h{minute:02}m"
    return f"{minutes}m{second:02}s" if minutes else f"{second}s"


def amount(size_bytes: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if size_bytes < 1024 or unit == "GiB":
            break
        size_bytes /= 1024
    return (
        f"{size_bytes:.0f}{unit}" if unit == "B" or size_bytes >= 10 else f"{size_bytes:.1f}{unit}"
    )


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def labelled(pairs: Sequence[tuple[str, str]]) -> str:
    """`label  value` lines, the values in one column."""
    width = max((len(label) for label, _ in pairs), default=0)
    indent = "\n" + " " * (width + 2)
    lines = (label.ljust(width + 2) + value.replace("\n", indent) for label, value in pairs)
    return "".join(line.rstrip() + "\n" for line in lines)


def columns(rows: Sequence[Sequence[str]]) -> str:
    """Rows of cells, left-aligned."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "".join("  ".join(map(str.ljust, row, widths)).rstrip() + "\n" for row in rows)
