"""The search for a machine without ripgrep. It runs as a child, in the repository's root.

It reads a `Job` on stdin, prints what `listing` reads, and exits as ripgrep does: 2 with a
message for a bad pattern, and 2 without one if something could not be read.
"""

from __future__ import annotations

import codecs
import contextlib
import hashlib
import io
import itertools
import os
import sys
from collections.abc import Iterator, Sequence

import msgspec

from atenea.confinement import is_sensitive
from atenea.providers.search.ignore import Rules
from atenea.providers.search.job import Job
from atenea.providers.search.pattern import Pattern
from atenea.providers.search.query import LINE_MAX_BYTES, SNIFF_BYTES, Query, is_utf16
from atenea_wire.failure import Failure

_PIECE_BYTES = 1 << 20


class Tree:
    """The regular files that a search covers. No link is followed."""

    def __init__(self, skip_dirs: Sequence[str], suffixes: tuple[bytes, ...] = (b"",)) -> None:
        self._suffixes = suffixes
        self._root = os.getcwdb()
        self._skipped = set(map(os.fsencode, skip_dirs))
        self.unreadable = False

    def files(self, targets: Sequence[str]) -> list[bytes]:
        found: list[bytes] = []
        for target in targets:
            path = os.path.normpath(os.path.join(self._root, os.fsencode(target)))
            if os.path.isdir(path):
                found += self._under(path)
            elif path.endswith(self._suffixes):
                found.append(path)
        start = len(self._root.rstrip(b"/")) + 1
        return sorted(path[start:] for path in found)

    def entries(self, directory: bytes) -> dict[bytes, os.DirEntry[bytes]]:
        return {entry.name: entry for entry in os.scandir(directory)}

    def _under(self, top: bytes) -> Iterator[bytes]:
        pending = [(top, Rules.above(top, self._root))]
        while pending:
            directory, rules = pending.pop()
            try:
                entries = self.entries(directory)
            except OSError:
                self.unreadable = True
                continue
            rules = rules.enter(directory, entries)
            for name, entry in entries.items():
                if entry.is_dir(follow_symlinks=False):
                    if name not in self._skipped and not rules.ignores(entry.path, True):
                        pending.append((entry.path, rules))
                elif not name.endswith(self._suffixes):
                    continue
                elif name == b".git" and name in self._skipped:
                    continue  # In a worktree it is a file.
                elif entry.is_file(follow_symlinks=False) and not rules.ignores(entry.path, False):
                    yield entry.path


def search(job: Job, query: Query) -> int:
    suffixes = tuple(map(os.fsencode, query.suffixes)) or (b"",)
    pattern, tree = Pattern(query), Tree(query.skip_dirs, suffixes)
    left = query.limit + 1  # One more shows that the answer is cut.
    for path in tree.files(query.targets):
        try:
            if not _wanted(job, path):
                continue
            lines, nul_at = _rows(path, pattern, left)
        except OSError:
            tree.unreadable = True
            continue
        if lines and not is_sensitive(os.fsdecode(path), query.sensitive):
            left -= len(lines)
            if nul_at:
                lines.append(b'./%s: (found "\\0" byte around offset %d)\n' % (path, nul_at))
            sys.stdout.buffer.write(b"./%s\0%s\n" % (path, b"".join(lines)))
            if not left:
                break
    return 2 if tree.unreadable else 0


def _wanted(job: Job, path: bytes) -> bool:
    if job.only is None or path.decode(errors="replace") in job.only:
        return True
    return b"\n" in path or os.path.getsize(path) > job.or_above_bytes


def text_of(path: bytes) -> tuple[bytes, int]:
    """What there is to search, and where a NUL cut it short."""
    pieces = list(_pieces(path)) or [(b"", 0)]
    return b"".join(text for text, _ in pieces), pieces[-1][1]


def _pieces(path: bytes) -> Iterator[tuple[bytes, int]]:
    """As `text_of`, in runs of whole lines, so that a large file is never held whole."""
    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb", 0) as raw:
        data, base, rest = raw.read(SNIFF_BYTES), 0, None
        if is_utf16(data):
            data = (data + raw.readall()).decode("utf-16", "replace").encode()
        elif b"\0" in data:
            return
        elif len(data) == SNIFF_BYTES:
            rest = io.BufferedReader(raw)
            data += rest.read(_PIECE_BYTES) + rest.readline()
        data = data.removeprefix(codecs.BOM_UTF8)
        while data:
            if (at := data.find(b"\0")) >= 0:
                yield data[: data.rfind(b"\n", 0, at - at % SNIFF_BYTES) + 1], base + at
                return
            yield data, 0
            base += len(data)
            data = rest.read(_PIECE_BYTES) + rest.readline() if rest else b""


def _rows(path: bytes, pattern: Pattern, most: int) -> tuple[list[bytes], int]:
    """Its matches as they are printed, and where a NUL cut it short."""
    rows: list[bytes] = []
    before, number, base = b"", 1, 0
    for text, nul_at in _pieces(path):
        before, number, base = text, number + before.count(b"\n"), base + len(before)
        rows += itertools.islice(_matches(text, pattern, number, base), most - len(rows))
        if nul_at or len(rows) == most:
            return rows, nul_at
    return rows, 0


def _matches(text: bytes, pattern: Pattern, number: int, base: int) -> Iterator[bytes]:
    """`text` begins with line `number` of its file, at offset `base`."""
    counted = position = 0
    while position < len(text):
        at = pattern.find(text, position)
        if at < 0 or (at == len(text) and text.endswith(b"\n")):
            return
        start = text.rfind(b"\n", 0, at) + 1
        number += text.count(b"\n", counted, start)
        counted, position = start, text.find(b"\n", at) + 1 or len(text)
        shown = text[start : min(position, start + LINE_MAX_BYTES + 2)].removesuffix(b"\n")
        yield b"%d:%d:%d:%s\n" % (number, at - start + 1, base + start, shown)


def fingerprint() -> int:
    """Print what changes whenever a file that is not ignored does, or the commit."""
    digest = hashlib.blake2b(digest_size=16)
    for path in (*Tree([".git"]).files([""]), b".git/HEAD", b".git/logs/HEAD"):
        with contextlib.suppress(OSError):
            status = os.stat(path)
            digest.update(b"%s\0%d %d\0" % (path, status.st_size, status.st_ctime_ns))
    print(digest.hexdigest())
    return 0


def main() -> int:
    job = msgspec.json.decode(sys.stdin.buffer.read(), type=Job)
    try:
        return search(job, job.query) if job.query else fingerprint()
    except Failure as failure:
        print(failure.message, file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
