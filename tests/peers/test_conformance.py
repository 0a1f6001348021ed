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
    """Those that the suite has for this version, and its extensions."""
    section = suite("list").stdout.partition(f"{side.title()} scenarios")[2].partition("\n\n")[0]
    listed = re.findall(r"- (\S+) \[(.*)\]", section)
    return [name for name, versions in listed if version in versions or versions == "extension"]


def excuse(side, name):
    matches = (
        pattern
        for entry in EXCUSED[side]
        for pattern in entry.get("scenarios", ())
        if fnmatchcase(name, pattern)
    )
    return next(matches, None)


def flaws(suite, atenea, side, scenario, version, *words, **options):
    """What this scenario holds against the gateway."""
    folder = atenea.home / "results" / scenario
    words = [side, "--scenario", scenario, "--spec-version", version, "-o", folder, *words]
    done = suite(*words, code=None, **options)
    files = list(folder.rglob("checks.json"))
    checks = [check for file in files for check in json.loads(file.read_text())]
    found = {
        f"{scenario}:{check['id']}": check.get("errorMessage") or check["description"]
        for check in checks
        if check["status"] in ("FAILURE", "WARNING")
    }
    if not found and (done.returncode or "SUCCESS" not in {check["status"] for check in checks}):
        return {f"{scenario}:run": (done.stdout + done.stderr)[-2000:]}
    return found


def judge(side, version, found):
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
    found = {}
    try:
        for name in scenarios(suite, "server", version):
            if not excuse("server", name):
                found |= flaws(suite, atenea, "server", name, version, "--url", url)
    finally:
        front.terminate()
        front.wait()
    judge("server", version, found)


@pytest.mark.parametrize("version", [LEGACY, MODERN])
def test_the_gateway_as_a_client(atenea, suite, version):
    words = ["--command", f"python {HERE / 'driver.py'}"]
    env = {"PYTHONPATH": str(ROOT / "tests")}
    found = {}
    for name in scenarios(suite, "client", version):
        if not excuse("client", name):
            found |= flaws(suite, atenea, "client", name, version, *words, env=env)
    judge("client", version, found)
