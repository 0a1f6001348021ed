"""Readiness, health and the restart budget, on real processes."""

import os
import signal
import socket
import sys
import time
from datetime import datetime

import pytest

from harness import PROGRAMS, alive, ask, free_port, gone, process, server


def moments(atenea, name, state):
    events = [event for event in atenea.events(name) if event["state"] == state]
    return [datetime.fromisoformat(event["at"]).timestamp() for event in events]


def test_a_failing_process_gets_its_retries_and_then_shows_down(atenea):
    run = "echo try >> tries; echo 'disk on fire' >&2; exit 1"
    atenea.start(process("a", run, restart_delay="200ms"), process("b"))
    node = atenea.wait("a", "down")
    assert (node["restarts"], node["reason"]) == (3, "exited with status 1\ndisk on fire")
    assert len(atenea.lines("tries", 3)) == 3
    failed, tried = moments(atenea, "a", "restarting"), moments(atenea, "a", "starting")
    assert tried[1] - failed[0] >= 0.199
    assert tried[2] - failed[1] >= 0.399
    assert "disk on fire" in atenea("use", "a", "--", "true", code=4).stderr
    assert len(atenea.lines("tries", 3)) == 3
    screen = atenea("status").stdout
    assert all(text in screen for text in ("amber", "> disk on fire", "atenea restart a"))
    assert "not ready: processes/a" in atenea("status", "--check", code=4).stderr
    atenea("restart", "a", code=None)
    atenea.lines("tries", 6)


def test_stable_after_lets_a_process_that_crashes_rarely_live_on(atenea):
    keys = {"restart_limit": 1, "restart_delay": "0s"}
    atenea.start(
        process("rare", "echo >> runs; sleep 0.3", stable_after="100ms", **keys),
        process("flapping", "sleep 0.3", stable_after="1m", **keys),
    )
    atenea.lines("runs", 5)
    assert atenea.node("rare")["state"] != "down"
    assert atenea.wait("flapping", "down")["restarts"] == 2


def test_revive_after_leaves_down_by_itself(atenea):
    atenea.start(
        process("a", "test -e mended && exec sleep 600", restart_limit=0, revive_after="1s")
    )
    assert atenea.wait("a", "down")["retry_in_s"] <= 1
    (atenea.dir / "mended").touch()
    atenea.wait("a")


def test_a_stop_during_the_delay_cancels_the_retry(atenea):
    atenea.start(process("a", "echo >> tries; exit 1", restart_delay="1h"))
    atenea.wait("a", "restarting")
    assert "next try in" in atenea("status").stdout
    atenea("stop", "a")
    node = atenea.node("a")
    assert (node["state"], node["retry_in_s"], node["restarts"]) == ("stopped", None, 1)


def test_restart_replaces_a_frozen_process_and_no_other(atenea):
    atenea.start(process("db", stop_grace="10m"), process("web", needs=["db"]), process("other"))
    before = {name: atenea.wait(name)["pid"] for name in ("db", "web", "other")}
    atenea("signal", "STOP", "db")
    (row,) = atenea.json("restart", "db")
    assert not alive(before.pop("db"))
    assert alive(row["pid"])
    assert row["restarts"] == 0
    assert {name: atenea.node(name)["pid"] for name in before} == before


def test_a_missing_command_is_named_with_the_path_and_not_retried(atenea):
    atenea.start(process("a", command="no-such-tool", restart_limit=50, restart_delay="0s"))
    node = atenea.wait("a", "down")
    assert node["reason"] == f'command "no-such-tool" was not found on PATH={atenea.env["PATH"]}'
    assert node["restarts"] == 1
    assert "no-such-tool" in atenea("start", "a", code=4).stderr


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"cwd": "absent"}, "cannot enter the directory"),
        ({"env_file": "absent.env"}, "absent.env: no such file"),
        ({"env": {"A": "${NOT_SET}"}}, "${NOT_SET} is not set"),
        ({"command": "./atenea.toml"}, "Permission denied"),
    ],
)
def test_what_prevents_a_start_is_named_beforehand_and_afterwards(atenea, keys, cause):
    atenea.start(process("a", **keys), process("b"))
    assert cause in atenea.wait("a", "down")["reason"]
    assert 'warning: process "a"' in atenea("config", "check").stderr
    atenea.wait("b")


