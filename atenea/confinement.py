"""Which files of a repository may be read on behalf of an agent, a model or a chat."""

from __future__ import annotations

import fnmatch
import functools
import os
import re
import stat
from collections.abc import Iterable
from typing import BinaryIO

from atenea_wire.failure import denied, invalid, not_found, unavailable

READ_MAX_BYTES = 8 << 20
PATH_MAX_CHARACTERS = 4096
SENSITIVE = (
    ".env",
    ".env.*",
    ".npmrc",
    ".netrc",
    "*.pem",
    "*.key",
    "*.p12",
    "id_rsa",
    "id_ed25519",
    "*credentials*.json",
    "*service-account*.json",
)


def is_sensitive(relative: str, patterns: tuple[str, ...]) -> bool:
    """Whether a pattern covers this root-relative path, or a directory above it.

    A pattern without a slash is matched against names, and one with a slash against the path
    from the root. Case is ignored, and so is how an accent is composed.
    """
    relative = relative if relative.isascii() else _composed(relative)
    directory, _, name = relative.rpartition("/")
    names, paths, covered = _within(directory, patterns)
    if covered or names.match(name):
        return True
    return bool(paths and paths.match(f"/{relative}".replace("/", "//")))


@functools.lru_cache(maxsize=64)  # The rows of an answer come directory by directory.
def _within(
    directory: str, patterns: tuple[str, ...]
) -> tuple[re.Pattern[str], re.Pattern[str] | None, bool]:
    names, paths = _compiled(patterns)
    return names, paths, bool(directory) and any(map(names.match, directory.split("/")))


@functools.lru_cache(maxsize=64)
def _compiled(patterns: tuple[str, ...]) -> tuple[re.Pattern[str], re.Pattern[str] | None]:
    names, paths = [], []
    for written in patterns:
        pattern = (written if written.isascii() else _composed(written)).rstrip("/")
        if "/" not in pattern:
            names.append(pattern)
            continue
        pattern = "/" + pattern.removeprefix("./").lstrip("/")
        # Slashes are doubled here and in the path, so that each `**/` can be no directory at all.
        form = "/*/".join(part.replace("/", "//") for part in re.split(r"/(?:\*\*/)+", pattern))
        paths += [form, f"{form}/*"]
    return _any_of(names), _any_of(paths) if paths else None


def _composed(text: str) -> str:
    import unicodedata

    return unicodedata.normalize("NFC", text)


def _any_of(patterns: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, patterns)) or "(?!)", re.IGNORECASE)


def inside(root: str, path: str) -> str | None:
    """`path` relative to `root` if it lies there, by spelling alone. Both are absolute."""
    prefix = root.rstrip("/") + "/"
    return path[len(prefix) :] if f"{path}/".startswith(prefix) else None


class Confinement:
    """The regular files inside one root, but for the sensitive ones.

    Every refusal is a `Failure`: `permission_denied` for a path that is outside, sensitive or
    unreadable, `not_found`, or `invalid_input` for a directory, a device or too large a file.
    The refusal of an outside or sensitive path does not tell whether it exists.
    """

    def __init__(self, root: str, sensitive: tuple[str, ...] = SENSITIVE) -> None:
        self.root = os.path.realpath(root)
        self.sensitive = sensitive

    def resolve(self, path: str) -> str:
        """Where `path` leads, relative to the root. A link must be allowed at both ends."""
        if "\0" in path or len(path) > PATH_MAX_CHARACTERS:
            raise invalid(f"{path[:80]!r} is too long for a path, or holds a NUL character")
        written = os.path.join(self.root, path)
        relative = inside(self.root, os.path.realpath(written))
        if relative is None:
            raise denied(f"{path} is outside the repository")
        spelled = inside(self.root, os.path.normpath(written)) or os.path.basename(path)
        if any(is_sensitive(name, self.sensitive) for name in {relative, spelled}):
            raise denied(f"{path} is sensitive, and is never read")
        return relative

    def open(self, path: str) -> BinaryIO:
        real = os.path.normpath(os.path.join(self.root, self.resolve(path)))
        try:
            # O_PATH takes hold of a file without opening it, so a FIFO or a device does nothing.
            handle = os.open(real, os.O_PATH)
            try:
                held = f"/proc/self/fd/{handle}"
                if os.readlink(held) != real:
                    raise denied(f"{path} was replaced while it was being opened")
                mode = os.fstat(handle).st_mode
                if not stat.S_ISREG(mode):
                    what = "a directory" if stat.S_ISDIR(mode) else "not a regular file"
                    raise invalid(f"{path} is {what}")
                return open(held, "rb")
            finally:
                os.close(handle)
        except (FileNotFoundError, NotADirectoryError):
            raise not_found(f"{path} does not exist in {self.root}") from None
        except OSError as error:
            refuse = denied if isinstance(error, PermissionError) else unavailable
            raise refuse(f"{path} cannot be read: {error.strerror}") from None

    def read(self, path: str, limit_bytes: int = READ_MAX_BYTES) -> bytes:
        with self.open(path) as file:
            data = file.read(limit_bytes + 1)
        if len(data) > limit_bytes:
            raise invalid(f"{path} is larger than the limit of {limit_bytes:,} bytes")
        return data
