"""The tools that each server listed when it last started.

Unattended clients wait about a second for a list, and many servers take longer to start.
"""

from __future__ import annotations

import contextlib
import hashlib

import msgspec
from msgspec import Raw, Struct

from atenea import paths
from atenea.gateway.client.catalog import Catalog
from atenea.gateway.target import Redactor
from atenea.settings.mcp import McpServer
from atenea.store.files import write_atomically

FORMAT = 1
_DIRECTORY = "mcp-tools"


class _File(Struct):
    format: int
    key: str
    tools: list[Raw]


def recall(server: McpServer, circumstances: object) -> Catalog | None:
    """None unless it was started just so. A file that cannot be read only costs the wait."""
    try:
        with open(paths.state(_DIRECTORY, f"{server.id}.json"), "rb") as file:
            found = msgspec.json.decode(file.read(), type=_File)
    except (OSError, ValueError, RecursionError):
        return None
    if (found.format, found.key) != (FORMAT, _key(server, circumstances)):
        return None
    catalog = Catalog()
    catalog.recalled = True
    for entry in found.tools:
        catalog.add(entry, over_http=server.url is not None)
    return catalog


def keep(server: McpServer, circumstances: object, catalog: Catalog, redactor: Redactor) -> None:
    tools = [Raw(msgspec.json.encode(tool.fields)) for tool in catalog.tools.values()]
    data = msgspec.json.encode(_File(FORMAT, _key(server, circumstances), tools))
    if redactor.whole(data) == data:
        with contextlib.suppress(OSError):
            write_atomically(f"{paths.private_dir(_DIRECTORY)}/{server.id}.json", data, sync=False)


def _key(server: McpServer, circumstances: object) -> str:
    return hashlib.sha256(ascii((server.launch, circumstances)).encode()).hexdigest()
