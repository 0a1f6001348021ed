import os
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import psutil

from harness import alive, ask, eventually, free_port, process, server


def pids(atenea):
    return {n["path"].split("/")[1]: n["pid"] for n in atenea.node("processes")["children"]}


def text(*blocks):
    return 'contract = "3.6.0"\n' + "".join(blocks)


def test_a_reload_touches_only_what_changed(atenea):
    same = [process(f"same-{number}") for number in range(8)]
    atenea.start(*same, process("env", env={"A": "1", "B": "2"}), process("tuned"), process("old"))
    atenea.wait("old")
    before = pids(atenea)
    after = [
        *same,
        process("env", env={"A": "1"}),
        process("tuned", stop_grace="9s"),
        process("new"),
    ]
    expected = [("stop", "old"), ("restart", "env"), ("update", "tuned"), ("start", "new")]
    expected = [{"action": action, "path": f"processes/{name}"} for action, name in expected]

    (draft := atenea.home / "draft.toml").write_text(text(*after))
    assert atenea.json("config", "check", draft)["changes"] == expected
    assert pids(atenea) == before

    atenea("stop", "settings-watcher")
    atenea.settings(*after)
    assert atenea.json("reload") == expected
    now = pids(atenea)
    assert {name for name in before | now if before.get(name) != now.get(name)} == {
        "env",
        "old",
        "new",
    }
    assert not alive(before["old"])
    assert "B" not in psutil.Process(now["env"]).environ()
    assert atenea("reload").stdout == "nothing changes\n"


def test_every_save_by_rename_is_noticed(atenea):
    atenea.start(process("first"))
    for name in ("second", "third", "fourth"):
        atenea.settings(process(name))
        atenea.wait(name)
        assert list(pids(atenea)) == [name]


def test_a_bad_save_keeps_the_last_good_settings_and_shows(atenea):
    atenea.start(process("a"))
    before = atenea.wait("a")["pid"]
    atenea.settings(process("a", ready={"lgo": "x"}))
    status = atenea.until(lambda status: status["settings_error"])
    assert "process.ready.lgo" in status["settings_error"]
    assert status["light"] == "amber"
    assert "process.ready.lgo" in atenea("status").stdout
    for spoil, code in ((lambda: atenea.config.write_text(""), 2), (atenea.config.unlink, 3)):
        spoil()
        atenea("reload", code=code)
    atenea.settings(process("a"))
    atenea.until(lambda status: status["light"] == "green")
    assert pids(atenea) == {"a": before}


def test_a_file_that_is_still_being_written_is_not_loaded(atenea):
    blocks = [process(f"p{number}") for number in range(8)]
    atenea.start(*blocks)
    atenea.wait("p7")
    before = pids(atenea)
    with atenea.config.open("w") as file:
        for piece in (text(), *blocks, process("last")):
            file.write(piece)
            file.flush()
            time.sleep(0.3)  # A slow writer, each of whose pauses leaves a valid file
    atenea.wait("last")
    assert pids(atenea).items() >= before.items()


def test_a_symlinked_file_is_followed_to_its_target_and_to_the_next(atenea):
    targets = [atenea.home / name / "settings.toml" for name in ("one", "two")]
    for target in targets:
        target.parent.mkdir()
        target.write_text(text(process(target.parent.name)))
    atenea.config.symlink_to(targets[0])
    atenea.start()
    targets[0].write_text(text(process("edited")))
    atenea.wait("edited")
    (link := atenea.dir / "link").symlink_to(targets[1])
    link.replace(atenea.config)
    atenea.wait("two")
    targets[1].write_text(text(process("edited-again")))
    atenea.wait("edited-again")


def test_a_file_that_appears_replaces_the_built_in_settings(atenea):
    atenea.dir.rmdir()
    atenea.start()
    status = atenea.status()
    assert (status["settings"], status["light"]) == ("built-in", "green")
    atenea.dir.mkdir()
    atenea.settings(process("a"))
    atenea.wait("a")


def test_saves_are_noticed_when_inotify_has_run_out(atenea):
    atenea.settings(process("a"))
    none_left = 'echo 0 > /proc/sys/user/max_inotify_instances && exec "$@"'  # In its own namespace
    atenea.start(before=["unshare", "--user", "--map-root-user", "sh", "-c", none_left, "sh"])
    for name in ("b", "c"):
        atenea.settings(process(name))
        atenea.wait(name)


def test_a_changed_process_drains_before_it_is_replaced(atenea):
    port = free_port()
    atenea.start(server("a", listen=port))
    old = ask(port)
    with ThreadPoolExecutor() as pool:
        in_flight = pool.submit(ask, port, "sleep 1")
        atenea.until(lambda status: atenea.node("a", status)["leases"])
        atenea.settings(server("a", listen=port, env=["NEW=1"]))
        atenea.spawn("reload")
        atenea.until(
            lambda status: (
                str(atenea.node("a", status)["pid"]) != old
                or (not in_flight.done() and atenea.node("a", status)["state"] == "stopping")
            )
        )
        assert ask(port) not in ("", old)
        assert in_flight.result() == old


