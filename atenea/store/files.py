"""Writing files so that no reader, and no power cut, leaves half of one."""

import contextlib
import os


def private(path: str, flags: int) -> int:
    """An `opener` for `open`."""
    return os.open(path, flags, 0o600)


def write_atomically(path: str, data: bytes, *, sync: bool = True, mode: int = 0o600) -> None:
    draft = f"{path}.{os.getpid()}.tmp"
    try:
        with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(data)
            if sync:
                file.flush()
                os.fsync(file.fileno())
        os.replace(draft, path)
    except BaseException:
        remove(draft)
        raise


def remove(*paths: str) -> None:
    """Those that are there."""
    for path in paths:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)


def copy_to(target: str, source_fd: int) -> int:
    """With its time, which says when it expires and whether it has changed. Returns its size."""
    changed_ns, size = os.fstat(source_fd).st_mtime_ns, 0
    fd = os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        while sent := os.sendfile(fd, source_fd, size, 1 << 30):
            size += sent
        os.utime(fd, ns=(changed_ns, changed_ns))
    finally:
        os.close(fd)
    return size


def sync_filesystem(directory: str) -> None:
    """For many new files, where a sync of each would take many times as long as their writing."""
    import ctypes

    fd = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        if ctypes.CDLL(None, use_errno=True).syncfs(fd):
            raise OSError(code := ctypes.get_errno(), os.strerror(code), directory)
    finally:
        os.close(fd)
