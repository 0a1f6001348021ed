"""JSON as editors save settings: with comments, and commas before a closing bracket."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from typing import Any

from atenea_wire.failure import invalid

# Each may end with its line or the text, so that no input is scanned twice.
_STRING = r'"(?>(?:[^"\\\n]+|\\.)*)"?'
_COMMENTS = re.compile(rf"{_STRING}|(//[^\n]*|/\*[\s\S]*?(?:\*/|\Z))")
_LAST_COMMAS = re.compile(rf"{_STRING}|(,)(?=\s*+[\]}}])")


def parse(text: str, table: Callable[[list[tuple[str, Any]]], Any] = dict) -> Any:
    """`table` builds each object from its pairs. A refusal quotes nothing: it may be a secret."""
    text = _LAST_COMMAS.sub(_blank, _COMMENTS.sub(_blank, text))
    try:
        return json.loads(text, object_pairs_hook=table)
    except json.JSONDecodeError as error:
        stray = text[error.pos : error.pos + 1]
        note = f", which is the character {stray!a}" if stray and not stray.isalnum() else ""
        place = f"line {error.lineno}, column {error.colno}"
        raise invalid(f"not valid JSON: {error.msg.removesuffix(' at')} at {place}{note}") from None
    except (RecursionError, ValueError):
        raise invalid("not valid JSON: it is nested too deeply, or a number is too long") from None


def _blank(match: re.Match[str]) -> str:
    """Spaces keep the lines and columns of what follows."""
    return re.sub(r"[^\n]", " ", match[1]) if match[1] else match[0]
