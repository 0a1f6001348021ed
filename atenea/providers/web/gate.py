"""The `[web]` gate: which hosts may be reached, and at which addresses."""

from __future__ import annotations

import asyncio
import functools
import ipaddress
import re
import socket
from collections.abc import Iterator, Sequence
from typing import NamedTuple
from urllib.parse import urlsplit

from atenea.settings.reach import Web
from atenea_wire.failure import denied, invalid, not_found, unavailable

Address = ipaddress.IPv4Address | ipaddress.IPv6Address

_PORTS = {"http": 80, "https": 443}
_URL_MAX_CHARS = 8192
_NAME = re.compile(r"[a-z0-9_-]+(\.[a-z0-9_-]+)*")
_UNSAFE = re.compile(r"[\x00-\x1f\x7f]|^[^/]*//[^/?#]*[\\ ]")  # Parsers disagree about these.
_CARRY_IPV4 = tuple(map(ipaddress.IPv6Network, ("::ffff:0:0/96", "64:ff9b::/96", "::/96")))


class Endpoint(NamedTuple):
    host: str
    port: int


def endpoint_of(url: str) -> Endpoint:
    """Raises `Failure` for anything but an http or https URL."""
    if len(url) > _URL_MAX_CHARS:
        raise invalid(f"the URL is longer than {_URL_MAX_CHARS:,} characters")
    try:
        parts = urlsplit(url)
        if (
            parts.scheme in _PORTS
            and parts.hostname
            and parts.port != 0
            and not _UNSAFE.search(url)
        ):
            return Endpoint(_canonical(parts.hostname), parts.port or _PORTS[parts.scheme])
    except ValueError:
        pass
    raise invalid(f"{url[:200]!r} is not an http:// or https:// URL with a host")


def _canonical(host: str) -> str:
    if ":" in host:
        return str(ipaddress.IPv6Address(host.partition("%")[0]))
    name = host.encode("idna").decode().lower().removesuffix(".")
    if not _NAME.fullmatch(name):
        raise ValueError(host)
    return name


class _Rules:
    def __init__(self, entries: Sequence[str]) -> None:
        self.names: list[str] = []
        self.networks: list[ipaddress.IPv4Network | ipaddress.IPv6Network] = []
        for entry in entries:
            try:
                self.networks.append(ipaddress.ip_network(entry, strict=False))
            except ValueError:
                bare = entry.removeprefix("*.")
                self.names.append(entry.removesuffix(bare) + _canonical(bare))

    def naming(self, host: str) -> str | None:
        """A bare domain covers itself and what is under it; `*.` covers only the latter."""
        covering = (n for n in self.names if host == n or host.endswith(f".{n.removeprefix('*.')}"))
        return next(covering, None)

    def holding(self, address: Address) -> str | None:
        forms = list(_forms(address))
        return next((str(n) for n in self.networks if any(form in n for form in forms)), None)


def _forms(address: Address) -> Iterator[Address]:
    """The address, and those that a connection to it may really arrive at."""
    yield address
    if isinstance(address, ipaddress.IPv4Address):
        if address.is_unspecified:
            yield ipaddress.IPv4Address("127.0.0.1")
    elif int(address) <= 1:
        yield ipaddress.IPv6Address("::1")
    elif any(address in network for network in _CARRY_IPV4):
        yield from _forms(ipaddress.IPv4Address(address.packed[-4:]))
    elif address.sixtofour:
        yield address.sixtofour


class Gate:
    def __init__(self, web: Web) -> None:
        self._allowed, self._denied = _Rules(web.domains), _Rules(web.denied)
        self._narrowed = bool(web.domains)
        self.restricts = bool(web.domains or web.denied)

    async def admit(self, host: str) -> list[str]:
        """The addresses to connect to. Resolving the name again would void the judgement."""
        if rule := self._denied.naming(host):
            raise denied(f'{host} is refused by "{rule}" in `denied` under [web]')
        named = not self._narrowed or self._allowed.naming(host)
        outside = denied(f"{host} is not among the `domains` under [web]")
        if not named and not self._allowed.networks:
            raise outside
        addresses = await resolve(host)
        for address in addresses:
            if rule := self._denied.holding(address):
                who = host if host == str(address) else f"{host}, at {address},"
                raise denied(f'{who} is refused by "{rule}" in `denied` under [web]')
        if not named and not all(map(self._allowed.holding, addresses)):
            raise outside
        return list(map(str, addresses))


gate_for = functools.lru_cache(maxsize=4)(Gate)


async def resolve(host: str) -> list[Address]:
    try:
        return [ipaddress.ip_address(host)]
    except ValueError:
        pass
    try:
        found = await asyncio.to_thread(socket.getaddrinfo, host, None, type=socket.SOCK_STREAM)
    except OSError as error:
        failure = not_found if error.errno == socket.EAI_NONAME else unavailable
        raise failure(f"the name {host} could not be resolved: {error.strerror}") from None
    return list(dict.fromkeys(ipaddress.ip_address(entry[4][0]) for entry in found))
