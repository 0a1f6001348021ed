"""The spool, the base and backups, on real files and a real DuckDB."""

import contextlib
import itertools
import os
import random
import re
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from pathlib import Path

import duckdb
import msgspec
import pytest

from atenea import paths
from atenea.commission import plans
from atenea.funnel.evidence import Evidence
from atenea.store import backups, base, bulk, chores, commissions, incidents, ladder, traces_db
from atenea.store.chore_child import perform
from atenea.store.spool import Ledger
from atenea_wire.failure import Failure
from capability_harness import EXTENDS, measurement, settings

DAY_S = 86400
OUTSIDER = (
    "import duckdb, sys; db = duckdb.connect(sys.argv[1]); print(flush=True); sys.stdin.read()"
)


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(home := tmp_path / "it's [odd]"))
    return str(home / "atenea/metrics.duckdb")


def record(path, *rows):
    ledger = Ledger(path)
    for row in rows:
        ledger.record(row, 10)


def query(path, sql):
    with duckdb.connect(path, read_only=True) as db:
        return db.sql(sql).fetchall()


def stored(path):
    total = "(SELECT count(*) FROM measurement WHERE NOT folded) + coalesce(sum(attempts), 0)"
    return query(path, f"SELECT {total} FROM rollup")[0][0]


def known(ledger):
    return sum(t.attempts for each in ledger.evidence().tallies.values() for t in each.values())


def copy(path, keep=5):
    state = os.path.dirname(path)
    return chores.Copy(f"{state}-backups", keep, path, f"{state}/runs", "settings")


def test_flushing_and_the_ladder_change_nothing_that_the_funnel_knows(path):
    chance, expected = random.Random(3), Evidence()
    ages_s = sorted(
        chance.choice([1, 5, 20, 100, 400]) * DAY_S * chance.random() for _ in range(400)
    )
    for ago_s in reversed([*range(200), *(age + 2 * DAY_S for age in ages_s)]):
        row = measurement(
            chance.choice("ab"),
            chance.choice(["", "", "timeout", "not_found"]),
            ago_s,
            **{key: chance.choice(["", "é'"]) for key in ("subject", "tool_version", "setup")},
            **{key: chance.randrange(3) for key in ("tokens", "out_of_scope", "duration_us")},
            peak_rss_bytes=chance.choice([None, chance.randrange(1000)]),
        )
        record(path, row)
        expected.learn(row)
    ledger = Ledger(path)
    for chore in (None, chores.Flush(path), chores.Compact(path), chores.Compact(path)):
        if chore:
            perform(chore)
        assert (ledger.evidence().tallies, ledger.evidence().recent) == (
            expected.tallies,
            expected.recent,
        )
    oldest = "SELECT grain, epoch(min(last_seen)) FROM rollup GROUP BY grain"
    days = {grain: (time.time() - at) / DAY_S for grain, at in query(path, oldest)}
    assert days["hour"] < 7 < days["day"] < 30 < days["week"] < 180 < days["month"]
    assert (
        time.time() - query(path, "SELECT epoch(min(happened_at)) FROM measurement")[0][0]
        < 7 * DAY_S
    )
    cleared = perform(chores.Clear(path, "", "/r", "a")).count
    assert {key[2] for key in ledger.evidence().tallies} == {"b"}
    assert known(ledger) == stored(path) == 600 - cleared


def killed_at(point, chore):
    """Whether the chore got as far as its `point`th step on disk, where it was killed."""
    if pid := os.fork():
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        assert code in (0, -signal.SIGKILL)
        return bool(code)
    steps = itertools.count()

    def trap(owner, name, matters=lambda *_: True):
        def trapped(*arguments, **options):
            if matters(*arguments) and next(steps) == point:
                os.kill(os.getpid(), signal.SIGKILL)
            return real(*arguments, **options)

        real = getattr(owner, name)
        setattr(owner, name, trapped)

    try:
        trap(os, "rename"), trap(os, "replace")
        trap(os, "unlink", os.path.exists)
        trap(base.Base, "run", lambda _, sql, *rest: "COMMIT" in sql or "COPY" in sql)
        perform(chore)
        os._exit(0)
    finally:
        os._exit(1)


