"""The MCP gateway: the bridge, probes and receipts."""

from typing import Annotated

import typer

from atenea.cli.commands.options import Json
from atenea_wire.failure import invalid, unavailable

app = typer.Typer()


@app.command()
def mcp(
    context: typer.Context,
    desktop_profile: Annotated[
        str | None, typer.Option(metavar="NAME", help="Hold the chat to this [[desktop_profile]].")
    ] = None,
    grant: Annotated[
        str | None,
        typer.Option(metavar="EFFECTS", help="Hold the chat to fewer effects, like read,process."),
    ] = None,
    plain_names: Annotated[
        bool, typer.Option("--plain-names", help="For a client that refuses dots in tool names.")
    ] = False,
    check: Annotated[
        bool, typer.Option("--check", help="Say what a client would be offered, and exit.")
    ] = False,
    json: Json = False,
) -> int:
    """Serve MCP on stdin and stdout. This is the command to give a client."""
    from atenea.cli import bridge

    if not check:
        if json:
            raise invalid("--json goes with --check")
        options = {"desktop_profile": desktop_profile, "grant": grant}
        return bridge.mcp(context.obj, plain_names=plain_names, **options)
    import msgspec

    from atenea.cli import thin
    from atenea.gateway import screens
    from atenea.render.status import as_json
    from atenea_wire.mcp.messages import Offered

    fields = bridge.opening(context.obj, desktop_profile, grant, plain_names)
    with thin.call("offer", bridge=fields | {"op": "bridge", "deadline_s": 0}) as call:
        offered = msgspec.json.decode(call.answer(), type=Offered)
    print(as_json(offered) if json else screens.offer(offered), end="")
    if offered.unanswered:
        ids = ", ".join(line.partition(":")[0] for line in offered.unanswered)
        raise unavailable(f"no tools came from {ids}; see `atenea status mcp/`")
    return 0


@app.command()
def detect(
    context: typer.Context,
    repo: Annotated[
        str | None, typer.Option(metavar="ID", help="Look at this repository's indexes alone.")
    ] = None,
    json: Json = False,
) -> None:
    """Shake hands with each declared MCP server, and look for providers' indexes."""
    from atenea.cli import probing
    from atenea.gateway import screens
    from atenea.render.status import as_json

    found = probing.detect(context.obj, indexes=True, repo=repo)
    print(as_json(found) if json else screens.detection(found), end="")


@app.command()
def receipts(
    tool: Annotated[
        str | None, typer.Option(metavar="NAME", help="A tool's full name, or a glob.")
    ] = None,
    server: Annotated[str | None, typer.Option(metavar="ID", help="An mcp_server.")] = None,
    chat: Annotated[
        str | None, typer.Option(metavar="NAME", help="A chat, or what its client calls itself.")
    ] = None,
    verdict: Annotated[
        str | None, typer.Option(metavar="WORD", help="ok, failed, refused, canceled or open.")
    ] = None,
    since: Annotated[
        str | None, typer.Option(metavar="WHEN", help="A duration like 2h, or a date or time.")
    ] = None,
    limit: Annotated[
        int, typer.Option("--limit", "-n", min=0, metavar="N", help="At most N; 0 is all.")
    ] = 50,
    json: Json = False,
) -> None:
    """List the calls that chats have made, newest first. Refused ones are there too."""
    from atenea.gateway import screens
    from atenea.render.status import as_json
    from atenea.store.receipts_query import select

    found = select(tool=tool, server=server, chat=chat, verdict=verdict, since=since, limit=limit)
    print(as_json(found) if json else screens.receipts(found), end="")
