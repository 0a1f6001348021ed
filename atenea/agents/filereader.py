"""The `filereader` agent: one file's text, size and number of lines."""

from __future__ import annotations

from typing import Any, BinaryIO

from atenea.agents.verdicts import failed, incomplete
from atenea.confinement import Confinement
from atenea_wire.agent import Report, Subject, Task, Verdict
from atenea_wire.failure import Failure, Kind

CONTENT_MAX_BYTES = 256 << 10


def run(task: Task, subject: Subject | None, files: Confinement) -> Report:
    if not task.files:
        return failed("the task names no file to read", {})
    path = task.files[0]
    try:
        with files.open(path) as file:
            head, size, lines = measure(file, CONTENT_MAX_BYTES)
    except Failure as failure:
        return failed(failure.message, {}, failure.kind)
    result: dict[str, Any] = {"path": path, "content": "", "lines": lines, "bytes": size}
    if size > CONTENT_MAX_BYTES:
        problem = f"is larger than {CONTENT_MAX_BYTES >> 10} KiB"
    else:
        try:
            result["content"] = head.decode()
        except UnicodeDecodeError:
            problem = "is not UTF-8 text"
        else:
            notices = (f"only {path} was read: filereader reads the first file of its task",)
            return Report(Verdict.OK, result, notices=notices if len(task.files) > 1 else ())
    return incomplete(f"{path} {problem}, so it is counted only", result, Kind.INVALID_INPUT)


def measure(file: BinaryIO, head_bytes: int) -> tuple[bytes, int, int]:
    """The file's first `head_bytes`, its size, and its lines, counting an unterminated last one."""
    head = chunk = file.read(head_bytes)
    size = newlines = 0
    unterminated = False
    while chunk:
        size += len(chunk)
        newlines += chunk.count(b"\n")
        unterminated = not chunk.endswith(b"\n")
        chunk = file.read(head_bytes)
    return head, size, newlines + unterminated
