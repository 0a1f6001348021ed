"""The manual's shell lines, run as printed in a small repository with a service."""

import json
import re
import subprocess

import pytest

import outside
from harness import ROOT, block, free_port
from manual.pages import PAGES, shell_lines

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

# Their lines need more than a service, and run in these files.
ELSEWHERE = {
    "clients.md": "peers/test_clients.py",
    "cluster.md": "cluster/test_manual_cluster.py",
    "devices.md": "reach/test_manual.py",
    "graphs.md": "reach/test_manual.py",
    "models.md": "models/test_manual_models.py",
    "systemd.md": "peers/test_systemd.py",
    "web.md": "reach/test_manual.py",
}


def lines_of(page):
    """Those with `bin/atenea` set a clone up, and tests/test_installing.py runs them."""
    lines = shell_lines(PAGES[page])
    return [line for line in lines if re.match(r"atenea |token=|curl -H", line)]


def test_the_pages_that_are_left_out_here_are_read_elsewhere():
    for page, file in ELSEWHERE.items():
        assert f'"{page}"' in (ROOT / "tests" / file).read_text()


@pytest.mark.parametrize("page", [p for p in PAGES if p not in ELSEWHERE and lines_of(p)])
def test_each_line_succeeds(atenea, page):
    clock = outside.pip(*outside.PYTHON_PEERS) / "mcp-server-time"
    files = {
        "README.md": "A needle.\n",
        "Procfile": "worker: sleep 600\n",
        "plan.toml": block("step", id="unit", run="echo passed"),
        "cut.toml": block("step", id="a", run="test -e go || sleep 600", effects=["read"]),
        "src/parser.py": "class Parser:\n    def parse(self):\n        'Retry the needle upload'\n",
        ".mcp.json": json.dumps({"mcpServers": {"time": {"command": str(clock)}}}),
    }
    shop = atenea.home / "shop"
    (shop / "src").mkdir(parents=True)
    subprocess.run(["git", "init", "-q", shop], check=True)
    for name, text in files.items():
        (shop / name).write_text(text)
    script, port = "\n".join(lines_of(page)), free_port()
    if "config init" not in script:
        atenea("config", "init")
        with atenea.config.open("a") as settings:
            settings.write(f'[dashboard]\nenabled = true\nlisten = "127.0.0.1:{port}"\n')
    if not re.search(r"config (init|import)", script):
        atenea.start()
    if "backup restore" in script:
        name = atenea("backup", "now").stdout.strip().rpartition("/")[2]
        script = re.sub(r"\d{8}T\d{6}Z", name, script)
    cut = "atenea workflow run cut.toml --detach; atenea workflow cancel last; touch go"
    script = script.replace("atenea workflow resume", f"{cut}\natenea workflow resume")
    script = script.replace(":8788", f":{port}").replace("curl ", "curl --fail ")
    done = subprocess.run(
        ["sh", "-ex", "-c", script.replace(" && ", "\n")],
        cwd=shop,
        env=atenea.env,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert atenea.json("incidents") == []
