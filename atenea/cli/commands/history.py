"""Looking back: output, events and incidents."""

from typing import Annotated

import typer

from atenea.cli import thin
from atenea.cli.commands.options import AnyNames, Follow, Json, Names
from atenea_wire.failure import invalid

app = typer.Typer()


@app.command()
def logs(
    context: typer.Context,
    names: Names,
    follow: Follow = False,
    lines: Annotated[
        str | None,
        typer.Option("--lines", "-n", metavar="N", help="Only the last N lines."),
    ] = None,
    timestamps: Annotated[
        bool, typer.Option("--timestamps", "-t", help="Begin each line with its time.")
    ] = False,
    path: Annotated[bool, typer.Option("--path", help="Print where the logs are.")] = False,
    json: Json = False,
) -> int:
    """Print the output of processes or steps, merged by time."""
    from atenea.cli import logs as printing

    return printing.logs(
        context.obj, names, follow=follow, lines=lines, timestamps=timestamps, path=path, json=json
    )


@app.command()
def events(
    names: AnyNames = None,
    follow: Follow = False,
    lines: Annotated[
        str | None,
        typer.Option("--lines", "-n", metavar="N", help="Begin with the last N. Default: 1000."),
    ] = None,
    json: Json = False,
) -> int:
    """Print changes of state, with their reasons."""
    return thin.events(None, names or [], follow=follow, lines=lines, json=json)


@app.command()
def incidents(
    action: Annotated[
        str | None, typer.Argument(metavar="clear", help="Mark them as read. None is deleted.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Those already read too.")] = False,
    json: Json = False,
) -> None:
    """Print the crash notebook: faults of Atenea's own."""
    from atenea.render.status import as_json
    from atenea.render.text import count, harmless
    from atenea.store import incidents as notebook

    if action not in (None, "clear"):
        raise invalid(f'incidents takes "clear" or nothing, not "{action}"')
    if action:
        cleared = notebook.mark_read()
        text = f"{count(cleared, 'incident')} marked as read\n"
        print(as_json({"cleared": cleared}) if json else text, end="")
        return
    found = notebook.read(unread_only=not everything)
    if json:
        print(as_json(found), end="")
        return
    for incident in found:
        stack = (incident.stack or "").splitlines()
        print(harmless("\n    ".join([f"{incident.at}  {incident.op}  {incident.detail}", *stack])))
    if not found:
        print("no incidents" if everything else "no unread incidents")
    elif not everything:
        print("`atenea incidents clear` marks these as read")
