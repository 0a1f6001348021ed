"""Finding `PATH:N` and `Line N of PATH` in prose, and checking each against its file."""

from __future__ import annotations

import functools
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from enum import StrEnum

from msgspec import Struct

from atenea.confinement import Confinement, is_sensitive
from atenea_wire.failure import Failure, Kind, not_found

_SKIPPED = frozenset(
    {".git", "node_modules", "dist", "build", ".next", "target", "vendor", ".turbo"}
)
_LINE_MAX_DIGITS = 15

_URL = re.compile(r"(?<![\w+])[\w+]++://[^\s`<>\"')\]]*+")
_PATH = r"[\w./-]++"
_CITATION = re.compile(
    rf"\bline\s++(?P<number>[0-9]++)\s++of\s++`?(?P<of>{_PATH})"
    rf"|(?<![\w./-])(?P<path>{_PATH})`?:(?P<line>[0-9]++)",
    re.IGNORECASE,
)
_SPAN = re.compile(r"(?<!`)(`++)((?>(?:[^`]++|(?!\1)`++)+))\1(?!`)")
_FILE_NAME = re.compile(r"[\w./-]*\.[A-Za-z]{1,5}")
_CONVENTIONAL = re.compile(
    r"(?:Make|GNUmake|Docker|Container|Jenkins|Vagrant|Proc|Gem|Rake|Just|Pip|Brew|Caddy)file"
    r"|README|LICENSE|CHANGELOG|CODEOWNERS|\.[a-z]{3,}"
)
_HOST = re.compile(r"(?://)?[\w.-]+\.(?:com|net|org|edu|gov|io|dev|app|ai|co|cloud|local|lan|test)")
_VERSION_OR_TIME = re.compile(r"[^:]+:[0-9]+(?:\.[0-9]|[^\W\d_])|\w+:[0-9]{1,2}:[0-5][0-9]\b")


class Outcome(StrEnum):
    EXISTENCE_ONLY = "existence_only"
    CONTENT_CHECKED = "content_checked"
    MISMATCHED = "mismatched"
    UNRESOLVED = "unresolved"


class Evidence(Struct, frozen=True, omit_defaults=True):
    cited_path: str
    line: int
    outcome: Outcome
    resolved_path: str | None = None
    quote: str | None = None


class Audit(Struct):
    """The two lists of sentences never hold a file's own text."""

    evidence: list[Evidence] = []
    uncited_fields: list[str] = []
    mismatched: list[str] = []
    unresolved: list[str] = []


class _Citation(Struct, frozen=True):
    path: str
    line: int
    start: int
    end: int


def audit(result: Mapping[str, object], files: Confinement) -> Audit:
    """Check every citation in the result's non-blank top-level strings."""
    found = Audit()
    tree = _Tree(files)
    for name, prose in sorted(result.items()):
        if not isinstance(prose, str) or not prose.strip():
            continue
        before = len(found.evidence)
        for text in prose.split("\n"):
            cited = list(_citations(text, tree))
            quote = _quote(text, cited[0]) if len(cited) == 1 else None
            found.evidence += [_check(citation, quote, tree, found) for citation in cited]
        if len(found.evidence) == before:
            found.uncited_fields.append(name)
    return found


def _citations(text: str, tree: _Tree) -> Iterator[_Citation]:
    text = _URL.sub(lambda url: " " * len(url[0]), text)
    for match in _CITATION.finditer(text):
        path = match["path"] or match["of"].rstrip(".")
        if not any(map(str.isalpha, path)):
            continue  # A time, a ratio or an IP address.
        if not _names_a_file(path):
            # `note:3` and `Makefile:3` differ only in what the repository holds.
            if match["path"] and _VERSION_OR_TIME.match(text, match.start()):
                continue
            if not tree.knows(path):
                continue
        digits = (match["line"] or match["number"]).lstrip("0")[:_LINE_MAX_DIGITS]
        yield _Citation(path, int(digits or 0), *match.span())


