"""Launching MCP clients, and opening dashboards."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from atenea.cli.commands.options import Json
from atenea.render.text import harmless
from atenea_wire.failure import invalid

if TYPE_CHECKING:
    from atenea.settings.load import Settings

app = typer.Typer()

_SWITCHES = ("--emit-config", "--via-headroom")
_VALUED = ("--profile", "--headroom-port")


@app.command(context_settings={"allow_interspersed_args": False, "ignore_unknown_options": True})
def wrap(
    context: typer.Context,
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="CLIENT [--] ARGS", help="claude, codex or opencode."),
    ] = None,
    client: Annotated[str | None, typer.Option(metavar="NAME", help="In place of CLIENT.")] = None,
    profile: Annotated[
        str | None, typer.Option(metavar="P", help="Apply this desktop profile in full.")
    ] = None,
    emit_config: Annotated[
        bool, typer.Option("--emit-config", help="Print what the client would be given, and stop.")
    ] = False,
    via_headroom: Annotated[
        bool, typer.Option("--via-headroom", help="Launch it through `headroom wrap`.")
    ] = False,
    headroom_port: Annotated[
        str | None, typer.Option(metavar="N", help="The port of Headroom's proxy. Default: 8787.")
    ] = None,
) -> None:
    """Launch an MCP client with Atenea, and the declared servers that answer, added for that run.

    None of the client's files is written. That rules out omp and chatgpt, which read servers only
    from files. These options may also follow CLIENT; what follows `--` is the client's.
    """
    from atenea.cli import probing
    from atenea.clients import headroom
    from atenea.clients.wrap import Wrap, run

    words = list(words or ())
    if client is None and not words:
        raise invalid("name a client: claude, codex or opencode")
    client = client or words.pop(0)
    own, arguments = _take_own_flags(words)
    via_headroom = own.get("--via-headroom", via_headroom)
    port = own.get("--headroom-port", headroom_port)
    if port is not None and not (via_headroom and port.isdecimal() and 0 < int(port[:6]) < 65536):
        raise invalid("--headroom-port takes a port from 1 to 65535, and needs --via-headroom")
    request = Wrap(
        client,
        arguments,
        context.obj,
        own.get("--profile", profile),
        own.get("--emit-config", emit_config),
        int(port or headroom.PORT) if via_headroom else None,
    )
    run(request, lambda: probing.detect(context.obj).servers)


def _take_own_flags(words: list[str]) -> tuple[dict[str, Any], list[str]]:
    """A `--` that comes after some of the client's arguments is the client's too."""
    own: dict[str, Any] = {}
    arguments: list[str] = []
    rest = iter(words)
    for word in rest:
        flag, equals, value = word.partition("=")
        if word == "--":
            return own, [*arguments, word, *rest] if arguments else list(rest)
        if word in _SWITCHES:
            own[word] = True
        elif flag in _VALUED:
            own[flag] = value if equals else next(rest, "")
            if not own[flag]:
                raise invalid(f"{flag} needs a value")
        else:
            arguments.append(word)
    return own, arguments


@app.command("mcp-exec")
def mcp_exec(
    context: typer.Context,
    server: Annotated[str, typer.Argument(metavar="ID", help="An mcp_server with a command.")],
) -> None:
    """Become a declared server, with its env and cwd. `wrap` gives clients this launcher."""
    from atenea.clients.launch import become_server
    from atenea.settings import load

    become_server(load.load(load.locate(context.obj)), server)


@app.command()
def dashboard(
    context: typer.Context,
    name: Annotated[
        str | None,
        typer.Argument(metavar="[ID]", help="`atenea`, an mcp_server, `hosts` or `publish`."),
    ] = None,
    target: Annotated[
        str | None, typer.Argument(metavar="[tailscale]", help="Where to `publish`.")
    ] = None,
    check: Annotated[
        bool, typer.Option("--check", help="Open no browser, and print no token.")
    ] = False,
    apply: Annotated[
        bool, typer.Option("--apply", help="With `publish`: run the command that it prints.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="With `hosts`: print the block, and write nothing.")
    ] = False,
    hosts_file: Annotated[
        str | None, typer.Option(metavar="PATH", help="With `hosts`: in place of /etc/hosts.")
    ] = None,
    json: Json = False,
) -> None:
    """Print the link to Atenea's dashboard. With an ID, open that page, if it answers.

    `dashboard publish tailscale` offers Atenea's to your tailnet, and `dashboard hosts` names the
    servers' pages in /etc/hosts.
    """
    import webbrowser

    from atenea.clients import dashboards
    from atenea.render.status import as_json
    from atenea.settings import load

    if (dry_run or hosts_file) and name != "hosts":
        raise invalid("--dry-run and --hosts-file apply only to `dashboard hosts`")
    if (name == "publish" or target or apply) and (name, target) != ("publish", "tailscale"):
        raise invalid("to publish, write `atenea dashboard publish tailscale [--apply]`")
    if name is None or name == "atenea":
        _own_dashboard(check=check, json=json, browse=name is not None)
        return
    settings = load.load(load.locate(context.obj))
    if name == "publish":
        _publish(settings, apply=apply and not check, json=json)
    elif name == "hosts":
        write = not (dry_run or check)
        hosts = dashboards.update_hosts(settings, hosts_file or "/etc/hosts", write=write)
        print(as_json(hosts) if json else harmless(dashboards.describe(hosts)), end="")
    else:
        url = dashboards.reachable_url(settings, name)
        text = as_json({"id": name, "url": url}) if json else harmless(f"{url}\n")
        print(text, end="", flush=True)
        if not check:
            webbrowser.open(url)


def _own_dashboard(*, check: bool, json: bool, browse: bool) -> None:
    import webbrowser

    from atenea.clients import own_dashboard
    from atenea.render.status import as_json

    place = own_dashboard.locate()
    url = place.url if check else own_dashboard.link(place)
    found = {"id": "atenea", "url": url, "lan_url": place.lan_url}
    print(as_json(found) if json else f"{url}\n", end="", flush=True)
    if browse and not check:
        webbrowser.open(own_dashboard.link_for_browser(place))


def _publish(settings: "Settings", *, apply: bool, json: bool) -> None:
    import shlex

    from atenea.clients import own_dashboard
    from atenea.render.status import as_json

    command = own_dashboard.serve_command(settings.file.dashboard)
    if apply:
        own_dashboard.publish(command)
    note = "published; visitors still need the token" if apply else "not run; --apply runs it"
    text = f"{shlex.join(command)}\n# {note}\n"
    print(as_json({"command": command, "applied": apply}) if json else text, end="")
