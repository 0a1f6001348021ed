"""Launching a client behind Headroom's proxy, with Atenea's overlay intact.

Headroom overwrites OpenCode's overlay variable. So the `opencode` that it finds on PATH is a shim,
which runs this module to merge the two and then becomes the real one.
"""

from __future__ import annotations

import json
import os
import socket
import sys
from collections.abc import Sequence
from typing import NoReturn

from atenea import paths
from atenea.become import become
from atenea.clients import opencode_config
from atenea.clients.launch import installed
from atenea.clients.opencode_config import VARIABLE
from atenea.render.text import harmless
from atenea.store.files import write_atomically
from atenea_wire.failure import Failure, unavailable

PORT = 8787
_HEALTHY = {"service": "headroom-proxy", "status": "healthy", "ready": True}
# The same for every launch, so there is nothing to clean up after one that was killed.
_SHIM = b'#!/bin/sh\nexec "$ATENEA_SHIM_PYTHON" -I -m atenea.clients.headroom "$@"\n'


def check(port: int) -> None:
    """Headroom is installed, and its port is either free or its own."""
    installed("headroom")
    with socket.socket() as probe:
        probe.settimeout(5)
        if probe.connect_ex(("127.0.0.1", port)):
            return
    from atenea.clients import pages

    try:
        status, body = pages.get(f"http://127.0.0.1:{port}/health", 1 << 20)
        health = json.loads(body)
    except (Failure, ValueError, RecursionError):
        status, health = 0, None
    if not (status == 200 and isinstance(health, dict) and health | _HEALTHY == health):
        raise unavailable(
            f"port {port} is taken, and not by a healthy Headroom proxy; "
            "stop what holds it, or choose another with --headroom-port"
        )


def launch(client: str, port: int, arguments: Sequence[str], env: dict[str, str]) -> NoReturn:
    # Headroom is to register no servers of its own.
    extra = ["--no-mcp", *(["--no-serena"] if client == "opencode" else ["--code-memory", "none"])]
    argv = [installed("headroom"), "wrap", client, "--port", str(port), *extra, "--", *arguments]
    if client == "opencode":
        shims = paths.private_dir("run", "shims")
        write_atomically(os.path.join(shims, client), _SHIM, sync=False, mode=0o700)
        env = env | {
            "PATH": shims + os.pathsep + env.get("PATH", os.defpath),
            "ATENEA_SHIM_DIRECTORY": shims,
            "ATENEA_SHIM_PYTHON": sys.executable,
            "ATENEA_SHIM_CLIENT": os.path.abspath(installed(client)),
            "ATENEA_SHIM_OVERLAY": env[VARIABLE],
        }
    become(argv, env)


def _shim() -> NoReturn:
    env = {name: v for name, v in os.environ.items() if not name.startswith("ATENEA_SHIM_")}
    shims = os.environ["ATENEA_SHIM_DIRECTORY"]
    env["PATH"] = os.pathsep.join(path for path in os.get_exec_path() if path != shims)
    try:
        env[VARIABLE] = opencode_config.merge(env.get(VARIABLE), os.environ["ATENEA_SHIM_OVERLAY"])
        become([os.environ["ATENEA_SHIM_CLIENT"], *sys.argv[1:]], env)
    except Failure as failure:
        print(f"atenea: {harmless(str(failure))}", file=sys.stderr)
        sys.exit(failure.exit_code)


if __name__ == "__main__":
    _shim()
