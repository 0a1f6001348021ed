"""Make a HOME whose state root holds a year of history. Run it with Atenea's own Python.

One record of each kind comes from really running Atenea, and is then copied through the year by
the stores' own code. Events are held in memory, so they come only from using the service.
"""

from __future__ import annotations

import argparse
import json
import os
import random
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec.structs import replace

from atenea import paths
from atenea.store import backups, base, commissions, incidents, ladder, receipts, runs, traces
from atenea.store import traces_db as database
from atenea.workflow.record import Amendment, StepRecord
from atenea_supervision.logs import timestamp

USUAL = {
    "measurements": 100_000,
    "commissions": 5_000,
    "receipts": 100_000,
    "runs": 1_000,  # Each has 8 steps, 4 logs and 2 traces.
    "incidents": 100,
    "processes": 10,
    "repositories": 3,
}
YEAR_S = 365 * 86400
NOW_S = time.time()
BACKUPS = 5
READ = 'objective = "Read it"\ncriterion = "Exact"\nfiles = ["a.py"]\neffects = ["read"]\n'
PLAN = f"""task = "ci"
[[step]]\nid = "setup"\nrun = "true"
[[step]]\nid = "test"\neach = ["a", "b", "c", "d"]\nneeds = ["setup"]\nrun = "seq 200"
[[step]]\nid = "read"\nagent = "filereader"\n{READ}
[[step]]\nid = "check"\nagent = "reviewer"\nsubject = "read"\n{READ}
[[step]]\nid = "verdict"\nneeds = ["test"]\nrun = 'test -z "$FAIL"'
"""
MEASURE = """
INSERT INTO measurement BY NAME
SELECT make_timestamp({now_us} - i * {apart_us}) AS happened_at, md5(i::VARCHAR) AS run_id,
    'ask' AS step_id, ['code.search', 'symbol.search', 'code.context'][1 + i % 3] AS capability,
    ['ripgrep', 'treesitter.search', 'treesitter.context'][1 + i % 3] AS implementation,
    'local' AS provider, '{home}/repo-' || hash(i) % {repositories} AS repository, '' AS subject,
    '1.' || 3 - 4 * i // {rows} AS tool_version, '' AS setup, 0 AS tokens, 0 AS out_of_scope,
    1000 + hash(i) % 9000 AS duration_us, i % 50 < 49 AS ok, ok AS complete, '' AS raw,
    if(ok, '', 'timeout') AS failure_kind, if(ok, '', 'it did not answer') AS failure
FROM range({rows}) AS rows(i)
"""


def atenea(*words: str, **env: str) -> dict[str, str]:
    argv = [sys.executable, "-m", "atenea", *words, "--json"]
    done = subprocess.run(argv, env=os.environ | env, capture_output=True)
    assert done.returncode in (0, 6), done.stderr.decode()
    return json.loads(done.stdout)


def moments(count: int) -> Iterator[tuple[int, float]]:
    """Oldest first, and evenly through the year."""
    return ((n, NOW_S - YEAR_S * (count - n) / count) for n in range(count))


def put(path: str, data: bytes, at_s: float) -> None:
    with open(path, "wb", 0) as file:
        file.write(data)
        os.utime(file.fileno(), (at_s, at_s))


def write_settings(home: Path, size: dict[str, int]) -> None:
    text = 'contract = "3.6.0"\nextends = "builtin"\n[retention]\nkeep = "0s"\n'
    text += f'[[process]]\nid = "p"\neach = {list(range(size["processes"]))}\n'
    text += 'lifecycle = "persistent"\nrun = "echo up; exec sleep 600"\n'
    for number in range(size["repositories"]):
        (root := home / f"repo-{number}").joinpath(".git").mkdir(parents=True)
        (root / "a.py").write_text("def needle():\n    pass\n")
        text += f'[[repository]]\nid = "{root.name}"\npath = "{root}"\n'
    (path := Path(paths.default_settings())).parent.mkdir(parents=True)
    path.write_text(text)
    (home / "repo-0/ci.toml").write_text(PLAN)


def add_commissions(count: int) -> None:
    """One in 25 has failed."""
    directory, search = paths.state("runs"), ("ask", "code.search", "--set")
    asked = atenea(*search, "query=needle"), atenea(*search, "query=(", "--set", "regex=true")
    passed, failed = (commissions.read(directory, each["run"]) for each in asked)
    for n, at_s in moments(count):
        name = f"{time.strftime('%Y%m%dT%H%M%S', time.gmtime(at_s))}-{n:032x}"
        at = timestamp(at_s)
        receipt = replace(passed if n % 25 else failed, id=name, started=at, updated=at)
        commissions.write(directory, receipt, sync=False)
        os.utime(f"{directory}/{name}.json", (at_s, at_s))


