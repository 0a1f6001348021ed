"""Sending work to the service, or to a tree that the command builds for itself.

Either way the command is a thin client, so this module imports only pyzmq.
"""

from __future__ import annotations

import contextlib
import os
import signal
from binascii import b2a_base64
from collections.abc import Callable, Iterator
from typing import Any

from atenea import paths
from atenea.cli import terminal, thin
from atenea_wire import frames, presence
from atenea_wire.client import Call, NotRunning
from atenea_wire.failure import invalid

# Given each DATA frame. What it returns, if anything, is sent back: the answer to a question.
OnData = Callable[[bytes], bytes | None]
_OWN_TREE_PATIENCE_S = 300.0  # Ending what a killed owner left can take a whole stop_grace.


def perform(
    config: str | None,
    op: str,
    fields: dict[str, Any],
    on_data: OnData = lambda _: None,
    *,
    detach: bool = False,
    owner: str | None = None,
) -> int:
    """Send a `Work` request, print what comes back, and return its exit code.

    Ctrl-C sends `frames.CANCEL` and waits for the end; a second one does not wait.
    With `detach`, a tree of the command's own stays until its work is done.
    `owner` is the directory of a tree to try first, whatever settings it runs on.
    """
    config = paths.named_settings(config)
    fields = {**fields, "caller": caller(), "config": config}
    if owner:
        with contextlib.suppress(NotRunning), Call(owner, op, fields | {"config": None}) as call:
            return _follow(call, on_data)
    with contextlib.suppress(NotRunning), Call(paths.state("run"), op, fields) as call:
        if (code := _follow(call, on_data)) != frames.DECLINED:
            return code
    with (
        _own_tree(config, detach) as directory,
        Call(directory, op, fields, _OWN_TREE_PATIENCE_S) as call,
    ):
        return _follow(call, on_data)


def confirm(question: bytes) -> bytes:
    """An `OnData` for a request that asks before it acts."""
    os.write(2, question + b" [y/N] ")
    return frames.YES if os.read(0, 256).strip().lower() in (b"y", b"yes") else frames.NO


def _follow(call: Call, on_data: OnData) -> int:
    def read() -> int:
        for kind, payload in call:
            if kind != frames.DATA:
                thin.show(kind, payload)
            elif (answer := on_data(payload)) is not None:
                call.send(answer)
        return call.exit_code or 0

    try:
        return read()
    except KeyboardInterrupt:
        call.send(frames.CANCEL)
        return read()


def caller() -> dict[str, Any]:
    try:
        cwd = os.getcwdb()
    except FileNotFoundError:
        raise invalid("the current directory no longer exists") from None
    env = b"".join(b"%s=%s\0" % pair for pair in os.environb.items())
    raw_cwd, raw_env = (b2a_base64(raw, newline=False).decode() for raw in (cwd, env))
    return {"raw_cwd": raw_cwd, "raw_env": raw_env, "screen": terminal.screen()}


@contextlib.contextmanager
def _own_tree(config: str | None, detach: bool) -> Iterator[str]:
    import zmq

    from atenea.cli import service

    zmq.Context.instance().term()  # Its threads would not survive the fork.
    # Not our own stderr: whoever reads that would wait for a detached tree to close it.
    stderr = os.memfd_create("stderr")
    pid, directory = service.start_own_tree(config, stderr)
    try:
        yield directory
    except NotRunning:
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        os.write(2, os.pread(stderr, 1 << 16, 0))
        os._exit(max(1, code))
    except BaseException:
        detach = False
        raise
    finally:
        if not detach:
            if presence.is_running(directory):
                os.kill(pid, signal.SIGTERM)
            os.waitpid(pid, 0)
