"""What Atenea adds to a model program's turn, and `status` while 32 agents stream.

The real programs talk to the tests' scripted model, in a network with nothing but loopback. Each
row's commands are run in turns, and the figures are medians in milliseconds. A bare program is
timed only to its last event, though a shell would also wait for its exit.
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

import outside
from mock_model import Answer, MockModel

ATENEA = shutil.which(os.environ.get("ATENEA_BIN", "atenea")) or "atenea"
MODELS = {"claude": "claude-sonnet-5", "codex": "gpt-5.6-sol", "opencode": "mock/m"}
RUNNERS = {"claude": "claudecode", "codex": "codex"}
FOUND = {"summary": "a", "findings": "b", "completeness": 1}
SCHEMA = '{"type":"object"}'
BARE = {
    "claude": (
        b'"type":"result"',
        "--print --output-format json --no-session-persistence --tools Read,Glob "
        f"--strict-mcp-config --setting-sources= --model {MODELS['claude']} "
        f"--json-schema={SCHEMA}".split(),
    ),
    "codex": (
        b'"turn.completed"',
        f"exec --ephemeral --json --skip-git-repo-check -s read-only -m {MODELS['codex']}".split(),
    ),
    "opencode": (
        b'"step_finish"',
        ["run", "--format", "json", "--title", "t", "--model", "mock/m"],
    ),
}
AGENTS = 32
# Claude Code's stream at 100 events a second. 32 of the real program would measure the CPUs.
STREAMER = f"""#!{sys.executable} -IS
import json, time
delta = {{"type": "content_block_delta", "delta": {{"type": "text_delta", "text": "word " * 8}}}}
for _ in range(1000):
    print(json.dumps({{"type": "stream_event", "event": delta}}), flush=True)
    time.sleep(0.01)
print(json.dumps({{"type": "result", "subtype": "success", "structured_output": {FOUND}}}))
"""


class Machine:
    def __init__(self, home: Path, network: outside.Network) -> None:
        self.home, self.root, self._enter = home, home / "shop", network.enter
        node = Path(shutil.which("node") or "").parent
        self.env = {"HOME": str(home), "PATH": f"{home}/aimed:{node}:/usr/bin:/bin"}
        (home / ".config/atenea").mkdir(parents=True)
        subprocess.run(["git", "init", "-q", self.root], env=self.env, check=True)

    def start(self, *argv: str | Path) -> subprocess.Popen[bytes]:
        pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
        return subprocess.Popen(
            [*self._enter, *argv], cwd=self.root, env=self.env, stderr=subprocess.DEVNULL, **pipes
        )

    def atenea(self, *words: str) -> float:
        began = time.perf_counter()
        process = self.start(ATENEA, *words)
        said = process.communicate()[0]
        assert process.returncode == 0, said.decode()
        return time.perf_counter() - began

    def bare(self, client: str) -> float:
        (last, arguments), began = BARE[client], time.perf_counter()
        with self.start(client, *arguments) as process:
            process.stdin.write(b"Go.")
            process.stdin.close()
            assert any(last in line for line in process.stdout)
            return time.perf_counter() - began

    def serve(self, settings: str) -> None:
        head = 'contract = "3.6.0"\nextends = "builtin"\n'
        (self.home / ".config/atenea/atenea.toml").write_text(head + settings)
        self.atenea("run", "--detach")


def medians(rounds: int, **timed: Callable[[], float]) -> dict[str, float]:
    """The first round warms up."""
    rows = [{name: each() for name, each in timed.items()} for _ in range(rounds + 1)][1:]
    return {name: round(1000 * statistics.median(row[name] for row in rows)) for name in timed}


def turn(machine: Machine, network: outside.Network, client: str, rounds: int) -> dict[str, float]:
    def answer(request: object) -> Answer:
        return Answer({"matches": []} if "one text search" in str(request) else FOUND)

    with MockModel([answer], network.listener()) as model:
        model.stand_in(client, outside.npm(outside.CLIENTS[client]) / client, machine.home)
        runners = json.dumps([RUNNERS.get(client, "local")])
        table = f'[model]\nbackend = "{client}"\nexplore = "{MODELS[client]}"\n'
        machine.serve(f"{table}[orchestrator]\nrunners = {runners}\neffects = ['process']")
        timed = {"bare": partial(machine.bare, client)}
        timed["agent"] = partial(machine.atenea, "agent", "reader")
        if client in RUNNERS:
            timed["ask"] = partial(machine.atenea, "ask", "code.search", "--set", "query=tea")
        return medians(rounds, **timed)


def crowd(machine: Machine, rounds: int) -> dict[str, float]:
    (streamer := machine.home / "streamer").write_text(STREAMER)
    streamer.chmod(0o755)
    table = f'[model]\nbinary = "{streamer}"\nexplore = "m"\n'
    machine.serve(f"{table}[workflow]\nmax_parallel_agent = {AGENTS}")
    copies = json.dumps(list(map(str, range(AGENTS))))
    step = 'id = "s"\nagent = "reader"\nobjective = "o"\ncriterion = "c"\neffects = ["read"]'
    plan = f"budget_usd = {AGENTS}\n[[step]]\n{step}\nbudget_usd = 1\neach = {copies}"
    (machine.root / "plan.toml").write_text(plan)
    status = partial(machine.atenea, "status")
    idle = medians(rounds, idle=status)
    run = machine.start(ATENEA, "workflow", "run", "plan.toml")
    while machine.start(ATENEA, "status", "--json").communicate()[0].count(b"asking m") < AGENTS:
        assert run.poll() is None
    busy = medians(rounds, streaming=status)
    assert run.poll() is None, "the agents ended before the last round"
    run.communicate()
    assert run.returncode == 0
    return idle | busy


def rows(names: list[str], rounds: int) -> Iterator[dict[str, object]]:
    for name in names:
        with tempfile.TemporaryDirectory() as home, outside.Network() as network:
            machine = Machine(Path(home), network)
            try:
                if name == "status":
                    yield {"row": name, **crowd(machine, 40)}
                else:
                    yield {"row": name, **turn(machine, network, name, rounds)}
            finally:
                machine.start(ATENEA, "shutdown").communicate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=[*MODELS, "status"])
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    for row in rows(options.rows, options.rounds):
        print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main()
