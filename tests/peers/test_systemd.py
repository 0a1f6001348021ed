"""The unit under a real `systemd --user`.

The manager has its own pids, cgroups, network and /run, so it sees and signals nothing else.
"""

import contextlib
import json
import os
import signal
import subprocess
import tempfile
from pathlib import Path

import psutil
import pytest

from harness import PATIENCE_S, Atenea, alive, eventually, gone, process
from manual.pages import PAGES, shell_lines

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]

RUNTIME = "/run/user/0"
SPACES = ["--user", "--pid", "--mount", "--cgroup", "--net"]
JOIN = 'echo $$ >"$0/cgroup.procs" && exec "$@"'
BOOT = f"""
mount -t tmpfs tmpfs /run
mkdir -p -m 700 /run/systemd/system {RUNTIME}
mount -t tmpfs tmpfs /sys/fs/cgroup
mount -t cgroup2 cgroup2 /sys/fs/cgroup
/lib/systemd/systemd --user &
wait
"""
HELLO = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"protocolVersion": "1"}}


@pytest.fixture
def cgroup():
    """An empty one, below this process's own."""
    mounts = [each.mountpoint for each in psutil.disk_partitions(True) if each.fstype == "cgroup2"]
    own = Path("/proc/self/cgroup").read_text().rpartition("0::")[2].strip()
    if not mounts or not os.access(mounts[0] + own, os.W_OK):
        pytest.skip("needs a cgroup2 directory in which this user may create another")
    made = tempfile.mkdtemp(prefix="atenea-test-", dir=mounts[0] + own)
    yield made
    eventually(lambda: "populated 0" in Path(made, "cgroup.events").read_text())
    for directory, _, _ in os.walk(made, topdown=False):
        os.rmdir(directory)


class Session(Atenea):
    def boot(self, cgroup):
        self.env["XDG_RUNTIME_DIR"] = RUNTIME
        unshare = ["unshare", *SPACES, "--map-root-user", "--mount-proc", "--kill-child"]
        self.holder = subprocess.Popen(
            ["sh", "-c", JOIN, cgroup, *unshare, "sh", "-ec", BOOT], env=self.env, cwd="/"
        )
        (first,) = eventually(psutil.Process(self.holder.pid).children)
        self.enter = ["nsenter", f"--target={first.pid}", *SPACES, "--preserve-credentials"]
        private = Path(f"/proc/{first.pid}/root{RUNTIME}/systemd/private")
        # Until its own /run is mounted, that path would be the machine's.

        def has_a_manager():
            with contextlib.suppress(psutil.NoSuchProcess):  # A command of the set-up has ended.
                return any("systemd" in each.name() for each in first.children())

        eventually(has_a_manager)
        eventually(private.exists)

    def sh(self, line, code=0, **options):
        argv = [*self.enter, "sh", "-c", line]
        options = {"env": self.env, "timeout": PATIENCE_S} | options
        done = subprocess.run(argv, capture_output=True, text=True, **options)
        assert code in (None, done.returncode), done.stdout + done.stderr
        return done.stdout

    def unit(self, name):
        return self.sh(f"systemctl --user show --value --property={name} atenea.service").strip()

    def running(self, *words):
        """The pids, as this test sees them, of what runs these words. Parents come first."""
        below = psutil.Process(self.holder.pid).children(recursive=True)
        return [each.pid for each in below if alive(each.pid) and each.cmdline()[-2:] == [*words]]

    def until_ready(self):
        eventually(lambda: self.sh("atenea status --check >&2 && echo ready", None))


@pytest.fixture
def session(tmp_path, cgroup):
    machine = Session(tmp_path)
    try:
        machine.boot(cgroup)
        yield machine
    finally:
        with machine.holder:
            machine.holder.kill()


def test_the_lines_in_the_manual_run_and_stop_it_in_order(session):
    slow = "trap 'sleep 0.5; echo web >> ended; exit' TERM; echo up; sleep 601 & wait"
    quick = "trap 'echo db >> ended; exit' TERM; sleep 602 & wait"
    session.settings(process("db", quick), process("web", slow, needs=["db"], ready={"log": "up"}))
    install, status, uninstall = shell_lines(PAGES["systemd.md"])

    assert "Enabled and started" in session.sh(install)
    session.until_ready()
    assert f"active, pid {session.unit('MainPID')}" in session.sh(status)
    assert session.unit("UnitFileState") == "enabled"
    assert "already running" in session.sh(install)
    naps = session.running("sleep", "601") + session.running("sleep", "602")
    session.sh(uninstall)

    assert len(naps) == 2 and gone(*naps, within=0)
    assert session.lines("ended", 2) == ["web", "db"]
    assert session.unit("LoadState") == "not-found"
    assert "no; run `atenea service install`" in session.sh(status)


def test_systemd_reloads_it_and_restarts_it_only_after_a_crash(session):
    session.settings(process("nap", "sleep 601"))
    session.sh("atenea service install")
    session.until_ready()
    session.settings(process("nap", "sleep 602"))
    session.sh("systemctl --user reload atenea.service")
    (nap,) = eventually(lambda: session.running("sleep", "602"))

    os.kill(session.running("atenea", "run")[0], signal.SIGKILL)
    assert gone(nap)
    eventually(lambda: session.unit("NRestarts") == "1")
    session.until_ready()
    session.sh("atenea shutdown")
    eventually(lambda: session.unit("SubState") == "dead")

    session.settings("typo = 1")
    session.sh("systemctl --user start atenea.service")
    eventually(lambda: session.unit("SubState") == "failed")
    assert "failed with exit status 2" in session.sh("atenea service status")


def test_a_bridge_starts_the_unit_though_its_client_hides_the_environment(session):
    session.settings()
    session.sh("atenea service install")
    session.until_ready()
    session.sh("atenea shutdown")
    eventually(lambda: session.unit("SubState") == "dead")
    bare = {name: session.env[name] for name in ("HOME", "PATH")}

    assert "result" in json.loads(session.sh("atenea mcp", env=bare, input=json.dumps(HELLO)))
    assert session.unit("SubState") == "running"


def test_a_unit_outside_the_managers_directories_is_found_and_removed(session):
    session.env["XDG_CONFIG_HOME"] = str(session.home / "elsewhere")
    session.sh("atenea service install")
    session.until_ready()
    assert json.loads(session.sh("atenea service status --json"))["enabled"]
    session.sh("atenea service uninstall")

    assert not session.running("atenea", "run")
    assert not list(session.home.rglob("atenea.service"))
