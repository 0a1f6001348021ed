"""From a TOML file that a person wrote to typed structs, with errors that name the place.

Settings files and workflow plans both come through here. The messages do not name the file:
the caller adds it with `located`.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import msgspec
import tomli

from atenea.settings.values import Delay
from atenea_wire.failure import Failure, denied, invalid, not_found

T = TypeVar("T")
Document = dict[str, Any]

FILE_MAX_BYTES = 16 << 20
_UNKNOWN_MAX = 50
_TOML_WORDS = {"object": "table", "array": "list", "str": "string", "int": "integer"}
# What other tools call a key
_SYNONYMS = {
    **dict.fromkeys(("cmd", "command", "script"), "run"),
    **dict.fromkeys(("dependencies", "depends_on", "deps", "requires"), "needs"),
    **dict.fromkeys(("dir", "directory", "workdir", "working_dir"), "cwd"),
    "environment": "env",
    "name": "id",
}


class Table(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Base of every table that users write. Raise ValueError in `__post_init__` to refuse one."""


@contextmanager
def located(where: str) -> Iterator[None]:
    """Put `where` in front of the message of any failure raised inside."""
    try:
        yield
    except Failure as failure:
        raise Failure(failure.kind, f"{where}: {failure.message}") from None


def read_text(path: str, limit_bytes: int = FILE_MAX_BYTES) -> str:
    try:
        with open(path, "rb") as file:
            data = file.read(limit_bytes + 1)
    except FileNotFoundError:
        raise not_found("no such file") from None
    except PermissionError as error:
        raise denied(f"cannot be read: {error.strerror}") from None
    except OSError as error:
        raise invalid(f"cannot be read: {error.strerror}") from None
    if len(data) > limit_bytes:
        raise invalid(f"the file is larger than the limit of {limit_bytes >> 20} MiB")
    return as_text(data)


def as_text(data: bytes) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise invalid(f"line {line} is not UTF-8 text; save the file as UTF-8") from None


def parse_toml(text: str) -> Document:
    try:
        return tomli.loads(text)
    except tomli.TOMLDecodeError as error:
        if twice := re.fullmatch(r"Cannot declare \((.*?),?\) twice", error.msg):
            table = twice[1].replace("', '", ".").strip("'")
            raise invalid(
                f"line {error.lineno}: [{table}] is declared twice; move these keys under the first"
            ) from None
        start = error.doc.rfind("\n", 0, error.pos) + 1
        stray = error.doc[error.pos : error.pos + 1]
        # The line may hold a secret, so quote only what leads up to its value.
        key = re.match(r"[^=\n]{0,60}", error.doc[start:])
        note = f", at {key[0].strip()!r}" if key and key[0].strip() else ""
        if stray and not (stray.isascii() and (stray.isprintable() or stray == "\n")):
            note += f", which holds the character {stray!a}"
        raise invalid(f"not valid TOML: {error}{note}") from None
    except (RecursionError, ValueError) as error:
        raise invalid(f"not valid TOML: {error}") from None


def convert(document: Document, into: type[T]) -> T:
    """Type a parsed document. Unknown keys are refused together, at any depth."""
    try:
        return msgspec.convert(document, into, dec_hook=_parse_value)
    except msgspec.ValidationError:
        pass  # Only now is the slower walk worth its time.
    unknown: dict[str, str] = {}
    _tidy(document, msgspec.inspect.type_info(into), "", "", unknown)
    if unknown:
        listed = ", ".join(f"{key}{note}" for key, note in sorted(unknown.items()))
        more = " and perhaps more" if len(unknown) == _UNKNOWN_MAX else ""
        raise invalid(f"unknown key(s): {listed}{more}")
    try:
        return msgspec.convert(document, into, dec_hook=_parse_value)
    except msgspec.ValidationError as error:
        raise invalid(_explain(str(error), document, into)) from None


