"""Time every command and own MCP tool on a year of history, at a usual size and ten times that.

The table has the worst first. Each figure is the median of up to three whole commands or calls,
in milliseconds; `cpu` adds the command's CPU time to the service's. It fails if a command or an
offered tool is neither timed here nor named by another benchmark.
"""

from __future__ import annotations

import argparse
import json
import re
import resource
import shlex
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import psutil

import common
from common import AteneaPeer, Row, now
from mcp_client import Message, StdioClient, Steps, drive

BENCH = Path(__file__).resolve().parent
SIZES = (1, 10)
ELSEWHERE = {"desktop": "reach.py"}  # Commands that need a far side
FAR_SIDES = ("reach.py", "symbols.py")  # Where the capabilities of other runners are timed
LIST_COMMANDS = """
import typer
from atenea.cli.app import build
for name, command in typer.main.get_command(build()).commands.items():
    for each in getattr(command, "commands", [""]):
        print(name, each)
"""
REPORTS = ("help", "status", "metrics", "traces", "catalog", "detect", "incidents", "config")
REPORTS += ("intent",)
READING = (
    *("version", "--help", "status", "status --json", "status --check", "reload"),
    *("restart p-1", "stop p-2", "start p-2", "signal CONT p-1", "use p-1 -- true"),
    *("logs p-1", "logs processes/", "logs last/test-a", "logs workflows -n 20", "events"),
    *("incidents", "incidents --all --json", "incidents clear"),
    *("agent filereader a.py", "traces", "traces --verdict canceled", "traces --since 1h"),
    *("workflow run ci.toml", "workflow list", "workflow list --json", "workflow list --limit 0"),
    *("workflow show last", "workflow status last", "workflow export last"),
    *("ask code.search --set query=needle", "task needle", "resume --list", "select code.search"),
    *("catalog", "intent", "command status", "metrics", "metrics flush", "backup list"),
    *("mcp --check", "detect", "receipts", "receipts --tool absent", "receipts --verdict open"),
    *("wrap claude", "mcp-exec plain", "dashboard --check", "dashboard publish tailscale"),
    *("dashboard hosts --dry-run --hosts-file a.py", "config path", "config show", "config check"),
    *("config import Procfile", "--config new.toml config init --force"),
    *("service install", "service status", "service uninstall"),
)
WITHOUT_A_SERVICE = ("status", "ask code.search --set query=needle", "workflow run ci.toml")
CALLS = {
    "catalog.repositories": {},
    "code.search": {"query": "needle"},
    "code.context": {"task": "needle"},
    "symbol.search": {"query": "needle"},
    "symbol.overview": {"file": "a.py"},
}
SHORT = {"verdict": "incomplete", "reason": {"kind": "timeout", "text": "no money"}}
SHORT |= {"spent": {"usd": 0.25, "priced_by": "list"}}
AGENTS = {
    "idle": """test -e ~/idle.done || exec sleep 600; echo '{"verdict": "ok", "result": {}}'""",
    "short": f"echo '{json.dumps(SHORT)}'",
}


class Sweep(AteneaPeer):
    name = "atenea"

    def __init__(self, work: Path) -> None:
        super().__init__(work)
        self.repository = work / "repo-0"
        self.figures: dict[str, list[tuple[float, float]]] = {}
        self.failures: list[str] = []
        self.core: psutil.Process | None = None
        self.python = Path(shutil.which(self.atenea) or self.atenea).with_name("python")

    def output(self, argv: common.Argv, code: int = 0, given: bytes = b"") -> bytes:
        place = {"cwd": self.repository if self.repository.exists() else self.work, "env": self.env}
        done = subprocess.run(argv, input=given, capture_output=True, **place)
        if done.returncode != code:
            raise RuntimeError(f"{argv} exited with {done.returncode}: {done.stderr[-500:]!r}")
        return done.stdout

    def do(self, line: str, code: int = 0, given: bytes = b"") -> bytes:
        return self.output([self.atenea, *shlex.split(line)], code, given)

    def json(self, line: str, code: int = 0) -> Any:
        return json.loads(self.do(f"{line} --json", code))

    def clock(self, label: str, work: Callable[[], Any], rounds: int = 1) -> Any:
        for _ in common.rounds(rounds, 0.35):
            began = now(), self._cpu_s()
            result = work()
            taken = now() - began[0], max(0, self._cpu_s() - began[1])
            self.figures.setdefault(label, []).append(taken)
        return result

    def time(self, line: str, label: str = "", rounds: int = 1, **keys: Any) -> bytes:
        return self.clock(label or line, lambda: self.do(line, **keys), rounds)

    def _cpu_s(self) -> float:
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        core = sum(self.core.cpu_times()[:4]) if self.core else 0
        return children.ru_utime + children.ru_stime + core


