"""Writing files so that no reader, and no power cut, leaves half of one."""

import contextlib
import os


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
        with contextlib.suppress(FileNotFoundError):
            os.unlink(draft)
        raise


def sync_filesystem(directory: str) -> None:
    """For many new files, where a sync of each would take many times as long as their writing."""
    import ctypes

    fd = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        if ctypes.CDLL(None, use_errno=True).syncfs(fd):
            raise OSError(code := ctypes.get_errno(), os.strerror(code), directory)
    finally:
        os.close(fd)