def _names_a_file(path: str) -> bool:
    """Whether the spelling alone says so. Such a citation counts even if it leads nowhere."""
    if _CONVENTIONAL.fullmatch(os.path.basename(path)):
        return True
    return _FILE_NAME.fullmatch(path) is not None and not _HOST.fullmatch(path)


def _quote(text: str, citation: _Citation) -> str | None:
    """The one span in backticks that is neither the citation nor a file's name."""
    quotes = []
    for span in _SPAN.finditer(text):
        inner = span[2].strip()
        apart = span.end() <= citation.start or span.start() >= citation.end
        if apart and inner and inner != citation.path and not _names_a_file(inner):
            quotes.append(inner)
    return quotes[0] if len(quotes) == 1 else None


def _check(citation: _Citation, quote: str | None, tree: _Tree, found: Audit) -> Evidence:
    place = f"{citation.path}:{citation.line}"
    try:
        resolved, lines = tree.find(citation.path)
    except Failure as failure:
        found.unresolved.append(f"{place}: {failure.message}")
        return Evidence(citation.path, citation.line, Outcome.UNRESOLVED, None, quote)
    outcome = Outcome.MISMATCHED
    if not 1 <= citation.line <= len(lines):
        extent = f"ends at line {len(lines)}" if lines else "is empty"
        found.mismatched.append(f"{place}: there is no such line, as {resolved} {extent}")
    elif quote is None:
        outcome = Outcome.EXISTENCE_ONLY
    elif _agree(quote, lines[citation.line - 1]):
        outcome = Outcome.CONTENT_CHECKED
    else:
        found.mismatched.append(f"{place}: that line does not read `{quote[:200]}`")
    return Evidence(citation.path, citation.line, outcome, resolved, quote)


def _agree(quote: str, line: str) -> bool:
    quote, line = " ".join(quote.split()), " ".join(line.split())
    return bool(line) and (quote in line or line in quote)


class _Tree:
    def __init__(self, files: Confinement) -> None:
        self._files = files
        self._lines = functools.lru_cache(maxsize=16)(self._read_lines)

    def knows(self, path: str) -> bool:
        """Whether a name that does not look like a file's is meant as one."""
        if top := re.match(r"/?[^/]+/", path):
            return os.path.isdir(os.path.join(self._files.root, top[0]))
        if path.startswith("/"):
            return False  # A route, like `/health:200`.
        try:
            as_written = os.path.join(self._files.root, self._files.resolve(path))
        except Failure:
            return True  # Sensitive, or a link out. Whether it exists is not for the answer.
        # A plain word is not taken for some file that has its name deep in the tree.
        plain = path.isalpha() and (path.islower() or path.istitle())
        return os.path.isfile(as_written) or (not plain and path in self._by_name)

    def find(self, path: str) -> tuple[str, list[str]]:
        """The file as written or else the only one of that name: its path and its lines."""
        # A path that may not be read is refused here, and no namesake stands in for it.
        relative = self._files.resolve(path)
        try:
            return relative, self._lines(relative)
        except Failure as failure:
            if failure.kind is not Kind.NOT_FOUND:
                raise
        namesakes = self._by_name.get(os.path.basename(path), [])
        if len(namesakes) != 1:
            several = f", and {len(namesakes)} files have that name" if namesakes else ""
            raise not_found(f"no such file{several}")
        return self._files.resolve(namesakes[0]), self._lines(namesakes[0])

    def _read_lines(self, path: str) -> list[str]:
        lines = self._files.read(path).decode("utf-8-sig", "replace").split("\n")
        return lines if lines[-1] else lines[:-1]  # A final newline ends a line; it starts none.

    @functools.cached_property
    def _by_name(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for directory, directories, names in os.walk(self._files.root):
            directories[:] = [name for name in directories if name not in _SKIPPED]
            relative = os.path.relpath(directory, self._files.root)
            if not is_sensitive(relative, self._files.sensitive):
                for name in names:
                    found[name].append(os.path.normpath(os.path.join(relative, name)))
        return dict(found)
