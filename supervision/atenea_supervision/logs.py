"""A process's output on disk: each line stamped with the time, and the files rotated by size."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import time

from msgspec import Struct

STAMP = re.compile(rb"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z ")
TAIL_BYTES = 8192


class Rotation(Struct, frozen=True):
    max_bytes: int = 10 << 20
    keep: int = 3


def timestamp(at_s: float) -> str:
    """RFC 3339 in UTC, to the millisecond."""
    return f"{_second(int(at_s))}.{int(at_s % 1 * 1000):03}Z"


@functools.lru_cache(1)
def _second(at_s: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(at_s))


def generations(path: str) -> list[str]:
    """The files of one log that exist, newest first."""
    older: list[str] = []
    while os.path.exists(name := f"{path}.{len(older) + 1}"):
        older.append(name)
    return [path, *older] if os.path.exists(path) else older


def _make_private(directory: str) -> None:
    """As `os.makedirs`, which gives its mode to the last level only."""
    if directory and not os.path.isdir(directory):
        _make_private(os.path.dirname(directory))
        with contextlib.suppress(FileExistsError):
            os.mkdir(directory, 0o700)


class Log:
    """The file is created at the first output. With no path, only the tail is kept."""

    __slots__ = ("_fd", "_mid_line", "_size", "lost_bytes", "path", "problem", "rotation", "tail")

    def __init__(self, path: str | None = None, rotation: Rotation | None = None) -> None:
        self.path = path
        self.rotation = rotation or Rotation()
        self.tail = b""
        self.lost_bytes = 0
        self.problem: str | None = None  # Why the latest write failed.
        self._fd = -1
        self._size = 0
        self._mid_line = False

    def write(self, data: bytes) -> None:
        """Never raises: what cannot be written is counted."""
        self.tail = (self.tail + data[-TAIL_BYTES:])[-TAIL_BYTES:]
        if self.path is None:
            return
        try:
            self._append(self.path, data)
            self.problem = None
        except OSError as error:
            self.lost_bytes += len(data)
            self.problem = error.strerror
            self.close()

    def last_lines(self, count: int) -> list[str]:
        lines = self.tail.decode(errors="replace").splitlines()
        return [line for line in lines if line.strip()][-count:]

    def close(self) -> None:
        if self._fd >= 0:
            os.close(self._fd)
            self._fd = -1

    def _append(self, path: str, data: bytes) -> None:
        if self._fd < 0 or not os.fstat(self._fd).st_nlink:  # Someone may have deleted it.
            self.close()
            self._open(path)
        stamp = timestamp(time.time()).encode() + b" "
        text = data[:-1].replace(b"\n", b"\n" + stamp) + data[-1:]
        if not self._mid_line:
            text = stamp + text
        self._mid_line = not data.endswith(b"\n")
        start = 0
        while len(text) - start > (room := max(0, self.rotation.max_bytes - self._size)):
            cut = text.rfind(b"\n", start, start + room) + 1
            if not cut and room > self.rotation.max_bytes // 2:
                cut = start + room  # A line too long for one file goes on in the next.
            self._put(text[start:cut])
            start = cut or start
            self._rotate(path)
        self._put(text[start:])

    def _put(self, text: bytes) -> None:
        while text:
            written = os.write(self._fd, text)
            self._size += written
            text = text[written:]

    def _open(self, path: str) -> None:
        _make_private(os.path.dirname(path))
        self._fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)
        self._size = os.fstat(self._fd).st_size
        if self._size:  # What an earlier process left unfinished is not the start of our line.
            self._mid_line = False
            if os.pread(self._fd, 1, self._size - 1) != b"\n":
                self._put(b"\n")

    def _rotate(self, path: str) -> None:
        self.close()
        files = generations(path)
        for number, name in reversed(list(enumerate(files, 1 if path in files else 2))):
            with contextlib.suppress(FileNotFoundError):
                if number > self.rotation.keep:
                    os.unlink(name)
                else:
                    os.rename(name, f"{path}.{number}")
        self._open(path)
