"""`code.search` beside ripgrep alone, and the commands that read a large measurement base.

Each pair is run in turns, and the figures are medians in milliseconds.
"""

from __future__ import annotations

import argparse
import json
import random
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil

import common
from common import AteneaPeer, Row, now
from mcp_client import StdioClient, Steps, drive

TREES = {"small": 500, "large": 50_000}
QUERIES = {"few": "rare_needle", "many": "common_needle"}  # On 10 lines, and on 500
UNREAD = ".git .env .npmrc .netrc *.pem *.key *.p12 id_rsa id_ed25519"  # As Atenea tells ripgrep
FILL = """
INSERT INTO measurement BY NAME
SELECT make_timestamp({now_us} - i * 500000) AS happened_at, md5(i::VARCHAR) AS run_id,
    'ask' AS step_id, 'code.search' AS capability, 'ripgrep' AS implementation,
    'ripgrep' AS provider, '/srv/' || i % 20 AS repository, '' AS subject, '1' AS tool_version,
    '' AS setup, 1000 + hash(i) % 9000 AS duration_us, 0 AS tokens, true AS ok, true AS complete,
    '' AS failure_kind, '' AS failure, '' AS raw, 0 AS out_of_scope
FROM range({rows}) AS rows(i)
"""


class Atenea(AteneaPeer):
    name = "atenea"

    def command(self, *words: str | Path, cwd: Path | None = None, path: str = "") -> bytes:
        return self.output([self.atenea, *words], cwd, path)

    def output(self, argv: common.Argv, cwd: Path | None = None, path: str = "") -> bytes:
        env = self.env | ({"PATH": path} if path else {})
        return subprocess.check_output(
            argv, cwd=cwd or self.work, env=env, stdin=subprocess.DEVNULL
        )

    def python(self, code: str) -> None:
        """In the environment that Atenea is installed in."""
        self.output([Path(shutil.which(self.atenea) or "").with_name("python"), "-c", code])


