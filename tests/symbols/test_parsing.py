"""The `local` runner's symbols, with the real tree-sitter."""

import ast
import os
import random
import sysconfig
from pathlib import Path

import pytest

from atenea.providers.symbols import grammars, index, trees
from atenea.providers.symbols.grammars import GRAMMARS, declarations
from capability_harness import repository
from harness import eventually, gone
from symbol_harness import Chat, rows, shared

SOURCES = {
    "a.py": (
        "A = B = 1\nif A:\n    c, d = 1, 2\n@deco\nclass K:\n    x: int\n    async def m(self):\n"
        "        self.y = z = 1\n        def inner(): pass\ntype T[V] = list[V]\n",
        "variable A, variable B, variable c, variable d, class K, field K.x, method K.m, "
        "function K.m.inner, type T",
    ),
    "a.go": (
        "package p\nconst (\n\tA, B = 1, 2\n\t_ = 3\n)\nvar (\n\tv int\n)\n"
        "type S[T any] struct{ f, g int }\ntype I interface{ M() }\ntype N = int\n"
        "func (s *S[T]) M() { var local int }\nfunc F() {}\n",
        "constant A, constant B, variable v, struct S, field S.f, field S.g, interface I, "
        "method I.M, type N, method S.M, function F",
    ),
    "a.rs": (
        "const C: u8 = 1;\nstruct S<T> { f: T }\nenum E { V }\ntrait R { type X; fn m(&self); }\n"
        "impl<T> R for a::S<T> { fn m(&self) { let x = 1; } }\nmod n { pub fn f() {} }\n"
        "macro_rules! mac { () => {} }\n",
        "constant C, struct S, field S.f, enum E, variant E.V, trait R, type R.X, method R.m, "
        "impl S, method S.m, module n, function n.f, macro mac",
    ),
    "a.ts": (
        "export const f = <T>(a: T) => { const local = 1; };\nlet v = 1;\nconst { p, q } = v;\n"
        "export default abstract class K { x = 1; h = () => 1; abstract m(): void; }\n"
        "interface I { y: number; n(): void }\ntype T = 1;\nenum E { A, B = 2 }\n"
        "namespace N { export function g() {} }\n",
        "function f, variable v, constant p, constant q, class K, field K.x, method K.h, "
        "method K.m, interface I, field I.y, method I.n, type T, enum E, variant E.A, variant E.B, "
        "module N, function N.g",
    ),
    "a.tsx": ("export function View() { return <p>it's</p>; }\n", "function View"),
    "a.js": ("(function () { var local; class K { #x; } })();\n", "class K, field K.#x"),
}
FILES = {
    "app/config.py": '\ufeffé = "é"; load = 1\r\nclass ConfigLoader:\r\n'
    '    """Reads settings."""\r\n'
    "    def load(self):\r\n        return 1\r\n    def reload(self): pass\r\n",
    "app/net.go": "package app\n\n// Dial opens a connection.\n// More.\nfunc Dial() {}\n",
    "app/broken.py": "def fine(): pass\nclass (:\n",
    "tests/test_config.py": "def load(): pass\ndef test_config_loads(): pass\n",
    "wide.ts": "export function wide() {}\n".encode("utf-16"),
    "docs/notes.md": "load\n",
    "ignored/a.py": "def load_ignored(): pass\n",
    ".gitignore": "ignored/\n",
    ".env.py": "def load_secret(): pass\n",
    "huge.js": "function load_huge() {}\n" + " " * (2 << 20),
}


@pytest.mark.parametrize("name", SOURCES)
def test_each_language_declares(name):
    text, expected = SOURCES[name]
    found, has_errors = declarations(text.encode(), GRAMMARS[name[1:]])
    assert ", ".join(f"{each.kind} {each.qualified}" for each in found) == expected
    assert not has_errors
    for each in found:
        assert text.split("\n")[each.line - 1][each.column - 1 :].startswith(each.name)


@pytest.mark.parametrize("name", ["argparse.py", "asyncio/base_events.py", "functools.py"])
def test_it_finds_what_python_does(name):
    text = Path(sysconfig.get_path("stdlib"), name).read_bytes()
    kinds = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
    theirs = {(n.name, n.lineno) for n in ast.walk(ast.parse(text)) if isinstance(n, kinds)}
    found, _ = declarations(text, GRAMMARS[".py"])
    assert {(s.name, s.line) for s in found if s.kind not in ("variable", "field")} == theirs


