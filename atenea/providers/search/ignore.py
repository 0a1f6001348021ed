"""Ignore files, read as ripgrep reads them."""

from __future__ import annotations

import codecs
import contextlib
import os
import re
from collections.abc import Collection

import re2

from atenea import paths

_TOKEN = re.compile(
    rb"\\.|\[[!^]?\]?[^\]]*\]|(?<![^/])\*\*(?:/|(?P<everything>\Z))|\*+|.", re.DOTALL
)
_EXCLUDES = re.compile(rb"^\s*excludesfile\s*=\s*\"?(.+?)\"?\s*$", re.IGNORECASE | re.MULTILINE)
_FILES = (b".rgignore", b".ignore", b".gitignore")  # Strongest first
_MARKERS = frozenset((*_FILES, b".git"))


class Patterns:
    """One ignore file, in which the last pattern that matches decides."""

    def __init__(self, text: bytes, directory: bytes) -> None:
        self._skip = len(directory.rstrip(b"/")) + 1
        lines = text.removeprefix(codecs.BOM_UTF8).split(b"\n")
        rules = [rule for line in reversed(lines) if (rule := _rule(line.removesuffix(b"\r")))]
        options = re2.Options()  # With a backtracking engine, a few stars could stall a search.
        options.encoding, options.dot_nl = re2.Options.Encoding.LATIN1, True
        options.log_errors, options.max_mem = False, 256 << 20
        self._set = re2.Set.FullMatchSet(options)
        self._rules: list[tuple[bool, bool]] = []
        for regex, negated, directories_only in rules:
            with contextlib.suppress(re2.error):  # Such as an unclosed bracket
                self._set.Add(regex)
                self._rules.append((negated, directories_only))
        self._set.Compile()

    def verdict(self, path: bytes, is_directory: bool) -> bool | None:
        """True to ignore it, False to keep it, and None if no pattern matches."""
        for index in sorted(self._set.Match(path[self._skip :]) or ()):
            negated, directories_only = self._rules[index]
            if is_directory or not directories_only:
                return not negated
        return None


def _rule(line: bytes) -> tuple[bytes, bool, bool] | None:
    """Its regular expression, whether it is negated, and whether it is only for directories."""
    if not line.endswith(b"\\ "):
        line = line.rstrip()
    if not line or line.startswith(b"#"):
        return None
    negated, directories_only = line.startswith(b"!"), line.endswith(b"/")
    glob = line.removeprefix(b"!").removesuffix(b"/")
    regex = _translate(glob.removeprefix(b"/") if b"/" in glob else b"**/" + glob)
    return regex, negated, directories_only


def _translate(glob: bytes) -> bytes:
    parts, choosing = [], False
    for match in _TOKEN.finditer(glob):
        token = match[0]
        if token == b"**/":
            parts.append(b"(?:.*/)?")
        elif match["everything"] is not None:
            parts.append(b".+")
        elif token.startswith(b"*"):
            parts.append(b"[^/]*")
        elif token in (b"?", b"{") or (choosing and token in (b",", b"}")):
            parts.append({b"?": b"[^/]", b"{": b"(?:", b",": b"|", b"}": b")"}[token])
            choosing = token == b"{" or (choosing and token != b"}")
        elif token == b"\\":  # It escapes nothing, so the line is void.
            parts.append(b"(")
        elif token.startswith(b"["):
            negated = token[1:2] in (b"!", b"^")
            members = re.escape(token[1 + negated : -1]).replace(b"\\-", b"-")
            parts.append(b"[" + b"^" * negated + members + b"]" if members else b"(")
        else:
            parts.append(re.escape(token[-1:]))
    return b"".join(parts)


class Rules:
    """All the ignore files that bear on one directory."""

    def __init__(self, kinds: tuple[tuple[Patterns, ...], ...], user: tuple[Patterns, ...]) -> None:
        self._kinds = kinds  # As `_FILES`, then git's own; in each, the deepest first.
        self._user = user
        self._in_order = [each for kind in kinds for each in kind]
        self._in_git = False

    @classmethod
    def above(cls, directory: bytes, root: bytes) -> Rules:
        """Those of every directory that holds `directory`, and the user's own."""
        rules = cls(((), (), (), ()), _load(_user_file(), root))
        parts = directory.split(b"/")
        for depth in range(1, len(parts)):
            parent = b"/".join(parts[:depth]) or b"/"
            present = [name for name in _MARKERS if os.path.lexists(os.path.join(parent, name))]
            rules = rules.enter(parent, present)
        return rules

    def enter(self, directory: bytes, names: Collection[bytes]) -> Rules:
        if _MARKERS.isdisjoint(names):
            return self
        *kinds, git = self._kinds
        if b".git" in names:  # A nested repository answers to no outer one.
            kinds[2], git = (), _load(_exclude_file(directory), directory) + self._user
        in_git = self._in_git or b".git" in names
        for index, name in enumerate(_FILES):
            if name in names and (in_git or name != b".gitignore"):
                kinds[index] = _load(os.path.join(directory, name), directory) + kinds[index]
        entered = Rules((*kinds, git), self._user)
        entered._in_git = in_git
        return entered

    def ignores(self, path: bytes, is_directory: bool) -> bool:
        for patterns in self._in_order:
            if (verdict := patterns.verdict(path, is_directory)) is not None:
                return verdict
        return False


def _load(path: bytes, directory: bytes) -> tuple[Patterns, ...]:
    return (Patterns(text, directory),) if (text := _read(path)) else ()


def _read(path: bytes) -> bytes:
    with contextlib.suppress(OSError, ValueError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return file.read()
    return b""


def _exclude_file(directory: bytes) -> bytes:
    git = os.path.join(directory, b".git")
    if (pointer := _read(git)).startswith(b"gitdir: "):  # A worktree
        git = os.path.join(directory, pointer[8:].strip())
        git = os.path.join(git, _read(os.path.join(git, b"commondir")).strip())
    return os.path.join(git, b"info/exclude")


def _user_file() -> bytes:
    git = os.path.join(os.fsencode(paths.config_home()), b"git")
    for config in (os.path.expanduser(b"~/.gitconfig"), os.path.join(git, b"config")):
        if match := _EXCLUDES.search(_read(config)):
            return os.path.expanduser(match[1])
    return os.path.join(git, b"ignore")
