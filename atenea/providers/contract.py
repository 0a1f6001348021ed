"""What a provider is asked, what it answers, and what it may use to do so."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

from msgspec import Struct

from atenea.catalog.model import Implementation
from atenea.settings.load import Settings
from atenea.settings.repositories import Repository
from atenea_supervision.node import Node
from atenea_supervision.spawner import Command, Spawner
from atenea_wire.failure import Failure

Peek = Callable[[bytes], None]


class Question(Struct, frozen=True):
    implementation: Implementation
    payload: dict[str, Any]  # Valid for the capability
    repository: Repository
    settings: Settings  # With the repository's overlay
    environment: Mapping[str, str]
    share_usd: float
    session: str | None = None  # The chat that asks, if one does
    on_cut: Callable[[float], None] | None = None  # Takes what a cancelled call had cost.


class Answer(Struct, kw_only=True):
    result: dict[str, Any]
    notices: list[str] = []
    discoveries: list[str] = []
    cut: str | None = None  # Why the answer is not whole, if it is not
    confined: bool = False  # No row can be sensitive or out of scope, so none need be sifted.
    indexed: bool | None = None  # Whether it holds an index of the repository, if that was seen
    tokens: int = 0
    charged_usd: float | None = None  # None is unmeasured, which is not the same as free.
    tool_version: str = ""
    peak_rss_bytes: int | None = None  # Filled in by its runner


class Charged(Failure):
    """A failure that cost something."""

    def __init__(self, failure: Failure, tokens: int, charged_usd: float | None) -> None:
        super().__init__(failure.kind, failure.message)
        self.tokens, self.charged_usd = tokens, charged_usd


class Ran(Struct, frozen=True):
    code: int | None  # None if it wrote more than `out` can hold.
    out: bytes
    err: str  # The end of its stderr


class FarSide(Protocol):
    """A supervised MCP server. Each use starts it if need be, and may raise `Failure`."""

    async def call(self, tool: str, arguments: dict[str, Any]) -> dict[str, Any]:
        """The MCP result, also one with `isError`."""

    async def tools(self) -> Sequence[str]: ...

    async def inputs(self, tool: str) -> Sequence[str]:
        """The names of the arguments that the tool declares."""

    async def refresh(self) -> None:
        """List its tools again, for a server that does not announce a change."""

    async def replace(self, reason: str) -> None:
        """Returns when a new process, or a new session with a server, is ready."""

    @property
    def version(self) -> str:
        """Its name and version, while it runs."""


class Host(Protocol):
    """A provider's runner. What it starts ends with the call, however the call ends."""

    async def run(self, command: Command, stdin: bytes = b"", peek: Peek | None = None) -> Ran:
        """`peek` is shown some start of the output, piece by piece, while the child runs."""

    def place(self) -> tuple[Spawner, Node]:
        """For a provider that talks to its child: what starts it, and where `status` shows it."""

    def far_side(self, key: str = "process") -> FarSide:
        """The process that this key of the runner's table declares."""

    def helper(self, name: str, **keys: Any) -> FarSide:
        """A far side of the provider's choosing, from the keys of an `[[mcp_server]]` block.

        It lasts as long as the runner, as `runners/RUNNER-NAME`. Other keys replace it.
        """

    async def call_tool(self, server: str, tool: str, arguments: dict[str, Any]) -> dict[str, Any]:
        """The MCP result."""

    async def tool_inputs(self, server: str, tool: str) -> Sequence[str]:
        """The names of the arguments that the tool declares."""


class Provider(Protocol):
    async def answer(self, question: Question) -> Answer:
        """Raises `Failure`. The runner applies the timeout, by cancelling."""


@runtime_checkable
class Closing(Protocol):
    """A provider that holds something between calls."""

    async def close(self) -> None:
        """Its runner has stopped, and its calls have ended."""


def find_program(name: str, environment: Mapping[str, str]) -> str | None:
    """A relative entry of PATH is passed over, since it would find what a repository planted."""
    entries = environment.get("PATH", os.defpath).split(os.pathsep)
    found = shutil.which(os.path.expanduser(name), path=":".join(filter(os.path.isabs, entries)))
    return found if found and os.path.isabs(found) else None


class Versions:
    """What programs say to `--version`, asked again only when one is replaced."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._known: dict[str, tuple[int, str]] = {}

    async def of(self, program: str, environment: Mapping[str, str]) -> str:
        changed_ns = os.stat(program).st_ctime_ns
        if self._known.get(program, (None,))[0] != changed_ns:
            ran = await self._host.run(Command([program, "--version"], "/", environment))
            line = ran.out.partition(b"\n")[0][:80].decode(errors="replace").strip()
            self._known[program] = changed_ns, line if ran.code == 0 else ""
        return self._known[program][1]