def furnish(peer: Sweep) -> None:
    """Programs that reach outside are stand-ins that do nothing."""
    for program in ("claude", "systemctl", "loginctl"):
        peer.write(f"bin/{program}", "#!/bin/sh\n", 0o755)
    peer.env["PATH"] = f"{peer.work}/bin:{peer.env['PATH']}"
    peer.write("repo-0/Procfile", "web: sleep 600\n")
    echo = json.dumps([sys.executable, "-IS", str(BENCH / "echo_server.py")])
    more = f'[[mcp_server]]\nid = "echo"\ncommand = {echo}\nexpose = "raw"\ntools = ["*"]\n'
    more += f'effects = ["read"]\n[[mcp_server]]\nid = "plain"\ncommand = {echo}\n'
    more += "[dashboard]\nenabled = true\n"
    for name, line in AGENTS.items():
        more += f'[[agent]]\nname = "{name}"\nkind = "specialized"\nsummary = "s"\ncommand = "sh"\n'
        more += f'args = {json.dumps(["-c", line])}\ncontext = ["repository"]\neffects = ["read"]\n'
        more += 'max_duration = "10m"\nmax_tokens = 1\nresult = [{ name = "a", type = "int" }]\n'
    with (peer.work / ".config/atenea/atenea.toml").open("a") as settings:
        settings.write(more)
    for agent in (*AGENTS, "filereader"):
        step = f'[[step]]\nid = "{agent}"\nagent = "{agent}"\nobjective = "o"\ncriterion = "c"\n'
        step += 'files = ["a.py"]\neffects = ["read"]\n' + "budget_usd = 0.25\n" * (
            agent == "short"
        )
        peer.write(f"repo-0/{agent}.toml", f"budget_usd = 0.25\n{step}")


def runs_and_commissions(peer: Sweep) -> None:
    """Commands that each need the state that the one before has left."""
    peer.time("workflow create idle.toml")
    peer.time("workflow launch last --detach")
    for answer in ("reject last --reason no", "approve last"):
        peer.time("workflow propose last filereader.toml")
        peer.time(f"workflow {answer}")
    peer.time("workflow cancel last")
    peer.time("workflow resume last --detach")
    peer.time("workflow cancel last")
    digest = peer.json("workflow create ci.toml")["gates"][0]["digest"]
    refusal = f"--ordinal 0 --digest {digest} --decision rejected --reason no"
    peer.time(f"workflow answer last {refusal}", "workflow answer")
    peer.do("workflow run short.toml", 6)
    peer.time("workflow redo last --step short=0.5 --grant 1", code=6)
    peer.time(f"resume {peer.json('resume --list')[0]['id']}", "resume ID", 3, code=6)
    task = {"objective": "o", "criterion": "c", "files": ["a.py"]}
    context = {"repository": {"id": "repo-0", "root": str(peer.repository)}}
    assignment = json.dumps({"id": "a", "task": task, "context": context}).encode()
    peer.time("agent-exec filereader", rounds=3, given=assignment)


