"""The crash notebook: one line for each fault of Atenea's own, on disk before `record` returns."""

from __future__ import annotations

import contextlib
import os
import sys
import time
import traceback

import msgspec

from atenea import paths
from atenea.store.files import write_atomically
from atenea_supervision.logs import timestamp
from atenea_wire.failure import unavailable
from atenea_wire.version import VERSION

FORMAT = 1
_NOTEBOOK = "incidents.jsonl"
_MARK = "incidents.mark"  # How many bytes of the notebook have been read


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
    stack = _encodable("".join(traceback.format_exception(error))) if error else None
    at = timestamp(time.time())
    incident = Incident(at, op, _encodable(detail), os.getpid(), FORMAT, VERSION, stack)
    line = msgspec.json.encode(incident) + b"\n"
    try:
        path = os.path.join(paths.private_dir(), _NOTEBOOK)
        fd = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
        with open(fd, "ab") as file:
            size = os.fstat(fd).st_size
            torn = size and os.pread(fd, 1, size - 1) != b"\n"
            file.write(b"\n" + line if torn else line)
            file.flush()
            os.fsync(fd)
    except OSError as problem:
        with contextlib.suppress(OSError):
            print(f"atenea: cannot write {_NOTEBOOK} ({problem}): {line!r}", file=sys.stderr)


def read(*, unread_only: bool) -> list[Incident]:
    """Oldest first. A line that a full disk or a power cut tore is reported as such."""
    return [_decode(line) for line in _lines(_mark() if unread_only else 0)]


def count_unread() -> int:
    return len(_lines(_mark()))


def mark_read() -> int:
    """Returns how many were unread."""
    start = _mark()
    unread = _lines(start)
    if unread:
        write_atomically(paths.state(_MARK), b"%d\n" % (start + sum(map(len, unread))))
    return len(unread)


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
