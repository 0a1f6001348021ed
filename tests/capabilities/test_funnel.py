import random
import time

import pytest

from atenea.funnel.evidence import Evidence
from atenea.funnel.select import COOL_DOWN_S, select
from atenea.funnel.standing import Knowledge, Mark, Marks, setup_of
from atenea.render.commission import draw_selection
from atenea.settings.repositories import Repository
from atenea_wire.failure import Failure, Kind
from capability_harness import measurement, settings
from harness import block

INPUTS = [{"name": "depth", "type": "int"}, {"name": "url", "type": "string"}]
CAPABILITY = {"id": "code.search", "version": "1.0.0", "summary": "s", "input": INPUTS}
CHEAP = {"cost": {"estimated_duration": "1ms", "estimated_tokens": 1}}
DEAR = {"cost": {"estimated_duration": "1s", "estimated_tokens": 9}}
OFF = "[metrics]\nenabled = false\n"


def choose(
    blocks, seen=(), *, more="", payload=(), prefer=None, marks=None, unattached=(), **facts
):
    """`blocks` maps ids to keys, and `seen` lists the arguments of past measurements."""
    attached = [name for name in blocks if name not in unattached]
    chosen = settings(
        more,
        f"[orchestrator.local]\nimplementations = {attached}",
        block("repository", id="r", path="/r"),
        block("capability", **CAPABILITY, subject_from="url", subject_kind="url_host"),
        *(
            block("implementation", **{"id": n, "provider": n, "capability": "code.search", **keys})
            for n, keys in blocks.items()
        ),
    )
    evidence = Evidence()
    for name, fields in seen:
        setup = setup_of(chosen, chosen.catalog.implementations[name])
        evidence.learn(measurement(name, **{"setup": setup} | fields))
    knowledge = Knowledge(chosen, evidence, marks or Marks(), time.time())
    capability, place = chosen.catalog.capability("code.search"), Repository("r", "/r", **facts)
    return select(capability, place, dict(payload), prefer, knowledge, lambda _: None)


def ok(name, times=2, **fields):
    return [(name, fields)] * times


def failed(name, *kinds, **fields):
    return [(name, {"kind": kind, **fields}) for kind in kinds]


@pytest.mark.parametrize(
    ("constraints", "facts", "reason"),
    [
        ({"languages": ["go"]}, {"languages": ("python",)}, "it is for go"),
        ({"languages": ["go"]}, {"languages": ()}, "no known language"),
        ({"languages": ["Go"]}, {"languages": ("go", "c")}, None),
        ({"requires_index": True}, {"indexed_by": ("b",)}, "needs an index"),
        ({"requires_index": True}, {"indexed_by": ("a",)}, None),
        ({"requires_vcs": True}, {"vcs": "absent"}, "version control"),
        ({"requires_vcs": True, "min_scale": "large"}, {}, None),
        ({"min_scale": "medium"}, {"scale": "small"}, "min_scale is medium"),
        ({"max_scale": "medium"}, {"scale": "large"}, "max_scale is medium"),
        ({"max_scale": "medium"}, {"scale": "medium"}, None),
        (
            {"max_input": {"depth": 0}},
            {"payload": {"depth": 1}},
            "up to 0, and the call asks for 1",
        ),
        ({"max_input": {"depth": 0}}, {"payload": {"depth": 0}}, None),
        ({"max_input": {"depth": 0}}, {}, None),
    ],
)
def test_a_constraint_drops_only_a_proven_mismatch(constraints, facts, reason):
    selection = choose({"a": {"constraints": constraints}}, **facts)
    if reason:
        assert (selection.failure_kind, selection.dropped[0].stage) == (
            Kind.NOT_FOUND,
            "constraints",
        )
        assert reason in selection.why
    else:
        assert selection.chosen == "a"


