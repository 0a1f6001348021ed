"""Every version opens the state that earlier ones left. `make.py` says how a sample is made."""

import json

import duckdb
import pytest

from atenea.store.marks import MarkBook
from sample_harness import SAMPLES, open_copy, shown

EVERY = sorted(path.parent.name for path in SAMPLES.glob("*/shown.json"))


def narrowed(now, then):
    """`now` without the keys that a later version has added."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {key: narrowed(now[key], then[key]) for key in then if key in now}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return [narrowed(*pair) for pair in zip(now, then, strict=True)]
    return now


def attempts(atenea):
    return sum(row["attempts"] for row in atenea.json("metrics")["rows"])


@pytest.mark.parametrize("name", EVERY)
def test_a_sample_shows_what_was_stored_and_its_work_goes_on(atenea, name, monkeypatch):
    open_copy(atenea, SAMPLES / name)
    monkeypatch.setenv("XDG_STATE_HOME", str(atenea.state.parent))
    assert list(MarkBook().read().down["ripgrep"]) == ["/tmp/atenea-sample/api"]
    atenea.start()
    then = json.loads((SAMPLES / name / "shown.json").read_text())
    for line, printed in then.items():
        assert printed and printed[0] and narrowed(shown(atenea, line), printed) == printed, line

    (atenea.home / "go").touch()
    assert atenea.json("workflow", "resume", "last")["state"] == "finished"
    assert (atenea.home / "trace").read_text() == "cut\nlast\n"
    (atenea.home / "api/later").mkdir()
    stored = attempts(atenea)
    assert atenea.json("resume", then["resume --list"][0][-1]["id"])["verdict"] == "ok"
    atenea.shut_down()
    with duckdb.connect(atenea.state / "metrics.duckdb", read_only=True) as db:
        total = "(SELECT count(*) FROM measurement WHERE NOT folded) + coalesce(sum(attempts), 0)"
        assert db.sql(f"SELECT {total} FROM rollup").fetchall() == [(stored + 1,)]

    atenea("backup", "restore", then["backup list"][0][0]["name"], atenea.state, "--replace")
    assert attempts(atenea) == stored - 1  # One was made after the backup.
    assert narrowed(shown(atenea, "traces"), then["traces"]) == then["traces"]
