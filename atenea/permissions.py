"""Effects, and the one check of work against what was granted."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from enum import StrEnum

from atenea_wire.failure import denied


class Effect(StrEnum):
    READ = "read"
    WRITE = "write"
    EXTERNAL = "external"
    PROCESS = "process"
    DEVICE = "device"


_LASTING = frozenset({Effect.WRITE, Effect.EXTERNAL, Effect.DEVICE})


def parse_effects(written: Collection[str]) -> tuple[Effect, ...]:
    """Without repeats and in a fixed order. Raises ValueError, as a settings table expects."""
    for word in written:
        if word not in Effect.__members__.values():
            raise ValueError(f'effects: unknown effect "{word}"; choose from {", ".join(Effect)}')
    return tuple(effect for effect in Effect if effect in written)


def require(
    what: str, effects: Iterable[str], granted: Collection[str], holder: str = "the commission"
) -> None:
    """Refuse `what` unless each of its effects is granted. Reading needs no grant."""
    if missing := [e for e in effects if e != Effect.READ and e not in granted]:
        raise denied(f"{what} causes {' and '.join(missing)}, which {holder} does not cover")


def repeatable(effects: Iterable[str]) -> bool:
    """Whether work that was cut short may be run again without asking anyone."""
    return _LASTING.isdisjoint(effects)
