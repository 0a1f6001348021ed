"""Other people's programs for the slower suite: installing them, and running them shut in."""

import fcntl
import hashlib
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "atenea-tests"

PYTHON_PEERS = ("mcp==2.4.1", "mcp-server-git==2026.10.19", "mcp-server-time==2026.10.19")
NODE_PEERS = (
    "@modelcontextprotocol/server-everything@2026.8.31",
    "@modelcontextprotocol/server-filesystem@2026.8.31",
    "@modelcontextprotocol/conformance@0.2.0-alpha.12",
)
NODE = "nodejs=24.16.0"
CLIENTS = {
    "claude": "@anthropic-ai/claude-code@2.1.358",
    "codex": "@openai/codex@0.177.4",
    "opencode": "opencode-ai@1.19.5",
}


# Brings loopback up, then hands out one new socket for each byte that it reads.
_HOLDER = """
import fcntl, socket, struct
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 0x41))  # SIOCSIFFLAGS: up
channel = socket.socket(fileno=0)
while channel.recv(1):
    with socket.socket() as new:
        socket.send_fds(channel, [b"."], [new.fileno()])
"""


class Network:
    """A network namespace with nothing in it but loopback. Prefix a command with `enter`."""

    def __init__(self):
        self._channel, theirs = socket.socketpair()
        unshare = ["unshare", "--map-current-user", "--keep-caps", "--net"]
        with theirs:
            self._holder = subprocess.Popen([*unshare, sys.executable, "-c", _HOLDER], stdin=theirs)
        self.socket().close()  # Only now is there a namespace to enter.
        self.enter = [shutil.which("nsenter"), f"--target={self._holder.pid}", "--user", "--net"]
        self.enter.append("--preserve-credentials")

    def socket(self):
        """A TCP socket inside the namespace, for use by this process."""
        self._channel.send(b".")
        descriptors = socket.recv_fds(self._channel, 1, 1)[1]
        assert descriptors, "cannot create a network namespace; see stderr"
        os.set_inheritable(descriptors[0], False)
        return socket.socket(fileno=descriptors[0])

    def listener(self):
        listener = self.socket()
        listener.bind(("127.0.0.1", 0))
        listener.listen(128)
        return listener

    def accepts(self, port):
        with self.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._channel.close()
        self._holder.wait()


def pip(*packages):
    """The folder of their programs, and of a `python` that imports them."""

    def install(folder):
        _run(sys.executable, "-m", "venv", folder)
        _run(folder / "bin/pip", "install", "--quiet", *packages)

    return _cached(packages, install) / "bin"


def npm(*packages):
    """The folder of their programs."""

    def install(folder):
        _run("npm", "install", "--prefix", folder, "--no-audit", "--no-fund", *packages)

    return _cached(packages, install) / "node_modules/.bin"


def recent_node():
    """Node.js 22 or later: the one on PATH, or else conda-forge's."""
    version = subprocess.run(["node", "--version"], capture_output=True, text=True).stdout
    if int(version.removeprefix("v").partition(".")[0]) >= 22:
        return Path(shutil.which("node"))
    return conda(NODE) / "node"


def conda(package):
    """The folder of its programs, from conda-forge."""
    assert shutil.which("micromamba"), f"this needs micromamba to get {package}"

    def install(folder):
        folder.rmdir()
        create = ["micromamba", "create", "--yes", "--quiet", "--prefix", folder]
        _run(*create, "--override-channels", "--channel", "conda-forge", package)

    return _cached([package], install) / "bin"


def _cached(packages, install):
    name = hashlib.sha256(" ".join((sys.version, *packages)).encode()).hexdigest()[:12]
    folder = CACHE / name
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "installed").exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            install(folder)
            (folder / "installed").write_text("\n".join(packages) + "\n")
    return folder


def _run(*argv):
    done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0, f"{argv}\n{done.stdout}{done.stderr}"
