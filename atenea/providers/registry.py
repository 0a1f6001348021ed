"""The runners that can be attached. A new provider is its module and one line here."""

from __future__ import annotations

from msgspec import Struct


class Extra(Struct, frozen=True):
    """An optional part of the package."""

    name: str
    module: str  # One that it installs
    capabilities: tuple[str, ...]  # Those that need it


class Built(Struct, frozen=True):
    module: str  # Its `create(host)` returns a `Provider`. Imported at the runner's first call.
    capabilities: tuple[str, ...] = ()
    paid: bool = False  # A paid provider is never a fallback, and needs a share above zero.
    extra: Extra | None = None


_DESKTOP = "apps inspect screenshot click move drag scroll type key"
_ANDROID = "devices diagnose screenshot inspect tap swipe type key mirror unmirror"
_PARSED = ("symbol.overview", "symbol.search", "code.context")
_GRAPHED = (
    *("symbol.consumers", "symbol.definition", "symbol.dependencies", "symbol.get"),
    *("symbol.impact", "symbol.implementations", "symbol.intent_search", "symbol.references"),
    *("symbol.source", "code.impact", "repository.index"),
    *("graph.status", "graph.repositories", "graph.ensure_fresh"),
)
_SYMBOLS = Extra("symbols", "tree_sitter_typescript", _PARSED)
BUILT = {
    "local": Built("atenea.providers.local", ("code.search", *_PARSED), extra=_SYMBOLS),
    "kivgraph": Built("atenea.providers.kivgraph.provider", (*_PARSED, *_GRAPHED)),
    "tokensave": Built(
        "atenea.providers.tokensave", ("code.context", "symbol.calls", "symbol.overview")
    ),
    "omp": Built("atenea.providers.omp", ("code.search",)),
    "claudecode": Built("atenea.providers.claudecode", ("code.search",), paid=True),
    "codex": Built("atenea.providers.codex", ("code.search",), paid=True),
    "scrapling": Built("atenea.providers.web.scrapling", ("web.fetch", "web.extract", "web.crawl")),
    "desktop": Built(
        "atenea.providers.desktop",
        tuple(f"desktop.{verb}" for verb in _DESKTOP.split()),
    ),
    "android": Built(
        "atenea.providers.android.runner",
        tuple(f"android.{verb}" for verb in _ANDROID.split()),
    ),
}
TOOLS = Built("atenea.providers.tools")  # For every provider whose implementations name a `tool`


def built(runner: str) -> Built:
    return BUILT.get(runner, TOOLS)
