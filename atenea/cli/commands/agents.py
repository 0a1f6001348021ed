"""The MCP gateway: the bridge, probes and receipts."""

import typer

app = typer.Typer()
