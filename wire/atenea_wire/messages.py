"""The requests that the service takes, and the reports that it gives."""

from __future__ import annotations

from typing import Any, Literal

from msgspec import Struct


class Request(Struct, frozen=True, kw_only=True, tag_field="op", tag=str.lower):
    deadline_s: float  # On CLOCK_MONOTONIC. A request that is read after it is not carried out.


class Screen(Struct, frozen=True):
    """The client's stdout."""

    terminal: bool = False
    colour: bool = False
    columns: int | None = None
    rows: int | None = None


class Status(Request, frozen=True):
    names: tuple[str, ...] = ()
    json: bool = False
    watch: bool = False
    check: bool = False
    screen: Screen = Screen()


class Operate(Request, frozen=True):
    verb: Literal["start", "stop", "restart"]
    names: tuple[str, ...]
    json: bool = False


class Signal(Request, frozen=True):
    signum: int
    names: tuple[str, ...]
    json: bool = False


class Use(Request, frozen=True):
    """Answered with the port variables. The lease lasts until the client's process exits."""

    name: str


class Events(Request, frozen=True):
    names: tuple[str, ...] = ()
    last: int = 100
    follow: bool = False
    json: bool = False
    screen: Screen = Screen()


class Names(Request, frozen=True):
    """Answered with a list of `Named`."""


class Reload(Request, frozen=True):
    json: bool = False


class Check(Request, frozen=True):
    """Answered with the list of `Change` that loading this text would make."""

    text: str


class Shutdown(Request, frozen=True):
    pass


class Named(Struct, frozen=True):
    path: str
    kind: str
    family: str | None = None


class Change(Struct, frozen=True):
    action: Literal["start", "add", "stop", "restart", "update"]
    path: str


class Event(Struct, frozen=True):
    seq: int
    at: str
    path: str
    state: str
    pid: int | None
    reason: str | None


class Node(Struct):
    path: str
    kind: str
    state: str
    pid: int | None = None
    restarts: int = 0
    reason: str | None = None  # Lines after the first are the process's last output.
    well: bool = True
    hint: str | None = None  # What to type next
    lifecycle: str | None = None
    uptime_s: float | None = None
    memory_bytes: int | None = None
    cpu_percent: float | None = None
    port: int | None = None
    listen: int | None = None
    leases: int | None = None
    retry_in_s: float | None = None
    idle_in_s: float | None = None
    log_lost_bytes: int = 0
    note: str | None = None
    details: dict[str, Any] = {}  # What only this kind of node has
    children: list[Node] = []


class ProviderHealth(Struct, frozen=True):
    implementation: str
    runner: str
    repository: str
    subject: str  # A host, or "" for a call that has none
    state: str
    reason: str


class Orchestration(Struct):
    runners: list[str]
    capabilities: int
    serves: list[str]  # Capabilities with an attached implementation
    no_runner: dict[str, list[str]]  # The other implementations, by provider
    standing: list[str]
    clients: list[str]
    clients_inherited: bool
    max_parallel: int
    budget_usd: float
    receipts: str | None
    measuring: bool
    missing: list[str]  # Shipped implementations that the settings file lacks
    look_then_act: bool = False
    attempts: int = 0
    health: list[ProviderHealth] = []
    problem: str | None = None  # Why what was measured cannot be read


class Report(Struct):
    """What `status --json` prints."""

    running: bool
    pid: int | None
    light: str
    tree: Node
    version: str
    contract: str
    settings: str
    settings_error: str | None = None
    reason: str | None = None  # Why it is not running, or not for long
    parent_pid: int | None = None
    uptime_s: float | None = None
    unread_incidents: int = 0
    orchestrator: Orchestration | None = None
