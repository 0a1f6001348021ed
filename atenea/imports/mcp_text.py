"""The placeholders of MCP clients, restated as Atenea's. No variable is read."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from msgspec import Struct

from atenea.imports.quoting import filled, reference
from atenea.settings.mcp import PROJECT

_PLACEHOLDER = re.compile(
    r"\$\{(?:(?P<kind>env|input):(?!-))?(?P<name>[\w./-]+)(?P<default>:-[^{}]*)?\}"
    r"|\{env:(?P<opencode>\w+)\}"
    r"|\$(?P<bare>[A-Za-z_]\w*)"
    r"|(?P<foreign>\{file:|\$\{(?:config|command|workspaceFolder):|\{\{project\}\})",
    re.ASCII,
)
_VARIABLE = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_PROJECT_NAMES = ("workspaceFolder", "workspaceRoot", "CLAUDE_PROJECT_DIR", "CLAUDE_PLUGIN_ROOT")


class NotCarried(Exception):
    """Why a whole server is left out. It quotes no value."""


class Origin(Struct, frozen=True):
    project: str | None  # Where the client starts the file's servers; None: in any project.
    expands: bool  # Codex fills nothing in.
    bare_variables: bool = False  # Gemini also fills in $NAME.


class Restater:
    """For the texts of one server."""

    def __init__(self, origin: Origin) -> None:
        self.origin = origin
        self.needed: dict[str, None] = {}  # The variables that have no default, in order
        self.inputs: dict[str, str] = {}  # The variable for each thing that VS Code asks for

    def text(self, text: str, *, script: bool = False) -> str:
        """A shell's `script` is not filled in by Atenea, so its own syntax stays as it is."""
        if "\0" in text or any("\ud800" <= character <= "\udfff" for character in text):
            raise NotCarried("it holds a NUL or half a Unicode character")
        spelled: list[str] = []

        def mark(match: re.Match[str]) -> str:
            if (spelling := self._spell(match, script)) is None:
                return match[0]
            spelled.append(spelling)
            return spelling if script else reference("_")

        marked = _PLACEHOLDER.sub(mark, text)
        if script:
            return marked
        spellings = iter(spelled)
        return re.sub(r"\$\$\{|\$\{_\}", lambda m: _restore(m[0], spellings), filled(marked))

    def variable(self, name: str) -> str:
        self.needed[name] = None
        return f"${{{name}}}"

    def _spell(self, match: re.Match[str], script: bool) -> str | None:
        """None for what is only text."""
        if match["foreign"] and (self.origin.expands or match["foreign"] == PROJECT):
            raise NotCarried(f"settings have no way to say its {match['foreign']} placeholder")
        if not self.origin.expands or (match["bare"] and not self.origin.bare_variables):
            return None
        name = match["name"] or match["opencode"] or match["bare"]
        if match["kind"] == "input":
            self.inputs[name] = re.sub(r"\W|^(?=\d)", "_", name).upper()
            return self.variable(self.inputs[name])
        if name in _PROJECT_NAMES:
            return "${PWD}" if script else filled(self.origin.project or PROJECT)
        if name == "workspaceFolderBasename" and self.origin.project and not script:
            return filled(os.path.basename(self.origin.project))
        if name in ("pathSeparator", "/"):
            return "/"
        if name == "userHome":
            return "${HOME}"
        if not _VARIABLE.fullmatch(name):
            return None
        if match["default"] or name == "HOME" or (script and not match["kind"]):
            return f"${{{name}{match['default'] or ''}}}"
        return self.variable(name)


def _restore(found: str, spellings: Iterator[str]) -> str:
    return found if found == "$${" else next(spellings)
