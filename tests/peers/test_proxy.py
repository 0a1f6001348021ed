"""`url` backends behind a real tinyproxy, in a network that has only loopback.

Loopback's own addresses are always reached directly, so the servers get another one there.
"""

import contextlib
import json
import ssl
import subprocess
from urllib.parse import quote

import pytest

from harness import eventually
from loopback import Server
from mcp_harness import BACKEND, Client, backend, journal, said
from programs.plain_mcp import over_http

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]

FAR, PROXY_PORT = "192.0.2.7", 3128
PASSWORD, TOKEN = "proxy-pass_0000", "Bearer t0ken-0000"
HEADERS = {"Authorization": TOKEN}


def through(credentials):
    proxy = f"http://{credentials}127.0.0.1:{PROXY_PORT}"
    return f"HTTP_PROXY={proxy}\nHTTPS_PROXY={proxy}\n"


@contextlib.contextmanager
def running(atenea, port, *argv, **options):
    with subprocess.Popen([*atenea.network.enter, *argv], **options) as program:
        try:
            eventually(lambda: atenea.network.accepts(port))
            yield
        finally:
            program.kill()


@pytest.fixture
def proxy_log(atenea):
    atenea.run("ip", "address", "add", f"{FAR}/32", "dev", "lo")
    settings, log = atenea.home / "tinyproxy.conf", atenea.home / "tinyproxy.log"
    settings.write_text(
        f"Port {PROXY_PORT}\nListen 127.0.0.1\nTimeout 60\nLogLevel Connect\n"
        f'LogFile "{log}"\nBasicAuth me {PASSWORD}\n'
    )
    (atenea.dir / "right.env").write_text(through(f"me:{quote(PASSWORD).replace('-', '%2D')}@"))
    with running(atenea, PROXY_PORT, "tinyproxy", "-d", "-c", settings, env={"PATH": "/usr/bin"}):
        yield log


@contextlib.contextmanager
def serving(atenea, name, tls=False):
    """Its URL, and the headers of each request that reached it. With TLS, it signs for itself."""
    listener, seen = atenea.network.socket(), []
    listener.bind((FAR, 0))
    listener.listen()
    if tls:
        cert, key = atenea.home / f"{name}.pem", atenea.home / f"{name}.key"
        make = ["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", f"/CN={name}"]
        atenea.run(*make, "-addext", f"subjectAltName=IP:{FAR}", "-out", cert, "-keyout", key)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(cert, key)
        listener = context.wrap_socket(listener, server_side=True)

    def answer(method, path, headers, body):
        seen.append(headers)
        return over_http(TOKEN)(method, path, headers, body)

    with Server(answer, listener) as server:
        yield f"{'https' if tls else 'http'}://{FAR}:{server.port}/mcp", seen


def test_calls_pass_in_the_clear_and_through_a_tunnel(atenea, proxy_log):
    (atenea.dir / "exempt.env").write_text(through("") + "NO_PROXY=example.org, 192.0.2.0/24\n")
    with (
        serving(atenea, "clear") as (clear, in_clear),
        serving(atenea, "trusted", tls=True) as (trusted, in_tunnel),
        serving(atenea, "forged", tls=True) as (forged, deceived),
    ):
        keys = {"headers": HEADERS, "env_file": "right.env"}
        atenea.start(
            backend("clear", url=clear, **keys),
            backend("trusted", url=trusted, **keys),
            backend("forged", url=forged, **keys),
            backend("exempt", url=clear, headers=HEADERS, env_file="exempt.env"),
            env={"SSL_CERT_FILE": str(atenea.home / "trusted.pem")},
        )
        chat = Client(atenea)
        assert '"cwd"' in said(chat.call("raw.clear.where"))
        assert all("tinyproxy" in headers["Via"] for headers in in_clear)
        assert '"cwd"' in said(chat.call("raw.trusted.where"))
        assert f"CONNECT {trusted.split('/')[2]} " in proxy_log.read_text()
        assert not any("Proxy-Authorization" in headers for headers in (*in_clear, *in_tunnel))
        assert "TLS certificate" in said(chat.call("raw.forged.where"))
        assert deceived == []
        assert '"cwd"' in said(chat.call("raw.exempt.where"))
        assert "Via" not in in_clear[-1]


def test_a_session_and_its_event_streams_pass(atenea, proxy_log):
    env = {"JOURNAL": str(atenea.home / "far.journal"), "ADDRESS": ""}
    with running(atenea, 8000, *BACKEND, "--http", "8000", env=env, stdout=subprocess.DEVNULL):
        atenea.start(backend("far", url=f"http://{FAR}:8000/mcp", env_file="right.env"))
        chat = Client(atenea)
        waiting = chat.begin("raw.far.wait", token=1)
        chat.hear("notifications/progress")  # While its response is still open
        chat.call("raw.far.echo", release=True)
        assert said(chat.answer(waiting)) == "wait"
        assert "tinyproxy" in journal(atenea, "far", "tools/call")[0]["headers"]["Via"]


def test_what_the_proxy_refuses_is_laid_at_its_door(atenea, proxy_log):
    files = {"none": through(""), "wrong": through("me:wrong-0000@")}
    files["absent"] = through("").replace(str(PROXY_PORT), "1")
    for name, text in files.items():
        (atenea.dir / f"{name}.env").write_text(text)
    causes = {
        "none": "password in the proxy's URL",
        "wrong": "password in the proxy's URL",
        "absent": "through the proxy: connection refused",
        "right": "HTTP status 500",  # Nothing listens behind it.
    }
    cases = [(name, scheme) for name in causes for scheme in ("http", "https")]
    atenea.start(
        *(backend(f"{n}-{s}", url=f"{s}://{FAR}:1/", env_file=f"{n}.env") for n, s in cases)
    )
    chat = Client(atenea)
    texts = {(n, s): said(chat.call(f"raw.{n}-{s}.where")) for n, s in cases}
    for (name, _), text in texts.items():
        assert causes[name] in text and "proxy" in text
    assert "wrong-0000" not in json.dumps([list(texts.values()), atenea.status(), atenea.events()])
