import time

import pytest

from atenea.agents import filereader, reviewer
from atenea_wire.agent import Verdict


@pytest.mark.parametrize("path", ["app.py", "docs/año.md", "app.properties"])
def test_the_reviewer_accepts_what_the_filereader_answers(ask, path):
    report = ask(reviewer, [f"./{path}"], ask(filereader, [path]).result)
    assert (report.verdict, report.result) == ("ok", {"checked": 3, "subject": "run-1"})


@pytest.mark.parametrize(
    ("claim", "expected"),
    [
        ({"lines": 5}, "5 lines, and app.py has 4"),
        ({"bytes": 0}, "0 bytes"),
        ({"content": "x"}, "content"),
    ],
)
def test_a_wrong_claim_about_a_file_fails(ask, claim, expected):
    report = ask(reviewer, [], {"path": "app.py", **claim})
    assert (report.verdict, report.result["checked"]) == ("failed", 1)
    assert expected in report.reason.text


@pytest.mark.parametrize(
    ("files", "result"),
    [
        ([], {"path": "app.py", "content": ""}),
        ([], {"path": "gone.py", "lines": 1}),
        ([], {"path": ".env", "lines": 1}),
        ([], {"path": "escape.txt", "lines": 1}),
        (["Makefile", ".env"], {"path": "app.py", "lines": 4}),
        ([], None),
    ],
)
def test_what_cannot_be_checked_is_neither_passed_nor_failed(ask, files, result):
    report = ask(reviewer, files, result)
    assert (report.verdict, report.reason.kind) == ("incomplete", "unavailable")


@pytest.mark.parametrize(
    ("given", "expected"),
    [("failed", "failed"), ("incomplete", "incomplete"), ("canceled", "incomplete")],
)
def test_an_answer_that_is_not_ok_is_not_promoted(ask, given, expected):
    assert ask(reviewer, [], {"path": "app.py", "lines": 4}, Verdict(given)).verdict == expected


def outcomes(report):
    return [citation["outcome"] for citation in report.result["citations"]]


@pytest.mark.parametrize(
    ("prose", "expected"),
    [
        ("See app.py:4.", "existence_only"),
        ("(`app.py:2`)", "existence_only"),
        ("`app.py`:1", "existence_only"),
        ("app.py:3-99 and app.py", "existence_only"),
        ("app.py:3:12: warning", "existence_only"),
        ("LINE 4 OF `app.py`.", "existence_only"),
        ("It is on line 2 of Makefile.", "existence_only"),
        ("Makefile:2", "existence_only"),
        ("bin/test:1:10", "existence_only"),
        ("Dockerfile:1", "existence_only"),
        ("docs/note:3", "existence_only"),
        ("app.properties:1", "existence_only"),
        ("moved/app.py:1", "existence_only"),
        ("app.py:1 has `a` and `b`", "existence_only"),
        ("app.py:1 is like `util.py` and `Makefile`", "existence_only"),
        ("app.py:1\n`on another line`", "existence_only"),
        ("`def main():` at `app.py:3`, unlike `util.py`", "content_checked"),
        ("app.py:4 is `if x: return 1`", "content_checked"),
        ("Line 2 of `Makefile` runs `cc main.c`", "content_checked"),
        ("docs/año.md:1 says ``uno `y` dos``", "content_checked"),
        ("app.py:5", "mismatched"),
        ("Makefile:3", "mismatched"),
        ("app.properties:2", "mismatched"),
        ("app.py:0", "mismatched"),
        pytest.param("app.py:" + "9" * 5000, "mismatched", id="huge"),
        ("app.py:3 has `Def main`", "mismatched"),
        ("app.py:2 has `def main`", "mismatched"),
        ("gone.py:1", "unresolved"),
        ("Procfile:1", "unresolved"),
        ("bin/gone:1", "unresolved"),
        ("util.py:1", "unresolved"),
        ("only.js:1", "unresolved"),
        (".env:1", "unresolved"),
        ("id_rsa:1", "unresolved"),
        ("innocent.txt:1 has `C`", "unresolved"),
        ("moved/innocent.txt:1", "unresolved"),
        ("escape.txt:1", "unresolved"),
        ("../outside.txt:1", "unresolved"),
        ("../other/app.py:1", "unresolved"),
    ],
)
def test_each_citation_gets_its_outcome(ask, prose, expected):
    report = ask(reviewer, [], {"findings": prose})
    verdict = {"mismatched": "failed", "unresolved": "incomplete"}.get(expected, "ok")
    assert (outcomes(report), report.verdict) == ([expected], verdict)


@pytest.mark.parametrize(
    "prose",
    [
        "at 12:30 or 2026-01-02T10:30:00Z, a ratio of 3:1",
        "http://example.com:8080/app.py:1 and https://x.test/Makefile:2",
        "host:8080, `localhost:80`, 127.0.0.1:8080, db.internal:5432, api.example.com:443",
        "note:3 and Note:1 and docs:1 and :12",
        "python:3.11, ghcr.io/team/redis:7, bin/python:3.11, and/or:2",
        "GET /health:200 and /v1/users:404",
        "line 3 of the file, line 2 of 10",
    ],
)
def test_other_colons_neither_pass_a_field_nor_spoil_one(ask, prose):
    alone = ask(reviewer, [], {"findings": prose})
    assert (alone.verdict, outcomes(alone)) == ("failed", [])
    beside = ask(reviewer, [], {"findings": f"{prose}\napp.py:1"})
    assert (beside.verdict, outcomes(beside)) == ("ok", ["existence_only"])


def test_the_evidence_is_kept_and_the_scope_is_stated(ask):
    result = {"b": "old/app.py:1 `import os`", "a": "app.py:1 and Makefile:1 `x`", "c": " "}
    report = ask(reviewer, [], result | {"list": ["gone.py:1"], "n": 1})
    assert (report.verdict, report.reason.kind) == ("ok", "not_found")
    counts = ("checked", "citation_count", "existence_only", "content_checked", "unresolved")
    assert [report.result[name] for name in counts] == [3, 3, 2, 1, 0]
    assert report.result["citations"][-1] == {
        "cited_path": "old/app.py",
        "resolved_path": "app.py",
        "line": 1,
        "quote": "import os",
        "outcome": "content_checked",
    }


def test_an_uncited_field_fails_even_beside_an_unresolved_citation(ask):
    report = ask(reviewer, [], {"summary": "all is well", "findings": "gone.py:1"})
    assert (report.verdict, report.result["uncited_fields"]) == ("failed", ["summary"])
    assert ask(reviewer, [], {"n": 1}).verdict == "failed"


@pytest.mark.parametrize("filler", ["a", "a.", "a/", "`", "` `` ", "line 1 ", "1:", " "])
def test_a_very_long_line_is_scanned_once(ask, filler):
    start = time.process_time()
    report = ask(reviewer, [], {"findings": "app.py:1 " + filler * 100_000})
    assert report.result["citation_count"] == 1
    assert time.process_time() - start < 5
