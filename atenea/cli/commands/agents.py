"""Running one agent, and reading agents' traces."""

import time
from typing import Annotated, Literal

import typer

from atenea.cli.commands.options import Json, Repository, Traces
from atenea_wire.failure import invalid, not_found

app = typer.Typer()


@app.command()
def agent(
    context: typer.Context,
    type: Annotated[str, typer.Argument(metavar="TYPE", help="A shipped or declared agent.")],
    files: Annotated[list[str] | None, typer.Argument(metavar="FILE")] = None,
    objective: Annotated[str | None, typer.Option(metavar="TEXT", help="What to do.")] = None,
    criterion: Annotated[str | None, typer.Option(metavar="TEXT", help="When it is done.")] = None,
    review: Annotated[
        str | None, typer.Option(metavar="TYPE", help="Have this agent judge the answer.")
    ] = None,
    confirm: Annotated[
        bool, typer.Option("--confirm", help="Ask first. Needed for an agent that may write.")
    ] = False,
    quiet: Annotated[bool, typer.Option("--quiet", help="Print only the verdicts.")] = False,
    repository: Repository = None,
    json: Json = False,
) -> int:
    """Run one agent, and print its answer."""
    from atenea.cli import agent as sending

    return sending.agent(
        context.obj,
        [type, *(files or ())],
        objective=objective,
        criterion=criterion,
        review=review,
        confirm=confirm,
        quiet=quiet,
        repository=repository,
        json=json,
    )


@app.command("agent-exec")
def agent_exec(name: Annotated[str, typer.Argument(metavar="NAME")]) -> int:
    """Be a shipped agent: read an assignment on stdin, and write the report."""
    from atenea.agents import shipped

    return shipped.main(name)


@app.command()
def traces(
    id: Annotated[str | None, typer.Option("--id", metavar="ID", help="This one, in full.")] = None,
    type: Annotated[str | None, typer.Option("--type", metavar="TYPE")] = None,
    verdict: Annotated[
        Literal["ok", "failed", "incomplete", "canceled"] | None, typer.Option()
    ] = None,
    open: Annotated[bool, typer.Option("--open", help="Only those still running.")] = False,
    since: Annotated[str | None, typer.Option(metavar="DURATION", help="Such as 90m.")] = None,
    limit: Annotated[int, typer.Option(min=0, max=2**31, metavar="N", help="0 lists all.")] = 50,
    path: Traces = None,
    json: Json = False,
) -> None:
    """List agents' runs, newest first."""
    from atenea.cli import terminal
    from atenea.render import traces as render
    from atenea.render.status import as_json
    from atenea.settings.values import Duration
    from atenea.store import traces as store
    from atenea.store import traces_db

    try:
        since_at = None if since is None else time.time() - Duration.parse(since)
    except ValueError as error:
        raise invalid(f"--since: {error}") from None
    with traces_db.opened(path) as db:
        if path is None and store.find(db, is_open=True, limit=1):
            with traces_db.transaction(db):
                store.sweep(db, time.time())
        if id is None:
            is_open = open or None
            found = store.find(
                db, agent=type, verdict=verdict, is_open=is_open, since=since_at, limit=limit
            )
            text = render.table(found) if found else "no traces\n"
        elif one := store.get(db, id):
            found, text = [one], render.detail(one, terminal.screen().get("colour", False))
        else:
            raise not_found(f'there is no trace "{id}"')
    print(as_json(list(map(render.as_data, found))) if json else text, end="")