@pytest.fixture(scope="module")
def chat(tmp_path_factory):
    with shared(tmp_path_factory) as atenea:
        root = repository(atenea.home / "repo", FILES)
        (atenea.home / "outside.py").write_text("def load_outside(): pass\n")
        (root / "link.py").symlink_to(atenea.home / "outside.py")
        os.mkfifo(root / "pipe.py")
        atenea.start()
        yield Chat(atenea, root)


def names(chat, query, **more):
    return [row["name"] for row in chat("symbol.search", query=query, **more)["matches"]]


def test_an_overview_goes_as_deep_as_asked(chat):
    found = chat("symbol.overview", file="app/config.py")["symbols"]
    assert rows(found, "name", "line", "column", "end_line") == [
        *(("é", 1, 1, 1), ("load", 1, 10, 1), ("ConfigLoader", 2, 7, 6))
    ]
    found = chat("symbol.overview", file="app/config.py", kind="method", limit=1)["symbols"]
    assert rows(found, "name", "parent") == [("load", "ConfigLoader")] and "cursor=1" in chat.notes
    assert chat("symbol.overview", file="app/broken.py")["symbols"][0]["name"] == "fine"
    assert "syntax errors" in chat.notes


def test_a_search_ranks_and_pages_and_leaves_out_what_may_not_be_read(chat):
    found = chat("symbol.search", query="load")["matches"]
    assert rows(found, "rank", "name", "path")[:3] == [
        *((1, "load", "app/config.py"), (2, "load", "app/config.py")),
        (3, "load", "tests/test_config.py"),
    ]
    assert [row["name"] for row in found[3:]] == ["reload", "ConfigLoader", "test_config_loads"]
    assert "huge.js is larger than the limit" in chat.notes
    cursor = chat("symbol.search", query="load", limit=4)["next_cursor"]
    assert chat("symbol.search", query="load", cursor=cursor)["matches"] == found[4:]
    assert names(chat, "ConfigLoader.load", mode="qualified_exact") == ["load"]
    assert names(chat, "dial", mode="exact") == [] and names(chat, "dia", mode="prefix") == ["Dial"]
    assert names(chat, "load", scope=["tests"], kind="function") == ["load", "test_config_loads"]
    assert names(chat, "wide") == ["wide"]


def test_context_goes_by_names_and_summaries(chat):
    found = chat("code.context", task="loading the config", mode="plan", include_snippet=True)
    assert rows(found["symbols"], "name", "summary")[0] == ("ConfigLoader", "Reads settings.")
    assert found["snippets"][0]["code"].endswith("def reload(self): pass")
    assert found["tests"] == ["tests/test_config.py"]
    assert rows(found["related"], "name") == [("reload",)]
    found = chat("code.context", task="where are connections opened?")["symbols"]
    assert rows(found, "signature", "summary") == [("func Dial() {}", "Dial opens a connection.")]


@pytest.mark.parametrize(
    "tool, arguments, words",
    [
        ("symbol.overview", {"file": ".env.py"}, "is sensitive"),
        ("symbol.overview", {"file": "link.py"}, "outside the repository"),
        ("symbol.overview", {"file": "pipe.py"}, "not a regular file"),
        ("symbol.overview", {"file": "gone.py"}, "does not exist"),
        ("symbol.overview", {"file": "huge.js"}, "larger than the limit"),
        ("symbol.overview", {"file": "docs/notes.md"}, "none of the languages"),
        ("symbol.search", {"query": "a", "scope": ["docs"]}, "has no file in the languages"),
        ("symbol.search", {"query": " "}, "it is empty"),
        ("symbol.search", {"query": "a", "limit": 201}, "from 1 to 200"),
        ("symbol.search", {"query": "a", "kind": "func"}, "choose from class"),
        ("symbol.search", {"query": "a", "cursor": "x"}, "not one that"),
        ("code.context", {"task": "how is it"}, "no word to look for"),
    ],
)
def test_a_bad_question_names_its_cause(chat, tool, arguments, words):
    assert words in chat.refusal(tool, **arguments)


def test_only_what_changed_is_parsed_again_even_by_a_new_parser(chat):
    atenea, path = chat.atenea, chat.root / "changing.py"
    log = atenea.state / "logs/runners/local-parser.log"
    for name in ("first_take", "other_take"):  # Of one size, and within one tick of the clock
        path.write_text(f"def {name}(): pass\n")
        assert names(chat, "_take") == [name]
    path.unlink()
    assert names(chat, "_take") == []
    old = atenea.node("runners/local-parser")["pid"]
    atenea("restart", "local")
    assert gone(old)
    seen = log.stat().st_size
    path.write_text("def last_take(): pass\n")
    assert names(chat, "_take") == ["last_take"]
    eventually(lambda: b"parsed 1 file " in log.read_bytes()[seen:])


