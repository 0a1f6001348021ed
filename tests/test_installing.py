"""A wheel, a git URL and a fresh clone each run the main job, away from this checkout."""

import http.client
import os
import shutil
import signal
import subprocess
import sys

import pytest

import harness
import outside
from harness import ROOT, alive, free_port, process
from planning import plan, task

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]
# The same files, with none of root's privileges
NOT_ROOT = [shutil.which("unshare"), "--map-user=1000", "--map-group=1000"] * (os.getuid() == 0)


def run(*argv, **options):
    subprocess.run(argv, check=True, **options)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The files of this checkout as they are now, committed in a repository of their own."""
    root = tmp_path_factory.mktemp("source")
    listed = subprocess.check_output(["git", "ls-files", "-zco", "--exclude-standard"], cwd=ROOT)
    for name in map(os.fsdecode, listed.split(b"\0")[:-1]):
        if (ROOT / name).exists():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, root / name)
    git = ["git", "-C", root, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "Copy"]):
        run(*git, *words)
    return root


@pytest.mark.parametrize(
    ("source", "release"),
    # conda-forge's builds lack some Linux calls, and before 3.11.5 some patterns match wrongly.
    [("wheel", None), ("git", None), ("wheel", "3.11.0"), ("git", "3.15")],
)
def test_an_installation_supervises_and_runs_a_plan(
    atenea, repository, monkeypatch, source, release
):
    python = outside.conda(f"python={release}") / "python" if release else sys.executable
    requirement = f"git+{repository.as_uri()}"
    if source == "wheel":
        run(sys.executable, "-m", "build", "--wheel", "--outdir", atenea.home, repository)
        (requirement,) = atenea.home.glob("*.whl")
    venv = atenea.home / "venv"
    run(python, "-m", "venv", venv)
    run(venv / "bin/pip", "install", "--quiet", requirement)
    monkeypatch.setattr(harness, "COMMAND", [*NOT_ROOT, str(venv / "bin/atenea")])
    atenea.start('extends = "builtin"', process("a", "test -d . && sleep 600"))
    first = atenea.wait("a")["pid"]
    atenea("restart", "a")
    assert not alive(first)
    read = task("read", agent="filereader", files=["plan.toml"])
    assert atenea.json("workflow", "run", plan(atenea, read))["steps"][0]["result"]["lines"] > 1
    (atenea.home / "work").mkdir()
    (atenea.home / "work/notes.txt").write_text("filereader")
    found = atenea("ask", "code.search", "--set", "query=filereader", cwd=atenea.home / "work")
    assert "notes.txt" in found.stdout
    assert atenea.json("metrics")
    assert atenea.shut_down() == 0
    assert atenea.json("incidents") == []


def test_a_fresh_clone_runs_the_examples_as_the_readme_says(atenea, repository, monkeypatch):
    clone, port = atenea.home / "clone", free_port()
    run("git", "clone", "-q", repository, clone)
    example = clone / "examples/build-machine.toml"
    example.write_text(example.read_text().replace("18080", str(port)).replace('"20s"', '"1s"'))
    monkeypatch.setattr(harness, "COMMAND", [*NOT_ROOT, str(clone / "bin/atenea")])
    run(clone / "bin/setup-venv", "dev")  # In our own environment, which says where packages are.
    atenea.start(cwd=clone, env={"ATENEA_CONFIG": str(example)})
    before = {name: atenea.wait(name)["pid"] for name in ("artifacts", "builder-1", "builder-2")}

    atenea("signal", "STOP", "builder-1")
    atenea("restart", "builder-1")
    assert [name for name, pid in before.items() if not alive(pid)] == ["builder-1"]

    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
    connection.request("GET", "/")
    assert b"build-2.txt" in connection.getresponse().read()
    assert atenea.wait("reports", "stopped")["reason"] == "idle"

    running = atenea.spawn("workflow", "run", "examples/ci-plan.toml", cwd=clone)
    assert any(line.split()[:2] == ["ok", "ruff-check"] for line in running.stdout)
    os.kill(atenea.status()["pid"], signal.SIGKILL)
    assert running.wait(30) == 4
    resumed = atenea.json("workflow", "resume", "last", timeout=500)
    attempts = {step["id"]: step["attempt"] for step in resumed["steps"]}
    assert (attempts["setup"], attempts["ruff-check"], attempts["types"]) == (1, 1, 2)

    os.killpg(atenea.service.pid, signal.SIGINT)
    assert atenea.service.wait(30) == 0
    assert atenea.leftovers() == []
