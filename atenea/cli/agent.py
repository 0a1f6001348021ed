"""`atenea agent`. This module imports only pyzmq."""

from __future__ import annotations

import os

from atenea.cli import work
from atenea_wire.failure import denied, invalid


def agent(
    config: str | None,
    names: list[str],
    *,
    objective: str | None = None,
    criterion: str | None = None,
    review: str | None = None,
    confirm: bool = False,
    quiet: bool = False,
    repository: str | None = None,
    json: bool = False,
) -> int:
    """`names` are the type, and then its files."""
    if not names:
        raise invalid("name the TYPE of agent to run; see `atenea agent --help`")
    if confirm and not os.isatty(0):
        raise denied("--confirm asks at a terminal, and stdin is not one")
    task = {"type": names[0], "files": names[1:], "objective": objective, "criterion": criterion}
    options = {"review": review, "confirm": confirm, "quiet": quiet, "repository": repository}
    return work.perform(config, "runagent", {**task, **options, "json": json}, work.confirm)
