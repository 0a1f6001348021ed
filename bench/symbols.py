"""Symbols in the Python standard library, and what Atenea adds to a graph server's own time.

It needs the `symbols` extra. The figures are medians in milliseconds.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import shlex
import shutil
import subprocess
import sys
import sysconfig
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil

import common
from capabilities import Atenea, in_turns
from common import Row, now
from mcp_client import Message, StdioClient, Steps, drive

GRAPHS = [sys.executable, "-IS", str(Path(__file__).parents[1] / "tests/programs/graphs.py")]
Call = tuple[str, Message]


@contextlib.contextmanager
def connected(peer: Atenea, argv: common.Argv, root: Path) -> Iterator[StdioClient]:
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(argv, cwd=root, env=peer.env, **pipes) as process:
        client = StdioClient(process)
        drive({client: client.initialize()})
        yield client


def calling(client: StdioClient, *calls: Call) -> Callable[[], object]:
    def steps() -> Steps[None]:
        for name, arguments in calls:
            result = yield from client.request("tools/call", {"name": name, "arguments": arguments})
            assert not result.get("isError"), result

    return lambda: drive({client: steps()})


def library(peer: Atenea, args: argparse.Namespace) -> Iterator[Row]:
    root, others = peer.work / "library", shutil.ignore_patterns("site-packages")
    shutil.copytree(sysconfig.get_path("stdlib"), root, ignore=others)
    (root / ".git").mkdir()
    sources = list(root.rglob("*.py"))
    yield {"files": len(sources), "mib": round(sum(p.stat().st_size for p in sources) / 2**20)}
    ask = ("ask", "symbol.search", "--set", "query=ArgumentParser")
    began = now()
    peer.command(*ask, cwd=root)
    yield {"cold": round((now() - began) * 1000)}
    yield in_turns({"no_service": lambda: peer.command(*ask, cwd=root)}, 3)
    peer.command("run", "--detach")
    time.sleep(4)  # For the upkeep that is due at a start
    with connected(peer, [peer.atenea, "mcp"], root) as client:
        queries = ("ArgumentParser", "parse", "e", "ion")
        works = {q: calling(client, ("symbol.search", {"query": q})) for q in queries}
        works["overview"] = calling(
            client, ("symbol.overview", {"file": "argparse.py", "depth": 1})
        )
        works["cli"] = lambda: peer.command(*ask, cwd=root)
        yield in_turns(works, args.rounds)

        def after_an_edit() -> None:
            (root / "shlex.py").touch()
            works["parse"]()

        tasks = (f"parse the headers of a message, {n}0" for n in range(100))  # Never cached
        context = lambda: calling(client, ("code.context", {"task": next(tasks)}))()  # noqa: E731
        yield in_turns({"after_an_edit": after_an_edit, "context": context}, 7)
        status = json.loads(peer.command("status", "local-parser", "--json"))
        (parser,) = (p for p in psutil.Process(status["pid"]).children() if "-m" in p.cmdline())
        yield {"parser_mib": common.pss_mib([parser])}
    peer.command("shutdown")


def graphs(peer: Atenea, args: argparse.Namespace) -> Iterator[Row]:
    """Against the tests' stand-ins, beside the same calls made straight to them."""
    root = peer.write("src/shop/store/store.go", "\n" * 6 + "func Open() {\n\n}\n").parents[1]
    peer.write("graph.json", json.dumps({"root": str(root), "generation": 1, "state": "fresh"}))
    text = f'extends = "builtin"\n[[repository]]\nid = "shop"\npath = "{root}"\n'
    text += 'indexed_by = ["kivgraph"]\n[orchestrator]\nrunners = ["kivgraph", "tokensave"]\n'
    text += 'client_effects = ["process", "write"]\n'
    indexer = peer.write("kivgraph", f'#!/bin/sh\nexec {shlex.join(GRAPHS)} "$@"\n')
    indexer.chmod(0o700)
    text += f'[orchestrator.kivgraph]\nbinary = "{indexer}"\nindex_env = ["TOOLCHAIN=1"]\n'
    for words in ("init", "-c user.name=a -c user.email=a@b commit --allow-empty -m first"):
        subprocess.run(["git", *words.split()], cwd=root, check=True, capture_output=True)
    text += f'[orchestrator.tokensave]\nroot = "{root.parent}"\n'
    for name, verb in (("kivgraph", "serve"), ("tokensave", "tokensave")):
        text += f'[orchestrator.{name}.process]\nlifecycle = "persistent"\n'
        text += f'command = "{GRAPHS[0]}"\nargs = {json.dumps([*GRAPHS[1:], verb])}\n'
    peer.settings(text)
    peer.command("run", "--detach")
    time.sleep(4)
    at, full = {"file": "store/store.go", "line": 7, "column": 6}, {"view": "full"}
    status: Call = ("graph_status", {})
    pairs: dict[str, tuple[Message, str, list[Call]]] = {
        "symbol.search": ({"query": "e"}, "serve", [status, ("find_symbol", full | {"name": "e"})]),
        "symbol.references": (
            at,
            "serve",
            [
                status,
                ("get_file_outline", full | {"path": at["file"]}),
                ("find_references", full | {"stable_key": "key:Open", "direction": "incoming"}),
            ],
        ),
        "symbol.calls": (
            at | {"direction": "incoming"},
            "tokensave",
            [
                ("tokensave_status", {}),
                ("tokensave_entities", {"file": "shop/store/store.go"}),
                ("tokensave_find_exact_symbol", {"name": "Open"}),
                ("tokensave_callers", {"node_id": "key:Open", "max_depth": 1}),
            ],
        ),
    }
    with connected(peer, [peer.atenea, "mcp"], root) as client:
        for name, (payload, verb, calls) in pairs.items():
            with connected(peer, [*GRAPHS, verb], root) as far:
                works = {"direct": calling(far, *calls), "atenea": calling(client, (name, payload))}
                yield {name: in_turns(works, 10 * args.rounds)}
        others: dict[str, Message] = {
            **{name: {} for name in ("graph.status", "graph.repositories")},
            **dict.fromkeys(("symbol.definition", "symbol.consumers", "symbol.impact"), at),
            **dict.fromkeys(("symbol.dependencies", "symbol.implementations"), at),
            "symbol.get": {"stable_key": "key:Open"},
            "symbol.intent_search": {"intent": "open the store"},
            "symbol.source": {"symbols": [{"path": at["file"], "qualified_name": "Open"}]},
            "code.impact": {"baseline": "HEAD"},
            **{name: {} for name in ("graph.ensure_fresh", "repository.index")},
        }
        yield in_turns({each[0]: calling(client, each) for each in others.items()}, args.rounds)
    peer.command("shutdown")


PARTS = {"library": library, "graphs": graphs}


def measure(peer: Atenea, args: argparse.Namespace) -> Iterator[Row]:
    for part in args.parts.split(","):
        yield from PARTS[part](peer, args)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", default=",".join(PARTS), help="default: %(default)s")
    parser.add_argument("--rounds", type=int, default=21)
    sys.exit(common.main([Atenea], measure, parser))
