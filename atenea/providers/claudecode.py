"""The `claudecode` runner: text search by a turn of Claude Code."""

from atenea.models.search import ModelSearch
from atenea.providers.contract import Host, Provider


def create(host: Host) -> Provider:
    return ModelSearch(host, "claudecode", "claude")
