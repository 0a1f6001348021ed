"""Running a short-lived child for its output."""

from __future__ import annotations

import contextlib
import fcntl
import os
import signal
import time

from atenea.providers import gauge
from atenea.providers.contract import Peek, Ran
from atenea_supervision.child import Child, Stopping
from atenea_supervision.node import Node
from atenea_supervision.spawner import Command, Spawner, Unfit
from atenea_wire.failure import unavailable

_OUTPUT_MAX_BYTES = 32 << 20
_PAGE_BYTES = 64 << 10  # At most. A write that would pass the limit may stop this far short.
_STDERR_KEPT_BYTES = 4096
_PEEK_BYTES = 16 << 10


async def run(
    spawner: Spawner, command: Command, stdin: bytes, shown_on: Node, peek: Peek | None = None
) -> Ran:
    """Its whole tree has ended when this returns, or is cancelled.

    Its stdout is a file in memory that cannot grow: a pipe would wake the loop at each write.
    """
    err = bytearray()

    def keep_errors(data: bytes) -> None:
        err.extend(data)
        del err[:-_STDERR_KEPT_BYTES]

    with contextlib.ExitStack() as files:
        try:
            files.callback(os.close, source := os.memfd_create("stdin"))
            os.pwrite(source, stdin, 0)
            sealable = os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING
            files.callback(os.close, sink := os.memfd_create("stdout", sealable))
            os.ftruncate(sink, _OUTPUT_MAX_BYTES + _PAGE_BYTES)
            fcntl.fcntl(sink, fcntl.F_ADD_SEALS, fcntl.F_SEAL_GROW)
            stopping = Stopping(signal.SIGKILL, 0)
            child = spawner.spawn(command, keep_errors, stopping, stdin=source, stdout=sink)
        except (Unfit, OSError) as error:
            raise unavailable(str(error)) from None
        shown_on.child = child
        try:
            with gauge.following(child.pid):
                await (_watch(child, sink, peek) if peek else child.wait())
        finally:
            if shown_on.child is child:
                shown_on.child = None
            await child.end_regardless()
        out = os.pread(sink, os.lseek(sink, 0, os.SEEK_CUR), 0)
    code = None if len(out) >= _OUTPUT_MAX_BYTES else child.exit_code
    return Ran(code, out, err.decode(errors="replace").strip())


async def _watch(child: Child, sink: int, peek: Peek) -> None:
    """Until it exits. The looks grow apart, so that a long run has few."""
    shown, pause_s = 0, 0.0
    while not await child.wait(pause_s):
        size = min(_PEEK_BYTES, os.lseek(sink, 0, os.SEEK_CUR) - shown)
        if size:
            peek(os.pread(sink, size, shown))
        shown += size
        pause_s = 0 if size == _PEEK_BYTES else (time.monotonic() - child.started_s) / 16
