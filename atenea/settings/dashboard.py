"""The `[dashboard]` table."""

from __future__ import annotations

from typing import Annotated, Literal

from msgspec import Meta

from atenea.settings.decode import Table
from atenea.settings.values import Duration, check_absolute


class Dashboard(Table, frozen=True):
    enabled: bool = False
    listen: str = "127.0.0.1:8788"
    access: Literal["", "tailscale", "loopback"] = "tailscale"
    page_limit: Annotated[int, Meta(ge=1, le=1000)] = 100
    session_ttl: Duration = Duration(12 * 3600)
    lan_listen: str = ""
    lan_cert_file: str = ""
    lan_key_file: str = ""
    lan_token_file: str = ""

    def __post_init__(self) -> None:
        for key in ("lan_cert_file", "lan_key_file", "lan_token_file"):
            check_absolute(key, getattr(self, key))
        if self.enabled:
            raise ValueError("enabled: the dashboard is not built yet; write enabled = false")
