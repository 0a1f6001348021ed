import json
import random
import time

import msgspec
import pytest
from msgspec import structs

from atenea.agents.report import ReportScanner, death, judge
from atenea.catalog.fields import Field, json_schema
from atenea.settings.agents import SHIPPED
from atenea_wire.agent import OUTPUT_MAX_BYTES, Spent
from atenea_wire.failure import Kind

FIELDS = (
    Field("n", "int", True, "How many"),
    Field("text", "string"),
    Field("ratio", "float"),
    Field("tags", "string_list", enum=("a", "b")),
    Field("rows", "record_list", field=(Field("on", "bool", True),)),
)
AGENT = structs.replace(SHIPPED["filereader"], name="wc", result=FIELDS)
OK = {"verdict": "ok", "result": {"n": 1}}
REASON = {"kind": "not_found", "text": "gone"}
SPENT = {"usd": 0.25, "priced_by": "list", "input_tokens": 3}


def answer(report, exit_code=0):
    stdout = report if isinstance(report, bytes) else json.dumps(report).encode()
    return judge(stdout, AGENT, exit_code)


def test_the_schema_is_strict_at_every_depth():
    row = {"type": "object", "properties": {"on": {"type": "boolean"}}, "required": ["on"]}
    assert json_schema(FIELDS) == {
        "type": "object",
        "properties": {
            "n": {"type": "integer", "description": "How many"},
            "text": {"type": "string"},
            "ratio": {"type": "number"},
            "tags": {"type": "array", "items": {"type": "string", "enum": ["a", "b"]}},
            "rows": {"type": "array", "items": row | {"additionalProperties": False}},
        },
        "required": ["n"],
        "additionalProperties": False,
    }


@pytest.mark.parametrize(
    "report",
    [
        OK,
        OK | {"reason": None, "notices": None, "spent": None, "thread_id": "t"},
        OK | {"completeness": 1},
        OK | {"completeness": 0.5, "stopped_at": "page 2"},
        {"verdict": "ok", "reason": REASON},
        {"verdict": "failed", "reason": REASON, "result": {"n": None}},
        {"verdict": "canceled", "reason": REASON, "spent": {"output_tokens": 0}},
    ],
)
@pytest.mark.parametrize("exit_code", [0, None])
def test_a_valid_report_stands(report, exit_code):
    judged = answer(report, exit_code)
    assert (judged.died, judged.report.verdict) == (False, report["verdict"])


def test_nulls_are_absent_and_whole_floats_are_integers():
    result = answer(OK | {"result": {"n": 2.0, "text": None, "ratio": 1}}).report.result
    assert msgspec.json.encode(result) == b'{"n":2,"ratio":1}'


@pytest.mark.parametrize("after", [b"", b"done\n", b'{"verdict":"failed"}', b"\xff}"])
def test_only_the_first_object_is_read(after):
    printed = b"\xef\xbb\xbf\r\n" + json.dumps(OK, indent=2).encode() + after
    assert answer(printed).report.result == {"n": 1}


@pytest.mark.parametrize("bad", [b"\\ud83d", b"\xff"])
def test_broken_text_in_a_report_is_replaced_so_that_it_can_be_stored(bad):
    printed = b'{"verdict":"ok","result":{"n":1,"text":"a%s"}}' % bad
    assert answer(printed).report.result["text"] == "a\ufffd"


