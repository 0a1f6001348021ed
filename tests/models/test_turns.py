"""How turns end when a program misbehaves, and what the agents make of an answer."""

import json

import pytest

from harness import alive, eventually
from stand_in import FOUND, HANG, WHOLE, call, finish, result, step, text, used, why

SAID = json.dumps({"summary": "a", "findings": "b", **WHOLE}, separators=(",", ":"))
HANDSHAKE = [
    {"id": 1, "result": {}},
    {"id": 2, "result": {"config": {}}},
    {"id": 3, "result": {"thread": {"id": "t"}}},
    {"id": 4, "result": {"turn": {"id": "u"}}},
]
STREAMS = {
    "claude": [{"type": "result", "subtype": "success", "structured_output": json.loads(SAID)}],
    "opencode": [text(SAID), {"type": "step_finish", "part": {"reason": "stop"}}],
    "exec": [
        {"type": "item.completed", "item": {"type": "agent_message", "text": SAID}},
        {"type": "turn.completed"},
    ],
    "codex": [
        {
            "method": "item/completed",
            "params": {"turnId": "u", "item": {"type": "agentMessage", "text": SAID}},
        },
        {"method": "turn/completed", "params": {"turn": {"id": "u", "status": "completed"}}},
    ],
}


def lines(events):
    return "".join(json.dumps(event, separators=(",", ":")) + "\n" for event in events)


@pytest.mark.parametrize("backend", STREAMS)
def test_a_stream_cut_at_any_byte_is_no_answer(desk, backend):
    (stream := desk.root / "stream").write_text(whole := lines(STREAMS[backend]))
    opening = lines(HANDSHAKE) if backend == "codex" else ""
    cut = f"""n=$(grep -m1 -o 'CUT[0-9]*'); exec head -c "${{n#CUT}}" {stream}"""
    desk.program.write_text(f"#!/bin/sh\nprintf '{opening}'\n{cut}")
    desk.models(backend=backend.replace("exec", "codex"), codex_native=backend != "exec")
    steps = [step(f"s{n}", "reader", 0.01, objective=f"CUT{n}") for n in range(len(whole) + 1)]
    run = desk.json(*desk.plan(*steps), cwd=desk.root, code=6, env={"CI": "1"})
    *short, last = run["steps"]
    assert last["status"] == "ok"
    assert all("before its stream did" in each["reason"] for each in short)


def retry(status):
    return {"type": "system", "subtype": "api_retry", "error_status": status}


def test_each_failure_has_its_kind(desk):
    budget = result(None, 0.5, subtype="error_max_budget_usd", is_error=True)
    cases = {
        "unavailable: the service refused claude's credentials": [retry(401), retry(401)],
        "unavailable: claude is rate limited": [retry(429)] * 5,
        "not_found: claude cannot find the model": [result(is_error=True, api_error_status=404)],
        "permission_denied: the share of $0.5000 is spent": [budget],
        '"result" event cannot be read': [{"type": "news", "usage": 1}, result(usd=-1)],
        "bad api_key=(hidden)": [result(is_error=True, result="bad api_key=sk-1")],
        "unknown option": [["stderr", "error: unknown option"], ["exit", 1]],
        "failed invalid_input: the model did not state": [
            result({"summary": "a", "findings": "b"})
        ],
        'left "summary" blank': [result(FOUND | {"summary": " "})],
        "does not say where it stopped": [result(FOUND | {"completeness": 0.5})],
    }
    for words, script in cases.items():
        desk.script(*script)
        assert words in why(desk.one())


def test_a_stream_with_no_end_is_a_timeout_unless_its_log_says_why(desk):
    log = 'level=ERROR message="stream error" error.error="AI_APICallError: Rate limit reached"'
    desk.models(backend="opencode", timeout="2s", plan="p/limited")
    desk.script(HANG, **{"p/limited": [["stderr", log], HANG]})
    read = step("a", "filereader", 0, files=["a.txt"])
    _, limited, silent = desk.flow(read, step("b", "plan", subject="a"), step("c", "reader"))
    assert "timeout: the model did not answer within 2s" in why(silent)
    assert "unavailable: opencode is rate limited" in why(limited)


