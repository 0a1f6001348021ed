"""What an operator types does what `status` said that it would."""

import os
import signal
import socket
import sys

from harness import PROGRAMS, ask, eventually, free_port, process, server


def test_a_signal_reaches_the_program_of_a_run_line(atenea):
    (atenea.dir / "p.sh").write_text(
        "trap 'echo hup >> heard' HUP; echo up; while :; do sleep 0.02; done"
    )
    atenea.start(process("a", "cd . && sh p.sh", ready={"log": "up"}))
    pid = atenea.wait("a")["pid"]
    atenea("signal", "HUP", "a")
    assert atenea.lines("heard", 1) == ["hup"]
    assert atenea.node("a")["pid"] == pid


def test_a_frozen_server_under_a_wrapper_fails_its_checks(atenea):
    run = f"{sys.executable} -IS {PROGRAMS / 'server.py'} {{{{port}}}}; exit 1"
    atenea.start(process("a", run, check_every="50ms", stop_grace="100ms"))
    wrapper = atenea.wait("a")["pid"]
    os.kill(atenea.pids("server.pids", 1)[0], signal.SIGSTOP)
    assert atenea.wait("a", other_than=wrapper)["restarts"] == 1


def test_a_suspended_process_shows_with_a_command_that_means_it_alone(atenea):
    atenea.start(process("zeromq"))
    atenea.wait("processes/zeromq")
    atenea("signal", "STOP", "processes/zeromq")
    atenea.until(lambda status: status["light"] == "amber")
    assert "atenea restart processes/zeromq" in atenea("status").stdout
    atenea("signal", "CONT", "processes/zeromq")
    assert atenea.status()["light"] == "green"


def test_a_revived_process_takes_its_listen_port(atenea):
    with socket.create_server(("127.0.0.1", port := free_port())):
        atenea.start(
            server("a", lifecycle="on_demand", listen=port, restart_limit=0, revive_after="300ms")
        )
        atenea.wait("a", "down")
    atenea.wait("a", "stopped")
    assert int(ask(port)) == atenea.node("a")["pid"]


def test_a_stop_reaches_dependents_by_way_of_a_finished_job(atenea):
    job = process("migrate", "echo >> runs", "once", needs=["db"])
    atenea.start(process("db"), job, process("app", needs=["migrate"]))
    atenea.wait("app")
    atenea("stop", "db")
    assert atenea.node("app")["state"] == "stopped"
    atenea("start", "db")
    atenea.wait("app")
    assert len(atenea.lines("runs", 1)) == 1


def test_start_says_when_a_need_keeps_failing(atenea):
    db = process("db", "exit 1", ready={"log": "never"}, restart_limit=1000)
    atenea.start(db, process("app", needs=["db"]))
    assert "waits for db, which failed" in atenea("start", "app", code=4).stderr


def test_a_deleted_log_is_begun_again(atenea):
    atenea.start(process("a", "while :; do echo line; sleep 0.02; done"))
    eventually((log := atenea.state / "logs/processes/a.log").exists)
    log.unlink()
    eventually(log.exists)
