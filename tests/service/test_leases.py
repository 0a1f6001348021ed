"""Use is a lease: a connection, a dependent process, or `atenea use`."""

import os
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from harness import alive, ask, eventually, free_port, gone, process, server


@pytest.fixture
def port():
    return free_port()


def cold(port, *options, **keys):
    return server("a", *options, lifecycle="on_demand", listen=port, **keys)


def leases(atenea, name, count):
    atenea.until(lambda status: atenea.node(name, status)["leases"] == count)


def test_a_connection_wakes_it_and_it_idles_out_only_when_unused(atenea, port):
    atenea.start(cold(port, idle_timeout="400ms"))
    assert atenea.node("a")["state"] == "stopped"
    pid = int(ask(port, "sleep 0.8"))
    unused_from = time.monotonic()
    assert gone(pid)
    assert time.monotonic() - unused_from >= 0.35
    node = atenea.wait("a", "stopped")
    assert (node["reason"], node["restarts"]) == ("idle", 0)
    assert int(ask(port)) != pid


def test_twenty_first_connections_share_one_spawn(atenea, port):
    atenea.start(cold(port, "slow=0.3"))
    with ThreadPoolExecutor(20) as pool:
        answers = set(pool.map(ask, [port] * 20))
    assert [answers.pop(), *answers] == atenea.lines("server.pids", 1)


def test_a_stop_in_mid_start_answers_every_waiter_and_holds(atenea, port):
    atenea.start(cold(port, "gate=never"))
    with ThreadPoolExecutor(20) as pool:
        answers = pool.map(ask, [port] * 20)
        leases(atenea, "a", 20)
        (pid,) = atenea.pids("server.pids", 1)
        atenea("stop", "a")
        assert list(answers) == [""] * 20
    assert not alive(pid)
    assert ask(port) == ""
    assert atenea.pids("server.pids", 1) == [pid]


def test_connections_wait_through_a_restart(atenea, port):
    atenea.start(cold(port, "slow=0.2"))
    first = int(ask(port))
    os.kill(first, signal.SIGKILL)
    gone(first)
    assert int(ask(port)) != first


def test_the_relay_carries_large_and_half_closed_streams(atenea, port):
    atenea.start(cold(port))
    text = os.urandom(4_000_000).hex().encode()
    with socket.create_connection(("127.0.0.1", port)) as connection:
        connection.sendall(b"echo " + text + b"\n")
        connection.shutdown(socket.SHUT_WR)
        assert connection.makefile("rb").read() == text + b"\n"
    leases(atenea, "a", 0)


def test_a_busy_listen_port_shows_down_until_restarted(atenea, port):
    with socket.create_server(("127.0.0.1", port)):
        atenea.start(cold(port, restart_limit=0))
        assert f"cannot listen on port {port}" in atenea.wait("a", "down")["reason"]
    atenea("restart", "a")
    assert ask(port, "echo hello") == "hello"


def test_use_holds_it_passes_its_port_and_returns_the_commands_status(atenea):
    atenea.start(server("my-cache", lifecycle="on_demand", idle_timeout="100ms"))
    done = atenea("use", "my-cache", "--", "sh", "-c", "echo $ATENEA_PORT_MY_CACHE; exit 9", code=9)
    assert int(done.stdout) == atenea.wait("my-cache", "stopped")["port"]
    holder = atenea.spawn("use", "my-cache", "--", "sh", "-c", "echo held; exec sleep 600")
    assert holder.stdout.readline() == "held\n"
    pid = atenea.node("my-cache")["pid"]
    port = atenea.node("my-cache")["port"]
    os.kill(atenea.status()["pid"], signal.SIGKILL)
    again = atenea.wait("my-cache", other_than=pid)
    assert again["port"] == port
    assert not gone(again["pid"], within=0.5)
    holder.kill()
    assert gone(again["pid"])
    assert "cannot run" in atenea("use", "my-cache", "--", "no-such-tool", code=127).stderr


