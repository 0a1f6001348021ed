"""Every store says its format, and one from a newer Atenea is refused, never guessed at."""

from __future__ import annotations

import contextlib

import msgspec

from atenea_wire.failure import unavailable


class _Stamped(msgspec.Struct):
    format: int = 0


def check_format(path: str, found: int, ours: int) -> None:
    if found > ours:
        raise unavailable(
            f"{path} has format {found}, and this version reads format {ours}; upgrade Atenea"
        )


def refuse_newer(path: str, document: bytes, ours: int) -> None:
    """For a JSON object with a `format` key. Anything else is left for its reader to judge."""
    with contextlib.suppress(ValueError):
        check_format(path, msgspec.json.decode(document, type=_Stamped).format, ours)
