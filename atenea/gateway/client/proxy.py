"""Which proxy, if any, leads to a server's URL."""

from __future__ import annotations

import contextlib
import ipaddress
from collections.abc import Mapping
from urllib.parse import urlsplit

from atenea.settings.mcp import is_http_url
from atenea_wire.failure import invalid


def proxy_for(url: str, variables: Mapping[str, str]) -> str | None:
    """By HTTPS_PROXY, HTTP_PROXY and NO_PROXY. Raises `Failure`, and quotes no value."""
    parts = urlsplit(url)
    name = _first_set(variables, f"{parts.scheme}_proxy")
    host = (parts.hostname or "").rstrip(".")
    exempt = variables[no] if (no := _first_set(variables, "no_proxy")) else ""
    # A proxy's loopback is another machine's, so that needs no NO_PROXY.
    entries = ["localhost", "127.0.0.0/8", "::1", *exempt.lower().replace(",", " ").split()]
    port = parts.port or (443 if parts.scheme == "https" else 80)
    if name is None or any(_covers(entry.removesuffix(f":{port}"), host) for entry in entries):
        return None
    proxy = variables[name].strip()
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    if not is_http_url(proxy):
        raise invalid(f"{name} is not an http or https proxy; mend it, or put the host in NO_PROXY")
    return proxy


def _first_set(variables: Mapping[str, str], name: str) -> str | None:
    return next(filter(variables.get, (name, name.upper())), None)


def _covers(entry: str, host: str) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry.strip("[]"), strict=False)
    return entry == "*" or f".{host}".endswith(f".{entry.lstrip('*').strip('.')}")
