"""The service ends while a turn runs."""

import os
import signal

import pytest

from harness import alive, eventually, gone
from stand_in import FOUND, HANG, Desk, call, finish, result, step, text, used

pytestmark = pytest.mark.slow


@pytest.fixture
def desk(tmp_path_factory, tmp_path):
    """Not the shared one, since each test ends its service."""
    own = Desk(tmp_path_factory.mktemp("home"))
    own.start("")
    own.begin(tmp_path)
    yield own
    own.clean_up()


def begun(desk, *steps, **keys):
    run = desk.json(*desk.plan(*steps, **keys), "--detach", cwd=desk.root)["id"]
    return run, *eventually(lambda: desk.logged("stray"))


def test_a_killed_core_keeps_what_was_spent_and_a_resume_has_only_the_rest(desk):
    desk.models(backend="opencode")
    desk.script(finish("tool-calls", 0.3), ["stray"], HANG)
    run, stray = begun(desk, step("it", "reader"), budget_usd=0.5)
    eventually(lambda: desk.node("it")["details"].get("spent"))
    os.kill(desk.status()["pid"], signal.SIGKILL)
    assert gone(stray, *desk.logged("pid"))
    shown = desk.json("workflow", "show", run, code=None)
    assert (shown["steps"][0]["status"], shown["spent_usd"]) == ("interrupted", 0.3)
    desk.script(text(FOUND), finish(cost=0.25))
    resumed = desk.json("workflow", "resume", run, cwd=desk.root, code=6)
    assert "of a $0.2000 share" in resumed["steps"][0]["reason"]
    assert resumed["spent_usd"] == pytest.approx(0.55)
    assert desk.trace(shown["steps"][0]["trace_id"])["spent"]["usd"] == 0.3


def test_a_shutdown_asks_for_the_bill_and_says_what_was_written(desk):
    desk.models('[core]\nshutdown_grace = "100ms"')
    write = call("Write", file_path="b.txt", content="")
    desk.script(used(50), write, ["stray"], ["listen"], result(None, 0.03), HANG)
    run, stray = begun(desk, step("it", "implement", effects=["read", "write"]))
    desk("shutdown")
    assert not alive(stray) and not alive(*desk.logged("pid"))
    (cut,) = desk.json("workflow", "show", run, code=None)["steps"]
    assert (cut["status"], cut["spent_usd"]) == ("interrupted", 0.03)
    assert desk.trace(cut["trace_id"])["notices"] == ["it wrote b.txt"]
