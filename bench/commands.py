"""Time each of Atenea's commands as a whole process, beside N supervised processes.

With --steps, time workflows through the service instead: N steps wide and chained, `show` of
them, `filereader` steps, and `status` while 256 steps sleep.
"""

from __future__ import annotations

import argparse
import json
import statistics
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil

from common import AteneaPeer, Row, main, pss_mib

COMMANDS = (
    "version",
    "status",
    "status --json",
    "status processes/",
    "restart c-1",
    "stop c-2",
    "start c-2",
    "signal CONT c-1",
    "use c-1 -- true",
    "reload",
    "logs c-1",
    "logs processes/",
    "events",
    "incidents",
    "config path",
    "config show",
    "config check",
    "workflow run one.toml",
    "workflow list",
    "workflow show last",
    "agent filereader one.toml",
    "traces",
)


class Atenea(AteneaPeer):
    name = "atenea"

    def ms(self, command: str, times: int = 5) -> float:
        taken = [self.run([self.atenea, *command.split()], timeout=200) for _ in range(times)]
        return round(statistics.median(taken) * 1000, 1)

    def status(self) -> Row:
        return json.loads(subprocess.check_output([self.atenea, "status", "--json"], env=self.env))

    def plan(self, name: str, steps: list[str]) -> Path:
        blocks = (f'[[step]]\nid = "s{number}"\n{keys}\n' for number, keys in enumerate(steps))
        return self.write(name, "".join(blocks))


def commands(peer: Atenea, n: int) -> Iterator[Row]:
    block = 'id = "c-{}"\nlifecycle = "persistent"\nrun = "echo up; exec sleep 600"\n'
    peer.settings("".join("[[process]]\n" + block.format(number) for number in range(n)))
    peer.plan("one.toml", ['run = "true"'])
    peer.ms("run --detach", 1)
    peer.ms("start *", 1)
    yield {"n": n}
    for command in COMMANDS:
        yield {command: peer.ms(command)}
    yield {"restart *": peer.ms("restart *", 1), "shutdown": peer.ms("shutdown", 1)}


def workflows(peer: Atenea, n: int) -> Iterator[Row]:
    peer.settings("[workflow.lanes]\nrun = 4\nsleep = 0\n")
    yield {"steps": n}
    for shape in ("wide", "chain"):
        peer.ms("run --detach", 1)
        core = psutil.Process(peer.status()["pid"])
        peer.plan("one.toml", ['run = "true"'])
        peer.ms("workflow run one.toml", 1)
        before_kib = peak_kib(core)
        edges = [f'needs = ["s{i - 1}"]' if shape == "chain" and i else "" for i in range(n)]
        # A chain shares one file, and a wide plan has one for each step: both pass the check.
        files = [f'files = ["out{0 if shape == "chain" else i}"]' for i in range(n)]
        peer.plan("plan.toml", [f'run = ":"\n{a}\n{b}' for a, b in zip(edges, files, strict=True)])
        run_ms = peer.ms("workflow run plan.toml", 1)
        yield {
            shape: {
                "run_ms_step": round(run_ms / n, 3),
                "kib_step": round((peak_kib(core) - before_kib) / n, 2),
                "show_ms": peer.ms("workflow show last", 3),
                "create_ms": peer.ms("workflow create plan.toml", 3),
            }
        }
        peer.ms("shutdown", 1)
    peer.ms("run --detach", 1)
    peer.write("read.txt", "a line of text\n" * 200)
    read = 'agent = "filereader"\nobjective = "o"\ncriterion = "c"\neffects = ["read"]\n'
    peer.plan("read.toml", [read + 'files = ["read.txt"]'] * 1000)
    yield {"filereader_steps_s": round(1e6 / peer.ms("workflow run read.toml", 3))}
    yield {"status_ms": peer.ms("status", 9)}
    peer.plan("sleep.toml", ['run = "exec sleep 600"\nlane = "sleep"'] * 256)
    peer.ms("workflow run sleep.toml --detach", 1)
    while json.dumps(peer.status()).count('"kind": "step"') < 256:
        pass
    core = psutil.Process(peer.status()["pid"])
    yield {"status_256_ms": peer.ms("status", 9), "core_256_mib": pss_mib([core])}
    yield {"cancel_256_ms": peer.ms("workflow cancel last", 1)}


def peak_kib(process: psutil.Process) -> int:
    return int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0])


def measure(peer: Atenea, args: argparse.Namespace) -> Iterator[Row]:
    return workflows(peer, args.steps) if args.steps else commands(peer, args.n)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--n", type=int, default=10, help="processes; at least 3")
    parser.add_argument("--steps", type=int)
    sys.exit(main([Atenea], measure, parser))
