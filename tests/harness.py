"""Drives the real `atenea` command, and watches the real processes that it runs."""

import contextlib
import json
import os
import select
import signal
import socket
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import psutil

from atenea_wire import frames, presence
from atenea_wire.client import Call, Interrupted

ROOT = Path(__file__).resolve().parent.parent
PROGRAMS = Path(__file__).resolve().with_name("programs")
COMMAND = [sys.executable, "-m", "atenea"]
PATIENCE_S = 30


def toml(value):
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {toml(item)}" for key, item in value.items()) + " }"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(toml, value)) + "]"
    return json.dumps(value, default=str)


def block(table, **keys):
    return f"[[{table}]]\n" + "".join(f"{key} = {toml(value)}\n" for key, value in keys.items())


def process(id, run=None, lifecycle="persistent", **keys):
    if "command" not in keys:
        keys["run"] = run or "exec sleep 600"
    return block("process", id=id, lifecycle=lifecycle, **keys)


def server(id, *options, lifecycle="persistent", **keys):
    """A block for programs/server.py."""
    args = ["-IS", PROGRAMS / "server.py", "{{port}}", *options]
    return process(id, lifecycle=lifecycle, command=sys.executable, args=args, **keys)


def free_port():
    """Below the range that the kernel hands out, and apart from other test workers."""
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:])
    while True:
        port = 20000 + worker % 10 * 1000 + int.from_bytes(os.urandom(2)) % 1000
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def ask(port, line="pid"):
    """One exchange with programs/server.py. Empty if the connection is closed unanswered."""
    with socket.create_connection(("127.0.0.1", port), PATIENCE_S) as connection:
        with contextlib.suppress(ConnectionResetError, BrokenPipeError):
            connection.sendall(line.encode() + b"\n")
            return connection.makefile().readline().strip()
        return ""


def gone(*pids, within=PATIENCE_S):
    """Whether all of them have exited by then."""
    deadline = time.monotonic() + within
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            pidfd = os.pidfd_open(pid)
            ended = select.select([pidfd], [], [], max(0, deadline - time.monotonic()))[0]
            os.close(pidfd)
            if not ended:
                return False
    return True


def alive(pid):
    return not gone(pid, within=0)


def eventually(condition, within=PATIENCE_S):
    """For what offers no event to wait on, such as a file's contents."""
    deadline = time.monotonic() + within
    while not (result := condition()):
        assert time.monotonic() < deadline, f"never came true: {condition}"
        time.sleep(0.01)
    return result


def walk(node):
    yield node
    for child in node["children"]:
        yield from walk(child)


class Atenea:
    def __init__(self, home):
        self.home = home
        self.state = home / ".local/state/atenea"
        self.config = home / ".config/atenea/atenea.toml"
        self.dir = self.config.parent  # Where processes run by default
        self.dir.mkdir(parents=True)
        self.env = {"HOME": str(home), "LANG": "C.UTF-8"}
        self.env["PATH"] = f"{Path(sys.executable).parent}:/usr/local/bin:/usr/bin:/bin"
        self.env |= {k: v for k, v in os.environ.items() if k.startswith("COVERAGE_")}
        self.service = None
        self._started = []

    def settings(self, *blocks):
        """Save the settings as an editor would, by renaming."""
        draft = self.config.with_suffix(".draft")
        draft.write_text('contract = "3.6.0"\n' + "\n".join(map(textwrap.dedent, blocks)))
        draft.replace(self.config)

    def __call__(self, *words, code=0, env=None, cwd=None, **options):
        """Run a command to its end. `code=None` accepts any exit code."""
        done = subprocess.run(
            [*COMMAND, *map(str, words)],
            env=self.env | (env or {}),
            cwd=cwd or self.home,
            **{"capture_output": True, "text": True, "timeout": 2 * PATIENCE_S, **options},
        )
        assert code in (None, done.returncode), (done.returncode, done.stdout, done.stderr)
        return done

    def json(self, *words, **options):
        return json.loads(self(*words, "--json", **options).stdout)

    def spawn(self, *words, before=(), env=None, cwd=None, **options):
        """Start a command in the background."""
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        started = subprocess.Popen(
            [*before, *COMMAND, *map(str, words)],
            env=self.env | (env or {}),
            cwd=cwd or self.home,
            **{"text": True, "start_new_session": True, **pipes, **options},
        )
        self._started.append(started)
        return started

    def start(self, *blocks, **options):
        """Run the service, on these blocks if any are given, and wait until it answers."""
        if blocks:
            self.settings(*blocks)
        with (self.home / "service.out").open("a") as out:
            self.service = self.spawn("run", **{"stdout": out, "stderr": out, **options})

        def is_locked():
            assert self.service.poll() is None, (self.home / "service.out").read_text()
            return presence.holder(self.run_directory, presence.KEEPER) == self.service.pid

        eventually(is_locked)
        eventually(lambda: self.status()["parent_pid"] == self.service.pid)
        return self.service

    @property
    def run_directory(self):
        return str(self.state / "run")

    def call(self, op, **fields):
        return Call(self.run_directory, op, fields, PATIENCE_S)

    def status(self):
        """As `status --json`, without the cost of a process."""
        while True:
            with contextlib.suppress(Interrupted), self.call("status", json=True) as call:
                return json.loads(next(text for kind, text in call if kind == frames.OUT))

    def node(self, name, status=None):
        tree = (status or self.status())["tree"]
        return next((n for n in walk(tree) if f"/{n['path']}".endswith(f"/{name}")), None)

    def until(self, condition):
        """The first status that satisfies `condition`. The service pushes one at each change."""
        deadline = time.monotonic() + PATIENCE_S
        while True:
            with contextlib.suppress(Interrupted), self.call("status", json=True, watch=True) as c:
                for kind, payload in c:
                    if kind == frames.DATA:
                        if condition(status := json.loads(payload)):
                            return status
                        assert time.monotonic() < deadline, json.dumps(status, indent=1)

    def wait(self, name, state="ready", other_than=0):
        """The node, once it is in that state with a pid that is not `other_than`."""

        def reached(status):
            node = self.node(name, status)
            return node and node["state"] == state and node["pid"] != other_than

        return self.node(name, self.until(reached))

    def events(self, *names):
        with self.call("events", names=names, json=True, last=10_000) as call:
            text = b"".join(payload for kind, payload in call if kind == frames.OUT)
        return [json.loads(line) for line in text.splitlines()]

    def lines(self, name, count):
        """The lines of a file that processes append to, once there are `count` of them."""
        path = self.dir / name
        eventually(lambda: path.exists() and path.read_text().count("\n") >= count)
        return path.read_text().splitlines()

    def pids(self, name, count):
        return [int(line) for line in self.lines(name, count)]

    def shut_down(self):
        self("shutdown")
        return self.service.wait(PATIENCE_S)

    def leftovers(self):
        """Processes with this scratch home, all of which this test started."""
        found = []
        for other in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if other.environ().get("HOME") == str(self.home):
                    found.append(other)
        return found

    def clean_up(self):
        for started in self._started:
            if started.poll() is None:
                started.send_signal(signal.SIGCONT)
                started.terminate()
        if presence.is_running(self.run_directory):
            self("shutdown", code=None)
        gone(*(started.pid for started in self._started))
        gone(*(other.pid for other in self.leftovers()), within=5)
        left = self.leftovers()
        described = []
        for other in left:
            with contextlib.suppress(psutil.Error):
                described.append(other.cmdline())
                other.kill()
        for started in self._started:
            with started:
                pass
        assert not described, f"left running: {described}"
