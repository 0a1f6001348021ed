"""OpenCode has one variable for an overlay, and Atenea may not be alone in wanting it."""

from __future__ import annotations

import json
from typing import Any

from atenea import jsonc
from atenea.settings.decode import located
from atenea_wire.failure import invalid

VARIABLE = "OPENCODE_CONFIG_CONTENT"


def merge(theirs: str | None, ours: str) -> str:
    """Key by key. Raises `Failure` where that would lose a server or change a route."""
    if not theirs or theirs.isspace():
        return ours
    with located(VARIABLE):
        document = jsonc.parse(theirs)
        if not isinstance(document, dict):
            raise invalid("it is not a JSON object")
        if isinstance(servers := document.get("mcp"), dict):
            servers.pop("atenea", None)  # From the wrapped session that this one runs inside
        return json.dumps(_merged(document, json.loads(ours), ()), separators=(",", ":"))


def _merged(theirs: Any, ours: Any, path: tuple[str, ...]) -> Any:
    if isinstance(theirs, dict) and isinstance(ours, dict):
        shared = theirs.keys() & ours.keys()
        return theirs | ours | {k: _merged(theirs[k], ours[k], (*path, k)) for k in shared}
    if theirs != ours:
        raise invalid(f"{'.'.join(path)} is already set to something else; remove one of the two")
    return ours
