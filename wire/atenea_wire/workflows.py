"""The requests that run agents and act on workflow runs."""

from __future__ import annotations

from typing import Literal

from atenea_wire.work import Work


class RunAgent(Work, frozen=True, kw_only=True):
    type: str
    files: tuple[str, ...] = ()
    objective: str | None = None
    criterion: str | None = None
    repository: str | None = None
    review: str | None = None
    confirm: bool = False
    quiet: bool = False
    json: bool = False


class AboutRun(Work, frozen=True, kw_only=True):
    json: bool = False
    repository: str | None = None
    detach: bool = False  # It goes on without its command.
    fail_fast: bool = False


class Submit(AboutRun, frozen=True, kw_only=True):
    name: str
    text: str
    only: tuple[str, ...] = ()
    launch: bool = False


class Launch(AboutRun, frozen=True, kw_only=True):
    id: str


class Resume(AboutRun, frozen=True, kw_only=True):
    id: str
    redo: tuple[str, ...] = ()
    failed: bool = False


class Redo(AboutRun, frozen=True, kw_only=True):
    id: str
    shares: dict[str, float]
    grant_usd: float | None = None


class Propose(AboutRun, frozen=True, kw_only=True):
    id: str
    name: str
    text: str
    replaces: tuple[str, ...] = ()


class Decide(AboutRun, frozen=True, kw_only=True):
    """With an `ordinal` and its `digest`, repeating it changes nothing."""

    id: str
    decision: Literal["approved", "rejected"]
    reason: str | None = None
    ordinal: int | None = None
    digest: str = ""


class Cancel(AboutRun, frozen=True, kw_only=True):
    id: str
