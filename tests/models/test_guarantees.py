"""One test for each guarantee of docs/models.md, named after it."""

import json

import pytest

from harness import ROOT, alive, block, eventually, gone
from stand_in import FOUND, HANG, call, finish, result, step, text, used, why

OWN = {"kind": "specialized", "summary": "s", "command": "sh", "context": ["repository"]}
OWN |= {"effects": ["read"], "max_duration": "2s", "max_tokens": 9000}
OWN |= {"result": [{"name": "n", "type": "int"}]}


def test_permissions_an_effect_that_was_not_granted_gets_no_tool(desk):
    desk.script(
        call("code_search", query="tea"), call("Write", file_path="b", content=""), result()
    )
    both = ["read", "process"]
    desk.flow(step("a", "explore", effects=both), step("b", "explore", needs=["a"]))
    wide, narrow = desk.logged("tools")
    assert "code_search" in wide and "code_search" not in narrow and "Read" in narrow
    found, *refused = desk.logged("result")
    assert "green tea" in found
    assert all(each.startswith("not_found: there is no tool") for each in refused)
    assert "--confirm" in desk("agent", "implement", cwd=desk.root, code=5).stderr
    assert len(desk.logged("pid")) == 2 and not (desk.root / "b").exists()


def test_time_max_duration_ends_the_turn_and_its_whole_tree(desk):
    desk.script(["stray"], used(700), ["listen"], result(None, 0.02), HANG)
    quick = OWN | {"command": "$atenea", "args": ["agent-exec", "reader"]}
    desk.models(block("agent", name="quick", **quick))
    running = desk.spawn(*desk.plan(step("it", "quick")), "--json", cwd=desk.root)
    (stray,) = eventually(lambda: desk.logged("stray"))
    row = desk.node("it")
    assert [row["pid"]] == desk.logged("pid") and "asking p/m" in row["note"]
    trace = desk.trace(json.loads(running.communicate()[0])["steps"][0]["trace_id"])
    assert why(trace).startswith("incomplete timeout")
    assert (trace["spent"]["input_tokens"], trace["spent"]["usd"]) == (700, 0.02)
    assert not alive(stray) and not alive(*desk.logged("pid"))


def test_cost_a_result_above_its_share_is_refused_and_its_charge_kept(desk):
    desk.script(result(usd=0.41))
    trace = desk.one(budget_usd=0.09)
    assert why(trace).startswith("incomplete permission_denied: the model spent $0.4100 of a $0.09")
    assert (trace["spent"]["usd"], trace["result"]) == (0.41, {})
    (words,) = desk.logged("words")
    assert words[words.index("--max-budget-usd") + 1] == "0.09"
    assert "$0.41" in desk("workflow", "show", trace["run"]).stdout
    assert "spent in all: $0.41" in desk("traces", "--limit", "1").stdout


def test_cost_holds_for_an_agent_of_your_own_and_survives_its_stop(desk):
    said = {"verdict": "ok", "result": {"n": 1}, "spent": {"usd": 0.3, "priced_by": "me"}}
    scripts = {"dear": 'echo "$0"', "late": "trap 'echo \"$0\"; exit' TERM; sleep 600 & wait"}
    desk.models(
        *(
            block("agent", name=name, args=["-c", script, json.dumps(said)], **OWN)
            for name, script in scripts.items()
        )
    )
    dear, late = desk.flow(step("a", "dear", 0.2), step("b", "late"))
    assert why(dear).startswith("incomplete permission_denied: it spent $0.3000 of a $0.2000")
    assert why(late).startswith("incomplete timeout")
    assert dear["spent"]["usd"] == late["spent"]["usd"] == 0.3


def test_cost_that_nobody_priced_is_unmeasured_and_still_bounded(desk):
    desk.models(backend="opencode")
    desk.script(text(FOUND), finish(cost=0, tokens=16_000))
    within, beyond = desk.flow(step("a", "reader", 0.1), step("b", "reader", 0.09))
    assert within["verdict"] == "ok" and "16,000 tokens that nobody priced" in why(beyond)
    assert "usd" not in within["spent"] and "usd" not in beyond["spent"]
    assert "spent: unmeasured" in desk("workflow", "show", within["run"]).stdout


