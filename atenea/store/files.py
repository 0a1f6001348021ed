"""Writing a whole file so that no reader sees half of it."""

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
