"""The `[metrics]`, `[retention]` and `[backup]` tables."""

from __future__ import annotations

import os
from typing import Annotated

from msgspec import Meta

from atenea import paths
from atenea.confinement import inside
from atenea.settings.decode import Table
from atenea.settings.values import Delay, Duration, check_absolute

BASE_NAME = "metrics.duckdb"


class Metrics(Table, frozen=True):
    enabled: bool = True
    path: str = ""
    flush: Duration = Duration(30)
    compact: Duration = Duration(3600)
    buffer_limit: Annotated[int, Meta(gt=0)] = 10_000

    def __post_init__(self) -> None:
        check_absolute("path", self.path)

    @property
    def base(self) -> str:
        return self.path or paths.state(BASE_NAME)


class Retention(Table, frozen=True):
    keep: Delay = Delay(2160 * 3600)  # Zero keeps everything.
    every: Duration = Duration(24 * 3600)


class Backup(Table, frozen=True):
    enabled: bool = True
    dir: str = ""
    every: Duration = Duration(6 * 3600)
    keep: int = 5

    def __post_init__(self) -> None:
        check_absolute("dir", self.dir)
        if self.keep < 1:
            raise ValueError("keep: must be at least 1; enabled = false takes no copies")
        if self.dir:
            root = os.path.realpath(paths.state())
            if inside(root, os.path.realpath(self.dir)) is not None:
                raise ValueError(f"dir: it lies inside the state root {root}, which it copies")

    @property
    def directory(self) -> str:
        return self.dir or f"{paths.state()}-backups"
