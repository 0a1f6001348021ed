"""`wrap` and `mcp-exec`, with stand-ins for the clients. The slower suite runs the real ones."""

import json
import subprocess
import sys

import pytest
import tomli

from atenea.clients import carriers, opencode_config
from atenea.clients.handover import Entry, Policy
from atenea.settings import load
from atenea.settings.profiles import PRESETS
from atenea_wire.failure import Failure
from harness import PROGRAMS, block, free_port
from in_process import here
from loopback import Server
from programs.plain_mcp import over_http

PLAIN = [sys.executable, "-IS", PROGRAMS / "plain_mcp.py"]
OWN = [Entry("atenea", ["/bin/atenea", "mcp"])]
RECORDER = f"""#!{sys.executable} -IS
import json, os, sys
if sys.argv[1:] == ["--help"]:
    sys.exit(print("--strict-mcp-config, --model NAME"))
print(json.dumps({{"args": sys.argv[1:], "env": dict(os.environ)}}))
sys.exit(7)
"""
HEADROOM = """#!/bin/sh
echo "$@" >"$HOME/headroom-args"
client=$2
while [ "$1" != -- ]; do shift; done
shift
OPENCODE_CONFIG_CONTENT=$THEIRS exec "$client" "$@"
"""


@pytest.fixture
def wrap(atenea):
    """Runs `atenea wrap`, and returns what the client was given and the report."""
    folder = atenea.home / "bin"
    folder.mkdir()
    for name, text in (dict.fromkeys(carriers.CARRIERS, RECORDER) | {"headroom": HEADROOM}).items():
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)
    atenea.env["PATH"] = f"{folder}:{atenea.env['PATH']}"

    def run(*words, **options):
        done = atenea("wrap", *words, code=7, **options)
        return json.loads(done.stdout), done.stderr

    return run


def policy(*blocks, client="claude", name=None):
    settings = load.parse('contract = "3.6.0"\n' + "".join(blocks), None)
    chosen = Policy.choose(settings, client, name)
    return chosen, {id for id, server in settings.servers.items() if not chosen.holds(server)}


def profile(name, **keys):
    return block("desktop_profile", name=name, fallback="none", **{"mcp_mode": "hybrid"} | keys)


def test_only_servers_that_answer_are_handed_over_and_no_value_is_in_argv(atenea, wrap):
    with Server(over_http("Bearer t0ken-0000")) as remote:
        atenea.settings(
            block("mcp_server", id="plain", command=PLAIN, env={"PLAIN_KEY": "s3cret-${TAIL}"}),
            block("mcp_server", id="absent", command=["no-such-program"]),
            block(
                "mcp_server", id="raw", command=PLAIN, expose="raw", tools=["*"], effects=["read"]
            ),
            block("mcp_server", id="far", url=remote.url, headers={"Authorization": "Bearer ${T}"}),
        )
        before = set(atenea.home.rglob("*"))
        given, report = wrap("claude", "-p", "hi", env={"T": "t0ken-0000", "TAIL": "0000"})
    written = (path for path in set(atenea.home.rglob("*")) - before if path.is_file())
    assert all(path.is_relative_to(atenea.state) for path in written)
    flag, config, *rest = given["args"]
    assert (flag, rest) == ("--mcp-config", ["-p", "hi"])
    servers = json.loads(config)["mcpServers"]
    assert list(servers) == ["atenea", "plain", "far"]
    assert servers["atenea"]["args"][-3:] == ["mcp", "--desktop-profile", "claude"]
    variable = servers["far"]["headers"]["Authorization"].strip("${}")
    assert given["env"][variable] == "Bearer t0ken-0000"
    assert "-0000" not in config + report
    assert report.startswith("wrap claude  4 checked: 2 declared, 1 refused, 1 held\n")
    for said in ("plain 1.0", "was not found", "served as raw.raw.<tool>", "not that its tools"):
        assert said in report

    launcher = [servers["plain"]["command"], *servers["plain"]["args"]]
    call = json.dumps({"id": 1, "method": "tools/call"})
    reply = subprocess.check_output(launcher, input=call, env=given["env"], cwd="/", text=True)
    where = json.loads(json.loads(reply)["result"]["content"][0]["text"])
    assert (where["key"], where["cwd"]) == ("s3cret-0000", str(atenea.dir))


def test_emit_config_needs_no_client_and_names_the_settings_in_force(atenea):
    (atenea.home / "other.toml").write_text('contract = "3.6.0"')
    done = atenea("wrap", "codex", "--emit-config", env={"ATENEA_CONFIG": "other.toml"})
    assert done.stdout.startswith("mcp_servers.atenea=")  # Not the table, which would drop theirs
    own = tomli.loads(done.stdout)["mcp_servers"]["atenea"]
    assert own["args"][-5:-2] == ["--config", str(atenea.home / "other.toml"), "mcp"]
    assert (own["required"], own["tool_timeout_sec"]) == (True, 60)
    assert "XDG_STATE_HOME" in own["env_vars"]


