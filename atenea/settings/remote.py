"""The `[workflow.remote]` table: lanes whose steps run on the workers of a Dask cluster."""

from __future__ import annotations

import os
import re
from typing import Annotated

from msgspec import Meta, structs

from atenea.settings.decode import Table

_ADDRESS = re.compile(r"(tls|tcp)://([\w.-]+|\[[0-9a-fA-F:]+\]):([0-9]{1,5})", re.ASCII)
_TLS_KEYS = ("tls_ca", "tls_cert", "tls_key")


class Remote(Table, frozen=True):
    scheduler: str
    lanes: Annotated[tuple[str, ...], Meta(min_length=1)]
    root: str | None = None
    repository: str | None = None  # The declared one that `root` is a checkout of
    tls_ca: str | None = None
    tls_cert: str | None = None
    tls_key: str | None = None
    insecure: bool = False

    def __post_init__(self) -> None:
        if not (address := _ADDRESS.fullmatch(self.scheduler)) or not 0 < int(address[3]) < 1 << 16:
            raise ValueError('scheduler: write its address, like "tls://head:8786"')
        if self.root is not None and (not self.root.startswith("/") or "\0" in self.root):
            raise ValueError("root: write the absolute path of the repository on the workers")
        if self.repository is not None and self.root is None:
            raise ValueError("repository: it says whose checkout `root` is, so write `root` too")
        written = [key for key in _TLS_KEYS if getattr(self, key)]
        if not self.uses_tls and not self.insecure:
            raise ValueError(
                "scheduler: over tcp:// anyone who reaches the cluster can run code on it and read "
                "its steps; use tls://, or write insecure = true"
            )
        if self.uses_tls and (self.insecure or len(written) < len(_TLS_KEYS)):
            raise ValueError(
                "a tls:// scheduler takes tls_ca, tls_cert and tls_key, and not insecure"
            )
        if written and not self.uses_tls:
            raise ValueError(f"{written[0]} applies only to a tls:// scheduler")

    @property
    def uses_tls(self) -> bool:
        return self.scheduler.startswith("tls")

    def connection(self, directory: str) -> Remote:
        """What a link depends on, with paths resolved against the settings file's directory."""
        files = {
            key: os.path.join(directory, os.path.expanduser(path))
            for key in _TLS_KEYS
            if (path := getattr(self, key))
        }
        return structs.replace(self, lanes=("",), root=None, repository=None, **files)
