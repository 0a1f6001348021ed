"""What every request for work has: who asks, from where, and on which settings."""

from __future__ import annotations

import os

from msgspec import Struct

from atenea_wire.messages import Request, Screen


class Caller(Struct, frozen=True):
    """The shell that a command was typed in. Bytes, since neither part need be UTF-8."""

    raw_cwd: bytes
    raw_env: bytes  # NAME=value, each ended by NUL
    screen: Screen = Screen()

    @property
    def cwd(self) -> str:
        return os.fsdecode(self.raw_cwd)

    def environment(self) -> dict[str, str]:
        pairs = (item.partition("=") for item in os.fsdecode(self.raw_env).split("\0")[:-1])
        return {name: value for name, _, value in pairs}


class Work(Request, frozen=True, kw_only=True):
    """A tree on other settings than `config` declines it, and the command builds its own."""

    caller: Caller
    config: str | None = None
