"""`each` and `needs`, which process blocks and workflow steps share."""

from __future__ import annotations

import graphlib
from collections.abc import Iterable, Mapping
from typing import Any

from atenea.settings.decode import Document
from atenea_wire.failure import invalid

Families = dict[str, tuple[str, ...]]


def fill(value: Any, placeholder: str, text: str) -> Any:
    """Replace a placeholder in every string of a parsed TOML value."""
    if isinstance(value, str):
        return value.replace(placeholder, text)
    if isinstance(value, list | tuple):
        return [fill(item, placeholder, text) for item in value]
    if isinstance(value, dict):
        return {
            fill(key, placeholder, text): fill(item, placeholder, text)
            for key, item in value.items()
        }
    return value


def expand_each(document: Document, table: str, limit: int, limit_bytes: int) -> Families:
    """Replace each block of `table` that has `each` with its copies, named ID-VALUE.

    Returns the copies' ids by the plain id, which stands for all of them.
    """
    blocks = document.get(table)
    if not isinstance(blocks, list) or not all(isinstance(block, dict) for block in blocks):
        return {}  # Typing the document names what is wrong.
    count = sum(len(b["each"]) if isinstance(b.get("each"), list) else 1 for b in blocks)
    if count > limit:
        raise invalid(f"{count:,} [[{table}]] entries are declared, and the limit is {limit:,}")
    families: Families = {}
    expanded = []
    copied_bytes = 0
    for block in blocks:
        if "each" not in block:
            expanded.append(block)
            continue
        name, values = block.get("id"), block.pop("each")
        if not isinstance(name, str):
            raise invalid(f"a [[{table}]] block with `each` needs an `id` that is a string")
        if not (isinstance(values, list) and values and all(type(v) in (str, int) for v in values)):
            raise invalid(f'{table} "{name}": each: write a list of strings, like ["3.11", "3.13"]')
        if name in families:
            raise invalid(f'{table} "{name}" is declared twice')
        copied_bytes += len(values) * _copy_size(block, values)
        if copied_bytes > limit_bytes:
            too_large = f"its copies make the file larger than {limit_bytes >> 20} MiB"
            raise invalid(f'{table} "{name}": each: {too_large}')
        copies = [fill(block, "{{each}}", str(v)) | {"id": f"{name}-{v}"} for v in values]
        families[name] = tuple(copy["id"] for copy in copies)
        expanded += copies
    document[table] = expanded
    for block in expanded:
        if isinstance(name := block.get("id"), str) and name in families:
            raise invalid(f'{table} "{name}" is declared twice')
    return families


def _copy_size(block: Document, values: list[str | int]) -> int:
    text = repr(block)
    return len(text) + text.count("{{each}}") * max(len(str(value)) for value in values)


def members(names: Iterable[str], families: Mapping[str, tuple[str, ...]]) -> tuple[str, ...]:
    """`names` with each plain id replaced by its copies, and no repeats."""
    return tuple(dict.fromkeys(copy for name in names for copy in families.get(name, (name,))))


def in_order(needs: Mapping[str, Iterable[str]]) -> list[str]:
    """The ids, each after all that it needs. A cycle is refused."""
    try:
        return list(graphlib.TopologicalSorter(needs).static_order())
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        shown = cycle if len(cycle) <= 12 else [*cycle[:6], "...", *cycle[-5:]]
        raise invalid(f"these wait for each other in a cycle: {' -> '.join(shown)}") from None
