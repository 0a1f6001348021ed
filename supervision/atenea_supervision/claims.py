"""Named locks among the owners that share a journal directory: one byte of one file each.

A core and its keeper share them, so a claim lasts until the core's processes are really gone.
"""

from __future__ import annotations

import os

from atenea_supervision import linux

FILE = "claims.lock"


def hold(fd: int, key: str, take: bool) -> bool:
    return linux.lock_byte(fd, _offset(key), take)


def is_held(directory: str, key: str) -> bool:
    """By anyone, the caller included."""
    try:
        fd = os.open(os.path.join(directory, FILE), os.O_RDONLY)
    except FileNotFoundError:
        return False
    try:
        return linux.is_byte_locked(fd, _offset(key))
    finally:
        os.close(fd)


def _offset(key: str) -> int:
    from hashlib import blake2b  # It loads OpenSSL, which the keeper can do without.

    return int.from_bytes(blake2b(os.fsencode(key), digest_size=7).digest())
