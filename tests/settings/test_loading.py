import math
import os
import random

import pytest
import tomli_w

from atenea.settings import load, show
from atenea.settings.launch import Launch
from atenea.settings.processes import Process
from atenea.settings.schema import Core, Logs
from atenea.settings.values import Delay, Size, format_duration
from atenea_wire.failure import Failure, Kind
from harness import ROOT, block, process

CONTRACT = 'contract = "3.6.0"\n'


def parse(*blocks):
    return load.parse(CONTRACT + "\n".join(blocks), "/etc/x/atenea.toml")


def refusal(text):
    with pytest.raises(Failure) as caught:
        load.parse(text, "/x.toml")
    assert caught.value.kind is Kind.INVALID_INPUT
    assert caught.value.message.startswith("settings /x.toml: ")
    return caught.value.message.removeprefix("settings /x.toml: ")


@pytest.mark.parametrize("version", ["3.0.0", "3.6.0", "3.6.9"])
def test_an_equal_major_and_no_newer_minor_loads(version):
    assert load.parse(f'contract = "{version}"', None).processes == {}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "the contract line is missing"),
        ("contract = 3.6", "is not a version"),
        ('contract = "3.7.0"', "upgrade Atenea"),
        ('contract = "4.0.0"', "contract 4.0.0 is not supported by this core (3.6.0)"),
        ('contract = "2.9.0"', 'write contract = "3.6.0"'),
        ("contract = “3.6.0”", "\\u201c"),
    ],
)
def test_any_other_contract_is_refused(text, message):
    assert message in refusal(text)


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        (process("a", depends_on=["b"]), 'did you mean "needs"?'),
        (process("a", command=["ls", "-l"]), "the program's arguments go in `args`"),
        ('[[mcp_server]]\nid = "a"\ncommand = "npx"\nargs = ["b"]', 'command = ["PROGRAM", '),
    ],
)
def test_the_habits_of_other_tools_are_told_what_to_write(text, hint):
    assert hint in refusal(CONTRACT + text)


def test_unknown_keys_are_refused_together_with_their_paths_and_the_nearest_key():
    text = CONTRACT + "zebra = 1\n[logs]\nkep = 1\n" + process("web", ready={"htp": "x"})
    assert refusal(text) == (
        'unknown key(s): logs.kep (did you mean "keep"?), '
        'process.ready.htp (in process "web"; did you mean "http"?), zebra'
    )


@pytest.mark.parametrize(
    ("blocks", "message"),
    [
        ('[[process]]\nid = "a"\nrun = "x"', 'process "a": lifecycle: write "persistent"'),
        ('[[process]]\nrun = "x"', "process #1: missing key `id`"),
        ('[process]\nid = "a"', "process: expected `list`, got `table`"),
        (process("a/b"), "id: use letters"),
        (block("process", id="a", lifecycle="once"), "write either `command`"),
        (block("process", id="a", lifecycle="once", run="x", command="x"), "write either"),
        (process("a", args=["x"]), "either `command`, with its `args`, or `run`"),
        (process("a", stop_grace=5), 'process "a": stop_grace: 5 is not a duration'),
        (process("a", stop_grace="1d"), "'1d' is not a duration"),
        (process("a", stop_grace="0s"), "must be above zero"),
        (process("a", restart_limit=-1), "restart_limit: expected `integer` >= 0"),
        (process("a", max_memory="lots"), "is not a size"),
        (process("a", stop_signal="LOUD"), "is not a signal"),
        (process("a", port=70000), "70000 is not a port"),
        (process("a", env=["NOVALUE"]), "entry 1 is not of the form NAME=value"),
        (process("a", "echo \0"), "NUL"),
        (process("a", "echo {{each}}"), "has no `each`"),
        (process("a", each=[]), "each: write a list"),
        (process("a", idle_timeout="1m"), "idle_timeout applies only"),
        (process("a", check_every="1s"), "check_every needs"),
        (process("a", listen=8000), "listen needs a port to relay to"),
        (process("a", lifecycle="once", ready={"log": "x"}), "ready does not apply"),
        (process("a", ready={"log": "x", "tcp": 1}), "exactly one of"),
        (process("a", ready={"http": "localhost"}), "must begin with http"),
        (process("a") + process("a"), 'process "a" is declared twice'),
        (process("a", each=["1"]) + process("a"), 'process "a" is declared twice'),
        (process("a", each=["1", "2"], port=80), "port 80 is both"),
        (process("cache") + process("a", needs=["cach"]), 'not declared; did you mean "cache"?'),
        (process("a", needs=["b"]) + process("b", needs=["a"]), "in a cycle: a -> b -> a"),
        (process("a", needs=["a"]), "in a cycle: a -> a"),
        (process("a", each=list(range(10_001))), "the limit is 10,000"),
        (process("a", "x" * 20_000, each=list(range(1000))), "copies make the file larger than"),
        (
            process("a", each=list(range(1001)))
            + process("b", each=list(range(1000)), needs=["a"]),
            "there are 1,001,000, and the limit is 1,000,000",
        ),
        (process("a", stop_grace="9" * 20_000), "99 is not a duration"),
        ("".join(f"key{number} = 1\n" for number in range(5000)), "and perhaps more"),
        ('extends = "other"', "extends: 'other' is not one of \"builtin\""),
        (
            '[[mcp_server]]\nid = "a"\ncommand = ["a"]\nexpose = "yes"',
            'mcp_server "a": expose: \'yes\' is not one of "off", "on", "raw"',
        ),
        ("[a.b]\n[a.b]", "line 3: [a.b] is declared twice; move these keys under the first"),
        (process("a", " "), "run: it is blank"),
    ],
    ids=lambda value: value[-40:],
)
def test_a_bad_block_is_refused_with_its_cause(blocks, message):
    assert message in refusal(CONTRACT + blocks)


