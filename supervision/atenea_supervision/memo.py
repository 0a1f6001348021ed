"""What a core leaves for the core that replaces it. The keeper holds it, in memory.

So it needs no disk, and a service that is started anew begins without it.
"""

from __future__ import annotations

import os

_HEAD_BYTES = 8


class Memo:
    """Two pages, written in turn and numbered last, so that a kill leaves one of them whole."""

    def __init__(self) -> None:
        self._pages = (os.memfd_create("memo"), os.memfd_create("memo"))

    def read(self) -> bytes:
        """Empty until the first write."""
        page = max(self._pages, key=_serial)
        return os.pread(page, os.fstat(page).st_size, _HEAD_BYTES) if _serial(page) else b""

    def write(self, data: bytes) -> None:
        older, newer = sorted(self._pages, key=_serial)
        os.ftruncate(older, 0)
        os.pwrite(older, data, _HEAD_BYTES)
        os.pwrite(older, (_serial(newer) + 1).to_bytes(_HEAD_BYTES), 0)


def _serial(page: int) -> int:
    return int.from_bytes(os.pread(page, _HEAD_BYTES, 0))
