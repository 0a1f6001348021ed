"""Probing MCP servers for a command. A tree does it, so that no probe outlives the command."""

from __future__ import annotations

from typing import Any, TypeVar

import msgspec

from atenea.cli import work
from atenea_wire.mcp.messages import Detected, Probed

T = TypeVar("T")


def detect(config: str | None, *, indexes: bool = False, repo: str | None = None) -> Detected:
    """Shake hands with every declared server. A running backend is asked, not started twice."""
    return _ask(config, "detect", {"indexes": indexes, "repo": repo}, Detected)


def probe_blocks(blocks: list[dict[str, Any]], directory: str) -> list[Probed]:
    """Try these `[[mcp_server]]` blocks and list their tools, whatever the user's settings hold."""
    from atenea.settings.load import BUILTIN_PATH

    return _ask(BUILTIN_PATH, "probe", {"blocks": blocks, "directory": directory}, list[Probed])


def _ask(config: str | None, op: str, fields: dict[str, Any], into: type[T]) -> T:
    answers: list[bytes] = []
    work.perform(config, op, fields, answers.append)
    return msgspec.json.decode(answers[0], type=into)
