"""Noticing that files have changed, through renames, symlinks and replaced directories."""

from __future__ import annotations

import asyncio
import contextlib
import os
import re
import stat
import threading
from collections.abc import Callable, Iterable

# watchfiles wakes up at each step. At this one, that costs 0.01 % of a CPU.
_STEP_MS = 500
_GROUPING_MAX_MS = 5000
_LINKS_MAX = 40
# A name that is not UTF-8 ends a watch, and takes the changes around it along.
_UNREADABLE_NAME = re.compile('Unable to decode path "(.*)" to string')
_ALIAS = re.compile(r"/proc/self/fd/\d+")


class _Batch:
    """One inotify instance and its thread, for all the watches that began together."""

    def __init__(self, recursive: bool) -> None:
        self.recursive = recursive
        self.directories: set[str] = set()
        self.members: set[PathWatch] = set()
        self._loop = asyncio.get_running_loop()
        self._done = threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._run, name="file-watch", daemon=True).start()

    def leave(self, watch: PathWatch) -> None:
        self.members.discard(watch)
        if not self.members:
            self._done.set()

    def _run(self) -> None:
        polling = False
        while not self._done.is_set():
            try:
                with contextlib.ExitStack() as held:
                    roots = filter(os.path.isdir, self.directories)
                    self._watch({_in_utf8(root, held): root for root in roots}, polling)
            except (OSError, ImportError, RuntimeError) as error:
                # Out of inotify watches or instances, or else of something that will be back.
                if polling or isinstance(error, FileNotFoundError | ImportError):
                    self._done.wait(_STEP_MS / 1000)
                else:
                    polling = True

    def _watch(self, roots: dict[str, str], polling: bool) -> None:
        """`roots` has each directory under the name by which it is watched."""
        from watchfiles._rust_notify import RustNotify  # Documented, and says when it is set up.

        def real(path: str) -> str:
            alias = _ALIAS.match(path)
            return roots.get(alias[0], alias[0]) + path[alias.end() :] if alias else path

        notify = RustNotify(list(roots), False, polling, _STEP_MS, self.recursive, True)
        with contextlib.closing(notify):
            self._report(None)
            try:
                while isinstance(
                    changes := notify.watch(_GROUPING_MAX_MS, _STEP_MS, 0, self._done), set
                ):
                    self._report({real(path) for _, path in changes})
            except RuntimeError as error:
                if not (unreadable := _UNREADABLE_NAME.match(str(error))):
                    raise
                self._report({real(unreadable[1])})

    def _report(self, paths: set[str] | None) -> None:
        self._loop.call_soon_threadsafe(self._deliver, paths)

    def _deliver(self, paths: set[str] | None) -> None:
        for watch in list(self.members):
            watch.notice(paths)


class Watches:
    """Shares inotify instances, of which a user has only 128."""

    def __init__(self) -> None:
        self._forming: dict[bool, _Batch] = {}

    def join(self, watch: PathWatch, directories: Iterable[str], recursive: bool) -> _Batch:
        if not self._forming:
            asyncio.get_running_loop().call_later(0.01, self._start)
        batch = self._forming.setdefault(recursive, _Batch(recursive))
        batch.members.add(watch)
        batch.directories.update(directories)
        return batch

    def _start(self) -> None:
        while self._forming:
            if (batch := self._forming.popitem()[1]).members:
                batch.start()


class PathWatch:
    """Calls `on_change` with a path that changed, or with None when watching has just begun.

    A file is watched through its directory, since editors save by renaming over it.
    """

    def __init__(
        self, watches: Watches, paths: Iterable[str], on_change: Callable[[str | None], None]
    ) -> None:
        self.paths = tuple(paths)
        self._watches = watches
        self._on_change = on_change
        self._entries: set[str] = set()
        self._trees: set[str] = set()
        self._batches: list[_Batch] = []
        self._aim()

    def notice(self, changed: set[str] | None) -> None:
        if changed is None:
            missed = [path for path, seen in self._versions.items() if _version(path) != seen]
            if missed or self._survey() != (self._entries, self._trees):  # While nobody looked
                self._aim()
            self._on_change(min(missed, default=None))
        elif hits := changed & self._entries:
            self._aim()  # It may be another directory now, or a link to somewhere else.
            self._on_change(min(hits))
        elif hit := next(filter(self._is_in_tree, changed), None):
            self._on_change(hit)

    def close(self) -> None:
        while self._batches:
            self._batches.pop().leave(self)

    def _survey(self) -> tuple[set[str], set[str]]:
        entries = {entry for path in self.paths for entry in _deciding_entries(path)}
        return entries, {os.path.realpath(path) for path in self.paths if os.path.isdir(path)}

    def _aim(self) -> None:
        self.close()
        self._entries, self._trees = self._survey()
        self._versions = {path: _version(path) for path in self._entries}
        self._batches = [self._watches.join(self, map(os.path.dirname, self._entries), False)]
        if self._trees:
            self._batches.append(self._watches.join(self, self._trees, True))

    def _is_in_tree(self, path: str) -> bool:
        from watchfiles import Change, DefaultFilter

        for tree in self._trees:
            if path.startswith(tree + os.sep):  # The filter drops .git, caches and swap files.
                return DefaultFilter()(Change.modified, path[len(tree) :])
        return False


def _deciding_entries(path: str) -> list[str]:
    """Every symlink on the way to `path`, and then its target or the first part that is missing."""
    entries: list[str] = []
    reached, parts = os.sep, path.split(os.sep)
    while parts and len(entries) < _LINKS_MAX:
        entry = os.path.normpath(os.path.join(reached, parts.pop(0)))
        try:
            target = os.readlink(entry)
        except OSError:
            reached = entry
            if not os.path.isdir(entry):
                break
        else:
            entries.append(entry)
            reached = os.sep if os.path.isabs(target) else reached
            parts = target.split(os.sep) + parts
    return [*entries, reached]


def _in_utf8(directory: str, held: contextlib.ExitStack) -> str:
    """A name for it that watchfiles can take."""
    with contextlib.suppress(UnicodeEncodeError):
        return directory.encode().decode()
    held.callback(os.close, fd := os.open(directory, os.O_PATH))
    return f"/proc/self/fd/{fd}"


def _version(path: str) -> tuple[int, int, int] | None:
    """A directory's own time changes with its contents, which is for its tree's watch to judge."""
    try:
        found = os.lstat(path)
    except OSError:
        return None
    is_directory = stat.S_ISDIR(found.st_mode)
    return (
        (found.st_ino, 0, 0) if is_directory else (found.st_ino, found.st_mtime_ns, found.st_size)
    )
