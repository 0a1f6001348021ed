"""Launching MCP clients, and opening their servers' dashboards."""

import typer

app = typer.Typer()