@pytest.mark.parametrize("make", [chores.Flush, chores.Compact, lambda path: copy(path, keep=1)])
def test_a_kill_at_any_step_loses_and_doubles_nothing(path, make):
    ledger = Ledger(path)
    for point in itertools.count():
        record(path, measurement(), measurement(ago_s=9 * DAY_S))
        was_killed = killed_at(point, make(path))
        assert known(ledger) == known(Ledger(path)) == 2 * (point + 1)
        for backup in backups.describe(copy(path).directory):
            assert stored(f"{backup.path}/metrics.duckdb") > 0
        if not was_killed:
            break
    assert point > 3 and stored(path) == 2 * (point + 1) and not ledger.needs_flush()
    assert incidents.read(unread_only=False) == []
    with contextlib.suppress(FileNotFoundError):
        assert len(os.listdir(copy(path).directory)) == 1


def test_writers_and_a_reader_lose_nothing_to_a_flush_under_them(path):
    done, written = threading.Event(), []

    def write():
        ledger, seen = Ledger(path), 0
        while not done.wait(0.0005):
            ledger.record(measurement(), 10)
            written.append(1)
            assert seen < (seen := known(ledger)) <= len(written) + 2

    writers = [threading.Thread(target=write) for _ in range(2)]
    for writer in writers:
        writer.start()
    for _ in range(3):
        perform(chores.Flush(path))
    assert all(writer.is_alive() for writer in writers)
    done.set()
    for writer in writers:
        writer.join()
    perform(chores.Flush(path))
    assert stored(path) == len(written)


def test_a_locked_base_is_waited_for_and_never_set_aside(path):
    record(path, measurement())
    first = perform(copy(path)).path
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", OUTSIDER, path], **pipes) as outsider:
        outsider.stdout.readline()
        record(path, measurement())
        with pytest.raises(Failure, match="has it open; nothing is lost"):
            perform(chores.Flush(path, 0))
        assert known(Ledger(path)) == 2
        second = perform(msgspec.structs.replace(copy(path), patience_s=0)).path
        assert f"its copy of {os.path.basename(first)} stands in" in backups.manifest(second).flaw
        assert stored(f"{second}/metrics.duckdb") == known(Ledger(f"{second}/metrics.duckdb")) == 1
        outsider.stdin.close()
        assert perform(chores.Flush(path, 30)).count == 1
    assert incidents.read(unread_only=False) == []


def overwrite(offset):
    def damage(path):
        with open(path, "r+b") as file:
            file.seek(offset)
            file.write(b"\xaa" * (os.path.getsize(path) - offset))

    return damage


def foreign(path):
    os.unlink(path)
    duckdb.connect(path).execute("CREATE TABLE measurement (a INT)").close()


def unreplayable_log(path):
    """The log of a change to a table that the base does not have."""
    with open(path, "rb") as file:
        before = file.read()
    with duckdb.connect(path) as db:
        db.execute("CREATE TABLE t (a INT); CHECKPOINT; PRAGMA disable_checkpoint_on_shutdown")
        db.execute("INSERT INTO t VALUES (1)")
    with open(path, "wb") as file:
        file.write(before)


@pytest.mark.parametrize(
    ("damage", "kept"),
    [
        (overwrite(0), 0),
        (overwrite(12288), 0),
        (lambda path: os.truncate(path, 20_000), 0),
        (foreign, 0),
        (unreplayable_log, 1),
    ],
)
def test_bad_files_are_set_aside_with_an_incident_and_measuring_goes_on(path, damage, kept):
    record(path, measurement())
    perform(chores.Flush(path))
    damage(path)
    record(path, measurement())
    perform(chores.Flush(path))
    assert stored(path) == known(Ledger(path)) == kept + 1
    assert [each.op for each in incidents.read(unread_only=False)] == ["metrics.corrupt"]
    assert any(".corrupt-" in name for name in os.listdir(os.path.dirname(path)))


def test_a_newer_format_is_refused_and_a_lost_summary_is_rebuilt(path):
    record(path, measurement())
    perform(chores.Flush(path))
    os.unlink((ledger := Ledger(path)).spool.summary)
    assert ledger.needs_flush()
    base.hold(path, lambda it: it.run("UPDATE meta SET format = 2"))
    assert known(ledger) == 1
    with pytest.raises(Failure, match="has format 2, and this version reads format 1"):
        perform(chores.Flush(path))


