"""What a turn's tools reach, and who reaches them."""

import json
import socket

import pytest
from msgspec.structs import replace

from atenea.confinement import Confinement
from atenea.models import files
from atenea.settings import load
from atenea_wire.failure import Failure
from harness import eventually
from stand_in import HANG, WHOLE, call, result, step, used

DONE = result({"verdict": "ok", "evidence": ["a.txt:1"], **WHOLE})
ASK = ("ask", "code.search", "--prefer", "claude.search", "--set", "query=tea")


def attach(desk, *more):
    runners = '[orchestrator]\nrunners = ["local", "claudecode"]\n[orchestrator.claudecode]'
    desk.models(runners, f'binary = "{desk.program}"', *more)


def test_only_the_turns_own_program_is_served(desk):
    desk.script(HANG)
    plan = desk.plan(step("it", "implement", effects=["read", "write"]))
    run = desk.json(*plan, "--detach", cwd=desk.root)["id"]
    (words,) = eventually(lambda: desk.logged("words"))
    server = json.loads(words[words.index("--mcp-config") + 1])["mcpServers"]["atenea"]
    with socket.socket(socket.AF_UNIX) as stranger:
        stranger.settimeout(5)
        stranger.connect(f"\0{server['args'][-1]}")
        assert stranger.recv(1) == b""
    assert "Write" in desk.logged("tools")[0]
    desk("workflow", "cancel", run)


@pytest.mark.parametrize("link", [False, True])
def test_gits_directory_is_out_of_reach_under_any_name(desk, link):
    (git := desk.root / ".git").rename(desk.root / ".bare")
    git.symlink_to(".bare") if link else git.write_text("gitdir: ./.bare\n")
    (desk.root / ".bare/config").write_text("tea canary\n")
    attach(desk)
    hook = call("Write", file_path=".bare/hooks/pre-commit", content="")
    desk.script(call("Read", file_path=".bare/config"), hook, DONE)
    desk.one("implement", effects=["read", "write"])
    desk.script(call("code_search", query="tea"), result())
    desk.one("explore", effects=["read", "process"])
    desk.script(call("Grep", query="tea"), result({"matches": []}))
    desk(*ASK, cwd=desk.root)
    read, written, *searched = desk.logged("result")
    assert read.startswith("permission_denied") and written.startswith("permission_denied")
    assert [("green tea" in each, "canary" in each) for each in searched] == [(True, False)] * 2


def test_a_link_to_a_clients_settings_and_a_directory_are_not_written(desk):
    (desk.root / "shared").mkdir()
    (desk.root / ".claude").symlink_to("shared")
    paths = ("shared/settings.json", "new/", "shared.txt")
    desk.script(*(call("Write", file_path=path, content="") for path in paths), DONE)
    assert desk.one("implement", effects=["read", "write"])["notices"] == ["it wrote shared.txt"]


def test_a_settings_file_in_the_repository_is_out_of_reach(tmp_path):
    (named := tmp_path / "ci[1].toml").write_text("")
    settings = files.hiding_more(replace(load.load(None), path=str(named)), str(tmp_path))
    with pytest.raises(Failure, match="is sensitive"):
        Confinement(str(tmp_path), settings.sensitive).read(named.name)


def test_a_search_keeps_each_real_row_once(desk):
    attach(desk)
    (desk.root / "wide.txt").write_text("black tea\n", encoding="utf-16")
    paths = (".git/none", "a.txt", "./a.txt", "wide.txt")
    desk.script(result({"matches": [{"path": path, "line": 1, "column": 7} for path in paths]}))
    (found,) = desk.json(*ASK, cwd=desk.root)["steps"]
    assert [row["snippet"] for row in found["result"]["matches"]] == ["green tea", "black tea"]


def test_a_late_search_that_ignores_sigterm_keeps_its_charge(desk):
    attach(desk, 'timeout = "3s"')
    desk.program.write_text(desk.program.read_text().replace("exec", "trap '' TERM; exec"))
    desk.script(used(50), ["listen"], result(None, 0.03), HANG)
    assert desk.json(*ASK, cwd=desk.root)["charged_usd"] == 0.03


def test_a_cancelled_search_keeps_its_charge(desk):
    attach(desk)
    desk.script(used(50), ["stray"], ["listen"], result(None, 0.03), HANG)
    running = desk.spawn(*ASK, "--json", cwd=desk.root)
    eventually(lambda: desk.logged("stray"))
    running.terminate()
    run = json.loads(running.communicate()[0])["run"]
    (line,) = json.loads((desk.state / f"runs/{run}.json").read_text())["steps"]
    assert (line["verdict"], line["spent_usd"]) == ("canceled", 0.03)


def test_nothing_is_spent_before_a_reviewer_that_has_no_model(desk):
    desk.models(review="")
    desk.script(result())
    refused = desk("agent", "reader", "--review", "review", cwd=desk.root, code=2)
    assert 'write review = "NAME"' in refused.stderr and not desk.logged("pid")
