"""The backups that exist, and turning one back into a state root."""

from __future__ import annotations

import calendar
import contextlib
import os
import re
import time

import msgspec

from atenea.confinement import inside
from atenea.settings.upkeep import BASE_NAME
from atenea.store.files import sync_filesystem
from atenea.store.formats import refuse_newer
from atenea.store.spool import Spool, read_from
from atenea_wire import presence
from atenea_wire.failure import invalid, not_found, unavailable

FORMAT = 1
MANIFEST = "backup.json"
NAME_FORMAT = "%Y%m%dT%H%M%SZ"
PREVIOUS, CURRENT = ".atenea-previous", ".atenea-current"
_GAPS_SHOWN = 3


class Gap(msgspec.Struct, frozen=True):
    """A file that could not be copied."""

    why: str
    copy_of: str | None  # The backup whose copy stands in for it


class Manifest(msgspec.Struct):
    format: int = FORMAT
    files: int = 0
    size_bytes: int = 0
    # What each database's files were like when it was copied, to tell if it has changed since.
    databases: dict[str, list[tuple[int, int, int]]] = {}
    gaps: dict[str, Gap] = {}

    @property
    def flaw(self) -> str | None:
        said = [
            f"{name} could not be copied ({gap.why}), so "
            + (f"its copy of {gap.copy_of} stands in" if gap.copy_of else "it is missing")
            for name, gap in self.gaps.items()
        ]
        more = [f"and {len(said) - _GAPS_SHOWN:,} more"] * (len(said) > _GAPS_SHOWN)
        return "; ".join(said[:_GAPS_SHOWN] + more) or None


class Listed(msgspec.Struct, frozen=True):
    name: str
    path: str
    age_s: int
    files: int
    size_bytes: int
    flaw: str | None


def names(directory: str) -> list[str]:
    """Newest first. The directory may be shared, so only what has a manifest is ours."""
    try:
        found = os.listdir(directory)
    except OSError:  # Taking one will say why.
        return []
    dated = (name for name in found if taken_at(name) is not None)
    return sorted((n for n in dated if os.path.isfile(f"{directory}/{n}/{MANIFEST}")), reverse=True)


def taken_at(name: str) -> int | None:
    match = re.fullmatch(r"(\d{4})(0[1-9]|1[012])(\d\d)T(\d\d)(\d\d)(\d\d)Z", name, re.ASCII)
    return calendar.timegm(tuple(map(int, match.groups()))) if match else None


def manifest(backup: str) -> Manifest:
    data = read_from(path := os.path.join(backup, MANIFEST))
    refuse_newer(path, data, FORMAT)
    with contextlib.suppress(ValueError):
        return msgspec.json.decode(data, type=Manifest)
    return Manifest()


def describe(directory: str) -> list[Listed]:
    rows = []
    for name in names(directory):
        found = manifest(path := os.path.join(directory, name))
        age_s = round(time.time() - (taken_at(name) or 0))
        rows.append(Listed(name, path, age_s, found.files, found.size_bytes, found.flaw))
    return rows


def restore(directory: str, name: str, target: str, *, replace: bool) -> None:
    """`target` appears whole or not at all. The copies are its own, never links."""
    from atenea.store import bulk, runs

    if name not in names(directory):
        raise not_found(f'there is no backup "{name}" in {directory}; see `atenea backup list`')
    source = os.path.join(directory, name)
    expected = manifest(source).files
    real = os.path.realpath(directory)
    if inside(real, target) is not None or inside(target, real) is not None:
        raise invalid(f"{target} holds the backups, or lies among them; restore elsewhere")
    _refuse_live(target)
    occupied = os.path.lexists(target) and not (os.path.isdir(target) and not os.listdir(target))
    if occupied and not replace:
        raise invalid(f"{target} exists; --replace keeps it as {target}{PREVIOUS}")
    if occupied:
        _refuse_retained(target + PREVIOUS, target)
    draft = f"{target}.atenea-partial"
    try:
        bulk.remove_tree(draft)
        found = bulk.copy_tree(source, draft) - 1
        os.unlink(os.path.join(draft, MANIFEST))
        if found < expected:
            raise invalid(f"{source} has {found:,} of its {expected:,} files; choose another")
        runs.mark_restored(draft)
        sync_filesystem(draft)
        _refuse_live(target)
        if occupied:
            os.rename(target, target + PREVIOUS)
        os.rename(draft, target)
    except OSError as error:
        raise unavailable(f"{name} was not restored: {error}") from None
    finally:
        with contextlib.suppress(OSError):
            bulk.remove_tree(draft)


def put_in_place(root: str, base: str, receipts: str) -> list[str]:
    """Move out of a restored root what the settings keep elsewhere, and say what was done.

    Nothing there is replaced, since `promote` could not bring it back.
    """
    import shutil

    def move(source: str, target: str) -> None:
        os.makedirs(os.path.dirname(target), mode=0o700, exist_ok=True)
        os.rename(shutil.move(source, f"{target}.{os.getpid()}.tmp"), target)

    said, ours, theirs = [], Spool(f"{root}/{BASE_NAME}"), Spool(base)
    if inside(root, os.path.realpath(base)) is None and os.path.exists(ours.base):
        if any(map(os.path.lexists, (base, f"{base}.wal"))):
            said.append(
                f"the base at {base} was NOT replaced; move it away and restore again to use "
                "the backup's"
            )
        else:
            theirs.create()
            if os.path.exists(ours.summary):  # Otherwise the next flush writes it.
                move(ours.summary, theirs.summary)
            move(ours.base, base)
            said.append(f"the base is back at {base}")
    if inside(root, os.path.realpath(receipts)) is None and os.path.isdir(runs := f"{root}/runs"):
        lost = [name for name in os.listdir(runs) if not os.path.lexists(f"{receipts}/{name}")]
        for name in lost:
            move(f"{runs}/{name}", f"{receipts}/{name}")
        said += [f"the missing receipts are back in {receipts}"] * bool(lost)
    return said


def promote(target: str) -> None:
    """Undo a replacing restore."""
    if not os.path.lexists(target + PREVIOUS):
        raise not_found(f"there is no {target}{PREVIOUS} to bring back")
    _refuse_live(target)
    if os.path.lexists(target):
        _refuse_retained(target + CURRENT, target)
        os.rename(target, target + CURRENT)
    os.rename(target + PREVIOUS, target)


def retained(target: str) -> str:
    """What `discard` would delete. Of two, the one that a promotion set aside is the older."""
    for path in (target + CURRENT, target + PREVIOUS):
        if os.path.lexists(path):
            if not os.path.lexists(target):
                raise invalid(f"{target} is missing, so {path} may be the only copy")
            _refuse_live(path)
            return path
    raise not_found(f"there is no {target}{PREVIOUS} or {target}{CURRENT} to discard")


def _refuse_retained(path: str, target: str) -> None:
    if os.path.lexists(path):
        raise invalid(
            f"{path} is in the way; `atenea backup discard {target} --confirm` deletes it"
        )


def _refuse_live(root: str) -> None:
    run = os.path.join(root, "run")
    if presence.is_running(run):
        raise unavailable(f"a service is running on {root}; stop it with `atenea shutdown`")
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        if any(presence.is_running(tree.path) for tree in os.scandir(f"{run}/commands")):
            raise unavailable(f"a command is working in {root}; wait for it to end")
