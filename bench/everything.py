"""Run every benchmark, and judge Atenea beside its peers on each target. `bin/bench` runs this.

It exits 1 if a benchmark fails, and 6 if a target is missed.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from common import PEERS_HOME, Row

HERE = Path(__file__).resolve().parent
MANAGERS = ("supervisord", "circus", "pm2")
STDIO_PEERS = ("mcp-proxy-stdio", "supergateway-stdio", "fastmcp-stdio")
HTTP_PEERS = ("mcp-proxy-http", "supergateway-http", "fastmcp-http")
RUNNERS = ("luigi", "snakemake")
_INSTALLED = ("supervisor", "circus", "pm2", "mcp-proxy", "fastmcp", "supergateway", *RUNNERS)


def _only(*peers: str) -> str:
    return f"--only {','.join(peers)}"


# These are repeated.
RACES = {
    "supervisors-100": f"supervisors.py --n 100 {_only('atenea', *MANAGERS)}",
    "supervisors-1000": f"supervisors.py --n 1000 {_only('atenea', 'runit', *MANAGERS)}",
    "gateways": f"gateways.py {_only('atenea-stdio', 'atenea-http', *STDIO_PEERS, *HTTP_PEERS)}",
    "runners": f"runners.py {_only('atenea', 'make', *RUNNERS)}",
}
# These run once.
OTHERS = {
    "commands-100": "commands.py --n 100",
    "commands-1000": "commands.py --n 1000",
    "steps-1000": "commands.py --steps 1000",
    "steps-10000": "commands.py --steps 10000",
    "sweep": "sweep.py",
    "capabilities": "capabilities.py",
    "symbols": "symbols.py",
    "reach": "reach.py",
    "models": "models.py",
    "dashboard": "dashboard.py",
    "cluster": "cluster.py",
    "cluster-scale": "cluster.py --scale",
}


class Target(NamedTuple):
    work: str
    race: str
    figure: str  # A path into a row
    peers: tuple[str, ...]  # None of them: `wanted` is a ceiling on the figure itself.
    wanted: float  # How many times better than the best of those
    ours: str = "atenea"

    def of(self, rows: dict[str, Row], peer: str) -> float:
        value = rows[peer]
        for key in self.figure.split("."):
            value = value[key]
        assert isinstance(value, int | float)
        return value

    def best(self) -> Callable[[Iterable[float]], float]:
        return max if self.figure.endswith(("calls_s", "steps_s")) else min

    def score(self, rows: dict[str, Row]) -> float:
        ours = self.of(rows, self.ours)
        if not self.peers:
            return ours
        theirs = self.best()(self.of(rows, peer) for peer in self.peers)
        return ours / theirs if self.best() is max else theirs / ours


LEVEL = 1 / 1.1
FEW, MANY = "supervisors-100", "supervisors-1000"
TARGETS = (
    Target("Start 1,000", MANY, "start_s", MANAGERS, 2),
    Target("Start 1,000", MANY, "start_s", ("runit",), LEVEL),
    Target("Crash to replacement", MANY, "crash.p50_ms", MANAGERS, 2),
    Target("Crash to replacement", MANY, "crash.p50_ms", ("runit",), LEVEL),
    Target("status, 100", FEW, "status.p50_ms", MANAGERS, 2),
    Target("status, 100, under a flood", FEW, "flood_status.p50_ms", MANAGERS, 2),
    Target("status, 1,000", MANY, "status.p50_ms", MANAGERS, 2.5),
    Target("status, 1,000, under a flood", MANY, "flood_status.p50_ms", MANAGERS, 2.5),
    Target("restart, 100", FEW, "restart.p50_ms", MANAGERS, 2),
    Target("restart, 1,000", MANY, "restart.p50_ms", MANAGERS, 2.5),
    Target("Shut 1,000 down", MANY, "shutdown_s", MANAGERS, 2),
    Target("Idle with 1,000", MANY, "pss_mib", (), 50),
    Target("Idle with 1,000", MANY, "idle_cpu_pct", (), 0.05),
    Target("A call over stdio", "gateways", "one.p50_ms", STDIO_PEERS, 4, "atenea-stdio"),
    Target("16 stdio clients", "gateways", "many.calls_s", STDIO_PEERS, 8, "atenea-stdio"),
    Target("16 HTTP clients", "gateways", "many.calls_s", HTTP_PEERS, 3.5, "atenea-http"),
    Target("16 stdio clients", "gateways", "many.gateway_pss_mib", STDIO_PEERS, 4, "atenea-stdio"),
    Target("1,000 steps", "runners", "wide.steps_s", RUNNERS, 5),
    Target("1,000 steps", "runners", "wide.steps_s", ("make",), 0.5),
    Target("1,000 steps in a chain", "runners", "chain.steps_s", RUNNERS, 4),
    *(
        Target(f"code.search, ms over rg: {way}", "capabilities", f"{case}.{way}_over_rg", (), ms)
        for way, ms in (("cli", 100), ("mcp", 10))
        for case in ("small_few", "small_many", "large_few", "large_many")
    ),
)


def install() -> None:
    """The peers, and this checkout as a user would have it."""
    if missing := [name for name in _INSTALLED if not (PEERS_HOME / name).exists()]:
        subprocess.run(["sh", HERE / "install.sh", *missing], check=True)
    if "ATENEA_BIN" not in os.environ:
        venv = PEERS_HOME / "atenea"
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
        pip = [venv / "bin/pip", "install", "--quiet", "--disable-pip-version-check"]
        subprocess.run([*pip, f"{HERE.parent}[android,cluster,desktop,symbols]"], check=True)
        os.environ["ATENEA_BIN"] = str(venv / "bin/atenea")


def run(name: str, command: str, folder: Path) -> tuple[bool, str]:
    print(f"\n== {name}: {command}", flush=True)
    done = subprocess.run(
        [sys.executable, *command.split()], cwd=HERE, stdout=subprocess.PIPE, text=True
    )
    print(done.stdout, end="", flush=True)
    with (folder / f"{name}.txt").open("a") as file:
        file.write(done.stdout)
    return done.returncode == 0, done.stdout


def judge(target: Target, rounds: list[dict[str, Row]]) -> bool:
    try:
        scores = sorted(map(target.score, rounds))
    except KeyError as lacking:
        print(f"{target.work}: no figure for {lacking}")
        return False
    score = statistics.median(scores)
    medians = {
        peer: statistics.median(target.of(rows, peer) for rows in rounds)
        for peer in (target.ours, *target.peers)
    }
    is_met = score >= target.wanted if target.peers else score <= target.wanted
    figures = ", ".join(f"{peer} {median:g}" for peer, median in medians.items())
    print(
        f"{'met' if is_met else 'MISSED':6} {target.work:29} {score:5.2f} ({scores[0]:.2f} to "
        f"{scores[-1]:.2f}) for {target.wanted:<4.3g} {target.figure}: {figures}"
    )
    return is_met


def main() -> int:
    parser = argparse.ArgumentParser("bin/bench", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(RACES | OTHERS))
    parser.add_argument("--rounds", type=int, default=3, help="of each race with peers")
    parser.add_argument("--keep", type=Path, help="a directory for each benchmark's output")
    options = parser.parse_args()
    names = options.names or list(RACES | OTHERS)
    if unknown := set(names) - (RACES | OTHERS).keys():
        parser.error(f"unknown: {', '.join(sorted(unknown))}")
    install()
    folder = options.keep or Path(tempfile.mkdtemp(prefix="atenea-bench-"))
    folder.mkdir(parents=True, exist_ok=True)
    failed, results = [], {}
    for name in names:
        for _ in range(options.rounds if name in RACES else 1):
            is_ok, printed = run(name, (RACES | OTHERS)[name], folder)
            failed += [name] * (not is_ok)
            if any(target.race == name for target in TARGETS):
                rows = map(json.loads, printed.splitlines())
                results.setdefault(name, []).append({row["peer"]: row for row in rows})
    print("\n== Targets: how many times better than the best peer, as a median and a range")
    verdicts = [judge(one, results[one.race]) for one in TARGETS if one.race in results]
    print(f"\nThe output is in {folder}", *(f"{name} failed" for name in failed), sep="\n")
    return 1 if failed else 0 if all(verdicts) else 6


if __name__ == "__main__":
    sys.exit(main())
