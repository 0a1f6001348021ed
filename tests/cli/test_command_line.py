import os
import stat
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import typer

from atenea import names
from atenea.cli import app, main, thin
from atenea_wire.failure import Failure
from atenea_wire.messages import Named
from harness import COMMAND, alive, process, walk
from in_process import here, json_here
from manual.pages import commands


@pytest.mark.parametrize("words", [[], ["-h"], ["--help"], ["-help"], ["config"], ["stop", "-h"]])
def test_asking_for_help_prints_the_usage(atenea, words):
    assert here(atenea, *words).stdout.startswith("Usage: atenea")


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        (["statsu"], 2, "invalid_input: no such command 'statsu'"),
        (["status", "--jsno"], 2, "invalid_input: no such option: --jsno"),
        (["restart"], 2, "invalid_input: restart needs a NAME"),
        (["signal", "LOUD", "a"], 2, "invalid_input: 'LOUD' is not a signal"),
        (["logs", "a", "-n", "-1"], 2, "invalid_input: invalid value"),
        (["--config"], 2, "invalid_input: --config needs a PATH"),
        (["--config", "absent.toml", "run"], 3, "not_found: settings "),
        (["run", "-detach", "-config=absent.toml"], 3, "not_found: settings "),
        (["reload"], 4, "unavailable: the service is not running"),
    ],
)
def test_errors_name_their_kind_and_set_the_exit_code(atenea, words, code, message):
    done = atenea(*words, code=code) if "run" in words else here(atenea, *words, code=code)
    assert done.stderr.startswith(f"atenea: {message}")


@pytest.mark.parametrize(
    "words",
    [
        ["status"],
        ["--config", "x", "status", "--json", "a", "--check", "b*"],
        ["restart", "a", "--json"],
        ["start", "a"],
        ["stop", "a", "b"],
        ["reload", "--json"],
    ],
)
def test_the_shortcut_and_typer_make_the_same_request(monkeypatch, words):
    made = []
    monkeypatch.setattr(thin, "relay", lambda op, **fields: made.append((op, fields)) or 0)
    assert main._shortcut(words) == app.run(words) == 0
    assert app.run([word.replace("--", "-") for word in words]) == 0
    assert made[0] == made[1] == made[2]


def test_frequent_commands_import_only_pyzmq_and_the_core_never_imports_typer(atenea):
    atenea.settings(process("a"))
    atenea.env["PYTHONPROFILEIMPORTTIME"] = "1"
    atenea.start()
    for words in (["status"], ["restart", "a"], ["stop", "a"], ["start", "a"]):
        imported = atenea(*words).stderr.split()
        assert "zmq" in imported
        assert not {"typer", "msgspec", "asyncio", "tomli"} & set(imported)
    for words in (["version"], ["traces"], ["signal", "CONT", "a"]):
        imported = atenea(*words).stderr.split()
        assert "typer" in imported and "pydantic" not in imported
    imported = (atenea.home / "service.out").read_text().split()
    assert "uvloop" in imported
    assert not {"typer", "rich", "aiohttp", "duckdb"} & set(imported)


def test_sparing_pydantic_changes_no_value():
    def outcome(param, value):
        try:
            return param.get_runtime_param().coerce(value, param=param, ctx=None)
        except typer.BadParameter as error:
            return error.message

    def outcomes(command):
        for param in command.params:
            for text in ("", " a\udce9 ", "7", "-1"):
                yield outcome(param, (text, "b") if param.multiple or param.nargs < 0 else text)
            yield outcome(param, param.default)
        for below in getattr(command, "commands", {}).values():
            yield from outcomes(below)

    root = typer.main.get_command(app.build())
    checked = list(outcomes(root))
    app._spare_pydantic(root)
    assert list(outcomes(root)) == checked


def test_every_command_that_reports_has_json():
    lacking = {
        " ".join(path)
        for path, command in commands().items()
        if not hasattr(command, "commands") and not any("--json" in p.opts for p in command.params)
    }
    assert lacking == {
        *("run", "shutdown", "use", "wrap", "mcp-exec", "agent-exec"),
        *("config init", "config import", "service install", "service uninstall"),
        *("backup restore", "backup promote", "backup discard"),
    }


KNOWN = [
    Named("atenea", "supervisor"),
    Named("upkeep", "supervisor"),
    Named("upkeep/backup", "upkeep"),
    Named("processes", "supervisor"),
    Named("processes/backup", "process"),
    Named("processes/upkeep", "process"),
    Named("processes/web-1", "process", "web"),
    Named("processes/web-2", "process", "web"),
]


@pytest.mark.parametrize(
    ("name", "selected"),
    [
        ("web-1", ["processes/web-1"]),
        ("processes/backup", ["processes/backup"]),
        ("web", ["processes/web-1", "processes/web-2"]),
        ("processes/web", ["processes/web-1", "processes/web-2"]),
        ("*-[2-9]", ["processes/web-2"]),
        ("b*", ["processes/backup"]),
        ("*/backup", ["upkeep/backup", "processes/backup"]),
        ("upkeep/", ["upkeep"]),
    ],
)
def test_a_name_is_a_path_a_unique_last_segment_a_family_or_a_glob(name, selected):
    assert names.resolve([name, name], KNOWN) == selected


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("backup", "could mean upkeep/backup, processes/backup"),
        ("upkeep", "could mean upkeep/, processes/upkeep"),
        ("wbe-1", 'did you mean "web-1"'),
        ("z*", "nothing matches"),
        ("", "nothing is named"),
    ],
)
def test_a_name_that_selects_nothing_or_too_much_is_refused(name, message):
    with pytest.raises(Failure, match=message):
        names.resolve([name], KNOWN)


