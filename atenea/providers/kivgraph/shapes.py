"""What kivgraph answers, in its full view. Go writes an empty list as null."""

from __future__ import annotations

from typing import Any, Generic, TypeVar

from msgspec import Struct, field

T = TypeVar("T")


class Verdict(Struct):
    verdict: str = ""


class Coverage(Struct):
    exact: int = 0
    candidate: int = 0
    unresolved_related: int = 0
    package_level: int = 0


class Page(Struct, Generic[T]):
    results: T
    snapshot_id: int | None = None
    total: int = 0
    truncated: bool = False
    next_cursor: str | None = None
    coverage: Coverage | None = None
    completeness: Verdict | None = None
    guidance: str = ""

    @property
    def rest(self) -> dict[str, Any]:
        """The fields of a result that say whether there is more."""
        cursor = {"next_cursor": self.next_cursor} if self.next_cursor else {}
        return {"truncated": self.truncated or bool(cursor)} | cursor


class Repository(Struct, omit_defaults=True):
    name: str
    path: str
    moved: bool = False
    derived: bool = False
    indexed_commit: str = ""
    current_commit: str = ""


class Content(Struct):
    state: str
    generation: int = 0


class Status(Struct):
    status: str
    snapshot_id: int | None = None
    snapshot_built_at: str = ""
    symbols: int = 0
    edges: int = 0
    files: int = 0
    repositories: int = 0
    unresolved: int = 0
    repository_freshness: list[Repository] | None = None
    content_freshness: Content | None = None

    @property
    def is_empty(self) -> bool:
        return self.status != "ready" or not self.symbols

    @property
    def is_fresh(self) -> bool:
        return not self.is_empty and self.content_freshness == Content(
            "fresh", self.snapshot_id or 0
        )


class Symbol(Struct, kw_only=True):
    """A row of any tool. Those of an outline name neither repository nor file."""

    kind: str
    line: int = field(name="start_line")
    end_line: int = 0
    name: str = ""
    qualified_name: str = ""
    repository: str = ""
    path: str = field(name="file_path", default="")
    stable_key: str = ""
    depth: int = 0
    reached_from: str = ""
    via_kind: str = ""
    via_confidence: str = ""
    via_provenance: str = ""
    language: str = ""
    edge_kind: str = ""
    confidence: str = ""
    provenance: str = ""
    detection: str = ""
    match: str = ""
    terms: int = 0

    def __post_init__(self) -> None:
        """Each name is left out where the other implies it."""
        self.qualified_name = self.qualified_name or self.name
        self.name = self.name or self.qualified_name.replace("::", ".").rpartition(".")[2]
        self.end_line = max(self.line, self.end_line)
        if not self.name:
            raise ValueError("a symbol has no name")

    def row(self, keys: str) -> dict[str, Any]:
        """A key that ends in ? is left out when it is empty."""
        pairs = ((key, getattr(self, key.rstrip("?"))) for key in keys.split())
        return {key.rstrip("?"): item for key, item in pairs if item or key[-1] != "?"}

    @property
    def selector(self) -> dict[str, Any]:
        return self.row("stable_key" if self.stable_key else "repository path qualified_name")


class File(Struct):
    path: str
    symbols: list[Symbol] | None


class Outline(Struct):
    files: list[File] | None


class References(Struct):
    references: list[Symbol] | None


class Implementations(Struct):
    implementations: list[Symbol] | None


class Consumer(Struct):
    category: str
    repository: str
    file_path: str = ""


class Consumers(Struct):
    consumers: list[Consumer] | None


class Trace(Struct):
    nodes: list[Symbol] | None
    reached: int | None = None
    deepest_depth: int | None = None
    traversal_truncated: bool = False
    witness_to: str = ""
    witness_hops: int = 0


class Radius(Struct):
    symbols: list[Symbol] | None
    traversal_truncated: bool = False


class Term(Struct):
    term: str
    symbols: int
    frequency: str = ""


class Candidates(Struct):
    symbols: list[Symbol] | None
    terms: list[Term] | None = None
    unmatched_terms: list[str] | None = None


class Indexed(Struct):
    passed: bool
    generation_id: str | int = ""
    error: str = ""


class IndexEvent(Struct):
    event: str
    result: Indexed | None = None
