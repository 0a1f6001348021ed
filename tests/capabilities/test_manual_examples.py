"""The settings that the pages on capabilities print, put to work."""

import shlex
import sys

import pytest

from capability_harness import EXTENDS, calls, repository, script
from harness import PROGRAMS
from manual.pages import PAGES, blocks

pytestmark = pytest.mark.slow
SEARCH = ("ask", "code.search", "--set", "query=needle")


def found(atenea, **options):
    (step,) = atenea.json(*SEARCH, **options)["steps"]
    return [row["path"] for row in step["result"]["matches"]]


def test_a_tool_of_a_server_answers_a_capability_of_ones_own(atenea):
    """A stand-in plays `tracker-mcp`."""
    root = repository(atenea.home / "api")
    (server := atenea.home / "bin/tracker-mcp").parent.mkdir()
    words = shlex.join([sys.executable, "-IS", str(PROGRAMS / "provider.py"), "tracker", "find"])
    server.write_text(f"#!/bin/sh\nexec {words}\n")
    server.chmod(0o755)
    atenea.env["PATH"] += f":{server.parent}"
    script(atenea, "tracker", find={"result": {"tickets": [{"id": 7}]}})
    atenea.start(EXTENDS, *blocks(PAGES["capabilities.md"], "toml"))
    assert "id=7" in atenea("ask", "ticket.find", "--set", "text=slow", cwd=root).stdout
    (asked,) = calls(atenea, "tracker", 1)
    assert (asked["text"], asked["root"]) == ("slow", str(root))
    assert atenea.node("runners/tracker")["state"] == "ready"
    assert found(atenea, cwd=root) == ["src/a.py"]


def test_a_repositorys_own_settings_amend_the_declared_ones(atenea):
    declared, own, ceiling = blocks(PAGES["repositories.md"], "toml")
    files = {"a.go": "needle\n", "a.sql": "needle\n", ".atenea/config.toml": own}
    root = repository(atenea.home / "src/api", files)
    atenea.settings(EXTENDS, declared, ceiling, *blocks(PAGES["search.md"], "toml"))
    assert found(atenea) == ["a.go"]
    assert found(atenea, env={"ATENEA_LOCAL_CONFIG": "0"}) == ["a.go", "a.sql"]
    assert atenea.json("select", "code.search")["why"] == "the rule for api prefers it"
    assert atenea.json("agent", "quick-read", "a.go", cwd=root)["verdict"] == "ok"
