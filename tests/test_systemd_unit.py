"""`systemctl` and `loginctl` are stand-ins here. `systemd-analyze` is the real one."""

import re
import shlex
import shutil
import subprocess
import sys
import tempfile

import pytest

from atenea import systemd
from harness import block, eventually, process
from in_process import here, json_here

STAND_IN = """#!/bin/sh
echo "${0##*/} $*" >> "$HOME/calls"
case "${0##*/} $2" in
    "systemctl show") exec /bin/cat "$HOME/properties" ;;
    "systemctl enable") [ ! -e "$HOME/masked" ] || { echo "Unit is masked" >&2; exit 1; } ;;
    loginctl*) exec /bin/cat "$HOME/linger" ;;
esac
"""
needs_analyze = pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")


class Manager:
    def __init__(self, atenea):
        self.home = atenea.home
        self.unit = self.home / ".config/systemd/user/atenea.service"
        (self.home / "bin").mkdir()
        for name in ("systemctl", "loginctl"):
            (self.home / "bin" / name).write_text(STAND_IN)
            (self.home / "bin" / name).chmod(0o755)
        atenea.env["PATH"] = str(self.home / "bin")  # The real ones are out of reach.
        self.shows(ActiveState="inactive", UnitFileState="")
        self.lingers("no")

    def shows(self, **properties):
        (self.home / "properties").write_text("".join(f"{k}={v}\n" for k, v in properties.items()))

    def lingers(self, answer):
        (self.home / "linger").write_text(f"Linger={answer}\n")

    def vanishes(self):
        (self.home / "properties").unlink()

    def orders(self):
        """What it was told to do since this was last asked."""
        calls = (self.home / "calls").read_text()
        (self.home / "calls").unlink()
        return re.findall(r"^systemctl --user (?!show)(.*)", calls, re.MULTILINE)


@pytest.fixture
def manager(atenea):
    return Manager(atenea)


def verify(unit, level="info"):
    """All that systemd says on loading the unit. At the debug level, that is every setting."""
    # The machine's own socket units are loaded too, and complain of a long runtime directory.
    with tempfile.TemporaryDirectory(dir="/tmp") as runtime:
        done = subprocess.run(
            [shutil.which("systemd-analyze"), "--user", "verify", unit],
            env={"HOME": unit.parent, "XDG_RUNTIME_DIR": runtime, "SYSTEMD_LOG_LEVEL": level},
            capture_output=True,
            text=True,
        )
    assert done.returncode == 0, done.stderr
    return done.stdout if level == "debug" else done.stdout + done.stderr


def setting(unit, key):
    lines = re.findall(rf"^{key}=(.*)", unit.read_text(), re.MULTILINE)
    return shlex.split(" ".join(lines))


def test_install_enables_and_starts_and_uninstall_undoes_it(atenea, manager):
    assert "loginctl enable-linger" in here(atenea, "service", "install").stdout
    assert manager.orders() == ["daemon-reload", f"enable {manager.unit}", "start atenea.service"]

    manager.shows(ActiveState="active", UnitFileState="enabled", MainPID=4321)
    manager.lingers("yes")
    assert json_here(atenea, "service", "status") == {
        "unit": str(manager.unit),
        "installed": True,
        "written_by_atenea": True,
        "enabled": True,
        "state": "active",
        "pid": 4321,
        "lingering": True,
        "problem": None,
    }
    here(atenea, "service", "uninstall")
    assert manager.orders() == ["disable --now atenea.service", "daemon-reload"]
    assert list(manager.unit.parent.iterdir()) == []
    assert "Not installed" in here(atenea, "service", "uninstall").stdout


def test_the_unit_alone_runs_the_service_that_this_shell_talks_to(atenea, manager):
    atenea.settings(process("nap", "exec /bin/sleep 600"))
    atenea.config.rename(atenea.home / "my site.toml")
    path = atenea.env["PATH"]
    shell = {"ATENEA_CONFIG": "my site.toml", "TOKEN": "hunter2", "PATH": f"{path}:.:bin"}
    atenea("service", "install", env=shell)
    assert "hunter2" not in manager.unit.read_text()
    environment = dict(pair.split("=", 1) for pair in setting(manager.unit, "Environment"))
    assert environment.keys() == {"PATH", "XDG_CONFIG_HOME", "XDG_STATE_HOME"}
    assert environment["PATH"] == path

    environment["HOME"] = str(atenea.home / "elsewhere")
    start = setting(manager.unit, "ExecStart")
    with subprocess.Popen(start, env=environment, cwd="/", stdout=subprocess.DEVNULL) as service:
        try:
            eventually(lambda: atenea("status", "--check", code=None).returncode == 0)
            assert atenea.node("nap")["state"] == "ready"
            subprocess.run(setting(manager.unit, "ExecReload"), env=environment, check=True)
            second = subprocess.run(start, env=environment, capture_output=True)
            assert str(second.returncode) in setting(manager.unit, "RestartPreventExitStatus")
        finally:
            service.terminate()
    assert service.returncode == 0