def add_measurements(count: int, home: Path, repositories: int) -> None:
    span = {"now_us": int(NOW_S * 1e6), "apart_us": YEAR_S * 10**6 // count}
    sql = MEASURE.format(rows=count, home=home, repositories=repositories, **span)
    base.hold(paths.state("metrics.duckdb"), lambda it: (it.run(sql), ladder.compact(it, NOW_S)))


def add_receipts(count: int) -> None:
    """A file a day."""
    directory, chance = paths.private_dir("receipts"), random.Random(1)
    for day, began_s in moments(365):
        each = count // 365
        rows = [
            receipts.Receipt(
                format=receipts.FORMAT,
                id=f"{day:08x}-{n}",
                at=timestamp(began_s + 86400 * n / each),
                kind="raw",
                chat=f"chat-{n // 40}",
                tool=f"raw.echo.tool_{chance.randrange(20)}",
                effects=("read",),
                verdict="ok" if n % 50 else "failed",
                client="editor",
                duration_ms=round(chance.random() * 20, 3),
            )
            for n in range(each)
        ]
        data = msgspec.json.Encoder().encode_lines(rows)
        put(f"{directory}/{day + 1:08}.jsonl", data, began_s + 86400)


def add_runs(count: int) -> None:
    """One in 10 has failed."""
    names = [atenea("workflow", "run", "ci.toml", FAIL=fail)["id"] for fail in ("", "1")]
    logs = Path(paths.state("logs", "workflows"))
    output = {file.name: file.read_bytes() for file in (logs / names[0]).iterdir()}
    with database.opened() as db, database.transaction(db):
        passed, failed = (_template(db, name) for name in names)
        for n, at_s in moments(count):
            record, changes, traced = passed if n % 10 else failed
            name, shift_s = _run_id(at_s), at_s - record.header.created_at
            times = dict.fromkeys(("created_at", "started_at", "ended_at"), at_s)
            ids = {trace.id: f"{name}-{trace.step}" for trace in traced}
            steps = [replace(s, at=s.at + shift_s, trace_id=ids.get(s.trace_id)) for s in changes]
            header = replace(record.header, id=name, **times)
            runs.save(db, name, 0, Amendment(header, record.graph, record.gates[0], PLAN, steps))
            db.execute("UPDATE runs SET changed_at = ? WHERE id = ?", (at_s, name))
            for trace in traced:
                copy = replace(trace, id=ids[trace.id], run=name, started_at=at_s, ended_at=at_s)
                traces.save(db, copy)
            (logs / name).mkdir()
            for log, data in output.items():
                put(f"{logs}/{name}/{log}", data, at_s)


def _template(db, name):
    rows = db.execute("SELECT json FROM steps WHERE run = ? ORDER BY change", (name,))
    changes = [msgspec.json.decode(row, type=StepRecord) for (row,) in rows]
    traced = [traces.get(db, id) for id in {change.trace_id for change in changes} if id]
    return runs.load(db, name), changes, traced


def _run_id(at_s: float) -> str:
    number = int(at_s * 1000) << 13
    return "".join("0123456789abcdefghjkmnpqrstvwxyz"[number >> n & 31] for n in range(50, -1, -5))


def add_incidents(count: int) -> None:
    try:
        json.loads("{")
    except ValueError as error:
        incidents.record("actor.crash", f"processes/p-0: {error}", error)
    notebook = Path(paths.state("incidents.jsonl"))
    first = json.loads(notebook.read_text())
    lines = (json.dumps(first | {"at": timestamp(at_s)}) + "\n" for _, at_s in moments(count))
    notebook.write_text("".join(lines))


def add_backups() -> None:
    """The first is taken, and the others are links to it, as they are when little changes."""
    taken = atenea("backup", "now")["path"]
    for n in range(1, BACKUPS):
        name = time.strftime(backups.NAME_FORMAT, time.gmtime(NOW_S - n * 6 * 3600))
        subprocess.run(["cp", "-al", taken, Path(taken).with_name(name)], check=True)


def build(home: Path, times: int) -> None:
    size = {kind: count * times for kind, count in USUAL.items()}
    for name in ("XDG_STATE_HOME", "XDG_CONFIG_HOME", "ATENEA_CONFIG"):
        os.environ.pop(name, None)
    os.environ["HOME"] = str(home)
    os.umask(0o077)
    write_settings(home, size)
    os.chdir(home / "repo-0")
    add_commissions(size["commissions"])
    add_measurements(size["measurements"], home, size["repositories"])
    add_receipts(size["receipts"])
    add_runs(size["runs"])
    add_incidents(size["incidents"])
    add_backups()
    print(json.dumps(size))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("home", type=Path, help="a directory with no state in it")
    parser.add_argument("--times", type=int, default=1, help="the usual size")
    args = parser.parse_args()
    if (args.home / ".local/state/atenea").exists() or (args.home / ".config/atenea").exists():
        parser.error(f"{args.home} already holds Atenea's settings or state")
    build(args.home.resolve(), args.times)
