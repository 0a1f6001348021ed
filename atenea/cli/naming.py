"""The names in the tree, for a command that resolves them itself."""

from __future__ import annotations

import msgspec

from atenea.cli import thin
from atenea_wire.client import NotRunning
from atenea_wire.messages import Named


def known_names(config: str | None) -> list[Named]:
    """The service's, or else those that the settings declare."""
    try:
        with thin.call("names") as call:
            return msgspec.json.decode(call.answer(), type=list[Named])
    except NotRunning:
        from atenea.cli import offline

        return offline.declared_names(config)
