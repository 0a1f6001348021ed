"""Who may look: the Host check, the token, and the signed passes that stand in for it."""

from __future__ import annotations

import hmac
import ipaddress
import os
import re
import time
from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from atenea.settings.dashboard import Address
from atenea.store import tokens
from atenea_wire.failure import invalid

TOKEN_FILE = "dashboard.token"
COOKIE = "atenea_dashboard"
Purpose = Literal["session", "ticket"]  # A cookie, or one opening of a browser

TICKET_S = 60.0
_LAN_TOKEN_MIN_CHARS = 16
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9.-]+?)\.?)(?::[0-9]+)?")
_TAILNET = tuple(map(ipaddress.ip_network, ("100.64.0.0/10", "fd7a:115c:a1e0::/48")))


class Door(Struct, frozen=True):
    """One listener, and what opens it."""

    mode: Literal["loopback", "tailscale", "lan"]
    address: Address
    token: str

    def objection(self, headers: Mapping[str, str]) -> str | None:
        """Why a request is turned away, whatever token it bears."""
        host = _host(headers)
        ip = _ip(host)
        if "Tailscale-Funnel-Request" in headers:
            return "the dashboard is not served through Tailscale Funnel"
        if host == "localhost" or (ip and (ip.is_loopback or ip == self.address.ip)):
            return None
        if not (host.endswith(".ts.net") or (ip and any(ip in net for net in _TAILNET))):
            return f"this Host is not the dashboard's; open it at {self.address}"
        if self.mode != "tailscale":
            return 'a tailnet name needs access = "tailscale" under [dashboard]'
        if not headers.get("Tailscale-User-Login"):
            return "a tailnet name is served only through Tailscale Serve, to a signed-in user"
        return None

    def is_encrypted(self, headers: Mapping[str, str]) -> bool:
        return self.mode == "lan" or headers.get("X-Forwarded-Proto") == "https"

    def takes(self, token: str) -> bool:
        return _same(token.strip(), self.token)

    def seconds_left(self, purpose: Purpose, signed: str) -> float:
        """Zero for a pass that is forged, has expired, or was made from another token."""
        until = signed.partition(".")[0]
        if not _same(signed, _sign(self.token, purpose, until)):
            return 0.0
        return max(0.0, int(until) / 1000 - time.time())


class Tickets:
    """Each works once, and only on the server that was running when it was made."""

    def __init__(self) -> None:
        self._since_s = time.time()
        self._spent: dict[str, float] = {}  # With when each would have expired

    def spend(self, door: Door, ticket: str) -> bool:
        left_s, now_s = door.seconds_left("ticket", ticket), time.time()
        self._spent = {each: until_s for each, until_s in self._spent.items() if until_s > now_s}
        if not left_s or ticket in self._spent or now_s + left_s - TICKET_S < self._since_s:
            return False
        self._spent[ticket] = now_s + left_s
        return True


def issue(token: str, purpose: Purpose, lasts_s: float) -> str:
    """Nothing is stored, so a session outlives the core and ends with its token."""
    return _sign(token, purpose, str(round((time.time() + lasts_s) * 1000)))


def lan_token(path: str) -> str:
    """Raises OSError, and `Failure` for one that is no secret."""
    if os.stat(path).st_mode & 0o077:
        raise invalid(f"lan_token_file is open to other users; chmod 600 {path}")
    if len(token := tokens.read(path)) < _LAN_TOKEN_MIN_CHARS:
        raise invalid(f"lan_token_file must hold at least {_LAN_TOKEN_MIN_CHARS} characters")
    return token


def _sign(token: str, purpose: Purpose, until: str) -> str:
    return f"{until}.{hmac.digest(_bytes(token), _bytes(f'{purpose} {until}'), 'sha256').hex()}"


def _same(ours: str, theirs: str) -> bool:
    return hmac.compare_digest(_bytes(ours), _bytes(theirs))


def _bytes(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def _host(headers: Mapping[str, str]) -> str:
    match = _HOST.fullmatch(headers.get("Host", "").lower())
    return (match[1] or match[2]) if match else ""


def _ip(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None
