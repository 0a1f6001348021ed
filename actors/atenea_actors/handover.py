"""What a core leaves for the core that replaces it: the last good settings and operators' orders.

A service that is started anew begins without them, so they need no format of their own.
"""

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
from atenea_wire.failure import Failure


class Handover:
    def __init__(self, directory: str, *, replacing: bool) -> None:
        self._settings_path = os.path.join(directory, "last-good.toml")
        self._source_path = os.path.join(directory, paths.SETTINGS_IN_FORCE)
        self._orders_path = os.path.join(directory, "orders.json")
        self._replacing = replacing
        self._unsaved = False
        self.orders: dict[str, Order] = {}
        with contextlib.suppress(FileNotFoundError):
            if replacing:
                with open(self._orders_path, "rb") as file:
                    self.orders = msgspec.json.decode(file.read(), type=dict[str, Order])
            else:
                os.unlink(self._orders_path)

    def first_settings(self, path: str | None) -> tuple[Settings, str | None]:
        """The settings to start on, and what is wrong with the file if they are not its own."""
        try:
            settings = load.load(path)
        except Failure as failure:
            if not self._replacing:
                raise
            return load.parse(load.read(self._settings_path), path), failure.message
        self.keep_settings(settings)
        return settings, None

    def keep_settings(self, settings: Settings) -> None:
        self._write(self._settings_path, settings.text.encode())
        self._write(self._source_path, os.fsencode(settings.path or ""))

    def keep_order(self, path: str, order: Order) -> None:
        if self.orders.get(path, Order.NONE) is not order:
            self.orders[path] = order
            if not self._unsaved:  # One write serves all the orders of one command.
                self._unsaved = True
                asyncio.get_running_loop().call_soon(self._save_orders)

    def _save_orders(self) -> None:
        self._unsaved = False
        self._write(self._orders_path, msgspec.json.encode(self.orders))

    @staticmethod
    def _write(path: str, data: bytes) -> None:
        with contextlib.suppress(OSError):  # A full disk must not stop a reload or a `stop`.
            write_atomically(path, data, sync=False)
