"""The `[orchestrator]` table."""

from __future__ import annotations

from atenea.permissions import Effect, parse_effects
from atenea.settings.decode import Table


class Orchestrator(Table, frozen=True):
    effects: tuple[str, ...] = ()
    client_effects: tuple[str, ...] | None = None  # None: the same as `effects`.
    client_denied_capabilities: tuple[str, ...] = tuple(
        f"desktop.{action}" for action in ("move", "drag", "scroll", "click", "type", "key")
    )

    def __post_init__(self) -> None:
        parse_effects(self.effects)
        try:
            parse_effects(self.client_effects or ())
        except ValueError as error:
            raise ValueError(f"client_{error}") from None

    @property
    def client_grant(self) -> frozenset[str]:
        """The most that a chat may hold. Reading needs no grant, so it is always there."""
        written = self.effects if self.client_effects is None else self.client_effects
        return frozenset((Effect.READ.value, *written))
