"""The limits on what a model's program prints, at each and past it, under a cap on memory."""

import json
import resource
import sys

import pytest

from stand_in import Desk, result, text, why

pytestmark = pytest.mark.slow

HEAD = f"""#!{sys.executable} -IS
import json, signal, socket, sys
ending = {result()!r}
def say(event): print(json.dumps(event), flush=True)
def flood(event, write=sys.stdout.buffer.write):
    while True: write((json.dumps(event) + "\\n").encode() * 64)
"""
LINE = """print('{"type": "x"'.ljust(%d - 1) + "}"); say(ending)"""
ANSWER = "ending['structured_output']['findings'] = 'A. ' * (%d // 3); say(ending)"
MESSAGES = """
for n in range(50_000):
    say({"type": "assistant", "message": {"id": str(n), "usage": {"input_tokens": 1}}})
say(ending)
"""
DEAF_TO_TOOLS = """
server = json.loads(sys.argv[sys.argv.index("--mcp-config") + 1])["mcpServers"]["atenea"]
(tools := socket.socket(socket.AF_UNIX)).connect("\\0" + server["args"][-1])
flood({"jsonrpc": "2.0", "id": 1, "method": "tools/list"}, tools.sendall)
"""
DEAF_TO_SIGTERM = "signal.signal(15, signal.SIG_IGN); flood({'type': 'x' * 1000})"
CASES = {
    "line at": ("claude", LINE % (16 << 20), None),
    "line past": ("claude", LINE % ((16 << 20) + 1), "a line above the limit of 16 MiB"),
    "answer at": ("claude", ANSWER % ((8 << 20) - 1000), None),
    "answer past": ("claude", ANSWER % (8 << 20), "the limit of 8 MiB"),
    "many messages": ("claude", MESSAGES, None),
    "many parts": ("opencode", f"flood({json.dumps(text('y' * 100))})", "answer passed 8 MiB"),
    "no answer": ("codex", "flood({'method': 'x'})", "never answers initialize"),
    "questions": ("codex", "flood({'method': 'x', 'id': 5})", "keeps asking x"),
    "deaf to tools": ("claude", DEAF_TO_TOOLS, "timeout"),
    "deaf to SIGTERM": ("opencode", DEAF_TO_SIGTERM, "timeout"),
}


@pytest.fixture
def desk(tmp_path_factory, tmp_path):
    own = Desk(tmp_path_factory.mktemp("home"))
    own.start("")
    own.begin(tmp_path)
    resource.prlimit(own.status()["pid"], resource.RLIMIT_DATA, (400 << 20, 400 << 20))
    yield own
    own.clean_up()


@pytest.mark.parametrize(("backend", "script", "cause"), CASES.values(), ids=CASES)
def test_what_fits_is_taken_and_what_does_not_ends_the_turn(desk, backend, script, cause):
    desk.program.write_text(HEAD + script)
    desk.models(backend=backend, timeout="3s" if cause == "timeout" else "20s")
    trace = desk.one()
    assert cause in why(trace) if cause else trace["verdict"] == "ok"
    assert desk.json("incidents") == []
