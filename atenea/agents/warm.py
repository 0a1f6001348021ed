"""The warm process that shipped agents are forked from, so that none pays for imports.

Its stdin is a socket. An `Order` arrives with the agent's three standard descriptors, and is
answered with `Forked` and a pidfd. `Exited` follows when the agent ends.
"""

from __future__ import annotations

import gc
import os
import select
import socket
import sys

import msgspec
from msgspec import Struct

from atenea.agents import shipped
from atenea_supervision import linux

MESSAGE_MAX_BYTES = 1 << 17


class Order(Struct, frozen=True):
    agent: str
    cwd: bytes
    env: dict[str, str]
    mark: int


class Forked(Struct, frozen=True, tag=True):
    pid: int  # 0 if it could not be, or for the first message, which says that it is ready.
    problem: str = ""


class Exited(Struct, frozen=True, tag=True):
    pid: int
    code: int


def serve() -> None:
    shipped.preload()
    gc.freeze()  # A collection in a child would copy every page that it visits.
    channel = socket.socket(fileno=0)
    channel.send(msgspec.json.encode(Forked(0)))
    poller = select.poll()
    poller.register(channel, select.POLLIN)
    agents: dict[int, int] = {}
    while True:
        for fd, _ in poller.poll():
            if fd in agents:
                poller.unregister(fd)
                os.close(fd)
                pid, status = os.waitpid(agents.pop(fd), 0)
                channel.send(msgspec.json.encode(Exited(pid, os.waitstatus_to_exitcode(status))))
                continue
            data, streams, _, _ = socket.recv_fds(channel, MESSAGE_MAX_BYTES, 3)
            if not data:
                return
            try:
                pid = _fork(msgspec.json.decode(data, type=Order), streams)
            except OSError as error:
                channel.send(msgspec.json.encode(Forked(0, str(error))))
            else:
                agents[pidfd := os.pidfd_open(pid)] = pid
                poller.register(pidfd, select.POLLIN)
                socket.send_fds(channel, [msgspec.json.encode(Forked(pid))], [pidfd])
            for stream in streams:
                os.close(stream)


def _fork(order: Order, streams: list[int]) -> int:
    if pid := os.fork():
        return pid
    code = 1
    try:
        os.setsid()
        linux.set_mark(order.mark)
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
        os.closerange(3, os.sysconf("SC_OPEN_MAX"))
        os.chdir(order.cwd)
        os.environ.update(order.env)
        code = shipped.main(order.agent)
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(code)


if __name__ == "__main__":
    serve()
