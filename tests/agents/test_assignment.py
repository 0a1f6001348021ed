import json

import msgspec
import pytest
from msgspec import structs

from atenea.agents import assignment as build
from atenea.agents.assignment import CostRow
from atenea.settings.agents import SHIPPED
from atenea.settings.repositories import Repository
from atenea_wire.agent import Context, Discovery, Level, Limits, Reason, Report, Task, Verdict
from atenea_wire.failure import Failure, Kind

AGENT = SHIPPED["filereader"]
TASK = Task("count", "exact")
API = Repository("api", "/src/api")


def sent(context=None, **more):
    line = build.encode(build.assignment("r-1", AGENT, TASK, context or Context(), **more))
    assert line.index(b"\n") == len(line) - 1
    return json.loads(line)


def context(*levels, **more):
    return sent(build.context_for(structs.replace(AGENT, context=levels), API, **more))["context"]


def test_an_assignment_holds_no_key_that_has_nothing_to_say():
    work = sent()
    assert work.pop("result_schema")["additionalProperties"] is False
    assert work == {
        "contract": "3.6.0",
        "id": "r-1",
        "kind": "specialized",
        "type": "filereader",
        "depth": 1,
        "task": {"objective": "count", "criterion": "exact"},
        "limits": {"max_seconds": 30, "max_tokens": 1},
        "effects": ["read"],
        "context": {},
    }
    assert type(work["limits"]["max_seconds"]) is int


def test_a_steps_share_of_zero_is_sent():
    work = sent(budget_usd=0.0, commission_usd=0.0, limits=Limits(0.5, 1), effects=["write"])
    assert (work["budget_usd"], work["commission_usd"], work["effects"]) == (0, 0, ["write"])
    assert work["limits"]["max_seconds"] == 0.5


def test_agents_nest_three_deep():
    assert sent(depth=3, parent_id="p")["parent_id"] == "p"
    with pytest.raises(Failure, match=r"permission_denied: .* depth 4"):
        sent(depth=4)


def test_a_file_name_that_json_cannot_carry_is_refused():
    with pytest.raises(Failure, match="not UTF-8"):
        build.encode(build.assignment("r", AGENT, Task("o", "c", ("\udcff",)), Context()))


@pytest.mark.parametrize("level", list(Level))
def test_only_declared_levels_are_sent(level):
    assert list(context(level, repositories=["b", "a"])) == [level]


def test_history_serves_five_runs_and_each_checked_note_once():
    def run(number, verdict, *notes):
        found = tuple(Discovery(Level.REPOSITORY, note) for note in notes)
        reason = None if verdict is Verdict.OK else Reason(Kind.TIMEOUT, "private")
        return build.past_run(f"r{number}", "look", Report(verdict, {}, reason, found), None)

    history = [run(0, Verdict.FAILED, "guess", "a"), run(1, Verdict.OK, "a", "a")]
    history += [run(number, Verdict.OK, "a", "b") for number in range(2, 9)]
    runs = context(Level.HISTORY, history=history)["history"]["runs"]
    notes = [row.get("discovered") for row in runs]
    assert notes == [None, ["repository: a"], ["repository: b"], None, None]
    assert runs[0] == {"id": "r0", "objective": "look", "verdict": "failed", "reason": "timeout"}


def test_costs_count_what_they_leave_out_and_never_say_zero():
    rows = [CostRow("wc", 1, spent) for spent in (0.1, 0.2, 0.6, 0.98, None)]
    costs = build.cost_table(rows, ["wc", "new"], "api")
    workspace = context(Level.WORKSPACE, repositories=["b", "a"], costs=costs)["workspace"]
    figures = {"median_usd": 0.2, "min_usd": 0.1, "max_usd": 0.6}
    assert workspace["repositories"] == ["a", "b"]
    assert workspace["costs"] == {
        "covers": "workflow steps only",
        "repository": "api",
        "types": {
            "wc": {"n": 3, "at_ceiling": 1, "unmeasured": 1, **figures},
            "new": {"n": 0, "at_ceiling": 0, "unmeasured": 0, "note": "never measured"},
        },
    }
    assert build.cost_table([], ["wc"], None) is None


def test_a_rejected_card_is_the_subject_card_with_the_refusal():
    report = Report(Verdict.OK, {"n": 1}, completeness=0.5, stopped_at="x", notices=("n",))
    subject = build.subject_card("r-0", "wc", 1, TASK, report)
    rejected = build.rejected_card(subject, "v-0", Reason(Kind.INVALID_INPUT, "wrong"))
    work = sent(subject=subject, rejected=rejected)
    card = {"run_id": "r-0", "type": "wc", "attempt": 1, "verdict": "ok", "result": {"n": 1}}
    assert work["subject"] == card | {"task": msgspec.to_builtins(TASK)}
    refusal = {"review_id": "v-0", "rejection": {"kind": "invalid_input", "text": "wrong"}}
    assert work["rejected"] == work["subject"] | refusal
