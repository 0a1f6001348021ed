"""Down marks, which outlast the process that made them and do not need the measurement base."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterable

import msgspec

from atenea import paths
from atenea.funnel.standing import Mark, Marks
from atenea.store.files import write_atomically
from atenea.store.formats import refuse_newer
from atenea.store.spool import identity, read_from

_FILE = "registry-state.json"


class MarkBook:
    def __init__(self) -> None:
        self._path = paths.state(_FILE)
        self._marks = Marks()
        self._seen = (0, 0, 0)

    def read(self) -> Marks:
        if (found := identity(self._path)) != self._seen:
            data = read_from(self._path)
            refuse_newer(self._path, data, Marks().format)
            self._marks, self._seen = Marks(), found
            with contextlib.suppress(ValueError):  # The next failure would mark it again.
                self._marks = msgspec.json.decode(data, type=Marks)
        return self._marks

    def mark(self, implementation: str, root: str, reason: str, stale_after_s: float) -> None:
        now, down = time.time(), self.read().down
        kept = down.get(implementation, {}).items()
        down[implementation] = {where: old for where, old in kept if now - old.at < stale_after_s}
        down[implementation][root] = Mark(now, reason)
        self._save()

    def clear(self, implementation: str, root: str) -> None:
        if self.read().down.get(implementation, {}).pop(root, None):
            self._save()

    def pardon(self, implementations: Iterable[str]) -> None:
        marks = self.read()
        for name in implementations:
            marks.down.pop(name, None)
            marks.pardoned[name] = time.time()
        self._save()

    def _save(self) -> None:
        with contextlib.suppress(OSError):  # On a full disk the marks still hold in this process.
            write_atomically(self._path, msgspec.json.encode(self._marks), sync=False)
            self._seen = identity(self._path)
