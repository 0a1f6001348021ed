"""The upkeep actors in a real service."""

import json
import os
import re
import shutil
import sys
import time
from datetime import datetime

import duckdb
import psutil
import pytest

from capability_harness import EXTENDS, repository
from harness import PROGRAMS, eventually, process
from mcp_harness import Client

SEARCH = ("ask", "code.search", "--set", "query=needle")
UPKEEP = ("metrics-flusher", "metrics-compactor", "backup", "retention")


def stored(atenea):
    with duckdb.connect(atenea.state / "metrics.duckdb", read_only=True) as db:
        return db.sql("SELECT count(*) FROM measurement").fetchall()[0][0]


def test_what_is_overdue_runs_after_a_start_and_a_shutdown_stores_the_rest(atenea):
    root = repository(atenea.home / "api")
    old = atenea.state / f"runs/{atenea.json(*SEARCH, cwd=root)['run']}.json"
    unfinished, torn = (old.with_name(f"20200101T000000-{digit * 32}.json") for digit in "01")
    unfinished.write_text(json.dumps(json.loads(old.read_text()) | {"closed": False}))
    torn.write_text("{")
    for path in (old, unfinished, torn):
        os.utime(path, (1, 1))
    atenea.start(EXTENDS, '[metrics]\nflush = "200ms"\ncompact = "500ms"')

    def all_ran(status):
        return all(atenea.node(f"upkeep/{name}", status)["details"]["last_run"] for name in UPKEEP)

    status = atenea.until(all_ran)
    assert status["light"] == "green"
    assert [atenea.node(name, status)["details"]["every_s"] for name in UPKEEP[:2]] == [0.2, 0.5]
    assert not (atenea.state / "metrics.duckdb.spool/live.jsonl").exists()
    assert "next in 5h59m, 1 of 5 kept" in atenea.node("backup")["note"].replace("6h00", "5h59")
    assert sorted(os.listdir(old.parent)) == [unfinished.name, f"{torn.name}.torn"]
    assert not any("duckdb" in m.path for m in psutil.Process(status["pid"]).memory_maps())
    atenea("restart", "backup")  # What is due is read from the newest copy, so none is.
    assert re.search("next in (5h59|6h00)m, 1 of 5 kept", atenea.node("backup")["note"])
    atenea.settings(EXTENDS, "[backup]\nenabled = false")
    atenea("reload")
    atenea(*SEARCH, cwd=root)
    assert atenea.node("backup")["note"] == "off"
    atenea.shut_down()
    assert stored(atenea) == 2


def test_a_backup_restores_into_a_working_state_root_and_can_be_undone(atenea):
    root = repository(atenea.home / "api")
    atenea.start()
    atenea(*SEARCH, cwd=root)
    name = atenea.json("backup", "now")["name"]
    assert name in atenea("backup", "list").stdout
    restore = ("backup", "restore", name, atenea.state)
    assert "a service is running" in atenea(*restore, "--replace", code=4).stderr
    assert atenea.json("metrics", "clear", "--repository", root) == {"cleared": 1}
    atenea.shut_down()
    assert "--replace keeps it" in atenea(*restore, code=2).stderr
    atenea(*restore, "--replace")
    atenea(*SEARCH, cwd=root)
    assert atenea.json("metrics")["rows"][0]["attempts"] == 2
    assert (stored(atenea), atenea.state.stat().st_mode & 0o777) == (1, 0o700)
    atenea("backup", "promote", atenea.state)
    assert stored(atenea) == 0
    atenea("backup", "discard", atenea.state, code=2)
    atenea("backup", "discard", atenea.state, "--confirm")
    assert sorted(os.listdir(atenea.state.parent)) == ["atenea", "atenea-backups"]