def test_an_operators_start_does_not_idle_out(atenea):
    atenea.start(process("a", lifecycle="on_demand", idle_timeout="50ms"))
    (row,) = atenea.json("start", "a")
    atenea("use", "a", "--", "true")
    assert not gone(row["pid"], within=0.4)


def chain(lifecycle="persistent", **keys):
    def link(name, **more):
        run = f"trap 'sleep 0.1; echo -{name} >> order; exit' TERM; sleep 0.1; "
        run += f"echo +{name} >> order; echo up; sleep 600 & wait"
        return process(name, run, lifecycle, ready={"log": "up"}, **keys, **more)

    return [link("web", needs=["api"]), link("db"), link("api", needs=["db"])]


UP, DOWN = ["+db", "+api", "+web"], ["-web", "-api", "-db"]


def test_needs_start_first_and_stop_last(atenea):
    atenea.start(*chain())
    atenea.wait("web")
    atenea("restart", "*")
    atenea("shutdown")
    assert atenea.lines("order", 12) == UP + DOWN + UP + DOWN


def test_stopping_a_need_stops_its_dependents_until_it_is_started(atenea):
    atenea.start(*chain())
    atenea.wait("web")
    assert [row["path"] for row in atenea.json("stop", "db")] == [
        f"processes/{name}" for name in ("web", "api", "db")
    ]
    assert "db was stopped by an operator" in atenea("start", "web", code=4).stderr
    assert atenea.node("web")["hint"] == "atenea start db"
    atenea("start", "db")
    assert atenea.lines("order", 9) == UP + DOWN + UP


def test_a_dependent_wakes_its_needs_and_lets_them_idle_out_after_it(atenea):
    atenea.start(*chain("on_demand", idle_timeout="100ms"))
    atenea("use", "web", "--", "true")
    assert atenea.lines("order", 6) == UP + DOWN


def test_a_job_runs_once_before_what_needs_it_and_again_on_restart(atenea):
    job = process("job", "sleep 0.1; echo job >> order", "once")
    atenea.start(process("web", "echo web >> order; exec sleep 600", needs=["job"]), job)
    pid = atenea.wait("web")["pid"]
    assert (atenea.node("job")["state"], atenea.node("job")["pid"]) == ("ready", None)
    atenea("restart", "job")
    assert atenea.lines("order", 3) == ["job", "web", "job"]
    assert atenea.node("web")["pid"] == pid


def test_a_failed_job_is_not_retried_and_blocks_what_needs_it(atenea):
    atenea.start(process("job", "echo >> runs; exit 3", "once"), process("web", needs=["job"]))
    atenea.wait("job", "down")
    assert "job is down: exited with status 3" in atenea("start", "web", code=4).stderr
    assert len(atenea.lines("runs", 1)) == 1


def test_a_shutdown_lets_work_in_flight_finish_within_its_grace(atenea, port):
    atenea.start('[core]\nshutdown_grace = "2s"', cold(port))
    pid = ask(port)
    with ThreadPoolExecutor() as pool:
        quick, endless = (pool.submit(ask, port, f"sleep {seconds}") for seconds in (1, 600))
        leases(atenea, "a", 2)
        assert atenea.shut_down() == 0
        assert (quick.result(), endless.result()) == (pid, "")


def test_clients_that_come_and_go_leave_no_descriptor_or_thread(atenea, port):
    atenea.start(cold(port))
    core = psutil.Process(atenea.status()["pid"])

    def come_and_go(times):
        for _ in range(times):
            assert ask(port)
            with atenea.call("names") as call:
                call.answer()

    come_and_go(20)
    descriptors, threads = core.num_fds(), core.num_threads()
    come_and_go(1000)
    eventually(lambda: core.num_fds() <= descriptors + 3)
    assert core.num_threads() <= threads + 2
