"""The settings files of MCP clients: where each keeps its servers, and for which directory."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from atenea import jsonc, paths
from atenea.confinement import inside
from atenea.imports.draft import Draft
from atenea.imports.mcp_entry import ENDPOINT_KEYS, translate_entry
from atenea.imports.mcp_text import NotCarried, Origin
from atenea.settings.decode import parse_toml
from atenea_wire.failure import invalid

SERVERS_MAX = 1000
# Claude, Cursor, Gemini and most others; Codex; VS Code; Zed; OpenCode.
_TABLES = ("mcpServers", "mcp_servers", "servers", "context_servers", "mcp")
_JSON_START = re.compile(r"\s*(\{|//|/\*)")
_CODEX_TABLE = re.compile(r"^[ \t]*+\[?[ \t]*+mcp_servers[ \t]*[.\]]", re.MULTILINE)
_EDITOR_FOLDERS = (".vscode", ".cursor", ".gemini", ".codex", ".zed", ".roo", ".kiro", ".opencode")


class _Object(dict[str, Any]):
    """Remembers the keys written twice, of which JSON keeps the last."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        counts = Counter(key for key, _ in pairs) if len(self) < len(pairs) else {}
        self.repeated = [key for key, count in counts.items() if count > 1]


def recognises(name: str, text: str) -> bool:
    return _is_json(name, text) or _CODEX_TABLE.search(text) is not None


def read(text: str, path: str) -> Draft:
    if not text.strip():
        raise invalid("nothing to import: the file is empty")
    is_json = _is_json(os.path.basename(path), text)
    document = jsonc.parse(text, _Object) if is_json else parse_toml(text)
    if not isinstance(document, dict):
        raise invalid('nothing to import: it is not a JSON object with "mcpServers"')
    draft = Draft([])
    entries = list(_entries(document, _origin(path, is_json), draft.notes))
    if len(entries) > SERVERS_MAX:
        raise invalid(f"it has more servers than the limit of {SERVERS_MAX:,}")
    for name, entry, origin in entries:
        try:
            block = translate_entry(name, entry, origin)
        except NotCarried as reason:
            draft.notes.append(f"{name}: not carried: {reason}")
        else:
            block.notes += _repeats(entry, "") + _repeats(entry.get("env"), "env.")
            draft.blocks.append(block)
    if not draft.blocks:
        tables = ", ".join(f'"{table}"' for table in _TABLES)
        why = "; ".join(draft.notes[:10]) if entries else f"it has no server under {tables}"
        raise invalid(f"nothing to import: {why}")
    return draft


def _is_json(name: str, text: str) -> bool:
    return name.lower().endswith((".json", ".jsonc")) or _JSON_START.match(text) is not None


def _origin(path: str, is_json: bool) -> Origin:
    directory, name = os.path.split(path)
    parent, folder = os.path.split(directory)
    home = os.path.expanduser("~")
    for_user = name != ".mcp.json" and (
        (inside(home, path) or "").startswith(".")
        or inside(paths.config_home(), path) is not None
        or name == "claude_desktop_config.json"
    )
    project = None if for_user else parent if folder in _EDITOR_FOLDERS else directory
    return Origin(project, expands=is_json, bare_variables=folder == ".gemini")


def _entries(
    document: dict[str, Any], origin: Origin, notes: list[str]
) -> Iterator[tuple[str, Any, Origin]]:
    others = []
    notes += _repeats(document, "")
    for key, value in document.items():
        if key == "mcp" and isinstance(value, dict) and not _is_server(value.get("servers", {})):
            value = value.get("servers", value)  # Inside VS Code's settings.json
        if key in _TABLES and isinstance(value, dict):
            notes += _repeats(value, "")
            yield from ((name, entry, origin) for name, entry in value.items())
        elif key == "projects" and origin.expands and isinstance(value, dict):  # ~/.claude.json
            for directory, project in value.items():
                if isinstance(project, dict) and isinstance(project.get("mcpServers"), dict):
                    own = {"mcpServers": project["mcpServers"]}
                    yield from _entries(own, Origin(directory, expands=True), notes)
        elif _is_server(value) and not document.keys() & _TABLES:  # A plugin's bare table
            yield key, value, origin
        elif key != "$schema":
            others.append(key)
    if others:
        listed = ", ".join(others[:20]) + (f" and {len(others) - 20} more" * (len(others) > 20))
        notes.append(f"{listed}: not carried: not a table of MCP servers")


def _is_server(value: object) -> bool:
    return isinstance(value, dict) and any(
        isinstance(value.get(key), str | list) for key in ENDPOINT_KEYS
    )


def _repeats(table: object, path: str) -> list[str]:
    repeated = table.repeated if isinstance(table, _Object) else []
    return [f"{path}{key}: written twice; only the last is carried" for key in repeated]
