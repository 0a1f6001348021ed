"""Namespaces of our own: every process in sight is one that we started, and so is every port.

They also let a user who is not root mount a small disk, and choose the next pid.
"""

import os
import socket
import struct
import subprocess
import sys
from fcntl import ioctl

_UNSHARE = ["unshare", "--map-root-user", "--mount-proc", "--net", "--pid", "--kill-child"]
_SET_INTERFACE_FLAGS, _UP_AND_RUNNING = 0x8914, 0x41
_LAST_PID = "/proc/sys/kernel/ns_last_pid"


def enter():
    """Start this program again inside. Returns in the first child of the namespace's init."""
    if os.getpid() != 1 or "ENCLOSED" not in os.environ:
        os.execvpe(_UNSHARE[0], [*_UNSHARE, *sys.orig_argv], os.environ | {"ENCLOSED": "1"})
    if child := os.fork():
        while (ended := os.wait())[0] != child:  # The orphans of a killed keeper come here.
            pass
        os._exit(abs(os.waitstatus_to_exitcode(ended[1])))
    with socket.socket() as any_socket:
        ioctl(any_socket, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP_AND_RUNNING))


def give_next_child(pid):
    """Returns the last pid that was given out, to pass here afterwards with one added."""
    with open(_LAST_PID, "r+") as file:
        last = int(file.read())
        file.seek(0)
        file.write(str(pid - 1))
    return last


class Disk:
    """A file system in memory, which can be filled to its last byte."""

    _SIZE_BYTES = 2 << 30

    def __init__(self, path):
        self.path = path
        self._ballast = path / "ballast"
        path.mkdir(parents=True)
        options = f"size={self._SIZE_BYTES},mode=700"
        subprocess.run(["mount", "-t", "tmpfs", "-o", options, "chaos", path], check=True)

    def used_bytes(self):
        found = os.statvfs(self.path)
        return (found.f_blocks - found.f_bfree) * found.f_frsize

    def fill(self):
        while not self._resize(self.used_bytes() + (1 << 20)):  # It may have grown meanwhile.
            pass
        with open(self._ballast, "wb", buffering=0) as ballast:
            try:
                while True:
                    ballast.write(bytes(1 << 16))
            except OSError:
                pass

    def free(self):
        assert self._resize(self._SIZE_BYTES)
        self._ballast.unlink()

    def unmount(self):
        subprocess.run(["umount", "--lazy", self.path], check=True)

    def _resize(self, size_bytes):
        words = ["mount", "-o", f"remount,size={size_bytes}", "--options-mode=ignore", self.path]
        return subprocess.run(words, capture_output=True).returncode == 0
