"""The syntax of a supervisord.conf: sections, includes, `%(name)s` and `environment`."""

from __future__ import annotations

import configparser
import glob
import os
import platform
import re
import shlex
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeVar

from atenea.imports.quoting import MARK, reference, references
from atenea.imports.source import read_source
from atenea.settings.decode import located
from atenea_wire.failure import invalid

T = TypeVar("T")
Names = Mapping[str, str | int]

_FORMAT = re.compile(r"%(?:(%)|\((\w+)\)([-+ #0]*\d{0,3}(?:\.\d{1,3})?[a-zA-Z]))?", re.ASCII)


class Option(NamedTuple):
    value: str
    here: str  # The directory of the file that holds it.


Options = dict[str, Option]


class Section:
    """One section's options. It remembers which were read, so that the rest can be named."""

    def __init__(self, options: Options, names: Names, notes: list[str]) -> None:
        self.names = dict(names)
        self.notes = notes
        self._options = options
        self._read: set[str] = set()

    def unread(self) -> list[str]:
        return [key for key in self._options if key not in self._read]

    def text(self, key: str, default: str = "") -> str:
        """Expanded, with the environment's variables left as references."""
        self._read.add(key)
        value, here = self._options.get(key, Option(default, ""))
        if "%(host_node_name)" in value:
            self.notes.append(f"{key}: %(host_node_name)s is fixed at this machine's name")
        with located(key):
            return expand(value, self.names | {"here": here})

    def value(self, key: str, default: str, parse: Callable[[str], T], expected: str) -> T:
        """For what settings cannot leave open: variables take the values that they have now."""
        text = self.text(key, default)
        for name in references(text):
            if name not in os.environ:
                raise invalid(f"{key}: depends on {name}, which is not set; set it and try again")
            text = text.replace(reference(name), os.environ[name])
            self.notes.append(f"{key}: fixed at what {name} held during the import")
        try:
            return parse(text.strip())
        except (KeyError, ValueError):
            raise invalid(f"{key}: must be {expected}") from None

    def number(self, key: str, default: int) -> int:
        return self.value(key, str(default), _whole_number, "a whole number")

    def flag(self, key: str, default: str) -> bool:
        return self.value(key, default, boolean, "true or false")

    def environment(self, text: str) -> dict[str, str]:
        """Parse an `environment` value. Its variables are `%(ENV_NAME)s` from then on."""
        table = _pairs(text)
        self.names |= {f"ENV_{name}": value for name, value in table.items()}
        return table


def boolean(text: str) -> bool:
    return configparser.RawConfigParser.BOOLEAN_STATES[text.lower()]


def expand(text: str, names: Names) -> str:
    def value(match: re.Match[str]) -> str:
        percent, name, form = match.groups()
        if percent:
            return "%"
        if name is None:
            raise invalid("a % begins no %(name)s; write %% for a percent sign")
        known = platform.node() if name == "host_node_name" else names.get(name)
        if known is None and not re.fullmatch(r"ENV_[A-Za-z_]\w*", name):
            raise invalid(f"%({name}) is not a name that supervisord expands here")
        known = reference(name.removeprefix("ENV_")) if known is None else known
        try:
            if form == "s" or MARK not in str(known):
                return f"%{form}" % known
        except (TypeError, ValueError):
            pass
        raise invalid(f"%({name}){form} cannot be expanded; write %({name})s")

    return _FORMAT.sub(value, text)


def read_sections(text: str, path: str, notes: list[str]) -> dict[str, Options]:
    """The file with its includes. A later option replaces an earlier one of the same section."""
    sections = _parse(text, path)
    for included in _included(sections.pop("include", {}), path, notes):
        with located(included):
            more = _parse(read_source(included), included)
        if more.pop("include", None):
            notes.append(f"[include] in {included}: not carried: supervisord does not follow it")
        for title, options in more.items():
            sections.setdefault(title, {}).update(options)
    defaults = sections.pop("DEFAULT", {})
    return {title: defaults | options for title, options in sections.items()}


def _parse(text: str, path: str) -> dict[str, Options]:
    # [DEFAULT] spans files, so here it is read as an ordinary section.
    parser = configparser.RawConfigParser(
        inline_comment_prefixes=(";", "#"), strict=False, default_section=MARK
    )
    # configparser's own messages quote the line, which may hold a secret.
    try:
        parser.read_string(text)
    except configparser.MissingSectionHeaderError as error:
        raise invalid(f"line {error.lineno} comes before any [section]") from None
    except configparser.ParsingError as error:
        raise invalid(
            f"line {error.errors[0][0]} is not a [section], a key=value or an indented continuation"
        ) from None
    here = os.path.dirname(path)
    return {
        title: {key: Option(value, here) for key, value in parser.items(title)}
        for title in parser.sections()
    }


def _included(options: Options, path: str, notes: list[str]) -> list[str]:
    if unknown := [key for key in options if key != "files"]:
        notes.append(f"[include] {', '.join(unknown)}: not carried: supervisord ignores it")
    here = glob.escape(os.path.dirname(path))
    files = []
    for written in options["files"].value.split() if "files" in options else ():
        remarks: list[str] = []
        with located("[include]"):
            section = Section({"files": Option(written, here)}, {}, remarks)
            pattern = section.value("files", "", str, "a pattern")
        matches = sorted(filter(os.path.isfile, glob.glob(os.path.join(here, pattern))))
        if not matches:
            remarks.append(f"{written}: not carried: it matches no file")
        notes += [f"[include] {remark}" for remark in remarks]
        files += [os.path.abspath(match) for match in matches]
    return [file for file in files if file != path]


def _whole_number(text: str) -> int:
    if not 0 <= (number := int(text)) < 10**9:
        raise ValueError(text)
    return number


def _pairs(text: str) -> dict[str, str]:
    """supervisord knows no escapes here, takes any mark for the comma, and peels every quote."""
    lexer = shlex.shlex(text)
    lexer.wordchars += f"/.+-():{MARK}"
    advice = 'write NAME="value",NAME="value"'
    try:
        tokens = list(lexer)
    except ValueError:
        raise invalid(f"environment: a quote is not closed; {advice}") from None
    names, signs, values = tokens[0::4], tokens[1::4], tokens[2::4]
    if len(names) != len(values) or set(signs) - {"="}:
        raise invalid(f"environment: not a list of pairs; {advice}")
    if MARK in "".join(names):
        raise invalid("environment: the name of a variable cannot come from another variable")
    return {name: value.strip("\"'") for name, value in zip(names, values, strict=True)}
