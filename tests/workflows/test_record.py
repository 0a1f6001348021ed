"""What is written to `traces.db` and read back from it, without processes."""

import asyncio
import contextlib

import pytest

from atenea.store import traces, traces_db
from atenea_actors.workflows import engine, recorder
from atenea_wire.agent import Discovery, Level, Report, Spent, Task, Verdict
from atenea_wire.failure import Failure, unavailable


@pytest.fixture(autouse=True)
def state(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    return tmp_path / "atenea"


@pytest.fixture
def db():
    with contextlib.closing(traces_db.connect()) as db:
        yield db


def trace(id, root="/a/api", run="r", **report):
    return traces.Trace(
        id=id,
        type="wc",
        task=Task("o", "c"),
        repository="api",
        root=root,
        owner="gone",
        started_at=1,
        ended_at=2,
        run=run,
        share_usd=1,
        report=Report(Verdict.OK, **report),
    )


def test_notes_about_a_repository_are_served_only_there(db):
    notes = Discovery(Level.REPOSITORY, "here"), Discovery(Level.GLOBAL, "anywhere")
    traces.save(db, trace("t", discovered=notes))
    assert len(traces.history(db, "wc", "/a/api")[0].discovered) == 2
    assert traces.history(db, "wc", "/b/api")[0].discovered == ("global: anywhere",)
    assert traces.history(db, "other", "/a/api") == []


def test_costs_are_of_the_workflow_steps_at_one_root_or_say_that_they_are_the_machines(db):
    for id, root, run, usd in (
        ("a", "/a/api", "r", 0.1),
        ("b", "/b/api", "r", 0.3),
        ("c", "/a/api", None, 0.9),
    ):
        traces.save(db, trace(id, root, run, spent=Spent(usd=usd, priced_by="list")))
    here, elsewhere = (traces.costs(db, ["wc"], "api", root) for root in ("/a/api", "/c/api"))
    assert (here.repository, here.types["wc"].max_usd) == ("api", 0.1)
    assert (elsewhere.repository, elsewhere.types["wc"].n) == (None, 2)
    assert "machine-wide" in elsewhere.covers and "machine-wide" not in here.covers


def test_the_log_stays_bounded_under_large_writes(state, monkeypatch):
    monkeypatch.setattr(recorder, "_LOG_MAX_BYTES", bound := 1 << 18)

    async def sizes():
        writer, found = recorder.Recorder(), []
        for number in range(20):
            large = trace(str(number), result={"text": "x" * (bound // 2)})
            await writer.write(lambda db, large=large: traces.save(db, large), slow=True)
            found.append((state / "traces.db-wal").stat().st_size)
        writer._db.close()
        return found

    assert max(asyncio.run(sizes())) < 2 * bound


def test_a_run_that_cannot_be_shown_is_not_taken_for_a_request_that_failed():
    def draw():
        raise unavailable("its disk is full")

    with pytest.raises(Failure) as failed:
        asyncio.run(engine.reported("r1", draw))
    assert failed.value.kind == "unavailable"
    assert "took effect, but run r1 cannot be shown: its disk is full" in failed.value.message
    assert "`atenea workflow status r1`" in failed.value.message
