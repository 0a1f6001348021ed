"""The official conformance suite, against each side of the gateway in each era.

Every check of every scenario must pass, but for those that `conformance/excused.toml` lists. An
excuse that is no longer needed fails too.
"""

import json
import re
import subprocess
import sys
from fnmatch import fnmatchcase
from pathlib import Path

import pytest
import tomli

import outside
from harness import ROOT
from mcp_harness import Client, backend

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]

HERE = Path(__file__).with_name("conformance")
LEGACY, MODERN = "2025-11-25", "2026-07-28"
PORT = 8790  # In a network of the test's own
EXCUSED = tomli.loads((HERE / "excused.toml").read_text())


@pytest.fixture
def suite(atenea):
    program = outside.npm(*outside.NODE_PEERS) / "conformance"
    return lambda *words, **options: atenea.run(outside.recent_node(), program, *words, **options)


def scenarios(suite, side, version):
    """Those that the suite has for this version, its extensions included, and that apply."""
    section = suite("list").stdout.partition(f"{side.title()} scenarios")[2].partition("\n\n")[0]
    listed = re.findall(r"- (\S+) \[(.*)\]", section)
    names = [name for name, versions in listed if version in versions or versions == "extension"]
    assert names
    return [name for name in names if not is_excused(side, name)]


def is_excused(side, name):
    patterns = (pattern for entry in EXCUSED[side] for pattern in entry.get("scenarios", ()))
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def flaws(results, scenario):
    """What this scenario holds against the gateway, by check."""
    (file,) = results.glob(f"*{scenario}-20??-*/checks.json")
    checks = json.loads(file.read_text())
    found = {
        f"{scenario}:{check['id']}": check.get("errorMessage") or check["description"]
        for check in checks
        if check["status"] in ("FAILURE", "WARNING")
    }
    assert found or "SUCCESS" in {check["status"] for check in checks}, f"{scenario} tested nothing"
    return found


def judge(side, version, results, names):
    found = {check: why for name in names for check, why in flaws(results, name).items()}
    excused = {
        check
        for entry in EXCUSED[side]
        if entry.get("version", version) == version
        for check in entry.get("checks", ())
    }
    new = {check: why for check, why in found.items() if check not in excused}
    assert not new, json.dumps(new, indent=1)
    assert excused == found.keys()


@pytest.mark.parametrize("version", [LEGACY, MODERN])
def test_the_gateway_as_a_server(atenea, suite, version):
    # Only a server that belongs to one chat may send it requests of its own.
    keys = {"protocol_mode": "legacy", "instance": "per_chat"} if version == LEGACY else {}
    fixture = backend("fixture", command=[sys.executable, "-IS", HERE / "fixture.py"], **keys)
    atenea.start(f'[mcp]\nlisten = "127.0.0.1:{PORT}"', fixture)
    assert Client(atenea).tools("raw.fixture.")
    token = (atenea.state / "mcp.token").read_text().strip()
    with atenea.network.listener() as listener:
        url = f"http://localhost:{listener.getsockname()[1]}/mcp"
        words = [sys.executable, HERE / "front.py", listener.fileno(), PORT, token]
        command = [*atenea.network.enter, *map(str, words)]
        front = subprocess.Popen(command, env=atenea.env, pass_fds=[listener.fileno()])
    results = atenea.home / "results"
    try:
        words = ["--url", url, "--suite", "all", "--spec-version", version, "-o", results]
        suite("server", *words, code=None)
    finally:
        front.terminate()
        front.wait()
    judge("server", version, results, scenarios(suite, "server", version))


@pytest.mark.parametrize("version", [LEGACY, MODERN])
def test_the_gateway_as_a_client(atenea, suite, version):
    results, names = atenea.home / "results", scenarios(suite, "client", version)
    words = ["--command", f"python {HERE / 'driver.py'}", "--spec-version", version, "-o", results]
    for name in names:
        suite("client", "--scenario", name, *words, env={"PYTHONPATH": str(ROOT / "tests")})
    judge("client", version, results, names)
