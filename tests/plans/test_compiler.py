import math
import re
from pathlib import Path

import msgspec
import pytest

from atenea.workflow import plan as plan_module
from atenea.workflow.graph import Graph, Point
from atenea.workflow.plan import STEPS_MAX, PlanStep, parse_plan, read_plan_text
from atenea_wire.agent import Limits
from atenea_wire.failure import Failure, Kind
from plans.tables import agent, edit, review, run

P1 = {"point_id": "P01", "point_title": "One"}
P2 = {"point_id": "P02", "point_title": "Two"}
MANUAL = Path(__file__).parents[2] / "docs" / "plans.md"


def test_a_run_step_needs_only_an_id(plans):
    graph = plans.compile(run("a", run="make all"), run("b", run=["ls", "-l", ""]))
    shell, direct = graph.steps
    assert graph.task == "plan.toml"
    assert (shell.argv, direct.argv) == (("/bin/sh", "-ec", "make all"), ("ls", "-l", ""))
    assert (shell.lane, shell.cwd) == ("run", str(plans.root))
    assert (shell.timeout_s, shell.retries, shell.stop_grace_s) == (None, 0, 5)
    assert graph.effects == shell.effects == ("read", "write", "process")


def test_every_key_of_a_run_step_is_resolved(plans):
    keys = {"env": {"PY": "{{each}}", "ON": True}, "cwd": "server", "lane": "build"}
    keys |= {"timeout": "20m", "retries": 1, "stop_grace": "2s", "effects": ["process", "read"]}
    graph = plans.compile(
        run("unit", each=["3.11", "x86_64"], uses=["cache"], needs=["make-{{each}}"], **keys),
        run("make", each=["3.11", "x86_64"]),
        run("clean", after=["unit", "unit-3.11"]),
    )
    unit, *_, clean = graph.steps
    assert clean.after == ("unit-3.11", "unit-x86_64")
    assert (unit.id, unit.needs, unit.uses) == ("unit-3.11", ("make-3.11",), ("cache-a", "cache-b"))
    assert (unit.env, unit.cwd) == ({"PY": "3.11", "ON": "true"}, f"{plans.root}/server")
    assert (unit.timeout_s, unit.retries, unit.stop_grace_s) == (1200, 1, 2)
    assert (unit.lane, unit.effects) == ("build", ("read", "process"))


def test_variables_are_filled_in_at_dispatch_and_never_recorded(plans):
    graph = plans.compile(run("a", env={"T": "${TOKEN}"}, cwd="${OUT:-dist}/x"), workdir="/w")
    (step,) = graph.steps
    assert step.env == {"T": "${TOKEN}"}
    assert step.environment({"TOKEN": "s3"}) == {"T": "s3"}
    assert step.directory(graph.workdir, {}) == "/w/dist/x"
    assert step.directory(graph.workdir, {"OUT": "/o"}) == "/o/x"


def test_an_agent_step_takes_its_lane_and_limits_from_its_type(plans):
    graph = plans.compile(review("b", "a", on="ok"), agent("a"), run("c"), workdir="/elsewhere")
    audit, read, command = graph.steps
    assert (read.lane, audit.lane, audit.on, audit.waits_for) == ("agent", "review", "ok", ("a",))
    assert (read.limits, read.timeout_s) == (Limits(30, 1), 30)
    assert (read.cwd, command.cwd) == (str(plans.root), "/elsewhere")
    assert set(graph.agents) == {"filereader", "reviewer"}


def test_a_plans_limits_become_each_agent_steps(plans):
    graph = plans.compile(edit("a"), run("b", timeout="1h"), max_duration="90s", max_tokens=7)
    assert graph.limits == graph.steps[0].limits == Limits(90, 7)
    assert [step.timeout_s for step in graph.steps] == [90, 3600]  # The run's own timer cuts it.


def test_a_graph_survives_its_record(plans):
    steps = edit("a", budget_usd=1), review("b", "a", **P1), run("c", each=[1], timeout="1.5s")
    graph = plans.compile(*steps, budget_usd=1, max_duration="2s", max_tokens=1)
    assert msgspec.json.decode(msgspec.json.encode(graph), type=Graph) == graph


def test_shares_may_add_up_to_the_grant_despite_rounding(plans):
    graph = plans.compile(agent("a", budget_usd=0.1), agent("b", budget_usd=0.2), budget_usd=0.3)
    assert graph.allocated_usd == pytest.approx(0.3)


def test_a_point_that_writes_compiles_with_a_review_and_an_audit(plans):
    steps = edit("a", **P1), review("b", "a", **P1), review("c", "b", **P1), run("d", **P2)
    assert plans.compile(*steps).steps[-1].point == Point("P02", "Two")


