"""One repository's declarations, kept in step with its files and cached between runs."""

from __future__ import annotations

import contextlib
import hashlib
import os
import time
from collections.abc import Sequence
from functools import cached_property

import msgspec
from msgspec import Struct

from atenea.confinement import is_sensitive
from atenea.providers.search.scan import Tree, text_of
from atenea.providers.symbols import grammars
from atenea.providers.symbols.grammars import GRAMMARS, Symbol
from atenea.providers.symbols.trees import Excess
from atenea.store.files import write_atomically

FILE_MAX_BYTES = 2 << 20
_SUFFIXES = tuple(map(os.fsencode, GRAMMARS))
_TICK_NS = 20_000_000
_UNUSED_S = 30 * 86400
_SAVE_EVERY_S = 2.0  # Of parsing: so much is lost at most, if the parser is ended.


class File(Struct, array_like=True, dict=True):
    stamp: tuple[int, int, int]
    names: str  # Qualified and in lower case, a line each: what a search looks at first
    packed: bytes  # The symbols. Most are never asked for, so they are unpacked on demand.
    flaw: str = ""  # Why it was not parsed
    has_errors: bool = False

    @cached_property
    def symbols(self) -> list[Symbol]:
        return _SYMBOLS.decode(self.packed)

    @cached_property
    def lowered(self) -> list[str]:
        """Each symbol's own name."""
        return [symbol.name.lower() for symbol in self.symbols]


_SYMBOLS = msgspec.msgpack.Decoder(list[Symbol])


Listing = tuple[int, dict[bytes, "os.DirEntry[bytes]"]]  # As of a change time


class _SourceTree(Tree):
    """It lists a directory again only when that has changed. Ignore files are read each time."""

    def __init__(self, skip_dirs: Sequence[str], known: dict[bytes, Listing]) -> None:
        super().__init__(skip_dirs, _SUFFIXES)
        self._known = known
        self.seen: dict[bytes, Listing] = {}

    def entries(self, directory: bytes) -> dict[bytes, os.DirEntry[bytes]]:
        changed_ns = os.stat(directory).st_ctime_ns
        listing = self._known.get(directory)
        if listing is None or listing[0] != changed_ns:
            stamp = 0 if _is_young(changed_ns) else changed_ns
            every = super().entries(directory).items()
            listing = stamp, {name: entry for name, entry in every if _matters(entry)}
        self.seen[directory] = listing
        return listing[1]


def _matters(entry: os.DirEntry[bytes]) -> bool:
    name = entry.name
    return name.startswith(b".") or name.endswith(_SUFFIXES) or entry.is_dir(follow_symlinks=False)


def _is_young(changed_ns: int) -> bool:
    """Whether it could change again and keep its time. Some file systems count whole seconds."""
    return abs(time.time_ns() - changed_ns) < (_TICK_NS if changed_ns % 10**9 else 2 * 10**9)


class Index:
    def __init__(self, root: str) -> None:
        self._root = root
        self._files: dict[str, File] = {}
        self._shown: dict[tuple[str, ...], dict[bytes, str | None]] = {}
        self._listings: dict[bytes, Listing] = {}
        self._unsaved_s = 0.0
        self._pruned = False
        self.parsed = 0  # Files, since this process started
        self.unreadable = False
        key = hashlib.blake2b(os.fsencode(root) + _rules_digest(), digest_size=16).hexdigest()
        self._cache = os.path.join(_cache_home(), "atenea/symbols", key)
        with contextlib.suppress(OSError, msgspec.DecodeError), open(self._cache, "rb") as file:
            self._files = msgspec.msgpack.decode(file.read(), type=dict[str, File])
            os.utime(self._cache)

    def files(
        self, targets: Sequence[str], skip_dirs: Sequence[str], sensitive: tuple[str, ...]
    ) -> dict[str, File]:
        """The source files under `targets` that a search would cover, as they are now."""
        os.chdir(self._root)
        try:
            tree, found = _SourceTree(skip_dirs, self._listings), {}
            shown = self._shown.setdefault(sensitive, {})
            for name in tree.files(targets):
                if name not in shown:
                    shown[name] = _shown(name, sensitive)
                if (path := shown[name]) and (file := self.file(path, path)):
                    found[path] = file
        finally:
            os.chdir("/")
        self.unreadable = tree.unreadable
        self._listings = tree.seen if "" in targets else self._listings | tree.seen
        if "" in targets and len(found) < len(self._files):
            self._files, self._pruned = dict(found), True
        return found

    def file(self, path: str, location: str) -> File | None:
        """None if it has gone."""
        try:
            status = os.lstat(location)
        except OSError:
            return None
        stamp = status.st_ino, status.st_size, status.st_ctime_ns
        if (known := self._files.get(path)) and known.stamp == stamp:
            return known
        began_s, self.parsed = time.monotonic(), self.parsed + 1
        if _is_young(status.st_ctime_ns):
            stamp = 0, 0, 0
        self._files[path] = file = _parse(location, status.st_size, stamp)
        self._unsaved_s += time.monotonic() - began_s
        if self._unsaved_s > _SAVE_EVERY_S:
            self.save()
        return file

    def save(self) -> None:
        """Without a cache it is only slower, so a failure is passed over."""
        if not self._unsaved_s and not self._pruned:
            return
        self._unsaved_s, self._pruned = 0.0, False
        with contextlib.suppress(OSError):
            os.makedirs(directory := os.path.dirname(self._cache), 0o700, exist_ok=True)
            write_atomically(self._cache, msgspec.msgpack.encode(self._files), sync=False)
            for entry in os.scandir(directory):
                if entry.stat().st_mtime < time.time() - _UNUSED_S:
                    os.unlink(entry.path)


def _cache_home() -> str:
    named = os.environ.get("XDG_CACHE_HOME", "")
    return named if os.path.isabs(named) else os.path.expanduser("~/.cache")


def _shown(name: bytes, sensitive: tuple[str, ...]) -> str | None:
    path = name.decode(errors="replace")
    return path if path.encode() == name and not is_sensitive(path, sensitive) else None


def _parse(location: str, size: int, stamp: tuple[int, int, int]) -> File:
    symbols: list[Symbol] = []
    flaw, has_errors = "", False
    try:
        if size > FILE_MAX_BYTES:
            flaw = f"is larger than the limit of {FILE_MAX_BYTES >> 20} MiB"
        else:
            text, nul_at = text_of(os.fsencode(location))
            grammar = GRAMMARS["." + location.rpartition(".")[2]]
            symbols, has_errors = grammars.declarations(text, grammar)
            has_errors |= bool(nul_at) or (size > 3 and not text)
    except Excess as excess:
        flaw = str(excess)
    except OSError as error:
        flaw, stamp = f"cannot be read: {error.strerror}", (0, 0, 0)
    names = "".join(f".{symbol.qualified}\n" for symbol in symbols).lower()
    return File(stamp, names, msgspec.msgpack.encode(symbols), flaw, has_errors)


def _rules_digest() -> bytes:
    """What other code or other grammars found is of no use."""
    from importlib.util import find_spec

    modules = sorted({grammar.loader.partition(".")[0] for grammar in GRAMMARS.values()})
    origins = (spec.origin for name in modules if (spec := find_spec(name)) and spec.origin)
    stamps = (os.stat(path).st_mtime_ns for path in (__file__, grammars.__file__, *origins))
    return repr(list(stamps)).encode()
