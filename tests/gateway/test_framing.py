"""The framing and the names, on arbitrary input."""

import contextlib
import json
import random
import re

import pytest

from atenea.gateway import aliases
from atenea.gateway.client.proxy import proxy_for
from atenea.gateway.target import Redactor
from atenea_wire.mcp import http, rpc, serving
from atenea_wire.mcp.lines import Splitter, Unread

SEEDS = range(10)
PIECES = [
    *(
        b"{",
        b"}",
        b"[",
        b"]",
        b'"',
        b":",
        b",",
        b"\\",
        b"\n",
        b"\r",
        b"\xff",
        b"\xe2\x80\xa8",
        b"0",
    ),
    *(b'"id"', b'"method"', b'"params"', b'"result"', b'"_meta"', b"null", b"NaN", b"1e999"),
    *(b'"\\ud83d"', b"9" * 5000, b"[" * 2000, b"data: ", b"\0", b'"x"', b"{}"),
]
VALID = (
    b'{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"x","_meta":{}}}'
)


def split(chance, data):
    cuts = sorted(chance.choices(range(len(data) + 1), k=chance.randrange(12)))
    return [data[start:end] for start, end in zip([0, *cuts], [*cuts, len(data)], strict=True)]


@pytest.mark.parametrize("seed", SEEDS)
def test_lines_do_not_depend_on_where_the_bytes_were_split(seed):
    chance = random.Random(seed)
    for _ in range(200):
        lines = [chance.randbytes(chance.randrange(60)).replace(b"\n", b"") for _ in range(6)]
        splitter = Splitter(limit_bytes=40)
        found = [
            x for piece in split(chance, b"\n".join(lines) + b"\n") for x in splitter.feed(piece)
        ]

        ended = [x for x in found if not isinstance(x, Unread) or x.tail is not None]
        expected = [line if len(line) <= 40 else None for line in lines]
        assert [None if isinstance(x, Unread) else x for x in ended] == expected


@pytest.mark.parametrize("seed", SEEDS)
def test_any_line_is_refused_or_fit_to_send_on(seed):
    chance = random.Random(seed)
    for _ in range(500):
        at = chance.randrange(len(VALID))
        noise = b"".join(chance.choices(PIECES, k=chance.randrange(4)))
        with contextlib.suppress(rpc.RpcError):
            message = rpc.decode(VALID[:at] + noise + VALID[at + chance.randrange(12) :])
            onward = rpc.request(1, "m", message.params).decode()
            assert "\n" not in onward and "\r" not in onward
            assert rpc.decode(onward.encode()).params == message.params
            serving.greeted(rpc.read(message.params, serving.Params))


@pytest.mark.parametrize("seed", SEEDS)
def test_events_do_not_depend_on_where_the_bytes_were_split(seed):
    chance = random.Random(seed)
    messages = [json.dumps(chance.random()).encode() for _ in range(5)]
    stream = b": comment\n\ndata:\n\n".join(map(http.event, messages))
    marked = b"\xef\xbb\xbf" + stream.removeprefix(b"event: message\n")
    for data in (stream, marked, stream.replace(b"\n", b"\r\n"), stream.replace(b"\n", b"\r")):
        reader = http.EventReader()
        assert [event for piece in split(chance, data) for event in reader.feed(piece)] == messages
    with pytest.raises(OverflowError):
        list(http.EventReader(limit_bytes=10).feed(b"data: 123456\n" * 2))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_secret_is_hidden_wherever_the_output_was_split(seed):
    redactor = Redactor(["hunter2-hunter2"])
    pieces = split(random.Random(seed), b"hunt hunter2-hunter2 and hunter2-hunter2.\n")

    assert b"".join(map(redactor.stream, pieces)) == b"hunt (hidden) and (hidden).\n"


@pytest.mark.parametrize("escaped", [True, False])
def test_a_secret_is_hidden_in_json_too(escaped):
    logged = json.dumps({"key": (secret := 'pa"ss\\wörd')}, ensure_ascii=escaped)

    assert Redactor([secret]).text(logged) == '{"key": "(hidden)"}'


@pytest.mark.parametrize("seed", SEEDS)
def test_a_listed_name_never_comes_to_mean_another_tool(seed):
    chance, meanings = random.Random(seed), {}
    parts = ["a", "b", "_", ".", "-", "é", "x" * 20]
    for _ in range(200):
        names = {
            f"raw.{chance.choice(['a', 'a_b', 'a_'])}." + "".join(chance.choices(parts, k=3))
            for _ in range(20)
        }
        for plain in (False, True):
            listed = aliases.assign(sorted(names), plain=plain)
            flat = {name.replace(".", "_") for name in listed}
            assert sorted(listed.values()) == sorted(names) and len(flat) == len(names)
            assert all(re.fullmatch(r"[\w-]{1,47}", name, re.ASCII) for name in flat)
            assert all(meanings.setdefault(name, full) == full for name, full in listed.items())


@pytest.mark.parametrize(
    ("line", "id"),
    [
        (b'{"jsonrpc":"2.0","id":7,"result":{"id":8}}', 7),
        (b'{"result":{"a":1,"id":8},"jsonrpc":"2.0","id":"s"}', "s"),
        (b'{"result":{"a":1,"id":8}}', None),
    ],
)
def test_the_id_of_an_unreadable_line_is_never_an_inner_one(line, id):
    assert Unread(line, line).id == id


@pytest.mark.parametrize(
    ("line", "tool"),
    [
        (b'{"method":"tools/call","params":{"name":"a","arguments":{"name":"b"', "a"),
        (
            b'{"method":"tools/call","params":{"_meta":{"i":{"name":"b"}},"name":"a","arguments"',
            "a",
        ),
        (b'{"method":"tools/call","params":{"arguments":{"name":"b"},"name":"a"}}', "a"),
        (b'{"method":"tools/call","params":{"arguments":{"name":"b"}}}', ""),
        (b'{"method":"ping","params":{"name":"a"', None),
    ],
)
def test_the_tool_of_an_unreadable_call_is_no_argument(line, tool):
    assert Unread(line, line).tool == tool


@pytest.mark.parametrize(
    ("url", "no_proxy", "direct"),
    [
        ("https://a.example.com/mcp", "", False),
        ("https://a.example.com/mcp", "other.test, .Example.com", True),
        ("https://a.example.com/mcp", "example.com:443", True),
        ("https://a.example.com/mcp", "example.com:8443,ample.com", False),
        ("https://a.example.com/mcp", "*", True),
        ("https://10.1.2.3/mcp", "10.0.0.0/8", True),
        ("https://[fd00::1]/mcp", "[fd00::1]", True),
        ("https://localhost/mcp", "", True),
        ("https://127.0.0.2/mcp", "", True),
        ("http://a.example.com/mcp", "", True),
    ],
)
def test_which_urls_go_through_the_proxy(url, no_proxy, direct):
    found = proxy_for(url, {"HTTPS_PROXY": "proxy.test:3128", "NO_PROXY": no_proxy})

    assert found == (None if direct else "http://proxy.test:3128")
