"""Receipts of commissions: one file each, replaced whole.

Most have passed, and a list of their names saves opening them. That list may lose any line at any
time, since a receipt that it does not name is simply read.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import time
from collections.abc import Iterable, Iterator

import msgspec

from atenea import paths
from atenea.commission.records import FORMAT, Receipt
from atenea.store.chores import SPARED_MAX
from atenea.store.files import private, remove, write_atomically
from atenea.store.formats import refuse_newer
from atenea.store.spool import read_from
from atenea_wire.failure import Failure, invalid, not_found, unavailable

_ID = re.compile(r"[0-9]{8}T[0-9]{6}-[0-9a-f]{32}")
_DRAFT_MAX_AGE_S = 3600
_PASSED = ("run", "passed")  # Which no backup holds


class _Ending(msgspec.Struct):
    format: int
    closed: bool
    verdict: str | None


_ENDING = msgspec.json.Decoder(_Ending)


def new_id() -> str:
    return f"{time.strftime('%Y%m%dT%H%M%S', time.gmtime())}-{os.urandom(16).hex()}"


def write(directory: str, receipt: Receipt, *, sync: bool) -> None:
    path, data = f"{directory}/{receipt.id}.json", msgspec.json.encode(receipt)
    try:
        write_atomically(path, data, sync=sync)
    except FileNotFoundError:
        os.makedirs(directory, mode=0o700, exist_ok=True)
        write_atomically(path, data, sync=sync)
    if receipt.closed and receipt.verdict == "ok":
        _note_passed([f"{receipt.id}.json"])


def read(directory: str, run_id: str, *, set_aside: bool = False) -> Receipt:
    """`set_aside` renames to `.torn` one that is not whole JSON, as a power cut can leave it."""
    path = f"{directory}/{run_id}.json"
    if not _ID.fullmatch(run_id) or not os.path.exists(path):
        raise not_found(f'no commission has the id "{run_id[:80]}"; see `atenea resume --list`')
    try:
        with open(path, "rb") as file:
            data = file.read()
    except OSError as error:
        raise unavailable(f"{path} cannot be read: {error.strerror}") from None
    refuse_newer(path, data, FORMAT)
    try:
        return msgspec.json.decode(data, type=Receipt)
    except msgspec.ValidationError as error:
        raise invalid(f"{path} is not a receipt that this version can resume: {error}") from None
    except ValueError:
        if set_aside:
            os.rename(path, f"{path}.torn")
        raise invalid(f"{path} is damaged: it is not whole JSON") from None


def newest_first(directory: str) -> Iterator[Receipt]:
    return _readable(directory, _ours(_names(directory)))


def resumable(directory: str, limit: int) -> list[Receipt]:
    """The newest of those that have not passed."""
    passed: list[str] = []

    def unfinished() -> Iterator[str]:
        for name in _ours(set(_names(directory)) - _known_passed()):
            if _passed(f"{directory}/{name}"):
                passed.append(name)
            else:
                yield name

    found = list(itertools.islice(_readable(directory, unfinished()), limit))
    _note_passed(passed)
    return found


def expire(directory: str, before_s: float) -> int:
    """Remove those last written before then, but for the newest that can be resumed.

    Drafts that a kill left go too.
    """
    from atenea.store.bulk import at_once

    known, names = _known_passed(), _names(directory)
    expired, spared = {}, 0
    for name in _ours(names):
        path = f"{directory}/{name}"
        with contextlib.suppress(Failure, FileNotFoundError):
            status = os.stat(path)
            if name.endswith(".tmp") and status.st_mtime < time.time() - _DRAFT_MAX_AGE_S:
                os.unlink(path)
            elif name.endswith(".json") and status.st_mtime < before_s:
                if name not in known and not _passed(path):
                    read(directory, name.removesuffix(".json"), set_aside=True)
                    if (spared := spared + 1) <= SPARED_MAX:
                        continue
                expired[name] = status.st_ino
    at_once(remove, [f"{directory}/{name}" for name in sorted(expired, key=expired.__getitem__)])
    if len(kept := known.intersection(names).difference(expired)) < len(known):
        with contextlib.suppress(OSError):
            write_atomically(paths.state(*_PASSED), _as_lines(kept), sync=False)
    return len(expired)


def _readable(directory: str, names: Iterable[str]) -> Iterator[Receipt]:
    for name in names:
        with contextlib.suppress(Failure):
            if name.endswith(".json"):
                yield read(directory, name.removesuffix(".json"))


def _known_passed() -> set[str]:
    return set(read_from(paths.state(*_PASSED)).decode(errors="replace").split())


def _note_passed(names: list[str]) -> None:
    with contextlib.suppress(OSError), open(paths.state(*_PASSED), "ab", 0, opener=private) as file:
        file.write(_as_lines(names))


def _as_lines(names: Iterable[str]) -> bytes:
    return "".join(f"{name}\n" for name in names).encode(errors="replace")


def _passed(path: str) -> bool:
    """Most have, and this tells so without building the whole receipt."""
    try:
        return _ENDING.decode(read_from(path)) == _Ending(FORMAT, True, "ok")
    except ValueError:
        return False


def _names(directory: str) -> list[str]:
    try:
        return os.listdir(directory)
    except (FileNotFoundError, NotADirectoryError):
        return []


def _ours(names: Iterable[str]) -> Iterator[str]:
    """Newest first. The directory may be the user's own, so only what bears an id is ours."""
    return filter(_ID.match, sorted(names, reverse=True))
