import json
import random
import sys

import pytest

from atenea import jsonc
from atenea.gateway.target import resolve
from atenea.imports.translate import translate
from atenea.settings import load
from atenea_wire.failure import Failure
from harness import PROGRAMS
from loopback import Server
from programs.plain_mcp import over_http

PLAIN = {"command": sys.executable, "args": ["-IS", str(PROGRAMS / "plain_mcp.py")]}


@pytest.fixture
def imported(tmp_path, monkeypatch):
    """Saves a file under a scratch home, and returns its servers and the notes."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)

    def run(content, name="shop/.mcp.json", **options):
        file = tmp_path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(content if isinstance(content, str) else json.dumps(content))
        result = translate(str(file), **options)
        return load.parse(load.read(None) + result.toml, None).servers, "\n".join(result.notes)

    return run


def one(imported, entry, **options):
    servers, notes = imported({"mcpServers": {"x": entry, "filler": {"command": "y"}}}, **options)
    return servers.get("x"), notes


def test_a_huge_timeout_is_carried_and_a_later_secret_argument_is_named(imported):
    args = ["--key", "${KEY}", "--token", "made-up-0000"]
    server, notes = one(imported, {"command": "x", "args": args, "tool_timeout_sec": 9_999_999})
    assert server.timeout == 9_999_999
    assert "an argument may be a secret" in notes


def test_a_command_becomes_a_raw_server_with_cautious_effects(imported, tmp_path):
    entry = {"command": "./bin/my server", "args": ["--root", ".", 8], "autoApprove": ["rm"]}
    servers, notes = imported({"mcpServers": {"repo.git": entry}}, grant=["process"])
    server = servers["repo-git"]
    assert server.command == (f"{tmp_path}/shop/bin/my server", "--root", ".", "8")
    assert (server.cwd, server.raw, server.tools) == (f"{tmp_path}/shop", True, ("*",))
    assert server.effects == ("read", "write", "external", "process")
    assert 'renamed from "repo.git"' in notes
    assert f"relative arguments, so cwd is {tmp_path}/shop" in notes
    assert "autoApprove: not carried" in notes
    assert 'add "write", "external" to client_effects' in notes


def test_nothing_is_said_of_a_grant_that_is_enough(imported):
    assert "refused" not in one(imported, PLAIN, grant=["write", "external", "process"])[1]


def test_references_survive_and_a_literal_secret_is_named_but_not_quoted(imported):
    env = {"API_KEY": "made-up-0000", "TOKEN": "${UNSET}", "DIR": "${D:-a/b}", "PRICE": "$${UNSET}"}
    server, notes = one(imported, {"command": "x", "env": env})
    filled = resolve(server, "/", {"UNSET": "v"}).command.env
    assert [filled[name] for name in env] == ["made-up-0000", "v", "a/b", "$v"]
    assert "env.API_KEY: a literal that may be a secret" in notes
    assert "env.TOKEN" not in notes
    assert "made-up" not in notes
    assert "must set UNSET" in notes


def test_a_script_is_left_to_its_shell(imported):
    server, _ = one(imported, {"command": "sh", "args": ["-c", "exec x ${A%%.*} ${env:B} $C"]})
    assert server.command == ("sh", "-c", "exec x ${A%%.*} ${B} $C")


@pytest.mark.parametrize(
    ("entry", "why"),
    [
        ({"command": "x", "disabled": True}, "switched off"),
        ({"command": ["x"], "enabled": False}, "switched off"),
        ({"type": "sse", "url": "https://a.invalid/sse"}, "SSE transport"),
        ({"url": "https://a.invalid/mcp"}, "if it logs in by OAuth, leave it with the client"),
        ({"url": "https://a.invalid/mcp", "oauth": {}}, "OAuth"),
        ({"command": "/usr/bin/atenea", "args": ["mcp"]}, "Atenea itself"),
        ({"command": "x", "disabledTools": ["rm"]}, "would switch rm back on"),
        ({"command": "x", "args": "-y"}, "args is not a list"),
        ({"command": "x", "args": [""]}, "blank"),
        ({"command": "x", "env": {"A": "\ud83d"}}, "half a Unicode character"),
        ({"command": "x", "env": {"A": "{file:~/key}"}}, "{file: placeholder"),
        ({"url": "a.invalid"}, "http:// or https://"),
        ({}, "neither a command nor a url"),
        ("x", "not an object"),
    ],
)
def test_what_cannot_be_carried_is_named_and_sinks_nothing_else(imported, entry, why):
    server, notes = one(imported, entry)
    assert server is None
    assert why in next(line for line in notes.splitlines() if line.startswith("x: not carried"))


def test_vs_code(imported, tmp_path):
    text = """// Saved by hand
    {"inputs": [{"id": "gh-token"}], /* "a, ] */ "servers": {
        "files": {"command": "npx -y files ${workspaceFolder}/src",},
        "hub": {"url": "https://a.invalid//mcp", "headers": {"X": "${input:gh-token}"}},
    }}"""
    servers, notes = imported(text, "shop/.vscode/mcp.json")
    assert servers["files"].command == ("npx", "-y", "files", f"{tmp_path}/shop/src")
    assert servers["hub"].url == "https://a.invalid//mcp"
    assert servers["hub"].headers == {"X": "${GH_TOKEN}"}
    assert "inputs: not carried" in notes


def test_opencode(imported):
    entry = {"type": "local", "command": ["x", "-y"], "environment": {"A": "{env:B}"}}
    server = imported({"mcp": {"x": entry}}, "shop/opencode.json")[0]["x"]
    assert (server.command, server.env) == (("x", "-y"), {"A": "${B}"})


def test_codex_and_a_file_that_serves_every_project(imported):
    text = """model = "m"
    [mcp_servers.git]
    command = "git-server"
    args = ["--repository", ".", "${LITERAL}"]
    enabled_tools = ["log", "push"]
    disabled_tools = ["push"]
    tool_timeout_sec = 90
    [mcp_servers.clock]
    command = "clock"
    [mcp_servers.hub]
    url = "https://a.invalid/mcp"
    bearer_token_env_var = "HUB"
    """
    servers, notes = imported(text, ".codex/config.toml")
    git = servers["git"]
    assert (git.per_chat, git.tools, git.timeout) == (True, ("log",), 90)
    command = resolve(git, "/", {}, "/chat").command
    assert (command.argv[-1], command.cwd) == ("${LITERAL}", "/chat")
    assert "git: it works in the client's project, so it is per_chat" in notes
    assert (servers["clock"].per_chat, servers["clock"].cwd) == (False, None)
    assert servers["hub"].headers == {"Authorization": "Bearer ${HUB}"}


def test_claude_codes_own_file_with_one_name_in_two_projects(imported):
    projects = {path: {"mcpServers": {"db": {"command": "x"}}} for path in ("/a", "/b")}
    servers, _ = imported({"projects": projects}, ".claude.json", prefix="my.")
    assert {id: server.cwd for id, server in servers.items()} == {"my-db": "/a", "my-db-2": "/b"}


def test_a_name_written_twice_is_named(imported):
    servers, notes = imported('{"mcpServers": {"x": {"command": "a"}, "x": {"command": "b"}}}')
    assert servers["x"].command == ("b",)
    assert "x: written twice" in notes


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"mcpServers": {}}', "nothing to import"),
        ('{"mcpServers": {"x": {"command": "y", "disabled": true}}}', "x: not carried"),
        ("[]", "not a JSON object"),
        ('// mine\n{"a": "secret" "b"}', "line 2, column 16"),
        ("{\u201cmcpServers\u201d: {}}", r"the character '\\u201c'"),
        ('{"a":' + "[" * 100_000, "nested too deeply"),
        (json.dumps({"mcpServers": {f"s{n}": {} for n in range(1001)}}), "limit of 1,000"),
    ],
    ids=range(7),
)
def test_a_bad_file_is_refused_with_its_cause(imported, text, message):
    with pytest.raises(Failure, match=message):
        imported(text)


def test_strings_are_never_taken_for_comments_or_commas():
    chance = random.Random(4)
    for _ in range(1000):
        pieces = chance.choices(["//", "/*", "*/", ",", "]", "}", '"', "\\", "\n", " "], k=6)
        text = "".join(pieces)
        assert jsonc.parse(f'/* " */ [{json.dumps(text)}, // "\n]') == [text]


def test_a_probe_lists_tools_and_one_failure_sinks_nothing(atenea):
    ran = atenea.home / "ran"
    with Server(over_http("Bearer t0ken-0000")) as remote:
        servers = {
            "plain": PLAIN,
            "narrowed": PLAIN | {"disabledTools": ["other"]},
            "leaky": {"command": "sh", "args": ["-c", "touch ran; echo $KEY >&2; exit 3"]},
            "parked": {"command": "touch", "args": ["parked"], "disabled": True},
            "remote": {"url": remote.url, "headers": {"Authorization": "Bearer ${TOKEN}"}},
            "login": {"url": remote.url},
        }
        servers["leaky"]["env"] = {"KEY": "made-up-0000"}
        (atenea.home / ".mcp.json").write_text(json.dumps({"mcpServers": servers}))
        atenea("config", "import", ".mcp.json")
        assert not ran.exists()
        done = atenea("config", "import", ".mcp.json", "--probe", env={"TOKEN": "t0ken-0000"})
    assert ran.exists()
    assert not (atenea.home / "parked").exists()
    assert "leaky: the probe failed" in done.stderr
    assert "login: not carried: it has no credentials" in done.stderr
    assert "made-up" not in done.stderr
    assert "t0ken" not in done.stdout + done.stderr
    found = load.parse(load.read(None) + done.stdout, None).servers
    assert {id: server.tools for id, server in found.items()} == {
        "plain": ("other", "where"),
        "narrowed": ("where",),
        "leaky": ("*",),
        "remote": ("other", "where"),
    }


def test_an_env_file_is_carried_if_its_path_is_fixed(imported, tmp_path):
    for written in (".env", "${workspaceFolder}/.env"):
        server, _ = one(imported, {"command": "a", "envFile": written})
        assert server.env_file == f"{tmp_path}/shop/.env"
    assert one(imported, {"command": "a", "envFile": "${userHome}/e"})[0].env_file == "~/e"
    server, notes = one(imported, {"command": "a", "envFile": "${env:WHERE}/e"})
    assert server is None and "its envFile has no fixed path" in notes


def test_half_a_character_in_place_of_a_list_leaves_only_that_server_out(imported):
    server, notes = one(imported, {"command": "a", "args": "\ud800"})
    assert server is None and "args is not a list of strings" in notes
