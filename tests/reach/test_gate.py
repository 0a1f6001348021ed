"""The gate's judgements. Names resolve in a table, and nothing connects."""

import asyncio
import socket

import pytest

from atenea.providers.web import proxy
from atenea.providers.web.gate import Gate, endpoint_of
from atenea.settings.reach import Web
from atenea_wire.failure import Failure

OUTSIDE = "203.0.113.7"
RECORDS = {
    **dict.fromkeys(("site.test", "a.site.test", "notsite.test", "xn--caf-dma.test"), (OUTSIDE,)),
    "both.test": (OUTSIDE, "10.1.2.3"),
    "2130706433": ("127.0.0.1",),
}


@pytest.fixture(autouse=True)
def resolver(monkeypatch):
    def resolve(host, *_, **__):
        if host not in RECORDS:
            raise socket.gaierror(socket.EAI_NONAME, "unknown")
        return [(0, 0, 0, "", (address, 0)) for address in RECORDS[host]]

    monkeypatch.setattr(socket, "getaddrinfo", resolve)


def verdict(url, **web):
    try:
        return asyncio.run(Gate(Web(**web)).admit(endpoint_of(url).host))
    except Failure as failure:
        return failure.kind.value


def test_the_inside_is_refused_however_it_is_spelled():
    hosts = """127.0.0.1 LOCALHOST. a.localhost 2130706433 0.0.0.0 169.254.169.254 172.31.0.1
        100.100.100.200 [::1] [::] [::ffff:10.0.0.1] [64:ff9b::a00:1] [2002:a00:1::] [fe80::1%25lo]
        [fd00::1] nas.lan a.b.internal both.test site.test@192.168.0.1"""
    for host in hosts.split():
        assert verdict(f"http://{host}/") == "permission_denied", host
    assert verdict("https://site.test:8443/a b") == [OUTSIDE]
    assert verdict("http://absent.test") == "not_found"
    assert verdict("http://both.test", denied=()) == [OUTSIDE, "10.1.2.3"]


@pytest.mark.parametrize(
    ("entry", "allowed"),
    [
        ("Site.test", {"site.test", "a.site.test"}),
        ("*.site.test", {"a.site.test"}),
        ("café.test", {"café.test"}),
        ("both.test", set()),
        ("203.0.113.0/24", {"site.test", "a.site.test", "notsite.test", "café.test"}),
    ],
)
def test_domains_narrow_and_never_outrank_denied(entry, allowed):
    hosts = ("site.test", "a.site.test", "notsite.test", "café.test", "both.test")
    assert {h for h in hosts if verdict(f"http://{h}", domains=(entry,)) == [OUTSIDE]} == allowed


@pytest.mark.parametrize("unit", [b"a\n", b"HTTP/1.1 100 Continue\r\n\r\n"])
def test_a_head_without_end_is_dropped_before_it_holds_up_the_service(unit):
    async def relay():
        (site := asyncio.StreamReader()).feed_data(unit * 6000)
        async with asyncio.timeout(5):
            await proxy._relay_head(site, None)

    with pytest.raises(EOFError):
        asyncio.run(relay())


def test_what_is_no_web_address_is_refused():
    urls = ["", "site.test", "file:///etc/passwd", "http://", "http://a:99999", "http://a..b"]
    urls += ["http://site.test\\@a", "http://a/\r\nHost: b", "http://[", "http://a/" + "x" * 9000]
    assert {verdict(url) for url in urls} == {"invalid_input"}
    for entry in ("10.0.0", "300.1.1.1", "http://a.test", "x" * 64 + ".test"):
        with pytest.raises(ValueError, match="no host or CIDR"):
            Web(denied=(entry,))
