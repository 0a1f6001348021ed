"""`logs`, `events` and `status`, and what children print."""

import json
import os
import pty
import resource
import subprocess

import psutil

from atenea_supervision.logs import timestamp
from harness import COMMAND, eventually, process


def on_a_terminal(atenea, *words):
    ours, theirs = pty.openpty()
    with subprocess.Popen([*COMMAND, *words], env=atenea.env, stdout=theirs, stderr=theirs):
        os.close(theirs)
        output = b""
        try:
            while chunk := os.read(ours, 65536):
                output += chunk
        except OSError:  # The other end has closed.
            os.close(ours)
    return output.decode()


def test_logs_merge_by_time_and_work_without_a_service(atenea):
    atenea.start(
        process("a", "echo a1; echo a2 >&2; sleep 0.01", "once"),
        process("b", "echo b1; sleep 0.01", "once", needs=["a"]),
        process("silent"),
    )
    atenea.wait("b")
    atenea("restart", "a")
    assert atenea("logs", "a").stdout == "a1\na2\na1\na2\n"
    atenea.shut_down()
    assert atenea("logs", "a", "b", "-n", "3").stdout == "b | b1\na | a1\na | a2\n"
    assert atenea("logs", "silent").stdout == ""
    assert atenea("logs", "--path", "a").stdout == f"{atenea.state}/logs/processes/a.log\n"
    line = json.loads(atenea("logs", "b", "--json").stdout)
    assert atenea("logs", "b", "-t").stdout == f"{line['at']} {line['line']}\n"
    assert 'did you mean "silent"' in atenea("logs", "silnt", code=3).stderr


def test_logs_and_events_can_be_followed(atenea):
    atenea.start(process("a", "echo $$; exec sleep 600"))
    first = atenea.wait("a")["pid"]
    logs, events = (
        atenea.spawn("logs", "-f", "a"),
        atenea.spawn("events", "a", "-f", "--json", "-n1"),
    )
    assert logs.stdout.readline() == f"{first}\n"
    assert json.loads(events.stdout.readline())["pid"] == first
    (row,) = atenea.json("restart", "a")
    assert logs.stdout.readline() == f"{row['pid']}\n"
    heard = [json.loads(events.stdout.readline()) for _ in range(3)]
    assert [event["state"] for event in heard] == ["stopping", "starting", "ready"]
    assert heard[0]["reason"] == "restarted by an operator"


def test_a_flood_stays_under_the_cap_and_the_service_stays_small(atenea):
    atenea.start('[logs]\nmax_size = "256KiB"\nkeep = 2', process("a", "exec yes 0123456789"))
    flooder = psutil.Process(atenea.wait("a")["pid"])
    core = psutil.Process(atenea.status()["pid"])
    before = core.memory_info().rss
    eventually(lambda: flooder.io_counters().write_chars > 100_000_000)
    assert core.memory_info().rss - before < 20_000_000
    atenea("stop", "a")
    sizes = [file.stat().st_size for file in (atenea.state / "logs/processes").iterdir()]
    assert len(sizes) == 3
    assert max(sizes) <= 256 * 1024


def test_a_full_disk_is_reported_and_supervision_goes_on(atenea):
    (log := atenea.state / "logs/processes/a.log").parent.mkdir(parents=True)
    log.symlink_to("/dev/full")
    atenea.start(process("a", "echo up; exec sleep 600", ready={"log": "up"}))
    assert atenea.wait("a")["log_lost_bytes"] == 3
    assert "No space left on device" in atenea("status").stdout
    atenea("restart", "a")


def test_a_childs_control_characters_never_reach_a_terminal(atenea):
    run = r"printf 'a\033[2Jb\033]0;title\007c\302\233d\re\377\n'; exit 1"
    atenea.start(process("a", run, restart_limit=0))
    atenea.wait("a", "down")
    for words in (["status"], ["status", "--json"], ["logs", "a"], ["events"], ["start", "a"]):
        shown = on_a_terminal(atenea, *words).replace("\r\n", "\n")
        assert not any(code in shown for code in ("\x1b[2J", "\x1b]", "\x07", "\x9b", "\r")), words
    assert atenea("logs", "a", text=False).stdout.startswith(b"a\x1b[2Jb")


def test_colour_is_for_a_terminal_only(atenea):
    atenea.start(process("a"))
    assert "\x1b[32mready" in on_a_terminal(atenea, "status")
    assert "\x1b" not in atenea("status").stdout
    atenea.env["NO_COLOR"] = "1"
    assert "\x1b" not in on_a_terminal(atenea, "status")


def test_status_watch_follows_the_service_as_it_comes_and_goes(atenea):
    atenea.settings(process("a"))
    watching = atenea.spawn("status", "a", "--watch", "--json")
    reports = map(json.loads, watching.stdout)
    assert next(reports)["running"] is False
    atenea.start()
    assert any(report["tree"]["state"] == "ready" for report in reports)
    atenea("stop", "a")
    assert any(report["tree"]["reason"] == "stopped by an operator" for report in reports)
    atenea.shut_down()
    assert any(not report["running"] for report in reports)


def test_status_shows_memory_and_cpu_of_the_whole_tree(atenea):
    atenea.start(process("busy", "(while :; do :; done) & wait"), process("calm"))
    status = atenea.until(lambda status: (atenea.node("busy", status)["cpu_percent"] or 0) > 10)
    assert atenea.node("calm", status)["memory_bytes"] > 0


def test_many_failures_still_fit_one_screen(atenea):
    atenea.start(process("bad", "exit 1", each=list(range(60)), restart_limit=0), process("good"))
    atenea.wait("bad-59", "down")
    screen = atenea("status").stdout
    assert len(screen.splitlines()) < 40
    assert "good" in screen
    assert atenea("status", "bad").stdout.count("exited with status 1") == 60


def test_with_no_service_status_says_so_and_shows_what_is_declared(atenea):
    atenea.settings(process("a", port=8000))
    screen = atenea("status").stdout
    assert all(text in screen for text in ("not running", "atenea run", "─ a ", "8000"))
    report = atenea.json("status")
    assert (report["running"], report["pid"], atenea.node("a", report)["pid"]) == (
        False,
        None,
        None,
    )
    atenea("status", "--check", code=4)
    atenea.settings("typo = 1")
    assert "typo" in atenea.json("status", code=2)["settings_error"]
    assert not atenea.state.exists()


def test_more_logs_than_descriptors_are_merged(atenea):
    folder = atenea.state / "logs/workflows/run"
    folder.mkdir(parents=True)
    for number in range(700):
        at_s = 1_700_000_000 + number * 11 % 700 * 10
        (log := folder / f"{number}.log").write_text(f"{timestamp(at_s)} {at_s}\n")
        os.utime(log, (at_s, at_s) if number % 2 else None)  # As after a copy

    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (600, 600))

    def shown(*words):
        lines = atenea("logs", "workflows", *words, preexec_fn=limit).stdout.splitlines()
        return [int(line.split()[-1]) for line in lines]

    assert shown() == list(range(1_700_000_000, 1_700_007_000, 10))
    assert shown("-n", 3) == [1_700_006_970, 1_700_006_980, 1_700_006_990]
