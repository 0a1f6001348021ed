"""Two steps that can run at once may not touch one file when either of them writes."""

from __future__ import annotations

import os
import stat
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

from atenea.permissions import Effect
from atenea.workflow.graph import Step
from atenea.workflow.reachability import Pair, first_unordered
from atenea_wire.failure import invalid


def refuse_conflicts(steps: Sequence[Step]) -> None:
    """`steps` come each after all that it waits for."""
    if not any(step.files and Effect.WRITE in step.effects for step in steps):
        return
    files = _Files()
    touching: defaultdict[Hashable, list[int]] = defaultdict(list)
    for index, step in enumerate(steps):
        for file in {files.identify(step.cwd, path) for path in step.files}:
            touching[file].append(index)
    writes = [Effect.WRITE in step.effects for step in steps]
    pairs = [pair for indices in touching.values() for pair in _must_be_ordered(indices, writes)]
    if not pairs:
        return
    position = {step.id: index for index, step in enumerate(steps)}
    waits = [tuple(map(position.__getitem__, step.waits_for)) for step in steps]
    if pair := first_unordered(waits, pairs):
        raise invalid(_explain(steps[pair[0]], steps[pair[1]], files))


def _must_be_ordered(indices: Sequence[int], writes: Sequence[bool]) -> Iterator[Pair]:
    """At most two pairs a step, from which the order of every other pair follows.

    Each step comes after the last writer, and each writer after the readers since then.
    """
    writer = None
    readers: list[int] = []
    for index in indices:
        if writer is not None:
            yield writer, index
        if writes[index]:
            yield from ((reader, index) for reader in readers)
            writer, readers = index, []
        else:
            readers.append(index)


def _explain(first: Step, second: Step, files: _Files) -> str:
    theirs = {files.identify(second.cwd, path): path for path in second.files}
    path = next(path for path in first.files if files.identify(first.cwd, path) in theirs)
    other = theirs[files.identify(first.cwd, path)]
    file = path if path == other else f"{path} (the same file as {other})"
    writer = first if Effect.WRITE in first.effects else second
    return (
        f'steps "{first.id}" and "{second.id}" can run at once and both touch {file}, which '
        f'"{writer.id}" writes; order them with `needs`, or give them different files'
    )


class _Files:
    """Tells when two paths are one file, whether or not it exists yet."""

    def __init__(self) -> None:
        self._directories: dict[tuple[str, str], str] = {}

    def identify(self, cwd: str, written: str) -> Hashable:
        directory, slash, name = written.replace("\\", "/").rpartition("/")
        key = cwd, directory + slash
        if key not in self._directories:
            real = os.path.realpath(os.path.join("/", *key))
            self._directories[key] = os.path.join(real, "")
        path = self._directories[key] + name
        try:
            status = os.lstat(path)
            if stat.S_ISLNK(status.st_mode):
                path = os.path.realpath(path)
                status = os.stat(path)
        except OSError:
            return os.path.normpath(path)
        return status.st_dev, status.st_ino  # So hard links are one file too.
