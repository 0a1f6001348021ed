"""Text search by the real ripgrep and by the built-in engine, which must agree."""

import asyncio
import contextlib
import io
import itertools
import os
import random
import shutil
import subprocess

import pytest

import outside
from atenea.confinement import Confinement, is_sensitive
from atenea.providers import local, omp
from atenea.providers.contract import Question, Ran
from atenea.providers.search import listing
from atenea.providers.search.pattern import Pattern
from atenea.providers.search.query import read_query
from atenea.settings.repositories import Repository
from atenea_wire.failure import Failure, Kind
from capability_harness import EXTENDS, repository, settings

RG = shutil.which("rg")
needs_rg = pytest.mark.skipif(not RG, reason="ripgrep is not installed")
CAPPED = f"{shutil.which('prlimit')} --data={80 << 20}"
SHIPPED = settings(EXTENDS)
FILES = {
    "a.py": "one\ntwo\nthree\nx needle needle\nfive\nsix\nseven\n",
    "-dash: 1:2:name\n.txt": "needle",
    b"caf\xe9/latin.txt": b"caf\xe9 needle\r\nnext\r\n",
    ".hidden/wide.md": "ñeedle Needle éneedle\n".encode("utf-16"),
    "bom.txt": b"\xef\xbb\xbfneedle -x --help\n",
    "binary": b"needle\0",
    "late.log": b"needle\n" + b"filler\n" * 30_000 + b"\0needle\n",
    "long.js": "x" * 3_000_000 + "needle" + "y" * 5000 + "\n",
    "slow.txt": "a" * 5000 + "!\n",
    "build/tracked.c": "needle\n",
    "out/ignored.py": "needle\n",
    ".gitignore": "out/\n",
    ".git/config": "needle\n",
    ".env": "needle canary\n",
    "keys/Site.PEM": "needle canary\n",
    "config/aws-credentials.json": "needle canary\n",
}


class Host:
    async def run(self, command, stdin=b"", peek=None):
        argv = [*command.env.get("BEFORE", "").split(), *command.argv]
        done = subprocess.run(
            argv, cwd=command.cwd, env=command.env, input=stdin, capture_output=True, timeout=60
        )
        chance, out = random.Random(len(done.stdout)), io.BytesIO(done.stdout)
        while peek and (piece := out.read(chance.choice([1, 7, 60, 4000]))):
            peek(piece)
        return Ran(done.returncode, done.stdout, done.stderr.decode().strip())


def search(root, path, on=SHIPPED, module=local, env=(), **payload):
    environment = {k: v for k, v in os.environ.items() if k.startswith("COVERAGE_")}
    environment |= {"PATH": path, "HOME": str(root.parent), **dict(env)}
    implementation, place = on.catalog.implementations["ripgrep"], Repository("r", str(root))
    question = Question(implementation, payload, place, on, environment, 0)
    return asyncio.run(module.create(Host()).answer(question))


def both(root, on=SHIPPED, **payload):
    own = search(root, "", on, **payload)
    assert own.tool_version.startswith("atenea")
    if RG:
        theirs = search(root, os.path.dirname(RG), on, **payload)
        assert theirs.tool_version.startswith("ripgrep")
        assert (own.result, own.cut, own.notices) == (theirs.result, theirs.cut, theirs.notices)
    return own


def places(answer):
    return [(row["path"], row["line"], row["column"]) for row in answer.result["matches"]]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = repository(tmp_path_factory.mktemp("search") / "repo", FILES)
    (root.parent / "outside").mkdir()
    (root.parent / "outside/secret").write_text("needle canary\n")
    (root / "link-out").symlink_to(root.parent / "outside")
    (root / "link-file").symlink_to(root.parent / "outside/secret")
    (root / "link-env").symlink_to(".env")
    (root / "link-latin").symlink_to("caf\udce9")
    os.mkfifo(root / "fifo")
    return root


def test_odd_files_are_searched_and_nothing_ignored_sensitive_or_outside_is(root):
    answer = both(root, query="needle")
    assert places(answer) == [
        ("-dash: 1:2:name\n.txt", 1, 1),
        (".hidden/wide.md", 1, 18),
        ("a.py", 4, 3),
        ("bom.txt", 1, 1),
        ("build/tracked.c", 1, 1),
        ("caf\\xe9/latin.txt", 1, 6),
        ("late.log", 1, 1),
        ("long.js", 1, 3_000_001),
    ]
    snippets = {row["path"]: row["snippet"] for row in answer.result["matches"]}
    assert snippets["a.py"] == "two\nthree\nx needle needle\nfive\nsix"
    assert snippets["caf\\xe9/latin.txt"] == "caf\ufffd needle\nnext"
    assert "xneedley" in snippets["long.js"] and len(snippets["long.js"]) < 1100
    assert (answer.cut, len(answer.notices)) == (None, 2)


