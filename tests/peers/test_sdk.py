"""The official Python SDK as the client, with servers of both eras behind the gateway."""

import json
import sys
from pathlib import Path

import pytest

import outside
from mcp_harness import backend

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]

HERE = Path(__file__).parent
ADDRESS = "127.0.0.1:8790"  # In a network of the test's own


@pytest.mark.parametrize("transport", ["stdio", "http"])
@pytest.mark.parametrize(("mode", "version"), [("legacy", "2025-11-25"), ("auto", "2026-07-28")])
def test_the_sdk_lists_calls_answers_and_listens(atenea, mode, version, transport):
    guarded = {"tool": [{"name": "get-env", "effects": ["device"]}]}
    atenea.start(
        f'[mcp]\nlisten = "{ADDRESS}"',
        backend("time", command=["mcp-server-time"]),
        backend("everything", command=["mcp-server-everything", "stdio"], **guarded),
        backend("fixture", command=[sys.executable, "-IS", HERE / "conformance/fixture.py"]),
    )
    atenea("start", "time", "everything", "fixture")
    token = (atenea.state / "mcp.token").read_text().strip()
    where = [f"http://{ADDRESS}/mcp", token] if transport == "http" else []
    python = outside.pip(*outside.PYTHON_PEERS) / "python"
    done = atenea.run(python, HERE / "sdk_client.py", mode, *where, timeout=60)
    seen = json.loads(done.stdout)

    def said(tool):
        return seen[tool]["content"][0]["text"]

    assert (seen["version"], done.stderr) == (version, "")
    assert "+09:00" in said("raw.time.get_current_time")
    assert "temperature" in seen["raw.everything.get-structured-content"]["structuredContent"]
    assert "image" in [part["type"] for part in seen["raw.everything.get-tiny-image"]["content"]]
    assert seen["progress"] == [1, 2, 3]
    assert seen["raw.everything.get-env"]["isError"]
    assert "client_effects" in said("raw.everything.get-env")
    assert "typed by the client" in said("raw.fixture.test_streaming_elicitation")
    assert seen["catalog.repositories"]["structuredContent"]["repositories"] == []
    assert seen["unknown"] == -32602
    assert set(seen["tools_later"]) - set(seen["tools"]) == {"raw.fixture.test_added_0"}
