"""`[[mcp_server]]`, `[mcp]` and `[[desktop_profile]]`, as they load."""

import pytest
import tomli_w

from atenea.settings import load
from atenea_supervision.lifecycle import Mode, Policy
from atenea_wire.failure import Failure

POINTER = {"id": "s", "command": ["s"]}
RAW = POINTER | {"expose": "raw", "tools": ["a"], "effects": ["read"]}
PROFILE = {"name": "claude", "mcp_mode": "hybrid", "fallback": "none"}


def parse(**tables):
    return load.parse(tomli_w.dumps({"contract": "3.6.0", **tables}), None)


def refusal(**tables):
    with pytest.raises(Failure) as refused:
        parse(**tables)
    return refused.value.message


@pytest.mark.parametrize(
    ("server", "expected"),
    [
        ({"id": "s"}, "either `url` or `command`"),
        (POINTER | {"url": "http://a/"}, "either `url` or `command`"),
        (POINTER | {"id": "a.b"}, "a dot"),
        (POINTER | {"dashboard": "ftp://a/"}, "dashboard: write"),
        (POINTER | {"dashboard": "http:///ui"}, "dashboard: write"),
        (POINTER | {"dashboard": "http://a:70000/"}, "dashboard: write"),
        (POINTER | {"instance": "shared"}, 'instance applies only with expose = "raw"'),
        (POINTER | {"headers": {"A": "b"}}, "headers applies only to a `url`"),
        (POINTER | {"cwd": "a", "working_directory": "b"}, "write only one"),
        (POINTER | {"expose": "raw", "effects": ["read"]}, "needs `tools`"),
        (POINTER | {"expose": "raw", "tools": ["a"]}, "needs `effects`"),
        (RAW | {"tools": []}, "needs `tools`"),
        (RAW | {"tools": ["*", "a"]}, "stands alone"),
        (RAW | {"effects": ["fly"]}, 'unknown effect "fly"'),
        (RAW | {"tool": [{"name": "b", "effects": ["read"]}]}, "is not in `tools`"),
        (RAW | {"cwd": "{{project}}"}, 'needs instance = "per_chat"'),
        (RAW | {"lifecycle": "persistent", "idle_timeout": "1s"}, "idle_timeout applies only"),
    ],
)
def test_a_bad_server_is_refused_with_its_cause(server, expected):
    assert expected in refusal(mcp_server=[server])


def test_an_id_is_declared_once():
    assert "declared twice" in refusal(mcp_server=[POINTER, RAW])


def test_a_server_runs_on_demand_never_idles_out_and_revives_unless_it_says_otherwise():
    usual = parse(mcp_server=[RAW]).servers["s"].policy
    assert (usual.mode, usual.idle_timeout_s, usual.revive_after_s) == (Mode("on_demand"), None, 30)
    spans = ("restart_delay", "stable_after", "ready_timeout", "idle_timeout", "revive_after")
    seconds = {key: number for number, key in enumerate(spans, 1)}
    written = RAW | {"restart_limit": 0} | {key: f"{n}s" for key, n in seconds.items()}
    assert parse(mcp_server=[written]).servers["s"].policy == Policy(
        mode=usual.mode, restart_limit=0, **{f"{key}_s": n for key, n in seconds.items()}
    )


@pytest.mark.parametrize(
    "listen", ["0.0.0.0:8790", "192.168.1.2:8790", "[::]:8790", ":8790", "127.0.0.256:8790"]
)
def test_mcp_is_served_over_tcp_only_when_asked_and_on_loopback(listen):
    assert parse().file.mcp.address is None
    assert "write a loopback address" in refusal(mcp={"listen": listen})


def test_a_profile_replaces_its_preset_whole():
    assert list(parse().profiles) == ["claude", "chatgpt", "shared", "agent-device-full"]
    mine = parse(desktop_profile=[PROFILE]).profiles["claude"]
    assert (mine.clients, mine.client_flags, mine.raw_catalogs) == ((), (), {})


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"fallback": "retry"}, "fallback"),
        ({"direct_mcp": ["s"]}, 'not an mcp_server with expose = "on"'),
        ({"direct_mcp": ["*"], "mcp_mode": "atenea_only"}, "applies only"),
        ({"raw_catalogs": {"gone": "full"}}, 'not an mcp_server with expose = "raw"'),
        ({"raw_catalogs": {"agent-device": "most"}}, 'no catalog "most"'),
    ],
)
def test_a_bad_profile_is_refused_with_its_cause(keys, expected):
    assert expected in refusal(mcp_server=[RAW], desktop_profile=[PROFILE | keys])
