"""What can be checked without a service."""

import base64
import json
import random
import re
from urllib.parse import quote

import pytest
from prometheus_client.parser import text_string_to_metric_families

from atenea.clients import own_dashboard
from atenea.dashboard import access, answers, prometheus, secrets
from atenea.settings import load
from atenea_wire.failure import Failure
from atenea_wire.messages import Node, Report

LAN = 'lan_cert_file = "/c"\nlan_key_file = "/k"\nlan_token_file = "/t"\n'
USER = {"Tailscale-User-Login": "a@example.com"}


def table(text=""):
    settings = load.parse(f'contract = "3.6.0"\n[dashboard]\nenabled = true\n{text}', None)
    return settings.file.dashboard


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('listen = "0.0.0.0:8788"', "listen: write a loopback address"),
        ('listen = "localhost:8788"', "listen: write a loopback address"),
        ('listen = "127.0.0.1:0"', "listen: write a loopback address"),
        ('lan_listen = "192.168.1.2:1"', "also needs lan_cert_file, lan_key_file, lan_token_file"),
        (f'{LAN}lan_listen = "0.0.0.0:1"', "write a private address"),
        (f'{LAN}lan_listen = "127.0.0.1:1"', "write a private address"),
        (f'{LAN}lan_listen = "11.0.0.1:1"', "write a private address"),
    ],
)
def test_an_unsafe_or_incomplete_table_is_refused(text, message):
    with pytest.raises(Failure, match=re.escape(message)):
        table(text)


@pytest.mark.parametrize(
    ("host", "more", "modes"),
    [
        ("localhost:1", {}, "loopback tailscale lan"),
        ("[::1]:1", {}, "loopback tailscale lan"),
        ("10.0.0.2:1", {}, "lan"),
        ("Box.tail1.ts.net", USER, "tailscale"),
        ("100.64.0.9", USER, "tailscale"),
        ("box.tail1.ts.net", {}, ""),
        ("localhost", {"Tailscale-Funnel-Request": "?1"}, ""),
        ("ts.net.example", USER, ""),
        ("127.0.0.1.example", {}, ""),
        ("localhost@example", {}, ""),
        ("", {}, ""),
    ],
)
def test_the_host_check(host, more, modes):
    found = table(f'{LAN}lan_listen = "10.0.0.2:1"')
    doors = [access.Door(mode, found.address, "t") for mode in ("loopback", "tailscale")]
    doors.append(access.Door("lan", found.lan_address, "t"))
    assert [d.mode for d in doors if not d.objection({"Host": host} | more)] == modes.split()


def test_a_lan_token_must_be_a_secret(tmp_path):
    (path := tmp_path / "token").write_text("\ufeffshort\r\n")
    for mode, message in ((0o644, "chmod 600"), (0o600, "at least 16")):
        path.chmod(mode)
        with pytest.raises(Failure, match=message):
            access.lan_token(str(path))


def test_a_loopback_dashboard_is_not_published():
    with pytest.raises(Failure, match='access = "tailscale"'):
        own_dashboard.serve_command(table('access = "loopback"'))


def test_secrets_are_hidden_in_texts_and_names_are_kept():
    written = ["Bearer ${KEY}", "frontend", "1", 'two "lines"\nof a secret']
    hidden = secrets.forms([("A", value) for value in written], {"KEY": "abcdefgh"})
    answer = {"path": "frontend", "line": 'abcdefgh 1 two "lines" \x1b[1m\u202efrontend'}
    assert json.loads(answers.encode(answer, hidden)) == {
        "path": "frontend",
        "line": "[hidden] 1 [hidden] \ufffd[hidden]",
    }


def shown(line, **env):
    return json.loads(answers.encode(line, secrets.forms(env.items(), {})))


