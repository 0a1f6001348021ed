"""The lock, the socket, and clients that misbehave."""

import json
import os
import signal
import stat
import sys
import time

import pytest
import zmq

from atenea_wire import frames, presence
from atenea_wire.client import Call
from atenea_wire.failure import Failure
from harness import PROGRAMS, gone, process


def test_a_second_service_is_refused_and_the_first_keeps_its_socket(atenea):
    service = atenea.start(process("a"))
    assert f"already running, pid {service.pid}" in atenea("run", code=4).stderr
    assert "already running" in atenea("run", "--detach", code=4).stderr
    assert atenea.status()["parent_pid"] == service.pid


def test_a_file_in_the_sockets_place_is_left_alone(atenea):
    (atenea.state / "run").mkdir(parents=True)
    (file := atenea.state / "run/core.sock").write_text("mine")
    assert "is not a socket" in atenea("run", code=4).stderr
    assert file.read_text() == "mine"


def test_a_command_sent_to_no_service_fails_and_is_not_delivered_later(atenea):
    service = atenea.start(process("a"))
    core = atenea.status()["pid"]
    service.send_signal(signal.SIGSTOP)
    os.kill(core, signal.SIGKILL)
    service.kill()
    gone(core, service.pid)
    assert (atenea.state / "run/core.sock").exists()
    assert atenea("stop", "a", code=4).stderr.startswith("atenea: unavailable: the service is not")
    atenea.start()
    atenea.wait("a")


def test_a_frozen_core_times_out_and_does_not_obey_afterwards(atenea):
    atenea.start(process("a"))
    pid, core = atenea.wait("a")["pid"], atenea.status()["pid"]
    os.kill(core, signal.SIGSTOP)
    try:
        with pytest.raises(Failure, match="did not answer"):
            list(Call(atenea.run_directory, "operate", {"verb": "stop", "names": ["a"]}, 0.3))
    finally:
        os.kill(core, signal.SIGCONT)
    with (
        atenea.call("operate", verb="stop", names=["a"], deadline_s=time.monotonic() - 1) as late,
        pytest.raises(Failure, match="after its deadline"),
    ):
        list(late)
    assert atenea.node("a")["pid"] == pid


def test_a_state_root_too_long_for_a_socket_path_works(atenea):
    atenea.settings(process("a"))
    env = {"XDG_STATE_HOME": str(atenea.home / ("long" * 50))}
    atenea("run", "--detach", env=env | {"XDG_RUNTIME_DIR": str(atenea.home)})
    try:
        assert atenea.json("status", env=env)["running"]
    finally:
        atenea("shutdown", env=env)


def test_the_state_root_is_closed_to_other_users(atenea):
    atenea.state.mkdir(parents=True, mode=0o755)
    atenea.start(process("a", "echo up; exec sleep 600", ready={"log": "up"}), umask=0)
    atenea.wait("a")
    for path in (atenea.state, *atenea.state.rglob("*")):
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0, path


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_another_user_is_refused_even_with_the_directory_open(atenea):
    atenea.start(process("a"))
    os.chmod(atenea.run_directory, 0o755)
    os.chmod(atenea.state / "run/core.sock", 0o666)
    code = """
import os, socket, sys
os.chdir(sys.argv[1])
os.setuid(int(sys.argv[2]))
with socket.socket(socket.AF_UNIX) as s:
    s.connect("core.sock")
    print(len(s.recv(1)))
"""
    import subprocess

    def greeting_bytes(uid):
        argv = [sys.executable, "-c", code, atenea.run_directory, str(uid)]
        return int(subprocess.check_output(argv))

    assert (greeting_bytes(0), greeting_bytes(65534)) == (1, 0)


def test_another_version_is_named_and_can_still_be_shut_down(atenea):
    service = atenea.start(before=[sys.executable, PROGRAMS / "faulty_atenea.py", "clock"])
    older = {"before": [sys.executable, PROGRAMS / "faulty_atenea.py", "version"]}
    refused = atenea.spawn("status", **older)
    assert "this command is version 0.0.0 and the service is version" in refused.stderr.read()
    assert refused.wait() == 4
    assert atenea.spawn("shutdown", **older).wait() == service.wait(30) == 0


def test_nonsense_on_the_socket_harms_nobody(atenea):
    atenea.start(process("a"))
    directory = os.open(atenea.run_directory, os.O_PATH)
    with zmq.Context() as context, context.socket(zmq.DEALER) as socket:
        socket.connect(presence.address(directory))
        socket.send_multipart([b"one frame"])
        socket.send_multipart([frames.HELLO, frames.DATA, b"for no call"])
        for body in (
            b"\xff",
            b'{"op": "nope"}',
            b'{"op": "status", "deadline_s": "x"}',
            b"[" * 10**5,
        ):
            socket.send_multipart([frames.HELLO, frames.REQUEST, body])
            kind, payload = socket.recv_multipart()
            assert (kind, json.loads(payload)["kind"]) == (frames.FAIL, "invalid_input")
    os.close(directory)
    assert atenea.status()["light"] == "green"


def test_a_reader_that_pauses_is_told_of_the_gap_and_delays_nobody(atenea):
    noisy = {"ready": {"log": "x" * 8000}}  # Each start is an event that quotes this.
    atenea.start(
        process("a", "exit 1", "on_demand", restart_limit=600, restart_delay="0s", **noisy)
    )
    with atenea.call("events", names=["a"], follow=True, json=True, last=0) as paused:
        atenea("use", "a", "--", "true", code=None)
        atenea.wait("a", "down")
        expected = len(atenea.events("a"))
        received = dropped = 0
        while received + dropped < expected:
            kind, payload = paused.receive(30)
            received += payload.count(b"\n") if kind == frames.OUT else 0
            dropped += int(payload) if kind == frames.GAP else 0
    assert dropped > 0
    assert received + dropped == expected


def test_a_terminal_that_stops_reading_does_not_stop_the_service(atenea):
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    os.write(writer, bytes(1 << 20))
    os.set_blocking(writer, True)
    atenea.start(process("a"), stdout=writer)
    atenea("restart", "a")
    assert atenea.shut_down() == 0
    os.close(reader)
    os.close(writer)


def test_an_answer_can_be_read_after_the_service_has_gone(atenea):
    atenea.start(process("a"))
    with atenea.call("shutdown") as call:
        assert atenea.service.wait(30) == 0
        assert call.monitor.poll(30_000)
        assert [kind for kind, _ in call] == [frames.ACK, frames.END]
