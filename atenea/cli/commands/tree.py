"""Running the service, and acting on its tree."""

import json as jsonlib
import os
import sys
from typing import Annotated

import typer

from atenea.become import become
from atenea.cli import thin
from atenea.cli.commands.options import AnyNames, Json, Name, Names
from atenea_wire.failure import Failure, Kind, invalid

app = typer.Typer()


@app.command(context_settings={"allow_extra_args": True})
def run(
    context: typer.Context,
    detach: Annotated[
        bool, typer.Option("--detach", help="Run in the background, and return once it answers.")
    ] = False,
) -> None:
    """Run the service. Ctrl-C stops it and everything that it started."""
    if context.args:
        raise invalid(
            "`run` starts the service, and takes no argument; a plan runs with "
            "`atenea workflow run FILE`, and --config names the settings"
        )
    # The service must not carry typer for life, so start again in the form that skips it.
    config = ["--config", context.obj] if context.obj else []
    words = [*config, "run", *(["--detach"] if detach else [])]
    os.execv(sys.executable, [sys.executable, "-I", "-m", "atenea", *words])


@app.command()
def shutdown(context: typer.Context) -> int:
    """Stop the service, and return once every child has ended."""
    return thin.shutdown(context.obj)


@app.command()
def reload(context: typer.Context, json: Json = False) -> int:
    """Reread the settings now, and say what that changed."""
    return thin.reload(context.obj, json=json)


@app.command()
def status(
    context: typer.Context,
    names: AnyNames = None,
    json: Json = False,
    watch: Annotated[bool, typer.Option("--watch", help="Redraw as things change.")] = False,
    check: Annotated[
        bool,
        typer.Option(
            "--check", help="Exit 4 unless it runs and every persistent process is ready."
        ),
    ] = False,
) -> int:
    """Draw the tree: what is wrong, and what to type next."""
    return thin.status(context.obj, names or [], json=json, watch=watch, check=check)


@app.command()
def start(context: typer.Context, names: Names, json: Json = False) -> int:
    """Start these, keep them from idling out, and wait until they are ready."""
    return thin.start(context.obj, names, json=json)


@app.command()
def stop(context: typer.Context, names: Names, json: Json = False) -> int:
    """Stop these, after what needs them. They stay stopped until `start`."""
    return thin.stop(context.obj, names, json=json)


@app.command()
def restart(context: typer.Context, names: Names, json: Json = False) -> int:
    """Replace these and touch nothing else. Also brings back what is down."""
    return thin.restart(context.obj, names, json=json)


@app.command()
def signal(
    name: Annotated[str, typer.Argument(metavar="SIG", help="Such as HUP, USR1 or 15.")],
    names: Names,
    json: Json = False,
) -> int:
    """Send a signal to each one's leading process, to have it reload in place."""
    from atenea.settings.values import Signal

    try:
        signum = Signal.parse(name)
    except ValueError as error:
        raise invalid(str(error)) from None
    return thin.relay("signal", signum=signum, names=names, json=json)


@app.command()
def use(
    name: Name,
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND", help="What to run.")],
) -> int:
    """Hold a process up while COMMAND runs, with its port in ATENEA_PORT_<ID>."""
    with thin.call("use", name=name) as call:
        ports = jsonlib.loads(call.answer())
    try:
        # The lease is tied to this pid, so signals and the exit status need no forwarding.
        become(command, os.environ | ports)
    except Failure as failure:
        print(f"atenea: {failure.message}", file=sys.stderr)
        return 127 if failure.kind is Kind.NOT_FOUND else 126