def test_steps_that_finished_before_the_stop_are_all_on_record(desk):
    desk.models(backend="opencode")
    burst = lines([finish("tool-calls", 0.3)] * 3)
    desk.program.write_text(f"#!/bin/sh\nprintf '{burst}'\nexec sleep 600")
    assert desk.one()["spent"]["usd"] == 0.9


def test_a_cancelled_run_keeps_what_it_spent(desk):
    desk.script(used(50), ["stray"], ["listen"], result(None, 0.03), HANG)
    run = desk.json(*desk.plan(step("it", "reader")), "--detach", cwd=desk.root)["id"]
    (stray,) = eventually(lambda: desk.logged("stray"))
    desk("workflow", "cancel", run)
    shown = desk.json("workflow", "show", run, code=None)
    assert (shown["steps"][0]["status"], shown["spent_usd"]) == ("interrupted", 0.03)
    assert not alive(stray)


def test_nothing_is_spent_without_a_model_a_share_or_a_program(desk):
    desk.script(result())
    assert why(desk.one(budget_usd=0)).startswith("failed permission_denied")
    desk.models(plan="")
    refused = desk(*desk.plan(step("a", "reader"), step("b", "plan", subject="a")), code=2)
    assert 'write plan = "NAME" under [model]' in refused.stderr
    desk.models(binary="no-such-model")
    assert '"no-such-model" was not found on PATH' in why(desk.one())
    desk.models(binary="./model")
    assert "not the absolute path of a program" in why(desk.one())
    assert not desk.logged("pid")


def test_a_fallback_is_asked_only_while_money_is_left(desk):
    down = {"type": "error", "error": {"name": "APIError", "data": {"statusCode": 503}}}
    desk.models(backend="opencode", explore_fallbacks=["p/next"])
    desk.script(finish("tool-calls", 0.1), down, **{"p/next": [text(FOUND), finish(cost=0.2)]})
    rich, poor = desk.flow(step("a", "reader"), step("b", "reader", 0.1))
    assert (rich["requested_model"], rich["spent"]["usd"]) == ("p/next", 0.3)
    assert "so p/next was asked" in rich["notices"][1]
    assert "(503)" in why(poor) and poor["spent"]["usd"] == 0.1


def test_three_cheaper_successes_change_the_first_choice(desk):
    desk.script(dear=[result(usd=0.1)], cheap=[result(usd=0.08)])
    for name in ("dear", "cheap"):
        desk.models(explore=name)
        desk.flow(*(step(f"s{n}", "reader") for n in range(3)))
    desk.models(explore="dear", explore_fallbacks=["cheap"])
    trace = desk.one()
    assert trace["requested_model"] == "cheap" and "history chose cheap" in trace["notices"][0]
    assert "--fallback-model dear" in " ".join(desk.logged("words")[-1])


def test_the_planner_is_told_costs_and_why_its_plan_was_refused(desk):
    desk.models(plan="planner")
    unfunded = step("x", "reader", 0)
    desk.script(result(usd=0.07), planner=[result({"plan": unfunded, **WHOLE})])
    check = step("c", "plan-check", 0, subject="b")
    explored, *_ = desk.flow(step("a", "reader"), step("b", "plan", subject="a"), check)
    assert [found["note"] for found in explored["discovered"]] == ["One.", "Two.", "Three."]
    _, first, second = (json.loads(each.partition("\n")[2]) for each in desk.logged("prompt"))
    assert first["costs"]["types"]["audit"]["note"] == "never measured"
    assert first["grant_usd"] == 0.9 and first["subject"]["result"]["summary"] == FOUND["summary"]
    assert second["costs"]["types"]["reader"]["n"] > 0
    assert "needs a budget_usd" in second["rejected"]["rejection"]["text"]
    assert desk.logged("tools")[1:] == [[], []]


