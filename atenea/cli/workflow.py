"""The `workflow` commands that need no typer. What only reads a run needs no service either."""

from __future__ import annotations

import os
from typing import Any

from atenea_wire.failure import invalid, unavailable

FORMATS = ("detail", "compact", "markdown", "json", "mermaid")


def run(
    config: str | None,
    file: str,
    *,
    json: bool = False,
    detach: bool = False,
    fail_fast: bool = False,
    repository: str | None = None,
) -> int:
    options = {"json": json, "detach": detach, "fail_fast": fail_fast, "repository": repository}
    return submit(config, file, launch=True, **options)


def submit(config: str | None, file: str, **fields: Any) -> int:
    return _send(config, "submit", plan(file) | fields, None)


def plan(file: str) -> dict[str, Any]:
    """Read here, where `/dev/stdin` and a shell's `<(...)` mean something."""
    from atenea.workflow.plan import read_plan_text

    return {"name": os.fsencode(file).decode(errors="replace"), "text": read_plan_text(file)}


def resume(
    config: str | None, name: str, *, json: bool = False, detach: bool = False, failed: bool = False
) -> int:
    return act(config, "resume", name, json=json, detach=detach, failed=failed)


def cancel(config: str | None, name: str, *, json: bool = False) -> int:
    return act(config, "cancel", name, json=json)


def act(config: str | None, op: str, name: str, /, **fields: Any) -> int:
    """A run that is live takes requests in the tree that runs it."""
    from atenea.store import runs, traces_db

    with traces_db.opened() as db:
        header = runs.header(db, name)
    live = header.state == "running" and op in ("propose", "decide", "cancel")
    owner = header.owner.directory if live and header.owner else None
    return _send(config, op, fields | {"id": header.id}, owner)


def _send(config: str | None, op: str, fields: dict[str, Any], owner: str | None) -> int:
    from atenea.cli import work
    from atenea_wire.client import Interrupted

    try:
        return work.perform(config, op, fields, detach=fields.get("detach", False), owner=owner)
    except Interrupted as cut:
        from atenea.store import runs, traces_db

        with traces_db.opened() as db:
            mine = [h.id for h in runs.newest(db, 200) if h.owner and os.getpid() in h.owner.pids]
        hint = f"; `atenea workflow resume {mine[0]}` continues the run" if mine else ""
        raise unavailable(cut.message + hint) from None


def show(config: str | None, name: str, *, json: bool = False, format: str | None = None) -> int:
    return report(name, "json" if json else format or "detail")


def status(config: str | None, name: str, *, json: bool = False, format: str | None = None) -> int:
    return report(name, "json" if json else format or "compact")


def result(name: str, step: str, path: str | None, *, json: bool) -> int:
    """A result of one string is printed bare, so that it can be saved as a file."""
    from atenea.cli import terminal
    from atenea.render.status import as_json
    from atenea.render.text import harmless
    from atenea.store import runs, traces_db

    with traces_db.opened(path) as db:
        found = runs.result(db, name, step)
    match list(found.values()):
        case [str(text)] if not json:
            text = text if text.endswith("\n") else text + "\n"
        case _:
            text = as_json(found)
    terminal.write((harmless(text) if os.isatty(1) else text).encode())
    return 0


def report(
    name: str, format: str, activity_after: int | None = None, path: str | None = None
) -> int:
    import gc

    from atenea.cli import terminal
    from atenea.render import workflow as render
    from atenea.render.status import as_json
    from atenea.store import runs
    from atenea_wire.messages import Screen

    if format not in FORMATS:
        raise invalid(f'--format: write {", ".join(FORMATS)}, not "{format}"')
    gc.disable()  # All that is read stays until the exit.
    found = runs.look_up(name, results=format == "json", activity_after=activity_after, path=path)
    if format == "detail":
        text = render.detail(found, Screen(**terminal.screen()))
    else:
        text = as_json(found) if format == "json" else getattr(render, format)(found)
    terminal.write(text.encode(errors="replace"))
    return 0
