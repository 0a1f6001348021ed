"""Repositories, settings and providers for tests of capabilities."""

import json
import os
import sys
import time

from atenea.funnel.evidence import Measurement
from atenea.settings import load
from harness import PROGRAMS, block, eventually

EXTENDS = 'extends = "builtin"\n'
TEXT_ONLY = '[orchestrator.local]\nimplementations = ["ripgrep"]\n'
HIT = {"path": "src/a.py", "line": 1, "column": 1}


def settings(*blocks):
    return load.parse('contract = "3.6.0"\n' + "\n".join(blocks), "/etc/x/atenea.toml")


def repository(root, files=None):
    """`files` maps paths, which may be bytes, to their text or bytes."""
    (root / ".git").mkdir(parents=True)
    for name, content in ({"src/a.py": "needle\n"} if files is None else files).items():
        (path := root / os.fsdecode(name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def provider(name, tools, server=(), **keys):
    """Blocks for programs/provider.py. `tools` maps each tool to the capability that it serves."""
    command = [sys.executable, "-IS", PROGRAMS / "provider.py", name, *tools]
    exposed = {"expose": "raw", "tools": ["*"], "effects": ["read"], "protocol_mode": "legacy"}
    text = block("mcp_server", id=name, command=command, **exposed | dict(server))
    for tool, capability in tools.items():
        named = {"id": f"{name}.{tool}", "provider": name, "tool": f"raw.{name}.{tool}"}
        text += block("implementation", **named, capability=capability, **keys)
    return text


def script(atenea, name, **tools):
    (draft := atenea.home / "script.draft").write_text(json.dumps(tools))
    draft.replace(atenea.home / f"{name}.script")


def calls(atenea, name, count=0):
    """What the provider has been asked, once that is at least `count` things."""
    path = atenea.home / f"{name}.calls"
    path.touch()
    eventually(lambda: path.read_text().count("\n") >= count)
    return [json.loads(line) for line in path.read_text().splitlines()]


def measurement(implementation="ripgrep", kind="", ago_s=0.0, **fields):
    """A success, unless a kind of failure is given."""
    usual = {"capability": "code.search", "repository": "/r", "duration_us": 1000}
    usual |= {"happened_at": round(time.time() - ago_s, 6), "complete": not kind}
    return Measurement(
        implementation=implementation, ok=not kind, failure_kind=kind, **usual | fields
    )
