"""The crash notebook: one line for each fault of Atenea's own, on disk before `record` returns."""

from __future__ import annotations

import contextlib
import errno
import functools
import os
import sys
import threading
import time
import traceback
from collections import deque

import msgspec

from atenea import paths
from atenea.store.files import write_atomically
from atenea_supervision import shortage
from atenea_supervision.logs import timestamp
from atenea_wire.failure import Failure, Kind, unavailable
from atenea_wire.version import VERSION

FORMAT = 1
_NOTEBOOK = "incidents.jsonl"
_MARK = "incidents.mark"  # How many bytes of the notebook have been read
_NOTEBOOK_MAX_BYTES = 8 << 20
_MISUSE = (None, errno.EBADF, errno.EINVAL, errno.EFAULT, errno.ECHILD, errno.ENOTSOCK)

_unwritten: deque[bytes] = deque(maxlen=100)  # For want of disk or of a descriptor
_writing = threading.Lock()


class Incident(msgspec.Struct, frozen=True, omit_defaults=True):
    at: str
    op: str
    detail: str
    pid: int
    format: int
    version: str | None = None
    stack: str | None = None


def record(op: str, detail: str, error: BaseException | None = None) -> None:
    """Never raises: the notebook is written when things are already going wrong."""
    _unwritten.append(line := _line(op, detail, error))
    if problem := _catch_up():
        with contextlib.suppress(OSError):
            print(f"atenea: cannot write {_NOTEBOOK} yet ({problem}): {line!r}", file=sys.stderr)


def as_failure(op: str, doing: str, error: Exception) -> Failure:
    """What to tell the user of any exception. One that means a bug is also recorded."""
    if isinstance(error, Failure):
        return error
    if lack := shortage.of(error):
        where = getattr(error, "filename", None)
        return unavailable(f"{where}: {lack}" if where else lack)
    if isinstance(error, OSError) and error.errno not in _MISUSE:
        kind = Kind.PERMISSION_DENIED if isinstance(error, PermissionError) else Kind.UNAVAILABLE
        return Failure(
            kind, f"{error.filename}: {error.strerror}" if error.filename else str(error)
        )
    record(op, f"{doing}: {error!r}", error)
    return Failure(Kind.UNSPECIFIED, f"internal error: {error!r}; see `atenea incidents`")


def read(*, unread_only: bool) -> list[Incident]:
    """Oldest first. A line that a full disk or a power cut tore is reported as such."""
    return [_decode(line) for line in _lines(_mark() if unread_only else 0)]


def count_unread() -> int:
    _catch_up()
    try:
        found = os.stat(paths.state(_NOTEBOOK))
        return len(_unwritten) + _count(
            paths.state(_NOTEBOOK), _mark(), found.st_ino, found.st_size
        )
    except OSError:
        return len(_unwritten)


def mark_read() -> int:
    """Returns how many were unread."""
    start = _mark()
    unread = _lines(start)
    if unread:
        write_atomically(paths.state(_MARK), b"%d\n" % (start + sum(map(len, unread))))
    return len(unread)


@functools.lru_cache(1)
def _count(path: str, offset: int, *version: int) -> int:
    with open(path, "rb") as file:
        file.seek(offset)
        return sum(1 for _ in file)


def _line(op: str, detail: str, error: BaseException | None = None) -> bytes:
    stack = _encodable("".join(traceback.format_exception(error))) if error else None
    at = timestamp(time.time())
    incident = Incident(at, op, _encodable(detail), os.getpid(), FORMAT, VERSION, stack)
    return msgspec.json.encode(incident) + b"\n"


def _catch_up() -> OSError | None:
    with _writing:
        try:
            while _unwritten:
                _append(_unwritten[0])
                _unwritten.popleft()
        except OSError as problem:
            return problem
    return None


def _append(line: bytes) -> None:
    path = os.path.join(paths.private_dir(), _NOTEBOOK)
    with contextlib.suppress(FileNotFoundError):
        if os.path.getsize(path) > _NOTEBOOK_MAX_BYTES:
            os.replace(path, f"{path}.old")
            line = _line("notebook.full", f"earlier incidents are in {path}.old") + line
            os.unlink(paths.state(_MARK))
    fd = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
    with open(fd, "ab") as file:
        size = os.fstat(fd).st_size
        torn = size and os.pread(fd, 1, size - 1) != b"\n"
        file.write(b"\n" + line if torn else line)
        file.flush()
        os.fsync(fd)


def _encodable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def _lines(offset: int) -> list[bytes]:
    try:
        with open(paths.state(_NOTEBOOK), "rb") as file:
            file.seek(offset)
            return file.readlines()
    except OSError:
        return []


def _mark() -> int:
    try:
        with open(paths.state(_MARK), "rb") as file:
            offset = int(file.read())
        # A notebook shorter than its mark has been replaced.
        return offset if offset <= os.path.getsize(paths.state(_NOTEBOOK)) else 0
    except (OSError, ValueError):
        return 0


def _decode(line: bytes) -> Incident:
    try:
        fields = msgspec.json.decode(line, type=dict)
        if (found := int(fields.setdefault("format", FORMAT))) > FORMAT:
            raise unavailable(
                f"{paths.state(_NOTEBOOK)} has format {found}, and this version reads format "
                f"{FORMAT}; upgrade Atenea"
            )
        return msgspec.convert(fields, Incident)
    except (ValueError, TypeError):
        return Incident("", "notebook.torn", line[:200].decode(errors="replace").strip(), 0, FORMAT)
