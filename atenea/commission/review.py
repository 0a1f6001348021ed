"""What is checked of every answer, whoever gave it."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec

from atenea.catalog.fields import Field, validate
from atenea.catalog.model import Capability
from atenea.confinement import Confinement, inside, is_sensitive
from atenea.permissions import Effect
from atenea.providers.search.query import listed
from atenea_wire.failure import Failure, denied

_FINITE = Annotated[float, msgspec.Meta(ge=-sys.float_info.max, le=sys.float_info.max)]
_TYPES: dict[str, Any] = {"string": str, "int": int, "float": _FINITE, "bool": bool}


def conforming(capability: Capability, result: dict[str, Any]) -> dict[str, Any]:
    """As `fields.validate`, which is thirty times slower and so is left the unusual answers."""
    try:
        msgspec.convert(result, _struct(capability.output))
    except msgspec.ValidationError:
        return validate(capability.output, result)
    return result


@functools.lru_cache(maxsize=256)
def _struct(fields: tuple[Field, ...]) -> type[msgspec.Struct]:
    members: list[Any] = []
    for position, field in enumerate(fields):
        item = field.type.removesuffix("_list")
        kind = _struct(field.field) if item == "record" else _TYPES[item]
        kind = Literal[field.enum] if field.enum else kind
        kind = kind if item == field.type else list[kind]  # type: ignore[valid-type]
        default = msgspec.NODEFAULT if field.required else None
        members.append((f"f{position}", kind, msgspec.field(name=field.name, default=default)))
    return msgspec.defstruct("Row", members, kw_only=True, forbid_unknown_fields=True, gc=False)


def _is_about_files(capability: Capability) -> bool:
    """Whether its paths are files in the repository. Those of `graph.*` are repositories."""
    elsewhere = {Effect.EXTERNAL, Effect.DEVICE}.intersection(capability.effects)
    return not elsewhere and not capability.id.startswith("graph.")


def check_paths(capability: Capability, payload: Mapping[str, Any], bounds: Confinement) -> None:
    """Refuse a question about a file that may not be read, before a provider sees it."""
    if _is_about_files(capability):
        if capability.input_type("file") == "string" and "file" in payload:
            bounds.resolve(payload["file"])
        _scope(capability, payload, bounds)


def _scope(capability: Capability, payload: Mapping[str, Any], bounds: Confinement) -> list[str]:
    written = listed(payload, "scope") if capability.input_type("scope") == "string_list" else ()
    return list(map(Confinement(bounds.root, ()).resolve, written)) if written else []


class Sieve:
    """Takes out of a result its rows about files that are sensitive or out of scope."""

    def __init__(
        self, capability: Capability, payload: Mapping[str, Any], bounds: Confinement
    ) -> None:
        self._fields = capability.output if _is_about_files(capability) else ()
        self._scope = _scope(capability, payload, bounds) if self._fields else []
        self._bounds, self._unguarded = bounds, Confinement(bounds.root, ())
        self._place = functools.cache(self._judge)
        self.strays = self.withheld = 0

    def sift(self, result: dict[str, Any]) -> dict[str, Any]:
        return self._within(self._fields, result)

    def _within(self, fields: tuple[Field, ...], record: dict[str, Any]) -> dict[str, Any]:
        sifted = dict(record)
        for field in fields:
            if not field.field or field.name not in record:
                continue
            if field.type == "record_list":
                rows = (self._row(field, each) for each in record[field.name])
                sifted[field.name] = [row for row in rows if row is not None]
            elif (row := self._row(field, record[field.name])) is not None:
                sifted[field.name] = row
            else:
                raise denied("the answer lies in a file that is sensitive or out of scope")
        return sifted

    def _row(self, field: Field, row: dict[str, Any]) -> dict[str, Any] | None:
        if not isinstance(row.get("path"), str):
            return self._within(field.field, row)
        # A row that names a repository may be of another one, where the scope means nothing.
        path, sensitive = self._place(row["path"], "repository" in row)
        self.withheld += sensitive
        self.strays += path is None and not sensitive
        return None if path is None else self._within(field.field, row) | {"path": path}

    def _judge(self, written: str, foreign: bool) -> tuple[str | None, bool]:
        """The path relative to the root if it may be shown, and whether it is sensitive."""
        try:
            path = self._unguarded.resolve(written)
        except Failure:
            return None, False
        names = (path, written if not os.path.isabs(written) else os.path.basename(written))
        if any(is_sensitive(os.path.normpath(name), self._bounds.sensitive) for name in names):
            return None, True
        asked = (inside(f"/{scope}", f"/{path}") is not None for scope in self._scope)
        return path if foreign or not self._scope or any(asked) else None, False