def tools(peer: Sweep) -> list[str]:
    """Returns the names of those that a chat is offered."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([peer.atenea, "mcp"], cwd=peer.repository, env=peer.env, **pipes) as chat:
        client = StdioClient(chat)

        def request(method: str, **params: Any) -> Message:
            results = []

            def steps() -> Steps[None]:
                results.append((yield from client.request(method, params)))

            drive({client: steps()})
            if results[0].get("isError"):
                raise RuntimeError(f"{params}: {results[0]['content']}")
            return results[0]

        def call(tool: str, rounds: int = 1, **arguments: Any) -> Message:
            label = f"tool {tool} {arguments.get('name', '')}".strip()
            work = lambda: request("tools/call", name=tool, arguments=arguments)  # noqa: E731
            return peer.clock(label, work, rounds)["structuredContent"]

        peer.clock("mcp, to its first list", lambda: drive({client: client.initialize()}))
        offered = peer.clock("tools/list", lambda: request("tools/list"), 3)["tools"]
        names = [tool["name"] for tool in offered if not tool["name"].startswith("raw.")]
        for name, arguments in CALLS.items():  # Symbols need their extra.
            request("tools/call", name=name, arguments=arguments)
            call(name, 3, **arguments)
        for report in REPORTS:
            call("atenea.command", 3, name=report)
        for _ in range(3):
            call("workflow.launch", id=call("workflow.create", file="filereader.toml")["id"])
            run = call("workflow.create", file="filereader.toml")
            gate = {"id": run["id"], "ordinal": 0, "digest": run["digest"]}
            call("workflow.answer", **gate, decision="rejected", reason="no")
            call("workflow.status", id=run["id"])
        run = call("workflow.create", file="idle.toml")
        gate = {"id": run["id"], "ordinal": 0, "digest": run["digest"], "decision": "approved"}
        request("tools/call", name="workflow.answer", arguments=gate)
        call("workflow.cancel", id=run["id"])
        peer.write("idle.done", "")
        call("workflow.resume", id=run["id"])
    return names


def upkeep(peer: Sweep) -> None:
    """With the service stopped. Each chore is its child, as an upkeep actor would start it."""
    state, restored = peer.work / ".local/state/atenea", peer.work / "restored"
    child = [peer.python, "-I", "-m", "atenea.store.chore_child"]
    peer.write("restored/old", "")
    name = peer.json("backup list")[0]["name"]
    peer.time(f"backup restore {name} {restored} --replace", "backup restore")
    peer.time(f"backup promote {restored}", "backup promote")
    peer.time(f"backup discard {restored} --confirm", "backup discard")
    expire = {"type": "Expire", "receipts": f"{state}/runs", "before_s": time.time() - 90 * 86400}
    for label, chore in (
        ("compaction", {"type": "Compact", "base": f"{state}/metrics.duckdb"}),
        ("retention, of nine months", expire),
        ("retention, of nothing", expire),
    ):
        given = json.dumps(chore).encode()
        done = json.loads(peer.clock(label, lambda g=given: peer.output(child, given=g)))
        assert not done["failure"], done
    peer.time("metrics clear --all")


def sweep(peer: Sweep, times: int) -> list[str]:
    peer.output([peer.python, BENCH / "history.py", peer.work, "--times", str(times)])
    furnish(peer)
    for line in WITHOUT_A_SERVICE:
        peer.time(line, f"{line}, with no service", 3)
    peer.time("run --detach")
    peer.do("stop metrics-compactor")
    peer.core = psutil.Process(peer.json("status")["pid"])
    for _ in range(25):  # Each is four events a process.
        peer.time("restart 'p-*'")
    for line in READING:
        try:
            peer.time(line, rounds=3)
        except RuntimeError as error:  # It must not hide the others.
            peer.failures.append(str(error))
    runs_and_commissions(peer)
    offered = tools(peer)
    peer.time("backup now")
    peer.core = None
    peer.time("shutdown")
    upkeep(peer)
    return offered


def check_coverage(peer: Sweep, offered: list[str]) -> list[str]:
    """Returns the shipped capabilities that no attached runner serves and no benchmark times."""
    labels = [re.sub(r"^--config \S+ |,", "", label) + " " for label in peer.figures]
    commands = map(str.strip, peer.output([peer.python, "-c", LIST_COMMANDS]).decode().splitlines())
    reports = (f"tool atenea.command {row['name']}" for row in peer.json("command help")["data"])
    wanted = [*commands, *reports, *(f"tool {name}" for name in offered)]
    others = "".join((BENCH / script).read_text() for script in FAR_SIDES)
    missing = [
        name
        for name in wanted
        if not any(label.startswith(f"{name} ") for label in labels)
        and not (name in ELSEWHERE and name in (BENCH / ELSEWHERE[name]).read_text())
    ]
    peer.failures += [f"no benchmark times {name}" for name in missing]
    shipped = [each["id"] for each in peer.json("catalog")["capabilities"]]
    return [name for name in shipped if name not in offered and name not in others]


def measure(first: Sweep, args: argparse.Namespace) -> Iterator[Row]:
    table: dict[str, dict[int, list[int]]] = {}
    failures: list[str] = []
    for times in args.times:
        (home := first.work / f"x{times}").mkdir()
        peer = Sweep(home)
        untimed = check_coverage(peer, sweep(peer, times))
        for label, taken in peer.figures.items():
            medians = (statistics.median(column) for column in zip(*taken, strict=True))
            table.setdefault(label, {})[times] = [round(seconds * 1000) for seconds in medians]
        failures += peer.failures
    worst_first = sorted(table.items(), key=lambda row: -max(row[1].values())[0])
    print("".join(f"{f'x{times}':>8}{'cpu':>8}" for times in args.times))
    for label, figures in worst_first:
        cells = (f"{cell:>8}" for times in args.times for cell in figures.get(times, "--"))
        print("".join(cells), "", label)
    yield {"timed": len(table), "elsewhere": ELSEWHERE, "in_no_benchmark": untimed}
    if failures:
        raise RuntimeError("; ".join(failures))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--times", type=int, nargs="+", default=SIZES, help="of the usual size")
    sys.exit(common.main([Sweep], measure, parser))