def nearest(word: str, choices: Iterable[str]) -> str | None:
    import difflib

    return next(iter(difflib.get_close_matches(word[:200].lower(), list(choices), 1)), None)


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A clause to append to a refusal of `word`, or nothing when no choice is close."""
    close = nearest(word, choices)
    return f'; did you mean "{close}"?' if close else ""


def refuse_repeats(what: str, names: Iterable[str]) -> None:
    seen = set()
    for name in names:
        if name in seen:
            raise invalid(f'{what} "{name}" is declared twice')
        seen.add(name)


def _parse_value(into: Any, written: object) -> object:
    """Any class with a `parse` method can be the type of a key."""
    return into.parse(written)


def _tidy(
    value: object, kind: msgspec.inspect.Type, path: str, owner: str, unknown: dict[str, str]
) -> None:
    """Collect the unknown keys under `value`, and drop durations written "" to mean omitted."""
    inspect = msgspec.inspect
    for option in _options(kind):
        if isinstance(option, inspect.CollectionType) and isinstance(value, list):
            for index, item in enumerate(value):
                _tidy(item, option.item_type, path, owner or _block(path, index, item), unknown)
        elif isinstance(option, inspect.StructType) and isinstance(value, dict):
            fields = {field.encode_name: field.type for field in option.fields}
            for key, item in list(value.items()):
                dotted = f"{path}.{key}" if path else key
                if key not in fields:
                    if dotted in unknown or len(unknown) == _UNKNOWN_MAX:
                        continue
                    note = "; ".join(filter(None, [owner and f"in {owner}", _hint(key, fields)]))
                    unknown[dotted] = f" ({note})" if note else ""
                elif item == "" and any(map(_is_duration, _options(fields[key]))):
                    del value[key]
                else:
                    _tidy(item, fields[key], dotted, owner, unknown)


def _hint(key: str, known: Collection[str]) -> str | None:
    if key == "args" and "command" in known:
        return 'write command = ["PROGRAM", "ARGUMENT", ...]'
    close = _SYNONYMS[key] if _SYNONYMS.get(key) in known else nearest(key, known)
    return close and f'did you mean "{close}"?'


def _options(kind: msgspec.inspect.Type) -> tuple[msgspec.inspect.Type, ...]:
    return kind.types if isinstance(kind, msgspec.inspect.UnionType) else (kind,)


def _is_duration(kind: msgspec.inspect.Type) -> bool:
    return isinstance(kind, msgspec.inspect.CustomType) and issubclass(kind.cls, Delay)


def _block(table: str, index: int, block: object) -> str:
    name = block.get("id", block.get("name")) if isinstance(block, dict) else None
    return f'{table} "{name}"' if isinstance(name, str) else f"{table} #{index + 1}"


def _explain(error: str, document: Document, into: type) -> str:
    """Restate msgspec's "Expected `int` - at `$.process[2].port`" in the file's own terms."""
    problem, _, place = error.partition(" - at `$.")
    problem = problem.replace(" | null", "").replace("Object missing required field", "missing key")
    problem = re.sub(r"(?<=[` ])(object|array|str|int)(?=`| \|)", _toml_word, problem)
    if problem.startswith(("Expected ", "Invalid ")):
        problem = problem[0].lower() + problem[1:]
    place = place.removesuffix("`")
    if problem.startswith("invalid enum value ") and (choices := _choices(into, place)):
        problem = f"{problem.removeprefix('invalid enum value ')} is not one of {choices}"
    if block := re.match(r"(\w+)\[(\d+)\]\.?", place):
        table, index = block[1], int(block[2])
        if (table, place[block.end() :]) == ("process", "command") and problem.endswith("`list`"):
            problem += "; the program's arguments go in `args`"
        parts = [_block(table, index, document[table][index]), place[block.end() :], problem]
    else:
        parts = [place, problem]
    return ": ".join(filter(None, parts))


def _choices(into: type, place: str) -> str:
    """The words that the key at msgspec's `place` may hold."""
    inspect = msgspec.inspect
    kinds = [inspect.type_info(into)]
    for step in re.findall(r"\w+(?![\d\]])|\[", place):
        options = [option for kind in kinds for option in _options(kind)]
        if step == "[":
            kinds = [o.item_type for o in options if isinstance(o, inspect.CollectionType)]
            kinds += [o.value_type for o in options if isinstance(o, inspect.DictType)]
        else:
            tables = (option for option in options if isinstance(option, inspect.StructType))
            kinds = [f.type for table in tables for f in table.fields if f.encode_name == step]
    words: list[object] = []
    for option in (option for kind in kinds for option in _options(kind)):
        if isinstance(option, inspect.LiteralType):
            words += option.values
        elif isinstance(option, inspect.EnumType):
            words += (member.value for member in option.cls)
    return ", ".join(f'"{word}"' for word in words)


def _toml_word(match: re.Match[str]) -> str:
    return _TOML_WORDS[match[0]]
