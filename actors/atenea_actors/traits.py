"""What a kind of node may add to how it is shown and operated."""

from __future__ import annotations

from abc import ABC, abstractmethod

from atenea_wire import messages


class Described(ABC):
    @abstractmethod
    def describe(self, row: messages.Node) -> None:
        """Amend its row of `status`, which already holds what every node has."""


class Guarded(ABC):
    @abstractmethod
    def refusal(self, verb: str) -> str | None:
        """Why `start`, `stop` or `restart` does not apply to it, and what to type instead."""