def test_each_empty_stage_has_its_kind_and_unattached_is_not_down():
    assert choose({}).failure_kind is Kind.NOT_FOUND
    unattached = choose({"a": {}}, unattached=["a"])
    assert (unattached.failure_kind, unattached.dropped[0].stage) == (Kind.UNAVAILABLE, "reach")
    declared = choose({"a": {"health": {"state": "down", "reason": "moved"}}}, ok("a"))
    assert (declared.failure_kind, declared.dropped[0].reason) == (Kind.UNAVAILABLE, "down: moved")


@pytest.mark.parametrize(
    ("a", "b", "seen", "more", "why"),
    [
        ({"health": {"state": "degraded"}}, {"health": {"state": "alive"}}, [], "", "is alive"),
        ({}, {"health": {"state": "degraded"}}, [], OFF, "is degraded"),
        (CHEAP, DEAR | {"health": {"score": 0.5}}, [], "", "score"),
        ({}, {}, ok("a", complete=False) + ok("a") + ok("b", duration_us=9000), "", "whole"),
        ({}, {}, ok("a", out_of_scope=1) + ok("b", duration_us=9000), "", "in scope"),
        (CHEAP, DEAR, ok("a", 1), "", "break-in"),
        (DEAR, CHEAP, [], "", "as estimated"),
        (CHEAP, DEAR, ok("a", duration_us=9000) + ok("b"), "", "as measured"),
        (CHEAP, DEAR, failed("a", *["not_found"] * 4) + ok("b"), "", "is alive"),
        ({}, {}, ok("a") + ok("b", 5) + ok("b", 1, tool_version="2", ago_s=-1), "", "break-in"),
        ({}, {}, ok("a", complete=False, setup="old", tokens=1) + ok("b"), "", "as measured"),
    ],
)
def test_each_criterion_decides_before_the_id_does(a, b, seen, more, why):
    selection = choose({"a": a, "b": b}, seen, more=more)
    assert (selection.chosen, why in selection.why) == ("b", True), selection


@pytest.mark.parametrize("past", [{"setup": "old"}, {"tool_version": "old", "ago_s": 9}])
def test_quality_that_is_unknown_here_and_now_is_no_penalty(past):
    rival = ok("a", 9, duration_us=9000) + ok("a", 1, complete=False)
    own = (
        ok("b", 3, complete=False, **past) + ok("b", 1, **past) + ok("b", 1) + ok("b", 1, setup="x")
    )
    best = choose({"a": {}, "b": {}}, rival + own).ranking[0]
    assert (best.implementation, best.quality) == ("b", None)


def test_neither_of_two_wins_on_cost_if_each_is_better_at_something():
    faster = {"cost": {"estimated_duration": "1ms", "estimated_tokens": 99}}
    assert choose({"a": DEAR, "b": faster}).chosen == "a"


def test_the_choice_does_not_depend_on_the_order_of_the_file():
    chance = random.Random(5)
    for _ in range(40):
        blocks = {name: chance.choice([CHEAP, DEAR, {}]) for name in "abcd"}
        seen = [(n, {"complete": chance.random() < 0.7}) for n in chance.choices("abcd", k=8)]
        assert choose(blocks, seen).chosen == choose(dict(reversed(blocks.items())), seen).chosen


def test_a_call_outranks_a_rule_and_a_dropped_preference_falls_through():
    rule = block("selector.rule", capability="code.search", prefer="b")
    rules = rule + rule.replace('"b"', '"c"') + 'repository = "r"\n'
    blocks = {"a": {}, "b": {}, "c": {}, "d": {"provider": "p"}}
    assert choose(blocks, more=rule).chosen == "b"
    assert choose(blocks, more=rules).chosen == "c"
    assert choose(blocks, more=rules, prefer="p").chosen == "d"
    dropped = choose(blocks, more=rules, prefer="d", unattached=["d"])
    assert (dropped.chosen, "prefers d, which was dropped" in dropped.notices[0]) == ("c", True)
    with pytest.raises(Failure, match="does not implement"):
        choose(blocks, prefer="zebra")


