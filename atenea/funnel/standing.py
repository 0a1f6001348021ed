"""One implementation's health, quality and cost in one place, as the funnel compares them."""

from __future__ import annotations

import hashlib

import msgspec
from msgspec import Struct

from atenea.catalog.model import Implementation, State
from atenea.funnel.evidence import ALIVE_WINDOW_S, STREAK, STREAK_WINDOW_S, Evidence, Key
from atenea.settings.load import Settings

BREAK_IN_SUCCESSES = 2
BREAK_IN_ATTEMPTS = 4
SEVERITY: dict[str, int] = {"alive": 0, "unknown": 1, "degraded": 2, "down": 3}


class Mark(Struct, frozen=True):
    """One `unavailable`, which takes an implementation out of one repository at once."""

    at: float
    reason: str


class Marks(Struct):
    format: int = 1
    down: dict[str, dict[str, Mark]] = {}  # By implementation, then by root
    pardoned: dict[str, float] = {}  # By implementation: failures before its restart do not count.


class Health(Struct, frozen=True, omit_defaults=True):
    state: State
    reason: str = ""
    failed_at: float | None = None  # If it was failures, not the settings, that said so


class Standing(Struct, frozen=True):
    implementation: str
    health: Health
    score: float
    attempts: int
    successes: int
    breaking_in: bool
    measured: bool  # Whether the cost below was measured, or is the declared estimate
    duration_s: float
    tokens: float
    quality: float | None  # None until it has been tested


class Knowledge(Struct, frozen=True):
    """All that is known of providers at one moment."""

    settings: Settings
    evidence: Evidence
    marks: Marks
    now: float

    def standing(self, implementation: Implementation, root: str, subject: str) -> Standing:
        tallies = self.evidence.current((implementation.capability, root, implementation.id))
        attempts = sum(tally.attempts for tally in tallies)
        successes = sum(tally.ok_attempts for tally in tallies)
        duration_s = float(implementation.cost.estimated_duration)
        tokens = float(implementation.cost.estimated_tokens)
        if measured := successes >= BREAK_IN_SUCCESSES:
            duration_s = sum(tally.ok_duration_us_sum for tally in tallies) / successes / 1e6
            tokens = sum(tally.ok_tokens_sum for tally in tallies) / successes
        setup = setup_of(self.settings, implementation) if tallies else ""
        enough = self.settings.file.selector.quality_minimum_samples
        tested = [t for t in tallies if t.setup == setup and t.attempts >= enough and t.complete]
        if subject:
            tested = []  # One host's refusals say nothing of the next host.
        hopeless = not successes and attempts >= BREAK_IN_ATTEMPTS
        return Standing(
            implementation.id,
            self.health(implementation, root, subject),
            implementation.health.score,
            attempts,
            successes,
            self.settings.file.metrics.enabled and not measured and not hopeless,
            measured,
            duration_s,
            tokens,
            tested[0].accepted / tested[0].attempts if tested else None,
        )

    def health(self, implementation: Implementation, root: str, subject: str) -> Health:
        """The record may worsen the declared state, and may improve only `unknown`."""
        state, reason = implementation.health.state or "unknown", implementation.health.reason
        if state == "down":
            return Health(state, reason or "the settings declare it down")
        mark = None if subject else self.marks.down.get(implementation.id, {}).get(root)
        if mark and self._within(mark.at, self.settings.file.selector.health_stale_after):
            return Health("down", mark.reason, mark.at)
        seen = self._from_record((implementation.capability, root, implementation.id), subject)
        if seen and (state == "unknown" or SEVERITY[seen.state] > SEVERITY[state]):
            return seen
        return Health(state, reason)

    def _from_record(self, key: Key, subject: str) -> Health | None:
        version, pardoned = self.evidence.version(key), self.marks.pardoned.get(key[2], 0)
        recent = [
            o for o in self.evidence.recent.get((key, subject), ()) if o.tool_version == version
        ]
        if not recent:
            return None
        last = recent[-1]
        trusted_s = self.settings.file.selector.health_stale_after
        if not last.failure_kind:
            fresh = self._within(last.happened_at, min(ALIVE_WINDOW_S, trusted_s))
            return Health("alive") if fresh else None
        kinds = [o.failure_kind for o in recent if o.failure_kind and o.happened_at > pardoned]
        if len(kinds) < STREAK or not self._within(
            last.happened_at, min(STREAK_WINDOW_S, trusted_s)
        ):
            return None
        reason = f"{STREAK} failures in a row, the last {last.failure_kind}: {last.failure}"
        return Health("down" if len(set(kinds)) == 1 else "degraded", reason, last.happened_at)

    def _within(self, at: float, window_s: float) -> bool:
        return abs(self.now - at) <= window_s  # The wall clock may have stepped back since.


def setup_of(settings: Settings, implementation: Implementation) -> str:
    """Quality measured under other settings says nothing about these."""
    table = settings.file.orchestrator.table(settings.served_by.get(implementation.id, ""))
    server = implementation.tool and settings.servers[implementation.server_and_tool[0]].where
    text = msgspec.json.encode([implementation.tool, server, table], enc_hook=str)
    return hashlib.blake2b(text, digest_size=6).hexdigest()
