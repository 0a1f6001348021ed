"""The real Claude Code, Codex and OpenCode, each talking to a scripted model."""

import shlex
import sys

import pytest

import outside
from harness import PROGRAMS, block
from loopback import Server
from manual.pages import PAGES, shell_lines
from mcp_harness import Client, backend
from mock_model import Call, MockModel, Say
from programs.plain_mcp import over_http

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]

PLAIN = [sys.executable, "-IS", PROGRAMS / "plain_mcp.py"]
UNATTENDED = {
    "claude": ["--print", "--allowedTools", "mcp__atenea,mcp__near,mcp__far"],
    "codex": ["exec", "--skip-git-repo-check"],
    "opencode": ["run", "--title", "test"],
}
LINES = [shlex.split(line) for line in shell_lines(PAGES["clients.md"])]


@pytest.fixture(params=outside.CLIENTS)
def client(request, atenea):
    atenea.install(outside.npm(outside.CLIENTS[request.param]))
    return request.param


def converse(atenea, launcher, client, calls, **options):
    with MockModel([*calls, Say("All done.")], atenea.network.listener()) as model:
        env, arguments = model.aim(client, atenea.home)
        words = [*launcher, client, *UNATTENDED[client], *arguments]
        done = atenea.run(*words, input="Go.", env=env | options.pop("env", {}), **options)
    assert "All done." in done.stdout, done.stderr
    return model


def test_a_wrapped_client_calls_a_shared_server_and_those_handed_to_it(atenea, client, repository):
    # Codex drops these variables unless it is told to pass them on.
    atenea.env["XDG_STATE_HOME"] = str(atenea.home / "elsewhere")
    atenea.state = atenea.home / "elsewhere/atenea"
    token = 'Bearer t0"ken\\-$0000'
    with Server(over_http(token), atenea.network.listener()) as far:
        atenea.start(
            '[orchestrator]\nclient_effects = ["write"]',
            backend("git", command=["mcp-server-git"], effects=["read", "write"]),
            block("mcp_server", id="near", command=PLAIN, env={"PLAIN_KEY": "${KEY}"}),
            block("mcp_server", id="far", url=far.url, headers={"Authorization": "${TOKEN}"}),
        )
        here = {"repo_path": str(repository)}
        calls = [
            Call("git_log", here),
            Call("git_create_branch", here | {"branch_name": "made-by-a-model"}),
            Call("near_*where"),
            Call("far_*where"),
        ]
        env = {"KEY": "s3cret-0000", "TOKEN": token}
        model = converse(atenea, ["atenea", "wrap"], client, calls, cwd=repository, env=env)
    log, _, near, far = model.results
    assert "Open the shop" in log
    assert "made-by-a-model" in atenea.run("git", "branch", cwd=repository).stdout
    assert "s3cret-0000" in near
    assert '"cwd"' in far
    assert "raw.git.git_create_branch" in atenea("receipts").stdout


def test_a_profile_narrows_what_the_model_is_offered(atenea, client):
    policy = {"mcp_mode": "atenea_only", "fallback": "diagnostic", "disabled_tools": ["*.other"]}
    atenea.settings(
        backend("shared", command=PLAIN),
        backend("risky", command=PLAIN, effects=["device"]),
        block("mcp_server", id="near", command=PLAIN),
        block("desktop_profile", name="narrow", **policy),
    )
    launcher = ["atenea", "wrap", "--profile", "narrow"]
    model = converse(atenea, launcher, client, [Call("shared_where"), Call("risky_where")])
    assert not [name for name in model.tools if "near" in name or name.endswith("_other")]
    assert '"cwd"' in model.results[0]
    assert "client_effects" in model.results[1]


def test_no_tool_is_lost_and_a_conversation_outlasts_restarts(atenea, client, repository):
    long_id = "a-server-whose-id-is-much-longer-than-it-needs-to-be"
    atenea.start(
        backend("git", command=["mcp-server-git"]),
        backend("everything", command=["mcp-server-everything", "stdio"]),
        backend(long_id, command=["mcp-server-filesystem", repository]),
    )
    atenea("start", "mcp/*")
    listed = Client(atenea).tools()
    log = Call("git_log", {"repo_path": str(repository)})

    def after_a_restart_of_git(_):
        atenea("restart", "git")
        return log

    def after_a_restart_of_the_service(_):
        atenea.shut_down()
        atenea.start()
        return log

    calls = [log, after_a_restart_of_git, after_a_restart_of_the_service]
    model = converse(atenea, ["atenea", "wrap"], client, calls, cwd=repository)
    assert ["Open the shop" in result for result in model.results] == [True] * 3
    for request in filter(lambda request: request.tools, model.requests):
        offered = [name for name in request.tools if "atenea" in name]
        assert len(offered) == len(listed) > 30
        assert max(map(len, offered)) <= 64


def test_the_line_in_the_manual_adds_atenea_for_good(atenea, client):
    (line,) = (words for words in LINES if words[0] == client)
    atenea.start(backend("time", command=["mcp-server-time"], lifecycle="persistent"))
    atenea.wait("time")  # Unwrapped and unattended, a client waits only a second or two.
    atenea.run(*line)
    model = converse(atenea, [], client, [Call("get_current_time", {"timezone": "Asia/Tokyo"})])
    assert "+09:00" in model.results[0]


def test_the_line_in_the_manual_wraps_it(atenea, client, repository):
    """What makes the client unattended, and aims it at the model, is added after the line."""
    assert len(LINES) == 2 * len(outside.CLIENTS)
    (line,) = (words for words in LINES if words[:3] == ["atenea", "wrap", client])
    atenea.settings(
        backend("shared", command=PLAIN), block("mcp_server", id="near", command=PLAIN, expose="on")
    )
    script = [Call("shared_where"), Call("near_*where"), Say("All done.")]
    with MockModel(script, atenea.network.listener()) as model:
        env, arguments = model.aim(client, atenea.home)
        unattended = [word for word in UNATTENDED[client] if word not in line]
        done = atenea.run(*line, *unattended, *arguments, input="Go.", env=env, cwd=repository)
    assert "All done." in done.stdout, done.stderr
    assert ['"cwd"' in result for result in model.results] == [True, True]