@pytest.mark.parametrize(
    ("seen", "state"),
    [
        (ok("a", 1), "alive"),
        (ok("a", 1, ago_s=3700), "unknown"),
        (failed("a", "timeout", "timeout"), "unknown"),
        (failed("a", *["timeout"] * 3), "down"),
        (failed("a", *["timeout"] * 3, ago_s=310), "unknown"),
        (failed("a", "timeout", "unspecified", "timeout"), "degraded"),
        (failed("a", "timeout", "timeout", "not_found", "invalid_input", "timeout"), "down"),
        (failed("a", *["permission_denied"] * 3), "unknown"),
        (failed("a", *["timeout"] * 3) + ok("a", 1), "alive"),
        (failed("a", *["timeout"] * 3, repository="/other"), "unknown"),
        (failed("a", *["timeout"] * 3, subject="example.com"), "unknown"),
    ],
)
def test_health_follows_the_record(seen, state):
    states = {s.implementation: s.health.state for s in choose({"a": {}, "b": {}}, seen).ranking}
    assert states.get("a", "down") == state


def test_one_hosts_refusals_leave_other_hosts_alone():
    seen = failed("a", *["external_denied"] * 3, subject="example.com")
    blocks = {"a": CHEAP, "b": DEAR}
    assert choose(blocks, seen, payload={"url": "https://Example.COM:8443/x"}).chosen == "b"
    assert choose(blocks, seen, payload={"url": "https://example.org/"}).chosen == "a"


def test_a_mark_expires_and_a_sole_provider_is_tried_again_after_a_rest():
    def marked(ago_s):
        return Marks(down={"a": {"/r": Mark(time.time() - ago_s, "gone")}})

    assert choose({"a": {}, "b": {}}, marks=marked(3600)).chosen == "b"
    assert choose({"a": {}, "b": {}}, marks=marked(25 * 3600)).chosen == "a"
    assert "gone; it is tried again in" in choose({"a": {}}, marks=marked(0)).why
    assert choose({"a": {}}, marks=marked(COOL_DOWN_S)).chosen == "a"


def test_a_pardon_forgives_a_run_of_failures():
    seen = failed("a", *["timeout"] * 3, ago_s=1)
    assert choose({"a": {}}, seen, marks=Marks(pardoned={"a": time.time()})).chosen == "a"


def test_quality_waits_for_its_samples_and_a_scope_guarantee_is_never_ranked():
    seen = ok("a", complete=False) + ok("a") + ok("b", 4, duration_us=9000)
    blocks = {"a": {}, "b": {"scope_guarantee": "confined"}}
    for samples, chosen in ((4, "b"), (5, "a")):
        more = f"[selector]\nquality_minimum_samples = {samples}"
        assert choose(blocks, seen, more=more).chosen == chosen
    assert "it ties" in choose(blocks).why


def test_without_a_base_nobody_is_broken_in():
    blocks, seen = {"a": CHEAP, "b": DEAR}, ok("a", 1)
    assert [choose(blocks, seen, more=more).chosen for more in ("", OFF)] == ["b", "a"]


def test_one_that_never_works_ranks_lower_and_is_not_dropped():
    selection = choose({"a": CHEAP, "b": DEAR}, failed("a", *["not_found"] * 7))
    assert [each.implementation for each in selection.ranking] == ["b", "a"]
    assert "7 attempts here, none of them successful" in draw_selection(selection)


def test_cost_is_shared_between_hosts():
    seen = ok("a", 1, subject="one.test") + ok("a", 1, subject="two.test", duration_us=3000)
    (only,) = choose({"a": {}}, seen, payload={"url": "http://three.test"}).ranking
    assert (only.measured, only.duration_s, only.health.state) == (True, 0.002, "unknown")


def test_health_stale_after_ages_what_was_seen_and_not_what_was_declared():
    marks = Marks(down={"a": {"/r": Mark(time.time() - 90, "gone")}})
    blocks = {"a": {}, "b": {}, "c": {"health": {"state": "down"}}}
    for after, left in (("2m", ["b"]), ("1m", ["a", "b"])):
        selection = choose(blocks, marks=marks, more=f'[selector]\nhealth_stale_after = "{after}"')
        assert [each.implementation for each in selection.ranking] == left
