"""The tokens that open Atenea's ports."""

from __future__ import annotations

import contextlib
import os

from atenea import paths
from atenea.store.files import write_atomically


def read(path: str) -> str:
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        return file.read().strip()


def keep(name: str) -> str:
    """It lasts until its file is removed, so clients need no new one after a restart."""
    path = os.path.join(paths.private_dir(), name)
    with contextlib.suppress(FileNotFoundError):
        if token := read(path):
            os.chmod(path, 0o600)
            return token
    token = os.urandom(32).hex()
    write_atomically(path, f"{token}\n".encode())
    return token