@pytest.mark.parametrize("name", ["DB_PASSWORD", "API_KEY", "ANYTHING"])
def test_a_credential_is_hidden_when_it_is_encoded_or_cut(name):
    chance = random.Random(1)
    for _ in range(30):
        secret = "k1" + base64.b64encode(chance.randbytes(chance.randrange(15, 60))).decode()
        basic = base64.b64encode(f"{'u' * chance.randrange(9)}:{secret}!".encode()).decode()
        cut = chance.randrange(8, len(secret) - 8)
        encoded = [quote(secret, safe=""), secret.encode().hex(), basic]
        for text in [*encoded, secret[:cut], secret[cut:], secret[3:18]]:
            left = shown(f"a {text} b", **{name: secret})
            assert re.fullmatch(r"a .{0,14}\[hidden\].{0,14} b", left)
            assert len(left.replace("[hidden]", "")) <= 4 + 14


def test_each_of_many_secrets_is_hidden():
    env = {f"N{number}_KEY": f"{number:x}-{number * 7919}" for number in range(400)}
    assert set(shown(" ".join(env.values()), **env).split()) == {"[hidden]"}


def test_a_short_credential_is_hidden_as_a_word_and_ordinary_values_stay():
    line = "pin 1234 of 51234, MTIzNA==, info true 4096 /home/me/src"
    ordinary = {"LEVEL": "info", "USE_TOKEN": "true", "MAX_TOKENS": "4096"}
    left = shown(line, PASSWORD="1234", TOKEN_FILE="/home/me/token", **ordinary)
    assert left == "pin [hidden] of 51234, [hidden]==, info true 4096 /home/me/src"


@pytest.mark.parametrize(
    ("route", "asked", "message"),
    [
        ("traces", {"verdict": "refused"}, "verdict: choose from ok, failed"),
        ("calls", {"verdict": "typo"}, "verdict: choose from ok, failed, refused"),
        ("calls", {"verdcit": "ok"}, "'verdcit' is not taken here; choose from .*verdict"),
        ("traces", {"tool": "x"}, "'tool' is not taken here"),
    ],
)
def test_a_filter_that_would_do_nothing_is_refused(route, asked, message):
    with pytest.raises(Failure, match=message):
        answers.parse(route, asked, 100)


def test_a_secret_that_is_partly_in_colour_is_hidden():
    assert answers.encode("ab\x1b[31mcd\x1b[mefgh", {"abcdefgh"}) == b'"[hidden]"'


@pytest.mark.parametrize(
    "written",
    [
        """run = "x --token='abcdefgh'" """,
        """run = "curl -H 'Authorization: Bearer abcdefgh'" """,
        """run = "curl -H 'X-Api-Key: abcdefgh'" """,
        'run = "env API_TOKEN=abcdefgh x"',
        'run = "psql postgres://me:abcdefgh@db/shop"',
        'run = "x"\nenv = { DATABASE = "postgres://me:abcdefgh@db/shop" }',
    ],
)
def test_credentials_are_found_where_people_write_them(written):
    head = 'contract = "3.6.0"\n[[process]]\nid = "a"\nlifecycle = "once"\n'
    settings = load.parse(head + written, None)
    assert "abcdefgh" in secrets.Secrets(settings, {}).now()


def test_a_page_is_not_shifted_by_new_rows():
    def rows(newest):
        found = [{"id": str(number)} for number in range(newest, 0, -1)]
        return answers.as_needed(lambda limit: found[:limit], 2)

    first = answers.page(rows(5), answers.Query("", "", 2), "")
    second = answers.page(rows(9), answers.Query("", "", 3, first.next_cursor), "")
    assert "".join(row["id"] for row in first.data + second.data) == "54321"
    assert second.next_cursor is None


def test_any_path_is_a_valid_label():
    report = Report(True, 1, "green", Node(path := 'a"b\\n\nc', "process", "ready"), "1", "1", "")
    families = text_string_to_metric_families(prometheus.expose(report, []))
    assert {s.labels.get("path") for each in families for s in each.samples} == {None, path}
