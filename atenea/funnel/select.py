"""The funnel: from every implementation of a capability to one, with the reason for each drop."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cmp_to_key
from typing import Any

from msgspec import Struct, field

from atenea.catalog.model import Capability, Catalog, Constraints, Implementation
from atenea.funnel.standing import Knowledge, Standing
from atenea.settings.decode import suggestion
from atenea.settings.load import Settings
from atenea.settings.repositories import SCALES, Repository
from atenea_wire.failure import Failure, Kind, invalid

COOL_DOWN_S = 5.0  # When all have failed, one that has rested this long is tried again.
NO_RUNNER = "no attached runner serves it"
_RANKS = {"alive": 0, "degraded": 1, "unknown": 2, "down": 3}


class Drop(Struct, frozen=True):
    implementation: str
    stage: str
    reason: str


class Stage(Struct, frozen=True):
    name: str
    entered: int = field(name="in")
    left: int = field(name="out")
    kept: list[str]
    dropped: list[Drop]


class Selection(Struct):
    capability: str
    repository: str
    chosen: str | None = None
    why: str = ""  # ...it was chosen, or none was
    failure_kind: Kind | None = None
    ranking: list[Standing] = []  # The chosen one, then those to fall back on
    stages: list[Stage] = []
    notices: list[str] = []

    @property
    def dropped(self) -> list[Drop]:
        return [drop for stage in self.stages for drop in stage.dropped]

    @property
    def failure(self) -> Failure | None:
        return Failure(self.failure_kind, self.why) if self.failure_kind else None


def select(
    capability: Capability,
    repository: Repository,
    payload: Mapping[str, Any],
    prefer: str | None,
    knowledge: Knowledge,
    unreachable: Callable[[Implementation], str | None],
) -> Selection:
    """`unreachable` says why an implementation's runner cannot take a call now, if it cannot."""
    everyone = {each.id: each for each in knowledge.settings.catalog.implementing(capability.id)}
    selection = Selection(capability.id, repository.id)
    preferences = list(_preferences(prefer, selection, knowledge))
    subject = capability.subject(payload)
    names, served = list(everyone), knowledge.settings.served_by

    def narrow(stage: str, objection: Callable[[Implementation], str | None]) -> bool:
        drops = [Drop(name, stage, why) for name in names if (why := objection(everyone[name]))]
        entered = len(names)
        names[:] = (name for name in names if all(drop.implementation != name for drop in drops))
        selection.stages.append(Stage(stage, entered, len(names), names.copy(), drops))
        return bool(names)

    if not narrow("constraints", lambda each: next(_misfits(each, repository, payload), None)):
        return _nobody(selection, Kind.NOT_FOUND, knowledge.settings)
    if not narrow("reach", lambda each: unreachable(each) if each.id in served else NO_RUNNER):
        return _nobody(selection, Kind.UNAVAILABLE, knowledge.settings)
    standings = {
        name: knowledge.standing(everyone[name], repository.root, subject) for name in names
    }
    down = _barred(standings, knowledge.now, selection.notices)
    if not narrow("health", lambda each: down.get(each.id)):
        return _nobody(selection, Kind.UNAVAILABLE, knowledge.settings)
    narrow("quality", lambda _: None)
    selection.ranking, selection.why = _rank([standings[name] for name in names])
    for source, wanted in preferences:
        if favoured := [each for each in selection.ranking if each.implementation in wanted]:
            selection.ranking.sort(key=lambda each: each not in favoured)
            selection.why = f"{source} prefers it"
            break
        for drop in selection.dropped:
            if drop.implementation in wanted:
                selection.notices.append(
                    f"{source} prefers {drop.implementation}, which was dropped: {drop.reason}"
                )
    selection.chosen = selection.ranking[0].implementation
    selection.stages.append(Stage("choice", len(names), 1, [selection.chosen], []))
    return selection


def preferred(catalog: Catalog, capability: str, name: str) -> list[str]:
    """The implementation of that name, or else all those of the provider of that name."""
    providers = {each.id: each.provider for each in catalog.implementing(capability)}
    found = [name] if name in providers else [n for n in providers if providers[n] == name]
    if not found:
        hint = suggestion(name, providers) or f" (these do: {', '.join(providers) or 'none'})"
        raise invalid(f'prefer: "{name[:200]}" does not implement {capability}{hint}')
    return found


def _preferences(
    prefer: str | None,
    selection: Selection,
    knowledge: Knowledge,
) -> Iterator[tuple[str, list[str]]]:
    if prefer:
        yield "this call", preferred(knowledge.settings.catalog, selection.capability, prefer)
    rules = [
        rule
        for rule in knowledge.settings.file.selector.rule
        if rule.capability == selection.capability and rule.repository in ("", selection.repository)
    ]
    if rules:
        rule = min(rules, key=lambda rule: not rule.repository)
        yield f"the rule for {rule.repository or 'every repository'}", [rule.prefer]


