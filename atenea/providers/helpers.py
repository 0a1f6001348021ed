"""Helpers that ship with Atenea, and the extras that they need."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

from atenea.providers import replies
from atenea_wire.failure import Failure, Kind


def argv(module: str) -> tuple[str, ...]:
    return (sys.executable, "-I", "-m", f"atenea_helper.{module}")


@functools.cache  # Only a success is remembered.
def require(extra: str, what: str, *modules: str, kind: Kind = Kind.UNAVAILABLE) -> None:
    if not all(map(find_spec, modules)):
        command = f"{sys.executable} -m pip install 'atenea[{extra}]'"
        raise Failure(kind, f"{what} needs the `{extra}` extra; install it with: {command}")


def failure_of(reply: dict[str, Any], foreign: Callable[[str], Failure]) -> Failure:
    """Of an `isError` result. `foreign` reads that of a program in a helper's place."""
    details, said = reply.get("structuredContent"), replies.text_of(reply)
    kind = details.get("kind") if isinstance(details, dict) else None
    return Failure(Kind(kind), said) if kind in list(Kind) else foreign(said)
