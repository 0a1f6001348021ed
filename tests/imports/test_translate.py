import random

import pytest

from atenea.imports.quoting import filled, reference
from atenea.imports.translate import translate
from atenea.settings import load
from atenea.settings.environment import substitute
from atenea_wire.failure import Failure


@pytest.mark.parametrize("ending", ["", "\n# no newline", "\n[logs]\nkeep = 1"])
def test_the_output_can_follow_any_settings_file(tmp_path, ending):
    (tmp_path / "Procfile").write_text("web: serve $PORT")
    twice = "".join(translate(str(tmp_path / "Procfile"), p).toml for p in ("one", "two."))
    settings = load.parse(load.read(None).split("\n\n")[0] + ending + twice, None)
    assert list(settings.processes) == ["one-web", "two.web"]


def test_control_characters_reach_neither_the_terminal_nor_the_toml_syntax(tmp_path):
    directory = tmp_path / "a\n[core]\x1b[31m"
    directory.mkdir()
    (directory / "Procfile").write_text("x\x07\x7fy: echo \x1b\x9b\u202e.")
    result = translate(str(directory / "Procfile"))
    assert (result.toml.replace("\n", "") + "".join(result.notes)).isprintable()
    (process,) = load.parse(load.read(None) + result.toml, None).processes.values()
    assert (process.run, process.cwd) == ("echo \x1b\x9b\u202e.", str(directory))


def test_any_text_is_read_back_as_itself():
    pieces = ["$", "{", "}", "${", "${A}", "{{port}}", "{{each}}", ":-", "a", reference("A")]
    chance = random.Random(7)
    for _ in range(3000):
        text = "".join(chance.choices(pieces, k=chance.randint(1, 7)))
        written = filled(text)
        assert "{{port}}" not in written
        assert "{{each}}" not in written
        assert substitute(written, {"A": "<a>"}) == text.replace(reference("A"), "<a>")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("compose.yml", b"version: '3'\n", "reads a Procfile, a supervisord.conf or"),
        ("stack", b"services:\n  db:\n    image: x\n", "reads a Procfile, a supervisord.conf or"),
        ("Procfile", b"# nothing\n", "nothing to import"),
        ("Procfile", "web: x".encode("utf-16"), "not UTF-8"),
        ("Procfile", "web: x".encode("utf-16-le"), "NUL"),
        ("Procfile", "".join(f"p{n}: x\n" for n in range(10_001)).encode(), "limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_are_refused_by_name(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(Failure, match=message) as refusal:
        translate(str(tmp_path / name))
    assert str(tmp_path / name) in refusal.value.message


def test_a_prefix_that_cannot_begin_an_id_is_refused():
    with pytest.raises(Failure, match="--prefix 'a b'"):
        translate("Procfile", "a b")
