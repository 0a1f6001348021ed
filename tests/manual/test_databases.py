"""Real Redis and PostgreSQL servers, under the blocks that docs/processes.md prints."""

import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from glob import glob
from pathlib import Path

import psutil
import pytest

from harness import Atenea, free_port, gone
from manual.pages import PAGES, blocks

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]


def program(name):
    found = shutil.which(
        name, path=":".join((*glob("/usr/lib/postgresql/*/bin"), os.environ["PATH"]))
    )
    assert found, f"{name} is missing; run .ci/packages"
    return found


@pytest.fixture
def atenea():
    """Under root, PostgreSQL runs as `nobody`, who could not enter pytest's own directories."""
    with tempfile.TemporaryDirectory() as home:
        machine, wrapper = Atenea(Path(home)), ""
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            os.chown(home, nobody.pw_uid, nobody.pw_gid)
            wrapper = f"setpriv --reuid {nobody.pw_uid} --regid {nobody.pw_gid} --clear-groups"
        (folder := machine.home / "bin").mkdir()
        for name in ("initdb", "postgres", "pg_isready", "redis-server", "redis-cli"):
            (folder / name).write_text(
                f'#!/bin/sh\nexec {wrapper * (name[0] != "r")} {program(name)} "$@"\n'
            )
            (folder / name).chmod(0o755)
        machine.env["PATH"] = f"{folder}:{machine.env['PATH']}"
        yield machine
        machine.clean_up()


def declared(port, written):
    (text,) = (text for text in blocks(PAGES["processes.md"], "toml") if f"= {written}\n" in text)
    return text.replace(f"= {written}\n", f"= {port}\n")


def tree(pid):
    return [pid, *(child.pid for child in psutil.Process(pid).children(recursive=True))]


def survives_every_end(atenea, name, write, count):
    """Adds one record before each way of ending the server, and finds all of them after it."""

    def kill_all_of_atenea():
        status = atenea.status()
        for pid in (status["parent_pid"], status["pid"]):
            os.kill(pid, signal.SIGKILL)
        gone(status["parent_pid"], status["pid"])
        atenea.start()

    ends = [
        lambda: atenea("restart", name),
        lambda: (atenea("stop", name), atenea("start", name)),
        lambda: (atenea.shut_down(), atenea.start()),
        lambda: os.kill(atenea.node(name)["pid"], signal.SIGKILL),
        lambda: os.kill(atenea.status()["pid"], signal.SIGKILL),
        kill_all_of_atenea,
    ]
    for written, end in enumerate(ends, 1):
        write()
        pids = tree(atenea.node(name)["pid"])
        end()
        assert gone(*pids)
        atenea.status()  # The `listen` port is bound again.
        assert count() == written


def test_redis_wakes_on_a_connection_and_keeps_its_data(atenea):
    def redis(*words):
        argv = [program("redis-cli"), "-p", str(port), *words]
        return subprocess.check_output(argv, text=True, timeout=60)

    atenea.start(declared(port := free_port(), 6379))
    assert atenea.node("cache")["state"] == "stopped"
    survives_every_end(atenea, "cache", lambda: redis("incr", "n"), lambda: int(redis("get", "n")))
    assert "User requested shutdown" in atenea("logs", "cache", "-n", 10_000).stdout


def test_postgresql_follows_its_job_stops_under_a_client_and_keeps_its_data(atenea):
    psql = [program("psql"), "-XAt", "-h", "127.0.0.1", "-p", str(port := free_port()), "postgres"]
    user = "nobody" if os.geteuid() == 0 else pwd.getpwuid(os.geteuid()).pw_name
    options = {"env": atenea.env | {"PGPASSWORD": "sesame", "PGUSER": user}, "text": True}

    def sql(statement):
        return subprocess.check_output([*psql, "-c", statement], timeout=90, **options)

    (atenea.dir / "postgres-password").write_text("sesame\n")
    atenea.start(declared(port, 5432))
    sql("create table t ()")  # This connection waits through initdb and the start.
    with subprocess.Popen(psql, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options) as client:
        print("select 1;", file=client.stdin, flush=True)
        assert client.stdout.readline() == "1\n"
        atenea("restart", "db")
    log = atenea("logs", "db").stdout
    assert "received fast shutdown request" in log and "database system is shut down" in log
    insert, rows = "insert into t default values", "select count(*) from t"
    survives_every_end(atenea, "db", lambda: sql(insert), lambda: int(sql(rows)))