def test_a_stop_holds_through_a_change_and_down_does_not(atenea):
    atenea.start(process("held"), process("broken", "exit 1", restart_limit=0))
    atenea("stop", "held")
    atenea.wait("broken", "down")
    atenea.settings(process("held", "exec sleep 601"), process("broken"))
    atenea("reload")
    assert [atenea.node(name)["state"] for name in ("held", "broken")] == ["stopped", "ready"]


def test_a_renamed_process_takes_over_its_own_ports(atenea):
    ports = {"port": (port := free_port()), "listen": port + 1, "restart_limit": 0}
    atenea.start(server("old", **ports))
    atenea.wait("old")
    atenea.settings(server("new", **ports))
    atenea("reload")
    assert ask(port + 1) == str(atenea.node("new")["pid"])


def test_new_limits_apply_to_the_running_process(atenea):
    atenea.start(process("a", "trap '' TERM; exec sleep 600", stop_grace="10m"))
    atenea.wait("a")
    limits = {"stop_grace": "50ms", "max_memory": "1KiB", "restart_limit": 0}
    atenea.settings(process("a", "trap '' TERM; exec sleep 600", **limits))
    assert atenea("reload").stdout.split() == ["update", "processes/a"]
    assert "max_memory" in atenea.wait("a", "down")["reason"]


def test_watch_restarts_on_a_change_and_only_then(atenea):
    (conf := atenea.dir / "caf\udce9/deep").mkdir(parents=True)  # A name that is not UTF-8
    (atenea.dir / "conf").symlink_to(conf.parent)
    atenea.start(process("tree", watch=["conf/"]), process("file", watch=["app.ini"]))
    tree, file = atenea.wait("tree")["pid"], atenea.wait("file")["pid"]
    core = psutil.Process(atenea.status()["pid"])

    def save_until_restarted(path, name, pid):
        # Nothing says when the watch is set up, so save again until a save is seen.
        def restarted(status):
            path.write_text(os.urandom(4).hex())
            return atenea.node(name, status)["pid"] not in (pid, None)

        atenea.until(restarted)

    save_until_restarted(conf / "x.conf", "tree", tree)
    assert atenea.node("file")["pid"] == file
    (conf / "\udcff").touch()
    eventually(lambda: any("xFF changed" in (e["reason"] or "") for e in atenea.events("tree")))
    save_until_restarted(atenea.dir / "app.ini", "file", file)
    assert any("app.ini changed" in (event["reason"] or "") for event in atenea.events("file"))
    assert core.is_running()


def test_a_busy_new_listen_port_is_reported_and_spares_the_process(atenea):
    atenea.start(server("a"))
    pid = atenea.wait("a")["pid"]
    with socket.create_server(("127.0.0.1", port := free_port())):
        atenea.settings(server("a", listen=port))
        assert f"cannot listen on port {port}" in atenea("reload").stderr
    assert (atenea.node("a")["pid"], atenea.status()["light"]) == (pid, "amber")


def test_a_removed_need_outlasts_its_dependent_and_delays_no_newcomer(atenea):
    slow = "trap 'until [ -e new ]; do sleep 0.02; done; echo app >> order; exit' TERM; "
    loop = "echo up; while :; do sleep 0.02; done"
    up = {"ready": {"log": "up"}}
    db = process("db", "trap 'echo db >> order; exit' TERM; " + loop, **up)
    atenea.start(db, process("app", slow + loop, needs=["db"], stop_grace="20s", **up))
    atenea.wait("app")
    atenea.settings(process("app"), process("new", "touch new; sleep 600"))
    atenea("reload")
    assert atenea.lines("order", 2) == ["app", "db"]


def test_a_shorter_ready_timeout_applies_to_a_start_under_way(atenea):
    waiting = {"ready": {"log": "never"}, "restart_limit": 0}
    atenea.start(process("a", **waiting))
    atenea.wait("a", "starting", other_than=None)
    atenea.settings(process("a", ready_timeout="10ms", **waiting))
    atenea("reload")
    assert "ready_timeout" in atenea.wait("a", "down")["reason"]


def test_check_and_reload_mean_the_file_that_the_service_runs_on(atenea):
    (named := atenea.home / "named.toml").write_text(text(process("a")))
    atenea.start(env={"ATENEA_CONFIG": str(named)})
    assert "nothing changes" in atenea("config", "check").stdout
    assert str(named) in atenea("--config", atenea.config, "reload", code=2).stderr
