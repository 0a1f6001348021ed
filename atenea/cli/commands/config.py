"""`atenea config`: the settings file."""

import os
import sys
from typing import Annotated

import typer

from atenea import paths
from atenea.cli.commands import config_import
from atenea.cli.commands.options import Json
from atenea.render.text import count, harmless
from atenea_wire.failure import invalid

app = typer.Typer(help="Create, show, check and import settings.", no_args_is_help=True)


@app.command()
def init(
    context: typer.Context,
    force: Annotated[
        bool, typer.Option("--force", help="Replace a file that is there, keeping it as .bak.")
    ] = False,
) -> None:
    """Write the built-in settings to your settings file."""
    from atenea.settings import load
    from atenea.store.files import write_atomically

    named = paths.named_settings(context.obj) or paths.default_settings()
    if os.path.lexists(named) and not force:
        raise invalid(f"{named} already exists; --force replaces it")
    target = os.path.realpath(named)
    os.makedirs(os.path.dirname(target), mode=0o700, exist_ok=True)
    if os.path.exists(target):
        with open(target, "rb") as old:
            write_atomically(f"{target}.bak", old.read())
        print(f"kept the old file as {target}.bak")
    write_atomically(target, load.read(None).encode())
    print(f"wrote {named}")


@app.command()
def path(context: typer.Context, json: Json = False) -> None:
    """Print the path of the settings file, whether or not it exists."""
    import json as jsonlib

    found = paths.named_settings(context.obj) or paths.default_settings()
    print(jsonlib.dumps({"path": found, "exists": os.path.exists(found)}) if json else found)


@app.command()
def show(context: typer.Context, json: Json = False) -> None:
    """Print the settings in force here and their origins, with `env` values hidden."""
    import tomli_w

    from atenea import repositories
    from atenea.render.status import as_json
    from atenea.settings import load, origins, overlay
    from atenea.settings.show import effective

    settings = load.load(load.locate(_meant(context.obj)))
    document = effective(settings)
    repository = repositories.find(settings, None, os.getcwd())
    found = origins.trace(overlay.applied(settings, repository, os.environ), repository)
    if json:
        print(as_json({"path": settings.path, "origins": found, "settings": document}), end="")
    else:
        lines = [*origins.draw(found).splitlines(), "", "Every value below is global."]
        header = "".join(f"# {line}".rstrip() + "\n" for line in lines)
        print(harmless(header + tomli_w.dumps(document)), end="")


@app.command()
def check(
    context: typer.Context,
    file: Annotated[str | None, typer.Argument(metavar="FILE", help="Default: yours.")] = None,
    json: Json = False,
) -> None:
    """Validate a settings file, and say what a reload would start, stop and restart."""
    import msgspec

    from atenea.cli import thin
    from atenea.render.status import as_json
    from atenea.settings import changes, load
    from atenea.settings.advice import warnings
    from atenea_wire.client import NotRunning
    from atenea_wire.messages import Change

    settings = load.load(load.locate(_meant(file or context.obj)))
    try:
        with thin.call("check", text=settings.text) as call:
            found, running = msgspec.json.decode(call.answer(), type=list[Change]), True
    except NotRunning:
        found, running = changes.changes(None, settings), False
    notes = warnings(settings)
    if json:
        result = {"path": settings.path, "running": running, "changes": found, "warnings": notes}
        print(as_json(result), end="")
        return
    declared = count(len(settings.processes), "process", "processes")
    if settings.servers:
        declared += f" and {count(len(settings.servers), 'MCP server')}"
    print(harmless(f"{settings.source} is valid, and declares {declared}"))
    if running or found:
        print("a reload would:" if running else "no service is running; `atenea run` would:")
        print(changes.describe(found), end="")
    for note in notes:
        print(f"warning: {harmless(note)}", file=sys.stderr)


app.command("import")(config_import.import_)


def _meant(named: str | None) -> str | None:
    from atenea.cli import thin

    return paths.named_settings(named) or thin.service_settings()
