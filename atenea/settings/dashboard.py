"""The `[dashboard]` table."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple

from msgspec import Meta

from atenea.settings.decode import Table
from atenea.settings.values import Duration, check_absolute

if TYPE_CHECKING:
    from ipaddress import IPv4Address, IPv6Address

_LAN_FILES = ("lan_cert_file", "lan_key_file", "lan_token_file")


class Address(NamedTuple):
    ip: IPv4Address | IPv6Address
    port: int

    def __str__(self) -> str:
        return f"[{self.ip}]:{self.port}" if self.ip.version == 6 else f"{self.ip}:{self.port}"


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
        for key in _LAN_FILES:
            check_absolute(key, getattr(self, key))
        if self.enabled:
            _ = self.address, self.lan_address
        if self.lan_listen and (missing := [k for k in _LAN_FILES if not getattr(self, k)]):
            raise ValueError(f"lan_listen: it also needs {', '.join(missing)}")

    @property
    def address(self) -> Address:
        found = _parse(self.listen)
        if not (found and found.ip.is_loopback):
            raise ValueError(
                'listen: write a loopback address and a port, like "127.0.0.1:8788"; '
                "other machines come through lan_listen or Tailscale"
            )
        return found

    @property
    def lan_address(self) -> Address | None:
        if not self.lan_listen:
            return None
        found = _parse(self.lan_listen)
        if not (found and found.ip.is_private) or found.ip.is_loopback or found.ip.is_unspecified:
            raise ValueError(
                'lan_listen: write a private address of this machine, like "192.168.1.20:8789"'
            )
        return found


def _parse(written: str) -> Address | None:
    import ipaddress

    host, _, port = written.rpartition(":")
    bracketed = host.startswith("[") and host.endswith("]")
    with contextlib.suppress(ValueError):
        ip = ipaddress.IPv6Address(host[1:-1]) if bracketed else ipaddress.IPv4Address(host)
        if port.isdecimal() and 0 < int(port) < 65536:
            return Address(ip, int(port))
    return None
