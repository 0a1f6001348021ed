"""Receipts of commissions: one file each, replaced whole."""

from __future__ import annotations

import contextlib
import os
import re
import time
from collections.abc import Iterator

import msgspec

from atenea.commission.records import FORMAT, Receipt
from atenea.store.chores import SPARED_MAX
from atenea.store.files import write_atomically
from atenea.store.formats import refuse_newer
from atenea.store.spool import read_from
from atenea_wire.failure import Failure, invalid, not_found

_ID = re.compile(r"[0-9]{8}T[0-9]{6}-[0-9a-f]{32}")
_DRAFT_MAX_AGE_S = 3600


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


def read(directory: str, run_id: str, *, set_aside: bool = False) -> Receipt:
    """`set_aside` renames to `.torn` one that is not whole JSON, as a power cut can leave it."""
    path = f"{directory}/{run_id}.json"
    if not _ID.fullmatch(run_id) or not os.path.exists(path):
        raise not_found(f'no commission has the id "{run_id[:80]}"; see `atenea resume --list`')
    with open(path, "rb") as file:
        data = file.read()
    refuse_newer(path, data, FORMAT)
    try:
        return msgspec.json.decode(data, type=Receipt)
    except msgspec.ValidationError as error:
        raise invalid(f"{path} is not a receipt that this version can resume: {error}") from None
    except ValueError:
        if set_aside:
            os.rename(path, f"{path}.torn")
        raise invalid(f"{path} is damaged: it is not whole JSON") from None


def newest_first(directory: str, *, resumable: bool = False) -> Iterator[Receipt]:
    for name in _names(directory):
        with contextlib.suppress(Failure, FileNotFoundError):
            if name.endswith(".json") and not (resumable and _passed(f"{directory}/{name}")):
                yield read(directory, name.removesuffix(".json"))


def expire(directory: str, before_s: float) -> int:
    """Remove those last written before then, but for the newest that can be resumed.

    Drafts that a kill left go too.
    """
    removed, spared = 0, 0
    for name in _names(directory):
        path = f"{directory}/{name}"
        with contextlib.suppress(Failure, FileNotFoundError):
            written_s = os.path.getmtime(path)
            if name.endswith(".tmp") and written_s < time.time() - _DRAFT_MAX_AGE_S:
                os.unlink(path)
            elif name.endswith(".json") and written_s < before_s:
                if not _passed(path):
                    read(directory, name.removesuffix(".json"), set_aside=True)
                    if (spared := spared + 1) <= SPARED_MAX:
                        continue
                os.unlink(path)
                removed += 1
    return removed


def _passed(path: str) -> bool:
    """Most have, and this tells so without building the whole receipt."""
    try:
        return _ENDING.decode(read_from(path)) == _Ending(FORMAT, True, "ok")
    except ValueError:
        return False


def _names(directory: str) -> list[str]:
    """Newest first. The directory may be the user's own, so only what bears an id is ours."""
    try:
        return sorted(filter(_ID.match, os.listdir(directory)), reverse=True)
    except (FileNotFoundError, NotADirectoryError):
        return []