def plant(root: Path, files: int) -> Path:
    chance = random.Random(1)
    words = [f"{chance.getrandbits(28):x}" for _ in range(5000)]
    lines = [" ".join(chance.choices(words, k=6)) + "\n" for _ in range(5000)]
    (root / ".git").mkdir(parents=True)
    for number in range(files):
        body = chance.choices(lines, k=40)
        for query, hits in zip(QUERIES.values(), (10, 500), strict=True):
            if number % (files // hits) == 0:
                body.insert(20, f"call({query})\n")
        directory = root / f"p{number // 1000}" / f"m{number // 25}"
        directory.mkdir(parents=True, exist_ok=True)
        (directory / f"f{number}.py").write_text("".join(body))
    return root


def in_turns(works: dict[str, Callable[[], object]], rounds: int) -> Row:
    times: dict[str, list[float]] = {name: [] for name in works}
    chance = random.Random(1)  # None always follows the same other.
    for _ in range(rounds + 1):
        for name, work in chance.sample(list(works.items()), len(works)):
            began = now()
            work()
            times[name].append(now() - began)
    return {name: round(statistics.median(each[1:]) * 1000, 1) for name, each in times.items()}


def search(peer: Atenea, root: Path, query: str, rounds: int) -> Row:
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    bridge = subprocess.Popen([peer.atenea, "mcp"], cwd=root, env=peer.env, **pipes)
    client = StdioClient(bridge)
    drive({client: client.initialize()})
    ask = ("ask", "code.search", "--set", f"query={query}")
    call = {"name": "code.search", "arguments": {"query": query}}
    rg = ["rg", "--hidden", "--fixed-strings", query, "."]

    expected = peer.output(rg, root).count(b"\n")

    def calling() -> Steps[None]:
        result = yield from client.request("tools/call", call)
        assert len(result["structuredContent"]["matches"]) == expected

    works = {"rg": lambda: peer.output(rg, root), "mcp": lambda: drive({client: calling()})}
    guarded = [*rg, "--column", *(f"--glob=!{name}" for name in UNREAD.split())]
    works["rg_guarded"] = lambda: peer.output(guarded, root)
    works["rg_in_full"] = lambda: peer.output([*guarded, "--context=2"], root)
    found = in_turns(works | {"cli": lambda: peer.command(*ask, cwd=root)}, rounds)
    bridge.terminate()
    found |= {f"{way}_over_rg": round(found[way] - found["rg"], 1) for way in ("mcp", "cli")}
    return found | in_turns({"no_rg": lambda: peer.command(*ask, cwd=root, path="/none")}, 3)


def searches(peer: Atenea, args: argparse.Namespace) -> Iterator[Row]:
    roots = {size: plant(peer.work / size, files) for size, files in TREES.items()}
    ask = ("ask", "code.search", "--set", "query=rare_needle")
    yield in_turns({"no_service": lambda: peer.command(*ask, cwd=roots["small"])}, 5)
    peer.command("run", "--detach")
    time.sleep(4)  # For the upkeep that is due at a start
    for size, root in roots.items():
        for hits, query in QUERIES.items():
            yield {f"{size}_{hits}": search(peer, root, query, args.rounds)}
    peer.command("shutdown")


def base(peer: Atenea, args: argparse.Namespace) -> Iterator[Row]:
    root = plant(peer.work / "measured", 500)
    words = {"select": ("select", "code.search"), "status": ("status",), "metrics": ("metrics",)}
    works = {name: lambda w=w: peer.command(*w, cwd=root) for name, w in words.items()}
    path = peer.work / "base/metrics.duckdb"
    peer.settings(f'extends = "builtin"\n[metrics]\npath = "{path}"\n[backup]\nenabled = false')
    for name, rows in (("empty", 0), ("full", args.rows)):
        fill = FILL.format(now_us=time.time_ns() // 1000, rows=rows)
        peer.python(
            "from atenea.store.base import hold\n"
            f"hold({str(path)!r}, lambda it: it.run({fill!r}) and it.summarize([]))"
        )
        (path.parent / "metrics.duckdb.spool/compacted").touch()
        yield {f"{name}_no_service": in_turns(works, 5)}
        peer.command("run", "--detach")
        time.sleep(3)
        assert (
            sum(r["attempts"] for r in json.loads(peer.command("metrics", "--json"))["rows"])
            == rows
        )
        yield {name: in_turns(works, args.rounds)}
        peer.command("shutdown")
    peer.command("ask", "code.search", "--set", "query=a", cwd=root)
    for chore in ("Flush", "Compact"):
        began = now()
        peer.python(
            "from atenea.store import chores, chore_child\n"
            f"chore_child.perform(chores.{chore}({str(path)!r}))"
        )
        yield {f"full_{chore.lower()}": round((now() - began) * 1000)}
    yield {"full_mib": round(path.stat().st_size / 2**20, 1)}


def footprint(peer: Atenea, args: argparse.Namespace) -> Iterator[Row]:
    """What the shipped catalog adds to a start, and idle memory beside 1,000 processes."""

    def start_and_stop(text: str) -> None:
        peer.settings(text)
        peer.command("metrics")  # Which builds a tree of its own

    texts = {"bare": "", "catalog": 'extends = "builtin"'}
    yield {
        "start_and_stop": in_turns({n: lambda t=t: start_and_stop(t) for n, t in texts.items()}, 10)
    }
    root = plant(peer.work / "searched", 500)
    sleepers = f'id = "p"\neach = {list(range(1000))}\nlifecycle = "persistent"\n'
    sleepers += 'command = "sleep"\nargs = ["600"]'
    peer.settings(f'extends = "builtin"\n[metrics]\nflush = "1s"\n[[process]]\n{sleepers}')
    peer.command("run", "--detach")
    for name in ("idle_mib", "idle_mib_after_use"):
        time.sleep(6)
        status = json.loads(peer.command("status", "upkeep", "--json"))
        yield {name: common.pss_mib(psutil.Process(status[key]) for key in ("pid", "parent_pid"))}
        peer.command("ask", "code.search", "--set", "query=common_needle", cwd=root)
        peer.command("backup", "now")
    peer.command("shutdown")


PARTS = {"footprint": footprint, "search": searches, "base": base}


def measure(peer: Atenea, args: argparse.Namespace) -> Iterator[Row]:
    for part in args.parts.split(","):
        (peer.work / ".config/atenea/atenea.toml").unlink(missing_ok=True)
        yield from PARTS[part](peer, args)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", default=",".join(PARTS), help="default: %(default)s")
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--rows", type=int, default=1_000_000, help="measurements in a full base")
    sys.exit(common.main([Atenea], measure, parser))
