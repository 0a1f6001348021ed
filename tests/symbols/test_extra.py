"""The `symbols` extra, in an installation that has nothing else."""

import shutil
import subprocess
import sys
import sysconfig

import pytest

import harness
from harness import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


def test_the_refusal_names_a_command_after_which_symbols_are_answered(atenea, monkeypatch):
    venv = atenea.home / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", atenea.home, ROOT], check=True)
    (wheel,) = atenea.home.glob("*.whl")
    install = [*pip, "--python", venv, "install", "--no-compile"]
    subprocess.run([*install, wheel], check=True)
    monkeypatch.setattr(harness, "COMMAND", [str(venv / "bin/atenea")])
    root = shutil.copytree(sysconfig.get_path("stdlib") + "/asyncio", atenea.home / "asyncio")
    (root / ".git").mkdir()
    atenea.start()
    search = ("ask", "symbol.search", "--set", "query=TaskGroup")
    refused = atenea(*search, cwd=root, code=None)
    assert refused.returncode and "pip install 'atenea[symbols]'" in refused.stdout + refused.stderr
    assert atenea.status()["light"] == "green"

    subprocess.run([*install, f"{wheel}[symbols]"], check=True)
    first = atenea.json(*search, cwd=root)["steps"][0]["result"]["matches"][0]
    assert (first["path"], first["kind"]) == ("taskgroups.py", "class")
    assert (
        "name=Lock" in atenea("ask", "symbol.overview", "--set", "file=locks.py", cwd=root).stdout
    )