def test_compaction_gives_space_back_within_capped_threads_and_memory(path):
    fill = """INSERT INTO measurement BY NAME SELECT TIMESTAMP '2020-01-01' AS happened_at,
        md5(i::VARCHAR) AS raw, true AS ok, 1 AS duration_us, 0 AS tokens, 0 AS out_of_scope,
        '' AS capability, '' AS implementation, '' AS repository, '' AS tool_version, '' AS setup
        FROM range(200000) rows(i)"""
    limits = "SELECT current_setting('threads'), current_setting('memory_limit')"
    assert base.hold(path, lambda it: it.run(fill) and it.run(limits)) == [(1, "244.1 MiB")]
    before = os.path.getsize(path)
    assert base.hold(path, lambda it: ladder.compact(it, time.time())) == 200_000
    assert os.path.getsize(path) < before / 3 and known(Ledger(path)) == 200_000


def test_a_torn_row_costs_no_other(path):
    record(path, measurement())
    with open(Ledger(path).spool.live, "ab") as spool:
        spool.write(b"\n" + msgspec.json.encode(measurement())[:40])
    record(path, measurement())
    assert known(Ledger(path)) == perform(chores.Flush(path)).count == 2


def test_a_backup_copies_databases_by_engine_links_the_unchanged_and_leaves_secrets_out(path):
    state = os.path.dirname(path)
    record(path, measurement())
    for name in ("runs/a.json", "incidents.jsonl", "mcp.token", "run/owners/j", "logs/a.log"):
        os.makedirs(os.path.dirname(f"{state}/{name}"), exist_ok=True)
        with open(f"{state}/{name}", "w") as file:
            file.write(name)
    with contextlib.closing(traces_db.connect()) as live:
        live.execute("INSERT INTO graphs VALUES ('only in the log', '')")
        first = perform(copy(path)).path
        with open(f"{state}/incidents.jsonl", "a") as file:
            file.write("more")
        second = perform(copy(path)).path
    links = {
        os.path.relpath(f"{top}/{name}", second): os.stat(f"{top}/{name}").st_nlink
        for top, _, names in os.walk(second)
        for name in names
    }
    assert links == {
        **dict.fromkeys(("metrics.duckdb", "traces.db", "runs/a.json"), 2),
        "metrics.duckdb.spool/summary.json": 2,
        "incidents.jsonl": 1,
        "config/atenea.toml": 1,
        "backup.json": 1,
    }
    assert os.stat(path).st_nlink == stored(f"{first}/metrics.duckdb") == 1
    with contextlib.closing(sqlite3.connect(f"{first}/traces.db")) as db:
        assert db.execute("SELECT count(*) FROM graphs").fetchone() == (1,)
    os.unlink(f"{second}/runs/a.json")
    for name, target, message in [
        (os.path.basename(second), f"{state}-new", "has 5 of its 6 files"),
        ("../atenea", f"{state}-new", "there is no backup"),
        (os.path.basename(first), f"{first}/in", "lies among them"),
    ]:
        with pytest.raises(Failure, match=message):
            backups.restore(copy(path).directory, name, target, replace=True)
    assert sorted(os.listdir(os.path.dirname(state))) == ["atenea", "atenea-backups"]


def test_rotation_leaves_alone_what_another_program_keeps_in_the_directory(path):
    os.makedirs(theirs := f"{copy(path).directory}/20200101T000000Z/photos")
    taken = perform(copy(path, keep=1)).path
    assert os.path.isdir(theirs)
    assert [each.path for each in backups.describe(copy(path).directory)] == [taken]
    os.rename(taken, newer := f"{copy(path).directory}/20200103T000000Z")
    shutil.copytree(newer, newer.replace("0103T", "0102T"))
    taken = perform(copy(path, keep=2)).path
    assert [each.path for each in backups.describe(copy(path).directory)] == [taken, newer]


@pytest.mark.parametrize(("offset", "why"), [(0, "not a database"), (8192, "damaged|malformed")])
def test_a_damaged_database_costs_a_backup_only_itself(path, offset, why):
    state, directory = os.path.dirname(path), copy(path).directory
    with contextlib.closing(traces_db.connect()) as db:
        db.execute("INSERT INTO graphs VALUES ('kept', '')")
    os.rename(perform(copy(path)).path, f"{directory}/20200101T000000Z")
    overwrite(offset)(f"{state}/traces.db")
    incidents.record("test", "written since")
    os.rename(perform(copy(path, keep=1)).path, f"{directory}/20200102T000000Z")
    perform(copy(path, keep=1))
    (only,) = backups.describe(directory)
    assert re.match(f"traces.db could not be copied .*({why}).* of 20200101T000000Z", only.flaw)
    backups.restore(directory, only.name, state, replace=True)
    assert incidents.count_unread() == 1
    with traces_db.opened() as db:
        assert db.execute("SELECT run FROM graphs").fetchall() == [("kept",)]


