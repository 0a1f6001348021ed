"""Loopback ports for managed processes."""

from __future__ import annotations

import errno
import socket
from collections.abc import Container

LOOPBACK = "127.0.0.1"


def listen(port: int) -> socket.socket:
    return socket.create_server((LOOPBACK, port), backlog=socket.SOMAXCONN)


def is_taken(port: int) -> bool:
    """By anything that a probe of this port could reach."""
    for family, host in ((socket.AF_INET, LOOPBACK), (socket.AF_INET6, "::1")):
        try:
            _bind(family, host, port)
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                return True
    return False


def pick(promised: Container[int]) -> int:
    """A free port. One that is `promised` is free only because its process has not bound it yet."""
    for _ in range(1000):
        if (port := _bind(socket.AF_INET, LOOPBACK, 0)) not in promised:
            return port
    raise OSError(errno.EADDRINUSE, "no port is free")


def _bind(family: int, host: str, port: int) -> int:
    with socket.socket(family) as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, bool(port))
        probe.bind((host, port))
        return int(probe.getsockname()[1])