def test_a_file_above_the_limit_is_refused_unread(tmp_path):
    with (file := tmp_path / "big.toml").open("w") as sparse:
        sparse.truncate(1 << 36)
    with pytest.raises(Failure, match="larger than the limit of 16 MiB"):
        load.load(str(file))


def test_a_file_saved_on_windows_reads_like_a_clean_one(tmp_path):
    clean = load.load(str(ROOT / "examples/build-machine.toml"))
    (file := tmp_path / "a.toml").write_bytes(clean.text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert load.load(str(file)).processes == clean.processes
    file.write_bytes(clean.text.encode("utf-16"))
    with pytest.raises(Failure, match="save the file as UTF-8"):
        load.load(str(file))


def test_extends_merges_tables_and_replaces_blocks_by_id(tmp_path, monkeypatch):
    (builtin := tmp_path / "builtin.toml").write_text(
        CONTRACT + '[logs]\nkeep = 7\nmax_size = "1MiB"\n' + process("kept") + process("a", port=1)
    )
    monkeypatch.setattr(load, "BUILTIN_PATH", str(builtin))
    extended = parse('extends = "builtin"', "[logs]\nkeep = 1", process("a"))
    assert (extended.file.logs.keep, extended.file.logs.max_size) == (1, 1 << 20)
    assert {name: block.port for name, block in extended.processes.items()} == {
        "kept": None,
        "a": None,
    }
    assert list(parse(process("a")).processes) == ["a"]


def test_each_is_filled_in_everywhere_and_the_plain_id_means_all():
    settings = parse(
        process("db", "db {{each}}", each=["1", 2], port="600{{each}}", env={"N": "{{each}}"}),
        process("web", needs=["db"]),
        process("pair", each=["1"], needs=["db-{{each}}"]),
    )
    second = settings.processes["db-2"]
    assert (second.run, second.port, second.env) == ("db 2", 6002, {"N": "2"})
    assert settings.processes["web"].needs == ("db-1", "db-2")
    assert settings.processes["pair-1"].needs == ("db-1",)


def test_an_omitted_list_is_the_default_and_an_empty_one_is_empty():
    def lists(settings):
        table = settings.file.orchestrator
        return settings.sensitive, table.runners, table.local.skip_dirs, table.omp.implementations

    assert all(lists(omitted := parse("[security]", "[orchestrator.local]")))
    assert omitted.file.orchestrator.effects == omitted.file.capability == ()
    emptied = "security.sensitive = []\n[orchestrator]\nrunners = []\nlocal.skip_dirs = []"
    for start in ("", 'extends = "builtin"'):
        assert not any(lists(parse(start, emptied, "omp.implementations = []")))


def test_any_value_under_any_key_loads_and_shows_or_is_refused():
    odd = ["", " ", 0, -1, 2**63 - 1, 1.5, math.nan, True, [], {}, [""], [{}], "\0", "${", "1ns"]
    chance = random.Random(1)
    for _ in range(80):
        document = {"contract": "3.6.0", "process": [{"id": "a", "lifecycle": "once", "run": "a"}]}
        name, kind = chance.choice([("process", Process), ("logs", Logs), ("core", Core)])
        table = document["process"][0] if name == "process" else document.setdefault(name, {})
        table[chance.choice(kind.__struct_fields__)] = chance.choice(odd)
        try:
            settings = load.parse(tomli_w.dumps(document), None)
        except Failure:
            continue
        again = load.parse(tomli_w.dumps(show.effective(settings)), None)
        assert show.effective(again) == show.effective(settings)


def test_the_defaults_of_a_process():
    usual = parse(process("a", lifecycle="on_demand")).processes["a"].policy
    assert (usual.restart_limit, usual.stable_after_s) == (2, 30)
    assert (usual.ready_timeout_s, usual.idle_timeout_s, usual.revive_after_s) == (60, 300, None)


def test_working_directory_is_another_name_for_a_servers_cwd():
    written = block("mcp_server", id="a", command=["a"], working_directory="sub")
    assert parse(written).servers["a"].cwd == "sub"


def test_a_job_has_no_timeout_and_no_retry_unless_they_are_written():
    written = {"ready_timeout": "1s", "restart_limit": 1}
    jobs = parse(process("a", lifecycle="once"), process("b", lifecycle="once", **written))
    policies = [job.policy for job in jobs.processes.values()]
    assert [(p.ready_timeout_s, p.restart_limit) for p in policies] == [(None, 0), (1, 1)]


def test_an_empty_duration_means_the_default():
    assert parse(process("a", stop_grace="")).processes["a"].stop_grace == 5


@pytest.mark.parametrize(
    ("written", "seconds", "printed"),
    [("1h30m", 5400, "1h30m0s"), ("2.5s", 2.5, "2.5s"), ("80ms", 0.08, "80ms"), ("0", 0, "0s")],
)
def test_durations(written, seconds, printed):
    assert Delay.parse(written) == seconds
    assert format_duration(seconds) == printed


@pytest.mark.parametrize(("written", "size"), [("1.5KiB", 1536), ("2 GB", 2e9), (4096, 4096)])
def test_sizes(written, size):
    assert Size.parse(written) == size


def launched(directory="/etc/x", environment=(), **keys):
    block = parse(process("a", **keys)).processes["a"]
    launch = Launch(block, str(directory), dict(environment), {"a": 81, "my-db": 82})
    return launch.command(block.argv)


def test_references_are_filled_in_but_never_into_a_shell_script():
    environment = {"A": "$(reboot)", "EMPTY": ""}
    args = ["${A}", "${EMPTY:-d}", "$${A}", "$A", "{{port}}", "${ATENEA_PORT_MY_DB}"]
    command = launched(environment=environment, command="tool", args=args, cwd="${B:-sub}")
    assert command.argv == ["tool", "$(reboot)", "d", "${A}", "$A", "81", "82"]
    assert command.cwd == "/etc/x/sub"
    assert launched(cwd="~/sub").cwd == os.path.expanduser("~/sub")
    assert launched(environment=environment, run="echo ${A} {{port}}").argv[-1] == "echo ${A} 81"


@pytest.mark.parametrize(
    ("argv", "filled"),
    [
        (["sh", "-ec", "${A}", "${A}"], ["sh", "-ec", "${A}", "a"]),
        (["nice", "/bin/bash", "-o", "pipefail", "-c", "${A}"], None),
        (["bash", "-c", "-eo", "pipefail", "${A}"], None),
        (["bash", "run.sh", "-c", "${A}"], ["bash", "run.sh", "-c", "a"]),
        (["nginx", "-c", "${A}"], ["nginx", "-c", "a"]),
    ],
)
def test_a_shells_script_is_told_from_other_arguments(argv, filled):
    assert launched(environment={"A": "a"}, command=argv[0], args=argv[1:]).argv == (filled or argv)


def test_env_outranks_env_file_which_outranks_the_service(tmp_path):
    (file := tmp_path / ".env").write_bytes(
        b"\xef\xbb\xbfA=file\r\n# note\r\nexport B = 'two words'\r\nC=${A}\r\n"
    )
    keys = {"env_file": ".env", "env": {"B": "${B}!", "N": 1}}
    env = launched(tmp_path, {"A": "service", "Z": "service"}, **keys).env
    assert [env[name] for name in "ABCNZ"] == ["file", "two words!", "${A}", "1", "service"]
    file.write_text("A=1\nsecret words\n")
    with pytest.raises(Failure, match=r"line 2 is not of the form NAME=value$"):
        launched(tmp_path, **keys)
