"""What a core leaves for its replacement: the last good settings, operators' orders and uses."""

from __future__ import annotations

import asyncio
import contextlib
import os

import msgspec

from atenea import paths
from atenea.settings import load
from atenea.settings.load import Settings
from atenea.store.files import write_atomically
from atenea_supervision.lifecycle import Order
from atenea_supervision.memo import Memo
from atenea_wire.failure import Failure


class Use(msgspec.Struct, frozen=True):
    """An `atenea use` whose command still runs."""

    born: int  # Which tells it from a later process with the same pid
    ports: dict[str, int | None]  # By the id of each process that it holds


class _Kept(msgspec.Struct):
    settings_text: str = ""
    orders: dict[str, Order] = {}
    uses: dict[int, Use] = {}  # By pid


class Handover:
    def __init__(self, memo: Memo, run_directory: str) -> None:
        self._memo = memo
        self._source_path = os.path.join(run_directory, paths.SETTINGS_IN_FORCE)
        self._unsaved = False
        left = memo.read()
        self._replacing = bool(left)
        self._kept = msgspec.json.decode(left or b"{}", type=_Kept)
        self.orders, self.uses = self._kept.orders, self._kept.uses

    def first_settings(self, path: str | None) -> tuple[Settings, str | None]:
        """The settings to start on, and what is wrong with the file if they are not its own."""
        try:
            settings = load.load(path)
        except Failure as failure:
            if not self._replacing:
                raise
            return load.parse(self._kept.settings_text, path), failure.message
        self.keep_settings(settings)
        return settings, None

    def keep_settings(self, settings: Settings) -> None:
        self._kept.settings_text = settings.text
        self.save()
        with contextlib.suppress(OSError):  # A full disk must not stop a reload.
            write_atomically(self._source_path, os.fsencode(settings.path or ""), sync=False)

    def keep_order(self, path: str, order: Order) -> None:
        if self.orders.get(path, Order.NONE) is not order:
            self.orders[path] = order
            if not self._unsaved:  # One write serves all the orders of one command.
                self._unsaved = True
                asyncio.get_running_loop().call_soon(self.save)

    def save(self) -> None:
        self._unsaved = False
        self._memo.write(msgspec.json.encode(self._kept))
