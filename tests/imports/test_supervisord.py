import pytest

from atenea.imports.translate import translate
from atenea.settings import load
from atenea_wire.failure import Failure


@pytest.fixture
def imported(tmp_path):
    def run(text):
        (tmp_path / "site.conf").write_bytes(text.encode())
        result = translate(str(tmp_path / "site.conf"))
        return load.parse(load.read(None) + result.toml, None).processes, "\n".join(result.notes)

    return run


def program(*options):
    return "\n".join(["[program:p]", "command=serve", *options, ""])


def test_unwritten_options_take_supervisords_defaults(imported, tmp_path):
    p = imported(program())[0]["p"]
    assert (p.lifecycle, p.restart_limit, p.stable_after, p.stop_grace) == ("persistent", 3, 1, 10)
    assert (p.argv, p.cwd, str(p.stop_signal), p.needs) == (("serve",), str(tmp_path), "TERM", ())


def test_comments_repeats_and_continuations_read_as_in_supervisord(imported):
    text = (
        "\ufeff[program:p]\r\ncommand = serve a;b 'c d' 5%% ; why\r\n\t--more  # why\r\n"
        "StopSignal: quit\r\nstopwaitsecs=1\r\n[program:p]\r\nstopwaitsecs=30\r\n"
    )
    p = imported(text)[0]["p"]
    assert p.argv == ("serve", "a;b", "c d", "5%", "--more")
    assert (str(p.stop_signal), p.stop_grace) == ("QUIT", 30)


@pytest.mark.parametrize(
    ("options", "lifecycle", "retries", "named"),
    [
        ("autorestart=true startretries=9", "persistent", 9, ""),
        ("autorestart=true startretries=0", "persistent", 1, "startretries"),
        ("autorestart=true startsecs=0", "persistent", 3, ""),
        ("autorestart=false", "persistent", 0, "never retried"),
        ("autorestart=false startsecs=0", "once", 0, "a job"),
        ("startsecs=0", "once", 3, "a job"),
        ("startsecs=0 exitcodes=2", "persistent", 3, "exitcodes"),
        ("exitcodes=0,2", "persistent", 3, "autorestart=unexpected"),
        ("autostart=off", "on_demand", 3, ""),
        ("autostart=false autorestart=false startsecs=0", "on_demand", 0, "never retried"),
    ],
)
def test_restart_options_choose_the_lifecycle(imported, options, lifecycle, retries, named):
    processes, notes = imported(program("stopwaitsecs=0", *options.split()))
    assert (processes["p"].lifecycle, processes["p"].policy.restart_limit) == (lifecycle, retries)
    assert named in notes


def test_copies_and_groups_are_named_for_globs(imported):
    processes, notes = imported(
        "[program:mail]\ncommand=send %(process_num)02d/%(numprocs)d %(group_name)s\n"
        "numprocs=2\nnumprocs_start=7\nprocess_name=%(program_name)s_%(process_num)s\n"
        "[program:shard]\ncommand=x\nnumprocs=2\nprocess_name=%(process_num)d\n"
        "[program:jobs-ui]\ncommand=x\n[program:off]\ncommand=x\nnumprocs=0\n"
        "[group:jobs]\nprograms=mail\n"
    )
    assert list(processes) == ["jobs-mail_7", "jobs-mail_8", "shard-0", "shard-1", "jobs-ui"]
    assert processes["jobs-mail_8"].args == ("08/2", "jobs")
    assert "[program:off]: not carried" in notes
    assert "[program:jobs-ui]: not in the group jobs" in notes


def test_environments_layer_and_feed_the_command(imported):
    processes, _ = imported(
        '[supervisord]\nenvironment=A="1",B=base,SHARE="5%%%%"\n'
        "[program:p]\ncommand=serve %(ENV_A)s %(ENV_FLAGS)s %(ENV_OUTER)s\n"
        'environment=B=\'x,y=z\',\n  FLAGS="-a -b",PATH=/opt/bin:%(ENV_PATH)s,EMPTY="",\n'
    )
    assert processes["p"].args == ("1", "-a", "-b", "${OUTER}")
    assert processes["p"].env == {
        "A": "1",
        "B": "x,y=z",
        "SHARE": "5%",
        "FLAGS": "-a -b",
        "PATH": "/opt/bin:${PATH}",
        "EMPTY": "",
    }


