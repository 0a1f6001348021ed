"""Make a sample state root by running Atenea: `python tests/sample/make.py NAME`.

A sample that is committed is never made again, since it stands for the state that users have.
When a format changes, add another. Beside the state, `shown.json` keeps what each command printed.
"""

import json
import os
import shutil
import socket
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from harness import ROOT, Atenea, block, eventually, process
from mcp_harness import Client, backend
from sample_harness import SAMPLES, furnish, open_copy, shown

HOME = Path("/tmp/atenea-sample")
SEARCH = ("ask", "code.search", "--repo", "api", "--set", "query=needle")
READ = {"objective": "Read a.py", "criterion": "Exact", "files": ["a.py"], "effects": ["read"]}
POINT = {"point_id": "P01", "point_title": "It is measured"}
UNFINISHED = "".join(
    block("step", id=id, run=run, needs=needs, cwd="${HOME}", effects=["read", "process"])
    for id, run, needs in (
        ("first", "echo first | tee -a trace", []),
        ("cut", "echo cut | tee -a trace; test -e go || exec sleep 600", ["first"]),
        ("last", "echo last | tee -a trace", ["cut"]),
    )
)
PLANS = {
    "reviewed": block("step", id="read", agent="filereader", **READ, **POINT)
    + block("step", id="check", agent="reviewer", subject="read", **READ, **POINT),
    "failed": block("step", id="unit", run="echo 1 failed; exit 3"),
    "unfinished": UNFINISHED,
}


def use(atenea):
    """Returns the commands that read what it left."""
    # Through PATH, so that no path of this machine is in the settings that a backup holds.
    (program := HOME / "bin/backend").parent.mkdir()
    program.write_text(f"#!/bin/sh\nexec {sys.executable} {ROOT}/tests/programs/mcp_backend.py\n")
    program.chmod(0o700)
    atenea.env["PATH"] = f"{program.parent}:/usr/bin:/bin"
    server = backend("tools", command=["backend"], tools=["echo"])
    root = furnish(atenea, process("web", "echo listening; exec sleep 600"), server)
    for name, text in PLANS.items():
        (root / f"{name}.toml").write_text(text)
    atenea.start()
    for cleared in (True, False):  # Two incidents, of which one is read
        (atenea.state / "metrics.duckdb").write_text("damaged" * 1000)
        atenea("metrics", "flush")
        atenea("incidents", *["clear"] * cleared)
    atenea(*SEARCH)
    atenea("task", "needle", "--repo", "api")
    atenea(*SEARCH, "--set", "scope=later", code=6)
    chat = Client(atenea, cwd=root, name="editor")
    chat.tools()
    for tool in ("raw.tools.echo", "raw.tools.absent"):
        chat.call(tool, text="hello")
    chat.call("code.search", query="needle")
    chat.process.stdin.close()
    atenea("detect")
    atenea("agent", "filereader", "a.py", cwd=root)
    atenea("workflow", "run", "reviewed.toml", cwd=root)
    atenea("workflow", "run", "failed.toml", cwd=root, code=6)
    atenea("workflow", "create", "reviewed.toml", cwd=root)
    atenea("workflow", "run", "unfinished.toml", "--detach", "--repository", "usr", cwd=root)
    eventually(lambda: (HOME / "trace").exists() and "cut" in (HOME / "trace").read_text())
    atenea("workflow", "cancel", "last")
    atenea("restart", "runners/local")
    atenea("backup", "now")
    atenea.shut_down()
    broken = HOME / "broken/rg"  # A measurement that is still in the spool, and a down mark
    broken.parent.mkdir()
    broken.write_text("#!/bin/sh\nexit 9\n")
    broken.chmod(0o700)
    atenea(*SEARCH, env={"PATH": str(broken.parent)}, code=6)
    trace = atenea.json("traces")[0]["id"]
    return [
        *("metrics", "resume --list", "receipts", "incidents", "incidents --all", "backup list"),
        *("traces", f"traces --id {trace}", "workflow list", "logs web", "logs workflows"),
        "workflow show last --activity-after 0",
    ]


def keep(state, sample):
    momentary = shutil.ignore_patterns(
        "run", "service.log", "*.token", "lock", "models", "spill", "*.corrupt-*"
    )
    for name in ("atenea", "atenea-backups"):
        shutil.copytree(state.with_name(name), sample / name, ignore=momentary)
    private = [os.fsencode(text) for text in (ROOT, sys.prefix, f" {socket.gethostname()} ")]
    for path in filter(Path.is_file, sample.rglob("*")):
        assert not [text for text in private if text in path.read_bytes()], path


def make(sample):
    assert not sample.exists(), f"{sample} is there, and must stay as it is"
    HOME.mkdir()
    atenea = Atenea(HOME)
    try:
        lines = use(atenea)
        keep(atenea.state, sample)
    finally:
        atenea.clean_up()
        shutil.rmtree(HOME)
    with tempfile.TemporaryDirectory() as home:
        open_copy(reader := Atenea(Path(home)), sample)
        printed = {line: shown(reader, line) for line in lines}
    (sample / "shown.json").write_text(json.dumps(printed, indent=1) + "\n")


if __name__ == "__main__":
    make(SAMPLES / sys.argv[1])
