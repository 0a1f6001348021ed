"""The lines of docs/models.md, run as printed against the stand-in for Claude Code."""

import shutil
import subprocess

import pytest

from harness import ROOT
from manual.pages import PAGES, blocks, shell_lines, spans
from stand_in import WHOLE, call, result, step

pytestmark = pytest.mark.slow

PAGE = PAGES["models.md"]
DONE = result({"verdict": "ok", "evidence": ["CHANGELOG.md:1"], **WHOLE})


def test_each_line_succeeds(desk):
    """As a reader would: on the page's settings alone, with a `claude` on the PATH."""
    shutil.copytree(ROOT / "examples", desk.root / "examples")
    program = desk.program.rename(desk.program.with_name("claude"))
    desk.settings('extends = "builtin"', *blocks(PAGE, "toml"))
    desk.request("reload")
    written = step("read", "filereader", 0, files=["a.txt"])
    write = call("Write", file_path="CHANGELOG.md", content="# Unreleased\n")
    desk.script(
        result(),
        **{
            "atenea-plan": [result({"plan": written, **WHOLE})],
            "atenea-implement": [write, DONE],
            **dict.fromkeys(("atenea-review", "atenea-audit"), (DONE,)),
            "atenea-search": [result({"matches": []})],
        },
    )
    (search,) = (span for span in spans(PAGE) if span.startswith("atenea ask code.search --"))
    done = subprocess.run(
        ["sh", "-exc", "\n".join([*shell_lines(PAGE), search])],
        cwd=desk.root,
        env=desk.env | {"PATH": f"{program.parent}:{desk.env['PATH']}"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert (desk.root / "next.toml").read_text() == written
    assert (desk.root / "CHANGELOG.md").exists()
    assert len(desk.logged("pid")) == 7 and "$0.0100" in done.stdout.rpartition("claude.search")[2]