def test_includes_merge_and_each_has_its_own_here(imported, tmp_path):
    (tmp_path / "conf.d").mkdir()
    (tmp_path / "conf.d/a.ini").write_text(
        "[program:a]\ncommand=./bin/a\ndirectory=%(here)s\n"
        "[program:p]\nstartretries=8\n[include]\nfiles=deeper\n"
    )
    processes, notes = imported(
        program("directory=%(here)s/run")
        + "[DEFAULT]\nstopwaitsecs=4\n[include]\nfiles=%(here)s/conf.d/*.ini *.conf\n  gone/*\n"
    )
    a, p = processes["a"], processes["p"]
    assert (a.command, a.cwd, a.stop_grace) == (f"{a.cwd}/bin/a", f"{tmp_path}/conf.d", 4)
    assert (p.cwd, p.restart_limit) == (f"{tmp_path}/run", 8)
    assert "gone/*: not carried" in notes
    assert "a.ini: not carried: supervisord does not follow it" in notes


def test_supervisords_own_directory_is_the_default_cwd(imported):
    assert imported("[supervisord]\ndirectory=/srv\n" + program())[0]["p"].cwd == "/srv"


def test_a_number_from_the_environment_is_read_now(imported, monkeypatch):
    text = program("startretries=%(ENV_TRIES)s")
    monkeypatch.delenv("TRIES", raising=False)
    with pytest.raises(Failure, match="startretries: depends on TRIES, which is not set"):
        imported(text)
    monkeypatch.setenv("TRIES", "6")
    processes, notes = imported(text)
    assert processes["p"].restart_limit == 6
    assert "startretries: fixed at what TRIES held" in notes


def test_all_that_is_left_out_is_named_and_no_value_is(imported, monkeypatch):
    monkeypatch.setenv("KEY", "hunter2")
    processes, notes = imported(
        "[supervisord]\nminprocs=9\n[inet_http_server]\npassword=hunter2\n"
        "[eventlistener:mailer]\ncommand=x hunter2\n[fcgi-program:php]\ncommand=x\n[odd]\n"
        "[group:g]\nprograms=p,php\npriority=1\n"
        + program("user=www", "after=hunter2", "stderr_logfile=x", "environment=K=%(ENV_KEY)s")
    )
    assert list(processes) == ["g-p"]
    sections = ("inet_http_server", "mailer", "php", "[odd]")
    for named in (*sections, "minprocs", "priority", "user", "after", "stderr_logfile"):
        assert named in notes
    assert "hunter2" not in notes + repr(processes)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("hunter2\n" + program(), "line 1 comes before any"),
        (program("hunter2"), "line 3 is not a"),
        ("[program:p]\nuser=x", "[program:p]: command: missing"),
        ("[program:p]\ncommand=sh -c 'hunter2 ; b'", "begins a comment"),
        ("[program:p]\ncommand=date +%F hunter2", "write %% for a percent sign"),
        ("[program:p]\ncommand=%(nobody)s", "%(nobody) is not a name"),
        ("[program:p]\ncommand=%(ENV_N)d", "write %(ENV_N)s"),
        (program("environment=A=hunter2 B=2"), "environment: not a list of pairs"),
        (program('environment=A="hunter2'), "a quote is not closed"),
        (program("autostart=hunter2"), "autostart: must be true or false"),
        (program("stopsignal=hunter2"), "stopsignal: must be a signal"),
        (program("numprocs=2"), "process_name: must hold"),
        (program("numprocs=99999999"), "above the limit of 10,000"),
        (program() + "[group:g]\nprograms=q", '"q" is not declared'),
        ("[supervisord]\n[include]\nfiles=none/*", "nothing to import"),
    ],
)
def test_a_bad_file_is_refused_by_its_cause_and_never_quoted(imported, text, message):
    with pytest.raises(Failure) as refusal:
        imported(text)
    assert message in refusal.value.message
    assert "hunter2" not in refusal.value.message