@needs_analyze
def test_systemd_accepts_the_unit_and_leaves_stopping_to_atenea(atenea, manager):
    here(atenea, "service", "install")
    assert verify(manager.unit) == ""
    loaded = verify(manager.unit, "debug")
    for line in ("KillMode: mixed", "TimeoutStopSec: infinity", "OOMPolicy: continue"):
        assert line in loaded


@needs_analyze
@pytest.mark.parametrize("name", ["a b", "50%h", "$HOME ${X}", "it's", 'a"b\\n', "é; #"])
def test_systemd_reads_awkward_paths_back_as_they_are(tmp_path, name):
    (odd := tmp_path / name).mkdir()
    (odd / "python").symlink_to(sys.executable)
    unit = tmp_path / "atenea.service"
    unit.write_text(systemd.unit_text(f"{odd}/python", f"{odd}/a.toml", {"PATH": str(odd)}))
    assert verify(unit) == ""
    loaded = verify(unit, "debug")
    assert f"Environment: PATH={odd}\n" in loaded
    # systemd prints the line quoted for a shell, and turns $$ into $ only when it runs it.
    line = re.search(r"Command Line: (.* run)$", loaded, re.MULTILINE)[1]
    words = subprocess.check_output(["/bin/sh", "-c", f"printf '%s\\n' {line}"], text=True)
    argv = [f"{odd}/python", "-I", "-m", "atenea", "--config", f"{odd}/a.toml", "run"]
    assert words.splitlines()[-7:] == [word.replace("$", "$$") for word in argv]


def test_nothing_is_written_for_bad_settings_or_an_unwritable_path(atenea, manager):
    atenea.settings("[[process]]\nid = 'x'\n")
    assert "lifecycle" in here(atenea, "service", "install", code=2).stderr
    here(atenea, "--config", "absent.toml", "service", "install", code=3)
    atenea.settings()
    broken = {"XDG_STATE_HOME": f"{atenea.home}/a\nExecStartPre=b"}
    assert "systemd unit cannot" in here(atenea, "service", "install", env=broken, code=2).stderr
    assert not manager.unit.exists()


@pytest.mark.parametrize("command", ["install", "uninstall"])
def test_a_unit_that_someone_changed_needs_force_and_is_kept(atenea, manager, command):
    here(atenea, "service", "install")
    manager.unit.write_text(edited := manager.unit.read_text() + "Alias=mine.service\n")
    assert "--force" in here(atenea, "service", command, code=2).stderr
    assert manager.unit.read_text() == edited
    here(atenea, "service", command, "--force")
    assert manager.unit.with_suffix(".service.bak").read_text() == edited
    assert manager.unit.exists() == (command == "install")


def test_install_never_interrupts_a_running_service(atenea, manager):
    atenea.start(process("nap", "exec /bin/sleep 600"))
    assert "atenea shutdown &&" in here(atenea, "service", "install").stdout
    manager.shows(ActiveState="active", UnitFileState="enabled")
    assert "restart" not in here(atenea, "service", "install").stdout
    changed = here(atenea, "--config", atenea.config, "service", "install")
    assert "systemctl --user restart atenea.service" in changed.stdout
    assert {order.split()[0] for order in manager.orders()} == {"daemon-reload", "enable"}


def test_without_a_manager_it_writes_the_unit_and_says_what_to_run(atenea, manager):
    manager.vanishes()
    assert (
        f"systemctl --user enable --now {manager.unit}" in here(atenea, "service", "install").stdout
    )
    report = json_here(atenea, "service", "status")
    assert (report["installed"], report["enabled"], report["state"]) == (True, None, None)
    assert "systemctl --user stop" in here(atenea, "service", "uninstall").stdout
    assert not manager.unit.exists()
    assert manager.orders() == []


def test_a_failure_in_systemd_is_reported(atenea, manager):
    (atenea.home / "masked").touch()
    assert "Unit is masked" in here(atenea, "service", "install", code=4).stderr
    manager.shows(ActiveState="failed", UnitFileState="enabled", ExecMainStatus=2)
    assert "failed with exit status 2; see `journalctl" in here(atenea, "service", "status").stdout


def test_install_names_a_variable_that_only_this_shell_has(atenea, manager):
    atenea.settings(
        process("api", env={"A": "${API_KEY}"}),
        process("ok", env={"A": "${HOME}"}),
        block("mcp_server", id="tools", command=["a", "${TOKEN}"]),
    )
    said = here(atenea, "service", "install", env={"API_KEY": "hunter2"}).stdout
    assert '"api" cannot start: ${API_KEY} is not set' in said
    assert '"tools" cannot start: ${TOKEN} is not set' in said
    assert '"ok"' not in said
