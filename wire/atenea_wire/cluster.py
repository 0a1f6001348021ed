"""What passes between the core, its link to a Dask cluster, and a worker's outpost."""

from __future__ import annotations

import asyncio
from typing import Any

import msgspec
from msgspec import Struct

LEASE_S = 10.0  # A step that has had no word from its Atenea for this long is ended.


class Order(Struct, frozen=True):
    """One step, for a worker. `${NAME}` in `env` and `cwd` is filled in there."""

    argv: tuple[str, ...]
    root: str
    workdir: str
    cwd: str
    env: dict[str, str]
    grace_s: float
    stdin: bytes | None = None  # An agent's, whose stdout then comes back apart.
    own_env: dict[str, str] = {}  # Taken as it is
    files: dict[str, bytes] = {}  # Each is put in a file, whose path goes in that variable.
    turn: bytes | None = None  # A model's, in place of `argv`


class Outcome(Struct, frozen=True):
    code: int | None = None  # None if it never started, or was lost.
    problem: str | None = None  # Why it never started


class Submit(Struct, frozen=True, tag=True):
    key: str  # Of this attempt
    name: str  # Of the step, which no two attempts run at once
    order: bytes
    grace_s: float
    resources: dict[str, float]


class Stop(Struct, frozen=True, tag=True):
    key: str


class Tell(Struct, frozen=True, tag=True):
    """For a step that is running."""

    key: str
    data: bytes


# To the core, in lists: (key, kind, payload). The link's own news has no key.
News = tuple[str, str, bytes]
READY, FATAL = "ready", "fatal"
STARTED = "started"  # With the worker's name
OUT, ERR = "out", "err"
ENDED = "ended"  # With an `Outcome`; empty if its worker was lost, or it was stopped beforehand.


def frame(message: object) -> bytes:
    body = msgspec.msgpack.encode(message)
    return len(body).to_bytes(4) + body


async def read_frame(reader: asyncio.StreamReader, into: Any) -> Any:
    """None at the end of the stream."""
    try:
        length = int.from_bytes(await reader.readexactly(4))
        return msgspec.msgpack.decode(await reader.readexactly(length), type=into)
    except (asyncio.IncompleteReadError, ConnectionError):
        return None
