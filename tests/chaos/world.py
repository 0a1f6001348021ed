"""A service with every kind of actor in it, whose programs keep a ledger that it cannot touch."""

import contextlib
import json
import os
import signal
import sys
import threading
from collections import deque

from atenea_wire import frames, presence
from atenea_wire.client import Interrupted, NotRunning
from atenea_wire.failure import Failure
from capability_harness import EXTENDS, repository
from chaos import enclosure
from harness import PROGRAMS, Atenea, block, process, toml, walk
from mcp_harness import BACKEND, backend
from planning import TYPES

MCP_PORT, DASHBOARD_PORT, RELAY_PORT, HTTP_BACKEND_PORT = 7001, 7002, 7003, 7004
BACKENDS = ("legacy", "modern", "private", "remote")
_UNTIRING = {"restart_limit": 1_000_000, "restart_delay": "0s", "stop_grace": "100ms"}
_FOREST = "setsid sleep 9001 & (env -i sleep 9002 &); sh -c 'sleep 9003; :' & wait"
_LINES = {
    "plain-1": "exec sleep 9000",
    "plain-2": "exec sleep 9000",
    "forest-1": _FOREST,
    "forest-2": _FOREST,
    "stubborn": "(trap 'sleep 0.3; exit' TERM; sleep 9004 & wait) & wait",
    "chatty": "while :; do seq 2000; sleep 0.2; done",
}


def alone(name, line):
    """`line`, under a lock that all its descendants inherit. Any overlap goes in the ledger."""
    lock = f'exec 9>"$HOME/locks/{name}"; flock -n -E 99 9'
    return f'{lock} || [ $? != 99 ] || echo {name} >> "$HOME/duplicates"; {line}'


class World(Atenea):
    def __init__(self, home, rhythms, sabotage):
        super().__init__(home)
        os.environ.clear()  # The stores are read with the product's own code.
        os.environ.update(self.env)
        (home / "locks").mkdir()
        self.root = repository(home / "project")
        self.disk = enclosure.Disk(self.state.parent)
        self.rhythms = rhythms
        self.planted = [sys.executable, PROGRAMS / "faulty_atenea.py", "sabotage"] * sabotage
        self.editions = {}  # By id: changing one changes that block's environment.
        self.extras = set()
        self.lanes = 4
        self.bystanders = []
        self.scarcities = 0  # Odd while the disk is full or descriptors are short
        self.upheavals = 0  # Odd from a fault that may cut a chat off until the tree is whole
        self.problems = []  # From the threads of the load
        self.spawning = threading.Lock()
        self.has_service = threading.Lock()  # Held by whoever takes the service away, or needs it
        self.sabotaged_root = False
        self.story = deque(maxlen=8)  # The latest faults

    def blocks(self):
        def env(id):
            return {"EDITION": str(self.editions.get(id, 0))}

        def lasting(id, line, **keys):
            return process(id, alone(id, line), env=env(id), **_UNTIRING, **keys)

        def shared(id, *options):
            command = ["sh", "-c", alone(id, 'exec "$@"'), "sh", *BACKEND, *options]
            return served(id, command=command, lifecycle="persistent", env=env(id), **_UNTIRING)

        def served(id, **keys):
            writes = '[[mcp_server.tool]]\nname = "sleep"\neffects = ["write"]\n'
            return backend(id, **keys) + writes

        server = f"exec {sys.executable} -IS {PROGRAMS / 'server.py'} {{{{port}}}}"
        http = f"JOURNAL=$HOME/remote.journal exec {' '.join(BACKEND)} --http {{{{port}}}}"
        far_side = {"run": alone("tokensave", f"exec {' '.join(BACKEND)}"), "env": env("tokensave")}
        far_side |= {"lifecycle": "persistent", **_UNTIRING}
        tables = {
            "orchestrator": {
                "client_effects": ["read", "write", "process"],
                "runners": ["local", "tokensave"],
                "tokensave": {"root": str(self.root), "process": far_side},
            },
            "mcp": {"listen": f"127.0.0.1:{MCP_PORT}"},
            "dashboard": {"enabled": True, "listen": f"127.0.0.1:{DASHBOARD_PORT}"},
            "logs": {"max_size": "256KiB", "keep": 2},
            "core": {"shutdown_grace": "300ms"},
            "workflow": {"lanes": {"run": self.lanes}},
            **self.rhythms,
        }
        return [
            EXTENDS,
            *(f"{name} = {toml(table)}" for name, table in tables.items()),
            block("repository", id="project", path=self.root),
            *(lasting(id, line) for id, line in _LINES.items()),
            *(lasting(id, _FOREST) for id in sorted(self.extras)),
            process("job", "true", lifecycle="once", **_UNTIRING),
            lasting("needy", "exec sleep 9000", needs=["plain-1", "job"]),
            lasting("used", _FOREST, lifecycle="on_demand", idle_timeout="200ms"),
            lasting("web", server, port=0, listen=RELAY_PORT, check_every="200ms"),
            lasting("http-backend", http, port=HTTP_BACKEND_PORT),
            shared("legacy"),
            shared("modern", "--modern"),
            served("private", instance="per_chat", **_UNTIRING),
            served(
                "remote",
                url=f"http://127.0.0.1:{HTTP_BACKEND_PORT}/mcp",
                restart_limit=1_000_000,
                restart_delay="0s",
            ),
            TYPES,
        ]

    def lasting_paths(self):
        """What has to be running whenever the tree is at rest."""
        ids = [*_LINES, *self.extras, "needy", "web", "http-backend", "tokensave"]
        return {*(f"processes/{id}" for id in ids), "mcp/legacy", "mcp/modern"}

    def launch(self):
        if self.service:
            self._started.remove(self.service)
        self.start(*self.blocks(), before=self.planted)

    def spawn(self, *words, **options):
        with self.spawning:
            return super().spawn(*words, **options)

    def forget(self, started):
        """Wait for a command that was ended, and close its pipes."""
        with contextlib.suppress(OSError), started:
            pass
        self._started.remove(started)

    def core_pid(self):
        return presence.holder(self.run_directory, presence.CORE)

    def request(self, op, **fields):
        """What it printed, as JSON. Raises `Failure`."""
        with self.call(op, **fields) as call:
            text = b"".join(payload for kind, payload in call if kind == frames.OUT)
        return json.loads(text) if text and fields.get("json") else None

    def attempt(self, op, **fields):
        """As `request`, with None for a refusal. An internal error is not a refusal."""
        try:
            return self.request(op, **fields)
        except (Interrupted, NotRunning):
            return None
        except Failure as failure:
            assert "internal error" not in failure.message, (op, failure.message)
            return None

    def nodes(self):
        return {node["path"]: node for node in walk(self.status()["tree"])}

    def add_bystander(self, pid=None):
        """It looks like ours, and blocks every signal, so that any that it is sent stays on show.

        It takes `pid` unless something else is quicker.
        """
        with self.spawning:
            last = pid and enclosure.give_next_child(pid)
            blocked = signal.valid_signals()
            new = os.posix_spawnp("sleep", ["sleep", "9000"], self.env, setsigmask=blocked)
            if last:
                enclosure.give_next_child(max(last, new) + 64)
        self.bystanders.append(new)
        return new

    def dismiss_bystander(self, pid):
        self.bystanders.remove(pid)
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
