"""What past calls showed, in the aggregate form that the funnel ranks from."""

from __future__ import annotations

from collections.abc import Iterable

from msgspec import Struct

from atenea_wire.failure import Kind

STREAK = 3  # This many failures in a row are a verdict on the provider.
STREAK_WINDOW_S = 5 * 60
ALIVE_WINDOW_S = 3600
# These say something about the request, and nothing about the provider.
BLAMELESS = (Kind.INVALID_INPUT.value, Kind.NOT_FOUND.value, Kind.PERMISSION_DENIED.value)

Key = tuple[str, str, str]  # Capability, the repository's root, implementation


class Measurement(Struct, frozen=True, kw_only=True):
    """One attempt. The fields are the columns of the base's `measurement` table."""

    happened_at: float
    run_id: str = ""
    step_id: str = ""
    capability: str
    implementation: str
    provider: str = ""
    repository: str  # Its root
    subject: str = ""
    tool_version: str = ""
    setup: str = ""  # A digest of the settings that shape this implementation's answers
    duration_us: int = 0
    tokens: int = 0
    peak_rss_bytes: int | None = None
    ok: bool
    complete: bool = False  # Answered, and not cut
    failure_kind: str = ""
    failure: str = ""
    raw: str = ""
    out_of_scope: int = 0


class Tally(Struct):
    capability: str
    repository: str
    implementation: str
    tool_version: str
    setup: str
    attempts: int = 0
    ok_attempts: int = 0
    ok_duration_us_sum: int = 0
    ok_tokens_sum: int = 0
    duration_us_max: int = 0
    out_of_scope: int = 0
    complete: int = 0
    accepted: int = 0  # Complete, with nothing out of scope
    peak_rss_max: int | None = None
    last_seen: float = 0.0


class Outcome(Struct, frozen=True):
    """An attempt that counts towards health."""

    capability: str
    repository: str
    implementation: str
    subject: str
    happened_at: float
    tool_version: str
    failure_kind: str  # "" for a success
    failure: str


class Evidence:
    def __init__(self, tallies: Iterable[Tally] = (), outcomes: Iterable[Outcome] = ()) -> None:
        """`outcomes` come oldest first."""
        self.tallies: dict[Key, dict[tuple[str, str], Tally]] = {}
        self.recent: dict[tuple[Key, str], list[Outcome]] = {}  # By subject; the last `STREAK`
        for tally in tallies:
            self.tallies.setdefault(key_of(tally), {})[tally.tool_version, tally.setup] = tally
        for outcome in outcomes:
            self._note(outcome)

    def learn(self, row: Measurement) -> None:
        key, variant = key_of(row), (row.tool_version, row.setup)
        variants = self.tallies.setdefault(key, {})
        tally = variants.get(variant) or variants.setdefault(variant, Tally(*key, *variant))
        tally.attempts += 1
        tally.duration_us_max = max(tally.duration_us_max, row.duration_us)
        tally.out_of_scope += row.out_of_scope
        tally.last_seen = max(tally.last_seen, row.happened_at)
        if row.peak_rss_bytes is not None:
            tally.peak_rss_max = max(tally.peak_rss_max or 0, row.peak_rss_bytes)
        if row.ok:
            tally.ok_attempts += 1
            tally.ok_duration_us_sum += row.duration_us
            tally.ok_tokens_sum += row.tokens
            tally.complete += row.complete
            tally.accepted += row.complete and not row.out_of_scope
        if row.failure_kind not in BLAMELESS:
            what = (row.tool_version, row.failure_kind, row.failure)
            self._note(Outcome(*key, row.subject, row.happened_at, *what))

    def version(self, key: Key) -> str:
        """The tool version of the newest attempt."""
        variants = self.tallies.get(key)
        return max(variants.values(), key=lambda t: t.last_seen).tool_version if variants else ""

    def current(self, key: Key) -> list[Tally]:
        version = self.version(key)
        return [t for t in self.tallies.get(key, {}).values() if t.tool_version == version]

    def _note(self, outcome: Outcome) -> None:
        recent = self.recent.setdefault((key_of(outcome), outcome.subject), [])
        recent.append(outcome)
        del recent[:-STREAK]


def key_of(row: Measurement | Tally | Outcome) -> Key:
    return row.capability, row.repository, row.implementation