def test_a_new_ignore_rule_applies_to_a_directory_that_has_not_changed(chat):
    assert names(chat, "fine") == ["fine"]
    with (chat.root / ".gitignore").open("a") as rules:
        rules.write("broken.py\n")
    try:
        assert names(chat, "fine") == []
    finally:
        (chat.root / ".gitignore").write_text(FILES[".gitignore"])


@pytest.mark.parametrize(
    ("suffix", "source", "declared"),
    [
        (".js", "module.exports = class Svc { go() {} }", ["class Svc", "method Svc.go"]),
        (".js", "module.exports = function make() { this.a = () => 1 }", ["function make"]),
        (".js", "module.exports = { run() {}, n: 1 }", ["method run"]),
        (".js", "exports.start = function () {}; a.b = 1; c = () => 1", ["function start"]),
        (".js", "Foo.prototype.bar = function () {}", ["method Foo.bar"]),
        (
            ".js",
            "let api = { get() {}, put: () => 1, n: 1 }; f({ no() {} })",
            ["variable api", "method api.get", "method api.put"],
        ),
        (".ts", "export default class { m() {} }", ["class default", "method default.m"]),
        (
            ".ts",
            "let { a: b, c = 1, ...r } = x; if (a) { let no = 1 }",
            ["variable b", "variable c", "variable r"],
        ),
        (".ts", "declare module 'foo' { let z: 1 }", ["module foo", "variable foo.z"]),
        (".py", "[a, (b, _)], *rest = z", ["variable a", "variable b", "variable rest"]),
        (".rs", "fn r#type() {}", ["function type"]),
    ],
)
def test_less_usual_declarations(suffix, source, declared):
    found, _ = declarations(source.encode(), GRAMMARS[suffix])
    assert [f"{symbol.kind} {symbol.qualified}" for symbol in found] == declared


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n", b"\r"])
def test_any_line_end_is_read_and_the_last_may_be_missing(line_end):
    text = line_end.join([b"package a", b"// Does.", b"func F() {}", b"type S struct {", b"}"])
    found, has_errors = declarations(text, GRAMMARS[".go"])
    assert [(s.name, s.line, s.summary) for s in found] == [("F", 3, "Does."), ("S", 4, "")]
    assert not has_errors


def test_a_damaged_text_gives_names_that_stand_where_they_are_said_to():
    dice, checked = random.Random(7), 0
    bits = [b"", b"\xff", b"\0", b"\n", b"{" * 99, "é".encode(), *b"( [ ] ' /* , = ;".split()]
    for _ in range(600):
        name = dice.choice(list(SOURCES))
        text = bytearray(SOURCES[name][0].encode())
        for at in dice.choices(range(len(text)), k=3):
            text[at : at + dice.choice((0, 1, 5, 99))] = dice.choice(bits)
        lines = text.decode(errors="replace").split("\n")
        for each in declarations(bytes(text), GRAMMARS[name[1:]])[0]:
            assert each.name and "\n" not in each.qualified, text
            assert 1 <= each.line <= each.end_line <= len(lines), text
            assert each.name[0] in lines[each.line - 1][each.column - 1 :], text
            checked += 1
    assert checked > 1000


def test_a_column_counts_characters_however_long_the_line():
    found, _ = declarations(f"let a = '{'é' * 5000}', b".encode(), GRAMMARS[".js"])
    assert [symbol.column for symbol in found] == [5, 5013]


def test_deep_nesting_costs_no_more_than_its_length():
    found, _ = declarations(b"mod a{" * 3000 + b"}" * 3000, GRAMMARS[".rs"])
    assert (len(found), found[-1].depth, len(found[-1].parent)) == (3000, 2999, 400)


@pytest.mark.parametrize(
    ("module", "limit", "value", "text", "words"),
    [
        (trees, "_CPU_MAX_S", 0.01, "/* " * 20_000, "0.01 s to parse"),
        (trees, "_GROWTH_MAX_BYTES", -1 << 30, "a<" * 50_000, "MiB to parse"),
        (grammars, "_SYMBOLS_MAX", 2, "let a, b, c", "2 declarations"),
    ],
    ids=["time", "memory", "declarations"],
)
def test_a_file_past_a_limit_is_left_out_and_the_next_is_read(
    tmp_path, monkeypatch, module, limit, value, text, words
):
    def parse(text):
        (path := tmp_path / "a.ts").write_text(text)
        return index._parse(str(path), len(text), (0, 0, 0))

    monkeypatch.setattr(module, limit, value)
    assert words in parse(text).flaw
    assert parse("let next").names == ".next\n"
