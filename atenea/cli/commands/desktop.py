"""`atenea desktop`: one look at the desktop, or one action that a person confirms."""

from enum import StrEnum
from typing import Annotated

import typer

from atenea.cli import desktop as command
from atenea.cli.commands.options import Json, Repository

app = typer.Typer()

Action = StrEnum("Action", command.ACTIONS)  # type: ignore[misc]


@app.command()
def desktop(
    action: Annotated[Action, typer.Argument(metavar="ACTION", help=", ".join(Action))],
    application: Annotated[
        str | None, typer.Option("--app", metavar="ID", help="From `atenea desktop apps`.")
    ] = None,
    pairs: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="An input. Repeatable.")
    ] = None,
    out: Annotated[
        str | None, typer.Option(metavar="FILE", help="Save the screenshot as a PNG.")
    ] = None,
    repo: Repository = None,
    confirm: Annotated[bool, typer.Option("--confirm", help="Ask before a look, too.")] = False,
    json: Json = False,
) -> int:
    """Look at an application's window, or act on it after a yes. It needs the service."""
    return command.desktop(
        None,
        action,
        app=application,
        inputs=pairs or (),
        out=out,
        repo=repo,
        confirm=confirm,
        json=json,
    )
