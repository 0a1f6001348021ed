"""The shell lines of web.md, devices.md and graphs.md, on the settings that those pages print."""

import contextlib
import os
import pty
import shlex
import subprocess

import pytest
from PIL import Image

from capability_harness import EXTENDS, repository
from desk_harness import Desk, heard
from harness import block
from manual.pages import PAGES, blocks, shell_lines
from reach_harness import INSIDE, PUBLIC, Site, shut_in, table
from symbol_harness import GRAPHS, SHOP, set_graph

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


@pytest.fixture
def atenea(tmp_path):
    with shut_in(tmp_path) as machine:
        yield machine
        assert machine.json("incidents") == []


def lines_of(page):
    return [line for line in shell_lines(PAGES[page]) if not line.startswith("pip install")]


def settings_of(page):
    return blocks(PAGES[page], "toml")


def run(atenea, line, folder="project", stdin=subprocess.DEVNULL):
    argv, cwd = [*atenea.network.enter, "sh", "-ec", line], atenea.home / folder
    done = subprocess.run(
        argv, cwd=cwd, env=atenea.env, stdin=stdin, capture_output=True, text=True
    )
    assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"
    return done.stdout


def test_the_web(atenea):
    pages = {"/": "<h1>Welcome</h1><a href=/more>on</a>", "/more": "<p>Further"}
    with Site(atenea.network, PUBLIC, pages) as site:
        atenea.install_the_web_extra()
        atenea.start(settings_of("web.md")[0], table("web", denied=[INSIDE]))
        fetched, crawled, extracted = (
            run(atenea, line.replace("https://example.com", site.url))
            for line in lines_of("web.md")
        )
    assert "Welcome" in fetched and "[on](/more)" in fetched
    assert "Further" in crawled
    assert "heading" in extracted and "Welcome" in extracted


def test_the_desktop(atenea):
    with contextlib.ExitStack() as stack:
        desk = Desk(atenea, stack)
        form = desk.form("Gedit", 100, 100)
        rules, helper, _ = settings_of("devices.md")
        atenea.start(rules, helper.replace(":0", desk.env["DISPLAY"]))
        listing, looking, clicking = lines_of("devices.md")
        assert "Gedit" in run(atenea, listing)
        frame = run(atenea, looking).splitlines()[-1]
        assert Image.open(atenea.home / "project/gedit.png").size == (300, 200)
        keyboard, terminal = pty.openpty()
        stack.callback(os.close, keyboard), stack.callback(os.close, terminal)
        os.write(keyboard, b"y\n")
        run(atenea, clicking.replace("frame_id=...", frame), stdin=terminal)
        assert heard(form) == ["press", 40, 12]


def test_the_graphs(atenea):
    root, stand_in = repository(atenea.home / "shop", SHOP), shlex.join(GRAPHS)
    set_graph(atenea, root)
    (program := atenea.home / "bin/kivgraph").parent.mkdir()
    program.write_text(f'#!/bin/sh\n[ "$1" = ui ] && set serve "${{3#*:}}"\nexec {stand_in} "$@"\n')
    program.chmod(0o700)
    atenea.env["PATH"] += f":{program.parent}"
    commit = "git -c user.name=t -c user.email=t@example.invalid commit -qm one"
    run(atenea, f"git init -qb main; git add .; {commit}; sed -i s/nil/0/ store/store.go", "shop")
    daemon = {"run": "TOKEN=sesame kivgraph serve 7788", "port": 7788, "lifecycle": "persistent"}
    atenea.start(
        EXTENDS,
        table("orchestrator", runners=["local", "kivgraph"]),
        settings_of("graphs.md")[0],
        block("repository", id="shop", path=root, indexed_by=["kivgraph"]),
        block("process", id="daemon", **daemon),
        env={"KIVGRAPH_TOKEN": "sesame"},
    )
    atenea.wait("daemon"), atenea.wait("kivgraph-dashboard")
    references, impact = (run(atenea, line, "shop") for line in lines_of("graphs.md"))
    assert "cart/cart.go" in references
    assert all(name in impact for name in ("Open", "Checkout", "main.go"))