def _misfits(
    implementation: Implementation, repository: Repository, payload: Mapping[str, Any]
) -> Iterator[str]:
    """An unknown scale or vcs is no proven mismatch."""
    wants: Constraints = implementation.constraints
    spoken = {language.lower() for language in repository.languages or ()}
    if wants.languages and spoken.isdisjoint(map(str.lower, wants.languages)):
        has = ", ".join(sorted(spoken)) or "no known language"
        yield f"it is for {', '.join(wants.languages)}, and the repository has {has}"
    if wants.requires_index and implementation.provider not in repository.indexed_by:
        yield f"it needs an index, and indexed_by does not name {implementation.provider}"
    if wants.requires_vcs and repository.vcs == "absent":
        yield "it needs version control, and the repository has none"
    if scale := repository.scale:
        if wants.min_scale and SCALES.index(scale) < SCALES.index(wants.min_scale):
            yield f"its min_scale is {wants.min_scale}, and the repository is {scale}"
        if wants.max_scale and SCALES.index(scale) > SCALES.index(wants.max_scale):
            yield f"its max_scale is {wants.max_scale}, and the repository is {scale}"
    for name, most in wants.max_input.items():
        if isinstance(asked := payload.get(name), int | float) and asked > most:
            yield f"it takes {name} up to {most}, and the call asks for {asked}"


def _barred(standings: Mapping[str, Standing], now: float, notices: list[str]) -> dict[str, str]:
    down = {name: each.health for name, each in standings.items() if each.health.state == "down"}
    reasons = {name: f"down: {health.reason}" for name, health in down.items()}
    for name, health in down.items():
        if health.failed_at is not None and len(down) == len(standings):
            if 0 <= (rested_s := now - health.failed_at) < COOL_DOWN_S:
                reasons[name] += f"; it is tried again in {COOL_DOWN_S - rested_s:.1f}s"
            else:
                del reasons[name]
                notices.append(f"{name} was down, and is tried again as nothing else can answer")
    return reasons


def _nobody(selection: Selection, kind: Kind, settings: Settings) -> Selection:
    """Names the implementations that have a runner, if any has: those are the ones to mend."""
    drops = [drop for drop in selection.dropped if drop.implementation in settings.served_by]
    lacking = [drop.implementation for drop in selection.dropped if drop.reason == NO_RUNNER]
    reasons = "; ".join(
        f"{drop.implementation}: {drop.reason}" for drop in drops or selection.dropped
    )
    if lacking and not drops:
        reasons = NO_RUNNER + settings.file.orchestrator.how_to_attach(lacking)
    selection.failure_kind = kind
    selection.why = (
        f"nothing can answer {selection.capability} in {selection.repository}: "
        f"{reasons or 'it has no implementation'}"
    )
    return selection


def _rank(standings: Sequence[Standing]) -> tuple[list[Standing], str]:
    """Best first, and what puts the first before the second."""
    dominators = {a.implementation: sum(_dominates(b, a) for b in standings) for a in standings}

    def criteria(a: Standing, b: Standing) -> Iterator[tuple[float, str]]:
        """Each is negative if it puts `a` first."""
        yield _state_rank(a) - _state_rank(b), f"it is {_state(a)}, and the next is {_state(b)}"
        if a.health.state == b.health.state:
            yield b.score - a.score, "it has the higher declared score"
            if a.quality is not None and b.quality is not None:
                yield b.quality - a.quality, "more of its answers were whole and in scope"
        if a.breaking_in or b.breaking_in:
            yield a.successes - b.successes, "break-in: it has fewer measurements"
        basis = "measured" if a.measured else "estimated"
        yield (
            dominators[a.implementation] - dominators[b.implementation],
            f"it costs less, as {basis}",
        )
        yield -1 if a.implementation < b.implementation else 1, "it ties, and its id comes first"

    def decisive(a: Standing, b: Standing) -> tuple[float, str]:
        return next(each for each in criteria(a, b) if each[0])

    def order(a: Standing, b: Standing) -> int:
        return -1 if decisive(a, b)[0] < 0 else 1

    # The criteria are pairwise and need not be transitive, so the input's order is fixed first.
    ranked = sorted(sorted(standings, key=lambda each: each.implementation), key=cmp_to_key(order))
    return ranked, decisive(*ranked[:2])[1] if len(ranked) > 1 else "it is the only one left"


def _state_rank(standing: Standing) -> int:
    untried = standing.health.state == "unknown" and standing.breaking_in
    return _RANKS["alive" if untried else standing.health.state]


def _state(standing: Standing) -> str:
    return standing.health.state + ", in break-in" * standing.breaking_in


def _dominates(a: Standing, b: Standing) -> bool:
    ours, theirs = (a.tokens, a.duration_s), (b.tokens, b.duration_s)
    return ours != theirs and ours[0] <= theirs[0] and ours[1] <= theirs[1]
