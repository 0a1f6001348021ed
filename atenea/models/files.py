"""The tools that read and write a repository's files, inside its confinement."""

from __future__ import annotations

import asyncio
import codecs
import contextlib
import glob
import os
import stat
import sys
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace

from atenea.catalog.fields import Field
from atenea.confinement import PATH_MAX_CHARACTERS, Confinement, inside, is_sensitive
from atenea.models.toolbox import RESULT_MAX_CHARACTERS, Tool
from atenea.providers.contract import Ran
from atenea.providers.search.query import SNIFF_BYTES, is_utf16
from atenea.settings.load import Settings
from atenea_supervision.child import regardless
from atenea_supervision.spawner import Command
from atenea_wire.failure import denied, invalid, unavailable

_GLOB = (sys.executable, "-I", "-m", "atenea.models.globbing")
_LINE_MAX_CHARACTERS = 2000
# What is written to these would run, or would widen what the next agent may do.
_NEVER_WRITTEN = (".atenea", ".claude", ".codex", ".opencode", "opencode.json*", ".mcp.json")
_PATH = Field("file_path", "string", True, "Relative to the repository's root")


def hiding_more(settings: Settings, root: str) -> Settings:
    """These settings, with all that a model may not reach in this repository as sensitive.

    Git's directory holds credentials in its remotes, and programs in its hooks. The settings file
    holds secrets, and what agents are granted.
    """
    own = [settings.path] if settings.path else []
    hidden = (*settings.sensitive, ".git", *_patterns(root, (*_git_directories(root), *own)))
    security = replace(settings.file.security, sensitive=hidden)
    return replace(settings, file=replace(settings.file, security=security))


def _git_directories(root: str) -> Iterator[str]:
    """.git may be a link, or a file that names the directory."""
    yield (path := os.path.join(root, ".git"))
    if os.path.isfile(path):
        with contextlib.suppress(OSError), open(path, "rb") as file:
            named = file.read(PATH_MAX_CHARACTERS).partition(b"\0")[0]
            yield os.fsdecode(named.removeprefix(b"gitdir:").strip())


def _patterns(root: str, places: Iterable[str]) -> Iterator[str]:
    """For each of these that leads below the root, the pattern of where it leads."""
    root = os.path.realpath(root)
    for place in places:
        if relative := inside(root, os.path.realpath(os.path.join(root, place))):
            yield f"/{glob.escape(relative)}"


def lines_of(data: bytes) -> list[str]:
    text = data.decode("utf-16" if is_utf16(data) else "utf-8-sig", "replace")
    return text.removesuffix("\n").split("\n") if text else []


def reading(
    bounds: Confinement,
    run: Callable[[Command, bytes], Awaitable[Ran]],
    environment: Mapping[str, str],
) -> list[Tool]:
    async def read(arguments: dict[str, Any]) -> str:
        return await asyncio.to_thread(_read, bounds, arguments)

    async def listed(arguments: dict[str, Any]) -> str:
        job = msgspec.json.encode([arguments["pattern"], bounds.sensitive])
        ran = await run(Command(_GLOB, bounds.root, environment), job)
        if ran.code != 0:
            raise unavailable(f"the files could not be listed: {ran.err}")
        return ran.out.decode(errors="replace") or "No file matches."

    window = (
        Field("offset", "int", False, "The first line to show; default 1"),
        Field("limit", "int", False, "How many lines"),
    )
    pattern = Field("pattern", "string", True, "From the root, such as src/**/*.py")
    return [
        Tool("Read", "Read a text file, with line numbers.", (_PATH, *window), read),
        Tool("Glob", "List the files whose paths match a pattern.", (pattern,), listed),
    ]


def writing(bounds: Confinement, on_written: Callable[[str], None]) -> list[Tool]:
    async def save(how: Callable[..., str], arguments: dict[str, Any]) -> str:
        on_written(path := await asyncio.to_thread(how, bounds, arguments))
        return f"Saved {path}."

    async def change(how: Callable[..., str], arguments: dict[str, Any]) -> str:
        return await regardless(save(how, arguments))

    content = Field("content", "string", True)
    swap = (
        Field("old_string", "string", True, "Text that the file holds exactly once"),
        Field("new_string", "string", True),
    )
    return [
        Tool("Write", "Create or replace a file.", (_PATH, content), partial(change, _write), True),
        Tool(
            "Edit", "Replace one passage of a file.", (_PATH, *swap), partial(change, _edit), True
        ),
    ]


def _read(bounds: Confinement, arguments: dict[str, Any]) -> str:
    path, first = arguments["file_path"], max(1, arguments.get("offset", 1))
    data = bounds.read(path)
    if not is_utf16(data) and b"\0" in data[:SNIFF_BYTES]:
        raise invalid(f"{path} is not text")
    lines = lines_of(data)
    last = min(len(lines), first - 1 + max(1, arguments.get("limit", len(lines))))
    shown, room = [], RESULT_MAX_CHARACTERS - 2 * _LINE_MAX_CHARACTERS
    for number in range(first, last + 1):
        line = lines[number - 1].removesuffix("\r")
        more = " [line cut]" * (len(line) > _LINE_MAX_CHARACTERS)
        shown.append(f"{number}\t{line[:_LINE_MAX_CHARACTERS]}{more}")
        if (room := room - len(shown[-1]) - 1) < 0 and number < last:
            shown.append(f"[{len(lines):,} lines in all; go on with offset {number + 1}]")
            break
    return "\n".join(shown) or f"[{path} has {len(lines):,} lines]"


def _write(bounds: Confinement, arguments: dict[str, Any]) -> str:
    return _save(bounds, arguments["file_path"], arguments["content"].encode())


def _edit(bounds: Confinement, arguments: dict[str, Any]) -> str:
    path = arguments["file_path"]
    data = bounds.read(path)
    old, new = arguments["old_string"].encode(), arguments["new_string"].encode()
    if data.count(b"\r\n") == data.count(b"\n") > 0:  # `Read` showed it without them.
        old, new = (each.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n") for each in (old, new))
    if (times := data.removeprefix(codecs.BOM_UTF8).count(old) if old else 0) != 1:
        raise invalid(f"old_string must occur once in {path}, and it occurs {times} times")
    return _save(bounds, path, data.replace(old, new))


def _save(bounds: Confinement, path: str, data: bytes) -> str:
    """By renaming, so that a reader sees no half of it and a hard link leads nowhere else."""
    relative = bounds.resolve(path)
    spelled = os.path.relpath(os.path.join(bounds.root, path), bounds.root)
    linked = _patterns(bounds.root, (name.rstrip("*") for name in _NEVER_WRITTEN))
    never = (*_NEVER_WRITTEN, *linked)
    if any(is_sensitive(name, never) for name in (relative, spelled)):
        raise denied(f"{path} configures a program that runs here, so a model may not write it")
    target = os.path.join(bounds.root, relative)
    draft = os.path.join(os.path.dirname(target), f".atenea-{os.urandom(6).hex()}.tmp")
    try:
        mode = os.stat(target).st_mode if os.path.exists(target) else None
        if path.endswith("/") or (mode is not None and not stat.S_ISREG(mode)):
            raise invalid(f"{path} is not a regular file")
        os.makedirs(os.path.dirname(target), exist_ok=True)
        with open(draft, "xb") as file:
            try:
                if mode is not None:
                    os.fchmod(file.fileno(), stat.S_IMODE(mode))
                file.write(data)
                file.flush()
                os.replace(draft, target)
            except OSError:
                os.unlink(draft)
                raise
    except OSError as error:
        raise unavailable(f"{path} cannot be written: {error.strerror}") from None
    return relative