def test_a_failed_review_sends_the_work_back_with_its_reason(desk):
    done = {"verdict": "ok", "evidence": ["a.txt:1"], **WHOLE}
    desk.models(implement="maker", review="critic")
    desk.script(
        maker=[call("Edit", file_path="a.txt", old_string="tea", new_string="tea!"), result(done)],
        critic=[result(done | {"verdict": "failed", "reason": "Too loud."})],
    )
    point = {"point_id": "P01", "point_title": "t"}
    made, review, audit = desk.flow(
        step("a", "implement", effects=["read", "write"], **point),
        step("b", "review", subject="a", **point),
        step("c", "audit", subject="b", on="ok", **point),
    )
    assert (desk.root / "a.txt").read_text() == "green tea!!\n"
    assert made["notices"] == ["it wrote a.txt"] and "Too loud." in desk.logged("prompt")[2]
    assert why(review) == "failed invalid_input: Too loud." and audit is None
    assert desk.logged("tools")[:2] == [["Read", "Glob", "Write", "Edit"], ["Read", "Glob"]]


def test_a_search_is_checked_against_the_files_and_charged_even_when_refused(desk):
    attach = '[orchestrator]\nrunners = ["claudecode"]\n[orchestrator.claudecode]'
    desk.models(attach, f'source = "app"\napp_binary = "{desk.program}"')
    (desk.root / ".env").write_text("tea\n")
    places = (("a.txt", 1), ("a.txt", 2), (".env", 1), ("../script.json", 1))
    rows = [{"path": path, "line": line, "column": 7, "snippet": "?"} for path, line in places]
    desk.script(call("Grep", query="tea"), call("Glob", pattern="**/*"), result({"matches": rows}))
    ask = ["ask", "code.search", "--prefer", "claude.search", "--set", "query=tea"]
    (found,) = desk.json(*ask, cwd=desk.root)["steps"]
    assert found["result"]["matches"] == [rows[0] | {"snippet": "green tea"}]
    assert len(found["notices"]) == 2 and found["charged_usd"] == 0.01
    grepped, listed = desk.logged("result")
    assert ".env" not in grepped and listed == "a.txt"
    desk.script(result({"matches": []}, usd=1.5))
    assert "$1.5000" in desk(*ask, cwd=desk.root, code=None).stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flood", "cause"),
    [
        ("exec cat /dev/zero", "a line above the limit of 16 MiB"),
        (f"exec yes '{json.dumps(text('x' * 50_000))}'", "answer passed 8 MiB"),
        ("head -c 50000000 /dev/zero | tr '\\0' x >&2", "before its stream did"),
    ],
    ids=["line", "answer", "stderr"],
)
def test_a_flood_is_refused(desk, flood, cause):
    desk.models(backend="opencode")
    desk.program.write_text(f"#!/bin/sh\n{flood}")
    assert cause in (said := why(desk.one())) and len(said) < 4000


@pytest.mark.slow
def test_a_step_that_unpriced_tokens_cut_short_can_be_redone_with_a_larger_share(desk):
    desk.models(backend="opencode")
    desk.script(text(FOUND), finish(cost=0, tokens=20_000))
    assert "nobody priced" in why(desk.one(budget_usd=0.1))
    redone = desk.json("workflow", "redo", "last", "--step", "it=0.2", cwd=desk.root)
    assert [(each["status"], each["attempt"]) for each in redone["steps"]] == [("ok", 2)]


@pytest.mark.slow
@pytest.mark.parametrize(("status", "most"), [(401, 1), (429, 4), (500, 4)])
def test_a_turn_ends_at_the_retry_that_is_one_too_many(desk, status, most):
    retry = {"type": "system", "subtype": "api_retry", "error_status": status}
    desk.script(*[retry] * most, result())
    assert desk.one()["verdict"] == "ok"
    desk.script(*[retry] * (most + 1), result())
    assert f"({status})" in why(desk.one())