STEP_REFUSALS = [
    ([run("x", nedds=["a"])], 'step.nedds (in step "x"; did you mean "needs"?)'),
    ([run("x", retries="2")], "retries: expected `integer`"),
    ([run("x", timeout="soon")], "not a duration"),
    ([run("x", run=None)], "either `agent` or `run`"),
    ([agent("x", run="true")], "either `agent` or `run`"),
    ([run("x", run=" ")], "blank"),
    ([run("x", run=[])], "blank"),
    ([run("x", run="a\0")], "NUL"),
    ([run("x", env=["NOVALUE"])], "NAME=value"),
    ([run("x", cwd="")], "cwd: a path is blank"),
    ([run("x", run="echo {{each}}")], "has no `each`"),
    ([run("x", lane="biuld")], 'did you mean "build"'),
    ([run("x", uses=["db"])], 'process "db" is not declared'),
    ([run("x", effects=[])], "effects: say"),
    ([run("x", operations=["push"])], "operations is not supported"),
    ([agent("a"), run("x", subject="a")], "`subject` applies only"),
    ([run("x", on="ok")], "`on` applies only"),
    ([run("x", budget_usd=1)], "`budget_usd` applies only"),
    ([agent("x", timeout="1s")], "`timeout` applies only"),
    ([agent("x", retries=1)], "`retries` applies only"),
    ([agent("x", env={"A": "1"})], "`env` applies only"),
    ([agent("x", cwd=".")], "`cwd` applies only"),
    ([agent("x", effects=None)], "effects: say"),
    ([agent("x", effects=["fly"])], 'unknown effect "fly"'),
    ([agent("x", effects=["write"])], "may not cause write"),
    ([agent("x", objective=" ")], "objective is blank"),
    ([agent("x", criterion=None)], "criterion is required"),
    ([agent("x", files=[" "])], "files: a path is blank"),
    ([agent("x", files=["a/" * 5000])], "too long"),
    ([agent("x", budget_usd=-1)], "a share must be"),
    ([agent("x", budget_usd=math.nan)], "a share must be"),
    ([agent("x", budget_usd=math.inf)], "a share must be"),
    ([agent("x", budget_usd=0.001)], "add up to $0.001, and the grant"),
    ([agent("x", on="ok")], "has no `subject`"),
    ([agent("a"), review("x", "a", on="failed")], 'not "failed"'),
    ([review("x", None)], "needs a `subject`"),
    ([agent("a"), agent("x", subject="a")], "does not read a subject"),
    ([review("x", "gone")], 'subject: unknown step "gone"'),
    ([review("x", "x")], "itself"),
    ([run("a"), review("x", "a")], "is a `run` step"),
    ([agent("a", each=[1, 2]), review("x", "a")], 'name one, like "a-1"'),
    ([run("build"), run("x", needs=["biuld"])], 'unknown step "biuld"; did you mean "build"'),
    ([run("x", after=["gone"])], "after: unknown step"),
    ([run("x", needs=["x"])], "itself"),
    ([run("x"), run("x")], "declared twice"),
    ([run("x", each=[1]), run("x")], "declared twice"),
    ([run("x", each=[3.1])], "list of strings"),
    ([agent("x", point_id="P01")], "go together"),
    ([agent("x", point_title="One")], "go together"),
    ([agent("x", point_id="P1", point_title="One")], "two or more digits"),
    ([agent("a", **P1), agent("x", point_id="P01", point_title="Uno")], "two titles"),
    ([edit("x", **P1)], "lacks a review"),
    ([edit("x", **P1), review("b", "x", **P2), review("c", "b", **P2)], "lacks a review"),
    ([edit("x", **P1), review("b", "x", **P1)], "lacks an audit"),
    ([edit("x", **P1), review("b", "x", **P1), review("c", "x", **P1)], "lacks an audit"),
]


@pytest.mark.parametrize(("steps", "expected"), STEP_REFUSALS)
def test_a_refusal_names_the_plan_the_step_and_the_cause(plans, steps, expected):
    refusal = plans.refusal(*steps)
    assert refusal.exit_code == 2
    assert refusal.message.startswith("plan dir/plan.toml: ")
    assert 'step "x"' in refusal.message
    assert expected in refusal.message