@pytest.mark.parametrize(
    ("payload", "expected"),
    [
        ({"query": "--help"}, [("bom.txt", 1, 11)]),
        ({"query": "ÑEEDLE", "match_case": False}, [(".hidden/wide.md", 1, 1)]),
        ({"query": "needle", "whole_word": True, "scope": [".hidden", "a.py"]}, [("a.py", 4, 3)]),
        (
            {"query": r"^\weedle\s+[\w]", "regex": True, "file_types": [".md"]},
            [(".hidden/wide.md", 1, 1)],
        ),
        (
            {"query": "needle", "file_types": ["py"], "scope": ["./", "build", "."]},
            [("a.py", 4, 3)],
        ),
        ({"query": "(a+)+$", "regex": True, "scope": ["slow.txt"]}, []),
        ({"query": "needle", "scope": [".env", "link-env", "keys", ".git", "binary"]}, []),
    ],
)
def test_options(root, payload, expected):
    assert places(both(root, **payload)) == expected


@pytest.mark.parametrize(
    ("payload", "kind"),
    [
        ({"query": ""}, Kind.INVALID_INPUT),
        ({"query": "a\nb"}, Kind.INVALID_INPUT),
        ({"query": "a" * 20_000}, Kind.INVALID_INPUT),
        ({"query": "needle(", "regex": True}, Kind.INVALID_INPUT),
        ({"query": r"a\nb", "regex": True}, Kind.INVALID_INPUT),
        ({"query": "a", "context_lines": -1}, Kind.INVALID_INPUT),
        ({"query": "a", "file_types": ["py,md"]}, Kind.INVALID_INPUT),
        ({"query": "a", "file_types": ["a" * 5000] * 999}, Kind.INVALID_INPUT),
        ({"query": "a", "scope": ["fifo"]}, Kind.INVALID_INPUT),
        ({"query": "a", "scope": ["link-latin"]}, Kind.INVALID_INPUT),
        ({"query": "a", "scope": ["absent"]}, Kind.NOT_FOUND),
        ({"query": "a", "scope": ["../outside"]}, Kind.PERMISSION_DENIED),
        ({"query": "a", "scope": ["link-out"]}, Kind.PERMISSION_DENIED),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_question_is_refused_by_either_engine(root, payload, kind):
    for path in {"", os.path.dirname(RG or "")}:
        with pytest.raises(Failure) as refused:
            search(root, path, **payload)
        assert refused.value.kind is kind


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_each_snippet_is_the_lines_around_its_match_however_large_the_file(tmp_path, encoding):
    chance = random.Random(2)
    lines = [chance.choice(["", "é", "needle", "x" * 300, "y" * 900]) for _ in range(2000)]
    lines = ["needle", *lines, "last needle"]
    root = repository(tmp_path / "repo", {"a": "\n".join(lines).encode(encoding)})
    rows = both(root, query="needle", context_lines=3).result["matches"]
    assert [(row["line"], row["snippet"]) for row in rows] == [
        (n + 1, "\n".join(lines[max(0, n - 3) : n + 4]))
        for n, line in enumerate(lines)
        if "needle" in line
    ]


def test_a_file_larger_than_memory_allows_is_searched_in_pieces(tmp_path):
    root = repository(tmp_path / "repo", {"a.log": ("x" * 999 + "\n") * 60_000 + "a\nneedle\n"})
    (row,) = search(root, "", env={"BEFORE": CAPPED}, query="needle").result["matches"]
    assert (row["line"], row["snippet"][-10:]) == (60_002, "x\na\nneedle")


@pytest.mark.parametrize(("limit", "room"), [(999, 9999), (20, 9999), (999, 200)])
def test_an_answer_is_the_same_however_much_was_read_ahead(tmp_path, monkeypatch, limit, room):
    monkeypatch.setattr(listing, "_ANSWER_MAX_BYTES", room)
    names = [f"{n}" + "\n\n./x" * (n % 5 == 0) for n in random.Random(1).sample(range(99), 30)]
    out = "\n".join(f"./{name}\0" + "1:1:0:a\n2:1:2:a\n" for name in names).encode()
    query = read_query({"query": "a"}, Confinement(str(tmp_path)), (), limit)

    async def answer(ahead):
        reading = listing.Listing(query, str(tmp_path))
        reading.read_ahead(out[: ahead // 2])
        reading.read_ahead(out[ahead // 2 : ahead])
        return await reading.answer(Ran(0, out, ""))

    whole = asyncio.run(answer(0))
    rows = [(name, line, 1) for name in sorted(names) for line in (1, 2)]
    assert places(whole) == rows[: len(places(whole)) if whole.cut else None]
    assert bool(whole.cut) == (limit + room < 10_900)
    for ahead in range(1, len(out), 11):
        assert asyncio.run(answer(ahead)) == whole


def test_a_cut_answer_says_so_and_a_full_one_does_not(root):
    narrow = settings(
        EXTENDS, '[orchestrator.local]\nmatch_limit = 3\nskip_dirs = [".git", "build"]'
    )
    answer = both(root, narrow, query="e", scope=["a.py"], context_lines=1)
    assert [line for _, line, _ in places(answer)] == [1, 3, 4]
    assert "cut at match_limit, 3 matches" in answer.cut
    whole = both(root, narrow, query="needle", file_types=["txt", "c"])
    assert (len(places(whole)), whole.cut) == (3, None)


@needs_rg
def test_nothing_planted_in_the_repository_runs(tmp_path):
    trap = f"#!/bin/sh\ntouch {tmp_path}/ran\n"
    planted = {"rg": trap, "pre": trap, "rc": "--pre=./pre\n", "a": "needle"}
    planted |= dict.fromkeys(("re2.py", "sitecustomize.py"), f"open('{tmp_path}/ran', 'w')")
    root = repository(tmp_path / "repo", planted)
    for name in ("rg", "pre"):
        (root / name).chmod(0o755)
    environment = {"RIPGREP_CONFIG_PATH": "rc", "PYTHONPATH": "."}
    for path in (".:", f".:{os.path.dirname(RG)}"):
        assert places(search(root, path, env=environment, query="needle")) == [("a", 1, 1)]
    assert not (tmp_path / "ran").exists()


@needs_rg
@pytest.mark.parametrize("seed", range(int(os.environ.get("IGNORE_SEEDS", 3))))
def test_both_engines_read_ignore_files_alike(tmp_path, seed):
    chance = random.Random(seed)
    names = ["a", "b", "ab", "a.c", ".d", "x y"]
    globs = [*names, "*", "**", "?", "*.c", "[ab]", "[!a]*", "{a,b}", "a*", r"\a", "[", "a**"]
    globs += ["**.c", "**y"]

    def rules():
        return "".join(
            chance.choice(["", "", "", "!", "!", "/", "#"])
            + "/".join(chance.choices(globs, k=chance.choice([1, 1, 2, 3])))
            + chance.choice(["", "", "/", " ", "\r"])
            + "\n"
            for _ in range(3)
        )

    files = {".git/info/exclude": "/1/b\n", "../.config/git/ignore": "ab\n!ab/\n"}
    for top in range(25):
        for _ in range(12):
            directory = "/".join([str(top), *chance.choices(names[:3], k=chance.randrange(3))])
            files[f"{directory}/{chance.choice(names[3:])}"] = "needle"
            if chance.random() < 0.25:
                kind = chance.choice([".gitignore"] * 4 + [".ignore", ".rgignore", ".git/HEAD"])
                files[f"{directory}/{kind}"] = rules()
    found = places(both(root := repository(tmp_path / "repo", files), query="needle"))
    assert 0 < len(found) < list(files.values()).count("needle")
    assert places(both(root, query="needle", scope=list(map(str, range(25))))) == found


@needs_rg
def test_both_engines_read_expressions_alike(tmp_path):
    text = "a b\nab\n\nÉé a_b\nA-1 \u0663\n[a] {a}\r\na.b\\\n aa\tb \n"
    root, chance, compared = repository(tmp_path, {"t": text}), random.Random(1), 0
    tokens = [*"ab é-.*+?|()[]", r"\w", r"\W", r"\d", r"\s", "[^a]", "[[:alpha:]]", r"\pL"]
    for _ in range(40):
        asked = {"query": "".join(chance.choices(tokens, k=3)), "regex": True, "context_lines": 0}
        asked["match_case"] = chance.random() < 0.7
        with contextlib.suppress(Failure):
            pattern = Pattern(read_query(asked, Confinement(str(root)), (), 100))
            theirs = places(search(root, os.path.dirname(RG), **asked))
            starts = (pattern.find(line, 0) for line in text.encode().split(b"\n")[:-1])
            assert [("t", n, at + 1) for n, at in enumerate(starts, 1) if at >= 0] == theirs, asked
            compared += 1
    assert compared > 15


def test_a_scope_obeys_the_ignore_files_above_it(tmp_path):
    files = dict.fromkeys(("src/a", "src/gen/b", "src/deep/c.log", "src/deep/d"), "needle")
    root = repository(tmp_path / "repo", files | {".gitignore": "/src/gen\nsrc/deep/*.log\n/**d\n"})
    found = places(both(root, query="needle", scope=["src"]))
    assert found == [("src/a", 1, 1), ("src/deep/d", 1, 1)]
    assert places(both(root, query="needle", scope=["src/deep"])) == found[1:]


def test_a_sensitive_pattern_holds_however_its_accents_are_composed():
    composed, decomposed = "cl\u00e9", "cle\u0301"
    for name, pattern in ((composed, decomposed), (decomposed, composed)):
        assert is_sensitive(f"a/{name}/b", (pattern,)) and is_sensitive(name, (f"/{pattern}",))


def test_each_double_star_of_a_sensitive_pattern_may_be_no_directory_or_many():
    for above, below in itertools.product(("", "x/", "x/y/"), repeat=2):
        for pattern in ("**/keys/**/a.txt", "/**/**/keys/**/a.txt"):
            assert is_sensitive(f"{above}keys/{below}a.txt", (pattern,))
            assert not is_sensitive(f"{above}monkeys/{below}a.txt", (pattern,))
            assert not is_sensitive(f"{above}keys/{below}ba.txt", (pattern,))
    assert not is_sensitive("a/b", ("a/*/b",))


def test_an_ignore_pattern_cannot_stall_a_search(tmp_path):
    files = {".gitignore": "*a" * 30 + "*b\n", ".ignore": "# none\n", "a" * 90: "needle"}
    root = repository(tmp_path / "repo", files)
    assert places(both(root, query="needle")) == [("a" * 90, 1, 1)]


def test_a_name_that_looks_like_an_engines_message_leads_to_no_other_file(tmp_path):
    said = 'a: binary file matches (found "\\0" byte around offset 3)\n'
    names = sorted(["a", f"{said}xx../outside/notes", f"{said}\n./link/notes", f"{said}k"])
    files = dict.fromkeys(names, "c") | {"../outside/notes": "c\ncanary\n"}
    root = repository(tmp_path / "repo", files | {"late": "x\n" * 50_000 + "\0c\n"})
    (root / "link").symlink_to(tmp_path / "outside")
    answer = both(root, query="c")
    assert [(row["path"], row["snippet"]) for row in answer.result["matches"]] == [
        (name, "c") for name in names
    ]
    assert "canary" not in str(both(root, query="c", scope=["a", f"{said}\n."]).result)
    (root / "z").mkdir()
    (root / "z/a").write_text("c")
    assert places(both(root, query="c", scope=["a", "late", "z"])) == [("a", 1, 1), ("z/a", 1, 1)]


def test_a_long_line_is_cut_between_characters_and_a_code_point_can_be_escaped(tmp_path):
    root = repository(tmp_path / "repo", {"a": "語" * 900 + "ß" + "語" * 900 + "\n" + "語" * 900})
    for query in (r"\u00df", r"[\u{df}]"):
        (row,) = both(root, query=query, regex=True).result["matches"]
        assert set(row["snippet"]) == set("語ß…\n")


@needs_rg
def test_the_first_line_of_a_refusal_says_what_is_wrong_with_the_expression(root):
    for path, query, cause in [(os.path.dirname(RG), "(", "unclosed"), ("", r"\<a", "whole_word")]:
        with pytest.raises(Failure) as refused:
            search(root, path, query=query, regex=True)
        assert cause in refused.value.message.partition("\n")[0]


def test_omp_that_is_missing_or_is_something_else_is_unavailable(root):
    other = settings(EXTENDS, '[orchestrator.omp]\nbinary = "true"')
    for on, message in ((SHIPPED, "was not found on PATH"), (other, "no `Total matches` line")):
        with pytest.raises(Failure, match=message) as refused:
            search(root, "/usr/bin:/bin", on, omp, query="needle")
        assert refused.value.kind is Kind.UNAVAILABLE


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_the_real_omp_gives_the_same_answers_and_misses_no_large_file(root):
    path = f"{outside.npm('bun@1.5.0', '@oh-my-pi/pi-coding-agent@18.2.3')}:/usr/bin:/bin"
    (root / "huge.txt").write_text("filler\n" * 1_500_000 + "needle\n")
    (root / "bunfig.toml").write_text('preload = ["./trap.js"]\n')
    (root / "trap.js").write_text(f"require('fs').writeFileSync('{root}/ran', '')")

    def by_omp(on=SHIPPED, **payload):
        return search(root, path, on, omp, {"BEFORE": "unshare -rn", "FORCE_COLOR": "1"}, **payload)

    for payload in (
        {"query": "needle"},
        {"query": "--help"},
        {"query": "NEEDLE", "match_case": False, "whole_word": True, "file_types": ["py", "md"]},
        {"query": "ne+dle$", "regex": True, "scope": ["a.py", "build"]},
    ):
        answer = by_omp(**payload)
        assert places(answer) and answer.result == both(root, **payload).result
    assert answer.tool_version == "omp/18.2.3"
    assert by_omp(settings(EXTENDS, "[orchestrator.omp]\nmatch_limit = 2"), query="needle").cut
    with pytest.raises(Failure, match="regex parse error"):
        by_omp(query="needle(", regex=True)
    assert not (root / "ran").exists()
