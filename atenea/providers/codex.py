"""The `codex` runner: text search by a turn of Codex."""

from atenea.models.search import ModelSearch
from atenea.providers.contract import Host, Provider


def create(host: Host) -> Provider:
    return ModelSearch(host, "codex", "codex-server")