@pytest.mark.parametrize(
    ("top", "expected"),
    [
        ({"task": " "}, "task is blank"),
        ({"tsak": "t"}, "unknown key(s): tsak"),
        ({"operations": ["push"]}, "operations is not supported"),
        ({"budget_usd": -1}, "the grant must be"),
        ({"budget_usd": math.nan}, "the grant must be"),
        ({"max_tokens": 1}, "needs max_duration"),
        ({"max_duration": "0s"}, "above zero"),
        ({"max_duration": "1s", "max_tokens": -1}, "max_tokens"),
        ({"max_duration": "1m", "max_tokens": 1}, 'step "a": the plan\'s max_duration, 1m0s, is'),
        ({"max_duration": "1s", "max_tokens": 2}, 'step "a": the plan\'s max_tokens, 2, is above'),
        ({"max_duration": "1s"}, "write max_tokens = 1"),
    ],
)
def test_a_plans_own_keys_are_checked(plans, top, expected):
    assert expected in plans.refusal(agent("a"), **top).message


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('task = "t"', "no steps"),
        ("[[step]\n", "not valid TOML"),
        ('[step]\nid = "a"', "double brackets"),
        ('[[step]]\nid = "a"\nrun = "x"\n[[step]]\nrun = "x"', "step #2 needs an id"),
    ],
)
def test_a_file_that_is_no_plan_says_why(plans, text, expected):
    assert expected in plans.refusal(text).message


def test_an_unknown_agent_and_a_missing_file_are_not_found(plans):
    refusal = plans.refusal(agent("a", "filreader"))
    assert (refusal.exit_code, 'did you mean "filereader"' in refusal.message) == (3, True)
    with pytest.raises(Failure, match=r"not_found: plan .*gone.toml"):
        read_plan_text(str(plans.root / "gone.toml"))


def test_a_cycle_through_any_kind_of_edge_is_spelled_out(plans):
    steps = agent("a", needs=["c"]), review("b", "a"), run("c", after=["b"])
    assert "cycle: a -> c -> b -> a" in plans.refusal(*steps).message


@pytest.mark.parametrize("name", ["", "A", "a_b", "a/b", "..", "a..b", "-a", "a\n", "a" * 129])
def test_an_id_outside_the_rule_is_refused(plans, name):
    assert "id: use lowercase" in plans.refusal(run(name)).message


@pytest.mark.parametrize("value", ["a/b", "..", "a..b", "", "a b", "$(x)", "*", "a\n", "a" * 127])
def test_each_cannot_smuggle_a_path_into_an_id(plans, value):
    assert "cannot be part of an id" in plans.refusal(run("a", each=[value])).message


@pytest.mark.parametrize(("step", "key"), [(run("a"), "run"), (agent("a", uses=["cache"]), "uses")])
def test_an_untrusted_plan_starts_no_program(plans, step, key):
    refusal = plans.refusal(step, trusted=False)
    assert refusal.kind is Kind.PERMISSION_DENIED
    assert f"cannot hold `{key}`" in refusal.message


def test_a_file_saved_on_windows_reads_like_a_clean_one(tmp_path):
    text = '[[step]]\nid = "a"\nrun = """\none\ntwo\n"""\n'
    path = tmp_path / "p.toml"
    path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert parse_plan(read_plan_text(str(path)), str(path)) == parse_plan(text, str(path))


@pytest.mark.parametrize(
    ("head", "item", "tail"),
    [
        ("", '[[step]]\nid = "s"\nrun = "true"\n', ""),
        ("", '[[ "step" ]]\r\nid = "s"\r\n', ""),
        ("step = [\n", '  { id = "s", run = "true" },\n', "]"),
        ('[[step]]\nid = "s"\neach = [', '"v", ', "]"),
    ],
)
def test_too_many_steps_are_refused_without_parsing(monkeypatch, head, item, tail):
    monkeypatch.delattr(plan_module, "parse_toml")
    with pytest.raises(Failure, match="more than 100,000 steps"):
        parse_plan(head + item * 5 * STEPS_MAX + tail, "big.toml")


def test_the_limit_itself_is_allowed_whatever_strings_and_comments_hold(plans):
    step = (
        "[[step]] # [[step]]\nid = 's%d'\nenv   =  { A = \"[[step]] {\" }\nrun = '''\n[[step]]'''\n"
    )
    text = "".join(step % number for number in range(STEPS_MAX))
    assert len(plans.compile(text).steps) == STEPS_MAX


def test_a_small_file_cannot_expand_without_bound(plans):
    values = list(range(3000))
    many_to_many = run("a", each=values), run("b", each=values, needs=["a"])
    assert "put one step between them" in plans.refusal(*many_to_many).message
    assert "larger than 64 MiB" in plans.refusal(run("a", each=values, run="x" * 30_000)).message


def test_the_manuals_plans_compile_and_it_names_every_key(plans):
    manual = MANUAL.read_text()
    examples = re.findall(r"```toml\n(.*?)```", manual, re.DOTALL)
    assert [len(plans.compile(text).steps) for text in examples] == [4, 2]
    assert [key for key in PlanStep.__struct_fields__ if f"`{key}`" not in manual] == []
