"""`config import`: another tool's file as blocks for Atenea's settings."""

from __future__ import annotations

import os
from collections.abc import Collection
from typing import Protocol

from msgspec import Struct

from atenea.imports import mcp_file, mcp_review, procfile, supervisord
from atenea.imports.draft import Draft, assign_ids, id_prefix, one_line, to_toml
from atenea.imports.source import read_source
from atenea.settings import load
from atenea.settings.decode import located
from atenea_wire.failure import Failure, invalid


class Translator(Protocol):
    def recognises(self, name: str, text: str) -> bool: ...

    def read(self, text: str, path: str) -> Draft: ...


class Translation(Struct, frozen=True):
    toml: str  # Fit to append to any settings file.
    notes: list[str]  # What was not carried, or changed on the way. One line each.


# The first that recognises a file translates it.
TRANSLATORS: tuple[Translator, ...] = (mcp_file, supervisord, procfile)


def translate(
    path: str,
    prefix: str = "",
    *,
    probe: mcp_review.Prober | None = None,
    grant: Collection[str] = (),
) -> Translation:
    """Nothing is written, and nothing runs but through `probe`. `grant` is what chats hold."""
    prefix = id_prefix(prefix)
    path = os.path.abspath(os.path.expanduser(path))
    with located(f"import {path}"):
        text = read_source(path)
        # A pipe has no directory of its own, so the caller's stands in.
        piped = path.startswith(("/dev/stdin", "/dev/fd/", "/proc/self/fd/"))
        origin = os.path.abspath("stdin") if piped else path
        translator = _translator(os.path.basename(origin), text)
        if probe and translator is not mcp_file:
            raise invalid("--probe applies only to an MCP client's settings")
        draft = translator.read(text, origin)
        ids = assign_ids(draft.blocks, prefix)
        if translator is mcp_file:
            mcp_review.review(draft, ids, probe, grant)
        toml = to_toml(draft, ids, path)
        _check(toml)
    notes = draft.notes + [
        f"{id_}: {note}"
        for id_, block in zip(ids, draft.blocks, strict=True)
        for note in block.notes
    ]
    return Translation(toml, [one_line(note) for note in notes])


def _translator(name: str, text: str) -> Translator:
    for translator in TRANSLATORS:
        if translator.recognises(name, text):
            return translator
    raise invalid(
        "it holds no [program:NAME] sections, `name: command` lines or MCP servers; "
        "`config import` reads a Procfile, a supervisord.conf or an MCP client's settings"
    )


def _check(toml: str) -> None:
    try:
        load.parse(load.read(None) + toml, None)
    except Failure as failure:
        problem = failure.message.removeprefix(f"settings {load.BUILTIN}: ")
        raise invalid(f"the result would not load: {problem}") from None
