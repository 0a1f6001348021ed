import subprocess

import pytest

from atenea.imports.translate import translate
from atenea.settings import load
from atenea_wire.failure import Failure


@pytest.fixture
def imported(tmp_path):
    def run(text, name="Procfile", prefix=""):
        (tmp_path / name).write_bytes(text.encode())
        result = translate(str(tmp_path / name), prefix)
        return load.parse(load.read(None) + result.toml, None).processes, "\n".join(result.notes)

    return run


def test_each_line_reaches_the_shell_unchanged(imported, tmp_path):
    line = """echo "n=${N:-4} #2 a: b" '\\n' | tr a b && exec sleep 9"""
    processes, notes = imported(f"# about: this\n\nclock:{line}\n")
    assert list(processes) == ["clock"]
    clock = processes["clock"]
    assert clock.argv == ("/bin/sh", "-c", line)
    assert (clock.cwd, clock.env_file, clock.port) == (str(tmp_path), None, None)
    assert notes == ""


def test_release_runs_once_before_the_rest_wherever_it_stands(imported):
    processes, _ = imported("mail: ./mail\nrelease: ./migrate\ncron: ./cron\n", prefix="shop")
    assert {id_: (p.lifecycle, p.needs) for id_, p in processes.items()} == {
        "shop-mail": ("persistent", ("shop-release",)),
        "shop-release": ("once", ()),
        "shop-cron": ("persistent", ("shop-release",)),
    }


@pytest.mark.parametrize(
    ("line", "port_variable", "probed"),
    [
        ("web: serve -b :$PORT", "{{port}}", True),
        ("api: serve ${PORT:-3000}", "{{port}}", True),
        ("api: PORT=$PORT npm start", "{{port}}", True),
        ("web: DB_PORT=5432 serve $PORT", "{{port}}", True),
        ("web: node server.js", "{{port}}", False),
        ("web: bin/rails server -p 3000", None, False),
        ("web: env PORT=3000 npm start", None, False),
        ("web: PORT=3000 serve $PORT", "3000", False),
        ("mail: send $PORTAL $SMTP_PORT", None, False),
    ],
)
def test_a_port_is_probed_only_where_the_line_uses_it(imported, line, port_variable, probed):
    (process,) = imported(line)[0].values()
    assert dict(process.env).get("PORT") == port_variable
    assert (process.port is not None and process.ready is None) == probed


def test_dot_env_is_referred_to_and_its_port_goes_to_web(imported, tmp_path):
    (tmp_path / ".env").write_text("export TOKEN=hunter2\nPORT=4100\n")
    processes, notes = imported("api: serve $PORT\nweb: serve $PORT\n", name="Procfile.dev")
    assert {p.env_file for p in processes.values()} == {str(tmp_path / ".env")}
    assert (processes["api"].port, processes["web"].port) == (0, 4100)
    assert "hunter2" not in notes + repr(processes)


def test_what_is_left_out_is_named_without_its_text(imported, tmp_path):
    (tmp_path / ".env").write_text("hunter2 hunter2\n")
    (tmp_path / ".foreman").write_text("port: 3000\n")
    processes, notes = imported("a: true\nTOKEN=hunter2:x\nidle:\n")
    assert list(processes) == ["a"]
    for named in ("line 2: not carried", '"idle" has no command', ".foreman", ".env: line 1"):
        assert named in notes
    assert "hunter2" not in notes


def test_a_final_backslash_continues_the_line(imported):
    processes, _ = imported("a: echo one \\\n   two:2\nb: echo \\\\\nc: true")
    assert list(processes) == ["a", "b", "c"]
    assert subprocess.check_output(processes["a"].argv) == b"one two:2\n"


def test_a_windows_file_reads_like_a_clean_one(imported):
    assert imported("\ufeffa: one  \r\n\r\n  b :\ttwo\r\n") == imported("a: one\nb: two\n")


def test_names_become_distinct_ids_and_a_valid_name_keeps_its_own(imported):
    processes, notes = imported("a/b: 1\na-b: 2\na-b-2: 3\ncafé: 4\n日本: 5\n")
    runs = {id_: p.run for id_, p in processes.items()}
    assert runs == {"a-b-3": "1", "a-b": "2", "a-b-2": "3", "cafe": "4", "unnamed": "5"}
    assert 'a-b-3: renamed from "a/b"' in notes
    assert 'cafe: renamed from "café"' in notes


def test_a_name_written_twice_is_refused(imported):
    with pytest.raises(Failure, match='line 2: "web" is declared twice'):
        imported("web: one\nweb: two\n")
