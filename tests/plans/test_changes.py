"""`--only`, proposals, and the digest that a gate approves."""

import msgspec
import pytest
from msgspec import structs

from atenea.workflow.compiler import select_only
from atenea.workflow.digest import digest
from atenea.workflow.graph import Graph, Point, Step
from atenea_wire.agent import Limits
from atenea_wire.failure import Failure
from plans.tables import agent, edit, review, run


def ids(graph):
    return [step.id for step in graph.steps]


def test_only_keeps_what_a_step_needs_in_declaration_order(plans):
    graph = plans.compile(
        review("check", "read"),
        run("lint"),
        run("make", each=[1, 2]),
        agent("read", needs=["make"]),
    )
    assert ids(select_only(graph, ["check"])) == ["check", "make-1", "make-2", "read"]
    assert ids(select_only(graph, ["make"])) == ["make-1", "make-2"]
    assert select_only(graph, ["lint"]).agents == {}
    with pytest.raises(Failure, match='not_found: there is no step "lnt"; did you mean "lint"'):
        select_only(graph, ["lnt"])


def test_only_keeps_the_order_that_ran_through_a_dropped_step(plans):
    steps = run("a", files=["f"]), run("b", needs=["a"]), run("c", after=["b"], files=["f"])
    graph = plans.compile(*steps)
    assert [step.waits_for for step in select_only(graph, ["c", "a"]).steps] == [(), ("a",)]
    assert [step.waits_for for step in select_only(graph, ["c"]).steps] == [()]


def test_only_cannot_accept_a_point_without_its_review(plans):
    point = {"point_id": "P01", "point_title": "One"}
    graph = plans.compile(agent("a", **point), review("b", "a", **point))
    assert select_only(graph, ["a"]).steps[0].point is None
    assert select_only(graph, ["b"]) == graph


def test_a_proposal_builds_on_existing_steps_and_copies(plans):
    graph = plans.compile(run("make", each=[1, 2]), agent("read"), run("old"), task="first")
    grown = plans.expand(graph, review("check", "read", needs=["make"]), replaces=["old"])
    assert ids(grown) == ["make-1", "make-2", "read", "check"]
    assert (grown.task, grown.steps[-1].needs) == ("first", ("make-1", "make-2"))
    assert set(grown.agents) == {"filereader", "reviewer"}


def test_a_replacement_inherits_the_edges_and_frees_the_share(plans):
    graph = plans.compile(agent("a", budget_usd=1), run("b", needs=["a"]), budget_usd=1)
    grown = plans.expand(graph, edit("a", budget_usd=1), replaces=["a"])
    assert [(step.id, step.agent) for step in grown.steps] == [("b", None), ("a", "editor")]


def test_a_run_keeps_the_agent_types_that_it_began_with(plans):
    graph = plans.compile(edit("a"))
    plans.settings.agents["editor"] = structs.replace(graph.agents["editor"], command="other")
    assert plans.expand(graph, edit("b")).agents["editor"].command == "edit"


@pytest.mark.parametrize(
    ("step", "options", "expected"),
    [
        (run("a"), {}, 'step "a" is declared twice'),
        (run("a", each=[1]), {}, 'step "a" is declared twice'),
        (run("c"), {"replaces": ["gone"]}, 'there is no step "gone"'),
        (run("c"), {"replaces": ["a"]}, 'step "b": needs: unknown step "a"'),
        (run("a", needs=["b"]), {"replaces": ["a"]}, "cycle"),
        (run("c", files=["./f"]), {}, "can run at once"),
        (run("c"), {"trusted": False}, "cannot hold `run`"),
        (run("c"), {"budget_usd": 5}, "cannot raise the run's grant"),
        (run("c"), {"max_duration": "1h"}, "cannot change them"),
    ],
)
def test_a_proposal_is_checked_with_the_graph_that_it_joins(plans, step, options, expected):
    graph = plans.compile(run("a", files=["f"]), run("b", needs=["a"]))
    with pytest.raises(Failure, match=expected):
        plans.expand(graph, step, **options)


@pytest.mark.parametrize(
    ("grant", "asked", "expected"),
    [
        (0.5, 0.25, "grant fully allocated ($0.50 of $0.50); this proposal asks for $0.25 more"),
        (1, 0.8, "asks for $0.80 and the grant has $0.50 left ($0.50 of $1.00 allocated)"),
    ],
)
def test_a_proposal_past_the_grant_says_which_way(plans, grant, asked, expected):
    graph = plans.compile(agent("a", budget_usd=0.5), budget_usd=grant)
    with pytest.raises(Failure) as refused:
        plans.expand(graph, agent("b", budget_usd=asked))
    assert refused.value.message.endswith(expected)


def test_every_field_of_a_step_changes_the_digest(plans):
    graph = plans.compile(agent("a"))
    other = {"on": "ok", "limits": Limits(1, 1), "point": Point("P01", "t"), "env": {"A": "1"}}
    digests = {digest(graph)}
    for name in Step.__struct_fields__:
        changed = structs.replace(graph.steps[0], **{name: other.get(name, "changed")})
        digests.add(digest(structs.replace(graph, steps=(changed,))))
    assert len(digests) == 1 + len(Step.__struct_fields__)


def test_the_digest_covers_types_step_order_and_replaced_ids(plans):
    graph = plans.compile(edit("a"), run("b", env={"Z": "1", "A": "2"}, timeout="3s"))
    swapped = {"editor": structs.replace(graph.agents["editor"], env={"MODE": "2"})}
    assert digest(structs.replace(graph, agents=swapped)) != digest(graph)
    assert digest(structs.replace(graph, steps=graph.steps[::-1])) != digest(graph)
    assert digest(graph, ["x", "y"]) == digest(graph, ["y", "x"]) != digest(graph)
    assert digest(msgspec.json.decode(msgspec.json.encode(graph), type=Graph)) == digest(graph)
