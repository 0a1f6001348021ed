"""The declared shape of an agent's result or a capability's payload."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

from atenea.settings.decode import Table
from atenea_wire.failure import Failure, invalid

_NAME = re.compile(r"[a-z][a-z0-9_]*")
_JSON_TYPES = {"string": "string", "int": "integer", "float": "number", "bool": "boolean"}
_TYPES = (*_JSON_TYPES, "string_list", "record", "record_list")
_WORDS = {
    str: "a string",
    int: "an integer",
    float: "a number",
    bool: "true or false",
    list: "a list",
    dict: "an object",
    type(None): "null",
}
_PYTHON_TYPES = {"string": str, "int": int, "float": float, "bool": bool, "record": dict}


class Field(Table, frozen=True):
    name: str
    type: str
    required: bool = False
    summary: str = ""
    enum: tuple[str, ...] = ()
    field: tuple[Field, ...] = ()

    def __post_init__(self) -> None:
        if problem := self._problem():
            raise ValueError(f'field "{self.name}": {problem}')
        refuse_repeated_fields(self.field)

    def _problem(self) -> str | None:
        record = self.type.startswith("record")
        if not _NAME.fullmatch(self.name):
            return "name: use lowercase letters, digits and _, and begin with a letter"
        if self.type not in _TYPES:
            return f'type: unknown type "{self.type}"; choose from {", ".join(_TYPES)}'
        if record and not self.field:
            return f"a {self.type} needs at least one nested `field`"
        if self.field and not record:
            return "only a record or a record_list takes a nested `field`"
        if self.enum and not self.type.startswith("string"):
            return "enum applies only to a string or a string_list"
        if len({word for word in self.enum if word.strip()}) < len(self.enum):
            return "enum: a value is blank or repeated"
        return None


def refuse_repeated_fields(fields: Iterable[Field]) -> None:
    """Raises ValueError, as a settings table expects."""
    seen = set()
    for field in fields:
        if field.name in seen:
            raise ValueError(f'field "{field.name}" is declared twice')
        seen.add(field.name)


def json_schema(fields: Sequence[Field]) -> dict[str, Any]:
    """The JSON schema of an object that holds these fields and no others."""
    return {
        "type": "object",
        "properties": {field.name: _property(field) for field in fields},
        "required": [field.name for field in fields if field.required],
        "additionalProperties": False,
    }


def _property(field: Field) -> dict[str, Any]:
    item = field.type.removesuffix("_list")
    schema: dict[str, Any]
    schema = json_schema(field.field) if item == "record" else {"type": _JSON_TYPES[item]}
    if field.enum:
        schema["enum"] = list(field.enum)
    if item != field.type:
        schema = {"type": "array", "items": schema}
    if field.summary:
        schema["description"] = field.summary
    return schema


def validate(fields: Sequence[Field], value: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """`value` without its nulls, and with whole floats in `int` fields as integers.

    Raises an `invalid_input` failure that names the field, like `matches[2].path`.
    """
    declared = {field.name: field for field in fields}
    clean = {}
    for name, item in value.items():
        if item is None:
            continue
        if name not in declared:
            known = ", ".join(declared) or "none"
            raise invalid(f'field "{prefix}{name[:80]}" is not declared (declared: {known})')
        clean[name] = _value(declared[name], item, prefix + name)
    for field in fields:
        if field.required and field.name not in clean:
            raise invalid(f'field "{prefix}{field.name}" is required')
    return clean


def _value(field: Field, value: object, path: str) -> object:
    item = field.type.removesuffix("_list")
    if item == field.type:
        return _item(field, item, value, path)
    if not isinstance(value, list):
        raise _wrong_type(path, list, value)
    if item == "string" and not field.enum and set(map(type, value)) <= {str}:
        return value  # There may be millions, and nothing else runs meanwhile.
    return [_item(field, item, each, f"{path}[{index}]") for index, each in enumerate(value)]


def _item(field: Field, kind: str, value: Any, path: str) -> object:
    wanted, given = _PYTHON_TYPES[kind], type(value)
    if given is float and not math.isfinite(value):
        raise invalid(f'field "{path}" is {value}, which JSON cannot carry')
    if wanted is int and given is float and value.is_integer():
        return int(value)
    if given is not wanted and (wanted, given) != (float, int):
        raise _wrong_type(path, wanted, value)
    if field.enum and value not in field.enum:
        raise invalid(f'field "{path}" must be one of {", ".join(field.enum)}, not {value[:80]!r}')
    return validate(field.field, value, f"{path}.") if wanted is dict else value


def _wrong_type(path: str, wanted: type, value: object) -> Failure:
    given = _WORDS.get(type(value), type(value).__name__)
    return invalid(f'field "{path}" must be {_WORDS[wanted]}, not {given}')
