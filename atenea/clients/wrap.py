"""`atenea wrap`: check the declared servers, then become a client that is pointed at them."""

from __future__ import annotations

import os
import re
import subprocess
import sys
from collections.abc import Callable, Sequence

from msgspec import Struct

from atenea import paths
from atenea.become import become
from atenea.clients import handover, headroom
from atenea.clients.carriers import CARRIERS, Overlay
from atenea.clients.handover import Policy
from atenea.clients.launch import installed
from atenea.render.text import harmless
from atenea.settings import load
from atenea.settings.decode import suggestion
from atenea.settings.load import Settings
from atenea_wire.failure import Failure, invalid, unavailable
from atenea_wire.mcp.messages import Probed

_HELP_TIMEOUT_S = 20


class Wrap(Struct, frozen=True):
    client: str
    arguments: list[str]
    config: str | None = None
    profile: str | None = None
    emit_config: bool = False
    headroom_port: int | None = None  # None: not through Headroom


def run(wrap: Wrap, detect: Callable[[], Sequence[Probed]]) -> None:
    """Returns only after `--emit-config`."""
    _check_client(wrap.client)
    settings, policy = _load(wrap)
    if not wrap.emit_config:
        installed(wrap.client)
        if wrap.headroom_port:
            headroom.check(wrap.headroom_port)
    found = {probed.id: probed for probed in detect()} if settings.servers else {}
    if missed := settings.servers.keys() - found.keys():
        raise unavailable(f'the service has not loaded "{min(missed)}" yet; run `atenea reload`')
    verdicts = [policy.judge(server, found[server.id]) for server in settings.servers.values()]
    entries = handover.entries(settings, paths.named_settings(wrap.config), policy, verdicts)
    overlay = CARRIERS[wrap.client](entries, policy.profile, wrap.arguments)
    print(handover.report(policy, verdicts), end="", file=sys.stderr, flush=True)
    if wrap.emit_config:
        _emit(overlay)
        return
    arguments = [*_advertised(wrap.client, policy.flags), *overlay.arguments]
    env = {**os.environ, **overlay.env}
    if wrap.headroom_port:
        headroom.launch(wrap.client, wrap.headroom_port, arguments, env)
    become([installed(wrap.client), *arguments], env)


def _check_client(client: str) -> None:
    known = ", ".join(CARRIERS)
    if client in ("omp", "chatgpt"):
        raise invalid(
            f"{client} reads MCP servers only from its own files, and wrap writes none; "
            f"add `atenea mcp` there yourself. wrap launches {known}"
        )
    if client not in CARRIERS:
        hint = suggestion(client, CARRIERS) or f"; wrap launches {known}"
        raise invalid(f'unknown client "{client}"{hint}')


def _load(wrap: Wrap) -> tuple[Settings, Policy]:
    try:
        settings = load.load(load.locate(wrap.config))
        return settings, Policy.choose(settings, wrap.client, wrap.profile)
    except Failure as failure:
        if wrap.client != "codex" or not (wrap.profile or wrap.config):
            raise
        hint = "codex's own --profile and --config go after `atenea wrap codex --`"
        raise Failure(failure.kind, f"{failure.message} ({hint})") from None


def _emit(overlay: Overlay) -> None:
    print(overlay.config)
    if names := [name for name in overlay.env if name.startswith("ATENEA_MCP_")]:
        print(f"note: wrap would set {', '.join(names)} for the client", file=sys.stderr)


def _advertised(client: str, flags: Sequence[str]) -> list[str]:
    """The flags that the client's help names, each with the values that follow it."""
    if not flags:
        return []
    try:
        done = subprocess.run(
            [installed(client), "--help"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_HELP_TIMEOUT_S,
        )
        known = set(re.findall(r"-[\w-]+", (done.stdout + done.stderr).decode(errors="replace")))
    except (OSError, subprocess.TimeoutExpired):
        known = set()
    kept, keeping = [], False
    for word in flags:
        if word.startswith("-") and not (keeping := word.partition("=")[0] in known):
            print(
                harmless(f"note: {word} is left out: `{client} --help` lacks it"), file=sys.stderr
            )
        elif keeping:
            kept.append(word)
    return kept
