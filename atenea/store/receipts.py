"""Receipts of MCP calls: one line each, appended before the call is answered.

A receipt holds no argument and no result. A call that may cause more than reading also gets a
line when it is sent, so that it is on record even if the service is killed under it.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import time
from collections.abc import Iterator, Sequence
from typing import Literal

import msgspec

from atenea import paths
from atenea.store.formats import refuse_newer

FORMAT = 1
TEXT_MAX_CHARS = 300
Verdict = Literal["ok", "failed", "refused", "canceled", "open"]

_DIRECTORY = "receipts"
_FILE_MAX_BYTES = 16 << 20
_FILE_MAX_S = 24 * 3600
_TOTAL_MAX_BYTES = 1 << 30


class Receipt(msgspec.Struct, omit_defaults=True, gc=False):
    format: int
    id: str
    at: str  # When the call arrived
    kind: Literal["raw", "own"]
    chat: str
    tool: str
    effects: tuple[str, ...]
    verdict: Verdict
    client: str | None = None
    duration_ms: float | None = None
    error_code: str | None = None
    failure: str | None = None


def kind_of(tool: str) -> Literal["raw", "own"]:
    return "raw" if tool.startswith("raw.") else "own"


def turned_away(
    id: str, at: str, chat: str, client: str | None, tool: str, code: str | None, text: str
) -> Receipt:
    """Of a call that ended before its tool was looked for. With no `code`, it was cancelled."""
    tool, text = (each[:TEXT_MAX_CHARS].encode(errors="replace").decode() for each in (tool, text))
    verdict: Verdict = "refused" if code else "canceled"
    return Receipt(FORMAT, id, at, kind_of(tool), chat, tool, (), verdict, client, None, code, text)


def add_from_outside(receipt: Receipt) -> None:
    """For a process that is no core. It joins the newest file, so the order of calls is kept."""
    with contextlib.suppress(OSError):
        first = os.path.join(paths.private_dir(_DIRECTORY), _name(1))
        with open(_open(next(iter(_files()), first)), "wb", buffering=0) as file:
            file.write(b"\n%b\n" % msgspec.json.encode(receipt))  # The last line may be torn.


class Book:
    """The writer. Each core has files of its own, so none appends to a line that another tore."""

    def __init__(self) -> None:
        self.lost = 0
        self.problem: str | None = None  # Why the latest write failed
        self._prefix = os.urandom(4).hex()
        self._serials = itertools.count(1)
        self._encode = msgspec.json.Encoder().encode
        self._fd = -1
        self._size = 0
        self._full_at_s = 0.0

    def next_id(self) -> str:
        return f"{self._prefix}-{next(self._serials)}"

    def add(self, receipt: Receipt) -> None:
        """Never raises: what cannot be written is counted."""
        line = self._encode(receipt) + b"\n"
        try:
            if self._size > _FILE_MAX_BYTES or time.monotonic() > self._full_at_s:
                self._turn_page()
            if self.problem:
                line = b"\n" + line
            self._size += len(line)
            while line:
                line = line[os.write(self._fd, line) :]
            self.problem = None
        except OSError as error:
            self.lost += 1
            self.problem = error.strerror

    def _turn_page(self) -> None:
        directory = paths.private_dir(_DIRECTORY)
        files = _files()
        kept_bytes = itertools.accumulate(map(os.path.getsize, files))
        for path, total_bytes in zip(files, kept_bytes, strict=True):
            if total_bytes > _TOTAL_MAX_BYTES:
                os.unlink(path)
        serial = int(os.path.basename(files[0])[:8]) + 1 if files else 1
        fd = _open(os.path.join(directory, _name(serial)))
        if self._fd >= 0:
            os.close(self._fd)
        self._fd, self._size, self._full_at_s = fd, 0, time.monotonic() + _FILE_MAX_S


def newest_first(
    holding: Sequence[bytes] = (), after_s: float = 0.0, *, with_reads: bool = True
) -> Iterator[Receipt]:
    """Lines that lack one of `holding` may be skipped unread. So is one that a full disk tore."""
    closed = set()
    decode = msgspec.json.Decoder(Receipt).decode
    for path in _files():
        with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
            if os.fstat(file.fileno()).st_mtime < after_s:
                continue
            data = file.read()
            for line in _last_first(data, holding) if with_reads else _beyond_reads(data):
                try:
                    receipt = decode(line)
                except ValueError:
                    refuse_newer(path, line, FORMAT)
                    continue
                if receipt.format > FORMAT:
                    refuse_newer(path, line, FORMAT)
                if receipt.verdict != "open":
                    if receipt.effects != ("read",):
                        closed.add(receipt.id)
                    yield receipt
                elif receipt.id in closed:
                    closed.remove(receipt.id)
                else:
                    yield receipt


def _last_first(data: bytes, holding: Sequence[bytes]) -> Iterator[bytes]:
    """The lines with the rarest of `holding`. No other line is even split off."""
    rarest = min(holding, key=data.count) if len(holding) > 1 else next(iter(holding), b"{")
    start = len(data)
    while (at := data.rfind(rarest, 0, start)) >= 0:
        start, line = _line_at(data, at)
        yield line


def _beyond_reads(data: bytes) -> list[bytes]:
    found = re.finditer(rb'"effects":\[(?!"read"\])', data)
    return [_line_at(data, match.start())[1] for match in found][::-1]


def _line_at(data: bytes, at: int) -> tuple[int, bytes]:
    start, end = data.rfind(b"\n", 0, at) + 1, data.find(b"\n", at)
    return start, data[start:end] if end >= 0 else data[start:]


def expire(before_s: float) -> None:
    """Remove the files that hold nothing newer, but for the one that may be in use."""
    for path in _files()[1:]:
        with contextlib.suppress(FileNotFoundError):
            if os.path.getmtime(path) < before_s:
                os.unlink(path)


def _name(serial: int) -> str:
    return f"{serial:08}.jsonl"


def _open(path: str) -> int:
    return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)


def _files() -> list[str]:
    """Newest first. They are numbered, since the clock can step back."""
    try:
        names = os.listdir(paths.state(_DIRECTORY))
    except FileNotFoundError:
        return []
    ours = (name for name in names if name[:8].isdigit() and name[8:] == ".jsonl")
    return [paths.state(_DIRECTORY, name) for name in sorted(ours, reverse=True)]
