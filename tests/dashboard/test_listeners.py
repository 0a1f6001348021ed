"""TLS on a private address, a tab that stops reading, and history that is in the base."""

import fcntl
import http.client
import json
import select
import socket
import ssl
import struct
import subprocess
import sys

import pytest

from dashboard_harness import NODE, Dashboard
from harness import PATIENCE_S, block, process
from outside import Network

pytestmark = pytest.mark.slow

LAN, LAN_PORT = "10.9.8.7", 8789
SIOCSIFADDR = 0x8916


def test_the_lan_listener_has_tls_and_a_token_of_its_own(atenea):
    cert, key, token = (atenea.home / name for name in ("cert.pem", "key.pem", "lan.token"))
    make = [
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "ed25519",
        "-nodes",
        "-subj",
        "/CN=test",
        "-addext",
    ]
    words = [*make, f"subjectAltName=IP:{LAN}", "-out", cert, "-keyout", key]
    subprocess.run(words, check=True, capture_output=True)
    token.write_text("a token for the LAN alone\n")
    token.chmod(0o644)
    files = {"lan_cert_file": cert, "lan_key_file": key, "lan_token_file": token}
    board = Dashboard(atenea, lan_listen=f"{LAN}:{LAN_PORT}", **files)
    tls = ssl.create_default_context(cafile=cert)

    def connect():
        connection = http.client.HTTPConnection(LAN, LAN_PORT)
        with network.socket() as plain:
            plain.connect((LAN, LAN_PORT))
            connection.sock = tls.wrap_socket(plain, server_hostname=LAN)
        return connection

    board.connect = connect
    with Network() as network:
        with network.socket() as inside:
            request = struct.pack("16sHH4s16x", b"lo:1", socket.AF_INET, 0, socket.inet_aton(LAN))
            fcntl.ioctl(inside, SIOCSIFADDR, request)
        atenea.start(board.table, before=network.enter)
        node = atenea.node(NODE)
        assert (node["state"], node["well"]) == ("ready", False) and "chmod 600" in node["reason"]
        token.chmod(0o600)
        atenea.until(lambda status: status["light"] == "green")
        assert board.fetch("/api/v1/overview").status == 401
        body = json.dumps({"token": token.read_text()})
        cookie = board.fetch("/api/v1/auth/login", None, "POST", body).getheader("Set-Cookie")
        assert "Secure" in cookie
        assert board.fetch("/api/v1/overview", {"Cookie": cookie.partition(";")[0]}).status == 200
        tls.maximum_version = ssl.TLSVersion.TLSv1_2
        with pytest.raises((ssl.SSLError, ConnectionResetError)):
            connect()
        atenea.shut_down()


def test_a_tab_that_stops_reading_is_dropped(atenea):
    board = Dashboard(atenea)
    name = "x" * 60  # For events that fill the buffers sooner
    atenea.start(board.table, process(name, "exit 1", restart_limit=900, restart_delay="0s"))
    atenea.wait(name, "down")
    with socket.socket() as stalled:
        stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        stalled.connect(("127.0.0.1", board.port))
        head = f"Host: localhost\r\nAuthorization: Bearer {board.token}\r\n\r\n"
        stalled.sendall(f"GET /api/v1/events?after=0 HTTP/1.1\r\n{head}".encode())
        with board.events("?after=0") as frames:
            assert next(frame for frame in frames if frame["data"]["state"] == "down")
        hangup = select.poll()
        hangup.register(stalled, select.POLLRDHUP)
        assert hangup.poll(PATIENCE_S * 1000)


def test_stored_attempts_backups_and_incidents_are_served(atenea):
    board = Dashboard(atenea)
    (repository := atenea.home / "shop").mkdir()
    atenea.start(
        'extends = "builtin"', board.table, block("repository", id="shop", path=repository)
    )
    atenea("ask", "code.search", "--set", "query=a")
    atenea("metrics", "flush")
    atenea("ask", "code.search", "--set", "query=b")
    assert sum(hour["attempts"] for hour in board.data("history")) == 2
    name = atenea.json("backup", "now")["name"]
    assert [backup["name"] for backup in board.data("backups")] == [name]
    record = "from atenea.store import incidents; incidents.record('test', 'noted')"
    subprocess.run([sys.executable, "-c", record], env=atenea.env, check=True)
    assert [(row["detail"], row["unread"]) for row in board.data("incidents")] == [("noted", True)]
    assert atenea("dashboard", "atenea", "--check").stdout == f"{board.url}/\n"