def test_retention_spares_the_newest_commissions_that_can_be_resumed(path, tmp_path, monkeypatch):
    monkeypatch.setattr(commissions, "SPARED_MAX", 3)
    receipt = plans.task(settings(EXTENDS), "q", [])
    for day, verdict in enumerate(["failed", "canceled", "failed", "ok", None, "ok"], 1):
        receipt.id, receipt.verdict = f"2020010{day}T000000-{0:032}", verdict
        receipt.closed = verdict is not None
        commissions.write(tmp_path, receipt, sync=False)
        os.utime(tmp_path / f"{receipt.id}.json", (day, day))
    assert commissions.expire(tmp_path, 6) == 2
    left = [each.verdict for each in commissions.newest_first(tmp_path)]
    assert left == ["ok", None, "failed", "canceled"]
    assert [each.verdict for each in commissions.resumable(tmp_path, 9)] == left[1:]


def test_a_receipt_that_passed_is_opened_once_at_most_and_hides_no_other(path, monkeypatch):
    directory, known = paths.state("runs"), Path(paths.private_dir("run"), "passed")
    receipt = plans.task(settings(EXTENDS), "q", [])
    names = [f"2020010{day}T000000-{0:032}" for day in range(1, 5)]
    for receipt.id, receipt.verdict in zip(names, ["ok", "failed", "ok", "ok"], strict=True):
        receipt.closed = True
        commissions.write(directory, receipt, sync=False)
    opened, real = [], commissions._passed
    monkeypatch.setattr(commissions, "_passed", lambda file: opened.append(file) or real(file))

    def opened_to_list():
        opened.clear()
        assert [each.id for each in commissions.resumable(directory, 9)] == [names[1]]
        return len(opened)

    assert opened_to_list() == 1
    known.write_bytes(b"\xff\0\n")  # As good as none, which is what an earlier version left
    assert (opened_to_list(), opened_to_list()) == (4, 1)
    os.mkdir(f"{directory}/20200105T000000-{0:032}.json")  # One that cannot be read
    assert opened_to_list() == 2
    assert commissions.expire(directory, time.time() + 1) == 3
    assert known.read_bytes() == b""


def test_a_base_with_a_short_name_keeps_nothing_else_out_of_a_backup(path):
    os.makedirs(paths.state("runs"))
    Path(paths.state("runs", "a.json")).touch()
    record(short := paths.state("r"), measurement())
    taken = perform(copy(short)).path
    assert (os.listdir(f"{taken}/runs"), stored(f"{taken}/r")) == (["a.json"], 1)


def test_a_restore_that_cannot_copy_says_why_once_and_leaves_nothing(path):
    record(path, measurement())
    taken = perform(copy(path)).path
    os.symlink("gone", f"{taken}/lost")
    with pytest.raises(Failure, match=r"was not restored: .* No such file or directory: .*lost.$"):
        backups.restore(*os.path.split(taken), paths.state(), replace=True)
    assert sorted(os.listdir(os.path.dirname(paths.state()))) == ["atenea", "atenea-backups"]


def test_a_file_that_a_restore_replaced_can_be_discarded(tmp_path):
    for name in ("root", f"root{backups.PREVIOUS}"):
        (tmp_path / name).touch()
    assert backups.retained(f"{tmp_path}/root") == f"{tmp_path}/root{backups.PREVIOUS}"


def test_removing_a_tree_follows_no_link(tmp_path):
    for number in range(40):
        (tmp_path / f"tree/{number}/deep").mkdir(parents=True)
        (tmp_path / f"tree/{number}/deep/link").symlink_to(tmp_path / "kept")
    (tmp_path / "kept/inside").mkdir(parents=True)
    (tmp_path / "link").symlink_to("kept")
    (tmp_path / "file").touch()
    for name in ("tree", "link", "file", "absent"):
        bulk.remove_tree(f"{tmp_path}/{name}")
    assert [each.name for each in tmp_path.rglob("*")] == ["kept", "inside"]