def test_one_bad_name_stops_the_whole_command(atenea):
    atenea.start(process("a"))
    pid = atenea.wait("a")["pid"]
    here(atenea, "stop", "a", "b", code=3)
    here(atenea, "stop", "a", "zeromq", code=2)
    here(atenea, "stop", "atenea", code=2)
    assert alive(pid)


def test_signal_reaches_the_leader_in_place(atenea):
    run = "trap 'echo hup >> heard' HUP; echo up; while :; do sleep 0.05; done"
    atenea.start(process("a", run, ready={"log": "up"}), process("b", lifecycle="on_demand"))
    pid = atenea.wait("a")["pid"]
    atenea("signal", "hup", "a")
    assert atenea.lines("heard", 1) == ["hup"]
    assert atenea.node("a")["pid"] == pid
    assert "no process to signal: processes/b" in atenea("signal", "1", "b", code=4).stderr


def test_a_detached_service_answers_at_once_and_shutdown_waits_for_it(atenea):
    atenea.settings(process("a"))
    assert "is running" in atenea("run", "--detach").stdout
    status = atenea.json("status")
    assert (status["running"], status["light"], status["tree"]["path"]) == (True, "green", "atenea")
    shape = {"path", "kind", "state", "pid", "restarts", "reason", "children"}
    assert all(shape <= node.keys() for node in walk(status["tree"]))
    pids = [atenea.wait("a")["pid"], status["pid"], status["parent_pid"]]
    atenea("shutdown")
    assert not any(map(alive, pids))
    assert atenea("shutdown").stdout == "the service is not running\n"
    atenea.settings("typo = 1")
    assert "unknown key(s): typo" in atenea("run", "--detach", code=2).stderr


def test_the_settings_are_looked_up_by_flag_then_variable_then_default(atenea):
    variable = {"ATENEA_CONFIG": "variable.toml"}
    assert here(atenea, "config", "path").stdout == f"{atenea.config}\n"
    assert (
        here(atenea, "config", "path", env={"XDG_CONFIG_HOME": "/x"}).stdout
        == "/x/atenea/atenea.toml\n"
    )
    assert here(atenea, "config", "path", env=variable).stdout == f"{atenea.home}/variable.toml\n"
    assert here(atenea, "config", "path", "--config", "/f", env=variable).stdout == "/f\n"
    here(atenea, "config", "show", env=variable, code=3)
    assert json_here(atenea, "config", "show")["path"] is None


def test_config_init_writes_a_private_valid_file_and_loses_nothing(atenea):
    atenea.dir.rmdir()
    here(atenea, "config", "init")
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (atenea.dir, atenea.config)]
    assert modes == [0o700, 0o600]
    here(atenea, "config", "check")
    atenea.config.write_text("mine")
    assert "--force" in here(atenea, "config", "init", code=2).stderr
    here(atenea, "config", "init", "--force")
    assert (atenea.dir / "atenea.toml.bak").read_text() == "mine"


def test_config_show_fills_in_defaults_hides_values_and_loads_again(atenea):
    atenea.settings(process("a", env={"TOKEN": "s3cret"}, each=["x"], max_memory="2GiB", port=0))
    shown = here(atenea, "config", "show").stdout
    (block,) = tomllib.loads(shown)["process"]
    assert (block["id"], block["ready_timeout"], block["max_memory"]) == ("a-x", "1m0s", "2GiB")
    assert "s3cret" not in shown
    atenea.config.write_text(shown)
    assert here(atenea, "config", "show").stdout == shown


def test_version_names_the_release_and_the_contract(atenea):
    assert here(atenea, "version").stdout.split()[::2] == list(json_here(atenea, "version"))
    assert json_here(atenea, "version")["contract"] == "3.6.0"
    assert atenea("--version").stdout.startswith("atenea ")


def test_bash_completes_commands_and_names(atenea):
    atenea.settings(process("web", each=["1"]), process("db"))
    env = atenea.env | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{atenea.env['PATH']}"}
    show = ["bash", "-c", '"$@" --show-completion; true', "bash", *COMMAND]
    script = subprocess.check_output(show, env=env, text=True)

    def complete(line):
        words = line.split()
        call = f"COMP_WORDS=({line}); COMP_CWORD={len(words) - 1}; _atenea_completion atenea"
        test = f'{script}\n{call}; echo "${{COMPREPLY[@]}}"'
        return subprocess.check_output(["bash", "-c", test], env=env, text=True).split()

    assert complete("atenea resta") == ["restart"]
    assert complete("atenea restart w") == ["web", "web-1"]


def test_a_torn_notebook_is_still_read_and_a_newer_one_is_refused(atenea):
    atenea.state.mkdir(parents=True)
    (notebook := atenea.state / "incidents.jsonl").write_text(
        '{"at": "t", "op": "core.recover", "detail": "d", "pid": 1, "format": 1}\n{"at": "cut'
    )
    assert [found["op"] for found in json_here(atenea, "incidents")] == [
        "core.recover",
        "notebook.torn",
    ]
    notebook.write_text('{"format": 2}\n')
    assert "has format 2" in here(atenea, "incidents", code=4).stderr


def test_config_show_hides_the_secrets_of_a_url(atenea):
    atenea.settings(
        '[[mcp_server]]\nid = "a"\nurl = "https://me:hunter2@localhost/mcp?key=hunter2"',
        '[orchestrator.kivgraph]\nendpoint = "http://me:hunter2@localhost/"',
        process("web", ready={"http": "http://localhost/health?token=hunter2"}),
    )
    shown = here(atenea, "config", "show").stdout
    assert "https://localhost/mcp" in shown
    assert "hunter2" not in shown
