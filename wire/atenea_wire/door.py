"""The service's ROUTER socket, which lasts as long as the core."""

from __future__ import annotations

import contextlib
import os
import stat

import zmq

from atenea_wire import presence
from atenea_wire.failure import unavailable

MESSAGE_MAX_BYTES = 128 << 20
_LINGER_MS = 250


class Door:
    """The caller must hold the service lock: binding takes the socket from anyone who has it."""

    def __init__(self, directory: str) -> None:
        path = os.path.join(directory, presence.SOCKET)
        with contextlib.suppress(FileNotFoundError):
            if not stat.S_ISSOCK(os.lstat(path).st_mode):  # libzmq would replace whatever it is.
                raise unavailable(f"{path} is not a socket; move it out of the way")
        self._directory_fd = os.open(directory, os.O_PATH)
        self.socket = socket = zmq.Context().socket(zmq.ROUTER)
        socket.router_mandatory = 1
        socket.sndhwm = socket.rcvhwm = 64
        socket.maxmsgsize = MESSAGE_MAX_BYTES
        socket.backlog = 1024
        socket.setsockopt(zmq.IPC_FILTER_UID, os.geteuid())
        socket.bind(presence.address(self._directory_fd))
        os.chmod(path, 0o600)

    def close(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(presence.SOCKET, dir_fd=self._directory_fd)
        self.socket.close(_LINGER_MS)
        self.socket.context.term()
        os.close(self._directory_fd)
