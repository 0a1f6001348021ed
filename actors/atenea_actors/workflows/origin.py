"""Who asked for a piece of work, and what it therefore sees and may do."""

from __future__ import annotations

import contextlib
import os
import pwd

from msgspec import Struct

from atenea.settings import overlay
from atenea.settings.load import Settings
from atenea.settings.repositories import Repository
from atenea_wire.agent import DEPTH_MAX
from atenea_wire.failure import denied, invalid

# Every step and agent inherits these, so work that starts Atenea again cannot loop for ever.
DEPTH_VARIABLE = "ATENEA_DEPTH"
PARENT_VARIABLE = "ATENEA_PARENT_ID"


class Origin(Struct, frozen=True):
    settings: Settings  # As they were then, with the repository's overlay
    repository: Repository
    environment: dict[str, str]  # With the depth of the work; never stored.
    depth: int
    parent_id: str | None
    from_chat: bool


def origin(
    settings: Settings, repository: Repository, environment: dict[str, str], from_chat: bool = False
) -> Origin:
    written = environment.get(DEPTH_VARIABLE, "")
    depth = (int(written[:9]) if written.isascii() and written.isdigit() else 0) + 1
    if depth > DEPTH_MAX:
        raise denied(
            f"this would be work at depth {depth}, and agents and steps nest {DEPTH_MAX} deep; "
            "one of them starts Atenea in a loop"
        )
    if repository.root != os.fsencode(repository.root).decode(errors="replace"):
        raise invalid(f"the directory {repository.root!a} has a name that is not UTF-8")
    return Origin(
        overlay.applied(settings, repository, environment),
        repository,
        environment | {DEPTH_VARIABLE: str(depth)},
        depth,
        environment.get(PARENT_VARIABLE) if depth > 1 else None,
        from_chat,
    )


def hand(surface: str) -> str:
    """All that this machine can tell of who answered. It is not an identity."""
    user = f"uid {os.getuid()}"
    with contextlib.suppress(KeyError):
        user = pwd.getpwuid(os.getuid()).pw_name
    return f"{user} via {surface}"
