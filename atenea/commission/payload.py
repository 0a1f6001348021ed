"""A capability's payload, from `--payload` or `--set NAME=VALUE`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import msgspec

from atenea.catalog.model import Capability
from atenea.settings.decode import suggestion
from atenea_wire.failure import invalid

_TRUTHS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}


def build(capability: Capability, document: str | None, pairs: Sequence[str]) -> dict[str, Any]:
    if document is not None:
        if pairs:
            raise invalid("give either --payload, which is every input, or --set")
        if not isinstance(payload := _json(document, "--payload"), dict):
            raise invalid("--payload: the file must hold one JSON object")
        return payload
    typed: dict[str, Any] = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not equals:
            raise invalid(f'--set {pair[:80]}: write NAME=VALUE, like --set query="{pair[:80]}"')
        if not (kind := capability.input_type(name)):
            names = [field.name for field in capability.input]
            hint = suggestion(name, names) or f" (it takes: {', '.join(names) or 'nothing'})"
            raise invalid(f'--set: {capability.id} has no input "{name[:80]}"{hint}')
        if kind == "string_list":
            typed.setdefault(name, []).append(text)
        elif name in typed:
            raise invalid(f"--set {name}: it is given twice, and only a list may be")
        else:
            typed[name] = _convert(f"--set {name}", kind, text)
    return typed


def _convert(flag: str, kind: str, text: str) -> object:
    try:
        match kind:
            case "string":
                return text
            case "int":
                return int(text)
            case "float":
                return float(text)
            case "bool":
                return _TRUTHS[text.lower()]
    except (ValueError, KeyError):
        wanted = {"int": "a whole number", "float": "a number", "bool": "true or false"}[kind]
        raise invalid(f"{flag}: {text[:80]!r} is not {wanted}") from None
    return _json(text, flag)


def _json(text: str, flag: str) -> object:
    try:
        return msgspec.json.decode(text)
    except (ValueError, RecursionError) as error:
        raise invalid(f"{flag}: not valid JSON: {error}") from None
