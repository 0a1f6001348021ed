"""Commands that ask the catalog's capabilities, and look at how they would be answered."""

import os
from typing import Annotated

import typer

from atenea.cli import asking
from atenea.cli.commands.options import Json, Repository
from atenea_wire.failure import invalid

app = typer.Typer()

Capability = Annotated[str, typer.Argument(metavar="CAPABILITY", help="See `atenea catalog`.")]
Prefer = Annotated[
    str | None, typer.Option(metavar="NAME", help="An implementation or provider to try first.")
]
Allow = Annotated[
    list[str] | None, typer.Option(metavar="EFFECT", help="Grant one more effect. Repeatable.")
]
Budget = Annotated[
    float | None, typer.Option(metavar="USD", help="What it may spend, in place of budget_usd.")
]
Confirm = Annotated[bool, typer.Option("--confirm", help="Show what it may do, and ask first.")]
Trace = Annotated[bool, typer.Option("--trace", help="Add the plan, the funnel and each attempt.")]
Filter = Annotated[str | None, typer.Option(metavar="TEXT", help="Narrow the report.")]


@app.command()
def ask(
    context: typer.Context,
    capability: Capability,
    pairs: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=VALUE", help="An input. Repeat it to build a list."),
    ] = None,
    payload: Annotated[
        str | None, typer.Option(metavar="FILE", help="Inputs as a JSON object; - is stdin.")
    ] = None,
    repo: Repository = None,
    prefer: Prefer = None,
    allow: Allow = None,
    budget: Budget = None,
    confirm: Confirm = False,
    trace: Trace = False,
    json: Json = False,
) -> int:
    """Ask one capability one question."""
    return asking.send(
        context.obj,
        "ask",
        capability=capability,
        set=pairs,
        payload=None if payload is None else asking.read_payload(payload),
        repo=repo,
        prefer=prefer,
        allow=allow,
        budget=budget,
        confirm=confirm,
        trace=trace,
        json=json,
    )


@app.command()
def task(
    context: typer.Context,
    text: Annotated[str, typer.Argument(metavar="TEXT", help="What to look for.")],
    repo: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Repeatable. Default: all declared ones.")
    ] = None,
    allow: Allow = None,
    budget: Budget = None,
    confirm: Confirm = False,
    trace: Trace = False,
    json: Json = False,
) -> int:
    """Explore each repository for a text, then search where it was found."""
    terms = {"allow": allow, "budget": budget, "confirm": confirm, "trace": trace, "json": json}
    return asking.send(context.obj, "task", text=text, repos=repo, **terms)


@app.command()
def resume(
    context: typer.Context,
    id: Annotated[str | None, typer.Argument(metavar="ID", help="From its `run` line.")] = None,
    listing: Annotated[bool, typer.Option("--list", help="List what can be resumed.")] = False,
    allow: Allow = None,
    budget: Annotated[
        float | None, typer.Option(metavar="USD", help="Replace what it has left.")
    ] = None,
    trace: Trace = False,
    json: Json = False,
) -> int:
    """Run again the steps of an `ask` or a `task` that did not pass."""
    if listing == (id is not None):
        raise invalid("give either an ID or --list")
    terms = {"allow": allow, "budget": budget, "trace": trace, "json": json}
    return asking.send(context.obj, "resume-commission", id=id, **terms)


@app.command()
def select(
    context: typer.Context,
    capability: Capability,
    repo: Repository = None,
    prefer: Prefer = None,
    json: Json = False,
) -> int:
    """Say who would answer a capability, and why, without asking it."""
    fields = {"capability": capability, "repo": repo, "prefer": prefer, "json": json}
    return asking.send(context.obj, "select", **fields)


@app.command()
def catalog(
    context: typer.Context,
    capability: Annotated[
        str | None, typer.Argument(metavar="CAPABILITY", help="Describe only this one, in full.")
    ] = None,
    json: Json = False,
) -> int:
    """List the capabilities, and who implements each."""
    return asking.send(context.obj, "catalog", capability=capability, json=json)


@app.command()
def intent(context: typer.Context, json: Json = False) -> None:
    """Say what becomes of each MCP server that this repository's client settings ask for."""
    from atenea import repositories
    from atenea.intent import draw, read
    from atenea.render.status import as_json
    from atenea.settings import load

    settings = load.load(load.locate(context.obj))
    found = read(settings, repositories.choose(settings, None, os.getcwd()).root)
    print(as_json(found) if json else draw(found), end="")


@app.command()
def command(
    context: typer.Context,
    name: Annotated[str, typer.Argument(metavar="NAME", help="`help` lists them.")],
    capability: Filter = None,
    implementation: Filter = None,
    repository: Filter = None,
    id: Filter = None,
    type: Filter = None,
    verdict: Filter = None,
    since: Filter = None,
    limit: Annotated[int | None, typer.Option(metavar="N", help="The most rows.")] = None,
    open: Annotated[bool, typer.Option("--open", help="Only traces that are open.")] = False,
    all: Annotated[bool, typer.Option("--all", help="Incidents that were read, too.")] = False,
    markdown: Annotated[bool, typer.Option("--markdown", help="The default.")] = False,
    text: Annotated[bool, typer.Option("--text", help="Print plain text.")] = False,
    json: Json = False,
) -> int:
    """Run one of the read-only reports that a chat gets from `atenea.command`."""
    if markdown + text + json > 1:
        raise invalid("choose one of --markdown, --text and --json")
    arguments = {"name": name, "format": "json" if json else "text" if text else "markdown"}
    given = {"capability": capability, "implementation": implementation, "repository": repository}
    given |= {"id": id, "type": type, "verdict": verdict, "since": since}
    options = {**given, "limit": limit, "open": open or None, "all": all or None}
    chosen = {key: value for key, value in options.items() if value is not None}
    return asking.send(context.obj, "command", arguments=arguments | chosen)