def test_a_full_disk_costs_no_answer_and_no_process_and_is_reported(atenea):
    root = repository(atenea.home / "api")
    (spool := atenea.state / "metrics.duckdb.spool").mkdir(parents=True)
    (spool / "live.jsonl").symlink_to("/dev/full")
    (atenea.state / "runs").touch()
    atenea.start(EXTENDS, "[metrics]\nbuffer_limit = 2", process("web"))
    pid, chat = atenea.wait("web")["pid"], Client(atenea, cwd=root)
    for _ in range(3):
        result = chat.call("code.search", query="needle")["result"]
        assert result["structuredContent"]["matches"]
    assert "the receipt could not be written" in result["content"][1]["text"]
    reason = atenea.node("metrics-flusher")["reason"]
    assert (
        "No space left on device; 2 measurements are held in memory, and 1 were dropped" in reason
    )
    assert (atenea.status()["light"], atenea.node("web")["pid"]) == ("amber", pid)
    shutil.rmtree(spool)
    atenea("restart", "metrics-flusher")
    assert eventually(lambda: atenea.node("metrics-flusher")["well"]) and stored(atenea) == 2
    (incident,) = atenea.json("incidents")
    assert (incident["op"], incident["detail"][:13]) == ("metrics.dropped", "1 measurement")


def test_a_restore_puts_back_a_lost_base_and_receipts_that_are_kept_elsewhere(atenea):
    root, disk = repository(atenea.home / "api"), atenea.home / "disk"
    places = f'[metrics]\npath = "{disk}/m.db"\n[orchestrator]\ncheckpoint_dir = "{disk}/runs"'
    atenea.settings(EXTENDS, places)
    run = atenea.json(*SEARCH, cwd=root)["run"]
    restore = ("backup", "restore", atenea.json("backup", "now")["path"], atenea.state, "--replace")
    assert "m.db was NOT replaced" in atenea(*restore).stdout
    atenea("backup", "discard", atenea.state, "--confirm")
    shutil.rmtree(disk)
    atenea(*restore)
    assert atenea.json("metrics")["rows"][0]["attempts"] == 1
    assert os.listdir(disk / "runs") == [f"{run}.json"]
    with duckdb.connect(disk / "m.db", read_only=True) as db:
        assert db.sql("SELECT run_id FROM measurement").fetchall() == [(run,)]


def test_a_backup_on_request_begins_the_wait_for_the_next(atenea):
    atenea.start()
    before = atenea.node("backup")["details"]["next_run"]
    time.sleep(1.1)  # A backup's name counts whole seconds.
    atenea("backup", "now")
    details = atenea.node("backup")["details"]
    waited = datetime.fromisoformat(details["next_run"]) - datetime.fromisoformat(before)
    assert waited.total_seconds() > 0.05
    (atenea.state / "traces.db").write_text("junk" * 100)
    flaw = "traces.db could not be copied (file is not a database), so it is missing"
    assert flaw in atenea("backup", "now", code=4).stderr
    assert flaw in atenea.node("backup")["reason"] and flaw in atenea("backup", "list").stdout


@pytest.mark.slow
def test_a_runner_and_a_chore_that_keep_crashing_show_down_until_restarted(atenea):
    atenea.settings(EXTENDS)
    atenea.start(before=[sys.executable, PROGRAMS / "faulty_atenea.py", "sabotage"])
    for name in ("runners/local", "upkeep/backup"):
        for crashes in (1, 2, 3):
            atenea.wait(name)
            atenea("signal", "WINCH", name)
            atenea.until(lambda status, n=name, c=crashes: atenea.node(n, status)["restarts"] == c)
        assert "RuntimeError" in atenea.wait(name, "down")["reason"]
        atenea("restart", name)
        atenea.wait(name)


@pytest.mark.slow
def test_backups_go_to_their_dir_and_a_retention_of_zero_keeps_everything(atenea):
    tables = f'[backup]\ndir = "{atenea.home}/copies"\n[retention]\nkeep = "0s"'
    atenea.settings(EXTENDS, tables)
    run = atenea.json(*SEARCH, cwd=repository(atenea.home / "api"))["run"]
    os.utime(old := atenea.state / f"runs/{run}.json", (1, 1))
    atenea.start()
    atenea.until(lambda status: atenea.node("backup", status)["details"]["last_run"])
    assert len(os.listdir(atenea.home / "copies")) == 1
    assert atenea.node("retention")["note"] == "off" and old.exists()
