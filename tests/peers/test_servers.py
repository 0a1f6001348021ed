"""The reference MCP servers as backends."""

import json

import psutil
import pytest

from harness import alive, eventually, gone, process, walk
from mcp_harness import LEGACY, MODERN, Client, backend, error_code, said

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]

ERAS = ("2024-11-05", "2025-03-26", LEGACY, "2025-11-25", MODERN)
GRANT = '[orchestrator]\nclient_effects = ["write", "external", "process"]\n'


def copies(atenea, program):
    found = []
    for other in atenea.leftovers():
        try:
            found += [other.pid] * any(word.endswith(program) for word in other.cmdline())
        except psutil.NoSuchProcess:
            continue
    return found


def test_sixteen_clients_share_one_git_server_through_restarts(atenea, repository):
    entry = {"command": "mcp-server-git", "args": ["--repository", "."]}
    (repository / ".mcp.json").write_text(json.dumps({"mcpServers": {"git": entry}}))
    imported = atenea("config", "import", ".mcp.json", "--probe", cwd=repository)
    assert '"git_log"' in imported.stdout
    assert "client_effects" in imported.stderr
    atenea.start(GRANT, imported.stdout)
    clients = [Client(atenea, version=ERAS[n % 5], name=f"client-{n}") for n in range(16)]

    def everyone_is_served():
        """Returns the pid of the one server."""
        ids = [c.begin("raw.git.git_log", id=1, repo_path=str(repository)) for c in clients]
        for client, id in zip(clients, ids, strict=True):
            assert "Open the shop" in said(client.answer(id))
        status = atenea.status()
        chats = [node for node in walk(status["tree"]) if node["path"].startswith("chats/")]
        assert len(chats) == 16
        pid = atenea.node("mcp/git", status)["pid"]
        assert copies(atenea, "mcp-server-git") == [pid]
        return pid

    first = everyone_is_served()
    drawn = atenea("status").stdout
    assert all(name in drawn for name in ("git", "client-0", "client-15"))

    atenea("restart", "git")
    second = everyone_is_served()
    assert gone(first)

    atenea.shut_down()
    assert not alive(second)
    atenea.start()
    everyone_is_served()
    assert [client.close() for client in clients] == [0] * 16


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_the_time_server_in_either_era_serves_clients_of_every_era(atenea, mode):
    atenea.start(backend("time", command=["mcp-server-time"], protocol_mode=mode))
    for client in (Client(atenea, version=version) for version in ERAS):
        assert "+09:00" in said(client.call("raw.time.get_current_time", timezone="Asia/Tokyo"))
        assert client.call("raw.time.get_current_time", timezone="Nowhere")["result"]["isError"]
    (probed,) = atenea.json("detect")["servers"]
    assert (probed["protocol"] == MODERN) == (mode == "auto")


def test_the_filesystem_server_obeys_the_allow_list_and_follows_each_chat(atenea, repository):
    other = atenea.home / "other"
    atenea.run("git", "init", other)
    keys = {"command": ["mcp-server-filesystem", "{{project}}"], "instance": "per_chat"}
    keys["tools"] = ["read_text_file", "write_file"]
    keys["tool"] = [{"name": "write_file", "effects": ["write"]}]
    atenea.start(backend("files", **keys))
    (repository / "big").write_text(content := "caf\u00e9 \u2028\n" * 200_000)
    here, there = Client(atenea, cwd=repository), Client(atenea, cwd=other, version=MODERN)
    big = str(repository / "big")
    assert list(here.tools("raw.")) == ["raw.files.read_text_file", "raw.files.write_file"]
    assert said(here.call("raw.files.read_text_file", path=big)) == content
    assert "denied" in said(there.call("raw.files.read_text_file", path=big))
    assert (
        error_code(here.call("raw.files.write_file", path=big, content="")) == "permission_denied"
    )
    moved = here.call("raw.files.move_file", source=big, destination=f"{big}.moved")
    assert "error" in moved or moved["result"]["isError"]
    assert (repository / "big").read_text() == content
    pids = copies(atenea, "mcp-server-filesystem")
    assert len(pids) == 2
    here.close()
    eventually(lambda: sum(map(alive, pids)) == 1)


@pytest.mark.parametrize("version", [LEGACY, MODERN])
def test_the_everything_server_asks_its_own_chat_for_a_sample(atenea, version):
    atenea.start(backend("all", command=["mcp-server-everything", "stdio"], instance="per_chat"))
    client = Client(atenea, version=version, capabilities={"sampling": {}})
    eventually(lambda: client.tools("raw.all.trigger-sampling-request"))
    params = {"name": "raw.all.trigger-sampling-request", "arguments": {"prompt": "Well?"}}
    sampled = {"role": "assistant", "model": "m", "content": {"type": "text", "text": "Sampled."}}
    id = client.send("tools/call", params)
    if version == MODERN:
        asked = client.answer(id)["result"]
        again = {"inputResponses": dict.fromkeys(asked["inputRequests"], sampled)}
        id = client.send("tools/call", params | again | {"requestState": asked["requestState"]})
    else:
        asked = client.hear("sampling/createMessage")
        client.write({"jsonrpc": "2.0", "id": asked["id"], "result": sampled})
    assert "Sampled." in said(client.answer(id))


def test_the_everything_server_over_http_is_greeted_again_after_it_restarts(atenea):
    # It binds every interface, of which this network has only loopback.
    web = process("web", "exec mcp-server-everything streamableHttp", port=3001, env=["PORT=3001"])
    atenea.start(web, backend("all", url="http://127.0.0.1:3001/mcp"))
    atenea.wait("web")
    clients = [Client(atenea, version=version) for version in ERAS]
    for client in clients:
        id = client.begin("raw.all.trigger-long-running-operation", token=1, duration=0.2, steps=2)
        assert client.hear("notifications/progress")["params"]["progressToken"] == 1
        assert "completed" in said(client.answer(id))
    atenea("restart", "web")
    for client in clients:
        assert said(client.call("raw.all.echo", message="again")) == "Echo: again"
