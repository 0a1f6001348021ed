"""`logs` among many runs that have ended."""

import contextlib
import os
import random
import time

import pytest

from atenea import paths
from atenea.cli import logs as command
from atenea.store import logs, traces_db
from atenea_supervision.logs import timestamp
from atenea_wire.messages import Named


@pytest.fixture
def history(atenea, monkeypatch):
    """Runs that overlap, the oldest of them still running. Returns their lines, oldest first."""
    monkeypatch.setenv("XDG_STATE_HOME", str(atenea.state.parent))
    monkeypatch.setattr(command, "known_names", lambda config: [])
    chance, lines = random.Random(4), []
    with contextlib.closing(traces_db.connect()) as db:
        for run in range(30):
            times_s = [1e9 + 100 * run + chance.uniform(0, 300) for _ in range(3)]
            if not run:
                times_s[0] = time.time() - 60
            row = (f"r{run}", "finished" if run else "running", max(times_s) * bool(run))
            db.execute("INSERT INTO runs VALUES (?, ?, ?, '')", row)
            for step, at_s in enumerate(times_s):
                write(f"r{run}", step, at_s, f"{run}.{step}")
                lines.append((at_s, f"{step} | {run}.{step}"))
    return [text for _, text in sorted(lines)]


def write(run, step, at_s, text):
    with open(f"{paths.private_dir('logs', 'workflows', run)}/{step}.log", "a") as log:
        print(timestamp(at_s), text, file=log, flush=True)
        os.utime(log.name, (at_s, at_s))


def test_the_last_lines_of_all_runs_are_found_without_looking_into_the_old_ones(history, capfd):
    for last in (0, 1, 2, 7, 40, 999):
        command.logs(None, ["workflows"], lines=str(last))
        assert capfd.readouterr().out.splitlines() == history[::-1][:last][::-1]
    assert len(logs.of_runs(7)) < 25
    with open(paths.state(traces_db.NAME), "w") as damaged:
        damaged.write("junk" * 100)
    assert len(logs.of_runs(7)) == 90


def test_following_shows_a_new_run_and_only_the_news_of_an_old_one(history, atenea):
    following = atenea.spawn("logs", "workflows", "-f", "-n1")
    assert following.stdout.readline() == f"{history[-1]}\n"
    for run in ("new", "r1"):
        write(run, 0, time.time(), run)
        assert following.stdout.readline() == f"0 | {run}\n"


def test_the_whole_tree_can_be_followed_before_anything_has_output(history, monkeypatch):
    monkeypatch.setattr(command, "known_names", lambda config: [Named("atenea", "supervisor")])
    monkeypatch.setattr(command, "of_runs", lambda last: [])
    assert command.Selection(None, ["atenea"], 0).directories() == {paths.state("logs")}


def test_following_a_process_watches_no_run(history):
    paths.private_dir("logs", "processes")
    open(paths.log_file("processes/a"), "w").close()
    assert command.Selection(None, ["a"], 1).directories() == {paths.state("logs", "processes")}
