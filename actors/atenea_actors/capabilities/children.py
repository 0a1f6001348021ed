"""Running a short-lived child for its output."""

from __future__ import annotations

import contextlib
import fcntl
import os
import signal

from atenea.providers.contract import Ran
from atenea_supervision.child import Drain, Stopping
from atenea_supervision.node import Node
from atenea_supervision.spawner import Command, Spawner, Unfit
from atenea_wire.failure import unavailable

_OUTPUT_MAX_BYTES = 32 << 20
_STDERR_KEPT_BYTES = 4096
_PIPE_BYTES = 1 << 20


async def run(spawner: Spawner, command: Command, stdin: bytes, shown_on: Node) -> Ran:
    """Its whole tree has ended when this returns, or is cancelled."""
    out, err = bytearray(), bytearray()

    def keep_output(data: bytes) -> None:
        if len(out) <= _OUTPUT_MAX_BYTES:
            out.extend(data)
        else:
            child.signal(signal.SIGKILL)

    def keep_errors(data: bytes) -> None:
        err.extend(data)
        del err[:-_STDERR_KEPT_BYTES]

    with contextlib.ExitStack() as kept:
        try:
            with contextlib.ExitStack() as lent:
                source = lent.enter_context(open(os.memfd_create("stdin"), "r+b"))
                source.write(stdin)
                source.seek(0)
                reader, writer = os.pipe()
                lent.callback(os.close, writer)
                kept.callback(Drain(reader, keep_output).close)
                with contextlib.suppress(PermissionError):  # The user's quota of pipe memory
                    fcntl.fcntl(reader, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
                stopping = Stopping(signal.SIGKILL, 0)
                child = spawner.spawn(
                    command, keep_errors, stopping, stdin=source.fileno(), stdout=writer
                )
        except (Unfit, OSError) as error:
            raise unavailable(str(error)) from None
        shown_on.child = child
        try:
            await child.wait()
        finally:
            if shown_on.child is child:
                shown_on.child = None
            await child.end_regardless()
    code = None if len(out) > _OUTPUT_MAX_BYTES else child.exit_code
    return Ran(code, bytes(out), err.decode(errors="replace").strip())