def test_flags_of_a_profile_are_added_only_where_the_client_has_them(atenea, wrap):
    plain = block("mcp_server", id="plain", command=PLAIN, expose="on")
    atenea.settings(
        plain, profile("mine", direct_mcp=["*"], client_flags=["--gone", "1", "--model", "m"])
    )
    given, report = wrap("opencode", "--profile=mine", "--", "--profile", "theirs", "--help")
    assert given["args"] == ["--model", "m", "--profile", "theirs", "--help"]
    assert "--gone" in report
    assert "not that its tools" in report  # Though nothing was refused
    assert "omp" in here(atenea, "wrap", "--help").stdout.split()


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([], ["--mcp-config", "J"]),
        (["mcp", "list"], ["--mcp-config", "J", "--", "mcp", "list"]),
        (["hello", "--model", "m"], ["--mcp-config=J", "hello", "--model", "m"]),
    ],
)
def test_claudes_flag_swallows_no_argument(arguments, expected):
    overlay = carriers.claude(OWN, PRESETS[0], arguments)
    assert [word.replace(overlay.config, "J") for word in overlay.arguments] == expected


def test_codex_approves_calls_by_itself_only_when_nobody_can_be_asked():
    assert "approve" in carriers.codex(OWN, PRESETS[1], ["--oss", "-m", "m", "exec", "hi"]).config
    assert "approve" not in carriers.codex(OWN, PRESETS[1], ["--cd", "exec", "hi"]).config


def test_only_a_named_profile_takes_servers_away():
    servers = [block("mcp_server", id=id, url="http://a/", expose="on") for id in "ab"]
    servers += [block("mcp_server", id=id, url="http://a/") for id in ("off", "atenea")]
    default, handed = policy(*servers)
    assert (default.profile.name, default.flags, handed) == ("claude", (), {"a", "b", "off"})
    named, handed = policy(*servers, name="claude")
    assert (named.flags, handed) == (("--strict-mcp-config",), set())
    assert policy(*servers, name="shared")[1] == {"a", "b"}
    assert policy(*servers, profile("mine", direct_mcp=["b"]), name="mine")[1] == {"b"}
    assert policy(profile("mine", clients=["*"]))[0].profile.name == "mine"


def test_a_credential_in_a_url_never_reaches_the_command_line():
    urls = ["http://a/?key=${K}", "http://me:${K}@a/", "https://a/s/${K}/mcp", "${URL}"]
    urls += [
        "http://a:${PORT}/mcp",
        "http://a:80${PATH}",
        "https://${HOST}/mcp",
        "http://a:${REST}",
    ]
    servers = [block("mcp_server", id=f"s{n}", url=url) for n, url in enumerate(urls)]
    assert policy(*servers, client="codex")[1] == {"s4"}
    entry = Entry("far", url="http://a/?key=s3cret", url_is_private=True)
    overlay = carriers.claude([*OWN, entry], PRESETS[0], [])
    assert "s3cret" not in "".join(overlay.arguments)
    assert overlay.env == {"ATENEA_MCP_FAR_URL": entry.url}


def test_an_overlay_that_opencode_already_has_is_kept():
    theirs = '{"mcp": {"mine": {}, "atenea": {"a": 0}}, "model": "m",}'
    merged = json.loads(opencode_config.merge(theirs, '{"mcp": {"atenea": {"a": 1}}}'))
    assert merged == {"mcp": {"mine": {}, "atenea": {"a": 1}}, "model": "m"}
    for bad, message in (("[]", "not a JSON object"), ('{"mcp": {"x": 1}}', r"mcp\.x is already")):
        with pytest.raises(Failure, match=message):
            opencode_config.merge(bad, '{"mcp": {"x": {}}}')


def test_headroom_and_atenea_both_reach_opencode(atenea, wrap):
    port = free_port()
    words = ["opencode", "--via-headroom", "--headroom-port", port, "run", "a b"]
    given, _ = wrap(*words, env={"THEIRS": '{"provider": {"p": 1}}'})
    asked = f"wrap opencode --port {port} --no-mcp --no-serena -- run a b\n"
    assert (atenea.home / "headroom-args").read_text() == asked
    config = json.loads(given["env"]["OPENCODE_CONFIG_CONTENT"])
    assert (config["provider"], list(config["mcp"])) == ({"p": 1}, ["atenea"])
    assert (given["args"], given["env"]["PATH"]) == (["run", "a b"], atenea.env["PATH"])
    assert "not valid JSON" in atenea("wrap", *words, env={"THEIRS": "{"}, code=2).stderr


def test_headrooms_port_may_be_held_only_by_headroom(atenea, wrap):
    health = {"service": "headroom-proxy", "status": "healthy", "ready": True, "more": 1}
    with Server(lambda *_: (200, "application/json", json.dumps(health))) as proxy:
        words = ["--via-headroom", "--headroom-port", proxy.port, "codex"]
        assert wrap(*words)[0]["args"][0] == "-c"
        health["ready"] = False
        assert "--headroom-port" in atenea("wrap", *words, code=4).stderr


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        (["wrap", "omp"], 2, "only from its own files"),
        (["wrap", "chatgpt"], 2, "only from its own files"),
        (["wrap", "claud"], 2, 'did you mean "claude"'),
        (["wrap", "claude"], 3, "claude is not installed"),
        (["wrap", "codex", "--profile", "work"], 2, "after `atenea wrap codex --`"),
        (["mcp-exec", "raw"], 5, "reached through `atenea mcp`"),
        (["mcp-exec", "nope"], 3, "declared: raw"),
    ],
)
def test_refusals(atenea, words, code, message):
    keys = {"expose": "raw", "tools": ["*"], "effects": ["read"]}
    atenea.settings(block("mcp_server", id="raw", command=PLAIN, **keys))
    assert message in here(atenea, *words, code=code, env={"PATH": str(atenea.home)}).stderr