def test_tokens_a_stream_is_stopped_once_it_passes_max_tokens(desk):
    desk.script(used(600), used(600), used(600, "m2"), ["listen"], ["exit", 1])
    trace = desk.one(max_duration="1m", max_tokens=1000)
    assert "permission_denied: the model used 1,200 tokens, and max_tokens is 1,000" in why(trace)
    assert trace["spent"]["input_tokens"] == 1200 and "usd" not in trace["spent"]


def test_tokens_that_are_told_as_a_message_ends_count_at_once(desk):
    late = {"type": "stream_event", "event": {"usage": {"input_tokens": 1200}}}
    desk.script(used(0), late, ["listen"], ["exit", 1])
    trace = desk.one(max_duration="5s", max_tokens=1000)
    assert "the model used 1,200 tokens" in why(trace)


def test_incremental_reading_ends_in_a_partial_answer(desk):
    (desk.root / "long.txt").write_text("word word word\n" * 400)
    read = call("Read", file_path="long.txt")
    desk.script(read, read, result(usd=0.001))
    trace = desk.one(budget_usd=0.01)  # 830 tokens
    first, second = desk.logged("result")
    assert first.endswith("400\tword word word") and "allowance is used" in second
    assert (trace["verdict"], trace["completeness"]) == ("ok", 0.99)
    assert trace["stopped_at"] == "its reading allowance was used"


def test_citations_of_a_model_are_checked_and_a_bad_one_goes_back(desk):
    desk.script(result(FOUND | {"findings": "See a.txt:9"}))
    _, review = desk.flow(step("a", "reader"), step("b", "reviewer", 0, subject="a"))
    assert review["verdict"] == "failed"
    first, second = desk.logged("prompt")
    assert "rejection" not in first and "rejection" in second and "a.txt:9" in second


@pytest.mark.parametrize(
    "said, confidence, verdict",
    [
        ("supported", 90, "ok"),
        ("unsupported", 90, "failed"),
        ("indeterminate", 10, "incomplete"),
        ("supported", 101, "incomplete"),
    ],
)
def test_semantic_review_never_promotes_a_doubt(desk, said, confidence, verdict):
    lists = {"claims": ["c"], "gaps": ["a gap"], "evidence": []}
    desk.script(result({"semantic_verdict": said, "confidence": confidence, "scope": "s", **lists}))
    read = step("a", "filereader", 0, files=["a.txt"])
    answer, review = desk.flow(read, step("b", "semantic-reviewer", subject="a"))
    assert review["verdict"] == verdict and review["spent"]["usd"] == 0.01
    assert review["result"].get("subject") == (answer["id"] if confidence <= 100 else None)
    assert desk.logged("tools")[0] == [] and "green tea" in desk.logged("prompt")[0]


def test_opencode_needs_a_finished_step_and_one_object_that_fits(desk):
    cases = {
        "ok": [text("Let me see."), finish("tool-calls"), {"type": "step_start"},
               text(f"```json\n{json.dumps(FOUND)}\n```"), finish()],
        "before its stream did": [text(FOUND)],
        "it said nothing": [finish()],
        "without a structured answer": [text(json.dumps(FOUND) * 2), finish()],
        '"extra" is not declared': [text(FOUND | {"extra": 1}), finish()],
        "cut short": [text(FOUND), finish("length")],
        "spent $0.6000": [finish("tool-calls", 0.3), finish("tool-calls", 0.3), HANG],
    }  # fmt: skip
    desk.models(backend="opencode")
    for words, script in cases.items():
        desk.script(*script)
        trace = desk.one()
        assert words in (why(trace) if trace["reason"] else trace["verdict"])
    assert gone(*desk.logged("pid"), within=0)


def test_structural_search_is_served_by_the_graph_provider(desk):
    shown = json.dumps(desk.json("select", "symbol.search", cwd=desk.root, code=None))
    assert "kivgraph.search" in shown


def test_test_coverage_is_measured_and_is_no_gate():
    assert "--cov" in (ROOT / "bin/test").read_text()
    assert "fail_under" not in (ROOT / "pyproject.toml").read_text()
