"""`atenea config import`: another tool's file as settings."""

import os
import sys
from typing import Annotated, Any

import typer

from atenea.render.text import harmless
from atenea_wire.failure import Failure

_FILE_HELP = "A Procfile, a supervisord.conf, or an MCP client's settings such as .mcp.json."


def import_(
    context: typer.Context,
    file: Annotated[str, typer.Argument(metavar="FILE", help=_FILE_HELP)],
    prefix: Annotated[str, typer.Option(metavar="P", help="Put this before every id.")] = "",
    probe: Annotated[
        bool, typer.Option("--probe", help="Start each MCP server once, to list its tools.")
    ] = False,
) -> None:
    """Print blocks translated from another supervisor's or an MCP client's file, fit for >>."""
    from atenea.imports.translate import translate

    grant = _client_grant(context.obj)
    translation = translate(file, prefix, probe=_probe if probe else None, grant=grant)
    sys.stdout.buffer.write(translation.toml.encode())  # Settings are UTF-8 in any locale.
    sys.stdout.flush()
    for note in translation.notes:
        print(f"note: {harmless(note)}", file=sys.stderr)


def _probe(blocks: list[dict[str, Any]]) -> Any:
    from atenea.cli.probing import probe_blocks

    return probe_blocks(blocks, os.getcwd())


def _client_grant(config: str | None) -> frozenset[str]:
    from atenea.settings import load

    try:
        return load.load(load.locate(config)).file.orchestrator.client_grant
    except Failure:  # The import may be the very thing that is to fill this file.
        return frozenset()