@pytest.mark.parametrize(
    ("report", "expected"),
    [
        (b"", "wrote no report"),
        (b"starting\n{}", "diagnostics go to stderr"),
        (b"[1]", "not a JSON object"),
        (b'{"verdict":', "not valid JSON"),
        (b'{"verdict":"ok","result":{"ratio":NaN}}', "not valid JSON"),
        (b'{"verdict":"ok","result":{"ratio":1e999}}', "not valid JSON"),
        pytest.param(b'{"a":' * 100_000, "not valid JSON", id="deep"),
        ({"result": {"n": 1}}, "verdict"),
        (OK | {"verdict": "great"}, "great"),
        (OK | {"extra": None}, "extra"),
        (OK | {"reason": REASON | {"kind": "bad"}}, "reason.kind"),
        (OK | {"reason": REASON | {"kind": "unspecified"}}, "not a kind"),
        (OK | {"discovered": [{"level": "moon", "note": "x"}]}, "moon"),
        (OK | {"spent": {"euros": 1}}, "euros"),
    ],
)
def test_an_unreadable_report_is_a_death(report, expected):
    judged = answer(report)
    assert (judged.died, judged.report.verdict) == (True, "incomplete")
    assert judged.report.reason.kind is Kind.UNAVAILABLE
    assert expected in judged.report.reason.text


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"result": {"n": 1, "m": 2}}, 'field "m" is not declared'),
        ({"result": {"text": ""}}, 'field "n" is required'),
        ({"result": {"n": True}}, 'field "n" must be an integer, not true or false'),
        ({"result": {"n": 1.5}}, 'field "n" must be an integer'),
        ({"result": {"n": 1, "tags": "a"}}, 'field "tags" must be a list'),
        ({"result": {"n": 1, "tags": ["a", "c"]}}, 'field "tags[1]" must be one of a, b'),
        ({"result": {"n": 1, "rows": [{"on": 1}]}}, 'field "rows[0].on" must be true or false'),
        ({"result": {"n": "1"}, "verdict": "failed", "reason": REASON}, 'field "n"'),
        ({"result": {}}, "empty result needs a reason"),
        ({"verdict": "failed"}, "needs a reason"),
        ({"reason": REASON | {"text": " "}}, "blank"),
        ({"discovered": [{"level": "global", "note": " "}]}, "blank"),
        ({"completeness": 0}, "above 0"),
        ({"completeness": 1.1}, "at most 1"),
        ({"completeness": 0.5}, "needs stopped_at"),
        ({"completeness": 1, "verdict": "failed", "reason": REASON}, "only with the verdict ok"),
        ({"spent": {"usd": 1}}, "come together"),
        ({"spent": {"priced_by": "list"}}, "come together"),
        ({"spent": {"input_tokens": -1}}, "negative"),
        ({"spent": {"input_tokens": 2**63}}, "too large"),
    ],
)
def test_a_broken_rule_is_a_death_that_names_it(change, expected):
    judged = answer(OK | change)
    assert (judged.died, judged.report.verdict, judged.report.spent) == (True, "incomplete", None)
    assert judged.report.reason.kind is Kind.INVALID_INPUT
    assert expected in judged.report.reason.text


def test_a_signal_or_a_bad_exit_never_reads_as_a_verdict():
    assert "exited with status 3" in answer(OK, 3).report.reason.text
    for printed in (OK, b""):
        killed = answer(printed, -9).report
        assert (killed.verdict, killed.result, killed.reason.kind) == (
            "incomplete",
            {},
            "unavailable",
        )
        assert "killed by SIGKILL" in killed.reason.text


def test_a_valid_spent_survives_every_death():
    printed = json.dumps(OK | {"spent": SPENT}).encode()
    flooded = answer(printed + b" " * OUTPUT_MAX_BYTES)
    assert "limit of 8 MiB" in flooded.report.reason.text
    broken = [answer(OK | {"spent": SPENT} | bad) for bad in ({"x": 1}, {"result": {"n": "1"}})]
    for judged in (flooded, *broken, answer(printed, 1), death(Kind.TIMEOUT, "late", printed)):
        assert (judged.died, judged.report.spent) == (True, Spent(**SPENT))
    assert death(Kind.CANCELED, "cut", b"{").report.spent is None


def test_a_long_discovery_is_cut_with_a_notice():
    report = answer(OK | {"discovered": [{"level": "history", "note": "é" * 300}]}).report
    assert report.discovered[0].note == "é" * 200
    assert "200 characters" in report.notices[0]


def test_the_scanner_finds_the_last_brace_however_the_chunks_fall():
    rng = random.Random(3)

    def value(depth):
        text = "".join(rng.choices('{}"\\\n é', k=rng.randint(0, 6)))
        if depth == 0:
            return text
        return {text + str(n): [value(rng.randrange(depth))] for n in range(rng.randint(0, 3))}

    for _ in range(2000):
        first = b" \n" + json.dumps(value(3), ensure_ascii=False).encode()
        stream, scanner, fed = first + b'{"} {', ReportScanner(), 0
        while fed < len(stream):
            chunk = stream[fed : fed + rng.choice([1, 1, 2, 3, 20])]
            fed += len(chunk)
            assert scanner.feed(chunk) == (fed >= len(first)), stream


def test_the_scanner_does_not_take_a_banner_for_a_report():
    scanner = ReportScanner()
    assert [scanner.feed(chunk) for chunk in (b"log ", b"{}")] == [False, False]


@pytest.mark.parametrize("filler", [b"{},", b'"\\"}",'])
def test_the_scanner_reads_each_byte_once(filler):
    scanner, chunk = ReportScanner(), filler * (1024 // len(filler))
    start = time.process_time()
    assert not any(map(scanner.feed, [b'{"a":[', *[chunk] * 8192]))
    assert scanner.feed(b"0]}")
    assert time.process_time() - start < 5
