"""Whatever an agent prints or cites, there is an answer that can be stored."""

import json
import random

import msgspec

from atenea.agents import reviewer
from atenea.agents.report import judge
from atenea.settings.agents import SHIPPED
from atenea_wire.agent import Report

REPORT = {
    "verdict": "ok",
    "result": {
        "checked": 1,
        "citations": [{"cited_path": "a", "line": 1, "outcome": "unresolved"}],
    },
    "reason": {"kind": "timeout", "text": "t"},
    "discovered": [{"level": "history", "note": "n"}],
    "completeness": 0.5,
    "stopped_at": "s",
    "spent": {"usd": 1, "priced_by": "p", "input_tokens": 1},
    "usage_revision": 1,
}
PIECES = (
    *(b"null", b"NaN", b"1e999", b"9" * 30, b"9" * 5000, b"-1", b"1.0", b"true", b"[]", b"{}"),
    *(b'"\\ud800"', b'"\xff"', b'""', b"[" * 2000, b"[" * 400 + b"]" * 400, b'"', b"\\", b"\0"),
)
PROSE = (
    *("app.py", ".env", "escape.txt", "../outside.txt", "util.py", "Makefile", "bin/", "/", ".."),
    *(":", ":1", ":0", ":" + "9" * 40, "Line 2 of ", "`", "``", " ", "\n", "\0", "é", "a" * 300),
)


def test_a_mangled_report_is_an_answer_or_a_death():
    rng = random.Random(1)
    tokens = json.dumps(REPORT, separators=(" , ", " : ")).replace("}", " }").encode().split()
    for _ in range(500):
        mangled = list(tokens)
        for _ in range(rng.randint(1, 2)):
            mangled[rng.randrange(len(mangled))] = rng.choice(PIECES)
        printed = b"".join(mangled) + rng.choice((b"", b" and more"))
        report = judge(printed, SHIPPED["reviewer"], 0).report
        assert msgspec.json.decode(msgspec.json.encode(report), type=Report) == report, printed


def test_any_prose_is_audited_and_gives_no_secret_away(ask):
    rng = random.Random(1)
    for _ in range(200):
        prose = "".join(rng.choices(PROSE, k=rng.randint(1, 8)))
        report = ask(reviewer, [], {rng.choice(("summary", "summary", "path")): prose})
        assert report.verdict != "ok" or report.result["checked"], prose