def test_ready_timeout_ends_it_and_says_what_was_awaited(atenea):
    flood = "head -c 1000000 /dev/zero | tr '\\0' x >&2"
    run = f"echo $$ >> pids; {flood}; echo; echo last words; sleep 600"
    atenea.start(process("a", run, ready={"log": "Ready"}, ready_timeout="1s", restart_limit=0))
    reason = atenea.wait("a", "down")["reason"]
    assert reason.startswith('was not ready within its ready_timeout; it waits for "Ready"')
    assert reason.endswith("\nlast words")
    assert moments(atenea, "a", "stopping")[0] - moments(atenea, "a", "starting")[0] >= 0.999
    assert not alive(atenea.pids("pids", 1)[0])


@pytest.mark.parametrize(
    "ready",
    [
        None,
        {"tcp": "{{port}}"},
        {"http": "http://127.0.0.1:{{port}}/"},
        {"exec": ["sh", "-c", "test -e gate && test $ATENEA_PORT_A = {{port}}"]},
    ],
)
def test_it_is_ready_only_once_its_probe_passes(atenea, ready):
    atenea.start(server("a", "gate=gate", **({"ready": ready} if ready else {})))
    status = atenea.until(lambda status: atenea.node("a", status)["reason"])
    assert atenea.node("a", status)["state"] == "starting"
    (atenea.dir / "gate").touch()
    atenea.wait("a")


def test_the_ready_text_is_literal_and_may_come_in_pieces(atenea):
    run = "echo 'up x1'; printf 'up ('; sleep 0.2; echo > sent; echo '.*)'; exec sleep 600"
    atenea.start(process("a", run, ready={"log": "up (.*)"}))
    atenea.wait("a")
    assert (atenea.dir / "sent").exists()


@pytest.mark.parametrize("ready", [{"tcp": "{{port}}"}, {"http": "http://127.0.0.1:{{port}}/"}])
def test_a_frozen_server_fails_its_checks_and_is_replaced(atenea, ready):
    atenea.start(server("a", ready=ready, check_every="50ms"))
    frozen = atenea.wait("a")
    os.kill(frozen["pid"], signal.SIGSTOP)
    fresh = atenea.wait("a", other_than=frozen["pid"])
    assert (fresh["port"], fresh["restarts"]) == (frozen["port"], 1)
    assert any("missed 3 of 3" in (event["reason"] or "") for event in atenea.events("a"))


def test_misses_that_are_not_in_a_row_are_no_failure(atenea):
    two_in_three = "echo >> checks; test $(( $(wc -l < checks) % 3 )) = 1"
    atenea.start(process("a", ready={"exec": ["sh", "-c", two_in_three]}, check_every="20ms"))
    atenea.lines("checks", 12)
    assert atenea.node("a")["restarts"] == 0


def test_max_memory_covers_the_whole_tree(atenea):
    hog = f"{sys.executable} -IS -c 'import time; x = b\"x\" * 40_000_000; time.sleep(600)'"
    run = f"(setsid {hog} &); {hog} & wait"
    atenea.start(
        process("over", run, max_memory="64MiB", restart_limit=0),
        process("under", run, max_memory="1GiB"),
    )
    assert "above its max_memory of 64MiB" in atenea.wait("over", "down")["reason"]
    node = atenea.node("under")
    assert (node["state"], node["restarts"]) == ("ready", 0)
    assert node["memory_bytes"] > 80_000_000


def test_a_stranger_on_the_port_is_never_taken_for_the_process(atenea):
    fixed, probed = free_port(), free_port()
    with socket.create_server(("127.0.0.1", fixed)), socket.create_server(("127.0.0.1", probed)):
        atenea.start(
            process("a", port=fixed, restart_limit=0),
            process("b", ready={"tcp": probed}, restart_limit=0),
        )
        assert f"port {fixed} is already in use" in atenea.wait("a", "down")["reason"]
        assert "something else already answers" in atenea.wait("b", "down")["reason"]
        assert not moments(atenea, "processes/", "ready")[1:]  # Only the group itself


def test_a_picked_port_that_was_taken_is_picked_again_and_its_users_follow(atenea):
    listen = free_port()
    user = process("user", "echo $ATENEA_PORT_A >> seen; exec sleep 600", needs=["a"])
    atenea.start(server("a", listen=listen), user)
    first = atenea.wait("a")["port"]
    atenea.lines("seen", 1)
    atenea("stop", "a")
    with socket.create_server(("127.0.0.1", first)):
        (row,) = atenea.json("start", "a")
        assert row["port"] != first
        assert ask(listen) == str(row["pid"])
        assert atenea.pids("seen", 2) == [first, row["port"]]


