"""A source text's syntax tree, within bounds: on some texts tree-sitter takes hours."""

from __future__ import annotations

import functools
import itertools
import mmap
import time
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tree_sitter import Node, Parser

_CPU_MAX_S = 5.0
_GROWTH_MAX_BYTES = 512 << 20
_WEIGH_EVERY = 256  # Reports of progress. Few files are long enough for so many.


class Excess(Exception):
    """Its words follow the name of the file."""


@functools.cache
def _parser(loader: str) -> Parser:
    from tree_sitter import Language, Parser

    module, _, function = loader.partition(".")
    return Parser(Language(getattr(import_module(module), function)()))


def root_of(text: bytes, loader: str) -> Node:
    """Slice `text` for what a node holds: its own `text` would copy all that follows it."""
    until_s, reports = time.process_time() + _CPU_MAX_S, itertools.count(1)
    soonest_s = time.monotonic() + _CPU_MAX_S  # This clock is read without a system call.
    sizes: list[int] = []
    excess = ""

    def must_stop(*_: object) -> bool:
        nonlocal excess
        if time.monotonic() > soonest_s and time.process_time() > until_s:
            excess = f"{_CPU_MAX_S:g} s"
        elif not next(reports) % _WEIGH_EVERY:
            sizes.append(_resident_bytes())
            if sizes[-1] - sizes[0] > _GROWTH_MAX_BYTES:
                excess = f"{_GROWTH_MAX_BYTES >> 20} MiB"
        return bool(excess)

    parser, view = _parser(loader), memoryview(text)
    try:
        return parser.parse(lambda at, _: view[at:], progress_callback=must_stop).root_node
    except ValueError:
        if not excess:
            raise
        _parser.cache_clear()  # It would resume this text, and holds on to its memory.
        raise Excess(f"takes more than the limit of {excess} to parse") from None


def _resident_bytes() -> int:
    with open("/proc/self/statm", "rb") as figures:
        return int(figures.read().split()[1]) * mmap.PAGESIZE
