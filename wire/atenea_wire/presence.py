"""Whether a service runs, and where. A lock file says so, not the socket, which outlives a crash.

The keeper locks one byte of the file and the core another. They are POSIX locks: no child
inherits them, and a client can see who holds them without taking them.
"""

import fcntl
import os
import struct

SOCKET = "core.sock"
KEEPER, CORE = 0, 1
_LOCK = "service.lock"
_FLOCK = struct.Struct("hhqqi4x")


def holder(directory: str, role: int) -> int | None:
    """The pid in that role; 0 if it is in another pid namespace.

    Not for the service itself: closing the file would drop its locks.
    """
    try:
        fd = os.open(os.path.join(directory, _LOCK), os.O_RDONLY)
    except (FileNotFoundError, NotADirectoryError):
        return None
    try:
        query = _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, role, 1, 0)
        kind, _, _, _, pid = _FLOCK.unpack(fcntl.fcntl(fd, fcntl.F_GETLK, query))
    finally:
        os.close(fd)
    return None if kind == fcntl.F_UNLCK else int(pid)


def is_running(directory: str) -> bool:
    return holder(directory, KEEPER) is not None or holder(directory, CORE) is not None


class Presence:
    """The service's side of the lock file."""

    def __init__(self, directory: str) -> None:
        self._fd = os.open(os.path.join(directory, _LOCK), os.O_RDWR | os.O_CREAT, 0o600)

    def take(self, role: int, *, wait: bool = False) -> bool:
        try:
            fcntl.lockf(self._fd, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB), 1, role)
        except (BlockingIOError, PermissionError):
            return False
        return True

    def drop(self, role: int) -> None:
        fcntl.lockf(self._fd, fcntl.LOCK_UN, 1, role)


def address(directory_fd: int) -> str:
    """The socket, by way of its open directory: a socket's path may not pass 107 bytes."""
    return f"ipc:///proc/self/fd/{directory_fd}/{SOCKET}"
