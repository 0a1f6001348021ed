"""Requests about capabilities, measurements and backups."""

from __future__ import annotations

from typing import Literal

from atenea_wire.work import Work


class Reported(Work, frozen=True, kw_only=True):
    json: bool = False


class Commissioned(Reported, frozen=True, kw_only=True):
    allow: tuple[str, ...] = ()
    budget: float | None = None  # None: as the settings say, or on a resume what is left.
    confirm: bool = False
    trace: bool = False


class Ask(Commissioned, frozen=True, kw_only=True):
    capability: str
    repo: str | None = None
    set: tuple[str, ...] = ()
    payload: str | None = None  # The text of the file
    prefer: str = ""


class Task(Commissioned, frozen=True, kw_only=True):
    text: str
    repos: tuple[str, ...] = ()


class Resume(Commissioned, frozen=True, kw_only=True, tag="resume-commission"):
    id: str | None = None  # None lists what can be resumed.


class Select(Reported, frozen=True, kw_only=True):
    capability: str
    repo: str | None = None
    prefer: str = ""


class ShowCatalog(Reported, frozen=True, kw_only=True, tag="catalog"):
    capability: str | None = None


class Metrics(Reported, frozen=True, kw_only=True):
    action: Literal["show", "clear", "flush"] = "show"
    capability: str = ""
    implementation: str = ""
    repository: str = ""
    all: bool = False


class BackUp(Reported, frozen=True, kw_only=True):
    pass


class ReadOnlyCommand(Work, frozen=True, kw_only=True, tag="command"):
    arguments: dict[str, str | int | bool]  # As `atenea.command` takes them over MCP
