"""The runners that can be attached. A new provider is its module and one line here."""

from __future__ import annotations

from msgspec import Struct


class Built(Struct, frozen=True):
    module: str  # Its `create(host)` returns a `Provider`. Imported at the runner's first call.
    capabilities: tuple[str, ...] = ()
    paid: bool = False  # A paid provider is never a fallback, and needs a share above zero.


BUILT = {
    "local": Built("atenea.providers.local", ("code.search",)),
    "omp": Built("atenea.providers.omp", ("code.search",)),
    "claudecode": Built("atenea.providers.claudecode", ("code.search",), paid=True),
    "codex": Built("atenea.providers.codex", ("code.search",), paid=True),
}
TOOLS = Built("atenea.providers.tools")  # For every provider whose implementations name a `tool`


def built(runner: str) -> Built:
    return BUILT.get(runner, TOOLS)
