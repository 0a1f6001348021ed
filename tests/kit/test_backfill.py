"""The stand-ins for calls that some builds of Python lack act as the real ones do."""

import os
import select
import signal

import pytest

from atenea_supervision import backfill


def spawn(argv, env=None, out=1):
    options = {"setsid": True, "setsigmask": (), "setsigdef": (signal.SIGPIPE,)}
    actions = [(os.POSIX_SPAWN_DUP2, out, 1)]
    return backfill.libc_spawn(argv[0], argv, env or {}, file_actions=actions, **options)


def test_a_spawn_has_its_own_session_its_streams_and_default_signals_and_ends_by_pidfd():
    reader, writer = os.pipe()
    script = 'echo "$0 $A"; exec /bin/sleep 600'
    pid = spawn(["/bin/sh", "-c", script, os.fsdecode(b"\xff")], {"A": "b"}, writer)
    pidfd = backfill.pidfd_open(pid)
    try:
        assert os.read(reader, 100) == b"\xff b\n"
        assert os.getsid(pid) == pid
        backfill.pidfd_send_signal(pidfd, signal.SIGPIPE)  # Which Python itself ignores
        assert select.select([pidfd], [], [], 30)[0]
    finally:
        backfill.pidfd_send_signal(pidfd, signal.SIGKILL)
        status = os.waitpid(pid, 0)[1]
    assert os.waitstatus_to_exitcode(status) == -signal.SIGPIPE
    with pytest.raises(ProcessLookupError):
        backfill.pidfd_send_signal(pidfd, 0)
    for fd in (reader, writer, pidfd):
        os.close(fd)


@pytest.mark.parametrize(
    ("argv", "env", "error"),
    [
        (["/absent"], {}, FileNotFoundError),
        (["/bin/true", "a\0b"], {}, ValueError),
        (["/bin/true"], {"A=": "b"}, ValueError),
    ],
)
def test_a_spawn_fails_with_the_same_errors(argv, env, error):
    with pytest.raises(error):
        spawn(argv, env)


def test_a_memory_file_is_not_inherited():
    with open(backfill.memfd_create("a"), "w+b") as file:
        assert not os.get_inheritable(file.fileno())
        assert file.write(b"x") == 1