def test_the_stop_command_is_tried_before_the_signal(atenea):
    quit_ = (
        "import socket, sys; socket.create_connection(('127.0.0.1', sys.argv[1])).send(b'quit\\n')"
    )
    atenea.start(
        server("polite", stop={"exec": [sys.executable, "-c", quit_, "{{port}}"]}, stop_grace="1m"),
        process("failing", stop={"exec": ["false"]}, stop_grace="10m"),
        process("hanging", stop={"exec": ["sleep", "600"]}, stop_grace="400ms"),
    )
    pids = [atenea.wait(name)["pid"] for name in ("polite", "failing", "hanging")]
    atenea("stop", "*")
    assert gone(*pids, within=0)
    assert atenea("logs", "polite").stdout == "asked to quit\n"


def test_a_slow_stop_delays_no_other_request(atenea):
    run = "trap '' TERM; echo up; exec sleep 600"
    atenea.start(process("a", run, ready={"log": "up"}, stop_grace="10m"), process("b"))
    pid = atenea.wait("a")["pid"]
    stopping = atenea.spawn("stop", "a")
    atenea.wait("a", "stopping")
    atenea("stop", "b")
    assert "stopping" in atenea("status").stdout
    assert stopping.poll() is None
    os.kill(pid, signal.SIGKILL)
    assert stopping.wait(30) == 0


def test_shutdown_grace_does_not_shorten_a_stop_grace(atenea):
    run = "trap 'sleep 0.7; echo saved > state; exit' TERM; echo up; while :; do sleep 0.05; done"
    atenea.start('[core]\nshutdown_grace = "10ms"', process("a", run, ready={"log": "up"}))
    atenea.wait("a")
    atenea("shutdown")
    assert (atenea.dir / "state").read_text() == "saved\n"


def test_timeouts_ignore_the_wall_clock(atenea):
    atenea.settings(
        process("a", ready={"log": "never"}, ready_timeout="300ms", restart_delay="50ms")
    )
    began = time.monotonic()
    atenea.start(before=[sys.executable, PROGRAMS / "faulty_atenea.py", "clock"])
    assert atenea.wait("a", "down")["restarts"] == 3
    assert time.monotonic() - began >= 0.9
    stamps = [event["at"] for event in atenea.events("a")]
    assert stamps != sorted(stamps), "the clock did not step back"


def test_a_crash_of_an_actor_ends_its_process_and_touches_no_sibling(atenea):
    atenea.settings(process("a"), process("b"))
    atenea.start(before=[sys.executable, PROGRAMS / "faulty_atenea.py", "crash"])
    bystander = atenea.wait("b")["pid"]
    for state in ("ready", "ready", "down"):
        pid = atenea.wait("a")["pid"]
        atenea("signal", "WINCH", "a")
        atenea.wait("a", state, other_than=pid)
        assert not alive(pid)
    assert atenea.node("a")["reason"].startswith("crashed: TypeError")
    found = atenea.json("incidents")
    assert [(i["op"], "Traceback" in i["stack"]) for i in found] == [("actor.crash", True)] * 3
    atenea("restart", "a")
    assert atenea.node("b")["pid"] == bystander
    assert atenea.status()["light"] == "amber"
    atenea("incidents", "clear")
    assert atenea.status()["light"] == "green"
    assert (atenea.json("incidents"), atenea.json("incidents", "--all")) == ([], found)


def test_too_few_descriptors_delay_starts_and_hinder_nothing_else(atenea):
    forest = process("a", "setsid sleep 600 & wait", each=[str(n) for n in range(40)])
    atenea.start(forest, before=["prlimit", "--nofile=80:80"])
    status = atenea.until(lambda status: "too many open" in str(atenea.node("a-39", status)))
    assert status["settings_error"] is None
    assert "cannot start yet: too many open files" in atenea("start", "a-39", code=4).stderr
    atenea("stop", *(f"a-{n}" for n in range(35)))
    assert atenea.wait("a-39")["restarts"] == 0


def test_many_processes_start_in_the_order_of_the_file(atenea):
    names = [str(n) for n in range(150)]  # Too many to spawn in one turn of the loop
    atenea.start(process("a", "exec sleep 600", each=names))
    atenea.wait("a-149")
    ready = [event["path"] for event in atenea.events("a") if event["state"] == "ready"]
    assert ready == [f"processes/a-{name}" for name in names]
