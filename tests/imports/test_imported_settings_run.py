"""Import as a user would, and watch what the real processes receive."""

import json
import sys

import pytest

from harness import PROGRAMS, ask, eventually
from in_process import here

RECORDER = """\
import json, os, sys, time
with open(sys.argv[1] + ".json", "w") as file:
    seen = {"args": sys.argv[2:], "env": dict(os.environ), "umask": os.umask(0)}
    print(json.dumps(seen), file=file)
time.sleep(600)
"""


@pytest.fixture
def app(atenea):
    """Its name holds what a shell, a glob and Atenea's own references would each misread."""
    directory = atenea.home / "my ${app} [1]"
    directory.mkdir()
    (directory / "record").write_text(f"#!{sys.executable} -IS\n{RECORDER}")
    (directory / "record").chmod(0o755)
    return directory


def import_and_run(atenea, file, env=None):
    here(atenea, "config", "init")
    done = atenea("config", "import", file, env=env)
    with atenea.config.open("a") as settings:
        settings.write(done.stdout)
    here(atenea, "config", "check")
    atenea.start(env=env)
    return done.stderr


def recorded(directory, name):
    path = directory / f"{name}.json"
    eventually(lambda: path.exists() and path.read_text().endswith("\n"))
    return json.loads(path.read_text())


def test_an_imported_procfile_runs_as_it_did(atenea, app):
    (app / ".env").write_text("GREETING='good day'\n")
    (app / "Procfile").write_text(
        f"api: test -e migrated && exec {sys.executable} -IS {PROGRAMS}/server.py $PORT\n"
        "release: echo done >> migrated\n"
        "web: exec ./record web\n"
        """mail: exec ./record mail "$GREETING" ${COPIES:-3} '{{port}} {{each}} #1'\n"""
    )
    import_and_run(atenea, app / "Procfile")
    assert ask(atenea.wait("api")["port"]).isdigit()
    assert atenea.wait("web")["port"] == int(recorded(app, "web")["env"]["PORT"])
    assert atenea.wait("mail")["port"] is None
    assert recorded(app, "mail")["args"] == ["good day", "3", "{{port}} {{each}} #1"]
    assert (app / "migrated").read_text() == "done\n"


def test_an_imported_supervisord_conf_runs_as_it_did(atenea, app):
    (app / "conf.d").mkdir()
    (app / "supervisord.conf").write_text(
        '[supervisord]\nenvironment=ZONE="north"\n[include]\nfiles=%(here)s/conf.d/*\n'
        "[program:plain]\n"
        "command=./record plain %(ENV_ONE)s $%(ENV_ONE)s '${A} {{port}}' 9%%\n"
        'environment=KEPT="${A}{{each}}",JOINED="%(ENV_ONE)s,x"\n'
        "[program:split]\ncommand=./record split %(ENV_MANY)s '%(ENV_MANY)s'\numask=077\n"
        'environment=MANY="%(ENV_MANY)s more"\n'
        "[program:script]\ncommand=sh -c \"exec ./record script '%(ENV_MANY)s {{port}}'\"\n"
        '[program:setup]\ncommand=sh -c "echo ran >> setup.out"\nstartsecs=0\nautorestart=no\n'
    )
    (app / "conf.d/spare").write_text(
        "[program:spare]\ncommand=sleep 600\nautostart=false\nuser=daemon\n"
        "[group:cold]\nprograms=spare\n"
    )
    notes = import_and_run(atenea, app / "supervisord.conf", {"ONE": "1", "MANY": "a *"})
    assert "cold-spare: user: not carried" in notes

    plain, split = recorded(app, "plain"), recorded(app, "split")
    assert plain["args"] == ["1", "$1", "${A} {{port}}", "9%"]
    assert (
        plain["env"].items() >= {"ZONE": "north", "KEPT": "${A}{{each}}", "JOINED": "1,x"}.items()
    )
    assert (split["args"], split["umask"]) == (["a", "*", "more", "a * more"], 0o077)
    assert recorded(app, "script")["args"] == ["a * {{port}}"]
    atenea.wait("setup")
    assert (app / "setup.out").read_text() == "ran\n"
    assert atenea.node("cold-spare")["state"] == "stopped"
    atenea("start", "cold-*")
    assert atenea.node("cold-spare")["state"] == "ready"


def test_a_refused_file_appends_nothing(atenea, app):
    (app / "a.conf").write_text("[program:good]\ncommand=x\n[program:bad]\ncommand=%d\n")
    done = here(atenea, "config", "import", app / "a.conf", code=2)
    assert (done.stdout, "[program:bad]" in done.stderr) == ("", True)
