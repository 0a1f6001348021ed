"""What a translator hands back, and how it becomes TOML."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any

import tomli_w
from msgspec import Struct

from atenea.render.text import harmless
from atenea_wire.failure import invalid

_NAME_MAX = 120  # Leaves room in an id for the number that tells two equal names apart.
_SERVER_NAME_MAX = 58
_PREFIX_MAX = 60
_LINE_MAX = 88


class Block(Struct):
    name: str  # As the source has it. `assign_ids` derives the id.
    keys: dict[str, Any]
    notes: list[str] = []
    needs: list[int] = []  # Positions in `Draft.blocks`.
    table: str = "process"
    remarks: dict[str, str] = {}  # A comment to end a key's line with
    commented_out: bool = False


class Draft(Struct):
    """Notes are printed, so they name options and variables and never quote a value."""

    blocks: list[Block]
    notes: list[str] = []  # Those that concern no one block.


def as_id(name: str) -> str:
    unaccented = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", name))
    cleaned = re.sub(r"[^\w.@+-]+", "-", unaccented, flags=re.ASCII)
    return cleaned.lstrip(".@+-")[:_NAME_MAX] or "unnamed"


def id_prefix(written: str) -> str:
    """What `--prefix` puts before each id: joined by a dash, unless it ends in a separator."""
    if written and (as_id(written) != written or len(written) > _PREFIX_MAX):
        raise invalid(
            f"--prefix {written!r}: use letters, digits and _ . @ + -, begin with a letter or "
            f"digit, and keep it to {_PREFIX_MAX} characters"
        )
    return f"{written}-" if written[-1:].isalnum() else written


def assign_ids(blocks: Sequence[Block], prefix: str) -> list[str]:
    """A valid, distinct id for each block. A name that is one already is never displaced."""
    wanted = [_wanted_id(block, prefix) for block in blocks]
    renamed = [id_ != prefix + block.name for id_, block in zip(wanted, blocks, strict=True)]
    ids, taken = list(wanted), set(wanted)
    last_number: dict[str, int] = {}
    for index in sorted(range(len(blocks)), key=renamed.__getitem__):
        block, base = blocks[index], wanted[index]
        if base in last_number:
            while ids[index] in taken:
                last_number[base] += 1
                ids[index] = f"{base}-{last_number[base]}"
            taken.add(ids[index])
            block.notes.insert(0, f'renamed from "{block.name}": the id "{base}" is taken')
            continue
        last_number[base] = 1
        if renamed[index]:
            block.notes.insert(0, f'renamed from "{block.name}", which is not a valid id')
    return ids


def _wanted_id(block: Block, prefix: str) -> str:
    id_ = prefix + as_id(block.name)
    if block.table == "mcp_server":
        return re.sub(r"[.@+]+", "-", id_)[:_SERVER_NAME_MAX]
    return id_[:_NAME_MAX]


def one_line(note: str) -> str:
    """Fit for a terminal and for a TOML comment."""
    return harmless(note).replace("\n", " ")


def to_toml(draft: Draft, ids: Sequence[str], source: str) -> str:
    # The empty first line ends a last line that the receiving file left open.
    lines = ["", *_comments([f"Imported from {source}", *draft.notes])]
    for block, id_ in zip(draft.blocks, ids, strict=True):
        needs = {"needs": [ids[index] for index in block.needs]} if block.needs else {}
        body = [f"[[{block.table}]]"]
        for key, value in ({"id": id_} | block.keys | needs).items():
            body += _assignments({key: value})
            body[-1] += f"  # {block.remarks[key]}" if key in block.remarks else ""
        lines += ["", *_comments(block.notes), *(_comments(body) if block.commented_out else body)]
    return "\n".join(lines) + "\n"


def _comments(notes: Sequence[str]) -> list[str]:
    return [f"# {one_line(note)}" for note in notes]


def _assignments(keys: dict[str, Any], parent: str = "") -> Iterator[str]:
    """Tables become dotted keys, so a key that the user adds at the end stays in the block."""
    for key, value in keys.items():
        name = parent + (key if re.fullmatch(r"[\w-]+", key, re.ASCII) else _scalar(key))
        if isinstance(value, dict):
            yield from _assignments(value, f"{name}.")
        elif isinstance(value, list):
            items = [_scalar(item) for item in value]
            line = f"{name} = [{', '.join(items)}]"
            tall = [f"{name} = [", *(f"    {item}," for item in items), "]"]
            yield from [line] if len(line) <= _LINE_MAX else tall
        else:
            yield f"{name} = {_scalar(value)}"


def _scalar(value: object) -> str:
    written = tomli_w.dumps({"v": value}).removeprefix("v = ").removesuffix("\n")
    if written.isprintable():
        return written
    # TOML lets through some characters that a terminal obeys.
    return "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in written)
