"""Groups whose members are declared in the settings, and kept in step with them."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import Any, TypeVar

from atenea.settings.load import Settings
from atenea_actors.context import Context, SettingsChanged
from atenea_supervision.lifecycle import Phase
from atenea_supervision.supervisor import Group, Supervisor

F = TypeVar("F", bound="DeclaredGroup")


class DeclaredGroup(Group):
    def __init__(
        self, name: str, context: Context, actor: Callable[[Any], Following[Any]], **placement: Any
    ) -> None:
        super().__init__(name, escalate=False, actor=actor, **placement)
        self.context = context
        self.in_force: Settings = context.settings
        context.followers.append(self)

    def has_caught_up(self) -> bool:
        return self.in_force is self.context.settings or self.state is not Phase.READY


class Following(Supervisor[F]):
    def __init__(self, node: F) -> None:
        super().__init__(node)
        self._following = asyncio.Lock()

    async def follow(self, settings: Settings) -> None:
        """Go from `node.in_force` to `settings`. Calls never overlap."""
        raise NotImplementedError

    def on_start(self) -> None:
        super().on_start()
        self.post(SettingsChanged())  # One may have been lost with an earlier actor.

    def on_receive(self, message: object) -> Any:
        if isinstance(message, SettingsChanged):
            self.task(self._catch_up())
        else:
            super().on_receive(message)

    async def _catch_up(self) -> None:
        group = self.node
        async with self._following:
            settings = group.context.settings
            if settings is not group.in_force and not self.closing:
                await self.follow(settings)
                group.in_force = settings
                group.notify()
